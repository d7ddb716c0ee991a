//! The efficiency page: whether held GPUs did real work. The engine draws it, as it draws the page's links.

use leptos::prelude::*;
use slicebook_accounting::report::RangePreset;
use slicebook_api::{self as answer, Endpoint};
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::NumberBox;
use crate::plan::measured_plan_opener;
use crate::report::actions::Actions;
use crate::report::view_controls;
use crate::route::Page;

/// A number in the query, which the engine reads and may refuse.
fn assumption(
    [label, name, unit, step]: [&'static str; 4],
    shown: fn(&Address) -> String,
) -> AnyView {
    let app = app();
    let change = move |typed: String| {
        let mut query = untrack(|| app.query());
        query
            .set(name, &typed)
            .map_err(|error| error.to_string().replace(&format!("{name}: "), ""))?;
        app.change_query(|shown| *shown = query);
        Ok(())
    };
    let value = Signal::derive(move || shown(&app.query()));
    view! { <label>{label}<NumberBox label name step unit value on_change=change /></label> }
        .into_any()
}

#[component]
pub fn EfficiencyPage() -> impl IntoView {
    let app = app();
    let (latest, progress) =
        ask::<answer::EfficiencyPage>(Endpoint::EfficiencyPage, move || app.query());
    let dates = Memo::new(move |_| latest.get()?.answer.dates.clone());
    let subtitle = move || dates.get().map(|dates| format!("{} ({})", dates.title, dates.tz));
    let cannot_plan = move || {
        !app.sees_whole_fleet() || latest.get().is_none_or(|shown| !shown.answer.is_measured)
    };
    let open = measured_plan_opener();
    let plan = move |_| {
        let query = untrack(|| app.query());
        // One hour would be too little to size anything by.
        open(if query.costs.range == Some(RangePreset::Now) {
            query.over(RangePreset::Days7)
        } else {
            query
        });
    };
    let assumptions = view! {
        <div class="assumed">
            {assumption(
                ["Batching gives", "batching_gain", "×", "0.5"],
                |query| query.efficiency_options().batching_gain_in_words(),
            )}
            {assumption(
                ["Memory headroom", "headroom", "%", "5"],
                |query| query.efficiency_options().headroom().to_string(),
            )}
        </div>
    };
    view! {
        <div class="heading">
            <div>
                <h1>"GPU efficiency"</h1>
                <p class="muted">{subtitle}</p>
            </div>
            <Actions page=Page::Efficiency dates progress>
                <button
                    hidden=cannot_plan
                    title="Open the planner with what each workload was measured to need"
                    on:click=plan
                >
                    "Plan by measured needs"
                </button>
            </Actions>
        </div>
        {view_controls(dates, assumptions.into_any())}
        <Panel progress>
            <div
                class="answer drawn"
                inner_html=move || {
                    latest
                        .get()
                        .map(|shown| app.with_source_in_links(&shown.answer.html))
                        .unwrap_or_default()
                }
            ></div>
        </Panel>
    }
}

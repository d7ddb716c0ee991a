//! The Efficiency page's controls. The engine renders the figures below them.

use leptos::prelude::*;
use slicebook_accounting::report::RangePreset;
use slicebook_api::Endpoint;
use slicebook_render::Address;

use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{NumberBox, Rendered};
use crate::plan::measured_plan_opener;
use crate::report::actions::Actions;
use crate::report::view_controls;
use crate::route::Page;

/// A number in the query that the estimates of savings rest on.
struct Assumption {
    label: &'static str,
    parameter: &'static str,
    unit: &'static str,
    step: &'static str,
    value_in: fn(&Address) -> String,
}

const ASSUMPTIONS: [Assumption; 2] = [
    Assumption {
        label: "Batching gives",
        parameter: "batching_gain",
        unit: "×",
        step: "0.5",
        value_in: |query| query.efficiency_options().batching_gain_in_words(),
    },
    Assumption {
        label: "Memory headroom",
        parameter: "headroom",
        unit: "%",
        step: "5",
        value_in: |query| query.efficiency_options().headroom().to_string(),
    },
];

#[component]
pub fn EfficiencyPage() -> impl IntoView {
    let app = app();
    let (latest, progress) =
        ask::<slicebook_api::EfficiencyPage>(Endpoint::EfficiencyPage, move || app.query());
    let dates = Memo::new(move |_| latest.get()?.answer.dates.clone());
    let subtitle = move || dates.get().map(|dates| format!("{} ({})", dates.title, dates.tz));
    let is_measured = move || latest.get().is_some_and(|loaded| loaded.answer.is_measured);
    let html = move || match latest.get() {
        Some(loaded) => app.with_source_in_links(&loaded.answer.html),
        None => String::new(),
    };

    let open_planner = measured_plan_opener();
    let plan = move |_| {
        let mut query = untrack(|| app.query());
        if query.costs.range == Some(RangePreset::Now) {
            // One hour is too little to size anything by.
            query = query.over(RangePreset::Days7);
        }
        open_planner(query);
    };
    let assumptions = view! {
        <details class="assumptions">
            <summary>"Assumptions"</summary>
            <div>{ASSUMPTIONS.map(assumption_field)}</div>
        </details>
    };
    view! {
        <div class="heading">
            <div><h1>"GPU efficiency"</h1><p class="muted">{subtitle}</p></div>
            <Actions page=Page::Efficiency dates progress>
                <button
                    hidden=move || !app.sees_whole_fleet() || !is_measured()
                    title="Open the planner with what each workload was measured to need"
                    on:click=plan
                >
                    "Plan by measured needs"
                </button>
            </Actions>
        </div>
        {view_controls(dates, assumptions.into_any())}
        <Panel progress><Rendered class="answer prerendered" html /></Panel>
    }
}

fn assumption_field(assumption: Assumption) -> AnyView {
    let Assumption { label, parameter, unit, step, value_in } = assumption;
    let app = app();
    let value = Signal::derive(move || value_in(&app.query()));
    let change = move |typed: String| {
        let mut changed = untrack(|| app.query());
        if let Err(error) = changed.set(parameter, &typed) {
            // The message goes under the field, where it need not name the parameter.
            return Err(error.to_string().replace(&format!("{parameter}: "), ""));
        }
        app.change_query(|query| *query = changed);
        Ok(())
    };
    view! {
        <label>{label}<NumberBox label name=parameter step unit value on_change=change /></label>
    }
    .into_any()
}

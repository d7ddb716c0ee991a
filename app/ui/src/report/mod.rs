//! The Report page: what the GPUs cost, and who they were allocated to.
//!
//! The totals, notes and table are HTML from `slicebook_render::report`, as in a shared report.
//! This module adds the controls, the interactive chart and a pod's arithmetic.

pub mod actions;
mod charges;
mod chart;
mod controls;
mod dates;
mod dimensions;
mod filter_form;
mod filters;
mod grouping;
mod saved;

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::dashboard::Dashboard;
use slicebook_accounting::report::{Dimension, RangePreset};
use slicebook_api::{Endpoint, Overview};
use slicebook_render::report::{
    Destination, Reader, ReportView, above_chart, below_chart, describe_period, lead_sentence,
};

pub use controls::view_controls;

use crate::app::{App, app};
use crate::asking::{Latest, Panel, ask};
use crate::parts::Rendered;
use crate::preferences::on_shortcut;
use crate::route::Page;
use actions::Actions;
use controls::flag_switch;

#[component]
pub fn ReportPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<Dashboard>(Endpoint::Dashboard, move || app.query());
    let dates = Memo::new(move |_| latest.get()?.answer.dates.clone());
    let has_history = !expect_context::<Arc<Overview>>().is_snapshot;
    let has_period =
        Memo::new(move |_| has_history && app.query().costs.range != Some(RangePreset::Now));
    if has_history {
        on_shortcut("x", move || app.change_query(|address| address.costs.compare ^= true));
    }
    let subtitle = move || match dates.get() {
        None if has_period.get() => String::new(),
        dates => describe_period(dates.as_ref()),
    };
    let lead = move || -> String {
        match latest.get() {
            Some(loaded) if progress.failure.read().is_none() => {
                lead_sentence(&loaded.answer).into()
            }
            _ => String::new(),
        }
    };
    view! {
        <div class="heading">
            <div>
                <h1>"GPU cost"</h1>
                <p class="muted">{subtitle}</p>
            </div>
            <Actions page=Page::Report dates progress>""</Actions>
        </div>
        <p class="lead cost-lead" inner_html=lead></p>
        {view_controls(dates, switches(app, has_period))}
        <Panel progress>{figures(app, latest)}</Panel>
        <Show when=move || progress.failure.read().is_some()>
            <a href=app.link(Page::Report, None)>"Go back to the opening view"</a>
        </Show>
    }
}

fn switches(app: App, has_period: Memo<bool>) -> AnyView {
    let sees_whole_fleet = Memo::new(move |_| app.sees_whole_fleet());
    view! {
        <div class="switches">
            {move || sees_whole_fleet.get().then(share_idle_switch)}
            {move || has_period.get().then(compare_switch)}
        </div>
    }
    .into_any()
}

fn share_idle_switch() -> AnyView {
    let hint = "Spread idle over the pods that had the same GPU model in the same cluster";
    flag_switch("Share idle", hint, |address| &mut address.costs.share_idle)
}

fn compare_switch() -> AnyView {
    let hint = "Compare with the previous period (x)";
    flag_switch("Compare", hint, |address| &mut address.costs.compare)
}

/// The parts stay in place from one answer to the next, so that the focus does too.
fn figures(app: App, latest: Latest<Dashboard>) -> impl IntoView {
    let has_figures =
        Memo::new(move |_| latest.get().is_some_and(|loaded| !loaded.answer.is_empty));
    view! {
        <Rendered html=move || render(app, latest, |view| above_chart(view).into()) />
        {move || has_figures.get().then(|| untrack(|| interactive_figures(latest)))}
        <Rendered html=move || render(app, latest, |view| below_chart(view).into()) />
    }
}

fn interactive_figures(latest: Latest<Dashboard>) -> Option<impl IntoView> {
    let first = latest.get()?;
    let loaded = Signal::derive(move || latest.get().unwrap_or_else(|| first.clone()));
    let address = Signal::derive(move || loaded.read().query.clone());
    let is_one_pod =
        Memo::new(move |_| address.read().costs.filter.has_single_value(&Dimension::Pod));
    Some(view! {
        <Show when=move || is_one_pod.get()>
            <charges::Arithmetic address />
        </Show>
        <chart::ChartCard loaded />
    })
}

fn render(app: App, latest: Latest<Dashboard>, block: fn(&ReportView) -> String) -> String {
    let Some(loaded) = latest.get() else { return String::new() };
    let sees_whole_fleet = untrack(|| app.sees_whole_fleet());
    block(&ReportView {
        dashboard: &loaded.answer,
        address: &loaded.query,
        reader: if sees_whole_fleet { Reader::Unrestricted } else { Reader::Confined },
        link: &|destination| Some(link(app, destination)),
    })
}

fn link(app: App, destination: Destination) -> String {
    match destination {
        Destination::Report(address) => app.link(Page::Report, Some(address.clone())),
        Destination::Prices => app.link(Page::Prices, None),
        Destination::Sources => app.link(Page::Sources, None),
    }
}

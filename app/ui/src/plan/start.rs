//! What the Plan page shows while no plan is open: the three ways to start one.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use slicebook_accounting::report::{Filter, Query};

use super::fleet::{self, FleetRequest, PEAK_DEMAND};
use super::planner::{empty_scenario, planner};
use crate::files::OpenButton;
use crate::parts::FileButton;

/// The percentiles of concurrent demand that a plan can be sized for.
const DEMANDS: [(Option<u8>, &str); 5] = [
    (Some(PEAK_DEMAND), "The peak of concurrent demand"),
    (Some(99), "What sufficed 99% of the time"),
    (Some(95), "What sufficed 95% of the time"),
    (Some(50), "What sufficed half of the time"),
    (None, "What runs at the end of the data"),
];
const SHEET_HEADERS: &str = "name,replicas,gpu_memory_gib,compute
name,gpu_model,gpus,node_hourly
workload,profile,rate";

pub fn start() -> AnyView {
    let planner = planner();
    view! {
        <div class="start-options">
            {fleet_form()}
            <section class="card">
                <h2>"Sheets, or a saved scenario"</h2>
                <p class="muted">
                    "Choose CSV files of workloads, offers and throughput, in any order. \
                    Their headers are like these."
                </p>
                <pre>{SHEET_HEADERS}</pre>
                <footer>
                    <FileButton
                        label="Open sheets or a scenario"
                        multiple=true
                        on_files=move |files| planner.open_files(files)
                    />
                </footer>
            </section>
            <section class="card">
                <h2>"An empty table"</h2>
                <p class="muted">
                    "Add node types and workloads by hand, to size a fleet that does not exist yet."
                </p>
                <footer>
                    <button on:click=move |_| planner.replace(Some(empty_scenario()))>
                        "Start empty"
                    </button>
                </footer>
            </section>
        </div>
    }
    .into_any()
}

fn fleet_form() -> impl IntoView {
    let planner = planner();
    let address = planner.app.query();
    let percentile = RwSignal::new(address.percentile.or(Some(PEAK_DEMAND)));
    let filter = RwSignal::new(address.costs.filter.to_string());
    let dates = describe_dates(&address.costs);
    let submit = move |event: SubmitEvent| {
        event.prevent_default();
        match filter.get().parse::<Filter>() {
            Ok(filter) => {
                let view = address.costs.clone();
                let percentile = percentile.get();
                fleet::open(planner, FleetRequest::Recent { view, filter, percentile });
            }
            Err(error) => planner.failure.set(Some(error.to_string())),
        }
    };
    let title = move || {
        let app = planner.app;
        let shows_files = app.route.read().is_local && app.opened_files.read().is_some();
        if shows_files { "The files that you opened" } else { "Your fleet" }
    };
    let choose = move |event| percentile.set(event_target_value(&event).parse().ok());
    let options = DEMANDS.map(|(demand, title)| {
        let value = demand.map(|demand| demand.to_string()).unwrap_or_default();
        let is_chosen = demand == percentile.get_untracked();
        view! { <option value=value selected=is_chosen>{title}</option> }
    });
    view! {
        <form class="card" on:submit=submit>
            <h2>{title}</h2>
            <p class="muted">
                "Its nodes and layouts, and each workload with its allocated GPU, CPU and RAM."
                {dates}
            </p>
            <label class="field">
                "If there is a history, size for"
                <select on:change=choose>{options}</select>
            </label>
            <label class="field">
                "Only some nodes"
                <input placeholder="cluster = east" spellcheck="false" bind:value=filter />
            </label>
            <footer>
                <OpenButton />
                <button class="primary">"Plan this fleet"</button>
            </footer>
        </form>
    }
}

/// A sentence about the dates in the page's address. Empty if it has none.
fn describe_dates(query: &Query) -> String {
    let mut text = String::new();
    if let Some(range) = query.range {
        text += &format!(" Over {}", range.name());
    }
    if let Some(from) = &query.from {
        text += &format!(" From {from}");
    }
    if let Some(to) = &query.to {
        text += &format!(" up to {to}");
    }
    if !text.is_empty() {
        text += ", as the address says.";
    }
    text
}

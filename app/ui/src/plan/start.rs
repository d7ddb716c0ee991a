//! Where a plan starts from.

use leptos::prelude::*;
use slicebook_engine::answer::{Overview, Request, Topic};
use slicebook_engine::plan::Scenario;
use slicebook_engine::price::is_sheet_name;
use slicebook_engine::report::{Filter, Preset, Query};
use web_sys::File;

use super::planner::{Planner, empty, planner};
use super::sharing::FILE_ENDING;
use crate::files::OpenButton;
use crate::parts::FileButton;
use crate::place::Page;
use crate::source::{Source, read};

const DEMANDS: [(&str, &str); 5] = [
    ("100", "The peak of concurrent demand"),
    ("99", "What sufficed 99% of the time"),
    ("95", "What sufficed 95% of the time"),
    ("50", "What sufficed half of the time"),
    ("", "What runs at the end of the data"),
];

async fn scenario(source: Source, query: Query) -> Result<Scenario, String> {
    read(&source.ask(&Request { topic: Topic::Scenario, query }, None).await?)
}

/// Goes to the planner with the nodes of a view, and the needs that were measured in its period.
pub fn open_measured() -> impl Fn(Query) + Copy {
    let planner = planner();
    move |view: Query| {
        let app = planner.app;
        planner.replace(None);
        planner.open(scenario(app.source(), Query { measured: true, percentile: Some(100), ..view }));
        app.go(app.place.get_untracked().at(Page::Plan, None));
    }
}

impl Planner {
    /// Takes dropped files if they are scenarios, or sheets on its own page.
    pub fn takes(self, files: Vec<File>, is_tray_shown: bool) -> bool {
        let place = self.app.place.get_untracked();
        // A browser that saves a file twice puts a number before its last ending.
        let is_scenario = |name: &str| name.contains(FILE_ENDING.trim_end_matches(".json")) && name.ends_with(".json");
        let is_its_own =
            |name: String| is_scenario(&name) || (place.page == Page::Plan && !is_tray_shown && is_sheet_name(&name));
        let takes = files.iter().map(File::name).all(is_its_own);
        if takes {
            self.app.go(place.at(Page::Plan, None));
            self.open_files(files);
        }
        takes
    }
}

async fn survey(source: Source, percentile: Option<u8>, filter: String) -> Result<Scenario, String> {
    let overview: Overview =
        read(&source.ask(&Request { topic: Topic::Overview, query: Query::default() }, None).await?)?;
    if !overview.has_gpus {
        return Err("there is no GPU fleet here yet. Open a cluster dump, or start from sheets.".into());
    }
    // The report opens on all the data exactly where the last weeks have too little.
    let is_recent = overview
        .opening
        .parse::<Query>()
        .is_ok_and(|opening| opening.range.is_some_and(|range| ![Preset::All, Preset::Now].contains(&range)));
    let filter = filter.parse::<Filter>().map_err(|error| error.to_string())?;
    let query = Query { range: is_recent.then_some(Preset::Days30), percentile, filter, ..Query::default() };
    scenario(source, query).await
}

pub fn start() -> AnyView {
    let planner = planner();
    let (percentile, filter) = (RwSignal::new(Some(100)), RwSignal::new(String::new()));
    let from_fleet = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        planner.open(survey(planner.app.source(), percentile.get(), filter.get()));
    };
    let is_local = move || planner.app.place.read().is_local && planner.app.opened.read().is_some();
    view! {
        <div class="starts">
            <form class="card" on:submit=from_fleet>
                <h2>{move || if is_local() { "The files that you opened" } else { "Your fleet" }}</h2>
                <p class="muted">"Its nodes and layouts, and each workload with the device, CPU and RAM that it holds."</p>
                <label class="field">
                    "If there is a history, size for"
                    <select on:change=move |event| percentile.set(event_target_value(&event).parse().ok())>
                        {DEMANDS.map(|(value, title)| view! { <option value=value>{title}</option> })}
                    </select>
                </label>
                <label class="field">"Only some nodes"<input placeholder="cluster = east" spellcheck="false" bind:value=filter /></label>
                <footer><OpenButton /><button class="primary">"Plan this fleet"</button></footer>
            </form>
            <section class="card">
                <h2>"Sheets, or a saved scenario"</h2>
                <p class="muted">"Choose CSV files of workloads, offers and throughput, in any order. Their headers are like these."</p>
                <pre>"name,replicas,gpu_memory_gib,compute\nname,gpu_model,gpus,node_hourly\nworkload,profile,rate"</pre>
                <footer><FileButton label="Open sheets or a scenario" multiple=true on_files=move |files| planner.open_files(files) /></footer>
            </section>
            <section class="card">
                <h2>"An empty table"</h2>
                <p class="muted">"Add node types and workloads by hand, to size a fleet that does not exist yet."</p>
                <footer><button on:click=move |_| planner.replace(Some(empty()))>"Start empty"</button></footer>
            </section>
        </div>
    }
    .into_any()
}

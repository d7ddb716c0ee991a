//! The dialog that puts the open plan beside another, from a link or a file.

use leptos::ev::SubmitEvent;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_planner::{PlanComparison, Scenario};
use slicebook_render::plan::side_by_side;
use web_sys::File;

use super::planner::{Planner, empty_scenario, planner};
use crate::parts::{Dialog, ErrorNotice, FileButton, Rendered, parse_html};

pub fn compare_dialog(is_open: RwSignal<bool>) -> AnyView {
    let planner = planner();
    let link = RwSignal::new(String::new());
    let table = RwSignal::new(String::new());
    let error = RwSignal::new(None);
    let show = move |outcome: Result<PlanComparison, String>| {
        let markup = outcome.as_ref().map(side_by_side).unwrap_or_default();
        table.try_set(markup.into_string());
        error.try_set(outcome.err());
    };
    let on_submit = move |event: SubmitEvent| {
        event.prevent_default();
        let link = link.get();
        spawn_local(async move { show(compare_with_link(planner, link.trim()).await) });
    };
    let on_files =
        move |files| spawn_local(async move { show(compare_with_file(planner, files).await) });
    view! {
        <Dialog title="Compare with another scenario" on_close=move || is_open.set(false)>
            <form on:submit=on_submit>
                <label class="field">
                    "Its link"
                    <input name="link" required autofocus spellcheck="false" bind:value=link />
                </label>
                <footer>
                    <FileButton label="Or its file" on_files />
                    <button class="primary">"Compare"</button>
                </footer>
                <ErrorNotice cause=error />
                <Rendered html=move || table.get() />
            </form>
        </Dialog>
    }
    .into_any()
}

fn compare(planner: Planner, other: &Scenario) -> Result<PlanComparison, String> {
    planner.scenario_untracked().comparison_with(other).map_err(|error| error.to_string())
}

async fn compare_with_file(planner: Planner, files: Vec<File>) -> Result<PlanComparison, String> {
    compare(planner, &planner.read_files(empty_scenario(), files).await?)
}

/// A copied link has the whole scenario in its fragment. A shared link leads to a page.
async fn compare_with_link(planner: Planner, link: &str) -> Result<PlanComparison, String> {
    if link.starts_with("http") && !link.contains('#') {
        let totals = shared_totals(link).await?;
        let comparison = planner.scenario_untracked().comparison_with_totals_json(&totals);
        return comparison.map_err(|error| error.to_string());
    }
    let fragment = link.rsplit('#').next().unwrap_or_default();
    compare(planner, &planner.read_link(fragment.into()).await?)
}

/// The totals that a shared plan's page carries, as JSON.
async fn shared_totals(link: &str) -> Result<String, String> {
    if !link.starts_with(&format!("{}/", location().origin().unwrap_or_default())) {
        return Err("a shared link can be compared only on the server that made it.".into());
    }
    let request = gloo_net::http::Request::get(link);
    let response = request.send().await.map_err(|error| error.to_string())?;
    let page = response.text().await.map_err(|error| error.to_string())?;
    totals_in(&page).ok_or_else(|| {
        "this link has ended, or has no plan's figures. Ask for the scenario as a file.".into()
    })
}

fn totals_in(page: &str) -> Option<String> {
    parse_html(page).ok()?.query_selector("[data-figures]").ok()??.get_attribute("data-figures")
}

//! The buttons that copy, save, compare, close and share the open plan.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_api::links::LinkSubject;
use slicebook_api::planner_session::ScenarioQuestion;

use super::compare::compare_dialog;
use super::planner::{Planner, SCENARIO_FILE_ENDING, planner};
use crate::parts::{Icon, IconShape, save_file};
use crate::share::{Share, ShareOption};

pub fn actions() -> AnyView {
    let planner = planner();
    let is_comparing = RwSignal::new(false);
    let ways = RwSignal::new(Vec::new());
    view! {
        <button on:click=move |_| copy_link(planner)>"Copy link"</button>
        <button on:click=move |_| save(planner)><Icon shape=IconShape::Download />"Save"</button>
        <button on:click=move |_| is_comparing.set(true)>"Compare"</button>
        <button on:click=move |_| planner.replace(None)>"New"</button>
        <Share ways on_click=move || share(planner, ways) />
        {move || is_comparing.get().then(|| untrack(|| compare_dialog(is_comparing)))}
    }
    .into_any()
}

/// Has the worker write the scenario as a link or a file, and passes that text on.
fn with_text(planner: Planner, question: ScenarioQuestion, then: Box<dyn FnOnce(String)>) {
    spawn_local(async move {
        match planner.ask(question).await {
            Ok(text) => then(text),
            Err(cause) => planner.failure.set(Some(cause)),
        }
    });
}

fn copy_link(planner: Planner) {
    let message = "Link copied. It holds the whole scenario, with its names and prices.";
    let copy = move |link| planner.app.copy_link(&format!("?page=plan#{link}"), message);
    with_text(planner, ScenarioQuestion::Link, Box::new(copy));
}

fn save(planner: Planner) {
    let name = format!("plan{SCENARIO_FILE_ENDING}");
    with_text(planner, ScenarioQuestion::File, Box::new(move |file| save_file(&name, &file)));
}

fn share(planner: Planner, options: RwSignal<Vec<ShareOption>>) {
    let offer = move |file| _ = options.try_set(vec![ShareOption::frozen(LinkSubject::Plan(file))]);
    with_text(planner, ScenarioQuestion::File, Box::new(offer));
}

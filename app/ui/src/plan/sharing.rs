//! A scenario in the URL's fragment, which no server sees, and in a file; and one beside another.

use slicebook_render::Address;
use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_api::office::LinkSubject;
use slicebook_api::planner_session::{PlannerTask, ScenarioQuestion};
use slicebook_planner::{PlanComparison, Scenario};
use wasm_bindgen::{JsCast, JsValue};

use super::planner::{Planner, empty, planner};
use super::summary::compared_table;
use crate::parts::{Dialog, ErrorNotice, FileButton, Icon, IconShape, save_file};
use crate::route::Page;
use crate::share::{Share, ShareOption};

pub(super) const FILE_ENDING: &str = ".slicebook.json";
const WRITTEN_AFTER: Duration = Duration::from_millis(400);

/// Under this name the browser keeps the open plan's link for as long as its tab lasts.
const KEPT: &str = "plan";

fn tab_storage() -> Option<web_sys::Storage> {
    window().session_storage().ok()?
}

/// The figures on the page that a shared link leads to.
async fn shared_figures(link: &str) -> Result<String, String> {
    if !link.starts_with(&format!("{}/", location().origin().unwrap_or_default())) {
        return Err("a shared link can be compared only on the server that made it.".into());
    }
    let reply =
        gloo_net::http::Request::get(link).send().await.map_err(|error| error.to_string())?;
    let page = reply.text().await.map_err(|error| error.to_string())?;
    // Nothing in a template is run or fetched.
    let figures = || {
        let template: web_sys::HtmlTemplateElement =
            document().create_element("template").ok()?.dyn_into().ok()?;
        template.set_inner_html(&page);
        template.content().query_selector("[data-figures]").ok()??.get_attribute("data-figures")
    };
    figures().ok_or_else(|| {
        "this link has ended, or holds no plan's figures. Ask for the scenario as a file.".into()
    })
}

/// Opens the scenario in the fragment, and from then on writes the open one there.
pub fn follow_fragment(planner: Planner) {
    let written = StoredValue::new(String::new());
    let read = move || {
        let hash = location().hash().unwrap_or_default();
        let fragment = hash
            .rsplit('#')
            .next()
            .filter(|part| !part.starts_with('?'))
            .unwrap_or_default()
            .to_owned();
        let is_new = !fragment.is_empty() && fragment != written.get_value();
        is_new.then(|| planner.open(planner.work(PlannerTask::OpenLink(fragment), &[])))
    };
    // After Back from another page, what is open is newer than what was written.
    if planner.current.read_untracked().is_none() {
        let is_plain = planner
            .app
            .route
            .read_untracked()
            .query
            .as_ref()
            .is_none_or(|query| *query == Address::default());
        let kept = tab_storage()
            .and_then(|storage| storage.get_item(KEPT).ok()?)
            .filter(|link| !link.is_empty());
        if let (None, Some(link), true) = (read(), kept, is_plain && planner.is_untouched()) {
            planner.open(planner.work(PlannerTask::OpenLink(link), &[]));
        }
    }
    let listener = window_event_listener(leptos::ev::hashchange, move |_| _ = read());
    on_cleanup(move || listener.remove());
    let write = async move || {
        let is_open = planner.current.read_untracked().is_some();
        // One that is too large for a link must not leave an older one there.
        let link: String = if is_open {
            planner.ask(ScenarioQuestion::Link).await.unwrap_or_default()
        } else {
            String::new()
        };
        // The best plan is found again at once, but edits would be lost by a reload on another page.
        let is_edited = planner.steps.read_untracked()[0].len()
            > usize::from(planner.surveyed.read_untracked().is_some());
        _ = tab_storage().map(|storage| {
            storage
                .set_item(KEPT, "")
                .and(storage.set_item(KEPT, if is_edited { &link } else { "" }))
        });
        let place = planner.app.route.get_untracked();
        if place.page == Page::Plan && written.try_set_value(link.clone()).is_none() {
            let url = [place.href(), link].join("#");
            _ = window().history().and_then(|all| {
                all.replace_state_with_url(&JsValue::NULL, "", Some(url.trim_end_matches('#')))
            });
        }
    };
    Effect::new(move |earlier: Option<Option<TimeoutHandle>>| {
        let is_open = planner.current.read().is_some();
        let has_been_open = earlier.flatten().inspect(TimeoutHandle::clear).is_some();
        (is_open || has_been_open)
            .then(|| {
                set_timeout_with_handle(
                    move || spawn_local(async move { write().await }),
                    WRITTEN_AFTER,
                )
                .ok()
            })
            .flatten()
    });
}

pub fn actions() -> AnyView {
    let planner = planner();
    let is_comparing = RwSignal::new(false);
    let with_text = move |question, then: fn(Planner, String)| {
        spawn_local(async move {
            match planner.ask(question).await {
                Ok(text) => then(planner, text),
                Err(cause) => planner.failure.set(Some(cause)),
            }
        });
    };
    let copy = move |_| {
        with_text(ScenarioQuestion::Link, |planner, link| {
            planner.app.copy_link(
                &format!("?page=plan#{link}"),
                "Link copied. It holds the whole scenario, with its names and prices.",
            );
        })
    };
    let save = move |_| {
        with_text(ScenarioQuestion::File, |_, text| save_file(&format!("plan{FILE_ENDING}"), &text))
    };
    let ways = RwSignal::new(Vec::new());
    let share = move || {
        spawn_local(async move {
            match planner.ask(ScenarioQuestion::File).await {
                Ok(file) => _ = ways.try_set(vec![ShareOption::frozen(LinkSubject::Plan(file))]),
                Err(cause) => planner.failure.set(Some(cause)),
            }
        });
    };
    view! {
        <button on:click=copy>"Copy link"</button>
        <button on:click=save>
            <Icon shape=IconShape::Download />
            "Save"
        </button>
        <button on:click=move |_| is_comparing.set(true)>"Compare"</button>
        <button on:click=move |_| planner.replace(None)>"New"</button>
        <Share ways on_click=share />
        {move || is_comparing.get().then(|| untrack(|| comparison(is_comparing)))}
    }
    .into_any()
}

fn comparison(is_open: RwSignal<bool>) -> AnyView {
    let planner = planner();
    let link = RwSignal::new(String::new());
    let cause = RwSignal::new(None);
    let compared = RwSignal::new(None);
    let show = move |outcome: Result<PlanComparison, String>| {
        compared.try_set(outcome.clone().ok());
        cause.try_set(outcome.err());
    };
    let compare = move |other: Result<Scenario, String>| {
        show(other.and_then(|other| {
            planner.now().comparison_with(&other).map_err(|error| error.to_string())
        }));
    };
    let of_link = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        let link = link.get().trim().to_owned();
        spawn_local(async move {
            if link.starts_with("http") && !link.contains('#') {
                let beside = |figures: String| {
                    planner.now().comparison_with_totals_json(&figures).map_err(|error| error.0)
                };
                return show(shared_figures(&link).await.and_then(beside));
            }
            compare(
                planner
                    .work(
                        PlannerTask::OpenLink(link.rsplit('#').next().unwrap_or_default().into()),
                        &[],
                    )
                    .await,
            );
        });
    };
    let of_file =
        move |files| spawn_local(async move { compare(planner.read_files(empty(), files).await) });
    let table = move || {
        let comparison = compared.get()?;
        let rows: Vec<_> = [comparison.cost]
            .into_iter()
            .chain(comparison.capacity)
            .chain(comparison.charges)
            .collect();
        Some(compared_table(["", "That plan", "This plan"], Memo::new(move |_| rows.clone())))
    };
    view! {
        <Dialog title="Compare with another scenario" on_close=move || is_open.set(false)>
            <form on:submit=of_link>
                <label class="field">
                    "Its link"
                    <input name="link" required autofocus spellcheck="false" bind:value=link />
                </label>
                <footer>
                    <FileButton label="Or its file" on_files=of_file />
                    <button class="primary">"Compare"</button>
                </footer>
                <ErrorNotice cause />
                {table}
            </form>
        </Dialog>
    }
    .into_any()
}

//! Keeps the open scenario in the URL's fragment, which no server sees, and in the tab's storage.

use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_render::Address;
use wasm_bindgen::JsValue;

use super::planner::Planner;
use crate::route::Page;

const WRITE_DELAY: Duration = Duration::from_millis(400);
/// Under this key the browser keeps the open plan's link for as long as its tab lasts.
const STORAGE_KEY: &str = "plan";

/// Opens the scenario in the fragment, and from then on writes the open one there.
pub fn keep_in_sync(planner: Planner) {
    let written = StoredValue::new(String::new());
    // After Back from another page, what is open is newer than what was written.
    if planner.current.read_untracked().is_none()
        && let Some(link) = link_in_fragment().or_else(|| stored_link(planner))
    {
        planner.open_link(link);
    }
    let listener = window_event_listener(ev::hashchange, move |_| {
        if let Some(link) = link_in_fragment().filter(|link| *link != written.get_value()) {
            planner.open_link(link);
        }
    });
    on_cleanup(move || listener.remove());
    Effect::new(move |earlier_timer: Option<Option<TimeoutHandle>>| {
        let is_open = planner.current.read().is_some();
        match earlier_timer.flatten() {
            Some(timer) => timer.clear(),
            None if !is_open => return None,
            None => {}
        }
        set_timeout_with_handle(move || spawn_local(write(planner, written)), WRITE_DELAY).ok()
    });
}

/// A part of the fragment that begins with `?` is a view of local files, and not a scenario.
fn link_in_fragment() -> Option<String> {
    let hash = location().hash().ok()?;
    let link = hash.rsplit('#').next()?;
    if link.is_empty() || link.starts_with('?') { None } else { Some(link.to_owned()) }
}

fn tab_storage() -> Option<web_sys::Storage> {
    window().session_storage().ok()?
}

/// The plan from before a reload, unless the address asks for a certain fleet.
fn stored_link(planner: Planner) -> Option<String> {
    let asks_for_fleet = untrack(|| planner.app.query()) != Address::default();
    if asks_for_fleet || !planner.is_untouched() {
        return None;
    }
    tab_storage()?.get_item(STORAGE_KEY).ok()?.filter(|link| !link.is_empty())
}

async fn write(planner: Planner, written: StoredValue<String>) {
    let mut link = String::new();
    if planner.current.read_untracked().is_some() {
        // A scenario that is too large for a link must not leave an older one there.
        link = planner.ask(ScenarioQuestion::Link).await.unwrap_or_default();
    }
    if let Some(storage) = tab_storage() {
        _ = storage.set_item(STORAGE_KEY, "");
        // The fleet is opened again at once, but edits would be lost by a reload on another page.
        if planner.has_own_work() {
            _ = storage.set_item(STORAGE_KEY, &link);
        }
    }
    let route = planner.app.route.get_untracked();
    if route.page != Page::Plan || written.is_disposed() {
        return;
    }
    let url = format!("{}#{link}", route.href());
    written.set_value(link);
    if let Ok(history) = window().history() {
        _ = history.replace_state_with_url(&JsValue::NULL, "", Some(url.trim_end_matches('#')));
    }
}

//! Keeps an open page up to date with a database that collectors and imports write to.

use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::app::app;
use crate::asking::is_editing;
use crate::route::Page;
use crate::source;

const EVERY: Duration = Duration::from_secs(2);

/// Figures must not move under a reader's hands.
fn is_in_use() -> bool {
    let has_selection =
        window().get_selection().ok().flatten().is_some_and(|selection| !selection.is_collapsed());
    has_selection || is_editing() || document().query_selector(".popup") != Ok(None)
}

#[component]
pub fn Live() -> impl IntoView {
    let app = app();
    let last = StoredValue::new(String::new());
    let is_waiting = StoredValue::new(false);
    let is_cut_off = RwSignal::new(false);
    let beat = move || {
        if document().hidden()
            || is_waiting.get_value()
            || app.pending_requests.get_value() > 0
            || is_in_use()
        {
            return;
        }
        is_waiting.set_value(true);
        spawn_local(async move {
            let pulse = source::get("pulse").await;
            let Some(before) = last.try_get_value() else { return };
            is_waiting.set_value(false);
            is_cut_off.set(pulse.is_err());
            app.detect_sign_out(&pulse);
            // Sources tells ages, which change by themselves.
            if let Some(pulse) = pulse.ok().filter(|pulse| {
                *pulse != before || app.route.read_untracked().page == Page::Sources
            }) {
                last.set_value(pulse);
                app.refresh_count.update(|count| *count += 1);
            }
        });
    };
    let timer = set_interval_with_handle(beat, EVERY).ok();
    on_cleanup(move || timer.into_iter().for_each(|timer| timer.clear()));
    view! {
        <Show when=move || is_cut_off.get()>
            <p class="banner" role="status">
                <span>
                    <strong>"Not live."</strong>
                    " The server does not answer, so these figures are as they last were."
                </span>
            </p>
        </Show>
    }
}

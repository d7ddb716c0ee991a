//! Polls the server, so that an open page follows what collectors and imports write.

use std::time::Duration;

use leptos::prelude::*;
use leptos::task::spawn_local;

use crate::app::{App, app};
use crate::asking::is_editing;
use crate::route::Page;
use crate::source;

const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
struct Poller {
    app: App,
    /// The server's last reply, which changes whenever its data does.
    last_pulse: StoredValue<String>,
    is_polling: StoredValue<bool>,
    is_unreachable: RwSignal<bool>,
}

impl Poller {
    fn tick(self) {
        let is_loading = self.is_polling.get_value() || self.app.pending_requests.get_value() > 0;
        if document().hidden() || is_loading || is_user_busy() {
            return;
        }
        self.is_polling.set_value(true);
        spawn_local(self.poll());
    }

    async fn poll(self) {
        let reply = source::get("pulse").await;
        // The page may have been left meanwhile.
        let Some(last_pulse) = self.last_pulse.try_get_value() else { return };
        self.is_polling.set_value(false);
        self.is_unreachable.set(reply.is_err());
        self.app.detect_sign_out(&reply);
        let Ok(pulse) = reply else { return };
        // The Sources page shows ages, which change even when the data does not.
        if pulse != last_pulse || self.app.route.read_untracked().page == Page::Sources {
            self.last_pulse.set_value(pulse);
            self.app.refresh_count.update(|count| *count += 1);
        }
    }
}

/// Figures must not change while someone selects text, edits a form or has a menu open.
fn is_user_busy() -> bool {
    let selection = window().get_selection().ok().flatten();
    let has_selection = selection.is_some_and(|selection| !selection.is_collapsed());
    has_selection || is_editing() || document().query_selector(".popup") != Ok(None)
}

/// Polls for as long as it is mounted, and shows a banner while the server cannot be reached.
#[component]
pub fn LiveUpdates() -> impl IntoView {
    let poller = Poller {
        app: app(),
        last_pulse: StoredValue::new(String::new()),
        is_polling: StoredValue::new(false),
        is_unreachable: RwSignal::new(false),
    };
    if let Ok(timer) = set_interval_with_handle(move || poller.tick(), POLL_INTERVAL) {
        on_cleanup(move || timer.clear());
    }
    view! {
        <Show when=move || poller.is_unreachable.get()>
            <p class="banner" role="status">
                <span>
                    <strong>"Not live."</strong>
                    " The server does not answer, so these figures may be out of date."
                </span>
            </p>
        </Show>
    }
}

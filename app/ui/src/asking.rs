//! Loads responses for components, and reloads them when their query or the data changes.
//!
//! The previous response stays on the page while the next one loads.

use std::sync::Arc;

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_render::Address;
use web_sys::AbortController;

use crate::app::app;
use crate::source;

/// A response with the query that it is for, so that links made from the two agree.
pub struct Loaded<T> {
    pub query: Address,
    pub answer: T,
}

/// The most recent response. `None` until the first one arrives.
pub type Latest<T> = ReadSignal<Option<Arc<Loaded<T>>>>;

/// Whether a request is loading or has failed. [`Panel`] shows it.
#[derive(Clone, Copy)]
pub struct LoadState {
    pub is_loading: RwSignal<bool>,
    pub failure: RwSignal<Option<String>>,
    /// Triggered by the Retry button.
    retry: RwSignal<()>,
}

impl LoadState {
    pub fn new() -> LoadState {
        LoadState {
            is_loading: RwSignal::new(true),
            failure: RwSignal::new(None),
            retry: RwSignal::new(()),
        }
    }

    /// Marks the start of a request. Retry runs the effect that calls this again.
    pub fn begin(self) {
        self.retry.track();
        self.is_loading.set(true);
    }

    /// Marks the end of a request, even if its component is gone by then.
    pub fn end(self, outcome: Result<(), String>) {
        self.failure.try_set(outcome.err());
        self.is_loading.try_set(false);
    }

    /// Wraps an action so that, if it is called while loading, it waits for the response.
    pub fn when_loaded(self, action: impl Fn() + 'static) -> impl Fn() + Copy {
        let is_requested = RwSignal::new(false);
        Effect::new(move || {
            if is_requested.get() && !self.is_loading.get() {
                is_requested.set(false);
                untrack(&action);
            }
        });
        move || is_requested.set(true)
    }
}

/// Loads an endpoint's response from the current data source, and keeps it up to date.
pub fn ask<T: DeserializeOwned + Send + Sync + 'static>(
    endpoint: Endpoint,
    query: impl Fn() -> Address + Send + Sync + 'static,
) -> (Latest<T>, LoadState) {
    let (latest, set_latest) = signal(None);
    let last_reply = StoredValue::new(None);
    let on_reply = move |query: Address, body: &str| {
        // An unchanged reply must not redraw the page.
        let reply = Some((query.clone(), body.to_owned()));
        if last_reply.with_value(|last| *last == reply) {
            return Ok(());
        }
        last_reply.set_value(reply);
        let answer = source::read(body)?;
        set_latest.set(Some(Arc::new(Loaded { query, answer })));
        Ok(())
    };
    let state = keep_loading(endpoint, Memo::new(move |_| query()), Arc::new(on_reply));
    (latest, state)
}

/// Loads something that only a server has, from a path within its API.
pub fn fetch<T: DeserializeOwned + Send + Sync + 'static>(
    path: impl Fn() -> String + 'static,
) -> (ReadSignal<Option<T>>, LoadState) {
    let app = app();
    let state = LoadState::new();
    let (latest, set_latest) = signal(None);
    Effect::new(move || {
        app.invalidated.track();
        state.begin();
        let path = path();
        spawn_local(async move {
            let reply = source::get(&path).await;
            app.detect_sign_out(&reply);
            let parsed = reply.and_then(|body| source::read(&body));
            state.end(parsed.map(|response| _ = set_latest.try_set(Some(response))));
        });
    });
    (latest, state)
}

/// Whether a dialog is open, or the focus is in a form that the engine rendered.
pub fn is_editing() -> bool {
    document().query_selector("dialog[open], .prerendered form:focus-within") != Ok(None)
}

type OnReply = Arc<dyn Fn(Address, &str) -> Result<(), String>>;

/// What one run of the loading effect leaves for the next.
struct PreviousRequest {
    abort: Option<AbortController>,
    refresh_count: u32,
}

/// The part of [`ask`] that is not generic, so that the Wasm module has it only once.
fn keep_loading(endpoint: Endpoint, query: Memo<Address>, on_reply: OnReply) -> LoadState {
    let app = app();
    let state = LoadState::new();
    Effect::new(move |previous: Option<PreviousRequest>| {
        app.invalidated.track();
        let refresh_count = app.refresh_count.get();
        let is_refresh = previous.as_ref().is_some_and(|last| last.refresh_count != refresh_count);
        if let Some(abort) = previous.and_then(|last| last.abort) {
            abort.abort();
        }
        if is_refresh {
            state.retry.track();
        } else {
            state.begin();
        }

        let request = RequestUrl { endpoint, address: query.get() };
        let abort = AbortController::new().ok();
        let signal = abort.as_ref().map(AbortController::signal);
        let on_reply = on_reply.clone();
        app.pending_requests.update_value(|count| *count += 1);
        spawn_local(async move {
            let reply = app.source().ask(&request, signal.as_ref()).await;
            app.pending_requests.update_value(|count| *count -= 1);
            app.detect_sign_out(&reply);
            if signal.is_some_and(|signal| signal.aborted()) || state.failure.is_disposed() {
                return;
            }
            // What is shown stays if a refresh fails, or if an edit that rests on it has begun.
            if is_refresh && (reply.is_err() || (!state.is_loading.get_untracked() && is_editing()))
            {
                return;
            }
            state.end(reply.and_then(|body| on_reply(request.address, &body)));
        });
        PreviousRequest { abort, refresh_count }
    });
    state
}

/// Dims its children while a newer response loads, and shows the error instead if that fails.
#[component]
pub fn Panel(progress: LoadState, children: Children) -> impl IntoView {
    view! {
        <div class="panel" aria-busy=move || progress.is_loading.get().to_string()>
            <span class="updating" aria-hidden="true">"Loading…"</span>
            {move || progress.failure.get().map(|cause| failure_notice(cause, progress))}
            <div class="answer" hidden=move || progress.failure.read().is_some()>{children()}</div>
        </div>
    }
}

fn failure_notice(cause: String, state: LoadState) -> impl IntoView {
    view! {
        <div class="notice failure" role="alert">
            <p class="cause">{cause}</p>
            <button on:click=move |_| state.retry.set(())>"Retry"</button>
        </div>
    }
}

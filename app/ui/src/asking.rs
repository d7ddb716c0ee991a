//! Keeps an answer up to date with its question. The last one stays while the next is on its way.

use slicebook_render::Address;
use std::sync::Arc;

use leptos::prelude::*;
use leptos::task::spawn_local;
use serde::de::DeserializeOwned;
use slicebook_api::{Endpoint, RequestUrl};
use web_sys::AbortController;

use crate::app::app;
use crate::source;

/// An answer beside the query that it is for, so that links made from both agree.
pub struct Loaded<T> {
    pub query: Address,
    pub answer: T,
}

#[derive(Clone, Copy)]
pub struct LoadState {
    pub is_loading: RwSignal<bool>,
    pub failure: RwSignal<Option<String>>,
    attempt: RwSignal<()>,
}

impl LoadState {
    pub fn new() -> LoadState {
        LoadState {
            is_loading: RwSignal::new(true),
            failure: RwSignal::new(None),
            attempt: RwSignal::new(()),
        }
    }

    /// Retry runs the effect that calls this again.
    pub fn begin(self) {
        self.attempt.track();
        self.is_loading.set(true);
    }

    /// An action that runs once the answer is that of the view, however early it is asked for.
    pub fn when_loaded(self, action: impl Fn() + 'static) -> impl Fn() + Copy {
        let is_wanted = RwSignal::new(false);
        Effect::new(move || {
            if is_wanted.get() && !self.is_loading.get() {
                is_wanted.set(false);
                untrack(&action);
            }
        });
        move || is_wanted.set(true)
    }

    pub fn end(self, outcome: Result<(), String>) {
        self.failure.try_set(outcome.err());
        self.is_loading.try_set(false);
    }
}

pub type Latest<T> = ReadSignal<Option<Arc<Loaded<T>>>>;

pub fn ask<T: DeserializeOwned + Send + Sync + 'static>(
    endpoint: Endpoint,
    query: impl Fn() -> Address + Send + Sync + 'static,
) -> (Latest<T>, LoadState) {
    let (latest, set_latest) = signal(None);
    let last_reply = StoredValue::new(None);
    let on_reply = move |query: Address, body: &str| {
        let reply = Some((query.clone(), body.to_owned()));
        if last_reply.with_value(|last| *last == reply) {
            return Ok(());
        }
        last_reply.set_value(reply);
        let answer = source::read(body)?;
        set_latest.set(Some(Arc::new(Loaded { query, answer })));
        Ok(())
    };
    (latest, follow(endpoint, Memo::new(move |_| query()), Arc::new(on_reply)))
}

/// What only a server has, at a path within the API.
pub fn fetch<T: DeserializeOwned + Send + Sync + 'static>(
    path: impl Fn() -> String + 'static,
) -> (ReadSignal<Option<T>>, LoadState) {
    let app = app();
    let progress = LoadState::new();
    let (latest, set_latest) = signal(None);
    Effect::new(move || {
        app.invalidated.track();
        progress.begin();
        let path = path();
        spawn_local(async move {
            let reply = source::get(&path).await;
            app.detect_sign_out(&reply);
            progress.end(
                reply
                    .and_then(|body| source::read(&body))
                    .map(|answer| _ = set_latest.try_set(Some(answer))),
            );
        });
    });
    (latest, progress)
}

pub fn is_editing() -> bool {
    document().query_selector("dialog[open], .drawn form:focus-within") != Ok(None)
}

type OnReply = Arc<dyn Fn(Address, &str) -> Result<(), String>>;

fn follow(endpoint: Endpoint, query: Memo<Address>, on_reply: OnReply) -> LoadState {
    let app = app();
    let progress = LoadState::new();
    Effect::new(move |earlier: Option<(Option<AbortController>, u32)>| {
        let renewals = app.refresh_count.get();
        let (earlier, renewals_before) = earlier.unwrap_or((None, renewals));
        earlier.inspect(AbortController::abort);
        app.invalidated.track();
        let controller = AbortController::new().ok();
        let request = RequestUrl { endpoint, address: query.get() };
        let on_reply = on_reply.clone();
        let abort = controller.as_ref().map(AbortController::signal);
        let is_renewal = renewals != renewals_before;
        if is_renewal {
            progress.attempt.track()
        } else {
            progress.begin()
        }
        app.pending_requests.update_value(|count| *count += 1);
        spawn_local(async move {
            let reply = app.source().ask(&request, abort.as_ref()).await;
            app.pending_requests.update_value(|count| *count -= 1);
            app.detect_sign_out(&reply);
            // What is shown stays if a renewal fails, or if someone has begun an edit that rests on it.
            let may_renew = || {
                reply.is_ok()
                    && (progress.is_loading.try_get_untracked() == Some(true) || !is_editing())
            };
            let is_wanted =
                !abort.is_some_and(|abort| abort.aborted()) && (!is_renewal || may_renew());
            if is_wanted && !progress.failure.is_disposed() {
                progress.end(reply.and_then(|body| on_reply(request.address, &body)));
            }
        });
        (controller, renewals)
    });
    progress
}

/// Dims its children while a newer answer loads, and gives way to the cause if that fails.
#[component]
pub fn Panel(progress: LoadState, children: Children) -> impl IntoView {
    let failure = move |cause| {
        view! {
            <div class="notice failure" role="alert">
                <p class="cause">{cause}</p>
                <button on:click=move |_| progress.attempt.set(())>"Retry"</button>
            </div>
        }
    };
    view! {
        <div class="panel" aria-busy=move || progress.is_loading.get().to_string()>
            <span class="updating" aria-hidden="true">
                "Loading…"
            </span>
            {move || progress.failure.get().map(failure)}
            <div class="answer" hidden=move || progress.failure.read().is_some()>
                {children()}
            </div>
        </div>
    }
}

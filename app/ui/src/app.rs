//! The state that every page shares: the route, the data source, the session and the status line.

use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use slicebook_api::auth::{Identity, Session};
use slicebook_render::Address;
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;
use web_sys::Element;

use crate::route::{Page, Route};
use crate::source::{self, DataSource, EditRefusal, OpenedFiles, SIGNED_OUT};

const STATUS_SHOWN_FOR: Duration = Duration::from_secs(5);

/// Handles to the dashboard's global signals. Components get it from [`app`].
#[derive(Clone, Copy)]
pub struct App {
    pub route: RwSignal<Route>,
    pub opened_files: RwSignal<Option<OpenedFiles>, LocalStorage>,
    /// Triggered when loaded responses are out of date, as after an edit.
    pub invalidated: RwSignal<()>,
    /// Rises when the server has new data. Pages then reload without a loading indicator.
    pub refresh_count: RwSignal<u32>,
    pub pending_requests: StoredValue<u32>,
    pub session: RwSignal<Session>,
    pub is_signed_out: RwSignal<bool>,
    /// The message at the bottom of the window.
    pub status: RwSignal<Option<String>>,
    status_timer: StoredValue<Option<TimeoutHandle>>,
}

pub fn app() -> App {
    expect_context()
}

fn route_in_address_bar() -> Route {
    let search = location().search().unwrap_or_default();
    let fragment = location().hash().unwrap_or_default();
    Route::parse(&(search + &fragment))
}

fn scroll_to_top() {
    window().scroll_to_with_x_and_y(0.0, 0.0);
}

/// The link within the dashboard that was clicked, unless it is to open in another tab or window.
fn clicked_link(event: &ev::MouseEvent) -> Option<Element> {
    let has_modifier = event.ctrl_key() || event.meta_key() || event.shift_key() || event.alt_key();
    if event.button() != 0 || has_modifier {
        return None;
    }
    event.target()?.dyn_into::<Element>().ok()?.closest("a[href^='?']").ok()?
}

impl App {
    /// Creates the state, provides it as context, and starts to follow links and Back.
    pub fn start() -> App {
        let app = App {
            route: RwSignal::new(route_in_address_bar()),
            opened_files: RwSignal::new_local(None),
            invalidated: RwSignal::new(()),
            refresh_count: RwSignal::new(0),
            pending_requests: StoredValue::new(0),
            session: RwSignal::new(Session::default()),
            is_signed_out: RwSignal::new(false),
            status: RwSignal::new(None),
            status_timer: StoredValue::new(None),
        };
        window_event_listener(ev::popstate, move |_| app.route.set(route_in_address_bar()));
        window_event_listener(ev::click, move |event| app.follow_link(&event));
        leptos::task::spawn_local(app.load_session());
        provide_context(app);
        app
    }

    /// Follows a link within the dashboard without a page load.
    fn follow_link(self, event: &ev::MouseEvent) {
        let Some(link) = clicked_link(event) else { return };
        event.prevent_default();
        let href = link.get_attribute("href").unwrap_or_default();
        if link.closest(".prerendered") == Ok(None) {
            self.navigate(Route::parse(&href));
        } else {
            self.navigate_within_source(&href);
        }
    }

    /// Follows a link in HTML from the engine, which does not know which data source is shown.
    pub fn navigate_within_source(self, href: &str) {
        let current = self.route.get_untracked();
        let target = Route::parse(href);
        let current_finding = current.query.as_ref().map(|query| &query.finding);
        if current_finding != target.query.as_ref().map(|query| &query.finding) {
            scroll_to_top();
        }
        self.navigate(Route {
            is_local: current.is_local,
            is_history: current.is_history,
            ..target
        });
    }

    /// Rewrites the links in HTML from the engine for a view of local files. Opened in another tab,
    /// they would otherwise send the files' names of teams and pods to the server.
    pub fn with_source_in_links(self, html: &str) -> String {
        let source = self.route.read_untracked().with_view(Page::Report, None);
        if !source.is_local {
            return html.into();
        }
        // The engine escapes every quote in text, so this matches only links.
        html.replace(r#"href="?"#, &format!(r#"href="{}#?"#, source.href()))
    }

    /// Shows another view, and adds a step to the browser's history.
    pub fn navigate(self, route: Route) {
        let current = self.route.get_untracked();
        if route == current {
            return;
        }
        if route.page != current.page {
            scroll_to_top();
        }
        if let Ok(history) = window().history() {
            _ = history.push_state_with_url(&JsValue::NULL, "", Some(&route.href()));
        }
        self.route.set(route);
    }

    /// Changes the query without a step in the history, as typing should.
    pub fn replace_query(self, query: Address) {
        let route = Route { query: Some(query), ..self.route.get_untracked() };
        if let Ok(history) = window().history() {
            _ = history.replace_state_with_url(&JsValue::NULL, "", Some(&route.href()));
        }
        self.route.set(route);
    }

    pub fn query(self) -> Address {
        self.route.with(|route| route.query.clone().unwrap_or_default())
    }

    /// Changes the query, and adds a step to the browser's history.
    pub fn change_query(self, change: impl FnOnce(&mut Address)) {
        let mut route = self.route.get_untracked();
        change(route.query.get_or_insert_default());
        self.navigate(route);
    }

    /// The URL of another view of the same data source.
    pub fn link(self, page: Page, query: Option<Address>) -> String {
        self.route.read_untracked().with_view(page, query).href()
    }

    /// The opened files, if the route shows them and not the server's data.
    pub fn files_in_view(self) -> Option<OpenedFiles> {
        if !self.route.read_untracked().is_local {
            return None;
        }
        self.opened_files.get_untracked()
    }

    pub fn source(self) -> DataSource {
        match self.files_in_view() {
            Some(files) => DataSource::Files(files.engine),
            None => DataSource::Server,
        }
    }

    pub async fn load_session(self) {
        let reply = source::get("session").await;
        if let Ok(session) = reply.and_then(|body| source::read::<Session>(&body)) {
            self.is_signed_out.set(session.caller.is_none());
            self.session.set(session);
        }
    }

    fn caller_is(self, test: fn(&Identity) -> bool) -> bool {
        self.session.read().caller.as_ref().is_some_and(test)
    }

    // The server enforces permissions. These only hide the controls that it would refuse.

    pub fn sees_whole_fleet(self) -> bool {
        self.route.read().is_local || !self.caller_is(|caller| caller.is_confined)
    }

    pub fn may_edit(self) -> bool {
        self.route.read().is_local || self.caller_is(|caller| caller.is_admin)
    }

    /// Local files never go to the server, so they cannot be shared.
    pub fn may_share(self) -> bool {
        !self.route.read().is_local && self.caller_is(|caller| caller.is_admin)
    }

    pub fn is_on_loopback(self) -> bool {
        self.caller_is(|caller| caller.is_local)
    }

    /// Shows the sign-in form if a reply says that the session has ended.
    pub fn detect_sign_out(self, reply: &Result<String, String>) {
        if reply.as_ref().is_err_and(|cause| cause == SIGNED_OUT) {
            self.is_signed_out.set(true);
        }
    }

    /// Reloads the page's data after an edit, and after a conflict with someone else's edit.
    pub fn finish_edit(self, outcome: Result<(), EditRefusal>) -> Result<(), String> {
        let has_changed = match &outcome {
            Ok(()) => true,
            Err(refusal) => refusal.is_outdated,
        };
        if has_changed {
            self.invalidated.set(());
        }
        outcome.map_err(|refusal| refusal.cause)
    }

    /// Copies the absolute form of `href`, and shows `message` if that worked.
    pub fn copy_link(self, href: &str, message: &'static str) {
        let origin = location().origin().unwrap_or_default();
        let path = location().pathname().unwrap_or_default();
        self.copy(&(origin + &path + href), move |is_copied| {
            let refused = "The browser refused to copy. Use the address bar instead.";
            self.show_status(if is_copied { message } else { refused });
        });
    }

    /// Copies text to the clipboard, and tells `on_done` whether that worked.
    pub fn copy(self, text: &str, on_done: impl FnOnce(bool) + 'static) {
        // A page that is neither on loopback nor on https has no clipboard.
        if !window().is_secure_context() {
            on_done(false);
            return;
        }
        let copying = JsFuture::from(window().navigator().clipboard().write_text(text));
        leptos::task::spawn_local(async move { on_done(copying.await.is_ok()) });
    }

    pub fn show_status(self, message: impl Into<String>) {
        if let Some(timer) = self.status_timer.get_value() {
            timer.clear();
        }
        self.status.set(Some(message.into()));
        let timer = set_timeout_with_handle(move || self.status.set(None), STATUS_SHOWN_FOR);
        self.status_timer.set_value(timer.ok());
    }
}

//! What every part of the page shares: the place, the source of answers, and the status line.

use slicebook_render::Address;
use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use slicebook_api::office::{Identity, Session};
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;
use web_sys::Element;

use crate::route::{Page, Route};
use crate::source::{self, DataSource, EditRefusal, OpenedFiles, SIGNED_OUT};

const STATUS_SHOWN_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct App {
    pub route: RwSignal<Route>,
    pub opened_files: RwSignal<Option<OpenedFiles>, LocalStorage>,
    /// Changes whenever earlier answers no longer hold.
    pub invalidated: RwSignal<()>,
    /// Rises when the server has new facts, which pages take in without showing that they load.
    pub refresh_count: RwSignal<u32>,
    /// How many questions are on their way.
    pub pending_requests: StoredValue<u32>,
    pub session: RwSignal<Session>,
    pub is_signed_out: RwSignal<bool>,
    pub status: RwSignal<Option<String>>,
    status_timer: StoredValue<Option<TimeoutHandle>>,
}

pub fn app() -> App {
    expect_context()
}

fn current_place() -> Route {
    Route::parse(
        &(location().search().unwrap_or_default() + &location().hash().unwrap_or_default()),
    )
}

impl App {
    pub fn start() -> App {
        let app = App {
            route: RwSignal::new(current_place()),
            opened_files: RwSignal::new_local(None),
            invalidated: RwSignal::new(()),
            refresh_count: RwSignal::new(0),
            pending_requests: StoredValue::new(0),
            session: RwSignal::new(Session::default()),
            is_signed_out: RwSignal::new(false),
            status: RwSignal::new(None),
            status_timer: StoredValue::new(None),
        };
        window_event_listener(ev::popstate, move |_| app.route.set(current_place()));
        window_event_listener(ev::click, move |event| app.follow_link(&event));
        leptos::task::spawn_local(app.load_session());
        provide_context(app);
        app
    }

    /// A plain click on a link within the dashboard needs no new page.
    fn follow_link(self, event: &ev::MouseEvent) {
        let is_plain = event.button() == 0
            && !(event.ctrl_key() || event.meta_key() || event.shift_key() || event.alt_key());
        let link = event
            .target()
            .and_then(|target| target.dyn_into::<Element>().ok()?.closest("a[href^='?']").ok()?);
        let Some(link) = link.filter(|_| is_plain) else { return };
        event.prevent_default();
        let href = link.get_attribute("href").unwrap_or_default();
        if link.closest(".drawn") == Ok(None) {
            self.navigate(Route::parse(&href))
        } else {
            self.navigate_within_source(&href)
        }
    }

    /// What the engine draws does not know its source, and stays in it.
    pub fn navigate_within_source(self, href: &str) {
        let Route { is_local, is_history, query, .. } = self.route.get_untracked();
        let place = Route::parse(href);
        if query.map(|query| query.finding)
            != place.query.as_ref().map(|query| query.finding.clone())
        {
            window().scroll_to_with_x_and_y(0.0, 0.0);
        }
        self.navigate(Route { is_local, is_history, ..place });
    }

    /// The same for its links where they are opened in another tab, which would send a local view's names to the server.
    pub fn with_source_in_links(self, html: &str) -> String {
        let source = self.route.read_untracked().with_view(Page::Report, None);
        // The engine escapes every quote in a text, so this finds only links.
        if source.is_local {
            html.replace(r#"href="?"#, &format!(r#"href="{}#?"#, source.href()))
        } else {
            html.into()
        }
    }

    /// Adds a step to the browser's history.
    pub fn navigate(self, place: Route) {
        let before = self.route.get_untracked();
        if place.page != before.page {
            window().scroll_to_with_x_and_y(0.0, 0.0);
        }
        if place != before {
            _ = window()
                .history()
                .and_then(|all| all.push_state_with_url(&JsValue::NULL, "", Some(&place.href())));
            self.route.set(place);
        }
    }

    /// Changes the view without a step in the history, as typing should.
    pub fn replace_query(self, query: Address) {
        let place = Route { query: Some(query), ..self.route.get_untracked() };
        _ = window()
            .history()
            .and_then(|all| all.replace_state_with_url(&JsValue::NULL, "", Some(&place.href())));
        self.route.set(place);
    }

    pub fn query(self) -> Address {
        self.route.with(|place| place.query.clone().unwrap_or_default())
    }

    pub fn change_query(self, change: impl FnOnce(&mut Address)) {
        let mut place = self.route.get_untracked();
        change(place.query.get_or_insert_default());
        self.navigate(place);
    }

    pub fn link(self, page: Page, query: Option<Address>) -> String {
        self.route.read_untracked().with_view(page, query).href()
    }

    pub fn source(self) -> DataSource {
        let opened = self
            .opened_files
            .get_untracked()
            .filter(|_| self.route.with_untracked(|place| place.is_local));
        opened.map_or(DataSource::Server, |opened| DataSource::Files(opened.engine))
    }

    pub async fn load_session(self) {
        if let Ok(session) =
            source::get("session").await.and_then(|body| source::read::<Session>(&body))
        {
            self.is_signed_out.set(session.caller.is_none());
            self.session.set(session);
        }
    }

    fn caller_is(self, test: fn(&Identity) -> bool) -> bool {
        self.session.read().caller.as_ref().is_some_and(test)
    }

    // These only spare people controls that would be refused. Files that were opened here are wholly theirs.

    pub fn sees_whole_fleet(self) -> bool {
        self.route.read().is_local || !self.caller_is(|caller| caller.is_confined)
    }

    pub fn may_edit(self) -> bool {
        self.route.read().is_local || self.caller_is(|caller| caller.is_admin)
    }

    /// Files that were opened here never go to the server.
    pub fn may_share(self) -> bool {
        !self.route.read().is_local && self.caller_is(|caller| caller.is_admin)
    }

    pub fn is_on_loopback(self) -> bool {
        self.caller_is(|caller| caller.is_local)
    }

    pub fn detect_sign_out(self, reply: &Result<String, String>) {
        if reply.as_ref().is_err_and(|cause| cause == SIGNED_OUT) {
            self.is_signed_out.set(true);
        }
    }

    /// After an edit, and after one that came too late, the page asks everything again.
    pub fn finish_edit(self, outcome: Result<(), EditRefusal>) -> Result<(), String> {
        if outcome.as_ref().err().is_none_or(|refusal| refusal.is_outdated) {
            self.invalidated.set(());
        }
        outcome.map_err(|refusal| refusal.cause)
    }

    pub fn copy_link(self, href: &str, message: &'static str) {
        let base =
            location().origin().unwrap_or_default() + &location().pathname().unwrap_or_default();
        self.copy(&(base + href), move |is_done| {
            self.show_status(if is_done {
                message
            } else {
                "The browser refused to copy. Use the address bar instead."
            })
        });
    }

    /// A page that is neither on loopback nor https has no clipboard.
    pub fn copy(self, text: &str, then: impl FnOnce(bool) + 'static) {
        if !window().is_secure_context() {
            return then(false);
        }
        let copied = JsFuture::from(window().navigator().clipboard().write_text(text));
        leptos::task::spawn_local(async move { then(copied.await.is_ok()) });
    }

    pub fn show_status(self, message: impl Into<String>) {
        self.status_timer.get_value().inspect(|timer| timer.clear());
        self.status.set(Some(message.into()));
        self.status_timer.set_value(
            set_timeout_with_handle(move || self.status.set(None), STATUS_SHOWN_FOR).ok(),
        );
    }
}

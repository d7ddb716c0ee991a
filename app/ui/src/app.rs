//! What every part of the page shares: the place, the source of answers, and the status line.

use slicebook_render::Address;
use std::time::Duration;

use leptos::ev;
use leptos::prelude::*;
use slicebook_api::office::{Identity, Session};
use wasm_bindgen::{JsCast, JsValue};
use wasm_bindgen_futures::JsFuture;
use web_sys::Element;

use crate::place::{Page, Place};
use crate::source::{self, Opened, Refusal, SIGNED_OUT, Source};

const STATUS_SHOWN_FOR: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct App {
    pub place: RwSignal<Place>,
    pub opened: RwSignal<Option<Opened>, LocalStorage>,
    /// Changes whenever earlier answers no longer hold.
    pub changed: RwSignal<()>,
    /// Rises when the server has new facts, which pages take in without showing that they load.
    pub renewals: RwSignal<u32>,
    /// How many questions are on their way.
    pub unanswered: StoredValue<u32>,
    pub session: RwSignal<Session>,
    pub is_signed_out: RwSignal<bool>,
    pub status: RwSignal<Option<String>>,
    status_timer: StoredValue<Option<TimeoutHandle>>,
}

pub fn app() -> App {
    expect_context()
}

fn current_place() -> Place {
    Place::parse(&(location().search().unwrap_or_default() + &location().hash().unwrap_or_default()))
}

impl App {
    pub fn start() -> App {
        let app = App {
            place: RwSignal::new(current_place()),
            opened: RwSignal::new_local(None),
            changed: RwSignal::new(()),
            renewals: RwSignal::new(0),
            unanswered: StoredValue::new(0),
            session: RwSignal::new(Session::default()),
            is_signed_out: RwSignal::new(false),
            status: RwSignal::new(None),
            status_timer: StoredValue::new(None),
        };
        window_event_listener(ev::popstate, move |_| app.place.set(current_place()));
        window_event_listener(ev::click, move |event| app.follow_link(&event));
        leptos::task::spawn_local(app.learn_session());
        provide_context(app);
        app
    }

    /// A plain click on a link within the dashboard needs no new page.
    fn follow_link(self, event: &ev::MouseEvent) {
        let is_plain =
            event.button() == 0 && !(event.ctrl_key() || event.meta_key() || event.shift_key() || event.alt_key());
        let link = event.target().and_then(|target| target.dyn_into::<Element>().ok()?.closest("a[href^='?']").ok()?);
        let Some(link) = link.filter(|_| is_plain) else { return };
        event.prevent_default();
        let href = link.get_attribute("href").unwrap_or_default();
        if link.closest(".drawn") == Ok(None) { self.go(Place::parse(&href)) } else { self.go_within(&href) }
    }

    /// What the engine draws does not know its source, and stays in it.
    pub fn go_within(self, href: &str) {
        let (Place { is_local, is_history, query, .. }, place) = (self.place.get_untracked(), Place::parse(href));
        if query.map(|query| query.finding) != place.query.as_ref().map(|query| query.finding.clone()) {
            window().scroll_to_with_x_and_y(0.0, 0.0);
        }
        self.go(Place { is_local, is_history, ..place });
    }

    /// The same for its links where they are opened in another tab, which would send a local view's names to the server.
    pub fn with_own_links(self, html: &str) -> String {
        let source = self.place.read_untracked().at(Page::Report, None);
        // The engine escapes every quote in a text, so this finds only links.
        if source.is_local { html.replace(r#"href="?"#, &format!(r#"href="{}#?"#, source.href())) } else { html.into() }
    }

    /// Adds a step to the browser's history.
    pub fn go(self, place: Place) {
        let before = self.place.get_untracked();
        if place.page != before.page {
            window().scroll_to_with_x_and_y(0.0, 0.0);
        }
        if place != before {
            _ = window().history().and_then(|all| all.push_state_with_url(&JsValue::NULL, "", Some(&place.href())));
            self.place.set(place);
        }
    }

    /// Changes the view without a step in the history, as typing should.
    pub fn settle(self, query: Address) {
        let place = Place { query: Some(query), ..self.place.get_untracked() };
        _ = window().history().and_then(|all| all.replace_state_with_url(&JsValue::NULL, "", Some(&place.href())));
        self.place.set(place);
    }

    pub fn query(self) -> Address {
        self.place.with(|place| place.query.clone().unwrap_or_default())
    }

    pub fn change(self, change: impl FnOnce(&mut Address)) {
        let mut place = self.place.get_untracked();
        change(place.query.get_or_insert_default());
        self.go(place);
    }

    pub fn link(self, page: Page, query: Option<Address>) -> String {
        self.place.read_untracked().at(page, query).href()
    }

    pub fn source(self) -> Source {
        let opened = self.opened.get_untracked().filter(|_| self.place.with_untracked(|place| place.is_local));
        opened.map_or(Source::Server, |opened| Source::Files(opened.engine))
    }

    pub async fn learn_session(self) {
        if let Ok(session) = source::get("session").await.and_then(|body| source::read::<Session>(&body)) {
            self.is_signed_out.set(session.caller.is_none());
            self.session.set(session);
        }
    }

    fn caller_is(self, test: fn(&Identity) -> bool) -> bool {
        self.session.read().caller.as_ref().is_some_and(test)
    }

    // These only spare people controls that would be refused. Files that were opened here are wholly theirs.

    pub fn sees_all(self) -> bool {
        self.place.read().is_local || !self.caller_is(|caller| caller.is_confined)
    }

    pub fn may_edit(self) -> bool {
        self.place.read().is_local || self.caller_is(|caller| caller.is_admin)
    }

    /// Files that were opened here never go to the server.
    pub fn may_share(self) -> bool {
        !self.place.read().is_local && self.caller_is(|caller| caller.is_admin)
    }

    pub fn is_on_loopback(self) -> bool {
        self.caller_is(|caller| caller.is_local)
    }

    pub fn notice_sign_out(self, reply: &Result<String, String>) {
        if reply.as_ref().is_err_and(|cause| cause == SIGNED_OUT) {
            self.is_signed_out.set(true);
        }
    }

    /// After an edit, and after one that came too late, the page asks everything again.
    pub fn take_outcome(self, outcome: Result<(), Refusal>) -> Result<(), String> {
        if outcome.as_ref().err().is_none_or(|refusal| refusal.is_outdated) {
            self.changed.set(());
        }
        outcome.map_err(|refusal| refusal.cause)
    }

    pub fn copy_link(self, href: &str, message: &'static str) {
        let base = location().origin().unwrap_or_default() + &location().pathname().unwrap_or_default();
        self.copy(&(base + href), move |is_done| {
            self.say(if is_done { message } else { "The browser refused to copy. Use the address bar instead." })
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

    pub fn say(self, message: impl Into<String>) {
        self.status_timer.get_value().inspect(|timer| timer.clear());
        self.status.set(Some(message.into()));
        self.status_timer.set_value(set_timeout_with_handle(move || self.status.set(None), STATUS_SHOWN_FOR).ok());
    }
}

//! The Share dialog: it creates a link to a report, statement or plan, beside a preview of it.

use std::sync::Arc;

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::cost_model::Provenance;
use slicebook_api::Overview;
use slicebook_api::links::{DEFAULT_LINK_DAYS, LinkSubject, NewLink, ShareLink};

use crate::app::app;
use crate::parts::{Dialog, DialogForm, ErrorNotice, Icon, IconShape, SecretField, Submission};
use crate::source;

/// Each choice of days until a link expires, with its title.
const EXPIRY_CHOICES: [(u32, &str); 5] = [
    (7, "In a week"),
    (30, "In 30 days"),
    (DEFAULT_LINK_DAYS, "In 90 days"),
    (365, "In a year"),
    (0, "Never"),
];

/// One way to share a view: frozen, or live with fixed or rolling dates.
#[derive(Clone)]
pub struct ShareOption {
    pub title: &'static str,
    pub subject: LinkSubject,
    pub is_live: bool,
}

impl ShareOption {
    pub fn frozen(subject: LinkSubject) -> ShareOption {
        ShareOption { title: "Frozen, as they are now", subject, is_live: false }
    }
}

/// A link's full URL. Without a public URL the server does not know the path under which a proxy
/// serves it, so that path is added here.
pub fn link_url(link: &ShareLink) -> String {
    let url = link.url.clone().unwrap_or_default();
    let origin = location().origin().unwrap_or_default();
    let Some(secret) = url.strip_prefix(&format!("{origin}/s/")) else { return url };
    let path = location().pathname().unwrap_or_default();
    format!("{origin}{}s/{secret}", path.trim_end_matches("index.html"))
}

pub fn expiry_field(days: RwSignal<u32>) -> impl IntoView {
    let options = EXPIRY_CHOICES.map(|(count, title)| {
        view! { <option value=count selected=count == days.get_untracked()>{title}</option> }
    });
    let choose =
        move |event| days.set(event_target_value(&event).parse().unwrap_or(DEFAULT_LINK_DAYS));
    view! {
        <label class="field">
            "Expires"<select name="days" on:change=choose>{options}</select>
        </label>
    }
}

/// Says why a link may not work for its recipient, if there is a reason.
pub fn link_warnings() -> Option<impl IntoView> {
    let mut warnings = Vec::new();
    if untrack(|| app().is_on_loopback()) {
        warnings.push(
            "Only this machine can open it. For others, run the server with --listen or \
             --public-url.",
        );
    }
    let overview = use_context::<Arc<Overview>>();
    if overview.is_some_and(|overview| overview.provenance != Provenance::Database) {
        warnings.push("This server has no database, so it lasts until the server stops.");
    }
    if warnings.is_empty() {
        return None;
    }
    Some(view! { <div class="notice"><p>{warnings.join(" ")}</p></div> })
}

/// The very document that the link would serve.
#[component]
pub fn LinkPreview(draft: Memo<NewLink>) -> impl IntoView {
    let html = RwSignal::new(String::new());
    let error = RwSignal::new(None);
    Effect::new(move || {
        let requested = draft.get();
        spawn_local(async move {
            let reply = source::post("link-preview", &source::json(&requested)).await;
            let is_current = draft.try_with_untracked(|draft| *draft == requested) == Some(true);
            if is_current {
                error.set(reply.clone().err());
                html.set(reply.unwrap_or_default());
            }
        });
    });
    view! {
        <div>
            <ErrorNotice cause=error />
            <iframe title="What the recipient will see" sandbox="" srcdoc=html></iframe>
        </div>
    }
}

/// The Share button. Its dialog is open while there are `ways` to share, which `on_click` sets.
#[component]
pub fn Share(
    ways: RwSignal<Vec<ShareOption>>,
    #[prop(into)] on_click: Callback<()>,
) -> impl IntoView {
    let app = app();
    let close = move || _ = ways.try_set(Vec::new());
    let dialog = move || {
        let options = ways.get();
        (!options.is_empty()).then(|| untrack(|| share_dialog(options, close)))
    };
    view! {
        <Show when=move || app.may_share()>
            <button class="primary" on:click=move |_| on_click.run(())>
                <Icon shape=IconShape::Link />"Share"
            </button>
        </Show>
        {dialog}
    }
}

fn share_dialog(
    options: Vec<ShareOption>,
    close: impl Fn() + Copy + Send + Sync + 'static,
) -> AnyView {
    let title = RwSignal::new(String::new());
    let chosen_index = RwSignal::new(0);
    let days = RwSignal::new(DEFAULT_LINK_DAYS);
    let created = RwSignal::new(None::<ShareLink>);
    let submission = Submission::new();

    let choices = options
        .iter()
        .enumerate()
        .map(|(index, option)| view! { <option value=index>{option.title}</option> })
        .collect_view();
    let choose = move |event| chosen_index.set(event_target_value(&event).parse().unwrap_or(0));
    let draft = Memo::new(move |_| {
        let ShareOption { subject, is_live, .. } = options[chosen_index.get()].clone();
        NewLink { subject, title: title.get(), is_live, days: days.get() }
    });
    let create = move || {
        submission.run(async move {
            let reply = source::post("links", &source::json(&draft.get_untracked())).await?;
            created.try_set(Some(source::read(&reply)?));
            Ok(())
        });
    };
    view! {
        <Dialog title="Share" on_close=close>
            <div class="sharing">
                <div hidden=move || created.read().is_some()>
                    <DialogForm submission verb="Make the link" on_submit=create on_close=close>
                        <p class="muted">
                            "Anyone who has the link sees this page, and nothing else, without \
                             signing in."
                        </p>
                        <label class="field">
                            "Title"
                            <input
                                name="title"
                                maxlength="200"
                                autofocus
                                placeholder="As in the preview"
                                on:change=move |event| title.set(event_target_value(&event))
                            />
                        </label>
                        <label class="field">
                            "Figures"<select name="way" on:change=choose>{choices}</select>
                        </label>
                        {expiry_field(days)}
                    </DialogForm>
                </div>
                {move || created.get().map(created_link)}
                <LinkPreview draft />
            </div>
        </Dialog>
    }
    .into_any()
}

fn created_link(link: ShareLink) -> impl IntoView {
    view! {
        <div class="created">
            <SecretField label="The link" text=link_url(&link) />
            {link_warnings()}
        </div>
    }
}

//! Makes a link to a report, a statement or a plan, beside a preview of the very page that it will show.

use leptos::prelude::*;
use leptos::task::spawn_local;
use slicebook_accounting::cost_model::Provenance;
use slicebook_api::Overview;
use slicebook_api::office::{DEFAULT_LINK_DAYS, LinkSubject, NewLink, ShareLink};

use crate::app::app;
use crate::parts::{Dialog, DialogForm, ErrorNotice, Icon, IconShape, SecretField, Submission};
use crate::source;

const LIFETIMES: [(u32, &str); 5] = [
    (7, "In a week"),
    (30, "In 30 days"),
    (DEFAULT_LINK_DAYS, "In 90 days"),
    (365, "In a year"),
    (0, "Never"),
];

/// One way to share something.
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

/// The server does not know the path under which a proxy shows it, unless it has a public URL.
pub fn address(link: &ShareLink) -> String {
    let url = link.url.clone().unwrap_or_default();
    let origin = location().origin().unwrap_or_default();
    let folder =
        location().pathname().unwrap_or_default().trim_end_matches("index.html").to_owned();
    url.strip_prefix(&format!("{origin}/s/"))
        .map_or(url.clone(), |secret| format!("{origin}{folder}s/{secret}"))
}

#[component]
pub fn Lifetime(days: RwSignal<u32>) -> impl IntoView {
    let option = move |(count, title): (u32, &'static str)| {
        view! {
            <option value=count selected=count == days.get_untracked()>
                {title}
            </option>
        }
    };
    view! {
        <label class="field">
            "Expires"
            <select
                name="days"
                on:change=move |event| {
                    days.set(event_target_value(&event).parse().unwrap_or(DEFAULT_LINK_DAYS))
                }
            >
                {LIFETIMES.map(option)}
            </select>
        </label>
    }
}

/// Why a link may not reach its recipient.
#[component]
pub fn Reach() -> impl IntoView {
    let is_temporary = use_context::<std::sync::Arc<Overview>>()
        .is_some_and(|overview| overview.provenance != Provenance::Database);
    let remarks = [
        (
            untrack(|| app().is_on_loopback()),
            "Only this machine can open it. For others, run the server with --listen or --public-url.",
        ),
        (is_temporary, "This server has no database, so it lasts until the server stops."),
    ];
    let text = remarks
        .into_iter()
        .filter(|remark| remark.0)
        .map(|remark| remark.1)
        .collect::<Vec<_>>()
        .join(" ");
    (!text.is_empty()).then(|| {
        view! {
            <div class="notice">
                <p>{text}</p>
            </div>
        }
    })
}

#[component]
pub fn Preview(draft: Memo<NewLink>) -> impl IntoView {
    let preview = RwSignal::new(String::new());
    let fault = RwSignal::new(None);
    Effect::new(move || {
        let asked = draft.get();
        spawn_local(async move {
            let page = source::post("link-preview", &source::json(&asked)).await;
            if draft.try_with_untracked(|now| *now == asked) == Some(true) {
                fault.set(page.clone().err());
                preview.set(page.unwrap_or_default());
            }
        });
    });
    view! {
        <div>
            <ErrorNotice cause=fault />
            <iframe title="What the recipient will see" sandbox="" srcdoc=preview></iframe>
        </div>
    }
}

/// The dialog is open while there are `ways`, which `on_click` sets.
#[component]
pub fn Share(
    ways: RwSignal<Vec<ShareOption>>,
    #[prop(into)] on_click: Callback<()>,
) -> impl IntoView {
    let app = app();
    view! {
        <Show when=move || app.may_share()>
            <button class="primary" on:click=move |_| on_click.run(())>
                <Icon shape=IconShape::Link />
                "Share"
            </button>
        </Show>
        {move || {
            Some(ways.get())
                .filter(|all| !all.is_empty())
                .map(|all| untrack(|| dialog(all, move || _ = ways.try_set(Vec::new()))))
        }}
    }
}

fn dialog(ways: Vec<ShareOption>, close: impl Fn() + Copy + Send + Sync + 'static) -> AnyView {
    let title = RwSignal::new(String::new());
    let chosen = RwSignal::new(0);
    let days = RwSignal::new(DEFAULT_LINK_DAYS);
    let submission = Submission::new();
    let made = RwSignal::new(None::<ShareLink>);
    let options = ways
        .iter()
        .enumerate()
        .map(|(index, way)| view! { <option value=index>{way.title}</option> })
        .collect_view();
    let draft = Memo::new(move |_| {
        let ShareOption { subject, is_live, .. } = ways[chosen.get()].clone();
        NewLink { subject, title: title.get(), is_live, days: days.get() }
    });
    let make = move || {
        submission.run(async move {
            made.try_set(Some(source::read(
                &source::post("links", &source::json(&draft.get_untracked())).await?,
            )?));
            Ok(())
        })
    };
    view! {
        <Dialog title="Share" on_close=close>
            <div class="sharing">
                <div hidden=move || made.read().is_some()>
                    <DialogForm submission verb="Make the link" on_submit=make on_close=close>
                        <p class="muted">
                            "Anyone who has the link sees this page, and nothing else, without signing in."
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
                            "Figures"
                            <select
                                name="way"
                                on:change=move |event| {
                                    chosen.set(event_target_value(&event).parse().unwrap_or(0))
                                }
                            >
                                {options}
                            </select>
                        </label>
                        <Lifetime days />
                    </DialogForm>
                </div>
                {move || {
                    made
                        .get()
                        .map(|link| {
                            view! {
                                <div class="made">
                                    <SecretField label="The link" text=address(&link) />
                                    <Reach />
                                </div>
                            }
                        })
                }}
                <Preview draft />
            </div>
        </Dialog>
    }
    .into_any()
}

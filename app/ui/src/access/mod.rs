//! The Access page: who can see the figures, and who changed what.

mod sign_in;
mod tokens;

use leptos::prelude::*;
use slicebook_api::office::{ChangeLogEntry, LinkSubject, ShareLink};
use slicebook_model::text::counted;

use crate::asking::{Panel, fetch};
use crate::parts::{ConfirmDialog, Confirmation, Listing};
pub use sign_in::{Account, SignIn};

const LINKS_SHOWN_MAX: usize = 200;

/// "2026-11-02 09:30" of an RFC 3339 time.
fn minute(time: &str) -> String {
    time.replace('T', " ").chars().take(16).collect()
}

#[component]
pub fn AccessPage() -> impl IntoView {
    let step = RwSignal::new(None);
    view! {
        <div class="heading">
            <div>
                <h1>"Access"</h1>
                <p class="muted">
                    "Who can see these figures, and who changed what. Times are in UTC."
                </p>
            </div>
        </div>
        <Links step />
        <tokens::Tokens step />
        <Changes />
        <ConfirmDialog step />
    }
}

#[component]
fn Links(step: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let (all, progress) = fetch::<Vec<ShareLink>>(|| "links".into());
    let search = RwSignal::new(String::new());
    let row = move |link: &ShareLink| {
        let (kind, query) = match &link.subject {
            LinkSubject::Report(query) => ("report", Some(format!("?page=report&{query}"))),
            LinkSubject::Efficiency(query) => {
                ("efficiency", Some(format!("?page=efficiency&{query}")))
            }
            LinkSubject::Statement(query) => {
                ("statement", Some(format!("?page=statements&{query}")))
            }
            LinkSubject::Plan(_) => ("plan", None),
        };
        let text = format!("“{}” will stop working at once, for everyone who has it.", link.title);
        let revoke = Confirmation {
            title: "Revoke this link?",
            text,
            button_label: "Revoke it",
            path: format!("links/{}", link.id),
            is_deletion: true,
            revision: None,
        };
        view! {
            <tr>
                <th scope="row">
                    <a href=query>{link.title.clone()}</a>
                    <small>{if link.is_live { "Live " } else { "Frozen " }}{kind}</small>
                </th>
                <td class="wide-only">
                    {minute(&link.created)}<small>{link.created_by.to_string()}</small>
                </td>
                <td class:warning=link
                    .has_expired>
                    {if link.has_expired {
                        "Expired".into()
                    } else {
                        link.expires.as_deref().map_or("Never".into(), minute)
                    }}
                </td>
                <td class="number">
                    <button
                        aria-label=format!("Revoke {}", link.title)
                        on:click=move |_| step.set(Some(revoke.clone()))
                    >
                        "Revoke"
                    </button>
                </td>
            </tr>
        }
    };
    let found = Memo::new(move |_| {
        let search = search.read().trim().to_lowercase();
        all.get()
            .into_iter()
            .flatten()
            .filter(|link| link.title.to_lowercase().contains(&search))
            .collect::<Vec<_>>()
    });
    let remark = move || match found.read().len() {
        0 if search.read().is_empty() => {
            Some("There are none. Share a report, a statement or a plan to make one.".into())
        }
        0 => Some("No link has that in its title.".into()),
        count => (count > LINKS_SHOWN_MAX).then(|| {
            format!(
                "And {}. Search for them by title.",
                counted(count - LINKS_SHOWN_MAX, "older link")
            )
        }),
    };
    view! {
        <Panel progress>
            <Listing
                title="Links"
                headings=&[("Title", ""), ("Made", "wide-only"), ("Expires", ""), ("", "")]
                remark=Signal::derive(remark)
                actions=move || {
                    view! {
                        <input
                            type="search"
                            class="find"
                            aria-label="Find a link"
                            placeholder="Find a link"
                            bind:value=search
                        />
                    }
                }
            >
                {move || found.read().iter().take(LINKS_SHOWN_MAX).map(row).collect_view()}
            </Listing>
        </Panel>
    }
}

#[component]
fn Changes() -> impl IntoView {
    let before = RwSignal::new(None::<i64>);
    let (all, progress) = fetch::<Vec<ChangeLogEntry>>(move || {
        before.get().map_or("changes".into(), |number| format!("changes?before={number}"))
    });
    let row = |record: ChangeLogEntry| {
        view! {
            <tr>
                <th scope="row" class="when">
                    {minute(&record.time)}
                </th>
                <td>{record.what}<small>{record.by.to_string()}</small></td>
            </tr>
        }
    };
    let oldest = move || {
        all.read().iter().flatten().last().map(|record| record.number).filter(|&number| number > 1)
    };
    let turn = move || {
        view! {
            <button hidden=move || before.read().is_none() on:click=move |_| before.set(None)>
                "Latest"
            </button>
            <button hidden=move || oldest().is_none() on:click=move |_| before.set(oldest())>
                "Older"
            </button>
        }
    };
    let remark = move || {
        all.read()
            .as_ref()
            .is_some_and(Vec::is_empty)
            .then(|| "Nothing has been changed yet.".to_owned())
    };
    view! {
        <Panel progress>
            <Listing
                title="Changes"
                headings=&[("When", ""), ("What, and by whom", "")]
                remark=Signal::derive(remark)
                actions=turn
            >
                {move || all.get().into_iter().flatten().map(row).collect_view()}
            </Listing>
        </Panel>
    }
}

//! The table of shared links, where each can be revoked.

use leptos::prelude::*;
use slicebook_api::links::{LinkSubject, ShareLink};
use slicebook_model::text::counted;

use super::format::to_the_minute;
use crate::asking::{Panel, fetch};
use crate::parts::{Confirmation, Listing};

const LINKS_SHOWN_MAX: usize = 200;

#[component]
pub fn Links(confirmation: RwSignal<Option<Confirmation>>) -> impl IntoView {
    let (links, progress) = fetch::<Vec<ShareLink>>(|| "links".into());
    let search = RwSignal::new(String::new());
    let matching = Memo::new(move |_| {
        let search = search.read().trim().to_lowercase();
        let mut links = links.get().unwrap_or_default();
        links.retain(|link| link.title.to_lowercase().contains(&search));
        links
    });
    let rows = move || {
        let links = matching.read();
        links.iter().take(LINKS_SHOWN_MAX).map(|link| row(link, confirmation)).collect_view()
    };
    let search_box = move || {
        let label = "Find a link";
        view! {
            <input
                type="search"
                class="find-input"
                aria-label=label
                placeholder=label
                bind:value=search
            />
        }
    };
    view! {
        <Panel progress>
            <Listing
                title="Links"
                headings=&[("Title", ""), ("Created", "wide-only"), ("Expires", ""), ("", "")]
                remark=Signal::derive(move || footer(matching.read().len(), &search.read()))
                actions=search_box
            >
                {rows}
            </Listing>
        </Panel>
    }
}

fn footer(matching: usize, search: &str) -> Option<String> {
    match matching {
        0 if search.is_empty() => {
            Some("There are none. Share a report, a statement or a plan to make one.".into())
        }
        0 => Some("No link has that in its title.".into()),
        1..=LINKS_SHOWN_MAX => None,
        _ => {
            let unlisted = counted(matching - LINKS_SHOWN_MAX, "older link");
            Some(format!("And {unlisted}. Search for them by title."))
        }
    }
}

fn row(link: &ShareLink, confirmation: RwSignal<Option<Confirmation>>) -> impl IntoView + use<> {
    let (kind, href) = match &link.subject {
        LinkSubject::Report(query) => ("report", Some(format!("?page=report&{query}"))),
        LinkSubject::Efficiency(query) => ("efficiency", Some(format!("?page=efficiency&{query}"))),
        LinkSubject::Statement(query) => ("statement", Some(format!("?page=statements&{query}"))),
        LinkSubject::Plan(_) => ("plan", None),
    };
    let expiry = match &link.expires {
        _ if link.has_expired => "Expired".into(),
        Some(time) => to_the_minute(time),
        None => "Never".into(),
    };
    let revocation = Confirmation {
        title: "Revoke this link?",
        text: format!("“{}” will stop working at once, for everyone who has it.", link.title),
        button_label: "Revoke it",
        path: format!("links/{}", link.id),
        is_deletion: true,
        revision: None,
    };
    view! {
        <tr>
            <th scope="row">
                <a href=href>{link.title.clone()}</a>
                <small>{if link.is_live { "Live " } else { "Frozen " }}{kind}</small>
            </th>
            <td class="wide-only">
                {to_the_minute(&link.created)}<small>{link.created_by.to_string()}</small>
            </td>
            <td class:warning=link.has_expired>{expiry}</td>
            <td class="number">
                <button
                    aria-label=format!("Revoke {}", link.title)
                    on:click=move |_| confirmation.set(Some(revocation.clone()))
                >
                    "Revoke"
                </button>
            </td>
        </tr>
    }
}

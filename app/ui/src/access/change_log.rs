//! The table of who changed what, a page at a time.

use leptos::prelude::*;
use slicebook_api::change_log::ChangeLogEntry;

use super::format::to_the_minute;
use crate::asking::{Panel, fetch};
use crate::parts::Listing;

#[component]
pub fn ChangeLog() -> impl IntoView {
    // The entry number that the shown page ends before. `None` for the latest page.
    let before = RwSignal::new(None::<i64>);
    let (entries, progress) = fetch::<Vec<ChangeLogEntry>>(move || match before.get() {
        Some(number) => format!("changes?before={number}"),
        None => "changes".into(),
    });
    let older_page = move || {
        let oldest_shown = entries.read().as_ref()?.last()?.number;
        (oldest_shown > 1).then_some(oldest_shown)
    };
    let paging = move || {
        view! {
            <button hidden=move || before.read().is_none() on:click=move |_| before.set(None)>
                "Latest"
            </button>
            <button
                hidden=move || older_page().is_none()
                on:click=move |_| before.set(older_page())
            >
                "Older"
            </button>
        }
    };
    let footer = Signal::derive(move || {
        let is_empty = entries.read().as_ref()?.is_empty();
        is_empty.then(|| "Nothing has been changed yet.".to_owned())
    });
    view! {
        <Panel progress>
            <Listing
                title="Changes"
                headings=&[("When", ""), ("What, and by whom", "")]
                remark=footer
                actions=paging
            >
                {move || entries.get().unwrap_or_default().into_iter().map(row).collect_view()}
            </Listing>
        </Panel>
    }
}

fn row(entry: ChangeLogEntry) -> impl IntoView {
    view! {
        <tr>
            <th scope="row" class="timestamp">{to_the_minute(&entry.time)}</th>
            <td>{entry.what}<small>{entry.by.to_string()}</small></td>
        </tr>
    }
}

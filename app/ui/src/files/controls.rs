//! The button and the drop zone that take files, and the banner that names the open ones.

use leptos::ev;
use leptos::prelude::*;

use super::dialog::{DUMP_COMMAND, OpenFilesDialog};
use super::opener::FileOpener;
use crate::app::app;
use crate::parts::{FileButton, files_in};
use crate::route::Route;

#[component]
pub fn OpenButton(#[prop(optional)] is_primary: bool) -> impl IntoView {
    let opener: FileOpener = expect_context();
    let class = if is_primary { "primary" } else { "" };
    let on_files = move |files| opener.receive(files);
    view! { <FileButton label="Open files" class multiple=true on_files /> }
}

/// Tells a new user how to make a dump and open it.
pub fn drop_advice() -> impl IntoView {
    view! {
        <p>
            "Save your cluster's nodes and pods, and drop the file on this page. It is read in \
             your browser, and is not uploaded."
        </p>
        <pre>{DUMP_COMMAND}</pre>
        <OpenButton is_primary=true />
    }
}

fn carries_files(event: &ev::DragEvent) -> bool {
    event.data_transfer().is_some_and(|data| data.types().includes(&"Files".into(), 0))
}

/// Takes files that are dropped anywhere on the page.
#[component]
pub fn DropZone() -> impl IntoView {
    let opener: FileOpener = expect_context();
    // A count and not a flag: the pointer enters each element before it leaves the last one.
    let entered = RwSignal::new(0);
    window_event_listener(ev::dragenter, move |event| {
        if carries_files(&event) {
            entered.update(|count| *count += 1);
        }
    });
    window_event_listener(ev::dragleave, move |_| {
        entered.update(|count: &mut i32| *count = (*count - 1).max(0));
    });
    window_event_listener(ev::dragover, move |event| {
        if carries_files(&event) {
            event.prevent_default();
        }
    });
    window_event_listener(ev::drop, move |event| {
        entered.set(0);
        if carries_files(&event) {
            event.prevent_default();
            opener.receive(files_in(event.data_transfer().and_then(|data| data.files())));
        }
    });
    view! {
        <div class="drop" hidden=move || entered.get() == 0>
            <p>
                <strong>"Drop cluster dumps and a price file"</strong>
                "They are read in this browser, and are not uploaded."
            </p>
        </div>
        <Show when=move || opener.is_dialog_open.get()><OpenFilesDialog opener /></Show>
    }
}

#[component]
pub fn OpenedFilesBanner() -> impl IntoView {
    let app = app();
    let opener: FileOpener = expect_context();
    let opened = app.files_in_view()?;
    let names: Vec<String> = opened.selection.files.iter().map(|entry| entry.file.name()).collect();
    let close = move |_| {
        app.navigate(Route::parse(""));
        app.opened_files.set(None);
    };
    Some(view! {
        <p class="banner">
            <span>
                <strong>{names.join(", ")}</strong>" · Read in this browser. Nothing was uploaded."
            </span>
            <button class="link" on:click=move |_| opener.show_dialog()>"Change files"</button>
            <button class="link" on:click=close>"Close"</button>
        </p>
    })
}

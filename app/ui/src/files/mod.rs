//! Files that are opened in the browser. Nothing of them is sent anywhere.

mod dialog;
mod opener;

use leptos::ev;
use leptos::prelude::*;

pub use opener::FileOpener;

use crate::app::app;
use crate::parts::{FileButton, files_in};
use crate::route::Route;

pub const DUMP_COMMAND: &str = "kubectl get nodes,pods,namespaces -A -o json > cluster.json";

#[component]
pub fn OpenButton(#[prop(optional)] is_primary: bool) -> impl IntoView {
    let tray: FileOpener = expect_context();
    let class = if is_primary { "primary" } else { "" };
    view! {
        <FileButton
            label="Open files"
            class
            multiple=true
            on_files=move |files| tray.receive(files)
        />
    }
}

/// Takes files that are dropped anywhere on the page.
#[component]
pub fn DropZone() -> impl IntoView {
    let tray: FileOpener = expect_context();
    // Each element that the pointer crosses is entered before the last one is left.
    let depth = RwSignal::new(0);
    let has_files = |event: &ev::DragEvent| {
        event.data_transfer().is_some_and(|data| data.types().includes(&"Files".into(), 0))
    };
    window_event_listener(ev::dragenter, move |event| {
        depth.update(|depth| *depth += i32::from(has_files(&event)))
    });
    window_event_listener(ev::dragleave, move |_| {
        depth.update(|depth| *depth = (*depth - 1).max(0))
    });
    window_event_listener(ev::dragover, move |event| {
        _ = has_files(&event).then(|| event.prevent_default())
    });
    window_event_listener(ev::drop, move |event| {
        depth.set(0);
        if has_files(&event) {
            event.prevent_default();
            tray.receive(files_in(event.data_transfer().and_then(|data| data.files())));
        }
    });
    view! {
        <div class="drop" hidden=move || depth.get() == 0>
            <p>
                <strong>"Drop cluster dumps and a price file"</strong>
                "They are read in this browser, and are not uploaded."
            </p>
        </div>
        <Show when=move || tray.is_shown.get()>
            <dialog::TrayDialog tray />
        </Show>
    }
}

#[component]
pub fn OpenedBanner() -> impl IntoView {
    let app = app();
    let tray = expect_context::<FileOpener>();
    let opened =
        app.opened_files.get_untracked().filter(|_| app.route.read_untracked().is_local)?;
    let names =
        opened.selection.files.iter().map(|(file, _)| file.name()).collect::<Vec<_>>().join(", ");
    let close = move |_| {
        app.navigate(Route::parse(""));
        app.opened_files.set(None);
    };
    Some(view! {
        <p class="banner">
            <span>
                <strong>{names}</strong>
                " · Read in this browser. Nothing was uploaded."
            </span>
            <button class="link" on:click=move |_| tray.show()>
                "Change files"
            </button>
            <button class="link" on:click=close>
                "Close"
            </button>
        </p>
    })
}

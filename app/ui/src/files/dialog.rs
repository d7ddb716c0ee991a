//! The dialog that lists the files to open, and shows the progress of reading them.

use leptos::prelude::*;
use slicebook_accounting::price::is_sheet_name;
use web_sys::File;

use super::opener::FileOpener;
use crate::parts::{Dialog, ErrorNotice, FileButton, Icon, IconShape, single_click};
use crate::source::SelectedFile;

pub const DUMP_COMMAND: &str = "kubectl get nodes,pods,namespaces -A -o json > cluster.json";

#[component]
pub fn OpenFilesDialog(opener: FileOpener) -> impl IntoView {
    let selection = opener.selection;
    let is_reading = Memo::new(move |_| opener.progress.read().is_some());
    let items = move || {
        let files = selection.get().files.into_iter().enumerate();
        files.map(|(index, entry)| file_item(opener, index, entry)).collect_view()
    };
    let set_history = move |event| selection.write().is_history = event_target_checked(&event);
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        opener.open();
    };
    let cannot_open = move || is_reading.get() || selection.read().files.is_empty();
    view! {
        <Dialog title="Open files" on_close=move || opener.close_dialog()>
            <form on:submit=submit>
                <fieldset disabled=is_reading>
                    <ul class="files">{items}</ul>
                    <p class="muted" hidden=move || opener.superseded_dumps().is_empty()>
                        "Keep an older dump only for another part of the same moment, such as the \
                         nodes. For another cluster, change its name."
                    </p>
                    <label class="check">
                        <input
                            type="checkbox"
                            prop:checked=move || selection.read().is_history
                            on:change=set_history
                        />
                        <span>
                            "These files are a history"
                            <small>
                                "They also have the pods that have ended. A plain kubectl dump \
                                 does not, and gives a run rate."
                            </small>
                        </span>
                    </label>
                </fieldset>
                <ErrorNotice cause=opener.error />
                <Show when=move || is_reading.get() fallback=|| view! { <pre>{DUMP_COMMAND}</pre> }>
                    <label class="loading">
                        "Reading in this browser…"
                        <progress value=move || opener.progress.get()></progress>
                    </label>
                </Show>
                <footer>
                    <FileButton
                        label="Add files"
                        multiple=true
                        on_files=move |files| opener.receive(files)
                    />
                    <button type="button" on:click=move |_| opener.close_dialog()>"Cancel"</button>
                    <button class="primary" disabled=cannot_open>"Open"</button>
                </footer>
            </form>
        </Dialog>
    }
}

fn file_item(opener: FileOpener, index: usize, entry: SelectedFile) -> impl IntoView {
    let name = entry.file.name();
    let size = format_size(&entry.file);
    let kind = if is_sheet_name(&name) {
        view! { <span class="muted">"Prices"</span> }.into_any()
    } else {
        cluster_field(entry.cluster)
    };
    let file = StoredValue::new_local(entry.file);
    let is_superseded = Memo::new(move |_| opener.superseded_dumps().contains(&file.read_value()));
    let is_replaced = Memo::new(move |_| {
        is_superseded.get() && !opener.kept_dumps.read().contains(&file.read_value())
    });
    let set_kept = move |event| {
        let mut kept = opener.kept_dumps.write();
        kept.retain(|other| *other != *file.read_value());
        if event_target_checked(&event) {
            kept.push(file.get_value());
        }
    };
    let remove = single_click(move || {
        opener.selection.update(|selection| _ = selection.files.remove(index))
    });
    let note = move || is_replaced.get().then_some(" · The new dump takes its place");
    view! {
        <li class:replaced=is_replaced>
            <span class="file"><span>{name.clone()}</span><small>{size}{note}</small></span>
            <label class="keep" hidden=move || !is_superseded.get()>
                <input type="checkbox" prop:checked=move || !is_replaced.get() on:change=set_kept />
                "Keep it"
            </label>
            {kind}
            <button type="button" class="quiet" aria-label=format!("Remove {name}") on:click=remove>
                <Icon shape=IconShape::Close />
            </button>
        </li>
    }
}

fn cluster_field(cluster: ArcRwSignal<String>) -> AnyView {
    view! {
        <label>
            "Cluster"
            <input
                prop:value=cluster.get_untracked()
                on:input=move |event| cluster.set(event_target_value(&event))
            />
        </label>
    }
    .into_any()
}

fn format_size(file: &File) -> String {
    let kilobytes = file.size() / 1000.0;
    if kilobytes < 1000.0 {
        format!("{} kB", kilobytes.ceil() as u64)
    } else {
        format!("{:.1} MB", kilobytes / 1000.0)
    }
}

//! Lists the files to open, and shows how their reading goes.

use leptos::prelude::*;
use slicebook_accounting::price::is_sheet_name;
use web_sys::File;

use super::{DUMP_COMMAND, FileOpener};
use crate::parts::{Dialog, ErrorNotice, FileButton, Icon, IconShape, single_click};

fn size(file: &File) -> String {
    match file.size() / 1000.0 {
        kilobytes if kilobytes < 1000.0 => format!("{} kB", kilobytes.ceil() as u64),
        kilobytes => format!("{:.1} MB", kilobytes / 1000.0),
    }
}

#[component]
pub fn TrayDialog(tray: FileOpener) -> impl IntoView {
    let line = move |(index, (file, cluster)): (usize, (File, ArcRwSignal<String>))| {
        let name = file.name();
        let kind = if is_sheet_name(&name) {
            view! { <span class="muted">"Prices"</span> }.into_any()
        } else {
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
        };
        let remove =
            single_click(move || tray.choice.update(|choice| _ = choice.files.remove(index)));
        let own = StoredValue::new_local(file.clone());
        let size = size(&file);
        let is_older = Memo::new(move |_| tray.older_dumps().contains(&own.read_value()));
        let is_replaced =
            Memo::new(move |_| is_older.get() && !tray.kept.read().contains(&own.read_value()));
        let keep = move |event| {
            tray.kept.write().retain(|file| *file != *own.read_value());
            tray.kept.write().extend(event_target_checked(&event).then(|| own.get_value()));
        };
        view! {
            <li class:replaced=is_replaced>
                <span class="file">
                    <span>{name.clone()}</span>
                    <small>
                        {size}
                        {move || is_replaced.get().then_some(" · The new dump takes its place")}
                    </small>
                </span>
                <label class="keep" hidden=move || !is_older.get()>
                    <input type="checkbox" prop:checked=move || !is_replaced.get() on:change=keep />
                    "Keep it"
                </label>
                {kind}
                <button
                    type="button"
                    class="quiet"
                    aria-label=format!("Remove {name}")
                    on:click=remove
                >
                    <Icon shape=IconShape::Close />
                </button>
            </li>
        }
    };
    let is_reading = Memo::new(move |_| tray.progress.read().is_some());
    let submit = move |event: leptos::ev::SubmitEvent| {
        event.prevent_default();
        tray.open();
    };
    view! {
        <Dialog title="Open files" on_close=move || tray.hide()>
            <form on:submit=submit>
                <fieldset disabled=is_reading>
                    <ul class="files">
                        {move || {
                            tray.choice.get().files.into_iter().enumerate().map(line).collect_view()
                        }}
                    </ul>
                    <p class="muted" hidden=move || tray.older_dumps().is_empty()>
                        "Keep an older dump only for another part of the same moment, such as the nodes. For another cluster, change its name."
                    </p>
                    <label class="check">
                        <input
                            type="checkbox"
                            prop:checked=move || tray.choice.read().is_history
                            on:change=move |event| {
                                tray.choice.write().is_history = event_target_checked(&event);
                            }
                        />
                        <span>
                            "These files are a history"
                            <small>
                                "They also hold the pods that have ended. A plain kubectl dump does not, and gives a run rate."
                            </small>
                        </span>
                    </label>
                </fieldset>
                <ErrorNotice cause=tray.failure />
                <Show when=move || is_reading.get() fallback=|| view! { <pre>{DUMP_COMMAND}</pre> }>
                    <label class="reading">
                        "Reading in this browser…"
                        <progress value=move || tray.progress.get()></progress>
                    </label>
                </Show>
                <footer>
                    <FileButton
                        label="Add files"
                        multiple=true
                        on_files=move |files| tray.receive(files)
                    />
                    <button type="button" on:click=move |_| tray.hide()>
                        "Cancel"
                    </button>
                    <button
                        class="primary"
                        disabled=move || is_reading.get() || tray.choice.read().files.is_empty()
                    >
                        "Open"
                    </button>
                </footer>
            </form>
        </Dialog>
    }
}

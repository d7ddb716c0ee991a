//! Buttons and fields that choose, switch, search, or pick files.

use leptos::ev::{FocusEvent, MouseEvent};
use leptos::html;
use leptos::prelude::*;
use slicebook_render::Address;
use web_sys::{File, FileList, HtmlInputElement};

use super::icon::{Icon, IconShape};
use crate::app::app;

/// A click handler that ignores the second half of a double click. It is for a button that removes
/// itself, where that half would hit whichever button moves into its place.
pub fn single_click(action: impl Fn()) -> impl Fn(MouseEvent) {
    move |event| {
        if event.detail() < 2 {
            action();
        }
    }
}

/// One of a few choices, all in sight.
#[component]
pub fn SegmentedControl(
    label: &'static str,
    titles: Vec<&'static str>,
    /// An index into `titles`.
    #[prop(into)]
    chosen: Signal<usize>,
    #[prop(into)] on_choose: Callback<(usize,)>,
) -> impl IntoView {
    let segments = titles.into_iter().enumerate().map(|(index, title)| {
        view! {
            <button
                type="button"
                aria-pressed=move || (chosen.get() == index).to_string()
                on:click=move |_| on_choose.run((index,))
            >
                {title}
            </button>
        }
    });
    view! { <div class="segments" role="group" aria-label=label>{segments.collect_view()}</div> }
        .into_any()
}

#[component]
pub fn Switch(
    label: &'static str,
    hint: &'static str,
    #[prop(into)] is_on: Signal<bool>,
    #[prop(into)] on_flip: Callback<()>,
) -> impl IntoView {
    view! {
        <button
            class="switch"
            role="switch"
            title=hint
            aria-checked=move || is_on.get().to_string()
            on:click=move |_| on_flip.run(())
        >
            {label}
        </button>
    }
    .into_any()
}

/// A button that opens the browser's file picker.
#[component]
pub fn FileButton(
    label: &'static str,
    #[prop(optional)] class: &'static str,
    #[prop(optional)] multiple: bool,
    on_files: impl Fn(Vec<File>) + 'static,
) -> impl IntoView {
    file_button(label, class, multiple, Box::new(on_files))
}

/// Not generic, so that the page's Wasm has it once.
fn file_button(
    label: &'static str,
    class: &'static str,
    multiple: bool,
    on_files: Box<dyn Fn(Vec<File>)>,
) -> AnyView {
    let input = NodeRef::<html::Input>::new();
    let open_picker = move |_| {
        if let Some(input) = input.get() {
            input.click();
        }
    };
    let on_change = move |event| {
        let input: HtmlInputElement = event_target(&event);
        let files = files_in(input.files());
        // Otherwise choosing the same file again, once corrected, would do nothing.
        input.set_value("");
        on_files(files);
    };
    view! {
        <button type="button" class=class aria-label=label on:click=open_picker>
            <Icon shape=IconShape::Upload />
            <span>{label}</span>
        </button>
        <input type="file" hidden multiple=multiple node_ref=input on:change=on_change />
    }
    .into_any()
}

pub fn files_in(list: Option<FileList>) -> Vec<File> {
    let Some(list) = list else { return Vec::new() };
    (0..list.length()).filter_map(|index| list.item(index)).collect()
}

/// A search box for the `search` in the page's address.
#[component]
pub fn NodeSearch(placeholder: &'static str) -> impl IntoView {
    let app = app();
    let on_input = move |event| {
        let search = Some(event_target_value(&event).into());
        app.replace_query(Address { search, rows: None, ..app.query() });
    };
    view! {
        <input
            type="search"
            class="find-input"
            aria-label="Find nodes"
            placeholder=placeholder
            prop:value=move || app.query().search.map(String::from).unwrap_or_default()
            on:input=on_input
        />
    }
}

/// A number that takes effect as it is changed. If `on_change` refuses it, the box goes back to
/// `value` and shows why.
#[component]
pub fn NumberBox(
    #[prop(into)] label: String,
    #[prop(optional)] name: Option<&'static str>,
    #[prop(optional)] step: Option<&'static str>,
    #[prop(optional)] unit: &'static str,
    #[prop(into)] value: Signal<String>,
    #[prop(into)] on_change: Callback<(String,), Result<(), String>>,
) -> impl IntoView {
    let error = RwSignal::new(None);
    let change = move |event| {
        let input: HtmlInputElement = event_target(&event);
        let typed = input.value();
        let outcome =
            if typed.is_empty() { Err("write a number.".into()) } else { on_change.run((typed,)) };
        if let Some(in_force) = value.try_get_untracked() {
            input.set_value(&in_force);
        }
        error.try_set(outcome.err());
    };
    view! {
        <input
            type="number"
            min="0"
            name=name
            step=step
            aria-label=label
            prop:value=value
            on:change=change
        />
        {unit}
        {move || error.get().map(refusal)}
    }
    .into_any()
}

fn refusal(cause: String) -> impl IntoView {
    view! { <small class="cause refusal" role="alert">{cause}</small> }
}

/// A secret that is shown this once, with a button that copies it.
#[component]
pub fn SecretField(label: &'static str, text: String) -> impl IntoView {
    let app = app();
    let secret = text.clone();
    let button_label = RwSignal::new("Copy");
    let copy = move |_| {
        app.copy(&secret, move |is_copied| {
            button_label.try_set(if is_copied { "Copied" } else { "Copy it by hand" });
        });
    };
    view! {
        <div class="secret">
            <label class="field">
                {label}
                <input readonly name="secret" value=text on:focus=select_all />
            </label>
            <button type="button" class="primary" on:click=copy>{button_label}</button>
        </div>
        <p class="muted">"Copy it now. Only its hash is kept, so it cannot be shown again."</p>
    }
}

fn select_all(event: FocusEvent) {
    event_target::<HtmlInputElement>(&event).select();
}

//! Buttons that choose, switch, or pick files.

use leptos::html;
use leptos::prelude::*;
use slicebook_render::Address;
use web_sys::File;

use crate::app::app;

use super::{Icon, IconShape};

/// One of a few choices, all in sight.
#[component]
pub fn SegmentedControl(
    label: &'static str,
    titles: Vec<&'static str>,
    #[prop(into)] chosen: Signal<usize>,
    #[prop(into)] on_choose: Callback<(usize,)>,
) -> impl IntoView {
    let segment = move |(index, title)| {
        let is_chosen = move || (chosen.get() == index).to_string();
        view! {
            <button type="button" aria-pressed=is_chosen on:click=move |_| on_choose.run((index,))>
                {title}
            </button>
        }
    };
    view! {
        <div class="segments" role="group" aria-label=label>
            {titles.into_iter().enumerate().map(segment).collect_view()}
        </div>
    }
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

#[component]
pub fn FileButton(
    label: &'static str,
    #[prop(optional)] class: &'static str,
    #[prop(optional)] multiple: bool,
    on_files: impl Fn(Vec<File>) + 'static,
) -> impl IntoView {
    let input = NodeRef::<html::Input>::new();
    let on_change = move |event| {
        let input: web_sys::HtmlInputElement = event_target(&event);
        let files = files_in(input.files());
        // Otherwise choosing the same file again, once corrected, would do nothing.
        input.set_value("");
        on_files(files);
    };
    view! {
        <button
            type="button"
            class=class
            aria-label=label
            on:click=move |_| _ = input.get().map(|input| input.click())
        >
            <Icon shape=IconShape::Upload />
            <span>{label}</span>
        </button>
        <input type="file" hidden multiple=multiple node_ref=input on:change=on_change />
    }
}

pub fn files_in(list: Option<web_sys::FileList>) -> Vec<File> {
    list.iter().flat_map(|list| (0..list.length()).filter_map(|index| list.item(index))).collect()
}

#[component]
pub fn NodeSearch(placeholder: &'static str) -> impl IntoView {
    let app = app();
    let search = move |event| {
        app.replace_query(Address {
            search: Some(event_target_value(&event).into()),
            rows: None,
            ..app.query()
        })
    };
    let typed = move || app.query().search.map(String::from).unwrap_or_default();
    view! {
        <input
            type="search"
            class="find"
            aria-label="Find nodes"
            placeholder=placeholder
            prop:value=typed
            on:input=search
        />
    }
}

/// A number that takes effect as it is changed. One that is refused gives way to the number in force, and to the cause.
#[component]
pub fn NumberBox(
    #[prop(into)] label: String,
    #[prop(optional)] name: Option<&'static str>,
    #[prop(optional)] step: Option<&'static str>,
    #[prop(optional)] unit: &'static str,
    #[prop(into)] value: Signal<String>,
    #[prop(into)] on_change: Callback<(String,), Result<(), String>>,
) -> impl IntoView {
    let cause = RwSignal::new(None);
    let change = move |event| {
        let input: web_sys::HtmlInputElement = event_target(&event);
        let typed = input.value();
        let outcome =
            if typed.is_empty() { Err("write a number.".into()) } else { on_change.run((typed,)) };
        value.try_get_untracked().inspect(|shown| input.set_value(shown));
        cause.try_set(outcome.err());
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
        {move || {
            cause
                .get()
                .map(|cause: String| {
                    view! {
                        <small class="cause refusal" role="alert">
                            {cause}
                        </small>
                    }
                })
        }}
    }
    .into_any()
}

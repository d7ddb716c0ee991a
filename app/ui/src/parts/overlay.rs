//! Menus and dialogs. Each takes the focus when it opens, and gives it back when it closes.

use leptos::ev;
use leptos::html;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{Element, HtmlElement};

use super::{Icon, IconShape};

fn focus_first(within: &Element, selector: &str) {
    _ = within
        .query_selector(selector)
        .ok()
        .flatten()
        .map(|found| found.unchecked_into::<HtmlElement>().focus());
}

/// Moves the focus among a popup's options, as arrow keys do in a list.
fn step_focus(popup: &Element, step: i64) -> Option<()> {
    let stops =
        popup.query_selector_all("input[type=search], button.option, .option input").ok()?;
    let active = document().active_element()?;
    let at = (0..stops.length()).find(|&stop| active.is_same_node(stops.item(stop).as_ref()))?;
    let next = stops.item((i64::from(at) + step).rem_euclid(stops.length().into()) as u32)?;
    next.unchecked_into::<HtmlElement>().focus().ok()
}

/// A button with a popup, whose children exist only while it is open.
#[component]
pub fn Menu(
    is_open: RwSignal<bool>,
    /// The button's name, where its face has no words.
    #[prop(optional)]
    label: Option<&'static str>,
    #[prop(optional)] class: &'static str,
    #[prop(into)] face: ViewFn,
    children: ChildrenFn,
) -> impl IntoView {
    let button = NodeRef::<html::Button>::new();
    let popup = NodeRef::<html::Div>::new();
    Effect::new(move |was_open: Option<bool>| {
        let has_lost_focus = || document().query_selector(":focus:not(.popup *)") == Ok(None);
        if !is_open.get() && was_open == Some(true) && has_lost_focus() {
            _ = button.get_untracked().map(|button| button.focus());
        }
        is_open.get()
    });
    Effect::new(move || {
        if let Some(popup) = popup.get() {
            let room = document().document_element().map_or(0, |root| root.client_width());
            _ = popup.class_list().toggle_with_force(
                "flipped",
                popup.get_bounding_client_rect().right() > room.into(),
            );
            focus_first(&popup, "input, button");
        }
    });
    let on_key = move |event: ev::KeyboardEvent| {
        let Some(popup) = popup.get_untracked().filter(|_| is_open.get_untracked()) else { return };
        match event.key().as_str() {
            "Escape" => is_open.set(false),
            "ArrowDown" if step_focus(&popup, 1).is_some() => {}
            "ArrowUp" if step_focus(&popup, -1).is_some() => {}
            _ => return,
        }
        event.prevent_default();
    };
    let on_focus_out = move |event: ev::FocusEvent| {
        let own = event.current_target().map(JsCast::unchecked_into::<Element>);
        if own.zip(event.related_target()).is_some_and(|(own, next)| !own.contains(next.dyn_ref()))
        {
            is_open.try_set(false);
        }
    };
    view! {
        <div class=format!("menu {class}") on:keydown=on_key on:focusout=on_focus_out>
            <button
                node_ref=button
                aria-label=label
                title=label
                aria-expanded=move || is_open.get().to_string()
                on:click=move |_| is_open.update(|is_open| *is_open = !*is_open)
            >
                {face.run()}
            </button>
            <Show when=move || is_open.get()>
                <div class="outside" on:click=move |_| is_open.set(false)></div>
                <div class="popup" tabindex="-1" node_ref=popup>
                    {children()}
                </div>
            </Show>
        </div>
    }
    .into_any()
}

/// A modal dialog, open for as long as it exists.
#[component]
pub fn Dialog(
    title: &'static str,
    #[prop(into)] on_close: Callback<()>,
    children: Children,
) -> impl IntoView {
    let dialog = NodeRef::<html::Dialog>::new();
    let opener = StoredValue::new_local(document().active_element());
    Effect::new(move || {
        if let Some(dialog) = dialog.get() {
            _ = dialog.show_modal();
            focus_first(&dialog, "[autofocus]");
        }
    });
    on_cleanup(move || {
        let opener = opener.try_get_value().flatten().map(JsCast::unchecked_into::<HtmlElement>);
        request_animation_frame(move || _ = opener.map(|opener| opener.focus()));
    });
    view! {
        <dialog
            node_ref=dialog
            aria-label=title
            on:close=move |_: ev::Event| _ = on_close.try_run(())
        >
            <header>
                <h2>{title}</h2>
                <button class="quiet" aria-label="Close" on:click=move |_| on_close.run(())>
                    <Icon shape=IconShape::Close />
                </button>
            </header>
            {children()}
        </dialog>
    }
    .into_any()
}

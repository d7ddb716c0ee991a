//! Menus and dialogs. Each takes the focus when it opens, and gives it back when it closes.

use leptos::ev;
use leptos::html;
use leptos::prelude::*;
use wasm_bindgen::JsCast;
use web_sys::{Element, HtmlElement};

use super::icon::{Icon, IconShape};

const OPTIONS: &str = "input[type=search], button.option, .option input";

/// Gives the focus to the first element within another that matches `selector`.
pub fn focus_first(within: &Element, selector: &str) {
    if let Ok(Some(found)) = within.query_selector(selector) {
        _ = found.unchecked_into::<HtmlElement>().focus();
    }
}

/// Moves the focus among a popup's options, as arrow keys do in a list. `None` if it is on none.
fn step_focus(popup: &Element, step: i64) -> Option<()> {
    let options = popup.query_selector_all(OPTIONS).ok()?;
    let focused = document().active_element()?;
    let count = options.length();
    let index = (0..count).find(|&index| focused.is_same_node(options.item(index).as_ref()))?;
    let next = options.item((i64::from(index) + step).rem_euclid(count.into()) as u32)?;
    next.unchecked_into::<HtmlElement>().focus().ok()
}

/// Whether the focus is nowhere, or still in a popup that is about to go.
fn is_focus_lost() -> bool {
    document().query_selector(":focus:not(.popup *)") == Ok(None)
}

fn is_focus_leaving(event: &ev::FocusEvent) -> bool {
    let (Some(menu), Some(next)) = (event.current_target(), event.related_target()) else {
        return false;
    };
    !menu.unchecked_into::<Element>().contains(next.dyn_ref())
}

/// Opens a popup to the left where it would reach beyond the screen.
fn keep_on_screen(popup: &Element) {
    let screen_width = document().document_element().map_or(0, |root| root.client_width());
    let overflows = popup.get_bounding_client_rect().right() > screen_width.into();
    _ = popup.class_list().toggle_with_force("flipped", overflows);
}

/// A button with a popup, whose children exist only while it is open.
#[component]
pub fn Menu(
    is_open: RwSignal<bool>,
    /// The button's name, where its face has no words.
    #[prop(optional)]
    label: Option<&'static str>,
    #[prop(optional)] class: &'static str,
    /// What the button shows.
    #[prop(into)]
    face: ViewFn,
    children: ChildrenFn,
) -> impl IntoView {
    let button = NodeRef::<html::Button>::new();
    let popup = NodeRef::<html::Div>::new();
    Effect::new(move |was_open: Option<bool>| {
        let has_closed = !is_open.get() && was_open == Some(true);
        if has_closed
            && is_focus_lost()
            && let Some(button) = button.get_untracked()
        {
            _ = button.focus();
        }
        is_open.get()
    });
    Effect::new(move || {
        if let Some(popup) = popup.get() {
            keep_on_screen(&popup);
            focus_first(&popup, "input, button");
        }
    });
    let on_key = move |event: ev::KeyboardEvent| {
        let (true, Some(popup)) = (is_open.get_untracked(), popup.get_untracked()) else { return };
        match event.key().as_str() {
            "Escape" => is_open.set(false),
            "ArrowDown" if step_focus(&popup, 1).is_some() => {}
            "ArrowUp" if step_focus(&popup, -1).is_some() => {}
            _ => return,
        }
        event.prevent_default();
    };
    let on_focus_out = move |event: ev::FocusEvent| {
        if is_focus_leaving(&event) {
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
                <div class="backdrop" on:click=move |_| is_open.set(false)></div>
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
        if let Some(opener) = opener.try_get_value().flatten() {
            request_animation_frame(move || _ = opener.unchecked_into::<HtmlElement>().focus());
        }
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

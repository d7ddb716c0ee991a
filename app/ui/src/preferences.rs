//! The theme and the keyboard shortcuts. Both choices are kept in this browser, and not in links.

use leptos::ev::KeyboardEvent;
use leptos::prelude::*;

use crate::parts::{Dialog, Icon, IconShape, Menu};

/// Each value of `data-theme`, with its title.
const THEMES: [(&str, &str); 3] =
    [("system", "Same as the system"), ("light", "Light"), ("dark", "Dark")];
/// Each shortcut's keys, with what it does.
const SHORTCUTS: [(&str, &str); 6] = [
    ("← →", "The period before or after"),
    ("/", "Add a filter"),
    ("x", "Compare with the previous period"),
    ("Ctrl Z", "Undo in a plan, or with Shift redo"),
    ("?", "Show this list"),
    ("Esc", "Close a menu"),
];

fn load_preference(name: &str) -> Option<String> {
    window().local_storage().ok()??.get_item(name).ok()?
}

fn save_preference(name: &str, value: &str) {
    if let Ok(Some(storage)) = window().local_storage() {
        _ = storage.set_item(name, value);
    }
}

fn are_shortcuts_on() -> bool {
    load_preference("shortcuts").as_deref() != Some("off")
}

/// Whether key presses are meant for a field, a dialog or a menu.
pub fn is_typing() -> bool {
    document().query_selector(":is(input, select, textarea):focus, dialog, .popup") != Ok(None)
}

fn is_shortcut(event: &KeyboardEvent) -> bool {
    if event.ctrl_key() || event.meta_key() || event.alt_key() || event.default_prevented() {
        return false;
    }
    // The arrow keys scroll a table that has the focus.
    let is_scrolling = document().query_selector(".scrolls:focus") != Ok(None);
    !is_typing() && !is_scrolling && are_shortcuts_on()
}

/// Runs `action` when `key` is pressed, for as long as the calling component is mounted.
pub fn on_shortcut(key: &'static str, action: impl Fn() + 'static) {
    let listener = window_event_listener(leptos::ev::keydown, move |event| {
        if event.key() == key && is_shortcut(&event) {
            event.prevent_default();
            action();
        }
    });
    on_cleanup(move || listener.remove());
}

#[component]
pub fn ThemeMenu() -> impl IntoView {
    let is_open = RwSignal::new(false);
    view! {
        <Menu
            is_open
            label="Theme"
            class="quiet at-end"
            face=|| view! { <Icon shape=IconShape::Theme /> }
        >
            {THEMES.map(|(theme, title)| theme_option(theme, title, is_open))}
        </Menu>
    }
}

fn theme_option(
    theme: &'static str,
    title: &'static str,
    is_open: RwSignal<bool>,
) -> impl IntoView {
    let choose = move |_| {
        save_preference("theme", theme);
        if let Some(root) = document().document_element() {
            _ = root.set_attribute("data-theme", theme);
        }
        is_open.set(false);
    };
    let is_chosen = load_preference("theme").as_deref().unwrap_or("system") == theme;
    view! {
        <button class="option" aria-pressed=is_chosen.to_string() on:click=choose>{title}</button>
    }
}

/// A button and a dialog that list the keyboard shortcuts.
#[component]
pub fn ShortcutHelp() -> impl IntoView {
    let is_open = RwSignal::new(false);
    on_shortcut("?", move || is_open.set(true));
    let toggle = |event| {
        save_preference("shortcuts", if event_target_checked(&event) { "on" } else { "off" });
    };
    view! {
        <button
            class="quiet wide-only"
            aria-label="Keyboard shortcuts"
            title="Keyboard shortcuts"
            on:click=move |_| is_open.set(true)
        >
            <Icon shape=IconShape::Keyboard />
        </button>
        <Show when=move || is_open.get()>
            <Dialog title="Keyboard shortcuts" on_close=move || is_open.set(false)>
                <dl class="shortcuts">
                    {SHORTCUTS.map(|(keys, action)| view! {
                        <dt><kbd>{keys}</kbd></dt>
                        <dd>{action}</dd>
                    })}
                </dl>
                <label class="check">
                    <input type="checkbox" checked=are_shortcuts_on() on:change=toggle />
                    "Use single-key shortcuts"
                </label>
            </Dialog>
        </Show>
    }
}

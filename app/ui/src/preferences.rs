//! What is this browser's own, and so is in no link: the theme, and whether keys are shortcuts.

use leptos::prelude::*;

use crate::parts::{Dialog, Icon, IconShape, Menu};

const THEMES: [(&str, &str); 3] =
    [("system", "Same as the system"), ("light", "Light"), ("dark", "Dark")];
const SHORTCUTS: [(&str, &str); 6] = [
    ("← →", "The period before or after"),
    ("/", "Add a filter"),
    ("x", "Compare with the previous period"),
    ("Ctrl Z", "Undo in a plan, or with Shift redo"),
    ("?", "Show this list"),
    ("Esc", "Close a menu"),
];

fn stored(name: &str) -> Option<String> {
    window().local_storage().ok()??.get_item(name).ok()?
}

fn store(name: &str, value: &str) {
    _ = window().local_storage().ok().flatten().map(|storage| storage.set_item(name, value));
}

/// Whether keys are meant for a field or a dialog.
pub fn is_typing() -> bool {
    document().query_selector(":is(input, select, textarea):focus, dialog, .popup") != Ok(None)
}

/// Calls `act` for `key`, unless that is being typed or meant for something else.
pub fn on_shortcut(key: &'static str, act: impl Fn() + 'static) {
    let listener = window_event_listener(leptos::ev::keydown, move |event| {
        let is_taken = || is_typing() || document().query_selector(".scrolls:focus") != Ok(None);
        let is_chord =
            event.ctrl_key() || event.meta_key() || event.alt_key() || event.default_prevented();
        if event.key() == key
            && !is_chord
            && !is_taken()
            && stored("shortcuts").as_deref() != Some("off")
        {
            event.prevent_default();
            act();
        }
    });
    on_cleanup(move || listener.remove());
}

#[component]
pub fn ThemeMenu() -> impl IntoView {
    let is_open = RwSignal::new(false);
    let choice = move |(theme, title): (&'static str, &'static str)| {
        let choose = move |_| {
            store("theme", theme);
            _ = document().document_element().map(|root| root.set_attribute("data-theme", theme));
            is_open.set(false);
        };
        let is_chosen = stored("theme").as_deref().unwrap_or("system") == theme;
        view! {
            <button class="option" aria-pressed=is_chosen.to_string() on:click=choose>
                {title}
            </button>
        }
    };
    view! {
        <Menu
            is_open
            label="Theme"
            class="quiet at-end"
            face=|| view! { <Icon shape=IconShape::Theme /> }
        >
            {THEMES.map(choice)}
        </Menu>
    }
}

#[component]
pub fn Help() -> impl IntoView {
    let is_open = RwSignal::new(false);
    on_shortcut("?", move || is_open.set(true));
    let switch =
        |event| store("shortcuts", if event_target_checked(&event) { "on" } else { "off" });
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
                    {SHORTCUTS
                        .map(|(keys, act)| {
                            view! {
                                <dt>
                                    <kbd>{keys}</kbd>
                                </dt>
                                <dd>{act}</dd>
                            }
                        })}
                </dl>
                <label class="check">
                    <input
                        type="checkbox"
                        checked=stored("shortcuts").as_deref() != Some("off")
                        on:change=switch
                    />
                    "Use single-key shortcuts"
                </label>
            </Dialog>
        </Show>
    }
}

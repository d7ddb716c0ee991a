//! Shows HTML from `slicebook-render` in a page, and keeps it up to date.
//!
//! Setting `innerHTML` again would lose the focus, the scroll position of tables, and which
//! sections are unfolded. So elements that have such state are patched, and others are replaced.

use leptos::html;
use leptos::prelude::*;
use wasm_bindgen::{JsCast, JsValue};
use web_sys::{Element, HtmlFormElement, HtmlTemplateElement, Node};

/// Matches the elements that have state of their own, or contain any.
const HAS_STATE: &str = ":focus-within, details, .scrolls, :has(details, .scrolls)";

/// `html` must come from `slicebook-render`, which escapes all text.
#[component]
pub fn Rendered(
    /// By default the wrapper takes no part in the layout.
    #[prop(default = "rendered")]
    class: &'static str,
    html: impl Fn() -> String + 'static,
) -> impl IntoView {
    wrapper(class, Box::new(html))
}

/// Not generic, so that the page's Wasm has it once.
fn wrapper(class: &'static str, html: Box<dyn Fn() -> String>) -> AnyView {
    let root = NodeRef::<html::Div>::new();
    Effect::new(move |shown: Option<Option<String>>| {
        let root = root.get()?;
        let html = html();
        if shown.flatten().as_ref() != Some(&html) {
            _ = update(&root, &html);
        }
        Some(html)
    });
    view! { <div class=class node_ref=root></div> }.into_any()
}

/// Parses HTML without running or fetching anything in it.
pub fn parse_html(html: &str) -> Result<web_sys::DocumentFragment, JsValue> {
    let template: HtmlTemplateElement = document().create_element("template")?.unchecked_into();
    template.set_inner_html(html);
    Ok(template.content())
}

fn update(root: &Element, html: &str) -> Result<(), JsValue> {
    let wanted = parse_html(html)?;
    // Sections come and go, so those with an id stay folded or unfolded by that, not by position.
    for section in elements(root, "details[id]")? {
        if let Some(successor) = wanted.get_element_by_id(&section.id()) {
            successor.toggle_attribute_with_force("open", section.has_attribute("open"))?;
        }
    }
    patch_children(root, &wanted)?;
    // What was typed belongs to the earlier answer.
    for form in elements(root, "form")? {
        form.unchecked_into::<HtmlFormElement>().reset();
    }
    Ok(())
}

fn elements(root: &Element, selector: &str) -> Result<Vec<Element>, JsValue> {
    let found = root.query_selector_all(selector)?;
    let nodes = (0..found.length()).filter_map(|index| found.item(index));
    Ok(nodes.map(JsCast::unchecked_into).collect())
}

/// Makes the children of `shown` equal to those of `wanted`, taking nodes from there as needed.
fn patch_children(shown: &Node, wanted: &Node) -> Result<(), JsValue> {
    let mut next_old = shown.first_child();
    let mut next_new = wanted.first_child();
    while let Some(new) = next_new {
        next_new = new.next_sibling();
        let Some(old) = next_old.take() else {
            shown.append_child(&new)?;
            continue;
        };
        next_old = old.next_sibling();
        if !old.is_equal_node(Some(&new)) && !patch_if_stateful(&old, &new)? {
            shown.replace_child(&new, &old)?;
        }
    }
    while let Some(old) = next_old {
        next_old = old.next_sibling();
        shown.remove_child(&old)?;
    }
    Ok(())
}

/// Returns whether `old` was patched.
fn patch_if_stateful(old: &Node, new: &Node) -> Result<bool, JsValue> {
    let (Some(old), Some(new)) = (old.dyn_ref::<Element>(), new.dyn_ref::<Element>()) else {
        return Ok(false);
    };
    if old.tag_name() != new.tag_name() || !old.matches(HAS_STATE)? {
        return Ok(false);
    }
    if old.matches("details[open]:not([id])")? && !new.has_attribute("id") {
        new.set_attribute("open", "")?;
    }
    // New attributes come first: a link that gets `tabindex` for its `href` then keeps the focus.
    for name in attribute_names(new) {
        old.set_attribute(&name, &new.get_attribute(&name).unwrap_or_default())?;
    }
    for name in attribute_names(old) {
        if !new.has_attribute(&name) {
            old.remove_attribute(&name)?;
        }
    }
    patch_children(old, new)?;
    Ok(true)
}

fn attribute_names(element: &Element) -> Vec<String> {
    element
        .get_attribute_names()
        .iter()
        .filter_map(|name| JsValue::as_string(name.as_ref()))
        .collect()
}

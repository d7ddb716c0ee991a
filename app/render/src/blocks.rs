//! Small pieces of markup that several pages share.

use maud::{Markup, html};
use slicebook_accounting::display::{Paint, paint_class, value_title};
use slicebook_accounting::report::Dimension;

pub fn notices<'a>(messages: impl IntoIterator<Item = &'a String>) -> Markup {
    html! {
        ul.notes aria-label="Notes" {
            @for message in messages { li.notice { p { (message) } } }
        }
    }
}

/// A card with a heading, a line that explains it, and controls beside those.
pub fn titled_card(title: &str, about: &str, tools: &Markup, content: &Markup) -> Markup {
    html! {
        section.card.analysis aria-label=(title) {
            header { div { h2 { (title) } p.muted { (about) } } (tools) }
            (content)
        }
    }
}

/// A table that can be scrolled by keyboard where it is wider than the screen.
pub fn scrollable_table(label: &str, content: &Markup) -> Markup {
    html! { div.scrolls tabindex="0" role="group" aria-label=(label) { table { (content) } } }
}

/// Remarks that stay folded until a reader asks for them.
pub fn details(summary: &str, content: &Markup) -> Markup {
    html! { details.fold { summary { (summary) } (content) } }
}

/// A large number with its unit.
pub fn large_figure(number: &str, unit: &str) -> Markup {
    html! { p.figure { strong { (number) } small { (unit) } } }
}

pub fn swatch(paint: Paint) -> Markup {
    html! { span.swatch.(paint_class(paint)) {} }
}

/// A dimension's value. Slicebook's own values, such as Idle, are set apart from users' names.
pub fn value_name(dimension: &Dimension, value: &str) -> Markup {
    let title = value_title(dimension, value);
    // A vendor's title differs from its name only by capitals.
    let is_vendor_name = *dimension == Dimension::Vendor && !value.starts_with("__");
    html! {
        @if title == value || is_vendor_name {
            span.name { (title) }
        } @else {
            span.name.special title=(value) { (title) }
        }
    }
}

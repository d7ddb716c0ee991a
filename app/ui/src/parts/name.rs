//! A value with its name and its paint.

use leptos::prelude::*;
use slicebook_accounting::display::{Paint, paint_class, value_title};
use slicebook_accounting::report::Dimension;

#[component]
pub fn Swatch(paint: Paint) -> impl IntoView {
    view! { <span class=format!("swatch {}", paint_class(paint))></span> }
}

/// A value, set apart where it is ours and not the user's.
#[component]
pub fn Name(dimension: Dimension, #[prop(into)] value: String) -> impl IntoView {
    let title = value_title(&dimension, &value);
    // A vendor's title is only its name with capitals.
    let is_ours = title != value && (dimension != Dimension::Vendor || value.starts_with("__"));
    view! {
        <span class="name" class:ours=is_ours title=is_ours.then_some(value)>
            {title}
        </span>
    }
}

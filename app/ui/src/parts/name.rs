//! A dimension's value, and the patch of colour that stands for it.

use leptos::prelude::*;
use slicebook_accounting::display::{Paint, paint_class};
use slicebook_accounting::report::Dimension;
use slicebook_render::value_name;

#[component]
pub fn Swatch(paint: Paint) -> impl IntoView {
    view! { <span class=format!("swatch {}", paint_class(paint))></span> }
}

/// A dimension's value, as the report's table writes it.
#[component]
pub fn Name(dimension: Dimension, #[prop(into)] value: String) -> impl IntoView {
    view! { <span class="rendered" inner_html=value_name(&dimension, &value).into_string()></span> }
}

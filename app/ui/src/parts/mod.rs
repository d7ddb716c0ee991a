//! The pieces that pages are made of.

mod control;
mod download;
mod icon;
mod name;
mod overlay;

pub use control::{FileButton, Segments, Switch};
pub use download::{Download, save_file};
pub use icon::{Icon, Shape};
use leptos::prelude::*;
pub use name::{Name, Swatch, dimension_title, dimension_words, idle_meaning, paint_class, value_title};
pub use overlay::{Dialog, Menu};

/// Stands where there is nothing to show. Its children give the cause and the next step.
#[component]
pub fn Empty(title: &'static str, children: Children) -> impl IntoView {
    view! { <section class="card empty"><h2>{title}</h2>{children()}</section> }
}

/// A table that may be wider than the screen, and can then be scrolled by keyboard too.
#[component]
pub fn Scrolls(label: &'static str, children: Children) -> impl IntoView {
    view! { <div class="scrolls" tabindex="0" role="group" aria-label=label>{children()}</div> }
}

/// Rows of a name, some figures, and a cell for buttons.
#[component]
pub fn Table(
    label: &'static str,
    first: &'static str,
    figures: &'static [&'static str],
    children: Children,
) -> impl IntoView {
    let headings = figures.iter().map(|&title| view! { <th scope="col" class="number">{title}</th> }).collect_view();
    view! { <Scrolls label><table><thead><tr><th scope="col">{first}</th>{headings}<td></td></tr></thead><tbody>{children()}</tbody></table></Scrolls> }
}

#[component]
pub fn Cause(cause: RwSignal<Option<String>>) -> impl IntoView {
    move || {
        cause.get().map(|cause| view! { <div class="notice failure" role="alert"><p class="cause">{cause}</p></div> })
    }
}

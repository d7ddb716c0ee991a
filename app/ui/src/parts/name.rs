//! How dimensions and their values are worded and painted.

use leptos::prelude::*;
use slicebook_engine::answer::Paint;
use slicebook_engine::report::{Dimension, IDLE, NONE, OTHER};
use slicebook_engine::units::IdleReason;

pub fn dimension_title(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Label(key) => format!("{key} label"),
        Dimension::NodeLabel(key) => format!("{key} node label"),
        fixed => fixed.title().into(),
    }
}

/// As it stands within a sentence.
pub fn dimension_words(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Label(_) | Dimension::NodeLabel(_) | Dimension::GpuModel | Dimension::MigProfile => {
            dimension_title(dimension)
        }
        fixed => fixed.title().to_lowercase(),
    }
}

pub fn value_title(dimension: &Dimension, value: &str) -> String {
    match (dimension, value) {
        (Dimension::IdleReason, NONE) => "Held, not idle".into(),
        (Dimension::GpuModel, NONE) => "Unknown model".into(),
        (_, NONE) => format!("No {}", dimension_words(dimension)),
        (_, IDLE) => "Idle".into(),
        (_, OTHER) => "Other".into(),
        (_, "") => "(empty)".into(),
        _ => value.into(),
    }
}

/// Its title, and who can do something about it.
pub fn idle_meaning(reason: IdleReason) -> (&'static str, &'static str) {
    match reason {
        IdleReason::Free => ("Free", "Ready for pods, and nobody asked for it"),
        IdleReason::Unpartitioned => ("Unpartitioned", "In no MIG device: uncut, or stranded by the layout"),
        IdleReason::Unavailable => ("Unavailable", "Cordoned, not ready, unhealthy or wrongly configured"),
        IdleReason::Unobserved => ("Unobserved", "The node was billed, but its pods are not known"),
    }
}

pub fn paint_class(paint: Paint) -> String {
    match paint {
        Paint::Colour(colour) => format!("paint-{colour}"),
        Paint::Blank => "paint-blank".into(),
        Paint::Other => "paint-other".into(),
        Paint::Idle(reason) => format!("paint-{}", reason.name()),
    }
}

#[component]
pub fn Swatch(paint: Paint) -> impl IntoView {
    view! { <span class=format!("swatch {}", paint_class(paint))></span> }
}

/// A value, set apart where it is ours and not the user's.
#[component]
pub fn Name(dimension: Dimension, #[prop(into)] value: String) -> impl IntoView {
    let title = value_title(&dimension, &value);
    let is_ours = title != value;
    view! { <span class="name" class:ours=is_ours title=is_ours.then_some(value)>{title}</span> }
}

//! The titles of dimensions and their values, on pages and in documents alike.

use slicebook_model::units::IdleReason;

use super::chart::{Chart, ChartSeries};
use super::paint::Paint;
use crate::report::{Dimension, IDLE, NONE, OTHER};

/// As a heading: "Node pool", or "team label".
pub fn dimension_title(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Label(key) => format!("{key} label"),
        Dimension::NodeLabel(key) => format!("{key} node label"),
        fixed => fixed.title().into(),
    }
}

/// As it stands within a sentence: "node pool", but "GPU model".
pub fn dimension_in_sentence(dimension: &Dimension) -> String {
    match dimension {
        Dimension::Label(_)
        | Dimension::NodeLabel(_)
        | Dimension::GpuModel
        | Dimension::MigProfile => dimension_title(dimension),
        fixed => fixed.title().to_lowercase(),
    }
}

/// A dimension's value as people read it, with words for the reserved ones.
pub fn value_title(dimension: &Dimension, value: &str) -> String {
    match (dimension, value) {
        (Dimension::IdleReason, NONE) => "Allocated, not idle".into(),
        (Dimension::GpuModel, NONE) => "Unknown model".into(),
        (Dimension::Vendor, NONE) => "Unknown vendor".into(),
        (Dimension::Vendor, "nvidia" | "amd" | "aws") => value.to_uppercase(),
        (Dimension::Vendor, "google") => "Google".into(),
        (Dimension::Vendor, "huawei") => "Huawei".into(),
        (Dimension::Vendor, "intel") => "Intel".into(),
        (_, NONE) => format!("No {}", dimension_in_sentence(dimension)),
        (_, IDLE) => "Idle".into(),
        (_, OTHER) => "Other".into(),
        (_, "") => "(empty)".into(),
        _ => value.into(),
    }
}

/// An idle reason's title, and a line that explains it.
pub fn idle_reason_text(reason: IdleReason) -> (&'static str, &'static str) {
    match reason {
        IdleReason::Free => ("Unallocated", "Ready for pods, but no pod requested it"),
        IdleReason::Unpartitioned => {
            ("Unpartitioned", "In no MIG device: not partitioned, or stranded by the layout")
        }
        IdleReason::Unavailable => {
            ("Unavailable", "Cordoned, not ready, unhealthy or wrongly configured")
        }
        IdleReason::Unobserved => ("Unobserved", "The node was billed, but its pods are not known"),
    }
}

/// The CSS class that gives a paint its colour.
pub fn paint_class(paint: Paint) -> String {
    match paint {
        Paint::Colour(colour) => format!("paint-{colour}"),
        Paint::Blank => "paint-blank".into(),
        Paint::Other => "paint-other".into(),
        Paint::Idle(reason) => format!("paint-{}", reason.name()),
    }
}

/// A series' title in a chart's legend.
pub fn series_title(chart: &Chart, series: &ChartSeries) -> String {
    match series.paint {
        Paint::Idle(reason)
            if reason == IdleReason::Unobserved || series.value == reason.name() =>
        {
            idle_reason_text(reason).0.into()
        }
        _ => value_title(&chart.dimension, &series.value),
    }
}

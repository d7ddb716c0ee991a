//! The answer at the top of the Efficiency page: how much of the GPU cost did useful work.

use maud::{Markup, html};
use slicebook_analysis::efficiency::{FlowStep, FlowStepKind, FlowStepName};

use super::format::percent;
use super::view::EfficiencyView;
use crate::strip::percent_of_width;

/// With more of the cost unknown than this, what is known to be useful is only a lower bound.
const UNKNOWN_FRACTION_MAX: f64 = 0.05;

/// One part of the bar under the answer.
struct Segment {
    label: &'static str,
    paint: &'static str,
    fraction: f64,
}

/// The total cost in four fractions that add up to one.
#[derive(Default)]
struct CostShares {
    useful: f64,
    underused: f64,
    idle: f64,
    unknown: f64,
}

impl CostShares {
    fn of(view: &EfficiencyView) -> CostShares {
        let useful = view.fraction_of_total(view.step(FlowStepName::Useful));
        let mut shares = CostShares { useful, ..CostShares::default() };
        for (index, step) in view.figures.flow.iter().enumerate() {
            let fraction = view.fraction_of_total(step);
            let is_before_allocation = index < FlowStepName::Allocated as usize;
            match step.kind {
                FlowStepKind::Stage => {}
                FlowStepKind::Unknown => shares.unknown += fraction,
                FlowStepKind::Loss if is_before_allocation => shares.idle += fraction,
                FlowStepKind::Loss => shares.underused += fraction,
            }
        }
        shares
    }

    fn segments(&self) -> Vec<Segment> {
        let mut segments = vec![
            Segment { label: "Useful work", paint: "paint-2", fraction: self.useful },
            Segment {
                label: "Allocated but underused",
                paint: "level-0",
                fraction: self.underused,
            },
            Segment { label: "Idle", paint: "paint-free", fraction: self.idle },
            Segment { label: "Unknown", paint: "paint-unpartitioned", fraction: self.unknown },
        ];
        segments.retain(|segment| segment.fraction > 0.0);
        segments
    }
}

pub fn card(view: &EfficiencyView) -> Markup {
    let shares = CostShares::of(view);
    let segments = shares.segments();
    html! {
        section.card.overview aria-label="Summary" {
            p.lead { (answer(view, &shares)) }
            (stacked_bar(&segments))
            ul.legend {
                @for segment in &segments {
                    li {
                        span.swatch.(segment.paint) {}
                        (segment.label) " " b { (percent(segment.fraction)) }
                    }
                }
            }
        }
    }
}

/// Names the last stage of the cost flow that the metrics can tell.
fn answer(view: &EfficiencyView, shares: &CostShares) -> Markup {
    let qualifier = if shares.unknown > UNKNOWN_FRACTION_MAX { "at least " } else { "about " };
    let (stage, qualifier, outcome) = if !view.has_allocations() {
        (FlowStepName::Allocated, "", "went to pods")
    } else if view.figures.is_known(FlowStepName::Useful) {
        (FlowStepName::Useful, qualifier, "went to useful work")
    } else if view.figures.is_known(FlowStepName::Busy) {
        (FlowStepName::Busy, "", "went to time in which a kernel is known to have run")
    } else {
        (FlowStepName::Allocated, "", "went to pods whose GPU utilization is unknown")
    };
    let step = view.step(stage);
    html! {
        "Of " (amount(view, view.total_cost()))
        @if view.has_prices { " in GPU cost" }
        ", " (qualifier)
        strong { (amount(view, step)) " (" (percent(view.fraction_of_total(step))) ")" }
        " " (outcome) "."
    }
}

fn amount(view: &EfficiencyView, step: &FlowStep) -> String {
    if view.has_prices { step.shown.clone() } else { format!("{} GPU-hours", step.shown) }
}

fn stacked_bar(segments: &[Segment]) -> Markup {
    let mut rectangles = Vec::new();
    let mut start = 0.0;
    for segment in segments {
        rectangles.push(html! {
            rect.(segment.paint)
                x=(percent_of_width(start))
                width=(percent_of_width(segment.fraction))
                height="100%" {}
        });
        start += segment.fraction;
    }
    html! { svg.strip aria-hidden="true" { @for rectangle in rectangles { (rectangle) } } }
}

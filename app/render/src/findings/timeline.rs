//! Draws what the device plugin, the scheduler and the hardware reported, on one time axis.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use maud::{Markup, html};
use slicebook_analysis::findings::audit::{AuditEntry, AuditEvent, AuditSource};
use slicebook_model::time::Span;

use super::entry_text::entry_words;
use super::view::FindingsView;
use crate::strip::{percent_of_width, time_axis};

const LANES_MAX: usize = 12;
const BARS_PER_LANE_MAX: usize = 200;
/// As a fraction of the width, so that a moment can still be seen.
const BAR_WIDTH_MIN: f64 = 0.004;

/// The audit entries of one node or device within a window of time.
pub struct AuditTimeline {
    pub window: Span,
    pub entries: Vec<AuditEntry>,
}

/// Entries grouped by their description.
type Lanes<'a> = IndexMap<String, Vec<&'a AuditEntry>, RandomState>;

pub fn source_title(source: AuditSource) -> &'static str {
    match source {
        AuditSource::Plugin => "Device plugin",
        AuditSource::Scheduler => "Scheduler",
        AuditSource::Hardware => "Hardware",
    }
}

/// `finding_span` is when the finding was seen, if the timeline is about one.
pub fn chart(view: &FindingsView, timeline: &AuditTimeline, finding_span: Option<Span>) -> Markup {
    let window = timeline.window;
    html! {
        div.views {
            @if let (Some(span), false) = (finding_span, view.is_snapshot) {
                section {
                    h3 { "Finding" }
                    ul { (lane("Seen", bar(window, span.clamped(window), "bad"))) }
                }
            }
            @for source in AuditSource::ALL { (source_section(timeline, source)) }
            @if !view.is_snapshot {
                section {
                    h3 {}
                    ul { li {
                        span.muted { (view.format_time(window.start)) " (" (view.zone.name()) ")" }
                        (time_axis(window, &view.zone))
                    } }
                }
            }
        }
    }
}

fn source_section(timeline: &AuditTimeline, source: AuditSource) -> Markup {
    let lanes = lanes(&timeline.entries, source);
    html! {
        section {
            h3 { (source_title(source)) }
            ul {
                @for (description, entries) in lanes.iter().take(LANES_MAX) {
                    (lane(description, bars(timeline.window, entries)))
                }
                @if lanes.is_empty() { (lane("Nothing", html! {})) }
                @if lanes.len() > LANES_MAX {
                    li.muted { "and " (lanes.len() - LANES_MAX) " more" }
                }
            }
        }
    }
}

/// One source's entries, with those that show a problem first.
fn lanes(entries: &[AuditEntry], source: AuditSource) -> Lanes<'_> {
    let mut lanes = Lanes::default();
    for entry in entries.iter().filter(|entry| entry.view == source) {
        lanes.entry(entry_words(entry)).or_default().push(entry);
    }
    lanes.sort_by_cached_key(|_, entries| {
        let event = entries[0].event;
        let is_problem =
            matches!(event, AuditEvent::UsedWithoutAllocation | AuditEvent::Unobserved);
        (!is_problem, event)
    });
    lanes
}

fn lane(description: &str, bars: Markup) -> Markup {
    html! { li { span { (description) } svg aria-hidden="true" { (bars) } } }
}

fn bars(window: Span, entries: &[&AuditEntry]) -> Markup {
    let spans = Span::union(entries.iter().map(|entry| entry.span));
    let class = event_class(entries[0].event);
    html! { @for span in spans.into_iter().take(BARS_PER_LANE_MAX) { (bar(window, span, class)) } }
}

fn bar(window: Span, span: Span, class: &str) -> Markup {
    let window_seconds = window.seconds().max(1) as f64;
    let start = ((span.start - window.start) as f64 / window_seconds).min(1.0 - BAR_WIDTH_MIN);
    let width = (span.seconds() as f64 / window_seconds).max(BAR_WIDTH_MIN);
    html! {
        rect.(class) x=(percent_of_width(start)) width=(percent_of_width(width)) height="100%" {}
    }
}

fn event_class(event: AuditEvent) -> &'static str {
    match event {
        AuditEvent::UsedWithoutAllocation => "bad",
        AuditEvent::Unobserved => "unknown",
        AuditEvent::Advertised | AuditEvent::Present => "neutral",
        AuditEvent::Loaded | AuditEvent::Idle => "partial",
        AuditEvent::Allocated | AuditEvent::Placed | AuditEvent::Used => "paint-allocated",
    }
}

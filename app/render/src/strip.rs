//! Horizontal bars and time axes, as SVG that stretches to any width.

use maud::{Markup, html};
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp, Zone};

const TICKS_MAX: i64 = 8;
/// A label that began further to the right would be cut off.
const LAST_TICK_AT: f64 = 0.94;
/// So that a small part can still be seen.
const BAR_WIDTH_MIN: f64 = 0.002;

/// A part from 0 to 1 as an SVG length.
pub fn percent_of_width(part: f64) -> String {
    format!("{:.2}%", part.clamp(0.0, 1.0) * 100.0)
}

/// A bar that reaches from one part of the width to another.
pub fn bar(from: f64, to: f64, class: &str) -> Markup {
    html! { svg.strip aria-hidden="true" { (segment(from, to, class)) } }
}

/// The same within an `svg` that has several.
pub fn segment(from: f64, to: f64, class: &str) -> Markup {
    let width = percent_of_width((to - from).max(BAR_WIDTH_MIN));
    html! {
        @if to > from { rect.(class) x=(percent_of_width(from)) width=(width) height="100%" {} }
    }
}

/// Ticks at round local times. A narrow screen shows every other one.
pub fn time_axis(span: Span, zone: &Zone) -> Markup {
    html! {
        svg.axis aria-hidden="true" {
            @for (index, time) in tick_times(span, zone).into_iter().enumerate() {
                @let x = percent_of_width(position(span, time));
                @let is_midnight = zone.format(time, "%H%M") == "0000";
                @let format = if is_midnight { "%-d %b" } else { "%H:%M" };
                g.wide-only[index % 2 == 1] {
                    line x1=(x) x2=(x) y2="16" {}
                    text x=(x) dx="4" y="15" { (zone.format(time, format)) }
                }
            }
        }
    }
}

fn position(span: Span, time: Timestamp) -> f64 {
    (time - span.start) as f64 / span.seconds() as f64
}

fn utc_offset(zone: &Zone, time: Timestamp) -> Seconds {
    zone.local(time).offset().seconds().into()
}

fn tick_times(span: Span, zone: &Zone) -> Vec<Timestamp> {
    let within_a_day = [300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];
    let mut steps = within_a_day.into_iter().chain((1..).map(|days| days * DAY));
    let step = steps.find(|step| span.seconds() <= step * TICKS_MAX).unwrap_or(DAY);
    let start_offset = utc_offset(zone, span.start);
    let first_tick = (span.start + start_offset + step - 1) / step;
    (first_tick..)
        .map(|tick| tick * step)
        .map(|local_time| local_time - utc_offset(zone, local_time - start_offset))
        .take_while(|&time| position(span, time) < LAST_TICK_AT)
        .collect()
}

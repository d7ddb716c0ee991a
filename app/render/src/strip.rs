//! Bars and time axes that stretch to any width.

use maud::{Markup, html};

use slicebook_model::time::{DAY, HOUR, Span, Timestamp, Zone};

const TICKS_MAX: Timestamp = 8;

pub fn percent_of_width(part: f64) -> String {
    format!("{:.2}%", part.clamp(0.0, 1.0) * 100.0)
}

/// From and to a part of the width.
pub fn bar(from: f64, to: f64, class: &str) -> Markup {
    html! { svg.strip aria-hidden="true" { @if to > from { rect.(class) x=(percent_of_width(from)) width=(percent_of_width((to - from).max(0.002))) height="100%" {} } } }
}

pub fn time_axis(span: Span, zone: &Zone) -> Markup {
    let start = span.start;
    let length = span.seconds();
    let mut steps = [300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR]
        .into_iter()
        .chain((1..).map(|days| days * DAY));
    let every = steps.find(|step| length <= step * TICKS_MAX).unwrap_or(DAY);
    let offset = |time| Timestamp::from(zone.local(time).offset().seconds());
    let local = (0..).map(|tick| ((start + offset(start) + every - 1) / every + tick) * every);
    let times = local.map(|local| local - offset(local - offset(start)));
    let ticks = times
        .map(|time| (time, (time - start) as f64 / length as f64))
        .take_while(|&(_, part)| part < 0.94);
    html! {
        svg.axis aria-hidden="true" {
            @for (place, (time, part)) in ticks.enumerate() {
                @let is_midnight = zone.format(time, "%H%M") == "0000";
                g.wide-only[place % 2 == 1] {
                    line x1=(percent_of_width(part)) x2=(percent_of_width(part)) y2="16" {}
                    text x=(percent_of_width(part)) dx="4" y="15" { (zone.format(time, if is_midnight { "%-d %b" } else { "%H:%M" })) }
                }
            }
        }
    }
}

//! Finds the moment at which concurrent demand was at its peak, or at another percentile.

use slicebook_model::time::{Span, Timestamp};

/// A period in which the demand did not change. They sort by demand, and then by time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SteadyPeriod {
    demand: i64,
    start: Timestamp,
    seconds: i64,
}

/// The latest moment whose demand sufficed for `percentile` percent of the window. Each of
/// `allocations` is an amount, and the span in which it adds to the demand.
pub fn moment_at_percentile(
    allocations: impl Iterator<Item = (i64, Span)>,
    window: Span,
    percentile: u8,
) -> Option<Timestamp> {
    let mut changes = vec![(window.start, 0), (window.end, 0)];
    for (amount, span) in allocations {
        changes.extend([(span.start, amount), (span.end, -amount)]);
    }
    changes.sort_unstable();

    let mut periods = Vec::new();
    let mut demand = 0;
    for (&(start, change), &(end, _)) in changes.iter().zip(&changes[1..]) {
        demand += change;
        if start < end {
            periods.push(SteadyPeriod { demand, start, seconds: end - start });
        }
    }
    periods.sort_unstable();

    let mut seconds_to_skip = window.seconds() * i64::from(100 - percentile.min(100)) / 100;
    for period in periods.iter().rev() {
        seconds_to_skip -= period.seconds;
        if seconds_to_skip < 0 {
            return Some(period.start);
        }
    }
    periods.first().map(|period| period.start)
}

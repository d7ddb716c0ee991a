//! How much history the rules need, so that callers know what to load.

use slicebook_accounting::cost_model::CostModel;
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp};

/// How much of each node's trace the rules need, beyond what is new to them.
pub const TRACE_LOOK_BACK: Seconds = HOUR;
/// The period from which the usual behaviour of a namespace, a node or a budget is taken.
pub const BASELINE_PERIOD: Seconds = 7 * DAY;

/// The time from which an inspection needs rollups.
pub fn measured_from(cost_model: &CostModel) -> Timestamp {
    match cost_model.observed_span() {
        Some(observed) => observed.end - BASELINE_PERIOD,
        None => Span::ALWAYS.end,
    }
}

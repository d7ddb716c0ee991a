//! Time in whole seconds: timestamps, durations, half-open spans and time zones.

mod seconds;
mod span;
mod zone;

pub use seconds::{
    DAY, HOUR, MINUTE, MONTH_HOURS, Seconds, Timestamp, format_duration, is_continuous, median_step,
};
pub use span::Span;
pub use zone::{TimeError, Zone, day_after, rfc3339};

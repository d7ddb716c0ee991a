//! Timestamps and durations.

/// A point in time, in seconds since 1970, UTC.
pub type Timestamp = i64;
/// A length of time.
pub type Seconds = i64;

pub const MINUTE: Seconds = 60;
pub const HOUR: Seconds = 60 * MINUTE;
pub const DAY: Seconds = 24 * HOUR;
/// The hours in an average month, by which monthly prices and run rates convert.
pub const MONTH_HOURS: u32 = 730;

/// A duration for people, rounded down: "90 s", "5 min", "36 h" or "3 days".
pub fn format_duration(duration: Seconds) -> String {
    if duration < 2 * MINUTE {
        format!("{} s", duration.max(0))
    } else if duration < 2 * HOUR {
        format!("{} min", duration / MINUTE)
    } else if duration < 2 * DAY {
        format!("{} h", duration / HOUR)
    } else {
        format!("{} days", duration / DAY)
    }
}

/// The median step between `times`, which are in order.
pub fn median_step(times: impl Iterator<Item = Timestamp> + Clone) -> Option<Seconds> {
    let pairs = times.clone().zip(times.skip(1));
    let mut steps: Vec<Seconds> = pairs.map(|(earlier, later)| later - earlier).collect();
    steps.sort_unstable();
    steps.get(steps.len().checked_sub(1)? / 2).copied()
}

/// Whether a step between two samples leaves no gap. One missed sample is tolerated.
#[inline]
pub fn is_continuous(step: Seconds, usual_step: Seconds) -> bool {
    step * 2 <= usual_step * 5
}

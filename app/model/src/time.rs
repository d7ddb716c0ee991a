//! Whole seconds, half-open spans, and their spelling.

use jiff::ZonedDateTime;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::excerpt;

/// Seconds since 1970, UTC.
pub type Timestamp = i64;

pub const MINUTE: Timestamp = 60;
pub const HOUR: Timestamp = 3600;
pub const DAY: Timestamp = 24 * HOUR;
/// The hours in an average month, by which monthly prices and run rates convert.
pub const MONTH_HOURS: u32 = 730;

/// From `start` up to, but not including, `end`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Span {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Span {
    /// Every time that the books can hold: 1970 to 2100.
    pub const ALWAYS: Span = Span::new(0, 4_102_444_800);

    pub const fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end }
    }

    pub fn seconds(self) -> Timestamp {
        (self.end - self.start).max(0)
    }

    pub fn contains(self, time: Timestamp) -> bool {
        self.start <= time && time < self.end
    }

    /// The part that both spans share, if there is one.
    #[inline]
    pub fn overlap(self, other: Span) -> Option<Span> {
        let both = Span::new(self.start.max(other.start), self.end.min(other.end));
        (both.start < both.end).then_some(both)
    }

    /// The shortest span that holds both.
    pub fn hull(self, other: Span) -> Span {
        Span::new(self.start.min(other.start), self.end.max(other.end))
    }

    /// The same times as `spans`, in as few as possible, in order.
    pub fn union(spans: impl IntoIterator<Item = Span>) -> Vec<Span> {
        let mut spans: Vec<Span> = spans.into_iter().filter(|span| span.seconds() > 0).collect();
        spans.sort_unstable();
        spans.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                *earlier = earlier.hull(*later);
            }
            touches
        });
        spans
    }

    /// Moved and cut to lie within `bounds`, which may leave it empty.
    pub fn clamped(self, bounds: Span) -> Span {
        let start = self.start.min(bounds.end).max(bounds.start);
        Span::new(start, self.end.min(bounds.end).max(start))
    }

    /// What is left of it outside `others`, which are in order and do not overlap.
    pub fn minus(self, others: &[Span]) -> Vec<Span> {
        let mut left = Vec::new();
        let mut from = self.start;
        let first = others.partition_point(|other| other.end <= self.start);
        for other in others[first..].iter().take_while(|other| other.start < self.end) {
            left.push(Span::new(from, other.start));
            from = other.end;
        }
        left.push(Span::new(from, self.end));
        left.retain(|span| span.seconds() > 0);
        left
    }

    /// Its parts within `others`, which are in order and do not overlap.
    pub fn within(self, others: &[Span]) -> Vec<Span> {
        others.iter().filter_map(|other| other.overlap(self)).collect()
    }

    /// This span in pieces, cut at each of `times` that falls inside it.
    pub fn cut(self, times: impl IntoIterator<Item = Timestamp>) -> Vec<Span> {
        let mut edges: Vec<Timestamp> =
            times.into_iter().filter(|&time| self.contains(time)).collect();
        edges.extend([self.start, self.end.max(self.start)]);
        edges.sort_unstable();
        edges.dedup();
        edges.windows(2).map(|pair| Span::new(pair[0], pair[1])).collect()
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error(
        "`{0}` is not a time. Write a date (2026-11-01) or an RFC 3339 time (2026-11-01T08:00:00Z)."
    )]
    Unreadable(String),
    #[error("`{0}` is outside the years 1970 to 2099.")]
    OutOfRange(String),
    #[error("`{0}` is not a time zone. Use an IANA name such as Europe/Berlin, or UTC.")]
    UnknownZone(String),
}

/// The calendar of one time zone, from the bundled database so that every platform agrees.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl Zone {
    pub const UTC: Zone = Zone(TimeZone::UTC);

    pub fn named(name: Option<&str>) -> Result<Self, TimeError> {
        let Some(name) = name else { return Ok(Self::UTC) };
        let found = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
        found.map(Self).ok_or_else(|| TimeError::UnknownZone(excerpt(name)))
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Reads a date or a time. Without an offset it is this zone's.
    pub fn parse(&self, text: &str) -> Result<Timestamp, TimeError> {
        let text = text.trim();
        let absolute = text.parse::<jiff::Timestamp>().ok().map(|time| time.as_second());
        let time =
            absolute.or_else(|| text.parse::<DateTime>().ok().map(|local| self.instant(local)));
        match time {
            Some(time) if Span::ALWAYS.contains(time) => Ok(time),
            Some(_) => Err(TimeError::OutOfRange(excerpt(text))),
            None => Err(TimeError::Unreadable(excerpt(text))),
        }
    }

    pub fn local(&self, time: Timestamp) -> ZonedDateTime {
        timestamp(time).to_zoned_datetime(self.0.clone())
    }

    pub fn instant(&self, local: DateTime) -> Timestamp {
        // Only the years ±9999 fail, and those are out of range anyway.
        self.0.to_timestamp(local).map_or(-1, |time| time.as_second())
    }

    /// Whether the clocks show the time of this second again, after they have gone back.
    pub fn is_repeated(&self, time: Timestamp) -> bool {
        [HOUR / 2, HOUR]
            .into_iter()
            .any(|later| self.local(time + later).datetime() == self.local(time).datetime())
    }

    /// The first second of a day, which on some days of change is not 00:00.
    pub fn midnight(&self, date: Date) -> Timestamp {
        self.instant(date.into())
    }

    /// The time by a `strftime` pattern.
    pub fn format(&self, time: Timestamp, pattern: &str) -> String {
        self.local(time).strftime(pattern).to_string()
    }

    /// The shortest text that [`Zone::parse`] reads back as `time`.
    pub fn format_shortest(&self, time: Timestamp) -> String {
        let date = self.local(time).date();
        if self.midnight(date) == time { date.to_string() } else { rfc3339(time) }
    }
}

fn timestamp(time: Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_second(time.clamp(-400 * DAY, Span::ALWAYS.end + 400 * DAY))
        .unwrap_or_default()
}

/// The `to` that includes a last day such as `2026-11-30`.
pub fn day_after(day: &str) -> Option<String> {
    Some(day.parse::<Date>().ok()?.tomorrow().ok()?.to_string())
}

pub fn rfc3339(time: Timestamp) -> String {
    timestamp(time).to_string()
}

/// For people, and rounded down.
pub fn format_duration(seconds: Timestamp) -> String {
    match seconds.max(0) {
        short @ ..120 => format!("{short} s"),
        _ if seconds < 2 * HOUR => format!("{} min", seconds / 60),
        _ if seconds < 2 * DAY => format!("{} h", seconds / HOUR),
        _ => format!("{} days", seconds / DAY),
    }
}

/// The median step between `times`, which are in order.
pub fn median_step(times: impl Iterator<Item = Timestamp> + Clone) -> Option<Timestamp> {
    let mut steps: Vec<Timestamp> =
        times.clone().zip(times.skip(1)).map(|(earlier, later)| later - earlier).collect();
    steps.sort_unstable();
    steps.get(steps.len().checked_sub(1)? / 2).copied()
}

/// One missed sample is no break.
pub fn is_continuous(step: Timestamp, usual: Timestamp) -> bool {
    step * 2 <= usual * 5
}

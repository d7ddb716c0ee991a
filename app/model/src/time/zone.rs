//! Parses and formats dates and times, in UTC or in a named time zone.

use jiff::ZonedDateTime;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use super::seconds::{DAY, HOUR, Timestamp};
use super::span::Span;
use crate::text::excerpt;

/// Why a user's date, time or time zone cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum TimeError {
    #[error(
        "`{0}` is not a time. Write a date (2026-11-01) or an RFC 3339 time \
         (2026-11-01T08:00:00Z)."
    )]
    Unreadable(String),
    #[error("`{0}` is outside the years 1970 to 2099.")]
    OutOfRange(String),
    #[error("`{0}` is not a time zone. Use an IANA name such as Europe/Berlin, or UTC.")]
    UnknownZone(String),
}

/// A time zone, from the bundled database so that every platform agrees.
#[derive(Clone, Debug)]
pub struct Zone(TimeZone);

impl Zone {
    pub const UTC: Zone = Zone(TimeZone::UTC);

    /// Looks up an IANA name. Without one it is UTC.
    pub fn named(name: Option<&str>) -> Result<Self, TimeError> {
        let Some(name) = name else {
            return Ok(Self::UTC);
        };
        match TimeZone::get(name) {
            Ok(zone) if !zone.is_unknown() => Ok(Zone(zone)),
            _ => Err(TimeError::UnknownZone(excerpt(name))),
        }
    }

    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    /// Reads a date or a time. Without an offset it is in this zone.
    pub fn parse(&self, text: &str) -> Result<Timestamp, TimeError> {
        let text = text.trim();
        let time = if let Ok(absolute) = text.parse::<jiff::Timestamp>() {
            absolute.as_second()
        } else if let Ok(local) = text.parse::<DateTime>() {
            self.instant(local)
        } else {
            return Err(TimeError::Unreadable(excerpt(text)));
        };
        if !Span::ALWAYS.contains(time) {
            return Err(TimeError::OutOfRange(excerpt(text)));
        }
        Ok(time)
    }

    /// What this zone's clocks show at `time`.
    pub fn local(&self, time: Timestamp) -> ZonedDateTime {
        to_jiff(time).to_zoned_datetime(self.0.clone())
    }

    /// When this zone's clocks show `local`.
    pub fn instant(&self, local: DateTime) -> Timestamp {
        // Only the years ±9999 fail, and those are out of range anyway.
        self.0.to_timestamp(local).map_or(-1, |time| time.as_second())
    }

    /// Whether the clocks show the same time again soon, because they go back.
    pub fn is_repeated(&self, time: Timestamp) -> bool {
        let shown = self.local(time).datetime();
        [HOUR / 2, HOUR].into_iter().any(|shift| self.local(time + shift).datetime() == shown)
    }

    /// The first second of a day, which is not 00:00 where the clocks change at midnight.
    pub fn midnight(&self, date: Date) -> Timestamp {
        self.instant(date.into())
    }

    /// Formats by a `strftime` pattern.
    pub fn format(&self, time: Timestamp, pattern: &str) -> String {
        self.local(time).strftime(pattern).to_string()
    }

    /// The shortest text that [`Zone::parse`] reads back as `time`.
    pub fn format_shortest(&self, time: Timestamp) -> String {
        let date = self.local(time).date();
        if self.midnight(date) == time { date.to_string() } else { rfc3339(time) }
    }
}

/// The margin leaves room for calendar arithmetic at either end of [`Span::ALWAYS`].
fn to_jiff(time: Timestamp) -> jiff::Timestamp {
    let clamped = time.clamp(-400 * DAY, Span::ALWAYS.end + 400 * DAY);
    jiff::Timestamp::from_second(clamped).unwrap_or_default()
}

/// The exclusive end for an inclusive last day: `2026-12-01` for `2026-11-30`.
pub fn day_after(day: &str) -> Option<String> {
    Some(day.parse::<Date>().ok()?.tomorrow().ok()?.to_string())
}

/// Formats as UTC, such as `2026-11-01T08:00:00Z`.
pub fn rfc3339(time: Timestamp) -> String {
    to_jiff(time).to_string()
}

//! A query's dates on its time zone's calendar: the window, its bins, and the periods beside it.

use jiff::ToSpan;
use jiff::civil::Date;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp, Zone};

use super::error::ReportError;
use super::limits::BINS_MAX;
use super::query::{Bin, Query, RangePreset};
use crate::cost_model::CostModel;

/// The exact period that a query means, and the time zone of its calendar.
#[derive(Clone)]
pub struct ReportPeriod {
    pub zone: Zone,
    pub window: Span,
    /// The part of the window for which there ought to be data.
    pub expected_coverage: Span,
    /// Month to date is shifted by whole months, although it is not one.
    is_month_to_date: bool,
}

impl ReportPeriod {
    pub fn resolve(
        query: &Query,
        model: &CostModel,
        now: Timestamp,
    ) -> Result<ReportPeriod, ReportError> {
        let zone = Zone::named(query.tz.as_deref())?;
        if let Some(hour) = model.snapshot_hour() {
            check_has_no_dates(query, model)?;
            return Ok(ReportPeriod {
                zone,
                window: hour,
                expected_coverage: hour,
                is_month_to_date: false,
            });
        }
        // Clusters without GPUs set the period only where there is no other, or they would change
        // the figures of GPUs.
        let of_any_cluster =
            || model.full_coverage().values().flatten().copied().reduce(Span::hull);
        let observed = model.observed_span().or_else(of_any_cluster).unwrap_or(Span::new(now, now));
        let window = if query.from.is_some() || query.to.is_some() {
            dated_window(query, &zone, observed)?
        } else {
            preset_window(query.range.unwrap_or(RangePreset::All), &zone, observed, now)
        };
        // A period that runs up to now is never complete to the second, so it is only expected to
        // reach the end of the data.
        let expected_end = if window.end >= now {
            observed.end.clamp(window.start, window.end)
        } else {
            window.end
        };
        Ok(ReportPeriod {
            zone,
            window,
            expected_coverage: Span::new(window.start, expected_end),
            is_month_to_date: query.range == Some(RangePreset::MonthToDate),
        })
    }

    /// The calendar's bins that the window touches. The first and last may reach beyond it.
    pub fn bins(&self, bin: Bin) -> Result<Vec<Span>, ReportError> {
        let mut bins = vec![self.bin_at(bin, self.window.start)];
        while let Some(&last) = bins.last().filter(|last| last.end < self.window.end) {
            if bins.len() == BINS_MAX {
                return Err(ReportError::TooManyBins);
            }
            bins.push(Span::new(last.end, self.bin_at(bin, last.end).end.max(last.end + 1)));
        }
        Ok(bins)
    }

    /// The whole hour, day, week or month that contains a time.
    pub fn bin_at(&self, bin: Bin, time: Timestamp) -> Span {
        let local = self.zone.local(time);
        let (first, length) = match bin {
            Bin::Hour => {
                let start = time - i64::from(local.minute()) * 60 - i64::from(local.second());
                return Span::new(start, start + HOUR);
            }
            Bin::Day => (local.date(), 1.day()),
            Bin::Week => {
                let days_since_monday = i32::from(local.weekday().to_monday_zero_offset());
                (later(local.date(), -days_since_monday.days()), 7.days())
            }
            Bin::Month => (local.date().first_of_month(), 1.month()),
        };
        Span::new(self.zone.midnight(first), self.zone.midnight(later(first, length)))
    }

    /// The period moved by `steps` of its own length: in months or days, if it is whole ones.
    pub fn shifted(&self, steps: i32) -> Span {
        let Some([first, end]) = self.whole_days(self.window) else {
            let shift = self.window.seconds() * i64::from(steps);
            return Span::new(self.window.start + shift, self.window.end + shift);
        };
        let end = if self.is_month_to_date { later(first, 1.month()) } else { end };
        let shift = if first.day() == 1 && end.day() == 1 {
            let years = i32::from(end.year() - first.year());
            let months = years * 12 + i32::from(end.month() - first.month());
            (months * steps).months()
        } else {
            ((end - first).get_days() * steps).days()
        };
        Span::new(self.zone.midnight(later(first, shift)), self.zone.midnight(later(end, shift)))
    }

    /// The period before, cut to as much of it as there is data for in this one.
    pub fn comparison_window(&self, data_end: Timestamp) -> Span {
        let before = self.shifted(-1);
        let is_unfinished = data_end < self.window.end || self.is_month_to_date;
        let elapsed = data_end.min(self.window.end) - self.window.start;
        if is_unfinished {
            Span::new(before.start, before.end.min(before.start + elapsed))
        } else {
            before
        }
    }

    /// The dates at which a span starts and ends, if both ends are at midnight.
    fn whole_days(&self, span: Span) -> Option<[Date; 2]> {
        let dates = [span.start, span.end].map(|time| self.zone.local(time).date());
        (dates.map(|date| self.zone.midnight(date)) == [span.start, span.end]).then_some(dates)
    }

    /// A span as a query's `from` and `to`.
    pub fn query_dates(&self, span: Span) -> [Text; 2] {
        [span.start, span.end].map(|time| self.zone.format_shortest(time).into())
    }

    /// A span for people: "1 – 30 Nov 2026" with the last day included, or else exact times.
    pub fn describe(&self, span: Span) -> String {
        let has_times = self.whole_days(span).is_none();
        let last = if has_times { span.end } else { span.end - 1 };
        let first_date = self.zone.local(span.start).date();
        let last_date = self.zone.local(last).date();
        let is_one_day = first_date == last_date;
        let is_one_year = first_date.year() == last_date.year();
        let (first_pattern, last_pattern) = if has_times {
            if is_one_day {
                ("%-d %b %Y, %H:%M", "%H:%M")
            } else if is_one_year {
                ("%-d %b, %H:%M", "%-d %b %Y, %H:%M")
            } else {
                ("%-d %b %Y, %H:%M", "%-d %b %Y, %H:%M")
            }
        } else if is_one_day {
            return self.zone.format(last, "%-d %b %Y");
        } else if is_one_year && first_date.month() == last_date.month() {
            ("%-d", "%-d %b %Y")
        } else if is_one_year {
            ("%-d %b", "%-d %b %Y")
        } else {
            ("%-d %b %Y", "%-d %b %Y")
        };
        let first = self.zone.format(span.start, first_pattern);
        format!("{first} – {}", self.zone.format(last, last_pattern))
    }
}

/// A run rate stands for one hour, so a query of it can have no dates or bins.
fn check_has_no_dates(query: &Query, model: &CostModel) -> Result<(), ReportError> {
    let has_dates = query.from.is_some()
        || query.to.is_some()
        || query.bin.is_some()
        || query.range.is_some_and(|range| range != RangePreset::Now);
    if !has_dates {
        Ok(())
    } else if model.facts().snapshot_hour().is_some() {
        Err(ReportError::SnapshotHasNoDates)
    } else {
        Err(ReportError::RunRateHasNoDates)
    }
}

/// The window of a query with `from` or `to`. The data's own end stands for a missing one.
fn dated_window(query: &Query, zone: &Zone, observed: Span) -> Result<Span, ReportError> {
    if query.range.is_some() {
        return Err(ReportError::parameter("range", "give a range, or from and to, but not both."));
    }
    let from = query.from.as_ref().map(|text| zone.parse(text)).transpose()?;
    let to = query.to.as_ref().map(|text| zone.parse(text)).transpose()?;
    if from.zip(to).is_some_and(|(from, to)| to <= from) {
        return Err(ReportError::EmptyPeriod);
    }
    let window = Span::new(from.unwrap_or(observed.start), to.unwrap_or(observed.end));
    if window.seconds() == 0 {
        let cause = format!(
            "the data runs from {} to {}, so nothing lies on that side of this date.",
            zone.format_shortest(observed.start),
            zone.format_shortest(observed.end)
        );
        return Err(ReportError::parameter(if to.is_some() { "to" } else { "from" }, &cause));
    }
    Ok(window)
}

fn preset_window(preset: RangePreset, zone: &Zone, observed: Span, now: Timestamp) -> Span {
    let today = zone.local(now).date();
    let tomorrow = later(today, 1.day());
    let this_month = today.first_of_month();
    let (first, end) = match preset {
        RangePreset::MonthToDate => (this_month, tomorrow),
        RangePreset::LastMonth => (later(this_month, -1.month()), this_month),
        RangePreset::Days7 => (later(today, -6.days()), tomorrow),
        RangePreset::Days30 => (later(today, -29.days()), tomorrow),
        RangePreset::Days90 => (later(today, -89.days()), tomorrow),
        RangePreset::All | RangePreset::Now => return observed,
    };
    Span::new(zone.midnight(first), zone.midnight(end))
}

fn later(date: Date, by: jiff::Span) -> Date {
    date.saturating_add(by)
}

//! A query's dates on its time zone's calendar: the window, its bins, and the periods beside it.

use jiff::ToSpan;
use jiff::civil::Date;

use super::{Query, RangePreset, ReportError};
use crate::cost_model::CostModel;
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::{HOUR, Span, Timestamp, Zone};

pub const BINS_MAX: usize = 10_000;

named_enum! {
    Bin { Hour = "hour", Day = "day", Week = "week", Month = "month" }
}

#[derive(Clone)]
pub struct ReportPeriod {
    pub zone: Zone,
    pub window: Span,
    /// The part of the window for which there ought to be data.
    pub expected_coverage: Span,
    /// Month to date steps by whole months, although it is not one.
    is_month_to_date: bool,
}

impl ReportPeriod {
    pub fn resolve(
        query: &Query,
        cost_model: &CostModel,
        now: Timestamp,
    ) -> Result<ReportPeriod, ReportError> {
        let zone = Zone::named(query.tz.as_deref())?;
        let has_dates = query.from.is_some() || query.to.is_some();
        if let Some(hour) = cost_model.ledger.snapshot_hour {
            if has_dates
                || query.bin.is_some()
                || query.range.is_some_and(|range| range != RangePreset::Now)
            {
                let is_of_files = cost_model.facts.snapshot_hour().is_some();
                return Err(if is_of_files {
                    ReportError::SnapshotHasNoDates
                } else {
                    ReportError::RunRateHasNoDates
                });
            }
            return Ok(ReportPeriod {
                zone,
                window: hour,
                expected_coverage: hour,
                is_month_to_date: false,
            });
        }
        if has_dates && query.range.is_some() {
            return Err(ReportError::Parameter {
                name: "range".into(),
                cause: "give a range, or from and to, but not both.".into(),
            });
        }
        let covered = cost_model.observed_span().unwrap_or(Span::new(now, now));
        let today = zone.local(now).date();
        let until_tonight =
            |first: Date| Span::new(zone.midnight(first), zone.midnight(later(today, 1.day())));
        let last_days = |days: i32| until_tonight(later(today, (1 - days).days()));
        let mut window = match query.range.unwrap_or(RangePreset::All) {
            RangePreset::MonthToDate => until_tonight(today.first_of_month()),
            RangePreset::LastMonth => Span::new(
                zone.midnight(later(today.first_of_month(), -1.month())),
                zone.midnight(today.first_of_month()),
            ),
            RangePreset::Days7 => last_days(7),
            RangePreset::Days30 => last_days(30),
            RangePreset::Days90 => last_days(90),
            RangePreset::All | RangePreset::Now => covered,
        };
        let [from, to] = [&query.from, &query.to]
            .map(|text| text.as_ref().map(|text| zone.parse(text)).transpose());
        match (from?, to?) {
            (Some(from), Some(to)) if to <= from => return Err(ReportError::EmptyPeriod),
            (from, to) => {
                window = Span::new(from.unwrap_or(window.start), to.unwrap_or(window.end))
            }
        }
        if has_dates && window.seconds() == 0 {
            let [start, end] = [covered.start, covered.end].map(|time| zone.format_shortest(time));
            let cause = format!(
                "the data runs from {start} to {end}, so nothing lies on that side of this date."
            );
            return Err(ReportError::Parameter {
                name: if query.to.is_some() { "to" } else { "from" }.into(),
                cause,
            });
        }
        // A period that runs up to now is never complete to the second, and says where its data ends instead.
        let due_end = if window.end >= now {
            covered.end.clamp(window.start, window.end)
        } else {
            window.end
        };
        Ok(ReportPeriod {
            zone,
            window,
            expected_coverage: Span::new(window.start, due_end),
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

    pub fn bin_at(&self, bin: Bin, time: Timestamp) -> Span {
        let local = self.zone.local(time);
        let (first, length) = match bin {
            Bin::Hour => {
                let start = time - i64::from(local.minute()) * 60 - i64::from(local.second());
                return Span::new(start, start + HOUR);
            }
            Bin::Day => (local.date(), 1.day()),
            Bin::Week => (
                later(local.date(), -i32::from(local.weekday().to_monday_zero_offset()).days()),
                7.days(),
            ),
            Bin::Month => (local.date().first_of_month(), 1.month()),
        };
        Span::new(self.zone.midnight(first), self.zone.midnight(later(first, length)))
    }

    /// The period as many of its own lengths away: in months or days where it is whole ones.
    pub fn shifted(&self, steps: i32) -> Span {
        let Some([first, end]) = self.whole_days(self.window) else {
            let shift = self.window.seconds() * i64::from(steps);
            return Span::new(self.window.start + shift, self.window.end + shift);
        };
        let end = if self.is_month_to_date { later(first, 1.month()) } else { end };
        let shift = if first.day() == 1 && end.day() == 1 {
            ((i32::from(end.year() - first.year()) * 12 + i32::from(end.month() - first.month()))
                * steps)
                .months()
        } else {
            ((end - first).get_days() * steps).days()
        };
        Span::new(self.zone.midnight(later(first, shift)), self.zone.midnight(later(end, shift)))
    }

    /// What to compare with: the period before, and only as far into it as the data goes into this one.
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

    fn whole_days(&self, span: Span) -> Option<[Date; 2]> {
        let dates = [span.start, span.end].map(|time| self.zone.local(time).date());
        (dates.map(|date| self.zone.midnight(date)) == [span.start, span.end]).then_some(dates)
    }

    /// As `from` and `to`.
    pub fn query_dates(&self, span: Span) -> [Text; 2] {
        [span.start, span.end].map(|time| self.zone.format_shortest(time).into())
    }

    /// For people: "1 – 30 Nov 2026", with the last day included, or exact times.
    pub fn describe(&self, span: Span) -> String {
        let has_times = self.whole_days(span).is_none();
        let last = if has_times { span.end } else { span.end - 1 };
        let same =
            |pattern| self.zone.format(span.start, pattern) == self.zone.format(last, pattern);
        let patterns = match (has_times, same("%F"), same("%Y-%m"), same("%Y")) {
            (false, true, ..) => return self.zone.format(last, "%-d %b %Y"),
            (false, _, true, _) => ["%-d", "%-d %b %Y"],
            (false, .., true) => ["%-d %b", "%-d %b %Y"],
            (false, ..) => ["%-d %b %Y"; 2],
            (true, true, ..) => ["%-d %b %Y, %H:%M", "%H:%M"],
            (true, .., true) => ["%-d %b, %H:%M", "%-d %b %Y, %H:%M"],
            (true, ..) => ["%-d %b %Y, %H:%M"; 2],
        };
        format!(
            "{} – {}",
            self.zone.format(span.start, patterns[0]),
            self.zone.format(last, patterns[1])
        )
    }
}

fn later(date: Date, by: jiff::Span) -> Date {
    date.saturating_add(by)
}

//! The columns that every picture over time shares.

use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
use slicebook_model::usage::rollup::HOURLY_DAYS;
use slicebook_model::usage::track::FINEST_BUCKET;

/// A week by the hour, also where it begins within one.
const COLUMNS_MAX: Timestamp = 7 * 24 + 1;
const STEPS: [Timestamp; 9] = [
    FINEST_BUCKET,
    2 * FINEST_BUCKET,
    3 * FINEST_BUCKET,
    6 * FINEST_BUCKET,
    HOUR,
    2 * HOUR,
    3 * HOUR,
    6 * HOUR,
    12 * HOUR,
];

#[derive(Clone, Copy)]
pub struct Timeline {
    pub start: Timestamp,
    pub step: Timestamp,
    pub columns: usize,
}

impl Timeline {
    /// No column is shorter than `grain`, within which nothing more is known.
    pub fn over(span: Span, grain: Timestamp) -> Timeline {
        let columns =
            |step: Timestamp| (span.end - 1).max(span.start) / step - span.start / step + 1;
        let mut steps = STEPS.into_iter().chain((1..).map(|days| days * DAY));
        let step = steps.find(|&step| step >= grain && columns(step) <= COLUMNS_MAX).unwrap_or(DAY);
        Timeline { start: span.start / step * step, step, columns: columns(step) as usize }
    }

    /// Its last weeks by the hour or finer, since longer columns would average a daily peak away.
    pub fn hourly(&self) -> Timeline {
        let end = self.start + self.step * self.columns as Timestamp;
        let step = self.step.min(HOUR);
        let start = self.start.max(end - HOURLY_DAYS * DAY);
        Timeline { start, step, columns: ((end - start) / step) as usize }
    }

    /// Each column that a span touches, with its seconds in it.
    #[inline]
    pub fn spread(&self, span: Span, mut add: impl FnMut(usize, f64)) {
        let mut column = ((span.start - self.start).max(0) as u32 / self.step as u32) as usize;
        let mut from = span.start.max(self.start);
        while from < span.end && column < self.columns {
            let to = span.end.min(self.start + (column as Timestamp + 1) * self.step);
            add(column, (to - from) as f64);
            from = to;
            column += 1;
        }
    }
}

//! The time columns that the heatmap and the inference charts share.

use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp};
use slicebook_model::usage::rollup::HOURLY_DAYS;
use slicebook_model::usage::track::FINEST_BUCKET;

/// Enough for a week by the hour, even if it starts in the middle of one.
const COLUMNS_MAX: i64 = 7 * 24 + 1;
/// The column lengths below a day. Longer ones are whole days.
const STEPS: [Seconds; 9] = [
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

/// Consecutive columns of equal length.
#[derive(Clone, Copy)]
pub struct Timeline {
    pub start: Timestamp,
    pub step: Seconds,
    pub columns: usize,
}

fn column_count(span: Span, step: Seconds) -> i64 {
    let last_second = (span.end - 1).max(span.start);
    last_second / step - span.start / step + 1
}

impl Timeline {
    /// The finest timeline over `span`. No column is shorter than the data's `bucket_length`.
    pub fn over(span: Span, bucket_length: Seconds) -> Timeline {
        let mut steps = STEPS.into_iter().chain((1..).map(|days| days * DAY));
        let step = steps
            .find(|&step| step >= bucket_length && column_count(span, step) <= COLUMNS_MAX)
            .unwrap_or(DAY);
        let start = span.start / step * step;
        Timeline { start, step, columns: column_count(span, step) as usize }
    }

    /// Its last weeks by the hour or finer, since longer columns would average a daily peak away.
    pub fn hourly(&self) -> Timeline {
        let end = self.start + self.step * self.columns as i64;
        let start = self.start.max(end - HOURLY_DAYS * DAY);
        let step = self.step.min(HOUR);
        Timeline { start, step, columns: ((end - start) / step) as usize }
    }

    /// Calls `add` with each column that `span` touches, and the seconds that fall in it.
    #[inline]
    pub fn spread(&self, span: Span, mut add: impl FnMut(usize, f64)) {
        let mut column = ((span.start - self.start).max(0) as u32 / self.step as u32) as usize;
        let mut from = span.start.max(self.start);
        while from < span.end && column < self.columns {
            let column_end = self.start + (column as i64 + 1) * self.step;
            let to = span.end.min(column_end);
            add(column, (to - from) as f64);
            from = to;
            column += 1;
        }
    }
}

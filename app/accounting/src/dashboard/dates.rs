//! What a page's date controls show: the period, its neighbours and the bins that suit it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Span};

use crate::report::{Bin, Query, ResolvedQuery};

/// The most columns of a chart, and the most that it has unless someone chooses its bin.
const COLUMNS_MAX: i64 = 400;
const DEFAULT_COLUMNS_MAX: i64 = 100;

/// A report's period, worded for the page.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportDates {
    pub title: String,
    pub exact: String,
    pub tz: Text,
    /// The query with its dates written out and ending with the data, so that it keeps its figures.
    pub fixed: String,
    /// The periods before and after, if they have data. Each is a `from` and a `to`.
    pub earlier: Option<[Text; 2]>,
    pub later: Option<[Text; 2]>,
    /// The first and the last day, for date fields.
    pub days: [String; 2],
    pub bin: Bin,
    /// The bins to choose from.
    pub bins: Vec<Bin>,
    /// What it is compared with, or why it cannot be.
    pub comparison: Option<String>,
    /// Says that a closed month is not shown as it was closed.
    pub closing: Option<String>,
}

/// The period that a query compares with.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub window: Span,
    pub has_data: bool,
}

impl ReportDates {
    /// For a page that makes no comparison. `None` for a snapshot, which has no dates.
    pub fn new(resolved: &ResolvedQuery) -> Option<ReportDates> {
        ReportDates::with_comparison(resolved, None)
    }

    pub(super) fn with_comparison(
        resolved: &ResolvedQuery,
        comparison: Option<Comparison>,
    ) -> Option<ReportDates> {
        let ResolvedQuery { model, query, period, .. } = resolved;
        if model.is_snapshot() {
            return None;
        }
        let window = period.window;
        let zone = &period.zone;
        let observed = model.observed_span().unwrap_or(window);
        let until_data_ends =
            window.overlap(Span::new(window.start, observed.end)).unwrap_or(window);
        let fixed = Query {
            against: comparison.map(|comparison| period.query_dates(comparison.window)),
            ..query.between(period.query_dates(until_data_ends))
        };
        let month = zone.format(until_data_ends.start, "%Y-%m");
        let is_closed_month = month == zone.format(until_data_ends.end - 1, "%Y-%m")
            && model.settings().closed_months.iter().any(|closed| closed.name == month);
        let [from, to] = [window.start, window.end].map(|time| zone.format(time, "%F %T %:z"));
        Some(ReportDates {
            title: period.describe(window),
            exact: format!("From {from} up to {to}"),
            tz: zone.name().into(),
            fixed: fixed.to_string(),
            earlier: (window.start > observed.start)
                .then(|| period.query_dates(period.shifted(-1))),
            later: (window.end < observed.end).then(|| period.query_dates(period.shifted(1))),
            days: [window.start, window.end - 1].map(|time| zone.format(time, "%F")),
            bin: chart_bin(resolved),
            bins: offered_bins(resolved),
            comparison: comparison.map(|Comparison { window, has_data }| {
                if has_data {
                    format!("Compared with {}", period.describe(window))
                } else {
                    format!("Not compared: the data does not cover {}", period.describe(window))
                }
            }),
            closing: is_closed_month
                .then(|| "At today's prices and owners, not as the month was closed".into()),
        })
    }
}

/// The query's bin, unless that would make too many columns.
pub(super) fn chart_bin(resolved: &ResolvedQuery) -> Bin {
    let window = resolved.period.window;
    match resolved.query.bin {
        Some(bin) if column_count(window, bin) <= COLUMNS_MAX => bin,
        _ => default_bin(window),
    }
}

fn default_bin(window: Span) -> Bin {
    // Two days may be an hour longer when the clocks change.
    if window.seconds() <= 2 * DAY + HOUR {
        return Bin::Hour;
    }
    [Bin::Day, Bin::Week]
        .into_iter()
        .find(|&bin| column_count(window, bin) <= DEFAULT_COLUMNS_MAX)
        .unwrap_or(Bin::Month)
}

fn offered_bins(resolved: &ResolvedQuery) -> Vec<Bin> {
    let window = resolved.period.window;
    let always = [chart_bin(resolved), default_bin(window)];
    Bin::ALL
        .into_iter()
        .filter(|&bin| {
            always.contains(&bin) || (2..=COLUMNS_MAX).contains(&column_count(window, bin))
        })
        .collect()
}

/// Roughly how many bins a window has.
fn column_count(window: Span, bin: Bin) -> i64 {
    let bin_seconds = match bin {
        Bin::Hour => HOUR,
        Bin::Day => DAY,
        Bin::Week => 7 * DAY,
        Bin::Month => 28 * DAY,
    };
    window.seconds() / bin_seconds
}

//! The cost report that programs read, as JSON and CSV.

use std::cmp::Ordering;

use compact_str::format_compact;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::rfc3339;
use slicebook_model::units::{CostFigures, CurrencyScale, round_parts};
use smallvec::SmallVec;

use super::dimension::Dimension;
use super::error::ReportError;
use super::limits::ITEMS_PER_TASK;
use super::query::Bin;
use super::resolved_query::ResolvedQuery;
use super::scan::{BasisDetail, Scan, ScanGroup};
use crate::cost_model::Provenance;
use crate::note::Note;

/// Figures are given to nine decimals, rounded so that the rows add up to the total.
pub(super) const DECIMALS: u32 = 9;
pub(super) const BILLION: u128 = 10_u128.pow(DECIMALS);

/// Costs and GPU-hours by group and time bin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostReport {
    pub currency: Text,
    /// The figures are the demo's, and no real fleet's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub synthetic: bool,
    /// The figures are one hour of a snapshot, and there are no dates.
    pub run_rate: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    pub tz: Text,
    pub group_by: Vec<Dimension>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bin: Option<Bin>,
    /// By bin, then the most expensive first.
    pub rows: Vec<ReportRow>,
    pub total: ReportTotals,
    pub notes: Vec<Note>,
}

/// One group's figures in one time bin.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportRow {
    pub group: Vec<Text>,
    /// Where the bin starts on the calendar, even if the report starts later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Text>,
    #[serde(flatten)]
    pub totals: ReportTotals,
}

/// The figures of a row, or of a whole report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportTotals {
    pub gpu_hours: f64,
    /// Of the priced GPU-hours only.
    pub cost: f64,
    pub unpriced_gpu_hours: f64,
}

impl ReportTotals {
    fn from_billionths(gpu_hours: u128, cost: u128, unpriced_gpu_hours: u128) -> ReportTotals {
        ReportTotals {
            gpu_hours: gpu_hours as f64 / BILLION as f64,
            cost: cost as f64 / BILLION as f64,
            unpriced_gpu_hours: unpriced_gpu_hours as f64 / BILLION as f64,
        }
    }
}

/// A [`ReportRow`] before it is rounded.
struct ExactRow<'a> {
    bin: usize,
    figures: CostFigures,
    group: &'a ScanGroup,
}

impl ExactRow<'_> {
    /// By bin, then the most expensive first, then by name.
    fn compare(&self, other: &Self) -> Ordering {
        self.bin
            .cmp(&other.bin)
            .then(other.figures.cost.cmp(&self.figures.cost))
            .then(other.figures.gpu_time.cmp(&self.figures.gpu_time))
            .then_with(|| self.group.values.cmp(&other.group.values))
    }
}

/// Rounds costs to billionths of the currency, so that they add up to their rounded sum.
pub(super) fn round_costs(costs: impl Iterator<Item = u128>, scale: CurrencyScale) -> Vec<u128> {
    round_parts(&Vec::from_iter(costs), scale.unit() / BILLION)
}

/// Rounds GPU times to billionths of an hour, so that they add up to their rounded sum.
pub(super) fn round_gpu_times(times: impl Iterator<Item = u128>) -> Vec<u128> {
    // An hour divides by a million but not by a billion, so times are scaled up by the rest.
    let scaled: Vec<u128> = times.map(|time| time * 1000).collect();
    round_parts(&scaled, CostFigures::GPU_HOUR * 1000 / BILLION)
}

impl ResolvedQuery<'_> {
    pub fn report(&self) -> Result<CostReport, ReportError> {
        let bins = match self.query.bin {
            Some(bin) => self.period.bins(bin)?,
            None => Vec::new(),
        };
        let scanned =
            Scan { bins: &bins, detail: BasisDetail::Problems, ..self.scan(&self.query.group_by) }
                .run()?;
        let mut exact = Vec::new();
        for group in &scanned.groups {
            exact.extend(group.series.bins().map(|(bin, figures)| ExactRow {
                bin,
                figures,
                group,
            }));
        }
        exact.par_sort_unstable_by(ExactRow::compare);

        let hours = round_gpu_times(exact.iter().map(|row| row.figures.gpu_time));
        let costs = round_costs(exact.iter().map(|row| row.figures.cost), self.model.scale());
        let unpriced = round_gpu_times(exact.iter().map(|row| row.figures.unpriced_time));
        let starts: Vec<Text> = bins.iter().map(|bin| rfc3339(bin.start).into()).collect();
        let rows = exact
            .par_iter()
            .with_min_len(ITEMS_PER_TASK)
            .enumerate()
            .map(|(index, row)| ReportRow {
                group: row.group.values.to_vec(),
                start: starts.get(row.bin).cloned(),
                totals: ReportTotals::from_billionths(hours[index], costs[index], unpriced[index]),
            })
            .filter(|row| row.totals != ReportTotals::default())
            .collect();
        let total = ReportTotals::from_billionths(
            hours.iter().sum(),
            costs.iter().sum(),
            unpriced.iter().sum(),
        );

        let run_rate = self.model.is_snapshot();
        Ok(CostReport {
            currency: self.model.prices().currency().into(),
            synthetic: self.model.provenance == Provenance::Demo,
            run_rate,
            from: (!run_rate).then(|| rfc3339(self.period.window.start)),
            to: (!run_rate).then(|| rfc3339(self.period.window.end)),
            tz: self.period.zone.name().into(),
            group_by: self.query.group_by.clone(),
            bin: self.query.bin,
            rows,
            total,
            notes: self.notes(&scanned.basis),
        })
    }
}

impl CostReport {
    /// One line a row and no total, so that a column's sum is the total.
    pub fn to_csv(&self) -> String {
        let mut header: Vec<String> = self.group_by.iter().map(Dimension::to_string).collect();
        if self.bin.is_some() {
            header.push("start".into());
        }
        header.extend(["gpu_hours", "cost", "unpriced_gpu_hours", "currency"].map(String::from));
        let chunks: Vec<String> = self
            .rows
            .par_chunks(ITEMS_PER_TASK)
            .map(|rows| to_csv(rows.iter().map(|row| self.csv_line(row))))
            .collect();
        to_csv([header]) + &chunks.concat()
    }

    fn csv_line(&self, row: &ReportRow) -> SmallVec<[Text; 8]> {
        let mut cells = SmallVec::new();
        for value in row.group.iter().chain(&row.start) {
            cells.push(as_spreadsheet_text(value).into());
        }
        for figure in [row.totals.gpu_hours, row.totals.cost, row.totals.unpriced_gpu_hours] {
            cells.push(format_compact!("{figure}"));
        }
        cells.push(self.currency.clone());
        cells
    }
}

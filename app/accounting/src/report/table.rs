//! The report that programs read: JSON and CSV.

use compact_str::format_compact;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::scan::Scan;
use super::{Bin, Dimension, ITEMS_PER_TASK, ReportError, ResolvedQuery};
use crate::cost_model::Provenance;
use crate::note::Note;
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::rfc3339;
use slicebook_model::units::{CostFigures, round_parts};

/// Figures are given to nine decimals, rounded so that the rows add up to the total.
const PER_UNIT: u128 = 1_000_000_000;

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
    /// By bin, then the dearest first.
    pub rows: Vec<ReportRow>,
    pub total: ReportTotals,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportRow {
    pub group: Vec<Text>,
    /// Where the bin starts on the calendar, even if the report starts later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<Text>,
    #[serde(flatten)]
    pub totals: ReportTotals,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportTotals {
    pub gpu_hours: f64,
    /// Of the priced GPU-hours only.
    pub cost: f64,
    pub unpriced_gpu_hours: f64,
}

impl ResolvedQuery<'_> {
    pub fn report(&self) -> Result<CostReport, ReportError> {
        let query = self.query;
        let window = self.period.window;
        let bins = query.bin.map(|bin| self.period.bins(bin)).transpose()?.unwrap_or_default();
        let scanned = Scan { bins: &bins, ..self.scan(&query.group_by) }.run()?;
        let groups = scanned.groups.iter();
        let mut cells: Vec<_> = groups
            .flat_map(|group| group.series.bins().map(move |(bin, figures)| (bin, figures, group)))
            .collect();
        cells.par_sort_unstable_by(|(bin, figures, group), (other_bin, other, other_group)| {
            let by_figures =
                (bin, other.cost, other.gpu_time).cmp(&(other_bin, figures.cost, figures.gpu_time));
            by_figures.then_with(|| group.values.cmp(&other_group.values))
        });

        let column = |of: fn(&CostFigures) -> u128, step| {
            round_parts(&cells.iter().map(|(_, figures, _)| of(figures)).collect::<Vec<_>>(), step)
        };
        // An hour divides by a million but not by a billion, so times are scaled up by the rest.
        let hours =
            column(|figures| figures.gpu_time * 1000, CostFigures::GPU_HOUR * 1000 / PER_UNIT);
        let costs = column(|figures| figures.cost, self.model.scale().unit() / PER_UNIT);
        let unpriced =
            column(|figures| figures.unpriced_time * 1000, CostFigures::GPU_HOUR * 1000 / PER_UNIT);
        let totals = |amounts: [u128; 3]| {
            let [gpu_hours, cost, unpriced_gpu_hours] =
                amounts.map(|amount| amount as f64 / PER_UNIT as f64);
            ReportTotals { gpu_hours, cost, unpriced_gpu_hours }
        };
        let starts: Vec<Text> = bins.iter().map(|bin| rfc3339(bin.start).into()).collect();
        let rows = cells.par_iter().with_min_len(ITEMS_PER_TASK).enumerate().map(
            |(index, &(bin, _, group))| ReportRow {
                group: group.values.iter().map(|&value| value.into()).collect(),
                start: starts.get(bin).cloned(),
                totals: totals([hours[index], costs[index], unpriced[index]]),
            },
        );
        let run_rate = self.model.is_snapshot();
        Ok(CostReport {
            currency: self.model.prices().currency().into(),
            synthetic: self.model.provenance == Provenance::Demo,
            run_rate,
            from: (!run_rate).then(|| rfc3339(window.start)),
            to: (!run_rate).then(|| rfc3339(window.end)),
            tz: self.period.zone.name().into(),
            group_by: query.group_by.clone(),
            bin: query.bin,
            rows: rows.filter(|row| row.totals != ReportTotals::default()).collect(),
            total: totals([&hours, &costs, &unpriced].map(|column| column.iter().sum())),
            notes: self.notes(&scanned.node_periods),
        })
    }
}

impl CostReport {
    /// One line a row and no total, so that a column's sum is the total.
    pub fn to_csv(&self) -> String {
        let names =
            self.group_by.iter().map(Dimension::to_string).chain(self.bin.map(|_| "start".into()));
        let header: Vec<String> = names
            .chain(["gpu_hours", "cost", "unpriced_gpu_hours", "currency"].map(String::from))
            .collect();
        let line = |row: &ReportRow| -> SmallVec<[Text; 8]> {
            let ReportTotals { gpu_hours, cost, unpriced_gpu_hours } = row.totals;
            let names =
                row.group.iter().chain(&row.start).map(|name| as_spreadsheet_text(name).into());
            let figures =
                [gpu_hours, cost, unpriced_gpu_hours].map(|figure| format_compact!("{figure}"));
            names.chain(figures).chain([self.currency.clone()]).collect()
        };
        let parts = self.rows.par_chunks(ITEMS_PER_TASK).map(|rows| to_csv(rows.iter().map(line)));
        to_csv([header]) + &parts.collect::<Vec<_>>().concat()
    }
}

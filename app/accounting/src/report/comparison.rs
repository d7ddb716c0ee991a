//! Compares a report's period with an earlier one.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::Span;

use super::dimension::Dimension;
use super::error::ReportError;
use super::notes::nearly_covers;
use super::query::Query;
use super::resolved_query::ResolvedQuery;
use super::scan::{BasisDetail, Scan, ScanBasis, ScanGroup};
use super::table::{ReportRow, ReportTotals};

/// The CSV's columns after the dimensions.
const COLUMNS: [&str; 9] = [
    "gpu_hours",
    "cost",
    "unpriced_gpu_hours",
    "currency",
    "previous_gpu_hours",
    "previous_cost",
    "previous_unpriced_gpu_hours",
    "change_gpu_hours",
    "change_cost",
];

#[derive(Default)]
struct ComparedTotals {
    current: ReportTotals,
    previous: ReportTotals,
}

impl ResolvedQuery<'_> {
    /// The period that the query compares with, if it asks for a comparison.
    pub fn comparison_window(&self) -> Result<Option<Span>, ReportError> {
        if !self.query.compare || self.model.is_snapshot() {
            return Ok(None);
        }
        if let Some([from, to]) = &self.query.against {
            let zone = &self.period.zone;
            return Ok(Some(Span::new(zone.parse(from)?, zone.parse(to)?)));
        }
        let observed = self.model.observed_span().unwrap_or(self.period.window);
        Ok(Some(self.period.comparison_window(observed.end)))
    }

    /// Repeats `scan` for an earlier `window`. `basis` is that of the scan's own period.
    ///
    /// `None` unless all their clusters were observed then, or everything would seem to have grown.
    pub fn comparison_groups(
        &self,
        scan: Scan,
        basis: &ScanBasis,
        window: Span,
    ) -> Result<Option<Vec<ScanGroup>>, ReportError> {
        if window.seconds() == 0 {
            return Ok(None);
        }
        let earlier = Scan { window, detail: BasisDetail::Clusters, ..scan }.run()?;
        let clusters: BTreeSet<&Text> = basis.clusters.union(&earlier.basis.clusters).collect();
        let is_covered = if clusters.is_empty() {
            nearly_covers(&self.model.observed_periods(), window)
        } else {
            clusters
                .iter()
                .all(|&cluster| nearly_covers(&self.model.full_coverage()[cluster], window))
        };
        Ok(is_covered.then_some(earlier.groups))
    }

    /// The report as CSV. With a comparison it has a line for each group of either period, and no
    /// bins, like the page's table.
    pub fn csv(&self) -> Result<String, ReportError> {
        match self.comparison_window()? {
            Some(window) => self.comparison_csv(window),
            None => Ok(self.report()?.to_csv()),
        }
    }

    fn comparison_csv(&self, previous_window: Span) -> Result<String, ReportError> {
        let scan = self.scan(&[]);
        let basis = scan.run()?.basis;
        let is_comparable = self.comparison_groups(scan, &basis, previous_window)?.is_some();

        let query = Query { bin: None, ..self.query.clone() };
        let mut groups: BTreeMap<Vec<Text>, ComparedTotals> = BTreeMap::new();
        for row in self.rows_of(&query)? {
            groups.entry(row.group).or_default().current = row.totals;
        }
        if is_comparable {
            for row in self.rows_of(&query.between(self.period.query_dates(previous_window)))? {
                groups.entry(row.group).or_default().previous = row.totals;
            }
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by(|(_, a), (_, b)| {
            let by_current = b.current.cost.total_cmp(&a.current.cost);
            by_current.then(b.previous.cost.total_cmp(&a.previous.cost))
        });

        let mut header: Vec<String> = query.group_by.iter().map(Dimension::to_string).collect();
        header.extend(COLUMNS.map(String::from));
        let currency = self.model.prices().currency();
        let lines =
            groups.iter().map(|(group, totals)| csv_line(group, totals, currency, is_comparable));
        Ok(to_csv([header].into_iter().chain(lines)))
    }

    fn rows_of(&self, query: &Query) -> Result<Vec<ReportRow>, ReportError> {
        Ok(ResolvedQuery::new(self.model, self.scope, query, self.now)?.report()?.rows)
    }
}

fn csv_line(
    group: &[Text],
    ComparedTotals { current, previous }: &ComparedTotals,
    currency: &str,
    is_comparable: bool,
) -> Vec<String> {
    let mut cells: Vec<String> =
        group.iter().map(|value| as_spreadsheet_text(value).into_owned()).collect();
    for figure in [current.gpu_hours, current.cost, current.unpriced_gpu_hours] {
        cells.push(figure.to_string());
    }
    cells.push(currency.into());
    for figure in [
        previous.gpu_hours,
        previous.cost,
        previous.unpriced_gpu_hours,
        difference(current.gpu_hours, previous.gpu_hours),
        difference(current.cost, previous.cost),
    ] {
        cells.push(if is_comparable { figure.to_string() } else { String::new() });
    }
    cells
}

/// To nine decimals, like the figures. Adding zero turns a negative zero into a plain one.
fn difference(current: f64, previous: f64) -> f64 {
    ((current - previous) * 1e9).round() / 1e9 + 0.0
}

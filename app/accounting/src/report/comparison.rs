//! A period beside the one that it is compared with.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::nearly_covers;
use super::scan::{Scan, ScanGroup};
use super::{Dimension, Query, ReportError, ReportTotals, ResolvedQuery};
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::Span;

impl ResolvedQuery<'_> {
    /// What the query compares with, if it does.
    pub fn comparison_window(&self) -> Result<Option<Span>, ReportError> {
        let covered = self.model.observed_span().unwrap_or(self.period.window);
        Ok(match &self.query.against {
            _ if !self.query.compare || self.model.is_snapshot() => None,
            Some([from, to]) => {
                Some(Span::new(self.period.zone.parse(from)?, self.period.zone.parse(to)?))
            }
            None => Some(self.period.comparison_window(covered.end)),
        })
    }

    /// The groups of `scan` in `base`. `sites` are those that it found in its own period.
    /// `None` unless all their clusters were observed then, or everything would seem to have grown.
    pub fn comparison_groups<'s>(
        &self,
        scan: Scan<'s, '_>,
        node_periods: &[usize],
        base: Span,
    ) -> Result<Option<Vec<ScanGroup<'s>>>, ReportError> {
        if base.seconds() == 0 {
            return Ok(None);
        }
        let ledger = &self.model.ledger;
        let earlier = Scan { window: base, ..scan }.run()?;
        let cluster = |&node_period: &usize| &ledger.node_periods[node_period].machine.cluster;
        let clusters: BTreeSet<&Text> =
            node_periods.iter().chain(&earlier.node_periods).map(cluster).collect();
        let is_covered = if clusters.is_empty() {
            nearly_covers(&self.model.observed_periods(), base)
        } else {
            clusters.iter().all(|&cluster| nearly_covers(&ledger.coverage[cluster], base))
        };
        Ok(is_covered.then_some(earlier.groups))
    }

    /// The report as CSV. If it is compared, that is the page's table: a line for each group of either period, and no bins.
    pub fn csv(&self) -> Result<String, ReportError> {
        let Some(base) = self.comparison_window()? else { return Ok(self.report()?.to_csv()) };
        let now = Query { bin: None, ..self.query.clone() };
        let then = now.between(self.period.query_dates(base));
        let report = |query| ResolvedQuery::new(self.model, self.scope, query, self.now)?.report();
        let is_known = self
            .comparison_groups(self.scan(&[]), &self.scan(&[]).run()?.node_periods, base)?
            .is_some();

        let mut groups: BTreeMap<Vec<Text>, [ReportTotals; 2]> = BTreeMap::new();
        for (period, query) in
            [Some(&now), is_known.then_some(&then)].into_iter().flatten().enumerate()
        {
            for row in report(query)?.rows {
                groups.entry(row.group).or_default()[period] = row.totals;
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by(|(_, a), (_, b)| {
            b[0].cost.total_cmp(&a[0].cost).then(b[1].cost.total_cmp(&a[1].cost))
        });

        let line = |(group, [now, then]): &(Vec<Text>, [ReportTotals; 2])| {
            let change = |now: f64, then: f64| ((now - then) * 1e9).round() / 1e9 + 0.0;
            let own =
                [now.gpu_hours, now.cost, now.unpriced_gpu_hours].map(|figure| figure.to_string());
            let compared = [
                then.gpu_hours,
                then.cost,
                then.unpriced_gpu_hours,
                change(now.gpu_hours, then.gpu_hours),
                change(now.cost, then.cost),
            ];
            let compared =
                compared.map(|figure| if is_known { figure.to_string() } else { String::new() });
            let names = group.iter().map(|name| as_spreadsheet_text(name).into_owned());
            names
                .chain(own)
                .chain([self.model.prices().currency().into()])
                .chain(compared)
                .collect()
        };
        let header: Vec<String> = now
            .group_by
            .iter()
            .map(Dimension::to_string)
            .chain(COLUMNS.map(String::from))
            .collect();
        Ok(to_csv([header].into_iter().chain(groups.iter().map(line))))
    }
}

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

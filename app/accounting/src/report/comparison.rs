//! A period beside the one that it is compared with.

use std::collections::{BTreeMap, BTreeSet};

use super::notes::nearly_covers;
use super::scan::{Group, Scan};
use super::{Dimension, Inquiry, Query, ReportError, Totals};
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::Span;

impl Inquiry<'_> {
    /// What the query compares with, if it does.
    pub fn base(&self) -> Result<Option<Span>, ReportError> {
        let covered = self.books.covered().unwrap_or(self.period.window);
        Ok(match &self.query.against {
            _ if !self.query.compare || self.books.is_snapshot() => None,
            Some([from, to]) => Some(Span::new(self.period.zone.parse(from)?, self.period.zone.parse(to)?)),
            None => Some(self.period.base(covered.end)),
        })
    }

    /// The groups of `scan` in `base`. `sites` are those that it found in its own period.
    /// `None` unless all their clusters were observed then, or everything would seem to have grown.
    pub fn earlier<'s>(
        &self,
        scan: Scan<'s, '_>,
        sites: &[usize],
        base: Span,
    ) -> Result<Option<Vec<Group<'s>>>, ReportError> {
        if base.seconds() == 0 {
            return Ok(None);
        }
        let (ledger, earlier) = (&self.books.ledger, Scan { window: base, ..scan }.run()?);
        let cluster = |&site: &usize| &ledger.sites[site].machine.cluster;
        let clusters: BTreeSet<&Text> = sites.iter().chain(&earlier.sites).map(cluster).collect();
        let is_covered = match clusters.is_empty() {
            true => nearly_covers(&self.books.observed(), base),
            false => clusters.iter().all(|&cluster| nearly_covers(&ledger.coverage[cluster], base)),
        };
        Ok(is_covered.then_some(earlier.groups))
    }

    /// The report as CSV. If it is compared, that is the page's table: a line for each group of either period, and no bins.
    pub fn csv(&self) -> Result<String, ReportError> {
        let Some(base) = self.base()? else { return Ok(self.report()?.to_csv()) };
        let now = Query { bin: None, ..self.query.clone() };
        let then = now.between(self.period.spell(base));
        let report = |query| Inquiry::new(self.books, self.scope, query, self.now)?.report();
        let is_known = self.earlier(self.scan(&[]), &self.scan(&[]).run()?.sites, base)?.is_some();

        let mut groups: BTreeMap<Vec<Text>, [Totals; 2]> = BTreeMap::new();
        for (period, query) in [Some(&now), is_known.then_some(&then)].into_iter().flatten().enumerate() {
            report(query)?.rows.into_iter().for_each(|row| groups.entry(row.group).or_default()[period] = row.totals);
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by(|(_, a), (_, b)| b[0].cost.total_cmp(&a[0].cost).then(b[1].cost.total_cmp(&a[1].cost)));

        let line = |(group, [now, then]): &(Vec<Text>, [Totals; 2])| {
            let change = |now: f64, then: f64| ((now - then) * 1e9).round() / 1e9 + 0.0;
            let own = [now.gpu_hours, now.cost, now.unpriced_gpu_hours].map(|figure| figure.to_string());
            let compared = [
                then.gpu_hours,
                then.cost,
                then.unpriced_gpu_hours,
                change(now.gpu_hours, then.gpu_hours),
                change(now.cost, then.cost),
            ];
            let compared = compared.map(|figure| if is_known { figure.to_string() } else { String::new() });
            let names = group.iter().map(|name| as_spreadsheet_text(name).into_owned());
            names.chain(own).chain([self.books.prices().currency().into()]).chain(compared).collect()
        };
        let header: Vec<String> =
            now.group_by.iter().map(Dimension::to_string).chain(COLUMNS.map(String::from)).collect();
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

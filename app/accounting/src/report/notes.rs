//! The notes that bear on one report: those of its window, and of the nodes behind its figures.

use std::collections::BTreeSet;

use super::marks::Marks;
use super::{Dimension, Inquiry, Scope};
use crate::ledger::Site;
use crate::note::{self, Note, Problem};
use slicebook_model::delivery::{ROSTER_SECONDS, SILENT_AFTER};
use slicebook_model::text::{Text, closest};
use slicebook_model::time::Span;
use slicebook_model::units::Category;

impl Inquiry<'_> {
    pub fn notes(&self, sites: &[usize]) -> Vec<Note> {
        let (ledger, window) = (&self.books.ledger, self.period.window);
        let sees_all = *self.scope == Scope::Everything;
        let mut found: Vec<(&Problem, &Text)> = Vec::new();
        let mut derived: Vec<(Problem, Text)> = Vec::new();
        for (site, curve) in sites.iter().map(|&index| (&ledger.sites[index], &self.books.curves[index])) {
            let flags = site
                .flags
                .iter()
                .filter(|flag| flag.span.overlap(window).is_some() && (sees_all || !flag.problem.names_pods()));
            found.extend(flags.map(|flag| (&flag.problem, &flag.subject)));
            for (_, quote) in curve.origins_in(window) {
                match quote {
                    Err(problem) => found.push((problem, &site.machine.node)),
                    Ok(quote) if quote.spot_at_any_price => {
                        derived.push((
                            Problem::SpotAtAnyPrice { node_type: site.machine.type_name() },
                            site.machine.node.clone(),
                        ));
                    }
                    Ok(_) => {}
                }
            }
        }
        let mut clusters: BTreeSet<&Text> = sites.iter().map(|&index| &ledger.sites[index].machine.cluster).collect();
        clusters.extend(self.lapsed_clusters().into_iter().filter(|_| sees_all));
        for (cluster, covered) in ledger
            .coverage
            .iter()
            .filter(|(cluster, _)| clusters.contains(cluster) || (clusters.is_empty() && sees_all))
        {
            // Live clusters report in turn, so each is a little behind the latest.
            let own_end = ledger.watched.get(cluster).and_then(|watched| watched.last()).map_or(0, |last| last.end);
            let due = self.period.due;
            if !nearly_covers(
                covered,
                if own_end + SILENT_AFTER > due.end { Span::new(due.start, due.end.min(own_end)) } else { due },
            ) {
                let spans: Vec<String> = covered.iter().take(3).map(|&span| self.period.describe(span)).collect();
                let more = if covered.len() > spans.len() { " and later periods" } else { "" };
                derived.push((
                    Problem::NotCovered { covered: format!("{}{more}", spans.join("; ")).into() },
                    cluster.clone(),
                ));
            }
        }
        if sees_all {
            found.extend(
                ledger
                    .flags
                    .iter()
                    // Without any site there is no period, and these say why.
                    .filter(|flag| flag.span.overlap(window).is_some() || ledger.sites.is_empty())
                    .map(|flag| (&flag.problem, &flag.subject)),
            );
            derived.extend(self.silent_clusters());
            derived.extend(self.unused_labels());
            if ledger.sites.is_empty() {
                derived.push((Problem::NoGpus, Text::default()));
            } else {
                found.extend(self.books.unmatched_prices().iter().map(|row| (&Problem::UnmatchedPrice, row)));
            }
        }
        note::gather(found.into_iter().chain(derived.iter().map(|(problem, subject)| (problem, subject))))
    }

    /// Those whose watch has lately stopped, if this period runs up to there.
    fn silent_clusters(&self) -> impl Iterator<Item = (Problem, Text)> {
        self.books.ledger.watched.iter().filter_map(|(cluster, watched)| {
            let since = watched.last()?.end;
            let is_missed =
                (SILENT_AFTER..ROSTER_SECONDS).contains(&(self.now - since)) && self.period.window.end >= since;
            let problem = || Problem::Silent { since: self.period.zone.format(since, "%-d %b %Y, %H:%M").into() };
            is_missed.then(|| (problem(), cluster.clone()))
        })
    }

    /// Those whose data ends before this period, with nodes that the filter admits still running.
    fn lapsed_clusters(&self) -> Vec<&Text> {
        let ledger = &self.books.ledger;
        let has_lapsed = |site: &Site| {
            let end = ledger.coverage[&site.machine.cluster].last().map(|covered| covered.end);
            site.span.end <= self.period.window.start && Some(site.span.end) == end && site.node.meta.gone().is_none()
        };
        let mut lapsed = ledger.sites.iter().enumerate().filter(|(_, site)| has_lapsed(site)).peekable();
        let Some(Ok(marks)) = lapsed.peek().map(|_| Marks::new(self.books, &self.filter, &[], None)) else {
            return Vec::new();
        };
        lapsed
            .filter(|&(index, _)| marks.may_pass(index, Category::Gpu))
            .map(|(_, site)| &site.machine.cluster)
            .collect()
    }

    /// Label keys that nothing has, although a very similar one exists: `label:Team` for `label:team`.
    fn unused_labels(&self) -> Vec<(Problem, Text)> {
        let facts = &self.books.facts;
        let tested = self.query.filter.tests().into_iter().map(|test| &test.dimension);
        let misspelt = |dimension: &Dimension| {
            let meant = match dimension {
                Dimension::Label(key) if facts.symbols.get(key).is_none() => {
                    Dimension::Label(closest(key, facts.label_keys())?.into())
                }
                Dimension::NodeLabel(key) => {
                    let nodes = || self.books.ledger.sites.iter().map(|site| &site.node.meta.labels);
                    if nodes().any(|labels| labels.contains_key(key)) {
                        return None;
                    }
                    let keys: BTreeSet<&str> = nodes().flat_map(|labels| labels.keys().map(Text::as_str)).collect();
                    Dimension::NodeLabel(closest(key, keys)?.into())
                }
                _ => return None,
            };
            Some((Problem::MisspeltLabel { meant: meant.to_string().into() }, dimension.to_string().into()))
        };
        self.query.group_by.iter().chain(tested).filter_map(misspelt).collect()
    }
}

/// Whether `covered` spans all of `span` but for short breaks, such as a collector's restarts.
pub fn nearly_covers(covered: &[Span], span: Span) -> bool {
    let hull = covered.iter().copied().reduce(Span::hull);
    let missing: i64 = span.minus(covered).iter().map(|gap| gap.seconds()).sum();
    (span.seconds() == 0 || hull.and_then(|hull| hull.overlap(span)) == Some(span)) && missing * 200 <= span.seconds()
}

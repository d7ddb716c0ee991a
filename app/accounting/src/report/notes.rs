//! The notes that bear on one report: those of its window, and of the nodes behind its figures.

use std::collections::BTreeSet;

use super::row_keys::RowKeys;
use super::{Dimension, ResolvedQuery, Scope};
use crate::ledger::NodePeriod;
use crate::note::{self, DataProblem, Note};
use slicebook_model::delivery::{COLLECTOR_HISTORY, SILENT_AFTER};
use slicebook_model::text::{Text, closest_match};
use slicebook_model::time::Span;
use slicebook_model::units::CostCategory;

impl ResolvedQuery<'_> {
    pub fn notes(&self, node_periods: &[usize]) -> Vec<Note> {
        let ledger = &self.model.ledger;
        let window = self.period.window;
        let sees_all = *self.scope == Scope::Everything;
        let mut found: Vec<(&DataProblem, &Text)> = Vec::new();
        let mut derived: Vec<(DataProblem, Text)> = Vec::new();
        for (node_period, curve) in node_periods
            .iter()
            .map(|&index| (&ledger.node_periods[index], &self.model.curves[index]))
        {
            let flags = node_period.problems.iter().filter(|flag| {
                flag.span.overlap(window).is_some() && (sees_all || !flag.problem.names_pods())
            });
            found.extend(flags.map(|flag| (&flag.problem, &flag.subject)));
            for (_, quote) in curve.origins_in(window) {
                match quote {
                    Err(problem) => found.push((problem, &node_period.machine.node)),
                    Ok(quote) if quote.spot_at_any_price => {
                        derived.push((
                            DataProblem::SpotAtAnyPrice {
                                node_type: node_period.machine.type_name(),
                            },
                            node_period.machine.node.clone(),
                        ));
                    }
                    Ok(_) => {}
                }
            }
        }
        let mut clusters: BTreeSet<&Text> =
            node_periods.iter().map(|&index| &ledger.node_periods[index].machine.cluster).collect();
        clusters.extend(self.lapsed_clusters().into_iter().filter(|_| sees_all));
        for (cluster, covered) in ledger
            .coverage
            .iter()
            .filter(|(cluster, _)| clusters.contains(cluster) || (clusters.is_empty() && sees_all))
        {
            // Live clusters report in turn, so each is a little behind the latest.
            let own_end = ledger
                .watched
                .get(cluster)
                .and_then(|watched| watched.last())
                .map_or(0, |last| last.end);
            let due = self.period.expected_coverage;
            if !nearly_covers(
                covered,
                if own_end + SILENT_AFTER > due.end {
                    Span::new(due.start, due.end.min(own_end))
                } else {
                    due
                },
            ) {
                let spans: Vec<String> =
                    covered.iter().take(3).map(|&span| self.period.describe(span)).collect();
                let more = if covered.len() > spans.len() { " and later periods" } else { "" };
                derived.push((
                    DataProblem::NotCovered {
                        covered: format!("{}{more}", spans.join("; ")).into(),
                    },
                    cluster.clone(),
                ));
            }
        }
        if sees_all {
            found.extend(
                ledger
                    .problems
                    .iter()
                    // Without any site there is no period, and these say why.
                    .filter(|flag| {
                        flag.span.overlap(window).is_some() || ledger.node_periods.is_empty()
                    })
                    .map(|flag| (&flag.problem, &flag.subject)),
            );
            derived.extend(self.silent_clusters());
            derived.extend(self.unused_labels());
            if ledger.node_periods.is_empty() {
                derived.push((DataProblem::NoGpus, Text::default()));
            } else {
                found.extend(
                    self.model
                        .unmatched_prices()
                        .iter()
                        .map(|row| (&DataProblem::UnmatchedPrice, row)),
                );
            }
        }
        note::notes_for(
            found.into_iter().chain(derived.iter().map(|(problem, subject)| (problem, subject))),
        )
    }

    /// Those whose watch has lately stopped, if this period runs up to there.
    fn silent_clusters(&self) -> impl Iterator<Item = (DataProblem, Text)> {
        self.model.ledger.watched.iter().filter_map(|(cluster, watched)| {
            let since = watched.last()?.end;
            let is_missed = (SILENT_AFTER..COLLECTOR_HISTORY).contains(&(self.now - since))
                && self.period.window.end >= since;
            let problem = || DataProblem::Silent {
                since: self.period.zone.format(since, "%-d %b %Y, %H:%M").into(),
            };
            is_missed.then(|| (problem(), cluster.clone()))
        })
    }

    /// Those whose data ends before this period, with nodes that the filter admits still running.
    fn lapsed_clusters(&self) -> Vec<&Text> {
        let ledger = &self.model.ledger;
        let has_lapsed = |node_period: &NodePeriod| {
            let end =
                ledger.coverage[&node_period.machine.cluster].last().map(|covered| covered.end);
            node_period.span.end <= self.period.window.start
                && Some(node_period.span.end) == end
                && node_period.node.meta.removed_at().is_none()
        };
        let mut lapsed = ledger
            .node_periods
            .iter()
            .enumerate()
            .filter(|(_, node_period)| has_lapsed(node_period))
            .peekable();
        let Some(Ok(marks)) =
            lapsed.peek().map(|_| RowKeys::new(self.model, &self.filter, &[], None))
        else {
            return Vec::new();
        };
        lapsed
            .filter(|&(index, _)| marks.may_pass(index, CostCategory::Gpu))
            .map(|(_, node_period)| &node_period.machine.cluster)
            .collect()
    }

    /// Label keys that nothing has, although a very similar one exists: `label:Team` for `label:team`.
    fn unused_labels(&self) -> Vec<(DataProblem, Text)> {
        let facts = &self.model.facts;
        let tested = self.query.filter.conditions().into_iter().map(|test| &test.dimension);
        let misspelt = |dimension: &Dimension| {
            let meant = match dimension {
                Dimension::Label(key) if facts.symbols.get(key).is_none() => {
                    Dimension::Label(closest_match(key, facts.label_keys())?.into())
                }
                Dimension::NodeLabel(key) => {
                    let nodes = || {
                        self.model
                            .ledger
                            .node_periods
                            .iter()
                            .map(|node_period| &node_period.node.meta.labels)
                    };
                    if nodes().any(|labels| labels.contains_key(key)) {
                        return None;
                    }
                    let keys: BTreeSet<&str> =
                        nodes().flat_map(|labels| labels.keys().map(Text::as_str)).collect();
                    Dimension::NodeLabel(closest_match(key, keys)?.into())
                }
                _ => return None,
            };
            Some((
                DataProblem::MisspeltLabel { meant: meant.to_string().into() },
                dimension.to_string().into(),
            ))
        };
        self.query.group_by.iter().chain(tested).filter_map(misspelt).collect()
    }
}

/// Whether `covered` spans all of `span` but for short breaks, such as a collector's restarts.
pub fn nearly_covers(covered: &[Span], span: Span) -> bool {
    let hull = covered.iter().copied().reduce(Span::hull);
    let missing: i64 = span.minus(covered).iter().map(|gap| gap.seconds()).sum();
    (span.seconds() == 0 || hull.and_then(|hull| hull.overlap(span)) == Some(span))
        && missing * 200 <= span.seconds()
}

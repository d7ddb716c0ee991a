//! Finds the notes for one report: the problems of its period, and of the nodes behind it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use slicebook_model::delivery::{COLLECTOR_HISTORY, SILENT_AFTER};
use slicebook_model::text::{Text, closest_match};
use slicebook_model::time::Span;
use slicebook_model::units::CostCategory;

use super::dimension::Dimension;
use super::resolved_query::{ResolvedQuery, Scope};
use crate::ledger::NodePeriod;
use crate::note::{self, DataProblem, Note};

/// The most periods that a note on missing data lists.
const LISTED_PERIODS_MAX: usize = 3;

/// Problems, each with the node, cluster or name that it is about.
#[derive(Default)]
struct FoundProblems<'a> {
    /// Those that the cost model has recorded. Their notes come first.
    recorded: Vec<(&'a DataProblem, &'a Text)>,
    /// Those that follow from this query.
    derived: Vec<(DataProblem, Cow<'a, Text>)>,
}

impl<'a> ResolvedQuery<'a> {
    /// The notes for figures to which the node periods with these indexes contribute.
    pub fn notes(&self, node_periods: &[usize]) -> Vec<Note> {
        let mut found = FoundProblems::default();
        for &index in node_periods {
            self.find_node_problems(index, &mut found);
        }
        found.recorded.extend(self.unpriced_nodes_without_gpus());
        self.find_coverage_gaps(node_periods, &mut found);
        if self.is_unrestricted() {
            self.find_fleet_problems(&mut found);
        }
        let derived = found.derived.iter().map(|(problem, subject)| (problem, &**subject));
        note::notes_for(found.recorded.into_iter().chain(derived))
    }

    fn is_unrestricted(&self) -> bool {
        *self.scope == Scope::Everything
    }

    fn find_node_problems(&self, index: usize, found: &mut FoundProblems<'a>) {
        let window = self.period.window;
        let node_period = &self.model.node_periods()[index];
        for occurrence in &node_period.problems {
            let may_see = self.is_unrestricted() || !occurrence.problem.names_pods();
            if may_see && occurrence.span.overlap(window).is_some() {
                found.recorded.push((&occurrence.problem, &occurrence.subject));
            }
        }
        let machine = &node_period.machine;
        for (_, quote) in self.model.cost_curves()[index].origins_in(window) {
            match quote {
                Err(problem) if node_period.has_gpus() => {
                    found.recorded.push((problem, &machine.node))
                }
                Ok(quote) if quote.spot_at_any_price => {
                    let problem = DataProblem::SpotAtAnyPrice { node_type: machine.type_name() };
                    found.derived.push((problem, Cow::Borrowed(&machine.node)));
                }
                _ => {}
            }
        }
    }

    fn find_coverage_gaps(&self, node_periods: &[usize], found: &mut FoundProblems<'a>) {
        let mut clusters: BTreeSet<&Text> = node_periods
            .iter()
            .map(|&index| &self.model.node_periods()[index].machine.cluster)
            .collect();
        if self.is_unrestricted() {
            clusters.extend(self.lapsed_clusters());
            if clusters.is_empty() {
                clusters.extend(self.model.coverage().keys());
            }
        }
        for (cluster, covered) in self.model.full_coverage() {
            if !clusters.contains(cluster) || nearly_covers(covered, self.expected_of(cluster)) {
                continue;
            }
            let listed = covered.iter().take(LISTED_PERIODS_MAX);
            let periods: Vec<String> = listed.map(|&span| self.period.describe(span)).collect();
            let more = if covered.len() > periods.len() { " and later periods" } else { "" };
            let covered = format!("{}{more}", periods.join("; ")).into();
            found.derived.push((DataProblem::NotCovered { covered }, Cow::Borrowed(cluster)));
        }
    }

    /// The period for which a cluster should have data. Live clusters report in turn, so each may
    /// be a little behind the latest.
    fn expected_of(&self, cluster: &Text) -> Span {
        let expected = self.period.expected_coverage;
        let last_watched = self.model.watched().get(cluster).and_then(|watched| watched.last());
        let watched_until = last_watched.map_or(0, |span| span.end);
        if watched_until + SILENT_AFTER > expected.end {
            Span::new(expected.start, expected.end.min(watched_until))
        } else {
            expected
        }
    }

    /// The clusters whose data ends before this period, while matching nodes were still running.
    fn lapsed_clusters(&self) -> Vec<&'a Text> {
        let node_periods = self.model.node_periods();
        let mut lapsed: Vec<usize> =
            (0..node_periods.len()).filter(|&it| self.has_lapsed(&node_periods[it])).collect();
        if !lapsed.is_empty() {
            let Ok(keys) = self.filter_keys() else { return Vec::new() };
            lapsed.retain(|&index| keys.may_pass(index, CostCategory::Gpu));
        }
        lapsed.into_iter().map(|index| &node_periods[index].machine.cluster).collect()
    }

    fn has_lapsed(&self, node_period: &NodePeriod) -> bool {
        let end = node_period.span.end;
        end <= self.period.window.start
            && node_period.has_gpus()
            && self.model.observed_until(&node_period.machine.cluster) == Some(end)
            && node_period.node.meta.removed_at().is_none()
    }

    /// The problems that only a caller without a scope may learn of.
    fn find_fleet_problems(&self, found: &mut FoundProblems<'a>) {
        let has_no_gpus = !self.model.has_gpus();
        for occurrence in self.model.cluster_flags() {
            // Without any GPU node there is no period, and these say why.
            if has_no_gpus || occurrence.span.overlap(self.period.window).is_some() {
                found.recorded.push((&occurrence.problem, &occurrence.subject));
            }
        }
        self.find_silent_clusters(found);
        self.find_misspelt_labels(found);
        if has_no_gpus {
            found.derived.push((DataProblem::NoGpus, Cow::default()));
        } else {
            for row in self.model.unmatched_prices() {
                found.recorded.push((&DataProblem::UnmatchedPrice, row));
            }
        }
    }

    /// The clusters whose watch has lately stopped, if this period runs up to then.
    fn find_silent_clusters(&self, found: &mut FoundProblems<'a>) {
        for (cluster, watched) in self.model.watched() {
            let Some(last) = watched.last() else { continue };
            let is_silent = (SILENT_AFTER..COLLECTOR_HISTORY).contains(&(self.now - last.end));
            if is_silent && self.period.window.end >= last.end {
                let since = self.period.zone.format(last.end, "%-d %b %Y, %H:%M").into();
                found.derived.push((DataProblem::Silent { since }, Cow::Borrowed(cluster)));
            }
        }
    }

    fn find_misspelt_labels(&self, found: &mut FoundProblems<'a>) {
        let conditions = self.query.filter.conditions();
        let filtered = conditions.into_iter().map(|condition| &condition.dimension);
        for dimension in self.query.group_by.iter().chain(filtered) {
            if let Some(meant) = self.intended_label(dimension) {
                let problem = DataProblem::MisspeltLabel { meant: meant.to_string().into() };
                found.derived.push((problem, Cow::Owned(dimension.to_string().into())));
            }
        }
    }

    /// For a label that nothing has, a very similar one: `label:team` for `label:Team`.
    fn intended_label(&self, dimension: &Dimension) -> Option<Dimension> {
        let facts = self.model.facts();
        if let Dimension::Label(key) = dimension
            && facts.symbols.get(key).is_none()
        {
            return Some(Dimension::Label(closest_match(key, facts.label_keys())?.into()));
        }
        let Dimension::NodeLabel(key) = dimension else { return None };
        let label_sets = self.model.node_periods().iter().map(|period| &period.node.meta.labels);
        if label_sets.clone().any(|labels| labels.contains_key(key)) {
            return None;
        }
        let keys: BTreeSet<&str> =
            label_sets.flat_map(|labels| labels.keys().map(Text::as_str)).collect();
        Some(Dimension::NodeLabel(closest_match(key, keys)?.into()))
    }
}

/// Whether `covered` reaches both ends of `span` and lacks at most 0.5% of it, which allows for a
/// collector's restarts.
pub fn nearly_covers(covered: &[Span], span: Span) -> bool {
    let hull = covered.iter().copied().reduce(Span::hull);
    let reaches_both_ends = hull.and_then(|hull| hull.overlap(span)) == Some(span);
    let missing: i64 = span.minus(covered).iter().map(|gap| gap.seconds()).sum();
    (span.seconds() == 0 || reaches_both_ends) && missing * 200 <= span.seconds()
}

//! Finds the notes for one report: the problems of its period, and of the nodes behind it.

use std::borrow::Cow;
use std::collections::BTreeSet;

use slicebook_model::delivery::{COLLECTOR_HISTORY, SILENT_AFTER};
use slicebook_model::text::{Text, closest_match};
use slicebook_model::time::Span;
use slicebook_model::units::CostCategory;

use super::basis::ScanBasis;
use super::dimension::Dimension;
use super::resolved_query::{ResolvedQuery, Scope};
use super::row_keys::RowKeys;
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
    /// The notes for the figures of a scan, which must have collected their problems.
    pub fn notes(&self, basis: &ScanBasis) -> Vec<Note> {
        let mut found = FoundProblems::default();
        for (problem, subjects) in &basis.problems {
            found.recorded.extend(subjects.iter().map(|subject| (problem, subject)));
        }
        self.find_coverage_gaps(basis, &mut found);
        if self.is_unrestricted() {
            self.find_fleet_problems(&mut found);
        }
        let derived = found.derived.iter().map(|(problem, subject)| (problem, &**subject));
        note::notes_for(found.recorded.into_iter().chain(derived))
    }

    fn is_unrestricted(&self) -> bool {
        *self.scope == Scope::Everything
    }

    fn find_coverage_gaps(&self, basis: &ScanBasis, found: &mut FoundProblems<'a>) {
        let mut clusters: BTreeSet<&Text> = basis.clusters.iter().collect();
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
        let mut clusters = Vec::new();
        for model in self.model.latest_ledgers() {
            let periods = model.node_periods().iter().enumerate();
            let mut lapsed = periods.filter(|(_, period)| self.has_lapsed(period)).peekable();
            if lapsed.peek().is_some()
                && let Ok(keys) = RowKeys::new(model, &self.filter, &[])
            {
                let matching = lapsed.filter(|&(index, _)| keys.may_pass(index, CostCategory::Gpu));
                clusters.extend(matching.map(|(_, period)| &period.machine.cluster));
            }
        }
        clusters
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
        match dimension {
            Dimension::Label(key) if !self.model.may_have_label_key(key) => {
                let keys: BTreeSet<&str> = self.model.label_key_names().collect();
                Some(Dimension::Label(closest_match(key, keys)?.into()))
            }
            Dimension::NodeLabel(key) if !self.model.node_label_keys().any(|(it, _)| it == key) => {
                let keys: BTreeSet<&str> =
                    self.model.node_label_keys().map(|(it, _)| it.as_str()).collect();
                Some(Dimension::NodeLabel(closest_match(key, keys)?.into()))
            }
            _ => None,
        }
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

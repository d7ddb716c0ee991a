//! How much history the rules need, so that callers know what to load.

use std::collections::BTreeSet;

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::history::{LedgerSpans, NodeChoice, SegmentError};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp};

use crate::tracker::{Finding, FindingTracker};

/// How much of each node's trace the rules need, beyond what is new to them.
pub const TRACE_LOOK_BACK: Seconds = HOUR;
/// The period from which the usual behaviour of a namespace, a node or a budget is taken.
pub const BASELINE_PERIOD: Seconds = 7 * DAY;

/// The time from which an inspection needs rollups.
pub fn measured_from(cost_model: &CostModel) -> Timestamp {
    match cost_model.observed_span() {
        Some(observed) => observed.end - BASELINE_PERIOD,
        None => Span::ALWAYS.end,
    }
}

/// A job is compared with its workload's runs that ended this long ago at most.
const EARLIER_RUNS_WITHIN: Seconds = 30 * DAY;

/// How far back the rules look for the beginning of a node's condition, when they first detect it.
const NODE_LOOK_BACK: Seconds = 31 * DAY;

pub(super) fn earliest_compared_run(cost_model: &CostModel) -> Timestamp {
    let ends = cost_model.coverage().keys().filter_map(|it| last_observed(cost_model, it));
    ends.min().map_or(0, |end| end - EARLIER_RUNS_WITHIN)
}

impl Finding {
    /// The nodes whose prices and dimensions it is listed with.
    pub fn node_names(&self) -> impl Iterator<Item = &Text> {
        let affected = self.stakes.iter().chain(&self.detection.stakes);
        affected.map(|it| &it.node).chain(&self.detection.node)
    }

    /// The time for which those prices are needed.
    pub fn priced_span(&self) -> Span {
        let last_second = Span::new(self.detection.span.end - 1, self.detection.span.end);
        self.stakes.iter().map(|it| it.span).fold(self.detection.span.hull(last_second), Span::hull)
    }
}

impl FindingTracker {
    /// Loads the part of the ledger that an inspection reads, and that its findings are then listed
    /// from. The model must have its traces.
    pub fn load_ledger(&self, cost_model: &CostModel) -> Result<CostModel, SegmentError> {
        let mut names: BTreeSet<Text> =
            self.findings.iter().flat_map(Finding::node_names).cloned().collect();
        for cluster in cost_model.coverage().keys() {
            cost_model.workload_runs(cluster, earliest_compared_run(cost_model))?;
            let lives = cost_model.node_lives(inspected_span(cost_model, cluster));
            names.extend(
                lives.filter(|it| it.has_gpus && it.cluster == cluster).map(|it| it.name.clone()),
            );
        }
        cost_model.with_ledger(&NodeChoice::Named(names), |cluster| {
            if !cost_model.coverage().contains_key(cluster) {
                return LedgerSpans::NONE;
            }
            let rows = inspected_span(cost_model, cluster);
            let of_cluster =
                self.findings.iter().filter(|it| it.detection.cluster.as_ref() == Some(cluster));
            let looked_at = Span::new(rows.start - NODE_LOOK_BACK, rows.end);
            LedgerSpans {
                nodes: of_cluster.map(Finding::priced_span).fold(looked_at, Span::hull),
                rows,
            }
        })
    }
}

/// From the beginning of a cluster's earliest trace, or else of its last hour.
fn inspected_span(cost_model: &CostModel, cluster: &Text) -> Span {
    let end = cost_model.observed_until(cluster).unwrap_or(Span::ALWAYS.end);
    let traces = cost_model.traces().iter().filter(|((name, _), _)| name == cluster);
    let starts = traces.filter_map(|(_, trace)| Some(trace.covered.first()?.start));
    Span::new(starts.fold(end - TRACE_LOOK_BACK, Timestamp::min), Span::ALWAYS.end)
}

/// When a cluster was last observed. For a dump, its own times say that better than the clock.
pub(super) fn last_observed(cost_model: &CostModel, cluster: &Text) -> Option<Timestamp> {
    let observed = cost_model.coverage().get(cluster)?.last()?;
    let Some(hour) = cost_model.snapshot_hour() else { return Some(observed.end) };
    Some(cost_model.facts().latest_activity().map_or(hour.start, |time| time.min(hour.start)))
}

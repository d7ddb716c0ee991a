//! Keeps the traces that the rules need in memory, and follows what collectors deliver.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::{BASELINE_PERIOD, TRACE_LOOK_BACK};
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Timestamp};
use slicebook_model::usage::trace::{Trace, Traces};

use crate::store::{Store, TraceCursor};

/// Another server may have received the next delivery, and dated it by its own clock.
const SERVER_CLOCK_SKEW: Seconds = 10;

/// Each node's last hour of traces, and everything that the rules have not seen, however late.
#[derive(Default)]
pub(super) struct RecentTraces {
    traces: Traces,
    /// By cluster and node, as of the last refresh.
    progress: HashMap<(Text, Text), CollectorProgress>,
    has_refreshed: bool,
}

/// How far a node's collector has delivered.
#[derive(Clone, Copy, PartialEq)]
struct CollectorProgress {
    last_seen: Timestamp,
    covered_until: Option<Timestamp>,
}

impl RecentTraces {
    /// Reads what collectors have delivered since the last call, and adds the traces to the model.
    /// `evaluated_at` is when the rules last ran, perhaps before a restart, or 0 if never.
    pub async fn refresh(
        &mut self,
        store: &Store,
        cost_model: CostModel,
        evaluated_at: Timestamp,
    ) -> Result<CostModel> {
        let mut new_progress = HashMap::new();
        for collector in cost_model.collectors() {
            if collector.node.is_empty() {
                continue;
            }
            let key = (collector.cluster.clone(), collector.node.clone());
            let progress = CollectorProgress {
                last_seen: collector.last_seen,
                covered_until: collector.covered.iter().map(|span| span.end).max(),
            };
            let previous = self.progress.get(&key).copied();
            if previous != Some(progress) {
                let covered = match self.traces.get(&key).and_then(|trace| trace.end()) {
                    Some(end) => end,
                    None => self.first_needed(
                        progress,
                        cost_model.observed_until(&collector.cluster),
                        evaluated_at,
                    ),
                };
                let received =
                    previous.map_or(0, |previous| previous.last_seen - SERVER_CLOCK_SKEW);
                let cursor = TraceCursor { covered, received };
                let new =
                    store.collected_trace(&collector.cluster, &collector.node, cursor).await?;
                let old = self.traces.remove(&key).map(Arc::unwrap_or_clone);
                let merged = Trace::merged(old.into_iter().chain([new]));
                self.traces.insert(key.clone(), merged.into());
            }
            new_progress.insert(key, progress);
        }
        self.traces.retain(|key, _| new_progress.contains_key(key));
        self.progress = new_progress;
        self.has_refreshed = true;
        Ok(cost_model.with_traces(self.traces.clone().into()))
    }

    /// Where to begin reading a node that has no trace in memory.
    fn first_needed(
        &self,
        progress: CollectorProgress,
        cluster_observed_until: Option<Timestamp>,
        evaluated_at: Timestamp,
    ) -> Timestamp {
        let evaluated_until = if self.has_refreshed {
            // It was not there at the last refresh, so the rules have seen nothing of it.
            0
        } else {
            let limits = [progress.covered_until, cluster_observed_until, Some(evaluated_at)];
            limits.into_iter().flatten().fold(progress.last_seen, Timestamp::min)
        };
        evaluated_until.max(progress.last_seen - BASELINE_PERIOD) - TRACE_LOOK_BACK
    }

    /// Frees what the rules no longer need. What a cluster's watch has not caught up with cannot
    /// have been evaluated, and stays.
    pub fn forget_evaluated(&mut self, cost_model: &CostModel) {
        for ((cluster, _), trace) in &mut self.traces {
            let end = trace.end().unwrap_or(0);
            let evaluated_until =
                cost_model.observed_until(cluster).unwrap_or(end).clamp(end - BASELINE_PERIOD, end);
            let keep_from = evaluated_until - TRACE_LOOK_BACK;
            if trace.covered.first().is_some_and(|first| first.start < keep_from) {
                Arc::make_mut(trace).forget_before(keep_from);
            }
        }
    }
}

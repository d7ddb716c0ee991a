//! Reads the traces that an inspection or a request needs.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::{BASELINE_PERIOD, TRACE_LOOK_BACK};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use slicebook_model::usage::trace::{Trace, Traces};

use crate::store::{Store, TraceCursor};

/// Another server may have received the next delivery, by a clock of its own.
const CLOCKS_APART: Timestamp = 10;

/// Each node's last hour, and all that the rules have not seen yet, however late it came.
#[derive(Default)]
pub(super) struct RecentTraces {
    traces: Traces,
    /// How far each collector had got when it was last read.
    read: HashMap<(Text, Text), (Timestamp, Option<Timestamp>)>,
    has_read: bool,
}

impl RecentTraces {
    /// `inspected` is when the rules last ran, perhaps before a restart, and 0 if they never have.
    pub async fn follow(
        &mut self,
        store: &Store,
        cost_model: CostModel,
        inspected: Timestamp,
    ) -> Result<CostModel> {
        let mut read = HashMap::new();
        for collector in
            cost_model.collectors().iter().filter(|collector| !collector.node.is_empty())
        {
            let key = (collector.cluster.clone(), collector.node.clone());
            let end = collector.covered.iter().map(|span| span.end).max();
            let before = self.read.get(&key).copied();
            if before != Some((collector.last_seen, end)) {
                let first = || {
                    let known = [end, cost_model.observed_until(&key.0), Some(inspected)];
                    // A collector that was not there at the last reading is new, with all that it has delivered.
                    let judged = if self.has_read {
                        0
                    } else {
                        known.into_iter().flatten().fold(collector.last_seen, Timestamp::min)
                    };
                    judged.max(collector.last_seen - BASELINE_PERIOD) - TRACE_LOOK_BACK
                };
                let covered =
                    self.traces.get(&key).and_then(|trace| trace.end()).unwrap_or_else(first);
                let new = store
                    .collected_trace(
                        &key.0,
                        &key.1,
                        TraceCursor {
                            covered,
                            received: before.map_or(0, |(seen, _)| seen - CLOCKS_APART),
                        },
                    )
                    .await?;
                let old = self.traces.remove(&key).map(Arc::unwrap_or_clone);
                self.traces.insert(key.clone(), Trace::merged(old.into_iter().chain([new])).into());
            }
            read.insert(key, (collector.last_seen, end));
        }
        self.traces.retain(|key, _| read.contains_key(key));
        self.read = read;
        self.has_read = true;
        Ok(cost_model.with_traces(self.traces.clone().into()))
    }

    /// What its cluster's watch has not caught up with cannot have been judged, and stays.
    pub fn forget(&mut self, cost_model: &CostModel) {
        for ((cluster, _), trace) in &mut self.traces {
            let end = trace.end().unwrap_or(0);
            let judged =
                cost_model.observed_until(cluster).unwrap_or(end).clamp(end - BASELINE_PERIOD, end);
            if trace.covered.first().is_some_and(|first| first.start < judged - TRACE_LOOK_BACK) {
                Arc::make_mut(trace).forget_before(judged - TRACE_LOOK_BACK);
            }
        }
    }
}

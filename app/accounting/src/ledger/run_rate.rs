//! A history's last observed second, held for an hour: its run rate.

use super::{IdleRun, Ledger, LedgerRow, NodePeriod, RowIndex, column};
use crate::note::ProblemOccurrence;
use slicebook_model::time::{HOUR, Span, Timestamp};

/// A cluster whose data ends this long before the latest is no longer known to stand.
const BEHIND_MAX: Timestamp = 15 * 60;

impl Ledger {
    pub fn run_rate(&self) -> Ledger {
        let end_of = |covered: &Vec<Span>| covered.last().map_or(0, |span| span.end);
        let latest = self.coverage.values().map(end_of).max().unwrap_or(0);
        let hour = Span::new(latest, latest + HOUR);
        let last_second = |cluster| {
            Some(end_of(&self.coverage[cluster]) - 1).filter(|&last| latest - last <= BEHIND_MAX)
        };

        let mut node_periods = Vec::new();
        let mut holders = Vec::new();
        for node_period in &self.node_periods {
            let Some(last) = last_second(&node_period.machine.cluster)
                .filter(|&last| node_period.span.contains(last))
            else {
                continue;
            };
            let mut rows: Vec<&LedgerRow> =
                node_period.rows_in(Span::new(last, last + 1)).map(|(row, _)| row).collect();
            rows.sort_by_key(|row| row.pod_version);
            let mut held = Vec::new();
            for own in rows.chunk_by(|a, b| a.pod_version == b.pod_version) {
                held.extend(
                    own.iter()
                        .map(|row| LedgerRow::new(hour, holders.len() as u32, row.allocation)),
                );
                holders.push(self.pod_versions[own[0].pod_version as usize]);
            }
            let idle = node_period.idle_runs.iter().filter(|run| run.span.contains(last));
            let flags = node_period.problems.iter().filter(|flag| flag.span.contains(last));
            node_periods.push(NodePeriod {
                span: hour,
                node: node_period.node.clone(),
                machine: node_period.machine.clone(),
                supply: node_period.supply.clone(),
                idle_runs: idle.map(|run| IdleRun { span: hour, ..*run }).collect(),
                problems: flags
                    .map(|flag| ProblemOccurrence { span: hour, ..flag.clone() })
                    .collect(),
                pods_without_requests: Vec::new(),
                rows: RowIndex::new(held, hour),
                ..*node_period
            });
        }
        let standing = self.coverage.keys().filter(|&cluster| last_second(cluster).is_some());
        // Nodes that are left out have no site to carry their flags.
        let end = self
            .problems
            .iter()
            .map(|flag| flag.span.end)
            .max()
            .filter(|_| latest == 0)
            .unwrap_or(latest);
        let left_out = self
            .problems
            .iter()
            .filter(|flag| flag.problem.leaves_out_devices() && flag.span.end + BEHIND_MAX >= end);
        Ledger {
            snapshot_hour: Some(hour),
            coverage: standing.map(|cluster| (cluster.clone(), vec![hour])).collect(),
            watched: self.watched.clone(),
            node_periods,
            pod_versions: holders,
            allocations: self.allocations.clone(),
            pending_pods: Vec::new(),
            problems: left_out
                .map(|flag| ProblemOccurrence { span: hour, ..flag.clone() })
                .collect(),
            columns: column::ColumnCache::default(),
        }
    }
}

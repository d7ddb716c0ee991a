//! The run rate of a history: its last observed second, as if that lasted for an hour.

use std::collections::BTreeMap;

use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, MINUTE, Seconds, Span, Timestamp};

use super::Ledger;
use super::column::ColumnCache;
use super::node_period::{IdleRun, NodePeriod};
use super::pod_version::PodVersion;
use super::rows::{LedgerRow, RowIndex};
use crate::note::ProblemOccurrence;

/// A cluster whose data ends this long before the latest is left out, since it may be gone.
const LAG_MAX: Seconds = 15 * MINUTE;

impl Ledger {
    /// A snapshot ledger for the hour after the end of the data. `gpu_coverage` is that of the clusters
    /// that ever had GPUs.
    pub fn run_rate(&self, gpu_coverage: &BTreeMap<Text, Vec<Span>>) -> Ledger {
        let data_end = |covered: &Vec<Span>| covered.last().map_or(0, |span| span.end);
        let latest_of_gpus = gpu_coverage.values().map(data_end).max();
        let latest =
            latest_of_gpus.or_else(|| self.full_coverage.values().map(data_end).max()).unwrap_or(0);
        let hour = Span::new(latest, latest + HOUR);
        let mut last_seconds: BTreeMap<&Text, Timestamp> = BTreeMap::new();
        for (cluster, covered) in &self.full_coverage {
            let last_second = data_end(covered) - 1;
            if latest - last_second <= LAG_MAX {
                last_seconds.insert(cluster, last_second);
            }
        }

        let mut node_periods = Vec::new();
        let mut pod_versions = Vec::new();
        for period in &self.node_periods {
            if let Some(&second) = last_seconds.get(&period.machine.cluster)
                && period.span.contains(second)
            {
                node_periods.push(self.stretched(period, second, hour, &mut pod_versions));
            }
        }
        let full_coverage: BTreeMap<Text, Vec<Span>> =
            last_seconds.into_keys().map(|cluster| (cluster.clone(), vec![hour])).collect();
        let mut coverage = full_coverage.clone();
        coverage.retain(|cluster, _| gpu_coverage.contains_key(cluster));
        Ledger {
            snapshot_hour: Some(hour),
            coverage,
            full_coverage,
            watched: self.watched.clone(),
            node_periods,
            pod_versions,
            allocations: self.allocations.clone(),
            pending_pods: Vec::new(),
            problems: self.devices_still_left_out(latest_of_gpus.unwrap_or(0), hour),
            columns: ColumnCache::default(),
        }
    }

    /// One second of a node period, stretched to `hour`. Its pods are appended to `pod_versions`.
    fn stretched(
        &self,
        period: &NodePeriod,
        second: Timestamp,
        hour: Span,
        pod_versions: &mut Vec<PodVersion>,
    ) -> NodePeriod {
        let mut rows: Vec<&LedgerRow> =
            period.rows_in(Span::new(second, second + 1)).map(|(row, _)| row).collect();
        rows.sort_by_key(|row| row.pod_version);
        let mut stretched_rows = Vec::new();
        for pod_rows in rows.chunk_by(|a, b| a.pod_version == b.pod_version) {
            let index = pod_versions.len() as u32;
            pod_versions.push(self.pod_versions[pod_rows[0].pod_version as usize]);
            stretched_rows
                .extend(pod_rows.iter().map(|row| LedgerRow::new(hour, index, row.allocation)));
        }
        let idle_runs = period.idle_runs.iter().filter(|run| run.span.contains(second));
        let problems = period.problems.iter().filter(|problem| problem.span.contains(second));
        NodePeriod {
            span: hour,
            node: period.node.clone(),
            machine: period.machine.clone(),
            supply: period.supply.clone(),
            gpu_count_source: period.gpu_count_source,
            availability: period.availability,
            idle_runs: idle_runs.map(|run| IdleRun { span: hour, ..*run }).collect(),
            problems: problems.map(|problem| moved_to(hour, problem)).collect(),
            pods_without_requests: Vec::new(),
            rows: RowIndex::new(stretched_rows, hour),
        }
    }

    /// The problems of nodes that are left out, which have no node period to carry them.
    fn devices_still_left_out(&self, latest: Timestamp, hour: Span) -> Vec<ProblemOccurrence> {
        let end = match latest {
            // No cluster has a GPU that counts, so only the problems say when the data ends.
            0 => self.problems.iter().map(|occurrence| occurrence.span.end).max().unwrap_or(0),
            _ => latest,
        };
        self.problems
            .iter()
            .filter(|occurrence| occurrence.problem.leaves_out_devices())
            .filter(|occurrence| occurrence.span.end + LAG_MAX >= end)
            .map(|occurrence| moved_to(hour, occurrence))
            .collect()
    }
}

fn moved_to(span: Span, occurrence: &ProblemOccurrence) -> ProblemOccurrence {
    ProblemOccurrence { span, ..occurrence.clone() }
}

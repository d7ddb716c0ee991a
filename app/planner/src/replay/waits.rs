//! Sums up how long pods were pending, in all and by workload.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, thousands};

use super::simulation::PodRun;
use crate::scenario::PlanWorkload;

const WORKLOADS_LISTED_MAX: usize = 50;

/// The waits of all pods, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitSummary {
    /// The number of pods that waited.
    pub pods: usize,
    pub pod_hours: String,
    /// The longest wait, and its workload.
    pub worst: Option<(String, Text)>,
    /// The workloads that waited most, and how many waited at all.
    pub by_workload: (Vec<WorkloadWaits>, usize),
}

/// The waits of one workload's pods, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadWaits {
    pub workload: Text,
    pub pods: usize,
    pub pod_hours: String,
    pub worst: String,
}

/// Workloads are ranked by these fields, in this order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct WaitTotals {
    seconds: u128,
    longest: u32,
    pods: usize,
}

impl WaitSummary {
    /// From each pod's workload and the seconds that it waited.
    pub(crate) fn new(
        waits: impl Iterator<Item = (usize, u32)>,
        workloads: &[PlanWorkload],
    ) -> Self {
        let mut by_workload: BTreeMap<usize, WaitTotals> = BTreeMap::new();
        for (workload, seconds) in waits.filter(|&(_, seconds)| seconds > 0) {
            let totals = by_workload.entry(workload).or_default();
            totals.seconds += u128::from(seconds);
            totals.longest = totals.longest.max(seconds);
            totals.pods += 1;
        }
        let mut ranked = Vec::from_iter(by_workload);
        ranked.sort_by_key(|&(_, totals)| Reverse(totals));
        let listed =
            ranked.iter().take(WORKLOADS_LISTED_MAX).map(|(workload, totals)| WorkloadWaits {
                workload: workloads[*workload].name.clone(),
                pods: totals.pods,
                pod_hours: format_hours(totals.seconds),
                worst: format_wait(totals.longest),
            });
        let worst = ranked.iter().map(|(workload, totals)| (totals.longest, *workload)).max();
        WaitSummary {
            pods: ranked.iter().map(|(_, totals)| totals.pods).sum(),
            pod_hours: format_hours(ranked.iter().map(|(_, totals)| totals.seconds).sum()),
            worst: worst
                .map(|(seconds, index)| (format_wait(seconds), workloads[index].name.clone())),
            by_workload: (listed.collect(), ranked.len()),
        }
    }

    pub(crate) fn of_pods(pods: &[PodRun], workloads: &[PlanWorkload]) -> Self {
        WaitSummary::new(pods.iter().map(|pod| (pod.workload, pod.start - pod.arrival)), workloads)
    }
}

/// To a tenth, rounded up so that no wait shows as none.
fn format_hours(seconds: u128) -> String {
    let tenths = seconds.div_ceil(360);
    format!("{}.{}", thousands(tenths / 10), tenths % 10)
}

fn format_wait(seconds: u32) -> String {
    let minutes = seconds.div_ceil(60);
    if minutes < 60 {
        format!("{minutes} min")
    } else {
        format!("{} h {} min", minutes / 60, minutes % 60)
    }
}

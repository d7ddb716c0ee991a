//! What the efficiency scan adds up: totals by group, workload, node and device.

use slicebook_accounting::ledger::NodePeriod;
use slicebook_model::time::Span;

use super::heatmap::DeviceSeries;
use super::inference_server::ServerMember;
use super::keys::{OrderedMap, WorkloadKey};
use super::sums::{ActivitySums, Mean};
use super::usage_evidence::{DeviceKind, UsageEvidence};

/// The result of scanning some nodes.
#[derive(Default)]
pub struct EfficiencyTotals<'a> {
    /// By the packed values of the query's `group_by`.
    pub groups: OrderedMap<u128, ActivitySums>,
    pub workloads: OrderedMap<WorkloadKey<'a>, WorkloadTotals<'a>>,
    /// Each node is named by its first period in the window.
    pub nodes: Vec<(&'a NodePeriod, ActivitySums)>,
    pub devices: Vec<DeviceSeries<'a>>,
    pub server_members: Vec<ServerMember<'a>>,
}

/// The totals of one workload's pods.
#[derive(Default)]
pub struct WorkloadTotals<'a> {
    pub sums: ActivitySums,
    /// From the start of its first pod to the end of its last.
    lifetime: Option<Span>,
    pod_seconds: f64,
    pub evidence: OrderedMap<DeviceKind<'a>, UsageEvidence>,
    /// GPU utilization on the hourly timeline. Only inference servers have it.
    pub hourly_utilization: Vec<Mean>,
}

impl<'a> WorkloadTotals<'a> {
    pub fn add_pod_time(&mut self, span: Span, pod_seconds: f64) {
        self.lifetime = Some(self.lifetime.map_or(span, |lifetime| lifetime.hull(span)));
        self.pod_seconds += pod_seconds;
    }

    /// Never less than one.
    pub fn mean_replicas(&self) -> f64 {
        match self.lifetime {
            Some(lifetime) => (self.pod_seconds / lifetime.seconds() as f64).max(1.0),
            None => 1.0,
        }
    }

    fn merge(&mut self, other: WorkloadTotals<'a>) {
        self.sums.merge(&other.sums);
        if let Some(lifetime) = other.lifetime {
            self.add_pod_time(lifetime, other.pod_seconds);
        }
        for (kind, evidence) in other.evidence {
            self.evidence.entry(kind).or_default().merge(&evidence);
        }
        let columns = self.hourly_utilization.len().max(other.hourly_utilization.len());
        self.hourly_utilization.resize(columns, Mean::default());
        for (mean, other_mean) in self.hourly_utilization.iter_mut().zip(other.hourly_utilization) {
            mean.merge(other_mean);
        }
    }
}

impl<'a> EfficiencyTotals<'a> {
    /// Adds the totals of the nodes that follow.
    pub fn merged(mut self, later: EfficiencyTotals<'a>) -> EfficiencyTotals<'a> {
        for (group, sums) in later.groups {
            self.groups.entry(group).or_default().merge(&sums);
        }
        for (key, workload) in later.workloads {
            self.workloads.entry(key).or_default().merge(workload);
        }
        self.nodes.extend(later.nodes);
        self.devices.extend(later.devices);
        self.server_members.extend(later.server_members);
        self
    }
}

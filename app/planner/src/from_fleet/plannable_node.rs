//! The real nodes that can be planned, and the devices that their pods are allocated.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::{Allocation, NodeAvailability, NodePeriod};
use slicebook_accounting::price::CostCurve;
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use crate::fit::DeviceSize;
use crate::geometry::GpuGeometry;
use crate::scenario::MILLION;
use crate::validate::GPUS_PER_NODE_MAX;

/// Shares are rounded up, so a whole number of devices can be off by so many of a share's steps.
const ROUNDING_SLACK: u64 = 1000;

/// A period of a node that has a whole number of GPUs of a known NVIDIA model.
#[derive(Clone, Copy)]
pub struct PlannableNode<'a> {
    pub cost_model: &'a CostModel,
    pub period: &'a NodePeriod,
    pub curve: &'a CostCurve,
    pub geometry: &'static GpuGeometry,
    /// The last second of the window in which its cluster was observed.
    pub last_observed: Timestamp,
}

/// The nodes among which a workload moves without leave to change anything.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Home<'a> {
    cluster: &'a Text,
    capacity_type: &'static str,
    model: &'static str,
}

/// The nodes that pass a query's filter.
#[derive(Default)]
pub struct FleetNodes<'a> {
    pub by_home: BTreeMap<Home<'a>, Vec<PlannableNode<'a>>>,
    /// The names of those that cannot be planned.
    pub left_out: BTreeSet<&'a Text>,
}

/// One pod's devices of one size, as replicas of a workload.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodDevices {
    pub pod_version: u32,
    pub span: Span,
    pub size: DeviceSize,
    /// Each replica's share of a shared GPU.
    pub share: Share,
    /// Several MIG instances count as as many replicas.
    pub replicas: u64,
    /// The whole GPUs of its one replica where it has several, and otherwise 0.
    pub whole_gpus: u64,
}

impl PodDevices {
    /// Of one device, in millionths of a GPU.
    pub fn compute(&self, geometry: &GpuGeometry) -> u64 {
        if self.size == DeviceSize::SHARED {
            self.share.0 * MILLION / Share::ONE.0
        } else {
            geometry.compute(self.size)
        }
    }

    pub fn is_of_same_pod(&self, other: &PodDevices) -> bool {
        self.pod_version == other.pod_version && self.span == other.span
    }
}

impl<'a> FleetNodes<'a> {
    pub fn find(query: &ResolvedQuery<'a>, window: Span) -> Result<Self, ReportError> {
        let cost_model = query.model;
        let mut nodes = FleetNodes::default();
        for (period, curve) in query.matching_node_periods(window)? {
            if period.availability == NodeAvailability::Unobserved {
                continue;
            }
            let Some(geometry) = plannable_geometry(period) else {
                nodes.left_out.insert(&period.machine.node);
                continue;
            };
            let coverage = &cost_model.coverage()[&period.machine.cluster];
            let last_span = coverage.iter().rev().find_map(|span| span.overlap(window));
            let last_observed = last_span.unwrap_or(window).end - 1;
            let node = PlannableNode { cost_model, period, curve, geometry, last_observed };
            nodes.by_home.entry(node.home()).or_default().push(node);
        }
        Ok(nodes)
    }

    pub fn plannable(&self) -> Vec<PlannableNode<'a>> {
        self.by_home.values().flatten().copied().collect()
    }
}

fn plannable_geometry(period: &NodePeriod) -> Option<&'static GpuGeometry> {
    let whole_gpus = period.supply.gpus.whole_gpus();
    if period.supply.gpus != Share::from_gpus(whole_gpus) || whole_gpus > GPUS_PER_NODE_MAX {
        return None;
    }
    GpuGeometry::named(period.machine.known_model()?.name)
}

/// The span of the one second that starts at `time`.
pub fn instant(time: Timestamp) -> Span {
    Span::new(time, time + 1)
}

/// Kubernetes quantities are kept in thousandths.
pub fn thousandths_to_mib(thousandths_of_bytes: u64) -> u64 {
    (thousandths_of_bytes / 1000) >> 20
}

pub fn requests_gpus(allocation: &Allocation) -> bool {
    allocation.requested[0] > Share::ZERO
}

impl<'a> PlannableNode<'a> {
    pub fn home(&self) -> Home<'a> {
        let machine = &self.period.machine;
        Home {
            cluster: &machine.cluster,
            capacity_type: machine.capacity_type.name(),
            model: self.geometry.model.name,
        }
    }

    pub fn gpu_count(&self) -> u32 {
        self.period.supply.gpus.whole_gpus() as u32
    }

    /// The size of the devices with this MIG profile, or of those with none.
    pub fn size_of(&self, profile: Option<&Text>) -> Option<DeviceSize> {
        match profile {
            Some(name) => self.geometry.profile_index(name).map(DeviceSize),
            None => Some(DeviceSize::WHOLE),
        }
    }

    /// Whether it offers only whole GPUs and plannable MIG instances, each to one pod.
    pub fn has_exclusive_devices(&self) -> bool {
        let supply = &self.period.supply;
        if supply.scheme.is_some() || supply.offers.values().any(|offer| offer.replicas != 1) {
            return false;
        }
        supply.devices.iter().all(|devices| {
            let max_per_gpu = match self.size_of(devices.profile.as_ref()) {
                Some(size) if size.is_mig() => self.geometry.profiles[size.0].max_per_gpu,
                Some(_) if devices.size == Share::ONE => 1,
                _ => return false,
            };
            devices.count <= u64::from(self.gpu_count() * max_per_gpu)
        })
    }

    /// The size and the number of an allocation's devices. `None` if it is a fraction of one.
    pub fn exclusive_devices(&self, allocation: &Allocation) -> Option<(DeviceSize, u64)> {
        if !self.has_exclusive_devices() {
            return None;
        }
        let profile = self.cost_model.grant(allocation).and_then(|grant| grant.profile.as_ref());
        let mut offered = self.period.supply.devices.iter();
        let per_device = offered.find(|devices| devices.profile.as_ref() == profile)?.size.0.max(1);
        let requested = allocation.requested[0].0 + ROUNDING_SLACK;
        let count = requested / per_device;
        if count == 0 || requested % per_device > 2 * ROUNDING_SLACK {
            return None;
        }
        Some((self.size_of(profile)?, count))
    }

    /// The devices of its pods in a window, in order of pod.
    pub fn pod_devices(&self, window: Span) -> Vec<PodDevices> {
        let mut pod_devices = Vec::new();
        for (row, span) in self.period.rows_in(window) {
            let allocation = self.cost_model.allocation(row);
            if !requests_gpus(allocation) {
                continue;
            }
            let (size, replicas, share) = match self.exclusive_devices(allocation) {
                Some((size, count)) => (size, count, Share::ZERO),
                None => {
                    let charged = allocation.charged[0];
                    let replicas = charged.whole_gpus().max(1);
                    (DeviceSize::SHARED, replicas, charged.scale(1, replicas))
                }
            };
            let pod_version = row.pod_version;
            pod_devices.push(PodDevices {
                pod_version,
                span,
                size,
                share,
                replicas,
                whole_gpus: 0,
            });
        }
        // A DRA claim has a row for each of its devices.
        pod_devices.sort_unstable();
        pod_devices.dedup_by(|later, first| {
            let is_alike = later.is_of_same_pod(first)
                && later.size == first.size
                && later.share == first.share;
            if is_alike {
                first.replicas += later.replicas;
            }
            is_alike
        });
        for devices in &mut pod_devices {
            if devices.size == DeviceSize::WHOLE && devices.replicas > 1 {
                devices.whole_gpus = devices.replicas;
                devices.replicas = 1;
            }
        }
        pod_devices
    }
}

//! Describes a real node in the planner's terms: its type, its price, and the layout of its GPUs.

use rust_decimal::Decimal;
use slicebook_accounting::price::Pricer;
use slicebook_model::time::Timestamp;
use slicebook_model::units::Share;

use super::plannable_node::{PlannableNode, instant, requests_gpus, thousandths_to_mib};
use crate::allocation::SoftwareSharing;
use crate::geometry::{FullLayout, GpuGeometry, ProfileCounts};
use crate::scenario::{Billing, MILLION, MigStrategy, PlanDevice, PlanNode, PlanNodeType};

#[derive(Clone, Copy)]
struct NodePrice {
    hourly: Decimal,
    /// The fraction of it that is for the GPUs.
    gpu_fraction: Decimal,
}

impl PlannableNode<'_> {
    /// Its type at one time, as yet without constraints or a limit.
    pub fn to_node_type(self, time: Timestamp, is_autoscaled: bool) -> PlanNodeType {
        let machine = &self.period.machine;
        let name = machine.pool.as_ref().or(machine.instance_type.as_ref());
        let price = self.price_of_new_node(time);
        let billing = if is_autoscaled {
            Billing::Autoscaled
        } else if machine.listed_instance_type().is_some() {
            Billing::Rented
        } else {
            Billing::Owned
        };
        PlanNodeType {
            name: name.cloned().unwrap_or(self.geometry.model.name.into()),
            geometry: self.geometry,
            gpus: self.gpu_count(),
            cpu_milli: self.left_by_daemon_sets("cpu", time),
            ram_mib: self.left_by_daemon_sets("memory", time).map(thousandths_to_mib),
            hourly: price.map(|price| price.hourly),
            gpu_price_fraction: price
                .map_or(PlanNodeType::DEFAULT_GPU_PRICE_FRACTION, |price| price.gpu_fraction),
            max_nodes: None,
            speed: MILLION,
            billing,
            cluster: Some(machine.cluster.clone()),
            capacity_type: machine.capacity_type,
            karpenter_pool: self.period.node.meta.label("karpenter.sh/nodepool").map(Into::into),
            unmet_constraints: Vec::new(),
        }
    }

    /// A billed hour may be a partial one, or be covered by a commitment that a new node would not
    /// have. So a bill's price counts only where there is no other.
    fn price_of_new_node(&self, time: Timestamp) -> Option<NodePrice> {
        let actual = self.curve.step_at(time).quote.as_ref().ok()?;
        let mut offered = None;
        if actual.is_billed {
            let pricer = Pricer::new(self.cost_model.prices());
            offered = pricer.matching(&self.period.machine).quote(self.period.size(), time).ok();
        }
        let quote = offered.as_ref().unwrap_or(actual);
        let per_gpu = self.cost_model.scale().hourly(quote.rates[0]);
        let gpus_hourly = per_gpu * self.period.supply.gpus.to_decimal();
        let gpu_fraction = match gpus_hourly.checked_div(quote.node_hourly) {
            Some(fraction) => fraction.round_dp(4).normalize().min(Decimal::ONE),
            None => PlanNodeType::DEFAULT_GPU_PRICE_FRACTION,
        };
        Some(NodePrice { hourly: quote.node_hourly.round_dp(6), gpu_fraction })
    }

    /// The allocatable thousandths of a resource, less the requests of DaemonSets without GPUs.
    fn left_by_daemon_sets(&self, resource: &str, time: Timestamp) -> Option<u64> {
        let mut left = *self.period.node.allocatable.get(resource)?;
        for (row, _) in self.period.rows_in(instant(time)) {
            let demand = self.cost_model.pod_demand(row.pod_version);
            if demand.is_on_every_node && self.cost_model.allocation(row).charged[0] == Share::ZERO
            {
                left = left.saturating_sub(demand.requests.effective(resource));
            }
        }
        Some(left)
    }

    /// The node at one time, as yet without a type or pods. If it shares in software, it is pinned.
    pub fn to_plan_node(self, time: Timestamp) -> PlanNode {
        let mut node =
            PlanNode::unpartitioned(self.period.machine.node.clone(), 0, self.gpu_count());
        let is_exclusive = self.has_exclusive_devices() && !self.has_fractional_allocation(time);
        let layouts = if is_exclusive { self.likeliest_layouts() } else { None };
        match layouts {
            Some(gpus) if gpus == node.gpus => {}
            Some(gpus) => {
                let is_single = self.period.supply.profile.is_some();
                node.strategy = if is_single { MigStrategy::Single } else { MigStrategy::Mixed };
                node.gpus = gpus;
            }
            None => {
                node.sharing = Some(self.software_sharing());
                node.is_pinned = true;
                node.gpus.fill(Vec::new());
            }
        }
        node
    }

    fn has_fractional_allocation(&self, time: Timestamp) -> bool {
        self.period.rows_in(instant(time)).map(|(row, _)| self.cost_model.allocation(row)).any(
            |allocation| requests_gpus(allocation) && self.exclusive_devices(allocation).is_none(),
        )
    }

    fn software_sharing(&self) -> SoftwareSharing {
        if self.has_exclusive_devices() {
            return SoftwareSharing::OfGpus("Fractions".into());
        }
        let mode = &self.period.supply.sharing;
        let label = mode.short_label().into();
        if mode.uses_mig() {
            SoftwareSharing::OfMigInstances(label)
        } else {
            SoftwareSharing::OfGpus(label)
        }
    }

    /// Each GPU's devices. Kubernetes says how many instances a node has, but not where they are.
    /// `None` if they do not fit its GPUs.
    fn likeliest_layouts(&self) -> Option<Vec<Vec<PlanDevice>>> {
        let geometry = self.geometry;
        let mut instances = ProfileCounts::default();
        let mut whole_gpus = 0;
        for devices in &self.period.supply.devices {
            let size = self.size_of(devices.profile.as_ref())?;
            let count = if size.is_mig() { &mut instances[size.0] } else { &mut whole_gpus };
            *count += devices.count as u32;
        }
        let mig_gpus = self.gpu_count().checked_sub(whole_gpus)?;
        let mut gpus = vec![vec![PlanDevice::whole()]; whole_gpus as usize];

        let mut per_gpu = instances.map(|count| count / mig_gpus.max(1));
        let are_alike = instances.iter().all(|count| count.is_multiple_of(mig_gpus))
            && geometry.gpus_needed(&per_gpu) == 1;
        if are_alike {
            let layout = geometry.lay_out(per_gpu)[0];
            gpus.extend(vec![take_instances(geometry, layout, &mut per_gpu); mig_gpus as usize]);
        } else {
            for layout in geometry.lay_out(instances) {
                gpus.push(take_instances(geometry, layout, &mut instances));
            }
        }

        if gpus.len() > self.gpu_count() as usize {
            return None;
        }
        let unused_gpu = if geometry.has_mig() { Vec::new() } else { vec![PlanDevice::whole()] };
        gpus.resize(self.gpu_count() as usize, unused_gpu);
        Some(gpus)
    }
}

/// Those of a full layout's instances that are among the `remaining` ones, from which they go.
fn take_instances(
    geometry: &GpuGeometry,
    full: &FullLayout,
    remaining: &mut ProfileCounts,
) -> Vec<PlanDevice> {
    let mut devices = Vec::new();
    for &(profile, start) in &full.layout {
        if remaining[profile] > 0 {
            remaining[profile] -= 1;
            devices.push(PlanDevice::instance(geometry, (profile, start)));
        }
    }
    devices
}

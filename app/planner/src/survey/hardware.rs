//! A real node as a planned one.

use std::sync::Arc;

use super::Ground;
use super::constraints::Standing;
use crate::fit::DeviceSize;
use crate::geometry::ProfileCounts;
use crate::scenario::{
    Billing, MILLION, MigStrategy, NonGpuPods, PlanDevice, PlanFleet, PlanNode, PlanNodeType,
    PlanWorkload,
};
use crate::settle::host_load;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::Allocation;
pub use slicebook_accounting::price::Pricer;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

/// Shares are rounded up, so a whole number of devices can be off by a crumb.
const CRUMB: u64 = 1000;
/// A node is crowded once pods without GPUs take more than one in so many of its CPUs or GiB.
const CROWDED_FROM: u64 = 8;

impl Ground<'_> {
    /// Whether it offers only whole cards and plain MIG instances, each to one pod.
    fn is_plain(&self) -> bool {
        let supply = &self.node_period.supply;
        let is_known = |profile: &Option<slicebook_model::text::Text>, size: Share| {
            profile
                .as_ref()
                .map_or(size == Share::ONE, |name| self.geometry.profile_index(name).is_some())
        };
        supply.scheme.is_none()
            && supply.offers.values().all(|offer| offer.replicas == 1)
            && supply.devices.iter().all(|devices| is_known(&devices.profile, devices.size))
            && supply.devices.iter().all(|devices| {
                let most = devices
                    .profile
                    .as_ref()
                    .and_then(|name| self.geometry.profile_index(name))
                    .map_or(1, |cut| self.geometry.profiles[cut].max_per_gpu);
                devices.count <= supply.gpus.whole_gpus() * u64::from(most)
            })
    }

    /// The size and number of the devices that a hold is. `None` for a part of one.
    pub(super) fn devices_of(
        &self,
        hold: &Allocation,
        cost_model: &CostModel,
    ) -> Option<(DeviceSize, u64)> {
        let profile = cost_model.grant(hold).and_then(|grant| grant.profile.as_ref());
        let each = self
            .node_period
            .supply
            .devices
            .iter()
            .find(|devices| devices.profile.as_ref() == profile)
            .filter(|_| self.is_plain())?
            .size;
        let size = profile.map_or(Some(DeviceSize::WHOLE), |name| {
            self.geometry.profile_index(name).map(DeviceSize)
        })?;
        let count = (hold.requested[0].0 + CRUMB) / each.0.max(1);
        let rest = (hold.requested[0].0 + CRUMB) % each.0.max(1);
        (count > 0 && rest <= 2 * CRUMB).then_some((size, count))
    }
}

pub fn node_type(
    ground: &Ground,
    cost_model: &CostModel,
    time: Timestamp,
    is_autoscaled: bool,
) -> PlanNodeType {
    let node_period = ground.node_period;
    let machine = &ground.node_period.machine;
    let left_by_daemons = |resource: &str| {
        let rows = node_period
            .rows_in(Span::new(time, time + 1))
            .filter(|(row, _)| cost_model.allocation(row).charged[0] == Share::ZERO);
        let demands = rows.map(|(row, _)| cost_model.pod_demand(row.pod_version));
        let taken = demands
            .filter(|demand| demand.is_on_every_node)
            .map(|demand| demand.requests.effective(resource))
            .fold(0, u64::saturating_add);
        node_period.node.allocatable.get(resource).map(|has| has.saturating_sub(taken))
    };
    let quote = ground.curve.step_at(time).quote.as_ref().ok();
    // A billed hour may be a partial one, or be covered by a commitment that a new node would not have.
    let offered = quote.filter(|quote| quote.is_billed).and_then(|_| {
        Pricer::new(cost_model.prices()).matching(machine).quote(node_period.size(), time).ok()
    });
    let quote = offered.as_ref().or(quote);
    let gpu_part = quote.and_then(|quote| {
        (cost_model.scale().hourly(quote.rates[0]) * node_period.supply.gpus.to_decimal())
            .checked_div(quote.node_hourly)
    });
    PlanNodeType {
        name: machine
            .pool
            .as_ref()
            .or(machine.instance_type.as_ref())
            .cloned()
            .unwrap_or(ground.geometry.model.name.into()),
        geometry: ground.geometry,
        gpus: node_period.supply.gpus.whole_gpus() as u32,
        cpu_milli: left_by_daemons("cpu"),
        ram_mib: left_by_daemons("memory").map(|thousandths| (thousandths / 1000) >> 20),
        hourly: quote.map(|quote| quote.node_hourly.round_dp(6)),
        gpu_price_fraction: gpu_part.map_or(PlanNodeType::USUAL_GPU_PART, |part| {
            part.round_dp(4).normalize().min(1.into())
        }),
        max_nodes: None,
        speed: MILLION,
        billing: match (is_autoscaled, machine.listed_instance_type().is_some()) {
            (true, _) => Billing::Autoscaled,
            (_, true) => Billing::Rented,
            _ => Billing::Owned,
        },
        cluster: Some(machine.cluster.clone()),
        capacity_type: machine.capacity_type,
        karpenter_pool: node_period.node.meta.label("karpenter.sh/nodepool").map(Into::into),
        unmet_constraints: Vec::new(),
    }
}

/// Kubernetes says how many instances a node has, but not where, so they are laid out as is most likely.
fn cards(ground: &Ground) -> Option<Vec<Vec<PlanDevice>>> {
    let geometry = ground.geometry;
    let supply = &ground.node_period.supply;
    let mut counts = ProfileCounts::default();
    let mut whole = 0;
    for devices in &supply.devices {
        *devices
            .profile
            .as_ref()
            .map_or(Some(&mut whole), |name| counts.get_mut(geometry.profile_index(name)?))? +=
            devices.count as u32;
    }
    let cut = (supply.gpus.whole_gpus() as u32).checked_sub(whole)?;
    let alike = counts.map(|count| count / cut.max(1));
    let layouts = if counts.iter().all(|count| count.is_multiple_of(cut))
        && geometry.gpus_needed(&alike) == 1
    {
        vec![(geometry.lay_out(alike)[0], Some(alike)); cut as usize]
    } else {
        geometry.lay_out(counts).into_iter().map(|layout| (layout, None)).collect()
    };
    let mut cards = vec![vec![PlanDevice::whole()]; whole as usize];
    for ((_, layout), mut own) in layouts {
        let left = own.as_mut().unwrap_or(&mut counts);
        let real = layout
            .iter()
            .filter(|(cut, _)| left[*cut].checked_sub(1).map(|rest| left[*cut] = rest).is_some());
        cards.push(real.map(|&placement| PlanDevice::instance(geometry, placement)).collect());
    }
    let uncut = (supply.gpus.whole_gpus() as usize).checked_sub(cards.len())?;
    cards.extend(vec![
        if geometry.profiles.is_empty() {
            vec![PlanDevice::whole()]
        } else {
            Vec::new()
        };
        uncut
    ]);
    Some(cards)
}

pub fn node(ground: &Ground, cost_model: &CostModel, time: Timestamp) -> PlanNode {
    let node_period = ground.node_period;
    let supply = &ground.node_period.supply;
    let mut node = PlanNode::unpartitioned(
        node_period.machine.node.clone(),
        0,
        supply.gpus.whole_gpus() as u32,
    );
    let mut holds = node_period
        .rows_in(Span::new(time, time + 1))
        .map(|(row, _)| cost_model.allocation(row))
        .filter(|hold| hold.requested[0] > Share::ZERO);
    let is_plain =
        ground.is_plain() && holds.all(|hold| ground.devices_of(hold, cost_model).is_some());
    match is_plain.then(|| cards(ground)).flatten() {
        Some(cards) if cards == node.gpus => {}
        Some(cards) => {
            (node.gpus, node.strategy) = (
                cards,
                if supply.profile.is_some() { MigStrategy::Single } else { MigStrategy::Mixed },
            )
        }
        None => {
            let mode = if ground.is_plain() {
                "Fractions"
            } else {
                supply.mode.trim_start_matches("Whole GPUs, ")
            };
            node.sharing = Some(mode.into());
            node.is_pinned = true;
            node.gpus.iter_mut().for_each(Vec::clear);
        }
    }
    node
}

/// Gives a node and its type what the scheduler would hold against them.
pub fn respect(standing: Standing, kind: &mut PlanNodeType, node: &mut PlanNode) {
    let Standing { refuses, is_cordoned, is_tied, is_exception, is_named, others } = standing;
    // A rented node can be swapped for a new one. An owned one that is closed or crowded has to stay as it is.
    let [cpu, ram] = kind.room_beside(NonGpuPods::default());
    let is_crowded = others.cpu_milli > cpu / CROWDED_FROM || others.ram_mib > ram / CROWDED_FROM;
    node.is_irreplaceable =
        is_tied || is_exception || (kind.billing == Billing::Owned && (is_cordoned || is_crowded));
    node.is_pinned |= node.is_irreplaceable;
    node.is_cordoned = is_cordoned || is_exception;
    node.non_gpu_pods = others;
    // No more can be had of a type that meets a constraint only by its name, or only seems to.
    kind.unmet_constraints = refuses;
    kind.max_nodes = (is_exception || is_named).then_some(0);
}

/// Any new layout of an owned type leaves room for the other pods of each of its nodes. Pins those that need that room today.
pub fn pin_full_nodes(fleet: &mut PlanFleet, workloads: &[PlanWorkload]) {
    let mut rooms = vec![[u64::MAX; 2]; fleet.types.len()];
    for node in fleet
        .nodes
        .iter()
        .filter(|node| !node.is_pinned && fleet.types[node.type_index].billing == Billing::Owned)
    {
        let own = fleet.types[node.type_index].room_beside(node.non_gpu_pods);
        rooms[node.type_index] =
            std::array::from_fn(|place| own[place].min(rooms[node.type_index][place]));
    }
    for node in &mut fleet.nodes {
        let [cpu, ram] = host_load(node, &fleet.types[node.type_index], workloads);
        let room = rooms[node.type_index];
        if cpu > room[0] || ram > room[1] {
            let node = Arc::make_mut(node);
            node.is_pinned = true;
            node.is_irreplaceable = true;
        }
    }
}

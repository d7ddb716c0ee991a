//! A real node as a planned one.

use std::sync::Arc;

use super::Ground;
use super::constraints::Standing;
use crate::fit::Size;
use crate::geometry::Counts;
use crate::scenario::{Billing, Device, Fleet, MILLION, Node, NodeType, Others, Strategy, Workload};
use crate::settle::host_load;
use slicebook_accounting::books::Books;
use slicebook_accounting::ledger::Hold;
pub use slicebook_accounting::price::Pricer;
use slicebook_model::time::{Second, Span};
use slicebook_model::units::Share;

/// Shares are rounded up, so a whole number of devices can be off by a crumb.
const CRUMB: u64 = 1000;
/// A node is crowded once pods without GPUs take more than one in so many of its CPUs or GiB.
const CROWDED_FROM: u64 = 8;

impl Ground<'_> {
    /// Whether it offers only whole cards and plain MIG instances, each to one pod.
    fn is_plain(&self) -> bool {
        let supply = &self.site.supply;
        let is_known = |profile: &Option<slicebook_model::text::Text>, size: Share| {
            profile.as_ref().map_or(size == Share::ONE, |name| self.geometry.cut(name).is_some())
        };
        supply.scheme.is_none()
            && supply.offers.values().all(|offer| offer.replicas == 1)
            && supply.devices.iter().all(|devices| is_known(&devices.profile, devices.size))
            && supply.devices.iter().all(|devices| {
                let most = devices
                    .profile
                    .as_ref()
                    .and_then(|name| self.geometry.cut(name))
                    .map_or(1, |cut| self.geometry.cuts[cut].most);
                devices.count <= supply.cards.whole_cards() * u64::from(most)
            })
    }

    /// The size and number of the devices that a hold is. `None` for a part of one.
    pub(super) fn devices_of(&self, hold: &Hold, books: &Books) -> Option<(Size, u64)> {
        let profile = books.grant(hold).and_then(|grant| grant.profile.as_ref());
        let each = self
            .site
            .supply
            .devices
            .iter()
            .find(|devices| devices.profile.as_ref() == profile)
            .filter(|_| self.is_plain())?
            .size;
        let size = profile.map_or(Some(Size::WHOLE), |name| self.geometry.cut(name).map(Size))?;
        let (count, rest) = ((hold.asked[0].0 + CRUMB) / each.0.max(1), (hold.asked[0].0 + CRUMB) % each.0.max(1));
        (count > 0 && rest <= 2 * CRUMB).then_some((size, count))
    }
}

pub fn node_type(ground: &Ground, books: &Books, time: Second, is_autoscaled: bool) -> NodeType {
    let (site, machine) = (ground.site, &ground.site.machine);
    let left_by_daemons = |resource: &str| {
        let rows =
            site.rows_in(Span::new(time, time + 1)).filter(|(row, _)| books.allocation(row).shares[0] == Share::ZERO);
        let demands = rows.map(|(row, _)| books.pod_demand(row.holder));
        let taken = demands
            .filter(|demand| demand.is_on_every_node)
            .map(|demand| demand.requests.effective(resource))
            .fold(0, u64::saturating_add);
        site.node.allocatable.get(resource).map(|has| has.saturating_sub(taken))
    };
    let quote = ground.curve.step_at(time).quote.as_ref().ok();
    // A billed hour may be a partial one, or be covered by a commitment that a new node would not have.
    let offered = quote
        .filter(|quote| quote.is_billed)
        .and_then(|_| Pricer::new(books.prices()).matching(machine).quote(site.size(), time).ok());
    let quote = offered.as_ref().or(quote);
    let gpu_part = quote.and_then(|quote| {
        (books.scale().hourly(quote.rates[0]) * site.supply.cards.to_decimal()).checked_div(quote.node_hourly)
    });
    NodeType {
        name: machine
            .pool
            .as_ref()
            .or(machine.instance_type.as_ref())
            .cloned()
            .unwrap_or(ground.geometry.model.name.into()),
        model: ground.geometry,
        gpus: site.supply.cards.whole_cards() as u32,
        cpu_milli: left_by_daemons("cpu"),
        ram_mib: left_by_daemons("memory").map(|thousandths| (thousandths / 1000) >> 20),
        hourly: quote.map(|quote| quote.node_hourly.round_dp(6)),
        gpu_part: gpu_part.map_or(NodeType::USUAL_GPU_PART, |part| part.round_dp(4).normalize().min(1.into())),
        max_nodes: None,
        speed: MILLION,
        billing: match (is_autoscaled, machine.listed().is_some()) {
            (true, _) => Billing::Autoscaled,
            (_, true) => Billing::Rented,
            _ => Billing::Owned,
        },
        cluster: Some(machine.cluster.clone()),
        capacity_type: machine.capacity_type,
        karpenter_pool: site.node.meta.label("karpenter.sh/nodepool").map(Into::into),
        refuses: Vec::new(),
    }
}

/// Kubernetes says how many instances a node has, but not where, so they are laid out as is most likely.
fn cards(ground: &Ground) -> Option<Vec<Vec<Device>>> {
    let (geometry, supply) = (ground.geometry, &ground.site.supply);
    let (mut counts, mut whole) = (Counts::default(), 0);
    for devices in &supply.devices {
        *devices.profile.as_ref().map_or(Some(&mut whole), |name| counts.get_mut(geometry.cut(name)?))? +=
            devices.count as u32;
    }
    let cut = (supply.cards.whole_cards() as u32).checked_sub(whole)?;
    let alike = counts.map(|count| count / cut.max(1));
    let layouts = match counts.iter().all(|count| count.is_multiple_of(cut)) && geometry.cards_for(&alike) == 1 {
        true => vec![(geometry.lay_out(alike)[0], Some(alike)); cut as usize],
        false => geometry.lay_out(counts).into_iter().map(|layout| (layout, None)).collect(),
    };
    let mut cards = vec![vec![Device::whole()]; whole as usize];
    for ((_, layout), mut own) in layouts {
        let left = own.as_mut().unwrap_or(&mut counts);
        let real = layout.iter().filter(|(cut, _)| left[*cut].checked_sub(1).map(|rest| left[*cut] = rest).is_some());
        cards.push(real.map(|&placement| Device::instance(geometry, placement)).collect());
    }
    let uncut = (supply.cards.whole_cards() as usize).checked_sub(cards.len())?;
    cards.extend(vec![if geometry.cuts.is_empty() { vec![Device::whole()] } else { Vec::new() }; uncut]);
    Some(cards)
}

pub fn node(ground: &Ground, books: &Books, time: Second) -> Node {
    let (site, supply) = (ground.site, &ground.site.supply);
    let mut node = Node::uncut(site.machine.node.clone(), 0, supply.cards.whole_cards() as u32);
    let mut holds = site
        .rows_in(Span::new(time, time + 1))
        .map(|(row, _)| books.allocation(row))
        .filter(|hold| hold.asked[0] > Share::ZERO);
    let is_plain = ground.is_plain() && holds.all(|hold| ground.devices_of(hold, books).is_some());
    match is_plain.then(|| cards(ground)).flatten() {
        Some(cards) if cards == node.cards => {}
        Some(cards) => {
            (node.cards, node.strategy) =
                (cards, if supply.profile.is_some() { Strategy::Single } else { Strategy::Mixed })
        }
        None => {
            let mode = if ground.is_plain() { "Fractions" } else { supply.mode.trim_start_matches("Whole GPUs, ") };
            (node.sharing, node.is_pinned) = (Some(mode.into()), true);
            node.cards.iter_mut().for_each(Vec::clear);
        }
    }
    node
}

/// Gives a node and its type what the scheduler would hold against them.
pub fn respect(standing: Standing, kind: &mut NodeType, node: &mut Node) {
    let Standing { refuses, is_cordoned, is_tied, is_exception, is_named, others } = standing;
    // A rented node can be swapped for a new one. An owned one that is closed or crowded has to stay as it is.
    let [cpu, ram] = kind.room_beside(Others::default());
    let is_crowded = others.cpu_milli > cpu / CROWDED_FROM || others.ram_mib > ram / CROWDED_FROM;
    node.is_tied = is_tied || is_exception || (kind.billing == Billing::Owned && (is_cordoned || is_crowded));
    node.is_pinned |= node.is_tied;
    (node.is_cordoned, node.others) = (is_cordoned || is_exception, others);
    // No more can be had of a type that meets a constraint only by its name, or only seems to.
    (kind.refuses, kind.max_nodes) = (refuses, (is_exception || is_named).then_some(0));
}

/// Any new layout of an owned type leaves room for the other pods of each of its nodes. Pins those that need that room today.
pub fn pin_full_nodes(fleet: &mut Fleet, workloads: &[Workload]) {
    let mut rooms = vec![[u64::MAX; 2]; fleet.types.len()];
    for node in fleet.nodes.iter().filter(|node| !node.is_pinned && fleet.types[node.kind].billing == Billing::Owned) {
        let own = fleet.types[node.kind].room_beside(node.others);
        rooms[node.kind] = std::array::from_fn(|place| own[place].min(rooms[node.kind][place]));
    }
    for node in &mut fleet.nodes {
        let ([cpu, ram], room) = (host_load(node, &fleet.types[node.kind], workloads), rooms[node.kind]);
        if cpu > room[0] || ram > room[1] {
            let node = Arc::make_mut(node);
            (node.is_pinned, node.is_tied) = (true, true);
        }
    }
}

//! Changes that people make to a plan by hand.

use std::sync::Arc;

use super::cells::{Reader, RowCells};
use super::check::DEVICES_MAX;
use super::scenario::{
    AllowedMoves, Assumptions, MigStrategy, PlanDevice, PlanNode, PlanNodeType, PlanWorkload,
    ScalingSchedule, Scenario,
};
use super::settle::settle;
use super::{GpuGeometry, MigLayout, PlanError};
use slicebook_accounting::sheet::NumberFormat;
use slicebook_model::text::{Text, thousands};

#[derive(Clone, Debug)]
pub enum PlanEdit {
    Gpu {
        node: usize,
        gpu: usize,
        edit: GpuEdit,
    },
    /// Cuts other cards as this one is.
    CopyLayout {
        node: usize,
        gpu: usize,
        target: CopyTarget,
    },
    /// Each is cut like the type's last node.
    SetNodeCount {
        type_index: usize,
        count: usize,
    },
    RemoveNode(usize),
    ChangeNodeType {
        node: usize,
        type_index: usize,
    },
    SetStrategy {
        node: usize,
        strategy: MigStrategy,
    },
    Pin {
        node: usize,
        is_pinned: bool,
    },
    /// Without a place it adds one.
    SetType(Option<usize>, RowCells),
    SetWorkload(Option<usize>, RowCells),
    RemoveWorkload(usize),
    SetAllowedMoves(AllowedMoves),
    SetAssumptions(Assumptions),
    SetSchedule(ScalingSchedule),
    ReplaceNodes(Vec<Arc<PlanNode>>),
}

#[derive(Clone, Debug)]
pub enum GpuEdit {
    Add {
        profile: usize,
        start: u32,
    },
    Remove {
        start: u32,
    },
    Move {
        from: u32,
        to: u32,
    },
    /// `None` turns MIG off.
    Set(Option<MigLayout>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyTarget {
    Node,
    Pool,
    /// Not this card alone but all the node's, each to its place in the pool's other nodes.
    NodeToPool,
}

fn edit_card(
    card: &mut Vec<PlanDevice>,
    geometry: &GpuGeometry,
    edit: GpuEdit,
) -> Result<(), PlanError> {
    let (cut, start, workload) = match edit {
        GpuEdit::Set(layout) => {
            let instances = |layout: MigLayout| {
                layout
                    .into_iter()
                    .map(|placement| PlanDevice::instance(geometry, placement))
                    .collect()
            };
            *card = layout.map_or(vec![PlanDevice::whole()], instances);
            return Ok(());
        }
        GpuEdit::Remove { start } => {
            card.retain(|device| device.start != start);
            return Ok(());
        }
        GpuEdit::Add { profile: cut, start } => (cut, start, None),
        GpuEdit::Move { from, to } => {
            let moved =
                card.iter().position(|device| device.start == from).map(|place| card.remove(place));
            let moved = moved.and_then(|device| {
                Some((geometry.profile_index(&device.profile)?, to, device.workload))
            });
            moved.ok_or_else(|| PlanError("only a MIG instance can be moved.".into()))?
        }
    };
    card.retain(|device| geometry.profile_index(&device.profile).is_some());
    geometry.placement_conflict(card, cut, start).map_or(Ok(()), |cause| Err(PlanError(cause)))?;
    card.insert(
        card.partition_point(|device| device.start < start),
        PlanDevice { workload, ..PlanDevice::instance(geometry, (cut, start)) },
    );
    Ok(())
}

impl PlanNode {
    fn without_pods(cards: &[Vec<PlanDevice>]) -> Vec<Vec<PlanDevice>> {
        cards
            .iter()
            .map(|card| {
                card.iter().map(|device| PlanDevice { workload: None, ..device.clone() }).collect()
            })
            .collect()
    }

    /// Gives it the strategy that its cards need: single stays while they are all alike.
    fn fit_strategy(&mut self, geometry: &GpuGeometry) {
        let first = self.devices().next().map(|device| &device.profile);
        let is_whole = |card: &Vec<PlanDevice>| {
            card.len() == 1 && geometry.profile_index(&card[0].profile).is_none()
        };
        let is_uniform =
            self.gpus.iter().all(|card| !card.is_empty() && card.len() == self.gpus[0].len())
                && self.devices().all(|device| Some(&device.profile) == first);
        self.strategy = match self.strategy {
            _ if self.gpus.iter().all(is_whole) => MigStrategy::None,
            MigStrategy::Single if is_uniform => MigStrategy::Single,
            _ => MigStrategy::Mixed,
        };
    }
}

impl Scenario {
    /// This scenario after an edit, with its workloads seated anew.
    pub fn edited(&self, edit: PlanEdit) -> Result<Scenario, PlanError> {
        let mut scenario = self.clone();
        scenario.apply(edit)?;
        scenario.check_size()?;
        Ok(scenario.with_replicas_placed())
    }

    pub fn with_replicas_placed(mut self) -> Scenario {
        self.follow_todays_nodes();
        settle(&mut self.plan, &self.workloads, self.allowed_moves);
        self.autoscale_plan();
        self
    }

    /// A cordon and the pods without GPUs stay with a real node, however the plan has come to use it.
    fn follow_todays_nodes(&mut self) {
        let marked =
            self.today.nodes.iter().filter(|node| node.is_cordoned || node.non_gpu_pods.pods > 0);
        let marked: foldhash::HashMap<_, _> =
            marked.map(|node| ((node.type_index, &node.name), node)).collect();
        for node in &mut self.plan.nodes {
            let Some(real) = marked
                .get(&(node.type_index, &node.name.clone()))
                .map(|real| (real.is_cordoned, real.non_gpu_pods))
            else {
                continue;
            };
            if (node.is_cordoned, node.non_gpu_pods) != real {
                let node = Arc::make_mut(node);
                (node.is_cordoned, node.non_gpu_pods) = real;
            }
        }
    }

    /// Gives MIG's overhead to the workloads that were measured on whole cards.
    pub(super) fn charge_mig_overhead(&mut self) {
        let workloads = Arc::make_mut(&mut self.workloads).iter_mut();
        let measured = workloads.filter(|workload| workload.is_measured_on_whole_cards());
        for workload in measured {
            workload.mig_overhead = self.assumptions.mig_overhead;
        }
    }

    fn unpinned(
        &mut self,
        node: usize,
    ) -> Result<(&mut PlanNode, &'static GpuGeometry), PlanError> {
        if self.plan.nodes[node].is_pinned {
            return Err(PlanError(format!(
                "{} is pinned. Unpin it to change it.",
                self.plan.nodes[node].name
            )));
        }
        let node = Arc::make_mut(&mut self.plan.nodes[node]);
        let kind = &self.plan.types[node.type_index];
        if node.sharing.is_some() {
            *node = PlanNode::unpartitioned(node.name.clone(), node.type_index, kind.gpus);
        }
        Ok((node, kind.geometry))
    }

    fn apply(&mut self, edit: PlanEdit) -> Result<(), PlanError> {
        match edit {
            PlanEdit::Gpu { node, gpu: card, edit } => {
                let (node, geometry) = self.unpinned(node)?;
                edit_card(&mut node.gpus[card], geometry, edit)?;
                node.fit_strategy(geometry);
            }
            PlanEdit::CopyLayout { node, gpu: card, target: reach } => {
                self.spread(node, card, reach)?
            }
            PlanEdit::SetNodeCount { type_index: kind, count } => {
                self.set_node_count(kind, count)?
            }
            PlanEdit::RemoveNode(node) => {
                self.unpinned(node)?;
                self.plan.nodes.remove(node);
            }
            PlanEdit::ChangeNodeType { node, type_index: kind } => {
                self.unpinned(node)?;
                self.plan.nodes.remove(node);
                let name = self.unused_names(kind).next().unwrap_or_default();
                self.plan.nodes.insert(
                    node,
                    PlanNode::unpartitioned(name, kind, self.plan.types[kind].gpus).into(),
                );
            }
            PlanEdit::SetStrategy { node, strategy } => self.restrategise(node, strategy)?,
            PlanEdit::Pin { node, is_pinned } => {
                Arc::make_mut(&mut self.plan.nodes[node]).is_pinned = is_pinned
            }
            PlanEdit::SetType(place, cells) => {
                let kind = Reader { cells: &cells, habits: NumberFormat::OF_FORMS }.node_type()?;
                match place {
                    Some(place) => self.set_type(place, kind),
                    None => self.add_type(kind)?,
                }
            }
            PlanEdit::SetWorkload(place, cells) => {
                let workload =
                    Reader { cells: &cells, habits: NumberFormat::OF_FORMS }.workload()?;
                let removed = self
                    .workloads
                    .iter()
                    .position(|other| other.is_removed && other.name == workload.name);
                let place = place.or(removed);
                if self
                    .workloads
                    .iter()
                    .zip(0..)
                    .any(|(other, own)| other.name == workload.name && Some(own) != place)
                {
                    return Err(PlanError("another workload has this name.".into()));
                }
                match place {
                    Some(place) => self.set_workload(place, workload),
                    None => Arc::make_mut(&mut self.workloads).push(workload),
                }
            }
            PlanEdit::RemoveWorkload(place) => self.remove_workload(place),
            PlanEdit::SetAllowedMoves(allow) => self.allowed_moves = allow,
            PlanEdit::SetAssumptions(assumptions) => {
                self.assumptions = assumptions.checked().map_err(PlanError)?;
                self.charge_mig_overhead();
            }
            PlanEdit::SetSchedule(schedule) => self.schedule = schedule.checked()?,
            PlanEdit::ReplaceNodes(nodes) => self.plan.nodes = nodes,
        }
        Ok(())
    }

    fn spread(&mut self, from: usize, card: usize, reach: CopyTarget) -> Result<(), PlanError> {
        let source = self.unpinned(from)?.0.clone();
        let layouts = PlanNode::without_pods(&source.gpus);
        for index in 0..self.plan.nodes.len() {
            let other = &self.plan.nodes[index];
            if index == from
                || (reach != CopyTarget::Node
                    && other.type_index == source.type_index
                    && !other.is_pinned)
            {
                let (node, geometry) = self.unpinned(index)?;
                for (place, own) in node.gpus.iter_mut().enumerate() {
                    let layout =
                        &layouts[if reach == CopyTarget::NodeToPool { place } else { card }];
                    if PlanNode::without_pods(std::slice::from_ref(own))[0] != *layout {
                        own.clone_from(layout);
                    }
                }
                node.fit_strategy(geometry);
            }
        }
        Ok(())
    }

    fn set_node_count(&mut self, kind: usize, count: usize) -> Result<(), PlanError> {
        let gpus = self.plan.types[kind].gpus;
        let mut own: Vec<usize> = (0..self.plan.nodes.len())
            .filter(|&node| self.plan.nodes[node].type_index == kind)
            .collect();
        if let Some(surplus) = own.len().checked_sub(count) {
            own.retain(|&node| !self.plan.nodes[node].is_pinned);
            own.sort_by_key(|&node| {
                (
                    self.plan.nodes[node].devices().filter_map(|device| device.workload).count(),
                    !node,
                )
            });
            let gone = own.get_mut(..surplus).ok_or_else(|| {
                PlanError("more of its nodes are pinned. Unpin some first.".into())
            })?;
            gone.sort_unstable();
            gone.iter().rev().for_each(|&node| _ = self.plan.nodes.remove(node));
            return Ok(());
        }
        let present: usize = self.plan.nodes.iter().map(|node| node.gpus.len()).sum();
        if (count - own.len()).saturating_mul(gpus as usize).saturating_add(present)
            > DEVICES_MAX as usize
        {
            return Err(PlanError(format!(
                "a plan can have at most {} GPUs.",
                thousands(DEVICES_MAX.into())
            )));
        }
        let like =
            own.last().map(|&node| &self.plan.nodes[node]).filter(|node| node.sharing.is_none());
        let blank = PlanNode::unpartitioned(Text::default(), kind, gpus);
        let like = like.map_or(blank.clone(), |like| PlanNode {
            gpus: PlanNode::without_pods(&like.gpus),
            strategy: like.strategy,
            ..blank
        });
        let new: Vec<_> = self
            .unused_names(kind)
            .take(count - own.len())
            .map(|name| Arc::new(PlanNode { name, ..like.clone() }))
            .collect();
        let place = own.last().map_or(self.plan.nodes.len(), |last| last + 1);
        self.plan.nodes.splice(place..place, new);
        Ok(())
    }

    /// Single takes the profile that the node has most of, or else the smallest.
    fn restrategise(&mut self, node: usize, strategy: MigStrategy) -> Result<(), PlanError> {
        let (node, geometry) = self.unpinned(node)?;
        let count = |cut: &usize| {
            (
                node.devices()
                    .filter(|device| geometry.profile_index(&device.profile) == Some(*cut))
                    .count(),
                !cut,
            )
        };
        let layout = match (strategy, (0..geometry.profiles.len()).max_by_key(count)) {
            (MigStrategy::None, _) => Some(None),
            (_, None) => return Err(PlanError(format!("the {} has no MIG.", geometry.model.name))),
            (MigStrategy::Single, Some(cut)) => Some(Some(geometry.uniform_layout(cut))),
            (MigStrategy::Mixed, _) => None,
        };
        if let Some(layout) = layout {
            node.gpus
                .iter_mut()
                .try_for_each(|card| edit_card(card, geometry, GpuEdit::Set(layout.clone())))?;
        }
        node.strategy = strategy;
        Ok(())
    }

    /// A node is in one cluster, so a type that names none is added to each.
    pub(super) fn add_type(&mut self, kind: PlanNodeType) -> Result<(), PlanError> {
        let mut clusters: Vec<Option<Text>> =
            self.plan.types.iter().filter_map(|other| Some(Some(other.cluster.clone()?))).collect();
        clusters.sort();
        clusters.dedup();
        if kind.cluster.is_some() || clusters.is_empty() {
            clusters = vec![kind.cluster.clone()];
        }
        if clusters.len() > 1 && kind.max_nodes.is_some() {
            return Err(PlanError(
                "there are several clusters, so a type with max_nodes must name its cluster."
                    .into(),
            ));
        }
        if self
            .plan
            .types
            .iter()
            .any(|other| other.name == kind.name && clusters.contains(&other.cluster))
        {
            return Err(PlanError("another node type has this name.".into()));
        }
        self.plan
            .types
            .extend(clusters.into_iter().map(|cluster| PlanNodeType { cluster, ..kind.clone() }));
        Ok(())
    }

    pub(super) fn set_type(&mut self, place: usize, new: PlanNodeType) {
        let old = &self.plan.types[place];
        let karpenter_pool = old.karpenter_pool.clone();
        let refuses = old.unmet_constraints.clone();
        let new = PlanNodeType {
            gpu_price_fraction: old.gpu_price_fraction,
            karpenter_pool,
            unmet_constraints: refuses,
            ..new
        };
        for node in self.plan.nodes.iter_mut().filter(|node| {
            node.type_index == place && (old.geometry, old.gpus) != (new.geometry, new.gpus)
        }) {
            *node = PlanNode::unpartitioned(node.name.clone(), place, new.gpus).into();
        }
        // How a type is billed, and a price that was missing, are facts about today too. The rest is a what-if.
        if self
            .today
            .types
            .get(place)
            .is_some_and(|then| then.billing != new.billing || then.hourly.is_none())
        {
            let today = Arc::make_mut(&mut self.today);
            (today.types[place].billing, today.types[place].hourly) =
                (new.billing, today.types[place].hourly.or(new.hourly));
            self.autoscale_today();
        }
        self.plan.types[place] = new;
    }

    pub(super) fn set_workload(&mut self, place: usize, new: PlanWorkload) {
        let old = &mut Arc::make_mut(&mut self.workloads)[place];
        let needs_the_same = (old.gpu_mib, old.compute, old.whole_gpus)
            == (new.gpu_mib, new.compute, new.whole_gpus);
        let colour = old.colour.filter(|_| old.team == new.team);
        *old = PlanWorkload {
            is_unmeasured: old.is_unmeasured && needs_the_same,
            evidence: old.evidence.take().filter(|_| needs_the_same),
            mig_overhead: if needs_the_same { old.mig_overhead } else { 0 },
            constraints: old.constraints,
            is_removed: false,
            colour,
            allocation: old.allocation.take(),
            allocated_gpus: old.allocated_gpus,
            throughput: std::mem::take(&mut old.throughput),
            ..new
        };
    }

    /// One from a cluster is still part of today, so it is only marked.
    fn remove_workload(&mut self, place: usize) {
        let workloads = Arc::make_mut(&mut self.workloads);
        if workloads[place..].iter().any(|workload| workload.allocation.is_some()) {
            workloads[place].replicas = 0;
            workloads[place].rate = None;
            workloads[place].is_removed = true;
            return;
        }
        workloads.remove(place);
        for device in self
            .plan
            .nodes
            .iter_mut()
            .flat_map(|node| Arc::make_mut(node).gpus.iter_mut().flatten())
        {
            device.workload = device
                .workload
                .filter(|&own| own != place)
                .map(|own| own - usize::from(own > place));
        }
    }
}

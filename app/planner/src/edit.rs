//! The changes that people make to a plan by hand.

use std::cmp::Reverse;
use std::sync::Arc;

use slicebook_model::text::Text;

use crate::cells::{RowCells, RowReader};
use crate::error::PlanError;
use crate::geometry::{GpuGeometry, MigLayout};
use crate::placement::place_replicas;
use crate::scenario::{
    AllowedMoves, Assumptions, MigStrategy, PlanDevice, PlanNode, PlanNodeType, PlanWorkload,
    ScalingSchedule, Scenario, is_same_gpu_layout,
};
use crate::validate::{DEVICES_MAX, require_at_most};

/// One change to a scenario. Nodes, GPUs, types and workloads are given by their index.
#[derive(Clone, Debug)]
pub enum PlanEdit {
    Gpu {
        node: usize,
        gpu: usize,
        edit: GpuEdit,
    },
    /// Gives other GPUs this one's layout.
    CopyLayout {
        node: usize,
        gpu: usize,
        target: CopyTarget,
    },
    /// New nodes get the layout of the type's last node.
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
    /// Replaces a node type or, without an index, adds one.
    SetType(Option<usize>, RowCells),
    /// Replaces a workload or, without an index, adds one.
    SetWorkload(Option<usize>, RowCells),
    RemoveWorkload(usize),
    SetAllowedMoves(AllowedMoves),
    SetAssumptions(Assumptions),
    SetSchedule(ScalingSchedule),
    /// Takes over the nodes of a solved plan.
    ReplaceNodes(Vec<Arc<PlanNode>>),
}

/// A change to one GPU's MIG instances, which are identified by their start.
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
    /// Replaces the layout. `None` turns MIG off.
    Set(Option<MigLayout>),
}

/// The GPUs to which a layout is copied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CopyTarget {
    /// Every GPU of the same node.
    Node,
    /// Every GPU of the unpinned nodes of the same type.
    Pool,
    /// Each GPU of the node is copied to the same position in the other nodes of the pool.
    NodeToPool,
}

impl Scenario {
    /// This scenario after an edit, with its replicas placed again.
    pub fn edited(&self, edit: PlanEdit) -> Result<Scenario, PlanError> {
        let mut scenario = self.clone();
        scenario.apply(edit)?;
        scenario.validate_size()?;
        Ok(scenario.with_replicas_placed())
    }

    /// Brings everything up to date that follows from the plan's nodes and workloads: which replica
    /// has which device, and the hours in which autoscaled nodes are off.
    pub fn with_replicas_placed(mut self) -> Scenario {
        self.copy_state_of_todays_nodes();
        place_replicas(&mut self.plan, &self.workloads, self.allowed_moves);
        self.update_plan_hours_off();
        self
    }

    /// A real node keeps its cordon and its pods without GPUs, however the plan came to use it.
    fn copy_state_of_todays_nodes(&mut self) {
        let todays_nodes: foldhash::HashMap<_, &PlanNode> = self
            .today
            .nodes
            .iter()
            .filter(|node| node.is_cordoned || node.non_gpu_pods.pods > 0)
            .map(|node| ((node.type_index, &node.name), &**node))
            .collect();
        for node in &mut self.plan.nodes {
            let name = node.name.clone();
            let Some(today) = todays_nodes.get(&(node.type_index, &name)) else { continue };
            if node.is_cordoned != today.is_cordoned || node.non_gpu_pods != today.non_gpu_pods {
                let node = Arc::make_mut(node);
                node.is_cordoned = today.is_cordoned;
                node.non_gpu_pods = today.non_gpu_pods;
            }
        }
    }

    fn apply(&mut self, edit: PlanEdit) -> Result<(), PlanError> {
        match edit {
            PlanEdit::Gpu { node, gpu, edit } => {
                let (node, geometry) = self.editable_node(node)?;
                edit_gpu(&mut node.gpus[gpu], geometry, edit)?;
                update_strategy(node, geometry);
            }
            PlanEdit::CopyLayout { node, gpu, target } => self.copy_layout(node, gpu, target)?,
            PlanEdit::SetNodeCount { type_index, count } => {
                self.set_node_count(type_index, count)?
            }
            PlanEdit::RemoveNode(node) => self.remove_node(node)?,
            PlanEdit::ChangeNodeType { node, type_index } => {
                self.remove_node(node)?;
                let name = self.unused_node_names(type_index).next().unwrap_or_default();
                let new =
                    PlanNode::unpartitioned(name, type_index, self.plan.types[type_index].gpus);
                self.plan.nodes.insert(node, new.into());
            }
            PlanEdit::SetStrategy { node, strategy } => self.set_strategy(node, strategy)?,
            PlanEdit::Pin { node, is_pinned } => {
                Arc::make_mut(&mut self.plan.nodes[node]).is_pinned = is_pinned;
            }
            PlanEdit::SetType(index, cells) => {
                let node_type = RowReader::of_form(&cells).node_type()?;
                match index {
                    Some(index) => self.replace_node_type(index, node_type),
                    None => self.add_node_type(node_type)?,
                }
            }
            PlanEdit::SetWorkload(index, cells) => {
                self.set_workload(index, RowReader::of_form(&cells).workload()?)?;
            }
            PlanEdit::RemoveWorkload(index) => self.remove_workload(index),
            PlanEdit::SetAllowedMoves(moves) => self.allowed_moves = moves,
            PlanEdit::SetAssumptions(assumptions) => {
                self.assumptions = assumptions.checked().map_err(PlanError)?;
                self.apply_mig_overhead();
            }
            PlanEdit::SetSchedule(schedule) => {
                schedule.validate()?;
                self.schedule = schedule;
            }
            PlanEdit::ReplaceNodes(nodes) => self.plan.nodes = nodes,
        }
        Ok(())
    }

    /// Refuses a pinned node. One that shares in software becomes a node of whole GPUs.
    fn editable_node(
        &mut self,
        index: usize,
    ) -> Result<(&mut PlanNode, &'static GpuGeometry), PlanError> {
        let node = &mut self.plan.nodes[index];
        if node.is_pinned {
            return Err(PlanError(format!("{} is pinned. Unpin it to change it.", node.name)));
        }
        let node = Arc::make_mut(node);
        let node_type = &self.plan.types[node.type_index];
        if node.sharing.is_some() {
            *node = PlanNode::unpartitioned(node.name.clone(), node.type_index, node_type.gpus);
        }
        Ok((node, node_type.geometry))
    }

    fn remove_node(&mut self, index: usize) -> Result<(), PlanError> {
        self.editable_node(index)?;
        self.plan.nodes.remove(index);
        Ok(())
    }

    fn copy_layout(
        &mut self,
        source_node: usize,
        source_gpu: usize,
        target: CopyTarget,
    ) -> Result<(), PlanError> {
        let (source, _) = self.editable_node(source_node)?;
        let type_index = source.type_index;
        let layouts = unallocated_gpus(source);
        for index in 0..self.plan.nodes.len() {
            let other = &self.plan.nodes[index];
            let is_in_pool = other.type_index == type_index && !other.is_pinned;
            if index != source_node && (target == CopyTarget::Node || !is_in_pool) {
                continue;
            }
            let (node, geometry) = self.editable_node(index)?;
            for (position, gpu) in node.gpus.iter_mut().enumerate() {
                let copied = if target == CopyTarget::NodeToPool { position } else { source_gpu };
                // A GPU that has the layout already keeps its pods.
                if !is_same_gpu_layout(gpu, &layouts[copied]) {
                    gpu.clone_from(&layouts[copied]);
                }
            }
            update_strategy(node, geometry);
        }
        Ok(())
    }

    fn set_node_count(&mut self, type_index: usize, count: usize) -> Result<(), PlanError> {
        let nodes = &self.plan.nodes;
        let of_type: Vec<usize> =
            (0..nodes.len()).filter(|&index| nodes[index].type_index == type_index).collect();
        match of_type.len().checked_sub(count) {
            Some(surplus) => self.remove_emptiest_nodes(of_type, surplus),
            None => self.add_nodes(type_index, count - of_type.len(), of_type.last().copied()),
        }
    }

    /// Among equally empty candidates, the last ones go.
    fn remove_emptiest_nodes(
        &mut self,
        mut candidates: Vec<usize>,
        count: usize,
    ) -> Result<(), PlanError> {
        let nodes = &mut self.plan.nodes;
        candidates.retain(|&index| !nodes[index].is_pinned);
        if candidates.len() < count {
            return Err(PlanError("more of its nodes are pinned. Unpin some first.".into()));
        }
        candidates.sort_by_key(|&index| (nodes[index].device_workloads().count(), Reverse(index)));
        candidates.truncate(count);
        candidates.sort_unstable();
        for index in candidates.into_iter().rev() {
            nodes.remove(index);
        }
        Ok(())
    }

    /// Adds nodes after the type's `last` one, and with its layout.
    fn add_nodes(
        &mut self,
        type_index: usize,
        count: usize,
        last: Option<usize>,
    ) -> Result<(), PlanError> {
        let gpus_per_node = self.plan.types[type_index].gpus;
        let new_gpus = count.saturating_mul(gpus_per_node as usize);
        require_at_most(
            new_gpus.saturating_add(self.plan.gpu_count()) as u64,
            DEVICES_MAX,
            "GPUs",
        )?;
        let mut template = PlanNode::unpartitioned(Text::default(), type_index, gpus_per_node);
        if let Some(last) = last.map(|index| &self.plan.nodes[index])
            && last.sharing.is_none()
        {
            template.gpus = unallocated_gpus(last);
            template.strategy = last.strategy;
        }
        let names = self.unused_node_names(type_index).take(count);
        let new: Vec<_> =
            names.map(|name| Arc::new(PlanNode { name, ..template.clone() })).collect();
        let position = last.map_or(self.plan.nodes.len(), |last| last + 1);
        self.plan.nodes.splice(position..position, new);
        Ok(())
    }

    fn set_strategy(&mut self, node: usize, strategy: MigStrategy) -> Result<(), PlanError> {
        let (node, geometry) = self.editable_node(node)?;
        if strategy != MigStrategy::None && !geometry.has_mig() {
            return Err(PlanError(format!("the {} has no MIG.", geometry.model.name)));
        }
        match strategy {
            MigStrategy::None => node.gpus.fill(vec![PlanDevice::whole()]),
            MigStrategy::Single => {
                // The profile that the node has most of, and among equals the smallest.
                let counts = geometry.device_counts(node);
                let profile =
                    (0..geometry.profiles.len()).min_by_key(|&index| Reverse(counts[index]));
                let layout = geometry.uniform_layout(profile.unwrap_or(0));
                node.gpus.fill(PlanDevice::instances(geometry, layout));
            }
            MigStrategy::Mixed => {}
        }
        node.strategy = strategy;
        Ok(())
    }

    /// A node is in one cluster, so a type that names none is added to each.
    pub(crate) fn add_node_type(&mut self, new: PlanNodeType) -> Result<(), PlanError> {
        let mut clusters: Vec<Option<Text>> = self
            .plan
            .types
            .iter()
            .map(|node_type| node_type.cluster.clone())
            .filter(Option::is_some)
            .collect();
        clusters.sort();
        clusters.dedup();
        if new.cluster.is_some() || clusters.is_empty() {
            clusters = vec![new.cluster.clone()];
        }
        if clusters.len() > 1 && new.max_nodes.is_some() {
            let message =
                "there are several clusters, so a type with max_nodes must name its cluster.";
            return Err(PlanError(message.into()));
        }
        let mut types = self.plan.types.iter();
        if types.any(|other| other.name == new.name && clusters.contains(&other.cluster)) {
            return Err(PlanError("another node type has this name.".into()));
        }
        for cluster in clusters {
            self.plan.types.push(PlanNodeType { cluster, ..new.clone() });
        }
        Ok(())
    }

    /// Keeps what no form or sheet can give.
    pub(crate) fn replace_node_type(&mut self, index: usize, mut new: PlanNodeType) {
        let old = &self.plan.types[index];
        new.gpu_price_fraction = old.gpu_price_fraction;
        new.karpenter_pool = old.karpenter_pool.clone();
        new.unmet_constraints = old.unmet_constraints.clone();
        if !old.has_same_hardware(&new) {
            for node in self.plan.nodes.iter_mut().filter(|node| node.type_index == index) {
                *node = PlanNode::unpartitioned(node.name.clone(), index, new.gpus).into();
            }
        }
        // The billing, and a price that was missing, are facts about today. The rest is a what-if.
        if let Some(today) = self.today.types.get(index)
            && (today.billing != new.billing || today.hourly.is_none())
        {
            let today = &mut Arc::make_mut(&mut self.today).types[index];
            today.billing = new.billing;
            today.hourly = today.hourly.or(new.hourly);
            self.update_todays_hours_off();
        }
        self.plan.types[index] = new;
    }

    /// Adding a workload under the name of a removed one brings that one back.
    fn set_workload(&mut self, index: Option<usize>, new: PlanWorkload) -> Result<(), PlanError> {
        let removed = self.workloads.iter().position(|old| old.is_removed && old.name == new.name);
        let index = index.or(removed);
        let mut workloads = self.workloads.iter().enumerate();
        if workloads
            .any(|(other_index, other)| other.name == new.name && Some(other_index) != index)
        {
            return Err(PlanError("another workload has this name.".into()));
        }
        match index {
            Some(index) => self.replace_workload(index, new),
            None => Arc::make_mut(&mut self.workloads).push(new),
        }
        Ok(())
    }

    /// Keeps what no form or sheet can give. What is known of the needs goes if they change.
    pub(crate) fn replace_workload(&mut self, index: usize, mut new: PlanWorkload) {
        let old = &mut Arc::make_mut(&mut self.workloads)[index];
        if old.gpu_mib == new.gpu_mib
            && old.compute == new.compute
            && old.whole_gpus == new.whole_gpus
        {
            new.is_unmeasured = old.is_unmeasured;
            new.evidence = old.evidence.take();
            new.mig_overhead = old.mig_overhead;
        }
        if old.team == new.team {
            new.colour = old.colour;
        }
        new.constraints = old.constraints;
        new.allocation = old.allocation.take();
        new.allocated_gpus = old.allocated_gpus;
        new.throughput = std::mem::take(&mut old.throughput);
        *old = new;
    }

    /// Today's fleet refers to a cluster's workloads by index. Where removing would drop or
    /// renumber one of those, the workload is only marked.
    fn remove_workload(&mut self, index: usize) {
        let workloads = Arc::make_mut(&mut self.workloads);
        if workloads[index..].iter().any(|workload| workload.allocation.is_some()) {
            let workload = &mut workloads[index];
            workload.replicas = 0;
            workload.rate = None;
            workload.is_removed = true;
            return;
        }
        workloads.remove(index);
        for node in &mut self.plan.nodes {
            for device in Arc::make_mut(node).gpus.iter_mut().flatten() {
                device.workload = match device.workload {
                    Some(workload) if workload == index => None,
                    Some(workload) if workload > index => Some(workload - 1),
                    unchanged => unchanged,
                };
            }
        }
    }
}

fn edit_gpu(
    gpu: &mut Vec<PlanDevice>,
    geometry: &GpuGeometry,
    edit: GpuEdit,
) -> Result<(), PlanError> {
    match edit {
        GpuEdit::Set(None) => *gpu = vec![PlanDevice::whole()],
        GpuEdit::Set(Some(layout)) => *gpu = PlanDevice::instances(geometry, layout),
        GpuEdit::Remove { start } => gpu.retain(|device| device.start != start),
        GpuEdit::Add { profile, start } => add_instance(gpu, geometry, profile, start, None)?,
        GpuEdit::Move { from, to } => {
            let index = gpu.iter().position(|device| device.start == from);
            let profile = index.and_then(|index| geometry.profile_index(&gpu[index].profile));
            let Some((index, profile)) = index.zip(profile) else {
                return Err(PlanError("only a MIG instance can be moved.".into()));
            };
            let workload = gpu.remove(index).workload;
            add_instance(gpu, geometry, profile, to, workload)?;
        }
    }
    Ok(())
}

/// On a whole GPU, the instance replaces the `whole` device.
fn add_instance(
    gpu: &mut Vec<PlanDevice>,
    geometry: &GpuGeometry,
    profile: usize,
    start: u32,
    workload: Option<usize>,
) -> Result<(), PlanError> {
    gpu.retain(|device| geometry.profile_index(&device.profile).is_some());
    if let Some(conflict) = geometry.placement_conflict(gpu, profile, start) {
        return Err(PlanError(conflict));
    }
    let position = gpu.partition_point(|device| device.start < start);
    gpu.insert(
        position,
        PlanDevice { workload, ..PlanDevice::instance(geometry, (profile, start)) },
    );
    Ok(())
}

/// A copy of a node's GPUs with every device free.
fn unallocated_gpus(node: &PlanNode) -> Vec<Vec<PlanDevice>> {
    let mut gpus = node.gpus.clone();
    for device in gpus.iter_mut().flatten() {
        device.workload = None;
    }
    gpus
}

/// Gives a node the strategy that its GPUs need. It stays single while they are all alike.
fn update_strategy(node: &mut PlanNode, geometry: &GpuGeometry) {
    let is_unpartitioned = node
        .gpus
        .iter()
        .all(|gpu| gpu.len() == 1 && geometry.profile_index(&gpu[0].profile).is_none());
    let is_uniform =
        node.has_one_profile() && node.gpus.iter().all(|gpu| gpu.len() == node.gpus[0].len());
    node.strategy = if is_unpartitioned {
        MigStrategy::None
    } else if node.strategy == MigStrategy::Single && is_uniform {
        MigStrategy::Single
    } else {
        MigStrategy::Mixed
    };
}

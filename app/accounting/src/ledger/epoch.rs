//! Cuts a node's life into epochs, in which the evidence of its GPUs stays the same, and decides
//! how many GPUs it is billed for in each.

use std::collections::BTreeSet;
use std::sync::Arc;

use slicebook_model::cluster::Node;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use super::node::NodeLife;
use super::node_period::NodeAvailability;
use super::timeline::fill_gaps;
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{MatchingPriceRows, NodeDescription, Pricer};
use crate::share::{
    self, AcceleratorSelection, CountConfidence, DeclaredAccelerator, GpuCount, GpuCountEstimate,
    NodeEvidence,
};

/// A period in which one copy of a node and one set of devices count.
pub(super) struct Epoch<'a> {
    pub span: Span,
    pub node: &'a Arc<Node>,
    pub evidence: NodeEvidence<'a>,
    pub machine: NodeDescription,
    pub availability: NodeAvailability,
    /// Its count is unknown only if that is so in all of the node's epochs.
    pub estimate: GpuCountEstimate,
}

/// The epochs in which a node is billed. Only a dated price row gives one node both kinds.
#[derive(Default)]
pub(super) struct NodeEpochs<'a> {
    pub with_gpus: Vec<Epoch<'a>>,
    pub without_gpus: Vec<Epoch<'a>>,
}

/// What a node is billed for at some time.
enum BilledFor {
    Accelerators,
    CpuAndRam,
    Nothing,
}

/// What a node's pods suggest about its accelerators.
pub(super) struct PodHints<'a> {
    /// The resources that they request and that the accelerator table lacks.
    pub unknown_resources: BTreeSet<&'a Text>,
    /// The vendor of their accelerators. It takes a pass over the pods, so it is called only for a
    /// node that is virtual or shows no accelerator itself.
    pub vendor: &'a dyn Fn() -> Option<&'static str>,
}

/// A node between two changes that were observed. Dated price rows and readiness cut it further.
struct NodeVersion<'a> {
    span: Span,
    node: &'a Arc<Node>,
    machine: NodeDescription,
}

/// The epochs in which a node is billed. What is left out is added to `problems`.
pub(super) fn epochs<'a>(
    life: &NodeLife<'a>,
    pricer: &Pricer,
    is_snapshot: bool,
    hints: &PodHints,
    problems: &mut Vec<ProblemOccurrence>,
) -> NodeEpochs<'a> {
    // Resources from its whole life, since a stopped device plugin does not change the hardware.
    let mut resources = life.advertised();
    let mut only_requested: Vec<Text> = Vec::new();
    for &name in &hints.unknown_resources {
        if !resources.contains(name) {
            only_requested.push(name.clone());
        }
    }
    resources.extend_from_slice(&only_requested);

    let mut versions = versions(life, resources.into(), pricer);
    let copies: Vec<&Node> = versions.iter().map(|version| &**version.node).collect();
    let latest = &versions[versions.len() - 1].machine;
    let vendor = share::vendor_of_node(latest, &copies, life.has_inventory()).or_else(hints.vendor);
    if let Some(vendor) = vendor {
        set_vendor_and_model(life, &mut versions, vendor);
    }

    let mut cutter = EpochCutter { life, is_snapshot, hints, only_requested, vendor, problems };
    let mut epochs = NodeEpochs::default();
    for version in &versions {
        let price_rows = pricer.matching(&version.machine);
        let mut changes = Vec::new();
        if !is_snapshot {
            changes.extend(price_rows.gpu_count_changes(version.span));
            changes.extend(version.node.unready_since);
        }
        for span in version.span.cut(changes) {
            cutter.add_epoch(version, &price_rows, span, &mut epochs);
        }
    }
    reconcile_counts(&mut epochs.with_gpus);
    epochs
}

fn versions<'a>(
    life: &NodeLife<'a>,
    resources: Arc<[Text]>,
    pricer: &Pricer,
) -> Vec<NodeVersion<'a>> {
    let spans = life.span.cut(life.changes());
    let nodes: Vec<&Arc<Node>> = spans.iter().map(|span| life.versions.at(span.start)).collect();
    // Prometheus often has no labels, but a node's type and region are the same all its life.
    let mut labelled: Vec<Option<&Arc<Node>>> =
        nodes.iter().map(|&node| (!node.meta.labels.is_empty()).then_some(node)).collect();
    fill_gaps(&mut labelled);

    let mut versions = Vec::with_capacity(spans.len());
    for ((span, node), labelled) in spans.into_iter().zip(nodes).zip(labelled) {
        let meta = &labelled.unwrap_or(node).meta;
        let machine = pricer.describe(life.cluster, meta, resources.clone());
        versions.push(NodeVersion { span, node, machine });
    }
    versions
}

fn evidence<'a>(
    life: &NodeLife<'a>,
    version: &NodeVersion<'a>,
    selection: AcceleratorSelection,
) -> NodeEvidence<'a> {
    let time = version.span.start;
    let mut evidence = NodeEvidence::new(version.node, selection, life.devices_at(time));
    match life.exporter_inventory_at(time) {
        Some(inventory) => {
            evidence.inventory = Some(inventory);
            evidence.is_exporter_inventory = true;
        }
        None => evidence.inventory = life.collector_inventory_at(time),
    }
    evidence
}

/// A booting node does not show its model yet, so it gets the one that it shows later.
fn set_vendor_and_model(life: &NodeLife, versions: &mut [NodeVersion], vendor: &str) {
    let mut models = Vec::with_capacity(versions.len());
    for version in versions.iter() {
        let selection = AcceleratorSelection::of_vendor(Some(vendor));
        models.push(evidence(life, version, selection).model(&version.machine));
    }
    fill_gaps(&mut models);
    for (version, model) in versions.iter_mut().zip(models) {
        version.machine.vendor = Some(vendor.into());
        version.machine.model = model;
    }
}

/// What all epochs of one node are made from.
struct EpochCutter<'c, 'a> {
    life: &'c NodeLife<'a>,
    is_snapshot: bool,
    hints: &'c PodHints<'c>,
    /// The unknown resources that pods request, but that the node never advertises.
    only_requested: Vec<Text>,
    vendor: Option<&'static str>,
    problems: &'c mut Vec<ProblemOccurrence>,
}

impl<'a> EpochCutter<'_, 'a> {
    /// Adds none if the node is not billed in `span`.
    fn add_epoch(
        &mut self,
        version: &NodeVersion<'a>,
        price_rows: &MatchingPriceRows,
        span: Span,
        epochs: &mut NodeEpochs<'a>,
    ) {
        let stated_gpus = price_rows.gpus(span.start);
        let has_count = stated_gpus.is_some();
        let declared = price_rows
            .resource(span.start)
            .map(|resource| DeclaredAccelerator { resource, has_count });
        let selection = AcceleratorSelection::of_vendor(self.vendor)
            .dismissing(&version.machine.resources, |name| price_rows.dismisses(name, span.start))
            .declaring(&version.machine.resources, declared);
        match self.check_billed(version.node, &selection, has_count, span) {
            BilledFor::Accelerators => {
                epochs.with_gpus.push(self.epoch_with_gpus(version, selection, stated_gpus, span));
            }
            BilledFor::CpuAndRam => {
                epochs.without_gpus.push(self.epoch_without_gpus(version, span))
            }
            BilledFor::Nothing => {}
        }
    }

    fn epoch_with_gpus(
        &self,
        version: &NodeVersion<'a>,
        selection: AcceleratorSelection,
        stated_gpus: Option<Share>,
        span: Span,
    ) -> Epoch<'a> {
        let node = version.node;
        let mut machine = version.machine.clone();
        let evidence = evidence(self.life, version, selection);
        if evidence.selection.known_vendor() != self.vendor {
            machine.vendor.clone_from(&evidence.selection.vendor);
            machine.model = evidence.model(&machine);
        }
        let estimate = GpuCountEstimate::of(&evidence, &machine, stated_gpus);
        let availability = self.availability(node, span.start);
        Epoch { span, node, evidence, machine, availability, estimate }
    }

    fn epoch_without_gpus(&self, version: &NodeVersion<'a>, span: Span) -> Epoch<'a> {
        let node = version.node;
        Epoch {
            span,
            node,
            evidence: NodeEvidence::new(node, AcceleratorSelection::default(), Vec::new()),
            machine: NodeDescription { vendor: None, model: None, ..version.machine.clone() },
            availability: self.availability(node, span.start),
            estimate: GpuCountEstimate { count: Some(GpuCount::NONE), problems: Vec::new() },
        }
    }

    /// What the node is billed for in `span`. Reports any accelerators that are left out.
    /// `has_count` says that a price row states the number of GPUs.
    fn check_billed(
        &mut self,
        node: &Node,
        selection: &AcceleratorSelection,
        has_count: bool,
        span: Span,
    ) -> BilledFor {
        let mut report = |problem| {
            self.problems.push(ProblemOccurrence {
                problem,
                subject: self.life.name.clone(),
                span,
            });
        };
        // What a virtual node advertises is a quota, not hardware.
        if node.is_virtual() && !has_count {
            let mut unknown = self.hints.unknown_resources.iter();
            if (self.hints.vendor)().is_some() || unknown.any(|name| selection.leaves_out(name)) {
                report(DataProblem::VirtualNode);
            }
            return BilledFor::Nothing;
        }
        for name in self.life.advertised_at(span.start).into_iter().chain(&self.only_requested) {
            if selection.leaves_out(name) {
                report(selection.problem_of(name));
            }
        }
        let time = if self.is_snapshot { Span::ALWAYS.end } else { span.start };
        let is_stopped = node.is_stopped_at(time);
        if selection.vendor.is_none() && !has_count {
            return if is_stopped { BilledFor::Nothing } else { BilledFor::CpuAndRam };
        }
        if node.lacks_resources && selection.vendor.is_some() && !selection.is_nvidia() {
            // Its pods' requests were dropped too, so all of it would seem idle.
            report(DataProblem::DroppedResources);
            if !has_count {
                return BilledFor::Nothing;
            }
        }
        if is_stopped {
            report(DataProblem::StoppedNode);
            return BilledFor::Nothing;
        }
        BilledFor::Accelerators
    }

    fn availability(&self, node: &Node, time: Timestamp) -> NodeAvailability {
        if !self.life.observed.iter().any(|span| span.contains(time)) {
            NodeAvailability::Unobserved
        } else if node.unready_since.is_some_and(|since| self.is_snapshot || since <= time) {
            NodeAvailability::NotReady
        } else if node.cordoned {
            NodeAvailability::Cordoned
        } else {
            NodeAvailability::Ready
        }
    }
}

/// Gives each epoch the most trusted count near it. A node is billed for the same GPUs while its
/// labels, its device plugin or a ResourceSlice show fewer than they did.
fn reconcile_counts(epochs: &mut [Epoch]) {
    let counts = epochs.iter().map(|epoch| epoch.estimate.count);
    let Some(highest) = counts.clone().flatten().map(|count| count.confidence).max() else {
        return;
    };
    let mut most_trusted: Vec<Option<GpuCount>> =
        counts.map(|count| count.filter(|count| count.confidence == highest)).collect();
    fill_gaps(&mut most_trusted);

    let mut largest_bound_so_far: Option<GpuCount> = None;
    for (epoch, trusted) in epochs.iter_mut().zip(most_trusted) {
        let observed = epoch.estimate.count;
        let observed_bound =
            observed.filter(|count| count.confidence == CountConfidence::LowerBound);
        largest_bound_so_far =
            largest_bound_so_far.into_iter().chain(observed_bound).max_by_key(|count| count.gpus);
        let bound = match highest {
            CountConfidence::LowerBound => largest_bound_so_far,
            _ => observed_bound,
        };
        let count =
            trusted.into_iter().chain(bound).max_by_key(|count| (count.gpus, count.confidence));
        if count.map(|count| count.gpus) != observed.map(|count| count.gpus) {
            epoch.estimate.problems.clear();
            if let (Some(count), Some(bound)) = (count, observed_bound) {
                epoch.estimate.problems.push(count.disagreement(bound));
            }
        }
        epoch.estimate.count = count;
    }
}

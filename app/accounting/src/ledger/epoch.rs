//! Cuts a node's life into periods in which its evidence stays the same, and settles how many cards it has in each.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::NodeAvailability;
use super::node::NodeLife;
use super::timeline::fill_gaps;
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{NodeDescription, Pricer};
use crate::share::{
    self, AcceleratorSelection, CountConfidence, DeclaredAccelerator, GpuCount, GpuCountEstimate,
    NodeEvidence,
};
use slicebook_model::cluster::Node;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

/// A period in which one copy of a node and one set of devices count.
#[derive(Clone)]
pub struct Epoch<'a> {
    pub span: Span,
    pub node: &'a Arc<Node>,
    pub evidence: NodeEvidence<'a>,
    pub machine: NodeDescription,
    pub state: NodeAvailability,
    /// Its count is unknown only if that is so in all of the node's epochs.
    pub tally: GpuCountEstimate,
}

/// What becomes of a node's life.
#[derive(Default)]
pub struct Epochs<'a> {
    /// The periods in which it is billed for accelerators.
    pub billed: Vec<Epoch<'a>>,
    /// What is left out, and why.
    pub flags: Vec<ProblemOccurrence>,
}

/// The node without what only time decides.
struct Version<'a> {
    span: Span,
    node: &'a Arc<Node>,
    machine: NodeDescription,
}

fn versions<'a>(life: &NodeLife<'a>, resources: Arc<[Text]>, pricer: &Pricer) -> Vec<Version<'a>> {
    let spans = life.span.cut(life.changes());
    let nodes: Vec<&Arc<Node>> = spans.iter().map(|span| life.versions.at(span.start)).collect();
    // Prometheus often has no labels, but a node's type and region are the same all its life.
    let mut labelled: Vec<_> =
        nodes.iter().map(|&node| (!node.meta.labels.is_empty()).then_some(node)).collect();
    fill_gaps(&mut labelled);
    let version = |((span, node), labelled): ((Span, &'a Arc<Node>), Option<&Arc<Node>>)| {
        let machine = NodeDescription::of(
            life.cluster,
            &labelled.unwrap_or(node).meta,
            resources.clone(),
            pricer.spot_labels(),
        );
        Version { span, node, machine }
    };
    spans.into_iter().zip(nodes).zip(labelled).map(version).collect()
}

fn evidence<'a>(
    life: &NodeLife<'a>,
    version: &Version<'a>,
    selection: AcceleratorSelection,
) -> NodeEvidence<'a> {
    let (inventory, is_exported) = life.inventory_at(version.span.start);
    NodeEvidence {
        inventory,
        is_exporter_inventory: is_exported,
        ..NodeEvidence::new(version.node, selection, life.devices_at(version.span.start))
    }
}

/// Gives each version its vendor and its model. Those of a booting node are told only later.
fn identify(life: &NodeLife, versions: &mut [Version], vendor: Option<&str>) {
    let model = |version: &Version| {
        evidence(life, version, AcceleratorSelection::of_vendor(vendor)).model(&version.machine)
    };
    let mut models: Vec<_> =
        versions.iter().map(|version| vendor.and_then(|_| model(version))).collect();
    fill_gaps(&mut models);
    for (version, model) in versions.iter_mut().zip(models) {
        version.machine.vendor = vendor.map(Text::from);
        version.machine.model = model;
    }
}

/// `asked` are the resources that its pods ask for and that the table lacks.
/// `vendor_of_pods` is asked only about a node that shows no accelerator itself.
pub fn epochs<'a>(
    life: &NodeLife<'a>,
    pricer: &Pricer,
    is_snapshot: bool,
    asked: &BTreeSet<&Text>,
    vendor_of_pods: impl Fn() -> Option<&'static str>,
) -> Epochs<'a> {
    // A stopped device plugin changes nothing about what the machine is.
    let advertised = life.advertised();
    let only_asked: Vec<Text> =
        asked.iter().filter(|name| !advertised.contains(name)).map(|&name| name.clone()).collect();
    let mut versions = versions(life, [advertised, only_asked.clone()].concat().into(), pricer);
    let copies: Vec<&Node> = versions.iter().map(|version| &**version.node).collect();
    let machine = &versions[versions.len() - 1].machine;
    let vendor =
        share::vendor_of_node(machine, &copies, life.has_inventory()).or_else(&vendor_of_pods);
    identify(life, &mut versions, vendor);

    let mut epochs = Epochs::default();
    for version in &versions {
        let rows = pricer.matching(&version.machine);
        let changes =
            rows.gpu_count_changes().chain(version.node.unready_since).filter(|_| !is_snapshot);
        for span in version.span.cut(changes) {
            let stated = rows.gpus(span.start);
            let declaration = rows
                .resource(span.start)
                .map(|resource| DeclaredAccelerator { resource, has_count: stated.is_some() });
            let selection = AcceleratorSelection::of_vendor(vendor)
                .dismissing(&version.machine.resources, |name| rows.dismisses(name, span.start))
                .declaring(&version.machine.resources, declaration);
            let state = state(life, version.node, span.start, is_snapshot);
            let mut flag = |problem| {
                epochs.flags.push(ProblemOccurrence { problem, subject: life.name.clone(), span })
            };

            if version.node.is_virtual() && stated.is_none() {
                // What it advertises is a quota.
                if vendor_of_pods().is_some() || asked.iter().any(|name| selection.leaves_out(name))
                {
                    flag(DataProblem::VirtualNode);
                }
                continue;
            }
            for name in life.advertised_at(span.start).into_iter().chain(&only_asked) {
                if selection.leaves_out(name) {
                    flag(selection.problem_of(name));
                }
            }
            if selection.vendor.is_none() && stated.is_none() {
                continue;
            }
            if version.node.lacks_resources && selection.vendor.is_some() && !selection.is_nvidia()
            {
                // Its pods' requests were dropped too, so all of it would seem idle.
                flag(DataProblem::DroppedResources);
                if stated.is_none() {
                    continue;
                }
            }
            if version.node.is_stopped_at(if is_snapshot { Span::ALWAYS.end } else { span.start }) {
                flag(DataProblem::StoppedNode);
                continue;
            }
            let mut machine = version.machine.clone();
            let evidence = evidence(life, version, selection);
            if evidence.selection.known_vendor() != vendor {
                machine.vendor.clone_from(&evidence.selection.vendor);
                machine.model = evidence.model(&machine);
            }
            let tally = GpuCountEstimate::of(&evidence, &machine, stated);
            epochs.billed.push(Epoch { span, node: version.node, evidence, machine, state, tally });
        }
    }
    settle_counts(&mut epochs.billed);
    epochs
}

/// A node is billed for the same cards while its labels, its plugin or a slice say less than they did.
fn settle_counts(epochs: &mut [Epoch]) {
    let own: Vec<Option<GpuCount>> = epochs.iter().map(|epoch| epoch.tally.count).collect();
    let Some(strongest) = own.iter().flatten().map(|count| count.confidence).max() else { return };
    let mut best: Vec<_> =
        own.iter().map(|count| count.filter(|count| count.confidence == strongest)).collect();
    fill_gaps(&mut best);
    let mut most_listed: Option<GpuCount> = None;
    for ((epoch, own), mut count) in epochs.iter_mut().zip(own).zip(best) {
        let listed = own.filter(|own| own.confidence == CountConfidence::LowerBound);
        most_listed = most_listed.into_iter().chain(listed).max_by_key(|count| count.gpus);
        let bound = if strongest == CountConfidence::LowerBound { most_listed } else { listed };
        count = count.into_iter().chain(bound).max_by_key(|count| (count.gpus, count.confidence));
        if count.map(|count| count.gpus) != own.map(|own| own.gpus) {
            epoch.tally.problems.clear();
            let omits_cards = listed.zip(count).map(|(listed, count)| count.disagreement(listed));
            epoch.tally.problems.extend(omits_cards);
        }
        epoch.tally.count = count;
    }
}

fn state(life: &NodeLife, node: &Node, time: Timestamp, is_snapshot: bool) -> NodeAvailability {
    if !life.observed.iter().any(|span| span.contains(time)) {
        NodeAvailability::Unobserved
    } else if node.unready_since.is_some_and(|since| is_snapshot || since <= time) {
        NodeAvailability::NotReady
    } else if node.cordoned {
        NodeAvailability::Cordoned
    } else {
        NodeAvailability::Ready
    }
}

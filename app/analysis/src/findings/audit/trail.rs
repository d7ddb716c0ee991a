//! Builds an audit's entries from the ledger and a node's trace.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
use slicebook_accounting::share::whole_units;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{HostAccess, PhysicalGpu};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{Span, Timestamp, rfc3339};
use slicebook_model::usage::trace::Trace;
use slicebook_model::usage::{DeviceId, GpuProcess, ProcessOwner, SourceCoverage, Spanned};

use super::entry::{AuditEntry, AuditEvent, AuditSource};
use super::target::AuditTarget;
use crate::findings::node_context::{NodeContext, NodeHistory, difference};
use crate::findings::rules::unallocated_use::unallocated_spans;
use crate::findings::windows::last_observed;

/// A target's entries in order of time. The cost model must have the node's trace for the window.
pub fn entries(cost_model: &CostModel, target: &AuditTarget, window: Span) -> Vec<AuditEntry> {
    let Some(node) = target_node(cost_model, target, window) else { return Vec::new() };
    let mut trail = AuditTrail { node: &node, device: target.device.as_ref(), entries: Vec::new() };
    trail.add_allocations();
    trail.add_processes();
    trail.add_device_states();
    trail.add_inventories();
    trail.add_advertisements();
    trail.add_gaps();
    // This reads the other entries, so it comes last.
    trail.add_placements();

    let mut entries = trail.entries;
    entries.sort_by(|a, b| {
        (a.span, a.view, a.event, &a.pod, a.pid).cmp(&(b.span, b.view, b.event, &b.pod, b.pid))
    });
    entries
}

fn target_node<'a>(
    cost_model: &'a CostModel,
    target: &AuditTarget,
    window: Span,
) -> Option<NodeContext<'a>> {
    last_observed(cost_model, &target.cluster)?;
    let history = NodeHistory::all(cost_model)
        .into_iter()
        .find(|history| *history.cluster() == target.cluster && *history.name() == target.node)?;
    // The window is not cut to the cluster's last observation: a node's collector may know more.
    NodeContext::new(cost_model, history, window)
}

/// The entries of one audit, as they are collected.
struct AuditTrail<'a> {
    node: &'a NodeContext<'a>,
    /// `None` if the whole node is audited.
    device: Option<&'a DeviceId>,
    entries: Vec<AuditEntry>,
}

impl AuditTrail<'_> {
    /// A physical GPU's audit includes its MIG instances.
    fn includes(&self, device: &DeviceId) -> bool {
        let Some(audited) = self.device else { return true };
        audited.card == device.card && (audited.instance.is_none() || audited == device)
    }

    /// Adds an entry and returns it, unless it is outside the window or about another device.
    fn add(
        &mut self,
        source: AuditSource,
        event: AuditEvent,
        span: Span,
        device: Option<&DeviceId>,
        detail: String,
    ) -> Option<&mut AuditEntry> {
        let span = span.overlap(self.node.window)?;
        if device.is_some_and(|device| !self.includes(device)) {
            return None;
        }
        self.entries.push(AuditEntry {
            span,
            from: rfc3339(span.start),
            to: rfc3339(span.end),
            cluster: self.node.cluster().clone(),
            node: self.node.name().clone(),
            view: source,
            event,
            device: device.map(|device| self.node.describe_device(device, span.start)),
            namespace: None,
            pod: None,
            pod_uid: None,
            owner: None,
            pid: None,
            detail,
        });
        self.entries.last_mut()
    }

    /// Adds one entry for each run of adjacent spans with the same detail.
    fn add_merged(&mut self, source: AuditSource, event: AuditEvent, details: &[Spanned<String>]) {
        for run in details.chunk_by(|a, b| a.span.end == b.span.start && a.value == b.value) {
            let span = run[0].span.hull(run[run.len() - 1].span);
            self.add(source, event, span, None, run[0].value.clone());
        }
    }

    fn add_allocations(&mut self) {
        let node = self.node;
        for Spanned { span, value: allocation } in &node.trace.allocations {
            let mut detail = format!("container {}", allocation.container);
            if let Some(device_name) = &allocation.granted {
                detail += &format!(", as {device_name}");
            }
            let device = allocation.device.as_ref();
            let entry = self.add(AuditSource::Plugin, AuditEvent::Allocated, *span, device, detail);
            let Some(entry) = entry else { continue };
            entry.namespace = Some(allocation.namespace.clone());
            entry.pod = Some(allocation.pod.clone());
            if let Some(pod) = node.pod_for(allocation, *span) {
                entry.set_pod(node.describe_pod(pod));
            }
        }
    }

    fn add_processes(&mut self) {
        for process in &self.node.trace.processes {
            if process.span.overlap(self.node.window).is_none() {
                continue;
            }
            let unallocated = unallocated_spans(self.node, process);
            for span in process.span.minus(&unallocated) {
                self.add_process(AuditEvent::Used, span, &process.value);
            }
            for span in unallocated {
                self.add_process(AuditEvent::UsedWithoutAllocation, span, &process.value);
            }
        }
    }

    fn add_process(&mut self, event: AuditEvent, span: Span, process: &GpuProcess) {
        let node = self.node;
        let name = process.name.as_deref().unwrap_or("a program");
        let detail = match &process.owner {
            ProcessOwner::Pod { .. } => name.into(),
            ProcessOwner::Host => format!("{name}, on the host"),
            ProcessOwner::Unknown => format!("{name}, of unknown owner"),
        };
        let entry = self.add(AuditSource::Hardware, event, span, Some(&process.device), detail);
        let Some(entry) = entry else { return };
        entry.pid = Some(process.pid);
        if let ProcessOwner::Pod { uid, .. } = &process.owner {
            entry.pod_uid = Some(uid.clone());
            if let Some(pod) = node.pod_with_uid(uid) {
                entry.set_pod(node.describe_pod(pod));
            }
        }
    }

    fn add_device_states(&mut self) {
        let trace = self.node.trace;
        for (event, states) in
            [(AuditEvent::Loaded, &trace.loaded), (AuditEvent::Idle, &trace.idle)]
        {
            for Spanned { span, value: device } in states {
                self.add(AuditSource::Hardware, event, *span, Some(device), String::new());
            }
        }
    }

    fn add_inventories(&mut self) {
        let trace = self.node.trace;
        let changes = trace.gpus.iter().flat_map(|gpu| [gpu.span.start, gpu.span.end]);
        let mut details = Vec::new();
        for span in self.node.window.cut(changes) {
            if let Some(value) = describe_inventory(trace, span.start) {
                details.push(Spanned { span, value });
            }
        }
        self.add_merged(AuditSource::Hardware, AuditEvent::Present, &details);
    }

    fn add_advertisements(&mut self) {
        let mut details = Vec::new();
        for period in &self.node.periods {
            let is_observed = period.availability != NodeAvailability::Unobserved;
            if is_observed && period.span.overlap(self.node.window).is_some() {
                details.push(Spanned { span: period.span, value: describe_advertised(period) });
            }
        }
        self.add_merged(AuditSource::Plugin, AuditEvent::Advertised, &details);
    }

    /// The times in which the node existed, but a source was not observed.
    fn add_gaps(&mut self) {
        let node = self.node;
        let allocations = node.source_spans(SourceCoverage::Allocations);
        let processes = node.source_spans(SourceCoverage::Processes);
        let sources = [
            (AuditSource::Plugin, allocations, "which device was allocated to each pod"),
            (AuditSource::Scheduler, node.observed_spans(), "which pods were there"),
            (AuditSource::Hardware, processes, "which processes ran"),
        ];
        let lifetime =
            Span::union(node.periods.iter().filter_map(|period| period.span.overlap(node.window)));
        for (source, observed, question) in sources {
            for span in difference(&lifetime, &observed) {
                let detail = format!("It is not known {question}");
                self.add(source, AuditEvent::Unobserved, span, None, detail);
            }
        }
    }

    /// Adds the pods that other entries name, and every pod that may have had the device.
    fn add_placements(&mut self) {
        let node = self.node;
        let is_whole_node = self.device.is_none();
        let named_uids: BTreeSet<Text> =
            self.entries.iter().filter_map(|entry| entry.pod_uid.clone()).collect();
        let plugin_gaps = self.entries.iter().filter(|entry| {
            entry.view == AuditSource::Plugin && entry.event == AuditEvent::Unobserved
        });
        let plugin_gaps = Span::union(plugin_gaps.map(|entry| entry.span));

        for node_pod in node.pods.values() {
            let pod = node.describe_pod(node_pod);
            let is_named = named_uids.contains(&pod.uid);
            let may_have_had_it = if is_whole_node {
                node_pod.requests_gpu() || node_pod.demand.host_access != HostAccess::default()
            } else {
                node_pod.requests_gpu() && !node_pod.span.within(&plugin_gaps).is_empty()
            };
            if !is_named && !may_have_had_it {
                continue;
            }
            let mut detail = pod.allocated.clone().unwrap_or_else(|| "no GPU".into());
            if !is_whole_node && !is_named {
                detail += ", on this node but perhaps another GPU";
            }
            let span = node_pod.span;
            let entry = self.add(AuditSource::Scheduler, AuditEvent::Placed, span, None, detail);
            if let Some(entry) = entry {
                entry.set_pod(pod);
            }
        }
    }
}

/// What the driver showed: "2 GPUs, 4 × 3g.40gb".
fn describe_inventory(trace: &Trace, time: Timestamp) -> Option<String> {
    let gpus: Vec<&PhysicalGpu> = trace
        .gpus
        .iter()
        .filter(|gpu| gpu.span.contains(time) && !gpu.value.is_unreadable())
        .map(|gpu| &gpu.value)
        .collect();
    if gpus.is_empty() {
        return None;
    }
    let mut instance_counts: BTreeMap<&str, usize> = BTreeMap::new();
    for instance in gpus.iter().flat_map(|gpu| &gpu.instances) {
        if let Some(profile) = &instance.profile {
            *instance_counts.entry(profile).or_default() += 1;
        }
    }
    let mut description = counted(gpus.len(), "GPU");
    for (profile, count) in instance_counts {
        description += &format!(", {count} × {profile}");
    }
    Some(description)
}

/// What a node advertised: "7 of 8 × gpu".
fn describe_advertised(period: &NodePeriod) -> String {
    let mut resources = Vec::new();
    for resource in period.node.advertised_resources() {
        if period.supply.selection.rule(resource).is_none() {
            continue;
        }
        let name = nvidia::short_name(resource);
        let capacity = whole_units(&period.node.capacity, resource);
        let allocatable = whole_units(&period.node.allocatable, resource);
        if allocatable == capacity {
            resources.push(format!("{capacity} × {name}"));
        } else {
            resources.push(format!("{allocatable} of {capacity} × {name}"));
        }
    }
    if !resources.is_empty() {
        resources.join(", ")
    } else if period.supply.sharing.is_dra() {
        "ResourceSlices".into()
    } else {
        "nothing".into()
    }
}

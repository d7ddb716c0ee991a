//! The rule `stale_grant`: the kubelet still allocates a device to a pod that the API has deleted.
//!
//! Before Kubernetes 1.34 the kubelet also lists finished pods, so a pod that merely ended does not
//! count.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use slicebook_model::cluster::{Facts, Symbol};
use slicebook_model::text::counted;
use slicebook_model::time::{MINUTE, Seconds, Span, Timestamp};
use slicebook_model::usage::{DeviceId, SourceCoverage, Spanned};

use crate::findings::node_context::{NodeContext, difference, intersection};
use crate::findings::rule_context::RuleContext;
use crate::tracker::{Detection, Rule};

/// The kubelet follows the API by some seconds, so anything shorter is no fault.
const KUBELET_LAG_MAX: Seconds = MINUTE;

/// A pod as the kubelet names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PodName<'a> {
    cluster: &'a str,
    node: &'a str,
    namespace: &'a str,
    name: &'a str,
}

/// What the kubelet allocated to a name while the ledger had no running pod of that name.
struct UnexplainedAllocation<'a> {
    node: &'a NodeContext<'a>,
    spans: Vec<Span>,
    devices: BTreeSet<&'a DeviceId>,
}

type Candidates<'a> = BTreeMap<PodName<'a>, UnexplainedAllocation<'a>>;

pub fn stale_allocations(context: &RuleContext) -> Vec<Detection> {
    let candidates = unexplained_allocations(context);
    if candidates.is_empty() {
        return Vec::new();
    }
    let facts = context.cost_model.facts();
    let api_lifetimes = api_lifetimes(facts, &candidates);

    let mut detections = Vec::new();
    for (pod, UnexplainedAllocation { node, spans, devices }) in &candidates {
        let path = format!("{}/{}", pod.namespace, pod.name);
        let lifetimes = facts.symbols.get(pod.name).and_then(|name| api_lifetimes.get(&name));
        let in_api = Span::union(lifetimes.into_iter().flatten().copied());
        for span in Span::union(difference(spans, &in_api)) {
            let gpus = node.total_gpus(devices.iter().copied(), span.start);
            let summary = format!(
                "The kubelet still allocates {} to {path}, which the API no longer has.",
                counted(devices.len().max(1), "device")
            );
            let detection = node.detection(Rule::StaleGrant, span, gpus, summary);
            let device = devices.first().map(|device| node.describe_device(device, span.start));
            detections.push(Detection { device, ..detection.with_subject(path.as_str()) });
        }
    }
    detections
}

fn unexplained_allocations<'a>(context: &'a RuleContext) -> Candidates<'a> {
    let mut candidates = Candidates::new();
    for node in &context.nodes {
        let covered = node.covered_spans(&[SourceCoverage::Allocations]);
        for Spanned { span, value: allocation } in &node.trace.allocations {
            let running = Span::union(node.pods_named_in(allocation).map(|pod| pod.span));
            let mut spans = intersection(&span.minus(&running), &covered);
            spans.retain(|span| span.seconds() >= KUBELET_LAG_MAX);
            if spans.is_empty() {
                continue;
            }
            let pod = PodName {
                cluster: node.cluster(),
                node: node.name(),
                namespace: &allocation.namespace,
                name: &allocation.pod,
            };
            let candidate = candidates.entry(pod).or_insert_with(|| UnexplainedAllocation {
                node,
                spans: Vec::new(),
                devices: BTreeSet::new(),
            });
            candidate.spans.extend(spans);
            candidate.devices.extend(&allocation.device);
        }
    }
    candidates
}

/// What all the copies of one pod say about its time in the API.
struct ApiRecord {
    listed: Span,
    deleted_at: Option<Timestamp>,
}

/// For each candidate's name, when the API had a pod of that name, running or not.
fn api_lifetimes(facts: &Facts, candidates: &Candidates) -> HashMap<Symbol, Vec<Span>> {
    let names: HashSet<Symbol> =
        candidates.keys().filter_map(|pod| facts.symbols.get(pod.name)).collect();
    let mut records: HashMap<(Symbol, u128), ApiRecord> = HashMap::default();
    for pod in facts.pods.iter().filter(|pod| names.contains(&pod.name)) {
        let name = PodName {
            cluster: facts.cluster(pod.origin),
            node: facts.text(pod.node),
            namespace: facts.text(pod.namespace),
            name: facts.text(pod.name),
        };
        if !candidates.contains_key(&name) {
            continue;
        }
        let observed = pod.during().clamped(facts.covered(pod.origin));
        let record = records.entry((pod.name, pod.identity)).or_insert_with(|| ApiRecord {
            listed: Span::new(pod.bound().unwrap_or(observed.start), observed.end),
            deleted_at: None,
        });
        record.listed = record.listed.hull(observed);
        record.deleted_at = pod.gone().or(record.deleted_at);
    }

    let mut lifetimes: HashMap<Symbol, Vec<Span>> = HashMap::default();
    for ((name, _), ApiRecord { listed, deleted_at }) in records {
        let lifetime = Span::new(listed.start, deleted_at.unwrap_or(listed.end));
        lifetimes.entry(name).or_default().push(lifetime);
    }
    lifetimes
}

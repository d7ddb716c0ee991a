//! Whether each node's device plugin, scheduler and hardware agree, disagree or cannot be compared.

use std::collections::{BTreeMap, BTreeSet};

use rayon::prelude::*;
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_model::delivery::SILENT_AFTER;
use slicebook_model::text::Text;
use slicebook_model::time::format_duration;

use super::node_context::{NodeContext, is_settled};
use super::rule_context::RuleContext;
use super::rules::coverage_gaps::attribution_gaps;
use crate::tracker::{Finding, NodeIntegrity, NodeState, Rule};

/// The state of every node that still exists. Muting a finding does not make its node sound.
pub(super) fn node_states(context: &RuleContext, findings: &[Finding]) -> Vec<NodeState> {
    let mut broken_rules: BTreeMap<(&Text, &Text), BTreeSet<Rule>> = BTreeMap::new();
    for finding in findings.iter().filter(|finding| finding.resolved.is_none()) {
        let detection = &finding.detection;
        if detection.rule.spec().degrades_node()
            && let Some(cluster) = &detection.cluster
            && let Some(node) = &detection.node
        {
            broken_rules.entry((cluster, node)).or_default().insert(detection.rule);
        }
    }
    context
        .nodes
        .par_iter()
        .filter(|node| node.exists())
        .map(|node| node_state(context, node, broken_rules.get(&(node.cluster(), node.name()))))
        .collect()
}

fn node_state(
    context: &RuleContext,
    node: &NodeContext,
    broken_rules: Option<&BTreeSet<Rule>>,
) -> NodeState {
    let (state, reason) = if let Some(rules) = broken_rules {
        let titles: Vec<String> =
            rules.iter().map(|rule| format!("{}.", rule.spec().title)).collect();
        (NodeIntegrity::Degraded, titles.join(" "))
    } else if let Some(reason) = why_not_verifiable(context, node) {
        (NodeIntegrity::NotVerifiable, reason)
    } else {
        (NodeIntegrity::Agrees, "The device plugin, the scheduler and the hardware agree.".into())
    };
    NodeState { cluster: node.cluster().clone(), node: node.name().clone(), state, reason }
}

fn why_not_verifiable(context: &RuleContext, node: &NodeContext) -> Option<String> {
    if context.cost_model.is_snapshot() {
        return Some("A dump does not show what the hardware does.".into());
    }
    if node.current.availability == NodeAvailability::Unobserved {
        return Some("Its pods are not known.".into());
    }
    let cluster_silence = context.now - node.window.end;
    if cluster_silence > SILENT_AFTER {
        let age = format_duration(cluster_silence);
        return Some(format!("Its cluster was last observed {age} ago."));
    }
    if node.current.availability == NodeAvailability::NotReady {
        return Some("It is not ready.".into());
    }
    if !is_settled(node.current) {
        return Some("It is being repartitioned, or its driver is being upgraded.".into());
    }
    let Some(collected) = node.collected_spans.last() else {
        return Some("No collector reports from it.".into());
    };
    let collector_silence = context.now - collected.end;
    if collector_silence > SILENT_AFTER {
        let age = format_duration(collector_silence);
        return Some(format!("Its collector was last heard {age} ago."));
    }
    let ongoing_gap =
        attribution_gaps(node).into_iter().find(|gap| gap.span.end == collected.end)?;
    Some(ongoing_gap.reason.into())
}

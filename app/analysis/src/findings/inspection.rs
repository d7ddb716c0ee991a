//! Runs the rules on some books, and brings a register up to date.

use std::collections::BTreeMap;

use foldhash::HashSet;
use rayon::prelude::*;

use super::budget;
use super::node_context::NodeContext;
use super::rule_context::RuleContext;
use super::rules::{self, coverage_gaps::blind_times, drift::is_settled};
use crate::tracker::{
    Detection, EditableSetting, Finding, FindingTracker, NodeIntegrity, NodeState, Rule,
};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_model::delivery::SILENT_AFTER;
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::{Span, Timestamp, format_duration};

impl FindingTracker {
    /// Runs every rule. Doing so again on the same evidence changes nothing.
    pub fn inspect(&mut self, cost_model: &CostModel, now: Timestamp) {
        let scene = RuleContext::new(cost_model, now);
        self.budgets = budget::budget_statuses(cost_model, now);
        let mut signs = rules::signs(&scene);
        signs.extend(self.budgets.iter().filter_map(|outlook| outlook.sign(cost_model, now)));
        signs.sort_by(|a, b| {
            (a.span, a.rule, &a.summary, &a.node).cmp(&(b.span, b.rule, &b.summary, &b.node))
        });
        let seen: HashSet<Text> = signs
            .iter()
            .filter(|sign| sign.rule.spec().depends_on.is_some())
            .map(Detection::key)
            .collect();
        self.take(signs);
        let prices = cost_model.prices().revision();
        let rules = cost_model.settings().ownership_revision();
        let budgets = short_hash((&prices, &rules, &cost_model.settings().budgets[..]));
        for finding in self.findings.iter_mut().filter(|finding| finding.resolved.is_none()) {
            let Detection { rule, span, .. } = finding.detection;
            let settings = rule.spec().depends_on.map(|setting| match setting {
                EditableSetting::Prices => prices.clone(),
                EditableSetting::Rules => rules.clone(),
                EditableSetting::Budgets => budgets.clone(),
            });
            if settings.is_some() && seen.contains(&finding.detection.key()) {
                finding.seen_under.clone_from(&settings);
            }
            // What an edit has ended needs no time to prove itself, and imported history has no more time to give.
            let calm = if settings == finding.seen_under { rule.spec().resolve_after } else { 0 };
            let is_calm = |vigil: &Span| vigil.end - vigil.start.max(span.end) >= calm;
            // A dump's time stands still, and what it shows holds for as long as it is open.
            let vigil = scene
                .last_observed_span(&finding.detection, &self.budgets)
                .filter(|_| !cost_model.is_snapshot());
            finding.resolved = vigil.filter(is_calm).map(|vigil| vigil.end);
        }
        self.forget(now);
        (self.inspected_at, self.nodes) = (now, self.node_states(&scene));
    }

    /// A mute silences a finding, but does not make its node sound.
    fn node_states(&self, scene: &RuleContext) -> Vec<NodeState> {
        let mut faults: BTreeMap<_, Vec<Rule>> = BTreeMap::new();
        for Finding { detection: sign, .. } in self.findings.iter().filter(|finding| {
            finding.resolved.is_none() && finding.detection.rule.spec().degrades_node()
        }) {
            faults.entry((sign.cluster.as_ref(), sign.node.as_ref())).or_default().push(sign.rule);
        }
        let state = |host: &NodeContext| {
            let (state, reason) = match (
                faults.get(&(Some(host.cluster()), Some(host.name()))),
                doubt(scene, host),
            ) {
                (Some(rules), _) => (
                    NodeIntegrity::Degraded,
                    Rule::ALL
                        .iter()
                        .filter(|rule| rules.contains(rule))
                        .map(|rule| format!("{}.", rule.spec().title))
                        .collect::<Vec<_>>()
                        .join(" "),
                ),
                (None, Some(doubt)) => (NodeIntegrity::NotVerifiable, doubt),
                (None, None) => (
                    NodeIntegrity::Agrees,
                    "The plugin, the scheduler and the hardware agree.".into(),
                ),
            };
            NodeState { cluster: host.cluster().clone(), node: host.name().clone(), state, reason }
        };
        scene
            .hosts
            .par_iter()
            .filter(|host| host.node_period.span.end >= host.window.end)
            .map(state)
            .collect()
    }
}

/// Why a node's views cannot be compared as it stands.
fn doubt(scene: &RuleContext, host: &NodeContext) -> Option<String> {
    let now = scene.now;
    let seen = host.seen(&[]).last().map(|span| span.end);
    match (host.node_period.availability, seen) {
        _ if scene.cost_model.is_snapshot() => {
            Some("A dump does not show what the hardware does.".into())
        }
        (NodeAvailability::Unobserved, _) => Some("Its pods are not known.".into()),
        _ if now - host.window.end > SILENT_AFTER => Some(format!(
            "Its cluster was last observed {} ago.",
            format_duration(now - host.window.end)
        )),
        (NodeAvailability::NotReady, _) => Some("It is not ready.".into()),
        _ if !is_settled(host.node_period) => {
            Some("It is being repartitioned, or its driver upgraded.".into())
        }
        (_, None) => Some("No collector reports from it.".into()),
        (_, Some(end)) if now - end > SILENT_AFTER => {
            Some(format!("Its collector was last heard {} ago.", format_duration(now - end)))
        }
        (_, Some(end)) => blind_times(host)
            .into_iter()
            .find(|(_, spans)| spans.last().is_some_and(|span| span.end == end))
            .map(|(why, _)| why.into()),
    }
}

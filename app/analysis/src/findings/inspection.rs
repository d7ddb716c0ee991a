//! Runs the rules on some books, and brings a register up to date.

use std::collections::BTreeMap;

use foldhash::HashSet;
use rayon::prelude::*;

use super::budget;
use super::host::Host;
use super::rules::{self, blind::blind_times, drift::is_settled};
use super::scene::Scene;
use crate::register::{Finding, NodeState, Register, Rule, Setting, Sign, Verdict};
use slicebook_accounting::books::Books;
use slicebook_accounting::ledger::State;
use slicebook_model::delivery::SILENT_AFTER;
use slicebook_model::text::{Text, code};
use slicebook_model::time::{Second, Span, length};

impl Register {
    /// Runs every rule. Doing so again on the same evidence changes nothing.
    pub fn inspect(&mut self, books: &Books, now: Second) {
        let scene = Scene::new(books, now);
        self.budgets = budget::outlooks(books, now);
        let mut signs = rules::signs(&scene);
        signs.extend(self.budgets.iter().filter_map(|outlook| outlook.sign(books, now)));
        signs.sort_by(|a, b| (a.span, a.rule, &a.summary, &a.node).cmp(&(b.span, b.rule, &b.summary, &b.node)));
        let seen: HashSet<Text> = signs.iter().filter(|sign| sign.rule.spec().reads.is_some()).map(Sign::key).collect();
        self.take(signs);
        let (prices, rules) = (books.prices().revision(), books.terms().rules_revision());
        let budgets = code((&prices, &rules, &books.terms().budgets[..]));
        for finding in self.findings.iter_mut().filter(|finding| finding.resolved.is_none()) {
            let Sign { rule, span, .. } = finding.sign;
            let settings = rule.spec().reads.map(|setting| match setting {
                Setting::Prices => prices.clone(),
                Setting::Rules => rules.clone(),
                Setting::Budgets => budgets.clone(),
            });
            if settings.is_some() && seen.contains(&finding.sign.key()) {
                finding.seen_under.clone_from(&settings);
            }
            // What an edit has ended needs no time to prove itself, and imported history has no more time to give.
            let calm = if settings == finding.seen_under { rule.spec().calm } else { 0 };
            let is_calm = |vigil: &Span| vigil.end - vigil.start.max(span.end) >= calm;
            // A dump's time stands still, and what it shows holds for as long as it is open.
            let vigil = scene.vigil(&finding.sign, &self.budgets).filter(|_| !books.is_snapshot());
            finding.resolved = vigil.filter(is_calm).map(|vigil| vigil.end);
        }
        self.forget(now);
        (self.inspected, self.nodes) = (now, self.node_states(&scene));
    }

    /// A mute silences a finding, but does not make its node sound.
    fn node_states(&self, scene: &Scene) -> Vec<NodeState> {
        let mut faults: BTreeMap<_, Vec<Rule>> = BTreeMap::new();
        for Finding { sign, .. } in
            self.findings.iter().filter(|finding| finding.resolved.is_none() && finding.sign.rule.spec().degrades())
        {
            faults.entry((sign.cluster.as_ref(), sign.node.as_ref())).or_default().push(sign.rule);
        }
        let state = |host: &Host| {
            let (state, reason) = match (faults.get(&(Some(host.cluster()), Some(host.name()))), doubt(scene, host)) {
                (Some(rules), _) => (
                    Verdict::Degraded,
                    Rule::ALL
                        .iter()
                        .filter(|rule| rules.contains(rule))
                        .map(|rule| format!("{}.", rule.spec().title))
                        .collect::<Vec<_>>()
                        .join(" "),
                ),
                (None, Some(doubt)) => (Verdict::NotVerifiable, doubt),
                (None, None) => (Verdict::Agrees, "The plugin, the scheduler and the hardware agree.".into()),
            };
            NodeState { cluster: host.cluster().clone(), node: host.name().clone(), state, reason }
        };
        scene.hosts.par_iter().filter(|host| host.site.span.end >= host.window.end).map(state).collect()
    }
}

/// Why a node's views cannot be compared as it stands.
fn doubt(scene: &Scene, host: &Host) -> Option<String> {
    let (now, seen) = (scene.now, host.seen(&[]).last().map(|span| span.end));
    match (host.site.state, seen) {
        _ if scene.books.is_snapshot() => Some("A dump does not show what the hardware does.".into()),
        (State::Unobserved, _) => Some("Its pods are not known.".into()),
        _ if now - host.window.end > SILENT_AFTER => {
            Some(format!("Its cluster was last observed {} ago.", length(now - host.window.end)))
        }
        (State::NotReady, _) => Some("It is not ready.".into()),
        _ if !is_settled(host.site) => Some("It is being repartitioned, or its driver upgraded.".into()),
        (_, None) => Some("No collector reports from it.".into()),
        (_, Some(end)) if now - end > SILENT_AFTER => {
            Some(format!("Its collector was last heard {} ago.", length(now - end)))
        }
        (_, Some(end)) => blind_times(host)
            .into_iter()
            .find(|(_, spans)| spans.last().is_some_and(|span| span.end == end))
            .map(|(why, _)| why.into()),
    }
}

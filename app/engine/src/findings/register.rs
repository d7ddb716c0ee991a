//! Findings over time: each opens once, follows its signs, and resolves when it has been seen to be over.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::host::Host;
use super::rules::{self, blind::blind_times, drift::is_settled};
use super::scene::Scene;
use super::sign::code;
use super::{Mark, Marking, Outlook, Rule, Sign, budget};
use crate::books::Books;
use crate::delivery::SILENT_AFTER;
use crate::ledger::State;
use crate::text::{Text, named_enum};
use crate::time::{DAY, HOUR, Second, Span, length};

const RESOLVED_KEPT_FOR: Second = 90 * DAY;
const RESOLVED_KEPT_MAX: usize = 10_000;

/// This is also the stored format. A new field needs a default, and none may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Text,
    /// Its latest, with the span from when it was first seen to when it was last.
    pub sign: Sign,
    /// What has been at stake so far.
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub resolved: Option<Second>,
    /// The last that people were told of it.
    pub told: Option<News>,
    /// It was found since news was last taken, and so is news even if it is over, as after a collector's backlog.
    #[serde(skip)]
    is_new: bool,
}

named_enum! {
    News { Opened = "opened", Muted = "muted", Resolved = "resolved" }
}

named_enum! {
    /// Whether a node's three views agree.
    Verdict { Degraded = "degraded", NotVerifiable = "not_verifiable", Agrees = "agrees" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeState {
    pub cluster: Text,
    pub node: Text,
    pub state: Verdict,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Register {
    /// In the order in which they opened.
    pub findings: Vec<Finding>,
    // The rest is as of the last inspection, and is not stored.
    pub inspected: Second,
    pub nodes: Vec<NodeState>,
    pub budgets: Vec<Outlook>,
}

impl Finding {
    fn open(sign: Sign) -> Finding {
        let id = format!("{}-{}", code((sign.rule, sign.kind())), code((sign.key(), sign.span.start))).into();
        let first = Sign { span: Span::new(sign.span.start, sign.span.start), ..sign.clone() };
        let mut finding =
            Finding { id, sign: first, gpu_hours: 0.0, cost: None, resolved: None, told: None, is_new: true };
        let filled = 1.0 - sign.unfilled;
        finding.follow(sign);
        Finding { gpu_hours: finding.gpu_hours * filled, cost: finding.cost.map(|cost| cost * filled), ..finding }
    }

    fn follow(&mut self, sign: Sign) {
        let seen = self.sign.span;
        if sign.span.end >= seen.end {
            let hours = (sign.span.end - sign.span.start.max(seen.end)) as f64 / HOUR as f64;
            let more = sign.hourly.filter(|_| hours > 0.0).map(|hourly| self.cost.unwrap_or(0.0) + hourly * hours);
            (self.gpu_hours, self.cost) = (self.gpu_hours + sign.gpus * hours, sign.amount.or(more).or(self.cost));
            self.sign = Sign { span: Span::new(seen.start, sign.span.end), is_ripe: false, unfilled: 0.0, ..sign };
        }
    }

    /// What a mute names: the same for every finding of its rule and [kind](Sign::kind).
    pub fn pattern(&self) -> &str {
        self.id.split('-').next().unwrap_or_default()
    }

    /// A mute counts before an acknowledgement.
    pub fn mark<'a>(&self, marks: &'a [Mark], now: Second) -> Option<&'a Mark> {
        let find = |target: &str| {
            marks.binary_search_by(|mark| mark.target.as_str().cmp(target)).ok().map(|place| &marks[place])
        };
        find(self.pattern()).filter(|mark| mark.holds(now)).or_else(|| find(&self.id))
    }

    pub fn is_muted(&self, marks: &[Mark], now: Second) -> bool {
        self.mark(marks, now).is_some_and(|mark| mark.marking == Marking::Muted)
    }

    /// What people have yet to be told, which from now on they are taken to know.
    pub fn take_news(&mut self, marks: &[Mark], now: Second) -> Option<News> {
        let is_new = std::mem::take(&mut self.is_new);
        let news = match (self.told, self.is_muted(marks, now), self.resolved) {
            (Some(News::Opened), _, Some(_)) => News::Resolved,
            (Some(News::Opened), true, None) => News::Muted,
            (None | Some(News::Muted), false, None) => News::Opened,
            (None, false, Some(_)) if is_new => News::Opened,
            _ => return None,
        };
        self.told = Some(news);
        Some(news)
    }
}

impl Register {
    /// Runs every rule. Doing so again on the same evidence changes nothing.
    pub fn inspect(&mut self, books: &Books, now: Second) {
        let scene = Scene::new(books, now);
        self.budgets = budget::outlooks(books, now);
        let mut signs = rules::signs(&scene);
        signs.extend(self.budgets.iter().filter_map(|outlook| outlook.sign(books, now)));
        signs.sort_by(|a, b| (a.span, a.rule, &a.summary, &a.node).cmp(&(b.span, b.rule, &b.summary, &b.node)));
        self.take(signs);
        for finding in self.findings.iter_mut().filter(|finding| finding.resolved.is_none()) {
            let Sign { rule, span, .. } = finding.sign;
            let is_calm = |vigil: &Span| vigil.end - vigil.start.max(span.end) >= rule.spec().calm;
            // A dump's time stands still, and what it shows holds for as long as it is open.
            let vigil = scene.vigil(&finding.sign, &self.budgets).filter(|_| !books.is_snapshot());
            finding.resolved = vigil.filter(is_calm).map(|vigil| vigil.end);
        }
        self.forget(now);
        (self.inspected, self.nodes) = (now, self.node_states(&scene));
    }

    fn take(&mut self, signs: Vec<Sign>) {
        let mut latest: HashMap<Text, usize> =
            self.findings.iter().enumerate().map(|(place, finding)| (finding.sign.key(), place)).collect();
        for mut sign in signs {
            let key = sign.key();
            match latest.get(&key).map(|&place| &mut self.findings[place]) {
                Some(open @ Finding { resolved: None, .. }) => {
                    open.follow(sign);
                    continue;
                }
                // What it has already told stays in sight for a while.
                Some(&mut Finding { resolved: Some(time), .. }) if sign.span.end <= time => continue,
                Some(&mut Finding { resolved: Some(time), .. }) => sign.span.start = sign.span.start.max(time),
                None => {}
            }
            if sign.is_ripe {
                latest.insert(key, self.findings.len());
                self.findings.push(Finding::open(sign));
            }
        }
    }

    fn forget(&mut self, now: Second) {
        let mut excess =
            self.findings.iter().filter(|finding| finding.resolved.is_some()).count().saturating_sub(RESOLVED_KEPT_MAX);
        self.findings.retain(|finding| {
            let is_dropped = finding.resolved.is_some_and(|time| excess > 0 || time < now - RESOLVED_KEPT_FOR);
            excess = excess.saturating_sub(is_dropped.into());
            !is_dropped
        });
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

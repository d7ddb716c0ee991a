//! Cuts a node's life into sites, and bridges the times in which its labels or capacity were away.

use std::sync::Arc;

use super::node::NodeLife;
use super::timeline::fill_gaps;
use super::{Rows, Site, State};
use crate::cluster::Node;
use crate::note::Problem;
use crate::price::{Machine, Pricer};
use crate::share::{Count, Evidence, Supply};
use crate::time::{Second, Span};

/// A period in which one copy of a node and one set of devices count.
#[derive(Clone)]
pub struct Epoch<'a> {
    span: Span,
    node: &'a Arc<Node>,
    pub evidence: Evidence<'a>,
    pub machine: Machine,
    state: State,
    /// Unknown only if it is in all of the node's epochs.
    pub count: Option<Count>,
}

pub fn epochs<'a>(life: &NodeLife<'a>, pricer: &Pricer, is_snapshot: bool) -> Vec<Epoch<'a>> {
    let spans = life.span.cut(life.changes());
    // Prometheus often has no labels, but a node's type and region are the same all its life.
    let mut labelled: Vec<_> = spans
        .iter()
        .map(|span| Some(life.versions.at(span.start)).filter(|node| !node.meta.labels.is_empty()))
        .collect();
    fill_gaps(&mut labelled);
    let uncounted = |(span, labelled): (Span, Option<&Arc<Node>>)| {
        let node = life.versions.at(span.start);
        let evidence = Evidence::new(node, life.devices_at(span.start), life.inventory_at(span.start));
        let mut machine = Machine::of(life.cluster, &labelled.unwrap_or(node).meta);
        machine.model = evidence.model(&machine);
        Epoch { span, node, evidence, machine, state: State::Ready, count: None }
    };
    let mut by_version: Vec<Epoch> = spans.into_iter().zip(labelled).map(uncounted).collect();
    let mut models: Vec<_> = by_version.iter().map(|epoch| epoch.machine.model.clone()).collect();
    fill_gaps(&mut models);
    by_version.iter_mut().zip(models).for_each(|(epoch, model)| epoch.machine.model = model);

    let mut epochs = Vec::new();
    for epoch in &by_version {
        let rows = pricer.matching(&epoch.machine);
        let changes = rows.card_changes().chain(epoch.node.unready_since).filter(|_| !is_snapshot);
        epochs.extend(epoch.span.cut(changes).into_iter().map(|span| Epoch {
            span,
            state: state(life, epoch.node, span.start, is_snapshot),
            count: Count::of(&epoch.evidence, &epoch.machine, rows.cards(span.start)),
            ..epoch.clone()
        }));
    }
    for accept_weak in [false, true] {
        let mut counts: Vec<_> =
            epochs.iter().map(|epoch| epoch.count.filter(|count| accept_weak || !count.is_weak)).collect();
        fill_gaps(&mut counts);
        epochs.iter_mut().zip(counts).for_each(|(epoch, count)| epoch.count = count.or(epoch.count));
    }
    epochs
}

fn state(life: &NodeLife, node: &Node, time: Second, is_snapshot: bool) -> State {
    if !life.observed.iter().any(|span| span.contains(time)) {
        State::Unobserved
    } else if node.unready_since.is_some_and(|since| is_snapshot || since <= time) {
        State::NotReady
    } else if node.cordoned {
        State::Cordoned
    } else {
        State::Ready
    }
}

/// Sites without rows yet, each with the evidence for it. `otherwise` is for a node whose cards are never told.
pub fn sites<'e, 'a>(epochs: &'e [Epoch<'a>], otherwise: Count) -> Vec<(Site, &'e Evidence<'a>)> {
    let count = |epoch: &Epoch| epoch.count.unwrap_or(otherwise);
    let supplies: Vec<Supply> =
        epochs.iter().map(|epoch| Supply::of(&epoch.evidence, &epoch.machine, count(epoch).cards)).collect();
    // While nothing is offered, held devices keep their last known share.
    let mut offers: Vec<_> =
        supplies.iter().map(|supply| Some(supply.offers.clone()).filter(|offers| !offers.is_empty())).collect();
    fill_gaps(&mut offers);

    let mut sites: Vec<(Site, &Evidence)> = Vec::new();
    for ((epoch, supply), offers) in epochs.iter().zip(supplies).zip(offers) {
        let supply = Supply { offers: offers.unwrap_or_default(), ..supply };
        match sites.last_mut() {
            Some((last, evidence)) if continues(last, evidence, epoch, &supply) => last.span.end = epoch.span.end,
            _ => {
                let site = Site {
                    span: epoch.span,
                    node: epoch.node.clone(),
                    machine: epoch.machine.clone(),
                    supply,
                    cards_source: count(epoch).source,
                    state: epoch.state,
                    idle: Vec::new(),
                    flags: Vec::new(),
                    bystanders: Vec::new(),
                    rows: Rows::default(),
                };
                sites.push((site, &epoch.evidence));
            }
        }
    }
    for (site, _) in &mut sites {
        let mut problems =
            if site.state == State::Unobserved { vec![Problem::Unobserved] } else { site.supply.problems.clone() };
        problems.extend(epochs[0].count.is_none().then_some(Problem::UnknownCards));
        problems.into_iter().for_each(|problem| site.flag(problem, site.span));
    }
    sites
}

fn continues(site: &Site, evidence: &Evidence, epoch: &Epoch, supply: &Supply) -> bool {
    let (before, after) = (&site.node, epoch.node);
    (site.state, &site.machine, &site.supply, &evidence.devices)
        == (epoch.state, &epoch.machine, supply, &epoch.evidence.devices)
        && (&before.meta.labels, &before.capacity, &before.allocatable, &before.taints)
            == (&after.meta.labels, &after.capacity, &after.allocatable, &after.taints)
}

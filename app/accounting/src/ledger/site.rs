//! Joins a node's epochs into sites, and bridges the times in which it offered nothing.

use super::epoch::Epoch;
use super::timeline::fill_gaps;
use super::{Rows, Site, State};
use crate::note::Problem;
use crate::share::{Count, Evidence, Supply};

/// Sites without rows yet, each with the evidence for it. `otherwise` is for a node whose cards are never told.
pub fn sites<'e, 'a>(epochs: &'e [Epoch<'a>], otherwise: Count) -> Vec<(Site, &'e Evidence<'a>)> {
    let count = |epoch: &Epoch| epoch.tally.count.unwrap_or(otherwise);
    let supplies: Vec<Supply> =
        epochs.iter().map(|epoch| Supply::of(&epoch.evidence, &epoch.machine, count(epoch).cards)).collect();
    // While nothing is offered, held devices keep their last known share.
    let offered = |supply: &Supply| {
        let is_silent = supply.offers.is_empty() && supply.amounts.is_empty() && supply.register.is_none();
        (!is_silent).then(|| (supply.offers.clone(), supply.amounts.clone()))
    };
    let mut offers: Vec<_> = supplies.iter().map(offered).collect();
    fill_gaps(&mut offers);

    let mut sites: Vec<(Site, &Evidence)> = Vec::new();
    for ((epoch, mut supply), offers) in epochs.iter().zip(supplies).zip(offers) {
        (supply.offers, supply.amounts) = offers.unwrap_or_default();
        supply.problems.extend(epoch.tally.problems.iter().cloned());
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
        problems.extend(epochs[0].tally.count.is_none().then_some(Problem::UnknownCards));
        problems.into_iter().for_each(|problem| site.flag(problem, site.span));
    }
    sites
}

fn continues(site: &Site, evidence: &Evidence, epoch: &Epoch, supply: &Supply) -> bool {
    let (before, after) = (&site.node, epoch.node);
    site.span.end == epoch.span.start
        && (site.state, &site.machine, &site.supply, &evidence.devices)
            == (epoch.state, &epoch.machine, supply, &epoch.evidence.devices)
        && (&before.meta.labels, &before.capacity, &before.allocatable, &before.taints)
            == (&after.meta.labels, &after.capacity, &after.allocatable, &after.taints)
}

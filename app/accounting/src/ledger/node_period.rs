//! Joins a node's epochs into sites, and bridges the times in which it offered nothing.

use super::epoch::Epoch;
use super::timeline::fill_gaps;
use super::{NodeAvailability, NodePeriod, RowIndex};
use crate::note::DataProblem;
use crate::share::{GpuCount, GpuSupply, NodeEvidence};

/// Sites without rows yet, each with the evidence for it. `otherwise` is for a node whose cards are never told.
pub fn node_periods<'e, 'a>(
    epochs: &'e [Epoch<'a>],
    otherwise: GpuCount,
) -> Vec<(NodePeriod, &'e NodeEvidence<'a>)> {
    let count = |epoch: &Epoch| epoch.tally.count.unwrap_or(otherwise);
    let supplies: Vec<GpuSupply> = epochs
        .iter()
        .map(|epoch| GpuSupply::of(&epoch.evidence, &epoch.machine, count(epoch).gpus))
        .collect();
    // While nothing is offered, held devices keep their last known share.
    let offered = |supply: &GpuSupply| {
        let is_silent = supply.offers.is_empty()
            && supply.divisible_resources.is_empty()
            && supply.registry.is_none();
        (!is_silent).then(|| (supply.offers.clone(), supply.divisible_resources.clone()))
    };
    let mut offers: Vec<_> = supplies.iter().map(offered).collect();
    fill_gaps(&mut offers);

    let mut node_periods: Vec<(NodePeriod, &NodeEvidence)> = Vec::new();
    for ((epoch, mut supply), offers) in epochs.iter().zip(supplies).zip(offers) {
        (supply.offers, supply.divisible_resources) = offers.unwrap_or_default();
        supply.problems.extend(epoch.tally.problems.iter().cloned());
        match node_periods.last_mut() {
            Some((last, evidence)) if continues(last, evidence, epoch, &supply) => {
                last.span.end = epoch.span.end
            }
            _ => {
                let node_period = NodePeriod {
                    span: epoch.span,
                    node: epoch.node.clone(),
                    machine: epoch.machine.clone(),
                    supply,
                    gpu_count_source: count(epoch).source,
                    availability: epoch.state,
                    idle_runs: Vec::new(),
                    problems: Vec::new(),
                    pods_without_requests: Vec::new(),
                    rows: RowIndex::default(),
                };
                node_periods.push((node_period, &epoch.evidence));
            }
        }
    }
    for (node_period, _) in &mut node_periods {
        let mut problems = if node_period.availability == NodeAvailability::Unobserved {
            vec![DataProblem::Unobserved]
        } else {
            node_period.supply.problems.clone()
        };
        problems.extend(epochs[0].tally.count.is_none().then_some(DataProblem::UnknownCards));
        for problem in problems {
            node_period.add_problem(problem, node_period.span);
        }
    }
    node_periods
}

fn continues(
    node_period: &NodePeriod,
    evidence: &NodeEvidence,
    epoch: &Epoch,
    supply: &GpuSupply,
) -> bool {
    let before = &node_period.node;
    let after = epoch.node;
    node_period.span.end == epoch.span.start
        && (node_period.availability, &node_period.machine, &node_period.supply, &evidence.devices)
            == (epoch.state, &epoch.machine, supply, &epoch.evidence.devices)
        && (&before.meta.labels, &before.capacity, &before.allocatable, &before.taints)
            == (&after.meta.labels, &after.capacity, &after.allocatable, &after.taints)
}

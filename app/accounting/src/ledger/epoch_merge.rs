//! Joins a node's consecutive epochs into node periods, where nothing that matters differs.

use super::epoch::Epoch;
use super::node_period::{NodeAvailability, NodePeriod};
use super::rows::RowIndex;
use super::timeline::fill_gaps;
use crate::note::DataProblem;
use crate::share::{GpuCount, GpuSupply, NodeEvidence};

/// Node periods that have no rows yet, each with its evidence.
/// `fallback` is the count for a node of which no source gives one.
pub(super) fn node_periods<'e, 'a>(
    epochs: &'e [Epoch<'a>],
    fallback: GpuCount,
) -> Vec<(NodePeriod, &'e NodeEvidence<'a>)> {
    let count = |epoch: &Epoch| epoch.estimate.count.unwrap_or(fallback);
    let mut supplies: Vec<GpuSupply> = epochs
        .iter()
        .map(|epoch| GpuSupply::of(&epoch.evidence, &epoch.machine, count(epoch).gpus))
        .collect();
    fill_missing_offers(&mut supplies);

    let mut periods: Vec<(NodePeriod, &NodeEvidence)> = Vec::new();
    for (epoch, mut supply) in epochs.iter().zip(supplies) {
        supply.problems.extend_from_slice(&epoch.estimate.problems);
        if let Some((last, evidence)) = periods.last_mut()
            && continues(last, evidence, epoch, &supply)
        {
            last.span.end = epoch.span.end;
            continue;
        }
        let period = NodePeriod {
            span: epoch.span,
            node: epoch.node.clone(),
            machine: epoch.machine.clone(),
            supply,
            gpu_count_source: count(epoch).source,
            availability: epoch.availability,
            idle_runs: Vec::new(),
            problems: Vec::new(),
            pods_without_requests: Vec::new(),
            rows: RowIndex::default(),
        };
        periods.push((period, &epoch.evidence));
    }

    for (period, _) in &mut periods {
        let problems = match period.availability {
            NodeAvailability::Unobserved => vec![DataProblem::Unobserved],
            _ => period.supply.problems.clone(),
        };
        for problem in problems {
            period.add_problem(problem, period.span);
        }
        if epochs[0].estimate.count.is_none() {
            period.add_problem(DataProblem::UnknownGpuCount, period.span);
        }
    }
    periods
}

/// While a node offers nothing, as when its device plugin restarts, the devices that pods still
/// have keep their last known share.
fn fill_missing_offers(supplies: &mut [GpuSupply]) {
    let mut offers = Vec::with_capacity(supplies.len());
    for supply in supplies.iter() {
        if supply.offers_nothing() {
            offers.push(None);
        } else {
            offers.push(Some((supply.offers.clone(), supply.divisible_resources.clone())));
        }
    }
    fill_gaps(&mut offers);
    for (supply, offers) in supplies.iter_mut().zip(offers) {
        (supply.offers, supply.divisible_resources) = offers.unwrap_or_default();
    }
}

/// Whether `epoch`, whose supply is `supply`, only lengthens `period`.
fn continues(
    period: &NodePeriod,
    evidence: &NodeEvidence,
    epoch: &Epoch,
    supply: &GpuSupply,
) -> bool {
    period.span.end == epoch.span.start
        && period.availability == epoch.availability
        && period.machine == epoch.machine
        && period.supply == *supply
        && evidence.devices == epoch.evidence.devices
        && period.node.meta.labels == epoch.node.meta.labels
        && period.node.capacity == epoch.node.capacity
        && period.node.allocatable == epoch.node.allocatable
        && period.node.taints == epoch.node.taints
}

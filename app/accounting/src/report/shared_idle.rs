//! Spreads idle over the pods that held the same GPU model in the same cluster.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};

use super::ReportError;
use super::grouped_figures::GroupedFigures;
use super::row_keys::{RowKey, RowKeys};
use crate::cost_model::CostModel;
use slicebook_model::time::Span;
use slicebook_model::units::{CostFigures, Share};

/// Each kind of idle is tried against each recipient. This many tries take a few seconds.
const PAIRS_MAX: u64 = 50_000_000;

/// For each site, a number for its cluster and model, unless nobody held that model there.
pub fn pools(cost_model: &CostModel, window: Span) -> Vec<Option<usize>> {
    let mut names = IndexSet::<_, RandomState>::default();
    let mut is_held = Vec::new();
    let mut pools = vec![None; cost_model.ledger.node_periods.len()];
    for (index, node_period, _) in cost_model.node_periods_in(window) {
        let pool = names
            .insert_full((
                &node_period.machine.cluster,
                &node_period.machine.vendor,
                node_period.machine.model_name(),
            ))
            .0;
        is_held.resize(names.len(), false);
        is_held[pool] = is_held[pool]
            || node_period
                .rows_in(window)
                .any(|(row, _)| cost_model.ledger.allocations.of_row(row).charged[0] > Share::ZERO);
        pools[index] = Some(pool);
    }
    pools.into_iter().map(|pool| pool.filter(|&pool| is_held[pool])).collect()
}

#[derive(Default)]
pub struct IdleSharing {
    /// By pool, and marked with all but the pod dimensions.
    idle: GroupedFigures<(usize, RowKey)>,
    /// By pool and pod dimensions, the GPU time that was held, before any filter.
    held: IndexMap<(usize, RowKey), u128, RandomState>,
}

impl IdleSharing {
    pub fn add_idle(
        &mut self,
        pool: usize,
        mark: RowKey,
        bin: usize,
        figures: CostFigures,
    ) -> Result<(), ReportError> {
        let group = self.idle.group((pool, mark));
        self.idle.add(group, bin, figures)
    }

    pub fn add_held(&mut self, pool: usize, pod_version: RowKey, time: u128) {
        if time > 0 {
            *self.held.entry((pool, pod_version)).or_default() += time;
        }
    }

    pub fn join(mut self, other: IdleSharing) -> Result<IdleSharing, ReportError> {
        for ((pool, pod_version), time) in other.held {
            self.add_held(pool, pod_version, time);
        }
        Ok(IdleSharing { idle: self.idle.join(other.idle)?, ..self })
    }

    /// Each recipient takes what lies between two running fractions, so the parts add up exactly.
    pub fn spread(
        self,
        marks: &RowKeys,
        tally: &mut GroupedFigures<u128>,
    ) -> Result<(), ReportError> {
        // In an order that does not depend on how the pass was divided.
        let mut held: Vec<((usize, RowKey), u128)> = self.held.into_iter().collect();
        held.sort_unstable_by_key(|&(key, _)| key);
        let pools: IndexMap<_, _, RandomState> = held
            .chunk_by(|a, b| a.0.0 == b.0.0)
            .map(|own| (own[0].0.0, (own, running_fractions(own.iter().map(|&(_, time)| time)))))
            .collect();
        if self.idle.groups.keys().map(|(pool, _)| pools[pool].0.len() as u64).sum::<u64>()
            > PAIRS_MAX
        {
            return Err(ReportError::TooManyCells);
        }
        for (&(pool, idle), series) in &self.idle.groups {
            let (recipients, fractions) = &pools[&pool];
            for (&((_, recipient), _), bounds) in recipients.iter().zip(fractions.windows(2)) {
                if marks.passes(idle | recipient) {
                    let group = tally.group((idle | recipient).group);
                    for (bin, figures) in series.bins() {
                        let mut part = figures.portion(bounds[1]);
                        part -= figures.portion(bounds[0]);
                        tally.add(group, bin, part)?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// From 0 to 2⁶³, in steps proportional to the weights.
fn running_fractions(weights: impl Iterator<Item = u128> + Clone) -> Vec<u64> {
    let total: u128 = weights.clone().sum();
    // Only the top 64 bits matter, and they leave room for the shift.
    let dropped = 64_u32.saturating_sub(total.leading_zeros());
    let sums = weights.scan(0, |sum, weight| {
        *sum += weight;
        Some((((*sum >> dropped) << 63) / (total >> dropped)) as u64)
    });
    [0].into_iter().chain(sums).collect()
}

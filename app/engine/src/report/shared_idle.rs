//! Spreads idle over the pods that held the same GPU model in the same cluster.

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::ReportError;
use super::marks::{Mark, Marks};
use super::sums::CELLS_MAX;
use super::tally::Tally;
use crate::books::Books;
use crate::time::Span;
use crate::units::{Figures, Share};

/// Each kind of idle is tried against each recipient. This many tries take a few seconds.
const PAIRS_MAX: u64 = 50_000_000;

pub struct SharedIdle {
    pool_of_site: Vec<usize>,
    /// For each cluster and model, the GPU time of those who held it, before any filter.
    pools: Vec<IndexMap<Mark, u128, RandomState>>,
}

impl SharedIdle {
    pub fn new(books: &Books, marks: &Marks, window: Span) -> Self {
        let mut pools: IndexMap<_, IndexMap<Mark, u128, RandomState>, RandomState> = IndexMap::default();
        let mut pool_of_site = vec![0; books.ledger.sites.len()];
        let slots = marks.slots(CELLS_MAX);
        // By slot, its latest pool and its place there, which spares most rows the hashing.
        let mut places = vec![(usize::MAX, 0); slots.as_ref().map_or(0, |slots| slots.count)];
        for (index, site, _) in books.sites_in(window) {
            let pool = pools.entry((&site.machine.cluster, site.machine.model_name()));
            pool_of_site[index] = pool.index();
            let recipients = pool.or_default();
            site.rows_in(window).for_each(|(row, span)| {
                let (share, mut unknown) = (books.ledger.holds.of(row).shares[0], (usize::MAX, 0));
                if share > Share::ZERO {
                    let known = slots.as_ref().map_or(&mut unknown, |slots| &mut places[slots.of(row.holder)]);
                    if known.0 != pool_of_site[index] {
                        let recipient = recipients.entry(marks.holder(row.holder));
                        *known = (pool_of_site[index], recipient.index());
                        recipient.or_default();
                    }
                    recipients[known.1] += Figures::time(share, span.seconds());
                }
            });
        }
        Self { pool_of_site, pools: pools.into_values().collect() }
    }

    /// The pool of a site's idle, unless nobody held its model.
    pub fn pool(&self, site: usize) -> Option<usize> {
        Some(self.pool_of_site[site]).filter(|&pool| !self.pools[pool].is_empty())
    }

    /// Each recipient takes what lies between two running fractions, so the parts add up exactly.
    pub fn spread(
        self,
        idle: &Tally<(usize, Mark)>,
        marks: &Marks,
        tally: &mut Tally<u128>,
    ) -> Result<(), ReportError> {
        if idle.groups.keys().map(|&(pool, _)| self.pools[pool].len() as u64).sum::<u64>() > PAIRS_MAX {
            return Err(ReportError::TooManyCells);
        }
        let fractions: Vec<Vec<u64>> =
            self.pools.iter().map(|pool| running_fractions(pool.values().copied())).collect();
        for (&(pool, idle), series) in &idle.groups {
            for (&recipient, bounds) in self.pools[pool].keys().zip(fractions[pool].windows(2)) {
                if marks.passes(idle | recipient) {
                    let group = tally.group((idle | recipient).key);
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

//! Takes what a pass finds: judges it by the filter, and groups it or sets it aside to be shared.

use super::ReportError;
use super::grouped_figures::GroupedFigures;
use super::row_keys::{FilterResultCache, RowKey, RowKeys};
use super::shared_idle::IdleSharing;
use slicebook_model::units::{CostCategory, CostFigures, IdleReason};

/// All that a query can tell of a site.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct NodeKeys {
    pub mark: RowKey,
    /// What its idle has beside that.
    pub idle_profile: RowKey,
    /// Where its idle is shared, if it is.
    pub pool: Option<usize>,
    /// By category.
    pub may_pass: [bool; 3],
}

#[derive(Default)]
pub struct ScanTotals {
    pub tally: GroupedFigures<u128>,
    pub sharing: IdleSharing,
    /// Those that have a part in the figures.
    pub node_periods: Vec<usize>,
}

impl ScanTotals {
    pub fn join(self, later: ScanTotals) -> Result<ScanTotals, ReportError> {
        Ok(ScanTotals {
            tally: self.tally.join(later.tally)?,
            sharing: self.sharing.join(later.sharing)?,
            node_periods: [self.node_periods, later.node_periods].concat(),
        })
    }
}

pub struct ScanAccumulator<'a> {
    pub marks: &'a RowKeys<'a>,
    pub verdicts: FilterResultCache,
    pub sees_all: bool,
    pub counted: ScanTotals,
}

impl ScanAccumulator<'_> {
    fn idle_mark(&self, place: &NodeKeys, reason: IdleReason) -> RowKey {
        place.mark | place.idle_profile | self.marks.reasons[reason as usize]
    }

    fn pool(place: &NodeKeys, reason: IdleReason) -> Option<usize> {
        place.pool.filter(|_| reason != IdleReason::Unobserved)
    }

    /// By category, whether idle for this reason makes its site one that counts.
    pub fn idle_counts(&mut self, place: &NodeKeys, reason: IdleReason) -> [bool; 3] {
        match ScanAccumulator::pool(place, reason) {
            // Notes name the sites that count, and this one may be another team's alone.
            Some(_) => place.may_pass.map(|may_pass| may_pass && self.sees_all),
            None => self.verdicts.of(self.marks, self.idle_mark(place, reason) | self.marks.nobody),
        }
    }

    /// Says whether it makes its site one that counts.
    pub fn add_idle(
        &mut self,
        place: &NodeKeys,
        (category, reason): (CostCategory, IdleReason),
        bin: usize,
        figures: CostFigures,
    ) -> Result<bool, ReportError> {
        if figures.is_zero() || !place.may_pass[category as usize] {
            return Ok(false);
        }
        let counts = self.idle_counts(place, reason)[category as usize];
        let mark = self.idle_mark(place, reason) | self.marks.categories[category as usize];
        let ScanTotals { tally, sharing, .. } = &mut self.counted;
        match ScanAccumulator::pool(place, reason) {
            Some(pool) => sharing.add_idle(pool, mark, bin, figures)?,
            None if counts => {
                let group = tally.group((mark | self.marks.nobody).group);
                tally.add(group, bin, figures)?;
            }
            None => {}
        }
        Ok(counts)
    }
}

//! A scan's figures by group and time bin, within a limit on their number.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use indexmap::map::Entry;
use slicebook_model::units::CostFigures;
use smallvec::SmallVec;

use super::error::ReportError;
use super::limits::CELLS_MAX;

/// One group's figures in consecutive bins. Most pods live for a few bins of many.
#[derive(Default)]
pub struct BinnedFigures {
    first_bin: usize,
    figures: SmallVec<[CostFigures; 1]>,
}

impl BinnedFigures {
    /// The bins whose figures are not zero.
    pub fn bins(&self) -> impl Iterator<Item = (usize, CostFigures)> {
        (self.first_bin..)
            .zip(self.figures.iter().copied())
            .filter(|(_, figures)| !figures.is_zero())
    }

    /// The same figures, `bins` later.
    pub(super) fn shifted(self, bins: usize) -> BinnedFigures {
        BinnedFigures { first_bin: self.first_bin + bins, ..self }
    }

    pub fn total(&self) -> CostFigures {
        self.figures.iter().copied().sum()
    }
}

/// Figures for each group, in the order in which the groups were first seen.
#[derive(Default)]
pub struct GroupedFigures<K> {
    pub groups: IndexMap<K, BinnedFigures, RandomState>,
    cells: usize,
}

impl<K: Hash + Eq> GroupedFigures<K> {
    pub fn join(mut self, other: Self) -> Result<Self, ReportError> {
        if self.groups.is_empty() {
            return Ok(other);
        }
        for (key, series) in other.groups {
            self.add_series(key, series)?;
        }
        Ok(self)
    }

    pub fn add_series(&mut self, key: K, series: BinnedFigures) -> Result<(), ReportError> {
        match self.groups.entry(key) {
            Entry::Vacant(vacant) => {
                self.cells += series.figures.len();
                vacant.insert(series);
            }
            Entry::Occupied(known) => {
                let group = known.index();
                for (bin, figures) in series.bins() {
                    self.add(group, bin, figures)?;
                }
            }
        }
        if self.cells > CELLS_MAX { Err(ReportError::TooManyCells) } else { Ok(()) }
    }

    /// Finds or creates a group, and returns its index for [`GroupedFigures::add`].
    #[inline(always)]
    pub fn group_index(&mut self, key: K) -> usize {
        self.groups
            .get_index_of(&key)
            .unwrap_or_else(|| self.groups.insert_full(key, BinnedFigures::default()).0)
    }

    #[inline(always)]
    pub fn add(
        &mut self,
        group: usize,
        bin: usize,
        figures: CostFigures,
    ) -> Result<(), ReportError> {
        let series = &mut self.groups[group];
        match series.figures.get_mut(bin.wrapping_sub(series.first_bin)) {
            Some(cell) => *cell += figures,
            None if figures.is_zero() => {}
            None => return self.widen(group, bin, figures),
        }
        Ok(())
    }

    /// Extends a group to a bin that it does not reach yet.
    #[cold]
    fn widen(&mut self, group: usize, bin: usize, figures: CostFigures) -> Result<(), ReportError> {
        let series = &mut self.groups[group];
        let before = series.figures.len();
        if before == 0 {
            *series = BinnedFigures { first_bin: bin, figures: [figures].into() };
        } else if bin < series.first_bin {
            series.figures.insert_many(0, (bin..series.first_bin).map(|_| CostFigures::default()));
            series.first_bin = bin;
            series.figures[0] = figures;
        } else {
            series.figures.resize(bin - series.first_bin, CostFigures::default());
            series.figures.push(figures);
        }
        self.cells += series.figures.len() - before;
        if self.cells > CELLS_MAX { Err(ReportError::TooManyCells) } else { Ok(()) }
    }
}

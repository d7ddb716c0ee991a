//! Figures by group and bin, within a bound on their number.

use std::hash::Hash;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use smallvec::SmallVec;

use super::ReportError;
use slicebook_model::units::Figures;

/// About 100 MB of memory, and as many rows as a spreadsheet holds.
pub const CELLS_MAX: usize = 1_000_000;

/// One group's figures in consecutive bins. Most pods live for a few bins of many.
#[derive(Default)]
pub struct Series {
    first_bin: usize,
    figures: SmallVec<[Figures; 1]>,
}

impl Series {
    /// The bins that hold anything.
    pub fn bins(&self) -> impl Iterator<Item = (usize, Figures)> {
        (self.first_bin..).zip(self.figures.iter().copied()).filter(|(_, figures)| !figures.is_zero())
    }

    pub fn total(&self) -> Figures {
        self.figures.iter().copied().sum()
    }
}

#[derive(Default)]
pub struct Tally<K> {
    pub groups: IndexMap<K, Series, RandomState>,
    cells: usize,
}

impl<K: Hash + Eq> Tally<K> {
    pub fn join(mut self, other: Self) -> Result<Self, ReportError> {
        if self.groups.is_empty() {
            return Ok(other);
        }
        for (key, series) in other.groups {
            let group = self.group(key);
            series.bins().try_for_each(|(bin, figures)| self.add(group, bin, figures))?;
        }
        Ok(self)
    }

    /// The place of a group, for [`Tally::add`].
    #[inline(always)]
    pub fn group(&mut self, key: K) -> usize {
        self.groups.get_index_of(&key).unwrap_or_else(|| self.groups.insert_full(key, Series::default()).0)
    }

    #[inline(always)]
    pub fn add(&mut self, group: usize, bin: usize, figures: Figures) -> Result<(), ReportError> {
        let series = &mut self.groups[group];
        match series.figures.get_mut(bin.wrapping_sub(series.first_bin)) {
            Some(cell) => *cell += figures,
            None if figures.is_zero() => {}
            None => return self.widen(group, bin, figures),
        }
        Ok(())
    }

    #[cold]
    fn widen(&mut self, group: usize, bin: usize, figures: Figures) -> Result<(), ReportError> {
        let series = &mut self.groups[group];
        let before = series.figures.len();
        if before == 0 {
            *series = Series { first_bin: bin, figures: [figures].into() };
        } else if bin < series.first_bin {
            series.figures.insert_many(0, (bin..series.first_bin).map(|_| Figures::default()));
            (series.first_bin, series.figures[0]) = (bin, figures);
        } else {
            series.figures.resize(bin - series.first_bin, Figures::default());
            series.figures.push(figures);
        }
        self.cells += series.figures.len() - before;
        if self.cells > CELLS_MAX { Err(ReportError::TooManyCells) } else { Ok(()) }
    }
}

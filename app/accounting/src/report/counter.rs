//! Takes what a pass finds: judges it by the filter, and groups it or sets it aside to be shared.

use super::ReportError;
use super::marks::{Mark, Marks, Verdicts};
use super::shared_idle::Sharing;
use super::tally::Tally;
use slicebook_model::units::{Category, Figures, IdleReason};

/// All that a query can tell of a site.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub mark: Mark,
    /// What its idle has beside that.
    pub idle_profile: Mark,
    /// Where its idle is shared, if it is.
    pub pool: Option<usize>,
    /// By category.
    pub may_pass: [bool; 3],
}

#[derive(Default)]
pub struct Counted {
    pub tally: Tally<u128>,
    pub sharing: Sharing,
    /// Those that have a part in the figures.
    pub sites: Vec<usize>,
}

impl Counted {
    pub fn join(self, later: Counted) -> Result<Counted, ReportError> {
        Ok(Counted {
            tally: self.tally.join(later.tally)?,
            sharing: self.sharing.join(later.sharing)?,
            sites: [self.sites, later.sites].concat(),
        })
    }
}

pub struct Counter<'a> {
    pub marks: &'a Marks<'a>,
    pub verdicts: Verdicts,
    pub sees_all: bool,
    pub counted: Counted,
}

impl Counter<'_> {
    fn idle_mark(&self, place: &Place, reason: IdleReason) -> Mark {
        place.mark | place.idle_profile | self.marks.reasons[reason as usize]
    }

    fn pool(place: &Place, reason: IdleReason) -> Option<usize> {
        place.pool.filter(|_| reason != IdleReason::Unobserved)
    }

    /// By category, whether idle for this reason makes its site one that counts.
    pub fn idle_counts(&mut self, place: &Place, reason: IdleReason) -> [bool; 3] {
        match Counter::pool(place, reason) {
            // Notes name the sites that count, and this one may be another team's alone.
            Some(_) => place.may_pass.map(|may_pass| may_pass && self.sees_all),
            None => self.verdicts.of(self.marks, self.idle_mark(place, reason) | self.marks.nobody),
        }
    }

    /// Says whether it makes its site one that counts.
    pub fn add_idle(
        &mut self,
        place: &Place,
        (category, reason): (Category, IdleReason),
        bin: usize,
        figures: Figures,
    ) -> Result<bool, ReportError> {
        if figures.is_zero() || !place.may_pass[category as usize] {
            return Ok(false);
        }
        let counts = self.idle_counts(place, reason)[category as usize];
        let mark = self.idle_mark(place, reason) | self.marks.categories[category as usize];
        let Counted { tally, sharing, .. } = &mut self.counted;
        match Counter::pool(place, reason) {
            Some(pool) => sharing.add_idle(pool, mark, bin, figures)?,
            None if counts => {
                let group = tally.group((mark | self.marks.nobody).key);
                tally.add(group, bin, figures)?;
            }
            None => {}
        }
        Ok(counts)
    }
}

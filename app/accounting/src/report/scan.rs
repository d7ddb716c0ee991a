//! The one pass over the ledger behind every figure.

use rayon::prelude::*;

use super::bins::Bins;
use super::counter::Counted;
pub use super::marks::OTHER;
use super::marks::{Marks, Verdicts};
use super::pass::Course;
use super::tally::Series;
use super::{Dimension, Filter, ITEMS_PER_TURN, Inquiry, ReportError, Scope, shared_idle};
use crate::books::Books;
use crate::ledger::{Row, Site};
use crate::price::Curve;
use slicebook_model::time::Span;
use slicebook_model::units::{Category, IdleReason, Share};

/// Below this, a scan is over before threads would have started.
const PARALLEL_FROM_PODS: usize = 50_000;

#[derive(Clone, Copy)]
pub struct Scan<'a, 'q> {
    pub books: &'a Books,
    pub filter: &'a Filter,
    pub window: Span,
    pub share_idle: bool,
    pub scope: &'a Scope,
    pub group_by: &'q [Dimension],
    /// Consecutive spans that cover the window, or none for one figure a group.
    pub bins: &'q [Span],
    /// Values of the first dimension outside this list are grouped as [`OTHER`].
    pub fold: Option<&'q [&'q str]>,
}

pub struct Group<'a> {
    pub values: Vec<&'a str>,
    /// A number for the first value that is the same in every view of these books.
    pub code: usize,
    pub series: Series,
}

impl Group<'_> {
    /// Where that is the last dimension.
    pub fn idle_reason(&self) -> Option<IdleReason> {
        self.values.last().and_then(|name| IdleReason::ALL.into_iter().find(|reason| reason.name() == *name))
    }
}

pub struct Scanned<'a> {
    pub groups: Vec<Group<'a>>,
    /// The sites that have a part in the figures.
    pub sites: Vec<usize>,
}

impl<'a> Inquiry<'a> {
    /// The sites in a window of which the filter can pass anything.
    pub fn admitted_sites(&self, window: Span) -> Result<Vec<(&'a Site, &'a Curve)>, ReportError> {
        let marks = Marks::new(self.books, &self.filter, &[], None)?;
        let sites = self.books.sites_in(window).filter(|&(index, ..)| marks.may_pass(index, Category::Gpu));
        Ok(sites.map(|(_, site, curve)| (site, curve)).collect())
    }

    /// Its figures for the whole window, grouped by these dimensions.
    pub fn scan<'q>(&self, group_by: &'q [Dimension]) -> Scan<'_, 'q> {
        let (books, share_idle) = (self.books, self.query.share_idle);
        Scan {
            books,
            scope: self.scope,
            filter: &self.filter,
            window: self.period.window,
            share_idle,
            group_by,
            bins: &[],
            fold: None,
        }
    }

    /// Each row that passes the filter in some category, with its site's place, its part of the window and those categories.
    pub fn visit_rows(&self, mut visit: impl FnMut(usize, &Row, Span, [bool; 3])) -> Result<(), ReportError> {
        let marks = Marks::new(self.books, &self.filter, &[], None)?;
        let mut verdicts = Verdicts::default();
        for (index, site, _) in self.books.sites_in(self.period.window) {
            for (row, span) in site.rows_in(self.period.window) {
                let hold = self.books.ledger.holds.of(row);
                let passes = verdicts.of(&marks, marks.sites[index] | marks.row(row, hold));
                let passes = std::array::from_fn(|category| passes[category] && hold.shares[category] > Share::ZERO);
                if passes != [false; 3] {
                    visit(index, row, span, passes);
                }
            }
        }
        Ok(())
    }
}

impl<'a> Scan<'a, '_> {
    pub fn run(self) -> Result<Scanned<'a>, ReportError> {
        let (books, window) = (self.books, self.window);
        let marks = Marks::new(books, self.filter, self.group_by, self.fold)?;
        let course = Course {
            marks: &marks,
            holds: &books.ledger.holds,
            bins: Bins::new(window, self.bins),
            pools: if self.share_idle { shared_idle::pools(books, window) } else { Vec::new() },
            sees_all: *self.scope == Scope::Everything,
        };
        let reads_many = books.ledger.holders.len() >= PARALLEL_FROM_PODS && (marks.tells_apart() || self.share_idle);
        let Counted { mut tally, sharing, sites } = if reads_many {
            let sites: Vec<_> = books.sites_in(window).collect();
            let parts = sites.par_chunks(sites.len().div_ceil(rayon::current_num_threads()).max(1));
            parts.map(|part| course.pass(part.iter().copied())).try_reduce(Counted::default, Counted::join)?
        } else {
            course.pass(books.sites_in(window))?
        };
        sharing.spread(&marks, &mut tally)?;
        let filled = Vec::from_iter(tally.groups.into_iter().filter(|(_, series)| series.bins().next().is_some()));
        let group = |(key, series)| Group {
            values: marks.values(key).map(|(value, _)| value).collect(),
            code: marks.values(key).next().map_or(0, |(_, code)| code),
            series,
        };
        Ok(Scanned { groups: filled.into_par_iter().with_min_len(ITEMS_PER_TURN).map(group).collect(), sites })
    }
}

//! The one pass over the ledger behind every figure.

use rayon::prelude::*;

pub use super::marks::OTHER;
use super::marks::{Mark, Marks, Verdicts};
use super::shared_idle::SharedIdle;
use super::sums::Sums;
use super::tally::{Series, Tally};
use super::{Dimension, Filter, Inquiry, ReportError, Scope};
use crate::books::Books;
use crate::ledger::{Row, Site};
use crate::price::{Curve, Meter};
use crate::time::{Second, Span};
use crate::units::{Category, Figures, IdleReason, Share};

/// Below this, a scan is over before threads would have started.
pub(super) const PARALLEL_FROM_PODS: usize = 50_000;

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
        let marks = Marks::new(self.books, self.filter, self.group_by, self.fold)?;
        let inner_edges = self.bins.iter().skip(1).map(|bin| bin.start);
        let edges: Vec<Second> = [self.window.start].into_iter().chain(inner_edges).chain([self.window.end]).collect();
        let shared = self.share_idle.then(|| SharedIdle::new(self.books, &marks, self.window));
        let pass_over = |sites: &[(usize, &Site, &Curve)]| {
            let mut pass = Pass {
                books: self.books,
                marks: &marks,
                edges: &edges,
                shared: shared.as_ref(),
                sums: Sums::new(&marks, &edges),
                verdicts: Verdicts::default(),
                free: vec![Default::default(); edges.len() - 1],
                has_counted: false,
                sees_all: *self.scope == Scope::Everything,
                counted: Counted::default(),
            };
            for &(index, site, curve) in sites {
                pass.site(index, site, curve)?;
                pass.counted.sites.extend(std::mem::take(&mut pass.has_counted).then_some(index));
            }
            pass.sums.map_or(Ok(()), |mut sums| sums.empty_into(&mut pass.counted.tally))?;
            Ok(pass.counted)
        };
        let sites: Vec<_> = self.books.sites_in(self.window).collect();
        let Counted { mut tally, to_share, sites } = if self.books.ledger.holders.len() < PARALLEL_FROM_PODS {
            pass_over(&sites)?
        } else {
            let parts = sites.par_chunks(sites.len().div_ceil(rayon::current_num_threads()).max(1));
            parts.map(pass_over).try_reduce(Counted::default, Counted::join)?
        };
        if let Some(shared) = shared {
            shared.spread(&to_share, &marks, &mut tally)?;
        }
        let filled = tally.groups.into_iter().filter(|(_, series)| series.bins().next().is_some());
        let group = |(key, series)| Group {
            values: marks.values(key).map(|(value, _)| value).collect(),
            code: marks.values(key).next().map_or(0, |(_, code)| code),
            series,
        };
        Ok(Scanned { groups: filled.map(group).collect(), sites })
    }
}

/// What a pass over some sites found.
#[derive(Default)]
struct Counted {
    tally: Tally<u128>,
    /// Idle by its pool, marked with all but the pod dimensions.
    to_share: Tally<(usize, Mark)>,
    sites: Vec<usize>,
}

impl Counted {
    fn join(self, later: Counted) -> Result<Counted, ReportError> {
        Ok(Counted {
            tally: self.tally.join(later.tally)?,
            to_share: self.to_share.join(later.to_share)?,
            sites: [self.sites, later.sites].concat(),
        })
    }
}

struct Pass<'a> {
    books: &'a Books,
    marks: &'a Marks<'a>,
    /// The start of each bin, and the end of the last.
    edges: &'a [Second],
    shared: Option<&'a SharedIdle>,
    sums: Option<Sums<'a>>,
    verdicts: Verdicts,
    /// The present site's bill in each bin and category, less what has been accounted for.
    free: Vec<[Figures; 3]>,
    has_counted: bool,
    sees_all: bool,
    counted: Counted,
}

impl Pass<'_> {
    fn window(&self) -> Span {
        Span::new(self.edges[0], self.edges[self.edges.len() - 1])
    }

    fn bin_at(&self, time: Second) -> usize {
        self.edges.partition_point(|&edge| edge <= time) - 1
    }

    fn piece(&self, bin: usize, span: Span) -> Span {
        Span::new(span.start.max(self.edges[bin]), span.end.min(self.edges[bin + 1]))
    }

    /// Whether any of a site's idle can count. If none can, rows that fail the filter need no reading.
    fn counts_idle(&mut self, site: usize) -> bool {
        let marks = self.marks;
        let idle = marks.sites[site] | marks.idle_profiles[site] | marks.nobody;
        self.shared.is_some()
            || marks.reasons.iter().any(|&reason| self.verdicts.of(marks, idle | reason) != [false; 3])
    }

    fn site(&mut self, index: usize, site: &Site, curve: &Curve) -> Result<(), ReportError> {
        let meters =
            Category::ALL.map(|category| curve.meter(category).filter(|_| self.marks.may_pass(index, category)));
        let Some(span) = site.span.overlap(self.window()).filter(|_| meters.iter().any(Option::is_some)) else {
            return Ok(());
        };
        let bins = self.bin_at(span.start)..=self.bin_at(span.end - 1);
        for bin in bins.clone() {
            let bill = |category: usize| {
                meters[category].map(|meter| meter.read(site.billed()[category], self.piece(bin, span)))
            };
            self.free[bin] = std::array::from_fn(|category| bill(category).unwrap_or_default());
        }
        // Otherwise the whole bill falls into one group, and no row needs reading.
        if self.marks.tells_apart() || self.shared.is_some() {
            let counts_idle = self.counts_idle(index);
            self.all_held(index, site, span, meters, counts_idle)?;
            if !counts_idle {
                return Ok(());
            }
            self.idle_runs(index, site, span, meters)?;
        }
        for bin in bins {
            for category in Category::ALL {
                self.idle(index, category, IdleReason::Free, bin, self.free[bin][category as usize])?;
            }
        }
        Ok(())
    }

    fn all_held(
        &mut self,
        index: usize,
        site: &Site,
        span: Span,
        meters: [Option<Meter>; 3],
        counts_idle: bool,
    ) -> Result<(), ReportError> {
        let (mark, rows, flat) = (self.marks.sites[index], site.rows_near(span), meters.map(|meter| meter?.flat()));
        match self.sums.as_mut().filter(|_| flat.iter().any(Option::is_some)) {
            Some(sums) => {
                let held = (rows, &self.books.ledger.holds, span);
                self.has_counted |= sums.add_site((mark, flat), held, &mut self.free, &mut self.counted.tally)?;
            }
            None => rows.into_iter().try_for_each(|rows| match meters {
                [gpu, None, None] => self.held(mark, rows, span, [gpu], counts_idle),
                all => self.held(mark, rows, span, all, counts_idle),
            })?,
        }
        Ok(())
    }

    fn idle_runs(
        &mut self,
        index: usize,
        site: &Site,
        span: Span,
        meters: [Option<Meter>; 3],
    ) -> Result<(), ReportError> {
        for run in &site.idle {
            let (Some(meter), Some(span)) = (meters[run.category as usize], run.span.overlap(span)) else { continue };
            for bin in self.bin_at(span.start)..=self.bin_at(span.end - 1) {
                let figures = meter.read(run.share, self.piece(bin, span));
                self.free[bin][run.category as usize] -= figures;
                self.idle(index, run.category, run.reason, bin, figures)?;
            }
        }
        Ok(())
    }

    /// Compiled apart for GPUs alone, which most reports are about.
    fn held<const CATEGORIES: usize>(
        &mut self,
        site: Mark,
        rows: &[Row],
        window: Span,
        meters: [Option<Meter>; CATEGORIES],
        counts_idle: bool,
    ) -> Result<(), ReportError> {
        let (holds, marks) = (&self.books.ledger.holds, self.marks);
        let mut first_bin = self.bin_at(window.start);
        for row in rows {
            let hold = holds.of(row);
            let Some(span) = row.span().overlap(window) else { continue };
            let mark = site | marks.row(row, hold);
            let passes = self.verdicts.of(marks, mark);
            while self.edges[first_bin + 1] <= span.start {
                first_bin += 1;
            }
            for (category, meter) in meters.iter().enumerate() {
                let is_needed = (counts_idle || passes[category]) && hold.shares[category] > Share::ZERO;
                let Some(meter) = meter.as_ref().filter(|_| is_needed) else { continue };
                let group =
                    passes[category].then(|| self.counted.tally.group(mark.key | marks.categories[category].key));
                self.has_counted |= group.is_some();
                for bin in first_bin.. {
                    let piece = self.piece(bin, span);
                    let figures = meter.read(hold.shares[category], piece);
                    self.free[bin][category] -= figures;
                    if let Some(group) = group {
                        self.counted.tally.add(group, bin, figures)?;
                    }
                    if piece.end == span.end {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    fn idle(
        &mut self,
        site: usize,
        category: Category,
        reason: IdleReason,
        bin: usize,
        figures: Figures,
    ) -> Result<(), ReportError> {
        if figures.is_zero() {
            return Ok(());
        }
        let marks = self.marks;
        let mark = marks.sites[site] | marks.idle_profiles[site] | marks.reasons[reason as usize];
        if let Some(pool) =
            self.shared.and_then(|shared| shared.pool(site)).filter(|_| reason != IdleReason::Unobserved)
        {
            // Notes name the sites that count, and this one may be another team's alone.
            self.has_counted |= self.sees_all;
            let group = self.counted.to_share.group((pool, mark | marks.categories[category as usize]));
            return self.counted.to_share.add(group, bin, figures);
        }
        if !self.verdicts.of(marks, mark | marks.nobody)[category as usize] {
            return Ok(());
        }
        self.has_counted = true;
        let group = self.counted.tally.group((mark | marks.nobody | marks.categories[category as usize]).key);
        self.counted.tally.add(group, bin, figures)
    }
}

//! The scan's quick way. Where prices stand still, rows only add their time to an array, which is priced and grouped once.

use super::ReportError;
use super::marks::{Mark, Marks, Slots};
use super::tally::Tally;
use crate::ledger::{Holds, Row};
use crate::price::FlatMeter;
use crate::time::{Second, Span};
use crate::units::Figures;

/// Slots × bins. Beyond this the array would no longer stay in a core's cache.
pub const CELLS_MAX: usize = 1 << 16;
const UNJUDGED: u8 = u8::MAX;

/// What sites must have in common for their rows to be added up together.
pub type Likeness = (Mark, [Option<FlatMeter>; 3]);

pub struct Sums<'a> {
    marks: &'a Marks<'a>,
    slots: Slots<'a>,
    edges: &'a [Second],
    likeness: Likeness,
    /// By slot: a bit for each category in which it passes.
    verdicts: Vec<u8>,
    /// The slots that have a verdict, each with its mark.
    judged: Vec<(usize, Mark)>,
    /// Share × seconds, by category, slot and bin.
    times: [Vec<u128>; 3],
    /// The same of the present site, by category and bin.
    of_site: [Vec<u128>; 3],
}

impl<'a> Sums<'a> {
    pub fn new(marks: &'a Marks<'a>, edges: &'a [Second]) -> Option<Sums<'a>> {
        let bins = edges.len() - 1;
        let slots = marks.slots(CELLS_MAX / bins).filter(|_| !marks.names_profiles)?;
        Some(Sums {
            marks,
            edges,
            likeness: Likeness::default(),
            verdicts: vec![UNJUDGED; slots.count],
            judged: Vec::new(),
            times: std::array::from_fn(|_| vec![0; slots.count * bins]),
            of_site: std::array::from_fn(|_| vec![0; bins]),
            slots,
        })
    }

    /// Adds a site's rows, and takes them off `free`. Says whether any of them counts.
    pub fn add_site(
        &mut self,
        likeness: Likeness,
        (rows, holds, window): ([&[Row]; 2], &Holds, Span),
        free: &mut [[Figures; 3]],
        tally: &mut Tally<u128>,
    ) -> Result<bool, ReportError> {
        if likeness != self.likeness {
            self.empty_into(tally)?;
            self.likeness = likeness;
        }
        let mut counted = 0;
        for rows in rows {
            counted |= match likeness.1 {
                [_, None, None] => self.add::<1>(rows, holds, window),
                _ => self.add::<3>(rows, holds, window),
            };
        }
        let mut counts = false;
        for (category, meter) in likeness.1.into_iter().enumerate() {
            let Some(meter) = meter else { continue };
            counts |= counted & (1 << category) != 0;
            for (free, &time) in free.iter_mut().zip(&self.of_site[category]) {
                free[category] -= meter.read(time);
            }
        }
        self.of_site.iter_mut().for_each(|times| times.fill(0));
        Ok(counts)
    }

    #[cold]
    fn judge(&mut self, slot: usize, row: &Row, holds: &Holds) -> u8 {
        let mark = self.likeness.0 | self.marks.row(row, holds.of(row));
        let passes = self.marks.categories.map(|category| u8::from(self.marks.passes(mark | category)));
        self.judged.push((slot, mark));
        self.verdicts[slot] = passes[0] | passes[1] << 1 | passes[2] << 2;
        self.verdicts[slot]
    }

    /// Returns the categories in which a row passes and holds something.
    fn add<const CATEGORIES: usize>(&mut self, rows: &[Row], holds: &Holds, window: Span) -> u8 {
        let (edges, mut counted, mut first_bin) = (self.edges, 0, 0);
        let bins = edges.len() - 1;
        for row in rows {
            let Some(span) = row.span().overlap(window) else { continue };
            let (slot, shares) = (self.slots.of(row.holder), &holds.of(row).shares);
            let verdict = match self.verdicts[slot] {
                UNJUDGED => self.judge(slot, row, holds),
                known => known,
            };
            while edges[first_bin + 1] <= span.start {
                first_bin += 1;
            }
            let (mut bin, mut start) = (first_bin, span.start);
            loop {
                let end = span.end.min(edges[bin + 1]);
                for (category, &share) in shares.iter().enumerate().take(CATEGORIES) {
                    let time = Figures::time(share, end - start);
                    self.times[category][slot * bins + bin] += time;
                    self.of_site[category][bin] += time;
                    counted |= verdict & (u8::from(share.0 > 0) << category);
                }
                if end == span.end {
                    break;
                }
                (bin, start) = (bin + 1, end);
            }
        }
        counted
    }

    pub fn empty_into(&mut self, tally: &mut Tally<u128>) -> Result<(), ReportError> {
        let bins = self.edges.len() - 1;
        let used = if matches!(self.likeness.1, [_, None, None]) { 1 } else { 3 };
        for (slot, mark) in self.judged.drain(..) {
            let verdict = std::mem::replace(&mut self.verdicts[slot], UNJUDGED);
            for (category, meter) in self.likeness.1.into_iter().enumerate().take(used) {
                let times = &mut self.times[category][slot * bins..][..bins];
                if let Some(meter) = meter.filter(|_| verdict & (1 << category) != 0) {
                    let group = tally.group(mark.key | self.marks.categories[category].key);
                    let mut filled = times.iter().enumerate().filter(|&(_, &time)| time > 0);
                    filled.try_for_each(|(bin, &time)| tally.add(group, bin, meter.read(time)))?;
                }
                times.fill(0);
            }
        }
        Ok(())
    }
}

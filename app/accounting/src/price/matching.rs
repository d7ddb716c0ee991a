//! The price rows that match one node: which is in force at any time, and what it says of GPUs.

use slicebook_model::accelerator;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use super::machine::NodeDescription;
use super::row::PriceRow;
use super::selector::PriceSelector;
use super::series::{IndexedRow, RowPurpose, RowSeries};
use super::settings::PriceSettings;

/// The price rows that match one node. Of those in force, the most specific wins.
pub struct MatchingPriceRows<'a> {
    pub(super) prices: &'a PriceSettings,
    pub(super) machine: &'a NodeDescription,
    pub(super) series: Vec<&'a RowSeries<'a>>,
}

/// A row that matches the node, and the series that it is in.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    series: &'a RowSeries<'a>,
    indexed: IndexedRow<'a>,
}

impl Candidate<'_> {
    /// The least wins.
    fn rank(&self) -> impl Ord + use<> {
        (self.series.specificity, self.indexed.precedence())
    }
}

impl<'a> MatchingPriceRows<'a> {
    /// The distinct selectors of the rows.
    pub fn selectors(&self) -> impl Iterator<Item = &'a PriceSelector> {
        self.series.iter().map(|series| series.selector)
    }

    /// The row of each series that is in force.
    fn in_force(
        &self,
        purpose: RowPurpose,
        time: Timestamp,
    ) -> impl Iterator<Item = Candidate<'a>> {
        self.series.iter().filter_map(move |&series| {
            Some(Candidate { series, indexed: series.in_force(purpose, time)? })
        })
    }

    fn winner(&self, purpose: RowPurpose, time: Timestamp) -> Option<&'a PriceRow> {
        Some(self.in_force(purpose, time).min_by_key(Candidate::rank)?.indexed.row)
    }

    /// The row that prices the node at `time`, if it has `gpus` then.
    pub fn price_row(&self, gpus: Share, time: Timestamp) -> Option<&'a PriceRow> {
        self.winner(RowPurpose::price(gpus), time)
    }

    /// Those that can price it at any time if it has `gpus`, the most specific first.
    pub fn price_rows(&self, gpus: Share) -> impl Iterator<Item = &'a PriceRow> {
        let mut candidates = Vec::new();
        for &series in &self.series {
            candidates.extend(series.rows.iter().map(|&indexed| Candidate { series, indexed }));
        }
        candidates.sort_by_key(Candidate::rank);
        let rows = candidates.into_iter().map(|candidate| candidate.indexed.row);
        rows.filter(move |row| RowPurpose::price(gpus).is_served_by(row))
    }

    /// The number of GPUs that a row states.
    pub fn gpus(&self, time: Timestamp) -> Option<Share> {
        let gpus = self.winner(RowPurpose::GpuCount, time)?.gpus?;
        Some(Share::ONE.times(gpus))
    }

    /// The resource or driver that a row declares to be the node's accelerator. One that the
    /// accelerator table lacks comes first, since it counts only through the row.
    pub fn resource(&self, time: Timestamp) -> Option<Text> {
        let (name, _) = self
            .in_force(RowPurpose::Declaration, time)
            .filter_map(|candidate| Some((self.resource_of(candidate)?, candidate.rank())))
            .filter(|(name, _)| !self.dismisses(name, time))
            .min_by(|(a, a_rank), (b, b_rank)| {
                (is_known_accelerator(a), a_rank).cmp(&(is_known_accelerator(b), b_rank))
            })?;
        Some(name.clone())
    }

    /// Whether the most specific row that names a resource says that it is no accelerator.
    pub(crate) fn dismisses(&self, resource: &Text, time: Timestamp) -> bool {
        self.in_force(RowPurpose::DeclarationOrDismissal, time)
            .filter(|&candidate| self.resource_of(candidate) == Some(resource))
            .min_by_key(Candidate::rank)
            .is_some_and(|candidate| candidate.indexed.row.is_dismissal())
    }

    /// The resource that a row names, as the node spells it.
    fn resource_of(&self, candidate: Candidate) -> Option<&'a Text> {
        self.machine.resource(candidate.series.selector.resource.as_ref()?)
    }

    /// The times at which [`Self::gpus`], [`Self::resource`] and [`Self::dismisses`] can change,
    /// at least those in `span`.
    pub(crate) fn gpu_count_changes(&self, span: Span) -> Vec<Timestamp> {
        let mut times = Vec::new();
        for series in &self.series {
            if self.has_rival_on_hardware(series) {
                // A row that only repeats its own series can still override the other.
                for purpose in RowPurpose::HARDWARE {
                    times.extend(series.changes(purpose, span));
                }
            } else {
                times.extend(&series.hardware_changes);
            }
        }
        times
    }

    /// Whether it is one of several equally specific series that say which GPUs the node has.
    fn has_rival_on_hardware(&self, series: &RowSeries) -> bool {
        let equals = self.series.iter().filter(|other| other.specificity == series.specificity);
        let on_hardware = equals
            .filter(|other| RowPurpose::HARDWARE.into_iter().any(|purpose| other.serves(purpose)));
        on_hardware.count() > 1
    }

    /// The times at which [`Self::quote`] can change, at least those in `span`.
    pub(crate) fn price_changes(&self, gpus: Share, span: Span) -> impl Iterator<Item = Timestamp> {
        let purpose = RowPurpose::price(gpus);
        let of_rows = self.series.iter().flat_map(move |series| series.changes(purpose, span));
        // The changes of a series that is overridden need no quotes.
        let of_winners = of_rows
            .filter(move |&time| self.winner(purpose, time) != self.winner(purpose, time - 1));
        let of_rates = self.prices.exchange_rates().iter().filter_map(|rate| rate.from);
        of_winners.chain(of_rates)
    }
}

fn is_known_accelerator(name: &str) -> bool {
    accelerator::resource(name).rule().is_some() || accelerator::driver(name).rule().is_some()
}

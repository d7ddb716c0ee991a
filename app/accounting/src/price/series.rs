//! The price rows that are for the same nodes, arranged by time.
//!
//! A year of hourly spot prices is one series of 8,760 rows. It is matched to a node once, and the
//! row that is in force is found by bisection.

use std::cmp::Reverse;

use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

use super::row::PriceRow;
use super::selector::PriceSelector;

/// A price row, and where it is in the settings.
#[derive(Clone, Copy)]
pub(super) struct IndexedRow<'a> {
    pub index: usize,
    pub row: &'a PriceRow,
}

/// What a row is looked up for. A row that says nothing on that is passed over.
#[derive(Clone, Copy)]
pub(super) enum RowPurpose {
    PriceWithGpus,
    PriceWithoutGpus,
    GpuCount,
    /// It declares that its resource is an accelerator.
    Declaration,
    /// It declares that, or the opposite.
    DeclarationOrDismissal,
}

/// All the rows that have one selector.
pub(super) struct RowSeries<'a> {
    pub selector: &'a PriceSelector,
    /// The known models that its `gpu_model` covers.
    pub models: Vec<&'static AcceleratorModel>,
    /// The least is the most specific.
    pub specificity: (Reverse<u32>, usize),
    pub rows: Vec<IndexedRow<'a>>,
    pub has_unit_rates: bool,
    /// When what it says of GPUs changes. Most new rows only repeat that beside another price.
    pub hardware_changes: Vec<Timestamp>,
    /// By [`RowPurpose`].
    timelines: [RowTimeline<'a>; RowPurpose::ALL.len()],
}

/// Each time from which another row is in force, or none is. In order of time.
struct RowTimeline<'a>(Vec<(Timestamp, Option<IndexedRow<'a>>)>);

impl IndexedRow<'_> {
    /// Of equally specific rows the least wins: the latest to start, then the first to end.
    pub fn precedence(&self) -> impl Ord + use<> {
        (Reverse(self.row.from), self.row.span().end, self.index)
    }
}

impl RowPurpose {
    const ALL: [RowPurpose; 5] = [
        Self::PriceWithGpus,
        Self::PriceWithoutGpus,
        Self::GpuCount,
        Self::Declaration,
        Self::DeclarationOrDismissal,
    ];
    /// Those that decide which GPUs a node has.
    pub const HARDWARE: [RowPurpose; 3] =
        [Self::GpuCount, Self::Declaration, Self::DeclarationOrDismissal];

    /// The price of a node that has `gpus`.
    pub fn price(gpus: Share) -> RowPurpose {
        if gpus == Share::ZERO { Self::PriceWithoutGpus } else { Self::PriceWithGpus }
    }

    pub fn is_served_by(self, row: &PriceRow) -> bool {
        match self {
            Self::PriceWithGpus => row.price.is_some(),
            Self::PriceWithoutGpus => row.prices_nodes_without_gpus(),
            Self::GpuCount => row.gpus.is_some() && !row.is_dismissal(),
            Self::Declaration => row.selector.resource.is_some() && !row.is_dismissal(),
            Self::DeclarationOrDismissal => row.selector.resource.is_some(),
        }
    }
}

impl<'a> RowSeries<'a> {
    pub fn new(selector: &'a PriceSelector, mut rows: Vec<IndexedRow<'a>>) -> Self {
        rows.sort_by_key(|row| Reverse(row.precedence()));
        let models = selector.models();
        let mut series = RowSeries {
            selector,
            // Of `h100 80gb` and `h100 pcie`, the one that covers fewer models is more specific.
            specificity: (Reverse(selector.weight()), models.len()),
            models,
            has_unit_rates: rows.iter().any(|indexed| indexed.row.unit_rates.is_some()),
            hardware_changes: Vec::new(),
            timelines: RowPurpose::ALL.map(|purpose| RowTimeline::new(&rows, purpose)),
            rows,
        };
        series.hardware_changes = series.find_hardware_changes();
        series
    }

    /// Whether any of its rows is for that.
    pub fn serves(&self, purpose: RowPurpose) -> bool {
        !self.timelines[purpose as usize].0.is_empty()
    }

    pub fn in_force(&self, purpose: RowPurpose, time: Timestamp) -> Option<IndexedRow<'a>> {
        let changes = &self.timelines[purpose as usize].0;
        let begun = changes.partition_point(|&(since, _)| since <= time);
        changes[..begun].last()?.1
    }

    /// The times in `span` at which another row comes into force, or the last one ends.
    pub fn changes(&self, purpose: RowPurpose, span: Span) -> impl Iterator<Item = Timestamp> {
        let changes = &self.timelines[purpose as usize].0;
        let first = changes.partition_point(|&(since, _)| since <= span.start);
        changes[first..].iter().map(|&(since, _)| since).take_while(move |&since| since < span.end)
    }

    fn find_hardware_changes(&self) -> Vec<Timestamp> {
        let hardware_at = |time| {
            let [count, declaration, latest] =
                RowPurpose::HARDWARE.map(|purpose| self.in_force(purpose, time));
            let is_dismissed = latest.map(|latest| latest.row.is_dismissal());
            (count.map(|count| count.row.gpus), declaration.is_some(), is_dismissed)
        };
        let purposes = RowPurpose::HARDWARE.into_iter();
        let times = purposes.flat_map(|purpose| self.changes(purpose, Span::ALWAYS));
        times.filter(|&time| hardware_at(time) != hardware_at(time - 1)).collect()
    }
}

impl<'a> RowTimeline<'a> {
    /// Each of `rows` takes precedence over those before it, so they are also in order of start.
    fn new(rows: &[IndexedRow<'a>], purpose: RowPurpose) -> Self {
        let rows = rows.iter().copied().filter(|indexed| purpose.is_served_by(indexed.row));
        let spans = rows.clone().map(|indexed| indexed.row.span());
        let mut times: Vec<Timestamp> = spans.flat_map(|span| [span.start, span.end]).collect();
        times.sort_unstable();
        times.dedup();

        let mut waiting = rows.peekable();
        let mut begun: Vec<IndexedRow> = Vec::new();
        let mut changes = Vec::new();
        for time in times {
            while let Some(next) = waiting.next_if(|next| next.row.span().start <= time) {
                begun.push(next);
            }
            // A row that ends uncovers the one that it had overridden.
            while begun.last().is_some_and(|last| last.row.span().end <= time) {
                begun.pop();
            }
            changes.push((time, begun.last().copied()));
        }
        changes.dedup_by_key(|(_, row)| row.map(|row| row.index));
        RowTimeline(changes)
    }
}

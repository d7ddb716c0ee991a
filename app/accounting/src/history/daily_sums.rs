//! A segment's share × seconds, summed by day, node class and the dimensions with few values.
//!
//! They are an index: they hold no money, and belong to no query.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Span};
use slicebook_model::units::{CostFigures, IdleReason, Shares};

use super::summary::{ClassMember, SegmentSummary};
use crate::cost_model::CostModel;
use crate::ledger::{LedgerRow, PodColumn};
use crate::report::row_keys::DimensionTable;
use crate::report::{Dimension, is_team_key};

/// A dimension is summed while the series stay this many times fewer than the rows, or stay few.
const ROWS_PER_SERIES_MIN: usize = 8;
const FEW_SERIES: usize = 3000;
const DIMENSIONS_MAX: usize = 32;

/// The sums of one segment.
#[derive(Serialize, Deserialize)]
pub(crate) struct DailySums {
    /// For each dimension that is summed, its value in each series.
    pub columns: Vec<(Dimension, Arc<PodColumn>)>,
    pub profiles: Vec<Option<Text>>,
    /// In the order of the summary's.
    pub classes: Vec<ClassSums>,
    pub series: Vec<Series>,
    /// For each cost category, each series' running total at the end of each of its days.
    running_totals: [Vec<u128>; 3],
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ClassSums {
    /// Indexes into [`DailySums::series`].
    pub series: Range<usize>,
    /// Its node periods, each with the index of its node in the summary.
    pub members: Vec<(u32, Span)>,
}

/// What a series adds up.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Subject {
    /// All that the nodes are billed for. It is the first series of a class.
    Total,
    Idle(IdleReason),
    /// With an index into [`DailySums::profiles`].
    Allocated {
        profile: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Series {
    pub subject: Subject,
    /// Counted from 1970.
    first_day: u32,
    day_count: u32,
    /// Where its running totals begin.
    offset: u32,
}

/// A series while it is being added up.
struct OpenSeries {
    class: u32,
    subject: Subject,
    /// One of its pod versions, which all have the same values.
    pod_version: Option<u32>,
    first_day: i64,
    days: Vec<[u128; 3]>,
}

impl OpenSeries {
    fn new(class: u32, subject: Subject, pod_version: Option<u32>) -> OpenSeries {
        OpenSeries { class, subject, pod_version, first_day: 0, days: Vec::new() }
    }

    fn day(&mut self, day: i64) -> &mut [u128; 3] {
        if self.days.is_empty() {
            self.first_day = day;
        } else if day < self.first_day {
            self.days.splice(0..0, (day..self.first_day).map(|_| [0; 3]));
            self.first_day = day;
        }
        let index = (day - self.first_day) as usize;
        if index >= self.days.len() {
            self.days.resize(index + 1, [0; 3]);
        }
        &mut self.days[index]
    }

    fn add(&mut self, shares: Shares, span: Span) {
        for day in span.start / DAY..=(span.end - 1) / DAY {
            let seconds = span.clamped(Span::new(day * DAY, (day + 1) * DAY)).seconds();
            for (sum, share) in self.day(day).iter_mut().zip(shares) {
                *sum += CostFigures::time(share, seconds);
            }
        }
    }
}

struct SummedRow<'a> {
    row: &'a LedgerRow,
    span: Span,
    class: u32,
    profile: u32,
}

impl DailySums {
    pub(super) fn of(
        model: &CostModel,
        summary: &SegmentSummary,
        members: &[ClassMember],
    ) -> DailySums {
        let mut profiles = IndexSet::<Option<&Text>, RandomState>::default();
        let mut rows = Vec::new();
        for member in members {
            for (row, span) in member.period.rows_in(member.span) {
                let grant = model.grant(model.allocation(row));
                let (profile, _) = profiles.insert_full(grant.and_then(|it| it.profile.as_ref()));
                rows.push(SummedRow { row, span, class: member.class, profile: profile as u32 });
            }
        }
        let (series_of_rows, columns) = choose_series(model, summary, &rows);

        let mut open: Vec<OpenSeries> = Vec::new();
        for (row, series) in rows.iter().zip(series_of_rows) {
            if series as usize == open.len() {
                let subject = Subject::Allocated { profile: row.profile };
                open.push(OpenSeries::new(row.class, subject, Some(row.row.pod_version)));
            }
            open[series as usize].add(model.allocation(row.row).charged, row.span);
        }
        add_idle(&mut open, summary.classes.len(), members);
        open.retain(|series| {
            series.days.iter().any(|&day| day != [0; 3]) || series.subject == Subject::Total
        });
        open.sort_by_key(|series| (series.class, series.subject));

        let mut sums = DailySums {
            columns: Vec::new(),
            profiles: profiles.into_iter().map(Option::<&Text>::cloned).collect(),
            classes: summary.classes.iter().map(|_| ClassSums::default()).collect(),
            series: Vec::with_capacity(open.len()),
            running_totals: Default::default(),
        };
        for member in members {
            sums.classes[member.class as usize].members.push((member.node, member.span));
        }
        for series in &open {
            sums.push(series);
        }
        for (dimension, column) in columns {
            let codes =
                open.iter().map(|it| it.pod_version.map_or(0, |pod| column.codes[pod as usize]));
            let column = PodColumn::new(codes.collect(), column.values.clone());
            sums.columns.push((dimension, Arc::new(column)));
        }
        sums
    }

    fn push(&mut self, series: &OpenSeries) {
        let class = &mut self.classes[series.class as usize];
        if series.subject == Subject::Total {
            class.series.start = self.series.len();
        }
        class.series.end = self.series.len() + 1;
        self.series.push(Series {
            subject: series.subject,
            first_day: series.first_day as u32,
            day_count: series.days.len() as u32,
            offset: self.running_totals[0].len() as u32,
        });
        for (category, totals) in self.running_totals.iter_mut().enumerate() {
            let mut total = 0;
            for day in &series.days {
                total += day[category];
                totals.push(total);
            }
        }
    }

    /// A series' share × seconds in all days before one.
    #[inline(always)]
    pub fn time_before(&self, series: &Series, category: usize, day: u32) -> u128 {
        match day.saturating_sub(series.first_day).min(series.day_count) {
            0 => 0,
            days => self.running_totals[category][(series.offset + days - 1) as usize],
        }
    }

    pub(super) fn bytes(&self) -> usize {
        let members: usize = self.classes.iter().map(|class| size_of_val(&class.members[..])).sum();
        let columns: usize = self.columns.iter().map(|(_, column)| column.bytes()).sum();
        members
            + columns
            + size_of_val(&self.series[..])
            + 3 * size_of_val(&self.running_totals[0][..])
    }
}

/// Numbers the rows' series in order of first appearance, and gives the columns that tell them apart.
fn choose_series(
    model: &CostModel,
    summary: &SegmentSummary,
    rows: &[SummedRow],
) -> (Vec<u32>, Vec<(Dimension, Arc<PodColumn>)>) {
    let (mut series, count) = numbered(rows.iter().map(|row| (row.class, row.profile)), usize::MAX)
        .expect("there is no limit");
    let series_max = count + FEW_SERIES.max(rows.len() / ROWS_PER_SERIES_MIN);

    let labels = summary.label_keys.keys().map(|key| Dimension::Label(key.clone()));
    let mut candidates = Vec::new();
    for dimension in
        [Dimension::Owner, Dimension::Namespace, Dimension::Workload].into_iter().chain(labels)
    {
        let column = model.pod_column(&dimension);
        if column.values.len() <= series_max {
            candidates.push((dimension, column));
        }
    }
    // What teams are charged by comes first, and then whatever adds the fewest series.
    candidates.sort_by_key(|(dimension, column)| match dimension {
        Dimension::Owner | Dimension::Namespace => (0, 0),
        Dimension::Label(key) if is_team_key(key) => (0, 0),
        Dimension::Workload => (1, 0),
        _ => (2, column.values.len()),
    });

    let mut columns = Vec::new();
    for (dimension, column) in candidates {
        let codes = rows.iter().map(|row| column.codes[row.row.pod_version as usize]);
        if columns.len() < DIMENSIONS_MAX
            && let Some((finer, _)) = numbered(series.iter().copied().zip(codes), series_max)
        {
            series = finer;
            columns.push((dimension, column));
        }
    }
    (series, columns)
}

/// A number for each pair, and the count of distinct ones. `None` if that would be above the limit.
fn numbered(
    pairs: impl Iterator<Item = (u32, u32)>,
    count_max: usize,
) -> Option<(Vec<u32>, usize)> {
    let mut known: HashMap<(u32, u32), u32> = HashMap::default();
    let mut numbers = Vec::new();
    for pair in pairs {
        let next = known.len() as u32;
        numbers.push(*known.entry(pair).or_insert(next));
        if known.len() > count_max {
            return None;
        }
    }
    Some((numbers, known.len()))
}

/// Adds each class's total and its idle to the series of its allocations.
fn add_idle(open: &mut Vec<OpenSeries>, class_count: usize, members: &[ClassMember]) {
    let classes = 0..class_count as u32;
    let mut totals: Vec<_> =
        classes.clone().map(|it| OpenSeries::new(it, Subject::Total, None)).collect();
    let mut idle: Vec<_> = classes
        .map(|it| IdleReason::ALL.map(|why| OpenSeries::new(it, Subject::Idle(why), None)))
        .collect();
    for member in members {
        let class = member.class as usize;
        totals[class].add(member.period.billed_shares(), member.span);
        idle[class][IdleReason::Free as usize].add(member.period.billed_shares(), member.span);
        for run in &member.period.idle_runs {
            if let Some(span) = run.span.overlap(member.span) {
                let mut shares = Shares::default();
                shares[run.category as usize] = run.share;
                idle[class][run.reason as usize].add(shares, span);
            }
        }
    }
    // What is unallocated began as the whole, and is what all else leaves of it.
    let mut unallocated = Vec::new();
    for [free, others @ ..] in idle {
        unallocated.push(free);
        open.extend(others);
    }
    for series in open.iter() {
        for (day, times) in (series.first_day..).zip(&series.days) {
            for (free, time) in unallocated[series.class as usize].day(day).iter_mut().zip(times) {
                *free -= time;
            }
        }
    }
    open.extend(unallocated);
    open.extend(totals);
}

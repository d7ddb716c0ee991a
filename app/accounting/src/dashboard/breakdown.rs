//! The report page's table.

use crate::dashboard::ChartMetric;
use crate::dashboard::Sort;
use crate::dashboard::SortKey;
use std::cmp::Ordering;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CostSummary, FigureFormat};
use crate::display::{
    AmountChange, DisplayAmount, Paint, Palette, RoundedFigures, fraction, percents,
};
use crate::report::Query;
use crate::report::scan::ScanGroup;
use slicebook_model::text::Text;
use slicebook_model::units::{CostFigures, IdleReason};

const ROWS_USUAL: usize = 25;
/// More than this is for the CSV.
const ROWS_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Breakdown {
    pub sort: Sort,
    /// They add up to the headline.
    pub lines: Vec<BreakdownLine>,
    /// The `rows` that would show more lines, if there are more to show.
    pub more: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BreakdownLine {
    pub kind: LineKind,
    pub paint: Paint,
    pub amount: DisplayAmount,
    pub percent: String,
    /// Of the largest line, for its bar.
    pub fraction: f64,
    pub change: Option<AmountChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LineKind {
    Group(Vec<Text>),
    /// Groups beyond the limit. Idle ones are kept apart, so that idle never vanishes among the rest.
    Remainder {
        groups: usize,
        is_idle: bool,
    },
}

/// A group's figures in this period and in the one before.
#[derive(Clone, Copy, Default)]
struct GroupFigures {
    held: [CostFigures; 2],
    idle: [CostFigures; 2],
    rounded: [RoundedFigures; 2],
}

impl GroupFigures {
    fn is_idle(&self) -> bool {
        self.held.iter().all(CostFigures::is_zero)
    }
}

type Period<'a> = (&'a CostSummary, &'a [ScanGroup<'a>]);

pub(super) fn breakdown<'a>(
    query: &Query,
    now: Period<'a>,
    before: Option<Period<'a>>,
    palette: &Palette,
    style: &FigureFormat,
) -> Breakdown {
    let periods = || [now].into_iter().chain(before).enumerate();
    let mut entries: IndexMap<&[&str], GroupFigures, RandomState> = IndexMap::default();
    for (period, group) in
        periods().flat_map(|(period, (_, groups))| groups.iter().map(move |group| (period, group)))
    {
        let entry = entries.entry(&group.values[..query.group_by.len()]).or_default();
        (if group.idle_reason().is_some() { &mut entry.idle } else { &mut entry.held })[period] +=
            group.series.total();
    }
    let mut entries: Vec<(&[&str], GroupFigures)> = entries.into_iter().collect();
    entries.sort_unstable_by_key(|&(values, _)| values);
    for (period, (bill, _)) in periods() {
        round(&mut entries, period, bill, style);
    }

    let usual = if before.is_some() {
        SortKey::Change
    } else if style.metric == ChartMetric::Cost {
        SortKey::Cost
    } else {
        SortKey::GpuHours
    };
    let sort = style.options.sort.unwrap_or(Sort { key: usual, descending: true });
    entries.sort_by(|a, b| {
        if sort.descending {
            compare(sort.key, b, a, style)
        } else {
            compare(sort.key, a, b, style)
        }
    });

    let limit = style.options.rows.unwrap_or(ROWS_USUAL).clamp(1, ROWS_MAX);
    let (shown, rest) = entries.split_at(limit.min(entries.len()));
    let group = |&(values, entry): &(&[&str], GroupFigures)| {
        (LineKind::Group(values.iter().map(|&value| value.into()).collect()), entry.rounded)
    };
    let mut lines: Vec<(LineKind, [RoundedFigures; 2])> = shown.iter().map(group).collect();
    for is_idle in [false, true] {
        match rest.iter().filter(|(_, entry)| entry.is_idle() == is_idle).collect::<Vec<_>>()[..] {
            [] => {}
            [only] => lines.push(group(only)),
            ref many => {
                let sum = |period: usize| {
                    RoundedFigures::sum(many.iter().map(|(_, entry)| entry.rounded[period]))
                };
                lines.push((LineKind::Remainder { groups: many.len(), is_idle }, [sum(0), sum(1)]));
            }
        }
    }
    let more =
        (lines.len() < entries.len() && limit < ROWS_MAX).then_some((limit * 4).min(ROWS_MAX));
    let measured: Vec<u128> = lines.iter().map(|(_, [now, _])| style.measure(now.exact)).collect();
    let largest = measured.iter().copied().max().unwrap_or(0);
    let line = |((kind, [now, earlier]), percent): ((LineKind, [RoundedFigures; 2]), String)| {
        BreakdownLine {
            paint: match &kind {
                LineKind::Group(values) => {
                    values.first().map_or(Paint::Other, |value| palette.of(value))
                }
                LineKind::Remainder { is_idle, .. } => {
                    if *is_idle {
                        Paint::Idle(IdleReason::Free)
                    } else {
                        Paint::Other
                    }
                }
            },
            kind,
            amount: style.amount(now),
            percent,
            fraction: fraction(style.measure(now.exact), largest),
            change: before.map(|_| style.change(now, earlier)),
        }
    };
    Breakdown { sort, lines: lines.into_iter().zip(percents(&measured)).map(line).collect(), more }
}

/// Where no group is part held and part idle, each side adds up to its own headline figure too.
fn round(
    entries: &mut [(&[&str], GroupFigures)],
    period: usize,
    bill: &CostSummary,
    style: &FigureFormat,
) {
    let has_mixed =
        entries.iter().any(|(_, entry)| !entry.is_idle() && !entry.idle[period].is_zero());
    let sides = if has_mixed {
        vec![(bill.billed, None)]
    } else {
        vec![(bill.held, Some(false)), (bill.idle, Some(true))]
    };
    for (whole, side) in sides {
        let members: Vec<&mut GroupFigures> = entries
            .iter_mut()
            .map(|(_, entry)| entry)
            .filter(|entry| side.is_none_or(|is_idle| entry.is_idle() == is_idle))
            .collect();
        let parts: Vec<CostFigures> = members
            .iter()
            .map(|entry| [entry.held[period], entry.idle[period]].into_iter().sum())
            .collect();
        for (entry, rounded) in members.into_iter().zip(style.money.split(whole, &parts)) {
            entry.rounded[period] = rounded;
        }
    }
}

fn compare(
    key: SortKey,
    a: &(&[&str], GroupFigures),
    b: &(&[&str], GroupFigures),
    style: &FigureFormat,
) -> Ordering {
    let size = |entry: &GroupFigures| {
        let [now, before] = [&entry.rounded[0].exact, &entry.rounded[1].exact];
        match key {
            SortKey::Name => (0, 0),
            SortKey::Cost => (now.cost, now.gpu_time),
            SortKey::GpuHours => (now.gpu_time, now.cost),
            SortKey::Previous => style.rank(*before),
            SortKey::Change => (style.measure(*now).abs_diff(style.measure(*before)), now.cost),
        }
    };
    if key == SortKey::Name { a.0.cmp(b.0) } else { size(&a.1).cmp(&size(&b.1)) }
}

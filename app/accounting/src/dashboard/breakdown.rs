//! The Report page's table: a line for each group, sorted and cut to a limit.

use std::cmp::Ordering;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::units::{CostFigures, IdleReason};

use super::format::FigureFormat;
use super::headline::PeriodCosts;
use super::options::{ChartMetric, Sort, SortKey};
use crate::display::{
    AmountChange, DisplayAmount, MoneyFormat, Paint, Palette, RoundedFigures, fraction, percents,
};

const DEFAULT_ROWS: usize = 25;
/// More than this is for the CSV.
const ROWS_MAX: usize = 1000;

/// The table of a report's groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Breakdown {
    pub sort: Sort,
    /// They add up to the headline.
    pub lines: Vec<BreakdownLine>,
    /// The `rows` that would show more lines, if there are more to show.
    pub more: Option<usize>,
}

/// One line of the table.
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

/// What a line of the table stands for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LineKind {
    /// One group, with its value of each dimension.
    Group(Vec<Text>),
    /// The groups beyond the limit. Idle ones have their own line, so that idle is never hidden.
    Remainder { groups: usize, is_idle: bool },
}

#[derive(Clone, Copy)]
enum Period {
    Current,
    Previous,
}

#[derive(Clone, Copy, Default)]
struct PeriodFigures {
    allocated: CostFigures,
    idle: CostFigures,
    /// The sum of the two.
    rounded: RoundedFigures,
}

struct Group<'a> {
    values: &'a [Text],
    /// By [`Period`].
    periods: [PeriodFigures; 2],
}

impl Group<'_> {
    fn is_idle(&self) -> bool {
        self.periods.iter().all(|figures| figures.allocated.is_zero())
    }

    fn rounded(&self, period: Period) -> RoundedFigures {
        self.periods[period as usize].rounded
    }

    fn to_line(&self) -> LineFigures {
        LineFigures {
            kind: LineKind::Group(self.values.to_vec()),
            current: self.rounded(Period::Current),
            previous: self.rounded(Period::Previous),
        }
    }

    fn compare(&self, other: &Self, key: SortKey, format: &FigureFormat) -> Ordering {
        match key {
            SortKey::Name => self.values.cmp(other.values),
            _ => self.size(key, format).cmp(&other.size(key, format)),
        }
    }

    /// The figure that `key` sorts by, and one to break ties.
    fn size(&self, key: SortKey, format: &FigureFormat) -> (u128, u128) {
        let current = self.periods[Period::Current as usize].rounded.exact;
        let previous = self.periods[Period::Previous as usize].rounded.exact;
        match key {
            SortKey::Name => (0, 0),
            SortKey::Cost => (current.cost, current.gpu_time),
            SortKey::GpuHours => (current.gpu_time, current.cost),
            SortKey::Previous => format.rank(previous),
            SortKey::Change => {
                (format.measure(current).abs_diff(format.measure(previous)), current.cost)
            }
        }
    }
}

/// A [`BreakdownLine`] before it is worded.
struct LineFigures {
    kind: LineKind,
    current: RoundedFigures,
    previous: RoundedFigures,
}

/// The table for the first `dimension_count` dimensions of the periods' groups.
pub(super) fn breakdown(
    dimension_count: usize,
    current: &PeriodCosts,
    previous: Option<&PeriodCosts>,
    palette: &Palette,
    format: &FigureFormat,
) -> Breakdown {
    let mut periods = vec![(Period::Current, current)];
    if let Some(previous) = previous {
        periods.push((Period::Previous, previous));
    }
    let mut groups = merge_groups(dimension_count, &periods);
    for &(period, costs) in &periods {
        round_groups(&mut groups, period, costs, &format.money);
    }

    let default_key = match format.metric {
        _ if previous.is_some() => SortKey::Change,
        ChartMetric::Cost => SortKey::Cost,
        ChartMetric::GpuHours => SortKey::GpuHours,
    };
    let sort = format.options.sort.unwrap_or(Sort { key: default_key, descending: true });
    let limit = format.options.rows.unwrap_or(DEFAULT_ROWS).clamp(1, ROWS_MAX);
    sort_first(&mut groups, limit, sort, format);

    let figures = limit_lines(&groups, limit);
    let has_more = figures.len() < groups.len() && limit < ROWS_MAX;

    let sizes: Vec<u128> = figures.iter().map(|line| format.measure(line.current.exact)).collect();
    let largest = sizes.iter().copied().max().unwrap_or(0);
    let mut lines = Vec::new();
    for (line, percent) in figures.into_iter().zip(percents(&sizes)) {
        lines.push(BreakdownLine {
            paint: line_paint(&line.kind, palette),
            kind: line.kind,
            amount: format.amount(line.current),
            percent,
            fraction: fraction(format.measure(line.current.exact), largest),
            change: previous.is_some().then(|| format.change(line.current, line.previous)),
        });
    }
    Breakdown { sort, lines, more: has_more.then_some((limit * 4).min(ROWS_MAX)) }
}

/// Puts the first `limit` groups in order. The others are only added up, so they need no order.
fn sort_first(groups: &mut [Group], limit: usize, sort: Sort, format: &FigureFormat) {
    let compare = |a: &Group, b: &Group| {
        let ascending = a.compare(b, sort.key, format);
        let order = if sort.descending { ascending.reverse() } else { ascending };
        order.then_with(|| a.values.cmp(b.values))
    };
    if limit < groups.len() {
        groups.select_nth_unstable_by(limit, compare);
    }
    let shown = limit.min(groups.len());
    groups[..shown].sort_unstable_by(compare);
}

/// Joins the scans' groups across idle reasons and periods, in order of name.
fn merge_groups<'a>(
    dimension_count: usize,
    periods: &[(Period, &'a PeriodCosts)],
) -> Vec<Group<'a>> {
    let mut merged: IndexMap<&[Text], [PeriodFigures; 2], RandomState> = IndexMap::default();
    for &(period, costs) in periods {
        for group in &costs.groups {
            let values = &group.values[..dimension_count];
            let figures = &mut merged.entry(values).or_default()[period as usize];
            match group.idle_reason() {
                Some(_) => figures.idle += group.series.total(),
                None => figures.allocated += group.series.total(),
            }
        }
    }
    let mut groups: Vec<Group> =
        merged.into_iter().map(|(values, periods)| Group { values, periods }).collect();
    groups.sort_unstable_by_key(|group| group.values);
    groups
}

/// Rounds the groups to add up to the total. If none is part allocated and part idle, each of those
/// kinds adds up to its own headline figure too.
fn round_groups(groups: &mut [Group], period: Period, costs: &PeriodCosts, money: &MoneyFormat) {
    let has_mixed_group = groups
        .iter()
        .any(|group| !group.is_idle() && !group.periods[period as usize].idle.is_zero());
    if has_mixed_group {
        round_to_total(groups.iter_mut().collect(), period, costs.total, money);
    } else {
        let (idle, allocated) = groups.iter_mut().partition(|group| group.is_idle());
        round_to_total(allocated, period, costs.allocated, money);
        round_to_total(idle, period, costs.idle, money);
    }
}

fn round_to_total(
    groups: Vec<&mut Group>,
    period: Period,
    total: RoundedFigures,
    money: &MoneyFormat,
) {
    let mut exact = Vec::with_capacity(groups.len());
    for group in &groups {
        let figures = &group.periods[period as usize];
        exact.push([figures.allocated, figures.idle].into_iter().sum());
    }
    for (group, rounded) in groups.into_iter().zip(money.split(total, &exact)) {
        group.periods[period as usize].rounded = rounded;
    }
}

/// A line for each of the first groups, then one for the other allocated ones and one for the idle.
fn limit_lines(groups: &[Group], limit: usize) -> Vec<LineFigures> {
    let (shown, beyond_limit) = groups.split_at(limit.min(groups.len()));
    let mut lines: Vec<LineFigures> = shown.iter().map(Group::to_line).collect();
    for is_idle in [false, true] {
        let rest: Vec<&Group> = beyond_limit.iter().filter(|it| it.is_idle() == is_idle).collect();
        match rest.as_slice() {
            [] => {}
            [only] => lines.push(only.to_line()),
            _ => lines.push(LineFigures {
                kind: LineKind::Remainder { groups: rest.len(), is_idle },
                current: RoundedFigures::sum(rest.iter().map(|it| it.rounded(Period::Current))),
                previous: RoundedFigures::sum(rest.iter().map(|it| it.rounded(Period::Previous))),
            }),
        }
    }
    lines
}

fn line_paint(kind: &LineKind, palette: &Palette) -> Paint {
    match kind {
        LineKind::Group(values) => values.first().map_or(Paint::Other, |value| palette.of(value)),
        LineKind::Remainder { is_idle: true, .. } => Paint::Idle(IdleReason::Free),
        LineKind::Remainder { is_idle: false, .. } => Paint::Other,
    }
}

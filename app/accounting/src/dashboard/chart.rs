//! The report page's stacked bars: over time, or by GPU model for a snapshot.

use crate::dashboard::ChartMetric;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::FigureFormat;
use crate::display::{Chart, ChartColumn, ChartSeries, Completeness, Paint, Palette, fraction};
use crate::report::notes::nearly_covers;
use crate::report::scan::{Scan, ScanGroup};
use crate::report::{Bin, Dimension, IDLE, NONE, ReportError, ResolvedQuery};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, HOUR, Span};
use slicebook_model::units::{CostFigures, IdleReason};

const COLUMNS_MAX: i64 = 400;

/// The first dimension's values with their codes, the most prominent first.
pub fn ranked<'a>(groups: &[ScanGroup<'a>], style: &FigureFormat) -> Vec<(&'a str, usize)> {
    let mut totals: HashMap<(&str, usize), CostFigures> = HashMap::default();
    for group in groups.iter() {
        *totals.entry((group.values[0], group.code)).or_default() += group.series.total();
    }
    let mut ranked: Vec<_> =
        totals.into_iter().map(|(value, figures)| (Reverse(style.rank(figures)), value)).collect();
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, value)| value).collect()
}

/// The bin to draw, and all that suit the period.
pub fn bins(resolved_query: &ResolvedQuery) -> (Bin, Vec<Bin>) {
    let seconds = resolved_query.period.window.seconds();
    let count = |bin: &Bin| seconds / [HOUR, DAY, 7 * DAY, 28 * DAY][*bin as usize];
    let usual = Bin::ALL
        .into_iter()
        .find(|bin| count(bin) <= 100 && (*bin != Bin::Hour || seconds <= 2 * DAY + HOUR))
        .unwrap_or(Bin::Month);
    let chosen = resolved_query.query.bin.filter(|bin| count(bin) <= COLUMNS_MAX).unwrap_or(usual);
    (
        chosen,
        Bin::ALL
            .into_iter()
            .filter(|bin| {
                *bin == chosen || *bin == usual || (2..=COLUMNS_MAX).contains(&count(bin))
            })
            .collect(),
    )
}

pub fn chart(
    resolved_query: &ResolvedQuery,
    dimension: &Dimension,
    bin: Bin,
    ranked: &[(&str, usize)],
    palette: &Palette,
    style: &FigureFormat,
) -> Result<Chart, ReportError> {
    let bins = if style.is_run_rate { Vec::new() } else { resolved_query.period.bins(bin)? };
    let by_model = style.is_run_rate.then_some(Dimension::GpuModel);
    let dimensions: Vec<Dimension> =
        [dimension.clone()].into_iter().chain(by_model).chain([Dimension::IdleReason]).collect();
    let groups = Scan {
        bins: &bins,
        kept_values: Some(&palette.distinct()),
        ..resolved_query.scan(&dimensions)
    }
    .run()?
    .groups;
    let models = Vec::from_iter(
        groups
            .iter()
            .filter(|_| style.is_run_rate)
            .map(|group| group.values[1])
            .collect::<BTreeSet<_>>(),
    );
    let mut columns = if style.is_run_rate {
        models.iter().map(|model| model_column(model)).collect()
    } else {
        time_columns(resolved_query, bin, &bins)
    };

    let mut stacks: BTreeMap<_, Vec<CostFigures>> = BTreeMap::new();
    for group in &groups {
        let value = group.values[0];
        let is_unobserved = value == IDLE && group.idle_reason() == Some(IdleReason::Unobserved);
        let paint =
            if is_unobserved { Paint::Idle(IdleReason::Unobserved) } else { palette.of(value) };
        let place = match paint {
            Paint::Colour(_) => (None, ranked.iter().position(|&(known, _)| known == value)),
            _ => (Some(paint), None),
        };
        let stack = stacks
            .entry((place, value, paint))
            .or_insert_with(|| vec![CostFigures::default(); columns.len()]);
        for (bin, figures) in group.series.bins() {
            stack[if style.is_run_rate {
                models.partition_point(|&model| model < group.values[1])
            } else {
                bin
            }] += figures
        }
    }
    let mut series: Vec<ChartSeries> = stacks
        .keys()
        .map(|&(_, value, paint)| ChartSeries { value: value.into(), paint, points: Vec::new() })
        .collect();
    let (unit, sign) = if style.metric == ChartMetric::Cost {
        (style.money.scale.unit(), style.money.sign.clone())
    } else {
        (CostFigures::GPU_HOUR, Text::default())
    };
    let show = |rounded| {
        let amount = style.amount(rounded);
        if style.metric == ChartMetric::Cost { amount.cost } else { amount.gpu_hours }
    };
    let mut parts = vec![CostFigures::default(); series.len()];
    for (index, column) in columns.iter_mut().enumerate() {
        if !style.options.cumulative || style.is_run_rate {
            parts.fill(CostFigures::default());
        }
        for (part, stack) in parts.iter_mut().zip(stacks.values()) {
            *part += stack[index];
        }
        let is_unknown = column.completeness == Completeness::Unknown
            && stacks.values().all(|stack| stack[index].is_zero());
        let total = style.money.round(parts.iter().copied().sum());
        column.total = if is_unknown { "no data".into() } else { show(total) };
        for (series, part) in series.iter_mut().zip(style.money.split(total, &parts)) {
            series.points.push(if is_unknown {
                (0.0, "–".into())
            } else {
                (fraction(style.measure(part.exact), unit), show(part))
            });
        }
    }
    Ok(Chart { dimension: dimension.clone(), sign, columns, series })
}

fn model_column(model: &str) -> ChartColumn {
    let name = if model == NONE { "Unknown model" } else { model };
    ChartColumn {
        tick: name.into(),
        title: name.into(),
        dates: None,
        completeness: Completeness::Complete,
        total: String::new(),
    }
}

fn time_columns(resolved_query: &ResolvedQuery, bin: Bin, bins: &[Span]) -> Vec<ChartColumn> {
    let period = &resolved_query.period;
    let covered = resolved_query.model.observed_periods();
    let column = |&whole: &Span| {
        let span = whole.overlap(period.window).unwrap_or(whole);
        let starts_day = period.zone.format(whole.start, "%H") == "00";
        let (tick, title) = match bin {
            Bin::Hour => (if starts_day { "%-d %b" } else { "%H:%M" }, None),
            Bin::Day => ("%-d %b", Some("%a %-d %b %Y")),
            Bin::Week => ("%-d %b", None),
            Bin::Month => ("%b %Y", Some("%B %Y")),
        };
        let completeness = if covered.iter().all(|covered| covered.overlap(span).is_none()) {
            Completeness::Unknown
        } else if span == whole && nearly_covers(&covered, span) {
            Completeness::Complete
        } else {
            Completeness::Partial
        };
        ChartColumn {
            tick: period.zone.format(span.start, tick),
            title: title.filter(|_| span == whole).map_or_else(
                || period.describe(span),
                |title| period.zone.format(span.start, title),
            ),
            dates: Some(period.query_dates(span)),
            completeness,
            total: String::new(),
        }
    };
    bins.iter().map(column).collect()
}

//! The Report page's stacked bars: over time, or by GPU model for a snapshot.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostFigures, IdleReason};

use super::dates::chart_bin;
use super::format::FigureFormat;
use super::options::ChartMetric;
use crate::display::{
    COLOURS, Chart, ChartColumn, ChartSeries, Completeness, Paint, Palette, fraction,
};
use crate::report::notes::nearly_covers;
use crate::report::scan::{Scan, ScanGroup};
use crate::report::{Bin, Dimension, IDLE, NONE, ReportError, ReportPeriod, ResolvedQuery};

/// Identifies a series. The fields' order stacks them: coloured ones by rank, then the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey<'a> {
    neutral_paint: Option<Paint>,
    rank: Option<usize>,
    value: &'a str,
    paint: Paint,
}

impl<'a> SeriesKey<'a> {
    fn new(group: &'a ScanGroup, ranked: &[(&str, usize)], palette: &Palette) -> Self {
        let value = group.values[0].as_str();
        let is_unobserved = value == IDLE && group.idle_reason() == Some(IdleReason::Unobserved);
        let paint =
            if is_unobserved { Paint::Idle(IdleReason::Unobserved) } else { palette.of(value) };
        if let Paint::Colour(_) = paint {
            let rank = ranked.iter().position(|&(known, _)| known == value);
            SeriesKey { neutral_paint: None, rank, value, paint }
        } else {
            SeriesKey { neutral_paint: Some(paint), rank: None, value, paint }
        }
    }
}

/// Each series' figures by column.
type SeriesFigures<'a> = BTreeMap<SeriesKey<'a>, Vec<CostFigures>>;

/// The first dimension's largest values with their codes, in that order.
pub fn ranked_values<'a>(groups: &'a [ScanGroup], format: &FigureFormat) -> Vec<(&'a str, usize)> {
    let mut totals: HashMap<&str, (usize, CostFigures)> = HashMap::default();
    for group in groups {
        let (_, figures) =
            totals.entry(&group.values[0]).or_insert((group.code, CostFigures::default()));
        *figures += group.series.total();
    }
    let ranked = totals
        .into_iter()
        .map(|(value, (code, figures))| (Reverse(format.rank(figures)), value, code));
    let mut ranked: Vec<_> = ranked.collect();
    // Only the largest get colours, beside the three values that have their own.
    let kept = ranked.len().min(COLOURS + 3);
    if kept < ranked.len() {
        ranked.select_nth_unstable(kept);
        ranked.truncate(kept);
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, value, code)| (value, code)).collect()
}

/// A chart with a series for each value of `dimension` that the palette tells apart.
pub fn chart(
    resolved: &ResolvedQuery,
    dimension: &Dimension,
    ranked: &[(&str, usize)],
    palette: &Palette,
    format: &FigureFormat,
) -> Result<Chart, ReportError> {
    let bin = chart_bin(resolved);
    let mut bins = Vec::new();
    let mut dimensions = vec![dimension.clone()];
    if format.is_run_rate {
        dimensions.push(Dimension::GpuModel);
    } else {
        bins = resolved.period.bins(bin)?;
    }
    dimensions.push(Dimension::IdleReason);
    let kept_values = palette.distinct();
    let scan = Scan { bins: &bins, kept_values: Some(&kept_values), ..resolved.scan(&dimensions) };
    let groups = scan.run()?.groups;

    let mut models = Vec::new();
    let mut columns: Vec<ChartColumn> = if format.is_run_rate {
        models.extend(groups.iter().map(|group| group.values[1].as_str()).collect::<BTreeSet<_>>());
        models.iter().map(|model| model_column(model)).collect()
    } else {
        let observed = resolved.model.observed_periods();
        bins.iter().map(|&span| time_column(&resolved.period, bin, span, &observed)).collect()
    };

    let mut figures_by_series = SeriesFigures::new();
    for group in &groups {
        let by_column = figures_by_series
            .entry(SeriesKey::new(group, ranked, palette))
            .or_insert_with(|| vec![CostFigures::default(); columns.len()]);
        if format.is_run_rate {
            let column = models.partition_point(|&model| model < group.values[1].as_str());
            by_column[column] += group.series.total();
        } else {
            for (column, figures) in group.series.bins() {
                by_column[column] += figures;
            }
        }
    }
    let series = round_series(&figures_by_series, &mut columns, format);
    let sign = match format.metric {
        ChartMetric::Cost => format.money.sign.clone(),
        ChartMetric::GpuHours => Text::default(),
    };
    Ok(Chart { dimension: dimension.clone(), sign, columns, series })
}

/// Sets each column's total, and rounds its parts to add up to that.
fn round_series(
    figures_by_series: &SeriesFigures,
    columns: &mut [ChartColumn],
    format: &FigureFormat,
) -> Vec<ChartSeries> {
    let mut all_series: Vec<ChartSeries> = figures_by_series
        .keys()
        .map(|key| ChartSeries { value: key.value.into(), paint: key.paint, points: Vec::new() })
        .collect();
    let unit = match format.metric {
        ChartMetric::Cost => format.money.scale.unit(),
        ChartMetric::GpuHours => CostFigures::GPU_HOUR,
    };
    let is_cumulative = format.options.cumulative && !format.is_run_rate;
    let mut parts = vec![CostFigures::default(); all_series.len()];
    for (index, column) in columns.iter_mut().enumerate() {
        if !is_cumulative {
            parts.fill(CostFigures::default());
        }
        for (part, by_column) in parts.iter_mut().zip(figures_by_series.values()) {
            *part += by_column[index];
        }
        let has_no_data = column.completeness == Completeness::Unknown
            && figures_by_series.values().all(|by_column| by_column[index].is_zero());
        if has_no_data {
            column.total = "no data".into();
            for series in &mut all_series {
                series.points.push((0.0, "–".into()));
            }
            continue;
        }
        let total = format.money.round(parts.iter().copied().sum());
        column.total = format.text(total);
        for (series, part) in all_series.iter_mut().zip(format.money.split(total, &parts)) {
            series.points.push((fraction(format.measure(part.exact), unit), format.text(part)));
        }
    }
    all_series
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

/// `whole_bin` may reach beyond the period.
fn time_column(period: &ReportPeriod, bin: Bin, whole_bin: Span, observed: &[Span]) -> ChartColumn {
    let zone = &period.zone;
    let span = whole_bin.overlap(period.window).unwrap_or(whole_bin);
    let is_whole = span == whole_bin;
    let tick_pattern = match bin {
        Bin::Hour if zone.local(whole_bin.start).hour() != 0 => "%H:%M",
        Bin::Hour | Bin::Day | Bin::Week => "%-d %b",
        Bin::Month => "%b %Y",
    };
    let title = match bin {
        Bin::Day if is_whole => zone.format(span.start, "%a %-d %b %Y"),
        Bin::Month if is_whole => zone.format(span.start, "%B %Y"),
        _ => period.describe(span),
    };
    let completeness = if observed.iter().all(|observed| observed.overlap(span).is_none()) {
        Completeness::Unknown
    } else if is_whole && nearly_covers(observed, span) {
        Completeness::Complete
    } else {
        Completeness::Partial
    };
    ChartColumn {
        tick: zone.format(span.start, tick_pattern),
        title,
        dates: Some(period.query_dates(span)),
        completeness,
        total: String::new(),
    }
}

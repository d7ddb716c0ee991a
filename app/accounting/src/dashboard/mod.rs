//! Everything that the Report page shows, from one query, so that headline, chart and table agree.

mod breakdown;
mod chart;
mod dates;
mod format;
mod headline;
mod options;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::counted;

pub use self::breakdown::{Breakdown, BreakdownLine, LineKind};
use self::dates::Comparison;
pub use self::dates::ReportDates;
pub use self::format::FigureFormat;
use self::headline::PeriodCosts;
pub use self::headline::{Headline, HeadlineFigure};
pub use self::options::{ChartMetric, DashboardOptions, Sort, SortKey};
use crate::display::{Chart, Palette};
use crate::note::Note;
use crate::report::scan::ScanResult;
use crate::report::{Dimension, ReportError, ResolvedQuery};

/// The content of the Report page, worded and rounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dashboard {
    /// `None` for a snapshot's run rate.
    pub dates: Option<ReportDates>,
    /// What percentages, changes and the chart measure.
    pub metric: ChartMetric,
    pub headline: Headline,
    pub chart: Chart,
    pub breakdown: Breakdown,
    pub notes: Vec<Note>,
    /// What the figures rest on: coverage, nodes and price sources.
    pub basis: Vec<String>,
    /// Nothing matches the query.
    pub is_empty: bool,
    /// There is no data at all in this period.
    pub is_outside_data: bool,
}

/// Works out the Report page for a query.
pub fn dashboard(
    resolved: &ResolvedQuery,
    options: DashboardOptions,
) -> Result<Dashboard, ReportError> {
    let group_by = &resolved.query.group_by;
    let mut dimensions = group_by.clone();
    dimensions.push(Dimension::IdleReason);
    let scan = resolved.scan(&dimensions);
    let ScanResult { groups, node_periods } = scan.run()?;
    let total = groups.iter().map(|group| group.series.total()).sum();
    let format = FigureFormat::of(resolved, options, total);
    let current = PeriodCosts::new(groups, &format.money);

    let mut comparison = None;
    let mut previous = None;
    if let Some(window) = resolved.comparison_window()? {
        let groups = resolved.comparison_groups(scan, &node_periods, window)?;
        comparison = Some(Comparison { window, has_data: groups.is_some() });
        previous = groups.map(|groups| PeriodCosts::new(groups, &format.money));
    }
    let previous = previous.as_ref();
    let is_outside_data = current.groups.is_empty()
        && resolved.model.gpu_node_periods_in(resolved.period.window).next().is_none();
    // What has stopped has fallen to zero, as long as this period was observed at all.
    let has_stopped = !is_outside_data && previous.is_some_and(|costs| !costs.groups.is_empty());

    let ranked = chart::ranked_values(&current.groups, &format);
    let palette = Palette::new(&dimensions[0], ranked.iter().copied());
    Ok(Dashboard {
        dates: ReportDates::with_comparison(resolved, comparison),
        metric: format.metric,
        headline: current.headline(previous, &format),
        chart: chart::chart(resolved, &dimensions[0], &ranked, &palette, &format)?,
        breakdown: breakdown::breakdown(group_by.len(), &current, previous, &palette, &format),
        notes: resolved.notes(&node_periods),
        basis: basis(resolved, &node_periods),
        is_empty: current.groups.is_empty() && !has_stopped,
        is_outside_data,
    })
}

fn basis(resolved: &ResolvedQuery, node_periods: &[usize]) -> Vec<String> {
    let model = resolved.model;
    let mut clusters = BTreeSet::new();
    let mut nodes = BTreeSet::new();
    let mut price_origins: BTreeSet<&str> = BTreeSet::new();
    for &index in node_periods {
        let machine = &model.node_periods()[index].machine;
        clusters.insert(&machine.cluster);
        nodes.insert((&machine.cluster, &machine.node));
        for (_, quote) in model.cost_curves()[index].origins_in(resolved.period.window) {
            if let Ok(quote) = quote {
                price_origins.insert(&quote.origin);
            }
        }
    }
    let mut lines = vec![
        describe_data(resolved),
        format!("{} in {}", counted(nodes.len(), "node"), counted(clusters.len(), "cluster")),
    ];
    if !price_origins.is_empty() {
        let origins = Vec::from_iter(price_origins).join(" · ");
        lines.push(format!("In {}: {origins}", model.prices().currency()));
    }
    lines.push("Storage and network are not counted".into());
    lines
}

fn describe_data(resolved: &ResolvedQuery) -> String {
    let ResolvedQuery { model, period, .. } = resolved;
    let zone = period.zone.name();
    if !model.is_snapshot() {
        let observed = model.observed_span().unwrap_or(period.window);
        format!("Data covers {} ({zone})", period.describe(observed))
    } else if model.facts().snapshot_hour().is_some() {
        "A snapshot: the cluster as it stood, for one hour".into()
    } else {
        let time = period.zone.format(period.window.start, "%-d %b %Y, %H:%M:%S");
        format!("As last observed, at {time} ({zone})")
    }
}

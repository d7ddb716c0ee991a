//! Everything that the Report page shows, from one query, so that headline, chart and table agree.

mod breakdown;
mod chart;
mod dates;
mod format;
mod headline;
mod options;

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
use crate::report::scan::{BasisDetail, Scan, ScanBasis, ScanResult};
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
    let scan = Scan { detail: BasisDetail::Nodes, ..resolved.scan(&dimensions) };
    let ScanResult { groups, basis } = scan.run()?;
    let total = groups.iter().map(|group| group.series.total()).sum();
    let format = FigureFormat::of(resolved, options, total);
    let current = PeriodCosts::new(groups, &format.money);

    let mut comparison = None;
    let mut previous = None;
    if let Some(window) = resolved.comparison_window()? {
        let groups = resolved.comparison_groups(scan, &basis, window)?;
        comparison = Some(Comparison { window, has_data: groups.is_some() });
        previous = groups.map(|groups| PeriodCosts::new(groups, &format.money));
    }
    let previous = previous.as_ref();
    let is_outside_data = current.groups.is_empty()
        && !resolved.model.node_lives(resolved.period.window).any(|node| node.has_gpus);
    // What has stopped has fallen to zero, as long as this period was observed at all.
    let has_stopped = !is_outside_data && previous.is_some_and(|costs| !costs.groups.is_empty());

    let ranked = chart::ranked_values(&current.groups, &format);
    let palette = Palette::new(resolved.model, &dimensions[0], ranked.iter().copied());
    Ok(Dashboard {
        dates: ReportDates::with_comparison(resolved, comparison),
        metric: format.metric,
        headline: current.headline(previous, &format),
        chart: chart::chart(resolved, &dimensions[0], &ranked, &palette, &format)?,
        breakdown: breakdown::breakdown(group_by.len(), &current, previous, &palette, &format),
        notes: resolved.notes(&basis),
        basis: describe_basis(resolved, &basis),
        is_empty: current.groups.is_empty() && !has_stopped,
        is_outside_data,
    })
}

fn describe_basis(resolved: &ResolvedQuery, basis: &ScanBasis) -> Vec<String> {
    let model = resolved.model;
    let clusters = counted(basis.clusters.len(), "cluster");
    // Sums do not tell on which nodes a team's pods ran.
    let extent = if resolved.filter.tests_only_nodes() {
        format!("{} in {clusters}", counted(basis.node_count(), "node"))
    } else {
        format!("From {clusters}")
    };
    let mut lines = vec![describe_data(resolved), extent];
    if !basis.price_origins.is_empty() {
        let origins = Vec::from_iter(basis.price_origins.iter().cloned()).join(" · ");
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

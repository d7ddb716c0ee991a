//! All that the report page shows, from one query, so that headline, chart and table agree.

mod breakdown;
mod chart;
mod options;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use breakdown::{Breakdown, BreakdownLine, LineKind};
pub use chart::bins;
pub use options::{ChartMetric, DashboardOptions, Sort, SortKey};

use crate::display::{
    AmountChange, Chart, DisplayAmount, MoneyFormat, Palette, RoundedFigures, fraction, percents,
};
use crate::note::Note;
use crate::report::scan::ScanGroup;
use crate::report::{Bin, Dimension, Query, ReportError, ResolvedQuery};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::Span;
use slicebook_model::units::{CostFigures, IdleReason};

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
    /// The bill is empty, and whether that is for want of data in this period.
    pub is_empty: bool,
    pub is_outside_data: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ReportDates {
    pub title: String,
    pub exact: String,
    pub tz: Text,
    /// The query with its dates written out, and stopping where the data does, so that it keeps its figures.
    pub fixed: String,
    /// Each as `from` and `to`.
    pub earlier: Option<[Text; 2]>,
    pub later: Option<[Text; 2]>,
    /// The first and the last day, for date fields.
    pub days: [String; 2],
    pub bin: Bin,
    pub bins: Vec<Bin>,
    /// What it is compared with, or why it cannot be.
    pub comparison: Option<String>,
    /// Says that a closed month is not shown as it was closed.
    pub closing: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Headline {
    pub billed: HeadlineFigure,
    pub held: HeadlineFigure,
    pub idle: HeadlineFigure,
    /// The reasons that occur.
    pub reasons: Vec<(IdleReason, HeadlineFigure)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeadlineFigure {
    pub amount: DisplayAmount,
    /// Of what is billed.
    pub percent: String,
    pub fraction: f64,
    pub change: Option<AmountChange>,
}

/// How one view writes and weighs figures.
pub struct FigureFormat {
    pub money: MoneyFormat,
    pub metric: ChartMetric,
    pub is_run_rate: bool,
    pub options: DashboardOptions,
}

impl FigureFormat {
    /// Without a choice it is cost, unless nothing has a price.
    pub fn of(
        resolved_query: &ResolvedQuery,
        options: DashboardOptions,
        total: CostFigures,
    ) -> FigureFormat {
        let usual = if total.cost == 0 && total.gpu_time > 0 {
            ChartMetric::GpuHours
        } else {
            ChartMetric::Cost
        };
        FigureFormat {
            money: MoneyFormat::of(resolved_query.model.prices().currency()),
            options,
            metric: options.metric.unwrap_or(usual),
            is_run_rate: resolved_query.model.is_snapshot(),
        }
    }

    pub fn measure(&self, figures: CostFigures) -> u128 {
        if self.metric == ChartMetric::Cost { figures.cost } else { figures.gpu_time }
    }

    /// Larger for what should come first.
    pub fn rank(&self, figures: CostFigures) -> (u128, u128) {
        (self.measure(figures), figures.gpu_time)
    }

    pub fn amount(&self, rounded: RoundedFigures) -> DisplayAmount {
        self.money.amount(rounded, self.is_run_rate)
    }

    pub(crate) fn change(&self, now: RoundedFigures, before: RoundedFigures) -> AmountChange {
        self.money.change(now, before, self.metric == ChartMetric::GpuHours)
    }
}

/// A bill, and its parts rounded to add up to it.
struct CostSummary {
    pub billed: RoundedFigures,
    pub held: RoundedFigures,
    pub idle: RoundedFigures,
    reasons: Vec<RoundedFigures>,
}

impl CostSummary {
    fn of(groups: &[ScanGroup], money: &MoneyFormat) -> CostSummary {
        let mut by_reason = [CostFigures::default(); 5];
        for group in groups.iter() {
            by_reason[group.idle_reason().map_or(4, |reason| reason as usize)] +=
                group.series.total()
        }
        let billed = money.round(by_reason.into_iter().sum());
        let parts = money.split(billed, &[by_reason[4], by_reason[..4].iter().copied().sum()]);
        CostSummary {
            billed,
            held: parts[0],
            idle: parts[1],
            reasons: money.split(parts[1], &by_reason[..4]),
        }
    }

    fn headline(&self, before: Option<&CostSummary>, style: &FigureFormat) -> Headline {
        let parts = |bill: &CostSummary| {
            [bill.billed, bill.held, bill.idle]
                .into_iter()
                .chain(bill.reasons.clone())
                .collect::<Vec<_>>()
        };
        let now = parts(self);
        let before = before.map(parts);
        let measured: Vec<u128> = now.iter().map(|part| style.measure(part.exact)).collect();
        let of_bill = |part: usize| percents(&[measured[part], measured[0] - measured[part]]);
        let portion = |part: usize| HeadlineFigure {
            amount: style.amount(now[part]),
            percent: if part == 2 { of_bill(1).remove(1) } else { of_bill(part).remove(0) },
            fraction: fraction(measured[part], measured[0]),
            change: before.as_ref().map(|before| style.change(now[part], before[part])),
        };
        let reasons =
            IdleReason::ALL.into_iter().zip(3..).filter(|&(_, part)| !now[part].exact.is_zero());
        Headline {
            billed: portion(0),
            held: portion(1),
            idle: portion(2),
            reasons: reasons.map(|(reason, part)| (reason, portion(part))).collect(),
        }
    }
}

pub fn dashboard(
    resolved_query: &ResolvedQuery,
    options: DashboardOptions,
) -> Result<Dashboard, ReportError> {
    let cost_model = resolved_query.model;
    let query = resolved_query.query;
    let period = &resolved_query.period;
    let dimensions: Vec<Dimension> =
        query.group_by.iter().cloned().chain([Dimension::IdleReason]).collect();
    let scan = resolved_query.scan(&dimensions);
    let scanned = scan.run()?;
    let style = FigureFormat::of(
        resolved_query,
        options,
        scanned.groups.iter().map(|group| group.series.total()).sum(),
    );
    let bill = CostSummary::of(&scanned.groups, &style.money);

    let clusters: BTreeSet<&Text> = scanned
        .node_periods
        .iter()
        .map(|&node_period| &cost_model.ledger.node_periods[node_period].machine.cluster)
        .collect();
    let covered = cost_model.observed_span().unwrap_or(period.window);
    let base = resolved_query.comparison_window()?;
    let earlier = base
        .map(|base| resolved_query.comparison_groups(scan, &scanned.node_periods, base))
        .transpose()?
        .flatten();
    let comparable = base.filter(|_| earlier.is_some());
    let earlier = earlier.map(|groups| (CostSummary::of(&groups, &style.money), groups));
    let is_outside_data = cost_model.node_periods_in(period.window).next().is_none();
    // What has stopped has fallen to zero, as long as this period was observed at all.
    let has_stopped =
        !is_outside_data && earlier.as_ref().is_some_and(|(_, groups)| !groups.is_empty());

    let ranked = chart::ranked(&scanned.groups, &style);
    let palette = Palette::new(&dimensions[0], ranked.iter().copied());
    let (bin, bins) = chart::bins(resolved_query);
    let dates = dates(resolved_query, (bin, bins), base, comparable);
    Ok(Dashboard {
        dates,
        metric: style.metric,
        headline: bill.headline(earlier.as_ref().map(|(bill, _)| bill), &style),
        chart: chart::chart(resolved_query, &dimensions[0], bin, &ranked, &palette, &style)?,
        breakdown: breakdown::breakdown(
            query,
            (&bill, &scanned.groups),
            earlier.as_ref().map(|(bill, groups)| (bill, &groups[..])),
            &palette,
            &style,
        ),
        notes: resolved_query.notes(&scanned.node_periods),
        basis: basis(resolved_query, &scanned.node_periods, clusters.len(), covered),
        is_empty: scanned.groups.is_empty() && !has_stopped,
        is_outside_data,
    })
}

/// `base` is what to compare with, and `comparable` the same if the data covers it.
pub fn dates(
    resolved_query: &ResolvedQuery,
    (bin, bins): (Bin, Vec<Bin>),
    base: Option<Span>,
    comparable: Option<Span>,
) -> Option<ReportDates> {
    let cost_model = resolved_query.model;
    let query = resolved_query.query;
    let period = &resolved_query.period;
    let covered = cost_model.observed_span().unwrap_or(period.window);
    let shown =
        period.window.overlap(Span::new(period.window.start, covered.end)).unwrap_or(period.window);
    let [first, last] = [shown.start, shown.end - 1].map(|time| period.zone.format(time, "%Y-%m"));
    let is_closed = first == last
        && cost_model.settings().closed_months.iter().any(|month| month.name == first);
    (!cost_model.is_snapshot()).then(|| ReportDates {
        closing: is_closed
            .then(|| "At today's prices and owners, not as the month was closed".into()),
        title: period.describe(period.window),
        exact: format!(
            "From {} up to {}",
            period.zone.format(period.window.start, "%F %T %:z"),
            period.zone.format(period.window.end, "%F %T %:z")
        ),
        tz: period.zone.name().into(),
        fixed: Query {
            against: base.map(|base| period.query_dates(base)),
            ..query.between(period.query_dates(shown))
        }
        .to_string(),
        earlier: (period.window.start > covered.start)
            .then(|| period.query_dates(period.shifted(-1))),
        later: (period.window.end < covered.end).then(|| period.query_dates(period.shifted(1))),
        days: [period.window.start, period.window.end - 1]
            .map(|time| period.zone.format(time, "%F")),
        bin,
        bins,
        comparison: base.map(|base| match comparable {
            Some(_) => format!("Compared with {}", period.describe(base)),
            None => format!("Not compared: the data does not cover {}", period.describe(base)),
        }),
    })
}

fn basis(
    resolved_query: &ResolvedQuery,
    node_periods: &[usize],
    clusters: usize,
    covered: Span,
) -> Vec<String> {
    let cost_model = resolved_query.model;
    let period = &resolved_query.period;
    let machines = node_periods
        .iter()
        .map(|&node_period| &cost_model.ledger.node_periods[node_period].machine);
    let nodes: BTreeSet<_> = machines.map(|machine| (&machine.cluster, &machine.node)).collect();
    let quotes = node_periods
        .iter()
        .flat_map(|&node_period| cost_model.curves[node_period].origins_in(period.window));
    let origins: BTreeSet<&str> =
        quotes.filter_map(|(_, quote)| Some(&*quote.as_ref().ok()?.origin)).collect();
    let data = match cost_model.is_snapshot() {
        true if cost_model.facts.snapshot_hour().is_none() => {
            format!(
                "As last observed, at {} ({})",
                period.zone.format(period.window.start, "%-d %b %Y, %H:%M:%S"),
                period.zone.name()
            )
        }
        true => "A snapshot: the cluster as it stood, for one hour".into(),
        false => format!("Data covers {} ({})", period.describe(covered), period.zone.name()),
    };
    let prices = (!origins.is_empty()).then(|| {
        format!("In {}: {}", cost_model.prices().currency(), Vec::from_iter(origins).join(" · "))
    });
    [data, format!("{} in {}", counted(nodes.len(), "node"), counted(clusters, "cluster"))]
        .into_iter()
        .chain(prices)
        .collect()
}

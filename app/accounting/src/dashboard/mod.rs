//! All that the report page shows, from one query, so that headline, chart and table agree.

mod breakdown;
mod chart;
mod options;

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use breakdown::{Breakdown, Line, LineKind};
pub use chart::bins;
pub use options::{DashboardOptions, Metric, Sort, SortKey};

use crate::display::{Amount, Change, Chart, Money, Palette, Rounded, fraction, percents};
use crate::note::Note;
use crate::report::scan::Group;
use crate::report::{Bin, Dimension, Inquiry, Query, ReportError};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::Span;
use slicebook_model::units::{Figures, IdleReason};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dashboard {
    /// `None` for a snapshot's run rate.
    pub dates: Option<Dates>,
    /// What percentages, changes and the chart measure.
    pub metric: Metric,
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
pub struct Dates {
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
    pub billed: Portion,
    pub held: Portion,
    pub idle: Portion,
    /// The reasons that occur.
    pub reasons: Vec<(IdleReason, Portion)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Portion {
    pub amount: Amount,
    /// Of what is billed.
    pub percent: String,
    pub fraction: f64,
    pub change: Option<Change>,
}

/// How one view writes and weighs figures.
pub struct Style {
    pub money: Money,
    pub metric: Metric,
    pub is_run_rate: bool,
    pub options: DashboardOptions,
}

impl Style {
    /// Without a choice it is cost, unless nothing has a price.
    pub fn of(inquiry: &Inquiry, options: DashboardOptions, total: Figures) -> Style {
        let usual = if total.cost == 0 && total.gpu_time > 0 { Metric::GpuHours } else { Metric::Cost };
        Style {
            money: Money::of(inquiry.books.prices().currency()),
            options,
            metric: options.metric.unwrap_or(usual),
            is_run_rate: inquiry.books.is_snapshot(),
        }
    }

    pub fn measure(&self, figures: Figures) -> u128 {
        if self.metric == Metric::Cost { figures.cost } else { figures.gpu_time }
    }

    /// Larger for what should come first.
    pub fn prominence(&self, figures: Figures) -> (u128, u128) {
        (self.measure(figures), figures.gpu_time)
    }

    pub fn amount(&self, rounded: Rounded) -> Amount {
        self.money.amount(rounded, self.is_run_rate)
    }

    pub(crate) fn change(&self, now: Rounded, before: Rounded) -> Change {
        self.money.change(now, before, self.metric == Metric::GpuHours)
    }
}

/// A bill, and its parts rounded to add up to it.
struct Bill {
    pub billed: Rounded,
    pub held: Rounded,
    pub idle: Rounded,
    reasons: Vec<Rounded>,
}

impl Bill {
    fn of(groups: &[Group], money: &Money) -> Bill {
        let mut by_reason = [Figures::default(); 5];
        groups.iter().for_each(|group| {
            by_reason[group.idle_reason().map_or(4, |reason| reason as usize)] += group.series.total()
        });
        let billed = money.round(by_reason.into_iter().sum());
        let parts = money.split(billed, &[by_reason[4], by_reason[..4].iter().copied().sum()]);
        Bill { billed, held: parts[0], idle: parts[1], reasons: money.split(parts[1], &by_reason[..4]) }
    }

    fn headline(&self, before: Option<&Bill>, style: &Style) -> Headline {
        let parts = |bill: &Bill| {
            [bill.billed, bill.held, bill.idle].into_iter().chain(bill.reasons.clone()).collect::<Vec<_>>()
        };
        let (now, before) = (parts(self), before.map(parts));
        let measured: Vec<u128> = now.iter().map(|part| style.measure(part.exact)).collect();
        let of_bill = |part: usize| percents(&[measured[part], measured[0] - measured[part]]);
        let portion = |part: usize| Portion {
            amount: style.amount(now[part]),
            percent: if part == 2 { of_bill(1).remove(1) } else { of_bill(part).remove(0) },
            fraction: fraction(measured[part], measured[0]),
            change: before.as_ref().map(|before| style.change(now[part], before[part])),
        };
        let reasons = IdleReason::ALL.into_iter().zip(3..).filter(|&(_, part)| !now[part].exact.is_zero());
        Headline {
            billed: portion(0),
            held: portion(1),
            idle: portion(2),
            reasons: reasons.map(|(reason, part)| (reason, portion(part))).collect(),
        }
    }
}

pub fn dashboard(inquiry: &Inquiry, options: DashboardOptions) -> Result<Dashboard, ReportError> {
    let (books, query, period) = (inquiry.books, inquiry.query, &inquiry.period);
    let dimensions: Vec<Dimension> = query.group_by.iter().cloned().chain([Dimension::IdleReason]).collect();
    let scan = inquiry.scan(&dimensions);
    let scanned = scan.run()?;
    let style = Style::of(inquiry, options, scanned.groups.iter().map(|group| group.series.total()).sum());
    let bill = Bill::of(&scanned.groups, &style.money);

    let clusters: BTreeSet<&Text> =
        scanned.sites.iter().map(|&site| &books.ledger.sites[site].machine.cluster).collect();
    let (covered, base) = (books.covered().unwrap_or(period.window), inquiry.base()?);
    let earlier = base.map(|base| inquiry.earlier(scan, &scanned.sites, base)).transpose()?.flatten();
    let comparable = base.filter(|_| earlier.is_some());
    let earlier = earlier.map(|groups| (Bill::of(&groups, &style.money), groups));
    let is_outside_data = books.sites_in(period.window).next().is_none();
    // What has stopped has fallen to zero, as long as this period was observed at all.
    let has_stopped = !is_outside_data && earlier.as_ref().is_some_and(|(_, groups)| !groups.is_empty());

    let ranked = chart::ranked(&scanned.groups, &style);
    let palette = Palette::new(&dimensions[0], ranked.iter().copied());
    let (bin, bins) = chart::bins(inquiry);
    let dates = dates(inquiry, (bin, bins), base, comparable);
    Ok(Dashboard {
        dates,
        metric: style.metric,
        headline: bill.headline(earlier.as_ref().map(|(bill, _)| bill), &style),
        chart: chart::chart(inquiry, &dimensions[0], bin, &ranked, &palette, &style)?,
        breakdown: breakdown::breakdown(
            query,
            (&bill, &scanned.groups),
            earlier.as_ref().map(|(bill, groups)| (bill, &groups[..])),
            &palette,
            &style,
        ),
        notes: inquiry.notes(&scanned.sites),
        basis: basis(inquiry, &scanned.sites, clusters.len(), covered),
        is_empty: scanned.groups.is_empty() && !has_stopped,
        is_outside_data,
    })
}

/// `base` is what to compare with, and `comparable` the same if the data covers it.
pub fn dates(
    inquiry: &Inquiry,
    (bin, bins): (Bin, Vec<Bin>),
    base: Option<Span>,
    comparable: Option<Span>,
) -> Option<Dates> {
    let (books, query, period) = (inquiry.books, inquiry.query, &inquiry.period);
    let covered = books.covered().unwrap_or(period.window);
    let shown = period.window.overlap(Span::new(period.window.start, covered.end)).unwrap_or(period.window);
    let [first, last] = [shown.start, shown.end - 1].map(|time| period.zone.format(time, "%Y-%m"));
    let is_closed = first == last && books.terms().closed.iter().any(|month| month.name == first);
    (!books.is_snapshot()).then(|| Dates {
        closing: is_closed.then(|| "At today's prices and owners, not as the month was closed".into()),
        title: period.describe(period.window),
        exact: format!(
            "From {} up to {}",
            period.zone.format(period.window.start, "%F %T %:z"),
            period.zone.format(period.window.end, "%F %T %:z")
        ),
        tz: period.zone.name().into(),
        fixed: Query { against: base.map(|base| period.spell(base)), ..query.between(period.spell(shown)) }.to_string(),
        earlier: (period.window.start > covered.start).then(|| period.spell(period.stepped(-1))),
        later: (period.window.end < covered.end).then(|| period.spell(period.stepped(1))),
        days: [period.window.start, period.window.end - 1].map(|time| period.zone.format(time, "%F")),
        bin,
        bins,
        comparison: base.map(|base| match comparable {
            Some(_) => format!("Compared with {}", period.describe(base)),
            None => format!("Not compared: the data does not cover {}", period.describe(base)),
        }),
    })
}

fn basis(inquiry: &Inquiry, sites: &[usize], clusters: usize, covered: Span) -> Vec<String> {
    let (books, period) = (inquiry.books, &inquiry.period);
    let machines = sites.iter().map(|&site| &books.ledger.sites[site].machine);
    let nodes: BTreeSet<_> = machines.map(|machine| (&machine.cluster, &machine.node)).collect();
    let quotes = sites.iter().flat_map(|&site| books.curves[site].origins_in(period.window));
    let origins: BTreeSet<&str> = quotes.filter_map(|(_, quote)| Some(&*quote.as_ref().ok()?.origin)).collect();
    let data = match books.is_snapshot() {
        true if books.facts.snapshot_hour().is_none() => {
            format!(
                "As last observed, at {} ({})",
                period.zone.format(period.window.start, "%-d %b %Y, %H:%M:%S"),
                period.zone.name()
            )
        }
        true => "A snapshot: the cluster as it stood, for one hour".into(),
        false => format!("Data covers {} ({})", period.describe(covered), period.zone.name()),
    };
    let prices = (!origins.is_empty())
        .then(|| format!("In {}: {}", books.prices().currency(), Vec::from_iter(origins).join(" · ")));
    [data, format!("{} in {}", counted(nodes.len(), "node"), counted(clusters, "cluster"))]
        .into_iter()
        .chain(prices)
        .collect()
}

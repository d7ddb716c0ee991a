//! Statements as people and programs read them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settlement::Settlement;
use super::spec::month_name;
use crate::cost_model::Provenance;
use crate::display::{DisplayNumber, MoneyFormat, value_title};
use crate::report::{Bin, Dimension, Filter, IDLE, Query, ResolvedQuery, Scope};
use crate::settings::{MonthlyCharges, RoundedCharge, TeamCharges};
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::Zone;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subtotal {
    /// Of the priced GPU-hours only.
    pub cost: DisplayNumber,
    pub gpu_hours: DisplayNumber,
    pub unpriced_gpu_hours: DisplayNumber,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatementHeader {
    /// Such as `2026-11`.
    pub month: Text,
    pub title: String,
    pub tz: Text,
    pub currency: Text,
    pub synthetic: bool,
    /// The first tells teams apart, and the others their rows.
    pub group_by: Vec<Dimension>,
    pub share_idle: bool,
    /// Its filter names no category.
    pub has_cpu_and_ram: bool,
    pub has_ended: bool,
    /// False where the figures are only of what the viewer may see, or the month was closed in another form.
    pub is_charged: bool,
    /// When it was closed.
    pub closed: Option<String>,
    /// In words.
    pub state: String,
    pub compared_with: Option<String>,
    pub remarks: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statements {
    #[serde(flatten)]
    pub head: StatementHeader,
    /// The query that gives these statements.
    pub query: String,
    /// Whether `query` has all of the filter, so that a row can lead to its pods.
    pub is_query_whole: bool,
    /// Of all teams' charges. A viewer who is confined gets none.
    pub revision: Option<Text>,
    /// The months beside it that have data.
    pub earlier: Option<Text>,
    pub later: Option<Text>,
    /// The dearest first, and idle last.
    pub teams: Vec<Statement>,
    /// The sum of the teams.
    pub total: Statement,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Statement {
    pub team: Text,
    pub title: String,
    /// They add up to `charged`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<StatementRow>,
    pub charged: Subtotal,
    /// The part of `charged` that is idle.
    pub idle: Subtotal,
    pub change: Option<CostChange>,
    pub adjustments: Vec<Adjustment>,
    /// The sum of the adjustments.
    pub adjusted: DisplayNumber,
    /// `charged` with the adjustments. `None` where the month's `is_charged` is false.
    pub due: Option<DisplayNumber>,
    /// By how much a closed month would differ today.
    pub since_closing: Option<DisplayNumber>,
    /// What becomes of that, in words.
    pub settlement: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatementRow {
    /// Empty where it has a title.
    pub group: Vec<Text>,
    pub title: Option<String>,
    #[serde(flatten)]
    pub amount: Subtotal,
}

/// `hours`, `price` and `idle` add up to `total`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostChange {
    pub previous: DisplayNumber,
    pub hours: DisplayNumber,
    pub price: DisplayNumber,
    pub idle: DisplayNumber,
    pub total: DisplayNumber,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adjustment {
    pub month: Text,
    pub title: String,
    pub amount: DisplayNumber,
}

pub(super) fn subtotal(sum: RoundedCharge, money: &MoneyFormat) -> Subtotal {
    let mut cost = money.figure(sum.minor_units);
    if sum.minor_units == 0 && sum.unpriced_hours > 0 {
        cost.shown = "unpriced".into();
    }
    Subtotal {
        cost,
        gpu_hours: MoneyFormat::hours(sum.hours),
        unpriced_gpu_hours: MoneyFormat::hours(sum.unpriced_hours),
    }
}

pub(super) fn month_title(name: &str) -> String {
    Zone::UTC
        .parse(&format!("{name}-01"))
        .map_or(name.into(), |start| Zone::UTC.format(start, "%B %Y"))
}

/// Such as "November 2026".
pub fn is_month_title(text: &str) -> bool {
    jiff::civil::Date::strptime("%d %B %Y", format!("01 {text}")).is_ok()
}

fn statement(
    account: TeamCharges,
    title: String,
    since_closing: Option<i64>,
    money: &MoneyFormat,
) -> Statement {
    let total = account.total();
    let adjusted = account.adjustments.iter().map(|(_, coins)| coins).sum::<i64>();
    let row = |(group, title, sum)| StatementRow { group, title, amount: subtotal(sum, money) };
    let adjustment = |(month, coins): (Text, i64)| Adjustment {
        title: month_title(&month),
        month,
        amount: money.difference(coins),
    };
    Statement {
        team: account.team,
        title,
        rows: account.rows.into_iter().map(row).collect(),
        charged: subtotal(total, money),
        idle: subtotal(account.idle, money),
        change: account.change.map(|[coins, unpriced_hours, hours, price, idle]| CostChange {
            previous: subtotal(
                RoundedCharge { minor_units: coins, unpriced_hours, hours: 0 },
                money,
            )
            .cost,
            hours: money.difference(hours),
            price: money.difference(price),
            idle: money.difference(idle),
            total: money.difference(hours + price + idle),
        }),
        adjustments: account.adjustments.into_iter().map(adjustment).collect(),
        adjusted: money.difference(adjusted),
        due: Some(money.figure(total.minor_units + adjusted)),
        since_closing: since_closing.map(|coins| money.difference(coins)),
        settlement: None,
    }
}

fn sum_of(accounts: &[TeamCharges]) -> TeamCharges {
    let mut sum = TeamCharges::default();
    let mut adjustments = BTreeMap::new();
    for account in accounts {
        sum.allocated = sum.allocated + account.allocated;
        sum.idle = sum.idle + account.idle;
        sum.change = account
            .change
            .map(|own| std::array::from_fn(|part| own[part] + sum.change.unwrap_or_default()[part]))
            .or(sum.change);
        for (month, coins) in account.adjustments.iter() {
            *adjustments.entry(month.clone()).or_default() += coins;
        }
    }
    TeamCharges { adjustments: adjustments.into_iter().collect(), ..sum }
}

pub(super) fn statements(
    resolved_query: &ResolvedQuery,
    scope: &Scope,
    mut month: MonthlyCharges,
    settlement: &Settlement,
    is_charged: bool,
) -> Statements {
    let since_closing = &settlement.changes;
    let sees_all = *scope == Scope::Everything;
    let revision = sees_all.then(|| month.revision());
    let cost_model = resolved_query.model;
    let period = &resolved_query.period;
    let query = resolved_query.query;
    let money = MoneyFormat::of(&month.currency);
    let newcomers = since_closing
        .keys()
        .filter(|&team| month.accounts.iter().all(|account| account.team != *team));
    let newcomers: Vec<TeamCharges> = newcomers
        .map(|team| TeamCharges { team: team.clone(), ..TeamCharges::default() })
        .collect();
    month.accounts.extend(newcomers);
    month.accounts.sort_by_key(|account| {
        (account.team == IDLE, Reverse((account.total().minor_units, account.total().hours)))
    });
    let changed = (!since_closing.is_empty()).then(|| since_closing.values().sum());
    let settled = |own: Statement, settlement| Statement {
        due: own.due.filter(|_| is_charged),
        settlement,
        ..own
    };
    let total = settled(
        statement(sum_of(&month.accounts), "Total".into(), changed, &money),
        settlement.of_all(),
    );
    let of_team = |account: TeamCharges| {
        let title = value_title(&query.group_by[0], &account.team);
        let changed = since_closing.get(&account.team).copied();
        let words = settlement.of_team(&account.team, &money);
        settled(statement(account, title, changed, &money), words)
    };
    if query.filter != Filter::default() {
        month.remarks.push("A filter narrows what is charged here.".into());
    }
    let beside = |time| {
        cost_model
            .observed_span()?
            .overlap(period.bin_at(Bin::Month, time))
            .map(|_| month_name(period, time))
    };
    let closed = month.closed.map(|(time, _)| period.zone.format(time, "%-d %b %Y"));
    let state = match &closed {
        Some(day) => format!("Closed on {day}"),
        None if is_charged => "Not closed yet".into(),
        None if sees_all => "Live figures".into(),
        None => "Live figures of what you may see".into(),
    };
    Statements {
        revision,
        is_query_whole: sees_all || query.filter == Filter::default(),
        // The filter of a closed month may name other teams.
        query: if sees_all {
            month.query
        } else {
            Query { from: query.from.clone(), to: query.to.clone(), ..Query::default() }.to_string()
        },
        head: StatementHeader {
            title: month_title(&month.name),
            month: month.name,
            tz: period.zone.name().into(),
            currency: month.currency,
            synthetic: cost_model.provenance == Provenance::Demo,
            group_by: query.group_by.clone(),
            share_idle: query.share_idle,
            has_cpu_and_ram: resolved_query
                .filter
                .conditions()
                .iter()
                .all(|test| test.dimension != Dimension::Category),
            has_ended: period.window.end <= resolved_query.now,
            is_charged,
            closed,
            state,
            compared_with: month.compared_with,
            remarks: month.remarks,
        },
        earlier: beside(period.window.start - 1),
        later: beside(period.window.end),
        teams: month.accounts.into_iter().map(of_team).collect(),
        total,
    }
}

impl Statements {
    /// A line for each team, as a journal entry needs it.
    pub fn to_csv(&self) -> String {
        let header = [
            "month",
            "team",
            "gpu_hours",
            "unpriced_gpu_hours",
            "cost",
            "of_which_idle",
            "adjustments",
            "due",
            "currency",
        ];
        let line = |own: &Statement| {
            let Subtotal { cost, gpu_hours, unpriced_gpu_hours } = &own.charged;
            let figures = [gpu_hours, unpriced_gpu_hours, cost, &own.idle.cost, &own.adjusted]
                .map(|figure| figure.value.to_string());
            let due = own.due.as_ref().map(|due| due.value.to_string()).unwrap_or_default();
            let names = [self.head.month.to_string(), as_spreadsheet_text(&own.team).into()];
            names.into_iter().chain(figures).chain([due, self.head.currency.to_string()]).collect()
        };
        to_csv([header.map(String::from).to_vec()].into_iter().chain(self.teams.iter().map(line)))
    }
}

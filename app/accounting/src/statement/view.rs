//! Statements as people and programs read them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::Timestamp;

use super::month::{month_name, month_title};
use super::settlement::Settlement;
use crate::cost_model::Provenance;
use crate::display::{DisplayCost, DisplayNumber, MoneyFormat, value_title};
use crate::report::{Bin, Dimension, Filter, IDLE, Query, ResolvedQuery, Scope};
use crate::settings::{MonthlyCharges, RoundedCharge, TeamCharges};

const CSV_HEADER: [&str; 9] = [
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

/// A cost and its GPU-hours on a statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subtotal {
    /// Of the priced GPU-hours only.
    pub cost: DisplayNumber,
    pub gpu_hours: DisplayNumber,
    pub unpriced_gpu_hours: DisplayNumber,
}

/// What all of a month's statements have in common.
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
    /// False if the figures are only of what the viewer may see, or the month was closed with
    /// another query.
    pub is_charged: bool,
    /// When it was closed.
    pub closed: Option<String>,
    /// Whether it is closed, in words.
    pub state: String,
    pub compared_with: Option<String>,
    pub remarks: Vec<String>,
}

/// Every team's statement for one month.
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
    /// The most expensive first, and idle last.
    pub teams: Vec<Statement>,
    /// The sum of the teams.
    pub total: Statement,
}

/// What one team is charged for a month.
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

/// One line of a statement: a group of pods, or idle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatementRow {
    /// Empty where it has a title.
    pub group: Vec<Text>,
    pub title: Option<String>,
    #[serde(flatten)]
    pub amount: Subtotal,
}

/// The change since the previous period, by cause. `hours`, `price` and `idle` add up to `total`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CostChange {
    pub previous: DisplayNumber,
    pub hours: DisplayNumber,
    pub price: DisplayNumber,
    pub idle: DisplayNumber,
    pub total: DisplayNumber,
}

/// A change to a closed month, which a later month charges or refunds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Adjustment {
    pub month: Text,
    pub title: String,
    pub amount: DisplayNumber,
}

impl Subtotal {
    pub(super) fn new(charge: RoundedCharge, money: &MoneyFormat) -> Subtotal {
        let mut cost = money.figure(charge.minor_units);
        if charge.minor_units == 0 && charge.unpriced_hours > 0 {
            cost.shown = DisplayCost::Unpriced.text().into();
        }
        Subtotal {
            cost,
            gpu_hours: MoneyFormat::hours(charge.hours),
            unpriced_gpu_hours: MoneyFormat::hours(charge.unpriced_hours),
        }
    }
}

impl CostChange {
    /// From the stored form in [`TeamCharges::change`].
    fn new(stored: [i64; 5], money: &MoneyFormat) -> CostChange {
        let [minor_units, unpriced_hours, hours, price, idle] = stored;
        let previous = RoundedCharge { minor_units, unpriced_hours, hours: 0 };
        CostChange {
            previous: Subtotal::new(previous, money).cost,
            hours: money.difference(hours),
            price: money.difference(price),
            idle: money.difference(idle),
            total: money.difference(hours + price + idle),
        }
    }
}

impl Statement {
    /// Without anything on changes since closing.
    fn new(charges: TeamCharges, title: String, is_charged: bool, money: &MoneyFormat) -> Self {
        let total = charges.total();
        let adjusted: i64 = charges.adjustments.iter().map(|(_, amount)| amount).sum();
        let mut rows = Vec::new();
        for (group, title, charge) in charges.rows {
            rows.push(StatementRow { group, title, amount: Subtotal::new(charge, money) });
        }
        let mut adjustments = Vec::new();
        for (month, amount) in charges.adjustments {
            let amount = money.difference(amount);
            adjustments.push(Adjustment { title: month_title(&month), month, amount });
        }
        Statement {
            team: charges.team,
            title,
            rows,
            charged: Subtotal::new(total, money),
            idle: Subtotal::new(charges.idle, money),
            change: charges.change.map(|stored| CostChange::new(stored, money)),
            adjustments,
            adjusted: money.difference(adjusted),
            due: is_charged.then(|| money.figure(total.minor_units + adjusted)),
            since_closing: None,
            settlement: None,
        }
    }
}

/// All teams' charges as one, without rows.
fn sum_of(accounts: &[TeamCharges]) -> TeamCharges {
    let mut sum = TeamCharges::default();
    let mut adjustments = BTreeMap::new();
    for account in accounts {
        sum.allocated = sum.allocated + account.allocated;
        sum.idle = sum.idle + account.idle;
        if let Some(change) = account.change {
            for (sum, part) in sum.change.get_or_insert_default().iter_mut().zip(change) {
                *sum += part;
            }
        }
        for (month, amount) in &account.adjustments {
            *adjustments.entry(month.clone()).or_default() += amount;
        }
    }
    TeamCharges { adjustments: adjustments.into_iter().collect(), ..sum }
}

/// Words a month's charges. `scope` is the caller's, which may be narrower than that of `resolved`.
pub(super) fn statements(
    resolved: &ResolvedQuery,
    scope: &Scope,
    month: MonthlyCharges,
    settlement: &Settlement,
    is_charged: bool,
) -> Statements {
    let ResolvedQuery { query, period, .. } = resolved;
    let is_unrestricted = *scope == Scope::Everything;
    let money = MoneyFormat::of(&month.currency);
    let revision = is_unrestricted.then(|| month.revision());
    let head = header(resolved, &month, is_charged, is_unrestricted);

    let mut accounts = month.accounts;
    // A team may have had no charge when the month was closed, and have one now.
    for team in settlement.changes.keys() {
        if accounts.iter().all(|account| account.team != *team) {
            accounts.push(TeamCharges { team: team.clone(), ..TeamCharges::default() });
        }
    }
    accounts.sort_by_key(|account| {
        let total = account.total();
        (account.team == IDLE, Reverse((total.minor_units, total.hours)))
    });

    let mut total = Statement::new(sum_of(&accounts), "Total".into(), is_charged, &money);
    if !settlement.changes.is_empty() {
        total.since_closing = Some(money.difference(settlement.changes.values().sum()));
    }
    total.settlement = settlement.describe_total();
    let mut teams = Vec::new();
    for account in accounts {
        let title = value_title(&query.group_by[0], &account.team);
        let mut statement = Statement::new(account, title, is_charged, &money);
        let change = settlement.changes.get(&statement.team);
        statement.since_closing = change.map(|&amount| money.difference(amount));
        statement.settlement = settlement.describe_team(&statement.team, &money);
        teams.push(statement);
    }

    // A closed month's filter may name other teams, so a confined caller gets only the dates.
    let dates = Query { from: query.from.clone(), to: query.to.clone(), ..Query::default() };
    Statements {
        head,
        query: if is_unrestricted { month.query } else { dates.to_string() },
        is_query_whole: is_unrestricted || query.filter == Filter::default(),
        revision,
        earlier: month_with_data(resolved, period.window.start - 1),
        later: month_with_data(resolved, period.window.end),
        teams,
        total,
    }
}

fn header(
    resolved: &ResolvedQuery,
    month: &MonthlyCharges,
    is_charged: bool,
    is_unrestricted: bool,
) -> StatementHeader {
    let ResolvedQuery { model, query, period, .. } = resolved;
    let closed = month.closed.as_ref().map(|&(time, _)| period.zone.format(time, "%-d %b %Y"));
    let state = match &closed {
        Some(day) => format!("Closed on {day}"),
        None if is_charged => "Not closed yet".into(),
        None if is_unrestricted => "Live figures".into(),
        None => "Live figures of what you may see".into(),
    };
    let mut remarks = month.remarks.clone();
    if query.filter != Filter::default() {
        remarks.push("A filter narrows what is charged here.".into());
    }
    let conditions = resolved.filter.conditions();
    StatementHeader {
        month: month.name.clone(),
        title: month_title(&month.name),
        tz: period.zone.name().into(),
        currency: month.currency.clone(),
        synthetic: model.provenance == Provenance::Demo,
        group_by: query.group_by.clone(),
        share_idle: query.share_idle,
        has_cpu_and_ram: conditions.iter().all(|it| it.dimension != Dimension::Category),
        has_ended: period.window.end <= resolved.now,
        is_charged,
        closed,
        state,
        compared_with: month.compared_with.clone(),
        remarks,
    }
}

/// The name of the month that contains `time`, if there is any data for it.
fn month_with_data(resolved: &ResolvedQuery, time: Timestamp) -> Option<Text> {
    let month = resolved.period.bin_at(Bin::Month, time);
    resolved.model.observed_span()?.overlap(month)?;
    Some(month_name(&resolved.period, time))
}

impl Statements {
    /// A line for each team, as a journal entry needs it.
    pub fn to_csv(&self) -> String {
        let lines = self.teams.iter().map(|statement| self.csv_line(statement));
        to_csv([CSV_HEADER.map(String::from)].into_iter().chain(lines))
    }

    fn csv_line(&self, statement: &Statement) -> [String; 9] {
        [
            self.head.month.to_string(),
            as_spreadsheet_text(&statement.team).into(),
            statement.charged.gpu_hours.value.to_string(),
            statement.charged.unpriced_gpu_hours.value.to_string(),
            statement.charged.cost.value.to_string(),
            statement.idle.cost.value.to_string(),
            statement.adjusted.value.to_string(),
            statement.due.as_ref().map(|due| due.value.to_string()).unwrap_or_default(),
            self.head.currency.to_string(),
        ]
    }
}

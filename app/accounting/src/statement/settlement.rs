//! What becomes of a closed month's later changes.

use std::collections::BTreeMap;

use super::compute::{CARRIED_MONTHS_MAX, has_same_teams, less_settled};
use super::view::month_title;
use crate::cost_model::CostModel;
use crate::display::MoneyFormat;
use crate::settings::MonthlyCharges;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Zone};

#[derive(Default)]
pub(super) struct Settlement {
    /// By how much each team's charge would differ today.
    pub changes: BTreeMap<Text, i64>,
    /// The part of that which no closed month has settled.
    open: BTreeMap<Text, i64>,
    /// The title of the open month that carries it, if one does.
    carrier: Option<String>,
}

pub fn month_after(name: &str) -> String {
    Zone::UTC
        .parse(&format!("{name}-01"))
        .map(|start| Zone::UTC.format(start + 31 * DAY, "%Y-%m"))
        .unwrap_or_default()
}

/// The first open month after a closed one begins with the form of the month before it.
fn carrier(cost_model: &CostModel, closed: &MonthlyCharges) -> Option<String> {
    let next = |month: &&MonthlyCharges| {
        cost_model
            .settings()
            .closed_months
            .iter()
            .find(|later| later.name == month_after(&month.name))
    };
    let unbroken: Vec<&MonthlyCharges> = std::iter::successors(Some(closed), next).collect();
    let last = unbroken.last()?;
    let is_carried =
        unbroken.len() <= CARRIED_MONTHS_MAX && has_same_teams(closed, &last.query.parse().ok()?);
    is_carried.then(|| month_title(&month_after(&last.name)))
}

impl Settlement {
    pub fn of(
        cost_model: &CostModel,
        closed: &MonthlyCharges,
        changes: BTreeMap<Text, i64>,
    ) -> Settlement {
        Settlement {
            open: less_settled(cost_model, closed, changes.clone()),
            changes,
            carrier: carrier(cost_model, closed),
        }
    }

    pub fn keep_only(&mut self, teams: &[Text]) {
        self.changes.retain(|team, _| teams.contains(team));
        self.open.retain(|team, _| teams.contains(team));
    }

    fn fate(&self, what: &str) -> String {
        match &self.carrier {
            Some(month) => format!("{month} carries {what} as an adjustment."),
            None => format!(
                "No month carries {what}, since later ones have other teams or are over a year away."
            ),
        }
    }

    /// For one team, if anything has changed for it.
    pub fn of_team(&self, team: &Text, money: &MoneyFormat) -> Option<String> {
        let [change, open] =
            [&self.changes, &self.open].map(|all| all.get(team).copied().unwrap_or(0));
        let changed = format!(
            "Since this month was closed, its cost has changed by {}.",
            money.difference(change).shown
        );
        let settled = money.difference(change - open).shown;
        let rest = money.difference(open).shown;
        Some(match (change, open) {
            (0, 0) => return None,
            (_, 0) => format!("{changed} A later month has settled that."),
            (0, _) => format!(
                "A later month settled {settled}, which no longer holds. {}",
                self.fate(&rest)
            ),
            _ if change == open => format!("{changed} {}", self.fate("that")),
            _ => format!(
                "{changed} A later month has settled {settled}. {}",
                self.fate(&format!("the other {rest}"))
            ),
        })
    }

    /// For all teams together, whose changes may cancel out.
    pub fn of_all(&self) -> Option<String> {
        let changed = "Some figures have changed since closing.";
        Some(match (self.changes.is_empty(), self.open.is_empty()) {
            (true, true) => return None,
            (_, true) => format!("{changed} A later month has settled that."),
            _ if self.changes == self.open => format!("{changed} {}", self.fate("that")),
            _ => format!("{changed} A later month has settled a part. {}", self.fate("the rest")),
        })
    }
}

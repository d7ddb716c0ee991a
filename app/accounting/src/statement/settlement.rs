//! Words what becomes of the changes to a closed month: settled already, carried, or neither.

use slicebook_model::text::Text;

use super::adjustments::{CARRIED_MONTHS_MAX, TeamAmounts, has_same_teams, less_settled};
use super::month::{month_after, month_title};
use crate::cost_model::CostModel;
use crate::display::MoneyFormat;
use crate::settings::MonthlyCharges;

/// The changes to a closed month since its closing, and how far they are settled.
#[derive(Default)]
pub struct Settlement {
    /// By how much each team's charge would differ today.
    pub changes: TeamAmounts,
    /// The part of that which no closed month has settled.
    unsettled: TeamAmounts,
    /// The title of the open month that carries the unsettled part, if one does.
    carried_by: Option<String>,
}

impl Settlement {
    pub fn new(model: &CostModel, closed: &MonthlyCharges, changes: TeamAmounts) -> Settlement {
        Settlement {
            unsettled: less_settled(model, closed, changes.clone()),
            changes,
            carried_by: carrying_month(model, closed),
        }
    }

    pub fn keep_only(&mut self, teams: &[Text]) {
        self.changes.retain(|team, _| teams.contains(team));
        self.unsettled.retain(|team, _| teams.contains(team));
    }

    /// The sentences for one team, if anything has changed for it.
    pub fn describe_team(&self, team: &Text, money: &MoneyFormat) -> Option<String> {
        let change = self.changes.get(team).copied().unwrap_or(0);
        let unsettled = self.unsettled.get(team).copied().unwrap_or(0);
        let changed = format!(
            "Since this month was closed, its cost has changed by {}.",
            money.difference(change).shown
        );
        let settled = money.difference(change - unsettled).shown;
        let rest = money.difference(unsettled).shown;
        Some(match (change, unsettled) {
            (0, 0) => return None,
            (_, 0) => format!("{changed} A later month has settled that."),
            (0, _) => {
                let carrying = self.describe_carrying(&rest);
                format!("A later month settled {settled}, which no longer holds. {carrying}")
            }
            _ if change == unsettled => format!("{changed} {}", self.describe_carrying("that")),
            _ => {
                let carrying = self.describe_carrying(&format!("the other {rest}"));
                format!("{changed} A later month has settled {settled}. {carrying}")
            }
        })
    }

    /// The sentences for all teams together. They name no amount, since changes may cancel out.
    pub fn describe_total(&self) -> Option<String> {
        if self.changes.is_empty() && self.unsettled.is_empty() {
            return None;
        }
        let outcome = if self.unsettled.is_empty() {
            "A later month has settled that.".into()
        } else if self.changes == self.unsettled {
            self.describe_carrying("that")
        } else {
            format!("A later month has settled a part. {}", self.describe_carrying("the rest"))
        };
        Some(format!("Some figures have changed since closing. {outcome}"))
    }

    fn describe_carrying(&self, what: &str) -> String {
        match &self.carried_by {
            Some(month) => format!("{month} carries {what} as an adjustment."),
            None => format!(
                "No month carries {what}, since later ones have other teams or are over a year \
                 away."
            ),
        }
    }
}

/// The title of the first open month after a closed one, if it carries that month's changes.
/// An open month inherits the query of the month before it.
fn carrying_month(model: &CostModel, closed: &MonthlyCharges) -> Option<String> {
    let closed_months = &model.settings().closed_months;
    let mut last = closed;
    let mut count = 1;
    while let Some(next) = closed_months.iter().find(|it| it.name == month_after(&last.name)) {
        last = next;
        count += 1;
    }
    let is_carried =
        count <= CARRIED_MONTHS_MAX && has_same_teams(closed, &last.query.parse().ok()?);
    is_carried.then(|| month_title(&month_after(&last.name)))
}

//! Finds by how much a closed month's charges would differ today, and how much is still unsettled.

use std::collections::BTreeMap;

use foldhash::HashSet;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};

use super::charges::team_charges;
use crate::cost_model::CostModel;
use crate::display::MoneyFormat;
use crate::report::scan::CountedNodes;
use crate::report::{Query, ReportError, ResolvedQuery, Scope};
use crate::settings::{DataExtent, MonthlyCharges};

/// Changes to months before this many are shown in their own month, but no longer carried.
pub const CARRIED_MONTHS_MAX: usize = 12;

/// In minor units, for each team whose amount is not zero.
pub type TeamAmounts = BTreeMap<Text, i64>;

/// By how much each team's charge for a closed month would differ today.
/// `None` if that is unknown: hours that have lost their price or their data must not be refunded.
pub fn changes_since_closing(
    model: &CostModel,
    closed: &MonthlyCharges,
    now: Timestamp,
) -> Result<Option<TeamAmounts>, ReportError> {
    let query = closed.query.parse()?;
    let resolved = ResolvedQuery::new(model, &Scope::Everything, &query, now)?;
    let window = resolved.period.window;
    let nodes = if closed.only_gpu_nodes { CountedNodes::WithGpus } else { CountedNodes::All };
    let today = team_charges(&resolved, window, nodes, &MoneyFormat::of(&closed.currency))?;

    let mut changes = TeamAmounts::new();
    let mut newly_unpriced_hours = 0;
    for (accounts, sign) in [(&today, 1), (&closed.accounts, -1)] {
        for account in accounts {
            *changes.entry(account.team.clone()).or_default() += sign * account.total().minor_units;
            newly_unpriced_hours += sign * account.total().unpriced_hours;
        }
    }
    for (team, amount) in &closed.set_aside {
        *changes.entry(team.clone()).or_default() -= amount;
    }
    changes.retain(|_, amount| *amount != 0);

    let extent = data_extent(model, window);
    let has_its_data = !today.is_empty()
        && extent.observed_seconds >= closed.extent.observed_seconds
        && extent.nodes >= closed.extent.nodes;
    let is_known = has_its_data
        && newly_unpriced_hours <= 0
        && closed.currency == model.prices().currency()
        && !closed.has_older_accounting_version();
    Ok(is_known.then_some(changes))
}

/// What has changed in a closed month, less what later months have settled of that.
pub fn unsettled_changes(
    model: &CostModel,
    closed: &MonthlyCharges,
    now: Timestamp,
) -> Result<Option<TeamAmounts>, ReportError> {
    let changes = changes_since_closing(model, closed, now)?;
    Ok(changes.map(|changes| less_settled(model, closed, changes)))
}

/// Takes off the adjustments that other closed months carry for this one.
pub fn less_settled(
    model: &CostModel,
    closed: &MonthlyCharges,
    mut changes: TeamAmounts,
) -> TeamAmounts {
    for account in model.settings().closed_months.iter().flat_map(|later| &later.accounts) {
        for (month, amount) in &account.adjustments {
            if *month == closed.name {
                *changes.entry(account.team.clone()).or_default() -= amount;
            }
        }
    }
    changes.retain(|_, amount| *amount != 0);
    changes
}

/// Whether a query tells teams apart as a closed month does, and has the same filter.
pub fn has_same_teams(closed: &MonthlyCharges, query: &Query) -> bool {
    let Ok(closed_query) = closed.query.parse::<Query>() else { return false };
    closed_query.group_by.first() == query.group_by.first() && closed_query.filter == query.filter
}

/// How much data there is for a period. If that shrinks later, some has been removed.
pub fn data_extent(model: &CostModel, window: Span) -> DataExtent {
    let observed = model.full_coverage().values().flat_map(|covered| window.within(covered));
    let nodes: HashSet<_> =
        model.node_lives(window).map(|node| (node.cluster, node.name)).collect();
    DataExtent { observed_seconds: observed.map(|span| span.seconds()).sum(), nodes: nodes.len() }
}

//! An upgrade alone never adjusts a closed month, whichever rule it changes.
//!
//! The earlier rules are gone, so a month is drawn again by today's at the first start. If they count it as it was
//! closed, any difference is from people's changes, and is still carried. Otherwise the difference is set aside.

use std::collections::BTreeMap;

use super::compute;
use crate::cost_model::CostModel;
use crate::display::MoneyFormat;
use crate::ledger::NodePeriod;
use crate::note::DataProblem;
use crate::price::{CapacityType, Pricer};
use crate::report::{Query, ReportError, ResolvedQuery, Scope};
use crate::settings::{MonthlyCharges, TeamCharges};
use slicebook_model::accelerator::nvidia;
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

const REMARK: &str = "An upgrade has changed how this month is counted. The difference is not charged, nor is any \
     change that was still to be settled then. Reopen the month to count it by today's rules.";

/// The only labels by which rules 1 knew spot nodes.
const SPOT_LABELS_OF_RULES_1: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
];

const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
/// Rules 1 did not know these, nor the products in resources' names.
const MODEL_LABELS_OF_RULES_2: [&str; 2] =
    ["aliyun.accelerator/nvidia_name", "node.koordinator.sh/gpu-model"];

/// The GPU-hours that teams held of each model, and all with idle. Prices, bills and ownership rules change neither.
fn hours<'a>(
    accounts: impl Iterator<Item = &'a TeamCharges> + Clone,
) -> (BTreeMap<&'a Text, f64>, i64) {
    let mut held = BTreeMap::new();
    for holding in accounts.clone().flat_map(|account| &account.models) {
        *held.entry(&holding.model).or_default() += holding.hours;
    }
    (held, accounts.map(|account| account.total().hours).sum())
}

fn has_new_model_name(node_period: &NodePeriod) -> bool {
    let (meta, Some(model)) = (&node_period.node.meta, &node_period.machine.model) else {
        return false;
    };
    let has_new_source = MODEL_LABELS_OF_RULES_2.iter().any(|key| meta.label(key).is_some())
        || node_period
            .machine
            .resources
            .iter()
            .any(|name| nvidia::product_in_resource_name(name).is_some());
    model.known.is_none()
        || model.vgpu_type.is_some()
        || (has_new_source && meta.label(PRODUCT_LABEL).is_none())
}

/// Whether today's rules can charge for a site otherwise with the same hours in all: at another price, or to other pods.
fn may_be_charged_otherwise(
    node_period: &NodePeriod,
    pricer: &Pricer,
    cost_model: &CostModel,
) -> bool {
    let has_label = |&(key, spot): &(&str, &str)| {
        node_period.node.meta.label(key).is_some_and(|own| own.eq_ignore_ascii_case(spot))
    };
    let was_spot = SPOT_LABELS_OF_RULES_1.iter().any(has_label);
    let is_priced_by_model = || {
        let rows = cost_model.prices().rows();
        pricer
            .matching(&node_period.machine)
            .indexes()
            .any(|row| rows[row].selector.gpu_model.is_some())
    };
    was_spot != (node_period.machine.capacity_type == CapacityType::Spot)
        || !node_period.supply.selection.is_nvidia()
        || (has_new_model_name(node_period) && is_priced_by_model())
        || node_period.problems.iter().any(|flag| {
            matches!(flag.problem, DataProblem::Oversubscribed | DataProblem::StaleReplicas)
        })
}

fn is_counted_otherwise(
    resolved_query: &ResolvedQuery,
    closed: &MonthlyCharges,
) -> Result<bool, ReportError> {
    let cost_model = resolved_query.model;
    let today = compute::totals(
        resolved_query,
        resolved_query.period.window,
        &MoneyFormat::of(&closed.currency),
    )?;
    let (held, all) = hours(today.values().map(|(account, _)| account));
    let (held_then, all_then) = hours(closed.accounts.iter());
    let differs = |model: &&Text| {
        let [hours, then] = [&held, &held_then].map(|all| all.get(model).copied().unwrap_or(0.0));
        (hours - then).abs() > 1e-6 + hours * 1e-12
    };
    let pricer = Pricer::new(cost_model.prices());
    let mut node_periods = cost_model.node_periods_in(resolved_query.period.window);
    Ok(all != all_then
        // Rules 1 rounded every currency's rates alike.
        || cost_model.scale().is_coarse()
        || held.keys().chain(held_then.keys()).any(differs)
        || node_periods.any(|(_, node_period, _)| may_be_charged_otherwise(node_period, &pricer, cost_model)))
}

/// The months that were closed under earlier rules as they are to be stored now, each with its words for the record.
/// One whose data or prices are gone waits until they are back, and is not adjusted meanwhile.
pub fn upgraded_months(
    cost_model: &CostModel,
    now: Timestamp,
) -> Result<Vec<(MonthlyCharges, String)>, ReportError> {
    let mut upgraded = Vec::new();
    for closed in cost_model
        .settings()
        .closed_months
        .iter()
        .filter(|month| month.has_older_accounting_version())
    {
        let query: Query = closed.query.parse()?;
        let resolved_query = ResolvedQuery::new(cost_model, &Scope::Everything, &query, now)?;
        let mut month = MonthlyCharges {
            accounting_version: MonthlyCharges::ACCOUNTING_VERSION,
            extent: compute::extent(cost_model, resolved_query.period.window),
            ..closed.clone()
        };
        let Some(open) = compute::unsettled_changes(cost_model, &month, now)? else { continue };
        let mut words = format!("Checked {} against this release's rules", month.name);
        if !open.is_empty() && is_counted_otherwise(&resolved_query, closed)? {
            let money = MoneyFormat::of(&month.currency);
            let teams = open
                .iter()
                .map(|(team, &coins)| format!("{team} {}", money.difference(coins).shown));
            words += &format!(", and set aside {}", teams.collect::<Vec<_>>().join(", "));
            month.set_aside.extend(open);
            month.remarks.push(REMARK.into());
        }
        upgraded.push((month, words));
    }
    Ok(upgraded)
}

//! Keeps an upgrade of Slicebook from adjusting a closed month, whichever accounting rule changes.
//!
//! The earlier rules are gone, so at the first start a month is computed again by today's. If they
//! count it as it was closed, any difference comes from people's changes, and is still carried.
//! Otherwise the difference is set aside.
//!
//! Nodes without GPUs count since version 3. Where a stored price or bill already covers them, they
//! stay out of a month that was closed before.

use std::collections::BTreeMap;

use slicebook_model::accelerator::nvidia;
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

use super::adjustments::{data_extent, unsettled_changes};
use super::charges::team_charges;
use crate::cost_model::CostModel;
use crate::display::MoneyFormat;
use crate::history::NodeChoice;
use crate::ledger::NodePeriod;
use crate::note::DataProblem;
use crate::price::{CapacityType, Pricer};
use crate::report::scan::CountedNodes;
use crate::report::{Query, ReportError, ResolvedQuery, Scope};
use crate::settings::{MonthlyCharges, TeamCharges};

const REMARK: &str = "An upgrade has changed how this month is counted. The difference is not \
                      charged, nor is any change that was still to be settled then. Reopen the \
                      month to count it by today's rules.";

const ONLY_GPU_NODES_REMARK: &str = "This month was closed before an upgrade that counts nodes \
                                     without accelerators, so they are not charged. Reopen the \
                                     month to count them.";

/// The first accounting version that counts nodes without GPUs.
const VERSION_OF_ALL_NODES: u32 = 3;

/// The only labels by which accounting version 1 knew spot nodes.
const SPOT_LABELS_OF_VERSION_1: [(&str, &str); 5] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
];

const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
/// Version 1 did not know these, nor the products in resources' names.
const MODEL_LABELS_OF_VERSION_2: [&str; 2] =
    ["aliyun.accelerator/nvidia_name", "node.koordinator.sh/gpu-model"];

/// The months that were closed under earlier rules, as they are to be stored now, each with a line
/// for the change log. One whose data or prices are gone waits until they are back, and is not
/// adjusted meanwhile.
pub fn upgraded_months(
    model: &CostModel,
    now: Timestamp,
) -> Result<Vec<(MonthlyCharges, String)>, ReportError> {
    let mut upgraded = Vec::new();
    for closed in model.settings().closed_months.iter() {
        if !closed.has_older_accounting_version() {
            continue;
        }
        let query: Query = closed.query.parse()?;
        let resolved = ResolvedQuery::new(model, &Scope::Everything, &query, now)?;
        let mut month = MonthlyCharges {
            accounting_version: MonthlyCharges::ACCOUNTING_VERSION,
            extent: data_extent(model, resolved.period.window),
            ..closed.clone()
        };
        let leaves_out_nodes = closed.accounting_version < VERSION_OF_ALL_NODES
            && charges_nodes_without_gpus(&resolved, &month)?;
        month.only_gpu_nodes |= leaves_out_nodes;
        let Some(changes) = unsettled_changes(model, &month, now)? else { continue };
        let mut description = format!("Checked {} against this release's rules", month.name);
        if leaves_out_nodes {
            description += ", and left out its nodes without accelerators";
            month.remarks.push(ONLY_GPU_NODES_REMARK.into());
        }
        if !changes.is_empty() && is_counted_differently(&resolved, closed)? {
            let money = MoneyFormat::of(&month.currency);
            let amounts: Vec<String> = changes
                .iter()
                .map(|(team, &amount)| format!("{team} {}", money.difference(amount).shown))
                .collect();
            description += &format!(", and set aside {}", amounts.join(", "));
            month.set_aside.extend(changes);
            month.remarks.push(REMARK.into());
        }
        upgraded.push((month, description));
    }
    Ok(upgraded)
}

/// Whether counting nodes without GPUs changes what any team is charged for a month.
fn charges_nodes_without_gpus(
    resolved: &ResolvedQuery,
    month: &MonthlyCharges,
) -> Result<bool, ReportError> {
    let money = MoneyFormat::of(&month.currency);
    let charges = |nodes| team_charges(resolved, resolved.period.window, nodes, &money);
    Ok(charges(CountedNodes::All)? != charges(CountedNodes::WithGpus)?)
}

fn is_counted_differently(
    resolved: &ResolvedQuery,
    closed: &MonthlyCharges,
) -> Result<bool, ReportError> {
    let model = resolved.model;
    let window = resolved.period.window;
    let today =
        team_charges(resolved, window, CountedNodes::WithGpus, &MoneyFormat::of(&closed.currency))?;
    if have_different_hours(&today, &closed.accounts) {
        return Ok(true);
    }
    // GPU nodes have been priced by the same rules since version 2.
    if closed.accounting_version > 1 {
        return Ok(false);
    }
    // Version 1 rounded every currency's rates equally finely.
    if model.scale().is_coarse() {
        return Ok(true);
    }
    let pricer = Pricer::new(model.prices());
    let model = resolved.load_rows(&NodeChoice::WithGpus)?;
    let mut node_periods = model.gpu_node_periods_in(window);
    Ok(node_periods.any(|(_, node_period, _)| may_cost_differently(node_period, &pricer)))
}

/// Prices, bills and ownership rules change neither the total hours nor those allocated of each
/// model, so a difference in them comes from the accounting rules.
fn have_different_hours(today: &[TeamCharges], closed: &[TeamCharges]) -> bool {
    if total_hours(today) != total_hours(closed) {
        return true;
    }
    let today = allocated_hours_by_model(today);
    let closed = allocated_hours_by_model(closed);
    today.keys().chain(closed.keys()).any(|model| {
        let hours = today.get(model).copied().unwrap_or(0.0);
        let closed_hours = closed.get(model).copied().unwrap_or(0.0);
        (hours - closed_hours).abs() > 1e-6 + hours * 1e-12
    })
}

fn total_hours(accounts: &[TeamCharges]) -> i64 {
    accounts.iter().map(|account| account.total().hours).sum()
}

fn allocated_hours_by_model(accounts: &[TeamCharges]) -> BTreeMap<&Text, f64> {
    let mut hours = BTreeMap::new();
    for charge in accounts.iter().flat_map(|account| &account.models) {
        *hours.entry(&charge.model).or_default() += charge.hours;
    }
    hours
}

/// Whether today's rules can charge the same hours of a node at another price, or to other pods.
fn may_cost_differently(node_period: &NodePeriod, pricer: &Pricer) -> bool {
    let was_spot = SPOT_LABELS_OF_VERSION_1.iter().any(|&(key, spot)| {
        node_period.node.meta.label(key).is_some_and(|value| value.eq_ignore_ascii_case(spot))
    });
    let is_spot = node_period.machine.capacity_type == CapacityType::Spot;
    let is_divided_differently = node_period.problems.iter().any(|occurrence| {
        matches!(occurrence.problem, DataProblem::Oversubscribed | DataProblem::StaleReplicas)
    });
    was_spot != is_spot
        || is_divided_differently
        || !node_period.supply.selection.is_nvidia()
        || (has_new_model_name(node_period) && is_priced_by_model(node_period, pricer))
}

fn is_priced_by_model(node_period: &NodePeriod, pricer: &Pricer) -> bool {
    let matching = pricer.matching(&node_period.machine);
    matching.selectors().any(|selector| selector.gpu_model.is_some())
}

/// Whether version 1 may have called a node's GPU model something else.
fn has_new_model_name(node_period: &NodePeriod) -> bool {
    let machine = &node_period.machine;
    let meta = &node_period.node.meta;
    let Some(model) = &machine.model else { return false };
    let has_new_source = MODEL_LABELS_OF_VERSION_2.iter().any(|key| meta.label(key).is_some())
        || machine.resources.iter().any(|name| nvidia::product_in_resource_name(name).is_some());
    model.known.is_none()
        || model.vgpu_type.is_some()
        || (has_new_source && meta.label(PRODUCT_LABEL).is_none())
}

//! Exports costs in the FinOps Foundation's FOCUS format.
//!
//! A node's charge for each time bin is split into a row for each pod and each idle reason.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::json;
use slicebook_model::text::{as_spreadsheet_text, to_csv};
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, round_parts_to};

use super::error::ReportError;
use super::limits::CELLS_MAX;
use super::owner::owners;
use super::query::Bin;
use super::resolved_query::ResolvedQuery;
use super::row_keys::{FilterResultCache, RowKey, RowKeys};
use super::table::{BILLION, DECIMALS, round_costs, round_gpu_times};
use crate::cost_model::Provenance;
use crate::history::NodeChoice;
use crate::ledger::NodePeriod;
use crate::price::Pricer;

const METHOD: &str = "slicebook-device-share-v1";

/// Ten columns of amounts, six that name who is charged, and the rest about the node's charge.
const HEADER: [&str; 41] = [
    "BilledCost",
    "EffectiveCost",
    "ContractedCost",
    "ListCost",
    "PricingQuantity",
    "PricingUnit",
    "ConsumedQuantity",
    "ConsumedUnit",
    "AllocatedMethodId",
    "AllocatedMethodDetails",
    "AllocatedResourceId",
    "AllocatedResourceName",
    "AllocatedTags",
    "x_Owner",
    "x_Workload",
    "x_IdleReason",
    "BillingAccountId",
    "BillingAccountName",
    "BillingCurrency",
    "BillingPeriodStart",
    "BillingPeriodEnd",
    "ChargePeriodStart",
    "ChargePeriodEnd",
    "ChargeCategory",
    "ChargeClass",
    "ChargeFrequency",
    "ChargeDescription",
    "HostProviderName",
    "ServiceProviderName",
    "InvoiceIssuerName",
    "ProviderName",
    "PublisherName",
    "ServiceCategory",
    "ServiceSubcategory",
    "ServiceName",
    "ResourceId",
    "ResourceName",
    "ResourceType",
    "RegionId",
    "InvoiceId",
    "Tags",
];

/// Who or what a part of a node's charge is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChargeTarget {
    PodVersion(u32),
    Idle(IdleReason),
}

/// A part of a node's charge. Those that fail the filter are rounded too, but not written.
struct ChargePart {
    target: ChargeTarget,
    passes: bool,
    figures: CostFigures,
}

/// What a row has used: GPU-hours, or its part of the hours of a node without GPUs.
struct Quantity {
    billionths: u128,
    unit: &'static str,
}

fn from_billionths(billionths: u128) -> Decimal {
    Decimal::from_i128_with_scale(billionths as i128, DECIMALS)
}

fn focus_error(cause: &str) -> ReportError {
    ReportError::parameter("FOCUS", cause)
}

impl ResolvedQuery<'_> {
    /// The report as a FOCUS file, by day unless the query names another bin.
    pub fn focus_csv(&self) -> Result<String, ReportError> {
        self.check_suits_focus()?;
        let has_only_gpus = !CostCategory::HOST.into_iter().any(|it| self.filter.may_pass(it));
        let nodes = if has_only_gpus { NodeChoice::WithGpus } else { NodeChoice::All };
        self.on(&self.load_rows(&nodes)?).focus_csv_of_loaded()
    }

    fn focus_csv_of_loaded(&self) -> Result<String, ReportError> {
        let window = self.period.window;
        let keys = self.filter_keys()?;
        let bins = self.period.bins(self.query.bin.unwrap_or(Bin::Day))?;
        let pricer = Pricer::new(self.model.prices());
        let mut filter_results = FilterResultCache::default();
        let mut row_count = 0;
        let mut csv = to_csv([HEADER]);
        let node_periods = self.model.node_periods_in(window);
        for (index, node_period, _) in node_periods.filter(|(_, _, curve)| curve.is_counted()) {
            let machine = &node_period.machine;
            for span in bins.iter().filter_map(|bin| bin.overlap(window)?.overlap(node_period.span))
            {
                let parts = self.charge_parts(&keys, &mut filter_results, index, span);
                if parts.iter().any(|part| part.passes && part.figures.unpriced_time > 0) {
                    return Err(focus_error(&format!(
                        "it cannot say that a cost is unknown, and {} has no price. \
                         Set one, or filter it out.",
                        machine.type_name()
                    )));
                }
                row_count += parts.iter().filter(|part| part.passes).count();
                if row_count > CELLS_MAX {
                    return Err(focus_error(
                        "there would be more than a million rows. \
                         Choose a longer bin or a shorter period.",
                    ));
                }
                let list_hourly =
                    pricer.matching(machine).list_hourly(node_period.supply.gpus, span.start);
                csv += &self.focus_rows(node_period, span, list_hourly, &parts);
            }
        }
        Ok(csv)
    }

    fn check_suits_focus(&self) -> Result<(), ReportError> {
        let query = self.query;
        if query.share_idle || !query.group_by.is_empty() || query.bin == Some(Bin::Week) {
            return Err(focus_error(
                "it has a row for each pod and one for idle, by hour, day or month. \
                 Leave out the grouping, shared idle and weeks.",
            ));
        }
        if self.model.is_snapshot() {
            return Err(focus_error("a run rate is no charge. Export a period of history."));
        }
        Ok(())
    }

    /// Splits the whole charge of the node period at `index`, in `span`.
    fn charge_parts(
        &self,
        keys: &RowKeys,
        filter_results: &mut FilterResultCache,
        index: usize,
        span: Span,
    ) -> Vec<ChargePart> {
        let node_period = &self.model.node_periods()[index];
        let node_key = keys.node_periods[index];
        let idle_key = node_key | keys.idle_profiles[index] | keys.idle_key;
        let mut sums: BTreeMap<(ChargeTarget, bool), CostFigures> = BTreeMap::new();
        for category in CostCategory::ALL {
            let Some(meter) = self.model.cost_curves()[index].meter(category) else { continue };
            let mut add = |target: ChargeTarget, key: RowKey, figures: CostFigures| {
                let passes = filter_results.of(keys, key)[category as usize];
                *sums.entry((target, passes)).or_default() += figures;
            };
            let mut unallocated = meter.read(node_period.billed_shares()[category as usize], span);
            for (row, row_span) in node_period.rows_in(span) {
                let allocation = self.model.allocation(row);
                let figures = meter.read(allocation.charged[category as usize], row_span);
                unallocated -= figures;
                let key = node_key | keys.row(row, allocation);
                add(ChargeTarget::PodVersion(row.pod_version), key, figures);
            }
            for run in node_period.idle_runs.iter().filter(|run| run.category == category) {
                let Some(run_span) = run.span.overlap(span) else { continue };
                let figures = meter.read(run.share, run_span);
                unallocated -= figures;
                let key = idle_key | keys.reasons[run.reason as usize];
                add(ChargeTarget::Idle(run.reason), key, figures);
            }
            let key = idle_key | keys.reasons[IdleReason::Free as usize];
            add(ChargeTarget::Idle(IdleReason::Free), key, unallocated);
        }
        sums.into_iter()
            .filter(|(_, figures)| !figures.is_zero())
            .map(|((target, passes), figures)| ChargePart { target, passes, figures })
            .collect()
    }

    fn focus_rows(
        &self,
        node_period: &NodePeriod,
        span: Span,
        list_hourly: Option<Decimal>,
        parts: &[ChargePart],
    ) -> String {
        let costs = round_costs(parts.iter().map(|part| part.figures.cost), self.model.scale());
        let hours = round_gpu_times(parts.iter().map(|part| part.figures.gpu_time));
        let weights = if costs.iter().any(|&cost| cost > 0) { &costs } else { &hours };
        // A node without GPUs has nothing to split while it costs nothing.
        if weights.iter().all(|&weight| weight == 0) && !node_period.has_gpus() {
            return String::new();
        }
        let scaled: Vec<u128> = weights.iter().map(|weight| weight * BILLION).collect();
        let ratios = round_parts_to(&scaled, weights.iter().sum::<u128>().max(1), BILLION);
        let node_list_cost =
            list_hourly.map(|hourly| hourly * Decimal::from(span.seconds()) / Decimal::from(HOUR));
        let charge_cells = self.charge_cells(node_period, span);

        to_csv(parts.iter().enumerate().filter(|(_, part)| part.passes).map(|(index, part)| {
            let quantity = if node_period.has_gpus() {
                Quantity { billionths: hours[index], unit: "GPU-Hours" }
            } else {
                let billionths = ratios[index] * span.seconds() as u128 / HOUR as u128;
                Quantity { billionths, unit: "Hours" }
            };
            let amounts = amount_cells(costs[index], quantity, ratios[index], node_list_cost);
            let names =
                self.target_cells(part.target).map(|cell| as_spreadsheet_text(&cell).into_owned());
            amounts.into_iter().chain(names).chain(charge_cells.clone())
        }))
    }

    /// The columns from `AllocatedResourceId` to `x_IdleReason`.
    fn target_cells(&self, target: ChargeTarget) -> [String; 6] {
        let pod_version = match target {
            ChargeTarget::PodVersion(pod_version) => pod_version,
            ChargeTarget::Idle(reason) => {
                return ["", "", "", "", "", reason.name()].map(String::from);
            }
        };
        let facts = self.model.facts();
        let pod = self.model.pod(pod_version);
        let labels: BTreeMap<&str, &str> = facts
            .labels(pod)
            .iter()
            .map(|&(key, value)| (facts.text(key), facts.text(value)))
            .collect();
        let (owner, _) = owners(self.model).owner_of(pod_version).unwrap_or_default();
        [
            facts.uid(pod),
            format!("{}/{}", facts.text(pod.namespace), facts.text(pod.name)),
            if labels.is_empty() { String::new() } else { json!(labels).to_string() },
            owner.into(),
            facts.text(pod.workload).into(),
            String::new(),
        ]
    }

    /// The columns from `BillingAccountId` on, which all the rows of one charge share.
    fn charge_cells(&self, node_period: &NodePeriod, span: Span) -> [String; 25] {
        let machine = &node_period.machine;
        let month = self.period.bin_at(Bin::Month, span.start);
        let id = match node_period.node.provider_id.as_deref() {
            Some(id) if !id.is_empty() => id.to_owned(),
            _ => format!("{}/{}", machine.cluster, machine.node),
        };
        let host = match id.split_once("://").map(|(scheme, _)| scheme) {
            Some("aws") => "AWS",
            Some("azure") => "Microsoft",
            Some("gce") => "Google Cloud",
            _ => &machine.cluster,
        };
        let synthetic = if self.model.provenance == Provenance::Demo { " (synthetic)" } else { "" };
        let description = format!("{}{synthetic}", node_period.hardware_label().replace('×', "x"));
        [
            machine.cluster.as_str(),
            &machine.cluster,
            self.model.prices().currency(),
            &rfc3339(month.start),
            &rfc3339(month.end),
            &rfc3339(span.start),
            &rfc3339(span.end),
            "Usage",
            "",
            "Usage-Based",
            &description,
            host,
            host,
            host,
            host,
            host,
            "Compute",
            "Containers",
            if node_period.has_gpus() { "Kubernetes GPU nodes" } else { "Kubernetes nodes" },
            &id,
            &machine.node,
            "Node",
            machine.region.as_deref().unwrap_or_default(),
            "",
            "",
        ]
        .map(|cell: &str| as_spreadsheet_text(cell).into_owned())
    }
}

/// The columns from `BilledCost` to `AllocatedMethodDetails`, from figures in billionths.
/// `ratio` is the row's part of the node's charge.
fn amount_cells(
    cost: u128,
    Quantity { billionths, unit }: Quantity,
    ratio: u128,
    node_list_cost: Option<Decimal>,
) -> [String; 10] {
    let cost = from_billionths(cost).to_string();
    let hours = from_billionths(billionths).to_string();
    let ratio = from_billionths(ratio);
    let list_cost = match node_list_cost {
        Some(of_node) => format!("{:.9}", (of_node * ratio).round_dp(DECIMALS)),
        None => cost.clone(),
    };
    // Written by hand, so that the numbers keep their nine decimals.
    let element =
        format!(r#""AllocatedRatio":{ratio},"UsageUnit":"{unit}","UsageQuantity":{hours}"#);
    let details = format!(r#"{{"Elements":[{{{element}}}]}}"#);
    [&cost, &cost, &cost, &list_cost, &hours, unit, &hours, unit, METHOD, &details]
        .map(String::from)
}

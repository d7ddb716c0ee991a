//! The report as FOCUS rows: each node's charge for a period, split among its pods and what was idle.

use crate::report::owners;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::json;

use super::grouped_figures::CELLS_MAX;
use super::row_keys::{FilterResultCache, RowKeys};
use super::{Bin, ReportError, ResolvedQuery};
use crate::cost_model::Provenance;
use crate::ledger::NodePeriod;
use crate::price::{CostCurve, Pricer};
use slicebook_model::text::{as_spreadsheet_text, to_csv};
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, round_parts, round_parts_to};

const METHOD: &str = "slicebook-device-share-v1";
const UNIT: &str = "GPU-Hours";
const DECIMALS: u32 = 9;
const PER_UNIT: u128 = 10_u128.pow(DECIMALS);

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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ChargeTarget {
    Holder(u32),
    Idle(IdleReason),
}

fn decimal(steps: u128) -> Decimal {
    Decimal::from_i128_with_scale(steps as i128, DECIMALS)
}

impl ResolvedQuery<'_> {
    pub fn focus_csv(&self) -> Result<String, ReportError> {
        let refuse = |cause: String| Err(ReportError::Parameter { name: "FOCUS".into(), cause });
        if self.query.share_idle
            || !self.query.group_by.is_empty()
            || self.query.bin == Some(Bin::Week)
        {
            return refuse("it has a row for each pod and one for idle, by hour, day or month. Leave out the grouping, shared idle and weeks.".into());
        }
        if self.model.is_snapshot() {
            return refuse("a run rate is no charge. Export a period of history.".into());
        }
        let marks = RowKeys::new(self.model, &self.filter, &[], None)?;
        let bins = self.period.bins(self.query.bin.unwrap_or(Bin::Day))?;
        let mut verdicts = FilterResultCache::default();
        let mut count = 0;
        let mut text = to_csv([HEADER]);
        let pricer = Pricer::new(self.model.prices());
        for (index, node_period, curve) in self.model.node_periods_in(self.period.window) {
            for span in bins
                .iter()
                .filter_map(|bin| bin.overlap(self.period.window)?.overlap(node_period.span))
            {
                let parts = self.takers(&marks, &mut verdicts, (index, node_period, curve), span);
                if parts.iter().any(|(_, passing, figures)| *passing && figures.unpriced_time > 0) {
                    return refuse(format!(
                        "it cannot say that a cost is unknown, and {} has no price. Set one, or filter it out.",
                        node_period.machine.type_name()
                    ));
                }
                count += parts.iter().filter(|part| part.1).count();
                if count > CELLS_MAX {
                    return refuse(
                        "there would be more than a million rows. Choose a longer bin or a shorter period.".into(),
                    );
                }
                text += &self.focus_rows(
                    node_period,
                    span,
                    pricer
                        .matching(&node_period.machine)
                        .list_hourly(node_period.supply.gpus, span.start),
                    &parts,
                );
            }
        }
        Ok(text)
    }

    /// All of a site's charge in parts, each with whether it passes the filter.
    fn takers(
        &self,
        marks: &RowKeys,
        verdicts: &mut FilterResultCache,
        (index, node_period, curve): (usize, &NodePeriod, &CostCurve),
        span: Span,
    ) -> Vec<(ChargeTarget, bool, CostFigures)> {
        let mut parts: BTreeMap<(ChargeTarget, bool), CostFigures> = BTreeMap::new();
        let idle = marks.node_periods[index] | marks.idle_profiles[index] | marks.nobody;
        for (category, meter) in CostCategory::ALL
            .into_iter()
            .filter_map(|category| Some((category, curve.meter(category)?)))
        {
            let mut add = |taker, mark, figures| {
                *parts.entry((taker, verdicts.of(marks, mark)[category as usize])).or_default() +=
                    figures
            };
            let mut free = meter.read(node_period.billed_shares()[category as usize], span);
            for (row, own) in node_period.rows_in(span) {
                let hold = self.model.ledger.allocations.of_row(row);
                let figures = meter.read(hold.charged[category as usize], own);
                free -= figures;
                add(
                    ChargeTarget::Holder(row.pod_version),
                    marks.node_periods[index] | marks.row(row, hold),
                    figures,
                );
            }
            for (run, own) in node_period
                .idle_runs
                .iter()
                .filter(|run| run.category == category)
                .filter_map(|run| Some((run, run.span.overlap(span)?)))
            {
                let figures = meter.read(run.share, own);
                free -= figures;
                add(
                    ChargeTarget::Idle(run.reason),
                    idle | marks.reasons[run.reason as usize],
                    figures,
                );
            }
            add(
                ChargeTarget::Idle(IdleReason::Free),
                idle | marks.reasons[IdleReason::Free as usize],
                free,
            );
        }
        parts
            .into_iter()
            .filter(|(_, figures)| !figures.is_zero())
            .map(|((taker, passes), figures)| (taker, passes, figures))
            .collect()
    }

    fn focus_rows(
        &self,
        node_period: &NodePeriod,
        span: Span,
        list_hourly: Option<Decimal>,
        parts: &[(ChargeTarget, bool, CostFigures)],
    ) -> String {
        let column =
            |of: fn(&CostFigures) -> u128| parts.iter().map(|part| of(&part.2)).collect::<Vec<_>>();
        let costs =
            round_parts(&column(|figures| figures.cost), self.model.scale().unit() / PER_UNIT);
        let hours = round_parts(
            &column(|figures| figures.gpu_time * 1000),
            CostFigures::GPU_HOUR * 1000 / PER_UNIT,
        );
        let weights = if costs.iter().any(|&cost| cost > 0) { &costs } else { &hours };
        let scaled: Vec<u128> = weights.iter().map(|weight| weight * PER_UNIT).collect();
        let ratios = round_parts_to(&scaled, weights.iter().sum::<u128>().max(1), PER_UNIT);
        let charge = self.charge_cells(node_period, span);
        let row = |(place, &(taker, ..)): (usize, &(ChargeTarget, bool, CostFigures))| {
            let [cost, hours, ratio] =
                [costs[place], hours[place], ratios[place]].map(|steps| decimal(steps).to_string());
            let details = format!(
                r#"{{"Elements":[{{"AllocatedRatio":{ratio},"UsageUnit":"{UNIT}","UsageQuantity":{hours}}}]}}"#
            );
            let list = list_hourly.map(|hourly| {
                hourly * Decimal::from(span.seconds()) / Decimal::from(HOUR)
                    * decimal(ratios[place])
            });
            let list = list.map_or(cost.clone(), |list| format!("{:.9}", list.round_dp(DECIMALS)));
            let amounts =
                [&cost, &cost, &cost, &list, &hours, UNIT, &hours, UNIT, METHOD, &details]
                    .map(String::from);
            let names = self.taker_cells(taker).map(|cell| as_spreadsheet_text(&cell).into_owned());
            amounts.into_iter().chain(names).chain(charge.clone())
        };
        to_csv(parts.iter().enumerate().filter(|(_, part)| part.1).map(row))
    }

    fn taker_cells(&self, taker: ChargeTarget) -> [String; 6] {
        let (facts, pod_version) = match taker {
            ChargeTarget::Idle(reason) => {
                return ["", "", "", "", "", reason.name()].map(String::from);
            }
            ChargeTarget::Holder(pod_version) => (&self.model.facts, pod_version),
        };
        let pod = self.model.pod(pod_version);
        let labels: BTreeMap<&str, &str> = facts
            .labels(pod)
            .iter()
            .map(|&(key, value)| (facts.text(key), facts.text(value)))
            .collect();
        [
            facts.uid(pod),
            format!("{}/{}", facts.text(pod.namespace), facts.text(pod.name)),
            if labels.is_empty() { String::new() } else { json!(labels).to_string() },
            owners(self.model).owner_of(pod_version).unwrap_or_default().0.into(),
            facts.text(pod.workload).into(),
            String::new(),
        ]
    }

    /// What all the rows of one charge share.
    fn charge_cells(&self, node_period: &NodePeriod, span: Span) -> [String; 25] {
        let machine = &node_period.machine;
        let month = self.period.bin_at(Bin::Month, span.start);
        let id = node_period
            .node
            .provider_id
            .as_deref()
            .filter(|id| !id.is_empty())
            .map_or_else(|| format!("{}/{}", machine.cluster, machine.node), String::from);
        let host = match id.split_once("://").map(|(scheme, _)| scheme) {
            Some("aws") => "AWS",
            Some("azure") => "Microsoft",
            Some("gce") => "Google Cloud",
            _ => &machine.cluster,
        };
        let synthetic = if self.model.provenance == Provenance::Demo { " (synthetic)" } else { "" };
        let times = [month.start, month.end, span.start, span.end].map(rfc3339);
        [
            machine.cluster.as_str(),
            &machine.cluster,
            self.model.prices().currency(),
            &times[0],
            &times[1],
            &times[2],
            &times[3],
            "Usage",
            "",
            "Usage-Based",
            &format!("{}{synthetic}", node_period.hardware_label().replace('×', "x"))[..],
            host,
            host,
            host,
            host,
            host,
            "Compute",
            "Containers",
            "Kubernetes GPU nodes",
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

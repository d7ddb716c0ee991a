//! The report as FOCUS rows: each node's charge for a period, split among its pods and what was idle.

use crate::report::owners;
use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde_json::json;

use super::marks::{Marks, Verdicts};
use super::tally::CELLS_MAX;
use super::{Bin, Inquiry, ReportError};
use crate::books::Provenance;
use crate::ledger::Site;
use crate::price::{Curve, Pricer};
use slicebook_model::text::{as_spreadsheet_text, to_csv};
use slicebook_model::time::{HOUR, Span, rfc3339};
use slicebook_model::units::{Category, Figures, IdleReason, round_parts, round_parts_to};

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
enum Taker {
    Holder(u32),
    Idle(IdleReason),
}

fn decimal(steps: u128) -> Decimal {
    Decimal::from_i128_with_scale(steps as i128, DECIMALS)
}

impl Inquiry<'_> {
    pub fn focus(&self) -> Result<String, ReportError> {
        let refuse = |cause: String| Err(ReportError::Parameter { name: "FOCUS".into(), cause });
        if self.query.share_idle || !self.query.group_by.is_empty() || self.query.bin == Some(Bin::Week) {
            return refuse("it has a row for each pod and one for idle, by hour, day or month. Leave out the grouping, shared idle and weeks.".into());
        }
        if self.books.is_snapshot() {
            return refuse("a run rate is no charge. Export a period of history.".into());
        }
        let (marks, bins) =
            (Marks::new(self.books, &self.filter, &[], None)?, self.period.bins(self.query.bin.unwrap_or(Bin::Day))?);
        let (mut verdicts, mut count, mut text) = (Verdicts::default(), 0, to_csv([HEADER]));
        let pricer = Pricer::new(self.books.prices());
        for (index, site, curve) in self.books.sites_in(self.period.window) {
            for span in bins.iter().filter_map(|bin| bin.overlap(self.period.window)?.overlap(site.span)) {
                let parts = self.takers(&marks, &mut verdicts, (index, site, curve), span);
                if parts.iter().any(|(_, passing, figures)| *passing && figures.unpriced_time > 0) {
                    return refuse(format!(
                        "it cannot say that a cost is unknown, and {} has no price. Set one, or filter it out.",
                        site.machine.type_name()
                    ));
                }
                count += parts.iter().filter(|part| part.1).count();
                if count > CELLS_MAX {
                    return refuse(
                        "there would be more than a million rows. Choose a longer bin or a shorter period.".into(),
                    );
                }
                text += &self.focus_rows(
                    site,
                    span,
                    pricer.matching(&site.machine).list_hourly(site.supply.cards, span.start),
                    &parts,
                );
            }
        }
        Ok(text)
    }

    /// All of a site's charge in parts, each with whether it passes the filter.
    fn takers(
        &self,
        marks: &Marks,
        verdicts: &mut Verdicts,
        (index, site, curve): (usize, &Site, &Curve),
        span: Span,
    ) -> Vec<(Taker, bool, Figures)> {
        let mut parts: BTreeMap<(Taker, bool), Figures> = BTreeMap::new();
        let idle = marks.sites[index] | marks.idle_profiles[index] | marks.nobody;
        for (category, meter) in
            Category::ALL.into_iter().filter_map(|category| Some((category, curve.meter(category)?)))
        {
            let mut add = |taker, mark, figures| {
                *parts.entry((taker, verdicts.of(marks, mark)[category as usize])).or_default() += figures
            };
            let mut free = meter.read(site.billed()[category as usize], span);
            for (row, own) in site.rows_in(span) {
                let hold = self.books.ledger.holds.of(row);
                let figures = meter.read(hold.shares[category as usize], own);
                free -= figures;
                add(Taker::Holder(row.holder), marks.sites[index] | marks.row(row, hold), figures);
            }
            for (run, own) in site
                .idle
                .iter()
                .filter(|run| run.category == category)
                .filter_map(|run| Some((run, run.span.overlap(span)?)))
            {
                let figures = meter.read(run.share, own);
                free -= figures;
                add(Taker::Idle(run.reason), idle | marks.reasons[run.reason as usize], figures);
            }
            add(Taker::Idle(IdleReason::Free), idle | marks.reasons[IdleReason::Free as usize], free);
        }
        parts
            .into_iter()
            .filter(|(_, figures)| !figures.is_zero())
            .map(|((taker, passes), figures)| (taker, passes, figures))
            .collect()
    }

    fn focus_rows(
        &self,
        site: &Site,
        span: Span,
        list_hourly: Option<Decimal>,
        parts: &[(Taker, bool, Figures)],
    ) -> String {
        let column = |of: fn(&Figures) -> u128| parts.iter().map(|part| of(&part.2)).collect::<Vec<_>>();
        let costs = round_parts(&column(|figures| figures.cost), self.books.scale().unit() / PER_UNIT);
        let hours = round_parts(&column(|figures| figures.gpu_time * 1000), Figures::GPU_HOUR * 1000 / PER_UNIT);
        let weights = if costs.iter().any(|&cost| cost > 0) { &costs } else { &hours };
        let scaled: Vec<u128> = weights.iter().map(|weight| weight * PER_UNIT).collect();
        let ratios = round_parts_to(&scaled, weights.iter().sum::<u128>().max(1), PER_UNIT);
        let charge = self.charge_cells(site, span);
        let row = |(place, &(taker, ..)): (usize, &(Taker, bool, Figures))| {
            let [cost, hours, ratio] =
                [costs[place], hours[place], ratios[place]].map(|steps| decimal(steps).to_string());
            let details = format!(
                r#"{{"Elements":[{{"AllocatedRatio":{ratio},"UsageUnit":"{UNIT}","UsageQuantity":{hours}}}]}}"#
            );
            let list = list_hourly
                .map(|hourly| hourly * Decimal::from(span.seconds()) / Decimal::from(HOUR) * decimal(ratios[place]));
            let list = list.map_or(cost.clone(), |list| format!("{:.9}", list.round_dp(DECIMALS)));
            let amounts = [&cost, &cost, &cost, &list, &hours, UNIT, &hours, UNIT, METHOD, &details].map(String::from);
            let names = self.taker_cells(taker).map(|cell| as_spreadsheet_text(&cell).into_owned());
            amounts.into_iter().chain(names).chain(charge.clone())
        };
        to_csv(parts.iter().enumerate().filter(|(_, part)| part.1).map(row))
    }

    fn taker_cells(&self, taker: Taker) -> [String; 6] {
        let (facts, holder) = match taker {
            Taker::Idle(reason) => return ["", "", "", "", "", reason.name()].map(String::from),
            Taker::Holder(holder) => (&self.books.facts, holder),
        };
        let pod = self.books.pod(holder);
        let labels: BTreeMap<&str, &str> =
            facts.labels(pod).iter().map(|&(key, value)| (facts.text(key), facts.text(value))).collect();
        [
            facts.uid(pod),
            format!("{}/{}", facts.text(pod.namespace), facts.text(pod.name)),
            if labels.is_empty() { String::new() } else { json!(labels).to_string() },
            owners(self.books).of(holder).unwrap_or_default().0.into(),
            facts.text(pod.workload).into(),
            String::new(),
        ]
    }

    /// What all the rows of one charge share.
    fn charge_cells(&self, site: &Site, span: Span) -> [String; 25] {
        let (machine, month) = (&site.machine, self.period.bin_at(Bin::Month, span.start));
        let id = site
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
        let synthetic = if self.books.provenance == Provenance::Demo { " (synthetic)" } else { "" };
        let times = [month.start, month.end, span.start, span.end].map(rfc3339);
        [
            machine.cluster.as_str(),
            &machine.cluster,
            self.books.prices().currency(),
            &times[0],
            &times[1],
            &times[2],
            &times[3],
            "Usage",
            "",
            "Usage-Based",
            &format!("{}{synthetic}", site.hardware().replace('×', "x"))[..],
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

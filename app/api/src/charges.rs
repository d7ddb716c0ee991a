//! The arithmetic behind a cost: share × hours × rate, with the reason for each.

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::dashboard::{DashboardOptions, FigureFormat};
use slicebook_accounting::display::DisplayAmount;
use slicebook_accounting::history::NodeChoice;
use slicebook_accounting::ledger::{LedgerRow, NodePeriod};
use slicebook_accounting::price::PriceStep;
use slicebook_accounting::report::{Dimension, ReportError, ResolvedQuery};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{HOUR, Span};
use slicebook_model::units::{CostCategory, CostFigures};

const LINES_MAX: usize = 100;

/// The single charges that add up to the cost of a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Charges {
    pub lines: Vec<Charge>,
    /// What else is in the total, by name: further lines, and idle.
    pub extras: Vec<(String, DisplayAmount)>,
    pub total: DisplayAmount,
}

/// One pod's GPU, CPU or RAM, for a time in which its price did not change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Charge {
    pub namespace: Text,
    pub pod: Text,
    pub node: Text,
    pub category: CostCategory,
    pub when: String,
    pub share: String,
    pub share_why: String,
    pub hours: String,
    /// The price of an hour of one physical GPU, or of all the node's CPU or RAM.
    pub rate: Option<String>,
    pub rate_source: String,
    pub amount: DisplayAmount,
}

/// A [`Charge`] before it is worded.
struct ChargeInput<'a> {
    node_period: &'a NodePeriod,
    step: &'a PriceStep,
    row: LedgerRow,
    span: Span,
    category: CostCategory,
    figures: CostFigures,
}

/// The first charges that match a query, and the sum of the rest.
#[derive(Default)]
struct MatchingCharges<'a> {
    listed: Vec<ChargeInput<'a>>,
    further: CostFigures,
    further_count: usize,
}

pub fn charges(resolved: &ResolvedQuery) -> Result<Charges, ReportError> {
    let groups = resolved.scan(&[Dimension::Node]).run()?.groups;
    let nodes = NodeChoice::Named(groups.iter().map(|group| group.values[0].clone()).collect());
    let with_rows = resolved.load_rows(&nodes)?;
    let resolved = &resolved.on(&with_rows);
    let MatchingCharges { listed, further, further_count } = matching_charges(resolved)?;
    let total: CostFigures = groups.iter().map(|group| group.series.total()).sum();
    let mut parts: Vec<CostFigures> = listed.iter().map(|input| input.figures).collect();
    parts.push(further);
    let mut idle = total;
    idle -= parts.iter().copied().sum();
    parts.push(idle);

    let format = FigureFormat::of(resolved, DashboardOptions::default(), total);
    let total = format.money.round(total);
    let rounded = format.money.split(total, &parts);
    let (of_lines, of_extras) = rounded.split_at(listed.len());
    let mut lines = Vec::new();
    for (input, &part) in listed.iter().zip(of_lines) {
        lines.push(input.describe(resolved, &format, format.amount(part)));
    }
    let idle_name = if !resolved.query.share_idle {
        "Idle"
    } else if listed.iter().all(|input| input.node_period.has_gpus()) {
        "Shared idle, by allocated GPU-hours of the same model"
    } else {
        "Shared idle, by allocated GPU-hours of the same model, or without GPUs by cost"
    };
    let extra_names = [counted(further_count, "further line"), idle_name.into()];
    let mut extras = Vec::new();
    for (name, &part) in extra_names.into_iter().zip(of_extras) {
        if !part.exact.is_zero() {
            extras.push((name, format.amount(part)));
        }
    }
    Ok(Charges { lines, extras, total: format.amount(total) })
}

fn matching_charges<'a>(resolved: &ResolvedQuery<'a>) -> Result<MatchingCharges<'a>, ReportError> {
    let cost_model = resolved.model;
    let mut found = MatchingCharges::default();
    resolved.visit_rows(|index, &row, row_span, passes| {
        let node_period = &cost_model.node_periods()[index];
        let curve = &cost_model.cost_curves()[index];
        for category in CostCategory::ALL {
            if !passes[category as usize] {
                continue;
            }
            let Some(meter) = curve.meter(category) else { continue };
            let share = cost_model.allocation(&row).charged[category as usize];
            for (span, step) in curve.steps_in(row_span) {
                if step.quote.is_err() && !node_period.has_gpus() {
                    continue;
                }
                let figures = meter.read(share, span);
                if found.listed.len() < LINES_MAX {
                    found.listed.push(ChargeInput {
                        node_period,
                        step,
                        row,
                        span,
                        category,
                        figures,
                    });
                } else {
                    found.further += figures;
                    found.further_count += 1;
                }
            }
        }
    })?;
    found.listed.sort_by_key(|input| (input.span.start, input.row.pod_version, input.category));
    Ok(found)
}

impl ChargeInput<'_> {
    fn describe(
        &self,
        resolved: &ResolvedQuery,
        format: &FigureFormat,
        amount: DisplayAmount,
    ) -> Charge {
        let cost_model = resolved.model;
        let facts = cost_model.facts();
        let pod = cost_model.pod(self.row.pod_version);
        let machine = &self.node_period.machine;
        let money = &format.money;
        let hours = Decimal::from(self.span.seconds()) / Decimal::from(HOUR);
        Charge {
            namespace: facts.text(pod.namespace).into(),
            pod: facts.text(pod.name).into(),
            node: machine.node.clone(),
            category: self.category,
            when: if format.is_run_rate {
                "One hour".into()
            } else {
                resolved.period.describe(self.span)
            },
            share: cost_model.allocation(&self.row).charged[self.category as usize].to_string(),
            share_why: self.explain_share(cost_model),
            hours: hours.round_dp(4).normalize().to_string(),
            rate: self.step.rate(self.category).map(|rate| money.rate(money.scale.hourly(rate))),
            rate_source: match &self.step.quote {
                Ok(quote) => quote.explanation.to_string(),
                Err(_) => format!("No price for {}", machine.type_name()),
            },
            amount,
        }
    }

    fn explain_share(&self, cost_model: &CostModel) -> String {
        let allocation = cost_model.allocation(&self.row);
        let mut explanation = match self.category {
            CostCategory::Gpu => {
                let grant = cost_model.grant(allocation);
                grant.map(|grant| grant.explanation.clone()).unwrap_or_default()
            }
            CostCategory::Cpu => self.explain_request(cost_model, "cpu", 1000, "CPUs"),
            CostCategory::Ram => self.explain_request(cost_model, "memory", 1000 << 30, "GiB"),
        };
        // Compared as they are shown, so that a difference too small to see is not explained.
        let requested = allocation.requested[self.category as usize].to_string();
        if requested != allocation.charged[self.category as usize].to_string() {
            explanation += &format!(
                "; scaled down from {requested}, since the node's pods were allocated more than \
                 it has"
            );
        }
        explanation
    }

    /// Quantities are in thousandths, of which `per_unit` make one `unit`.
    fn explain_request(
        &self,
        cost_model: &CostModel,
        resource: &str,
        per_unit: u64,
        unit: &str,
    ) -> String {
        let requested = cost_model.pod_demand(self.row.pod_version).requests.effective(resource);
        let capacity = self.node_period.node.capacity.get(resource).copied().unwrap_or(0);
        let [requested, capacity] = [requested, capacity].map(|thousandths| {
            (Decimal::from(thousandths) / Decimal::from(per_unit)).round_dp(3).normalize()
        });
        format!("It requests {requested} of the node's {capacity} {unit}")
    }
}

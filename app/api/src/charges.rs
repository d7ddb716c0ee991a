//! The arithmetic behind a figure: share × hours × rate, with the reason for each.

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::dashboard::FigureFormat;
use slicebook_accounting::display::DisplayAmount;
use slicebook_accounting::ledger::{LedgerRow, NodePeriod};
use slicebook_accounting::price::PriceStep;
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{HOUR, Span};
use slicebook_model::units::{CostCategory, CostFigures};

const LINES_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Charges {
    pub lines: Vec<Charge>,
    /// What else is in the total, by name: further lines, and idle.
    pub extras: Vec<(String, DisplayAmount)>,
    pub total: DisplayAmount,
}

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
    /// An hour of one card, or of all the node's CPU or RAM.
    pub rate: Option<String>,
    pub rate_source: String,
    pub amount: DisplayAmount,
}

struct ChargeInput<'a> {
    node_period: &'a NodePeriod,
    step: &'a PriceStep,
    row: LedgerRow,
    span: Span,
    category: CostCategory,
    figures: CostFigures,
}

pub fn charges(resolved_query: &ResolvedQuery) -> Result<Charges, ReportError> {
    let cost_model = resolved_query.model;
    let mut items: Vec<ChargeInput> = Vec::new();
    let mut further = CostFigures::default();
    let mut further_lines = 0;
    resolved_query.visit_rows(|index, &row, span, passes| {
        let node_period = &cost_model.node_periods()[index];
        let curve = &cost_model.cost_curves()[index];
        for category in CostCategory::ALL.into_iter().filter(|&category| passes[category as usize])
        {
            let Some(meter) = curve.meter(category) else { continue };
            for (step, span) in
                curve.steps.iter().filter_map(|step| Some((step, step.span.overlap(span)?)))
            {
                let figures =
                    meter.read(cost_model.allocation(&row).charged[category as usize], span);
                if items.len() < LINES_MAX {
                    items.push(ChargeInput { node_period, step, row, span, category, figures });
                } else {
                    further += figures;
                    further_lines += 1;
                }
            }
        }
    })?;
    items.sort_by_key(|item| (item.span.start, item.row.pod_version, item.category));

    let total: CostFigures =
        resolved_query.scan(&[]).run()?.groups.iter().map(|group| group.series.total()).sum();
    let mut idle = total;
    idle -= items.iter().map(|item| item.figures).chain([further]).sum();
    let idle_name = if resolved_query.query.share_idle {
        "Shared idle, by GPU-hours held of the same model"
    } else {
        "Idle"
    };
    let extras = [(counted(further_lines, "further line"), further), (idle_name.into(), idle)];

    let style = FigureFormat::of(resolved_query, Default::default(), total);
    let total = style.money.round(total);
    let parts: Vec<CostFigures> =
        items.iter().map(|item| item.figures).chain([further, idle]).collect();
    let mut amounts =
        style.money.split(total, &parts).into_iter().map(|rounded| style.amount(rounded));
    let lines = items
        .iter()
        .zip(&mut amounts)
        .map(|(item, amount)| charge(resolved_query, &style, item, amount))
        .collect();
    let extras = extras
        .into_iter()
        .zip(amounts)
        .filter(|((_, figures), _)| !figures.is_zero())
        .map(|((name, _), amount)| (name, amount));
    Ok(Charges { lines, extras: extras.collect(), total: style.amount(total) })
}

fn charge(
    resolved_query: &ResolvedQuery,
    style: &FigureFormat,
    item: &ChargeInput,
    amount: DisplayAmount,
) -> Charge {
    let cost_model = resolved_query.model;
    let facts = cost_model.facts();
    let pod = cost_model.pod(item.row.pod_version);
    let hold = cost_model.allocation(&item.row);
    let category = item.category as usize;
    let of_node = |resource, per_unit: u64, unit| {
        let number = |thousandths: u64| {
            (Decimal::from(thousandths) / Decimal::from(per_unit)).round_dp(3).normalize()
        };
        let requested = number(facts.demands[pod.demand as usize].requests.effective(resource));
        format!(
            "It requests {requested} of the node's {} {unit}",
            number(item.node_period.node.capacity.get(resource).copied().unwrap_or(0))
        )
    };
    let mut share_why = match item.category {
        CostCategory::Gpu => {
            cost_model.grant(hold).map(|grant| grant.explanation.clone()).unwrap_or_default()
        }
        CostCategory::Cpu => of_node("cpu", 1000, "CPUs"),
        CostCategory::Ram => of_node("memory", 1000 << 30, "GiB"),
    };
    if hold.requested[category].to_string() != hold.charged[category].to_string() {
        share_why += &format!(
            "; scaled down from {}, since the node's pods held more than is billed",
            hold.requested[category]
        );
    }
    Charge {
        namespace: facts.text(pod.namespace).into(),
        pod: facts.text(pod.name).into(),
        node: item.node_period.machine.node.clone(),
        category: item.category,
        when: if style.is_run_rate {
            "One hour".into()
        } else {
            resolved_query.period.describe(item.span)
        },
        share: hold.charged[category].to_string(),
        share_why,
        hours: (Decimal::from(item.span.seconds()) / Decimal::from(HOUR))
            .round_dp(4)
            .normalize()
            .to_string(),
        rate: item
            .step
            .rate(item.category)
            .map(|rate| style.money.rate(style.money.scale.hourly(rate))),
        rate_source: item.step.quote.as_ref().map_or_else(
            |_| format!("No price for {}", item.node_period.machine.type_name()),
            |quote| quote.explanation.to_string(),
        ),
        amount,
    }
}

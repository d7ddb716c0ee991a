//! The arithmetic behind a figure: share × hours × rate, with the reason for each.

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::dashboard::Style;
use slicebook_accounting::display::Amount;
use slicebook_accounting::ledger::{Row, Site};
use slicebook_accounting::price::Step;
use slicebook_accounting::report::{Inquiry, ReportError};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{HOUR, Span};
use slicebook_model::units::{Category, Figures};

const LINES_MAX: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Charges {
    pub lines: Vec<Charge>,
    /// What else is in the total, by name: further lines, and idle.
    pub extras: Vec<(String, Amount)>,
    pub total: Amount,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Charge {
    pub namespace: Text,
    pub pod: Text,
    pub node: Text,
    pub category: Category,
    pub when: String,
    pub share: String,
    pub share_why: String,
    pub hours: String,
    /// An hour of one card, or of all the node's CPU or RAM.
    pub rate: Option<String>,
    pub rate_source: String,
    pub amount: Amount,
}

struct Item<'a> {
    site: &'a Site,
    step: &'a Step,
    row: Row,
    span: Span,
    category: Category,
    figures: Figures,
}

pub fn charges(inquiry: &Inquiry) -> Result<Charges, ReportError> {
    let books = inquiry.books;
    let mut items: Vec<Item> = Vec::new();
    let (mut further, mut further_lines) = (Figures::default(), 0);
    inquiry.visit_rows(|index, &row, span, passes| {
        let (site, curve) = (&books.node_periods()[index], &books.cost_curves()[index]);
        for category in Category::ALL.into_iter().filter(|&category| passes[category as usize]) {
            let Some(meter) = curve.meter(category) else { continue };
            for (step, span) in curve.steps.iter().filter_map(|step| Some((step, step.span.overlap(span)?))) {
                let figures = meter.read(books.allocation(&row).shares[category as usize], span);
                if items.len() < LINES_MAX {
                    items.push(Item { site, step, row, span, category, figures });
                } else {
                    further += figures;
                    further_lines += 1;
                }
            }
        }
    })?;
    items.sort_by_key(|item| (item.span.start, item.row.holder, item.category));

    let total: Figures = inquiry.scan(&[]).run()?.groups.iter().map(|group| group.series.total()).sum();
    let mut idle = total;
    idle -= items.iter().map(|item| item.figures).chain([further]).sum();
    let idle_name = if inquiry.query.share_idle { "Shared idle, by GPU-hours held of the same model" } else { "Idle" };
    let extras = [(counted(further_lines, "further line"), further), (idle_name.into(), idle)];

    let style = Style::of(inquiry, Default::default(), total);
    let total = style.money.round(total);
    let parts: Vec<Figures> = items.iter().map(|item| item.figures).chain([further, idle]).collect();
    let mut amounts = style.money.split(total, &parts).into_iter().map(|rounded| style.amount(rounded));
    let lines = items.iter().zip(&mut amounts).map(|(item, amount)| charge(inquiry, &style, item, amount)).collect();
    let extras = extras
        .into_iter()
        .zip(amounts)
        .filter(|((_, figures), _)| !figures.is_zero())
        .map(|((name, _), amount)| (name, amount));
    Ok(Charges { lines, extras: extras.collect(), total: style.amount(total) })
}

fn charge(inquiry: &Inquiry, style: &Style, item: &Item, amount: Amount) -> Charge {
    let books = inquiry.books;
    let facts = books.facts();
    let pod = books.pod(item.row.holder);
    let (hold, category) = (books.allocation(&item.row), item.category as usize);
    let of_node = |resource, per_unit: u64, unit| {
        let number = |thousandths: u64| (Decimal::from(thousandths) / Decimal::from(per_unit)).round_dp(3).normalize();
        let requested = number(facts.demands[pod.demand as usize].requests.effective(resource));
        format!(
            "It requests {requested} of the node's {} {unit}",
            number(item.site.node.capacity.get(resource).copied().unwrap_or(0))
        )
    };
    let mut share_why = match item.category {
        Category::Gpu => books.grant(hold).map(|grant| grant.why.clone()).unwrap_or_default(),
        Category::Cpu => of_node("cpu", 1000, "CPUs"),
        Category::Ram => of_node("memory", 1000 << 30, "GiB"),
    };
    if hold.asked[category].to_string() != hold.shares[category].to_string() {
        share_why +=
            &format!("; scaled down from {}, since the node's pods held more than is billed", hold.asked[category]);
    }
    Charge {
        namespace: facts.text(pod.namespace).into(),
        pod: facts.text(pod.name).into(),
        node: item.site.machine.node.clone(),
        category: item.category,
        when: if style.is_run_rate { "One hour".into() } else { inquiry.period.describe(item.span) },
        share: hold.shares[category].to_string(),
        share_why,
        hours: (Decimal::from(item.span.seconds()) / Decimal::from(HOUR)).round_dp(4).normalize().to_string(),
        rate: item.step.rate(item.category).map(|rate| style.money.rate(style.money.scale.hourly(rate))),
        rate_source: item.step.quote.as_ref().map_or_else(
            |_| format!("No price for {}", item.site.machine.type_name()),
            |quote| quote.source.to_string(),
        ),
        amount,
    }
}

//! Each node type's price and its source, and the user's own rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::price::{
    CapacityType, Price, PriceColumn, PriceRow, PriceSelector, PriceSplit, PriceStep, Pricer,
    SpotLabel, USD,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures};

/// The page lists this many types and rows. The CSV has all the rows.
const LISTED_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriceList {
    pub revision: Text,
    pub currency: Text,
    pub exchange_rates: Vec<String>,
    pub split: PriceSplit,
    pub spot_labels: Vec<SpotLabel>,
    /// The resources and DRA drivers that are in no figure until a row names them.
    pub uncounted: Vec<UncountedResource>,
    /// Those with unpriced hours first, then the dearest.
    pub types: Vec<NodeTypePrice>,
    pub rows: Vec<CustomPrice>,
    pub more_types: usize,
    pub more_rows: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UncountedResource {
    pub resource: Text,
    pub nodes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTypePrice {
    pub instance_type: Option<Text>,
    pub region: Option<Text>,
    pub capacity_type: CapacityType,
    pub hardware: String,
    pub nodes: usize,
    /// Its latest price for a node and for one GPU.
    pub hourly: Option<[String; 2]>,
    pub origin: String,
    pub source: String,
    /// In all of the data.
    pub unpriced_gpu_hours: Option<String>,
    /// The cells of the row that prices it or else would, with a price to start from where there is one.
    pub form: BTreeMap<PriceColumn, String>,
    /// Where the price to start from is from, if it is not its own.
    pub borrowed_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CustomPrice {
    pub cells: BTreeMap<PriceColumn, String>,
    /// How many nodes it matches. None often means a slip in a name.
    pub nodes: usize,
}

struct NodeGroup<'a> {
    node_period: &'a NodePeriod,
    /// The moment whose price is shown, and that price.
    at: Timestamp,
    step: &'a PriceStep,
    nodes: BTreeSet<(&'a Text, &'a Text)>,
    billed: CostFigures,
}

pub fn price_list(cost_model: &CostModel) -> PriceList {
    let prices = cost_model.prices();
    let pricer = Pricer::new(prices);
    let money = MoneyFormat::of(prices.currency());
    let mut matched = vec![BTreeSet::new(); prices.rows().len()];
    let mut kinds: BTreeMap<_, NodeGroup> = BTreeMap::new();
    let covered = cost_model.observed_span().unwrap_or(Span::ALWAYS);
    for (_, node_period, curve) in cost_model.node_periods_in(covered) {
        let machine = &node_period.machine;
        let node = (&node_period.machine.cluster, &node_period.machine.node);
        pricer.matching(machine).indexes().for_each(|row| _ = matched[row].insert(node));
        let at = if cost_model.is_snapshot() {
            node_period.span.start
        } else {
            node_period.span.end.min(covered.end) - 1
        };
        let step = curve.step_at(at);
        // Nodes of one type stand apart only while a row of their own prices them differently.
        let own_row = pricer.matching(machine).price_row(at).map(|row| row.selector.clone());
        let key = (
            machine.type_name(),
            machine.model_name(),
            node_period.supply.gpus,
            own_row,
            selector(node_period),
        );
        let kind = kinds.entry(key).or_insert(NodeGroup {
            node_period,
            at,
            step,
            nodes: BTreeSet::new(),
            billed: CostFigures::default(),
        });
        if node_period.span.end > kind.node_period.span.end {
            kind.node_period = node_period;
            kind.at = at;
            kind.step = step;
        }
        kind.nodes.insert(node);
        kind.billed += curve
            .meter(CostCategory::Gpu)
            .zip(node_period.span.overlap(covered))
            .map(|(meter, span)| meter.read(node_period.supply.gpus, span))
            .unwrap_or_default();
    }
    let mut kinds: Vec<NodeGroup> = kinds.into_values().collect();
    kinds.sort_by_key(|kind| Reverse((kind.billed.unpriced_time, kind.billed.cost)));
    let rows = prices
        .rows()
        .iter()
        .zip(matched)
        .map(|(row, nodes)| CustomPrice { cells: row.cells(), nodes: nodes.len() });
    PriceList {
        revision: prices.revision(),
        currency: prices.currency().into(),
        exchange_rates: prices.exchange_rates().iter().map(ToString::to_string).collect(),
        split: prices.split(),
        spot_labels: prices.spot_labels().to_vec(),
        uncounted: uncounted(cost_model),
        types: kinds
            .iter()
            .take(LISTED_MAX)
            .map(|kind| node_type(kind, cost_model, &pricer, &money))
            .collect(),
        rows: rows.take(LISTED_MAX).collect(),
        more_types: kinds.len().saturating_sub(LISTED_MAX),
        more_rows: prices.rows().len().saturating_sub(LISTED_MAX),
    }
}

fn uncounted(cost_model: &CostModel) -> Vec<UncountedResource> {
    let mut nodes: BTreeMap<&Text, BTreeSet<&Text>> = BTreeMap::new();
    for flag in cost_model.cluster_flags() {
        if let DataProblem::UnknownResource { resource }
        | DataProblem::SecondVendor { resource, .. } = &flag.problem
        {
            nodes.entry(resource).or_default().insert(&flag.subject);
        }
    }
    let listed = nodes.into_iter().take(LISTED_MAX);
    listed
        .map(|(resource, nodes)| UncountedResource {
            resource: resource.clone(),
            nodes: nodes.len(),
        })
        .collect()
}

/// The nodes that a price for this one should be for: its type, else its model or declared resource, else it alone.
fn selector(node_period: &NodePeriod) -> PriceSelector {
    let machine = &node_period.machine;
    let declared = node_period.supply.selection.declared();
    let usual = PriceSelector {
        capacity_type: Some(machine.capacity_type),
        region: machine.region.clone(),
        ..PriceSelector::default()
    };
    match (
        &machine.instance_type,
        machine.model_name().filter(|name| slicebook_model::gpu::check_unambiguous(name).is_ok()),
    ) {
        (Some(name), _) => PriceSelector { instance_type: Some(name.clone()), ..usual },
        (None, Some(model)) => PriceSelector { gpu_model: Some(model.into()), ..usual },
        (None, None) if declared.is_some() => {
            PriceSelector { resource: declared.cloned(), ..PriceSelector::default() }
        }
        (None, None) => PriceSelector {
            node: Some(machine.node.clone()),
            cluster: Some(machine.cluster.clone()),
            ..PriceSelector::default()
        },
    }
}

fn node_type(
    kind: &NodeGroup,
    cost_model: &CostModel,
    pricer: &Pricer,
    money: &MoneyFormat,
) -> NodeTypePrice {
    let node_period = kind.node_period;
    let machine = &kind.node_period.machine;
    let matches = pricer.matching(machine);
    // A stronger row than the one in force would override its earlier and later dates, and every file that comes.
    // A discount, or a row for all nodes, is not this type's price: an amount saved there would price others too.
    let is_its_own = |row: &&PriceRow| {
        let PriceSelector { node, instance_type, gpu_model, resource, .. } = &row.selector;
        let names_it =
            node.is_some() || instance_type.is_some() || gpu_model.is_some() || resource.is_some();
        names_it
            && (kind.step.quote.is_ok() || !matches!(row.price, Some(Price::DiscountPercent(_))))
    };
    let mut form: BTreeMap<PriceColumn, String> =
        match matches.price_row(kind.at).filter(is_its_own) {
            Some(in_force) => in_force.cells(),
            None => {
                let weakest_later =
                    matches.price_rows().filter(is_its_own).last().map(|row| row.selector.clone());
                let selector = weakest_later.unwrap_or_else(|| selector(node_period));
                selector.cells().map(|(column, value)| (column, value.into())).collect()
            }
        };
    form.remove(&PriceColumn::Gpus);
    let elsewhere = matches
        .nearest_region_price(node_period.supply.gpus)
        .filter(|_| matches!(kind.step.quote, Err(DataProblem::NoPrice { .. })));
    let start = match (&kind.step.quote, &elsewhere) {
        (Ok(quote), _) => Some((quote.node_hourly, cost_model.prices().currency())),
        (_, Some((_, list))) => Some((list.usd_hourly, USD)),
        _ => None,
    };
    if let Some((hourly, currency)) =
        start.filter(|_| !PriceColumn::PRICES.iter().any(|column| form.contains_key(column)))
    {
        form.extend([
            (PriceColumn::NodeHourly, hourly.round_dp(6).normalize().to_string()),
            (PriceColumn::Currency, currency.into()),
        ]);
    }
    let (origin, source) = match &kind.step.quote {
        Ok(quote) => (quote.origin.to_string(), quote.explanation.to_string()),
        Err(DataProblem::NoExchangeRate { currency }) => (
            "No exchange rate".into(),
            format!("Its price is in USD, and there is no rate to {currency}"),
        ),
        Err(DataProblem::BillTooLarge) => {
            ("No price".into(), "All nodes together cost more than the books can hold".into())
        }
        Err(_) => ("No price".into(), "No list price is built in for this type and region".into()),
    };
    NodeTypePrice {
        instance_type: machine.instance_type.clone(),
        region: machine.region.clone(),
        capacity_type: machine.capacity_type,
        hardware: node_period.hardware_label(),
        nodes: kind.nodes.len(),
        hourly: kind.step.quote.as_ref().ok().map(|quote| {
            [quote.node_hourly, money.scale.hourly(quote.rates[0])]
                .map(|price| money.brief_rate(price))
        }),
        origin,
        source,
        unpriced_gpu_hours: money.amount(money.round(kind.billed), false).unpriced_gpu_hours,
        form,
        borrowed_from: elsewhere.map(|(region, list)| {
            format!("{} list price in {region} ({})", list.cloud, list.dated)
        }),
    }
}

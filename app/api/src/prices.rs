//! Each node type's price and its source, and the user's own rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::books::Books;
use slicebook_accounting::display::Money;
use slicebook_accounting::ledger::Site;
use slicebook_accounting::note::Problem;
use slicebook_accounting::price::{
    CapacityType, Column, Price, PriceRow, Pricer, Selector, Split, SpotLabel, Step, USD,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Second, Span};
use slicebook_model::units::{Category, Figures};

/// The page lists this many types and rows. The CSV has all the rows.
const LISTED_MAX: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriceList {
    pub revision: Text,
    pub currency: Text,
    pub exchange_rates: Vec<String>,
    pub split: Split,
    pub spot_labels: Vec<SpotLabel>,
    /// The resources and DRA drivers that are in no figure until a row names them.
    pub uncounted: Vec<Uncounted>,
    /// Those with unpriced hours first, then the dearest.
    pub types: Vec<NodeType>,
    pub rows: Vec<SetPrice>,
    pub more_types: usize,
    pub more_rows: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Uncounted {
    pub resource: Text,
    pub nodes: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeType {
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
    pub form: BTreeMap<Column, String>,
    /// Where the price to start from is from, if it is not its own.
    pub borrowed_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetPrice {
    pub cells: BTreeMap<Column, String>,
    /// How many nodes it matches. None often means a slip in a name.
    pub nodes: usize,
}

struct Kind<'a> {
    site: &'a Site,
    /// The moment whose price is shown, and that price.
    at: Second,
    step: &'a Step,
    nodes: BTreeSet<(&'a Text, &'a Text)>,
    billed: Figures,
}

pub fn price_list(books: &Books) -> PriceList {
    let prices = books.prices();
    let (pricer, money) = (Pricer::new(prices), Money::of(prices.currency()));
    let mut matched = vec![BTreeSet::new(); prices.rows().len()];
    let mut kinds: BTreeMap<_, Kind> = BTreeMap::new();
    let covered = books.covered().unwrap_or(Span::ALWAYS);
    for (_, site, curve) in books.sites_in(covered) {
        let (machine, node) = (&site.machine, (&site.machine.cluster, &site.machine.node));
        pricer.matching(machine).indexes().for_each(|row| _ = matched[row].insert(node));
        let at = if books.is_snapshot() { site.span.start } else { site.span.end.min(covered.end) - 1 };
        let step = curve.step_at(at);
        // Nodes of one type stand apart only while a row of their own prices them differently.
        let own_row = pricer.matching(machine).price_row(at).map(|row| row.selector.clone());
        let key = (machine.type_name(), machine.model_name(), site.supply.cards, own_row, selector(site));
        let kind =
            kinds.entry(key).or_insert(Kind { site, at, step, nodes: BTreeSet::new(), billed: Figures::default() });
        if site.span.end > kind.site.span.end {
            (kind.site, kind.at, kind.step) = (site, at, step);
        }
        kind.nodes.insert(node);
        kind.billed += curve
            .meter(Category::Gpu)
            .zip(site.span.overlap(covered))
            .map(|(meter, span)| meter.read(site.supply.cards, span))
            .unwrap_or_default();
    }
    let mut kinds: Vec<Kind> = kinds.into_values().collect();
    kinds.sort_by_key(|kind| Reverse((kind.billed.unpriced_time, kind.billed.cost)));
    let rows =
        prices.rows().iter().zip(matched).map(|(row, nodes)| SetPrice { cells: row.cells(), nodes: nodes.len() });
    PriceList {
        revision: prices.revision(),
        currency: prices.currency().into(),
        exchange_rates: prices.exchange_rates().iter().map(ToString::to_string).collect(),
        split: prices.split(),
        spot_labels: prices.spot_labels().to_vec(),
        uncounted: uncounted(books),
        types: kinds.iter().take(LISTED_MAX).map(|kind| node_type(kind, books, &pricer, &money)).collect(),
        rows: rows.take(LISTED_MAX).collect(),
        more_types: kinds.len().saturating_sub(LISTED_MAX),
        more_rows: prices.rows().len().saturating_sub(LISTED_MAX),
    }
}

fn uncounted(books: &Books) -> Vec<Uncounted> {
    let mut nodes: BTreeMap<&Text, BTreeSet<&Text>> = BTreeMap::new();
    for flag in books.cluster_flags() {
        if let Problem::UnknownResource { resource } | Problem::SecondVendor { resource, .. } = &flag.problem {
            nodes.entry(resource).or_default().insert(&flag.subject);
        }
    }
    let listed = nodes.into_iter().take(LISTED_MAX);
    listed.map(|(resource, nodes)| Uncounted { resource: resource.clone(), nodes: nodes.len() }).collect()
}

/// The nodes that a price for this one should be for: its type, else its model or declared resource, else it alone.
fn selector(site: &Site) -> Selector {
    let machine = &site.machine;
    let declared = site.supply.selection.declared();
    let usual =
        Selector { capacity_type: Some(machine.capacity_type), region: machine.region.clone(), ..Selector::default() };
    match (&machine.instance_type, machine.model_name().filter(|name| slicebook_model::gpu::unambiguous(name).is_ok()))
    {
        (Some(name), _) => Selector { instance_type: Some(name.clone()), ..usual },
        (None, Some(model)) => Selector { gpu_model: Some(model.into()), ..usual },
        (None, None) if declared.is_some() => Selector { resource: declared.cloned(), ..Selector::default() },
        (None, None) => {
            Selector { node: Some(machine.node.clone()), cluster: Some(machine.cluster.clone()), ..Selector::default() }
        }
    }
}

fn node_type(kind: &Kind, books: &Books, pricer: &Pricer, money: &Money) -> NodeType {
    let (site, machine) = (kind.site, &kind.site.machine);
    let matches = pricer.matching(machine);
    // A stronger row than the one in force would override its earlier and later dates, and every file that comes.
    // A discount, or a row for all nodes, is not this type's price: an amount saved there would price others too.
    let is_its_own = |row: &&PriceRow| {
        let Selector { node, instance_type, gpu_model, resource, .. } = &row.selector;
        let names_it = node.is_some() || instance_type.is_some() || gpu_model.is_some() || resource.is_some();
        names_it && (kind.step.quote.is_ok() || !matches!(row.price, Some(Price::DiscountPercent(_))))
    };
    let mut form: BTreeMap<Column, String> = match matches.price_row(kind.at).filter(is_its_own) {
        Some(in_force) => in_force.cells(),
        None => {
            let weakest_later = matches.price_rows().filter(is_its_own).last().map(|row| row.selector.clone());
            let selector = weakest_later.unwrap_or_else(|| selector(site));
            selector.cells().map(|(column, value)| (column, value.into())).collect()
        }
    };
    form.remove(&Column::Gpus);
    let elsewhere =
        matches.price_elsewhere(site.supply.cards).filter(|_| matches!(kind.step.quote, Err(Problem::NoPrice { .. })));
    let start = match (&kind.step.quote, &elsewhere) {
        (Ok(quote), _) => Some((quote.node_hourly, books.prices().currency())),
        (_, Some((_, list))) => Some((list.usd_hourly, USD)),
        _ => None,
    };
    if let Some((hourly, currency)) = start.filter(|_| !Column::PRICES.iter().any(|column| form.contains_key(column))) {
        form.extend([
            (Column::NodeHourly, hourly.round_dp(6).normalize().to_string()),
            (Column::Currency, currency.into()),
        ]);
    }
    let (origin, source) = match &kind.step.quote {
        Ok(quote) => (quote.origin.to_string(), quote.source.to_string()),
        Err(Problem::NoExchangeRate { currency }) => {
            ("No exchange rate".into(), format!("Its price is in USD, and there is no rate to {currency}"))
        }
        Err(Problem::BillTooLarge) => {
            ("No price".into(), "All nodes together cost more than the books can hold".into())
        }
        Err(_) => ("No price".into(), "No list price is built in for this type and region".into()),
    };
    NodeType {
        instance_type: machine.instance_type.clone(),
        region: machine.region.clone(),
        capacity_type: machine.capacity_type,
        hardware: site.hardware(),
        nodes: kind.nodes.len(),
        hourly: kind
            .step
            .quote
            .as_ref()
            .ok()
            .map(|quote| [quote.node_hourly, money.scale.hourly(quote.rates[0])].map(|price| money.brief_rate(price))),
        origin,
        source,
        unpriced_gpu_hours: money.amount(money.round(kind.billed), false).unpriced_gpu_hours,
        form,
        borrowed_from: elsewhere
            .map(|(region, list)| format!("{} list price in {region} ({})", list.cloud, list.dated)),
    }
}

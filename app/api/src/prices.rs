//! The Prices page: each node type's price and its source, and the user's own price rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::{CostModel, PricedNode};
use slicebook_accounting::display::MoneyFormat;

use slicebook_accounting::note::DataProblem;
use slicebook_accounting::price::{
    CapacityType, MatchingPriceRows, NodeDescription, NodeSize, Price, PriceColumn, PriceRow,
    PriceSelector, PriceSplit, PriceStep, Pricer, SpotLabel, USD,
};
use slicebook_accounting::report::ReportError;
use slicebook_model::gpu;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, Share};

/// The page lists this many types and rows. The CSV has all the rows.
const LISTED_MAX: usize = 500;

/// Everything that sets the prices of the fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PriceList {
    pub revision: Text,
    pub currency: Text,
    pub exchange_rates: Vec<String>,
    pub split: PriceSplit,
    pub spot_labels: Vec<SpotLabel>,
    /// The resources and DRA drivers that are in no figure until a row names them.
    pub uncounted: Vec<UncountedResource>,
    /// Those with GPUs first. Of each kind, those that lack a price lead.
    pub types: Vec<NodeTypePrice>,
    pub rows: Vec<CustomPrice>,
    pub more_types: usize,
    pub more_rows: usize,
}

/// A resource that may be an accelerator, and how many nodes have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UncountedResource {
    pub resource: Text,
    pub nodes: usize,
}

/// The price of the nodes of one type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTypePrice {
    pub instance_type: Option<Text>,
    pub region: Option<Text>,
    pub capacity_type: CapacityType,
    pub hardware: String,
    pub has_gpus: bool,
    pub nodes: usize,
    /// Its latest price for a node and for one GPU, which is a dash if it has none.
    pub hourly: Option<[String; 2]>,
    pub origin: String,
    pub source: String,
    /// In all of the data.
    pub unpriced_gpu_hours: Option<String>,
    /// What the edit form starts with: the row that prices it or would, and any price there is.
    pub form: BTreeMap<PriceColumn, String>,
    /// Where the form's price is from, if it is not this type's own.
    pub borrowed_from: Option<String>,
}

/// A price row that the user has set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CustomPrice {
    pub cells: BTreeMap<PriceColumn, String>,
    /// How many nodes it matches. None often means a typo in a name.
    pub nodes: usize,
}

/// The nodes behind one [`NodeTypePrice`].
struct NodeGroup {
    /// The one that was observed last, which stands for them all.
    machine: NodeDescription,
    size: NodeSize,
    /// The moment whose price is shown, and that price.
    at: Timestamp,
    price: PriceStep,
    /// Clusters and names.
    nodes: BTreeSet<(Text, Text)>,
    /// What their GPUs came to in all of the data.
    gpu_figures: CostFigures,
    /// The nodes that a new price for them should apply to.
    default_selector: PriceSelector,
}

pub fn price_list(cost_model: &CostModel) -> Result<PriceList, ReportError> {
    let prices = cost_model.prices();
    let pricer = Pricer::new(prices);
    let money = MoneyFormat::of(prices.currency());
    let mut survey = NodeSurvey::new(cost_model, &pricer);
    cost_model.visit_priced_nodes(&mut |node| survey.add(&node))?;
    let mut groups: Vec<NodeGroup> = survey.groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.importance()));
    let types = groups.iter().take(LISTED_MAX);
    Ok(PriceList {
        revision: prices.revision(),
        currency: prices.currency().into(),
        exchange_rates: prices.exchange_rates().iter().map(ToString::to_string).collect(),
        split: prices.split(),
        spot_labels: prices.spot_labels().to_vec(),
        uncounted: uncounted(cost_model),
        types: types.map(|group| group.describe(&pricer, prices.currency(), &money)).collect(),
        rows: custom_prices(prices.rows(), &pricer, &survey.machines),
        more_types: groups.len().saturating_sub(LISTED_MAX),
        more_rows: prices.rows().len().saturating_sub(LISTED_MAX),
    })
}

fn uncounted(cost_model: &CostModel) -> Vec<UncountedResource> {
    let mut nodes: BTreeMap<&Text, BTreeSet<&Text>> = BTreeMap::new();
    for occurrence in cost_model.cluster_flags() {
        if let DataProblem::UnknownResource { resource }
        | DataProblem::SecondVendor { resource, .. } = &occurrence.problem
        {
            nodes.entry(resource).or_default().insert(&occurrence.subject);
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

fn custom_prices(
    rows: &[PriceRow],
    pricer: &Pricer,
    machines: &HashSet<(NodeDescription, Share)>,
) -> Vec<CustomPrice> {
    let counts = pricer.node_counts(machines.iter().map(|(machine, gpus)| (machine, *gpus)));
    let listed = rows.iter().zip(counts).take(LISTED_MAX);
    listed.map(|(row, nodes)| CustomPrice { cells: row.cells(), nodes }).collect()
}

/// What nodes must have in common to be listed together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    node_type: Text,
    model: Option<Text>,
    gpus: Share,
    /// Nodes of one type are listed apart only while different rows price them.
    priced_by: Option<PriceSelector>,
    default_selector: PriceSelector,
}

/// Gathers the nodes that lie within the data.
struct NodeSurvey<'a> {
    pricer: &'a Pricer<'a>,
    gpu_types: BTreeSet<&'a Text>,
    is_snapshot: bool,
    /// The span of the data of clusters with GPUs, and that of all clusters.
    observed_with_gpus: Span,
    observed: Span,
    groups: BTreeMap<GroupKey, NodeGroup>,
    machines: HashSet<(NodeDescription, Share)>,
}

impl<'a> NodeSurvey<'a> {
    fn new(cost_model: &'a CostModel, pricer: &'a Pricer<'a>) -> NodeSurvey<'a> {
        let with_gpus = cost_model.node_kinds().filter(|&(_, gpus)| gpus > Share::ZERO);
        let gpu_types =
            with_gpus.filter_map(|(machine, _)| machine.instance_type.as_ref()).collect();
        let observed = cost_model.full_coverage().values().flatten().copied().reduce(Span::hull);
        NodeSurvey {
            pricer,
            gpu_types,
            is_snapshot: cost_model.is_snapshot(),
            observed_with_gpus: cost_model.observed_span().unwrap_or(Span::ALWAYS),
            observed: observed.unwrap_or(Span::ALWAYS),
            groups: BTreeMap::new(),
            machines: HashSet::default(),
        }
    }

    fn add(&mut self, node: &PricedNode) {
        let &PricedNode { machine, size, curve, .. } = node;
        let observed = if size.has_gpus() { self.observed_with_gpus } else { self.observed };
        let Some(span) = node.span.overlap(observed) else { return };
        // The moment whose price is shown.
        let at = if self.is_snapshot { span.start } else { span.end - 1 };
        let selector = default_selector(node, &self.gpu_types);
        let key = GroupKey {
            node_type: machine.type_name(),
            model: machine.model_name().map(Text::from),
            gpus: size.gpus,
            priced_by: self
                .pricer
                .matching(machine)
                .price_row(size.gpus, at)
                .map(|row| row.selector.clone()),
            default_selector: selector.clone(),
        };
        let group = self.groups.entry(key).or_insert_with(|| NodeGroup {
            machine: machine.clone(),
            size,
            at,
            price: curve.step_at(at).clone(),
            nodes: BTreeSet::new(),
            gpu_figures: CostFigures::default(),
            default_selector: selector,
        });
        if at > group.at {
            group.machine = machine.clone();
            group.size = size;
            group.at = at;
            group.price = curve.step_at(at).clone();
        }
        group.nodes.insert((machine.cluster.clone(), machine.node.clone()));
        if let Some(meter) = curve.meter(CostCategory::Gpu) {
            group.gpu_figures += meter.read(size.gpus, span);
        }
        self.machines.insert((machine.clone(), size.gpus));
    }
}

/// The nodes that a new price for this one should apply to: those of its instance type, else of
/// its GPU model, else of its declared resource, else this node alone.
///
/// Some installers give all nodes one instance type, such as `k3s`. A node without GPUs is thus
/// not selected by one of `gpu_types`, or its price would replace that of the GPU nodes.
fn default_selector(node: &PricedNode, gpu_types: &BTreeSet<&Text>) -> PriceSelector {
    let machine = node.machine;
    let same_market = PriceSelector {
        capacity_type: Some(machine.capacity_type),
        region: machine.region.clone(),
        ..PriceSelector::default()
    };
    if let Some(instance_type) = &machine.instance_type
        && (node.size.has_gpus() || !gpu_types.contains(instance_type))
    {
        return PriceSelector { instance_type: Some(instance_type.clone()), ..same_market };
    }
    if let Some(model) = machine.model_name()
        && gpu::check_unambiguous(model).is_ok()
    {
        return PriceSelector { gpu_model: Some(model.into()), ..same_market };
    }
    if let Some(resource) = node.declared_resource {
        return PriceSelector { resource: Some(resource.clone()), ..PriceSelector::default() };
    }
    PriceSelector {
        node: Some(machine.node.clone()),
        cluster: Some(machine.cluster.clone()),
        ..PriceSelector::default()
    }
}

impl NodeGroup {
    /// The most important is listed first.
    fn importance(&self) -> impl Ord + use<> {
        let CostFigures { unpriced_time, cost, .. } = self.gpu_figures;
        let has_gpus = self.size.has_gpus();
        let without_gpus = (!has_gpus).then_some((self.price.quote.is_err(), self.nodes.len()));
        (has_gpus, unpriced_time, cost, without_gpus)
    }

    fn describe(&self, pricer: &Pricer, currency: &str, money: &MoneyFormat) -> NodeTypePrice {
        let machine = &self.machine;
        let matching = pricer.matching(machine);
        let has_gpus = self.size.has_gpus();
        let mut hourly = None;
        let mut suggested = None;
        let mut borrowed_from = None;
        match &self.price.quote {
            Ok(quote) => {
                let per_gpu = money.scale.hourly(quote.rates[CostCategory::Gpu as usize]);
                let per_gpu = if has_gpus { money.brief_rate(per_gpu) } else { "–".into() };
                hourly = Some([money.brief_rate(quote.node_hourly), per_gpu]);
                suggested = Some((quote.node_hourly, currency));
            }
            Err(DataProblem::NoPrice { .. }) => {
                let gpus = self.size.gpus;
                if let Some((region, list)) = matching.nearest_region_price(gpus) {
                    suggested = Some((list.usd_hourly, USD));
                    borrowed_from =
                        Some(format!("{} list price in {region} ({})", list.cloud, list.dated));
                }
            }
            Err(_) => {}
        }

        let mut form = self.row_to_edit(&matching);
        form.remove(&PriceColumn::Gpus);
        let mut price_columns = PriceColumn::PRICES.iter().chain(&PriceColumn::UNIT_RATES);
        let has_price = price_columns.any(|column| form.contains_key(column));
        if !has_price && let Some((price, currency)) = suggested {
            form.insert(PriceColumn::NodeHourly, price.round_dp(6).normalize().to_string());
            form.insert(PriceColumn::Currency, currency.into());
        }
        let (origin, source) = self.explain_price();
        NodeTypePrice {
            instance_type: machine.instance_type.clone(),
            region: machine.region.clone(),
            capacity_type: machine.capacity_type,
            hardware: machine.hardware_label(self.size),
            has_gpus,
            nodes: self.nodes.len(),
            hourly,
            origin,
            source,
            unpriced_gpu_hours: money
                .amount(money.round(self.gpu_figures), false)
                .unpriced_gpu_hours,
            form,
            borrowed_from,
        }
    }

    /// The cells of the row in force, or else the selector of a new one. That is no stronger than
    /// the rows there are, or it would override their dates and every file that is loaded later.
    fn row_to_edit(&self, matching: &MatchingPriceRows) -> BTreeMap<PriceColumn, String> {
        let gpus = self.size.gpus;
        if let Some(in_force) = matching.price_row(gpus, self.at).filter(|row| self.is_own_row(row))
        {
            return in_force.cells();
        }
        let selector = match matching.price_rows(gpus).filter(|row| self.is_own_row(row)).last() {
            Some(weakest) => weakest.selector.clone(),
            None => self.default_selector.clone(),
        };
        selector.cells().map(|(column, value)| (column, value.into())).collect()
    }

    /// A row for all nodes, or a discount on no price, is not this type's own: an amount that was
    /// saved there would price other nodes too.
    fn is_own_row(&self, row: &PriceRow) -> bool {
        let PriceSelector { gpu_model, resource, .. } = &row.selector;
        let names_hardware =
            row.selector.names_nodes() || gpu_model.is_some() || resource.is_some();
        let is_discount = matches!(row.price, Some(Price::DiscountPercent(_)));
        names_hardware && (self.price.quote.is_ok() || !is_discount)
    }

    /// Where the price is from: in brief, and in full.
    fn explain_price(&self) -> (String, String) {
        match &self.price.quote {
            Ok(quote) => (quote.origin.to_string(), quote.explanation.to_string()),
            Err(DataProblem::NoExchangeRate { currency }) => (
                "No exchange rate".into(),
                format!("Its price is in USD, and there is no rate to {currency}"),
            ),
            Err(DataProblem::BillTooLarge) => {
                ("No price".into(), "All nodes together cost more than can be counted".into())
            }
            Err(_) if !self.size.has_gpus() => (
                "No price".into(),
                "Nodes without accelerators have no list price, and are left out without one"
                    .into(),
            ),
            Err(_) => {
                ("No price".into(), "No list price is built in for this type and region".into())
            }
        }
    }
}

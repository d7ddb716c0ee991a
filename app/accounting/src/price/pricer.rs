//! Finds the price rows that match a node, and from them its price and GPU count at any time.

use std::cmp::Reverse;

use foldhash::HashMap;
use rust_decimal::Decimal;
use slicebook_model::accelerator;
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::text::Text;
use slicebook_model::time::{MONTH_HOURS, Timestamp, Zone};
use slicebook_model::units::{CurrencyScale, Share};

use super::capacity_type::{CapacityType, SpotLabel};
use super::exchange_rate::USD;
use super::list::ListPrice;
use super::machine::NodeDescription;
use super::quote::PriceQuote;
use super::row::{Price, PriceRow};
use super::settings::PriceSettings;
use super::split::{NodeSize, PriceSplit};
use crate::note::DataProblem;

/// The clouds' home regions, which have the freshest list prices.
const HOME_REGIONS: [&str; 3] = ["us-east-1", "eastus", "us-central1"];

/// The user's price rows, indexed for matching them to nodes.
pub struct Pricer<'a> {
    prices: &'a PriceSettings,
    /// By the node or instance type that they name, in lower case. `None` for those with neither.
    rows_by_name: HashMap<Option<Text>, Vec<IndexedRow<'a>>>,
}

struct IndexedRow<'a> {
    /// In [`PriceSettings::rows`].
    index: usize,
    row: &'a PriceRow,
    /// The known models that its `gpu_model` covers.
    models: Vec<&'static AcceleratorModel>,
}

/// The price rows that match one node, the most specific first.
pub struct MatchingPriceRows<'a> {
    prices: &'a PriceSettings,
    machine: &'a NodeDescription,
    rows: Vec<&'a IndexedRow<'a>>,
}

/// An hour of a whole node, before it is converted and divided among the cost categories.
struct NodePrice<'a> {
    hourly: Decimal,
    currency: &'a str,
    split: PriceSplit,
    origin: String,
    explanation: String,
}

impl<'a> Pricer<'a> {
    pub fn new(prices: &'a PriceSettings) -> Self {
        let mut rows_by_name: HashMap<_, Vec<_>> = HashMap::default();
        for (index, row) in prices.rows().iter().enumerate() {
            let name = row.selector.node.as_ref().or(row.selector.instance_type.as_ref());
            let indexed = IndexedRow { index, row, models: row.selector.models() };
            rows_by_name.entry(name.map(Text::to_ascii_lowercase)).or_default().push(indexed);
        }
        Self { prices, rows_by_name }
    }

    pub fn spot_labels(&self) -> &[SpotLabel] {
        self.prices.spot_labels()
    }

    pub fn matching<'b>(&'b self, machine: &'b NodeDescription) -> MatchingPriceRows<'b> {
        let mut names = vec![
            None,
            Some(machine.node.to_ascii_lowercase()),
            machine.instance_type.as_ref().map(Text::to_ascii_lowercase),
        ];
        names.sort();
        names.dedup();
        let mut rows: Vec<&IndexedRow> = names
            .iter()
            .filter_map(|name| self.rows_by_name.get(name))
            .flatten()
            .filter(|indexed| indexed.row.selector.matches(machine, &indexed.models))
            .collect();
        // Of `h100 80gb` and `h100 pcie`, the one that covers fewer models is the more specific.
        rows.sort_by_key(|IndexedRow { row, models, .. }| {
            (Reverse(row.selector.weight()), models.len(), Reverse(row.from))
        });
        MatchingPriceRows { prices: self.prices, machine, rows }
    }
}

impl<'a> MatchingPriceRows<'a> {
    /// Their indexes in [`PriceSettings::rows`].
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.rows.iter().map(|indexed| indexed.index)
    }

    fn iter(&self) -> impl Iterator<Item = &'a PriceRow> {
        self.rows.iter().map(|indexed| indexed.row)
    }

    fn in_force(&self, time: Timestamp) -> impl Iterator<Item = &'a PriceRow> {
        self.iter().filter(move |row| row.is_in_force(time))
    }

    /// The row that prices the node at `time`.
    pub fn price_row(&self, time: Timestamp) -> Option<&'a PriceRow> {
        self.price_rows().find(|row| row.is_in_force(time))
    }

    /// Those that set a price at any time, the most specific first.
    pub fn price_rows(&self) -> impl Iterator<Item = &'a PriceRow> {
        self.iter().filter(|row| row.price.is_some())
    }

    /// The number of GPUs that a row states.
    pub fn gpus(&self, time: Timestamp) -> Option<Share> {
        let gpus =
            self.in_force(time).filter(|row| !row.is_dismissal()).find_map(|row| row.gpus)?;
        Some(Share::ONE.times(gpus))
    }

    /// The resource or driver that a row declares to be the node's accelerator. One that the
    /// accelerator table lacks comes first, since it counts only through the row.
    pub fn resource(&self, time: Timestamp) -> Option<Text> {
        self.in_force(time)
            .filter(|row| !row.is_dismissal())
            .filter_map(|row| self.resource_of(row))
            .filter(|name| !self.dismisses(name, time))
            .min_by_key(|name| is_known_accelerator(name))
            .cloned()
    }

    /// Whether the most specific row that names a resource says that it is no accelerator.
    pub(crate) fn dismisses(&self, resource: &Text, time: Timestamp) -> bool {
        let row = self.in_force(time).find(|row| self.resource_of(row) == Some(resource));
        row.is_some_and(PriceRow::is_dismissal)
    }

    /// The resource that a row names, as the node spells it.
    fn resource_of(&self, row: &PriceRow) -> Option<&'a Text> {
        self.machine.resource(row.selector.resource.as_ref()?)
    }

    /// The times at which [`Self::gpus`], [`Self::resource`] and [`Self::dismisses`] can change.
    pub(crate) fn gpu_count_changes(&self) -> impl Iterator<Item = Timestamp> {
        self.iter().filter(|row| row.affects_gpu_count()).filter_map(|row| row.from)
    }

    /// The times at which [`Self::quote`] can change.
    pub(crate) fn price_changes(&self) -> impl Iterator<Item = Timestamp> {
        let of_rates = self.prices.exchange_rates().iter().filter_map(|rate| rate.from);
        self.iter().filter_map(|row| row.from).chain(of_rates)
    }

    /// The node's price by the user's rows, or else its list price.
    pub fn quote(&self, size: NodeSize, time: Timestamp) -> Result<PriceQuote, DataProblem> {
        let row = self.price_row(time);
        let price = match row {
            Some(row) => self.price_by_row(row, size.gpus),
            None => self.price_by_list(size.gpus),
        };
        let price = price.ok_or_else(|| self.no_price())?;
        let mut quote = self.convert_and_split(price, size, time)?;
        quote.spot_at_any_price = self.machine.capacity_type == CapacityType::Spot
            && row.is_some_and(|row| row.selector.capacity_type.is_none());
        Ok(quote)
    }

    /// The node's price where a cloud bill says what an hour of it cost.
    pub(crate) fn quote_from_bill(
        &self,
        hourly: Decimal,
        currency: &str,
        size: NodeSize,
        time: Timestamp,
    ) -> Result<PriceQuote, DataProblem> {
        let price = NodePrice {
            hourly,
            currency,
            split: self.prices.split(),
            origin: "Your bill".into(),
            explanation: "The amortised cost of its instance's hours in your bill".into(),
        };
        Ok(PriceQuote { is_billed: true, ..self.convert_and_split(price, size, time)? })
    }

    fn price_by_list(&self, gpus: Share) -> Option<NodePrice<'a>> {
        let list = self.list_price(gpus)?;
        Some(NodePrice {
            hourly: list.usd_hourly,
            currency: USD,
            split: self.prices.split(),
            origin: format!("{} list price", list.cloud),
            explanation: describe_list_price(&list),
        })
    }

    /// `None` for a discount on a node that has no list price.
    fn price_by_row(&self, row: &'a PriceRow, gpus: Share) -> Option<NodePrice<'a>> {
        let currency = row.currency.as_deref().unwrap_or(USD);
        let mut split = self.prices.split();
        let (amount, hourly, per) = match row.price? {
            Price::NodeHourly(amount) => (amount, amount, "an hour"),
            Price::NodeMonthly(amount) => {
                (amount, amount / Decimal::from(MONTH_HOURS), "a month ÷ 730 hours")
            }
            Price::GpuHourly(amount) => {
                split = PriceSplit::ALL_GPU;
                (amount, amount * gpus.to_decimal(), "a GPU-hour")
            }
            Price::DiscountPercent(percent) => {
                let list = self.list_price(gpus)?;
                let list_text = describe_list_price(&list);
                return Some(NodePrice {
                    hourly: list.usd_hourly * (Decimal::ONE - percent / Decimal::ONE_HUNDRED),
                    currency,
                    split,
                    origin: format!("{percent}% off {} list", list.cloud),
                    explanation: format!("{}: {percent}% off the {list_text}", describe_row(row)),
                });
            }
        };
        let explanation = format!("{}: {amount} {currency} {per}", describe_row(row));
        Some(NodePrice { hourly, currency, split, origin: "Your price".into(), explanation })
    }

    fn no_price(&self) -> DataProblem {
        DataProblem::NoPrice { node_type: self.machine.type_name() }
    }

    /// Converts a price to the reporting currency, and divides it among the cost categories.
    fn convert_and_split(
        &self,
        price: NodePrice,
        size: NodeSize,
        time: Timestamp,
    ) -> Result<PriceQuote, DataProblem> {
        let currency = self.prices.currency();
        let Some(exchange_rate) = self.prices.exchange_rate(price.currency, time) else {
            return Err(DataProblem::NoExchangeRate { currency: currency.into() });
        };
        let node_hourly = price.hourly * exchange_rate;
        let fractions = price.split.fractions(size);
        let mut explanation = price.explanation;
        if price.currency != currency {
            explanation += &format!(", at {exchange_rate} {currency} to the dollar");
        }
        if price.split != PriceSplit::ALL_GPU {
            let [gpu_fraction, ..] = fractions;
            let percent = (gpu_fraction * Decimal::ONE_HUNDRED).round_dp(2).normalize();
            let noun = if size.gpus == Share::ONE { "GPU" } else { "GPUs" };
            explanation += &format!("; {percent}% of it is for its {} {noun}", size.gpus);
        }
        let [gpus, cpu, ram] = fractions.map(|fraction| node_hourly * fraction);
        let rate = |hourly| CurrencyScale::of(currency).rate(hourly).ok_or_else(|| self.no_price());
        Ok(PriceQuote {
            node_hourly,
            rates: [rate(gpus / size.gpus.to_decimal())?, rate(cpu)?, rate(ram)?],
            origin: price.origin.into(),
            explanation: explanation.into(),
            spot_at_any_price: false,
            is_billed: false,
        })
    }

    /// The node's hourly list price, in the reporting currency.
    pub(crate) fn list_hourly(&self, gpus: Share, time: Timestamp) -> Option<Decimal> {
        Some(self.list_price(gpus)?.usd_hourly * self.prices.exchange_rate(USD, time)?)
    }

    fn list_price(&self, gpus: Share) -> Option<ListPrice> {
        self.list_price_in(self.machine.region.as_deref()?, gpus)
    }

    fn list_price_in(&self, region: &str, gpus: Share) -> Option<ListPrice> {
        let instance_type = self.machine.listed_instance_type()?;
        instance_type.price(region, self.machine.capacity_type, self.machine.known_model(), gpus)
    }

    /// The region whose name is most like the node's and that has a list price for its type, and
    /// that price.
    pub fn nearest_region_price(&self, gpus: Share) -> Option<(&'static str, ListPrice)> {
        let node_region = self.machine.region.as_deref().unwrap_or_default();
        self.machine
            .listed_instance_type()?
            .regions()
            .filter_map(|region| Some((region, self.list_price_in(region, gpus)?)))
            .max_by_key(|(region, _)| suitability(region, node_region))
    }
}

fn is_known_accelerator(name: &str) -> bool {
    accelerator::resource(name).rule().is_some() || accelerator::driver(name).rule().is_some()
}

/// How well the prices of `region` stand in for those of `wanted`. Government regions cost more.
fn suitability(region: &str, wanted: &str) -> impl Ord + use<> {
    let common_prefix = region.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
    let is_same_continent = common_prefix >= 2;
    (!region.contains("gov"), is_same_continent, HOME_REGIONS.contains(&region), common_prefix)
}

fn describe_list_price(list: &ListPrice) -> String {
    let ListPrice { cloud, dated, publisher, .. } = list;
    let hourly = list.usd_hourly.normalize();
    format!("{cloud} list price of {hourly} USD an hour ({dated}, from {publisher})")
}

fn describe_row(row: &PriceRow) -> String {
    let nodes = row.selector.describe();
    match row.from {
        Some(from) => format!("Your row for {nodes} from {}", Zone::UTC.format_shortest(from)),
        None => format!("Your row for {nodes}"),
    }
}

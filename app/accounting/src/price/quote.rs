//! Finds the price and the card count in force for a node at a time.

use std::sync::Arc;

use foldhash::HashMap;
use rust_decimal::Decimal;

use super::list::ListPrice;
use super::{
    CapacityType, NodeDescription, NodeSize, Price, PriceRow, PriceSettings, PriceSplit, SpotLabel,
    USD,
};
use crate::note::DataProblem;
use slicebook_model::accelerator;
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::text::Text;
use slicebook_model::time::{MONTH_HOURS, Timestamp, Zone};
use slicebook_model::units::{CurrencyScale, HourlyRate, Share};

/// A node's price, in the books' currency.
#[derive(Clone, Debug, PartialEq)]
pub struct PriceQuote {
    pub node_hourly: Decimal,
    /// For one card, for all its CPU, and for all its RAM.
    pub rates: [HourlyRate; 3],
    /// "Your price", "AWS list price" and the like.
    pub origin: Arc<str>,
    /// Where the price comes from and how the GPU rate follows, for people to check.
    pub explanation: Arc<str>,
    /// A spot node priced by a row that may have been meant for on-demand ones.
    pub spot_at_any_price: bool,
    /// It is from the cloud's bill.
    pub is_billed: bool,
}

struct Rule<'a> {
    index: usize,
    row: &'a PriceRow,
    models: Vec<&'static AcceleratorModel>,
}

/// The user's rows, indexed by the node or instance type that they name.
pub struct Pricer<'a> {
    prices: &'a PriceSettings,
    by_name: HashMap<Option<String>, Vec<Rule<'a>>>,
}

/// The rows that match one node, strongest first.
pub struct MatchingPriceRows<'a> {
    prices: &'a PriceSettings,
    machine: &'a NodeDescription,
    rules: Vec<&'a Rule<'a>>,
}

impl<'a> Pricer<'a> {
    pub fn new(prices: &'a PriceSettings) -> Self {
        let mut by_name: HashMap<_, Vec<_>> = HashMap::default();
        for (index, row) in prices.rows().iter().enumerate() {
            let name = row.selector.node.as_ref().or(row.selector.instance_type.as_ref());
            by_name
                .entry(name.map(|name| name.to_ascii_lowercase().into()))
                .or_default()
                .push(Rule { index, row, models: row.selector.models() });
        }
        Self { prices, by_name }
    }

    pub fn spot_labels(&self) -> &[SpotLabel] {
        self.prices.spot_labels()
    }

    pub fn matching<'b>(&'b self, machine: &'b NodeDescription) -> MatchingPriceRows<'b> {
        let mut names: Vec<Option<String>> =
            [None, Some(&machine.node), machine.instance_type.as_ref()]
                .map(|name| name.map(|name| name.to_ascii_lowercase().into()))
                .into();
        names.sort();
        names.dedup();
        let mut rules: Vec<&Rule> =
            names.iter().filter_map(|name| self.by_name.get(name)).flatten().collect();
        rules.retain(|rule| rule.row.selector.matches(machine, &rule.models));
        // Between `h100 80gb` and `h100 pcie`, the words that cover fewer models are the more specific.
        rules.sort_by_key(|rule| {
            (
                std::cmp::Reverse(rule.row.selector.weight()),
                rule.models.len(),
                std::cmp::Reverse(rule.row.from),
            )
        });
        MatchingPriceRows { prices: self.prices, machine, rules }
    }
}

impl<'a> MatchingPriceRows<'a> {
    /// Their places in [`Prices::rows`].
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.rules.iter().map(|rule| rule.index)
    }

    fn in_force(&self, time: Timestamp) -> impl Iterator<Item = &PriceRow> {
        self.rules.iter().map(|rule| rule.row).filter(move |row| row.from <= Some(time))
    }

    /// The row that prices the node at `time`.
    pub fn price_row(&self, time: Timestamp) -> Option<&'a PriceRow> {
        self.price_rows().find(|row| row.from <= Some(time))
    }

    /// Those that set a price at any time, strongest first.
    pub fn price_rows(&self) -> impl Iterator<Item = &'a PriceRow> {
        self.rules.iter().map(|rule| rule.row).filter(|row| row.price.is_some())
    }

    fn counting(&self, time: Timestamp) -> impl Iterator<Item = &PriceRow> {
        self.in_force(time).filter(|row| !row.is_dismissal())
    }

    pub fn gpus(&self, time: Timestamp) -> Option<Share> {
        self.counting(time).find_map(|row| row.gpus).map(|gpus| Share::ONE.times(gpus))
    }

    /// The resource or driver that a row makes its accelerator. One that the table lacks comes first, since it needs the row.
    pub fn resource(&self, time: Timestamp) -> Option<Text> {
        let named = self
            .counting(time)
            .filter_map(|row| self.machine.resource(row.selector.resource.as_ref()?));
        let is_known = |name: &str| {
            accelerator::resource(name).rule().is_some()
                || accelerator::driver(name).rule().is_some()
        };
        named.filter(|name| !self.dismisses(name, time)).min_by_key(|name| is_known(name)).cloned()
    }

    /// Whether the strongest row that names a resource says that it is no accelerator.
    pub fn dismisses(&self, resource: &Text, time: Timestamp) -> bool {
        let names_it = |row: &&PriceRow| {
            row.selector
                .resource
                .as_ref()
                .is_some_and(|typed| self.machine.resource(typed) == Some(resource))
        };
        self.in_force(time).find(names_it).is_some_and(PriceRow::is_dismissal)
    }

    /// The times at which the three above can change.
    pub fn gpu_count_changes(&self) -> impl Iterator<Item = Timestamp> {
        self.rules
            .iter()
            .filter(|rule| rule.row.affects_gpu_count())
            .filter_map(|rule| rule.row.from)
    }

    /// The times at which [`MatchingPriceRows::quote`] can change.
    pub fn price_changes(&self) -> impl Iterator<Item = Timestamp> {
        self.rules
            .iter()
            .filter_map(|rule| rule.row.from)
            .chain(self.prices.exchange_rates().iter().filter_map(|rate| rate.from))
    }

    pub fn quote(&self, size: NodeSize, time: Timestamp) -> Result<PriceQuote, DataProblem> {
        let cards = size.gpus;
        let no_price = || self.no_price();
        let row = self.price_row(time);
        let listed = || self.list_price(self.machine.region.as_deref()?, cards);
        let (amount, origin, source) = match row.and_then(|row| Some((row, row.price?))) {
            None => listed()
                .map(|list| {
                    (list.usd_hourly, format!("{} list price", list.cloud), describe_list(&list))
                })
                .ok_or_else(no_price)?,
            Some((row, Price::DiscountPercent(percent))) => {
                let list = listed().ok_or_else(no_price)?;
                let source =
                    format!("{}: {percent}% off the {}", describe_row(row), describe_list(&list));
                (
                    list.usd_hourly * (Decimal::ONE - percent / Decimal::ONE_HUNDRED),
                    format!("{percent}% off {} list", list.cloud),
                    source,
                )
            }
            Some((row, price)) => {
                let (amount, per) = match price {
                    Price::NodeMonthly(amount) => {
                        (amount / Decimal::from(MONTH_HOURS), "a month ÷ 730 hours")
                    }
                    Price::GpuHourly(amount) => (amount * cards.to_decimal(), "a GPU-hour"),
                    other => (other.cell().1, "an hour"),
                };
                let currency = row.currency.as_deref().unwrap_or(USD);
                (
                    amount,
                    "Your price".into(),
                    format!("{}: {} {currency} {per}", describe_row(row), price.cell().1),
                )
            }
        };
        let is_all_gpu = matches!(row.and_then(|row| row.price), Some(Price::GpuHourly(_)));
        let split = if is_all_gpu { PriceSplit::ALL_GPU } else { self.prices.split() };
        let currency = row.and_then(|row| row.currency.as_deref()).unwrap_or(USD);
        Ok(PriceQuote {
            spot_at_any_price: self.machine.capacity_type == CapacityType::Spot
                && row.is_some_and(|row| row.selector.capacity_type.is_none()),
            ..self.divided((amount, currency), split, size, time, [origin, source])?
        })
    }

    pub fn quote_from_bill(
        &self,
        hourly: (Decimal, &str),
        size: NodeSize,
        time: Timestamp,
    ) -> Result<PriceQuote, DataProblem> {
        let words = ["Your bill", "The amortised cost of its instance's hours in your bill"]
            .map(String::from);
        Ok(PriceQuote {
            is_billed: true,
            ..self.divided(hourly, self.prices.split(), size, time, words)?
        })
    }

    fn no_price(&self) -> DataProblem {
        DataProblem::NoPrice { node_type: self.machine.type_name() }
    }

    /// An hour of the node in the books' currency, and in its categories.
    fn divided(
        &self,
        (amount, currency): (Decimal, &str),
        split: PriceSplit,
        size: NodeSize,
        time: Timestamp,
        [origin, mut source]: [String; 2],
    ) -> Result<PriceQuote, DataProblem> {
        let cost_model = self.prices.currency();
        let exchange = self
            .prices
            .exchange_rate(currency, time)
            .ok_or_else(|| DataProblem::NoExchangeRate { currency: cost_model.into() })?;
        if currency != cost_model {
            source += &format!(", at {exchange} {cost_model} to the dollar");
        }
        let node_hourly = amount * exchange;
        let parts = split.parts(size);
        let cards = size.gpus;
        if split != PriceSplit::ALL_GPU {
            let percent = (parts[0] * Decimal::ONE_HUNDRED).round_dp(2).normalize();
            source += &format!(
                "; {percent}% of it is GPU, over {cards} {}",
                if cards == Share::ONE { "card" } else { "cards" }
            );
        }
        let [gpu, cpu, ram] = parts.map(|part| node_hourly * part);
        let rate =
            |hourly| CurrencyScale::of(cost_model).rate(hourly).ok_or_else(|| self.no_price());
        Ok(PriceQuote {
            node_hourly,
            rates: [rate(gpu / cards.to_decimal())?, rate(cpu)?, rate(ram)?],
            origin: origin.into(),
            explanation: source.into(),
            spot_at_any_price: false,
            is_billed: false,
        })
    }

    /// In the books' currency.
    pub fn list_hourly(&self, cards: Share, time: Timestamp) -> Option<Decimal> {
        Some(
            self.list_price(self.machine.region.as_deref()?, cards)?.usd_hourly
                * self.prices.exchange_rate(USD, time)?,
        )
    }

    fn list_price(&self, region: &str, cards: Share) -> Option<ListPrice> {
        self.machine.listed_instance_type()?.price(
            region,
            self.machine.capacity_type,
            self.machine.known_model(),
            cards,
        )
    }

    /// The same type's list price in the region whose name is most like the node's.
    pub fn nearest_region_price(&self, cards: Share) -> Option<(&'static str, ListPrice)> {
        let own = self.machine.region.as_deref().unwrap_or_default();
        let likeness =
            |region: &str| region.bytes().zip(own.bytes()).take_while(|(a, b)| a == b).count();
        // Government regions cost more, and the clouds' home regions have the freshest prices.
        let rank = |region: &'static str| {
            (
                !region.contains("gov"),
                likeness(region).min(3) / 2,
                ["us-east-1", "eastus", "us-central1"].contains(&region),
                likeness(region),
            )
        };
        let priced = self
            .machine
            .listed_instance_type()?
            .regions()
            .filter_map(|region| Some((region, self.list_price(region, cards)?)));
        priced.max_by_key(|(region, _)| rank(region))
    }
}

fn describe_list(list: &ListPrice) -> String {
    format!(
        "{} list price of {} USD an hour ({}, from {})",
        list.cloud,
        list.usd_hourly.normalize(),
        list.dated,
        list.publisher
    )
}

fn describe_row(row: &PriceRow) -> String {
    let nodes = row.selector.describe();
    let from = row
        .from
        .map(|from| format!(" from {}", Zone::UTC.format_shortest(from)))
        .unwrap_or_default();
    format!("Your row for {nodes}{from}")
}

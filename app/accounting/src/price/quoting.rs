//! Works out a node's price at one time: from its price row, its bill or the list.

use rust_decimal::Decimal;
use slicebook_model::time::{MONTH_HOURS, Timestamp, Zone};
use slicebook_model::units::{CurrencyScale, Share};

use super::capacity_type::CapacityType;
use super::exchange_rate::USD;
use super::list::ListPrice;
use super::matching::MatchingPriceRows;
use super::quote::PriceQuote;
use super::row::{Price, PriceRow};
use super::split::NodeSize;
use crate::note::DataProblem;

/// The clouds' home regions, which have the freshest list prices.
const HOME_REGIONS: [&str; 3] = ["us-east-1", "eastus", "us-central1"];

/// An hour of a node, before it is converted to the reporting currency.
struct NodePrice<'a> {
    hourly: HourlyAmounts,
    currency: &'a str,
    origin: String,
    explanation: String,
}

/// How far a price is divided among the cost categories.
enum HourlyAmounts {
    /// The split is still to divide it.
    WholeNode(Decimal),
    /// For all the node's GPUs, CPU and RAM.
    ByCategory([Decimal; 3]),
}

impl<'a> MatchingPriceRows<'a> {
    /// The node's price by the user's rows, or else its list price.
    pub fn quote(&self, size: NodeSize, time: Timestamp) -> Result<PriceQuote, DataProblem> {
        let row = self.price_row(size.gpus, time);
        let price = match row {
            Some(row) => self.price_by_row(row, size),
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
            hourly: HourlyAmounts::WholeNode(hourly),
            currency,
            origin: "Your bill".into(),
            explanation: "The amortised cost of its instance's hours in your bill".into(),
        };
        Ok(PriceQuote { is_billed: true, ..self.convert_and_split(price, size, time)? })
    }

    fn price_by_list(&self, gpus: Share) -> Option<NodePrice<'a>> {
        let list = self.list_price(gpus)?;
        Some(NodePrice {
            hourly: HourlyAmounts::WholeNode(list.usd_hourly),
            currency: USD,
            origin: format!("{} list price", list.cloud),
            explanation: describe_list_price(&list),
        })
    }

    /// `None` for a discount on a node that has no list price.
    fn price_by_row(&self, row: &'a PriceRow, size: NodeSize) -> Option<NodePrice<'a>> {
        let currency = row.currency.as_deref().unwrap_or(USD);
        let price = row.price.filter(|_| size.has_gpus() || row.has_named_node_price());
        let [cpu, ram] = row.unit_rates.unwrap_or_default().hourly(size);
        let (hourly, terms) = match price {
            Some(Price::NodeHourly(amount)) => {
                (HourlyAmounts::WholeNode(amount), format!("{amount} {currency} an hour"))
            }
            Some(Price::NodeMonthly(amount)) => {
                let hourly = HourlyAmounts::WholeNode(amount / Decimal::from(MONTH_HOURS));
                (hourly, format!("{amount} {currency} a month ÷ 730 hours"))
            }
            Some(Price::GpuHourly(amount)) => {
                let mut terms = format!("{amount} {currency} a GPU-hour");
                if let Some(rates) = row.unit_rates {
                    terms += &format!(", plus {}", rates.describe(currency));
                }
                (HourlyAmounts::ByCategory([amount * size.gpus.to_decimal(), cpu, ram]), terms)
            }
            Some(Price::DiscountPercent(percent)) => {
                return self.discounted_list_price(row, percent, size.gpus);
            }
            None => {
                let terms = row.unit_rates?.describe(currency);
                (HourlyAmounts::ByCategory([Decimal::ZERO, cpu, ram]), terms)
            }
        };
        let explanation = format!("{}: {terms}", describe_row(row));
        Some(NodePrice { hourly, currency, origin: "Your price".into(), explanation })
    }

    fn discounted_list_price(
        &self,
        row: &PriceRow,
        percent: Decimal,
        gpus: Share,
    ) -> Option<NodePrice<'a>> {
        let list = self.list_price(gpus)?;
        let list_text = describe_list_price(&list);
        let hourly = list.usd_hourly * (Decimal::ONE - percent / Decimal::ONE_HUNDRED);
        Some(NodePrice {
            hourly: HourlyAmounts::WholeNode(hourly),
            currency: USD,
            origin: format!("{percent}% off {} list", list.cloud),
            explanation: format!("{}: {percent}% off the {list_text}", describe_row(row)),
        })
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
        let mut explanation = price.explanation;
        if price.currency != currency {
            explanation += &format!(", at {exchange_rate} {currency} to the dollar");
        }
        let (node_hourly, [gpus, cpu, ram]) = match price.hourly {
            HourlyAmounts::WholeNode(hourly) => {
                let node_hourly = hourly * exchange_rate;
                let fractions = self.prices.split().fractions(size);
                explanation += &format!("; {}", describe_split(fractions, size));
                (node_hourly, fractions.map(|fraction| node_hourly * fraction))
            }
            HourlyAmounts::ByCategory(amounts) => {
                let amounts = amounts.map(|amount| amount * exchange_rate);
                (amounts.iter().sum(), amounts)
            }
        };
        let per_gpu = gpus.checked_div(size.gpus.to_decimal()).unwrap_or_default();
        let rate = |hourly| CurrencyScale::of(currency).rate(hourly).ok_or_else(|| self.no_price());
        Ok(PriceQuote {
            node_hourly,
            rates: [rate(per_gpu)?, rate(cpu)?, rate(ram)?],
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
        // A listed type whose accelerator a row dismisses is not what the list prices.
        if gpus == Share::ZERO {
            return None;
        }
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

/// `fractions` are those of GPUs, CPU and RAM.
fn describe_split(fractions: [Decimal; 3], size: NodeSize) -> String {
    let [gpu, cpu, ram] =
        fractions.map(|fraction| (fraction * Decimal::ONE_HUNDRED).round_dp(2).normalize());
    match size.gpus {
        Share::ZERO => format!("{cpu}% of it is for its CPU and {ram}% for its RAM"),
        Share::ONE => format!("{gpu}% of it is for its 1 GPU"),
        gpus => format!("{gpu}% of it is for its {gpus} GPUs"),
    }
}

fn describe_row(row: &PriceRow) -> String {
    let mut description = format!("Your row for {}", row.selector.describe());
    if let Some(from) = row.from {
        description += &format!(" from {}", Zone::UTC.format_shortest(from));
    }
    if let Some(to) = row.to {
        description += &format!(" until {}", Zone::UTC.format_shortest(to));
    }
    description
}

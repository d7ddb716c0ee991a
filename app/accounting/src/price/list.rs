//! The built-in table of cloud instance types and their dated list prices.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rust_decimal::Decimal;
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::units::Share;

use super::capacity_type::CapacityType;

/// A cloud's instance type, with its list price in each region.
pub struct InstanceType {
    cloud: &'static str,
    /// Its model and number of GPUs. `None` if GPUs are attached to it and priced separately.
    pub gpus: Option<(&'static AcceleratorModel, Share)>,
    /// Each is `region on-demand spot`, and is parsed only when asked for.
    regions: Vec<&'static str>,
}

/// A cloud's published price for an hour of one node.
pub struct ListPrice {
    pub usd_hourly: Decimal,
    pub cloud: &'static str,
    /// When it was published.
    pub dated: &'static str,
    pub publisher: &'static str,
}

struct Publication {
    dated: &'static str,
    publisher: &'static str,
}

#[derive(Default)]
struct PriceTable {
    /// By the letter that follows each price.
    publications: BTreeMap<&'static str, Publication>,
    /// By lower-case name, since AKS writes Azure's sizes in either case.
    instance_types: BTreeMap<String, InstanceType>,
    /// The price of one attached GPU, by model.
    attached_gpus: BTreeMap<&'static str, InstanceType>,
}

static TABLE: LazyLock<PriceTable> = LazyLock::new(read_table);

fn read_table() -> PriceTable {
    let mut table = PriceTable::default();
    for row in gpu::table_rows(include_str!("../../data/list-prices.csv")) {
        match *row.as_slice() {
            ["source", letter, dated, publisher] => {
                table.publications.insert(letter, Publication { dated, publisher });
            }
            [kind, cloud, name, model, count, ref regions @ ..] => {
                let known_model = gpu::models().iter().find(|known| known.name == model);
                let gpus = known_model.zip(parse_gpu_count(count));
                assert_eq!(
                    gpus.is_some(),
                    !model.is_empty(),
                    "the price table misstates {name}'s GPUs"
                );
                let entry = InstanceType { cloud, gpus, regions: regions.to_vec() };
                if kind == "card" {
                    table.attached_gpus.insert(name, entry);
                } else {
                    table.instance_types.insert(name.to_lowercase(), entry);
                }
            }
            _ => panic!("the price table has a malformed row: {row:?}"),
        }
    }
    table
}

/// From `8` or `1/6`.
fn parse_gpu_count(text: &str) -> Option<Share> {
    let (numerator, denominator) = text.split_once('/').unwrap_or((text, "1"));
    Some(Share::ONE.scale(numerator.parse().ok()?, denominator.parse().ok()?))
}

/// Looks up an instance type, ignoring case.
pub fn instance_type(name: &str) -> Option<&'static InstanceType> {
    TABLE.instance_types.get(&name.to_lowercase())
}

impl InstanceType {
    pub fn regions(&self) -> impl Iterator<Item = &'static str> {
        self.regions.iter().filter_map(|entry| entry.split(' ').next())
    }

    /// The whole node's price. `model` and `gpus` matter only where GPUs are attached.
    pub fn price(
        &self,
        region: &str,
        capacity: CapacityType,
        model: Option<&AcceleratorModel>,
        gpus: Share,
    ) -> Option<ListPrice> {
        let mut price = self.base_price(region, capacity)?;
        if self.gpus.is_none() {
            let gpu = TABLE.attached_gpus.get(model?.name)?.base_price(region, capacity)?;
            price.usd_hourly += gpu.usd_hourly * gpus.to_decimal();
        }
        Some(price)
    }

    /// The price without attached GPUs.
    fn base_price(&self, region: &str, capacity: CapacityType) -> Option<ListPrice> {
        let index = self.regions().position(|known| known.eq_ignore_ascii_case(region))?;
        let position = match capacity {
            CapacityType::OnDemand => 1,
            CapacityType::Spot => 2,
        };
        let field = self.regions[index].split(' ').nth(position)?;
        let (amount, letter) = field.split_at(field.len() - 1);
        let &Publication { dated, publisher } = TABLE.publications.get(letter)?;
        Some(ListPrice { usd_hourly: amount.parse().ok()?, cloud: self.cloud, dated, publisher })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_price_is_positive_and_has_a_source() {
        for listed in TABLE.instance_types.values().chain(TABLE.attached_gpus.values()) {
            for (entry, region) in listed.regions.iter().zip(listed.regions()) {
                for (capacity, field) in CapacityType::ALL.into_iter().zip(entry.split(' ').skip(1))
                {
                    let price = listed.base_price(region, capacity);
                    let is_positive = price.is_some_and(|price| price.usd_hourly > Decimal::ZERO);
                    assert_eq!(is_positive, field != "-", "{entry}");
                }
            }
        }
    }
}

//! The built-in table of cloud instance types and their dated list prices.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use rust_decimal::Decimal;

use super::CapacityType;
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::units::Share;

pub struct InstanceType {
    cloud: &'static str,
    /// Its cards. `None` for a machine to which cards are attached and priced separately.
    pub gpus: Option<(&'static AcceleratorModel, Share)>,
    /// `region on-demand spot`, parsed only when asked for.
    regions: Vec<&'static str>,
}

pub struct ListPrice {
    pub usd_hourly: Decimal,
    pub cloud: &'static str,
    pub dated: &'static str,
    pub publisher: &'static str,
}

#[derive(Default)]
struct Table {
    sources: BTreeMap<&'static str, (&'static str, &'static str)>,
    /// By lower-case name, since AKS writes Azure's sizes in either case.
    types: BTreeMap<String, InstanceType>,
    attached_cards: BTreeMap<&'static str, InstanceType>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for row in gpu::table_rows(include_str!("../../data/list-prices.csv")) {
        match *row.as_slice() {
            ["source", letter, dated, publisher] => {
                table.sources.insert(letter, (dated, publisher));
            }
            [kind, cloud, name, model, cards, ref regions @ ..] => {
                let (numerator, denominator) = cards.split_once('/').unwrap_or((cards, "1"));
                let count = numerator
                    .parse()
                    .ok()
                    .zip(denominator.parse().ok())
                    .map(|(n, d)| Share::ONE.scale(n, d));
                let cards = gpu::models().iter().find(|known| known.name == model).zip(count);
                assert_eq!(
                    cards.is_some(),
                    !model.is_empty(),
                    "the price table has unknown cards for {name}"
                );
                let entry = InstanceType { cloud, gpus: cards, regions: regions.to_vec() };
                if kind == "card" {
                    table.attached_cards.insert(name, entry)
                } else {
                    table.types.insert(name.to_lowercase(), entry)
                };
            }
            _ => panic!("the price table has a malformed row: {row:?}"),
        }
    }
    table
});

pub fn instance_type(name: &str) -> Option<&'static InstanceType> {
    TABLE.types.get(&name.to_lowercase())
}

impl InstanceType {
    pub fn regions(&self) -> impl Iterator<Item = &'static str> {
        self.regions.iter().filter_map(|entry| entry.split(' ').next())
    }

    /// The whole node's price. `model` and `cards` matter where cards are attached.
    pub fn price(
        &self,
        region: &str,
        capacity: CapacityType,
        model: Option<&AcceleratorModel>,
        cards: Share,
    ) -> Option<ListPrice> {
        let mut price = self.own_price(region, capacity)?;
        if self.gpus.is_none() {
            let card = TABLE.attached_cards.get(model?.name)?.own_price(region, capacity)?;
            price.usd_hourly += card.usd_hourly * cards.to_decimal();
        }
        Some(price)
    }

    fn own_price(&self, region: &str, capacity: CapacityType) -> Option<ListPrice> {
        let entry =
            self.regions[self.regions().position(|known| known.eq_ignore_ascii_case(region))?];
        let field = entry.split(' ').nth(if capacity == CapacityType::Spot { 2 } else { 1 })?;
        let (amount, letter) = field.split_at(field.len() - 1);
        let &(dated, publisher) = TABLE.sources.get(letter)?;
        Some(ListPrice { usd_hourly: amount.parse().ok()?, cloud: self.cloud, dated, publisher })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_price_is_positive_and_has_a_source() {
        for listed in TABLE.types.values().chain(TABLE.attached_cards.values()) {
            for (entry, region) in listed.regions.iter().zip(listed.regions()) {
                for (capacity, field) in CapacityType::ALL.into_iter().zip(entry.split(' ').skip(1))
                {
                    let price = listed.own_price(region, capacity);
                    assert_eq!(
                        price.is_some_and(|price| price.usd_hourly > Decimal::ZERO),
                        field != "-",
                        "{entry}"
                    );
                }
            }
        }
    }
}

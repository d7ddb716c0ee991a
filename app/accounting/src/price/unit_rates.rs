//! Prices for each vCPU and each GiB of a node's capacity.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::row::PriceColumn;
use super::split::NodeSize;

/// The hourly rates of a price row. At least one is set, and one that is not costs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitRates {
    pub vcpu_hourly: Option<Decimal>,
    pub gib_hourly: Option<Decimal>,
}

impl UnitRates {
    /// Those that are set, each with its column.
    pub fn cells(self) -> impl Iterator<Item = (PriceColumn, Decimal)> {
        let rates = PriceColumn::UNIT_RATES.into_iter().zip([self.vcpu_hourly, self.gib_hourly]);
        rates.filter_map(|(column, rate)| Some((column, rate?)))
    }

    /// An hour of all of a node's CPU, and of all its RAM.
    pub(super) fn hourly(self, size: NodeSize) -> [Decimal; 2] {
        let cpu = self.vcpu_hourly.unwrap_or_default() * size.cpus;
        let ram = self.gib_hourly.unwrap_or_default() * size.memory_gib;
        [cpu, ram]
    }

    /// Such as "0.03 USD a vCPU-hour and 0.004 USD a GiB-hour".
    pub(super) fn describe(self, currency: &str) -> String {
        let cpu = self.vcpu_hourly.map(|rate| format!("{rate} {currency} a vCPU-hour"));
        let ram = self.gib_hourly.map(|rate| format!("{rate} {currency} a GiB-hour"));
        let parts: Vec<String> = cpu.into_iter().chain(ram).collect();
        parts.join(" and ")
    }
}

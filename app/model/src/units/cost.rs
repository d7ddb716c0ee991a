//! Exact prices and costs, and the categories that costs fall into.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;
use serde::{Deserialize, Serialize};

use super::rounding::steps_to_decimal;
use super::share::Share;
use crate::text::named_enum;
use crate::time::{HOUR, Seconds};

named_enum! {
    /// The parts that a node's price is split into.
    CostCategory { Gpu = "gpu", Cpu = "cpu", Ram = "ram" }
}

impl CostCategory {
    /// Those that every node has, with GPUs or without.
    pub const HOST: [CostCategory; 2] = [CostCategory::Cpu, CostCategory::Ram];
}

named_enum! {
    /// Why some capacity is not allocated to a pod, which tells who can fix it.
    IdleReason {
        Free = "free",
        Unpartitioned = "unpartitioned",
        Unavailable = "unavailable",
        Unobserved = "unobserved",
    }
}

/// The hourly price of [`Share::ONE`], in the steps of its [`CurrencyScale`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HourlyRate(pub u64);

/// How finely a currency is counted. The finer that is, the less [`CostFigures`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CurrencyScale {
    steps_per_unit: u64,
}

/// A US dollar is hundreds of each of these, or more.
const LOW_VALUE_CURRENCIES: [&str; 39] = [
    "AMD", "AOA", "ARS", "BIF", "CDF", "CLP", "COP", "CRC", "GNF", "HUF", "IDR", "IQD", "IRR",
    "KHR", "KRW", "KZT", "LAK", "LBP", "LKR", "MGA", "MMK", "MNT", "MWK", "NGN", "PKR", "PYG",
    "RWF", "SDG", "SOS", "SSP", "SYP", "TZS", "UGX", "UZS", "VES", "VND", "XAF", "XOF", "YER",
];

impl CurrencyScale {
    const FINE: CurrencyScale = CurrencyScale { steps_per_unit: 10_000_000_000 };
    const COARSE: CurrencyScale = CurrencyScale { steps_per_unit: 1_000_000 };

    /// The scale for an ISO 4217 code.
    pub fn of(currency: &str) -> CurrencyScale {
        if LOW_VALUE_CURRENCIES.contains(&currency) {
            CurrencyScale::COARSE
        } else {
            CurrencyScale::FINE
        }
    }

    pub fn is_coarse(self) -> bool {
        self == CurrencyScale::COARSE
    }

    /// `None` for a price that is negative or too large.
    pub fn rate(self, hourly: Decimal) -> Option<HourlyRate> {
        hourly.checked_mul(self.steps_per_unit.into())?.round().to_u64().map(HourlyRate)
    }

    /// A rate in units of the currency.
    pub fn hourly(self, rate: HourlyRate) -> Decimal {
        steps_to_decimal(rate.0, self.steps_per_unit)
    }

    /// The [`CostFigures::cost`] of one dollar, euro or yen.
    #[inline]
    pub fn unit(self) -> u128 {
        CostFigures::GPU_HOUR * u128::from(self.steps_per_unit)
    }

    /// A cost in units of the currency.
    #[inline]
    pub fn cost(self, figures: CostFigures) -> f64 {
        figures.cost as f64 / self.unit() as f64
    }

    /// What all nodes may cost over all time: 4 trillion dollars, or 40 quadrillion dong.
    pub fn total_max(self) -> f64 {
        4e22 / self.steps_per_unit as f64
    }
}

/// The exact GPU time and cost of some capacity over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CostFigures {
    /// [`Share`] × seconds of physical GPU.
    pub gpu_time: u128,
    /// [`Share`] × seconds × [`HourlyRate`].
    pub cost: u128,
    /// The part of `gpu_time` that has no price.
    pub unpriced_time: u128,
}

impl CostFigures {
    /// The `gpu_time` of one GPU-hour.
    pub const GPU_HOUR: u128 = Share::ONE.0 as u128 * HOUR as u128;

    /// The `gpu_time` of a share for some seconds.
    #[inline]
    pub fn time(share: Share, seconds: Seconds) -> u128 {
        u128::from(share.0) * u128::from(seconds as u64)
    }

    /// A share of a GPU for some seconds, at a rate or unpriced.
    #[inline]
    pub fn at(rate: Option<HourlyRate>, share: Share, seconds: Seconds) -> CostFigures {
        CostFigures::of_time(rate, CostFigures::time(share, seconds))
    }

    /// Some `gpu_time`, at a rate or unpriced.
    #[inline(always)]
    pub fn of_time(rate: Option<HourlyRate>, gpu_time: u128) -> CostFigures {
        match rate {
            Some(rate) => {
                CostFigures { gpu_time, cost: gpu_time * u128::from(rate.0), unpriced_time: 0 }
            }
            None => CostFigures { gpu_time, cost: 0, unpriced_time: gpu_time },
        }
    }

    #[inline]
    pub fn is_zero(&self) -> bool {
        *self == CostFigures::default()
    }

    /// `fraction` ÷ 2⁶³ of these figures, rounded down.
    #[inline]
    pub fn portion(self, fraction: u64) -> CostFigures {
        CostFigures {
            gpu_time: multiply_by_fraction(self.gpu_time, fraction),
            cost: multiply_by_fraction(self.cost, fraction),
            unpriced_time: multiply_by_fraction(self.unpriced_time, fraction),
        }
    }
}

/// `amount × fraction ÷ 2⁶³`, in two halves so that the product cannot overflow.
#[inline]
fn multiply_by_fraction(amount: u128, fraction: u64) -> u128 {
    let high = amount >> 63;
    let low = amount & ((1 << 63) - 1);
    high * u128::from(fraction) + ((low * u128::from(fraction)) >> 63)
}

impl AddAssign for CostFigures {
    #[inline]
    fn add_assign(&mut self, other: CostFigures) {
        self.gpu_time += other.gpu_time;
        self.cost += other.cost;
        self.unpriced_time += other.unpriced_time;
    }
}

impl SubAssign for CostFigures {
    #[inline]
    fn sub_assign(&mut self, other: CostFigures) {
        self.gpu_time -= other.gpu_time;
        self.cost -= other.cost;
        self.unpriced_time -= other.unpriced_time;
    }
}

impl Sum for CostFigures {
    fn sum<I: Iterator<Item = CostFigures>>(parts: I) -> CostFigures {
        let mut sum = CostFigures::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

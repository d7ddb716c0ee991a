//! Integer units in which share × time × rate never rounds, so any parts add up to their whole exactly.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::text::named_enum;
use crate::time::{HOUR, Timestamp};

named_enum! {
    /// The parts that a node's price is split into.
    CostCategory { Gpu = "gpu", Cpu = "cpu", Ram = "ram" }
}

named_enum! {
    /// Why nobody holds some capacity, which tells who can fix it.
    IdleReason {
        Free = "free",
        Unpartitioned = "unpartitioned",
        Unavailable = "unavailable",
        Unobserved = "unobserved",
    }
}

/// A part of one physical card or, for CPU and RAM, of one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Share(pub u64);

/// One share for each [`Category`].
pub type Shares = [Share; 3];

impl Share {
    pub const ZERO: Share = Share(0);
    /// 2¹⁴·3³·5⁴·7²·11·13: sevenths, eighths, thousandths and the usual replica counts are exact.
    pub const ONE: Share = Share(1_937_295_360_000);
    /// The most cards that one node or one request can count as. Far larger counts are typing slips.
    pub const GPUS_MAX: u64 = 4096;
    /// Shares are rounded up, so a sum of them can be over by this much.
    pub const ROUNDING_SLACK: Share = Share(Share::ONE.0 / 1_000_000);

    pub fn from_gpus(count: u64) -> Share {
        Share::ONE.scale(count, 1)
    }

    /// `self × numerator ÷ denominator`, rounded up so that a full node leaves no crumb of idle.
    pub fn scale(self, numerator: u64, denominator: u64) -> Share {
        let scaled =
            (u128::from(self.0) * u128::from(numerator)).div_ceil(u128::from(denominator.max(1)));
        Share(scaled.min(u128::from(Share::ONE.0 * Share::GPUS_MAX)) as u64)
    }

    /// `self × factor`, to twelve decimals.
    pub fn times(self, factor: Decimal) -> Share {
        const STEPS: u64 = 1_000_000_000_000;
        let steps = factor.checked_mul(STEPS.into()).and_then(|steps| steps.round().to_u64());
        self.scale(steps.unwrap_or(u64::MAX), STEPS)
    }

    /// Whole cards, rounded up.
    pub fn whole_gpus(self) -> u64 {
        self.0.div_ceil(Share::ONE.0)
    }

    pub fn to_decimal(self) -> Decimal {
        Decimal::from(self.0) / Decimal::from(Share::ONE.0)
    }

    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Share::ONE.0 as f64
    }
}

/// "2", "3/7" or "0.137": the plainest exact spelling, else six decimals.
impl std::fmt::Display for Share {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let exact = |denominator: &u64| self.0.is_multiple_of(Share::ONE.0 / denominator);
        match (1..=64).filter(|&denominator| Share::ONE.0.is_multiple_of(denominator)).find(exact) {
            Some(1) | None => write!(out, "{}", self.to_decimal().round_dp(6).normalize()),
            Some(denominator) => {
                write!(out, "{}/{denominator}", self.0 / (Share::ONE.0 / denominator))
            }
        }
    }
}

impl Add for Share {
    type Output = Share;
    fn add(self, other: Share) -> Share {
        Share(self.0.saturating_add(other.0))
    }
}

/// Stops at zero: nothing is ever negative.
impl Sub for Share {
    type Output = Share;
    fn sub(self, other: Share) -> Share {
        Share(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Share {
    fn sum<I: Iterator<Item = Share>>(shares: I) -> Share {
        shares.fold(Share::ZERO, Add::add)
    }
}

/// The hourly price of [`Share::ONE`], in the steps of its currency's [`CurrencyScale`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HourlyRate(pub u64);

/// How finely a currency is counted. The finer that is, the less [`CostFigures`] can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CurrencyScale {
    steps_per_unit: u64,
}

impl CurrencyScale {
    const FINE: CurrencyScale = CurrencyScale { steps_per_unit: 10_000_000_000 };
    const COARSE: CurrencyScale = CurrencyScale { steps_per_unit: 1_000_000 };
    /// A US dollar is hundreds of each of these, or more.
    const OF_SMALL_UNITS: [&str; 39] = [
        "AMD", "AOA", "ARS", "BIF", "CDF", "CLP", "COP", "CRC", "GNF", "HUF", "IDR", "IQD", "IRR",
        "KHR", "KRW", "KZT", "LAK", "LBP", "LKR", "MGA", "MMK", "MNT", "MWK", "NGN", "PKR", "PYG",
        "RWF", "SDG", "SOS", "SSP", "SYP", "TZS", "UGX", "UZS", "VES", "VND", "XAF", "XOF", "YER",
    ];

    pub fn of(currency: &str) -> CurrencyScale {
        if CurrencyScale::OF_SMALL_UNITS.contains(&currency) {
            CurrencyScale::COARSE
        } else {
            CurrencyScale::FINE
        }
    }

    pub fn is_coarse(self) -> bool {
        self == CurrencyScale::COARSE
    }

    pub fn rate(self, hourly: Decimal) -> Option<HourlyRate> {
        hourly.checked_mul(self.steps_per_unit.into())?.round().to_u64().map(HourlyRate)
    }

    pub fn hourly(self, rate: HourlyRate) -> Decimal {
        steps_to_decimal(rate.0, self.steps_per_unit)
    }

    /// [`CostFigures::cost`] in one dollar, euro or yen.
    pub fn unit(self) -> u128 {
        CostFigures::GPU_HOUR * u128::from(self.steps_per_unit)
    }

    pub fn cost(self, figures: CostFigures) -> f64 {
        figures.cost as f64 / self.unit() as f64
    }

    /// What all nodes may cost over all time: 4 trillion dollars, or 40 quadrillion dong.
    pub fn total_max(self) -> f64 {
        4e22 / self.steps_per_unit as f64
    }
}

/// What some capacity came to over some time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CostFigures {
    /// [`Share`] × seconds of physical GPU.
    pub gpu_time: u128,
    /// [`Share`] × seconds × [`HourlyRate`].
    pub cost: u128,
    /// The part of `gpu_time` that has no price.
    pub unpriced_time: u128,
}

impl CostFigures {
    /// `gpu_time` in one GPU-hour.
    pub const GPU_HOUR: u128 = Share::ONE.0 as u128 * HOUR as u128;

    #[inline]
    pub fn time(share: Share, seconds: Timestamp) -> u128 {
        u128::from(share.0) * u128::from(seconds as u64)
    }

    /// A share of a card for some seconds, at a rate or unpriced.
    pub fn at(rate: Option<HourlyRate>, share: Share, seconds: Timestamp) -> CostFigures {
        CostFigures::of_time(rate, CostFigures::time(share, seconds))
    }

    #[inline(always)]
    pub fn of_time(rate: Option<HourlyRate>, gpu_time: u128) -> CostFigures {
        match rate {
            Some(rate) => {
                CostFigures { gpu_time, cost: gpu_time * u128::from(rate.0), unpriced_time: 0 }
            }
            None => CostFigures { gpu_time, cost: 0, unpriced_time: gpu_time },
        }
    }

    pub fn is_zero(&self) -> bool {
        *self == CostFigures::default()
    }

    /// The first `fraction` ÷ 2⁶³ of these figures, rounded down.
    pub fn portion(self, fraction: u64) -> CostFigures {
        let of = |amount: u128| {
            let high = amount >> 63;
            let low = amount & ((1 << 63) - 1);
            high * u128::from(fraction) + ((low * u128::from(fraction)) >> 63)
        };
        CostFigures {
            gpu_time: of(self.gpu_time),
            cost: of(self.cost),
            unpriced_time: of(self.unpriced_time),
        }
    }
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

impl std::iter::Sum for CostFigures {
    fn sum<I: Iterator<Item = CostFigures>>(parts: I) -> CostFigures {
        parts.fold(CostFigures::default(), |mut sum, part| {
            sum += part;
            sum
        })
    }
}

/// A count of small steps in whole units.
pub fn steps_to_decimal(steps: u64, per_unit: u64) -> Decimal {
    (Decimal::from(steps) / Decimal::from(per_unit)).normalize()
}

/// `amount` in whole `step`s, to the nearest.
pub fn round_to_steps(amount: u128, step: u128) -> u128 {
    amount / step + u128::from(amount % step >= step.div_ceil(2))
}

/// Rounds each part to whole `step`s so that they add up to their rounded sum.
pub fn round_parts(parts: &[u128], step: u128) -> Vec<u128> {
    round_parts_to(parts, step, round_to_steps(parts.iter().sum(), step))
}

/// Rounds each part to whole `step`s so that they add up to `total`, which is their sum rounded
/// either way. The largest remainders go up, the earlier of two equal ones first.
pub fn round_parts_to(parts: &[u128], step: u128, total: u128) -> Vec<u128> {
    let mut rounded: Vec<u128> = parts.iter().map(|part| part / step).collect();
    let missing = (total.saturating_sub(rounded.iter().sum()) as usize).min(parts.len());
    if missing > 0 {
        let remainder = |index: usize| std::cmp::Reverse(parts[index] - rounded[index] * step);
        let mut order: Vec<_> = (0..parts.len()).map(|index| (remainder(index), index)).collect();
        order.select_nth_unstable(missing - 1);
        for &(_, index) in order[..missing].iter() {
            rounded[index] += 1;
        }
    }
    rounded
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounded_thirds_add_up() {
        assert_eq!(round_parts(&[3333, 3333, 3334], 10), [333, 333, 334]);
        assert_eq!(round_parts(&[5, 5, 5, 5], 10), [1, 1, 0, 0]);
    }

    #[test]
    fn shares_read_as_people_write_them() {
        let spelled = [(2, 1), (3, 7), (1, 21), (137, 1000), (1, 17)]
            .map(|(n, d)| Share::ONE.scale(n, d).to_string());
        assert_eq!(spelled, ["2", "3/7", "1/21", "0.137", "0.058824"]);
    }
}

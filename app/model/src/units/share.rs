//! A fixed-point fraction of a GPU or of a node.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Sub};

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

/// An amount of physical GPU or, for CPU and RAM, a fraction of one node. [`Share::ONE`] is one
/// whole.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Share(pub u64);

/// One share for each [`CostCategory`](super::CostCategory), in its order.
pub type Shares = [Share; 3];

impl Share {
    pub const ZERO: Share = Share(0);
    /// 2¹⁴·3³·5⁴·7²·11·13: sevenths, eighths, thousandths and the usual replica counts are exact.
    pub const ONE: Share = Share(1_937_295_360_000);
    /// The most GPUs that one node or one request can count as. Far larger counts are typos.
    pub const GPUS_MAX: u64 = 4096;
    /// Shares are rounded up, so a sum of them can be over by this much.
    pub const ROUNDING_SLACK: Share = Share(Share::ONE.0 / 1_000_000);

    #[inline]
    pub fn from_gpus(count: u64) -> Share {
        Share::ONE.scale(count, 1)
    }

    /// `self × numerator ÷ denominator`, rounded up so that a full node has no idle left over.
    #[inline]
    pub fn scale(self, numerator: u64, denominator: u64) -> Share {
        let product = u128::from(self.0) * u128::from(numerator);
        let scaled = product.div_ceil(u128::from(denominator.max(1)));
        Share(scaled.min(u128::from(Share::ONE.0 * Share::GPUS_MAX)) as u64)
    }

    /// `self × factor`, to twelve decimals.
    pub fn times(self, factor: Decimal) -> Share {
        const STEPS: u64 = 1_000_000_000_000;
        let steps = factor.checked_mul(STEPS.into()).and_then(|steps| steps.round().to_u64());
        self.scale(steps.unwrap_or(u64::MAX), STEPS)
    }

    /// Rounded up.
    #[inline]
    pub fn whole_gpus(self) -> u64 {
        self.0.div_ceil(Share::ONE.0)
    }

    pub fn to_decimal(self) -> Decimal {
        Decimal::from(self.0) / Decimal::from(Share::ONE.0)
    }

    #[inline]
    pub fn to_f64(self) -> f64 {
        self.0 as f64 / Share::ONE.0 as f64
    }

    /// The smallest denominator, up to 64, with which it is an exact fraction.
    fn simple_denominator(self) -> Option<u64> {
        (1..=64).find(|&denominator| {
            Share::ONE.0.is_multiple_of(denominator)
                && self.0.is_multiple_of(Share::ONE.0 / denominator)
        })
    }
}

/// "2", "3/7" or "0.137": the plainest exact spelling, or else six decimals.
impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.simple_denominator() {
            Some(1) | None => write!(out, "{}", self.to_decimal().round_dp(6).normalize()),
            Some(denominator) => {
                let numerator = self.0 / (Share::ONE.0 / denominator);
                write!(out, "{numerator}/{denominator}")
            }
        }
    }
}

impl Add for Share {
    type Output = Share;

    #[inline]
    fn add(self, other: Share) -> Share {
        Share(self.0.saturating_add(other.0))
    }
}

/// Stops at zero: a share is never negative.
impl Sub for Share {
    type Output = Share;

    #[inline]
    fn sub(self, other: Share) -> Share {
        Share(self.0.saturating_sub(other.0))
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Share>>(shares: I) -> Share {
        shares.fold(Share::ZERO, Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_read_as_people_write_them() {
        let fractions = [(2, 1), (3, 7), (1, 21), (137, 1000), (1, 17)];
        let spelled = fractions.map(|(part, whole)| Share::ONE.scale(part, whole).to_string());
        assert_eq!(spelled, ["2", "3/7", "1/21", "0.137", "0.058824"]);
    }
}

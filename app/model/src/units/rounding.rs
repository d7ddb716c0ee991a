//! Rounds exact amounts for display, so that rounded parts still add up to their rounded total.

use std::cmp::Reverse;

use rust_decimal::Decimal;

/// A count of small steps in whole units.
pub fn steps_to_decimal(steps: u64, steps_per_unit: u64) -> Decimal {
    (Decimal::from(steps) / Decimal::from(steps_per_unit)).normalize()
}

/// `amount` as the nearest whole number of `step`s.
#[inline]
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
    if missing == 0 {
        return rounded;
    }
    let mut by_remainder: Vec<_> = (0..parts.len())
        .map(|index| (Reverse(parts[index] - rounded[index] * step), index))
        .collect();
    by_remainder.select_nth_unstable(missing - 1);
    for &(_, index) in &by_remainder[..missing] {
        rounded[index] += 1;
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
}

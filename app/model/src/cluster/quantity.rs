//! Parses Kubernetes quantities, such as `500m`, `16Gi` and `1e3`.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

/// What a suffix is worth in thousandths, as a fraction.
struct Factor {
    multiplier: u128,
    divisor: u128,
}

/// A quantity in thousandths, rounded up as Kubernetes does. `None` if negative or malformed.
pub fn quantity_thousandths(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let factor = suffix_factor(&text[number.len()..])?;
    let thousandths = match number.parse::<u64>() {
        Ok(whole) => u128::from(whole).saturating_mul(factor.multiplier).div_ceil(factor.divisor),
        Err(_) => scale_decimal(number, factor)?,
    };
    Some(thousandths.try_into().unwrap_or(u64::MAX))
}

fn suffix_factor(suffix: &str) -> Option<Factor> {
    match suffix {
        "n" => return Some(Factor { multiplier: 1, divisor: 1_000_000 }),
        "u" => return Some(Factor { multiplier: 1, divisor: 1000 }),
        "m" => return Some(Factor { multiplier: 1, divisor: 1 }),
        "" => return Some(Factor { multiplier: 1000, divisor: 1 }),
        _ => {}
    }
    let (base, prefix) = match suffix.strip_suffix('i') {
        Some(prefix) => (1024_u128, prefix),
        None => (1000, suffix),
    };
    let power = match prefix {
        "k" | "K" => 1,
        "M" => 2,
        "G" => 3,
        "T" => 4,
        "P" => 5,
        "E" => 6,
        _ => return None,
    };
    Some(Factor { multiplier: 1000 * base.pow(power), divisor: 1 })
}

/// For a number with a fraction or an exponent.
fn scale_decimal(number: &str, Factor { multiplier, divisor }: Factor) -> Option<u128> {
    let approximate = number.parse::<f64>().ok().filter(|&value| value >= 0.0)?;
    let exact = Decimal::from_str_exact(number)
        .or_else(|_| Decimal::from_scientific(number))
        .ok()
        .and_then(|value| value.checked_mul(Decimal::from(multiplier) / Decimal::from(divisor)))
        .and_then(|scaled| scaled.ceil().to_u128());
    // Kubernetes accepts exponents beyond any decimal's.
    Some(exact.unwrap_or((approximate * multiplier as f64 / divisor as f64).ceil() as u128))
}

#[cfg(test)]
mod tests {
    use super::quantity_thousandths;

    #[test]
    fn every_notation_is_read() {
        let cases = [
            ("2", 2000),
            ("500m", 500),
            ("0.1", 100),
            ("1k", 1_000_000),
            ("1e3", 1_000_000),
            ("1Ki", 1_024_000),
            ("1.5Mi", 1_572_864_000),
            ("1n", 1),
            ("+1", 1000),
            ("1e30", u64::MAX),
            ("1e-40", 1),
        ];
        for (text, expected) in cases {
            assert_eq!(quantity_thousandths(text), Some(expected), "{text}");
        }
        for text in ["", "-1", "lots", "1GB", "1 Gi"] {
            assert_eq!(quantity_thousandths(text), None, "{text}");
        }
    }
}

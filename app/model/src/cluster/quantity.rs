//! Kubernetes quantities, such as `500m`, `16Gi` and `1e3`.

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

/// A quantity in thousandths, rounded up as Kubernetes does. `None` if it is negative or malformed.
pub fn quantity_thousandths(text: &str) -> Option<u64> {
    let (number, suffix) =
        text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len());
    let (multiplier, divisor): (u128, u128) = match suffix {
        "n" => (1, 1_000_000),
        "u" => (1, 1000),
        "m" => (1, 1),
        "" => (1000, 1),
        _ => {
            let (base, prefix) =
                suffix.strip_suffix('i').map_or((1000_u128, suffix), |prefix| (1024, prefix));
            let power = ["k", "M", "G", "T", "P", "E"]
                .iter()
                .position(|known| *known == prefix || (prefix, *known) == ("K", "k"))?;
            (1000 * base.pow(power as u32 + 1), 1)
        }
    };
    let exact = match number.parse::<u64>() {
        Ok(whole) => u128::from(whole).saturating_mul(multiplier).div_ceil(divisor),
        Err(_) => {
            let rough = number.parse::<f64>().ok().filter(|&rough| rough >= 0.0)?;
            let decimal =
                Decimal::from_str_exact(number).or_else(|_| Decimal::from_scientific(number)).ok();
            let scaled = decimal.and_then(|decimal| {
                decimal.checked_mul(Decimal::from(multiplier) / Decimal::from(divisor))
            });
            // Kubernetes accepts exponents beyond any decimal's.
            scaled
                .and_then(|scaled| scaled.ceil().to_u128())
                .unwrap_or((rough * multiplier as f64 / divisor as f64).ceil() as u128)
        }
    };
    Some(exact.try_into().unwrap_or(u64::MAX))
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

//! Writes plain numbers and percentages.

use slicebook_model::text::thousands;
use slicebook_model::units::round_parts;

/// Writes a count of 10^-`decimals`: 123456 with two decimals is "1,234.56".
pub(super) fn fixed_point(steps: u128, decimals: u32) -> String {
    if decimals == 0 {
        return thousands(steps);
    }
    let unit = 10_u128.pow(decimals);
    format!("{}.{:0width$}", thousands(steps / unit), steps % unit, width = decimals as usize)
}

/// `part` ÷ `whole`, or zero if the whole is.
pub fn fraction(part: u128, whole: u128) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}

/// Each part as a percentage of their sum, to one decimal, adding up to 100.
pub fn percents(parts: &[u128]) -> Vec<String> {
    let tenth_of_percent = (parts.iter().sum::<u128>() / 1000).max(1);
    let mut texts = Vec::new();
    for (&part, tenths) in parts.iter().zip(round_parts(parts, tenth_of_percent)) {
        if tenths == 0 && part > 0 {
            texts.push("<0.1%".into());
        } else {
            texts.push(format!("{}%", fixed_point(tenths, 1)));
        }
    }
    texts
}

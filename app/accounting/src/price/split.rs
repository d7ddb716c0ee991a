//! How a node's price is divided among its GPUs, its CPU and its RAM.

use std::fmt;
use std::str::FromStr;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::sheet::{self, NumberFormat};
use slicebook_model::text::excerpt;
use slicebook_model::units::Share;

const WEIGHTS: &str = "weights:";

/// `95/3/2` in percent, `weights:9/0.9/0.1` for each GPU, vCPU and GiB, or `aws` for those weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum PriceSplit {
    Percent([Decimal; 3]),
    Weights([Decimal; 3]),
}

/// What a node has of each category.
#[derive(Clone, Copy)]
pub struct NodeSize {
    pub gpus: Share,
    pub cpus: Decimal,
    pub memory_gib: Decimal,
}

const fn decimal(digits: u32, scale: u32) -> Decimal {
    Decimal::from_parts(digits, 0, 0, false, scale)
}

impl PriceSplit {
    pub const USUAL: PriceSplit =
        PriceSplit::Percent([decimal(95, 0), decimal(3, 0), decimal(2, 0)]);
    /// Those of AWS's split cost allocation data for accelerated instances.
    pub const AWS: PriceSplit = PriceSplit::Weights([decimal(9, 0), decimal(9, 1), decimal(1, 1)]);
    pub(super) const ALL_GPU: PriceSplit =
        PriceSplit::Percent([Decimal::ONE_HUNDRED, Decimal::ZERO, Decimal::ZERO]);

    /// They add up to one.
    pub(super) fn parts(self, size: NodeSize) -> [Decimal; 3] {
        let amounts = match self {
            PriceSplit::Percent(percent) => percent,
            PriceSplit::Weights([gpu, cpu, ram]) => {
                [gpu * size.gpus.to_decimal(), cpu * size.cpus, ram * size.memory_gib]
            }
        };
        let whole: Decimal = amounts.iter().sum();
        let [_, cpu, ram] = amounts.map(|amount| amount.checked_div(whole).unwrap_or_default());
        [Decimal::ONE - cpu - ram, cpu, ram]
    }
}

impl Default for PriceSplit {
    fn default() -> PriceSplit {
        PriceSplit::USUAL
    }
}

impl FromStr for PriceSplit {
    type Err = String;

    fn from_str(typed: &str) -> Result<PriceSplit, String> {
        let lower = typed.trim().to_lowercase();
        if lower == "aws" {
            return Ok(PriceSplit::AWS);
        }
        let weights = lower.strip_prefix(WEIGHTS);
        let number = |text: &str| {
            let number = sheet::percent(text.trim(), NumberFormat::OF_FORMS).ok()?;
            (Decimal::ZERO..=Decimal::ONE_THOUSAND).contains(&number).then_some(number)
        };
        let numbers: Option<Vec<Decimal>> =
            weights.unwrap_or(&lower).split('/').map(number).collect();
        let numbers = numbers.and_then(|numbers| <[Decimal; 3]>::try_from(numbers).ok()).ok_or_else(|| {
            format!(
                "`{}` is not a split. Write percent for GPU, CPU and RAM as 95/3/2, or weights up to 1,000 as weights:9/0.9/0.1.",
                excerpt(typed)
            )
        })?;
        match (weights, numbers.iter().sum::<Decimal>()) {
            _ if numbers[0].is_zero() => {
                Err("the GPUs' part of a split must be above zero.".into())
            }
            (Some(_), _) => Ok(PriceSplit::Weights(numbers)),
            (None, sum) if sum == Decimal::ONE_HUNDRED => Ok(PriceSplit::Percent(numbers)),
            (None, sum) => {
                Err(format!("the three parts of a split must add up to 100, not {sum}."))
            }
        }
    }
}

impl fmt::Display for PriceSplit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (PriceSplit::Percent([gpu, cpu, ram]) | PriceSplit::Weights([gpu, cpu, ram])) = self;
        write!(
            out,
            "{}{gpu}/{cpu}/{ram}",
            if matches!(self, PriceSplit::Weights(_)) { WEIGHTS } else { "" }
        )
    }
}

impl TryFrom<String> for PriceSplit {
    type Error = String;

    fn try_from(typed: String) -> Result<PriceSplit, String> {
        typed.parse()
    }
}

impl From<PriceSplit> for String {
    fn from(split: PriceSplit) -> String {
        split.to_string()
    }
}

//! How a node's price is divided among its GPUs, its CPU and its RAM.

use std::fmt;
use std::str::FromStr;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::excerpt;
use slicebook_model::units::Share;

use crate::sheet::{self, NumberFormat};

const WEIGHTS_PREFIX: &str = "weights:";
/// CPU and RAM stand 3 to 2, as in the usual split.
const FRACTIONS_WITHOUT_GPUS: [Decimal; 3] = [Decimal::ZERO, decimal(6, 1), decimal(4, 1)];

/// How a node's price is divided among GPU, CPU and RAM: `95/3/2` in percent, `weights:9/0.9/0.1`
/// for each GPU, vCPU and GiB, or `aws` for those weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub enum PriceSplit {
    Percent([Decimal; 3]),
    Weights([Decimal; 3]),
}

/// What a node has of each cost category.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeSize {
    pub gpus: Share,
    pub cpus: Decimal,
    pub memory_gib: Decimal,
}

impl NodeSize {
    #[inline]
    pub fn has_gpus(self) -> bool {
        self.gpus > Share::ZERO
    }
}

/// `digits` ÷ 10 to the power of `scale`.
const fn decimal(digits: u32, scale: u32) -> Decimal {
    Decimal::from_parts(digits, 0, 0, false, scale)
}

impl PriceSplit {
    /// The default.
    pub const USUAL: Self = Self::Percent([decimal(95, 0), decimal(3, 0), decimal(2, 0)]);
    /// The weights of AWS's split cost allocation data for accelerated instances.
    pub const AWS: Self = Self::Weights([decimal(9, 0), decimal(9, 1), decimal(1, 1)]);

    /// The fractions of a node's price that are for its GPUs, CPU and RAM. They add up to one.
    pub(super) fn fractions(self, size: NodeSize) -> [Decimal; 3] {
        if !size.has_gpus() {
            return FRACTIONS_WITHOUT_GPUS;
        }
        let amounts = match self {
            PriceSplit::Percent(percent) => percent,
            PriceSplit::Weights([gpu, cpu, ram]) => {
                [gpu * size.gpus.to_decimal(), cpu * size.cpus, ram * size.memory_gib]
            }
        };
        let total: Decimal = amounts.iter().sum();
        let [_, cpu, ram] = amounts.map(|amount| amount.checked_div(total).unwrap_or_default());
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
        let weights = lower.strip_prefix(WEIGHTS_PREFIX);
        let Some(numbers @ [gpu, cpu, ram]) = parse_numbers(weights.unwrap_or(&lower)) else {
            return Err(format!(
                "`{}` is not a split. Write percent for GPU, CPU and RAM as 95/3/2, or weights up \
                 to 1,000 as weights:9/0.9/0.1.",
                excerpt(typed)
            ));
        };
        if gpu.is_zero() {
            return Err("the GPUs' part of a split must be above zero.".into());
        }
        if weights.is_some() {
            return Ok(PriceSplit::Weights(numbers));
        }
        let sum = gpu + cpu + ram;
        if sum != Decimal::ONE_HUNDRED {
            return Err(format!("the three parts of a split must add up to 100, not {sum}."));
        }
        Ok(PriceSplit::Percent(numbers))
    }
}

/// Three numbers from 0 to 1,000, with slashes between them.
fn parse_numbers(text: &str) -> Option<[Decimal; 3]> {
    let mut numbers = Vec::new();
    for part in text.split('/') {
        let number = sheet::percent(part.trim(), NumberFormat::OF_FORMS).ok()?;
        if number < Decimal::ZERO || number > Decimal::ONE_THOUSAND {
            return None;
        }
        numbers.push(number);
    }
    numbers.try_into().ok()
}

impl fmt::Display for PriceSplit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (prefix, [gpu, cpu, ram]) = match self {
            PriceSplit::Percent(numbers) => ("", numbers),
            PriceSplit::Weights(numbers) => (WEIGHTS_PREFIX, numbers),
        };
        write!(out, "{prefix}{gpu}/{cpu}/{ram}")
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

//! Exchange rates from US dollars to the reporting currency.

use std::fmt;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::time::{Timestamp, Zone};

use crate::sheet::{self, NumberFormat};

/// The currency of list prices, and the reporting currency unless the user chooses another.
pub const USD: &str = "USD";

/// What one US dollar is in the reporting currency, from a month on until the next rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeRate {
    pub from: Option<Timestamp>,
    pub per_usd: Decimal,
}

impl ExchangeRate {
    /// `None` if the rate is not plausible.
    pub(super) fn new(from: Option<Timestamp>, per_usd: Decimal) -> Option<ExchangeRate> {
        let is_plausible = per_usd > Decimal::ZERO && per_usd <= 100_000.into();
        is_plausible.then_some(ExchangeRate { from, per_usd })
    }

    /// From `0.92`, or `2026-11=0.92`.
    pub(super) fn parse(text: &str) -> Option<ExchangeRate> {
        let (from, amount) = match text.split_once('=') {
            Some((month, amount)) => {
                let first_day = format!("{}-01", month.trim());
                (Some(Zone::UTC.parse(&first_day).ok()?), amount)
            }
            None => (None, text),
        };
        let (per_usd, _) = sheet::money(amount.trim(), NumberFormat::OF_FORMS).ok()?;
        ExchangeRate::new(from, per_usd)
    }
}

impl fmt::Display for ExchangeRate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if let Some(from) = self.from {
            out.write_str(&Zone::UTC.format(from, "%Y-%m="))?;
        }
        write!(out, "{}", self.per_usd)
    }
}

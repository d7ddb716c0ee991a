//! Everything that the user has set about prices, and the limits that it must keep to.

use std::collections::BTreeSet;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::Timestamp;

use super::capacity_type::SpotLabel;
use super::exchange_rate::{ExchangeRate, USD};
use super::node_label::NodeLabel;
use super::row::{PriceRow, PriceRowError};
use super::split::PriceSplit;

const ROWS_MAX: usize = 100_000;
const SPOT_LABELS_MAX: usize = 20;

/// The user's price rows, reporting currency, split and spot labels. This is a stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PriceSettings {
    /// `None` until someone chooses one.
    pub(super) currency: Option<Text>,
    /// In order of time.
    pub(super) exchange_rates: Vec<ExchangeRate>,
    pub(super) rows: Vec<PriceRow>,
    pub(super) split: PriceSplit,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) spot_labels: Vec<SpotLabel>,
}

/// Why a change to the prices is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceError {
    #[error(transparent)]
    Row(#[from] PriceRowError),
    #[error(
        "some prices are in {row}, but the currency would be {reporting}, and only USD is \
         converted. Set the currency to {row}, or remove those prices first."
    )]
    ForeignCurrency { row: Text, reporting: Text },
    #[error(
        "`{0}` is not an exchange rate. Write what one US dollar is worth, such as 0.92, or \
         2026-11=0.92 from a month on."
    )]
    BadExchangeRate(String),
    #[error("two exchange rates are for the same month. Keep one.")]
    RepeatedExchangeRate,
    #[error("costs in USD need no exchange rate. Choose another currency with it.")]
    NeedlessExchangeRate,
    #[error(
        "there would be more than {ROWS_MAX} price rows. Price by instance type rather than by \
         node."
    )]
    TooManyRows,
    #[error("at most {SPOT_LABELS_MAX} labels can mark spot nodes.")]
    TooManySpotLabels,
    #[error("no row of yours is for those nodes and that date.")]
    NoSuchRow,
    #[error(
        "another row of yours is for those nodes from that time. Change that one, or remove it \
         first."
    )]
    RepeatedRow,
    #[error("`¥` could be yen or yuan. Write JPY or CNY, beside the price or as its currency.")]
    AmbiguousYen,
    #[error(
        "a price in {0} would change the currency to {0}, and nodes that are priced in USD would \
         lose their price. First choose the currency, with an exchange rate."
    )]
    ImpliedCurrency(Text),
}

impl PriceSettings {
    /// A hash of the content, by which an edit shows what its author saw.
    pub fn revision(&self) -> Text {
        short_hash(self)
    }

    /// The reporting currency, which all costs are shown in.
    pub fn currency(&self) -> &str {
        self.currency.as_deref().unwrap_or(USD)
    }

    pub fn exchange_rates(&self) -> &[ExchangeRate] {
        &self.exchange_rates
    }

    pub fn rows(&self) -> &[PriceRow] {
        &self.rows
    }

    pub fn split(&self) -> PriceSplit {
        self.split
    }

    pub fn spot_labels(&self) -> &[SpotLabel] {
        &self.spot_labels
    }

    /// The keys of the node labels that rows select on.
    pub fn node_label_keys(&self) -> BTreeSet<&str> {
        let labels = self.rows.iter().filter_map(|row| row.selector.node_label.as_ref());
        labels.map(NodeLabel::key).collect()
    }

    /// What one unit of `currency` is in the reporting currency at `time`, if that is known.
    pub fn exchange_rate(&self, currency: &str, time: Timestamp) -> Option<Decimal> {
        if currency == self.currency() {
            return Some(Decimal::ONE);
        }
        if currency != USD {
            return None;
        }
        let rate =
            self.exchange_rates.iter().rfind(|rate| rate.from.is_none_or(|from| from <= time))?;
        Some(rate.per_usd)
    }

    pub(super) fn checked(self) -> Result<PriceSettings, PriceError> {
        let reporting = self.currency();
        let mut currencies = self.rows.iter().filter_map(|row| row.currency.as_ref());
        if let Some(row) = currencies.find(|&currency| currency != USD && currency != reporting) {
            return Err(PriceError::ForeignCurrency {
                row: row.clone(),
                reporting: reporting.into(),
            });
        }
        if self.rows.len() > ROWS_MAX {
            return Err(PriceError::TooManyRows);
        }
        if self.spot_labels.len() > SPOT_LABELS_MAX {
            return Err(PriceError::TooManySpotLabels);
        }
        Ok(self)
    }
}

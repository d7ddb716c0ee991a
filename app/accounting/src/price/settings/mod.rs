//! Everything that the user has decided about prices. This is also its stored format.

mod merge;

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::row::{RowKey, currency_code};
use super::{PriceColumn, PriceRow, PriceRowError, PriceSplit, SpotLabel};
use crate::sheet::{self, NumberFormat};
use slicebook_model::text::{Text, abbreviated_list, excerpt, short_hash};
use slicebook_model::time::{Timestamp, Zone};

/// The currency of list prices, and of the books unless the user chooses another.
pub const USD: &str = "USD";
const ROWS_MAX: usize = 100_000;
const SPOT_LABELS_MAX: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PriceSettings {
    currency: Option<Text>,
    /// In order of time.
    exchange_rates: Vec<ExchangeRate>,
    rows: Vec<PriceRow>,
    split: PriceSplit,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spot_labels: Vec<SpotLabel>,
}

/// What one US dollar is in the books' currency, from a month on until the next rate.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExchangeRate {
    pub from: Option<Timestamp>,
    pub per_usd: Decimal,
}

/// A change to the prices, as the page and the API send it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PriceEdit {
    /// Adds a row, or changes what it sets in the one for the same nodes and time.
    Set(BTreeMap<PriceColumn, String>),
    /// Puts a new row in an old one's place.
    Replace([BTreeMap<PriceColumn, String>; 2]),
    Remove(BTreeMap<PriceColumn, String>),
    /// Each rate is `0.92`, or `2026-11=0.92` to hold from that month.
    Currency {
        code: String,
        exchange_rates: Vec<String>,
    },
    Split(PriceSplit),
    /// The node labels that mark spot capacity, beyond the usual ones. They replace those that were set.
    SpotLabels(Vec<SpotLabel>),
    /// As `Currency`, but the rates of other months stay while the currency does.
    #[serde(skip)]
    MoreRates {
        code: String,
        exchange_rates: Vec<String>,
    },
    #[serde(skip)]
    Add(PriceFile),
}

/// What a price file holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PriceFile {
    pub rows: Vec<PriceRow>,
    /// The currency of the books, if the file has rates for it.
    pub currency: Option<Text>,
    pub exchange_rates: Vec<ExchangeRate>,
    pub split: Option<PriceSplit>,
    pub spot_labels: Vec<SpotLabel>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceError {
    #[error(transparent)]
    Row(#[from] PriceRowError),
    #[error(
        "some prices are in {row}, but the books would be in {cost_model}, and only USD is converted. Keep the books in {row}, or remove those prices first."
    )]
    ForeignCurrency { row: Text, cost_model: Text },
    #[error(
        "`{0}` is not an exchange rate. Write what one US dollar is worth, such as 0.92, or 2026-11=0.92 from a month on."
    )]
    BadExchangeRate(String),
    #[error("two exchange rates are for the same month. Keep one.")]
    RepeatedExchangeRate,
    #[error("books in USD need no exchange rate. Choose another currency with it.")]
    NeedlessExchangeRate,
    #[error(
        "there would be more than {ROWS_MAX} price rows. Price by instance type rather than by node."
    )]
    TooManyRows,
    #[error("at most {SPOT_LABELS_MAX} labels can mark spot nodes.")]
    TooManySpotLabels,
    #[error("no row of yours is for those nodes and that date.")]
    NoSuchRow,
    #[error(
        "another row of yours is for those nodes from that time. Change that one, or remove it first."
    )]
    RepeatedRow,
    #[error("`¥` could be yen or yuan. Write JPY or CNY, beside the price or as its currency.")]
    AmbiguousYen,
    #[error(
        "a price in {0} would put the books in {0}, and nodes that are priced in USD would lose their price. First choose the currency, with an exchange rate."
    )]
    ImpliedCurrency(Text),
}

impl ExchangeRate {
    fn parse(text: &str) -> Option<ExchangeRate> {
        let (from, amount) = match text.split_once('=') {
            Some((month, amount)) => {
                (Some(Zone::UTC.parse(&format!("{}-01", month.trim())).ok()?), amount)
            }
            None => (None, text),
        };
        ExchangeRate::new(from, sheet::money(amount.trim(), NumberFormat::OF_FORMS).ok()?.0)
    }

    pub(super) fn new(from: Option<Timestamp>, per_usd: Decimal) -> Option<ExchangeRate> {
        (per_usd > Decimal::ZERO && per_usd <= 100_000.into())
            .then_some(ExchangeRate { from, per_usd })
    }
}

impl std::fmt::Display for ExchangeRate {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let month = self.from.map(|from| Zone::UTC.format(from, "%Y-%m=")).unwrap_or_default();
        write!(out, "{month}{}", self.per_usd)
    }
}

/// For the record of changes.
impl std::fmt::Display for PriceEdit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let row = |cells: &BTreeMap<PriceColumn, String>| {
            let set = cells.iter().filter(|(_, value)| !value.trim().is_empty());
            set.map(|(column, value)| format!("{} {}", column.name(), excerpt(value)))
                .collect::<Vec<_>>()
                .join(", ")
        };
        match self {
            PriceEdit::Set(cells) => write!(out, "Set a price: {}", row(cells)),
            PriceEdit::Replace([old, new]) => {
                write!(out, "Changed a price from {} to {}", row(old), row(new))
            }
            PriceEdit::Remove(cells) => write!(out, "Removed a price: {}", row(cells)),
            PriceEdit::Currency { code, exchange_rates }
            | PriceEdit::MoreRates { code, exchange_rates } => {
                write!(out, "Set the currency to {code}")?;
                exchange_rates.iter().try_for_each(|rate| write!(out, ", rate {rate}"))
            }
            PriceEdit::Split(split) => write!(out, "Set the price split to {split}"),
            PriceEdit::SpotLabels(labels) => {
                let names: Vec<String> = labels.iter().map(ToString::to_string).collect();
                write!(
                    out,
                    "Set the spot labels to {}",
                    if names.is_empty() { "none".into() } else { names.join(", ") }
                )
            }
            PriceEdit::Add(PriceFile { rows, .. }) => {
                let first: Vec<String> =
                    rows.iter().take(3).map(|each| format!("({})", row(&each.cells()))).collect();
                write!(out, "Loaded a price file: {}", abbreviated_list(&first, rows.len()))
            }
        }
    }
}

impl PriceEdit {
    /// Whether it says in so many words which currency the books are in.
    pub fn names_currency(&self) -> bool {
        match self {
            PriceEdit::Currency { .. } | PriceEdit::MoreRates { .. } => true,
            PriceEdit::Add(file) => file.currency.is_some(),
            _ => false,
        }
    }
}

impl PriceSettings {
    pub fn revision(&self) -> Text {
        short_hash(self)
    }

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

    /// What one unit of a currency is in that of the books at `time`, if that is known.
    pub fn exchange_rate(&self, currency: &str, time: Timestamp) -> Option<Decimal> {
        let in_force = || {
            self.exchange_rates
                .iter()
                .rfind(|rate| rate.from <= Some(time))
                .filter(|_| currency == USD)
        };
        if currency == self.currency() {
            Some(Decimal::ONE)
        } else {
            in_force().map(|rate| rate.per_usd)
        }
    }

    /// These prices after an edit.
    pub fn edited(&self, edit: &PriceEdit) -> Result<PriceSettings, PriceError> {
        let mut prices = self.clone();
        match edit {
            PriceEdit::Set(cells) => prices.add(vec![PriceRow::from_form(cells)?])?,
            PriceEdit::Split(split) => prices.split = *split,
            PriceEdit::SpotLabels(labels) => prices.spot_labels.clone_from(labels),
            PriceEdit::Add(file) => prices.add_file(file)?,
            PriceEdit::Replace([old, new]) => {
                let row = PriceRow::from_form(new)?;
                prices = self.edited(&PriceEdit::Remove(old.clone()))?;
                let key = row.key();
                if prices.rows.iter().any(|other| other.key() == key) {
                    return Err(PriceError::RepeatedRow);
                }
                prices.add(vec![row])?;
            }
            PriceEdit::MoreRates { code, exchange_rates } => {
                prices.add_rates(code, parse_rates(exchange_rates)?)?
            }
            PriceEdit::Remove(cells) => {
                let key = PriceRow::from_form(cells)?.key();
                let place = prices
                    .rows
                    .iter()
                    .position(|row| row.key() == key)
                    .ok_or(PriceError::NoSuchRow)?;
                prices.rows.remove(place);
            }
            PriceEdit::Currency { code, exchange_rates } => {
                prices.set_currency(code, parse_rates(exchange_rates)?)?
            }
        }
        prices.checked()
    }

    fn checked(self) -> Result<PriceSettings, PriceError> {
        let mut currencies = self.rows.iter().filter_map(|row| row.currency.as_ref());
        match currencies.find(|&currency| currency != USD && currency != self.currency()) {
            Some(row) => Err(PriceError::ForeignCurrency {
                row: row.clone(),
                cost_model: self.currency().into(),
            }),
            None if self.rows.len() > ROWS_MAX => Err(PriceError::TooManyRows),
            None if self.spot_labels.len() > SPOT_LABELS_MAX => Err(PriceError::TooManySpotLabels),
            None => Ok(self),
        }
    }

    fn add_file(&mut self, file: &PriceFile) -> Result<(), PriceError> {
        if let Some(code) = &file.currency {
            self.add_rates(code, file.exchange_rates.clone())?;
        }
        self.split = file.split.unwrap_or(self.split);
        for label in &file.spot_labels {
            if !self.spot_labels.contains(label) {
                self.spot_labels.push(label.clone());
            }
        }
        self.add(file.rows.clone())
    }

    fn add(&mut self, rows: Vec<PriceRow>) -> Result<(), PriceError> {
        // A first sheet in euros means books in euros; nobody has chosen otherwise yet.
        if self.currency.is_none() && !self.rows.iter().any(PriceRow::has_amount) {
            let mut named =
                rows.iter().filter(|row| row.has_amount()).filter_map(|row| row.currency.clone());
            self.currency = named.find(|code| code != USD && sheet::is_currency_code(code));
        }
        let cost_model = Text::from(self.currency());
        let mut by_key: BTreeMap<RowKey, PriceRow> =
            self.rows.drain(..).map(|row| (row.key(), row)).collect();
        for mut row in rows {
            // Each row keeps its currency, so that changing the books' cannot turn dollars into euros.
            row.currency = match row.currency.as_deref() {
                _ if !row.has_amount() => None,
                Some(written) if sheet::currency_can_mean(written, &cost_model) => {
                    Some(cost_model.clone())
                }
                Some("$") => Some(USD.into()),
                Some("¥") => return Err(PriceError::AmbiguousYen),
                written => Some(written.unwrap_or(&cost_model).into()),
            };
            by_key.entry(row.key()).and_modify(|older| older.update(row.clone())).or_insert(row);
        }
        self.rows = by_key.into_values().collect();
        Ok(())
    }

    /// The rates of other months stay while the currency does.
    fn add_rates(&mut self, code: &str, rates: Vec<ExchangeRate>) -> Result<(), PriceError> {
        let currency = self.currency.clone();
        let older = self.exchange_rates.clone();
        self.set_currency(code, rates)?;
        if self.currency == currency {
            self.exchange_rates.extend(older);
            self.exchange_rates.sort_by_key(|rate| rate.from);
            self.exchange_rates.dedup_by_key(|rate| rate.from);
        }
        Ok(())
    }

    fn set_currency(&mut self, code: &str, mut rates: Vec<ExchangeRate>) -> Result<(), PriceError> {
        self.currency = Some(currency_code(code)?);
        rates.sort_by_key(|rate| rate.from);
        if rates.windows(2).any(|pair| pair[0].from == pair[1].from) {
            return Err(PriceError::RepeatedExchangeRate);
        }
        if self.currency() == USD && !rates.is_empty() {
            return Err(PriceError::NeedlessExchangeRate);
        }
        self.exchange_rates = rates;
        Ok(())
    }
}

fn parse_rates(rates: &[String]) -> Result<Vec<ExchangeRate>, PriceError> {
    let parse = |rate: &String| {
        ExchangeRate::parse(rate).ok_or_else(|| PriceError::BadExchangeRate(excerpt(rate)))
    };
    rates.iter().map(parse).collect()
}

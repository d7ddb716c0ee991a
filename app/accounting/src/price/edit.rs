//! Changes to the price settings: how each is applied, and how the change log describes it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, abbreviated_list, excerpt};

use super::capacity_type::SpotLabel;
use super::exchange_rate::{ExchangeRate, USD};
use super::file::PriceFile;
use super::row::{PriceCells, PriceColumn, PriceRow, RowKey, parse_currency_code};
use super::settings::{PriceError, PriceSettings};
use super::split::PriceSplit;
use crate::sheet;

/// A change to the prices, as the page and the API send it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PriceEdit {
    /// Adds a row, or changes what it sets in the one for the same nodes and time.
    Set(BTreeMap<PriceColumn, String>),
    /// Replaces the first row with the second.
    Replace([BTreeMap<PriceColumn, String>; 2]),
    Remove(BTreeMap<PriceColumn, String>),
    /// Each rate is `0.92`, or `2026-11=0.92` to apply from that month.
    Currency {
        code: String,
        exchange_rates: Vec<String>,
    },
    Split(PriceSplit),
    /// The node labels that mark spot capacity, beyond the usual ones. They replace those that were
    /// set.
    SpotLabels(Vec<SpotLabel>),
    /// As `Currency`, but the rates of other months stay while the currency does.
    #[serde(skip)]
    MoreRates {
        code: String,
        exchange_rates: Vec<String>,
    },
    /// Adds all that a price file sets.
    #[serde(skip)]
    Add(PriceFile),
}

impl PriceEdit {
    /// Whether it sets the reporting currency explicitly, rather than through a price's sign.
    pub fn names_currency(&self) -> bool {
        match self {
            PriceEdit::Currency { .. } | PriceEdit::MoreRates { .. } => true,
            PriceEdit::Add(file) => file.currency.is_some(),
            _ => false,
        }
    }
}

/// Its entry in the change log.
impl fmt::Display for PriceEdit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PriceEdit::Set(cells) => write!(out, "Set a price: {}", describe(cells)),
            PriceEdit::Replace([old, new]) => {
                write!(out, "Changed a price from {} to {}", describe(old), describe(new))
            }
            PriceEdit::Remove(cells) => write!(out, "Removed a price: {}", describe(cells)),
            PriceEdit::Currency { code, exchange_rates }
            | PriceEdit::MoreRates { code, exchange_rates } => {
                write!(out, "Set the currency to {code}")?;
                for rate in exchange_rates {
                    write!(out, ", rate {rate}")?;
                }
                Ok(())
            }
            PriceEdit::Split(split) => write!(out, "Set the price split to {split}"),
            PriceEdit::SpotLabels(labels) if labels.is_empty() => {
                out.write_str("Set the spot labels to none")
            }
            PriceEdit::SpotLabels(labels) => {
                let labels: Vec<String> = labels.iter().map(ToString::to_string).collect();
                write!(out, "Set the spot labels to {}", labels.join(", "))
            }
            PriceEdit::Add(PriceFile { rows, .. }) => {
                let first_rows: Vec<String> = rows
                    .iter()
                    .take(3)
                    .map(|row| format!("({})", describe(&row.cells())))
                    .collect();
                write!(out, "Loaded a price file: {}", abbreviated_list(&first_rows, rows.len()))
            }
        }
    }
}

fn describe(cells: &PriceCells) -> String {
    let filled: Vec<String> = cells
        .iter()
        .filter(|(_, value)| !value.trim().is_empty())
        .map(|(column, value)| format!("{} {}", column.name(), excerpt(value)))
        .collect();
    filled.join(", ")
}

impl PriceSettings {
    /// These prices after an edit.
    pub fn edited(&self, edit: &PriceEdit) -> Result<PriceSettings, PriceError> {
        let mut prices = self.clone();
        match edit {
            PriceEdit::Set(cells) => prices.add_rows(vec![PriceRow::from_form(cells)?])?,
            PriceEdit::Replace([old, new]) => prices.replace_row(old, new)?,
            PriceEdit::Remove(cells) => prices.remove_row(cells)?,
            PriceEdit::Currency { code, exchange_rates } => {
                prices.set_currency(code, parse_rates(exchange_rates)?)?;
            }
            PriceEdit::MoreRates { code, exchange_rates } => {
                prices.add_rates(code, parse_rates(exchange_rates)?)?;
            }
            PriceEdit::Split(split) => prices.split = *split,
            PriceEdit::SpotLabels(labels) => prices.spot_labels.clone_from(labels),
            PriceEdit::Add(file) => prices.add_file(file)?,
        }
        prices.checked()
    }

    fn index_of(&self, row: &PriceRow) -> Option<usize> {
        let key = row.key();
        self.rows.iter().position(|other| other.key() == key)
    }

    fn remove_row(&mut self, cells: &PriceCells) -> Result<(), PriceError> {
        let index = self.index_of(&PriceRow::from_form(cells)?).ok_or(PriceError::NoSuchRow)?;
        self.rows.remove(index);
        Ok(())
    }

    fn replace_row(&mut self, old: &PriceCells, new: &PriceCells) -> Result<(), PriceError> {
        let row = PriceRow::from_form(new)?;
        self.remove_row(old)?;
        if self.index_of(&row).is_some() {
            return Err(PriceError::RepeatedRow);
        }
        self.add_rows(vec![row])
    }

    fn add_file(&mut self, file: &PriceFile) -> Result<(), PriceError> {
        if let Some(code) = &file.currency {
            self.add_rates(code, file.exchange_rates.clone())?;
        }
        if let Some(split) = file.split {
            self.split = split;
        }
        for label in &file.spot_labels {
            if !self.spot_labels.contains(label) {
                self.spot_labels.push(label.clone());
            }
        }
        self.add_rows(file.rows.clone())
    }

    fn add_rows(&mut self, rows: Vec<PriceRow>) -> Result<(), PriceError> {
        // If the first prices are in euros, so are the reports. Nobody has chosen otherwise yet.
        if self.currency.is_none() && !self.rows.iter().any(PriceRow::has_amount) {
            self.currency = rows
                .iter()
                .filter(|row| row.has_amount())
                .filter_map(|row| row.currency.clone())
                .find(|code| code != USD && sheet::is_currency_code(code));
        }
        let mut by_key: BTreeMap<RowKey, PriceRow> =
            self.rows.drain(..).map(|row| (row.key(), row)).collect();
        for mut row in rows {
            row.currency = self.currency_of_new_row(&row)?;
            match by_key.entry(row.key()) {
                Entry::Occupied(mut older) => older.get_mut().update(row)?,
                Entry::Vacant(place) => _ = place.insert(row),
            }
        }
        self.rows = by_key.into_values().collect();
        Ok(())
    }

    /// Each row keeps a currency, so that a change of the reporting one cannot turn dollars into
    /// euros.
    fn currency_of_new_row(&self, row: &PriceRow) -> Result<Option<Text>, PriceError> {
        if !row.has_amount() {
            return Ok(None);
        }
        let reporting = self.currency();
        let code = match row.currency.as_deref() {
            None => reporting,
            Some(written) if sheet::currency_can_mean(written, reporting) => reporting,
            Some("$") => USD,
            Some("¥") => return Err(PriceError::AmbiguousYen),
            Some(written) => written,
        };
        Ok(Some(code.into()))
    }

    /// The rates of other months stay while the currency does.
    fn add_rates(&mut self, code: &str, rates: Vec<ExchangeRate>) -> Result<(), PriceError> {
        let old_currency = self.currency.clone();
        let old_rates = self.exchange_rates.clone();
        self.set_currency(code, rates)?;
        if self.currency == old_currency {
            // The sort is stable, so of two rates for one month the new one comes first and stays.
            self.exchange_rates.extend(old_rates);
            self.exchange_rates.sort_by_key(|rate| rate.from);
            self.exchange_rates.dedup_by_key(|rate| rate.from);
        }
        Ok(())
    }

    fn set_currency(&mut self, code: &str, mut rates: Vec<ExchangeRate>) -> Result<(), PriceError> {
        self.currency = Some(parse_currency_code(code)?);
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
    rates
        .iter()
        .map(|rate| {
            ExchangeRate::parse(rate).ok_or_else(|| PriceError::BadExchangeRate(excerpt(rate)))
        })
        .collect()
}

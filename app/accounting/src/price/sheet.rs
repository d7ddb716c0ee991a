//! Price files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::row::{RowKey, currency_code};
use super::{
    ExchangeRate, Price, PriceColumn, PriceFile, PriceRow, PriceRowError, PriceSelector,
    PriceSettings, PriceSplit,
};
use crate::sheet::{self, NumberFormat, ParsedSheet, SheetStructureError};
use slicebook_model::text::{as_spreadsheet_text, named_enum, to_csv};
use slicebook_model::time::Zone;

type Cells = BTreeMap<PriceColumn, String>;

named_enum! {
    /// A column whose line sets something for all prices.
    Setting { ExchangeRate = "exchange_rate", Split = "split", SpotLabel = "spot_label" }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceFileError {
    #[error(transparent)]
    Shape(#[from] SheetStructureError),
    #[error("line {line}: {error}")]
    Row { line: u64, error: PriceRowError },
    #[error("line {line}: {cause}")]
    Setting { line: u64, cause: String },
    #[error(
        "line {line} contradicts line {earlier}: they are for the same nodes from the same time. Keep one, or give the newer a `from` date."
    )]
    Contradiction { line: u64, earlier: u64 },
    #[error(
        "line {line} looks like the total of the rows above, but would price every node. Remove it, or move it up if that is meant."
    )]
    Total { line: u64 },
}

pub fn is_sheet_name(name: &str) -> bool {
    [".csv", ".tsv"].iter().any(|ending| name.to_lowercase().ends_with(ending))
}

/// Whether a file is a price file, from its name and its first bytes. Excel saves "Unicode text" as `.txt`.
pub fn looks_like_price_file(name: &str, head: &[u8]) -> bool {
    is_sheet_name(name)
        || (name.to_lowercase().ends_with(".txt")
            && sheet::count_known_columns(head, &PriceColumn::NAMES) > 0)
}

/// The columns of price rows, and then those of settings.
fn names() -> Vec<&'static str> {
    PriceColumn::NAMES.into_iter().chain(Setting::NAMES).collect()
}

pub fn read_price_file(bytes: &[u8]) -> Result<PriceFile, PriceFileError> {
    let is_number = |name: &str| {
        name.parse().is_ok_and(PriceColumn::is_number) || name == Setting::ExchangeRate.name()
    };
    let ParsedSheet { lines, number_format: habits } =
        sheet::read(bytes, &names(), "instance_type,node_hourly", is_number)?;
    let mut file = PriceFile::default();
    let mut rows = Vec::new();
    for (line, mut cells) in lines {
        let settings = cells.split_off(&PriceColumn::ALL.len());
        let cells: Cells =
            cells.into_iter().map(|(column, cell)| (PriceColumn::ALL[column], cell)).collect();
        if let (Some(code), 1, true) =
            (cells.get(&PriceColumn::Currency), cells.len(), settings.is_empty())
        {
            file.name_currency(code).map_err(|cause| PriceFileError::Setting { line, cause })?;
        } else if settings.is_empty() {
            rows.push((
                line,
                PriceRow::from_cells(&cells, habits)
                    .map_err(|error| PriceFileError::Row { line, error })?,
            ));
        }
        for (column, cell) in settings {
            let setting = Setting::ALL[column - PriceColumn::ALL.len()];
            file.set(setting, &cell, &cells, habits)
                .map_err(|cause| PriceFileError::Setting { line, cause })?;
        }
    }
    if let Some(line) = total_line(&rows) {
        return Err(PriceFileError::Total { line });
    }
    Ok(PriceFile { rows: without_repeats(rows)?, ..file })
}

impl PriceFile {
    /// `beside` are the other cells of its line.
    fn set(
        &mut self,
        setting: Setting,
        cell: &str,
        beside: &Cells,
        habits: NumberFormat,
    ) -> Result<(), String> {
        let is_allowed = |column: &PriceColumn| {
            setting == Setting::ExchangeRate
                && matches!(column, PriceColumn::Currency | PriceColumn::From)
        };
        if let Some(column) = beside.keys().find(|column| !is_allowed(column)) {
            return Err(format!(
                "{} is for all prices, so give it a line without {}.",
                setting.name(),
                column.name()
            ));
        }
        match setting {
            Setting::ExchangeRate => self.add_rate(cell, beside, habits)?,
            Setting::Split if self.split.is_some() => {
                return Err("the split is set twice. Keep one.".into());
            }
            Setting::Split => self.split = Some(cell.parse()?),
            Setting::SpotLabel => self.spot_labels.push(cell.parse()?),
        }
        Ok(())
    }

    fn name_currency(&mut self, code: &str) -> Result<slicebook_model::text::Text, String> {
        let code = currency_code(code).map_err(|error| error.to_string())?;
        if *self.currency.get_or_insert(code.clone()) != code {
            return Err("the exchange rates are for two currencies, and the books have one.".into());
        }
        Ok(code)
    }

    fn add_rate(&mut self, cell: &str, beside: &Cells, habits: NumberFormat) -> Result<(), String> {
        let code = beside
            .get(&PriceColumn::Currency)
            .ok_or("an exchange rate needs its currency in the same line.")?;
        let code = self.name_currency(code)?;
        let from = beside
            .get(&PriceColumn::From)
            .map(|from| sheet::timestamp(from, habits, &Zone::UTC))
            .transpose();
        let from = from.map_err(|error| error.to_string())?;
        if from.is_some_and(|from| Zone::UTC.format(from, "%d %T") != "01 00:00:00") {
            return Err("an exchange rate holds from the first day of a month.".into());
        }
        let (per_usd, sign) = sheet::money(cell, habits).map_err(|error| error.to_string())?;
        if sign.is_some_and(|sign| !sheet::currency_can_mean(&sign, &code)) {
            return Err(format!(
                "an exchange rate is what one US dollar is in {code}, so write it in {code}."
            ));
        }
        let rate = ExchangeRate::new(from, per_usd)
            .ok_or("an exchange rate is above 0, and at most 100,000.")?;
        self.exchange_rates.push(rate);
        Ok(())
    }
}

/// A sum without a caption would be the price of every node.
fn total_line(rows: &[(u64, PriceRow)]) -> Option<u64> {
    let ((line, last), above) = rows.split_last()?;
    let (column, amount) = last
        .price
        .filter(|_| last.selector == PriceSelector::default() && last.from.is_none())?
        .cell();
    let parts: Vec<_> = above
        .iter()
        .filter_map(|(_, row)| row.price)
        .map(Price::cell)
        .filter(|part| part.0 == column)
        .collect();
    (parts.len() > 1 && !amount.is_zero() && amount == parts.iter().map(|part| part.1).sum())
        .then_some(*line)
}

/// Joins rows for the same nodes and time, unless they disagree.
fn without_repeats(rows: Vec<(u64, PriceRow)>) -> Result<Vec<PriceRow>, PriceFileError> {
    let mut by_key: BTreeMap<RowKey, (u64, PriceRow)> = BTreeMap::new();
    for (line, row) in rows {
        match by_key.entry(row.key()) {
            Entry::Vacant(place) => drop(place.insert((line, row))),
            Entry::Occupied(mut place) => {
                let (earlier, first) = place.get_mut();
                let prices_differ = first
                    .price
                    .zip(row.price)
                    .is_some_and(|(a, b)| a != b || first.currency != row.currency);
                let is_dismissed_once = first.is_dismissal() != row.is_dismissal();
                if prices_differ
                    || is_dismissed_once
                    || first.gpus.zip(row.gpus).is_some_and(|(a, b)| a != b)
                {
                    return Err(PriceFileError::Contradiction { line, earlier: *earlier });
                }
                first.update(row);
            }
        }
    }
    Ok(by_key.into_values().map(|(_, row)| row).collect())
}

/// A price file that reads back the same. It has a setting's column only if that is set.
pub fn write_price_file(prices: &PriceSettings) -> String {
    let of_rate = |rate: &ExchangeRate| {
        let from =
            rate.from.map(|from| (PriceColumn::From.name(), Zone::UTC.format_shortest(from)));
        let cells = [
            (Setting::ExchangeRate.name(), rate.per_usd.to_string()),
            (PriceColumn::Currency.name(), prices.currency().into()),
        ];
        cells.into_iter().chain(from).collect()
    };
    let of_row = |row: &PriceRow| {
        row.cells().into_iter().map(|(column, cell)| (column.name(), cell)).collect()
    };
    let mut lines: Vec<BTreeMap<&str, String>> = prices.rows().iter().map(of_row).collect();
    lines.extend(prices.exchange_rates().iter().map(of_rate));
    let is_unnamed = prices.currency() != super::USD && prices.exchange_rates().is_empty();
    lines.extend(
        is_unnamed.then(|| [(PriceColumn::Currency.name(), prices.currency().into())].into()),
    );
    let split = Some(prices.split()).filter(|&split| split != PriceSplit::default());
    lines.extend(split.map(|split| [(Setting::Split.name(), split.to_string())].into()));
    lines.extend(
        prices
            .spot_labels()
            .iter()
            .map(|label| [(Setting::SpotLabel.name(), label.to_string())].into()),
    );

    let is_used = |name: &&str| {
        PriceColumn::NAMES.contains(name) || lines.iter().any(|line| line.contains_key(name))
    };
    let header: Vec<String> = names().into_iter().filter(is_used).map(String::from).collect();
    let cell = |line: &BTreeMap<&str, String>, name: &str| {
        line.get(name).map(|cell| as_spreadsheet_text(cell).into_owned()).unwrap_or_default()
    };
    let body = lines.iter().map(|line| header.iter().map(|name| cell(line, name)).collect());
    to_csv([header.clone()].into_iter().chain(body))
}

//! Reads and writes price files: CSV with price rows, exchange rates, the split and spot labels.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use slicebook_model::text::{Text, as_spreadsheet_text, named_enum, to_csv};
use slicebook_model::time::Zone;

use super::capacity_type::SpotLabel;
use super::exchange_rate::{ExchangeRate, USD};
use super::row::{PriceCells, PriceColumn, PriceRow, PriceRowError, RowKey, parse_currency_code};
use super::selector::PriceSelector;
use super::settings::PriceSettings;
use super::split::PriceSplit;
use crate::sheet::{self, NumberFormat, SheetStructureError};

named_enum! {
    /// A column whose line sets something for all prices.
    SettingColumn { ExchangeRate = "exchange_rate", Split = "split", SpotLabel = "spot_label" }
}

/// A download has these columns only if a row uses them.
const RARE_COLUMNS: [PriceColumn; 5] = [
    PriceColumn::NodePool,
    PriceColumn::NodeLabel,
    PriceColumn::VcpuHourly,
    PriceColumn::GibHourly,
    PriceColumn::To,
];

/// The contents of a price file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PriceFile {
    pub rows: Vec<PriceRow>,
    /// The reporting currency, if the file names one.
    pub currency: Option<Text>,
    pub exchange_rates: Vec<ExchangeRate>,
    pub split: Option<PriceSplit>,
    pub spot_labels: Vec<SpotLabel>,
}

/// Why a price file cannot be read.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceFileError {
    #[error(transparent)]
    Shape(#[from] SheetStructureError),
    #[error("line {line}: {error}")]
    Row { line: u64, error: PriceRowError },
    #[error("line {line}: {cause}")]
    Setting { line: u64, cause: String },
    #[error(
        "line {line} contradicts line {earlier}: they are for the same nodes from the same time. \
         Keep one, or give the newer a `from` date."
    )]
    Contradiction { line: u64, earlier: u64 },
    #[error(
        "line {line} looks like the total of the rows above, but would price every node. \
         Remove it, or move it up if that is meant."
    )]
    Total { line: u64 },
}

struct NumberedRow {
    line: u64,
    row: PriceRow,
}

/// Whether a file's name says that it is CSV or TSV.
pub fn is_sheet_name(name: &str) -> bool {
    let name = name.to_lowercase();
    name.ends_with(".csv") || name.ends_with(".tsv")
}

/// Judges a file by its name and its first bytes. Excel saves "Unicode text" as `.txt`.
pub fn looks_like_price_file(name: &str, head: &[u8]) -> bool {
    let is_text = name.to_lowercase().ends_with(".txt");
    is_sheet_name(name) || (is_text && sheet::count_known_columns(head, &PriceColumn::NAMES) > 0)
}

/// The columns of price rows, and then those of settings.
fn column_names() -> Vec<&'static str> {
    PriceColumn::NAMES.into_iter().chain(SettingColumn::NAMES).collect()
}

fn is_number_column(name: &str) -> bool {
    name.parse().is_ok_and(PriceColumn::is_number) || name == SettingColumn::ExchangeRate.name()
}

pub fn read_price_file(bytes: &[u8]) -> Result<PriceFile, PriceFileError> {
    let sheet = sheet::read(bytes, &column_names(), "instance_type,node_hourly", is_number_column)?;
    let format = sheet.number_format;
    let mut file = PriceFile::default();
    let mut rows = Vec::new();
    for (line, mut cells) in sheet.lines {
        let setting_error = |cause| PriceFileError::Setting { line, cause };
        let settings = cells.split_off(&PriceColumn::ALL.len());
        let cells: PriceCells =
            cells.into_iter().map(|(index, cell)| (PriceColumn::ALL[index], cell)).collect();
        if !settings.is_empty() {
            for (index, cell) in settings {
                let setting = SettingColumn::ALL[index - PriceColumn::ALL.len()];
                file.add_setting(setting, &cell, &cells, format).map_err(setting_error)?;
            }
        } else if cells.len() == 1
            && let Some(code) = cells.get(&PriceColumn::Currency)
        {
            file.set_currency(code).map_err(setting_error)?;
        } else {
            let row = PriceRow::from_cells(&cells, format)
                .map_err(|error| PriceFileError::Row { line, error })?;
            rows.push(NumberedRow { line, row });
        }
    }
    if let Some(line) = total_line(&rows) {
        return Err(PriceFileError::Total { line });
    }
    file.rows = merge_repeated_rows(rows)?;
    Ok(file)
}

impl PriceFile {
    /// `others` are the other cells of its line.
    fn add_setting(
        &mut self,
        setting: SettingColumn,
        cell: &str,
        others: &PriceCells,
        format: NumberFormat,
    ) -> Result<(), String> {
        let allowed: &[PriceColumn] = match setting {
            SettingColumn::ExchangeRate => &[PriceColumn::Currency, PriceColumn::From],
            SettingColumn::Split | SettingColumn::SpotLabel => &[],
        };
        if let Some(other) = others.keys().find(|column| !allowed.contains(column)) {
            let setting = setting.name();
            return Err(format!(
                "{setting} is for all prices, so give it a line without {}.",
                other.name()
            ));
        }
        match setting {
            SettingColumn::ExchangeRate => self.add_exchange_rate(cell, others, format)?,
            SettingColumn::Split if self.split.is_some() => {
                return Err("the split is set twice. Keep one.".into());
            }
            SettingColumn::Split => self.split = Some(cell.parse()?),
            SettingColumn::SpotLabel => self.spot_labels.push(cell.parse()?),
        }
        Ok(())
    }

    /// Returns the code in upper case.
    fn set_currency(&mut self, code: &str) -> Result<Text, String> {
        let code = parse_currency_code(code).map_err(|error| error.to_string())?;
        if *self.currency.get_or_insert(code.clone()) != code {
            return Err("the exchange rates are for two currencies, and reports have one.".into());
        }
        Ok(code)
    }

    fn add_exchange_rate(
        &mut self,
        cell: &str,
        others: &PriceCells,
        format: NumberFormat,
    ) -> Result<(), String> {
        let Some(code) = others.get(&PriceColumn::Currency) else {
            return Err("an exchange rate needs its currency in the same line.".into());
        };
        let code = self.set_currency(code)?;
        let mut from = None;
        if let Some(date) = others.get(&PriceColumn::From) {
            let time =
                sheet::timestamp(date, format, &Zone::UTC).map_err(|error| error.to_string())?;
            if Zone::UTC.format(time, "%d %T") != "01 00:00:00" {
                return Err("an exchange rate holds from the first day of a month.".into());
            }
            from = Some(time);
        }
        let (per_usd, sign) = sheet::money(cell, format).map_err(|error| error.to_string())?;
        if sign.is_some_and(|sign| !sheet::currency_can_mean(&sign, &code)) {
            return Err(format!(
                "an exchange rate is what one US dollar is in {code}, so write it in {code}."
            ));
        }
        let Some(rate) = ExchangeRate::new(from, per_usd) else {
            return Err("an exchange rate is above 0, and at most 100,000.".into());
        };
        self.exchange_rates.push(rate);
        Ok(())
    }
}

/// The line of a last row that is the sum of those above. With no caption, it would price all
/// nodes.
fn total_line(rows: &[NumberedRow]) -> Option<u64> {
    let (last, above) = rows.split_last()?;
    let is_dated = last.row.from.is_some() || last.row.to.is_some();
    if last.row.selector != PriceSelector::default() || is_dated {
        return None;
    }
    let (total_column, total) = last.row.amounts().next()?;
    let amounts: Vec<Decimal> = above
        .iter()
        .flat_map(|numbered| numbered.row.amounts())
        .filter(|&(column, _)| column == total_column)
        .map(|(_, amount)| amount)
        .collect();
    let is_total = amounts.len() > 1 && !total.is_zero() && total == amounts.iter().sum();
    is_total.then_some(last.line)
}

/// Joins rows for the same nodes and time, unless they disagree.
fn merge_repeated_rows(rows: Vec<NumberedRow>) -> Result<Vec<PriceRow>, PriceFileError> {
    let mut by_key: BTreeMap<RowKey, NumberedRow> = BTreeMap::new();
    for numbered in rows {
        let key = numbered.row.key();
        let Some(first) = by_key.get_mut(&key) else {
            by_key.insert(key, numbered);
            continue;
        };
        if disagree(&first.row, &numbered.row) {
            return Err(PriceFileError::Contradiction { line: numbered.line, earlier: first.line });
        }
        let line = numbered.line;
        first.row.update(numbered.row).map_err(|error| PriceFileError::Row { line, error })?;
    }
    Ok(by_key.into_values().map(|numbered| numbered.row).collect())
}

fn disagree(a: &PriceRow, b: &PriceRow) -> bool {
    let both_have_prices = a.price.is_some() && b.price.is_some();
    let both_have_gpus = a.gpus.is_some() && b.gpus.is_some();
    let both_price_nodes_without_gpus =
        a.prices_nodes_without_gpus() && b.prices_nodes_without_gpus();
    (both_have_prices && (a.price != b.price || a.currency != b.currency))
        || (both_price_nodes_without_gpus && a.unit_rates != b.unit_rates)
        || (a.has_amount() && b.has_amount() && a.currency != b.currency)
        || (both_have_gpus && a.gpus != b.gpus)
        || a.is_dismissal() != b.is_dismissal()
}

/// A price file that reads back as `prices`. It has a setting's column only if that is set.
pub fn write_price_file(prices: &PriceSettings) -> String {
    let lines = lines_to_write(prices);
    let mut header = column_names();
    header.retain(|name| {
        let is_usual = name.parse().is_ok_and(|column| !RARE_COLUMNS.contains(&column));
        is_usual || lines.iter().any(|line| line.contains_key(name))
    });

    let mut records: Vec<Vec<String>> = vec![header.iter().map(|&name| name.into()).collect()];
    for line in &lines {
        let cells = header.iter().map(|name| line.get(name).map_or("", String::as_str));
        records.push(cells.map(|cell| as_spreadsheet_text(cell).into_owned()).collect());
    }
    to_csv(records)
}

/// Each line's cells, by the names of their columns.
fn lines_to_write(prices: &PriceSettings) -> Vec<BTreeMap<&'static str, String>> {
    let mut lines: Vec<BTreeMap<&str, String>> = Vec::new();
    for row in prices.rows() {
        lines.push(row.cells().into_iter().map(|(column, cell)| (column.name(), cell)).collect());
    }
    let currency_line = BTreeMap::from([(PriceColumn::Currency.name(), prices.currency().into())]);
    for rate in prices.exchange_rates() {
        let mut line = currency_line.clone();
        line.insert(SettingColumn::ExchangeRate.name(), rate.per_usd.to_string());
        if let Some(from) = rate.from {
            line.insert(PriceColumn::From.name(), Zone::UTC.format_shortest(from));
        }
        lines.push(line);
    }
    if prices.currency() != USD && prices.exchange_rates().is_empty() {
        lines.push(currency_line);
    }
    if prices.split() != PriceSplit::default() {
        lines.push(BTreeMap::from([(SettingColumn::Split.name(), prices.split().to_string())]));
    }
    for label in prices.spot_labels() {
        lines.push(BTreeMap::from([(SettingColumn::SpotLabel.name(), label.to_string())]));
    }
    lines
}

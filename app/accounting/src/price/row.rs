//! One of the user's price rows, and how it is read from the cells of a form or a file.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::gpu;
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{Span, Timestamp, Zone};
use slicebook_model::units::Share;

use super::node_label::NotANodeLabel;
use super::selector::PriceSelector;
use super::unit_rates::UnitRates;
use crate::sheet::{self, CellError, NumberFormat};

/// Ten million an hour is enough for any node in any currency, and keeps rates within 64 bits.
const HOURLY_MAX: u64 = 10_000_000;

named_enum! {
    /// A column of a price file.
    PriceColumn {
        Node = "node",
        NodePool = "node_pool",
        NodeLabel = "node_label",
        InstanceType = "instance_type",
        GpuModel = "gpu_model",
        Resource = "resource",
        CapacityType = "capacity_type",
        Region = "region",
        Cluster = "cluster",
        NodeHourly = "node_hourly",
        NodeMonthly = "node_monthly",
        GpuHourly = "gpu_hourly",
        DiscountPercent = "discount_percent",
        VcpuHourly = "vcpu_hourly",
        GibHourly = "gib_hourly",
        Currency = "currency",
        Gpus = "gpus",
        From = "from",
        To = "to",
    }
}

/// A price row as it was typed.
pub(super) type PriceCells = BTreeMap<PriceColumn, String>;

impl PriceColumn {
    /// The columns that can set a price. A row has at most one of them.
    pub const PRICES: [PriceColumn; 4] =
        [Self::NodeHourly, Self::NodeMonthly, Self::GpuHourly, Self::DiscountPercent];
    /// The columns of [`UnitRates`].
    pub const UNIT_RATES: [PriceColumn; 2] = [Self::VcpuHourly, Self::GibHourly];

    pub(super) fn is_number(self) -> bool {
        self == Self::Gpus || Self::PRICES.contains(&self) || Self::UNIT_RATES.contains(&self)
    }
}

/// Why some cells are not a valid price row.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceRowError {
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error("{column} is {value}, but must be {allowed}.")]
    OutOfRange { column: &'static str, value: Decimal, allowed: &'static str },
    #[error("the row has both {0} and {1}. Keep one of them.")]
    TwoPrices(&'static str, &'static str),
    #[error(
        "the row sets nothing. Fill in node_hourly, node_monthly, gpu_hourly, discount_percent, \
         vcpu_hourly, gib_hourly, gpus or resource."
    )]
    NothingSet,
    #[error(
        "`gpus` needs a node, a node_pool, a node_label, an instance_type or a resource in the \
         same row."
    )]
    GpusOfNothing,
    #[error("`to` must be after `from`. A row applies up to its `to`, and not on that day.")]
    EndsBeforeStart,
    #[error(transparent)]
    NodeLabel(#[from] NotANodeLabel),
    #[error(
        "`{0}` is no extended resource or DRA driver. Write its whole name, such as \
         example.com/npu."
    )]
    NotAResource(String),
    #[error("`gpus` 0 says that a resource is no accelerator, so the row can have no price.")]
    PriceOfNoGpus,
    #[error("capacity_type `{0}` is neither on-demand nor spot.")]
    UnknownCapacityType(String),
    #[error(transparent)]
    AmbiguousModel(#[from] gpu::AmbiguousModel),
    #[error("`{0}` is not a currency. Write a three-letter code such as EUR.")]
    NotACurrency(String),
    #[error("the price is marked {0}, but its currency is given as {1}. Make them agree.")]
    TwoCurrencies(Text, Text),
    #[error(
        "the row for those nodes is in {0}, and this would add an amount in {1}. Give its price \
         and its unit rates one currency."
    )]
    RatesInOtherCurrency(Text, Text),
}

/// The ways in which a row can set a price.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    NodeHourly(Decimal),
    NodeMonthly(Decimal),
    GpuHourly(Decimal),
    /// Off the list price.
    DiscountPercent(Decimal),
}

/// What the user says about some nodes for some time: their price, their GPUs, or both.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriceRow {
    pub selector: PriceSelector,
    /// `None` for all time.
    pub from: Option<Timestamp>,
    /// The first second in which it no longer applies. `None` for no end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<Timestamp>,
    pub price: Option<Price>,
    /// They price nodes without GPUs, and are added to a price per GPU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit_rates: Option<UnitRates>,
    /// Until the row joins the settings, this can be missing, or an ambiguous `$` or `¥`.
    pub currency: Option<Text>,
    /// The physical GPUs in each node. Zero dismisses the selector's resource.
    pub gpus: Option<Decimal>,
}

/// What makes two rows conflict: the same nodes for the same time, however they are spelled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey {
    selector: Vec<(PriceColumn, String)>,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
}

impl Price {
    /// Its column, and the number in it.
    pub fn cell(self) -> (PriceColumn, Decimal) {
        match self {
            Price::NodeHourly(amount) => (PriceColumn::NodeHourly, amount),
            Price::NodeMonthly(amount) => (PriceColumn::NodeMonthly, amount),
            Price::GpuHourly(amount) => (PriceColumn::GpuHourly, amount),
            Price::DiscountPercent(amount) => (PriceColumn::DiscountPercent, amount),
        }
    }

    /// Reads a cell in one of [`PriceColumn::PRICES`], and any currency that is written in it.
    fn parse(
        column: PriceColumn,
        cell: &str,
        format: NumberFormat,
    ) -> Result<(Price, Option<Text>), PriceRowError> {
        let (amount, currency) = parse_amount(column, cell, format)?;
        let price = match column {
            PriceColumn::NodeMonthly => Price::NodeMonthly(amount),
            PriceColumn::GpuHourly => Price::GpuHourly(amount),
            PriceColumn::DiscountPercent => Price::DiscountPercent(amount),
            _ => Price::NodeHourly(amount),
        };
        Ok((price, currency))
    }
}

/// Reads the cell of a price or a unit rate, and any currency that is written in it.
fn parse_amount(
    column: PriceColumn,
    cell: &str,
    mut format: NumberFormat,
) -> Result<(Decimal, Option<Text>), PriceRowError> {
    // Nobody prices a month to a tenth of a cent, and who writes `7.300 €` groups with dots.
    if column == PriceColumn::NodeMonthly || cell.ends_with('€') {
        format.usual_mark = None;
    }
    let (value, currency) = match column {
        PriceColumn::DiscountPercent => (sheet::percent(cell, format)?, None),
        _ => sheet::money(cell, format)?,
    };
    let (max, allowed) = match column {
        PriceColumn::NodeMonthly => (HOURLY_MAX * 100, "from 0 to a billion"),
        PriceColumn::DiscountPercent => (100, "from 0 to 100"),
        _ => (HOURLY_MAX, "from 0 to 10 million"),
    };
    if value < Decimal::ZERO || value > max.into() {
        return Err(PriceRowError::OutOfRange { column: column.name(), value, allowed });
    }
    Ok((value, currency))
}

impl PriceRow {
    /// Reads a row from a form, whose numbers have a decimal point unless they plainly do not.
    pub fn from_form(cells: &BTreeMap<PriceColumn, String>) -> Result<PriceRow, PriceRowError> {
        PriceRow::from_cells(cells, NumberFormat::OF_FORMS)
    }

    pub(super) fn from_cells(
        cells: &PriceCells,
        format: NumberFormat,
    ) -> Result<PriceRow, PriceRowError> {
        let selector = PriceSelector::from_cells(cells)?;
        let mut row = PriceRow { selector, ..PriceRow::default() };
        if let Some(cell) = filled_cell(cells, PriceColumn::From) {
            row.from = Some(sheet::timestamp(cell, format, &Zone::UTC)?);
        }
        if let Some(cell) = filled_cell(cells, PriceColumn::To) {
            row.to = Some(sheet::timestamp(cell, format, &Zone::UTC)?);
        }
        if let Some(cell) = filled_cell(cells, PriceColumn::Currency) {
            row.currency = Some(parse_currency_code(cell)?);
        }
        for column in PriceColumn::PRICES {
            if let Some(cell) = filled_cell(cells, column) {
                row.set_price(column, cell, format)?;
            }
        }
        for column in PriceColumn::UNIT_RATES {
            if let Some(cell) = filled_cell(cells, column) {
                row.set_unit_rate(column, cell, format)?;
            }
        }
        if let Some(cell) = filled_cell(cells, PriceColumn::Gpus) {
            row.gpus = Some(sheet::number(cell, format)?);
        }
        row.check()?;
        Ok(row)
    }

    fn set_price(
        &mut self,
        column: PriceColumn,
        cell: &str,
        format: NumberFormat,
    ) -> Result<(), PriceRowError> {
        if let Some((earlier, _)) = self.price.map(Price::cell) {
            return Err(PriceRowError::TwoPrices(earlier.name(), column.name()));
        }
        let (price, marked) = Price::parse(column, cell, format)?;
        self.price = Some(price);
        self.take_currency(marked)
    }

    fn set_unit_rate(
        &mut self,
        column: PriceColumn,
        cell: &str,
        format: NumberFormat,
    ) -> Result<(), PriceRowError> {
        let (rate, marked) = parse_amount(column, cell, format)?;
        let rates = self.unit_rates.get_or_insert_default();
        match column {
            PriceColumn::VcpuHourly => rates.vcpu_hourly = Some(rate),
            _ => rates.gib_hourly = Some(rate),
        }
        self.take_currency(marked)
    }

    /// `marked` is the currency that is written beside an amount, if any is.
    fn take_currency(&mut self, marked: Option<Text>) -> Result<(), PriceRowError> {
        match (marked, &self.currency) {
            (Some(marked), Some(named)) if !sheet::currency_can_mean(&marked, named) => {
                return Err(PriceRowError::TwoCurrencies(marked, named.clone()));
            }
            (marked, None) => self.currency = marked,
            (_, Some(_)) => {}
        }
        Ok(())
    }

    fn check(&self) -> Result<(), PriceRowError> {
        if !self.has_price() && !self.affects_gpu_count() {
            return Err(PriceRowError::NothingSet);
        }
        if self.span().end <= self.span().start {
            return Err(PriceRowError::EndsBeforeStart);
        }
        if self.has_named_node_price()
            && let Some((price_column, _)) = self.price.map(Price::cell)
            && let Some((rate_column, _)) = self.unit_rates.and_then(|rates| rates.cells().next())
        {
            return Err(PriceRowError::TwoPrices(price_column.name(), rate_column.name()));
        }
        if self.is_dismissal() {
            return if self.has_price() { Err(PriceRowError::PriceOfNoGpus) } else { Ok(()) };
        }
        let Some(value) = self.gpus else { return Ok(()) };
        if value < Decimal::new(1, 2) || value > Share::GPUS_MAX.into() {
            let allowed = "from 0.01 to 4096";
            return Err(PriceRowError::OutOfRange { column: "gpus", value, allowed });
        }
        if !self.selector.names_nodes() && self.selector.resource.is_none() {
            return Err(PriceRowError::GpusOfNothing);
        }
        Ok(())
    }

    /// The time in which it applies. An end that it lacks is as far away as can be.
    pub(super) fn span(&self) -> Span {
        Span { start: self.from.unwrap_or(Timestamp::MIN), end: self.to.unwrap_or(Timestamp::MAX) }
    }

    fn has_price(&self) -> bool {
        self.price.is_some() || self.unit_rates.is_some()
    }

    /// Whether it has a price for whole nodes, and names them. One that is for a whole region or
    /// cluster is meant for its GPU nodes, which cost many times as much as the others.
    pub(super) fn has_named_node_price(&self) -> bool {
        matches!(self.price, Some(Price::NodeHourly(_) | Price::NodeMonthly(_)))
            && self.selector.names_nodes()
    }

    pub(super) fn prices_nodes_without_gpus(&self) -> bool {
        self.has_named_node_price() || self.unit_rates.is_some()
    }

    /// Whether it says that its resource is no accelerator.
    pub fn is_dismissal(&self) -> bool {
        self.selector.resource.is_some() && self.gpus.is_some_and(|gpus| gpus.is_zero())
    }

    pub(crate) fn affects_gpu_count(&self) -> bool {
        self.gpus.is_some() || self.selector.resource.is_some()
    }

    /// Whether it has an amount of money, and so a currency.
    pub(super) fn has_amount(&self) -> bool {
        self.unit_rates.is_some() || !matches!(self.price, None | Some(Price::DiscountPercent(_)))
    }

    /// Its price and its unit rates, each with its column.
    pub(super) fn amounts(&self) -> impl Iterator<Item = (PriceColumn, Decimal)> {
        let unit_rates = self.unit_rates.into_iter().flat_map(UnitRates::cells);
        self.price.map(Price::cell).into_iter().chain(unit_rates)
    }

    /// The cells that read back as this row.
    pub fn cells(&self) -> BTreeMap<PriceColumn, String> {
        let mut cells: PriceCells =
            self.selector.cells().map(|(column, value)| (column, value.into())).collect();
        for (column, amount) in self.amounts() {
            // A monthly price with three decimals could be read as thousands.
            let is_ambiguous = column == PriceColumn::NodeMonthly && amount.scale() == 3;
            cells.insert(column, format!("{amount}{}", if is_ambiguous { "0" } else { "" }));
        }
        if let Some(currency) = &self.currency {
            cells.insert(PriceColumn::Currency, currency.to_string());
        }
        if let Some(gpus) = self.gpus {
            cells.insert(PriceColumn::Gpus, gpus.to_string());
        }
        if let Some(from) = self.from {
            cells.insert(PriceColumn::From, Zone::UTC.format_shortest(from));
        }
        if let Some(to) = self.to {
            cells.insert(PriceColumn::To, Zone::UTC.format_shortest(to));
        }
        cells
    }

    pub(super) fn key(&self) -> RowKey {
        let models: String = self.selector.models().iter().map(|model| model.name).collect();
        let selector = self.selector.cells().map(|(column, value)| match column {
            PriceColumn::GpuModel if !models.is_empty() => (column, models.clone()),
            _ => (column, value.to_lowercase()),
        });
        RowKey { selector: selector.collect(), from: self.from, to: self.to }
    }

    /// Takes over what `newer` sets, and keeps the rest. A row has one currency, so that fails if
    /// an amount in another would stay.
    pub(super) fn update(&mut self, newer: PriceRow) -> Result<(), PriceRowError> {
        if self.is_dismissal() || newer.is_dismissal() {
            *self = newer;
            return Ok(());
        }
        // Unit rates and the price of a named node are two ways to price the same nodes.
        let replaces_rates = self.prices_nodes_without_gpus() && newer.prices_nodes_without_gpus();
        if newer.price.is_some() || (replaces_rates && self.has_named_node_price()) {
            self.price = None;
        }
        if replaces_rates {
            self.unit_rates = None;
        }
        if !self.has_amount() {
            self.currency = None;
        }
        if newer.has_amount() {
            if let (Some(kept), Some(added)) = (&self.currency, &newer.currency)
                && kept != added
            {
                return Err(PriceRowError::RatesInOtherCurrency(kept.clone(), added.clone()));
            }
            self.currency = newer.currency.or(self.currency.take());
        }
        self.price = newer.price.or(self.price);
        self.unit_rates = newer.unit_rates.or(self.unit_rates);
        self.gpus = newer.gpus.or(self.gpus);
        Ok(())
    }
}

pub(super) fn filled_cell(cells: &PriceCells, column: PriceColumn) -> Option<&str> {
    cells.get(&column).map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
}

pub(super) fn parse_currency_code(text: &str) -> Result<Text, PriceRowError> {
    let text = text.trim();
    if !sheet::is_currency_code(text) {
        return Err(PriceRowError::NotACurrency(excerpt(text)));
    }
    Ok(text.to_uppercase().into())
}

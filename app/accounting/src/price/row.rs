//! One of the user's price rows, and how it is read from the cells of a form or a file.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use slicebook_model::gpu::{self, AcceleratorModel};
use slicebook_model::text::{Text, alphanumeric_lowercase, excerpt, named_enum};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_model::units::Share;

use super::capacity_type::CapacityType;
use super::machine::NodeDescription;
use crate::sheet::{self, CellError, NumberFormat};

/// Ten million an hour is enough for any node in any currency, and keeps rates within 64 bits.
const HOURLY_MAX: u64 = 10_000_000;

named_enum! {
    /// A column of a price file.
    PriceColumn {
        Node = "node",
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
        Currency = "currency",
        Gpus = "gpus",
        From = "from",
    }
}

/// A price row as it was typed.
pub(super) type PriceCells = BTreeMap<PriceColumn, String>;

impl PriceColumn {
    /// The columns that can set a price. A row has at most one of them.
    pub const PRICES: [PriceColumn; 4] =
        [Self::NodeHourly, Self::NodeMonthly, Self::GpuHourly, Self::DiscountPercent];

    pub(super) fn is_number(self) -> bool {
        self == PriceColumn::Gpus || PriceColumn::PRICES.contains(&self)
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
         gpus or resource."
    )]
    NothingSet,
    #[error("`gpus` needs a node, an instance_type or a resource in the same row.")]
    GpusOfNothing,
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
}

/// The nodes that a price row is for. The most specific field comes first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct PriceSelector {
    pub node: Option<Text>,
    pub instance_type: Option<Text>,
    pub gpu_model: Option<Text>,
    /// An extended resource or a DRA driver. The row also makes it its nodes' accelerator.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<Text>,
    pub capacity_type: Option<CapacityType>,
    pub region: Option<Text>,
    pub cluster: Option<Text>,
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

/// What the user says about some nodes from some time on: their price, their GPUs, or both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriceRow {
    pub selector: PriceSelector,
    /// `None` for all time.
    pub from: Option<Timestamp>,
    pub price: Option<Price>,
    /// Until the row joins the settings, this can be missing, or an ambiguous `$` or `¥`.
    pub currency: Option<Text>,
    /// The physical GPUs in each node. Zero dismisses the selector's resource.
    pub gpus: Option<Decimal>,
}

/// What makes two rows conflict: the same nodes from the same time, however they are spelled.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct RowKey {
    selector: Vec<(PriceColumn, String)>,
    from: Option<Timestamp>,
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
        mut format: NumberFormat,
    ) -> Result<(Price, Option<Text>), PriceRowError> {
        // Nobody prices a month to a tenth of a cent, and who writes `7.300 €` groups with dots.
        if column == PriceColumn::NodeMonthly || cell.ends_with('€') {
            format.usual_mark = None;
        }
        if column == PriceColumn::DiscountPercent {
            return Ok((Price::DiscountPercent(sheet::percent(cell, format)?).checked()?, None));
        }
        let (amount, currency) = sheet::money(cell, format)?;
        let price = match column {
            PriceColumn::NodeMonthly => Price::NodeMonthly(amount),
            PriceColumn::GpuHourly => Price::GpuHourly(amount),
            _ => Price::NodeHourly(amount),
        };
        Ok((price.checked()?, currency))
    }

    fn checked(self) -> Result<Price, PriceRowError> {
        let (max, allowed) = match self {
            Price::NodeHourly(_) | Price::GpuHourly(_) => (HOURLY_MAX, "from 0 to 10 million"),
            Price::NodeMonthly(_) => (HOURLY_MAX * 100, "from 0 to a billion"),
            Price::DiscountPercent(_) => (100, "from 0 to 100"),
        };
        let (column, value) = self.cell();
        if value < Decimal::ZERO || value > max.into() {
            return Err(PriceRowError::OutOfRange { column: column.name(), value, allowed });
        }
        Ok(self)
    }
}

impl PriceSelector {
    fn from_cells(cells: &PriceCells) -> Result<PriceSelector, PriceRowError> {
        let cell = |column| filled_cell(cells, column);
        if let Some(model) = cell(PriceColumn::GpuModel) {
            gpu::check_unambiguous(model)?;
        }
        Ok(PriceSelector {
            node: cell(PriceColumn::Node).map(Text::from),
            instance_type: cell(PriceColumn::InstanceType).map(Text::from),
            gpu_model: cell(PriceColumn::GpuModel).map(Text::from),
            resource: cell(PriceColumn::Resource).map(parse_resource_name).transpose()?,
            capacity_type: cell(PriceColumn::CapacityType).map(parse_capacity_type).transpose()?,
            region: cell(PriceColumn::Region).map(Text::from),
            cluster: cell(PriceColumn::Cluster).map(Text::from),
        })
    }

    /// The fields that are set, the most specific first.
    pub fn cells(&self) -> impl Iterator<Item = (PriceColumn, &str)> {
        let fields = [
            (PriceColumn::Node, self.node.as_deref()),
            (PriceColumn::InstanceType, self.instance_type.as_deref()),
            (PriceColumn::GpuModel, self.gpu_model.as_deref()),
            (PriceColumn::Resource, self.resource.as_deref()),
            (PriceColumn::CapacityType, self.capacity_type.map(CapacityType::name)),
            (PriceColumn::Region, self.region.as_deref()),
            (PriceColumn::Cluster, self.cluster.as_deref()),
        ];
        fields.into_iter().filter_map(|(column, value)| Some((column, value?)))
    }

    /// Such as "p5.48xlarge, spot".
    pub fn describe(&self) -> String {
        self.joined(", ")
    }

    /// Its values with a separator between them, or "all nodes".
    pub(crate) fn joined(&self, separator: &str) -> String {
        let values: Vec<&str> = self.cells().map(|(_, value)| value).collect();
        if values.is_empty() { "all nodes".into() } else { values.join(separator) }
    }

    /// Of two rows that match, the heavier wins. Each field outweighs all later ones together.
    pub fn weight(&self) -> u32 {
        self.cells().map(|(column, _)| 1 << (PriceColumn::Cluster as u32 - column as u32)).sum()
    }

    /// The known models that its `gpu_model` covers.
    pub(super) fn models(&self) -> Vec<&'static AcceleratorModel> {
        let Some(typed) = &self.gpu_model else { return Vec::new() };
        gpu::models_for_user_input(typed).unwrap_or_default()
    }

    /// `models` is the result of [`Self::models`], which is too slow to repeat for every node.
    pub(super) fn matches(
        &self,
        machine: &NodeDescription,
        models: &[&'static AcceleratorModel],
    ) -> bool {
        allows(&self.node, Some(&machine.node))
            && allows(&self.instance_type, machine.instance_type.as_ref())
            && allows(&self.region, machine.region.as_ref())
            && allows(&self.cluster, Some(&machine.cluster))
            && self.resource.as_ref().is_none_or(|wanted| machine.resource(wanted).is_some())
            && self.capacity_type.is_none_or(|wanted| wanted == machine.capacity_type)
            && self.gpu_model.as_ref().is_none_or(|typed| {
                machine.model.as_ref().is_some_and(|model| model.is_named(typed, models))
            })
    }
}

/// Whether a selector's field is not set, or equals a node's value in any case.
fn allows(wanted: &Option<Text>, actual: Option<&Text>) -> bool {
    let Some(wanted) = wanted else { return true };
    actual.is_some_and(|actual| actual.eq_ignore_ascii_case(wanted))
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
        let mut row = PriceRow { selector, from: None, price: None, currency: None, gpus: None };
        if let Some(cell) = filled_cell(cells, PriceColumn::From) {
            row.from = Some(sheet::timestamp(cell, format, &Zone::UTC)?);
        }
        if let Some(cell) = filled_cell(cells, PriceColumn::Currency) {
            row.currency = Some(parse_currency_code(cell)?);
        }
        for column in PriceColumn::PRICES {
            if let Some(cell) = filled_cell(cells, column) {
                row.set_price(column, cell, format)?;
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
        let PriceSelector { node, instance_type, resource, .. } = &self.selector;
        if self.price.is_none() && self.gpus.is_none() && resource.is_none() {
            return Err(PriceRowError::NothingSet);
        }
        if self.is_dismissal() {
            return if self.price.is_some() { Err(PriceRowError::PriceOfNoGpus) } else { Ok(()) };
        }
        let Some(value) = self.gpus else { return Ok(()) };
        if value < Decimal::new(1, 2) || value > Share::GPUS_MAX.into() {
            let allowed = "from 0.01 to 4096";
            return Err(PriceRowError::OutOfRange { column: "gpus", value, allowed });
        }
        if node.is_none() && instance_type.is_none() && resource.is_none() {
            return Err(PriceRowError::GpusOfNothing);
        }
        Ok(())
    }

    pub(super) fn is_in_force(&self, time: Timestamp) -> bool {
        self.from.is_none_or(|from| from <= time)
    }

    /// Whether it says that its resource is no accelerator.
    pub fn is_dismissal(&self) -> bool {
        self.selector.resource.is_some() && self.gpus.is_some_and(|gpus| gpus.is_zero())
    }

    pub(crate) fn affects_gpu_count(&self) -> bool {
        self.gpus.is_some() || self.selector.resource.is_some()
    }

    /// Whether its price is an amount of money, and so has a currency.
    pub(super) fn has_amount(&self) -> bool {
        !matches!(self.price, None | Some(Price::DiscountPercent(_)))
    }

    /// The cells that read back as this row.
    pub fn cells(&self) -> BTreeMap<PriceColumn, String> {
        let mut cells: PriceCells =
            self.selector.cells().map(|(column, value)| (column, value.into())).collect();
        if let Some((column, amount)) = self.price.map(Price::cell) {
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
        cells
    }

    pub(super) fn key(&self) -> RowKey {
        let models: String = self.selector.models().iter().map(|model| model.name).collect();
        let selector = self.selector.cells().map(|(column, value)| match column {
            PriceColumn::GpuModel if !models.is_empty() => (column, models.clone()),
            _ => (column, value.to_lowercase()),
        });
        RowKey { selector: selector.collect(), from: self.from }
    }

    /// Takes over what `newer` sets, and keeps the rest.
    pub(super) fn update(&mut self, newer: PriceRow) {
        if self.is_dismissal() || newer.is_dismissal() {
            *self = newer;
            return;
        }
        self.gpus = newer.gpus.or(self.gpus);
        if newer.price.is_some() {
            self.price = newer.price;
            self.currency = newer.currency;
        }
    }
}

fn filled_cell(cells: &PriceCells, column: PriceColumn) -> Option<&str> {
    cells.get(&column).map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
}

pub(super) fn parse_currency_code(text: &str) -> Result<Text, PriceRowError> {
    let text = text.trim();
    if !sheet::is_currency_code(text) {
        return Err(PriceRowError::NotACurrency(excerpt(text)));
    }
    Ok(text.to_uppercase().into())
}

/// A resource has a domain and a name, and a driver is a domain.
fn parse_resource_name(text: &str) -> Result<Text, PriceRowError> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    if !text.contains(['/', '.']) || !text.chars().all(is_allowed) {
        return Err(PriceRowError::NotAResource(excerpt(text)));
    }
    Ok(text.into())
}

/// Reads a capacity type in any of its usual spellings.
pub fn parse_capacity_type(text: &str) -> Result<CapacityType, PriceRowError> {
    match alphanumeric_lowercase(text).as_str() {
        "ondemand" => Ok(CapacityType::OnDemand),
        "spot" | "preemptible" => Ok(CapacityType::Spot),
        _ => Err(PriceRowError::UnknownCapacityType(excerpt(text))),
    }
}

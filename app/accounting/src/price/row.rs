//! One of the user's price rows, and how it is read from its cells.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{CapacityType, NodeDescription};
use crate::sheet::{self, CellError, NumberFormat};
use slicebook_model::gpu;
use slicebook_model::text::{Text, alphanumeric_lowercase, excerpt, named_enum};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_model::units::Share;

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

impl PriceColumn {
    pub const PRICES: [PriceColumn; 4] = [
        PriceColumn::NodeHourly,
        PriceColumn::NodeMonthly,
        PriceColumn::GpuHourly,
        PriceColumn::DiscountPercent,
    ];

    pub(super) fn is_number(self) -> bool {
        self == PriceColumn::Gpus || PriceColumn::PRICES.contains(&self)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PriceRowError {
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error("{column} is {value}, but must be {allowed}.")]
    OutOfRange { column: &'static str, value: Decimal, allowed: &'static str },
    #[error("the row has both {0} and {1}. Keep one of them.")]
    TwoPrices(&'static str, &'static str),
    #[error(
        "the row sets nothing. Fill in node_hourly, node_monthly, gpu_hourly, discount_percent, gpus or resource."
    )]
    NothingSet,
    #[error("`gpus` needs a node, an instance_type or a resource in the same row.")]
    GpusOfNothing,
    #[error(
        "`{0}` is no extended resource or DRA driver. Write its whole name, such as example.com/npu."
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

/// The nodes that a row is for. The fields stand in the order of their weight.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Price {
    NodeHourly(Decimal),
    NodeMonthly(Decimal),
    GpuHourly(Decimal),
    DiscountPercent(Decimal),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PriceRow {
    pub selector: PriceSelector,
    pub from: Option<Timestamp>,
    pub price: Option<Price>,
    /// Empty until the row joins the books, if its sheet named none. `$` and `¥` are whichever of those they use.
    pub currency: Option<Text>,
    pub gpus: Option<Decimal>,
}

impl Price {
    pub fn cell(self) -> (PriceColumn, Decimal) {
        match self {
            Price::NodeHourly(amount) => (PriceColumn::NodeHourly, amount),
            Price::NodeMonthly(amount) => (PriceColumn::NodeMonthly, amount),
            Price::GpuHourly(amount) => (PriceColumn::GpuHourly, amount),
            Price::DiscountPercent(amount) => (PriceColumn::DiscountPercent, amount),
        }
    }

    fn checked(column: PriceColumn, value: Decimal) -> Result<Price, PriceRowError> {
        let (price, most, allowed) = match column {
            PriceColumn::NodeHourly => {
                (Price::NodeHourly(value), HOURLY_MAX, "from 0 to 10 million")
            }
            PriceColumn::GpuHourly => (Price::GpuHourly(value), HOURLY_MAX, "from 0 to 10 million"),
            PriceColumn::NodeMonthly => {
                (Price::NodeMonthly(value), HOURLY_MAX * 100, "from 0 to a billion")
            }
            _ => (Price::DiscountPercent(value), 100, "from 0 to 100"),
        };
        let in_range = Decimal::ZERO <= value && value <= most.into();
        in_range.then_some(price).ok_or(PriceRowError::OutOfRange {
            column: column.name(),
            value,
            allowed,
        })
    }
}

impl PriceSelector {
    pub fn cells(&self) -> impl Iterator<Item = (PriceColumn, &str)> {
        let capacity_type = self.capacity_type.map(CapacityType::name);
        let values = [
            self.node.as_deref(),
            self.instance_type.as_deref(),
            self.gpu_model.as_deref(),
            self.resource.as_deref(),
            capacity_type,
            self.region.as_deref(),
            self.cluster.as_deref(),
        ];
        PriceColumn::ALL
            .into_iter()
            .zip(values)
            .filter_map(|(column, value)| Some((column, value?)))
    }

    /// "p5.48xlarge, spot".
    pub(crate) fn describe(&self) -> String {
        let named: Vec<&str> = self.cells().map(|(_, value)| value).collect();
        if named.is_empty() { "all nodes".into() } else { named.join(", ") }
    }

    /// Of two rows that match, the heavier wins.
    pub(crate) fn weight(&self) -> u32 {
        self.cells().map(|(column, _)| 1 << (PriceColumn::Cluster as u32 - column as u32)).sum()
    }

    /// The known models that its `gpu_model` covers.
    pub(super) fn models(&self) -> Vec<&'static gpu::AcceleratorModel> {
        self.gpu_model
            .as_deref()
            .and_then(|words| gpu::models_for_user_input(words).ok())
            .unwrap_or_default()
    }

    pub(super) fn matches(
        &self,
        machine: &NodeDescription,
        models: &[&'static gpu::AcceleratorModel],
    ) -> bool {
        let same = |wanted: &Option<Text>, actual: Option<&Text>| {
            wanted.as_ref().is_none_or(|wanted| {
                actual.is_some_and(|actual| actual.eq_ignore_ascii_case(wanted))
            })
        };
        same(&self.node, Some(&machine.node))
            && same(&self.instance_type, machine.instance_type.as_ref())
            && same(&self.region, machine.region.as_ref())
            && same(&self.cluster, Some(&machine.cluster))
            && self.resource.as_ref().is_none_or(|wanted| machine.resource(wanted).is_some())
            && self.capacity_type.is_none_or(|wanted| wanted == machine.capacity_type)
            && self.gpu_model.as_ref().is_none_or(|words| {
                machine.model.as_ref().is_some_and(|model| model.is_named(words, models))
            })
    }
}

/// What makes two rows rivals: the same nodes from the same time, however they are spelled.
pub(super) type RowKey = (Vec<(PriceColumn, String)>, Option<Timestamp>);

impl PriceRow {
    /// Reads a row from a form, whose numbers have a decimal point unless they plainly do not.
    pub fn from_form(cells: &BTreeMap<PriceColumn, String>) -> Result<PriceRow, PriceRowError> {
        PriceRow::from_cells(cells, NumberFormat::OF_FORMS)
    }

    pub(super) fn from_cells(
        cells: &BTreeMap<PriceColumn, String>,
        habits: NumberFormat,
    ) -> Result<PriceRow, PriceRowError> {
        let cell =
            |column| cells.get(&column).map(|cell| cell.trim()).filter(|cell| !cell.is_empty());
        let text = |column| cell(column).map(Text::from);
        let selector = PriceSelector {
            node: text(PriceColumn::Node),
            instance_type: text(PriceColumn::InstanceType),
            gpu_model: cell(PriceColumn::GpuModel)
                .map(|words| gpu::check_unambiguous(words).map(|()| words.into()))
                .transpose()?,
            resource: cell(PriceColumn::Resource).map(resource_name).transpose()?,
            capacity_type: cell(PriceColumn::CapacityType).map(parse_capacity_type).transpose()?,
            region: text(PriceColumn::Region),
            cluster: text(PriceColumn::Cluster),
        };
        let from = cell(PriceColumn::From)
            .map(|from| sheet::timestamp(from, habits, &Zone::UTC))
            .transpose()?;
        let mut row = PriceRow {
            selector,
            from,
            price: None,
            currency: cell(PriceColumn::Currency).map(currency_code).transpose()?,
            gpus: None,
        };
        for (column, written) in
            PriceColumn::PRICES.into_iter().filter_map(|column| Some((column, cell(column)?)))
        {
            if let Some(earlier) = row.price {
                return Err(PriceRowError::TwoPrices(earlier.cell().0.name(), column.name()));
            }
            // Nobody prices a month to a tenth of a cent, and who writes `7.300 €` groups with dots.
            let may_be_thousands = column == PriceColumn::NodeMonthly || written.ends_with('€');
            let habits = NumberFormat {
                usual_mark: habits.usual_mark.filter(|_| !may_be_thousands),
                ..habits
            };
            let (amount, marked) = match column {
                PriceColumn::DiscountPercent => (sheet::percent(written, habits)?, None),
                _ => sheet::money(written, habits)?,
            };
            row.price = Some(Price::checked(column, amount)?);
            row.currency = match (marked, row.currency) {
                (Some(marked), Some(named)) if !sheet::currency_can_mean(&marked, &named) => {
                    return Err(PriceRowError::TwoCurrencies(marked, named));
                }
                (marked, named) => named.or(marked),
            };
        }
        if let Some(written) = cell(PriceColumn::Gpus) {
            row.gpus = Some(sheet::number(written, habits)?);
        }
        row.checked()
    }

    fn checked(self) -> Result<PriceRow, PriceRowError> {
        let PriceSelector { node, instance_type, resource, .. } = &self.selector;
        let allowed = Decimal::new(1, 2)..=Share::GPUS_MAX.into();
        match self.gpus {
            None if self.price.is_none() && resource.is_none() => Err(PriceRowError::NothingSet),
            None => Ok(self),
            Some(_) if self.is_dismissal() && self.price.is_some() => {
                Err(PriceRowError::PriceOfNoGpus)
            }
            Some(value) if !allowed.contains(&value) && !self.is_dismissal() => {
                Err(PriceRowError::OutOfRange {
                    column: "gpus",
                    value,
                    allowed: "from 0.01 to 4096",
                })
            }
            Some(_) if node.is_none() && instance_type.is_none() && resource.is_none() => {
                Err(PriceRowError::GpusOfNothing)
            }
            Some(_) => Ok(self),
        }
    }

    /// Whether it says that its resource is no accelerator.
    pub fn is_dismissal(&self) -> bool {
        self.selector.resource.is_some() && self.gpus.is_some_and(|gpus| gpus.is_zero())
    }

    /// Whether it bears on how many cards a node has.
    pub(crate) fn affects_gpu_count(&self) -> bool {
        self.gpus.is_some() || self.selector.resource.is_some()
    }

    /// The cells that read back as this row.
    pub fn cells(&self) -> BTreeMap<PriceColumn, String> {
        let mut cells: BTreeMap<PriceColumn, String> =
            self.selector.cells().map(|(column, value)| (column, value.into())).collect();
        cells.extend(self.price.map(Price::cell).map(|(column, amount)| {
            let is_ambiguous = column == PriceColumn::NodeMonthly && amount.scale() == 3;
            (column, format!("{amount}{}", if is_ambiguous { "0" } else { "" }))
        }));
        cells.extend(
            self.currency.as_ref().map(|currency| (PriceColumn::Currency, currency.to_string())),
        );
        cells.extend(self.gpus.map(|gpus| (PriceColumn::Gpus, gpus.to_string())));
        cells.extend(self.from.map(|from| (PriceColumn::From, Zone::UTC.format_shortest(from))));
        cells
    }

    /// Whether its price is an amount of money, and so has a currency.
    pub(super) fn has_amount(&self) -> bool {
        !matches!(self.price, None | Some(Price::DiscountPercent(_)))
    }

    pub(super) fn key(&self) -> RowKey {
        let models: String = self.selector.models().iter().map(|model| model.name).collect();
        let spelling = |column, value: &str| {
            if column == PriceColumn::GpuModel && !models.is_empty() {
                models.clone()
            } else {
                value.to_lowercase()
            }
        };
        (
            self.selector
                .cells()
                .map(|(column, value)| (column, spelling(column, value)))
                .collect(),
            self.from,
        )
    }

    /// Takes over what `newer` sets, and keeps the rest.
    pub(super) fn update(&mut self, newer: PriceRow) {
        if self.is_dismissal() || newer.is_dismissal() {
            return *self = newer;
        }
        self.gpus = newer.gpus.or(self.gpus);
        if newer.price.is_some() {
            self.price = newer.price;
            self.currency = newer.currency;
        }
    }
}

pub(super) fn currency_code(text: &str) -> Result<Text, PriceRowError> {
    let text = text.trim();
    sheet::is_currency_code(text)
        .then(|| text.to_uppercase().into())
        .ok_or_else(|| PriceRowError::NotACurrency(excerpt(text)))
}

/// A resource has a domain and a name, and a driver is a domain.
fn resource_name(text: &str) -> Result<Text, PriceRowError> {
    let is_allowed =
        |character: char| character.is_ascii_alphanumeric() || "-_./".contains(character);
    if text.contains(['/', '.']) && text.chars().all(is_allowed) {
        return Ok(text.into());
    }
    Err(PriceRowError::NotAResource(excerpt(text)))
}

pub fn parse_capacity_type(words: &str) -> Result<CapacityType, PriceRowError> {
    match alphanumeric_lowercase(words).as_str() {
        "ondemand" => Ok(CapacityType::OnDemand),
        "spot" | "preemptible" => Ok(CapacityType::Spot),
        _ => Err(PriceRowError::UnknownCapacityType(excerpt(words))),
    }
}

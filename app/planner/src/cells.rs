//! Converts workloads and node types to and from named cells. Sheets and the page's forms both give
//! them that way.

use std::collections::BTreeMap;

use rust_decimal::prelude::ToPrimitive;
use rust_decimal::{Decimal, RoundingStrategy};
use slicebook_accounting::price::{CapacityType, parse_capacity_type};
use slicebook_accounting::sheet::{self, CellError, CellUnit, NumberFormat};
use slicebook_model::gpu;
use slicebook_model::text::{Text, closest_match, excerpt, thousands};
use slicebook_model::units::steps_to_decimal;

use crate::error::PlanError;
use crate::geometry::GpuGeometry;
use crate::scenario::{Billing, MILLION, PlanNodeType, PlanWorkload};
use crate::validate::{AMOUNT_MAX, DEVICES_MAX, GPUS_PER_NODE_MAX, HOURLY_MAX, RATE_MAX};

/// One row of a sheet or one form: the text of each cell by the name of its column.
pub type RowCells = BTreeMap<String, String>;

pub const WORKLOAD_COLUMNS: [&str; 13] = [
    "name",
    "team",
    "replicas",
    "rate",
    "gpu_memory_gib",
    "compute",
    "whole_gpus",
    "cpu",
    "memory_gib",
    "mig",
    "gpu_model",
    "cluster",
    "capacity_type",
];
pub const NODE_TYPE_COLUMNS: [&str; 11] = [
    "name",
    "gpu_model",
    "gpus",
    "vcpus",
    "memory_gib",
    "node_hourly",
    "max_nodes",
    "speed",
    "billing",
    "cluster",
    "capacity_type",
];

/// Reads and checks the cells of one row.
pub struct RowReader<'a> {
    pub cells: &'a RowCells,
    pub number_format: NumberFormat,
}

pub fn required<T>(column: &str, value: Option<T>) -> Result<T, PlanError> {
    value.ok_or_else(|| PlanError(format!("{column} is missing.")))
}

fn positive(column: &str, value: u64) -> Result<u64, PlanError> {
    if value > 0 { Ok(value) } else { Err(PlanError(format!("{column} must be above 0."))) }
}

impl<'a> RowReader<'a> {
    pub fn of_form(cells: &'a RowCells) -> Self {
        RowReader { cells, number_format: NumberFormat::OF_FORMS }
    }

    /// `None` for an empty cell.
    pub fn text(&self, column: &str) -> Option<&str> {
        self.cells.get(column).map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    pub fn required_text(&self, column: &str) -> Result<&str, PlanError> {
        required(column, self.text(column))
    }

    /// Some columns take a unit with their number.
    fn parse_number(&self, column: &str, cell: &str) -> Result<Decimal, CellError> {
        let format = self.number_format;
        let (value, unit) = sheet::number_with_unit(cell, format)?;
        match (column, unit) {
            ("node_hourly", _) => sheet::money(cell, format).map(|(price, _currency)| price),
            ("compute" | "speed", Some(CellUnit::Percent)) => Ok(value / Decimal::ONE_HUNDRED),
            ("gpu_memory_gib" | "memory_gib", _) => {
                sheet::number(cell.to_lowercase().trim_end_matches("gib"), format)
            }
            _ => sheet::number(cell, format),
        }
    }

    /// A number from 0 to `max`.
    fn number(&self, column: &str, max: u64) -> Result<Option<Decimal>, PlanError> {
        let Some(cell) = self.text(column) else { return Ok(None) };
        let value = self
            .parse_number(column, cell)
            .map_err(|error| PlanError(format!("{column}: {error}")))?;
        if !(Decimal::ZERO..=max.into()).contains(&value) {
            return Err(PlanError(format!(
                "{column} is {}, but must be from 0 to {}.",
                excerpt(cell),
                thousands(max.into())
            )));
        }
        Ok(Some(value))
    }

    /// A number in steps of 1 ÷ `steps_per_unit`. Callers round needs up and capacities down, so
    /// that rounding never makes something fit.
    pub fn steps(
        &self,
        column: &str,
        max: u64,
        steps_per_unit: u64,
        round: fn(&Decimal) -> Decimal,
    ) -> Result<Option<u64>, PlanError> {
        let value = self.number(column, max)?;
        Ok(value.and_then(|value| round(&(value * Decimal::from(steps_per_unit))).to_u64()))
    }

    fn need(&self, column: &str, steps_per_unit: u64) -> Result<u64, PlanError> {
        Ok(self.steps(column, AMOUNT_MAX, steps_per_unit, Decimal::ceil)?.unwrap_or(0))
    }

    fn capacity(&self, column: &str, steps_per_unit: u64) -> Result<Option<u64>, PlanError> {
        self.steps(column, AMOUNT_MAX, steps_per_unit, Decimal::floor)
    }

    fn count(&self, column: &str, max: u64) -> Result<Option<u32>, PlanError> {
        // A count has no decimals, so `1.000` may well be a thousand.
        let number_format = NumberFormat { usual_mark: None, ..self.number_format };
        let reader = RowReader { cells: self.cells, number_format };
        let Some(value) = reader.number(column, max)? else { return Ok(None) };
        if !value.is_integer() {
            return Err(PlanError(format!("{column} is {value}, but must be a whole number.")));
        }
        Ok(value.to_u32())
    }

    fn gpu_model(&self) -> Result<Option<&'static GpuGeometry>, PlanError> {
        let Some(typed) = self.text("gpu_model") else { return Ok(None) };
        gpu::check_unambiguous(typed).map_err(|error| PlanError(error.to_string()))?;
        if let Some(geometry) = geometry_for_user_input(typed) {
            return Ok(Some(geometry));
        }
        let names = GpuGeometry::all().iter().map(|geometry| geometry.model.name);
        let hint = match closest_match(typed, names) {
            Some(name) => format!("Did you mean {name}?"),
            None => "Write one of NVIDIA's, such as A100-80GB, H100-80GB-SXM or L4.".into(),
        };
        Err(PlanError(format!("the GPU model `{}` is not known. {hint}", excerpt(typed))))
    }

    fn capacity_type(&self) -> Result<Option<CapacityType>, PlanError> {
        let parsed = self.text("capacity_type").map(parse_capacity_type).transpose();
        parsed.map_err(|error| PlanError(error.to_string()))
    }

    fn may_use_mig(&self) -> Result<bool, PlanError> {
        match self.text("mig").map(str::to_lowercase).as_deref() {
            None | Some("yes" | "true" | "1") => Ok(true),
            Some("no" | "false" | "0") => Ok(false),
            Some(other) => {
                Err(PlanError(format!("mig is `{}`, but must be yes or no.", excerpt(other))))
            }
        }
    }

    fn billing(&self) -> Result<Billing, PlanError> {
        match self.text("billing") {
            None => Ok(Billing::default()),
            Some(name) if name.eq_ignore_ascii_case("committed") => Ok(Billing::Owned),
            Some(name) => name.parse().map_err(|cause| PlanError(format!("billing: {cause}"))),
        }
    }

    pub fn workload(&self) -> Result<PlanWorkload, PlanError> {
        let replicas = self.count("replicas", DEVICES_MAX)?;
        let rate = self.steps("rate", RATE_MAX, MILLION, Decimal::ceil)?;
        if replicas.is_some() == rate.is_some() {
            return Err(PlanError("give either replicas or a rate.".into()));
        }
        let workload = PlanWorkload {
            avoids_mig: !self.may_use_mig()?,
            name: self.required_text("name")?.into(),
            team: self.text("team").map(Text::from),
            replicas: replicas.unwrap_or(0).into(),
            rate,
            gpu_mib: self.need("gpu_memory_gib", 1024)?,
            compute: self.need("compute", MILLION)?,
            whole_gpus: self.count("whole_gpus", AMOUNT_MAX)?.unwrap_or(0),
            cpu_milli: self.need("cpu", 1000)?,
            ram_mib: self.need("memory_gib", 1024)?,
            cluster: self.text("cluster").map(Text::from),
            capacity_type: self.capacity_type()?,
            model: self.gpu_model()?,
            ..PlanWorkload::default()
        };
        if workload.compute > MILLION {
            let message =
                "compute is a fraction of one GPU, from 0 to 1. For several GPUs, use whole_gpus.";
            return Err(PlanError(message.into()));
        }
        Ok(workload)
    }

    pub fn node_type(&self) -> Result<PlanNodeType, PlanError> {
        let gpus = required("gpus", self.count("gpus", GPUS_PER_NODE_MAX)?)?;
        Ok(PlanNodeType {
            name: self.required_text("name")?.into(),
            geometry: required("gpu_model", self.gpu_model()?)?,
            gpus: positive("gpus", gpus.into())? as u32,
            cpu_milli: self.capacity("vcpus", 1000)?,
            ram_mib: self.capacity("memory_gib", 1024)?,
            hourly: self.number("node_hourly", HOURLY_MAX)?.map(|price| price.round_dp(6)),
            gpu_price_fraction: PlanNodeType::DEFAULT_GPU_PRICE_FRACTION,
            max_nodes: self.count("max_nodes", DEVICES_MAX)?,
            speed: positive("speed", self.capacity("speed", MILLION)?.unwrap_or(MILLION))?,
            billing: self.billing()?,
            cluster: self.text("cluster").map(Text::from),
            capacity_type: self.capacity_type()?.unwrap_or(CapacityType::OnDemand),
            karpenter_pool: None,
            unmet_constraints: Vec::new(),
        })
    }
}

fn geometry_for_user_input(typed: &str) -> Option<&'static GpuGeometry> {
    GpuGeometry::named(typed)
        .or_else(|| GpuGeometry::named(gpu::models_for_user_input(typed).ok()?.first()?.name))
}

fn row_cells<const N: usize>(columns: [&str; N], values: [Option<String>; N]) -> RowCells {
    let cells = columns.into_iter().zip(values);
    cells.filter_map(|(column, value)| Some((column.to_owned(), value?))).collect()
}

/// MiB as GiB, with no more decimals than it takes to read back the same. `rounding` must be the
/// opposite of the reader's.
fn format_gib(mib: u64, rounding: RoundingStrategy) -> String {
    steps_to_decimal(mib, 1024).round_dp_with_strategy(4, rounding).normalize().to_string()
}

/// A need of zero is an empty cell.
fn need_cell(steps: u64, steps_per_unit: u64) -> Option<String> {
    (steps > 0).then(|| steps_to_decimal(steps, steps_per_unit).to_string())
}

fn memory_need_cell(mib: u64) -> Option<String> {
    (mib > 0).then(|| format_gib(mib, RoundingStrategy::ToZero))
}

impl PlanWorkload {
    /// The cells that read back as this workload.
    pub fn cells(&self) -> RowCells {
        let values = [
            Some(self.name.to_string()),
            self.team.as_ref().map(Text::to_string),
            self.rate.is_none().then(|| self.replicas.to_string()),
            self.rate.map(|rate| steps_to_decimal(rate, MILLION).to_string()),
            memory_need_cell(self.gpu_mib),
            need_cell(self.compute, MILLION),
            need_cell(self.whole_gpus.into(), 1),
            need_cell(self.cpu_milli, 1000),
            memory_need_cell(self.ram_mib),
            Some(if self.avoids_mig { "no" } else { "yes" }.into()),
            self.model.map(|geometry| geometry.model.name.into()),
            self.cluster.as_ref().map(Text::to_string),
            self.capacity_type.map(|capacity_type| capacity_type.name().into()),
        ];
        row_cells(WORKLOAD_COLUMNS, values)
    }
}

impl PlanNodeType {
    /// The cells that read back as this node type.
    pub fn cells(&self) -> RowCells {
        let values = [
            Some(self.name.to_string()),
            Some(self.geometry.model.name.into()),
            Some(self.gpus.to_string()),
            self.cpu_milli.map(|milli| steps_to_decimal(milli, 1000).to_string()),
            self.ram_mib.map(|mib| format_gib(mib, RoundingStrategy::AwayFromZero)),
            self.hourly.map(|price| price.normalize().to_string()),
            self.max_nodes.map(|limit| limit.to_string()),
            Some(steps_to_decimal(self.speed, MILLION).to_string()),
            Some(self.billing.name().into()),
            self.cluster.as_ref().map(Text::to_string),
            Some(self.capacity_type.name().into()),
        ];
        row_cells(NODE_TYPE_COLUMNS, values)
    }
}

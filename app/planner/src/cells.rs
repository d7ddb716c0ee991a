//! Workloads and node types as cells, in which both sheets and forms give them.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use super::check::{AMOUNT_MAX, DEVICES_MAX, GPUS_PER_NODE_MAX, HOURLY_MAX, RATE_MAX};
use super::scenario::{Billing, MILLION, PlanNodeType, PlanWorkload};
use super::{GpuGeometry, PlanError};
use slicebook_accounting::price::{CapacityType, parse_capacity_type};
use slicebook_accounting::sheet::{self, CellError, CellUnit, NumberFormat};
use slicebook_model::gpu;
use slicebook_model::text::{Text, closest_match, excerpt, thousands};
use slicebook_model::units::steps_to_decimal;

/// By column name.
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

pub struct Reader<'a> {
    pub cells: &'a RowCells,
    pub habits: NumberFormat,
}

impl Reader<'_> {
    pub fn text(&self, column: &str) -> Option<&str> {
        self.cells.get(column).map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    pub fn required<T>(column: &str, value: Option<T>) -> Result<T, PlanError> {
        value.ok_or_else(|| PlanError(format!("{column} is missing.")))
    }

    fn amount(&self, column: &str, most: u64) -> Result<Option<Decimal>, PlanError> {
        let Some(cell) = self.text(column) else { return Ok(None) };
        let refuse = |error: CellError| PlanError(format!("{column}: {error}"));
        let value = match (column, sheet::number_with_unit(cell, self.habits).map_err(refuse)?) {
            ("node_hourly", _) => sheet::money(cell, self.habits).map_err(refuse)?.0,
            ("compute" | "speed", (value, Some(CellUnit::Percent))) => value / Decimal::ONE_HUNDRED,
            _ if column.ends_with("_gib") => {
                sheet::number(cell.to_lowercase().trim_end_matches("gib"), self.habits)
                    .map_err(refuse)?
            }
            _ => sheet::number(cell, self.habits).map_err(refuse)?,
        };
        if (Decimal::ZERO..=most.into()).contains(&value) {
            Ok(Some(value))
        } else {
            Err(PlanError(format!(
                "{column} is {}, but must be from 0 to {}.",
                excerpt(cell),
                thousands(most.into())
            )))
        }
    }

    /// In steps of 1 ÷ `per_unit`. Needs are rounded up and what is offered down, so that a fit is never feigned.
    pub fn steps(
        &self,
        column: &str,
        most: u64,
        per_unit: u64,
        round: fn(&Decimal) -> Decimal,
    ) -> Result<Option<u64>, PlanError> {
        Ok(self
            .amount(column, most)?
            .and_then(|value| round(&(value * Decimal::from(per_unit))).to_u64()))
    }

    fn count(&self, column: &str, most: u64) -> Result<Option<u32>, PlanError> {
        // A count has no decimals, so `1.000` may well be a thousand.
        match (Reader {
            cells: self.cells,
            habits: NumberFormat { usual_mark: None, ..self.habits },
        })
        .amount(column, most)?
        {
            Some(value) if !value.is_integer() => {
                Err(PlanError(format!("{column} is {value}, but must be a whole number.")))
            }
            value => Ok(value.and_then(|value| value.to_u32())),
        }
    }

    fn model(&self) -> Result<Option<&'static GpuGeometry>, PlanError> {
        let Some(words) = self.text("gpu_model") else { return Ok(None) };
        gpu::check_unambiguous(words).map_err(|error| PlanError(error.to_string()))?;
        let unknown = || {
            let hint =
                closest_match(words, GpuGeometry::all().iter().map(|geometry| geometry.model.name))
                    .map(|name| format!("Did you mean {name}?"));
            let hint = hint
                .unwrap_or("Write one of NVIDIA's, such as A100-80GB, H100-80GB-SXM or L4.".into());
            PlanError(format!("the GPU model `{}` is not known. {hint}", excerpt(words)))
        };
        let meant = GpuGeometry::named(words)
            .or_else(|| GpuGeometry::named(gpu::models_for_user_input(words).ok()?.first()?.name));
        meant.map(Some).ok_or_else(unknown)
    }

    fn capacity_type(&self) -> Result<Option<CapacityType>, PlanError> {
        self.text("capacity_type")
            .map(parse_capacity_type)
            .transpose()
            .map_err(|error| PlanError(error.to_string()))
    }

    pub fn workload(&self) -> Result<PlanWorkload, PlanError> {
        let need = |column, per_unit| {
            Ok(self.steps(column, AMOUNT_MAX, per_unit, Decimal::ceil)?.unwrap_or(0))
        };
        let replicas = self.count("replicas", DEVICES_MAX)?;
        let rate = self.steps("rate", RATE_MAX, MILLION, Decimal::ceil)?;
        if replicas.is_some() == rate.is_some() {
            return Err(PlanError("give either replicas or a rate.".into()));
        }
        let avoids_mig = match self.text("mig").map(str::to_lowercase).as_deref() {
            None | Some("yes" | "true" | "1") => false,
            Some("no" | "false" | "0") => true,
            Some(other) => {
                return Err(PlanError(format!(
                    "mig is `{}`, but must be yes or no.",
                    excerpt(other)
                )));
            }
        };
        let workload = PlanWorkload {
            name: Self::required("name", self.text("name"))?.into(),
            team: self.text("team").map(Text::from),
            replicas: replicas.unwrap_or(0).into(),
            rate,
            gpu_mib: need("gpu_memory_gib", 1024)?,
            compute: need("compute", MILLION)?,
            whole_gpus: self.count("whole_gpus", AMOUNT_MAX)?.unwrap_or(0),
            cpu_milli: need("cpu", 1000)?,
            ram_mib: need("memory_gib", 1024)?,
            avoids_mig,
            cluster: self.text("cluster").map(Text::from),
            capacity_type: self.capacity_type()?,
            model: self.model()?,
            ..PlanWorkload::default()
        };
        match workload.compute {
            0..=MILLION => Ok(workload),
            _ => Err(PlanError(
                "compute is a part of one card, from 0 to 1. For several cards, use whole_gpus."
                    .into(),
            )),
        }
    }

    pub fn node_type(&self) -> Result<PlanNodeType, PlanError> {
        let positive = |column, value: u64| {
            if value > 0 { Ok(value) } else { Err(PlanError(format!("{column} must be above 0."))) }
        };
        let gpus = Self::required("gpus", self.count("gpus", GPUS_PER_NODE_MAX)?)?;
        let billing = self.text("billing").map(|name| {
            if name.eq_ignore_ascii_case("committed") { Ok(Billing::Owned) } else { name.parse() }
        });
        Ok(PlanNodeType {
            name: Self::required("name", self.text("name"))?.into(),
            geometry: Self::required("gpu_model", self.model()?)?,
            gpus: positive("gpus", gpus.into())? as u32,
            cpu_milli: self.steps("vcpus", AMOUNT_MAX, 1000, Decimal::floor)?,
            ram_mib: self.steps("memory_gib", AMOUNT_MAX, 1024, Decimal::floor)?,
            hourly: self.amount("node_hourly", HOURLY_MAX)?.map(|price| price.round_dp(6)),
            gpu_price_fraction: PlanNodeType::USUAL_GPU_PART,
            max_nodes: self.count("max_nodes", DEVICES_MAX)?,
            speed: positive(
                "speed",
                self.steps("speed", AMOUNT_MAX, MILLION, Decimal::floor)?.unwrap_or(MILLION),
            )?,
            billing: billing
                .transpose()
                .map_err(|cause| PlanError(format!("billing: {cause}")))?
                .unwrap_or_default(),
            cluster: self.text("cluster").map(Text::from),
            capacity_type: self.capacity_type()?.unwrap_or(CapacityType::OnDemand),
            karpenter_pool: None,
            unmet_constraints: Vec::new(),
        })
    }
}

fn cells<const N: usize>(columns: [&str; N], values: [Option<String>; N]) -> RowCells {
    columns
        .into_iter()
        .zip(values)
        .filter_map(|(column, value)| Some((column.to_owned(), value?)))
        .collect()
}

/// MiB as GiB, with no more decimals than it takes to read back the same.
fn gib(mib: u64, toward: rust_decimal::RoundingStrategy) -> String {
    steps_to_decimal(mib, 1024).round_dp_with_strategy(4, toward).normalize().to_string()
}

impl PlanWorkload {
    /// The cells that read back as this workload.
    pub fn cells(&self) -> RowCells {
        let some = |steps: u64, per_unit| {
            (steps > 0).then(|| steps_to_decimal(steps, per_unit).to_string())
        };
        let memory = |mib: u64| (mib > 0).then(|| gib(mib, rust_decimal::RoundingStrategy::ToZero));
        let values = [
            Some(self.name.to_string()),
            self.team.as_ref().map(Text::to_string),
            self.rate.is_none().then(|| self.replicas.to_string()),
            self.rate.map(|rate| steps_to_decimal(rate, MILLION).to_string()),
            memory(self.gpu_mib),
            some(self.compute, MILLION),
            some(self.whole_gpus.into(), 1),
            some(self.cpu_milli, 1000),
            memory(self.ram_mib),
            Some(if self.avoids_mig { "no" } else { "yes" }.into()),
            self.model.map(|geometry| geometry.model.name.into()),
            self.cluster.as_ref().map(Text::to_string),
            self.capacity_type.map(|own| own.name().into()),
        ];
        cells(WORKLOAD_COLUMNS, values)
    }
}

impl PlanNodeType {
    /// The cells that read back as this type.
    pub fn cells(&self) -> RowCells {
        let values = [
            Some(self.name.to_string()),
            Some(self.geometry.model.name.into()),
            Some(self.gpus.to_string()),
            self.cpu_milli.map(|milli| steps_to_decimal(milli, 1000).to_string()),
            self.ram_mib.map(|mib| gib(mib, rust_decimal::RoundingStrategy::AwayFromZero)),
            self.hourly.map(|price| price.normalize().to_string()),
            self.max_nodes.map(|most| most.to_string()),
            Some(steps_to_decimal(self.speed, MILLION).to_string()),
            Some(self.billing.name().into()),
            self.cluster.as_ref().map(Text::to_string),
            Some(self.capacity_type.name().into()),
        ];
        cells(NODE_TYPE_COLUMNS, values)
    }
}

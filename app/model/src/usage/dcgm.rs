//! Turns dcgm-exporter's series into node snapshots, whether scraped or read from Prometheus.

use std::collections::{BTreeMap, BTreeSet};

use super::exposition::{self, METRIC_NAME_LABEL};
use super::reading::{GpuMetric, Reading};
use super::snapshot::{ContainerAllocation, DeviceId, NodeSnapshot};
use crate::cluster::{Labels, MigInstance, PhysicalGpu};
use crate::text::Text;

/// How the name of every DCGM metric begins.
pub const PREFIX: &str = "DCGM_FI_";

/// What a DCGM field says about a device.
#[derive(Clone, Copy, Debug, PartialEq)]
enum FieldMeaning {
    Metric(GpuMetric),
    /// Counts only where the profiling field is absent. The driver's utilization covers the last
    /// second, while the profiling fields all cover the same longer time and so can be compared.
    Fallback(GpuMetric),
    /// With what is used and reserved, this adds up to the device's memory.
    FreeMemory,
    ReservedMemory,
}

/// Each name after [`PREFIX`], with the factor to our unit. DCGM 4.6 gave most a second name.
const FIELDS: [(&str, FieldMeaning, f64); 15] = [
    ("DEV_FB_USED", FieldMeaning::Metric(GpuMetric::MemoryUsed), 1.0),
    ("DEV_FB_FREE", FieldMeaning::FreeMemory, 1.0),
    ("DEV_FB_RESERVED", FieldMeaning::ReservedMemory, 1.0),
    ("DEV_GPU_UTIL", FieldMeaning::Fallback(GpuMetric::Utilization), 10.0),
    ("DEV_GPU_UTIL_RATIO", FieldMeaning::Fallback(GpuMetric::Utilization), 10.0),
    ("PROF_GR_ENGINE_ACTIVE", FieldMeaning::Metric(GpuMetric::Utilization), 1000.0),
    ("PROF_GR_ENGINE_UTIL_RATIO", FieldMeaning::Metric(GpuMetric::Utilization), 1000.0),
    ("PROF_SM_ACTIVE", FieldMeaning::Metric(GpuMetric::Sm), 1000.0),
    ("PROF_SM_UTIL_RATIO", FieldMeaning::Metric(GpuMetric::Sm), 1000.0),
    ("PROF_PIPE_TENSOR_ACTIVE", FieldMeaning::Metric(GpuMetric::Tensor), 1000.0),
    ("PROF_TENSOR_UTIL_RATIO", FieldMeaning::Metric(GpuMetric::Tensor), 1000.0),
    ("PROF_DRAM_ACTIVE", FieldMeaning::Metric(GpuMetric::Bandwidth), 1000.0),
    ("PROF_DRAM_UTIL_RATIO", FieldMeaning::Metric(GpuMetric::Bandwidth), 1000.0),
    ("DEV_POWER_USAGE", FieldMeaning::Metric(GpuMetric::Power), 1.0),
    ("DEV_BOARD_POWER_WATTS", FieldMeaning::Metric(GpuMetric::Power), 1.0),
];

/// The labels that can name a workload's namespace, pod and container, the most reliable first.
/// Prometheus renames the workload's labels and gives the plain ones to the exporter, on idle GPUs
/// too.
const WORKLOAD_LABELS: [[&str; 3]; 3] = [
    ["exported_namespace", "exported_pod", "exported_container"],
    ["pod_namespace", "pod_name", "container_name"],
    ["namespace", "pod", "container"],
];

/// The names after [`PREFIX`] of the metrics that are read.
pub fn field_names() -> impl Iterator<Item = &'static str> {
    FIELDS.iter().map(|&(name, ..)| name)
}

fn meaning_and_factor(metric_name: &str) -> Option<(FieldMeaning, f64)> {
    let field_name = metric_name.strip_prefix(PREFIX)?;
    let &(_, meaning, factor) = FIELDS.iter().find(|(name, ..)| *name == field_name)?;
    Some((meaning, factor))
}

/// What the labels of one series say. They are parsed once for all of its samples.
pub struct DcgmSeries {
    device: DeviceId,
    meaning: FieldMeaning,
    factor: f64,
    minor: Option<u32>,
    product: Option<Text>,
    profile: Option<Text>,
    allocation: Option<ContainerAllocation>,
}

impl DcgmSeries {
    /// `None` for a series that is not read.
    pub fn of(labels: &Labels) -> Option<DcgmSeries> {
        let (meaning, factor) = meaning_and_factor(labels.get(METRIC_NAME_LABEL)?)?;
        let instance = match label(labels, "GPU_I_ID") {
            Some(id) => Some(id.parse().ok()?),
            None => None,
        };
        let uuid = label(labels, "UUID").or_else(|| label(labels, "uuid"))?;
        let device = DeviceId { card: uuid, instance };
        Some(DcgmSeries {
            allocation: WORKLOAD_LABELS.iter().find_map(|&keys| allocation(labels, keys, &device)),
            device,
            meaning,
            factor,
            minor: label(labels, "device")
                .and_then(|name| name.strip_prefix("nvidia")?.parse().ok()),
            product: label(labels, "modelName"),
            profile: label(labels, "GPU_I_PROFILE"),
        })
    }
}

/// DCGM's blank markers, such as `<<<NULL>>>`, count as missing.
fn label(labels: &Labels, key: &str) -> Option<Text> {
    labels.get(key).filter(|value| !value.is_empty() && !value.starts_with("<<<")).cloned()
}

fn allocation(labels: &Labels, keys: [&str; 3], device: &DeviceId) -> Option<ContainerAllocation> {
    let [namespace, pod, container] = keys;
    Some(ContainerAllocation {
        namespace: label(labels, namespace)?,
        pod: label(labels, pod).filter(|pod| !pod.contains("dcgm-exporter"))?,
        container: label(labels, container).unwrap_or_default(),
        device: Some(device.clone()),
        granted: None,
    })
}

/// One device's values in one scrape.
#[derive(Default)]
struct DeviceValues<'a> {
    reading: Reading,
    fallbacks: Reading,
    free_mib: Option<u32>,
    reserved_mib: Option<u32>,
    profile: Option<&'a Text>,
}

impl<'a> DeviceValues<'a> {
    fn add(&mut self, series: &'a DcgmSeries, value: f64) {
        self.profile = self.profile.or(series.profile.as_ref());
        let (slot, metric) = match series.meaning {
            FieldMeaning::Metric(metric) => (&mut self.reading[metric], metric),
            FieldMeaning::Fallback(metric) => (&mut self.fallbacks[metric], metric),
            FieldMeaning::FreeMemory => (&mut self.free_mib, GpuMetric::MemoryUsed),
            FieldMeaning::ReservedMemory => (&mut self.reserved_mib, GpuMetric::MemoryUsed),
        };
        // The series of pods that share a device repeat its value, or each give a part of it.
        *slot = metric.checked(value * series.factor).max(*slot);
    }

    fn memory_mib(&self) -> Option<u32> {
        Some(self.reading[GpuMetric::MemoryUsed]? + self.free_mib? + self.reserved_mib.unwrap_or(0))
    }
}

/// One physical GPU's values in one scrape.
struct GpuValues<'a> {
    /// The series whose labels describe it.
    described_by: &'a DcgmSeries,
    board: DeviceValues<'a>,
    instances: BTreeMap<u32, DeviceValues<'a>>,
}

impl<'a> GpuValues<'a> {
    fn new(described_by: &'a DcgmSeries) -> Self {
        GpuValues { described_by, board: DeviceValues::default(), instances: BTreeMap::new() }
    }

    fn add(&mut self, series: &'a DcgmSeries, value: f64) {
        if self.described_by.product.is_none() {
            self.described_by = series;
        }
        match series.device.instance {
            Some(id) => self.instances.entry(id).or_default().add(series, value),
            None => self.board.add(series, value),
        }
    }

    fn board_reading(&self) -> Reading {
        let DeviceValues { reading, fallbacks, .. } = self.board;
        // Beside instances, the board's own figures only repeat theirs.
        let mut board = if self.instances.is_empty() {
            reading.unless_stuck(fallbacks).or(fallbacks)
        } else {
            Reading::default()
        };
        let devices = self.instances.values().chain([&self.board]);
        board[GpuMetric::Power] =
            devices.filter_map(|device| device.reading[GpuMetric::Power]).max();
        board
    }

    fn add_to(self, snapshot: &mut NodeSnapshot) {
        let uuid = &self.described_by.device.card;
        let mut gpu = PhysicalGpu {
            uuid: uuid.clone(),
            product: self.described_by.product.clone(),
            minor: self.described_by.minor,
            memory_mib: self.board.memory_mib(),
            has_mig_on: !self.instances.is_empty(),
            instances: Vec::new(),
        };
        snapshot
            .readings
            .insert(DeviceId { card: uuid.clone(), instance: None }, self.board_reading());
        for (id, values) in self.instances {
            // No driver measures an instance's utilization, so the fallback, which some exporters
            // show as 0, is not used.
            let mut reading = values.reading;
            reading[GpuMetric::Power] = None;
            snapshot.readings.insert(DeviceId { card: uuid.clone(), instance: Some(id) }, reading);
            gpu.instances.push(MigInstance {
                id,
                profile: values.profile.cloned(),
                memory_mib: values.memory_mib(),
                ..MigInstance::default()
            });
        }
        snapshot.gpus.push(gpu);
    }
}

/// Gathers the values of one scrape of one node.
pub fn snapshot<'a>(values: impl IntoIterator<Item = (&'a DcgmSeries, f64)>) -> NodeSnapshot {
    let mut gpus: BTreeMap<&Text, GpuValues> = BTreeMap::new();
    let mut allocations = BTreeSet::new();
    for (series, value) in values {
        gpus.entry(&series.device.card)
            .or_insert_with(|| GpuValues::new(series))
            .add(series, value);
        if let Some(allocation) = &series.allocation {
            allocations.insert(allocation);
        }
    }
    let allocations = allocations.into_iter().cloned().collect();
    let mut snapshot = NodeSnapshot { allocations, ..NodeSnapshot::default() };
    for gpu in gpus.into_values() {
        gpu.add_to(&mut snapshot);
    }
    snapshot
}

/// Reads the exporter's `/metrics` page.
pub fn read_page(page: &str) -> NodeSnapshot {
    let samples: Vec<(DcgmSeries, f64)> =
        exposition::samples(page, |name| meaning_and_factor(name).is_some())
            .filter_map(|(labels, value)| Some((DcgmSeries::of(&labels)?, value)))
            .collect();
    snapshot(samples.iter().map(|(series, value)| (series, *value)))
}

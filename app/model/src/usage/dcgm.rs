//! What dcgm-exporter's series mean, whether they are scraped or come from Prometheus.

use std::collections::{BTreeMap, BTreeSet};

use super::exposition::{self, METRIC_NAME_LABEL};
use super::{ContainerAllocation, DeviceId, GpuMetric, NodeSnapshot, Reading};
use crate::cluster::{Labels, MigInstance, PhysicalGpu};
use crate::text::Text;

pub const PREFIX: &str = "DCGM_FI_";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    Is(GpuMetric),
    /// Counts where the gauge itself is absent. Utilisation tells of the last second, and the profiling fields all of
    /// the same longer time, so only those can be set against each other.
    StandsIn(GpuMetric),
    /// With what is used, these add up to the device's memory.
    FreeMemory,
    ReservedMemory,
}

/// Each name after [`PREFIX`], with the factor to our unit. DCGM 4.6 gave most a second name.
const FIELDS: [(&str, Meaning, f64); 15] = [
    ("DEV_FB_USED", Meaning::Is(GpuMetric::MemoryUsed), 1.0),
    ("DEV_FB_FREE", Meaning::FreeMemory, 1.0),
    ("DEV_FB_RESERVED", Meaning::ReservedMemory, 1.0),
    ("DEV_GPU_UTIL", Meaning::StandsIn(GpuMetric::Utilization), 10.0),
    ("DEV_GPU_UTIL_RATIO", Meaning::StandsIn(GpuMetric::Utilization), 10.0),
    ("PROF_GR_ENGINE_ACTIVE", Meaning::Is(GpuMetric::Utilization), 1000.0),
    ("PROF_GR_ENGINE_UTIL_RATIO", Meaning::Is(GpuMetric::Utilization), 1000.0),
    ("PROF_SM_ACTIVE", Meaning::Is(GpuMetric::Sm), 1000.0),
    ("PROF_SM_UTIL_RATIO", Meaning::Is(GpuMetric::Sm), 1000.0),
    ("PROF_PIPE_TENSOR_ACTIVE", Meaning::Is(GpuMetric::Tensor), 1000.0),
    ("PROF_TENSOR_UTIL_RATIO", Meaning::Is(GpuMetric::Tensor), 1000.0),
    ("PROF_DRAM_ACTIVE", Meaning::Is(GpuMetric::Bandwidth), 1000.0),
    ("PROF_DRAM_UTIL_RATIO", Meaning::Is(GpuMetric::Bandwidth), 1000.0),
    ("DEV_POWER_USAGE", Meaning::Is(GpuMetric::Power), 1.0),
    ("DEV_BOARD_POWER_WATTS", Meaning::Is(GpuMetric::Power), 1.0),
];

/// The names after [`PREFIX`] of the metrics that are read.
pub fn field_names() -> impl Iterator<Item = &'static str> {
    FIELDS.iter().map(|&(name, ..)| name)
}

fn meaning(name: &str) -> Option<(Meaning, f64)> {
    let name = name.strip_prefix(PREFIX)?;
    FIELDS.iter().find(|field| field.0 == name).map(|&(_, meaning, factor)| (meaning, factor))
}

/// One series, understood.
pub struct DcgmSeries {
    device: DeviceId,
    meaning: Meaning,
    factor: f64,
    minor: Option<u32>,
    product: Option<Text>,
    profile: Option<Text>,
    holder: Option<ContainerAllocation>,
}

impl DcgmSeries {
    /// `None` for a series that is not read.
    pub fn of(labels: &Labels) -> Option<DcgmSeries> {
        let label = |keys: &[&str]| {
            keys.iter()
                .filter_map(|&key| labels.get(key))
                .find(|value| !value.is_empty() && !value.starts_with("<<<"))
                .cloned()
        };
        let (meaning, factor) = meaning(labels.get(METRIC_NAME_LABEL)?)?;
        let instance = label(&["GPU_I_ID"]).map(|id| id.parse()).transpose().ok()?;
        let device = DeviceId { card: label(&["UUID", "uuid"])?, instance };
        // Prometheus renames the workload's labels, and gives the plain ones to the exporter, on idle GPUs too.
        let spellings = [
            ["exported_namespace", "exported_pod", "exported_container"],
            ["pod_namespace", "pod_name", "container_name"],
            ["namespace", "pod", "container"],
        ];
        let holder = spellings.iter().find_map(|&[namespace, pod, container]| {
            Some(ContainerAllocation {
                namespace: label(&[namespace])?,
                pod: label(&[pod]).filter(|pod| !pod.contains("dcgm-exporter"))?,
                container: label(&[container]).unwrap_or_default(),
                device: Some(device.clone()),
                granted: None,
            })
        });
        Some(DcgmSeries {
            device,
            meaning,
            factor,
            minor: label(&["device"]).and_then(|name| name.strip_prefix("nvidia")?.parse().ok()),
            product: label(&["modelName"]),
            profile: label(&["GPU_I_PROFILE"]),
            holder,
        })
    }
}

/// One device's values. Sharers repeat a device's value, or each give a part of it, so the largest counts.
#[derive(Default)]
struct Values<'a> {
    own: Reading,
    stand_ins: Reading,
    free: Option<u32>,
    reserved: Option<u32>,
    profile: Option<&'a Text>,
}

type ByInstance<'a> = BTreeMap<Option<u32>, Values<'a>>;

impl Values<'_> {
    fn memory_mib(&self) -> Option<u32> {
        Some(self.own[GpuMetric::MemoryUsed]? + self.free? + self.reserved.unwrap_or(0))
    }
}

/// The values of one scrape.
pub fn snapshot<'a>(values: impl IntoIterator<Item = (&'a DcgmSeries, f64)>) -> NodeSnapshot {
    let mut cards: BTreeMap<&Text, (&DcgmSeries, ByInstance)> = BTreeMap::new();
    let mut holders = BTreeSet::new();
    for (field, value) in values {
        let (described, devices) =
            cards.entry(&field.device.card).or_insert((field, ByInstance::new()));
        if described.product.is_none() {
            *described = field;
        }
        let device = devices.entry(field.device.instance).or_default();
        device.profile = device.profile.or(field.profile.as_ref());
        let (place, gauge) = match field.meaning {
            Meaning::Is(gauge) => (&mut device.own[gauge], gauge),
            Meaning::StandsIn(gauge) => (&mut device.stand_ins[gauge], gauge),
            Meaning::FreeMemory => (&mut device.free, GpuMetric::MemoryUsed),
            Meaning::ReservedMemory => (&mut device.reserved, GpuMetric::MemoryUsed),
        };
        *place = gauge.checked(value * field.factor).max(*place);
        holders.extend(&field.holder);
    }

    let mut moment = NodeSnapshot {
        allocations: holders.into_iter().cloned().collect(),
        ..NodeSnapshot::default()
    };
    for (uuid, (described, mut devices)) in cards {
        let power = devices.values().filter_map(|device| device.own[GpuMetric::Power]).max();
        let board = devices.remove(&None).unwrap_or_default();
        let mut card = PhysicalGpu {
            uuid: uuid.clone(),
            product: described.product.clone(),
            minor: described.minor,
            memory_mib: board.memory_mib(),
            ..PhysicalGpu::default()
        };
        // Beside instances, the board's own figures only repeat theirs.
        let mut whole = if devices.is_empty() {
            board.own.unless_stuck(board.stand_ins).or(board.stand_ins)
        } else {
            Reading::default()
        };
        whole[GpuMetric::Power] = power;
        moment.readings.insert(DeviceId { card: uuid.clone(), instance: None }, whole);
        for (id, device) in devices.into_iter().filter_map(|(id, device)| Some((id?, device))) {
            // No driver measures an instance's utilisation, which some exporters show as 0.
            let mut reading = device.own;
            reading[GpuMetric::Power] = None;
            moment.readings.insert(DeviceId { card: uuid.clone(), instance: Some(id) }, reading);
            let profile = device.profile.cloned();
            let memory_mib = device.memory_mib();
            card.instances.push(MigInstance { id, profile, memory_mib, ..MigInstance::default() });
            card.has_mig_on = true;
        }
        moment.gpus.push(card);
    }
    moment
}

/// The exporter's `/metrics` page.
pub fn read_page(page: &str) -> NodeSnapshot {
    let samples = exposition::samples(page, |name| meaning(name).is_some());
    let fields: Vec<(DcgmSeries, f64)> =
        samples.filter_map(|(labels, value)| Some((DcgmSeries::of(&labels)?, value))).collect();
    snapshot(fields.iter().map(|(field, value)| (field, *value)))
}

//! The heatmap of device activity over time, and the distribution of devices behind the mean.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, counted, thousands};
use slicebook_model::time::{Span, rfc3339};
use slicebook_model::usage::activity::{
    DeviceActivity, DeviceAssignment, TimeIntegral, UTILIZATION_BINS,
};
use slicebook_model::usage::track::Track;

use super::options::HeatmapMetric;
use super::sums::{Mean, memory_efficiency, round_figure};
use super::timeline::Timeline;

/// With more devices than this, devices of neighbouring rank share a band.
const BANDS_MAX: usize = 60;
const NAMES_PER_BAND_MAX: usize = 3;

/// One metric for every sampled device over time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heatmap {
    pub gauge: HeatmapMetric,
    /// When the first column starts.
    pub from: String,
    /// The length of each column.
    pub step_seconds: i64,
    pub columns: usize,
    /// The most active first.
    pub bands: Vec<HeatmapBand>,
    /// The unweighted mean of the devices' means, whether they were allocated or not.
    pub mean: Option<f64>,
    /// How many devices have their mean in each tenth. The first is up to and including 10%.
    pub distribution: [usize; UTILIZATION_BINS],
    /// Devices that were sampled, but never reported this metric.
    pub unknown_devices: usize,
    /// A warning, where the mean describes few of the devices.
    pub split: Option<String>,
}

/// A row of the heatmap: one device, or several of similar activity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeatmapBand {
    pub devices: usize,
    /// The names of its first few devices.
    pub names: Vec<String>,
    pub mean: f64,
    /// In whole percent. `null` where nothing was measured.
    pub cells: Vec<Option<u8>>,
}

/// One device's metric in each column of the timeline.
pub struct DeviceSeries<'a> {
    node: &'a Text,
    device: &'a Text,
    cells: Vec<TimeIntegral>,
}

impl<'a> DeviceSeries<'a> {
    pub fn new(node: &'a Text, device: &'a Text, timeline: &Timeline) -> DeviceSeries<'a> {
        DeviceSeries { node, device, cells: vec![TimeIntegral::default(); timeline.columns] }
    }

    /// Adds what `track` measured during `span`.
    pub fn add(
        &mut self,
        track: &Track<DeviceAssignment, DeviceActivity>,
        span: Span,
        metric: HeatmapMetric,
        memory_mib: Option<u32>,
        timeline: &Timeline,
    ) {
        for (bucket, piece) in track.during(span) {
            let integral = if metric == HeatmapMetric::Memory {
                memory_efficiency(&bucket.figures, memory_mib, 1.0).unwrap_or_default()
            } else {
                bucket.figures.gauges[metric as usize]
            };
            let per_second = 1.0 / bucket.span().seconds() as f32;
            timeline.spread(piece, |column, seconds| {
                self.cells[column].sum += integral.sum * per_second * seconds as f32;
                self.cells[column].seconds += integral.seconds * per_second * seconds as f32;
            });
        }
    }

    fn mean(&self) -> Option<f64> {
        let mut mean = Mean::default();
        for &cell in &self.cells {
            mean.add(cell, 1.0);
        }
        mean.value().map(round_figure)
    }
}

/// A device that reported the metric.
struct MeasuredDevice<'a> {
    mean: f64,
    series: &'a DeviceSeries<'a>,
}

fn mean_of(devices: &[MeasuredDevice]) -> f64 {
    let sum: f64 = devices.iter().map(|device| device.mean).sum();
    round_figure(sum / devices.len() as f64)
}

fn band(devices: &[MeasuredDevice], timeline: &Timeline) -> HeatmapBand {
    let mut cells = vec![Mean::default(); timeline.columns];
    for device in devices {
        for (mean, &cell) in cells.iter_mut().zip(&device.series.cells) {
            mean.add(cell, 1.0);
        }
    }
    let names = devices
        .iter()
        .take(NAMES_PER_BAND_MAX)
        .map(|device| format!("{} · {}", device.series.node, device.series.device));
    let percents =
        cells.into_iter().map(|mean| mean.value().map(|value| (value * 100.0).round() as u8));
    HeatmapBand {
        devices: devices.len(),
        names: names.collect(),
        mean: mean_of(devices),
        cells: percents.collect(),
    }
}

/// Warns when a fifth of the devices are nearly idle while others work, so the mean fits neither.
fn split_warning(mean: f64, distribution: [usize; UTILIZATION_BINS]) -> Option<String> {
    let total: usize = distribution.iter().sum();
    let idle = distribution[0];
    let busy: usize = distribution[5..].iter().sum();
    let is_split = idle * 5 >= total && busy * 10 >= total && mean >= 0.15;
    if !is_split {
        return None;
    }
    Some(format!(
        "The average of {:.0}% hides a split fleet: {} of {} averaged 10% or less, \
         and {} over 50%.",
        mean * 100.0,
        thousands(idle as u128),
        counted(total, "device"),
        thousands(busy as u128)
    ))
}

pub fn heatmap(devices: &[DeviceSeries], metric: HeatmapMetric, timeline: &Timeline) -> Heatmap {
    let mut ranked: Vec<MeasuredDevice> = devices
        .iter()
        .filter_map(|series| Some(MeasuredDevice { mean: series.mean()?, series }))
        .collect();
    ranked.sort_by(|a, b| {
        b.mean
            .total_cmp(&a.mean)
            .then_with(|| a.series.node.cmp(b.series.node))
            .then_with(|| a.series.device.cmp(b.series.device))
    });

    let mut distribution = [0; UTILIZATION_BINS];
    for device in &ranked {
        let tenth = (device.mean * 10.0 - 1e-4).max(0.0) as usize;
        distribution[tenth.min(UTILIZATION_BINS - 1)] += 1;
    }

    let band_count = ranked.len().min(BANDS_MAX);
    let mut bands = Vec::with_capacity(band_count);
    for index in 0..band_count {
        let start = index * ranked.len() / band_count;
        let end = (index + 1) * ranked.len() / band_count;
        bands.push(band(&ranked[start..end], timeline));
    }

    let mean = (!ranked.is_empty()).then(|| mean_of(&ranked));
    Heatmap {
        gauge: metric,
        from: rfc3339(timeline.start),
        step_seconds: timeline.step,
        columns: timeline.columns,
        bands,
        mean,
        distribution,
        unknown_devices: devices.len() - ranked.len(),
        split: mean.and_then(|mean| split_warning(mean, distribution)),
    }
}

impl Heatmap {
    /// Whether any device was sampled, for this metric or another.
    pub(super) fn has_devices(&self) -> bool {
        !self.bands.is_empty() || self.unknown_devices > 0
    }
}

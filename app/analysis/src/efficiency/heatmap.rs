//! Each device over time, and how devices are distributed, so that no average stands alone.

use crate::efficiency::HeatmapMetric;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sums::{Mean, memory_efficiency, tidy};
use super::timeline::Timeline;

use slicebook_model::text::{Text, counted, thousands};
use slicebook_model::time::{Span, rfc3339};
use slicebook_model::usage::activity::{
    DeviceActivity, DeviceAssignment, TimeIntegral, UTILIZATION_BINS,
};
use slicebook_model::usage::track::Track;

/// Beyond this many devices, neighbours in rank share a row.
const BANDS_MAX: usize = 60;
const NAMED_MAX: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Heatmap {
    pub gauge: HeatmapMetric,
    /// Where the first column begins, and how long each is.
    pub from: String,
    pub step_seconds: i64,
    pub columns: usize,
    /// The most active first.
    pub bands: Vec<HeatmapBand>,
    /// The plain mean of the devices' own means, whether they were held or not.
    pub mean: Option<f64>,
    /// How many devices have their mean in each tenth. The first is up to and including 10%.
    pub distribution: [usize; UTILIZATION_BINS],
    /// Devices that were sampled, but never gave this gauge.
    pub unknown_devices: usize,
    /// Set where the mean describes few of the devices.
    pub split: Option<String>,
}

/// One device, or several of like activity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HeatmapBand {
    pub devices: usize,
    /// Of the first few.
    pub names: Vec<String>,
    pub mean: f64,
    /// In whole percent. `null` where nothing was measured.
    pub cells: Vec<Option<u8>>,
}

pub struct Lane<'a> {
    node: &'a Text,
    device: &'a Text,
    cells: Vec<TimeIntegral>,
}

impl<'a> Lane<'a> {
    pub fn new(node: &'a Text, device: &'a Text, timeline: &Timeline) -> Lane<'a> {
        Lane { node, device, cells: vec![TimeIntegral::default(); timeline.columns] }
    }

    pub fn draw(
        &mut self,
        track: &Track<DeviceAssignment, DeviceActivity>,
        span: Span,
        shade: HeatmapMetric,
        memory_mib: Option<u32>,
        timeline: &Timeline,
    ) {
        for (stretch, piece) in track.during(span) {
            let own = match shade {
                HeatmapMetric::Memory => {
                    memory_efficiency(&stretch.figures, memory_mib, 1.0).unwrap_or_default()
                }
                activity => stretch.figures.gauges[activity as usize],
            };
            let each = 1.0 / stretch.span().seconds() as f32;
            timeline.spread(piece, |column, seconds| {
                self.cells[column].sum += own.sum * each * seconds as f32;
                self.cells[column].seconds += own.seconds * each * seconds as f32;
            });
        }
    }

    fn mean(&self) -> Option<f64> {
        let mut mean = Mean::default();
        for &cell in self.cells.iter() {
            mean.add(cell, 1.0);
        }
        mean.value().map(tidy)
    }
}

fn band(lanes: &[(f64, &Lane)], timeline: &Timeline) -> HeatmapBand {
    let mut cells = vec![Mean::default(); timeline.columns];
    for (_, lane) in lanes {
        for (mean, &cell) in cells.iter_mut().zip(&lane.cells) {
            mean.add(cell, 1.0);
        }
    }
    HeatmapBand {
        devices: lanes.len(),
        names: lanes
            .iter()
            .take(NAMED_MAX)
            .map(|(_, lane)| format!("{} · {}", lane.node, lane.device))
            .collect(),
        mean: tidy(lanes.iter().map(|&(mean, _)| mean).sum::<f64>() / lanes.len() as f64),
        cells: cells
            .into_iter()
            .map(|mean| mean.value().map(|value| (value * 100.0).round() as u8))
            .collect(),
    }
}

/// A fifth of the devices do next to nothing while others work, and the mean lies between them.
fn split(mean: f64, distribution: [usize; UTILIZATION_BINS]) -> Option<String> {
    let all = distribution.iter().sum::<usize>();
    let idle = distribution[0];
    let working = distribution[5..].iter().sum::<usize>();
    (idle * 5 >= all && working * 10 >= all && mean >= 0.15).then(|| {
        format!(
            "The average of {:.0}% hides a split fleet: {} of {} averaged 10% or less, and {} over 50%.",
            mean * 100.0,
            thousands(idle as u128),
            counted(all, "device"),
            thousands(working as u128)
        )
    })
}

pub fn heatmap(lanes: &[Lane], gauge: HeatmapMetric, timeline: &Timeline) -> Heatmap {
    let mut ranked: Vec<(f64, &Lane)> =
        lanes.iter().filter_map(|lane| Some((lane.mean()?, lane))).collect();
    ranked.sort_by(|a, b| {
        b.0.total_cmp(&a.0).then_with(|| (a.1.node, a.1.device).cmp(&(b.1.node, b.1.device)))
    });
    let mut distribution = [0; UTILIZATION_BINS];
    for (mean, _) in ranked.iter() {
        distribution[((mean * 10.0 - 1e-4).max(0.0) as usize).min(UTILIZATION_BINS - 1)] += 1;
    }
    let count = ranked.len();
    let bands = ranked.len().min(BANDS_MAX);
    let mean =
        (count > 0).then(|| tidy(ranked.iter().map(|&(mean, _)| mean).sum::<f64>() / count as f64));
    Heatmap {
        gauge,
        from: rfc3339(timeline.start),
        step_seconds: timeline.step,
        columns: timeline.columns,
        bands: (0..bands)
            .map(|row| band(&ranked[row * count / bands..(row + 1) * count / bands], timeline))
            .collect(),
        mean,
        distribution,
        unknown_devices: lanes.len() - count,
        split: mean.and_then(|mean| split(mean, distribution)),
    }
}

//! The chart of a replay: the GPUs in demand against the fleet's capacity, over time.

use slicebook_accounting::display::{Chart, ChartColumn, ChartSeries, Completeness, Paint};
use slicebook_accounting::report::Dimension;
use slicebook_model::text::Text;
use slicebook_model::time::Zone;
use slicebook_model::units::IdleReason;

use super::simulation::{HOUR_SECONDS, Period, PodRun};
use crate::fit::DeviceSize;
use crate::scenario::{MILLION, PlanFleet, PlanWorkload, PodHistory};

const COLUMNS_MAX: u32 = 190;

/// The millionths of a GPU that are running, waiting and available, at one moment or as a change.
#[derive(Clone, Copy, Default)]
struct GpuLevels {
    running: i64,
    waiting: i64,
    capacity: i64,
}

impl GpuLevels {
    /// By demand, and then by capacity.
    fn is_busier_than(&self, other: &GpuLevels) -> bool {
        (self.running + self.waiting, self.capacity)
            > (other.running + other.waiting, other.capacity)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Running,
    Waiting,
    Capacity,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LevelChange {
    time: u32,
    level: Level,
    amount: i64,
}

/// Collects the changes in demand and capacity through a history.
#[derive(Default)]
pub struct DemandTimeline {
    changes: Vec<LevelChange>,
}

impl DemandTimeline {
    fn add(&mut self, level: Level, amount: u64, period: Period) {
        if period.start < period.end {
            let amount = amount as i64;
            self.changes.push(LevelChange { time: period.start, level, amount });
            self.changes.push(LevelChange { time: period.end, level, amount: -amount });
        }
    }

    pub fn add_capacity(&mut self, gpus: usize, period: Period) {
        self.add(Level::Capacity, gpus as u64 * MILLION, period);
    }

    /// A waiting pod counts as what it needs, and a running one as what it is allocated.
    pub fn add_pods(&mut self, fleet: &PlanFleet, workloads: &[PlanWorkload], pods: &[PodRun]) {
        for pod in pods {
            let workload = &workloads[pod.workload];
            let waiting = Period { start: pod.arrival, end: pod.start };
            self.add(Level::Waiting, gpu_millionths_needed(workload), waiting);
            let Some(slot) = pod.slot else { continue };
            let allocated = if slot.size == DeviceSize::SHARED {
                slot.fraction
            } else {
                let geometry = fleet.type_of(&fleet.nodes[slot.node]).geometry;
                geometry.compute(slot.size) * u64::from(workload.devices_per_replica())
            };
            self.add(Level::Running, allocated, Period { start: pod.start, end: pod.end });
        }
    }

    /// The levels at the moment of most demand in each column.
    fn peaks(mut self, column_seconds: u32, column_count: u32) -> Vec<GpuLevels> {
        self.changes.sort_unstable();
        let mut peaks = vec![GpuLevels::default(); column_count as usize];
        let mut levels = GpuLevels::default();
        for (change, next) in self.changes.iter().zip(self.changes.iter().skip(1)) {
            match change.level {
                Level::Running => levels.running += change.amount,
                Level::Waiting => levels.waiting += change.amount,
                Level::Capacity => levels.capacity += change.amount,
            }
            if change.time == next.time {
                continue;
            }
            let first_column = (change.time / column_seconds) as usize;
            let end_column = next.time.div_ceil(column_seconds) as usize;
            for peak in peaks.iter_mut().take(end_column).skip(first_column) {
                if levels.is_busier_than(peak) {
                    *peak = levels;
                }
            }
        }
        peaks
    }

    pub fn chart(self, history: &PodHistory) -> Chart {
        let column_hours = [1, 2, 4, 6, 12, 24, 48]
            .into_iter()
            .find(|hours| history.hours() / hours < COLUMNS_MAX)
            .unwrap_or(72);
        let peaks = self.peaks(column_hours * HOUR_SECONDS, history.hours().div_ceil(column_hours));
        let columns =
            (0..).zip(&peaks).map(|(index, peak)| column(history, index, column_hours, peak));
        Chart {
            dimension: Dimension::Workload,
            sign: Text::default(),
            columns: columns.collect(),
            series: vec![
                series("Running", Paint::Colour(0), &peaks, |peak| peak.running),
                series("Spare capacity", Paint::Idle(IdleReason::Free), &peaks, |peak| {
                    (peak.capacity - peak.running).max(0)
                }),
                series("Waiting", Paint::Colour(6), &peaks, |peak| peak.waiting),
            ],
        }
    }
}

fn gpu_millionths_needed(workload: &PlanWorkload) -> u64 {
    let of_memory = match workload.model {
        Some(geometry) => workload.gpu_mib * MILLION / geometry.mib(DeviceSize::WHOLE),
        None => 0,
    };
    workload.compute.max(of_memory).max(u64::from(workload.whole_gpus) * MILLION)
}

fn in_gpus(millionths: i64) -> f64 {
    millionths as f64 / MILLION as f64
}

fn column(history: &PodHistory, index: u32, hours: u32, peak: &GpuLevels) -> ChartColumn {
    let start = history.start + i64::from(index * hours * HOUR_SECONDS);
    let end = start + i64::from(hours * HOUR_SECONDS);
    ChartColumn {
        tick: Zone::UTC.format(start, if history.hours() > 48 { "%-d %b" } else { "%H:%M" }),
        title: format!("{}, peak of {hours} h", Zone::UTC.format(start, "%-d %b %H:%M")),
        dates: Some([start, end].map(|time| Zone::UTC.format_shortest(time).into())),
        completeness: Completeness::Complete,
        total: format!("{:.1}", in_gpus(peak.capacity + peak.waiting)),
    }
}

fn series(
    name: &str,
    paint: Paint,
    peaks: &[GpuLevels],
    level: fn(&GpuLevels) -> i64,
) -> ChartSeries {
    let gpus = peaks.iter().map(level).map(in_gpus);
    let points = gpus.map(|gpus| (gpus, format!("{gpus:.1}"))).collect();
    ChartSeries { value: name.into(), paint, points }
}

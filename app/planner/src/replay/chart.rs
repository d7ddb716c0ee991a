//! The GPUs in demand against those that there are, through a history.

use super::HOUR;
use super::run::Stay;
use crate::fit::DeviceSize;
use crate::scenario::{MILLION, PlanFleet, PlanWorkload, PodHistory};
use slicebook_accounting::display::{Chart, ChartColumn, ChartSeries, Completeness, Paint};
use slicebook_accounting::report::Dimension;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Zone};
use slicebook_model::units::IdleReason;

const COLUMNS_MAX: u32 = 190;
const RUNNING: usize = 0;
const WAITING: usize = 1;
const CAPACITY: usize = 2;

/// When the millionths of a GPU that run, wait and exist change, and by how much.
#[derive(Default)]
pub struct Levels(Vec<(u32, usize, i64)>);

impl Levels {
    fn add(&mut self, level: usize, amount: u64, [from, to]: [u32; 2]) {
        if from < to {
            self.0.extend([(from, level, amount as i64), (to, level, -(amount as i64))]);
        }
    }

    pub fn add_cards(&mut self, cards: usize, period: [u32; 2]) {
        self.add(CAPACITY, cards as u64 * MILLION, period);
    }

    pub fn add_pods(&mut self, fleet: &PlanFleet, workloads: &[PlanWorkload], stays: &[Stay]) {
        for stay in stays {
            let workload = &workloads[stay.workload];
            let of_memory = workload
                .model
                .map_or(0, |model| workload.gpu_mib * MILLION / model.mib(DeviceSize::WHOLE));
            let asked =
                workload.compute.max(of_memory).max(u64::from(workload.whole_gpus) * MILLION);
            self.add(WAITING, asked, [stay.arrival, stay.start]);
            let Some(seat) = stay.seat else { continue };
            let of_device =
                fleet.types[fleet.nodes[seat.node].type_index].geometry.compute(seat.size);
            let of_devices = of_device * u64::from(workload.devices_per_replica());
            self.add(
                RUNNING,
                if seat.size == DeviceSize::SHARED { seat.part } else { of_devices },
                [stay.start, stay.end],
            );
        }
    }

    /// The levels at the moment of most demand in each period of so many seconds.
    fn peaks(mut self, seconds: u32, periods: u32) -> Vec<[i64; 3]> {
        self.0.sort_unstable();
        let mut peaks = vec![[0; 3]; periods as usize];
        let mut levels = [0; 3];
        let demand = |levels: &[i64; 3]| (levels[RUNNING] + levels[WAITING], levels[CAPACITY]);
        for pair in self.0.windows(2) {
            let (from, level, change) = pair[0];
            let (to, ..) = pair[1];
            levels[level] += change;
            let touched = peaks
                .iter_mut()
                .take(to.div_ceil(seconds) as usize)
                .skip((from / seconds) as usize);
            for peak in touched.filter(|peak| from < to && demand(&levels) > demand(peak)) {
                *peak = levels;
            }
        }
        peaks
    }

    pub fn chart(self, history: &PodHistory) -> Chart {
        let fits = |hours: &u32| history.hours() / hours < COLUMNS_MAX;
        let hours = [1, 2, 4, 6, 12, 24, 48].into_iter().find(fits).unwrap_or(72);
        let peaks = self.peaks(hours * HOUR, history.hours().div_ceil(hours));
        let show = |level: i64| {
            (level as f64 / MILLION as f64, format!("{:.1}", level as f64 / MILLION as f64))
        };
        let series = |value: &str, paint, of: &dyn Fn(&[i64; 3]) -> i64| ChartSeries {
            value: value.into(),
            paint,
            points: peaks.iter().map(of).map(show).collect(),
        };
        let column = |(index, peak): (u32, &[i64; 3])| {
            let start = history.start + i64::from(index * hours * HOUR);
            let span = Span::new(start, start + i64::from(hours * HOUR));
            ChartColumn {
                tick: Zone::UTC
                    .format(start, if history.hours() > 48 { "%-d %b" } else { "%H:%M" }),
                title: format!("{}, peak of {hours} h", Zone::UTC.format(start, "%-d %b %H:%M")),
                dates: Some(
                    [span.start, span.end].map(|time| Zone::UTC.format_shortest(time).into()),
                ),
                completeness: Completeness::Complete,
                total: show(peak[CAPACITY] + peak[WAITING]).1,
            }
        };
        Chart {
            dimension: Dimension::Workload,
            sign: Text::default(),
            columns: (0..).zip(&peaks).map(column).collect(),
            series: vec![
                series("Running", Paint::Colour(0), &|peak| peak[RUNNING]),
                series("Spare capacity", Paint::Idle(IdleReason::Free), &|peak| {
                    (peak[CAPACITY] - peak[RUNNING]).max(0)
                }),
                series("Waiting", Paint::Colour(6), &|peak| peak[WAITING]),
            ],
        }
    }
}

//! Usage as a sheet: a line for each pod, or each of its GPUs, and time.

use std::collections::BTreeMap;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rust_decimal::prelude::ToPrimitive;

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::price::looks_like_price_file;
use slicebook_accounting::sheet::{
    self, CellError, NumberFormat, SheetReader, SheetStructureError,
};
use slicebook_model::text::{Text, abbreviated_list, counted, excerpt};
use slicebook_model::time::{DAY, Span, Timestamp, Zone, rfc3339};
use slicebook_model::units::Share;
use slicebook_model::usage::activity::{
    AssignedPod, AssignmentScope, DeviceActivity, DeviceAssignment,
};
use slicebook_model::usage::rollup::{Rollup, SampleTimes, bucket_length_at_age};
use slicebook_model::usage::track::Track;
use slicebook_model::usage::{GpuMetric, Reading};

pub const BYTES_MAX: usize = 512 << 20;
const EXAMPLE: &str = "time,namespace,pod,gpu_util_percent,memory_used_mib";
const TIMES: [&str; 3] = ["time", "timestamp", "unix_seconds"];
const NAMES: [&str; 12] = [
    TIMES[0],
    TIMES[1],
    TIMES[2],
    "namespace",
    "pod",
    "gpu",
    "memory_used_mib",
    "gpu_util_percent",
    "sm_percent",
    "tensor_percent",
    "bandwidth_percent",
    "memory_total_mib",
];
/// Where the gauges begin among the names, in the order of [`GpuMetric::ALL`]. The total stands in the place of power.
const GAUGES: usize = 6;
/// What tools write for a value that they could not read.
const BLANKS: [&str; 7] = ["", "n/a", "[n/a]", "nan", "null", "-", "[not supported]"];
/// DCGM's least marker for the same.
const BLANK_FROM: f64 = 2_147_483_632.0;

#[derive(Debug, thiserror::Error)]
pub enum UsageCsvError {
    #[error(transparent)]
    Shape(#[from] SheetStructureError),
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error(
        "it holds no sample. It should have a header such as `{EXAMPLE}`, and a line for each sample."
    )]
    Empty,
    #[error(
        "none of its pods ({0}) is known to have held a GPU at those times. Usage explains the cost of pods, so import their history first."
    )]
    NoPods(String),
    #[error("several pods are called `{0}` at {1}. Add a `namespace` column, or name the cluster.")]
    Ambiguous(String, String),
}

/// A sheet's samples, rolled up under the nodes that their pods ran on.
pub struct ImportedUsage {
    /// By cluster and node.
    pub rollups: BTreeMap<(Text, Text), Rollup>,
    pub samples: usize,
    /// Says what was left out, if anything was.
    pub warning: Option<String>,
}

/// Each with the device's memory in the place of power.
type Samples = Vec<(Timestamp, Reading)>;
/// By namespace, pod and GPU.
type Series = IndexMap<[Text; 3], Samples, RandomState>;

pub fn is_usage_csv(head: &[u8]) -> bool {
    sheet::count_known_columns(head, &NAMES) >= 3
}

/// Whether a sheet that was taken for usage is more likely a price file.
pub fn looks_like_prices(head: &[u8]) -> bool {
    sheet::count_known_columns(head, &NAMES) == 0 && looks_like_price_file(".txt", head)
}

fn time(cell: &str, habits: NumberFormat, zone: &Zone) -> Result<Timestamp, CellError> {
    let counted = cell
        .starts_with('1')
        .then(|| cell.split(['.', ',']).next()?.parse::<Timestamp>().ok())
        .flatten();
    match counted {
        Some(seconds @ 1_000_000_000..2_000_000_000) => Ok(seconds),
        Some(milliseconds @ 1_000_000_000_000..2_000_000_000_000) => Ok(milliseconds / 1000),
        _ => sheet::timestamp(cell, habits, zone),
    }
}

fn value(cell: &str, column: usize, habits: NumberFormat) -> Result<Option<u32>, String> {
    if BLANKS.iter().any(|blank| blank.eq_ignore_ascii_case(cell)) {
        return Ok(None);
    }
    let (gauge, factor) = if NAMES[column].ends_with("mib") {
        (GpuMetric::MemoryUsed, 1.0)
    } else {
        (GpuMetric::Utilization, 10.0)
    };
    let number = || match gauge {
        GpuMetric::Utilization => sheet::percent(cell, habits),
        _ => sheet::number(cell.to_lowercase().trim_end_matches("mib"), habits),
    };
    let number = || number().map(|number| number.to_f64().unwrap_or(-1.0));
    let amount = cell
        .parse::<u64>()
        .map(|whole| whole as f64)
        .or_else(|_| number())
        .map_err(|error| error.to_string())?;
    match gauge.checked(amount * factor) {
        None if amount < BLANK_FROM => {
            let range =
                if gauge == GpuMetric::Utilization { "percent, from 0 to 100" } else { "MiB" };
            Err(format!("`{}` cannot be {}, which is in {range}.", excerpt(cell), NAMES[column]))
        }
        checked => Ok(checked),
    }
}

fn add_lines(series: &mut Series, bytes: &[u8], zone: &Zone) -> Result<(), UsageCsvError> {
    let table = SheetReader::open(bytes, BYTES_MAX, &NAMES, EXAMPLE)?;
    let habits = table
        .number_format(|name| NAMES[GAUGES..].contains(&name), |name| TIMES.contains(&name))?;
    table.visit_rows(|line, cells| {
        let refuse = |cause: String| UsageCsvError::Line { line, cause };
        let when = cells[..TIMES.len()].iter().find(|cell| !cell.is_empty());
        let when = when.ok_or_else(|| refuse("it has no `time`.".into()))?;
        let when = time(when, habits, zone).map_err(|error| refuse(error.to_string()))?;
        if cells[4].is_empty() {
            return Err(refuse("it names no `pod`.".into()));
        }
        let mut reading = Reading::default();
        for (place, column) in reading.0.iter_mut().zip(GAUGES..) {
            *place = value(cells[column], column, habits).map_err(refuse)?;
        }
        // A blank line is kept, or the sample before it would be taken to go on.
        series
            .entry([cells[3], cells[4], cells[5]].map(Text::from))
            .or_default()
            .push((when, reading));
        Ok(())
    })
}

/// In order of time. Lines for the same time complete each other.
fn settle(series: &mut Series) {
    for samples in series.values_mut() {
        samples.sort_unstable();
        samples.dedup_by(|later, earlier| {
            let is_repeat = later.0 == earlier.0;
            if is_repeat {
                earlier.1 =
                    Reading(GpuMetric::ALL.map(|gauge| earlier.1[gauge].max(later.1[gauge])));
            }
            is_repeat
        });
    }
}

/// When and where pods of some names held GPUs, with their namespaces.
fn stays<'a>(
    cost_model: &'a CostModel,
    series: &Series,
    cluster: Option<&str>,
) -> HashMap<&'a str, Vec<(Span, &'a NodePeriod, &'a str)>> {
    let facts = cost_model.facts();
    let symbols = series.keys().filter_map(|[_, pod, _]| facts.symbols.get(pod));
    let mut stays: HashMap<_, Vec<_>> = symbols.map(|symbol| (symbol, Vec::new())).collect();
    for node_period in cost_model
        .node_periods()
        .iter()
        .filter(|node_period| cluster.is_none_or(|name| node_period.machine.cluster == name))
    {
        for (row, span) in node_period
            .rows_in(Span::ALWAYS)
            .filter(|(row, _)| cost_model.allocation(row).charged[0] > Share::ZERO)
        {
            let pod = cost_model.pod(row.pod_version);
            stays
                .entry(pod.name)
                .and_modify(|own| own.push((span, node_period, facts.text(pod.namespace))));
        }
    }
    stays.into_iter().map(|(name, own)| (facts.text(name), own)).collect()
}

/// Several sheets count as one, so that each can hold some GPUs or some columns.
#[derive(Default)]
pub struct UsageCsvImporter(Series);

impl UsageCsvImporter {
    /// Times without an offset are in `zone`.
    pub fn add(&mut self, bytes: &[u8], zone: &Zone) -> Result<(), UsageCsvError> {
        add_lines(&mut self.0, bytes, zone)
    }

    /// With `cluster`, only its pods are meant.
    pub fn finish(
        mut self,
        cost_model: &CostModel,
        cluster: Option<&str>,
    ) -> Result<ImportedUsage, UsageCsvError> {
        settle(&mut self.0);
        roll_up(self.0, cost_model, cluster)
    }
}

fn roll_up(
    series: Series,
    cost_model: &CostModel,
    cluster: Option<&str>,
) -> Result<ImportedUsage, UsageCsvError> {
    let stays = stays(cost_model, &series, cluster);
    let mut gpus_of_pods: HashMap<&[Text], Vec<Span>> = HashMap::default();
    for (key, samples) in &series {
        gpus_of_pods
            .entry(&key[..2])
            .or_default()
            .push(Span::new(samples[0].0, samples[samples.len() - 1].0 + 1));
    }
    let mut imported = ImportedUsage { rollups: BTreeMap::new(), samples: 0, warning: None };
    let newest = gpus_of_pods.values().flatten().map(|sampled| sampled.end - 1).max().unwrap_or(0);
    let mut strays = 0;
    let mut stray_pods = Vec::new();
    for (key @ [namespace, pod, gpu], samples) in &series {
        let pace = SampleTimes::of(samples.iter().map(|&(time, _)| time).collect());
        let own = stays.get(pod.as_str()).map_or(&[][..], Vec::as_slice);
        let mut tracks = BTreeMap::new();
        for &(time, reading) in samples {
            if reading == Reading::default() {
                continue;
            }
            let span = Span::new(time, pace.end_of(time));
            let mut places = own
                .iter()
                .filter(|stay| {
                    stay.0.contains(time) && (namespace.is_empty() || stay.2 == namespace)
                })
                .map(|&(_, node_period, namespace)| {
                    (&node_period.machine.cluster, &node_period.machine.node, namespace)
                });
            let Some(place) = places.next() else {
                strays += 1;
                stray_pods.extend((stray_pods.last() != Some(&pod)).then_some(pod));
                continue;
            };
            if places.any(|other| other != place) {
                return Err(UsageCsvError::Ambiguous(excerpt(pod), rfc3339(time)));
            }
            let gpus =
                gpus_of_pods[&key[..2]].iter().filter(|sampled| sampled.contains(time)).count()
                    as u32;
            let seat = || DeviceAssignment {
                gpu_uuid: format!("{}/{pod}/{gpu}", place.2).into(),
                instance: None,
                name: if gpu.is_empty() {
                    pod.clone()
                } else {
                    format!("{pod} · GPU {gpu}").into()
                },
                scope: if gpu.is_empty() {
                    AssignmentScope::Pod
                } else {
                    AssignmentScope::DeviceOfPod
                },
                pods: vec![AssignedPod {
                    namespace: place.2.into(),
                    pod: pod.clone(),
                    compute_slices: (1, gpus),
                }],
            };
            let activity = DeviceActivity::of(reading, reading[GpuMetric::Power], span.seconds());
            tracks.entry((place, gpus)).or_insert_with(|| Track::new(seat())).push(span, activity);
            imported.samples += 1;
        }
        for (((cluster, node, _), _), mut track) in tracks {
            track.coarsen(|time| bucket_length_at_age(newest / DAY - time / DAY));
            imported
                .rollups
                .entry((cluster.clone(), node.clone()))
                .or_default()
                .devices
                .push(track);
        }
    }
    let names = abbreviated_list(
        &stray_pods.iter().take(3).map(|pod| excerpt(pod)).collect::<Vec<_>>(),
        stray_pods.len(),
    );
    match (imported.samples, strays) {
        (0, 0) => return Err(UsageCsvError::Empty),
        (0, _) => return Err(UsageCsvError::NoPods(names)),
        (_, 0) => {}
        _ => {
            let count = counted(strays, "sample");
            imported.warning = Some(format!(
                "Left out {count} of pods that held no GPU at the time, as far as is known: {names}."
            ));
        }
    }
    Ok(imported)
}

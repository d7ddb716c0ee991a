//! Matches the samples of usage files to the pods in the ledger, and rolls them up by node.

use std::collections::BTreeMap;

use foldhash::HashMap;
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::text::{Text, abbreviated_list, counted, excerpt};
use slicebook_model::time::{DAY, Span, Timestamp, Zone, rfc3339};
use slicebook_model::units::{CostCategory, Share};
use slicebook_model::usage::activity::{
    AssignedPod, AssignmentScope, DeviceActivity, DeviceAssignment,
};
use slicebook_model::usage::rollup::{Rollup, SampleTimes, bucket_length_at_age};
use slicebook_model::usage::track::Track;
use slicebook_model::usage::{GpuMetric, Reading};

use super::error::UsageCsvError;
use super::parse::{AllSeries, Sample, SeriesKey, read_file};

/// The samples of some usage files, rolled up under the nodes that their pods ran on.
pub struct ImportedUsage {
    /// By cluster and node.
    pub rollups: BTreeMap<(Text, Text), Rollup>,
    pub samples: usize,
    /// Says what was left out, if anything was.
    pub warning: Option<String>,
}

/// Reads several files as one, so that each can have only some of the GPUs or columns.
#[derive(Default)]
pub struct UsageCsvImporter {
    series: AllSeries,
}

impl UsageCsvImporter {
    /// Reads one file. Times without an offset are in `zone`.
    pub fn add(&mut self, bytes: &[u8], zone: &Zone) -> Result<(), UsageCsvError> {
        read_file(bytes, zone, &mut self.series)
    }

    /// Matches the samples to pods: those of `cluster`, if one is given.
    pub fn finish(
        mut self,
        cost_model: &CostModel,
        cluster: Option<&str>,
    ) -> Result<ImportedUsage, UsageCsvError> {
        for samples in self.series.values_mut() {
            sort_and_merge(samples);
        }
        roll_up(&self.series, &PodLocations::new(cost_model, &self.series, cluster))
    }
}

/// Sorts samples by time. Those of the same time complete each other.
fn sort_and_merge(samples: &mut Vec<Sample>) {
    samples.sort_unstable();
    samples.dedup_by(|later, earlier| {
        if later.time != earlier.time {
            return false;
        }
        let merged =
            GpuMetric::ALL.map(|metric| earlier.reading[metric].max(later.reading[metric]));
        earlier.reading = Reading(merged);
        true
    });
}

/// Where a pod ran.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PodLocation<'a> {
    cluster: &'a Text,
    node: &'a Text,
    namespace: &'a str,
}

/// For each pod name in the files, when and where a pod of that name had a GPU.
struct PodLocations<'a>(HashMap<&'a str, Vec<(Span, PodLocation<'a>)>>);

impl<'a> PodLocations<'a> {
    fn new(cost_model: &'a CostModel, series: &AllSeries, cluster: Option<&str>) -> Self {
        let facts = cost_model.facts();
        let names = series.keys().filter_map(|key| facts.symbols.get(&key.pod));
        let mut by_name: HashMap<_, Vec<_>> = names.map(|name| (name, Vec::new())).collect();
        for period in cost_model.gpu_node_periods() {
            let node = &period.machine;
            if cluster.is_some_and(|cluster| node.cluster != cluster) {
                continue;
            }
            for (row, span) in period.rows_in(Span::ALWAYS) {
                if cost_model.allocation(row).charged[CostCategory::Gpu as usize] == Share::ZERO {
                    continue;
                }
                let pod = cost_model.pod(row.pod_version);
                if let Some(locations) = by_name.get_mut(&pod.name) {
                    let namespace = facts.text(pod.namespace);
                    let location =
                        PodLocation { cluster: &node.cluster, node: &node.node, namespace };
                    locations.push((span, location));
                }
            }
        }
        PodLocations(by_name.into_iter().map(|(name, found)| (facts.text(name), found)).collect())
    }

    fn of_name(&self, pod: &str) -> &[(Span, PodLocation<'a>)] {
        self.0.get(pod).map_or(&[], Vec::as_slice)
    }
}

/// Where a series' pod ran at `time`, among the `candidates` of its name.
fn locate<'a>(
    candidates: &[(Span, PodLocation<'a>)],
    key: &SeriesKey,
    time: Timestamp,
) -> Result<Option<PodLocation<'a>>, UsageCsvError> {
    let mut found = None;
    for &(span, location) in candidates {
        let is_in_namespace = key.namespace.is_empty() || location.namespace == key.namespace;
        if !span.contains(time) || !is_in_namespace {
            continue;
        }
        if found.is_some_and(|other| other != location) {
            return Err(UsageCsvError::Ambiguous { pod: excerpt(&key.pod), time: rfc3339(time) });
        }
        found = Some(location);
    }
    Ok(found)
}

/// A stand-in for the device of a series, since a file gives no UUID.
fn device_of(key: &SeriesKey, namespace: &str, gpu_count: u32) -> DeviceAssignment {
    let SeriesKey { pod, gpu, .. } = key;
    DeviceAssignment {
        gpu_uuid: format!("{namespace}/{pod}/{gpu}").into(),
        instance: None,
        name: if gpu.is_empty() { pod.clone() } else { format!("{pod} · GPU {gpu}").into() },
        scope: if gpu.is_empty() { AssignmentScope::Pod } else { AssignmentScope::DeviceOfPod },
        pods: vec![AssignedPod {
            namespace: namespace.into(),
            pod: pod.clone(),
            compute_slices: (1, gpu_count),
        }],
    }
}

/// By namespace and pod, the time that the samples of each of its GPUs cover.
fn sampled_spans(series: &AllSeries) -> HashMap<(&Text, &Text), Vec<Span>> {
    let mut spans: HashMap<_, Vec<Span>> = HashMap::default();
    for (key, samples) in series {
        let span = Span::new(samples[0].time, samples[samples.len() - 1].time + 1);
        spans.entry((&key.namespace, &key.pod)).or_default().push(span);
    }
    spans
}

/// The samples whose pod is not known to have had a GPU at the time.
#[derive(Default)]
struct Unmatched<'a> {
    samples: usize,
    pods: Vec<&'a Text>,
}

impl<'a> Unmatched<'a> {
    fn add(&mut self, pod: &'a Text) {
        self.samples += 1;
        if self.pods.last() != Some(&pod) {
            self.pods.push(pod);
        }
    }

    fn pod_names(&self) -> String {
        let first_names: Vec<String> = self.pods.iter().take(3).map(|pod| excerpt(pod)).collect();
        abbreviated_list(&first_names, self.pods.len())
    }

    fn warning(&self) -> Option<String> {
        if self.samples == 0 {
            return None;
        }
        Some(format!(
            "Left out {} of pods that had no known GPU allocation at the time: {}.",
            counted(self.samples, "sample"),
            self.pod_names()
        ))
    }
}

fn roll_up(series: &AllSeries, locations: &PodLocations) -> Result<ImportedUsage, UsageCsvError> {
    let sampled_spans = sampled_spans(series);
    let newest = sampled_spans.values().flatten().map(|span| span.end - 1).max().unwrap_or(0);
    let mut rollups: BTreeMap<(Text, Text), Rollup> = BTreeMap::new();
    let mut matched_samples = 0;
    let mut unmatched = Unmatched::default();

    for (key, samples) in series {
        let times = SampleTimes::of(samples.iter().map(|sample| sample.time).collect());
        let candidates = locations.of_name(&key.pod);
        let gpus_of_pod = &sampled_spans[&(&key.namespace, &key.pod)];
        let mut tracks = BTreeMap::new();
        for sample in samples {
            if sample.reading == Reading::default() {
                continue;
            }
            let Some(location) = locate(candidates, key, sample.time)? else {
                unmatched.add(&key.pod);
                continue;
            };
            let gpu_count =
                gpus_of_pod.iter().filter(|gpu| gpu.contains(sample.time)).count() as u32;
            let span = Span::new(sample.time, times.end_of(sample.time));
            let activity =
                DeviceActivity::of(sample.reading, sample.total_memory_mib(), span.seconds());
            tracks
                .entry((location, gpu_count))
                .or_insert_with(|| Track::new(device_of(key, location.namespace, gpu_count)))
                .push(span, activity);
            matched_samples += 1;
        }
        for ((location, _), mut track) in tracks {
            track.coarsen(|time| bucket_length_at_age(newest / DAY - time / DAY));
            let node = (location.cluster.clone(), location.node.clone());
            rollups.entry(node).or_default().devices.push(track);
        }
    }

    if matched_samples > 0 {
        Ok(ImportedUsage { rollups, samples: matched_samples, warning: unmatched.warning() })
    } else if unmatched.samples > 0 {
        Err(UsageCsvError::NoPods(unmatched.pod_names()))
    } else {
        Err(UsageCsvError::Empty)
    }
}

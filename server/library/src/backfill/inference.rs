//! Inference servers' traffic, from their own series.

use anyhow::Result;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::serving::{Scrape, ScrapeTracker, ServingSeries, name_pattern};

use super::chunk::Chunk;
use super::scrape_interval::ScrapeInterval;
use super::series::{PrometheusSeries, group_by};

/// Labels that tell apart several scrapes of one pod, as by two jobs or two Prometheus replicas.
const TARGET_LABELS: [&str; 7] =
    ["job", "instance", "service", "endpoint", "prometheus", "prometheus_replica", "replica"];

/// What the inference servers reported in one chunk.
pub struct ChunkInference {
    pub rollup: Rollup,
    pub has_series_without_pod: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PodName<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl<'a> PodName<'a> {
    fn of(series: &'a PrometheusSeries) -> Option<PodName<'a>> {
        Some(PodName {
            namespace: first_label(series, ["namespace", "kubernetes_namespace"])?,
            name: first_label(series, ["pod", "kubernetes_pod_name"])?,
        })
    }
}

fn first_label<'a>(series: &'a PrometheusSeries, keys: [&str; 2]) -> Option<&'a str> {
    keys.into_iter().map(|key| series.label(key)).find(|value| !value.is_empty())
}

impl Chunk<'_> {
    pub fn inference(&self) -> Result<ChunkInference> {
        let series = self.samples("", &format!(r#"__name__=~"{}""#, name_pattern()))?;
        let targets = group_by(&series, |series| {
            (PodName::of(series), TARGET_LABELS.map(|key| series.labels.get(key)))
        });
        let mut rollups = Vec::new();
        let mut has_series_without_pod = false;
        for ((pod, _), series) in targets {
            match pod {
                Some(pod) => rollups.push(self.target_rollup(pod, &series)),
                None => has_series_without_pod = true,
            }
        }
        // Merging counts each second of a pod once, however many targets cover it.
        Ok(ChunkInference { rollup: Rollup::merged(rollups), has_series_without_pod })
    }

    fn target_rollup(&self, pod: PodName, series: &[&PrometheusSeries]) -> Rollup {
        let interval = ScrapeInterval::of(series.iter().copied()).unwrap_or(self.interval);
        let fields: Vec<(ServingSeries, &PrometheusSeries)> = series
            .iter()
            .filter_map(|&series| Some((ServingSeries::of(&series.labels)?, series)))
            .collect();
        let mut tracker = ScrapeTracker::new(pod.namespace, pod.name);
        for time in interval.distinct_scrapes(series) {
            let values = fields
                .iter()
                .filter_map(|(field, series)| Some((field, interval.value_at(series, time)?)));
            tracker.observe(time, Scrape::of(values));
        }
        Rollup { servers: tracker.take(), devices: Vec::new() }
    }
}

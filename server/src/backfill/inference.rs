//! What inference servers did, from their own series.

use anyhow::Result;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::serving::{Scrape, ScrapeTracker, ServingSeries, name_pattern};

use super::Chunk;
use super::series::{PrometheusSeries, ScrapeInterval, grouped};

/// Labels that tell apart several scrapes of one pod, as by two jobs or two replicas of Prometheus.
const TARGET_LABELS: [&str; 7] =
    ["job", "instance", "service", "endpoint", "prometheus", "prometheus_replica", "replica"];

fn pod(series: &PrometheusSeries) -> Option<(&str, &str)> {
    let first = |keys: [&str; 2]| {
        keys.into_iter().map(|key| series.label(key)).find(|value| !value.is_empty())
    };
    first(["namespace", "kubernetes_namespace"]).zip(first(["pod", "kubernetes_pod_name"]))
}

impl Chunk<'_> {
    /// Also returns whether some series name no pod.
    pub fn servers(&self) -> Result<(Rollup, bool)> {
        let all = self.samples("", &format!(r#"__name__=~"{}""#, name_pattern()))?;
        let targets = grouped(&all, |series| {
            Some((pod(series)?, TARGET_LABELS.map(|key| series.labels.get(key))))
        });
        let follow = |(namespace, pod), own: &[&PrometheusSeries]| {
            let interval = ScrapeInterval::of(own.iter().copied()).unwrap_or(self.interval);
            let fields: Vec<_> = own
                .iter()
                .filter_map(|&series| Some((ServingSeries::of(&series.labels)?, series)))
                .collect();
            let mut follower = ScrapeTracker::new(namespace, pod);
            let times = interval.scrapes(own);
            for time in times {
                let values = fields
                    .iter()
                    .filter_map(|(field, series)| Some((field, interval.value_at(series, time)?)));
                follower.observe(time, Scrape::of(values));
            }
            Rollup { servers: follower.take(), devices: Vec::new() }
        };
        // Merging counts each second of a pod once, however many scraped it.
        let digest = Rollup::merged(
            targets.iter().filter_map(|(key, own)| Some(follow(key.as_ref()?.0, own))),
        );
        Ok((digest, targets.contains_key(&None)))
    }
}

//! One chunk of the period, and the queries for it.

use anyhow::Result;
use slicebook_model::time::{Seconds, Span};

use super::names::NameRestorer;
use super::prometheus::PrometheusClient;
use super::scrape_interval::ScrapeInterval;
use super::series::{PrometheusSeries, SeriesByPod};

/// This much is read on both sides of a chunk, to know what continues across its edges.
pub const MARGIN: Seconds = 5 * 60;
/// A matcher that leaves CPU, memory and the extended resources.
pub const KEPT_RESOURCES: &str =
    r#"resource!~"pods|storage|ephemeral_storage|hugepages_.*|attachable_volumes_.*""#;

/// Everything that is needed to read one chunk.
pub struct Chunk<'a> {
    pub prometheus: &'a PrometheusClient,
    pub names: &'a NameRestorer,
    /// Including the margins.
    pub window: Span,
    /// That of kube-state-metrics.
    pub interval: ScrapeInterval,
}

impl Chunk<'_> {
    /// Every sample of a metric.
    pub fn samples(&self, metric: &str, matchers: &str) -> Result<Vec<PrometheusSeries>> {
        self.prometheus.samples(metric, matchers, self.window)
    }

    /// The highest value of each series, where that is above zero.
    pub fn peaks(&self, metric: &str, matchers: &str) -> Result<Vec<PrometheusSeries>> {
        self.prometheus.peaks(metric, matchers, self.window)
    }

    pub fn peaks_by_pod(&self, metric: &str, matchers: &str) -> Result<SeriesByPod> {
        self.peaks(metric, matchers).map(SeriesByPod::new)
    }
}

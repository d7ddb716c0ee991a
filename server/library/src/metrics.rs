//! The server's own Prometheus counters. They name no cluster, node or team.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

/// Counters with one label, whose values are of type `T`.
type CountersBy<T> = Family<[(&'static str, T); 1], Counter>;

/// Counts requests, deliveries and webhook attempts.
pub struct ServerMetrics {
    pub registry: Registry,
    requests: CountersBy<u16>,
    deliveries: CountersBy<&'static str>,
    samples: Counter,
    webhooks: CountersBy<&'static str>,
}

impl ServerMetrics {
    pub fn new() -> ServerMetrics {
        let mut registry = Registry::with_prefix("slicebook");
        let requests = CountersBy::default();
        registry.register("http_requests", "Requests that were answered", requests.clone());
        let deliveries = CountersBy::default();
        registry.register(
            "ingest_batches",
            "Collectors' batches, by what became of them",
            deliveries.clone(),
        );
        let samples = Counter::default();
        registry.register("ingest_samples", "Samples that were committed", samples.clone());
        let webhooks = CountersBy::default();
        registry.register(
            "webhook_attempts",
            "Attempts to post a message, by what became of them",
            webhooks.clone(),
        );
        ServerMetrics { registry, requests, deliveries, samples, webhooks }
    }

    pub fn count_request(&self, status: u16) {
        self.requests.get_or_create(&[("status", status)]).inc();
    }

    pub fn count_webhook(&self, outcome: &'static str) {
        self.webhooks.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn count_delivery(&self, outcome: &'static str, samples: usize) {
        self.deliveries.get_or_create(&[("outcome", outcome)]).inc();
        self.samples.inc_by(samples as u64);
    }
}

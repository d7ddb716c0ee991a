//! The server's own counters, which name no cluster, node or team.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type CountsBy<T> = Family<[(&'static str, T); 1], Counter>;

pub struct ServerMetrics {
    pub registry: Registry,
    requests: CountsBy<u16>,
    deliveries: CountsBy<&'static str>,
    samples: Counter,
    webhooks: CountsBy<&'static str>,
}

impl ServerMetrics {
    pub fn new() -> ServerMetrics {
        let requests = CountsBy::default();
        let deliveries = CountsBy::default();
        let samples = Counter::default();
        let mut registry = Registry::with_prefix("slicebook");
        registry.register("http_requests", "Requests that were answered", requests.clone());
        registry.register(
            "ingest_batches",
            "Collectors' batches, by what became of them",
            deliveries.clone(),
        );
        registry.register("ingest_samples", "Samples that were committed", samples.clone());
        let webhooks = CountsBy::default();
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

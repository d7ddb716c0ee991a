//! The server's own counters. They name no cluster, node or team, so `/metrics` needs no token.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type CountsBy<T> = Family<[(&'static str, T); 1], Counter>;

pub struct Metrics {
    pub registry: Registry,
    requests: CountsBy<u16>,
    deliveries: CountsBy<&'static str>,
    samples: Counter,
}

impl Metrics {
    pub fn new() -> Metrics {
        let (requests, deliveries, samples) = (CountsBy::default(), CountsBy::default(), Counter::default());
        let mut registry = Registry::with_prefix("slicebook");
        registry.register("http_requests", "Requests that were answered", requests.clone());
        registry.register("ingest_batches", "Collectors' batches, by what became of them", deliveries.clone());
        registry.register("ingest_samples", "Samples that were committed", samples.clone());
        Metrics { registry, requests, deliveries, samples }
    }

    pub fn count_request(&self, status: u16) {
        self.requests.get_or_create(&[("status", status)]).inc();
    }

    pub fn count_delivery(&self, outcome: &'static str, samples: usize) {
        self.deliveries.get_or_create(&[("outcome", outcome)]).inc();
        self.samples.inc_by(samples as u64);
    }
}

//! The collector's own Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use slicebook_model::delivery::GapCause;

/// The state of the spool, and what became of deliveries.
#[derive(Default)]
pub struct OutboxMetrics {
    pub delivered: Counter,
    pub failed_attempts: Counter,
    lost: Family<[(&'static str, &'static str); 1], Counter>,
    pub spool_bytes: Gauge,
    pub spool_batches: Gauge,
    pub last_delivery: Gauge,
    pub source_errors: Gauge,
}

impl OutboxMetrics {
    pub fn count_loss(&self, cause: GapCause) {
        self.lost.get_or_create(&[("cause", cause.name())]).inc();
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::with_prefix("slicebook_collector");
        registry.register(
            "batches_delivered",
            "Batches that the server has committed",
            self.delivered.clone(),
        );
        registry.register(
            "delivery_failures",
            "Attempts that failed, and will be repeated",
            self.failed_attempts.clone(),
        );
        registry.register("batches_lost", "Batches that became a gap", self.lost.clone());
        registry.register(
            "spool_bytes",
            "The disk that waiting batches take",
            self.spool_bytes.clone(),
        );
        registry.register("spool_batches", "Batches that wait", self.spool_batches.clone());
        registry.register(
            "last_delivery_timestamp_seconds",
            "When the server last took a batch",
            self.last_delivery.clone(),
        );
        registry.register("troubles", "Sources that cannot be read", self.source_errors.clone());
        registry
    }
}

//! Rebuilds a cluster's history from Prometheus: kube-state-metrics, dcgm-exporter and inference
//! servers.
//!
//! `run` walks through the period in chunks. `nodes`, `pods`, `devices` and `inference` each turn
//! one chunk's series into the objects and usage that a collector would have sent.

mod chunk;
mod devices;
mod inference;
mod missing_metrics;
mod names;
mod nodes;
mod pods;
mod prometheus;
mod run;
mod scrape_interval;
mod series;
mod terminations;

pub use chunk::MARGIN;
pub use prometheus::PrometheusOptions;
pub use run::Backfill;

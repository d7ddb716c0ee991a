//! Measures inference servers, whether their metrics are scraped or read from Prometheus.
//!
//! A [`Scrape`] is one pod's values at one time. A [`ScrapeTracker`] turns consecutive scrapes into
//! the [`ServingTraffic`] between them.

mod scrape;
mod tracker;
mod traffic;

pub use scrape::{Scrape, ServingSeries, name_pattern};
pub use tracker::ScrapeTracker;
pub use traffic::{BATCH_BINS, InferenceRuntime, InferenceServer, ServingTraffic};

//! Latency percentiles from histograms whose buckets need not agree.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::efficiency::sums::round_figure;

/// With fewer requests, the 99th percentile is only the slowest of them.
const REQUESTS_MIN: f64 = 100.0;

/// A percentile of request latency.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatencyPercentile {
    pub seconds: f64,
    /// It lies in the last bucket, which has no upper bound, so it is more than `seconds`.
    pub is_beyond: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Bucket {
    lower_ms: u32,
    upper_ms: Option<u32>,
}

/// The number of requests in each bucket of any number of histograms.
#[derive(Clone, Default)]
pub struct LatencyHistogram(BTreeMap<Bucket, f64>);

impl LatencyHistogram {
    /// `counts` has one entry for each upper bound, and a last one for everything slower.
    pub fn add(&mut self, bounds_ms: &[u32], counts: &[f64]) {
        for (index, &count) in counts.iter().enumerate().take(bounds_ms.len() + 1) {
            if count > 0.0 {
                let lower_ms = if index == 0 { 0 } else { bounds_ms[index - 1] };
                let bucket = Bucket { lower_ms, upper_ms: bounds_ms.get(index).copied() };
                *self.0.entry(bucket).or_default() += count;
            }
        }
    }

    pub fn merge(&mut self, other: &LatencyHistogram) {
        for (&bucket, count) in &other.0 {
            *self.0.entry(bucket).or_default() += count;
        }
    }

    /// Interpolates linearly within a bucket, as Prometheus's `histogram_quantile` does.
    fn requests_within(&self, milliseconds: f64) -> f64 {
        let mut requests = 0.0;
        for (bucket, count) in &self.0 {
            let Some(upper_ms) = bucket.upper_ms else { continue };
            let width = f64::from(upper_ms.saturating_sub(bucket.lower_ms)).max(1e-9);
            let fraction = (milliseconds - f64::from(bucket.lower_ms)) / width;
            requests += count * fraction.clamp(0.0, 1.0);
        }
        requests
    }

    pub fn p99(&self) -> Option<LatencyPercentile> {
        let total: f64 = self.0.values().sum();
        if total + 1e-6 < REQUESTS_MIN {
            return None;
        }
        let wanted = total * (0.99 - 1e-12);
        let last_bound =
            self.0.keys().map(|bucket| bucket.upper_ms.unwrap_or(bucket.lower_ms)).max()?;

        // Buckets can overlap, so the percentile is found by bisection.
        let mut low = 0.0;
        let mut high = f64::from(last_bound);
        let is_beyond = self.requests_within(high) < wanted;
        while !is_beyond && high - low > 1e-4 {
            let middle = (low + high) / 2.0;
            if self.requests_within(middle) >= wanted {
                high = middle;
            } else {
                low = middle;
            }
        }
        Some(LatencyPercentile { seconds: round_figure(high / 1000.0), is_beyond })
    }
}

//! Percentiles from histograms whose buckets need not agree.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sums::tidy;

/// With fewer requests, the 99th percentile is only the slowest of them.
const REQUESTS_MIN: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LatencyPercentile {
    pub seconds: f64,
    /// It lies in the last bucket, which has no upper bound, so it is more than `seconds`.
    pub is_beyond: bool,
}

/// Requests by their bucket's bounds, in milliseconds.
#[derive(Clone, Default)]
pub struct Latencies(BTreeMap<(u32, Option<u32>), f64>);

impl Latencies {
    pub fn add(&mut self, bounds: &[u32], counts: &[f64]) {
        for (place, count) in
            counts.iter().enumerate().take(bounds.len() + 1).filter(|(_, count)| **count > 0.0)
        {
            let lower = place.checked_sub(1).map_or(0, |before| bounds[before]);
            *self.0.entry((lower, bounds.get(place).copied())).or_default() += count;
        }
    }

    pub fn join(&mut self, other: &Latencies) {
        for (&bucket, count) in other.0.iter() {
            *self.0.entry(bucket).or_default() += count;
        }
    }

    /// Linear within a bucket, as Prometheus's `histogram_quantile` is.
    pub fn p99(&self) -> Option<LatencyPercentile> {
        let all = Some(self.0.values().sum::<f64>()).filter(|&all| all + 1e-6 >= REQUESTS_MIN)?;
        let within = |time: f64| -> f64 {
            let part = |(&(lower, upper), count): (&(u32, Option<u32>), &f64)| {
                let width = f64::from(upper?.saturating_sub(lower)).max(1e-9);
                Some(count * ((time - f64::from(lower)) / width).clamp(0.0, 1.0))
            };
            self.0.iter().filter_map(part).sum()
        };
        let last = self.0.keys().map(|&(lower, upper)| upper.unwrap_or(lower)).max()?;
        let mut low = 0.0;
        let mut high = f64::from(last);
        let reaches = |time| within(time) >= all * (0.99 - 1e-12);
        let is_beyond = !reaches(high);
        while !is_beyond && high - low > 1e-4 {
            let middle = (low + high) / 2.0;
            (low, high) = if reaches(middle) { (low, middle) } else { (middle, high) };
        }
        Some(LatencyPercentile { seconds: tidy(high / 1000.0), is_beyond })
    }
}

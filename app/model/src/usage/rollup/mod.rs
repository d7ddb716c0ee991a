//! Rolls samples up into buckets of five minutes, an hour or a day.
//!
//! A rollup is stored without field names, so any change to its types needs a new format version.

mod from_usage;
mod measurements;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::activity::{DeviceActivity, DeviceAssignment};
use super::serving::{InferenceServer, ServingTraffic};
use super::track::{self, BucketSummary, CoveredTimes, FINEST_BUCKET, Track, TrackSubject};
use crate::time::{DAY, HOUR, Seconds, Span};
pub use from_usage::SampleTimes;
pub use measurements::{Measurements, NodeRollups};

/// For how many days hourly buckets are kept, so that last month can still be seen by the hour.
pub const HOURLY_DAYS: i64 = 35;

/// Days since 1970, UTC.
pub type DayNumber = i64;

/// How long buckets may be in a day that lies `age_days` before its cluster's newest.
pub fn bucket_length_at_age(age_days: i64) -> Seconds {
    match age_days {
        ..=0 => FINEST_BUCKET,
        1..=HOURLY_DAYS => HOUR,
        _ => DAY,
    }
}

/// The rolled-up measurements of one node's devices, or of one cluster's inference servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollup {
    pub devices: Vec<Track<DeviceAssignment, DeviceActivity>>,
    pub servers: Vec<Track<InferenceServer, ServingTraffic>>,
}

impl Rollup {
    /// Where parts cover the same device or pod at the same time, the earlier part counts.
    pub fn merged(parts: impl IntoIterator<Item = Rollup>) -> Rollup {
        let (devices, servers) = parts.into_iter().map(|part| (part.devices, part.servers)).unzip();
        Rollup { devices: track::merged(devices), servers: track::merged(servers) }
    }

    /// Removes the times at which `others` cover the same device or pod.
    pub fn excluding<'a>(mut self, others: impl IntoIterator<Item = &'a Rollup>) -> Rollup {
        let mut covered = CoveredTimes::default();
        for other in others {
            covered.add(&other.devices);
            covered.add(&other.servers);
        }
        covered.remove_from(&mut self.devices);
        covered.remove_from(&mut self.servers);
        self
    }

    /// Removes the times in `spans`, which are in order and do not overlap.
    pub fn without_spans(mut self, spans: &[Span]) -> Rollup {
        for track in &mut self.devices {
            track.remove_spans(spans);
        }
        for track in &mut self.servers {
            track.remove_spans(spans);
        }
        self.devices.retain(|track| !track.buckets.is_empty());
        self.servers.retain(|track| !track.buckets.is_empty());
        self
    }

    /// Joins buckets into ones of up to `bucket_length`. No total changes.
    pub fn coarsened(mut self, bucket_length: Seconds) -> Rollup {
        for track in &mut self.devices {
            track.coarsen(|_| bucket_length);
        }
        for track in &mut self.servers {
            track.coarsen(|_| bucket_length);
        }
        self
    }

    /// Splits it at each midnight UTC.
    pub fn by_day(self) -> BTreeMap<DayNumber, Rollup> {
        let mut days: BTreeMap<DayNumber, Rollup> = BTreeMap::new();
        for (day, track) in self.devices.iter().flat_map(split_by_day) {
            days.entry(day).or_default().devices.push(track);
        }
        for (day, track) in self.servers.iter().flat_map(split_by_day) {
            days.entry(day).or_default().servers.push(track);
        }
        days
    }

    /// How far it has been coarsened, as its first buckets show.
    pub fn bucket_length(&self) -> Seconds {
        let devices = self.devices.iter().flat_map(first_bucket_lengths);
        let servers = self.servers.iter().flat_map(first_bucket_lengths);
        match devices.chain(servers).max().unwrap_or(0) {
            longest if longest <= FINEST_BUCKET => FINEST_BUCKET,
            longest if longest <= HOUR => HOUR,
            _ => DAY,
        }
    }

    /// From its first bucket to its last. `None` if it is empty.
    pub fn hull(&self) -> Option<Span> {
        let servers = self.servers.iter().filter_map(Track::hull);
        self.devices.iter().filter_map(Track::hull).chain(servers).reduce(Span::hull)
    }
}

fn split_by_day<S: TrackSubject, F: BucketSummary>(
    track: &Track<S, F>,
) -> impl Iterator<Item = (DayNumber, Track<S, F>)> {
    let days = track.buckets.chunk_by(|a, b| a.span().start / DAY == b.span().start / DAY);
    days.map(|buckets| {
        let day = buckets[0].span().start / DAY;
        (day, Track { subject: track.subject.clone(), buckets: buckets.into() })
    })
}

/// The very first bucket can be cut short, so the second is looked at too.
fn first_bucket_lengths<S, F: BucketSummary>(track: &Track<S, F>) -> impl Iterator<Item = Seconds> {
    track.buckets.iter().take(2).map(|bucket| bucket.span().seconds())
}

//! Samples rolled up. A digest is also a stored format, which has no names in it: any change needs a new version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::activity::{AssignedPod, DeviceActivity, DeviceAssignment, WHOLE_GPU_SLICES};
use super::false_zero::FalseZeros;
use super::serving::{InferenceServer, ServingTraffic};
use super::track::{self, BucketSummary, FINEST_BUCKET, RollupBucket, Told, Track, TrackSubject};
use super::{ContainerAllocation, DeviceId, NodeUsage};
use crate::cluster::PhysicalGpu;
use crate::gpu::MigShape;
use crate::text::Text;
use crate::time::{DAY, HOUR, Span, Timestamp, is_continuous, median_step};

/// So that last month can still be seen by the hour.
pub const HOURLY_DAYS: i64 = 35;

/// Days since 1970, UTC.
pub type DayNumber = i64;

/// How long stretches may be in a day that lies so many days before its cluster's newest.
pub fn bucket_length_at_age(age: i64) -> Timestamp {
    match age {
        ..=0 => FINEST_BUCKET,
        1..=HOURLY_DAYS => HOUR,
        _ => DAY,
    }
}

/// One node's devices, or one cluster's inference servers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollup {
    pub devices: Vec<Track<DeviceAssignment, DeviceActivity>>,
    pub servers: Vec<Track<InferenceServer, ServingTraffic>>,
}

impl Rollup {
    pub fn from_usage(usage: &NodeUsage) -> Rollup {
        let spans = usage
            .cards
            .iter()
            .map(|card| card.span)
            .chain(usage.holders.iter().map(|holder| holder.span));
        let edges: BTreeSet<Timestamp> = spans.flat_map(|span| [span.start, span.end]).collect();
        let series: BTreeMap<&DeviceId, _> = usage
            .series
            .iter()
            .filter(|each| each.pid.is_none())
            .map(|each| (&each.device, &each.samples))
            .collect();
        let pace = SampleTimes::of(
            series.values().flat_map(|samples| samples.iter().map(|&(time, _)| time)).collect(),
        );
        let false_zeros = FalseZeros::of(usage);
        let mut tracks = IndexMap::<
            DeviceAssignment,
            Track<DeviceAssignment, DeviceActivity>,
            RandomState,
        >::default();
        for (&start, &end) in edges.iter().zip(edges.iter().skip(1)) {
            let cards =
                usage.cards.iter().filter(|card| card.span.contains(start)).map(|card| &card.value);
            let holders = usage
                .holders
                .iter()
                .filter(|holder| holder.span.contains(start))
                .map(|holder| &holder.value);
            for (device, memory_mib, seat) in seats(cards.collect(), holders) {
                let Some(samples) = series.get(&device) else { continue };
                let track = tracks.entry(seat).or_insert_with_key(|seat| Track::new(seat.clone()));
                let own = samples[samples.partition_point(|&(time, _)| time < start)..].iter();
                for &(time, reading) in own.take_while(|&&(time, _)| time < end) {
                    let span = Span::new(time, pace.end_of(time).min(end));
                    let reading = false_zeros.believed(&device, time, reading);
                    track.push(span, DeviceActivity::of(reading, memory_mib, span.seconds()));
                }
            }
        }
        Rollup {
            devices: tracks.into_values().filter(|track| !track.buckets.is_empty()).collect(),
            servers: vec![],
        }
    }

    /// Where parts tell of the same device or pod at the same time, the earlier part counts.
    pub fn merged(parts: impl IntoIterator<Item = Rollup>) -> Rollup {
        let (devices, servers) = parts.into_iter().map(|part| (part.devices, part.servers)).unzip();
        Rollup { devices: track::merged(devices), servers: track::merged(servers) }
    }

    /// Without what `other` tells of too.
    pub fn excluding<'a>(mut self, others: impl IntoIterator<Item = &'a Rollup>) -> Rollup {
        let mut told = Told::default();
        for other in others {
            told.add(&other.devices);
            told.add(&other.servers);
        }
        told.cut_from(&mut self.devices);
        told.cut_from(&mut self.servers);
        self
    }

    /// Without the times in `spans`, which are in order and do not overlap.
    pub fn without_spans(mut self, spans: &[Span]) -> Rollup {
        for track in self.devices.iter_mut() {
            track.cut_out(spans);
        }
        for track in self.servers.iter_mut() {
            track.cut_out(spans);
        }
        self.excluding([])
    }

    pub fn coarsened(mut self, grain: Timestamp) -> Rollup {
        for track in self.devices.iter_mut() {
            track.coarsen(|_| grain);
        }
        for track in self.servers.iter_mut() {
            track.coarsen(|_| grain);
        }
        self
    }

    pub fn by_day(self) -> BTreeMap<DayNumber, Rollup> {
        fn days<S: TrackSubject, F: BucketSummary>(
            track: &Track<S, F>,
        ) -> impl Iterator<Item = (DayNumber, Track<S, F>)> {
            let days = track.buckets.chunk_by(|a, b| a.span().start / DAY == b.span().start / DAY);
            days.map(|day| {
                (
                    day[0].span().start / DAY,
                    Track { subject: track.subject.clone(), buckets: day.into() },
                )
            })
        }
        let mut all: BTreeMap<DayNumber, Rollup> = BTreeMap::new();
        for (day, track) in self.devices.iter().flat_map(days) {
            all.entry(day).or_default().devices.push(track);
        }
        for (day, track) in self.servers.iter().flat_map(days) {
            all.entry(day).or_default().servers.push(track);
        }
        all
    }

    /// How far it has been coarsened, as its first stretches show.
    pub fn bucket_length(&self) -> Timestamp {
        let devices = self
            .devices
            .iter()
            .flat_map(|track| track.buckets.iter().take(2).map(RollupBucket::span));
        let servers = self
            .servers
            .iter()
            .flat_map(|track| track.buckets.iter().take(2).map(RollupBucket::span));
        let longest = devices.chain(servers).map(Span::seconds).max().unwrap_or(0);
        [FINEST_BUCKET, HOUR].into_iter().find(|&grain| longest <= grain).unwrap_or(DAY)
    }

    pub fn hull(&self) -> Option<Span> {
        let servers = self.servers.iter().filter_map(Track::hull);
        self.devices.iter().filter_map(Track::hull).chain(servers).reduce(Span::hull)
    }
}

/// The times at which something was sampled, and the usual step between them.
pub struct SampleTimes {
    times: Vec<Timestamp>,
    usual: Option<Timestamp>,
}

impl SampleTimes {
    pub fn of(mut times: Vec<Timestamp>) -> SampleTimes {
        times.sort_unstable();
        times.dedup();
        SampleTimes { usual: median_step(times.iter().copied()), times }
    }

    /// A sample stands until the next, unless more than one was missed. What follows is then unknown.
    pub fn end_of(&self, time: Timestamp) -> Timestamp {
        let usual = self.usual.unwrap_or(60).min(HOUR);
        let next = self.times.get(self.times.partition_point(|&other| other <= time));
        next.copied().filter(|next| is_continuous(next - time, usual)).unwrap_or(time + usual)
    }
}

/// The devices that pods can hold, each with its memory. A card that is cut is none, since its instances are.
fn seats<'a>(
    cards: Vec<&PhysicalGpu>,
    holders: impl Iterator<Item = &'a ContainerAllocation>,
) -> Vec<(DeviceId, Option<u32>, DeviceAssignment)> {
    let mut devices = BTreeMap::new();
    for card in cards {
        let mut add = |instance, memory_mib, slices| {
            let seat = DeviceAssignment {
                gpu_uuid: card.uuid.clone(),
                instance,
                name: card.display_name(instance).into(),
                ..DeviceAssignment::default()
            };
            devices
                .insert(DeviceId { card: card.uuid.clone(), instance }, (memory_mib, slices, seat));
        };
        if !card.has_mig_on && card.instances.is_empty() {
            add(None, card.memory_mib, WHOLE_GPU_SLICES);
        }
        for each in &card.instances {
            let profile = each.profile.as_deref().unwrap_or("MIG");
            let slices = MigShape::of(None, profile).map_or(1, |shape| shape.compute.0 as u32);
            add(Some(each.id), each.memory_mib, slices);
        }
    }
    // A device that the driver does not show is still a part of what its pod holds.
    let mut pods: BTreeMap<_, BTreeSet<Result<&DeviceId, &Option<Text>>>> = BTreeMap::new();
    for holder in holders {
        let device = holder.device.as_ref().filter(|&device| devices.contains_key(device));
        pods.entry((&holder.namespace, &holder.pod))
            .or_default()
            .insert(device.ok_or(&holder.granted));
    }
    for ((namespace, pod), held) in pods {
        let known: Vec<u32> = held.iter().flatten().map(|&device| devices[device].1).collect();
        let all = known.iter().sum::<u32>()
            + known.first().unwrap_or(&0) * (held.len() - known.len()) as u32;
        for device in held.into_iter().flatten() {
            let Some((_, slices, seat)) = devices.get_mut(device) else { continue };
            seat.pods.push(AssignedPod {
                namespace: namespace.clone(),
                pod: pod.clone(),
                compute_slices: (*slices, all),
            });
        }
    }
    devices.into_iter().map(|(device, (memory_mib, _, seat))| (device, memory_mib, seat)).collect()
}

/// The digests of one node, none of which tells what another does.
#[derive(Clone, Default)]
pub struct NodeRollups {
    pub days: BTreeMap<DayNumber, Arc<Rollup>>,
    /// What has not yet been filed under its day.
    pub latest: Arc<Rollup>,
}

impl NodeRollups {
    pub fn during(&self, window: Span) -> impl DoubleEndedIterator<Item = &Rollup> {
        let days = self.days.range(window.start / DAY..=window.end.max(window.start) / DAY);
        days.map(|(_, digest)| &**digest).chain([&*self.latest])
    }
}

/// By cluster and node. A cluster's inference servers are under the empty name.
#[derive(Clone, Default)]
pub struct Measurements(pub BTreeMap<(Text, Text), Arc<NodeRollups>>);

impl Measurements {
    pub fn node_mut(&mut self, cluster: &str, node: &str) -> &mut NodeRollups {
        Arc::make_mut(self.0.entry((cluster.into(), node.into())).or_default())
    }

    /// It counts before what is there already.
    pub fn add(&mut self, cluster: &str, node: &str, digest: Rollup) {
        let days = &mut self.node_mut(cluster, node).days;
        for (day, digest) in digest.by_day() {
            let earlier = days.remove(&day).map(Arc::unwrap_or_clone);
            days.insert(day, Arc::new(Rollup::merged([digest].into_iter().chain(earlier))));
        }
    }

    pub fn forget_before(&mut self, day: DayNumber) {
        for journal in
            self.0.values_mut().filter(|journal| journal.days.range(..day).next().is_some())
        {
            Arc::make_mut(journal).days.retain(|&own, _| own >= day);
        }
        self.0.retain(|_, journal| !journal.days.is_empty() || journal.latest.hull().is_some());
    }

    pub fn node(&self, cluster: &Text, node: &str) -> Option<&NodeRollups> {
        self.0.get(&(cluster.clone(), node.into())).map(|journal| &**journal)
    }
}

//! Loads a user's `kubectl` dumps into facts, and checks that they are complete and consistent.

use std::collections::BTreeMap;
use std::io::Read;

use super::batch::BatchSource;
use super::facts::{Facts, FactsError};
use super::object::ClusterObject;
use super::read::{DUMP_COMMAND, ReadError, read_dump};
use crate::accelerator;
use crate::text::{Text, counted};
use crate::time::{HOUR, Seconds, Span, Timestamp, format_duration};

/// The name of a cluster that the user has not named.
pub const DEFAULT_CLUSTER: &str = "default";

/// Dumps that are further apart than this are not parts of one snapshot. Nodes report every five
/// minutes.
const SNAPSHOT_SPREAD_MAX: Seconds = HOUR;

/// Why a set of dumps cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DumpLoadError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Facts(#[from] FactsError),
    #[error(
        "the files of cluster `{cluster}` hold {}no nodes, and nodes are what is billed. Dump \
         both with {DUMP_COMMAND}, or add a file from `kubectl get nodes -o json`.",
        if *.pods == 0 { String::new() } else { counted(*.pods, "scheduled pod") + " but " }
    )]
    NoNodes { cluster: Text, pods: usize },
    #[error(
        "the files of cluster `{0}` hold GPU ResourceClaims but no ResourceSlices, which say what \
         each claimed device is. Add a file from `kubectl get resourceslices -o json`."
    )]
    NoSlices(Text),
    #[error(
        "as a history these files cover no time: nothing in them happens between the period's \
         start and its end. Open them as a snapshot, or give the period with --from and --to on \
         the command line."
    )]
    NoPeriod,
    #[error(
        "it and an earlier file are dumps of cluster `{cluster}` that were made {} apart. \
         Together they would charge pods that had gone. Keep the newer, or give each cluster its \
         own name.",
        format_duration(*.apart)
    )]
    DifferentSnapshots { cluster: Text, apart: Seconds },
}

/// What the files of one cluster contained.
#[derive(Default)]
struct ClusterContents {
    nodes: usize,
    pods: usize,
    has_gpu_slices: bool,
    has_gpu_claims: bool,
    /// The latest heartbeat in the first file that had both nodes and pods.
    dumped_at: Option<Timestamp>,
}

impl ClusterContents {
    fn count(&mut self, object: &ClusterObject) {
        match object {
            ClusterObject::Node(_) => self.nodes += 1,
            ClusterObject::Pod(_) => self.pods += 1,
            ClusterObject::Slice(slice) => {
                self.has_gpu_slices |= is_accelerator_driver(&slice.driver)
            }
            ClusterObject::Claim(claim) => {
                let mut devices = claim.allocation.iter().flatten();
                self.has_gpu_claims |= devices.any(|device| is_accelerator_driver(&device.driver));
            }
            ClusterObject::Namespace(_)
            | ClusterObject::Waiting(_)
            | ClusterObject::Inventory(_) => {}
        }
    }
}

fn is_accelerator_driver(driver: &str) -> bool {
    accelerator::driver(driver).rule().is_some()
}

/// Adds dumps to [`Facts`], one file at a time.
pub struct DumpLoader {
    facts: Facts,
    covered: Span,
    clusters: BTreeMap<Text, ClusterContents>,
}

impl DumpLoader {
    /// The files are taken to be a complete record of `covered`.
    pub fn new(facts: Facts, covered: Span) -> Self {
        Self { facts, covered, clusters: BTreeMap::new() }
    }

    /// Reads one dump, and shows each object to `observe`. After an error, discard the loader.
    pub fn read(
        &mut self,
        cluster: &str,
        source: impl Read,
        bytes_max: u64,
        mut observe: impl FnMut(&ClusterObject),
    ) -> Result<(), DumpLoadError> {
        let origin = self.facts.origin(cluster, self.covered)?;
        let cluster = self.facts.cluster(origin).clone();
        let contents = self.clusters.entry(cluster.clone()).or_default();
        let pods_before = contents.pods;
        let mut heartbeat = None;
        read_dump::<DumpLoadError>(source, bytes_max, |object| {
            if let ClusterObject::Node(node) = &object {
                heartbeat = heartbeat.max(node.heartbeat);
            }
            contents.count(&object);
            observe(&object);
            Ok(self.facts.add(origin, object)?)
        })?;

        let is_snapshot = self.facts.snapshot_hour().is_some();
        let has_pods = contents.pods > pods_before;
        if is_snapshot
            && has_pods
            && let Some(dumped_at) = heartbeat
        {
            let first_dumped_at = *contents.dumped_at.get_or_insert(dumped_at);
            let apart = (first_dumped_at - dumped_at).abs();
            if apart > SNAPSHOT_SPREAD_MAX {
                return Err(DumpLoadError::DifferentSnapshots { cluster, apart });
            }
        }
        Ok(())
    }

    /// What has been read, such as "12 nodes and 340 scheduled pods".
    pub fn summary(&self) -> String {
        let nodes = self.clusters.values().map(|contents| contents.nodes).sum();
        let pods = self.clusters.values().map(|contents| contents.pods).sum();
        format!("{} and {}", counted(nodes, "node"), counted(pods, "scheduled pod"))
    }

    /// Returns the facts, unless a cluster's files lack something that its costs depend on.
    pub fn finish(self) -> Result<Facts, DumpLoadError> {
        for (cluster, contents) in self.clusters {
            if contents.nodes == 0 {
                return Err(DumpLoadError::NoNodes { cluster, pods: contents.pods });
            }
            if contents.has_gpu_claims && !contents.has_gpu_slices {
                return Err(DumpLoadError::NoSlices(cluster));
            }
        }
        for (_, source, covered) in self.facts.coverage() {
            if source == BatchSource::Files && covered.seconds() == 0 {
                return Err(DumpLoadError::NoPeriod);
            }
        }
        Ok(self.facts)
    }
}

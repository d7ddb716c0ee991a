//! Gathers the files that a user gives into facts, and checks that they make a whole.

use std::collections::BTreeMap;
use std::io::Read;

use super::read::DUMP_COMMAND;
use super::{BatchSource, ClusterObject, Facts, FactsError, ReadError, read_dump};
use crate::accelerator;
use crate::text::{Text, counted};
use crate::time::{HOUR, Span, Timestamp, format_duration};

pub const DEFAULT_CLUSTER: &str = "default";

#[derive(Debug, thiserror::Error)]
pub enum DumpLoadError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Facts(#[from] FactsError),
    #[error(
        "the files of cluster `{0}` hold {pods}no nodes, and nodes are what is billed. \
         Dump both with {DUMP_COMMAND}, or add a file from `kubectl get nodes -o json`.",
        pods = if *.1 == 0 { String::new() } else { counted(*.1, "scheduled pod") + " but " }
    )]
    NoNodes(Text, usize),
    #[error(
        "the files of cluster `{0}` hold GPU ResourceClaims but no ResourceSlices, which say what each \
         claimed device is. Add a file from `kubectl get resourceslices -o json`."
    )]
    NoSlices(Text),
    #[error(
        "as a history these files cover no time: nothing in them happens between the period's start and its end. \
         Open them as a snapshot, or give the period with --from and --to on the command line."
    )]
    NoPeriod,
    #[error(
        "it and an earlier file are dumps of cluster `{0}` that were made {1} apart. Together they would charge pods \
         that had gone. Keep the newer, or give each cluster its own name."
    )]
    TwoMoments(Text, String),
}

/// Dumps of one cluster that are further apart than this are not parts of one moment. Nodes report every five minutes.
const ONE_MOMENT: Timestamp = HOUR;

/// What the files of one cluster held.
#[derive(Default)]
struct Census {
    nodes: usize,
    pods: usize,
    slices: usize,
    gpu_claims: usize,
    /// The latest heartbeat in the first file that had both nodes and pods.
    moment: Option<Timestamp>,
}

fn is_of_accelerators(driver: &str) -> bool {
    accelerator::driver(driver).rule().is_some()
}

pub struct DumpLoader {
    facts: Facts,
    covered: Span,
    clusters: BTreeMap<Text, Census>,
}

impl DumpLoader {
    /// Adds to `facts` files that tell the whole story of `covered`.
    pub fn new(facts: Facts, covered: Span) -> Self {
        Self { facts, covered, clusters: BTreeMap::new() }
    }

    /// Reads one dump, and shows each object to `observe`. After an error the intake is of no use.
    pub fn read(
        &mut self,
        cluster: &str,
        source: impl Read,
        bytes_max: u64,
        mut observe: impl FnMut(&ClusterObject),
    ) -> Result<(), DumpLoadError> {
        let origin = self.facts.origin(cluster, self.covered)?;
        let census = self.clusters.entry(self.facts.cluster(origin).clone()).or_default();
        let pods_before = census.pods;
        let mut heartbeat = None;
        read_dump(source, bytes_max, |object| {
            match &object {
                ClusterObject::Node(node) => {
                    (census.nodes, heartbeat) = (census.nodes + 1, heartbeat.max(node.heartbeat))
                }
                ClusterObject::Pod(_) => census.pods += 1,
                ClusterObject::Slice(slice) => {
                    census.slices += usize::from(is_of_accelerators(&slice.driver))
                }
                ClusterObject::Claim(claim) => {
                    census.gpu_claims += usize::from(
                        claim
                            .allocation
                            .iter()
                            .flatten()
                            .any(|device| is_of_accelerators(&device.driver)),
                    )
                }
                ClusterObject::Namespace(_)
                | ClusterObject::Waiting(_)
                | ClusterObject::Inventory(_) => {}
            }
            observe(&object);
            Ok::<(), DumpLoadError>(self.facts.add(origin, object)?)
        })?;
        let is_dump = self.facts.snapshot_hour().is_some() && census.pods > pods_before;
        let Some(moment) = heartbeat.filter(|_| is_dump) else { return Ok(()) };
        match (*census.moment.get_or_insert(moment) - moment).abs() {
            apart if apart > ONE_MOMENT => Err(DumpLoadError::TwoMoments(
                self.facts.cluster(origin).clone(),
                format_duration(apart),
            )),
            _ => Ok(()),
        }
    }

    /// "12 nodes and 340 scheduled pods".
    pub fn summary(&self) -> String {
        let count =
            |of: fn(&Census) -> usize, noun| counted(self.clusters.values().map(of).sum(), noun);
        format!(
            "{} and {}",
            count(|census| census.nodes, "node"),
            count(|census| census.pods, "scheduled pod")
        )
    }

    pub fn finish(self) -> Result<Facts, DumpLoadError> {
        for (cluster, census) in self.clusters {
            match census {
                Census { nodes: 0, pods, .. } => return Err(DumpLoadError::NoNodes(cluster, pods)),
                Census { slices: 0, gpu_claims: 1.., .. } => {
                    return Err(DumpLoadError::NoSlices(cluster));
                }
                _ => {}
            }
        }
        if self
            .facts
            .coverage()
            .any(|(_, source, covered)| source == BatchSource::Files && covered.seconds() == 0)
        {
            Err(DumpLoadError::NoPeriod)
        } else {
            Ok(self.facts)
        }
    }
}

//! Problems in the data that affect the figures, and the notes that tell users of them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, abbreviated_list, counted};
use slicebook_model::time::Span;

/// A note names at most this many of its subjects.
const SUBJECTS_MAX: usize = 20;

/// Something that makes figures incomplete or doubtful. The most pressing kind comes first.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DataProblem {
    /// No node has an accelerator.
    NoGpus,
    /// An extended resource or DRA driver may be an accelerator, but no rule says so.
    UnknownResource { resource: Text },
    /// A node has another vendor's accelerators too, which are not counted.
    SecondVendor { resource: Text, vendor: Text },
    /// DRA devices belong to no single node.
    NodelessDevices { driver: Text },
    /// Slicebook 0.1 stored a node without other vendors' resources than NVIDIA's.
    DroppedResources,
    /// Neither a price row nor a list price matches a node.
    NoPrice { node_type: Text },
    /// The total cost is too large to count.
    BillTooLarge,
    /// A price in USD cannot be converted to the reporting currency.
    NoExchangeRate { currency: Text },
    /// A cluster's data does not cover the whole period.
    NotCovered { covered: Text },
    /// A cluster's watch has stopped reporting.
    Silent { since: Text },
    /// A node existed, but its pods are not known.
    Unobserved,
    /// A pod went while the watch was down.
    EstimatedPodEnd,
    /// A node went while the watch was down.
    EstimatedNodeEnd,
    /// A cluster's files list no scheduled pod.
    NoPods,
    /// GPU pods ran on a node that is not in the data.
    MissingNodes,
    /// Nothing says how many physical GPUs a node has.
    #[serde(rename = "unknown_cards")]
    UnknownGpuCount,
    /// A node has more devices than a machine has GPUs, and nothing says why.
    #[serde(rename = "implausible_cards")]
    ImplausibleGpuCount,
    /// Two sources count different numbers of GPUs.
    #[serde(rename = "cards_disagree")]
    GpuCountsDisagree { counted: Text, other: Text },
    /// A node has GPUs of several models.
    SeveralModels,
    /// The size of a node's vGPUs is not known.
    UnknownVgpu,
    /// A label that gives the size of single-strategy MIG devices is missing.
    UnverifiedMig { label: Text },
    /// A node's MIG layout is invalid for the single strategy.
    InvalidMig,
    /// A model's MIG profiles are not in the built-in table.
    UnknownMigModel { model: Text },
    /// A node advertises another number of replicas than its label says.
    #[serde(rename = "unknown_replicas")]
    StaleReplicas,
    /// A pod requests GPU memory, but the GPU's total is not known.
    #[serde(rename = "unknown_card_memory")]
    UnknownGpuMemory,
    /// Pods were allocated more than their node has.
    Oversubscribed,
    /// So many pods overlap on a node that they cannot be scaled down.
    Overcrowded,
    /// A pod's annotation is not a valid amount.
    BadAnnotation { annotation: Text },
    /// A pod's ResourceClaim was never seen allocated.
    UnseenClaim,
    /// A claim names a device that no ResourceSlice lists.
    UnlistedDevice,
    /// A pod or node was still terminating when the files were made.
    StillTerminating,
    /// GPU pods ran on a virtual node, which has no hardware to pay for.
    VirtualNode,
    /// The cloud shows a node as shut down.
    StoppedNode,
    /// Nodes without accelerators have no price. The subjects are their types.
    NoPriceWithoutGpus,
    /// A spot node is priced by a row that names no capacity type.
    SpotAtAnyPrice { node_type: Text },
    /// A price row matches no node.
    UnmatchedPrice,
    /// A query names a label that nothing has, but that is close to one.
    MisspeltLabel { meant: Text },
}

/// A problem that one node, pod or cluster had for a time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProblemOccurrence {
    pub problem: DataProblem,
    /// The name of the node, pod or cluster.
    pub subject: Text,
    pub span: Span,
}

/// A problem as users see it: once for all its subjects, with a remedy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    #[serde(flatten)]
    pub problem: DataProblem,
    pub message: String,
    /// The first of the nodes, pods or clusters that it is about.
    pub subjects: Vec<Text>,
}

/// One note for each distinct problem, the most pressing first. Each item has a subject's name.
pub fn notes_for<'a>(problems: impl IntoIterator<Item = (&'a DataProblem, &'a Text)>) -> Vec<Note> {
    let mut subjects_by_problem: BTreeMap<&DataProblem, BTreeSet<&Text>> = BTreeMap::new();
    for (problem, subject) in problems {
        subjects_by_problem.entry(problem).or_default().insert(subject);
    }
    let mut notes = Vec::new();
    for (problem, subjects) in subjects_by_problem {
        let count = subjects.len();
        let subjects: Vec<Text> = subjects.into_iter().take(SUBJECTS_MAX).cloned().collect();
        let message = problem.message(&subjects, count);
        notes.push(Note { problem: problem.clone(), message, subjects });
    }
    notes
}

impl DataProblem {
    /// Whether its subjects are pods, whose names only their own team may see.
    pub(crate) fn names_pods(&self) -> bool {
        matches!(
            self,
            Self::StillTerminating
                | Self::BadAnnotation { .. }
                | Self::UnseenClaim
                | Self::EstimatedPodEnd
        )
    }

    /// Whether it is about devices that are in no figure.
    pub fn leaves_out_devices(&self) -> bool {
        matches!(
            self,
            Self::UnknownResource { .. }
                | Self::SecondVendor { .. }
                | Self::NodelessDevices { .. }
                | Self::DroppedResources
                | Self::VirtualNode
                | Self::StoppedNode
        )
    }

    /// `subjects` are the first of `count`.
    fn message(&self, subjects: &[Text], count: usize) -> String {
        let names = abbreviated_list(subjects, count);
        let listed = |noun| format!("{} ({names})", counted(count, noun));
        let nodes = listed("node");
        let pods = listed("pod");
        let clusters = listed("cluster");
        match self {
            Self::NoGpus => String::from(
                "No node shows an accelerator in its labels, capacity or instance type, so there \
                 are no GPU-hours to report. Check that the files are from a GPU cluster, or set \
                 `gpus` in a price row.",
            ),
            Self::UnknownResource { resource } => format!(
                "{resource} on {nodes} is not counted, since no rule says what it is. If it is \
                 an accelerator, a price row with the columns resource,gpu_hourly counts it: \
                 `{resource},PRICE`. If not, say so with resource,gpus: `{resource},0`."
            ),
            Self::SecondVendor { resource, vendor } => format!(
                "{resource} on {nodes} is not counted, since a node has one vendor's \
                 accelerators and there it is {vendor}. A price row with this resource counts it \
                 in their place, and one with gpus 0 too ends this note."
            ),
            Self::NodelessDevices { driver } => format!(
                "The devices of {driver} in {} belong to no one node, so they are not counted. \
                 Only nodes are billed.",
                listed("pool")
            ),
            Self::DroppedResources => format!(
                "The accelerators of {nodes} are not counted for some or all of this period: \
                 Slicebook 0.1 read it, and kept only NVIDIA's resources. Upgrade the collector, \
                 and import or backfill the period again."
            ),
            Self::NoPrice { node_type } => format!(
                "There is no price for {node_type}, so the GPU-hours of {nodes} are unpriced. \
                 Set one on the Prices page or in a price file."
            ),
            Self::BillTooLarge => String::from(
                "At these prices all nodes together cost more than Slicebook can count, so all \
                 hours are unpriced. Look for a mistyped price.",
            ),
            Self::NoExchangeRate { currency } => format!(
                "There is no exchange rate from USD to {currency} for part of this period, so \
                 the hours of {nodes} are unpriced. Set one on the Prices page or with \
                 --exchange-rate."
            ),
            Self::NotCovered { covered } => format!(
                "Part of this period is outside the data of {clusters}, which covers {covered}. \
                 Its figures are incomplete."
            ),
            Self::Silent { since } => format!(
                "The watch of {clusters} has been silent since {since}, so nothing later is \
                 counted. The Sources page says what is known of it."
            ),
            Self::Unobserved => format!(
                "The pods on {nodes} are not known for part of this period, so that cost is \
                 unobserved. Files or Prometheus can fill it in, through `slicebook import`."
            ),
            Self::EstimatedPodEnd => format!(
                "The end of {pods} is estimated: nobody was watching when they went, so they are \
                 charged until they were last seen."
            ),
            Self::EstimatedNodeEnd => format!(
                "The end of {nodes} is estimated: nobody was watching when they went, so they \
                 are billed until they were last seen."
            ),
            Self::NoPods => format!(
                "The files of {clusters} contain no scheduled pods for some or all of this \
                 period, so everything is idle then. If pods do run there, add `kubectl get pods \
                 -A -o json`."
            ),
            Self::MissingNodes => format!(
                "Some GPU pods ran on {nodes} that the files lack, so they are not counted. Add \
                 those nodes to the dump."
            ),
            Self::UnknownGpuCount => format!(
                "Nothing says how many physical GPUs are in {nodes}, so the count is the least \
                 that fits what they run. Set `gpus` in a price row."
            ),
            Self::ImplausibleGpuCount => format!(
                "Each device of {nodes} counts as a GPU, since nothing says otherwise, but there \
                 are more than fit in one machine. If they are partitions or replicas, set \
                 `gpus` in a price row."
            ),
            Self::GpuCountsDisagree { counted, other } => format!(
                "Sources disagree on the GPUs in {nodes}: {counted}, which counts, and {other}. \
                 If that is wrong, set `gpus` in a price row."
            ),
            Self::SeveralModels => format!(
                "There are several GPU models in {nodes}, and all are reported and priced as one \
                 of them. Give such a node a price of its own."
            ),
            Self::UnknownVgpu => format!(
                "The vGPU type of {nodes} is not known, so each vGPU counts as a whole GPU. Set \
                 `gpus` in a price row, such as 0.25."
            ),
            Self::UnverifiedMig { label } => format!(
                "The label {label} is missing or invalid on {nodes}, so each MIG device counts \
                 as a whole GPU. Check GPU feature discovery there."
            ),
            Self::InvalidMig => format!(
                "The MIG layout of {nodes} is invalid for the single strategy, so the GPUs are \
                 billed but unavailable. Give every GPU the same profile, or use the mixed \
                 strategy."
            ),
            Self::UnknownMigModel { model } => format!(
                "The MIG profiles of {model} on {nodes} are not in the built-in table, so their \
                 compute slices are read from their names, out of 7. Check the label \
                 nvidia.com/gpu.product."
            ),
            Self::StaleReplicas => format!(
                "There is another number of devices on {nodes} than the replicas label says, so \
                 they are taken to share the physical GPUs equally. Check GPU feature discovery \
                 there."
            ),
            Self::UnknownGpuMemory => format!(
                "The GPU memory of {nodes} is not known, so a request in MiB counts as a whole \
                 GPU. Add the label nvidia.com/gpu.memory."
            ),
            Self::Oversubscribed => format!(
                "The pods on {nodes} were allocated more GPU than the nodes have, so their \
                 shares are scaled down to fit. Check the sharing configuration and the number \
                 of physical GPUs."
            ),
            Self::Overcrowded => format!(
                "Thousands more pods than fit seem to run at once on {nodes}, so that cost is \
                 unobserved. Check that the pods in the files have their end times."
            ),
            Self::BadAnnotation { annotation } => format!(
                "The annotation {annotation} of {pods} is not a valid amount, so it allocates no \
                 GPU. Correct the annotation."
            ),
            Self::UnseenClaim => format!(
                "The devices claimed by {pods} were never seen, so idle on their nodes is \
                 unobserved meanwhile. Add `kubectl get resourceclaims,resourceslices -A -o \
                 json`, taken while they run."
            ),
            Self::UnlistedDevice => format!(
                "Claims on {nodes} name devices that no ResourceSlice lists, so their size is \
                 read from their names. Add `kubectl get resourceslices -o json`."
            ),
            Self::StillTerminating => format!(
                "Still terminating when the files were made, and so charged to their end: \
                 {names}. A later dump will settle it."
            ),
            Self::VirtualNode => format!(
                "The GPU pods on {} are not counted, since no machine of this cluster is behind \
                 them. Whoever runs those pods bills for them.",
                listed("virtual node")
            ),
            Self::StoppedNode => format!(
                "The cloud shows {nodes} as shut down for some or all of this period, and that \
                 time is not counted. Azure still bills a machine that is stopped but not \
                 deallocated."
            ),
            Self::NoPriceWithoutGpus => format!(
                "Nodes without accelerators are left out while they have no price: {names}. To \
                 count their CPU and RAM, set one on the Prices page or in a price file."
            ),
            Self::SpotAtAnyPrice { node_type } => format!(
                "Spot capacity of {node_type}, {nodes}, is priced by a row that does not name a \
                 capacity_type. Add a row with capacity_type spot if its price differs."
            ),
            Self::UnmatchedPrice => format!(
                "No node matches {}. Check the spelling against the Prices page, and that the \
                 kind of price suits the nodes: some are only for those with GPUs, or without.",
                listed("price row")
            ),
            Self::MisspeltLabel { meant } => format!("Nothing has {names}. Did you mean {meant}?"),
        }
    }
}

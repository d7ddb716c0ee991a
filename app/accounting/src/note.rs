//! Things that are really amiss, each with its subjects and a remedy.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_model::text::{Text, abbreviated_list, counted};
use slicebook_model::time::Span;

/// A note names at most this many of its subjects.
const SUBJECTS_MAX: usize = 20;

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum DataProblem {
    NoGpus,
    UnknownResource {
        resource: Text,
    },
    SecondVendor {
        resource: Text,
        vendor: Text,
    },
    NodelessDevices {
        driver: Text,
    },
    DroppedResources,
    NoPrice {
        node_type: Text,
    },
    BillTooLarge,
    NoExchangeRate {
        currency: Text,
    },
    NotCovered {
        covered: Text,
    },
    Silent {
        since: Text,
    },
    Unobserved,
    EstimatedPodEnd,
    EstimatedNodeEnd,
    NoPods,
    MissingNodes,
    UnknownCards,
    ImplausibleCards,
    CardsDisagree {
        counted: Text,
        other: Text,
    },
    SeveralModels,
    UnknownVgpu,
    UnverifiedMig {
        label: Text,
    },
    InvalidMig,
    UnknownMigModel {
        model: Text,
    },
    #[serde(rename = "unknown_replicas")]
    StaleReplicas,
    UnknownCardMemory,
    Oversubscribed,
    Overcrowded,
    BadAnnotation {
        annotation: Text,
    },
    UnseenClaim,
    UnlistedDevice,
    StillTerminating,
    VirtualNode,
    StoppedNode,
    SpotAtAnyPrice {
        node_type: Text,
    },
    UnmatchedPrice,
    MisspeltLabel {
        meant: Text,
    },
}

/// One subject's problem, and when it had it.
#[derive(Clone, Debug)]
pub struct ProblemOccurrence {
    pub problem: DataProblem,
    pub subject: Text,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    #[serde(flatten)]
    pub problem: DataProblem,
    pub message: String,
    /// The first of the nodes, pods or clusters that it is about.
    pub subjects: Vec<Text>,
}

impl DataProblem {
    /// Whether its subjects are pods, whose names are their own team's business.
    pub(crate) fn names_pods(&self) -> bool {
        matches!(
            self,
            DataProblem::StillTerminating
                | DataProblem::BadAnnotation { .. }
                | DataProblem::UnseenClaim
                | DataProblem::EstimatedPodEnd
        )
    }

    /// Whether it tells of devices that are in no figure.
    pub fn leaves_out_devices(&self) -> bool {
        use DataProblem::*;
        matches!(
            self,
            UnknownResource { .. }
                | SecondVendor { .. }
                | NodelessDevices { .. }
                | DroppedResources
                | VirtualNode
                | StoppedNode
        )
    }

    fn message(&self, subjects: &[Text], count: usize) -> String {
        let listed =
            |noun| format!("{} ({})", counted(count, noun), abbreviated_list(subjects, count));
        let nodes = listed("node");
        let pods = listed("pod");
        match self {
            DataProblem::NoPrice { node_type } => format!("There is no price for {node_type}, so the GPU-hours of {nodes} are unpriced. Set one on the Prices page or in a price file."),
            DataProblem::BillTooLarge => "At these prices all nodes together cost more than the books can hold, so all hours are unpriced. Look for a mistyped price.".into(),
            DataProblem::NoExchangeRate { currency } => format!("There is no exchange rate from USD to {currency} for part of this period, so the GPU-hours of {nodes} are unpriced. Set one on the Prices page or with --exchange-rate."),
            DataProblem::NotCovered { covered } => format!("Part of this period is outside the data of {}, which covers {covered}. Its figures are incomplete.", listed("cluster")),
            DataProblem::Unobserved => format!("The pods on {nodes} are not known for part of this period, so that cost is unobserved. Files or Prometheus can fill it in, through `slicebook import`."),
            DataProblem::Silent { since } => format!("The watch of {} has been silent since {since}, so nothing later is counted. The Sources page says what is known of it.", listed("cluster")),
            DataProblem::EstimatedPodEnd => format!("The end of {pods} is estimated: nobody was watching when they went, so they are charged until they were last seen."),
            DataProblem::EstimatedNodeEnd => format!("The end of {nodes} is estimated: nobody was watching when they went, so they are billed until they were last seen."),
            DataProblem::NoPods => format!("The files of {} hold no scheduled pods for some or all of this period, so everything is idle then. If pods do run there, add `kubectl get pods -A -o json`.", listed("cluster")),
            DataProblem::MissingNodes => format!("Some GPU pods ran on {nodes} that the files lack, so they are not counted. Add those nodes to the dump."),
            DataProblem::UnknownCards => format!("Nothing says how many cards are in {nodes}, so the count is the least that fits what they run. Set `gpus` in a price row."),
            DataProblem::UnverifiedMig { label } => format!("The label {label} is missing or invalid on {nodes}, so each MIG device counts as a whole GPU. Check GPU feature discovery there."),
            DataProblem::InvalidMig => format!("The MIG layout of {nodes} is invalid for the single strategy, so the cards are billed but unavailable. Give every card the same profile, or use the mixed strategy."),
            DataProblem::UnknownMigModel { model } => format!("The MIG profiles of {model} on {nodes} are not in the built-in table, so their compute slices are read from their names, out of 7. Check the label nvidia.com/gpu.product."),
            DataProblem::StaleReplicas => format!("There is another number of devices on {nodes} than the replicas label says, so they are taken to share the cards equally. Check GPU feature discovery there."),
            DataProblem::UnknownResource { resource } => format!("{resource} on {nodes} is not counted, since no rule says what it is. If it is an accelerator, a price row with the columns resource,gpu_hourly counts it: `{resource},PRICE`. If not, say so with resource,gpus: `{resource},0`."),
            DataProblem::SecondVendor { resource, vendor } => format!("{resource} on {nodes} is not counted, since a node has one vendor's accelerators and there it is {vendor}. A price row with this resource counts it in their place, and one with gpus 0 too ends this note."),
            DataProblem::NodelessDevices { driver } => format!("The devices of {driver} in {} belong to no one node, so they are not counted. Only nodes are billed.", listed("pool")),
            DataProblem::DroppedResources => format!("The accelerators of {nodes} are not counted for some or all of this period: Slicebook 0.1 read it, and kept only NVIDIA's resources. Upgrade the collector, and import or backfill the period again."),
            DataProblem::ImplausibleCards => format!("Each device of {nodes} counts as a GPU, since nothing says otherwise, but there are more than a machine holds. If they are partitions or replicas, set `gpus` in a price row."),
            DataProblem::CardsDisagree { counted, other } => format!("Sources disagree on the GPUs in {nodes}: {counted}, which counts, and {other}. If that is wrong, set `gpus` in a price row."),
            DataProblem::SeveralModels => format!("There are several GPU models in {nodes}, and all are reported and priced as one of them. Give such a node a price of its own."),
            DataProblem::UnknownVgpu => format!("The vGPU type of {nodes} is not known, so each vGPU counts as a whole GPU. Set `gpus` in a price row, such as 0.25."),
            DataProblem::VirtualNode => format!("The GPU pods on {} are not counted, since no machine of this cluster is behind them. Whoever runs those pods bills for them.", listed("virtual node")),
            DataProblem::StoppedNode => format!("The cloud shows {nodes} as shut down for some or all of this period, and that time is not counted. Azure still bills a machine that is stopped but not deallocated."),
            DataProblem::UnmatchedPrice => format!("No GPU node matches {}. Check the spelling against the Prices page.", listed("price row")),
            DataProblem::UnknownCardMemory => format!("The card memory of {nodes} is not known, so a request in MiB counts as a whole GPU. Add the label nvidia.com/gpu.memory."),
            DataProblem::Oversubscribed => format!("The pods on {nodes} held more GPU than is billed, so their shares are scaled down to fit. Check the sharing configuration and the number of cards."),
            DataProblem::Overcrowded => format!("Thousands more pods than fit seem to run at once on {nodes}, so that cost is unobserved. Check that the pods in the files have their end times."),
            DataProblem::BadAnnotation { annotation } => format!("The annotation {annotation} of {pods} is not a valid amount, so it holds no GPU. Correct the annotation."),
            DataProblem::UnseenClaim => format!("The devices claimed by {pods} were never seen, so idle on their nodes is unobserved meanwhile. Add `kubectl get resourceclaims,resourceslices -A -o json`, taken while they run."),
            DataProblem::UnlistedDevice => format!("Claims on {nodes} name devices that no ResourceSlice lists, so their size is read from their names. Add `kubectl get resourceslices -o json`."),
            DataProblem::StillTerminating => format!("Still terminating when the files were made, and so charged to their end: {}. A later dump will settle it.", abbreviated_list(subjects, count)),
            DataProblem::SpotAtAnyPrice { node_type } => format!("Spot capacity of {node_type}, {nodes}, is priced by a row that does not name a capacity_type. Add a row with capacity_type spot if its price differs."),
            DataProblem::MisspeltLabel { meant } => format!("Nothing has {}. Did you mean {meant}?", abbreviated_list(subjects, count)),
            DataProblem::NoGpus => "No node shows an accelerator in its labels, capacity or instance type, so there is nothing to report. Check that the files are from a GPU cluster, or set `gpus` in a price row.".into(),
        }
    }
}

/// One note for each problem, most pressing first.
pub fn notes_for<'a>(problems: impl IntoIterator<Item = (&'a DataProblem, &'a Text)>) -> Vec<Note> {
    let mut by_problem: BTreeMap<&DataProblem, BTreeSet<&Text>> = BTreeMap::new();
    for (problem, subject) in problems {
        by_problem.entry(problem).or_default().insert(subject);
    }
    let note = |(problem, all): (&DataProblem, BTreeSet<&Text>)| {
        let subjects: Vec<Text> =
            all.iter().take(SUBJECTS_MAX).map(|&subject| subject.clone()).collect();
        Note { problem: problem.clone(), message: problem.message(&subjects, all.len()), subjects }
    };
    by_problem.into_iter().map(note).collect()
}

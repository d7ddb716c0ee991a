//! A node for a period in which nothing about it changed: the unit that the ledger is made of.

use std::sync::Arc;

use slicebook_model::cluster::{Node, NodeId};
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, IdleReason, Share, Shares, steps_to_decimal};

use super::rows::{LedgerRow, RowIndex};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{NodeDescription, NodeSize};
use crate::share::GpuSupply;

/// A node for a period in which its labels, devices and availability stayed the same.
#[derive(Clone)]
pub struct NodePeriod {
    pub span: Span,
    /// The Kubernetes object as it was at the start of the period.
    pub node: Arc<Node>,
    pub machine: NodeDescription,
    pub supply: GpuSupply,
    /// Where the number of GPUs comes from, such as "its instance type".
    pub gpu_count_source: &'static str,
    pub availability: NodeAvailability,
    /// Idle capacity that has any reason but being unallocated.
    pub idle_runs: Vec<IdleRun>,
    pub problems: Vec<ProblemOccurrence>,
    /// The pod versions that requested nothing, and so have no rows, each with its time here.
    /// Only findings need them, so a node without GPUs lists none.
    pub pods_without_requests: Vec<(Span, u32)>,
    pub(crate) rows: RowIndex,
}

/// Whether a node could take new pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAvailability {
    Ready,
    Cordoned,
    NotReady,
    /// The node existed, but no source says what ran on it.
    Unobserved,
}

/// A share of a node that was idle for one reason throughout a span.
#[derive(Clone)]
pub struct IdleRun {
    pub span: Span,
    pub category: CostCategory,
    pub reason: IdleReason,
    pub share: Share,
}

impl NodePeriod {
    /// If not, it has only CPU and RAM, and nothing that is about GPUs concerns it.
    #[inline]
    pub fn has_gpus(&self) -> bool {
        self.supply.gpus > Share::ZERO
    }

    /// Whether its number of GPUs is only the least that fits what it ever ran.
    pub(crate) fn has_unknown_gpu_count(&self) -> bool {
        self.problems.iter().any(|occurrence| occurrence.problem == DataProblem::UnknownGpuCount)
    }

    pub(crate) fn node_id(&self) -> NodeId {
        NodeId::new(&self.machine.cluster, &self.node.meta)
    }

    /// What the node is paid for: its GPUs, all its CPU and all its RAM.
    #[inline]
    pub(crate) fn billed_shares(&self) -> Shares {
        [self.supply.gpus, Share::ONE, Share::ONE]
    }

    pub fn size(&self) -> NodeSize {
        let thousandths = |resource| self.node.capacity.get(resource).copied().unwrap_or(0);
        NodeSize {
            gpus: self.supply.gpus,
            cpus: steps_to_decimal(thousandths("cpu"), 1000),
            memory_gib: steps_to_decimal(thousandths("memory"), 1000 << 30),
        }
    }

    /// Such as "8 × H100-80GB-SXM", or without GPUs "64 vCPU, 256 GiB".
    pub fn hardware_label(&self) -> String {
        self.machine.hardware_label(self.size())
    }

    /// The rows that overlap `window`, each with that overlap. They are not in order of time.
    #[inline]
    pub fn rows_in(&self, window: Span) -> impl Iterator<Item = (&LedgerRow, Span)> {
        let candidates = self.rows.near(window).into_iter().flatten();
        candidates.filter_map(move |row| Some((row, row.span().overlap(window)?)))
    }

    /// Records a problem whose subject is this node.
    pub(super) fn add_problem(&mut self, problem: DataProblem, span: Span) {
        let subject = self.machine.node.clone();
        self.problems.push(ProblemOccurrence { problem, subject, span });
    }
}

//! What a scan's figures rest on: the clusters, nodes and prices behind them, and their problems.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use slicebook_model::text::Text;
use slicebook_model::time::Span;

use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{CostCurve, NodeDescription, PriceQuote};

/// How much of its basis a scan collects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BasisDetail {
    Clusters,
    /// Also the problems, from which notes are made.
    Problems,
    /// Also the nodes and the origins of their prices.
    Nodes,
}

/// The basis of one scan, as far as it was asked for.
#[derive(Default)]
pub struct ScanBasis {
    pub clusters: BTreeSet<Text>,
    /// Each with its subjects.
    pub(super) problems: BTreeMap<DataProblem, BTreeSet<Text>>,
    pub price_origins: BTreeSet<Arc<str>>,
    /// Hashes of clusters and names.
    nodes: HashSet<u64>,
}

impl ScanBasis {
    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub(super) fn join(&mut self, other: ScanBasis) {
        self.clusters.extend(other.clusters);
        self.price_origins.extend(other.price_origins);
        self.nodes.extend(other.nodes);
        for (problem, subjects) in other.problems {
            self.problems.entry(problem).or_default().extend(subjects);
        }
    }

    pub(super) fn add_cluster(&mut self, cluster: &Text) {
        if self.clusters.last() != Some(cluster) {
            self.clusters.insert(cluster.clone());
        }
    }

    pub(super) fn add_node(&mut self, cluster: &str, name: &str) {
        self.nodes.insert(FixedState::default().hash_one((cluster, name)));
    }

    pub(super) fn add_problem(&mut self, problem: &DataProblem, subject: &Text) {
        if let Some(subjects) = self.problems.get_mut(problem) {
            subjects.insert(subject.clone());
        } else {
            self.problems.insert(problem.clone(), [subject.clone()].into());
        }
    }

    /// Adds those that overlap `window`. Only a caller without a scope may learn the names of pods.
    pub(super) fn add_occurrences(
        &mut self,
        occurrences: &[ProblemOccurrence],
        window: Span,
        is_unrestricted: bool,
    ) {
        for occurrence in occurrences {
            let may_see = is_unrestricted || !occurrence.problem.names_pods();
            if may_see && occurrence.span.overlap(window).is_some() {
                self.add_problem(&occurrence.problem, &occurrence.subject);
            }
        }
    }

    pub(super) fn add_price_origins(&mut self, curve: &CostCurve, window: Span) {
        for quote in curve.origins_in(window).filter_map(|(_, quote)| quote.as_ref().ok()) {
            if !self.price_origins.contains(&quote.origin) {
                self.price_origins.insert(quote.origin.clone());
            }
        }
    }

    /// A node without GPUs that has no price is in no row, so the note names its type.
    pub(super) fn add_unpriced_without_gpus(&mut self, problem: &DataProblem, node: &Text) {
        match problem {
            DataProblem::NoPrice { node_type } => {
                self.add_problem(&DataProblem::NoPriceWithoutGpus, node_type)
            }
            other => self.add_problem(other, node),
        }
    }
}

/// What is wrong with the price of a node that is in a report, if anything is.
pub(super) fn price_problem(
    quote: &Result<PriceQuote, DataProblem>,
    machine: &NodeDescription,
    has_gpus: bool,
) -> Option<DataProblem> {
    match quote {
        Err(problem) if has_gpus => Some(problem.clone()),
        Ok(quote) if quote.spot_at_any_price => {
            Some(DataProblem::SpotAtAnyPrice { node_type: machine.type_name() })
        }
        _ => None,
    }
}

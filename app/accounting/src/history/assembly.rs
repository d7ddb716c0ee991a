//! Joins the facts of some segments into one ledger, for the work that reads single pods and nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::sync::{Arc, PoisonError};

use foldhash::HashSet;
use foldhash::fast::FixedState;
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::Span;

use super::cache::CacheKey;
use super::cluster::read_extract;
use super::priced::{History, Part};
use super::store::{SegmentError, SegmentPart};
use crate::cost_model::CostModel;
use crate::ledger::Ledger;
use crate::price::Pricer;

/// About the memory that a copy of a pod takes, with its texts and its row.
const POD_BYTES: usize = 300;
/// The same for a node, beside its labels, and for each of those.
const NODE_BYTES: usize = 2000;
const LABEL_BYTES: usize = 130;

/// The nodes that some work is about. A ledger may have others too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NodeChoice {
    All,
    WithGpus,
    /// In any cluster.
    Named(BTreeSet<Text>),
}

/// The times for which some work reads one cluster's ledger. Outside them it may be incomplete.
#[derive(Clone, Copy)]
pub struct LedgerSpans {
    pub nodes: Span,
    /// For rows, idle runs and pods. It lies within `nodes`.
    pub rows: Span,
}

impl LedgerSpans {
    pub const NONE: LedgerSpans = LedgerSpans::of_nodes(Span::new(0, 0));

    pub const fn of_rows(span: Span) -> LedgerSpans {
        LedgerSpans { nodes: span, rows: span }
    }

    pub const fn of_nodes(span: Span) -> LedgerSpans {
        LedgerSpans { nodes: span, rows: Span::new(0, 0) }
    }
}

/// A part to be read, and whether its pods are.
struct ChosenPart<'a> {
    part: Part<'a>,
    has_rows: bool,
}

impl History {
    /// A model without history of its own, and the span of each cluster that its ledger is for.
    pub fn assemble(
        &self,
        nodes: &NodeChoice,
        spans_of: &dyn Fn(&Text) -> LedgerSpans,
    ) -> Result<(CostModel, BTreeMap<Text, Span>), SegmentError> {
        let mut chosen = Vec::new();
        let mut spans: BTreeMap<Text, Span> = BTreeMap::new();
        for (cluster, part) in self.parts(Span::ALWAYS) {
            let wanted = spans_of(cluster);
            if part.span().overlap(wanted.nodes).is_some() {
                let has_rows = part.span().overlap(wanted.rows).is_some();
                chosen.push(ChosenPart { part, has_rows });
                let span = spans.entry(cluster.clone()).or_insert(part.span());
                *span = span.hull(part.span());
            }
        }
        let versions: Vec<_> = chosen.iter().map(|it| (it.part.version(), it.has_rows)).collect();
        let key = CacheKey::Assembly {
            hash: FixedState::default().hash_one((versions, nodes, self.settings.index_key)),
            has_head: chosen.iter().any(|it| matches!(it.part, Part::Head(_))),
        };

        let model = match self.cache.get::<CostModel>(&key) {
            Some(model) => model,
            None => {
                let _turn = self.cache.assembling.lock().unwrap_or_else(PoisonError::into_inner);
                self.cache.get_or_make(key, || self.build(&chosen, nodes, &spans))?
            }
        };
        let mut model = CostModel::clone(&model);
        model.curves = self.curves(&model.ledger, &spans).into();
        Ok((model, spans))
    }

    /// Returns the model, and about the memory that it takes.
    fn build(
        &self,
        chosen: &[ChosenPart],
        nodes: &NodeChoice,
        spans: &BTreeMap<Text, Span>,
    ) -> Result<(CostModel, usize), SegmentError> {
        let facts = match chosen {
            [ChosenPart { part: Part::Head(head), .. }] => head.model.facts.clone(),
            _ => Arc::new(self.joined_facts(chosen, nodes)?),
        };
        let settings = &self.settings.settings;
        let mut ledger =
            Ledger::build(&facts, &Pricer::new(&settings.prices), &settings.ownership_changes());
        // Segments have just enough of their nodes' other times to tell what those nodes are.
        ledger
            .node_periods
            .retain(|period| period.span.overlap(spans[&period.machine.cluster]).is_some());

        let mut bytes = facts.pods.next_index() * POD_BYTES + ledger.bytes();
        let mut counted = HashSet::default();
        for node in facts.nodes.iter().filter(|copy| counted.insert(Arc::as_ptr(&copy.object))) {
            bytes += NODE_BYTES + LABEL_BYTES * node.object.meta.labels.len();
        }
        Ok((CostModel::of_ledger(facts, ledger), bytes))
    }

    fn joined_facts(
        &self,
        chosen: &[ChosenPart],
        nodes: &NodeChoice,
    ) -> Result<Facts, SegmentError> {
        let summaries = chosen.iter().map(|it| it.part.summary());
        let all_nodes = summaries.flat_map(|summary| &summary.nodes);
        let with_gpus: HashSet<&str> =
            all_nodes.filter(|it| it.has_gpus).map(|it| it.name.as_str()).collect();
        let is_wanted = |name: &str| match nodes {
            NodeChoice::All => true,
            NodeChoice::WithGpus => with_gpus.contains(name),
            NodeChoice::Named(names) => names.contains(name),
        };

        // Room is made beforehand, so that the cache and this together stay near the budget.
        let with_rows = chosen.iter().filter(|it| it.has_rows).map(|it| it.part.summary());
        let pods: usize = match nodes {
            NodeChoice::All => with_rows.map(|summary| summary.pods).sum(),
            NodeChoice::WithGpus => with_rows.map(|summary| summary.gpu_node_pods).sum(),
            NodeChoice::Named(_) => 0,
        };
        drop(self.cache.make_room(pods * POD_BYTES));

        let mut facts = Facts::history();
        facts.peak_gpus = self.clusters.iter().flat_map(|it| it.head.peak_gpus.clone()).collect();
        for &ChosenPart { part, has_rows } in chosen {
            match part {
                Part::Sealed(segment) => {
                    let store = self.cache.store();
                    facts.add_extract(
                        read_extract(store, segment.source.id, SegmentPart::Nodes)?,
                        &is_wanted,
                    );
                    if has_rows {
                        facts.add_extract(
                            read_extract(store, segment.source.id, SegmentPart::Pods)?,
                            &is_wanted,
                        );
                    }
                }
                Part::Head(head) => {
                    let head = head.model.facts();
                    facts.add_extract(head.extract(&head.select_all()), &is_wanted);
                }
            }
        }
        Ok(facts)
    }
}

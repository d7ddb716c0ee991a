//! What is always known of a segment: its nodes, its label keys and its problems.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Span, Timestamp};

use crate::cost_model::CostModel;
use crate::ledger::{NodeAvailability, NodePeriod};
use crate::note::{DataProblem, ProblemOccurrence};
use crate::price::{NodeDescription, NodeSize};
use crate::report::labels::gpu_rows_by_label_key;
use crate::report::owners;

/// Only so many owners get colours of their own.
const OWNERS_MAX: usize = 256;

/// The small part of a segment or a head that every query may need. It holds no money.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SegmentSummary {
    pub nodes: Vec<SummaryNode>,
    pub classes: Vec<NodeClass>,
    /// The problems that belong to no node period.
    pub problems: Vec<ProblemOccurrence>,
    /// Every label key of a pod or a namespace, with the number of GPU rows that have it.
    pub label_keys: BTreeMap<Text, u64>,
    /// Every label key of a node, with whether a node with GPUs has it.
    pub node_label_keys: BTreeMap<Text, bool>,
    pub resources: BTreeSet<Text>,
    pub owners: Vec<Text>,
    pub has_node_objects: bool,
    /// The copies of pods, on nodes with GPUs and on all.
    pub gpu_node_pods: usize,
    pub pods: usize,
}

/// One node, for an unbroken part of a segment's span.
#[derive(Serialize, Deserialize)]
pub(crate) struct SummaryNode {
    pub name: Text,
    pub provider_id: Option<Text>,
    pub span: Span,
    pub has_gpus: bool,
    pub is_removed: bool,
}

/// Node periods that differ in nothing that a price or a report asks about, but for their names and
/// their labels.
#[derive(Serialize, Deserialize)]
pub(crate) struct NodeClass {
    /// Without a name.
    pub machine: NodeDescription,
    pub size: NodeSize,
    pub idle_profile: Option<Text>,
    pub declared_resource: Option<Text>,
    pub is_unobserved: bool,
    /// A period with any other problem than that is a class of its own, since a note tells of it
    /// only if that very period is in the report.
    pub problems: Vec<ProblemOccurrence>,
    pub hull: Span,
    pub node_seconds: Seconds,
    /// Indexes into [`SegmentSummary::nodes`].
    pub nodes: Vec<u32>,
}

/// A node period's part of a segment.
pub(super) struct ClassMember<'a> {
    pub period: &'a NodePeriod,
    pub span: Span,
    pub class: u32,
    /// An index into [`SegmentSummary::nodes`].
    pub node: u32,
}

impl SegmentSummary {
    /// Of the part of a model's ledger that lies in `span`.
    pub(super) fn of(model: &CostModel, span: Span) -> (SegmentSummary, Vec<ClassMember<'_>>) {
        let facts = model.facts();
        let mut summary = SegmentSummary {
            has_node_objects: !facts.nodes.is_empty(),
            resources: BTreeSet::from_iter(facts.resource_names())
                .into_iter()
                .map(Text::from)
                .collect(),
            owners: owners(model).names.iter().take(OWNERS_MAX).cloned().collect(),
            pods: facts.pods.next_index(),
            ..SegmentSummary::default()
        };
        for occurrence in &model.ledger.problems {
            if let Some(span) = occurrence.span.overlap(span) {
                summary.problems.push(ProblemOccurrence { span, ..occurrence.clone() });
            }
        }
        let gpu_rows = gpu_rows_by_label_key(model, span);
        for key in facts.label_keys() {
            summary.label_keys.insert(key.into(), gpu_rows.get(key).copied().unwrap_or(0));
        }
        let members = summary.add_node_periods(model, span);
        (summary, members)
    }

    fn add_node_periods<'a>(&mut self, model: &'a CostModel, span: Span) -> Vec<ClassMember<'a>> {
        let mut classes: IndexMap<_, NodeClass, RandomState> = IndexMap::default();
        let mut node_label_keys: foldhash::HashMap<&Text, bool> = foldhash::HashMap::default();
        let mut members: Vec<ClassMember> = Vec::new();
        let provider_ids = model.ledger.provider_ids();
        for (index, period) in model.node_periods().iter().enumerate() {
            let Some(part) = period.span.overlap(span) else { continue };
            let is_same_object = members
                .last()
                .is_some_and(|it| std::sync::Arc::ptr_eq(&it.period.node, &period.node));
            if !is_same_object {
                for key in period.node.meta.labels.keys() {
                    *node_label_keys.entry(key).or_default() |= period.has_gpus();
                }
            }
            if period.has_gpus() {
                self.gpu_node_pods += period.rows.len();
            }
            let node = self.add_node(period, part, provider_ids[index], members.last());

            let problems =
                period.problems.iter().filter(|it| it.problem != DataProblem::Unobserved);
            let problems: Vec<_> =
                problems.filter(|it| it.span.overlap(span).is_some()).cloned().collect();
            let machine = NodeDescription { node: Text::default(), ..period.machine.clone() };
            let is_unobserved = period.availability == NodeAvailability::Unobserved;
            let own_class = (!problems.is_empty()).then_some(index);
            let size = period.size();
            let entry = classes.entry((
                machine.clone(),
                size,
                &period.supply.profile,
                period.supply.selection.declared(),
                is_unobserved,
                own_class,
            ));
            members.push(ClassMember { period, span: part, class: entry.index() as u32, node });
            let class = entry.or_insert_with(|| NodeClass {
                machine,
                size,
                idle_profile: period.supply.profile.clone(),
                declared_resource: period.supply.selection.declared().cloned(),
                is_unobserved,
                problems,
                hull: part,
                node_seconds: 0,
                nodes: Vec::new(),
            });
            class.hull = class.hull.hull(part);
            class.node_seconds += part.seconds();
            if class.nodes.last() != Some(&node) {
                class.nodes.push(node);
            }
        }
        self.classes = classes.into_values().collect();
        self.node_label_keys =
            node_label_keys.into_iter().map(|(key, it)| (key.clone(), it)).collect();
        members
    }

    /// Lengthens the last node if this period continues it. Returns the node's index.
    fn add_node(
        &mut self,
        period: &NodePeriod,
        span: Span,
        provider_id: Option<&Text>,
        previous: Option<&ClassMember>,
    ) -> u32 {
        let identity = |it: &NodePeriod| -> (Text, Option<Timestamp>, bool) {
            (it.machine.node.clone(), it.node.meta.created, it.has_gpus())
        };
        let continues = previous
            .is_some_and(|it| it.span.end == span.start && identity(it.period) == identity(period));
        let is_removed = period.node.meta.removed_at().is_some();
        match self.nodes.last_mut() {
            Some(last) if continues => {
                last.span.end = span.end;
                last.is_removed = is_removed;
            }
            _ => self.nodes.push(SummaryNode {
                name: period.machine.node.clone(),
                provider_id: provider_id.cloned(),
                span,
                has_gpus: period.has_gpus(),
                is_removed,
            }),
        }
        self.nodes.len() as u32 - 1
    }

    pub fn has_gpus(&self) -> bool {
        self.classes.iter().any(NodeClass::has_gpus)
    }
}

impl NodeClass {
    pub fn has_gpus(&self) -> bool {
        self.size.gpus.0 > 0
    }
}

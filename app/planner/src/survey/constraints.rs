//! Where the scheduler would let each pod run, by its selector, affinity and tolerations.

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::Ground;
use crate::scenario::NonGpuPods;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodeAvailability;
use slicebook_model::cluster::{
    Node, NodeSelectorRequirement, SchedulingConstraints, Taint, Toleration,
};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::units::Share;

const HOSTNAME: &str = "kubernetes.io/hostname";
/// Each node that pods name becomes a type of its own. Beyond so many constraints, such nodes are only pinned.
const NAMING_MAX: usize = 200;

/// What a taint says of a node's state goes with that state, and a new node of its type would not have it.
fn is_of_state(taint: &Taint) -> bool {
    let prefixes = [
        "node.kubernetes.io/",
        "node.cloudprovider.kubernetes.io/",
        "karpenter.sh/",
        "ToBeDeleted",
    ];
    prefixes.iter().any(|prefix| taint.key.starts_with(prefix))
}

/// The export rewrites these labels, and says to drop the selectors that use them.
fn is_of_layout(key: &str) -> bool {
    key.starts_with("nvidia.com/mig.config") || key == crate::export::DEVICES_LABEL
}

fn names_nodes(wishes: &SchedulingConstraints) -> bool {
    wishes.selector.contains_key(HOSTNAME)
        || wishes.terms.iter().any(|term| {
            !term.name.is_empty() || term.labels.iter().any(|each| each.key == HOSTNAME)
        })
}

/// What is left of them for a node's type to meet. Without any on record, a pod is known to bear its own node's taints.
fn for_types(
    wishes: Option<&SchedulingConstraints>,
    node: &Node,
    keeps_names: bool,
) -> SchedulingConstraints {
    let borne =
        node.taints.iter().map(|taint| Toleration { taint: taint.clone(), is_of_any_value: false });
    let mut own = wishes.cloned().unwrap_or_else(|| SchedulingConstraints {
        tolerations: borne.collect(),
        ..SchedulingConstraints::default()
    });
    let is_of_type = |key: &str| (keeps_names || key != HOSTNAME) && !is_of_layout(key);
    own.selector.retain(|key, _| is_of_type(key));
    own.tolerations.retain(|toleration| !is_of_state(&toleration.taint));
    for term in &mut own.terms {
        term.name.retain(|_| keeps_names);
        term.labels.retain(|NodeSelectorRequirement { key, .. }| is_of_type(key));
    }
    // A term that asks nothing more of a type is met by all.
    if own.terms.iter().any(|term| term.labels.is_empty() && term.name.is_empty()) {
        own.terms.clear();
    }
    SchedulingConstraints { is_gated: false, depends_on_pods: false, ..own }
}

/// What stands in the way of planning one node freely.
pub struct Standing {
    /// The constraints that it does not meet.
    pub refuses: Vec<u32>,
    pub is_cordoned: bool,
    pub is_tied: bool,
    /// A pod runs on it that the scheduler would not put there again.
    pub is_exception: bool,
    /// Some pod may use it only for its name, which no other node has.
    pub is_named: bool,
    pub others: NonGpuPods,
}

/// The distinct constraints of the pods with GPUs, numbered from 1.
pub struct Constraints<'a> {
    cost_model: &'a CostModel,
    known: IndexSet<SchedulingConstraints, RandomState>,
    /// By a pod's demand, and the taints of its node where the demand says nothing.
    numbers: HashMap<(u32, &'a [Taint]), u32>,
}

impl<'a> Constraints<'a> {
    pub fn new(cost_model: &'a CostModel, grounds: &[Ground<'a>], window: Span) -> Self {
        let exact = Some(Constraints::gather(cost_model, grounds, window, true))
            .filter(|all| all.known.len() <= NAMING_MAX);
        exact.unwrap_or_else(|| Constraints::gather(cost_model, grounds, window, false))
    }

    fn gather(
        cost_model: &'a CostModel,
        grounds: &[Ground<'a>],
        window: Span,
        keeps_names: bool,
    ) -> Self {
        let mut all =
            Constraints { cost_model, known: IndexSet::default(), numbers: HashMap::default() };
        for ground in grounds {
            let rows = ground
                .node_period
                .rows_in(window)
                .filter(|(row, _)| cost_model.allocation(row).requested[0] > Share::ZERO);
            for (row, _) in rows {
                let key = all.key(ground, row.pod_version);
                let wishes = cost_model.facts().demands[key.0 as usize].constraints.as_deref();
                let number = || {
                    all.known
                        .insert_full(for_types(wishes, &ground.node_period.node, keeps_names))
                        .0 as u32
                        + 1
                };
                all.numbers.entry(key).or_insert_with(number);
            }
        }
        all
    }

    fn key(&self, ground: &Ground<'a>, pod_version: u32) -> (u32, &'a [Taint]) {
        let demand = self.cost_model.pod(pod_version).demand;
        let has_wishes = self.cost_model.facts().demands[demand as usize].constraints.is_some();
        (demand, if has_wishes { &[] } else { &ground.node_period.node.taints })
    }

    pub fn of(&self, ground: &Ground<'a>, pod_version: u32) -> u32 {
        self.numbers.get(&self.key(ground, pod_version)).copied().unwrap_or(0)
    }

    pub fn standing(&self, ground: &Ground<'a>, time: Timestamp) -> Standing {
        let mut node = Node::clone(&ground.node_period.node);
        node.taints.retain(|taint| !is_of_state(taint));
        let refused = self.known.iter().zip(1..).filter(|(wishes, _)| !wishes.allows(&node));
        let mut namesake = node.clone();
        namesake.meta.name = Default::default();
        namesake.meta.labels.remove(HOSTNAME);
        let mut standing = Standing {
            is_named: self
                .known
                .iter()
                .any(|wishes| wishes.allows(&node) && !wishes.allows(&namesake)),
            refuses: refused.map(|(_, number)| number).collect(),
            is_cordoned: ground.node_period.availability != NodeAvailability::Ready
                || node.taints != ground.node_period.node.taints,
            is_tied: false,
            is_exception: false,
            others: NonGpuPods::default(),
        };
        // A pod with a claim has a row for each of its devices.
        let mut holders: Vec<(u32, bool)> = Vec::new();
        for (row, _) in ground.node_period.rows_in(Span::new(time, time + 1)) {
            holders.push((
                row.pod_version,
                self.cost_model.allocation(row).requested[0] == Share::ZERO,
            ));
        }
        holders.sort_unstable();
        holders.dedup_by_key(|(pod_version, _)| *pod_version);
        for (pod_version, has_no_gpu) in holders {
            let demand = self.cost_model.pod_demand(pod_version);
            if !has_no_gpu {
                let own = self.of(ground, pod_version);
                let refused = standing.refuses.len();
                standing.refuses.retain(|&other| other != own);
                standing.is_exception |= standing.refuses.len() < refused;
                standing.is_tied |= demand
                    .constraints
                    .as_ref()
                    .is_some_and(|own| own.depends_on_pods || names_nodes(own));
            } else if !demand.is_on_every_node && !demand.reserves_for_others {
                let others = &mut standing.others;
                others.pods += 1;
                others.cpu_milli =
                    others.cpu_milli.saturating_add(demand.requests.effective("cpu"));
                others.ram_mib += (demand.requests.effective("memory") / 1000) >> 20;
            }
        }
        standing
    }
}

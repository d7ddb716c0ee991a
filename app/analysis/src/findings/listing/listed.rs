//! The API's types for findings, and how a tracked finding becomes one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::settings::{FindingOverride, OverrideKind};
use slicebook_model::text::{Text, named_enum, short_hash};
use slicebook_model::time::{Timestamp, rfc3339};

use crate::findings::at_stake::CostAtStake;
use crate::findings::options::FindingStateFilter;
use crate::tracker::{BudgetStatus, Finding, FindingDevice, FindingPod, NodeState, Rule, Severity};

named_enum! {
    /// Where a finding is in its life. Lists are sorted in this order.
    FindingState {
        Open = "open",
        Acknowledged = "acknowledged",
        Muted = "muted",
        Resolved = "resolved",
    }
}

/// The findings and nodes that match a query.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingList {
    pub currency: Text,
    /// The findings come from the demo, not from a real fleet.
    pub synthetic: bool,
    /// When the rules last ran.
    pub inspected: String,
    /// The most severe first, and among those the most expensive.
    pub findings: Vec<ListedFinding>,
    /// How many findings match before `rows` cuts the list.
    pub matching: usize,
    /// Degraded nodes first.
    pub nodes: Vec<NodeState>,
    pub mutes: Vec<ListedOverride>,
}

/// A finding, with its rule's texts and the money at stake.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedFinding {
    pub id: Text,
    pub rule: Rule,
    pub title: String,
    pub severity: Severity,
    /// The NIST SP 800-53 control of an integrity finding.
    pub control: Option<Text>,
    pub state: FindingState,
    pub summary: String,
    pub first_seen: String,
    pub last_seen: String,
    pub resolved: Option<String>,
    pub cluster: Option<Text>,
    pub node: Option<Text>,
    pub device: Option<FindingDevice>,
    pub pod: Option<ListedPod>,
    /// What the GPU and cost figures are about.
    pub stake: String,
    pub gpus: f64,
    pub cost_per_hour: Option<f64>,
    /// From first to last seen.
    pub gpu_hours: f64,
    /// At today's prices, for the hours that have a price.
    pub cost: Option<f64>,
    #[serde(default)]
    pub unpriced_gpu_hours: f64,
    /// What to do about it.
    pub next: String,
    /// Its mute, or else its acknowledgement.
    pub mark: Option<ListedOverride>,
}

/// The pod that a finding is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedPod {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub workload: Text,
    pub owner: Option<Text>,
    /// When the scheduler bound it to its node.
    pub bound: Option<String>,
    /// A description of its GPU allocation.
    pub allocated: Option<String>,
}

/// An acknowledgement or a mute.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedOverride {
    pub id: Text,
    pub about: String,
    pub reason: String,
    pub by: Text,
    pub at: String,
    pub until: Option<String>,
}

/// Every budget, with its spend and forecast for the current month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetList {
    pub currency: Text,
    pub budgets: Vec<BudgetStatus>,
}

impl FindingStateFilter {
    /// Whether a list with this filter has the findings that are in `state`.
    pub fn shows(self, state: FindingState) -> bool {
        match self {
            Self::Open => matches!(state, FindingState::Open | FindingState::Acknowledged),
            Self::Muted => state == FindingState::Muted,
            Self::Resolved => state == FindingState::Resolved,
            Self::All => true,
        }
    }
}

impl ListedOverride {
    pub(crate) fn new(entry: &FindingOverride) -> ListedOverride {
        ListedOverride {
            id: entry.target.clone(),
            about: entry.about.clone(),
            reason: entry.reason.clone(),
            by: entry.by.clone(),
            at: rfc3339(entry.at),
            until: entry.until.map(rfc3339),
        }
    }

    /// The revision that an edit must name. Having no override has one too.
    pub fn revision(current: Option<&ListedOverride>) -> Text {
        short_hash(current)
    }
}

impl From<FindingPod> for ListedPod {
    fn from(pod: FindingPod) -> ListedPod {
        ListedPod {
            namespace: pod.namespace,
            name: pod.name,
            uid: pod.uid,
            workload: pod.workload,
            owner: pod.owner,
            bound: pod.bound.map(rfc3339),
            allocated: pod.allocated,
        }
    }
}

fn round_to_six_decimals(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

impl Finding {
    pub fn state(&self, overrides: &[FindingOverride], now: Timestamp) -> FindingState {
        if self.resolved.is_some() {
            return FindingState::Resolved;
        }
        match self.active_override(overrides, now).map(|entry| entry.kind) {
            Some(OverrideKind::Muted) => FindingState::Muted,
            Some(OverrideKind::Acknowledged) => FindingState::Acknowledged,
            None => FindingState::Open,
        }
    }

    /// The finding as the API gives it.
    pub fn listed(
        &self,
        at_stake: CostAtStake,
        overrides: &[FindingOverride],
        now: Timestamp,
    ) -> ListedFinding {
        let detection = self.detection.clone();
        let spec = detection.rule.spec();
        ListedFinding {
            id: self.id.clone(),
            rule: detection.rule,
            title: spec.title.into(),
            severity: spec.severity,
            control: spec.nist_control.map(Text::from),
            state: self.state(overrides, now),
            summary: detection.summary,
            first_seen: rfc3339(detection.span.start),
            last_seen: rfc3339(detection.span.end),
            resolved: self.resolved.map(rfc3339),
            cluster: detection.cluster,
            node: detection.node,
            device: detection.device,
            pod: detection.pod.map(ListedPod::from),
            stake: spec.stake_description.into(),
            gpus: round_to_six_decimals(detection.gpus),
            cost_per_hour: at_stake.hourly.map(round_to_six_decimals),
            gpu_hours: round_to_six_decimals(self.gpu_hours),
            cost: at_stake.cost.map(round_to_six_decimals),
            unpriced_gpu_hours: round_to_six_decimals(at_stake.unpriced_gpu_hours),
            next: spec.next_step.into(),
            mark: self.active_override(overrides, now).map(ListedOverride::new),
        }
    }
}

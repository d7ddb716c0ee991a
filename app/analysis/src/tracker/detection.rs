//! What a rule saw: where, for how long, and how much capacity it touches.
//!
//! These types are also the stored format. A new field needs a default, and none may be renamed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AffectedGpus, Rule};
use slicebook_model::cluster::Labels;
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::DeviceId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub rule: Rule,
    pub cluster: Option<Text>,
    pub node: Option<Text>,
    pub device: Option<FindingDevice>,
    pub pod: Option<FindingPod>,
    /// What tells it from the rule's other signs, beside its node and pod.
    pub subject: Text,
    /// Empty where a dump shows that it is so, but not since when.
    pub span: Span,
    pub summary: String,
    /// The physical GPUs at stake.
    pub gpus: f64,
    /// Which nodes those are of, and since when. Empty in what 0.1 stored.
    #[serde(default)]
    pub stakes: Vec<AffectedGpus>,
    /// It has passed its threshold. One that has not can keep a finding open, but opens none.
    #[serde(skip)]
    pub(crate) past_threshold: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingDevice {
    #[serde(flatten)]
    pub id: DeviceId,
    pub name: Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingPod {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub workload: Text,
    pub owner: Option<Text>,
    /// Its own, over its namespace's.
    pub labels: Labels,
    /// When the scheduler bound it, and what that allocated.
    pub bound: Option<Timestamp>,
    pub allocated: Option<String>,
}

impl Detection {
    pub(crate) fn new(rule: Rule, span: Span, summary: String) -> Detection {
        Detection {
            rule,
            cluster: None,
            node: None,
            device: None,
            pod: None,
            subject: Text::default(),
            span,
            summary,
            gpus: 0.0,
            stakes: Vec::new(),
            past_threshold: span.seconds() >= rule.spec().open_after,
        }
    }

    pub(crate) fn with_subject(self, subject: impl Into<Text>) -> Detection {
        Detection { subject: subject.into(), ..self }
    }

    pub(crate) fn with_pod(self, pod: FindingPod) -> Detection {
        Detection { pod: Some(pod), ..self }
    }

    pub(crate) fn with_past_threshold(self, is_ripe: bool) -> Detection {
        Detection { past_threshold: is_ripe, ..self }
    }

    /// The same for as long as it is the same thing that is wrong.
    pub(crate) fn key(&self) -> Text {
        let place = (&self.node, self.pod.as_ref().map(|pod| &pod.uid));
        short_hash((
            self.rule,
            &self.cluster,
            Some(place).filter(|_| !self.rule.spec().spans_nodes),
            &self.subject,
        ))
    }

    /// What a mute covers, in words. Pods come and go, so it is their workload.
    pub fn mute_scope(&self) -> String {
        let within = match (&self.pod, &self.node) {
            _ if self.rule.spec().spans_nodes => self.subject.to_string(),
            (Some(pod), _) => format!("{}/{}", pod.namespace, pod.workload),
            (None, Some(node)) if self.subject.is_empty() => node.to_string(),
            (None, Some(node)) => format!("{} on {node}", self.subject),
            (None, None) => String::new(),
        };
        let parts =
            [Some(within.as_str()).filter(|within| !within.is_empty()), self.cluster.as_deref()];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" in ")
    }

    /// One sign for the signs of several nodes or pods, with the longest as its example. `tell` gets their number.
    pub(crate) fn gathered(
        mut signs: Vec<Detection>,
        tell: impl Fn(&Detection, usize) -> String,
    ) -> Vec<Detection> {
        signs.sort_by(|a, b| {
            (&a.cluster, &a.subject, a.span).cmp(&(&b.cluster, &b.subject, b.span))
        });
        let one = |alike: &[Detection]| Detection {
            summary: tell(&alike[0], alike.len()),
            gpus: alike.iter().map(|sign| sign.gpus).sum(),
            stakes: alike.iter().flat_map(|sign| sign.stakes.clone()).collect(),
            past_threshold: alike.iter().any(|sign| sign.past_threshold),
            ..alike[0].clone()
        };
        signs
            .chunk_by(|a, b| (&a.cluster, &a.subject) == (&b.cluster, &b.subject))
            .map(one)
            .collect()
    }
}

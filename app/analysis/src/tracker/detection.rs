//! What a rule saw: where, for how long, and how many GPUs it affects.
//!
//! These types are a stored format. A new field needs a default, and none may change its wire name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::cluster::Labels;
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::DeviceId;

use super::affected_gpus::AffectedGpus;
use super::rule::Rule;

/// One occurrence of a rule's condition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub rule: Rule,
    pub cluster: Option<Text>,
    pub node: Option<Text>,
    pub device: Option<FindingDevice>,
    pub pod: Option<FindingPod>,
    /// What tells it from the rule's other detections, apart from its node and pod.
    /// It is hashed into the finding's id, so a rule must never change how it spells it.
    pub subject: Text,
    /// Empty where a dump shows the condition, but not since when.
    pub span: Span,
    pub summary: String,
    /// The number of physical GPUs at stake.
    pub gpus: f64,
    /// Which nodes those are on, and since when. Empty in what version 0.1 stored.
    #[serde(default)]
    pub stakes: Vec<AffectedGpus>,
    /// A detection below its threshold can keep a finding open, but opens none.
    #[serde(skip)]
    pub(crate) past_threshold: bool,
}

/// The physical GPU or MIG instance that a finding is about.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingDevice {
    #[serde(flatten)]
    pub id: DeviceId,
    pub name: Text,
}

/// The pod that a finding is about, as it was at the time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingPod {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub workload: Text,
    pub owner: Option<Text>,
    /// Its own labels, over its namespace's.
    pub labels: Labels,
    /// When the scheduler bound it to its node.
    pub bound: Option<Timestamp>,
    /// A description of its GPU allocation.
    pub allocated: Option<String>,
}

impl Detection {
    /// It is past its threshold if `span` is as long as the rule's `open_after`.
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

    pub(crate) fn with_past_threshold(self, past_threshold: bool) -> Detection {
        Detection { past_threshold, ..self }
    }

    /// Stays the same for as long as the same thing is wrong.
    pub(crate) fn key(&self) -> Text {
        let pod_uid = self.pod.as_ref().map(|pod| &pod.uid);
        let location =
            if self.rule.spec().spans_nodes { None } else { Some((&self.node, pod_uid)) };
        short_hash((self.rule, &self.cluster, location, &self.subject))
    }

    /// What a mute of this detection covers. Pods come and go, so it names their workload.
    ///
    /// This text is hashed into ids and stored mutes, so it must never be reworded.
    pub fn mute_scope(&self) -> String {
        let target = self.mute_target();
        match &self.cluster {
            None => target,
            Some(cluster) if target.is_empty() => cluster.to_string(),
            Some(cluster) => format!("{target} in {cluster}"),
        }
    }

    fn mute_target(&self) -> String {
        if self.rule.spec().spans_nodes {
            return self.subject.to_string();
        }
        match (&self.pod, &self.node) {
            (Some(pod), _) => format!("{}/{}", pod.namespace, pod.workload),
            (None, Some(node)) if self.subject.is_empty() => node.to_string(),
            (None, Some(node)) => format!("{} on {node}", self.subject),
            (None, None) => String::new(),
        }
    }

    /// The id of a finding that this opens: the pattern that mutes name, a dash, and its own hash.
    pub(super) fn finding_id(&self) -> Text {
        let mute_pattern = short_hash((self.rule, self.mute_scope()));
        let occurrence = short_hash((self.key(), self.span.start));
        format!("{mute_pattern}-{occurrence}").into()
    }

    /// Merges the detections of each cluster and subject into one. The earliest is its example.
    ///
    /// `summarize` gets that example and the number of detections.
    pub(crate) fn merge_by_subject(
        mut detections: Vec<Detection>,
        summarize: impl Fn(&Detection, usize) -> String,
    ) -> Vec<Detection> {
        detections.sort_by(|a, b| {
            (&a.cluster, &a.subject, a.span).cmp(&(&b.cluster, &b.subject, b.span))
        });
        let mut merged = Vec::new();
        for group in detections.chunk_by(|a, b| a.cluster == b.cluster && a.subject == b.subject) {
            let example = &group[0];
            merged.push(Detection {
                summary: summarize(example, group.len()),
                gpus: group.iter().map(|detection| detection.gpus).sum(),
                stakes: group.iter().flat_map(|detection| detection.stakes.clone()).collect(),
                past_threshold: group.iter().any(|detection| detection.past_threshold),
                ..example.clone()
            });
        }
        merged
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored mutes and acknowledgements name findings by these hashes.
    #[test]
    fn an_id_is_fixed_and_does_not_depend_on_the_summary() {
        for summary in ["One wording.", "Another."] {
            let detection = Detection {
                cluster: Some("prod".into()),
                node: Some("n1".into()),
                subject: "xmrig".into(),
                ..Detection::new(Rule::HostUse, Span::new(1000, 2000), summary.into())
            };
            assert_eq!(detection.mute_scope(), "xmrig on n1 in prod");
            assert_eq!(detection.finding_id(), "03882d3b40e2-1cd6385ac585");
        }
    }
}

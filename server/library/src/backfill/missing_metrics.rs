//! Notes on what Prometheus did not have, and how to export it from now on.

use std::collections::BTreeSet;

use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::ClusterObject;
use slicebook_model::text::Text;

const EXAMPLE_KEYS_MAX: usize = 5;

/// What a backfill has seen of the metrics that are often missing.
#[derive(Default)]
pub struct MissingMetrics {
    has_pod_labels: bool,
    has_namespace_labels: bool,
    has_instance_types: bool,
    has_nvidia_nodes: bool,
    has_nvidia_labels: bool,
    lacks_gpu_fractions: bool,
    /// Label keys of GPU pods that still have kube-state-metrics' underscores.
    flat_keys: BTreeSet<Text>,
    pub(super) has_dcgm_series: bool,
    pub(super) has_dcgm_series_without_node: bool,
    pub(super) has_inference_series_without_pod: bool,
}

impl MissingMetrics {
    pub(super) fn observe(&mut self, object: &ClusterObject) {
        match object {
            ClusterObject::Pod(pod) => {
                self.has_pod_labels |= !pod.meta.labels.is_empty();
                self.lacks_gpu_fractions |= pod.reserves_for_unknown_pods;
                if pod.wants_accelerator() {
                    let flat_keys = pod.meta.labels.keys().filter(|key| key.contains('_'));
                    self.flat_keys.extend(flat_keys.cloned());
                }
            }
            ClusterObject::Namespace(meta) => self.has_namespace_labels |= !meta.labels.is_empty(),
            ClusterObject::Node(node) => {
                let labels = &node.meta.labels;
                self.has_instance_types |= labels.keys().any(|key| key.ends_with("/instance-type"));
                self.has_nvidia_labels |= labels.keys().any(|key| key.starts_with(nvidia::PREFIX));
                self.has_nvidia_nodes |=
                    node.advertised_resources().any(|name| nvidia::is_device_resource(name));
            }
            _ => {}
        }
    }

    /// One note for each thing that was missing, with its remedy.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let missing_labels = self.missing_labels();
        if !missing_labels.is_empty() {
            notes.push(format!(
                "Prometheus lacks {}. To export labels from now on, run kube-state-metrics with \
                 --metric-labels-allowlist=nodes=[*],pods=[*],namespaces=[*]",
                missing_labels.join("; ")
            ));
        }
        if !self.has_dcgm_series {
            notes.push(
                "Prometheus has no dcgm-exporter series for these nodes, so the use of their GPUs \
                 is unknown."
                    .into(),
            );
        }
        if self.has_dcgm_series_without_node {
            notes.push(
                "Some dcgm-exporter series name no node that kube-state-metrics knows, and were \
                 left out. Give them a `node` label when scraping."
                    .into(),
            );
        }
        if self.has_inference_series_without_pod {
            notes.push(
                "Some inference servers' series name no pod, and were left out. Give them \
                 `namespace` and `pod` labels when scraping."
                    .into(),
            );
        }
        if self.lacks_gpu_fractions {
            notes.push(
                "Prometheus lacks the pods' gpu-fraction annotations, so GPUs that Run:ai or KAI \
                 shared are charged to their reservation pods. Run kube-state-metrics with \
                 --metric-annotations-allowlist=\
                 pods=[gpu-fraction,gpu-memory,gpu-fraction-num-devices]"
                    .into(),
            );
        }
        if !self.flat_keys.is_empty() {
            let examples: Vec<&str> =
                self.flat_keys.iter().take(EXAMPLE_KEYS_MAX).map(Text::as_str).collect();
            notes.push(format!(
                "Prometheus spells label keys with underscores, as in {}. If Kubernetes spells one \
                 otherwise, take this import back with `slicebook imports --remove`, and repeat it \
                 with --label KEY.",
                examples.join(", ")
            ));
        }
        notes
    }

    fn missing_labels(&self) -> Vec<&'static str> {
        let mut missing = Vec::new();
        if !self.has_pod_labels {
            missing.push("pod labels, so costs cannot be grouped by them");
        }
        if !self.has_namespace_labels {
            missing.push("namespace labels");
        }
        if !self.has_instance_types {
            missing.push(
                "the nodes' instance types, so list prices apply only to nodes that another source \
                 has seen",
            );
        }
        if self.has_nvidia_nodes && !self.has_nvidia_labels {
            missing.push(if self.has_dcgm_series {
                "the nodes' nvidia.com labels, so GPUs and MIG profiles come from dcgm-exporter"
            } else {
                "the nodes' nvidia.com labels, so GPUs come from the instance type where that is \
                 known, and otherwise each device counts as a physical GPU"
            });
        }
        missing
    }
}

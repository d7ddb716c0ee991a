//! What Prometheus did not have, and how to export it from now on.

use std::collections::BTreeSet;

use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::ClusterObject;
use slicebook_model::text::Text;

const EXPORT_LABELS: &str = "--metric-labels-allowlist=nodes=[*],pods=[*],namespaces=[*]";

#[derive(Default)]
pub struct MissingMetrics {
    has_pod_labels: bool,
    has_namespace_labels: bool,
    has_instance_types: bool,
    has_nvidia: bool,
    has_gpu_labels: bool,
    lacks_fractions: bool,
    flat_keys: BTreeSet<Text>,
    pub has_devices: bool,
    pub has_stray_devices: bool,
    pub has_stray_servers: bool,
}

impl MissingMetrics {
    pub fn see(&mut self, object: &ClusterObject) {
        match object {
            ClusterObject::Pod(pod) => {
                self.has_pod_labels |= !pod.meta.labels.is_empty();
                self.lacks_fractions |= pod.reserves_for_unknown_pods;
                let flat = pod
                    .meta
                    .labels
                    .keys()
                    .filter(|key| key.contains('_') && pod.wants_accelerator());
                self.flat_keys.extend(flat.cloned());
            }
            ClusterObject::Namespace(meta) => self.has_namespace_labels |= !meta.labels.is_empty(),
            ClusterObject::Node(node) => {
                self.has_instance_types |=
                    node.meta.labels.keys().any(|key| key.ends_with("/instance-type"));
                self.has_gpu_labels |=
                    node.meta.labels.keys().any(|key| key.starts_with(nvidia::PREFIX));
                self.has_nvidia |=
                    node.advertised_resources().any(|name| nvidia::is_device_resource(name));
            }
            _ => {}
        }
    }

    pub fn notes(&self) -> Vec<String> {
        let counted_from = if self.has_devices {
            "cards and MIG profiles come from dcgm-exporter"
        } else {
            "cards come from the instance type where that is known, and otherwise each device counts as a card"
        };
        let labels = [
            (self.has_pod_labels, "pod labels, so costs cannot be grouped by them".into()),
            (self.has_namespace_labels, "namespace labels".into()),
            (
                self.has_instance_types,
                "the nodes' instance types, so list prices apply only to nodes that another source has seen".into(),
            ),
            (self.has_gpu_labels || !self.has_nvidia, format!("the nodes' nvidia.com labels, so {counted_from}")),
        ];
        let lacking: Vec<String> =
            labels.into_iter().filter(|(has, _)| !has).map(|(_, what)| what).collect();
        let flat: Vec<&str> = self.flat_keys.iter().take(5).map(Text::as_str).collect();
        let notes = [
            (!lacking.is_empty(), format!("Prometheus lacks {}. To export labels from now on, run kube-state-metrics with {EXPORT_LABELS}", lacking.join("; "))),
            (!self.has_devices, "Prometheus has no dcgm-exporter series for these nodes, so the use of their GPUs is unknown.".into()),
            (self.has_stray_devices, "Some dcgm-exporter series name no node that kube-state-metrics knows, and were left out. Give them a `node` label when scraping.".into()),
            (self.has_stray_servers, "Some inference servers' series name no pod, and were left out. Give them `namespace` and `pod` labels when scraping.".into()),
            (self.lacks_fractions, "Prometheus lacks the pods' gpu-fraction annotations, so cards that Run:ai or KAI shared are charged to their reservation pods. Run kube-state-metrics with --metric-annotations-allowlist=pods=[gpu-fraction,gpu-memory,gpu-fraction-num-devices]".into()),
            (!flat.is_empty(), format!("Prometheus spells label keys with underscores, as in {}. If Kubernetes spells one otherwise, take this import back with `slicebook imports --remove`, and repeat it with --label KEY.", flat.join(", "))),
        ];
        notes.into_iter().filter(|(applies, _)| *applies).map(|(_, note)| note).collect()
    }
}

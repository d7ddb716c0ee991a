//! Nodes and namespaces from kube-state-metrics.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use slicebook_accounting::cost_model::meaningful_keys;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{ClusterObject, Labels, Node, ObjectMeta, Observation, Taint};
use slicebook_model::time::Span;
use slicebook_model::usage::exposition::METRIC_NAME_LABEL;

use super::series::{PrometheusSeries, grouped, scrapes};
use super::{Chunk, RESOURCES, as_time};

const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
/// Labels that Prometheus's own discovery may copy onto the kubelet's series.
const OF_TARGETS: &str = r#"node_kubernetes_io_instance_type!="""#;

/// Two clusters' nodes and pods would be mixed up by their names.
pub fn refuse_several_clusters(infos: &[PrometheusSeries]) -> Result<()> {
    for key in ["cluster", "cluster_name", "k8s_cluster_name"] {
        let clusters: Vec<&str> = grouped(infos, |info| info.label(key))
            .into_keys()
            .filter(|name| !name.is_empty())
            .collect();
        ensure!(
            clusters.len() <= 1,
            "Prometheus holds several clusters ({}). Import one at a time, as with --selector '{key}=\"{1}\"' --cluster {1}",
            clusters.join(", "),
            clusters[0]
        );
    }
    Ok(())
}

fn taint(series: &PrometheusSeries) -> Taint {
    let [key, value, effect] = ["key", "value", "effect"].map(|name| series.label(name).into());
    Taint { key, value, effect }
}

impl Chunk<'_> {
    pub fn nodes(&self, infos: &[PrometheusSeries]) -> Result<Vec<Observation>> {
        let mut details = Vec::new();
        for (name, matchers) in [
            ("kube_node_created", ""),
            ("kube_node_labels", ""),
            ("kube_node_annotations", ""),
            ("kube_node_spec_unschedulable", ""),
            ("kube_node_spec_taint", r#"effect!="PreferNoSchedule""#),
            ("kube_node_status_capacity", RESOURCES),
            ("kube_node_status_allocatable", RESOURCES),
            ("kube_node_status_condition", r#"condition="Ready",status="true""#),
        ] {
            details.extend(self.samples(name, matchers)?);
        }
        let details = grouped(&details, |series| series.label("node"));
        let discovered = self.discovered_labels()?;
        let mut sightings = Vec::new();
        for (name, infos) in grouped(infos, |info| info.label("node")) {
            let own = details.get(name).map_or(&[][..], Vec::as_slice);
            let all: Vec<&PrometheusSeries> = infos.iter().chain(own).copied().collect();
            for (during, state) in self.interval.states(&scrapes(infos), &all) {
                let mut node = self.node(name, &state);
                if !node.meta.labels.contains_key(INSTANCE_TYPE) {
                    node.meta.labels.extend(discovered.get(name).cloned().unwrap_or_default());
                }
                sightings.push(Observation { during, object: ClusterObject::Node(node) });
            }
        }
        Ok(sightings)
    }

    fn node(&self, name: &str, state: &[(&PrometheusSeries, f64)]) -> Node {
        let of = |metric: &'static str| {
            state
                .iter()
                .copied()
                .filter(move |(series, _)| series.label(METRIC_NAME_LABEL) == metric)
        };
        let value = |metric| of(metric).next().map(|(_, value)| value);
        let series = |metric| of(metric).map(|(series, _)| series);
        Node {
            meta: ObjectMeta {
                name: name.into(),
                created: value("kube_node_created").and_then(as_time),
                labels: self.names.labels(series("kube_node_labels")),
                annotations: self.names.annotations(series("kube_node_annotations")),
                ..ObjectMeta::default()
            },
            provider_id: series("kube_node_info")
                .map(|info| info.label("provider_id"))
                .find(|id| !id.is_empty())
                .map(Into::into),
            cordoned: value("kube_node_spec_unschedulable") == Some(1.0),
            unready_since: (value("kube_node_status_condition") == Some(0.0)).then_some(0),
            capacity: self.names.resources(of("kube_node_status_capacity")),
            allocatable: self.names.resources(of("kube_node_status_allocatable")),
            taints: series("kube_node_spec_taint").map(taint).collect(),
            ..Node::default()
        }
    }

    /// Only those that say what machine a node is, since these series do not tell when the others changed.
    fn discovered_labels(&self) -> Result<BTreeMap<String, Labels>> {
        let is_fixed = |key: &str| {
            meaningful_keys().any(|known| known == key) && !key.starts_with(nvidia::PREFIX)
        };
        let mut by_node = BTreeMap::new();
        for target in self.peaks("up", OF_TARGETS)? {
            let labels =
                target.labels.iter().map(|(key, value)| (self.names.key(key), value.clone()));
            let labels: Labels = labels.filter(|(key, _)| is_fixed(key)).collect();
            by_node.extend(
                ["instance", "node", "kubernetes_io_hostname"]
                    .map(|key| (target.label(key).into(), labels.clone())),
            );
        }
        Ok(by_node)
    }

    pub fn namespaces(&self) -> Result<Vec<Observation>> {
        let all = self.samples("kube_namespace_labels", "")?;
        let of_namespace = |(name, own): (&str, Vec<&PrometheusSeries>)| {
            let sighting = |(during, state): (Span, Vec<(&PrometheusSeries, f64)>)| {
                let labels = self.names.labels(state.into_iter().map(|(series, _)| series));
                Observation {
                    during,
                    object: ClusterObject::Namespace(ObjectMeta {
                        name: name.into(),
                        labels,
                        ..ObjectMeta::default()
                    }),
                }
            };
            self.interval
                .states(&scrapes(own.iter().copied()), &own)
                .into_iter()
                .map(sighting)
                .collect::<Vec<_>>()
        };
        Ok(grouped(&all, |series| series.label("namespace"))
            .into_iter()
            .flat_map(of_namespace)
            .collect())
    }
}

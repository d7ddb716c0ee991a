//! Nodes and namespaces, from kube-state-metrics.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use slicebook_accounting::cost_model::meaningful_keys;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{ClusterObject, Labels, Node, ObjectMeta, Observation, Taint};

use super::chunk::{Chunk, KEPT_RESOURCES};
use super::scrape_interval::SeriesState;
use super::series::{PrometheusSeries, as_timestamp, group_by, scrape_times};

const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
/// Matches the scrape targets onto which Prometheus's service discovery has copied node labels.
const TARGETS_WITH_NODE_LABELS: &str = r#"node_kubernetes_io_instance_type!="""#;

/// Two clusters' nodes and pods would be mixed up by their names.
pub fn refuse_several_clusters(node_infos: &[PrometheusSeries]) -> Result<()> {
    for key in ["cluster", "cluster_name", "k8s_cluster_name"] {
        let clusters: Vec<&str> = group_by(node_infos, |info| info.label(key))
            .into_keys()
            .filter(|name| !name.is_empty())
            .collect();
        if let [first, _, ..] = clusters[..] {
            bail!(
                "Prometheus holds several clusters ({}). Import one at a time, as with \
                 --selector '{key}=\"{first}\"' --cluster {first}",
                clusters.join(", ")
            );
        }
    }
    Ok(())
}

impl Chunk<'_> {
    /// An observation for each period in which a node did not change.
    pub fn nodes(&self, node_infos: &[PrometheusSeries]) -> Result<Vec<Observation>> {
        let mut details = Vec::new();
        for (metric, matchers) in [
            ("kube_node_created", ""),
            ("kube_node_labels", ""),
            ("kube_node_annotations", ""),
            ("kube_node_spec_unschedulable", ""),
            ("kube_node_spec_taint", r#"effect!="PreferNoSchedule""#),
            ("kube_node_status_capacity", KEPT_RESOURCES),
            ("kube_node_status_allocatable", KEPT_RESOURCES),
            ("kube_node_status_condition", r#"condition="Ready",status="true""#),
        ] {
            details.extend(self.samples(metric, matchers)?);
        }
        let details_by_node = group_by(&details, |series| series.label("node"));
        let discovered_labels = self.discovered_labels()?;
        let mut observations = Vec::new();
        for (name, mut series) in group_by(node_infos, |info| info.label("node")) {
            let times = scrape_times(series.iter().copied());
            if let Some(details) = details_by_node.get(name) {
                series.extend(details);
            }
            for state in self.interval.states(&times, &series) {
                let mut node = self.node(name, &state);
                if !node.meta.labels.contains_key(INSTANCE_TYPE_LABEL)
                    && let Some(labels) = discovered_labels.get(name)
                {
                    node.meta.labels.extend(labels.clone());
                }
                observations
                    .push(Observation { during: state.span, object: ClusterObject::Node(node) });
            }
        }
        Ok(observations)
    }

    fn node(&self, name: &str, state: &SeriesState) -> Node {
        let is_unready = state.first_value("kube_node_status_condition") == Some(0.0);
        Node {
            meta: ObjectMeta {
                name: name.into(),
                created: state.first_value("kube_node_created").and_then(as_timestamp),
                labels: self.names.labels(state.series_of("kube_node_labels")),
                annotations: self.names.annotations(state.series_of("kube_node_annotations")),
                ..ObjectMeta::default()
            },
            provider_id: state
                .series_of("kube_node_info")
                .map(|info| info.label("provider_id"))
                .find(|id| !id.is_empty())
                .map(Into::into),
            cordoned: state.first_value("kube_node_spec_unschedulable") == Some(1.0),
            unready_since: is_unready.then_some(0),
            capacity: self.names.resources(state.values_of("kube_node_status_capacity")),
            allocatable: self.names.resources(state.values_of("kube_node_status_allocatable")),
            taints: state.series_of("kube_node_spec_taint").map(taint).collect(),
            ..Node::default()
        }
    }

    /// Node labels from Prometheus's own service discovery, by every name of the node.
    fn discovered_labels(&self) -> Result<BTreeMap<String, Labels>> {
        let mut by_node = BTreeMap::new();
        for target in self.peaks("up", TARGETS_WITH_NODE_LABELS)? {
            let labels: Labels = target
                .labels
                .iter()
                .map(|(key, value)| (self.names.key(key), value.clone()))
                .filter(|(key, _)| describes_machine(key))
                .collect();
            for key in ["instance", "node", "kubernetes_io_hostname"] {
                by_node.insert(target.label(key).into(), labels.clone());
            }
        }
        Ok(by_node)
    }

    /// An observation for each period in which a namespace's labels did not change.
    pub fn namespaces(&self) -> Result<Vec<Observation>> {
        let label_series = self.samples("kube_namespace_labels", "")?;
        let mut observations = Vec::new();
        for (name, series) in group_by(&label_series, |series| series.label("namespace")) {
            let times = scrape_times(series.iter().copied());
            for state in self.interval.states(&times, &series) {
                let meta = ObjectMeta {
                    name: name.into(),
                    labels: self.names.labels(state.series()),
                    ..ObjectMeta::default()
                };
                observations.push(Observation {
                    during: state.span,
                    object: ClusterObject::Namespace(meta),
                });
            }
        }
        Ok(observations)
    }
}

/// Only such labels are taken from service discovery, which does not say when the others changed.
fn describes_machine(key: &str) -> bool {
    meaningful_keys().any(|known| known == key) && !key.starts_with(nvidia::PREFIX)
}

fn taint(series: &PrometheusSeries) -> Taint {
    Taint {
        key: series.label("key").into(),
        value: series.label("value").into(),
        effect: series.label("effect").into(),
    }
}

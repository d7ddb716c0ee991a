//! Pods, from kube-state-metrics. Only their presence and their labels are read sample by sample.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use slicebook_model::cluster::{
    ClusterObject, InitContainer, ObjectMeta, Observation, OwnerReference, Pod,
    RESERVATION_NAMESPACES, ResourceRequests, Resources,
};

use super::chunk::{Chunk, KEPT_RESOURCES};
use super::names::thousandths;
use super::series::{PrometheusSeries, SeriesByPod, group_by, scrape_times};

/// The series that do not change in a pod's life, and so are read as one value each.
struct PodDetails {
    created: SeriesByPod,
    scheduled: SeriesByPod,
    started: SeriesByPod,
    schedulers: SeriesByPod,
    other_owners: SeriesByPod,
    requests: SeriesByPod,
    init_requests: SeriesByPod,
    sidecars: SeriesByPod,
    cpu_overhead: SeriesByPod,
    memory_overhead: SeriesByPod,
    claims: SeriesByPod,
    annotations: SeriesByPod,
}

impl Chunk<'_> {
    /// An observation for each period in which a pod's labels did not change.
    pub fn pods(&self, pod_infos: &[PrometheusSeries]) -> Result<Vec<Observation>> {
        let details = self.pod_details()?;
        let replica_set_owners =
            self.peaks("kube_replicaset_owner", r#"owner_is_controller="true""#)?;
        let infos_by_uid = group_by(pod_infos, |info| info.label("uid"));
        ensure!(
            !infos_by_uid.contains_key("") && details.requests.get("").is_empty(),
            "the pod series have no `uid` label, so pods of one name cannot be told apart. \
             Backfill needs kube-state-metrics 2.1 or later, with that label kept"
        );
        ensure!(
            !details.requests.is_empty(),
            "Prometheus has pods but no kube_pod_container_resource_requests, so every GPU would \
             seem free. Keep that metric when scraping"
        );
        let owners_by_replica_set = group_by(&replica_set_owners, |owner| {
            (owner.label("namespace"), owner.label("replicaset"))
        });
        let labels = SeriesByPod::new(self.samples("kube_pod_labels", "")?);
        let terminations = self.terminations(&details.requests)?;
        let has_gpu_fractions = details
            .annotations
            .iter()
            .any(|(_, series)| !self.names.annotations(series).is_empty());

        let mut observations = Vec::new();
        for (uid, infos) in infos_by_uid {
            let mut pod = self.pod(uid, &infos, &details);
            pod.reserves_for_unknown_pods =
                !has_gpu_fractions && RESERVATION_NAMESPACES.contains(&pod.meta.namespace.as_str());
            if let Some(controller) = &mut pod.controller
                && controller.kind == "ReplicaSet"
                && let Some(owners) = owners_by_replica_set
                    .get(&(infos[0].label("namespace"), &controller.name.clone()))
            {
                *controller = owner_reference(owners[0], "owner");
            }
            let mut times = scrape_times(infos);
            terminations.apply(&mut pod, &mut times);
            let label_series: Vec<&PrometheusSeries> = labels.get(uid).iter().collect();
            for state in self.interval.states(&times, &label_series) {
                let mut pod = pod.clone();
                pod.meta.labels = self.names.labels(state.series());
                let object = if !pod.node.is_empty() {
                    ClusterObject::Pod(pod)
                } else if pod.wants_accelerator() {
                    ClusterObject::Waiting(pod)
                } else {
                    continue;
                };
                observations.push(Observation { during: state.span, object });
            }
        }
        Ok(observations)
    }

    fn pod_details(&self) -> Result<PodDetails> {
        Ok(PodDetails {
            created: self.peaks_by_pod("kube_pod_created", "")?,
            scheduled: self.peaks_by_pod("kube_pod_status_scheduled_time", "")?,
            started: self.peaks_by_pod("kube_pod_start_time", "")?,
            schedulers: self.peaks_by_pod("kube_pod_scheduler", "")?,
            other_owners: self.peaks_by_pod("kube_pod_owner", r#"owner_is_controller="false""#)?,
            requests: self.peaks_by_pod("kube_pod_container_resource_requests", KEPT_RESOURCES)?,
            init_requests: self
                .peaks_by_pod("kube_pod_init_container_resource_requests", KEPT_RESOURCES)?,
            sidecars: self
                .peaks_by_pod("kube_pod_init_container_info", r#"restart_policy="Always""#)?,
            cpu_overhead: self.peaks_by_pod("kube_pod_overhead_cpu_cores", "")?,
            memory_overhead: self.peaks_by_pod("kube_pod_overhead_memory_bytes", "")?,
            claims: self.peaks_by_pod("kube_pod_resourceclaim_info", "")?,
            annotations: self.peaks_by_pod("kube_pod_annotations", "")?,
        })
    }

    /// Without its labels and its end.
    fn pod(&self, uid: &str, infos: &[&PrometheusSeries], details: &PodDetails) -> Pod {
        // A new series begins whenever the node or an address is set.
        let latest_info = infos
            .iter()
            .max_by_key(|info| (!info.label("node").is_empty(), info.times().last()))
            .unwrap_or(&infos[0]);
        let first_seen_bound = infos
            .iter()
            .filter(|info| !info.label("node").is_empty())
            .filter_map(|info| info.times().next())
            .min();
        let controller = owner_reference(latest_info, "created_by");
        let has_controller = !matches!(controller.kind.as_str(), "" | "<none>");
        let claims: BTreeSet<_> =
            details.claims.get(uid).iter().map(|claim| claim.label("claim_name").into()).collect();
        Pod {
            meta: ObjectMeta {
                name: latest_info.label("pod").into(),
                namespace: latest_info.label("namespace").into(),
                uid: uid.into(),
                created: details.created.timestamp(uid),
                annotations: self.names.annotations(details.annotations.get(uid)),
                ..ObjectMeta::default()
            },
            node: latest_info.label("node").into(),
            controller: has_controller.then_some(controller),
            other_owners: details
                .other_owners
                .get(uid)
                .iter()
                .map(|owner| owner_reference(owner, "owner"))
                .collect(),
            scheduler: details.schedulers.label(uid, "name").into(),
            priority_class: latest_info.label("priority_class").into(),
            scheduled: details
                .scheduled
                .timestamp(uid)
                .or(details.started.timestamp(uid))
                .or(first_seen_bound),
            requests: self.pod_requests(uid, details),
            claims: claims.into_iter().collect(),
            ..Pod::default()
        }
    }

    fn pod_requests(&self, uid: &str, details: &PodDetails) -> ResourceRequests {
        let containers = self
            .requests_by_container(details.requests.get(uid))
            .map(|(_, resources)| resources)
            .collect();
        let sidecars: BTreeSet<&str> =
            details.sidecars.get(uid).iter().map(|series| series.label("container")).collect();
        let mut init_containers: Vec<InitContainer> = self
            .requests_by_container(details.init_requests.get(uid))
            .map(|(name, resources)| InitContainer { sidecar: sidecars.contains(name), resources })
            .collect();
        // Their order is not exported. Sidecars usually come last.
        init_containers.sort_by_key(|container| container.sidecar);
        let mut overhead = Resources::new();
        for (resource, series) in
            [("cpu", &details.cpu_overhead), ("memory", &details.memory_overhead)]
        {
            if let Some(series) = series.get(uid).first() {
                overhead.insert(resource.into(), thousandths(series.last_value()));
            }
        }
        ResourceRequests { containers, init_containers, overhead, pod_level: Resources::new() }
    }

    /// In order of the containers' names.
    fn requests_by_container<'a>(
        &self,
        requests: &'a [PrometheusSeries],
    ) -> impl Iterator<Item = (&'a str, Resources)> {
        group_by(requests, |series| series.label("container")).into_iter().map(
            |(container, series)| {
                let values = series.into_iter().map(|series| (series, series.last_value()));
                (container, self.names.resources(values))
            },
        )
    }
}

/// From the labels `PREFIX_kind` and `PREFIX_name`.
fn owner_reference(series: &PrometheusSeries, prefix: &str) -> OwnerReference {
    OwnerReference {
        kind: series.label(&format!("{prefix}_kind")).into(),
        name: series.label(&format!("{prefix}_name")).into(),
        ..OwnerReference::default()
    }
}

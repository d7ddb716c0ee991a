//! Pods from kube-state-metrics. Only their presence and labels are read sample by sample.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use slicebook_model::cluster::{
    ClusterObject, InitContainer, ObjectMeta, Observation, OwnerReference, Pod,
    RESERVATION_NAMESPACES, ResourceRequests, Resources,
};

use super::series::{PrometheusSeries, SeriesByPod, grouped, scrapes};
use super::{Chunk, RESOURCES};

struct Details {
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
    replica_sets: Vec<PrometheusSeries>,
}

/// From the labels `PREFIX_kind` and `PREFIX_name`.
fn owner_reference(series: &PrometheusSeries, prefix: &str) -> OwnerReference {
    let [kind, name] =
        ["kind", "name"].map(|part| series.label(&format!("{prefix}_{part}")).into());
    OwnerReference { kind, name, ..OwnerReference::default() }
}

impl Chunk<'_> {
    pub fn pods(&self, infos: &[PrometheusSeries]) -> Result<Vec<Observation>> {
        let fixed = |name, matchers| self.peaks(name, matchers).map(SeriesByPod::new);
        let details = Details {
            created: fixed("kube_pod_created", "")?,
            scheduled: fixed("kube_pod_status_scheduled_time", "")?,
            started: fixed("kube_pod_start_time", "")?,
            schedulers: fixed("kube_pod_scheduler", "")?,
            other_owners: fixed("kube_pod_owner", r#"owner_is_controller="false""#)?,
            requests: fixed("kube_pod_container_resource_requests", RESOURCES)?,
            init_requests: fixed("kube_pod_init_container_resource_requests", RESOURCES)?,
            sidecars: fixed("kube_pod_init_container_info", r#"restart_policy="Always""#)?,
            cpu_overhead: fixed("kube_pod_overhead_cpu_cores", "")?,
            memory_overhead: fixed("kube_pod_overhead_memory_bytes", "")?,
            claims: fixed("kube_pod_resourceclaim_info", "")?,
            annotations: fixed("kube_pod_annotations", "")?,
            replica_sets: self.peaks("kube_replicaset_owner", r#"owner_is_controller="true""#)?,
        };
        let by_uid = grouped(infos, |info| info.label("uid"));
        ensure!(
            !by_uid.contains_key("") && !details.requests.0.contains_key(""),
            "the pod series have no `uid` label, so pods of one name cannot be told apart. Backfill needs kube-state-metrics 2.1 or later, with that label kept"
        );
        ensure!(
            !details.requests.0.is_empty(),
            "Prometheus has pods but no kube_pod_container_resource_requests, so every GPU would seem free. Keep that metric when scraping"
        );
        let owners = grouped(&details.replica_sets, |owner| {
            (owner.label("namespace"), owner.label("replicaset"))
        });
        let labels = SeriesByPod::new(self.samples("kube_pod_labels", "")?);
        let ends = self.ends(&details.requests)?;
        let has_fractions =
            details.annotations.0.values().any(|own| !self.names.annotations(own).is_empty());
        let mut sightings = Vec::new();
        for (uid, infos) in by_uid {
            let mut pod = self.pod(uid, &infos, &details);
            pod.reserves_for_unknown_pods =
                !has_fractions && RESERVATION_NAMESPACES.contains(&pod.meta.namespace.as_str());
            if let Some(controller) =
                pod.controller.as_mut().filter(|controller| controller.kind == "ReplicaSet")
                && let Some(owner) =
                    owners.get(&(infos[0].label("namespace"), &controller.name.clone()))
            {
                *controller = owner_reference(owner[0], "owner");
            }
            let mut times = scrapes(infos);
            ends.apply(&mut pod, &mut times);
            for (during, state) in
                self.interval.states(&times, &labels.of(uid).iter().collect::<Vec<_>>())
            {
                let labels = self.names.labels(state.into_iter().map(|(series, _)| series));
                let pod = Pod { meta: ObjectMeta { labels, ..pod.meta.clone() }, ..pod.clone() };
                let object = if pod.node.is_empty() {
                    pod.wants_accelerator().then_some(ClusterObject::Waiting(pod))
                } else {
                    Some(ClusterObject::Pod(pod))
                };
                sightings.extend(object.map(|object| Observation { during, object }));
            }
        }
        Ok(sightings)
    }

    fn pod(&self, uid: &str, infos: &[&PrometheusSeries], details: &Details) -> Pod {
        // A new series begins whenever the node or an address is set.
        let info = infos
            .iter()
            .max_by_key(|info| (!info.label("node").is_empty(), info.times().last()))
            .unwrap_or(&infos[0]);
        let first_bound = infos
            .iter()
            .filter(|info| !info.label("node").is_empty())
            .filter_map(|info| info.times().next())
            .min();
        let containers = |all| {
            let resources = |own: Vec<&PrometheusSeries>| {
                self.names.resources(own.into_iter().map(|series| (series, series.value())))
            };
            grouped(all, |series| series.label("container"))
                .into_iter()
                .map(move |(name, own)| (name, resources(own)))
        };
        let sidecars: BTreeSet<&str> =
            details.sidecars.of(uid).iter().map(|series| series.label("container")).collect();
        let mut init_containers: Vec<InitContainer> = containers(details.init_requests.of(uid))
            .map(|(name, resources)| InitContainer { sidecar: sidecars.contains(name), resources })
            .collect();
        // Their order is not exported. Sidecars usually come last.
        init_containers.sort_by_key(|init| init.sidecar);
        let overhead = [("cpu", &details.cpu_overhead), ("memory", &details.memory_overhead)]
            .into_iter()
            .filter_map(|(name, all)| {
                Some((name.into(), (all.of(uid).first()?.value() * 1000.0).round() as u64))
            });
        let claims: BTreeSet<_> =
            details.claims.of(uid).iter().map(|claim| claim.label("claim_name").into()).collect();
        Pod {
            meta: ObjectMeta {
                name: info.label("pod").into(),
                namespace: info.label("namespace").into(),
                uid: uid.into(),
                created: details.created.time(uid),
                annotations: self.names.annotations(details.annotations.of(uid)),
                ..ObjectMeta::default()
            },
            node: info.label("node").into(),
            controller: Some(owner_reference(info, "created_by"))
                .filter(|controller| !["", "<none>"].contains(&controller.kind.as_str())),
            other_owners: details
                .other_owners
                .of(uid)
                .iter()
                .map(|owner| owner_reference(owner, "owner"))
                .collect(),
            scheduler: details.schedulers.label(uid, "name").into(),
            priority_class: info.label("priority_class").into(),
            scheduled: details.scheduled.time(uid).or(details.started.time(uid)).or(first_bound),
            requests: ResourceRequests {
                containers: containers(details.requests.of(uid))
                    .map(|(_, resources)| resources)
                    .collect(),
                init_containers,
                overhead: overhead.collect(),
                pod_level: Resources::new(),
            },
            claims: claims.into_iter().collect(),
            ..Pod::default()
        }
    }
}

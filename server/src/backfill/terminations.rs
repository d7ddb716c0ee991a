//! When and why pods ended, from kube-state-metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use slicebook_model::cluster::{ContainerExit, FinalPhase, Pod, PodTermination};
use slicebook_model::time::Timestamp;

use super::Chunk;
use super::series::{PrometheusSeries, SeriesByPod};

const ENDED: &str = r#"phase=~"Succeeded|Failed""#;
const UIDS_PER_QUERY: usize = 200;
/// The kubelet has lost the container's record, and with it the time of its end.
const UNKNOWN_STATUS: &str = "ContainerStatusUnknown";

pub struct PodTerminations {
    phases: SeriesByPod,
    completed: SeriesByPod,
    reasons: SeriesByPod,
    disruptions: SeriesByPod,
    exits: SeriesByPod,
    earlier_exits: SeriesByPod,
    restarts: SeriesByPod,
    /// When the pods whose containers do not tell their end, as evicted ones, were first seen to have ended.
    first_seen: BTreeMap<String, Timestamp>,
}

impl Chunk<'_> {
    /// `requests` names each pod's containers.
    pub fn ends(&self, requests: &SeriesByPod) -> Result<PodTerminations> {
        let peaks = |name, matchers| self.peaks(name, matchers).map(SeriesByPod::new);
        let mut ends = PodTerminations {
            phases: peaks("kube_pod_status_phase", ENDED)?,
            completed: peaks("kube_pod_completion_time", "")?,
            reasons: peaks("kube_pod_status_reason", "")?,
            disruptions: peaks("kube_pod_status_disruption_reason", "")?,
            exits: peaks("kube_pod_container_status_terminated_reason", "")?,
            earlier_exits: peaks("kube_pod_container_status_last_terminated_reason", "")?,
            restarts: peaks("kube_pod_container_status_restarts_total", "")?,
            first_seen: BTreeMap::new(),
        };
        let is_plain = |uid: &&str| {
            uid.chars()
                .all(|character| character.is_ascii_alphanumeric() || "-/".contains(character))
        };
        let ended = ends.phases.0.keys().map(String::as_str).filter(is_plain);
        let untimed: Vec<&str> =
            ended.filter(|uid| !ends.is_timed(uid, requests.of(uid))).collect();
        let mut first_seen = BTreeMap::new();
        for uids in untimed.chunks(UIDS_PER_QUERY) {
            let phases = self.samples(
                "kube_pod_status_phase",
                &format!(r#"{ENDED},uid=~"{}""#, uids.join("|")),
            )?;
            for (uid, own) in SeriesByPod::new(phases).0 {
                let samples = own.iter().flat_map(|series| &series.samples);
                let first =
                    samples.filter(|&&(_, value)| value == 1.0).map(|&(time, _)| time).min();
                first_seen.extend(first.map(|time| (uid, time)));
            }
        }
        ends.first_seen = first_seen;
        Ok(ends)
    }
}

impl PodTerminations {
    fn phase(&self, uid: &str) -> Option<FinalPhase> {
        self.phases.label(uid, "phase").parse().ok()
    }

    /// The completion time is the latest of those containers that have one, which may be only a helper.
    fn is_timed(&self, uid: &str, requests: &[PrometheusSeries]) -> bool {
        let exits = self.exits.of(uid);
        let has_exited = |request: &PrometheusSeries| {
            exits.iter().any(|exit| exit.label("container") == request.label("container"))
        };
        let is_known = exits.iter().all(|exit| exit.label("reason") != UNKNOWN_STATUS)
            && requests.iter().all(has_exited);
        self.completed.time(uid).is_some()
            && (is_known || exits.is_empty() || self.phase(uid) != Some(FinalPhase::Failed))
    }

    fn failures(&self, uid: &str) -> Vec<ContainerExit> {
        let last_exits = self.earlier_exits.of(uid).iter().chain(self.exits.of(uid));
        let reasons: BTreeMap<&str, &str> =
            last_exits.map(|exit| (exit.label("container"), exit.label("reason"))).collect();
        let failed = reasons.into_iter().filter(|&(_, reason)| reason != "Completed");
        failed
            .map(|(container, reason)| ContainerExit {
                container: container.into(),
                reason: reason.into(),
                code: None,
            })
            .collect()
    }

    /// Gives a pod its end. Of the `scrapes` that listed it, those after an end that has no time are dropped.
    pub fn apply(&self, pod: &mut Pod, scrapes: &mut Vec<Timestamp>) {
        let uid = pod.meta.uid.as_str();
        pod.disruption = self.disruptions.label(uid, "reason").into();
        pod.exits = self.failures(uid);
        pod.restarts =
            self.restarts.of(uid).iter().map(PrometheusSeries::value).sum::<f64>() as u32;
        let Some(phase) = self.phase(uid) else { return };
        let finish = PodTermination {
            phase: Some(phase),
            reason: self.reasons.label(uid, "reason").into(),
            ..PodTermination::default()
        };
        pod.finish = match self.first_seen.get(uid) {
            Some(&ended) => {
                scrapes.retain(|&time| time < ended);
                Some(PodTermination { observed: scrapes.last().copied(), ..finish })
            }
            None => self
                .completed
                .time(uid)
                .map(|time| PodTermination { containers: Some(time), ..finish }),
        };
    }
}

//! When and why pods ended, from kube-state-metrics.

use std::collections::BTreeMap;

use anyhow::Result;
use slicebook_model::cluster::{ContainerExit, FinalPhase, Pod, PodTermination};
use slicebook_model::time::Timestamp;

use super::chunk::Chunk;
use super::series::{PrometheusSeries, SeriesByPod};

const FINAL_PHASES: &str = r#"phase=~"Succeeded|Failed""#;
const UIDS_PER_QUERY: usize = 200;
/// The kubelet has lost the container's record, and with it the time of its end.
const UNKNOWN_STATUS: &str = "ContainerStatusUnknown";

/// The series about pods' ends in one chunk.
pub struct PodTerminations {
    final_phases: SeriesByPod,
    completion_times: SeriesByPod,
    reasons: SeriesByPod,
    disruptions: SeriesByPod,
    exits: SeriesByPod,
    earlier_exits: SeriesByPod,
    restarts: SeriesByPod,
    /// For pods with no reliable completion time, such as evicted ones: the first scrape that
    /// showed a final phase. By UID.
    first_seen_ended: BTreeMap<String, Timestamp>,
}

impl Chunk<'_> {
    /// `requests` is needed for the names of each pod's containers.
    pub fn terminations(&self, requests: &SeriesByPod) -> Result<PodTerminations> {
        let mut terminations = PodTerminations {
            final_phases: self.peaks_by_pod("kube_pod_status_phase", FINAL_PHASES)?,
            completion_times: self.peaks_by_pod("kube_pod_completion_time", "")?,
            reasons: self.peaks_by_pod("kube_pod_status_reason", "")?,
            disruptions: self.peaks_by_pod("kube_pod_status_disruption_reason", "")?,
            exits: self.peaks_by_pod("kube_pod_container_status_terminated_reason", "")?,
            earlier_exits: self
                .peaks_by_pod("kube_pod_container_status_last_terminated_reason", "")?,
            restarts: self.peaks_by_pod("kube_pod_container_status_restarts_total", "")?,
            first_seen_ended: BTreeMap::new(),
        };
        let untimed: Vec<&str> = terminations
            .final_phases
            .iter()
            .map(|(uid, _)| uid)
            .filter(|uid| is_safe_in_regex(uid))
            .filter(|uid| !terminations.has_reliable_time(uid, requests.get(uid)))
            .collect();
        terminations.first_seen_ended = self.first_seen_ended(&untimed)?;
        Ok(terminations)
    }

    fn first_seen_ended(&self, uids: &[&str]) -> Result<BTreeMap<String, Timestamp>> {
        let mut times = BTreeMap::new();
        for uids in uids.chunks(UIDS_PER_QUERY) {
            let matchers = format!(r#"{FINAL_PHASES},uid=~"{}""#, uids.join("|"));
            let phases = SeriesByPod::new(self.samples("kube_pod_status_phase", &matchers)?);
            for (uid, series) in phases.iter() {
                let first = series
                    .iter()
                    .flat_map(|series| &series.samples)
                    .filter(|&&(_, value)| value == 1.0)
                    .map(|&(time, _)| time)
                    .min();
                if let Some(first) = first {
                    times.insert(uid.to_owned(), first);
                }
            }
        }
        Ok(times)
    }
}

fn is_safe_in_regex(uid: &str) -> bool {
    uid.chars().all(|character| character.is_ascii_alphanumeric() || "-/".contains(character))
}

impl PodTerminations {
    fn final_phase(&self, uid: &str) -> Option<FinalPhase> {
        self.final_phases.label(uid, "phase").parse().ok()
    }

    /// The completion time is the latest among the containers that have one. In a failed pod that
    /// may be only a helper's.
    fn has_reliable_time(&self, uid: &str, requests: &[PrometheusSeries]) -> bool {
        if self.completion_times.timestamp(uid).is_none() {
            return false;
        }
        let exits = self.exits.get(uid);
        if exits.is_empty() || self.final_phase(uid) != Some(FinalPhase::Failed) {
            return true;
        }
        let all_have_exited = requests.iter().all(|request| {
            exits.iter().any(|exit| exit.label("container") == request.label("container"))
        });
        all_have_exited && exits.iter().all(|exit| exit.label("reason") != UNKNOWN_STATUS)
    }

    /// Each container's latest exit, unless that was a success.
    fn failed_exits(&self, uid: &str) -> Vec<ContainerExit> {
        let mut reasons = BTreeMap::new();
        for exit in self.earlier_exits.get(uid).iter().chain(self.exits.get(uid)) {
            reasons.insert(exit.label("container"), exit.label("reason"));
        }
        reasons
            .into_iter()
            .filter(|&(_, reason)| reason != "Completed")
            .map(|(container, reason)| ContainerExit {
                container: container.into(),
                reason: reason.into(),
                code: None,
            })
            .collect()
    }

    /// Gives a pod its end. If that has no reliable time, the pod ends at the last of its
    /// `scrapes` before a final phase, and the later ones are dropped.
    pub fn apply(&self, pod: &mut Pod, scrapes: &mut Vec<Timestamp>) {
        let uid = pod.meta.uid.as_str();
        pod.disruption = self.disruptions.label(uid, "reason").into();
        pod.exits = self.failed_exits(uid);
        pod.restarts =
            self.restarts.get(uid).iter().map(PrometheusSeries::last_value).sum::<f64>() as u32;
        let Some(phase) = self.final_phase(uid) else { return };
        let termination = PodTermination {
            phase: Some(phase),
            reason: self.reasons.label(uid, "reason").into(),
            ..PodTermination::default()
        };
        if let Some(&ended) = self.first_seen_ended.get(uid) {
            scrapes.retain(|&time| time < ended);
            pod.finish = Some(PodTermination { observed: scrapes.last().copied(), ..termination });
        } else if let Some(completed) = self.completion_times.timestamp(uid) {
            pod.finish = Some(PodTermination { containers: Some(completed), ..termination });
        }
    }
}

//! How long each workload's finished pods ran, which is kept apart since it looks far back.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use slicebook_model::cluster::{Facts, PodEnding};
use slicebook_model::time::{Seconds, Span, Timestamp};

use super::cache::CacheKey;
use super::cluster::add_segment;
use super::priced::{History, Part};
use super::store::SegmentError;

/// The pods that finished in one span, in order of workload.
pub(crate) struct FinishedRuns(Vec<FinishedRun>);

struct FinishedRun {
    /// A hash of the namespace and the workload's name.
    workload: u64,
    end: u32,
    seconds: i32,
}

fn workload_hash(namespace: &str, workload: &str) -> u64 {
    FixedState::default().hash_one((namespace, workload))
}

impl FinishedRuns {
    pub fn of(facts: &Facts, cluster: &str, span: Span) -> FinishedRuns {
        let mut runs = Vec::new();
        for pod in facts.pods.iter() {
            if let PodEnding::Finished(end) = pod.ending()
                && span.contains(end)
                && let Some(start) = pod.bound()
                && facts.cluster(pod.origin) == cluster
            {
                let workload = workload_hash(facts.text(pod.namespace), facts.text(pod.workload));
                runs.push((
                    pod.identity,
                    FinishedRun { workload, end: end as u32, seconds: (end - start) as i32 },
                ));
            }
        }
        runs.sort_unstable_by_key(|(identity, run)| (run.workload, *identity, run.end));
        runs.dedup_by_key(|(identity, _)| *identity);
        FinishedRuns(runs.into_iter().map(|(_, run)| run).collect())
    }

    /// How long the runs took that ended at `since` or later.
    pub fn durations(
        &self,
        namespace: &str,
        workload: &str,
        since: Timestamp,
    ) -> impl Iterator<Item = Seconds> + use<'_> {
        let wanted = workload_hash(namespace, workload);
        let from_first = &self.0[self.0.partition_point(|run| run.workload < wanted)..];
        let of_workload = from_first.iter().take_while(move |run| run.workload == wanted);
        of_workload
            .filter(move |run| Timestamp::from(run.end) >= since)
            .map(|run| run.seconds.into())
    }
}

impl History {
    /// Those of every segment of a cluster that ends after `since`, and of its head.
    pub fn finished_runs(
        &self,
        cluster: &str,
        since: Timestamp,
    ) -> Result<Vec<Arc<FinishedRuns>>, SegmentError> {
        let mut all_runs = Vec::new();
        for (name, part) in self.parts(Span::new(since, Span::ALWAYS.end)) {
            if name != cluster {
                continue;
            }
            all_runs.push(match part {
                Part::Head(head) => {
                    Arc::new(FinishedRuns::of(head.model.facts(), cluster, head.span))
                }
                Part::Sealed(segment) => {
                    self.cache.get_or_make(CacheKey::FinishedRuns(segment.source.id), || {
                        let mut facts = Facts::history();
                        add_segment(&mut facts, Some(segment.source.id), self.cache.store())?;
                        let runs = FinishedRuns::of(&facts, cluster, segment.source.span);
                        let bytes = size_of_val(&runs.0[..]);
                        Ok((runs, bytes))
                    })?
                }
            });
        }
        Ok(all_runs)
    }
}

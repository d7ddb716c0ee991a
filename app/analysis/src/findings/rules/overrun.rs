//! The rule `overrun`: a job has been running far longer than its workload's earlier runs took.

use foldhash::{HashMap, HashSet};
use slicebook_model::cluster::{CompactPod, Facts, PodEnding, Symbol};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp, format_duration};

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::RuleContext;
use crate::tracker::{Detection, Rule};

const EARLIER_RUNS_MIN: usize = 5;
const EARLIER_RUNS_WITHIN: Seconds = 30 * DAY;
/// No shorter run is an overrun.
const RUN_TIME_MIN: Seconds = HOUR;

/// How long a workload's finished runs took.
struct RunTimes {
    count: usize,
    median: Seconds,
    /// Not the longest, since one run in twenty may itself have hung.
    p95: Seconds,
}

impl RunTimes {
    /// `finished` can have pods of other clusters, and several copies of one pod.
    fn new(facts: &Facts, cluster: &Text, finished: &[&CompactPod]) -> Option<RunTimes> {
        let mut seen_pods = HashSet::default();
        let mut durations = Vec::new();
        for pod in finished {
            if facts.cluster(pod.origin) == cluster
                && seen_pods.insert(pod.identity)
                && let Some(start) = pod.bound()
                && let Some(end) = pod.ending().time()
            {
                durations.push(end - start);
            }
        }
        let count = durations.len();
        if count < EARLIER_RUNS_MIN {
            return None;
        }
        durations.sort_unstable();
        Some(RunTimes {
            count,
            median: durations[count / 2],
            p95: durations[count - 1 - count / 20],
        })
    }

    /// Three times the median, and a quarter more than the 95th percentile.
    fn overrun_threshold(&self) -> Seconds {
        (self.median * 3).max(self.p95 * 5 / 4)
    }
}

/// A namespace and a workload's name.
type Workload = (Symbol, Symbol);

fn workload_of(pod: &CompactPod) -> Workload {
    (pod.namespace, pod.workload)
}

pub fn overruns(context: &RuleContext) -> Vec<Detection> {
    let mut long_jobs = Vec::new();
    for node in context.live_nodes() {
        for pod in node.current_gpu_pods() {
            if !pod.demand.is_service && pod.span.seconds() >= RUN_TIME_MIN {
                long_jobs.push((node, pod));
            }
        }
    }
    if long_jobs.is_empty() {
        return Vec::new();
    }
    let facts = context.cost_model.facts();
    let since = context.last_observed.values().min().map_or(0, |end| end - EARLIER_RUNS_WITHIN);
    let finished =
        finished_pods(facts, long_jobs.iter().map(|(_, job)| workload_of(job.pod)), since);

    let mut run_times_cache = HashMap::default();
    let mut detections = Vec::new();
    for (node, job) in long_jobs {
        let workload = workload_of(job.pod);
        let run_times = run_times_cache
            .entry((node.cluster(), workload))
            .or_insert_with(|| RunTimes::new(facts, node.cluster(), &finished[&workload]));
        if let Some(run_times) = run_times
            && job.span.seconds() >= run_times.overrun_threshold()
        {
            detections.push(overrun(node, job, run_times));
        }
    }
    detections
}

/// For each of the workloads, its pods that have finished since a time.
fn finished_pods(
    facts: &Facts,
    workloads: impl Iterator<Item = Workload>,
    since: Timestamp,
) -> HashMap<Workload, Vec<&CompactPod>> {
    let mut finished: HashMap<_, _> = workloads.map(|workload| (workload, Vec::new())).collect();
    for pod in facts.pods.iter() {
        if let PodEnding::Finished(time) = pod.ending()
            && time >= since
            && let Some(pods) = finished.get_mut(&workload_of(pod))
        {
            pods.push(pod);
        }
    }
    finished
}

fn overrun(node: &NodeContext, job: &NodePod, usual: &RunTimes) -> Detection {
    let summary = format!(
        "{} has run for {}. Its workload's last {} usually took {}.",
        node.path_of(job),
        format_duration(job.span.seconds()),
        counted(usual.count, "run"),
        format_duration(usual.median)
    );
    let excess = Span::new(job.span.start + usual.median, job.span.end);
    node.pod_detection(Rule::Overrun, excess, job, summary)
}

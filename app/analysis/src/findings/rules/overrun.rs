//! The rule `overrun`: a job has been running far longer than its workload's earlier runs took.

use foldhash::HashMap;
use slicebook_model::text::counted;
use slicebook_model::time::{HOUR, Seconds, Span, format_duration};

use crate::findings::node_context::{NodeContext, NodePod};
use crate::findings::rule_context::RuleContext;
use crate::findings::windows::earliest_compared_run;
use crate::tracker::{Detection, Rule};

const EARLIER_RUNS_MIN: usize = 5;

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
    fn new(mut durations: Vec<Seconds>) -> Option<RunTimes> {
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

pub fn overruns(context: &RuleContext) -> Vec<Detection> {
    let since = earliest_compared_run(context.cost_model);
    let mut runs_by_cluster = HashMap::default();
    let mut run_times_by_workload = HashMap::default();
    let mut detections = Vec::new();
    for node in context.live_nodes() {
        for job in node.current_gpu_pods() {
            if job.demand.is_service || job.span.seconds() < RUN_TIME_MIN {
                continue;
            }
            // They were read before the inspection began, which any error has stopped.
            let read_runs = || context.cost_model.workload_runs(node.cluster(), since);
            let Ok(runs) = runs_by_cluster.entry(node.cluster()).or_insert_with(read_runs) else {
                continue;
            };
            let namespace = node.text(job.pod.namespace);
            let workload = node.text(job.pod.workload);
            let run_times = run_times_by_workload
                .entry((node.cluster(), namespace, workload))
                .or_insert_with(|| RunTimes::new(runs.durations(namespace, workload)));
            if let Some(run_times) = run_times
                && job.span.seconds() >= run_times.overrun_threshold()
            {
                detections.push(overrun(node, job, run_times));
            }
        }
    }
    detections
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

//! Latency and cost per token before and after a workload moved to another device or way of sharing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inference::Output;
use super::latency::{Latencies, LatencyPercentile};
use super::sums::tidy;
use slicebook_model::time::{HOUR, Span, Timestamp, rfc3339};

/// Setups that ran side by side for longer than a rollout takes did not replace each other.
const ROLLOUT_MAX: Timestamp = 6 * HOUR;

/// Some time on one setup.
#[derive(Clone)]
pub struct Stint {
    pub setup: String,
    pub span: Span,
    pub output: Output,
    pub latencies: Latencies,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetupChange {
    pub time: String,
    pub before: SetupPerformance,
    pub after: SetupPerformance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetupPerformance {
    /// Each replica's devices, and how they are shared.
    pub setup: String,
    pub hours: f64,
    /// Of whole requests. `null` with fewer than 100, or without a histogram.
    pub p99: Option<LatencyPercentile>,
    pub cost_per_million_tokens: Option<f64>,
}

fn side(run: &Stint) -> SetupPerformance {
    SetupPerformance {
        setup: run.setup.clone(),
        hours: tidy(run.span.seconds() as f64 / HOUR as f64),
        p99: run.latencies.p99(),
        cost_per_million_tokens: run.output.per_million(run.output.cost),
    }
}

pub fn changes(mut stints: Vec<Stint>) -> Vec<SetupChange> {
    stints.sort_by_key(|stint| stint.span);
    let mut runs: Vec<Stint> = Vec::new();
    for stint in stints {
        let own = runs.iter().rposition(|run| run.setup == stint.setup);
        // A pause ends a run only if another setup began meanwhile.
        let goes_on = |&own: &usize| {
            let end = runs[own].span.end;
            stint.span.start <= end + HOUR
                || runs[own + 1..].iter().all(|other| other.span.start < end - ROLLOUT_MAX)
        };
        match own.filter(goes_on) {
            Some(own) => {
                let run = &mut runs[own];
                run.span = run.span.hull(stint.span);
                run.output.join(&stint.output);
                run.latencies.join(&stint.latencies);
            }
            None => runs.push(stint),
        }
    }
    let change = |(place, after): (usize, &Stint)| {
        let is_replaced = |before: &&Stint| {
            let Span { start, end } = before.span;
            start < after.span.start
                && end < after.span.end
                && end <= after.span.start + ROLLOUT_MAX
        };
        let before =
            runs[..place].iter().filter(is_replaced).max_by_key(|before| before.span.end)?;
        // What has long been gone was replaced by whatever followed it then.
        let is_next = runs[..place].iter().all(|other| {
            other.span.start <= before.span.start || other.span.end <= before.span.end
        });
        (before.setup != after.setup && is_next).then(|| SetupChange {
            time: rfc3339(after.span.start),
            before: side(before),
            after: side(after),
        })
    };
    runs.iter().enumerate().filter_map(change).collect()
}

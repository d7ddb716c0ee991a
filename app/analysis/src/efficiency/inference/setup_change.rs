//! Latency and cost per token before and after a workload moved to another device or sharing mode.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds, Span, rfc3339};
use slicebook_model::units::Share;

use super::latency::{LatencyHistogram, LatencyPercentile};
use super::token_cost::TokenSums;
use crate::efficiency::inference_server::ServerMember;
use crate::efficiency::sums::round_figure;

/// Setups that ran side by side for longer than a rollout takes did not replace each other.
const ROLLOUT_MAX: Seconds = 6 * HOUR;

/// A workload's move from one setup to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetupChange {
    pub time: String,
    pub before: SetupPerformance,
    pub after: SetupPerformance,
}

/// How a workload performed on one setup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetupPerformance {
    /// Each replica's devices, and how they are shared.
    pub setup: String,
    pub hours: f64,
    /// The latency of whole requests. `null` with fewer than 100, or without a histogram.
    pub p99: Option<LatencyPercentile>,
    pub cost_per_million_tokens: Option<f64>,
}

/// Some time that a workload spent on one setup.
#[derive(Clone)]
pub struct SetupPeriod {
    pub setup: String,
    pub span: Span,
    pub tokens: TokenSums,
    pub latencies: LatencyHistogram,
}

impl SetupPeriod {
    fn merge(&mut self, other: &SetupPeriod) {
        self.span = self.span.hull(other.span);
        self.tokens.merge(&other.tokens);
        self.latencies.merge(&other.latencies);
    }

    fn performance(&self) -> SetupPerformance {
        SetupPerformance {
            setup: self.setup.clone(),
            hours: round_figure(self.span.seconds() as f64 / HOUR as f64),
            p99: self.latencies.p99(),
            cost_per_million_tokens: self.tokens.cost_per_million_tokens(),
        }
    }
}

/// One server's devices: "4 × H100-80GB", or "1g.10gb of A100-80GB, time-slicing ×2".
pub fn describe_setup(members: &[&ServerMember]) -> String {
    let first = members[0];
    let supply = &first.node_period.supply;
    let model = first.node_period.machine.model_name().unwrap_or("GPU");
    let share: Share = members.iter().map(|member| member.share).sum();
    let has_replicas = supply
        .offers
        .values()
        .any(|offer| offer.replicas > 1 && offer.profile.as_ref() == first.profile);
    let profiles: Vec<&str> =
        members.iter().filter_map(|member| member.profile.map(Text::as_str)).collect();

    if profiles.is_empty() {
        return if has_replicas || supply.scheme.is_some() {
            format!("{share} × {model}, {}", supply.sharing.short_label())
        } else {
            format!("{share} × {model}")
        };
    }

    let mut setup = format!("{} of {model}", profiles.join(" + "));
    let group = supply.devices.iter().find(|group| group.profile.as_ref() == first.profile);
    let count = group.map_or(1, |group| (share.0 + group.size.0 / 2) / group.size.0.max(1));
    if count > 1 && profiles.len() == 1 {
        setup = format!("{count} × {setup}");
    }
    if has_replicas && let Some(replication) = supply.sharing.replication() {
        setup = format!("{setup}, {replication}");
    }
    setup
}

/// The moves between setups, in order of time.
pub fn setup_changes(periods: Vec<SetupPeriod>) -> Vec<SetupChange> {
    let runs = merge_into_runs(periods);
    let mut changes = Vec::new();
    for (index, after) in runs.iter().enumerate() {
        let Some(before) = replaced_run(&runs[..index], after) else { continue };
        if before.setup != after.setup {
            changes.push(SetupChange {
                time: rfc3339(after.span.start),
                before: before.performance(),
                after: after.performance(),
            });
        }
    }
    changes
}

/// Merges the periods of each setup for as long as it was in use.
fn merge_into_runs(mut periods: Vec<SetupPeriod>) -> Vec<SetupPeriod> {
    periods.sort_by_key(|period| period.span);
    let mut runs: Vec<SetupPeriod> = Vec::new();
    for period in periods {
        match continued_run(&runs, &period) {
            Some(index) => runs[index].merge(&period),
            None => runs.push(period),
        }
    }
    runs
}

/// The index of the run that `period` continues.
fn continued_run(runs: &[SetupPeriod], period: &SetupPeriod) -> Option<usize> {
    let index = runs.iter().rposition(|run| run.setup == period.setup)?;
    let end = runs[index].span.end;
    let has_paused = period.span.start > end + HOUR;
    // A pause ends a run only if another setup began meanwhile.
    let has_successor = runs[index + 1..].iter().any(|run| run.span.start >= end - ROLLOUT_MAX);
    if has_paused && has_successor { None } else { Some(index) }
}

/// The one among the `earlier` runs that `after` took over from.
fn replaced_run<'a>(earlier: &'a [SetupPeriod], after: &SetupPeriod) -> Option<&'a SetupPeriod> {
    let candidates = earlier.iter().filter(|run| {
        run.span.start < after.span.start
            && run.span.end < after.span.end
            && run.span.end <= after.span.start + ROLLOUT_MAX
    });
    let before = candidates.max_by_key(|run| run.span.end)?;
    let was_already_replaced = earlier
        .iter()
        .any(|run| run.span.start > before.span.start && run.span.end > before.span.end);
    if was_already_replaced { None } else { Some(before) }
}

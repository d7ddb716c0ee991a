//! Replays the recorded pods against a plan, and sets the result beside what really happened.

mod autoscale;
mod chart;
mod simulation;
mod waits;

use serde::{Deserialize, Serialize};
use slicebook_accounting::display::{Chart, MoneyFormat};
use slicebook_model::time::{MONTH_HOURS, Zone};

use crate::scenario::{PodHistory, Scenario};
pub use chart::DemandTimeline;
pub use simulation::{HOUR_SECONDS, Period, PodRun, pods_by_node, simulate};
pub use waits::{WaitSummary, WorkloadWaits};

/// How the recorded pods would have fared under a plan, worded for pages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub period: String,
    pub pods: usize,
    /// What really happened, if the scenario has kept that.
    pub recorded: Option<ReplayOutcome>,
    /// Pods arrive when they were really scheduled, so these waits add to the recorded ones.
    pub planned: ReplayOutcome,
    /// The plan at the moment of most demand in each period.
    pub chart: Chart,
}

/// The cost and the waits of one side of a replay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplayOutcome {
    /// Of the whole period.
    pub cost: String,
    pub waits: WaitSummary,
}

impl Scenario {
    /// How long the recorded pods would wait under the plan. `None` without a history.
    pub fn waits(&self) -> Option<WaitSummary> {
        let pods = self.simulate_plan(self.history.as_ref()?);
        Some(WaitSummary::of_pods(&pods, &self.workloads))
    }

    /// `None` without a history.
    pub fn replay(&self) -> Option<Replay> {
        let history = self.history.as_deref()?;
        let pods = self.simulate_plan(history);
        let mut timeline = DemandTimeline::default();
        timeline.add_pods(&self.plan, &self.workloads, &pods);
        timeline.add_capacity(self.plan.gpu_count(), history.period());

        let money = MoneyFormat::of(&self.currency);
        let month_seconds = u128::from(MONTH_HOURS) * u128::from(HOUR_SECONDS);
        let mut figures = self.plan_totals().total();
        figures.cost = figures.cost / month_seconds * u128::from(history.seconds);
        let planned = ReplayOutcome {
            cost: money.amount(money.round(figures), false).cost,
            waits: WaitSummary::of_pods(&pods, &self.workloads),
        };
        let recorded = history.recorded.as_ref().map(|recorded| ReplayOutcome {
            cost: money.figure(money.to_minor_units(recorded.cost)).shown,
            waits: WaitSummary::new(recorded.waits.iter().copied(), &self.workloads),
        });
        Some(Replay {
            period: describe_period(history),
            pods: pods.len(),
            recorded,
            planned,
            chart: timeline.chart(history),
        })
    }
}

fn describe_period(history: &PodHistory) -> String {
    const FORMAT: &str = "%-d %b %Y, %H:%M";
    let from = Zone::UTC.format(history.start, FORMAT);
    let to = Zone::UTC.format(history.start + i64::from(history.seconds), FORMAT);
    format!("{from} – {to} UTC")
}

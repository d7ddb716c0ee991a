//! Serves `/metrics`: the server's counters to anyone, and the run rate and findings to those who
//! may see them.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{NONE, Scope};
use slicebook_analysis::findings::listing::FindingState;
use slicebook_analysis::findings::{FindingTracker, NodeIntegrity, Rule};
use slicebook_api::{AnswerError, ApiRequest, ApiResponse, answer};
use slicebook_collector::service::metrics_page;
use slicebook_model::time::Timestamp;
use slicebook_render::Address;

use super::error::{HttpError, internal_error};
use super::state::{AppState, SharedState};

/// The registries that depend on who asks.
#[derive(Default)]
struct ScopedMetrics {
    run_rate: Registry,
    findings: Registry,
}

pub async fn serve(State(state): SharedState, request: Parts) -> Result<Response, HttpError> {
    let caller = state.identify(&request).await?;
    let scoped = match caller.and_then(|caller| caller.role.scope()) {
        Some(scope) => scoped_metrics(&state, scope).await?,
        None => ScopedMetrics::default(),
    };
    Ok(metrics_page(&[&state.metrics.registry, &scoped.run_rate, &scoped.findings]).into_response())
}

/// Findings are only for those who see the whole fleet.
async fn scoped_metrics(state: &AppState, scope: Scope) -> Result<ScopedMetrics, HttpError> {
    let has_findings = scope == Scope::Everything;
    let request = has_findings.then(|| ApiRequest::Findings((&Address::default()).into()));
    state
        .compute_for(request, move |dataset, now| {
            let cost_model = dataset.cost_model;
            let run_rate = run_rate_metrics(cost_model, &scope, now).map_err(internal_error)?;
            let findings = if has_findings {
                findings_metrics(cost_model, &dataset.findings(now), now)
            } else {
                Registry::default()
            };
            Ok(ScopedMetrics { run_rate, findings })
        })
        .await
}

/// The gauges of one name, with a series for each set of labels.
struct GaugeFamily(Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>);

impl GaugeFamily {
    fn register(registry: &mut Registry, name: &str, help: &str) -> GaugeFamily {
        let family = Family::default();
        registry.register(name, help, family.clone());
        GaugeFamily(family)
    }

    fn add(&self, labels: &[(&'static str, &str)], amount: f64) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.0.get_or_create(&labels).inc_by(amount);
    }
}

/// Each namespace's hourly cost and GPUs. Shared idle reveals the whole fleet, so it is left out
/// for those who are confined.
fn run_rate_metrics(
    cost_model: &CostModel,
    scope: &Scope,
    now: Timestamp,
) -> Result<Registry, AnswerError> {
    let share_idle = *scope == Scope::Everything;
    let url =
        format!("report?range=now&group_by=cluster,namespace,idle_reason&share_idle={share_idle}");
    let ApiResponse::Report(report) = answer(cost_model, scope, &url.parse()?, now)? else {
        unreachable!("a report was asked for")
    };
    let mut registry = Registry::with_prefix("slicebook_namespace");
    let [allocated_cost, allocated_gpus, idle_cost, idle_gpus, unpriced_gpus] = [
        ("cost_per_hour", "What is allocated to its pods, of all that has a price"),
        ("gpus", "The physical GPUs that are allocated to its pods"),
        ("idle_cost_per_hour", "Its share of idle, of all that has a price"),
        ("idle_gpus", "Its share of idle GPUs"),
        ("unpriced_gpus", "The GPUs, allocated and idle, that the costs leave out"),
    ]
    .map(|(name, help)| GaugeFamily::register(&mut registry, name, help));
    for row in &report.rows {
        let [cluster, namespace, idle_reason] = &row.group[..] else {
            unreachable!("three dimensions were asked for")
        };
        let labels: [(_, &str); 3] =
            [("cluster", cluster), ("namespace", namespace), ("currency", &report.currency)];
        let is_idle = idle_reason != NONE;
        let gpus = if is_idle { &idle_gpus } else { &allocated_gpus };
        gpus.add(&labels, row.totals.gpu_hours);
        unpriced_gpus.add(&labels, row.totals.unpriced_gpu_hours);
        // What has no price gets no series, so that it does not look free.
        if row.totals.cost > 0.0 || row.totals.unpriced_gpu_hours == 0.0 {
            let cost = if is_idle { &idle_cost } else { &allocated_cost };
            cost.add(&labels, row.totals.cost);
        }
    }
    Ok(registry)
}

fn findings_metrics(cost_model: &CostModel, tracker: &FindingTracker, now: Timestamp) -> Registry {
    let mut registry = Registry::with_prefix("slicebook");
    register_findings(&mut registry, cost_model, tracker, now);
    register_nodes(&mut registry, tracker);
    register_budgets(&mut registry, tracker);
    let name = "findings_inspected_timestamp_seconds";
    let inspected_at = GaugeFamily::register(&mut registry, name, "When the rules last ran");
    inspected_at.add(&[], tracker.inspected_at as f64);
    registry
}

fn register_findings(
    registry: &mut Registry,
    cost_model: &CostModel,
    tracker: &FindingTracker,
    now: Timestamp,
) {
    let counts = GaugeFamily::register(registry, "findings", "Findings that have not resolved");
    let help = "What is at stake in them. Rules can overlap";
    let costs = GaugeFamily::register(registry, "findings_cost_per_hour", help);
    // Every rule and state has a series, so that zero findings differ from missing data.
    for rule in Rule::ALL {
        for state in [FindingState::Open, FindingState::Acknowledged, FindingState::Muted] {
            counts.add(&finding_labels(rule, state), 0.0);
        }
    }
    for finding in tracker.findings.iter().filter(|finding| finding.resolved.is_none()) {
        let state = finding.state(&cost_model.settings().finding_overrides, now);
        let mut labels = finding_labels(finding.detection.rule, state);
        counts.add(&labels, 1.0);
        if let Some(hourly) = finding.at_stake(cost_model, &tracker.budgets).hourly {
            labels.push(("currency", cost_model.prices().currency()));
            costs.add(&labels, hourly);
        }
    }
}

fn finding_labels(rule: Rule, state: FindingState) -> Vec<(&'static str, &'static str)> {
    vec![("rule", rule.name()), ("severity", rule.spec().severity.name()), ("state", state.name())]
}

fn register_nodes(registry: &mut Registry, tracker: &FindingTracker) {
    let help = "GPU nodes, by whether their three views agree";
    let counts = GaugeFamily::register(registry, "nodes", help);
    for node in &tracker.nodes {
        for state in NodeIntegrity::ALL {
            let labels = [("cluster", node.cluster.as_str()), ("state", state.name())];
            counts.add(&labels, f64::from(state == node.state));
        }
    }
}

fn register_budgets(registry: &mut Registry, tracker: &FindingTracker) {
    let [amounts, spent, forecasts] = [
        ("budget_amount", "A budget for this month"),
        ("budget_spent", "What has been spent of it"),
        ("budget_forecast", "What will have been by the month's end"),
    ]
    .map(|(name, help)| GaugeFamily::register(registry, name, help));
    for outlook in &tracker.budgets {
        let budget = &outlook.budget;
        let labels = [("budget", budget.name.as_str()), ("currency", budget.currency.as_str())];
        amounts.add(&labels, budget.amount);
        if let Some(amount) = outlook.spent {
            spent.add(&labels, amount);
        }
        if let Some(amount) = outlook.forecast {
            forecasts.add(&labels, amount);
        }
    }
}

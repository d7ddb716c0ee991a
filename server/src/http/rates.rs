//! `/metrics`: the server's counters for anyone, and the run rate and findings for those who may see them.

use slicebook_api::Dataset;
use slicebook_render::Address;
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
use slicebook_analysis::findings::{NodeIntegrity, Rule};
use slicebook_api::{self as answer, AnswerError, ApiRequest, answer};
use slicebook_collector::service::metrics_page;
use slicebook_model::time::Timestamp;

use super::{HttpError, SharedState, internal_error};

pub async fn metrics(State(server): SharedState, request: Parts) -> Result<Response, HttpError> {
    let (rates, findings) =
        match server.caller(&request).await?.and_then(|caller| caller.role.scope()) {
            Some(scope) => {
                let sees_all = scope == Scope::Everything;
                let figures = move |dataset: Dataset, now| {
                    Ok((
                        rates(dataset.cost_model, &scope, now).map_err(internal_error)?,
                        if sees_all { findings(dataset, now) } else { Registry::default() },
                    ))
                };
                server
                    .work_for(
                        sees_all.then(|| ApiRequest::Findings((&Address::default()).into())),
                        figures,
                    )
                    .await?
            }
            None => Default::default(),
        };
    Ok(metrics_page(&[&server.metrics.registry, &rates, &findings]).into_response())
}

/// Shared idle tells of the whole fleet, so it is left out for those who are confined.
fn rates(cost_model: &CostModel, scope: &Scope, now: Timestamp) -> Result<Registry, AnswerError> {
    let shares_idle = *scope == Scope::Everything;
    let request =
        format!("report?range=now&group_by=cluster,namespace,idle_reason&share_idle={shares_idle}")
            .parse()?;
    let answer::ApiResponse::Report(report) = answer(cost_model, scope, &request, now)? else {
        unreachable!("a report was asked for")
    };
    let mut registry = Registry::with_prefix("slicebook_namespace");
    let mut family = |name, help| {
        let family = Family::<[(&str, String); 3], Gauge<f64, AtomicU64>>::default();
        registry.register(name, help, family.clone());
        family
    };
    let held = [
        family("cost_per_hour", "What its pods hold, of all that has a price"),
        family("gpus", "The physical GPUs that its pods hold"),
    ];
    let idle = [
        family("idle_cost_per_hour", "Its share of idle, of all that has a price"),
        family("idle_gpus", "Its share of idle GPUs"),
    ];
    let unpriced = family("unpriced_gpus", "The GPUs, held and idle, that the costs leave out");
    for row in &report.rows {
        let labels = [
            ("cluster", &row.group[0]),
            ("namespace", &row.group[1]),
            ("currency", &report.currency),
        ]
        .map(|(name, value)| (name, value.to_string()));
        let [cost, gpus] = if row.group[2] == NONE { &held } else { &idle };
        let is_priced = row.totals.cost > 0.0 || row.totals.unpriced_gpu_hours == 0.0;
        let figures = [(gpus, row.totals.gpu_hours), (&unpriced, row.totals.unpriced_gpu_hours)];
        for (family, figure) in
            figures.into_iter().chain(is_priced.then_some((cost, row.totals.cost)))
        {
            family.get_or_create(&labels).inc_by(figure);
        }
    }
    Ok(registry)
}

/// Every rule and state has a series, so that none at all never looks like zero.
fn findings(dataset: Dataset, now: Timestamp) -> Registry {
    let cost_model = dataset.cost_model;
    let register = dataset.findings(now);
    let mut registry = Registry::with_prefix("slicebook");
    let mut family = |name, help| {
        let family = Family::<Vec<(&str, String)>, Gauge<f64, AtomicU64>>::default();
        registry.register(name, help, family.clone());
        move |labels: &[(&'static str, &str)], figure: f64| {
            family
                .get_or_create(
                    &labels.iter().map(|&(name, value)| (name, value.to_owned())).collect(),
                )
                .inc_by(figure);
        }
    };
    let count = family("findings", "Findings that have not resolved");
    let stake = family("findings_cost_per_hour", "What is at stake in them. Rules can overlap");
    let nodes = family("nodes", "GPU nodes, by whether their three views agree");
    let amounts = [
        family("budget_amount", "A budget for this month"),
        family("budget_spent", "What has been spent of it"),
        family("budget_forecast", "What will have been by the month's end"),
    ];
    family("findings_inspected_timestamp_seconds", "When the rules last ran")(
        &[],
        register.inspected_at as f64,
    );
    let currency = ("currency", cost_model.prices().currency());
    let labels = |rule: Rule, state: FindingState| {
        [("rule", rule.name()), ("severity", rule.spec().severity.name()), ("state", state.name())]
    };
    for rule in Rule::ALL {
        for state in [FindingState::Open, FindingState::Acknowledged, FindingState::Muted] {
            count(&labels(rule, state), 0.0);
        }
    }
    for finding in register.findings.iter().filter(|finding| finding.resolved.is_none()) {
        let labels = labels(
            finding.detection.rule,
            finding.state(&cost_model.settings().finding_overrides, now),
        );
        count(&labels, 1.0);
        let hourly = finding.at_stake(cost_model, &register.budgets).hourly;
        if let Some(hourly) = hourly {
            stake(&[&labels[..], &[currency]].concat(), hourly);
        }
    }
    for node in &register.nodes {
        for state in NodeIntegrity::ALL {
            nodes(
                &[("cluster", &node.cluster), ("state", state.name())],
                f64::from(state == node.state),
            )
        }
    }
    for outlook in &register.budgets {
        for (family, amount) in
            amounts.iter().zip([Some(outlook.budget.amount), outlook.spent, outlook.forecast])
        {
            if let Some(amount) = amount {
                family(
                    &[("budget", &outlook.budget.name), ("currency", &outlook.budget.currency)],
                    amount,
                )
            }
        }
    }
    registry
}

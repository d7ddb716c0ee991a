//! The demo's budgets: one is spent, one is heading that way and one is safe, on any day.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::settings::{Budget, IdleTreatment, Settings};
use slicebook_analysis::findings::budget_statuses;
use slicebook_model::time::Timestamp;

/// A budget whose amount is a mix of what its team has spent and is forecast to spend.
struct DemoBudget {
    name: &'static str,
    owner: &'static str,
    of_spent: f64,
    of_forecast: f64,
}

const BUDGETS: [DemoBudget; 3] = [
    DemoBudget { name: "Assistant", owner: "assistant", of_spent: 0.9, of_forecast: 0.0 },
    DemoBudget { name: "Research", owner: "research", of_spent: 0.2, of_forecast: 0.8 },
    DemoBudget { name: "Search", owner: "search", of_spent: 0.0, of_forecast: 1.2 },
];

pub fn with_budgets(cost_model: &CostModel, now: Timestamp) -> CostModel {
    let drafts = BUDGETS.map(|budget| Budget {
        name: budget.name.into(),
        filter: format!("owner = {}", budget.owner),
        amount: 1.0,
        currency: cost_model.prices().currency().into(),
        idle: IdleTreatment::Apart,
    });
    let with_drafts = replace_budgets(cost_model, drafts.into());
    let mut budgets = Vec::new();
    for (status, demo) in budget_statuses(&with_drafts, now).into_iter().zip(BUDGETS) {
        let amount = status.spent.unwrap_or(0.0) * demo.of_spent
            + status.forecast.unwrap_or(0.0) * demo.of_forecast;
        let in_tens = (amount / 10.0).floor().max(1.0) * 10.0;
        budgets.push(Budget { amount: in_tens, ..status.budget });
    }
    replace_budgets(cost_model, budgets)
}

fn replace_budgets(cost_model: &CostModel, budgets: Vec<Budget>) -> CostModel {
    let settings = Settings { budgets: budgets.into(), ..cost_model.settings().clone() };
    cost_model.with_settings(settings).expect("the prices are the same")
}

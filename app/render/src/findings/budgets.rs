//! Budgets, and the form that sets one.

use crate::Address;
use maud::{Markup, html};
use slicebook_analysis::findings::FindingsTab;

use super::{FindingsView, hidden};
use crate::strip::percent_of_width;
use crate::{scrollable_table, titled_card};
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_analysis::findings::BudgetStatus;
use slicebook_analysis::findings::listing::BudgetList;
use slicebook_model::text::Text;

impl FindingsView<'_> {
    pub fn budgets(&self, BudgetList { currency, budgets }: &BudgetList) -> Markup {
        let lines = html! {
            thead { tr { th scope="col" { "Budget" } td.wide-only {} th.number.wide-only scope="col" { "Spent" } th.number scope="col" { span.narrow-only { "Spent, " } "Forecast" } th.number scope="col" { "A month" } } }
            tbody { @for outlook in budgets { (self.budget(outlook)) } }
        };
        let content = html! { @if budgets.is_empty() { p.nothing { "There are none yet." } } @else { (scrollable_table("Budgets", &lines)) } };
        let chosen =
            budgets.iter().find(|outlook| self.query.search.as_ref() == Some(&outlook.budget.name));
        let title = chosen
            .map_or("Add a budget".into(), |outlook| format!("Change {}", outlook.budget.name));
        html! {
            (self.parts())
            (titled_card("Budgets", "For this month, in UTC. The forecast goes on at the rate of the last seven days.", &html! {}, &content))
            div.editing { (titled_card(&title, "Without a filter it covers everything.", &html! {}, &self.budget_form(chosen, currency))) }
        }
    }

    /// The Budgets part, with the form on the budget of this name.
    fn budgets_href(&self, name: Option<&Text>) -> String {
        self.href(Address {
            part: Some(FindingsTab::Budgets),
            search: name.cloned(),
            ..Address::default()
        })
    }

    /// For a new budget, or filled in with one to change.
    fn budget_form(&self, chosen: Option<&BudgetStatus>, currency: &str) -> Markup {
        let budget = chosen.map(|outlook| &outlook.budget);
        let revision = chosen.map_or(Budget::revision(None), |outlook| outlook.revision.clone());
        let amount = budget
            .filter(|budget| budget.currency == currency)
            .map(|budget| (budget.amount * 100.0).round() / 100.0);
        let is_shared = budget.is_some_and(|budget| budget.idle == IdleTreatment::Shared);
        html! {
            form.month-form.asking method="post" name="budgets" data-revision=(revision) data-then=(self.budgets_href(None)) {
                label.field { "Name" input name="name" required maxlength="100" readonly[budget.is_some()] value=[budget.map(|budget| &budget.name)]; }
                label.field { "Filter" input name="filter" placeholder="owner = search" value=[budget.map(|budget| &budget.filter)]; }
                label.field { (currency) " a month" input name="amount" type="number" min="0.01" step="any" required autofocus[budget.is_some()] value=[amount]; }
                label.field { "Idle" select name="idle" { option value="apart" { "Kept apart" } option value="shared" selected[is_shared] { "Shared" } } }
                button.primary { "Set budget" }
                @if budget.is_some() { a.button href=(self.budgets_href(None)) { "Cancel" } }
            }
        }
    }

    fn budget(
        &self,
        BudgetStatus { budget, spent, forecast, remarks, report, revision, .. }: &BudgetStatus,
    ) -> Markup {
        let whole = forecast.unwrap_or(0.0).max(budget.amount);
        let class = if *spent > Some(budget.amount) {
            "bad"
        } else if *forecast > Some(budget.amount) {
            "partial"
        } else {
            "good"
        };
        let amount = |amount: &Option<f64>| {
            amount.map_or("unknown".into(), |amount| self.money.estimate(amount))
        };
        html! {
            tr {
                th.what scope="row" {
                    a href=(format!("?page=report&{report}&group_by=workload")) { (budget.name) }
                    small { @if budget.filter.is_empty() { "Everything" } @else { (budget.filter) } @if budget.idle == IdleTreatment::Shared { ", with shared idle" } }
                    @for remark in remarks { small.warning { (remark) } }
                }
                td.course.wide-only {
                    svg aria-hidden="true" {
                        rect.ahead.(class) width=(percent_of_width(forecast.unwrap_or(0.0) / whole)) height="100%" {}
                        rect.(class) width=(percent_of_width(spent.unwrap_or(0.0) / whole)) height="100%" {}
                        rect.limit x=(percent_of_width((budget.amount / whole).min(0.99))) width="2" height="100%" {}
                    }
                }
                td.number.wide-only { (amount(spent)) }
                td.number.cost.high[class == "bad"].medium[class == "partial"] { small.narrow-only { (amount(spent)) } (amount(forecast)) }
                td.number {
                    (MoneyFormat::of(&budget.currency).estimate(budget.amount))
                    @let question = format!("The budget {} is removed, and its findings resolve.", budget.name);
                    form.row-actions method="post" name="budgets" data-revision=(revision) data-removal=(question) {
                        (hidden("name", &budget.name)) (hidden("action", "remove"))
                        a href=(self.budgets_href(Some(&budget.name))) aria-label=(format!("Change {}", budget.name)) { "Change" }
                        " "
                        button.link aria-label=(format!("Remove {}", budget.name)) { "Remove" }
                    }
                }
            }
        }
    }
}

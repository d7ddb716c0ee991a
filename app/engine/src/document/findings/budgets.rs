//! Budgets, and the form that sets one.

use maud::{Markup, html};

use super::{Page, hidden};
use crate::display::Money;
use crate::document::strip::across;
use crate::document::{card, table};
use crate::findings::Outlook;
use crate::findings::listing::Budgets;
use crate::terms::Idle;

impl Page<'_> {
    pub fn budgets(&self, Budgets { currency, budgets }: &Budgets) -> Markup {
        let lines = html! {
            thead { tr { th scope="col" { "Budget" } td.wide-only {} th.number.wide-only scope="col" { "Spent" } th.number scope="col" { "Forecast" } th.number scope="col" { "A month" } } }
            tbody { @for outlook in budgets { (self.budget(outlook)) } }
        };
        let content = html! { @if budgets.is_empty() { p.nothing { "There are none yet." } } @else { (table("Budgets", &lines)) } };
        let form = html! {
            form.month-form.asking method="post" name="budgets" {
                label.field { "Name" input name="name" required maxlength="100"; }
                label.field { "Filter" input name="filter" placeholder="owner = search"; }
                label.field { (currency) " a month" input name="amount" type="number" min="0.01" step="any" required; }
                label.field { "Idle" select name="idle" { option value="apart" { "Kept apart" } option value="shared" { "Shared" } } }
                button.primary { "Set budget" }
            }
        };
        html! {
            (self.parts())
            (card("Budgets", "For this month, in UTC. The forecast goes on at the rate of the last seven days.", &html! {}, &content))
            div.editing { (card("Set a budget", "It replaces one of the same name.", &html! {}, &form)) }
        }
    }

    fn budget(&self, Outlook { budget, spent, forecast, remarks, report, .. }: &Outlook) -> Markup {
        let whole = forecast.unwrap_or(0.0).max(budget.amount);
        let class = if *spent > Some(budget.amount) {
            "bad"
        } else if *forecast > Some(budget.amount) {
            "partial"
        } else {
            "good"
        };
        let amount = |amount: &Option<f64>| amount.map_or("unknown".into(), |amount| self.money.about(amount));
        html! {
            tr {
                th.what scope="row" {
                    a href=(format!("?page=report&{report}&group_by=workload")) { (budget.name) }
                    small { @if budget.filter.is_empty() { "Everything" } @else { (budget.filter) } @if budget.idle == Idle::Shared { ", with shared idle" } }
                    @for remark in remarks { small.warning { (remark) } }
                }
                td.course.wide-only {
                    svg aria-hidden="true" {
                        rect.ahead.(class) width=(across(forecast.unwrap_or(0.0) / whole)) height="100%" {}
                        rect.(class) width=(across(spent.unwrap_or(0.0) / whole)) height="100%" {}
                        rect.limit x=(across((budget.amount / whole).min(0.99))) width="2" height="100%" {}
                    }
                }
                td.number.wide-only { (amount(spent)) }
                td.number.cost.high[class == "bad"].medium[class == "partial"] { (amount(forecast)) }
                td.number {
                    (Money::of(&budget.currency).about(budget.amount))
                    form method="post" name="budgets" { (hidden("name", &budget.name)) (hidden("action", "remove")) button.link aria-label=(format!("Remove {}", budget.name)) { "Remove" } }
                }
            }
        }
    }
}

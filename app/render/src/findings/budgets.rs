//! The Budgets tab: each budget's spend and forecast, and the form that sets one.

use maud::{Markup, html};
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_analysis::findings::listing::BudgetList;
use slicebook_analysis::findings::{BudgetStatus, FindingsTab};

use super::view::{FindingsView, hidden_field};
use crate::strip::percent_of_width;
use crate::{Address, scrollable_table, titled_card};

/// How a budget's month is going.
#[derive(Clone, Copy, PartialEq)]
enum Outlook {
    Exceeded,
    ForecastToExceed,
    OnTrack,
}

impl Outlook {
    fn of(status: &BudgetStatus) -> Outlook {
        let limit = Some(status.budget.amount);
        if status.spent > limit {
            Outlook::Exceeded
        } else if status.forecast > limit {
            Outlook::ForecastToExceed
        } else {
            Outlook::OnTrack
        }
    }

    fn class(self) -> &'static str {
        match self {
            Outlook::Exceeded => "bad",
            Outlook::ForecastToExceed => "partial",
            Outlook::OnTrack => "good",
        }
    }
}

impl FindingsView<'_> {
    /// The Budgets tab. The query's `search` names the budget that is being edited.
    pub fn budgets(&self, list: &BudgetList) -> Markup {
        let edited_name = self.query.search.as_ref();
        let edited = list.budgets.iter().find(|status| edited_name == Some(&status.budget.name));
        let form_title = match edited {
            Some(status) => format!("Change {}", status.budget.name),
            None => "Add a budget".into(),
        };
        let form = self.budget_form(edited, &list.currency);
        let about_list =
            "For this month, in UTC. The forecast continues at the rate of the last seven days.";
        let about_form = "Without a filter it covers everything.";
        html! {
            (self.tabs())
            (titled_card("Budgets", about_list, &html! {}, &self.budgets_table(&list.budgets)))
            div.editing { (titled_card(&form_title, about_form, &html! {}, &form)) }
        }
    }

    fn budgets_table(&self, budgets: &[BudgetStatus]) -> Markup {
        if budgets.is_empty() {
            return html! { p.empty-text { "There are none yet." } };
        }
        let rows = html! {
            thead { tr {
                th scope="col" { "Budget" }
                td.wide-only {}
                th.number.wide-only scope="col" { "Spent" }
                th.number scope="col" { span.narrow-only { "Spent, " } "Forecast" }
                th.number scope="col" { "Per month" }
            } }
            tbody { @for status in budgets { (self.budget_row(status)) } }
        };
        scrollable_table("Budgets", &rows)
    }

    fn budget_row(&self, status: &BudgetStatus) -> Markup {
        let budget = &status.budget;
        let outlook = Outlook::of(status);
        let report_href = format!("?page=report&{}&group_by=workload", status.report);
        let spent = self.amount_or_unknown(status.spent);
        html! {
            tr {
                th.description scope="row" {
                    a href=(report_href) { (budget.name) }
                    small {
                        @if budget.filter.is_empty() { "Everything" } @else { (budget.filter) }
                        @if budget.idle == IdleTreatment::Shared { ", with shared idle" }
                    }
                    @for remark in &status.remarks { small.warning { (remark) } }
                }
                td.budget-progress.wide-only { (progress_bar(status, outlook)) }
                td.number.wide-only { (spent) }
                td.number.cost
                    .high[outlook == Outlook::Exceeded]
                    .medium[outlook == Outlook::ForecastToExceed]
                {
                    small.narrow-only { (spent) }
                    (self.amount_or_unknown(status.forecast))
                }
                td.number {
                    (MoneyFormat::of(&budget.currency).estimate(budget.amount))
                    (self.budget_actions(status))
                }
            }
        }
    }

    fn amount_or_unknown(&self, amount: Option<f64>) -> String {
        amount.map_or("unknown".into(), |amount| self.money.estimate(amount))
    }

    fn budget_actions(&self, status: &BudgetStatus) -> Markup {
        let name = &status.budget.name;
        let edit_href = self.href(Address {
            part: Some(FindingsTab::Budgets),
            search: Some(name.clone()),
            ..Address::default()
        });
        html! {
            form.row-actions
                method="post"
                name="budgets"
                data-revision=(status.revision)
                data-removal={ "The budget " (name) " is removed, and its findings resolve." }
            {
                (hidden_field("name", name))
                (hidden_field("action", "remove"))
                a href=(edit_href) aria-label={ "Change " (name) } { "Change" }
                " "
                button.link aria-label={ "Remove " (name) } { "Remove" }
            }
        }
    }

    /// Empty for a new budget, or filled in with the one being edited.
    fn budget_form(&self, edited: Option<&BudgetStatus>, currency: &str) -> Markup {
        let budget = edited.map(|status| &status.budget);
        let is_editing = budget.is_some();
        let revision = edited.map_or(Budget::revision(None), |status| status.revision.clone());
        let name = budget.map(|budget| &budget.name);
        let filter = budget.map(|budget| &budget.filter);
        // An amount in another currency would be wrong under this label.
        let amount = budget
            .filter(|budget| budget.currency == currency)
            .map(|budget| (budget.amount * 100.0).round() / 100.0);
        let shares_idle = budget.is_some_and(|budget| budget.idle == IdleTreatment::Shared);
        let list_href = self.tab_href(FindingsTab::Budgets);
        html! {
            form.month-form.query-form
                method="post"
                name="budgets"
                data-revision=(revision)
                data-then=(list_href)
            {
                label.field {
                    "Name"
                    input name="name" required maxlength="100" readonly[is_editing] value=[name];
                }
                label.field {
                    "Filter"
                    input name="filter" placeholder="owner = search" value=[filter];
                }
                label.field {
                    (currency) " a month"
                    input name="amount" type="number" min="0.01" step="any" required
                        autofocus[is_editing] value=[amount];
                }
                label.field {
                    "Idle"
                    select name="idle" {
                        option value="apart" { "Not included" }
                        option value="shared" selected[shares_idle] { "Shared" }
                    }
                }
                button.primary { "Set budget" }
                @if is_editing { a.button href=(list_href) { "Cancel" } }
            }
        }
    }
}

/// The spend over the forecast, with a line at the budget's amount.
fn progress_bar(status: &BudgetStatus, outlook: Outlook) -> Markup {
    let forecast = status.forecast.unwrap_or(0.0);
    let spent = status.spent.unwrap_or(0.0);
    let full_width = forecast.max(status.budget.amount);
    let limit = (status.budget.amount / full_width).min(0.99);
    let class = outlook.class();
    html! {
        svg aria-hidden="true" {
            rect.forecast.(class) width=(percent_of_width(forecast / full_width)) height="100%" {}
            rect.(class) width=(percent_of_width(spent / full_width)) height="100%" {}
            rect.limit x=(percent_of_width(limit)) width="2" height="100%" {}
        }
    }
}

//! The edit that sets or removes a monthly budget.

use schemars::JsonSchema;
use serde::Deserialize;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::Filter;
use slicebook_accounting::settings::{Budget, IdleTreatment};
use slicebook_model::text::{Text, excerpt, named_enum};

use super::form_number::{FormNumber, positive_number};

const BUDGETS_MAX: usize = 200;
const NAME_CHARACTERS_MAX: usize = 100;
const AMOUNT_MAX: f64 = 4e12;

named_enum! {
    /// What to do with a budget.
    #[derive(Default)]
    BudgetAction { #[default] Set = "set", Remove = "remove" }
}

/// A request to set or remove a budget.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BudgetEdit {
    #[serde(default)]
    action: BudgetAction,
    /// An existing budget of this name keeps its `filter` and `idle` if they are left out.
    name: Text,
    filter: Option<String>,
    /// For each month, in the reporting currency.
    amount: Option<FormNumber>,
    idle: Option<IdleTreatment>,
}

impl BudgetEdit {
    /// The existing budget that it changes.
    pub fn target<'a>(&self, budgets: &'a [Budget]) -> Option<&'a Budget> {
        budgets.iter().find(|budget| budget.name == self.name.trim())
    }

    /// Returns the budgets after the edit, and a line for the change log.
    pub fn apply(
        &self,
        budgets: &[Budget],
        currency: &str,
    ) -> Result<(Vec<Budget>, String), String> {
        let name = self.name.trim();
        let existing = self.target(budgets);
        let mut edited = budgets.to_vec();
        edited.retain(|budget| budget.name != name);
        if self.action == BudgetAction::Remove {
            if existing.is_none() {
                return Err(format!("no budget is called `{}`.", excerpt(name)));
            }
            return Ok((edited, format!("Removed the budget {name}")));
        }

        let budget = self.new_budget(existing, currency)?;
        let amount = MoneyFormat::of(currency).estimate(budget.amount);
        let scope = if budget.filter.is_empty() { "everything" } else { &budget.filter };
        let description = format!("Set the budget {name} to {amount} a month, for {scope}");
        edited.push(budget);
        edited.sort_by(|a, b| a.name.cmp(&b.name));
        if edited.len() > BUDGETS_MAX {
            return Err("there are already 200 budgets. Remove some.".into());
        }
        Ok((edited, description))
    }

    fn new_budget(&self, existing: Option<&Budget>, currency: &str) -> Result<Budget, String> {
        let name = self.name.trim();
        let length = name.chars().count();
        if length == 0 || length > NAME_CHARACTERS_MAX || name.contains(char::is_control) {
            return Err("name: a budget's name has 1 to 100 characters, on one line.".into());
        }
        let existing_filter = existing.map(|budget| budget.filter.as_str());
        let filter = self.filter.as_deref().or(existing_filter).unwrap_or_default();
        let filter: Filter = filter.parse().map_err(|error| format!("filter: {error}"))?;
        let invalid_amount = "amount: write a number above 0, without separators, such as 12000.";
        let Some(amount) = positive_number(self.amount.as_ref(), AMOUNT_MAX, invalid_amount)?
        else {
            return Err(invalid_amount.into());
        };
        Ok(Budget {
            name: name.into(),
            filter: filter.to_string(),
            amount,
            currency: currency.into(),
            idle: self.idle.or(existing.map(|budget| budget.idle)).unwrap_or_default(),
        })
    }
}

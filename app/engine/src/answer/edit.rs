//! What is posted to a topic, in a server and in the browser's worker alike.

use super::{AnswerError, Ownership, Topic};
use crate::books::Books;
use crate::findings::{BudgetEdit, MarkEdit};
use crate::price::{PriceEdit, PriceError, read_sheet};
use crate::report::check_rules;
use crate::terms::{Budget, Mark, Rule, Terms};
use crate::text::{counted, excerpt};
use crate::time::Second;

pub enum Edit {
    Prices(PriceEdit),
    Rules(Vec<Rule>),
    Budgets(Vec<Budget>),
    Marks(Vec<Mark>),
}

fn json<T: serde::de::DeserializeOwned>(body: &[u8], refusal: &str) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("{refusal}: {error}"))
}

fn rules_in_words(rules: &[Rule]) -> String {
    let rule = |rule: &Rule| {
        let pods = if rule.filter.is_empty() { "every pod".into() } else { excerpt(&rule.filter) };
        format!("; {pods}: {}{}", rule.team, excerpt(&rule.first_of.join(", ")))
    };
    format!("Set {}{}", counted(rules.len(), "ownership rule"), rules.iter().take(20).map(rule).collect::<String>())
}

impl Edit {
    /// With its words for the record of changes.
    pub fn read(
        topic: Topic,
        body: &[u8],
        books: &Books,
        by: &str,
        now: Second,
    ) -> Result<(Edit, String), AnswerError> {
        let of_prices = |edit: PriceEdit| (edit.to_string(), Edit::Prices(edit));
        let read = || {
            Ok(match topic {
                Topic::Prices => of_prices(json(body, "this is not a price edit")?),
                Topic::PricesCsv => of_prices(PriceEdit::Add(read_sheet(body).map_err(|error| error.to_string())?)),
                Topic::Ownership => {
                    let Ownership { rules, .. } = json(body, "these are not ownership rules")?;
                    check_rules(&rules)?;
                    (rules_in_words(&rules), Edit::Rules(rules))
                }
                Topic::Budgets => {
                    let edit: BudgetEdit = json(body, "this is not a budget")?;
                    let (budgets, words) = edit.apply(&books.terms().budgets, books.prices().currency())?;
                    (words, Edit::Budgets(budgets))
                }
                Topic::Findings => {
                    let edit: MarkEdit = json(body, "this is not an action on a finding")?;
                    let (marks, words) = edit.apply(&books.terms().marks, &books.register(now), by, now)?;
                    (words, Edit::Marks(marks))
                }
                other => return Err(format!("`{}` can only be read.", other.name())),
            })
        };
        read().map(|(words, edit)| (edit, words)).map_err(AnswerError::BadEdit)
    }

    pub fn of(&self, terms: &Terms) -> Result<Terms, PriceError> {
        let mut terms = terms.clone();
        match self {
            Edit::Prices(edit) => terms.prices = terms.prices.edited(edit)?,
            Edit::Rules(rules) => terms.rules = rules.as_slice().into(),
            Edit::Budgets(budgets) => terms.budgets = budgets.as_slice().into(),
            Edit::Marks(marks) => terms.marks = marks.as_slice().into(),
        }
        Ok(terms)
    }
}

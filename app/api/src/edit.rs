//! What is posted to a topic, in a server and in the browser's worker alike.

use super::{AnswerError, Ownership, Topic};
use slicebook_accounting::books::Books;
use slicebook_accounting::price::{PriceEdit, PriceError, read_sheet};
use slicebook_accounting::report::check_rules;
use slicebook_accounting::terms::{Budget, Mark, Rule, Terms};
use slicebook_analysis::findings::{BudgetEdit, MarkEdit};
use slicebook_model::text::{Text, counted, excerpt};
use slicebook_model::time::Second;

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

/// What an edit changes, as it stands now.
pub struct Basis {
    pub revision: Text,
    /// What to tell an author who saw another revision.
    pub refusal: String,
}

impl Basis {
    pub fn of_part(revision: Text, part: &str) -> Basis {
        let refusal =
            format!("someone else has changed {part} meanwhile, so nothing was saved. Check that, and try again.");
        Basis { revision, refusal }
    }

    /// A program that names no revision changes whatever is there.
    pub fn check(self, seen: Option<&str>) -> Result<(), String> {
        if seen.is_none_or(|seen| seen == self.revision) { Ok(()) } else { Err(self.refusal) }
    }
}

/// An edit that has been read, and not applied yet.
pub struct Proposal {
    pub edit: Edit,
    /// For the record of changes.
    pub words: String,
    pub basis: Basis,
    /// The revision that its own body names.
    pub seen: Option<Text>,
}

impl Proposal {
    pub fn read<'a>(
        topic: Topic,
        body: &[u8],
        dataset: impl Into<crate::Dataset<'a>>,
        by: &str,
        now: Second,
    ) -> Result<Proposal, AnswerError> {
        let dataset = dataset.into();
        let books = dataset.books;
        let terms = books.terms();
        let proposal = |edit, words, basis| Proposal { edit, words, basis, seen: None };
        let of_prices = |edit: PriceEdit| {
            let words = edit.to_string();
            proposal(Edit::Prices(edit), words, Basis::of_part(terms.prices.revision(), "the prices"))
        };
        let read = || {
            Ok(match topic {
                Topic::Prices => of_prices(json(body, "this is not a price edit")?),
                Topic::PricesCsv => of_prices(PriceEdit::Add(read_sheet(body).map_err(|error| error.to_string())?)),
                Topic::Ownership => {
                    let Ownership { rules, revision, .. } = json(body, "these are not ownership rules")?;
                    check_rules(&rules)?;
                    let (words, basis) = (rules_in_words(&rules), Basis::of_part(terms.rules_revision(), "the rules"));
                    Proposal { seen: revision, ..proposal(Edit::Rules(rules), words, basis) }
                }
                Topic::Budgets => {
                    let edit: BudgetEdit = json(body, "this is not a budget")?;
                    let (budgets, words) = edit.apply(&terms.budgets, books.prices().currency())?;
                    let old = edit.target(&terms.budgets);
                    let refusal = match old {
                        Some(_) => "name: a budget of this name has been set already. Choose Change beside it.",
                        None => "name: someone else has removed this budget meanwhile.",
                    };
                    proposal(
                        Edit::Budgets(budgets),
                        words,
                        Basis { revision: Budget::revision(old), refusal: refusal.into() },
                    )
                }
                Topic::Findings => {
                    let edit: MarkEdit = json(body, "this is not an action on a finding")?;
                    let register = dataset.findings(now);
                    let (marks, words) = edit.apply(&terms.marks, &register, by, now)?;
                    let revision = edit.revision(&terms.marks, &register, now);
                    proposal(Edit::Marks(marks), words, Basis::of_part(revision, "what is said of this finding"))
                }
                other => return Err(format!("`{}` can only be read.", other.name())),
            })
        };
        read().map_err(AnswerError::BadEdit)
    }
}

impl Edit {
    /// The books after it, unless it would take prices away unasked.
    pub fn applied_to(&self, books: &Books) -> Result<Books, Box<dyn std::error::Error>> {
        let after = books.on(self.of(books.terms())?)?;
        let names_currency = matches!(self, Edit::Prices(edit) if edit.names_currency());
        if after.prices().currency() != books.prices().currency() && !names_currency {
            after.check_implied_currency()?;
        }
        // Where they are past the limit already, it may take several edits to mend that.
        let was_within_limit = books.clone().within_limit().is_ok();
        Ok(if was_within_limit { after.within_limit()? } else { after })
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

//! What is posted to a topic, in a server and in the browser's worker alike.

use super::{AnswerError, Endpoint, Ownership};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::price::{PriceEdit, PriceError, read_price_file};
use slicebook_accounting::report::check_rules;
use slicebook_accounting::settings::{Budget, FindingOverride, OwnershipRule, Settings};
use slicebook_analysis::findings::{BudgetEdit, FindingOverrideEdit};
use slicebook_model::text::{Text, counted, excerpt};
use slicebook_model::time::Timestamp;

pub enum SettingsEdit {
    Prices(PriceEdit),
    Rules(Vec<OwnershipRule>),
    Budgets(Vec<Budget>),
    Marks(Vec<FindingOverride>),
}

fn json<T: serde::de::DeserializeOwned>(body: &[u8], refusal: &str) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("{refusal}: {error}"))
}

fn rules_in_words(rules: &[OwnershipRule]) -> String {
    let rule = |rule: &OwnershipRule| {
        let pods = if rule.filter.is_empty() { "every pod".into() } else { excerpt(&rule.filter) };
        format!("; {pods}: {}{}", rule.team, excerpt(&rule.first_of.join(", ")))
    };
    format!(
        "Set {}{}",
        counted(rules.len(), "ownership rule"),
        rules.iter().take(20).map(rule).collect::<String>()
    )
}

/// What an edit changes, as it stands now.
pub struct RevisionCheck {
    pub revision: Text,
    /// What to tell an author who saw another revision.
    pub conflict_message: String,
}

impl RevisionCheck {
    pub fn for_setting(revision: Text, part: &str) -> RevisionCheck {
        let refusal = format!(
            "someone else has changed {part} meanwhile, so nothing was saved. Check that, and try again."
        );
        RevisionCheck { revision, conflict_message: refusal }
    }

    /// A program that names no revision changes whatever is there.
    pub fn check(self, seen: Option<&str>) -> Result<(), String> {
        if seen.is_none_or(|seen| seen == self.revision) {
            Ok(())
        } else {
            Err(self.conflict_message)
        }
    }
}

/// An edit that has been read, and not applied yet.
pub struct ProposedEdit {
    pub edit: SettingsEdit,
    /// For the record of changes.
    pub description: String,
    pub revision_check: RevisionCheck,
    /// The revision that its own body names.
    pub seen_revision: Option<Text>,
}

impl ProposedEdit {
    pub fn read<'a>(
        endpoint: Endpoint,
        body: &[u8],
        dataset: impl Into<crate::Dataset<'a>>,
        by: &str,
        now: Timestamp,
    ) -> Result<ProposedEdit, AnswerError> {
        let dataset = dataset.into();
        let cost_model = dataset.cost_model;
        let settings = cost_model.settings();
        let proposal = |edit, words, basis| ProposedEdit {
            edit,
            description: words,
            revision_check: basis,
            seen_revision: None,
        };
        let of_prices = |edit: PriceEdit| {
            let words = edit.to_string();
            proposal(
                SettingsEdit::Prices(edit),
                words,
                RevisionCheck::for_setting(settings.prices.revision(), "the prices"),
            )
        };
        let read = || {
            Ok(match endpoint {
                Endpoint::Prices => of_prices(json(body, "this is not a price edit")?),
                Endpoint::PricesCsv => of_prices(PriceEdit::Add(
                    read_price_file(body).map_err(|error| error.to_string())?,
                )),
                Endpoint::Ownership => {
                    let Ownership { rules, revision, .. } =
                        json(body, "these are not ownership rules")?;
                    check_rules(&rules)?;
                    let words = rules_in_words(&rules);
                    let basis =
                        RevisionCheck::for_setting(settings.ownership_revision(), "the rules");
                    ProposedEdit {
                        seen_revision: revision,
                        ..proposal(SettingsEdit::Rules(rules), words, basis)
                    }
                }
                Endpoint::Budgets => {
                    let edit: BudgetEdit = json(body, "this is not a budget")?;
                    let (budgets, words) =
                        edit.apply(&settings.budgets, cost_model.prices().currency())?;
                    let old = edit.target(&settings.budgets);
                    let refusal = match old {
                        Some(_) => {
                            "name: a budget of this name has been set already. Choose Change beside it."
                        }
                        None => "name: someone else has removed this budget meanwhile.",
                    };
                    proposal(
                        SettingsEdit::Budgets(budgets),
                        words,
                        RevisionCheck {
                            revision: Budget::revision(old),
                            conflict_message: refusal.into(),
                        },
                    )
                }
                Endpoint::Findings => {
                    let edit: FindingOverrideEdit =
                        json(body, "this is not an action on a finding")?;
                    let register = dataset.findings(now);
                    let (marks, words) =
                        edit.apply(&settings.finding_overrides, &register, by, now)?;
                    let revision = edit.revision(&settings.finding_overrides, &register, now);
                    proposal(
                        SettingsEdit::Marks(marks),
                        words,
                        RevisionCheck::for_setting(revision, "what is said of this finding"),
                    )
                }
                other => return Err(format!("`{}` can only be read.", other.name())),
            })
        };
        read().map_err(AnswerError::BadEdit)
    }
}

impl SettingsEdit {
    /// The books after it, unless it would take prices away unasked.
    pub fn applied_to(
        &self,
        cost_model: &CostModel,
    ) -> Result<CostModel, Box<dyn std::error::Error>> {
        let after = cost_model.with_settings(self.applied_to_settings(cost_model.settings())?)?;
        let names_currency = matches!(self, SettingsEdit::Prices(edit) if edit.names_currency());
        if after.prices().currency() != cost_model.prices().currency() && !names_currency {
            after.check_implied_currency()?;
        }
        // Where they are past the limit already, it may take several edits to mend that.
        let was_within_limit = cost_model.clone().within_limit().is_ok();
        Ok(if was_within_limit { after.within_limit()? } else { after })
    }

    pub fn applied_to_settings(&self, settings: &Settings) -> Result<Settings, PriceError> {
        let mut settings = settings.clone();
        match self {
            SettingsEdit::Prices(edit) => settings.prices = settings.prices.edited(edit)?,
            SettingsEdit::Rules(rules) => settings.ownership_rules = rules.as_slice().into(),
            SettingsEdit::Budgets(budgets) => settings.budgets = budgets.as_slice().into(),
            SettingsEdit::Marks(marks) => settings.finding_overrides = marks.as_slice().into(),
        }
        Ok(settings)
    }
}

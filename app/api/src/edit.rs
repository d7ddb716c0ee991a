//! Reads and applies edits to the settings, in a server and in the browser's worker alike.

use std::error::Error;

use serde::de::DeserializeOwned;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::price::{PriceEdit, PriceError, read_price_file};
use slicebook_accounting::report::check_rules;
use slicebook_accounting::settings::{Budget, FindingOverride, OwnershipRule, Settings};
use slicebook_analysis::findings::{BudgetEdit, FindingOverrideEdit};
use slicebook_model::text::{Text, counted, excerpt};
use slicebook_model::time::Timestamp;

use crate::dataset::Dataset;
use crate::endpoint::Endpoint;
use crate::error::AnswerError;
use crate::ownership::Ownership;

/// The most ownership rules that one entry of the change log spells out.
const LOGGED_RULES_MAX: usize = 20;

/// A change to one part of the settings. All but prices are replaced as a whole.
pub enum SettingsEdit {
    Prices(PriceEdit),
    Rules(Vec<OwnershipRule>),
    Budgets(Vec<Budget>),
    FindingOverrides(Vec<FindingOverride>),
}

/// Guards against two people editing the same thing at once.
pub struct RevisionCheck {
    /// The present revision of what an edit changes.
    pub revision: Text,
    /// What to tell an author who saw another revision.
    pub conflict_message: String,
}

impl RevisionCheck {
    /// `setting` names what is edited, such as "the prices".
    pub fn for_setting(revision: Text, setting: &str) -> RevisionCheck {
        let conflict_message = format!(
            "someone else has changed {setting} meanwhile, so nothing was saved. \
             Check that, and try again."
        );
        RevisionCheck { revision, conflict_message }
    }

    /// Compares the revision that the author saw. One who names none overwrites whatever is there.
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
    /// For the change log.
    pub description: String,
    pub revision_check: RevisionCheck,
    /// The revision that its author saw, if the body names one.
    pub seen_revision: Option<Text>,
}

impl ProposedEdit {
    /// Reads the body that `by` has posted to an endpoint.
    pub fn read<'a>(
        endpoint: Endpoint,
        body: &[u8],
        dataset: impl Into<Dataset<'a>>,
        by: &str,
        now: Timestamp,
    ) -> Result<ProposedEdit, AnswerError> {
        let dataset = dataset.into();
        let settings = dataset.cost_model.settings();
        let proposed = match endpoint {
            Endpoint::Prices => {
                parse_json(body, "this is not a price edit").map(|edit| price_edit(edit, settings))
            }
            Endpoint::PricesCsv => match read_price_file(body) {
                Ok(file) => Ok(price_edit(PriceEdit::Add(file), settings)),
                Err(error) => Err(error.to_string()),
            },
            Endpoint::Ownership => read_ownership_edit(body, settings),
            Endpoint::Budgets => read_budget_edit(body, settings),
            Endpoint::Findings => read_finding_edit(body, dataset, by, now),
            other => Err(format!("`{}` can only be read.", other.name())),
        };
        proposed.map_err(AnswerError::BadEdit)
    }
}

fn parse_json<T: DeserializeOwned>(body: &[u8], complaint: &str) -> Result<T, String> {
    serde_json::from_slice(body).map_err(|error| format!("{complaint}: {error}"))
}

fn price_edit(edit: PriceEdit, settings: &Settings) -> ProposedEdit {
    ProposedEdit {
        description: edit.to_string(),
        edit: SettingsEdit::Prices(edit),
        revision_check: RevisionCheck::for_setting(settings.prices.revision(), "the prices"),
        seen_revision: None,
    }
}

fn read_ownership_edit(body: &[u8], settings: &Settings) -> Result<ProposedEdit, String> {
    let Ownership { rules, revision, .. } = parse_json(body, "these are not ownership rules")?;
    check_rules(&rules)?;
    let mut description = format!("Set {}", counted(rules.len(), "ownership rule"));
    for rule in rules.iter().take(LOGGED_RULES_MAX) {
        let pods = if rule.filter.is_empty() { "every pod".into() } else { excerpt(&rule.filter) };
        description += &format!("; {pods}: {}{}", rule.team, excerpt(&rule.first_of.join(", ")));
    }
    Ok(ProposedEdit {
        edit: SettingsEdit::Rules(rules),
        description,
        revision_check: RevisionCheck::for_setting(settings.ownership_revision(), "the rules"),
        seen_revision: revision,
    })
}

fn read_budget_edit(body: &[u8], settings: &Settings) -> Result<ProposedEdit, String> {
    let edit: BudgetEdit = parse_json(body, "this is not a budget")?;
    let (budgets, description) = edit.apply(&settings.budgets, settings.prices.currency())?;
    let existing = edit.target(&settings.budgets);
    let conflict_message = match existing {
        Some(_) => "name: a budget of this name has been set already. Choose Change beside it.",
        None => "name: someone else has removed this budget meanwhile.",
    };
    Ok(ProposedEdit {
        edit: SettingsEdit::Budgets(budgets),
        description,
        revision_check: RevisionCheck {
            revision: Budget::revision(existing),
            conflict_message: conflict_message.into(),
        },
        seen_revision: None,
    })
}

fn read_finding_edit(
    body: &[u8],
    dataset: Dataset,
    by: &str,
    now: Timestamp,
) -> Result<ProposedEdit, String> {
    let edit: FindingOverrideEdit = parse_json(body, "this is not an action on a finding")?;
    let tracker = dataset.findings(now);
    let before = &dataset.cost_model.settings().finding_overrides;
    let (overrides, description) = edit.apply(before, &tracker, by, now)?;
    let revision = edit.revision(before, &tracker, now);
    Ok(ProposedEdit {
        edit: SettingsEdit::FindingOverrides(overrides),
        description,
        revision_check: RevisionCheck::for_setting(revision, "what is said of this finding"),
        seen_revision: None,
    })
}

impl SettingsEdit {
    /// The cost model after this edit. It is refused if it would leave nodes unpriced by accident.
    pub fn applied_to(&self, cost_model: &CostModel) -> Result<CostModel, Box<dyn Error>> {
        let after = cost_model.with_settings(self.applied_to_settings(cost_model.settings())?)?;
        let names_currency = matches!(self, SettingsEdit::Prices(edit) if edit.names_currency());
        if after.prices().currency() != cost_model.prices().currency() && !names_currency {
            after.check_implied_currency()?;
        }
        // Where costs are past the limit already, it may take several edits to mend that.
        let was_within_limit = cost_model.clone().within_limit().is_ok();
        Ok(if was_within_limit { after.within_limit()? } else { after })
    }

    pub fn applied_to_settings(&self, settings: &Settings) -> Result<Settings, PriceError> {
        let mut settings = settings.clone();
        match self {
            SettingsEdit::Prices(edit) => settings.prices = settings.prices.edited(edit)?,
            SettingsEdit::Rules(rules) => settings.ownership_rules = rules.as_slice().into(),
            SettingsEdit::Budgets(budgets) => settings.budgets = budgets.as_slice().into(),
            SettingsEdit::FindingOverrides(overrides) => {
                settings.finding_overrides = overrides.as_slice().into()
            }
        }
        Ok(settings)
    }
}

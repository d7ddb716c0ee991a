//! Checks an edit of the settings against the latest cost model, and stores it.

use std::fmt::Display;
use std::sync::Arc;

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::findings::FindingTracker;
use slicebook_api::{Dataset, Endpoint, ProposedEdit, SettingsEdit};
use slicebook_model::cluster::Facts;
use tokio::task::block_in_place;

use super::cache::CostModelCache;
use super::loader::ModelLoader;
use crate::month_end::MonthEndResult;
use crate::store::{SettingsChange, SettingsUpdate};

/// Why an edit was not stored.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    /// The edit itself is invalid.
    #[error("{0}")]
    Refused(String),
    /// The setting has changed since the author saw it.
    #[error("{0}")]
    Outdated(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

impl EditError {
    fn refused(reason: impl Display) -> EditError {
        EditError::Refused(reason.to_string())
    }
}

/// Who makes an edit.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub name: &'a str,
    /// The revision of the setting that they saw, if they say so.
    pub seen_revision: Option<&'a str>,
}

/// An update that has passed its checks, with its entry for the change log.
struct CheckedUpdate {
    update: SettingsUpdate,
    description: String,
}

impl CostModelCache {
    /// Stores the edit in a request's body, and returns its description.
    pub async fn edit(
        &self,
        author: Author<'_>,
        endpoint: Endpoint,
        body: &[u8],
        findings: Option<Arc<FindingTracker>>,
    ) -> Result<String, EditError> {
        self.store_update(author.name, |cost_model, loader| {
            let dataset = Dataset { cost_model, tracked_findings: findings.as_ref() };
            let proposed = ProposedEdit::read(endpoint, body, dataset, author.name, self.now())
                .map_err(EditError::refused)?;
            let seen_revision = author.seen_revision.or(proposed.seen_revision.as_deref());
            proposed.revision_check.check(seen_revision).map_err(EditError::Outdated)?;
            Ok(CheckedUpdate {
                update: update_for_edit(proposed.edit, cost_model, loader)?,
                description: proposed.description,
            })
        })
        .await
    }

    /// Stores the change that `prepare` makes from the latest model, and returns its description.
    pub async fn apply_month_end(
        &self,
        author: Author<'_>,
        prepare: impl FnOnce(&CostModel) -> MonthEndResult,
    ) -> Result<String, EditError> {
        self.store_update(author.name, |cost_model, _| {
            let change = prepare(cost_model).map_err(EditError::Refused)?;
            if let Some(revision_check) = change.revision_check {
                revision_check.check(author.seen_revision).map_err(EditError::Outdated)?;
            }
            Ok(CheckedUpdate { update: change.update, description: change.description })
        })
        .await
    }

    async fn store_update(
        &self,
        author: &str,
        prepare: impl FnOnce(&CostModel, &ModelLoader) -> Result<CheckedUpdate, EditError>,
    ) -> Result<String, EditError> {
        let mut loader = self.loader.lock().await;
        self.refresh(&mut loader).await?;
        let CheckedUpdate { update, description } =
            block_in_place(|| prepare(&self.current_model(), &loader))?;
        // The stored settings must also be valid without this server's price options.
        if let SettingsUpdate::Bills(bills) = &update {
            let stored =
                Settings { bills: bills.as_slice().into(), ..loader.stored_settings.clone() };
            CostModel::open(Facts::history(), stored, Provenance::Database)
                .map_err(|error| EditError::Refused(format!("at the stored prices, {error}")))?;
        }
        let change = SettingsChange {
            update,
            based_on: loader.seen.clone(),
            author: author.into(),
            description,
        };
        loader.store.write(&[], Vec::new(), Some(&change)).await?;
        self.refresh(&mut loader).await?;
        Ok(change.description)
    }
}

/// Turns an edit of the settings as they are shown into an update of those that are stored.
fn update_for_edit(
    edit: SettingsEdit,
    cost_model: &CostModel,
    loader: &ModelLoader,
) -> Result<SettingsUpdate, EditError> {
    // Settings with which the model could not be opened again must never be stored.
    let expected = edit.applied_to(cost_model).map_err(EditError::refused)?;
    let takes_effect = |stored: &Settings| {
        let effective = loader.overrides.apply_to_settings(stored);
        effective.is_ok_and(|effective| effective.prices == *expected.prices())
    };
    let Some(stored) = edit.applied_to_settings(&loader.stored_settings).ok().filter(takes_effect)
    else {
        return Err(EditError::refused(
            "one of the server's price options sets this. Change it there, and restart.",
        ));
    };
    Ok(match edit {
        SettingsEdit::Prices(_) => SettingsUpdate::Prices(stored.prices),
        SettingsEdit::Rules(rules) => SettingsUpdate::Rules(rules),
        SettingsEdit::Budgets(budgets) => SettingsUpdate::Budgets(budgets),
        SettingsEdit::FindingOverrides(overrides) => SettingsUpdate::FindingOverrides(overrides),
    })
}

//! Builds a cost model from the database, and updates one with what has been stored since.

use anyhow::Result;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::settings::Settings;
use slicebook_model::cluster::Facts;
use tokio::task::block_in_place;

use super::price_overrides::PriceOverrides;
use crate::store::{Revisions, Store};

/// Loads everything once, for a command that needs no cache.
pub async fn load_cost_model(store: &Store, overrides: &PriceOverrides) -> Result<CostModel> {
    let facts = store.load_facts().await?;
    let (_, stored_settings) = store.load_settings().await?;
    let settings = overrides.apply_to_settings(&stored_settings)?;
    Ok(block_in_place(|| CostModel::open(facts, settings, Provenance::Database))?)
}

/// Remembers how far the database has been read.
pub(super) struct ModelLoader {
    pub store: Store,
    pub overrides: PriceOverrides,
    pub seen: Revisions,
    /// As of `seen`, without the overrides.
    pub stored_settings: Settings,
}

impl ModelLoader {
    /// `current` with everything that has been stored since the last call.
    pub async fn update(&mut self, current: &CostModel) -> Result<CostModel> {
        let mut latest = self.store.revisions().await?;
        let stored_settings =
            self.store.refresh_settings(self.stored_settings.clone(), &self.seen, &latest).await?;
        let updated = if latest.facts != self.seen.facts || latest.removals != self.seen.removals {
            let facts = self.updated_facts(current, &mut latest).await?;
            let settings = self.overrides.apply_to_settings(&stored_settings)?;
            block_in_place(|| CostModel::open(facts, settings, Provenance::Database))?
        } else if latest.settings != self.seen.settings {
            let settings = self.overrides.apply_to_settings(&stored_settings)?;
            block_in_place(|| current.with_settings(settings))?
        } else {
            current.clone()
        };
        let collectors = self.store.collectors(crate::now()).await?;
        self.seen = latest;
        self.stored_settings = stored_settings;
        Ok(updated.with_collectors(collectors))
    }

    async fn updated_facts(&self, current: &CostModel, latest: &mut Revisions) -> Result<Facts> {
        if latest.has_removals_since(&self.seen) {
            self.store.load_new_facts(Facts::history(), &Revisions::default(), latest).await
        } else {
            self.store.load_new_facts(current.facts().clone(), &self.seen, latest).await
        }
    }
}

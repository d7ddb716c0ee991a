//! Opens the database's cost model, and updates it with what has been stored since.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::history::SegmentCache;
use slicebook_accounting::settings::{MonthlyCharges, Settings};
use tokio::task::block_in_place;

use super::follower::ClusterFollower;
use super::price_overrides::PriceOverrides;
use super::segment_store::DatabaseSegments;
use crate::store::{Revisions, Store};
use crate::upgrade::upgrade_months;

/// The memory for segments that have been read, unless a server is told otherwise.
pub const DEFAULT_CACHE_MEGABYTES: usize = 160;

/// Opens it once, for a command. It reads from `store` for as long as it is used.
pub async fn load_cost_model(store: &Store, overrides: &PriceOverrides) -> Result<CostModel> {
    ModelLoader::new(store.clone(), overrides.clone(), DEFAULT_CACHE_MEGABYTES).open().await
}

/// Remembers how far the database has been read.
pub(super) struct ModelLoader {
    pub store: Store,
    pub overrides: PriceOverrides,
    pub seen: Revisions,
    /// As of `seen`, without the overrides.
    pub stored_settings: Settings,
    segments: Arc<DatabaseSegments>,
    pub cache: Arc<SegmentCache>,
    pub followers: BTreeMap<String, ClusterFollower>,
    /// The followers are further than the last model that was made of them.
    has_new_facts: bool,
}

impl ModelLoader {
    pub fn new(store: Store, overrides: PriceOverrides, cache_megabytes: usize) -> ModelLoader {
        let segments = Arc::new(DatabaseSegments::new(store.clone()));
        ModelLoader {
            store,
            overrides,
            seen: Revisions::default(),
            stored_settings: Settings::default(),
            cache: SegmentCache::new(segments.clone(), cache_megabytes * 1_000_000),
            segments,
            followers: BTreeMap::new(),
            has_new_facts: false,
        }
    }

    pub async fn open(&mut self) -> Result<CostModel> {
        let opened = self.load(None).await;
        // Segments are derived, so damage to them costs only time.
        if opened.is_err() && self.discard_damaged().await? {
            return self.load(None).await;
        }
        opened
    }

    /// `current` with everything that has been stored since the last call.
    pub async fn update(&mut self, current: &CostModel) -> Result<CostModel> {
        self.discard_damaged().await?;
        self.load(Some(current)).await
    }

    async fn load(&mut self, current: Option<&CostModel>) -> Result<CostModel> {
        let latest = self.store.revisions().await?;
        let stored_settings =
            self.store.refresh_settings(self.stored_settings.clone(), &self.seen, &latest).await?;
        self.follow_clusters(&latest).await?;

        let histories = self.followers.values().map(|it| it.history.clone()).collect();
        let settings = || self.overrides.apply_to_settings(&stored_settings);
        let updated = block_in_place(|| {
            let Some(mut model) = current.cloned() else {
                return anyhow::Ok(CostModel::open_history(
                    histories,
                    settings()?,
                    self.cache.clone(),
                )?);
            };
            if self.has_new_facts {
                model = model.with_clusters(histories)?;
            }
            if latest.settings != self.seen.settings {
                model = model.with_settings(settings()?)?;
            }
            Ok(model)
        })?;
        let collectors = self.store.collectors(crate::now()).await?;
        self.seen = latest;
        self.stored_settings = stored_settings;
        self.has_new_facts = false;
        Ok(updated.with_collectors(collectors))
    }

    async fn follow_clusters(&mut self, latest: &Revisions) -> Result<()> {
        let states = self.store.head_states().await?;
        let known_count = self.followers.len();
        self.followers.retain(|name, _| states.contains_key(name));
        self.has_new_facts |= self.followers.len() < known_count;
        for (name, state) in states {
            let revision = latest.facts.get(&name).copied().unwrap_or(0);
            let follower = self
                .followers
                .entry(name.clone())
                .or_insert_with(|| ClusterFollower::new(&name, state.removals));
            if !follower.is_up_to_date(state, revision) {
                self.has_new_facts = true;
                follower.catch_up(&self.store, &self.segments, state, revision).await?;
            }
        }
        Ok(())
    }

    /// Forgets each cluster with a segment that could not be read, and returns whether there was any.
    async fn discard_damaged(&mut self) -> Result<bool> {
        let damaged = self.segments.take_damaged();
        let is_damaged = |follower: &ClusterFollower| {
            follower.history.segments().iter().any(|it| damaged.contains(&it.id))
        };
        let names: Vec<String> = self
            .followers
            .iter()
            .filter(|(_, it)| is_damaged(it))
            .map(|(name, _)| name.clone())
            .collect();
        for name in &names {
            tracing::warn!(
                "a segment of {name} is missing or damaged, so its history is indexed again"
            );
            self.store.discard_head(name).await?;
            self.followers.remove(name);
        }
        Ok(!names.is_empty())
    }
}

/// Upgrades closed months, for a command that is about to change facts or prices without a server.
pub async fn upgrade_before_changing(store: &Store) -> Result<()> {
    let (based_on, settings) = store.load_settings().await?;
    if settings.closed_months.iter().any(MonthlyCharges::has_older_accounting_version) {
        let cost_model = load_cost_model(store, &PriceOverrides::default()).await?;
        upgrade_months(store, &cost_model, &based_on).await?;
    }
    Ok(())
}

//! Holds the current cost model, and decides when to refresh it and who waits for that.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::cost_model::{CostModel, Provenance};

use slicebook_analysis::findings;

use slicebook_model::time::Timestamp;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place};

use super::loader::ModelLoader;
use super::price_overrides::PriceOverrides;
use super::rollup_cache::RollupCache;
use crate::store::{Store, with_database_timeout};
use crate::upgrade::upgrade_months;

/// A request waits for a refresh only if the model is older than this.
const STALE_AFTER: Duration = Duration::from_secs(10);
/// The shortest pause between two refreshes.
const PAUSE_MIN: Duration = Duration::from_millis(200);

/// Late data can take minutes to work in. Meanwhile requests are answered as before it.
const WAIT_MAX: Duration = Duration::from_secs(5);

/// A server's cost model. It is refreshed when someone asks or findings are due, and it changes
/// only by following the database: an edit is stored first, and then read back.
pub struct CostModelCache {
    cost_model: RwLock<Arc<CostModel>>,
    schedule: RwLock<RefreshSchedule>,
    settings_changed_at: RwLock<Instant>,
    /// Also locked during an edit, so that edits take turns.
    pub(super) loader: Mutex<ModelLoader>,
    rollups: Mutex<RollupCache>,
}

#[derive(Clone, Copy)]
struct RefreshSchedule {
    last_finished: Instant,
    next_allowed: Instant,
}

impl CostModelCache {
    /// For files or the demo. `store` is empty, and takes what people change meanwhile.
    pub async fn from_model(cost_model: CostModel, store: Store) -> Result<Arc<CostModelCache>> {
        let mut loader = ModelLoader::new(store, PriceOverrides::default(), 0);
        loader.seen = loader.store.revisions().await?;
        loader.stored_settings = cost_model.settings().clone();
        Ok(CostModelCache::new(cost_model, loader))
    }

    pub async fn from_database(
        store: Store,
        overrides: PriceOverrides,
        cache_megabytes: usize,
    ) -> Result<Arc<CostModelCache>> {
        let mut loader = ModelLoader::new(store, overrides, cache_megabytes);
        // This has no time limit, since the first start after an upgrade indexes all history.
        let cost_model = loader.open().await?;
        let has_upgraded = upgrade_months(&loader.store, &cost_model, &loader.seen).await?;
        let cache = CostModelCache::new(cost_model, loader);
        if has_upgraded {
            cache.latest_model().await?;
        }
        Ok(cache)
    }

    fn new(cost_model: CostModel, loader: ModelLoader) -> Arc<CostModelCache> {
        let now = Instant::now();
        Arc::new(CostModelCache {
            cost_model: RwLock::new(Arc::new(cost_model)),
            schedule: RwLock::new(RefreshSchedule { last_finished: now, next_allowed: now }),
            settings_changed_at: RwLock::new(now),
            rollups: Mutex::new(RollupCache::new(loader.store.clone())),
            loader: Mutex::new(loader),
        })
    }

    pub fn current_model(&self) -> Arc<CostModel> {
        read(&self.cost_model)
    }

    pub fn settings_changed_at(&self) -> Instant {
        read(&self.settings_changed_at)
    }

    /// The present time. The demo's clock stands at the end of its data, so it never looks stale.
    pub fn now(&self) -> Timestamp {
        let cost_model = self.current_model();
        match cost_model.observed_span() {
            Some(span) if cost_model.provenance == Provenance::Demo => span.end,
            _ => crate::now(),
        }
    }

    /// Starts a refresh if one is due, and waits for it only if the model is stale.
    pub async fn recent_model(self: &Arc<Self>) -> Arc<CostModel> {
        let schedule = read(&self.schedule);
        if schedule.next_allowed <= Instant::now()
            && self.current_model().provenance == Provenance::Database
        {
            let refreshing = self.spawn_refresh();
            if schedule.last_finished.elapsed() > STALE_AFTER {
                _ = tokio::time::timeout(WAIT_MAX, refreshing).await;
            }
        }
        self.current_model()
    }

    /// Always refreshes first. Findings need that: by an older model, what another server has just
    /// found would seem to be resolved.
    pub async fn latest_model(&self) -> Result<Arc<CostModel>> {
        self.refresh(&mut *self.loader.lock().await).await?;
        Ok(self.current_model())
    }

    /// Adds the measurements since `from`.
    pub async fn with_measurements(
        self: &Arc<Self>,
        cost_model: CostModel,
        from: Timestamp,
    ) -> Result<CostModel> {
        let cache = self.clone();
        let needed_by_findings = findings::measured_from(&cost_model);
        // A task of its own, so that a cancelled request never leaves the rollups half read.
        let loading = tokio::spawn(async move {
            cache.rollups.lock().await.measurements(from, needed_by_findings).await
        });
        Ok(cost_model.with_measurements(loading.await??))
    }

    /// A text that changes whenever pages should reload their data. It also changes each minute,
    /// so that they notice a collector that has gone silent.
    pub async fn version_tag(self: &Arc<Self>) -> String {
        let revisions = self.spawn_refresh().await.unwrap_or_default();
        format!("{revisions}-{}", crate::now() / 60)
    }

    /// Refreshes if that is due, in a task of its own, so that a cancelled request does not waste
    /// the work. The task returns the sum of all revisions.
    fn spawn_refresh(self: &Arc<Self>) -> JoinHandle<i64> {
        let cache = self.clone();
        tokio::spawn(async move {
            let mut loader = cache.loader.lock().await;
            let is_due = read(&cache.schedule).next_allowed <= Instant::now();
            if is_due && let Err(error) = cache.refresh(&mut loader).await {
                tracing::error!("the cost data is out of date: {error:#}");
            }
            loader.seen.sum()
        })
    }

    /// The pause after it is as long as it took, so that a large model leaves time for answers.
    pub(super) async fn refresh(&self, loader: &mut ModelLoader) -> Result<()> {
        let start = Instant::now();
        let result = with_database_timeout(self.load_changes(loader)).await;
        let end = Instant::now();
        let next_allowed = end + PAUSE_MIN.max(end - start);
        write(&self.schedule, RefreshSchedule { last_finished: end, next_allowed });
        result
    }

    async fn load_changes(&self, loader: &mut ModelLoader) -> Result<()> {
        loop {
            let before = loader.seen.clone();
            let updated = loader.update(&self.current_model()).await?;
            // Dropping the old model can take a while.
            block_in_place(|| write(&self.cost_model, Arc::new(updated)));
            if loader.seen.settings != before.settings {
                write(&self.settings_changed_at, Instant::now());
            }
            if loader.seen == before {
                return Ok(());
            }
            // Not only at the start: a restore can bring back months that an older release closed.
            let has_upgraded =
                upgrade_months(&loader.store, &self.current_model(), &loader.seen).await?;
            if !has_upgraded {
                return Ok(());
            }
        }
    }
}

fn read<T: Clone>(lock: &RwLock<T>) -> T {
    lock.read().unwrap_or_else(PoisonError::into_inner).clone()
}

fn write<T>(lock: &RwLock<T>, value: T) {
    *lock.write().unwrap_or_else(PoisonError::into_inner) = value;
}

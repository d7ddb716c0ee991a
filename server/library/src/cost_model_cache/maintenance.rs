//! A server's work on its history in the background: refreshing, expiring and cleaning up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Notify;
use tokio::task::block_in_place;

use super::cache::CostModelCache;
use crate::store::Retention;

const CLEANUP_EVERY: Duration = Duration::from_secs(1800);

impl CostModelCache {
    pub fn start_maintenance(
        self: &Arc<Self>,
        watch_deliveries: Arc<Notify>,
        retention: Retention,
    ) {
        tokio::spawn(self.clone().follow_deliveries(watch_deliveries));
        let cache = self.clone();
        tokio::spawn(async move {
            loop {
                if let Err(error) = cache.clean_up(retention).await {
                    tracing::error!("old history cannot be deleted: {error:#}");
                }
                tokio::time::sleep(CLEANUP_EVERY).await;
            }
        });
    }

    /// Refreshes as soon as a watch has delivered, so that the next request need not ask for that.
    async fn follow_deliveries(self: Arc<Self>, deliveries: Arc<Notify>) {
        loop {
            deliveries.notified().await;
            let start = Instant::now();
            if let Err(error) = self.latest_model().await {
                tracing::error!("the cost data is out of date: {error:#}");
            }
            // Many clusters must leave time for answers.
            tokio::time::sleep(start.elapsed()).await;
        }
    }

    async fn clean_up(&self, retention: Retention) -> Result<()> {
        let store = self.loader.lock().await.store.clone();
        if let Some(cutoff) = retention.history_cutoff(crate::now()) {
            store.expire_history(cutoff).await?;
            self.latest_model().await?;
            self.trim_expired_blocks().await?;
        }
        let Some(index_key) = self.current_model().index_key() else { return Ok(()) };
        store.delete_unused_segments(index_key).await
    }

    async fn trim_expired_blocks(&self) -> Result<()> {
        let loader = self.loader.lock().await;
        let store = loader.store.clone();
        let cache = loader.cache.clone();
        let followers = loader.followers.clone();
        drop(loader);
        for (name, follower) in followers.into_iter().filter(|(_, it)| !it.history.has_late_data())
        {
            if store.has_blocks_before(&name, follower.revision, follower.kept_since).await? {
                let survivors = block_in_place(|| follower.history.survivors(cache.store()))?;
                store
                    .trim_blocks(&name, follower.revision, follower.kept_since, &survivors)
                    .await?;
            }
        }
        Ok(())
    }
}

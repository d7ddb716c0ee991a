//! Decides when a server reads rollups again, and how long it keeps old ones in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_model::time::Timestamp;
use slicebook_model::usage::rollup::Measurements;

use crate::store::{RollupReader, Store, with_database_timeout};

/// Days that findings do not need are freed this long after the last request for them.
const OLD_DAYS_KEPT_FOR: Duration = Duration::from_secs(3600);
/// After a refresh it pauses for this many times what that took, up to `PAUSE_MAX`.
const PAUSE_FACTOR: u32 = 4;
const PAUSE_MAX: Duration = Duration::from_secs(10);

/// The rollups that a server has in memory.
pub struct RollupCache {
    reader: RollupReader,
    store: Store,
    next_refresh: Instant,
    old_days_requested_at: Instant,
}

impl RollupCache {
    pub fn new(store: Store) -> RollupCache {
        RollupCache {
            reader: RollupReader::default(),
            store,
            next_refresh: Instant::now(),
            old_days_requested_at: Instant::now(),
        }
    }

    /// The measurements since `from`. Those since `always_kept_from` are never freed.
    pub async fn measurements(
        &mut self,
        from: Timestamp,
        always_kept_from: Timestamp,
    ) -> Result<Arc<Measurements>> {
        let start = Instant::now();
        if from < always_kept_from {
            self.old_days_requested_at = start;
        } else if self.old_days_requested_at.elapsed() > OLD_DAYS_KEPT_FOR {
            self.reader.forget_before(always_kept_from);
        }
        if self.next_refresh <= start || !self.reader.reaches_back_to(from) {
            if let Err(error) = with_database_timeout(self.reader.refresh(&self.store, from)).await
            {
                self.reader = RollupReader::default();
                return Err(error);
            }
            self.next_refresh = Instant::now() + (start.elapsed() * PAUSE_FACTOR).min(PAUSE_MAX);
        }
        Ok(self.reader.measurements.clone())
    }
}

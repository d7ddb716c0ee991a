//! Deletes samples, traces and rollups once they are older than the server is told to keep them.

use anyhow::Result;
use clap::{Args, value_parser};
use slicebook_model::time::{DAY, Timestamp, Zone};
use slicebook_model::usage::rollup::DayNumber;

use super::partitions::ExpiryLimits;
use super::pool::Store;

/// The options that say how long usage and cost history are kept.
#[derive(Args, Clone, Copy)]
pub struct Retention {
    /// Days of single samples to keep, before a cluster's newest. Their rollups and the audit trail
    /// stay
    #[arg(long, env = "SLICEBOOK_KEEP_SAMPLES", value_name = "DAYS", default_value_t = 14)]
    #[arg(value_parser = value_parser!(i64).range(1..=36_500))]
    keep_samples: i64,
    /// Days after which all usage is deleted, with its rollups and the audit trail [default: never]
    #[arg(long, env = "SLICEBOOK_KEEP_USAGE", value_name = "DAYS")]
    #[arg(value_parser = value_parser!(i64).range(1..=36_500))]
    keep_usage: Option<i64>,
    /// Days of cost history to keep at least. Earlier months, in UTC, are deleted with their usage.
    /// Closed months' statements stay [default: for ever]
    #[arg(long, env = "SLICEBOOK_KEEP_HISTORY", value_name = "DAYS")]
    #[arg(value_parser = value_parser!(i64).range(1..=36_500))]
    keep_history: Option<i64>,
}

impl Retention {
    /// The start of the first month whose cost history is kept, unless all are.
    pub fn history_cutoff(self, now: Timestamp) -> Option<Timestamp> {
        let oldest_kept = (now - self.keep_history? * DAY).max(0);
        Some(Zone::UTC.midnight(Zone::UTC.local(oldest_kept).date().first_of_month()))
    }
}

impl Store {
    /// Deletes the usage that is no longer to be kept.
    pub async fn expire(&self, retention: Retention, now: Timestamp) -> Result<()> {
        let first_history_day = retention.history_cutoff(now).unwrap_or(0) / DAY;
        let first_kept_day =
            retention.keep_usage.map_or(0, |days| now / DAY - days).max(first_history_day);
        let limits = ExpiryLimits { first_kept_day, sample_days: retention.keep_samples };
        self.drop_expired_partitions(limits).await?;
        for state in self.rollup_states().await? {
            let first_sample_day = first_kept_day.max(state.newest_day - retention.keep_samples);
            self.expire_cluster(&state.cluster, first_sample_day, first_kept_day).await?;
        }
        Ok(())
    }

    async fn expire_cluster(
        &self,
        cluster: &str,
        first_sample_day: DayNumber,
        first_kept_day: DayNumber,
    ) -> Result<()> {
        // There is nearly always nothing to delete, and looking takes no write lock.
        let expired = sqlx::query(
            "SELECT 1 FROM usage WHERE cluster = $1 AND ends <= $2 \
             UNION ALL SELECT 1 FROM rollups WHERE cluster = $1 AND day < $3 LIMIT 1",
        )
        .bind(cluster)
        .bind(first_sample_day * DAY)
        .bind(first_kept_day)
        .fetch_optional(&self.pool)
        .await?;
        if expired.is_none() {
            return Ok(());
        }
        let Some(mut transaction) = self.begin_maintaining_cluster(cluster).await? else {
            return Ok(());
        };
        sqlx::query("DELETE FROM usage WHERE cluster = $1 AND ends <= $2")
            .bind(cluster)
            .bind(first_sample_day * DAY)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("DELETE FROM traces WHERE cluster = $1 AND ends <= $2")
            .bind(cluster)
            .bind(first_kept_day * DAY)
            .execute(&mut *transaction)
            .await?;
        let erased = sqlx::query("DELETE FROM rollups WHERE cluster = $1 AND day < $2")
            .bind(cluster)
            .bind(first_kept_day)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE rollup_states SET erasures = erasures + $2 WHERE cluster = $1")
            .bind(cluster)
            .bind(erased.rows_affected() as i64)
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }
}

//! Writes rollups, one row for each node, source and day, and coarsens them as they age.
//!
//! A body is a `Rollup` in postcard's format, compressed with zstd.

use anyhow::{Result, ensure};
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{DAY, HOUR, Span};
use slicebook_model::usage::rollup::{DayNumber, HOURLY_DAYS, Rollup, bucket_length_at_age};
use slicebook_model::usage::track::FINEST_BUCKET;
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, FromRow};
use tokio::task::spawn_blocking;

use super::encoding::BodyRow;
use super::partitions::PartitionedTable;
use super::pool::Store;
use super::row::sql_row;

/// Rises with any change to a rollup's types, since postcard stores no field names.
const FORMAT: i64 = 1;
/// Kept small, since collectors wait for the lock meanwhile.
const COARSENED_PER_COMMIT: i64 = 32;

fn encode(rollup: &Rollup) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&postcard::to_stdvec(rollup)?, zstd::DEFAULT_COMPRESSION_LEVEL)?)
}

pub(super) fn decode(format: i64, body: &[u8]) -> Result<Rollup> {
    ensure!(format <= FORMAT, "it holds usage from a newer Slicebook. Upgrade this one.");
    Ok(postcard::from_bytes(&zstd::decode_all(body)?)?)
}

/// The primary key of a row of `rollups`.
pub(super) struct RollupKey<'a> {
    pub cluster: &'a str,
    pub day: DayNumber,
    pub node: &'a str,
    pub source: &'a str,
}

sql_row! {
    /// A row of `rollup_states`.
    pub(super) struct ClusterRollupState {
        pub cluster: String,
        revision: i64,
        /// The age of a cluster's rollups and samples is counted from this day.
        pub newest_day: DayNumber,
    }
}

sql_row! {
    struct RollupKeyRow {
        day: DayNumber,
        node: String,
        source: String,
    }
}

impl RollupKeyRow {
    fn key<'a>(&'a self, cluster: &'a str) -> RollupKey<'a> {
        RollupKey { cluster, day: self.day, node: &self.node, source: &self.source }
    }
}

impl RollupKey<'_> {
    /// Replaces the stored rollup, or an empty one, with `change` of it, coarsened for its age.
    pub async fn update(
        &self,
        connection: &mut AnyConnection,
        change: impl FnOnce(Rollup) -> Rollup + Send + 'static,
    ) -> Result<()> {
        PartitionedTable::Rollups.make_partition(connection, self.day * DAY).await?;
        let state = self.raise_revision(connection).await?;
        let stored = self
            .query(
                "SELECT format, body FROM rollups \
                 WHERE cluster = $1 AND day = $2 AND node = $3 AND source = $4",
            )
            .fetch_optional(&mut *connection)
            .await?;
        let stored = stored.as_ref().map(BodyRow::from_row).transpose()?;
        let bucket_length = bucket_length_at_age(state.newest_day - self.day);
        let body = spawn_blocking(move || {
            let rollup = match stored {
                Some(row) => decode(row.format, &row.body)?,
                None => Rollup::default(),
            };
            encode(&change(rollup).coarsened(bucket_length))
        })
        .await??;
        self.query(
            "INSERT INTO rollups (cluster, day, node, source, grain, revision, format, body) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
             ON CONFLICT (cluster, day, node, source) \
             DO UPDATE SET grain = $5, revision = $6, format = $7, body = $8",
        )
        .bind(bucket_length)
        .bind(state.revision)
        .bind(FORMAT)
        .bind(body)
        .execute(connection)
        .await?;
        Ok(())
    }

    async fn raise_revision(&self, connection: &mut AnyConnection) -> Result<ClusterRollupState> {
        let query = sqlx::query_as(
            "INSERT INTO rollup_states (cluster, revision, erasures, newest_day) \
             VALUES ($1, 1, 0, $2) \
             ON CONFLICT (cluster) DO UPDATE SET revision = rollup_states.revision + 1, \
             newest_day = \
             CASE WHEN rollup_states.newest_day < $2 THEN $2 ELSE rollup_states.newest_day END \
             RETURNING cluster, revision, newest_day",
        );
        Ok(query.bind(self.cluster).bind(self.day).fetch_one(connection).await?)
    }

    /// A statement with the key bound as `$1` to `$4`.
    fn query(&self, statement: &'static str) -> Query<'static, Any, AnyArguments> {
        sqlx::query(statement).bind(self.cluster).bind(self.day).bind(self.node).bind(self.source)
    }
}

/// Takes a period out of all of a source's rollups.
pub(super) async fn remove_period(
    connection: &mut AnyConnection,
    cluster: &str,
    source: BatchSource,
    period: Span,
) -> Result<()> {
    let rows: Vec<RollupKeyRow> = sqlx::query_as(
        "SELECT day, node, source FROM rollups \
         WHERE cluster = $1 AND source = $2 AND day >= $3 AND day <= $4",
    )
    .bind(cluster)
    .bind(source.name())
    .bind(period.start / DAY)
    .bind(period.end / DAY)
    .fetch_all(&mut *connection)
    .await?;
    for row in rows {
        row.key(cluster).update(connection, move |rollup| rollup.without_spans(&[period])).await?;
    }
    Ok(())
}

impl Store {
    pub(super) async fn rollup_states(&self) -> Result<Vec<ClusterRollupState>> {
        let query = sqlx::query_as("SELECT cluster, revision, newest_day FROM rollup_states");
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// Coarsens some of the rollups that are too fine for their age. Returns whether there were
    /// any, and so may be more.
    pub async fn coarsen_old_rollups(&self) -> Result<bool> {
        let mut has_coarsened = false;
        for ClusterRollupState { cluster, newest_day, .. } in self.rollup_states().await? {
            let too_fine: Vec<RollupKeyRow> = sqlx::query_as(
                "SELECT day, node, source FROM rollups \
                 WHERE cluster = $1 AND grain = $2 AND day < $3 \
                 UNION ALL \
                 SELECT day, node, source FROM rollups \
                 WHERE cluster = $1 AND grain = $4 AND day < $5 LIMIT $6",
            )
            .bind(&cluster)
            .bind(FINEST_BUCKET)
            .bind(newest_day)
            .bind(HOUR)
            .bind(newest_day - HOURLY_DAYS)
            .bind(COARSENED_PER_COMMIT)
            .fetch_all(&self.pool)
            .await?;
            if too_fine.is_empty() {
                continue;
            }
            let Some(mut transaction) = self.begin_maintaining_cluster(&cluster).await? else {
                continue;
            };
            for row in &too_fine {
                row.key(&cluster).update(&mut transaction, |unchanged| unchanged).await?;
            }
            transaction.commit().await?;
            has_coarsened = true;
        }
        Ok(has_coarsened)
    }
}

#[cfg(test)]
mod tests {
    use slicebook_model::usage::serving::{Scrape, ScrapeTracker};
    use slicebook_model::usage::{NodeUsage, dcgm};

    use super::*;
    use crate::store::encoding::sha256_hex;

    /// If this fails, stored rollups no longer open. Raise `FORMAT`, and keep a reader for the old
    /// one.
    #[test]
    fn the_stored_form_stays_as_it_is() {
        let page = r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-0",namespace="lab",pod="a"} 50"#;
        let usage = NodeUsage::from_snapshot(Span::new(0, 60), dcgm::read_page(page));
        let mut server = ScrapeTracker::new("lab", "a");
        for time in [0, 60] {
            let page = format!("tgi_request_generated_tokens_sum {time}");
            server.observe(time, Scrape::of_page(&page));
        }
        let rollup = Rollup { servers: server.take(), ..Rollup::from_usage(&usage) };
        assert_eq!(decode(FORMAT, &encode(&rollup).unwrap()).unwrap(), rollup);
        assert_eq!(&sha256_hex(&postcard::to_stdvec(&rollup).unwrap())[..16], "8bdd86a3a8ab2f13");
    }
}

//! Digests by node, source and day. They grow coarser with age, and nothing here touches facts.
//!
//! A body is a `Digest` in postcard's format, compressed with zstd.

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
use slicebook_model::usage::rollup::{DayNumber, HOURLY_DAYS, Rollup, bucket_length_at_age};
use slicebook_model::usage::track::FINEST_BUCKET;
use sqlx::AnyConnection;
use tokio::task::spawn_blocking;

use super::Store;
use super::location::make_partitions;

/// Rises with any change to a digest's types.
const FORMAT: i64 = 1;
/// Collectors wait for the writer meanwhile.
const AGED_PER_COMMIT: i64 = 32;

#[derive(Args, Clone, Copy)]
pub struct Retention {
    /// Days of single samples to keep, before a cluster's newest. Their rollups and the audit trail stay
    #[arg(long, env = "SLICEBOOK_KEEP_SAMPLES", value_name = "DAYS", default_value_t = 14, value_parser = value_parser!(i64).range(1..=36_500))]
    keep_samples: i64,
    /// Days after which all usage is deleted, with its rollups and the audit trail. Cost history always stays [default: never]
    #[arg(long, env = "SLICEBOOK_KEEP_USAGE", value_name = "DAYS", value_parser = value_parser!(i64).range(1..=36_500))]
    keep_usage: Option<i64>,
}

fn pack(digest: &Rollup) -> Result<Vec<u8>> {
    Ok(zstd::bulk::compress(&postcard::to_stdvec(digest)?, zstd::DEFAULT_COMPRESSION_LEVEL)?)
}

pub(super) fn unpack(format: i64, body: &[u8]) -> Result<Rollup> {
    ensure!(format <= FORMAT, "it holds usage from a newer Slicebook. Upgrade this one.");
    Ok(postcard::from_bytes(&zstd::decode_all(body)?)?)
}

/// Where one digest is filed.
pub(super) struct Shelf<'a> {
    pub cluster: &'a str,
    pub day: DayNumber,
    pub node: &'a str,
    pub source: &'a str,
}

impl Shelf<'_> {
    /// Replaces its digest with a changed one, as coarse as its age asks.
    pub async fn change(
        &self,
        connection: &mut AnyConnection,
        change: impl FnOnce(Rollup) -> Rollup + Send + 'static,
    ) -> Result<()> {
        make_partitions(connection, self.day * DAY).await?;
        let raise = sqlx::query_as(
            "INSERT INTO rollup_states (cluster, revision, erasures, newest_day) VALUES ($1, 1, 0, $2) \
             ON CONFLICT (cluster) DO UPDATE SET revision = rollup_states.revision + 1, \
             newest_day = CASE WHEN rollup_states.newest_day < $2 THEN $2 ELSE rollup_states.newest_day END \
             RETURNING revision, newest_day",
        );
        let (revision, newest): (i64, DayNumber) =
            raise.bind(self.cluster).bind(self.day).fetch_one(&mut *connection).await?;
        let query = |statement| {
            sqlx::query(statement)
                .bind(self.cluster)
                .bind(self.day)
                .bind(self.node)
                .bind(self.source)
        };
        let read = query(
            "SELECT format, body FROM rollups WHERE cluster = $1 AND day = $2 AND node = $3 AND source = $4",
        );
        let stored: Option<(i64, Vec<u8>)> = read
            .fetch_optional(&mut *connection)
            .await?
            .as_ref()
            .map(sqlx::FromRow::from_row)
            .transpose()?;
        let grain = bucket_length_at_age(newest - self.day);
        let changed = move || {
            let stored = stored.map(|(format, body)| unpack(format, &body)).transpose()?;
            pack(&change(stored.unwrap_or_default()).coarsened(grain))
        };
        let write = query(
            "INSERT INTO rollups (cluster, day, node, source, grain, revision, format, body) VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
             ON CONFLICT (cluster, day, node, source) DO UPDATE SET grain = $5, revision = $6, format = $7, body = $8",
        );
        write
            .bind(grain)
            .bind(revision)
            .bind(FORMAT)
            .bind(spawn_blocking(changed).await??)
            .execute(connection)
            .await?;
        Ok(())
    }
}

/// Takes a period out of all that a source measured.
pub(super) async fn cut(
    connection: &mut AnyConnection,
    cluster: &str,
    source: BatchSource,
    span: Span,
) -> Result<()> {
    let query = sqlx::query_as(
        "SELECT day, node FROM rollups WHERE cluster = $1 AND source = $2 AND day >= $3 AND day <= $4",
    );
    let query = query.bind(cluster).bind(source.name()).bind(span.start / DAY).bind(span.end / DAY);
    let shelves: Vec<(DayNumber, String)> = query.fetch_all(&mut *connection).await?;
    for (day, node) in shelves {
        let shelf = Shelf { cluster, day, node: &node, source: source.name() };
        shelf.change(connection, move |digest| digest.without_spans(&[span])).await?;
    }
    Ok(())
}

impl Store {
    async fn newest_days(&self) -> Result<Vec<(String, DayNumber)>> {
        Ok(sqlx::query_as("SELECT cluster, newest_day FROM rollup_states")
            .fetch_all(&self.pool)
            .await?)
    }

    /// Coarsens some rollups that have grown older. Returns whether there were any, and so may be more.
    pub async fn age(&self) -> Result<bool> {
        let mut has_aged = false;
        for (cluster, newest) in self.newest_days().await? {
            let query = sqlx::query_as(
                "SELECT day, node, source FROM rollups WHERE cluster = $1 AND grain = $2 AND day < $3 \
                 UNION ALL SELECT day, node, source FROM rollups WHERE cluster = $1 AND grain = $4 AND day < $5 LIMIT $6",
            );
            let query = query
                .bind(&cluster)
                .bind(FINEST_BUCKET)
                .bind(newest)
                .bind(HOUR)
                .bind(newest - HOURLY_DAYS);
            let due: Vec<(DayNumber, String, String)> =
                query.bind(AGED_PER_COMMIT).fetch_all(&self.pool).await?;
            if !due.is_empty() {
                let mut transaction = self.begin_writing().await?;
                for (day, node, source) in &due {
                    Shelf { cluster: &cluster, day: *day, node, source }
                        .change(&mut transaction, |same| same)
                        .await?;
                }
                transaction.commit().await?;
                has_aged = true;
            }
        }
        Ok(has_aged)
    }

    /// Deletes the samples and rollups that are no longer to be kept.
    pub async fn expire(&self, retention: Retention, now: Timestamp) -> Result<()> {
        let first_kept = retention.keep_usage.map_or(0, |days| now / DAY - days);
        for (cluster, newest) in self.newest_days().await? {
            let sampled_from = first_kept.max(newest - retention.keep_samples) * DAY;
            let due = sqlx::query(
                "SELECT 1 FROM usage WHERE cluster = $1 AND ends <= $2 UNION ALL SELECT 1 FROM rollups WHERE cluster = $1 AND day < $3 LIMIT 1",
            );
            if due
                .bind(&cluster)
                .bind(sampled_from)
                .bind(first_kept)
                .fetch_optional(&self.pool)
                .await?
                .is_none()
            {
                continue;
            }
            let mut transaction = self.begin_writing().await?;
            let before = |statement, time: i64| sqlx::query(statement).bind(&cluster).bind(time);
            before("DELETE FROM usage WHERE cluster = $1 AND ends <= $2", sampled_from)
                .execute(&mut *transaction)
                .await?;
            before("DELETE FROM traces WHERE cluster = $1 AND ends <= $2", first_kept * DAY)
                .execute(&mut *transaction)
                .await?;
            let erased = before("DELETE FROM rollups WHERE cluster = $1 AND day < $2", first_kept)
                .execute(&mut *transaction)
                .await?;
            let count = before(
                "UPDATE rollup_states SET erasures = erasures + $2 WHERE cluster = $1",
                erased.rows_affected() as i64,
            );
            count.execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use slicebook_model::usage::serving::{Scrape, ScrapeTracker};
    use slicebook_model::usage::{NodeUsage, dcgm};

    use super::*;

    /// If this fails, stored rollups no longer open. Raise `FORMAT`, and keep a reader for the old one.
    #[test]
    fn the_stored_form_stays_as_it_is() {
        let page = r#"DCGM_FI_DEV_GPU_UTIL{UUID="GPU-0",namespace="lab",pod="a"} 50"#;
        let mut follower = ScrapeTracker::new("lab", "a");
        for time in [0, 60] {
            follower.observe(
                time,
                Scrape::of_page(&format!("tgi_request_generated_tokens_sum {time}")),
            );
        }
        let digest = Rollup {
            servers: follower.take(),
            ..Rollup::from_usage(&NodeUsage::from_snapshot(Span::new(0, 60), dcgm::read_page(page)))
        };
        assert_eq!(unpack(FORMAT, &pack(&digest).unwrap()).unwrap(), digest);
        assert_eq!(
            &super::super::digest(&postcard::to_stdvec(&digest).unwrap())[..16],
            "8bdd86a3a8ab2f13"
        );
    }
}

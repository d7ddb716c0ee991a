//! Deletes the facts of expired months, but for those of the objects that outlast them.

use std::collections::HashSet;

use anyhow::Result;
use slicebook_accounting::history::Survivors;
use slicebook_model::cluster::{Batch, BatchSource};
use slicebook_model::time::Timestamp;
use tokio::task::block_in_place;

use super::block::{self, BlockRow, FactBlock};
use super::pool::Store;

/// So many blocks are replaced in one transaction, or fewer if they are large.
const BLOCKS_PER_STEP: usize = 200;
const BYTES_PER_STEP: usize = 1 << 20;

impl Store {
    /// Takes all time before `cutoff` out of every answer. [`Store::trim_blocks`] then deletes it.
    pub async fn expire_history(&self, cutoff: Timestamp) -> Result<()> {
        let expiring: Vec<String> = sqlx::query_scalar(
            "SELECT name FROM clusters WHERE kept_since < $1 \
             AND EXISTS (SELECT 1 FROM blocks WHERE cluster = name AND starts < $1 AND source <> $2)",
        )
        .bind(cutoff)
        .bind(BatchSource::Node.name())
        .fetch_all(&self.pool)
        .await?;
        for cluster in expiring {
            let mut transaction = self.begin_writing_cluster(&cluster).await?;
            // The revision rises so that open pages ask again.
            sqlx::query("UPDATE clusters SET kept_since = $2, revision = revision + 1 WHERE name = $1 AND kept_since < $2")
                .bind(&cluster)
                .bind(cutoff)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;
        }
        Ok(())
    }

    /// Whether any block up to a revision still has time before `cutoff`.
    pub async fn has_blocks_before(
        &self,
        cluster: &str,
        revision: i64,
        cutoff: Timestamp,
    ) -> Result<bool> {
        let query = sqlx::query(
            "SELECT 1 FROM blocks WHERE cluster = $1 AND revision <= $2 AND starts < $3 AND source <> $4 LIMIT 1",
        );
        let query = query.bind(cluster).bind(revision).bind(cutoff).bind(BatchSource::Node.name());
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    /// `survivors` are as of `revision`. After each step the blocks give the same ledger from `cutoff`
    /// on, so it may be interrupted.
    pub async fn trim_blocks(
        &self,
        cluster: &str,
        revision: i64,
        cutoff: Timestamp,
        survivors: &Survivors,
    ) -> Result<()> {
        let runs = self.runs_at(cluster, cutoff).await?;
        let digests: Vec<String> =
            sqlx::query_scalar("SELECT digest FROM blocks WHERE cluster = $1 AND revision <= $2 AND starts < $3 ORDER BY revision")
                .bind(cluster)
                .bind(revision)
                .bind(cutoff)
                .fetch_all(&self.pool)
                .await?;
        let mut rows: Vec<BlockRow> = Vec::new();
        for (index, digest) in digests.iter().enumerate() {
            let query = sqlx::query_as(
                "SELECT revision, format, digest, body FROM blocks WHERE cluster = $1 AND digest = $2",
            );
            rows.extend(query.bind(cluster).bind(digest).fetch_optional(&self.pool).await?);
            let bytes: usize = rows.iter().map(|row| row.body.len()).sum();
            if rows.len() == BLOCKS_PER_STEP
                || bytes >= BYTES_PER_STEP
                || index + 1 == digests.len()
            {
                let trimmed = block_in_place(|| trimmed_blocks(&rows, survivors, &runs))?;
                if !self
                    .replace_blocks(cluster, cutoff, &std::mem::take(&mut rows), &trimmed)
                    .await?
                {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The watches that were running at a time.
    async fn runs_at(&self, cluster: &str, time: Timestamp) -> Result<Vec<u64>> {
        let rows: Vec<BlockRow> = sqlx::query_as(
            "SELECT revision, format, digest, body FROM blocks WHERE cluster = $1 AND source = $2 AND starts <= $3 AND ends >= $3",
        )
        .bind(cluster)
        .bind(BatchSource::Watch.name())
        .bind(time)
        .fetch_all(&self.pool)
        .await?;
        let mut runs = Vec::new();
        for row in rows {
            runs.extend(row.decode()?.watch_position.map(|position| position.run));
        }
        Ok(runs)
    }

    /// Returns false, and changes nothing, if another process has changed the blocks or the expiry.
    async fn replace_blocks(
        &self,
        cluster: &str,
        cutoff: Timestamp,
        rows: &[BlockRow],
        trimmed: &[FactBlock],
    ) -> Result<bool> {
        let mut transaction = self.begin_writing_cluster(cluster).await?;
        let kept_since: Option<Timestamp> =
            sqlx::query_scalar("SELECT kept_since FROM clusters WHERE name = $1")
                .bind(cluster)
                .fetch_optional(&mut *transaction)
                .await?;
        if kept_since != Some(cutoff) {
            return Ok(false);
        }
        for row in rows {
            if !block::delete(&mut transaction, &row.digest).await? {
                return Ok(false);
            }
        }
        let revision = rows.iter().map(|row| row.revision).max().unwrap_or(0);
        for block in trimmed {
            block.insert(&mut transaction, revision, None).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}

fn trimmed_blocks(
    rows: &[BlockRow],
    survivors: &Survivors,
    runs: &[u64],
) -> Result<Vec<FactBlock>> {
    let mut batches = Vec::new();
    for row in rows {
        batches.extend(survivors.trim(row.decode()?, runs));
    }
    let mut blocks = Vec::new();
    for mut batch in Batch::merged(batches) {
        // Each listing has repeated the objects that lived long.
        let mut known = HashSet::new();
        batch.observations.retain(|it| known.insert(serde_json::to_string(it).unwrap_or_default()));
        blocks.push(FactBlock::from_batch(&batch));
    }
    Ok(blocks)
}

//! Loads the stored facts, and writes imported or backfilled ones.

use anyhow::{Context, Result};
use slicebook_model::cluster::Facts;
use sqlx::AnyConnection;

use super::block::{self, BlockRow, FactBlock};
use super::pool::Store;
use super::revisions::Revisions;
use super::settings::SettingsChange;
use super::usage::{UsageBlock, UsageImport};

impl Store {
    pub async fn load_facts(&self) -> Result<Facts> {
        let mut latest = self.revisions().await?;
        self.load_new_facts(Facts::history(), &Revisions::default(), &mut latest).await
    }

    /// Adds to `facts` everything that was stored after `seen`. Raises `latest` to the newest
    /// block that it found, which may have been written since `latest` was read.
    pub async fn load_new_facts(
        &self,
        facts: Facts,
        seen: &Revisions,
        latest: &mut Revisions,
    ) -> Result<Facts> {
        let mut rows = Vec::new();
        for (cluster, revision) in &mut latest.facts {
            let new_rows: Vec<BlockRow> = sqlx::query_as(
                "SELECT revision, format, digest, body FROM blocks \
                 WHERE cluster = $1 AND revision > $2 ORDER BY revision",
            )
            .bind(cluster)
            .bind(seen.facts.get(cluster).copied().unwrap_or(0))
            .fetch_all(&self.pool)
            .await?;
            if let Some(newest) = new_rows.last() {
                *revision = newest.revision.max(*revision);
            }
            rows.extend(new_rows);
        }
        tokio::task::spawn_blocking(move || add_rows(facts, rows))
            .await?
            .context("the database cannot be read")
    }

    /// Stores everything or nothing, and returns whether any block was new. If none was, `usage`
    /// is taken to be stored already.
    pub async fn write(
        &self,
        blocks: &[FactBlock],
        usage: Vec<UsageBlock>,
        change: Option<&SettingsChange>,
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let has_new_blocks = write_blocks(blocks, change, &mut transaction).await?;
        if has_new_blocks {
            for block in usage {
                block.insert(&mut transaction).await?;
            }
        }
        transaction.commit().await?;
        Ok(has_new_blocks)
    }

    /// Like [`Store::write`], for files: a usage file counts even if its pods were stored before.
    pub async fn import(
        &self,
        blocks: &[FactBlock],
        usage: Option<UsageImport>,
        change: Option<&SettingsChange>,
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let has_new_blocks = write_blocks(blocks, change, &mut transaction).await?;
        if let Some(usage) = usage {
            usage.insert(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(has_new_blocks)
    }
}

/// Decodes on a second thread while this one adds the batches.
fn add_rows(mut facts: Facts, rows: Vec<BlockRow>) -> Result<Facts> {
    let (sender, batches) = std::sync::mpsc::sync_channel(2);
    std::thread::spawn(move || {
        for row in rows {
            if sender.send(row.decode()).is_err() {
                break;
            }
        }
    });
    for batch in batches {
        facts.add_batch(batch?)?;
    }
    Ok(facts)
}

/// Returns whether any block was new.
async fn write_blocks(
    blocks: &[FactBlock],
    change: Option<&SettingsChange>,
    connection: &mut AnyConnection,
) -> Result<bool> {
    block::check_against_watch(blocks, connection).await?;
    let mut has_new_blocks = false;
    for block in blocks {
        block.check_nodes_are_unclaimed(connection).await?;
        has_new_blocks |= block.append(connection, None).await?;
    }
    if let Some(change) = change {
        change.store(connection).await?;
    }
    Ok(has_new_blocks)
}

//! Loads the stored facts, and writes imported or backfilled ones.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use slicebook_model::cluster::Facts;
use sqlx::{Any, AnyConnection, Transaction};

use super::block::{self, BlockRow, FactBlock};
use super::change_log::log_change;
use super::new_nodes::NewNodes;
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
        let mut transaction = self.begin_import(blocks, &usage).await?;
        let mut new_nodes = NewNodes::default();
        let has_new_blocks = write_blocks(blocks, &mut new_nodes, &mut transaction).await?;
        if has_new_blocks {
            for block in usage {
                block.insert(&mut transaction).await?;
            }
        }
        if let Some(change) = change {
            change.store(&mut transaction).await?;
        }
        new_nodes.confirm(&mut transaction).await?;
        transaction.commit().await?;
        Ok(has_new_blocks)
    }

    /// Like [`Store::write`], for files: a usage file counts even if its pods were stored before.
    pub async fn import(
        &self,
        blocks: &[FactBlock],
        mut usage: Option<UsageImport>,
        change: Option<&SettingsChange>,
    ) -> Result<bool> {
        let usage_blocks = match &mut usage {
            Some(usage) => std::mem::take(&mut usage.blocks),
            None => Vec::new(),
        };
        let mut transaction = self.begin_import(blocks, &usage_blocks).await?;
        let mut new_nodes = NewNodes::default();
        let has_new_blocks = write_blocks(blocks, &mut new_nodes, &mut transaction).await?;
        for block in usage_blocks {
            block.insert(&mut transaction).await?;
        }
        // The rest takes locks that all clusters share, so it comes last.
        if let Some(change) = change {
            change.store(&mut transaction).await?;
        }
        if let Some(usage) = usage {
            log_change(&mut transaction, &usage.author, &usage.description).await?;
        }
        new_nodes.confirm(&mut transaction).await?;
        transaction.commit().await?;
        Ok(has_new_blocks)
    }

    /// Locks the clusters that the blocks are of.
    async fn begin_import(
        &self,
        blocks: &[FactBlock],
        usage: &[UsageBlock],
    ) -> Result<Transaction<'static, Any>> {
        let times: Vec<_> = usage.iter().flat_map(UsageBlock::partition_times).collect();
        self.make_partitions_ahead(&times).await?;
        let mut clusters: BTreeSet<&str> = blocks.iter().map(FactBlock::cluster).collect();
        clusters.extend(usage.iter().map(UsageBlock::cluster));
        self.begin_writing_clusters(&clusters).await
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
    new_nodes: &mut NewNodes,
    connection: &mut AnyConnection,
) -> Result<bool> {
    block::check_against_watch(blocks, connection).await?;
    let mut has_new_blocks = false;
    for block in blocks {
        block.check_nodes_are_unclaimed(connection, new_nodes).await?;
        has_new_blocks |= block.append(connection, None).await?;
    }
    Ok(has_new_blocks)
}

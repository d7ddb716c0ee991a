//! Loads the stored facts, and writes imported or backfilled ones.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use rayon::prelude::*;
use slicebook_model::cluster::Batch;
use slicebook_model::time::Timestamp;
use sqlx::{Any, AnyConnection, Transaction};

use super::block::{self, BlockRow, FactBlock};
use super::change_log::log_change;
use super::new_nodes::NewNodes;
use super::pool::Store;
use super::row::sql_row;
use super::settings::SettingsChange;
use super::usage::{UsageBlock, UsageImport};

/// What is decoded at once. It grows to some tens of megabytes.
const BYTES_PER_PAGE: i64 = 600_000;
const BLOCKS_PER_PAGE: usize = 200;

sql_row! {
    struct ListedBlock {
        revision: i64,
        starts: i64,
        bytes: i64,
    }
}

/// Consecutive blocks of one cluster.
pub struct BlockPage {
    rows: Vec<BlockRow>,
    /// That of the last.
    pub revision: i64,
    /// When the period of the block after them begins, if there is one.
    pub next_start: Option<Timestamp>,
}

impl BlockPage {
    pub fn decode(&self) -> Result<Vec<Batch>> {
        let batches: Result<_> = self.rows.par_iter().map(BlockRow::decode).collect();
        batches.context("the database cannot be read")
    }
}

impl Store {
    /// The next few of a cluster's blocks after a revision. `None` if there are no more.
    pub async fn next_blocks(&self, cluster: &str, after: i64) -> Result<Option<BlockPage>> {
        let listed: Vec<ListedBlock> = sqlx::query_as(
            "SELECT revision, starts, CAST(LENGTH(body) AS BIGINT) AS bytes FROM blocks \
             WHERE cluster = $1 AND revision > $2 ORDER BY revision LIMIT $3",
        )
        .bind(cluster)
        .bind(after)
        .bind(BLOCKS_PER_PAGE as i64 + 1)
        .fetch_all(&self.pool)
        .await?;
        let mut revision = None;
        let mut bytes = 0;
        for block in listed.iter().take(BLOCKS_PER_PAGE) {
            if bytes < BYTES_PER_PAGE {
                bytes += block.bytes;
                revision = Some(block.revision);
            }
        }
        let Some(revision) = revision else { return Ok(None) };
        // Blocks that are merged meanwhile take the latest of their revisions, and so come later.
        let rows = sqlx::query_as(
            "SELECT revision, format, digest, body FROM blocks \
             WHERE cluster = $1 AND revision > $2 AND revision <= $3 ORDER BY revision",
        )
        .bind(cluster)
        .bind(after)
        .bind(revision)
        .fetch_all(&self.pool)
        .await?;
        let next_start = listed.iter().find(|block| block.revision > revision).map(|it| it.starts);
        Ok(Some(BlockPage { rows, revision, next_start }))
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
        if block.append(connection, None).await? {
            has_new_blocks = true;
            block.lift_expiry(connection).await?;
        }
    }
    Ok(has_new_blocks)
}

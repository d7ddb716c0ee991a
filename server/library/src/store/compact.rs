//! Merges collectors' small deliveries into large rows. No fact changes, so no revision rises.

use std::collections::BTreeSet;

use anyhow::Result;
use slicebook_model::cluster::{Batch, BatchSource};
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::rollup::Rollup;
use tokio::task::spawn_blocking;

use super::block::{self, BlockRow, FactBlock};
use super::inbox::{InboxRow, read_inbox};
use super::pool::Store;
use super::row::sql_row;
use super::usage::UsageBlock;

/// About an hour of a cluster's watch.
const BLOCKS_PER_MERGE: i64 = 720;
/// About an hour of a node's samples.
const DELIVERIES_PER_MERGE: i64 = 60;
/// Compressed. A few full listings of a large cluster come to this.
const MERGED_BYTES_MAX: usize = 4 << 20;

sql_row! {
    #[derive(Clone)]
    struct CollectorRow {
        cluster: String,
        /// Empty for a cluster's watch.
        node: String,
    }
}

/// Whether a step of compaction got its cluster's lock.
enum ClusterAccess {
    Granted,
    /// Something long has it, such as an import. The cluster is left for the next round.
    Locked,
}

impl Store {
    /// Does one round of work. Returns whether there was any, and so may be more.
    pub async fn compact(&self, now: Timestamp) -> Result<bool> {
        let clusters: Vec<String> = sqlx::query_scalar(
            "SELECT cluster FROM blocks WHERE loose_since IS NOT NULL \
             GROUP BY cluster HAVING COUNT(*) >= $1 OR MIN(loose_since) < $2",
        )
        .bind(BLOCKS_PER_MERGE)
        .bind(now - HOUR)
        .fetch_all(&self.pool)
        .await?;
        let mut has_compacted = false;
        let mut locked_clusters = BTreeSet::new();
        for cluster in &clusters {
            match self.compact_facts(cluster).await? {
                ClusterAccess::Granted => has_compacted = true,
                ClusterAccess::Locked => _ = locked_clusters.insert(cluster),
            }
        }
        let collectors: Vec<CollectorRow> = sqlx::query_as(
            "SELECT cluster, node FROM inbox \
             GROUP BY cluster, node HAVING COUNT(*) >= $1 OR MIN(received) < $2",
        )
        .bind(DELIVERIES_PER_MERGE)
        .bind(now - HOUR)
        .fetch_all(&self.pool)
        .await?;
        for collector in &collectors {
            if locked_clusters.contains(&collector.cluster) {
                continue;
            }
            match self.compact_inbox(collector).await? {
                ClusterAccess::Granted => has_compacted = true,
                ClusterAccess::Locked => _ = locked_clusters.insert(&collector.cluster),
            }
        }
        let has_coarsened = self.coarsen_old_rollups().await?;
        Ok(has_compacted || has_coarsened)
    }

    async fn compact_facts(&self, cluster: &str) -> Result<ClusterAccess> {
        let mut rows: Vec<BlockRow> = sqlx::query_as(
            "SELECT revision, format, digest, body FROM blocks \
             WHERE cluster = $1 AND loose_since IS NOT NULL ORDER BY loose_since LIMIT $2",
        )
        .bind(cluster)
        .bind(BLOCKS_PER_MERGE)
        .fetch_all(&self.pool)
        .await?;
        rows.truncate(count_within_size_limit(&rows));
        let digests: Vec<String> = rows.iter().map(|row| row.digest.clone()).collect();
        // A reader that had only some of the pieces reads them all again, which does no harm.
        let revision = rows.iter().map(|row| row.revision).max().unwrap_or(0);
        let merged = spawn_blocking(move || merge_blocks(&rows)).await??;

        let Some(mut transaction) = self.begin_maintaining_cluster(cluster).await? else {
            return Ok(ClusterAccess::Locked);
        };
        for digest in &digests {
            if !block::delete(&mut transaction, digest).await? {
                // Another process has merged or removed it meanwhile.
                return Ok(ClusterAccess::Granted);
            }
        }
        for block in merged {
            block.insert(&mut transaction, revision, None).await?;
        }
        transaction.commit().await?;
        Ok(ClusterAccess::Granted)
    }

    async fn compact_inbox(&self, collector: &CollectorRow) -> Result<ClusterAccess> {
        let CollectorRow { cluster, node } = collector;
        let rows = read_inbox(&self.pool, cluster, node, 0, DELIVERIES_PER_MERGE).await?;
        let Some(last) = rows.last().map(InboxRow::position) else {
            return Ok(ClusterAccess::Granted);
        };
        let row_count = rows.len() as u64;
        let collector = collector.clone();
        let blocks = spawn_blocking(move || merge_deliveries(&collector, &rows)).await??;

        let Some(mut transaction) = self.begin_maintaining_cluster(cluster).await? else {
            return Ok(ClusterAccess::Locked);
        };
        let deleted = sqlx::query(
            "DELETE FROM inbox \
             WHERE cluster = $1 AND node = $2 AND (received, epoch, sequence) <= ($3, $4, $5)",
        )
        .bind(cluster)
        .bind(node)
        .bind(last.received)
        .bind(last.epoch)
        .bind(last.sequence)
        .execute(&mut *transaction)
        .await?;
        if deleted.rows_affected() != row_count {
            // The inbox has changed meanwhile. The next round tries again.
            return Ok(ClusterAccess::Granted);
        }
        for block in blocks {
            block.insert(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(ClusterAccess::Granted)
    }
}

/// How many of the first rows to merge. The row that crosses the limit is included.
fn count_within_size_limit(rows: &[BlockRow]) -> usize {
    let mut bytes = 0;
    for (index, row) in rows.iter().enumerate() {
        if bytes >= MERGED_BYTES_MAX {
            return index;
        }
        bytes += row.body.len();
    }
    rows.len()
}

fn merge_blocks(rows: &[BlockRow]) -> Result<Vec<FactBlock>> {
    let batches = rows.iter().map(BlockRow::decode).collect::<Result<_>>()?;
    Ok(Batch::merged(batches).iter().map(FactBlock::from_batch).collect())
}

/// One block for each unbroken period of a node's samples, or one for a watch's inference servers.
fn merge_deliveries(collector: &CollectorRow, rows: &[InboxRow]) -> Result<Vec<UsageBlock>> {
    let CollectorRow { cluster, node } = collector;
    let contents = rows.iter().map(InboxRow::decode).collect::<Result<Vec<_>>>()?;
    if node.is_empty() {
        let rollup = Rollup::merged(contents.iter().map(DeliveryContent::rollup));
        return Ok(vec![UsageBlock::from_rollup(cluster, "", BatchSource::Watch, rollup)]);
    }
    let mut parts: Vec<(Span, NodeUsage)> = contents
        .into_iter()
        .filter_map(|content| Some((content.covered, content.usage?)))
        .collect();
    let mut blocks = Vec::new();
    for period in Span::union(parts.iter().map(|&(span, _)| span)) {
        let in_period = parts.extract_if(.., |(span, _)| span.overlap(period).is_some());
        let usage = NodeUsage::merged(in_period.map(|(_, usage)| usage));
        blocks.push(UsageBlock::from_samples(cluster, node, BatchSource::Node, period, usage)?);
    }
    Ok(blocks)
}

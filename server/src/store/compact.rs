//! Merges what collectors delivered piece by piece. It changes no fact, and so raises no revision of facts.

use anyhow::Result;
use slicebook_model::cluster::{Batch, BatchSource};
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::rollup::Rollup;
use tokio::task::spawn_blocking;

use super::Store;
use super::block::{self, FactBlock};
use super::usage::{UsageBlock, delivered};

/// Each is about an hour's worth.
const BLOCKS_PER_MERGE: i64 = 720;
const DELIVERIES_PER_MERGE: i64 = 60;
/// Compressed. A few full listings of a large cluster come to this.
const MERGED_BYTES_MAX: usize = 4 << 20;

impl Store {
    /// Returns whether there was anything to do, and so may be more.
    pub async fn compact(&self, now: Timestamp) -> Result<bool> {
        let clusters = sqlx::query_scalar(
            "SELECT cluster FROM blocks WHERE loose_since IS NOT NULL GROUP BY cluster HAVING COUNT(*) >= $1 OR MIN(loose_since) < $2",
        );
        let clusters: Vec<String> =
            clusters.bind(BLOCKS_PER_MERGE).bind(now - HOUR).fetch_all(&self.pool).await?;
        for cluster in &clusters {
            self.merge_facts(cluster).await?;
        }
        let nodes = sqlx::query_as(
            "SELECT cluster, node FROM inbox GROUP BY cluster, node HAVING COUNT(*) >= $1 OR MIN(received) < $2",
        );
        let nodes: Vec<(String, String)> =
            nodes.bind(DELIVERIES_PER_MERGE).bind(now - HOUR).fetch_all(&self.pool).await?;
        for (cluster, node) in &nodes {
            self.merge_usage(cluster, node).await?;
        }
        Ok(self.age().await? || !clusters.is_empty() || !nodes.is_empty())
    }

    async fn merge_facts(&self, cluster: &str) -> Result<()> {
        let query = sqlx::query_as(
            "SELECT revision, format, digest, body FROM blocks WHERE cluster = $1 AND loose_since IS NOT NULL ORDER BY loose_since LIMIT $2",
        );
        let mut loose: Vec<block::Stored> =
            query.bind(cluster).bind(BLOCKS_PER_MERGE).fetch_all(&self.pool).await?;
        let sums =
            loose.iter().scan(0, |sum, stored| Some(std::mem::replace(sum, *sum + stored.3.len())));
        loose.truncate(sums.take_while(|&before| before < MERGED_BYTES_MAX).count());
        let merge = move || {
            let batches = Batch::merged(loose.iter().map(block::unpack).collect::<Result<_>>()?);
            anyhow::Ok((batches.iter().map(FactBlock::from_batch).collect::<Vec<_>>(), loose))
        };
        let (merged, loose) = spawn_blocking(merge).await??;
        let mut transaction = self.begin_writing().await?;
        for (_, _, digest, _) in &loose {
            // Someone else has merged or removed it meanwhile.
            if !block::delete(&mut transaction, digest).await? {
                return Ok(());
            }
        }
        // A reader that had only some of the pieces reads them all again, which does no harm.
        let revision = loose.iter().map(|stored| stored.0).max().unwrap_or(0);
        for block in merged {
            block.insert(&mut transaction, revision, None).await?;
        }
        Ok(transaction.commit().await?)
    }

    async fn merge_usage(&self, cluster: &str, node: &str) -> Result<()> {
        let query = sqlx::query_as(
            "SELECT received, epoch, sequence, body FROM inbox WHERE cluster = $1 AND node = $2 ORDER BY received, epoch, sequence LIMIT $3",
        );
        let rows: Vec<(i64, i64, i64, Vec<u8>)> =
            query.bind(cluster).bind(node).bind(DELIVERIES_PER_MERGE).fetch_all(&self.pool).await?;
        let (Some(&(received, epoch, sequence, _)), count) = (rows.last(), rows.len()) else {
            return Ok(());
        };
        let names = [cluster, node].map(String::from);
        let merge = move || {
            let contents = rows.iter().map(|row| delivered(&row.3)).collect::<Result<Vec<_>>>()?;
            if names[1].is_empty() {
                let digest = Rollup::merged(contents.iter().map(DeliveryContent::rollup));
                return Ok(vec![UsageBlock::from_rollup(
                    &names[0],
                    "",
                    BatchSource::Watch,
                    digest,
                )]);
            }
            let mut parts: Vec<_> = contents
                .into_iter()
                .filter_map(|content| Some((content.covered, content.usage?)))
                .collect();
            let periods = Span::union(parts.iter().map(|&(span, _)| span));
            let block = |covered: Span| {
                let own = parts.extract_if(.., |(span, _)| span.overlap(covered).is_some());
                UsageBlock::from_samples(
                    &names[0],
                    &names[1],
                    BatchSource::Node,
                    covered,
                    NodeUsage::merged(own.map(|(_, usage)| usage)),
                )
            };
            periods.into_iter().map(block).collect::<Result<Vec<_>>>()
        };
        let blocks = spawn_blocking(merge).await??;
        let mut transaction = self.begin_writing().await?;
        let delete = sqlx::query(
            "DELETE FROM inbox WHERE cluster = $1 AND node = $2 AND (received, epoch, sequence) <= ($3, $4, $5)",
        );
        let deleted = delete
            .bind(cluster)
            .bind(node)
            .bind(received)
            .bind(epoch)
            .bind(sequence)
            .execute(&mut *transaction)
            .await?;
        // Otherwise the inbox has changed meanwhile, and the next round will do.
        if deleted.rows_affected() == count as u64 {
            for block in blocks {
                block.insert(&mut transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}

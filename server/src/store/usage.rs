//! Each node's samples.

use anyhow::{Result, anyhow};
use slicebook_collector::wire;
use slicebook_model::cluster::BatchSource;
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::Span;
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::trace::Trace;
use sqlx::AnyConnection;

use super::change_log::record;
use super::location::make_partitions;
use super::rollups::Shelf;
use super::{Store, columns, packed, traces};

/// Samples and their digest, made ready so that the writer has only to file them.
pub struct UsageBlock {
    cluster: String,
    node: String,
    source: BatchSource,
    /// Their period, they themselves, and their trace.
    samples: Option<(Span, [Vec<u8>; 2])>,
    digest: Rollup,
}

impl UsageBlock {
    pub fn from_samples(
        cluster: &str,
        node: &str,
        source: BatchSource,
        covered: Span,
        usage: NodeUsage,
    ) -> Result<UsageBlock> {
        let digest = Rollup::from_usage(&usage);
        let trace = packed(&Trace::of(covered, &usage))?;
        Ok(UsageBlock {
            samples: Some((covered, [columns::pack(usage)?, trace])),
            ..UsageBlock::from_rollup(cluster, node, source, digest)
        })
    }

    pub fn from_rollup(
        cluster: &str,
        node: &str,
        source: BatchSource,
        digest: Rollup,
    ) -> UsageBlock {
        UsageBlock { cluster: cluster.into(), node: node.into(), source, samples: None, digest }
    }

    /// Where its source has told of the same before, this counts.
    pub(super) async fn insert(self, connection: &mut AnyConnection) -> Result<()> {
        let cluster = self.cluster.as_str();
        let node = self.node.as_str();
        let source = self.source.name();
        if let Some((covered, bodies)) = self.samples {
            make_partitions(connection, covered.end).await?;
            let inserts = [
                (
                    "INSERT INTO usage (cluster, node, source, starts, ends, format, body) VALUES ($1, $2, $3, $4, $5, $6, $7)",
                    columns::FORMAT,
                ),
                (
                    "INSERT INTO traces (cluster, node, source, starts, ends, format, body) VALUES ($1, $2, $3, $4, $5, $6, $7)",
                    traces::FORMAT,
                ),
            ];
            for ((insert, format), body) in inserts.into_iter().zip(bodies) {
                let insert = sqlx::query(insert)
                    .bind(cluster)
                    .bind(node)
                    .bind(source)
                    .bind(covered.start)
                    .bind(covered.end);
                insert.bind(format).bind(body).execute(&mut *connection).await?;
            }
        }
        for (day, new) in self.digest.by_day() {
            Shelf { cluster, day, node, source }
                .change(connection, |stored| Rollup::merged([new, stored]))
                .await?;
        }
        Ok(())
    }
}

/// From a row of `inbox`.
pub(super) fn delivered(body: &[u8]) -> Result<DeliveryContent> {
    Ok(wire::unpack(body).map_err(|_| anyhow!("a stored delivery cannot be read"))?.content)
}

/// What sheets told, with its entry in the record of changes.
pub struct UsageImport {
    pub blocks: Vec<UsageBlock>,
    pub author: String,
    pub description: String,
}

impl UsageImport {
    pub(super) async fn insert(self, connection: &mut sqlx::AnyConnection) -> Result<()> {
        for block in self.blocks {
            block.insert(connection).await?;
        }
        record(connection, &self.author, &self.description).await
    }
}

impl Store {
    /// Each second comes from one source.
    pub async fn usage(&self, cluster: &str, node: &str, window: Span) -> Result<NodeUsage> {
        // One statement, since compaction moves rows between the two tables.
        let query = sqlx::query_as(
            "SELECT source, starts, ends, format, body FROM usage WHERE cluster = $1 AND node = $2 AND ends > $3 AND starts < $4 \
             UNION ALL SELECT '', 0, 0, 0, body FROM inbox WHERE cluster = $1 AND node = $2",
        );
        let rows: Vec<(String, i64, i64, i64, Vec<u8>)> = query
            .bind(cluster)
            .bind(node)
            .bind(window.start)
            .bind(window.end)
            .fetch_all(&self.pool)
            .await?;
        let gather = move || {
            let mut collected = Vec::new();
            let mut backfilled = Vec::new();
            for (source, start, end, format, body) in rows {
                let part = if source.is_empty() {
                    delivered(&body)
                        .map(|content| (content.covered, content.usage.unwrap_or_default()))?
                } else {
                    (Span::new(start, end), columns::unpack(format, &body)?)
                };
                if source == BatchSource::Prometheus.name() {
                    backfilled.push(part)
                } else {
                    collected.push(part)
                }
            }
            Ok(NodeUsage::merged_preferring_collected(collected, backfilled).within(window))
        };
        tokio::task::spawn_blocking(gather).await?
    }
}

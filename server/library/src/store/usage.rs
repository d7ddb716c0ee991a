//! Writes a node's samples with their trace and rollup, and reads the samples back.

use anyhow::Result;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::Span;
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::trace::Trace;
use sqlx::AnyConnection;

use super::change_log::log_change;
use super::encoding::compress_json;
use super::inbox::decode_delivery;
use super::location::make_partitions;
use super::pool::Store;
use super::rollups::RollupKey;
use super::row::sql_row;
use super::{columns, traces};

/// One node's usage from one source, already encoded, so that the writer only has to write.
pub struct UsageBlock {
    cluster: String,
    /// Empty for a cluster's inference servers.
    node: String,
    source: BatchSource,
    samples: Option<EncodedSamples>,
    rollup: Rollup,
}

struct EncodedSamples {
    covered: Span,
    columns: Vec<u8>,
    trace: Vec<u8>,
}

impl UsageBlock {
    pub fn from_samples(
        cluster: &str,
        node: &str,
        source: BatchSource,
        covered: Span,
        usage: NodeUsage,
    ) -> Result<UsageBlock> {
        let mut block = UsageBlock::from_rollup(cluster, node, source, Rollup::from_usage(&usage));
        let trace = compress_json(&Trace::of(covered, &usage))?;
        block.samples = Some(EncodedSamples { covered, columns: columns::encode(usage)?, trace });
        Ok(block)
    }

    /// For a source that gives no single samples.
    pub fn from_rollup(
        cluster: &str,
        node: &str,
        source: BatchSource,
        rollup: Rollup,
    ) -> UsageBlock {
        UsageBlock { cluster: cluster.into(), node: node.into(), source, samples: None, rollup }
    }

    /// Where its source has already reported on the same time, this block's rollup wins.
    pub(super) async fn insert(self, connection: &mut AnyConnection) -> Result<()> {
        let cluster = self.cluster.as_str();
        let node = self.node.as_str();
        let source = self.source.name();
        if let Some(samples) = self.samples {
            let covered = samples.covered;
            make_partitions(connection, covered.end).await?;
            sqlx::query(
                "INSERT INTO usage (cluster, node, source, starts, ends, format, body) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(cluster)
            .bind(node)
            .bind(source)
            .bind(covered.start)
            .bind(covered.end)
            .bind(columns::FORMAT)
            .bind(samples.columns)
            .execute(&mut *connection)
            .await?;
            sqlx::query(
                "INSERT INTO traces (cluster, node, source, starts, ends, format, body) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(cluster)
            .bind(node)
            .bind(source)
            .bind(covered.start)
            .bind(covered.end)
            .bind(traces::FORMAT)
            .bind(samples.trace)
            .execute(&mut *connection)
            .await?;
        }
        for (day, new) in self.rollup.by_day() {
            let key = RollupKey { cluster, day, node, source };
            key.update(connection, |stored| Rollup::merged([new, stored])).await?;
        }
        Ok(())
    }
}

/// The usage from imported files, with its entry for the change log.
pub struct UsageImport {
    pub blocks: Vec<UsageBlock>,
    pub author: String,
    pub description: String,
}

impl UsageImport {
    pub(super) async fn insert(self, connection: &mut AnyConnection) -> Result<()> {
        for block in self.blocks {
            block.insert(connection).await?;
        }
        log_change(connection, &self.author, &self.description).await
    }
}

sql_row! {
    /// A row of `usage`, or a row of `inbox` with an empty source and only a body.
    struct UsageRow {
        source: String,
        starts: i64,
        ends: i64,
        format: i64,
        body: Vec<u8>,
    }
}

impl UsageRow {
    fn decode(&self) -> Result<(Span, NodeUsage)> {
        if self.source.is_empty() {
            let content = decode_delivery(&self.body)?;
            return Ok((content.covered, content.usage.unwrap_or_default()));
        }
        Ok((Span::new(self.starts, self.ends), columns::decode(self.format, &self.body)?))
    }
}

impl Store {
    /// A node's samples in `window`. Backfilled ones only fill in what its collector missed.
    pub async fn usage(&self, cluster: &str, node: &str, window: Span) -> Result<NodeUsage> {
        // One statement, since compaction moves rows between the two tables.
        let rows: Vec<UsageRow> = sqlx::query_as(
            "SELECT source, starts, ends, format, body FROM usage \
             WHERE cluster = $1 AND node = $2 AND ends > $3 AND starts < $4 \
             UNION ALL SELECT '', 0, 0, 0, body FROM inbox WHERE cluster = $1 AND node = $2",
        )
        .bind(cluster)
        .bind(node)
        .bind(window.start)
        .bind(window.end)
        .fetch_all(&self.pool)
        .await?;
        tokio::task::spawn_blocking(move || merge_rows(rows, window)).await?
    }
}

fn merge_rows(rows: Vec<UsageRow>, window: Span) -> Result<NodeUsage> {
    let mut collected = Vec::new();
    let mut backfilled = Vec::new();
    for row in rows {
        if row.source == BatchSource::Prometheus.name() {
            backfilled.push(row.decode()?);
        } else {
            collected.push(row.decode()?);
        }
    }
    Ok(NodeUsage::merged_preferring_collected(collected, backfilled).within(window))
}

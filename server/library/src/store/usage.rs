//! Writes a node's samples with their trace and rollup, and reads the samples back.

use anyhow::Result;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{DAY, Span, Timestamp};
use slicebook_model::usage::NodeUsage;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::trace::Trace;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::encoding::{BodyRow, compress_json};
use super::inbox::decode_delivery;
use super::partitions::PartitionedTable;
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

    pub(super) fn cluster(&self) -> &str {
        &self.cluster
    }

    /// A time in each partition that it is written to.
    pub(super) fn partition_times(&self) -> Vec<Timestamp> {
        let mut times = Vec::new();
        if let Some(samples) = &self.samples {
            times.push(samples.covered.end);
        }
        if let Some(hull) = self.rollup.hull() {
            let days = hull.start / DAY..=(hull.end - 1) / DAY;
            times.extend(days.map(|day| day * DAY));
        }
        times
    }

    /// Where its source has already reported on the same time, this block's rollup wins.
    pub(super) async fn insert(mut self, connection: &mut AnyConnection) -> Result<()> {
        if let Some(EncodedSamples { covered, columns, trace }) = self.samples.take() {
            let columns = BodyRow { format: columns::FORMAT, body: columns };
            self.insert_row(connection, PartitionedTable::Usage, covered, columns).await?;
            let trace = BodyRow { format: traces::FORMAT, body: trace };
            self.insert_row(connection, PartitionedTable::Traces, covered, trace).await?;
        }
        let source = self.source.name();
        for (day, new) in self.rollup.by_day() {
            let key = RollupKey { cluster: &self.cluster, day, node: &self.node, source };
            key.update(connection, |stored| Rollup::merged([new, stored])).await?;
        }
        Ok(())
    }

    /// For `usage` and `traces`, which have the same columns.
    async fn insert_row(
        &self,
        connection: &mut AnyConnection,
        table: PartitionedTable,
        covered: Span,
        row: BodyRow,
    ) -> Result<()> {
        table.make_partition(connection, covered.end).await?;
        let statement = format!(
            "INSERT INTO {} (cluster, node, source, starts, ends, format, body) \
             VALUES ($1, $2, $3, $4, $5, $6, $7)",
            table.name()
        );
        sqlx::query(AssertSqlSafe(statement))
            .bind(&self.cluster)
            .bind(&self.node)
            .bind(self.source.name())
            .bind(covered.start)
            .bind(covered.end)
            .bind(row.format)
            .bind(row.body)
            .execute(connection)
            .await?;
        Ok(())
    }
}

/// The usage from imported files, with its entry for the change log.
pub struct UsageImport {
    pub blocks: Vec<UsageBlock>,
    pub author: String,
    pub description: String,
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

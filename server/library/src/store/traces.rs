//! Reads traces: which pods were allocated a node's devices, and which processes used them.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::trace::Trace;
use tokio::task::block_in_place;

use super::encoding::{BodyRow, decompress_json};
use super::inbox::decode_delivery;
use super::pool::Store;

/// Rises when older releases could no longer read a trace correctly.
pub(super) const FORMAT: i64 = 1;
/// Stands for the format in rows that come from the inbox.
const FROM_INBOX: i64 = 0;

/// How far a reader has followed a node's collector.
#[derive(Clone, Copy)]
pub struct TraceCursor {
    /// Compacted traces are read if they end after this.
    pub covered: Timestamp,
    /// The inbox is read from this time on, by the server's clock.
    pub received: Timestamp,
}

impl Store {
    /// A node's trace from every source. It may reach beyond the window.
    pub async fn trace(&self, cluster: &str, node: &str, window: Span) -> Result<Trace> {
        self.read_trace(cluster, node, None, window, 0).await
    }

    /// What a node's own collector has reported after the cursor.
    pub async fn collected_trace(
        &self,
        cluster: &str,
        node: &str,
        cursor: TraceCursor,
    ) -> Result<Trace> {
        let window = Span::new(cursor.covered, Span::ALWAYS.end);
        self.read_trace(cluster, node, Some(BatchSource::Node), window, cursor.received).await
    }

    async fn read_trace(
        &self,
        cluster: &str,
        node: &str,
        only_source: Option<BatchSource>,
        window: Span,
        received_from: Timestamp,
    ) -> Result<Trace> {
        // One statement, since compaction moves rows between the two tables.
        let rows: Vec<BodyRow> = sqlx::query_as(
            "SELECT format, body FROM traces \
             WHERE cluster = $1 AND node = $2 AND source LIKE $3 AND ends > $4 AND starts < $5 \
             UNION ALL \
             SELECT 0, body FROM inbox WHERE cluster = $1 AND node = $2 AND received >= $6",
        )
        .bind(cluster)
        .bind(node)
        .bind(only_source.map_or("%", |source| source.name()))
        .bind(window.start)
        .bind(window.end)
        .bind(received_from)
        .fetch_all(&self.pool)
        .await?;
        block_in_place(|| {
            let parts = rows.par_iter().map(decode).collect::<Result<Vec<_>>>()?;
            Ok(Trace::merged(parts))
        })
    }
}

fn decode(row: &BodyRow) -> Result<Trace> {
    ensure!(row.format <= FORMAT, "it holds traces from a newer Slicebook. Upgrade this one.");
    if row.format == FROM_INBOX {
        let content = decode_delivery(&row.body)?;
        return Ok(Trace::of(content.covered, &content.usage.unwrap_or_default()));
    }
    decompress_json(&row.body)
}

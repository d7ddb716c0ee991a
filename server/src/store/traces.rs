//! Who held and who used each node's devices.

use anyhow::{Result, ensure};
use rayon::prelude::*;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::trace::Trace;
use tokio::task::block_in_place;

use super::usage::delivered;
use super::{Store, unpacked};

/// Rises when older programs could no longer read a trace rightly.
pub(super) const FORMAT: i64 = 1;

/// What a reader that follows a node's collector does not have yet.
#[derive(Clone, Copy)]
pub struct TraceCursor {
    pub covered: Timestamp,
    /// By the server's clock.
    pub received: Timestamp,
}

impl Store {
    /// From every source. It may reach beyond the window.
    pub async fn trace(&self, cluster: &str, node: &str, window: Span) -> Result<Trace> {
        self.read_trace([cluster, node, "%"], window, 0).await
    }

    pub async fn collected_trace(
        &self,
        cluster: &str,
        node: &str,
        since: TraceCursor,
    ) -> Result<Trace> {
        self.read_trace(
            [cluster, node, BatchSource::Node.name()],
            Span::new(since.covered, Span::ALWAYS.end),
            since.received,
        )
        .await
    }

    async fn read_trace(
        &self,
        [cluster, node, sources]: [&str; 3],
        window: Span,
        received: Timestamp,
    ) -> Result<Trace> {
        // One statement, since compaction moves rows between the two tables.
        let query = sqlx::query_as(
            "SELECT format, body FROM traces WHERE cluster = $1 AND node = $2 AND source LIKE $3 AND ends > $4 AND starts < $5 \
             UNION ALL SELECT 0, body FROM inbox WHERE cluster = $1 AND node = $2 AND received >= $6",
        );
        let query = query
            .bind(cluster)
            .bind(node)
            .bind(sources)
            .bind(window.start)
            .bind(window.end)
            .bind(received);
        let rows: Vec<(i64, Vec<u8>)> = query.fetch_all(&self.pool).await?;
        let part = |(format, body): &(i64, Vec<u8>)| {
            ensure!(*format <= FORMAT, "it holds traces from a newer Slicebook. Upgrade this one.");
            match format {
                0 => delivered(body)
                    .map(|content| Trace::of(content.covered, &content.usage.unwrap_or_default())),
                _ => unpacked(body),
            }
        };
        block_in_place(|| Ok(Trace::merged(rows.par_iter().map(part).collect::<Result<Vec<_>>>()?)))
    }
}

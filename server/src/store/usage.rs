//! Each node's samples.

use anyhow::{Result, anyhow};
use slicebook_collector::wire;
use slicebook_engine::cluster::Source;
use slicebook_engine::time::Span;
use slicebook_engine::usage::Usage;
use sqlx::AnyConnection;

use super::{Store, columns};

pub struct UsageBlock {
    cluster: String,
    node: String,
    source: Source,
    covered: Span,
    body: Vec<u8>,
}

impl UsageBlock {
    pub fn of(cluster: &str, node: &str, source: Source, covered: Span, usage: Usage) -> Result<UsageBlock> {
        Ok(UsageBlock { cluster: cluster.into(), node: node.into(), source, covered, body: columns::pack(usage)? })
    }

    pub(super) async fn insert(&self, connection: &mut AnyConnection) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO usage (cluster, node, source, starts, ends, format, body) VALUES ($1, $2, $3, $4, $5, $6, $7)",
        );
        let insert = insert.bind(&self.cluster).bind(&self.node).bind(self.source.name()).bind(self.covered.start);
        insert.bind(self.covered.end).bind(columns::FORMAT).bind(&self.body).execute(connection).await?;
        Ok(())
    }
}

/// From a row of `inbox`.
pub(super) fn delivered(body: &[u8]) -> Result<(Span, Usage)> {
    let content = wire::unpack(body).map_err(|_| anyhow!("a stored delivery cannot be read"))?.content;
    Ok((content.covered, content.usage.unwrap_or_default()))
}

impl Store {
    /// Each second comes from one source.
    pub async fn usage(&self, cluster: &str, node: &str, window: Span) -> Result<Usage> {
        // One statement, since compaction moves rows between the two tables.
        let query = sqlx::query_as(
            "SELECT source, starts, ends, format, body FROM usage WHERE cluster = $1 AND node = $2 AND ends > $3 AND starts < $4 \
             UNION ALL SELECT '', 0, 0, 0, body FROM inbox WHERE cluster = $1 AND node = $2",
        );
        let rows: Vec<(String, i64, i64, i64, Vec<u8>)> =
            query.bind(cluster).bind(node).bind(window.start).bind(window.end).fetch_all(&self.pool).await?;
        let gather = move || {
            let (mut collected, mut backfilled) = (Vec::new(), Vec::new());
            for (source, start, end, format, body) in rows {
                let part = if source.is_empty() {
                    delivered(&body)?
                } else {
                    (Span::new(start, end), columns::unpack(format, &body)?)
                };
                if source == Source::Prometheus.name() { backfilled.push(part) } else { collected.push(part) }
            }
            Ok(Usage::preferring(collected, backfilled).within(window))
        };
        tokio::task::spawn_blocking(gather).await?
    }
}

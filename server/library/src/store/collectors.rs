//! What is known of each collector: when it was last heard, its status, its coverage and its gaps.

use std::collections::BTreeMap;

use anyhow::Result;
use slicebook_model::delivery::{COLLECTOR_HISTORY, DeliveryGap, KnownCollector, SILENT_AFTER};
use slicebook_model::time::{Span, Timestamp};

use super::encoding::storable_text;
use super::pool::Store;
use super::row::sql_row;

sql_row! {
    struct CollectorRow {
        cluster: String,
        node: String,
        seen: i64,
        status: String,
        recent_refusal: Option<String>,
    }
}

sql_row! {
    /// A period that a collector covered, or declared as a gap.
    struct PeriodRow {
        cluster: String,
        node: String,
        starts: i64,
        ends: i64,
        /// Empty for a covered period.
        gap_cause: String,
    }
}

impl Store {
    /// Records why a collector's delivery was refused, for the Sources page.
    pub async fn record_refusal(
        &self,
        cluster: &str,
        node: &str,
        reason: &str,
        now: Timestamp,
    ) -> Result<()> {
        sqlx::query(
            "INSERT INTO collectors (cluster, node, seen, made, status, refused, refusal) \
             VALUES ($1, $2, $3, 0, '{}', $3, $4) \
             ON CONFLICT (cluster, node) DO UPDATE SET seen = $3, refused = $3, refusal = $4",
        )
        .bind(cluster)
        .bind(storable_text(node))
        .bind(now)
        .bind(storable_text(reason))
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Every cluster's watch, and the node collectors that were heard from recently.
    pub async fn collectors(&self, now: Timestamp) -> Result<Vec<KnownCollector>> {
        let since = now - COLLECTOR_HISTORY;
        let rows: Vec<CollectorRow> = sqlx::query_as(
            "SELECT cluster, node, seen, status, \
             CASE WHEN refused > seen - $1 THEN refusal END AS recent_refusal \
             FROM collectors WHERE seen > $2 OR node = ''",
        )
        .bind(SILENT_AFTER)
        .bind(since)
        .fetch_all(&self.pool)
        .await?;
        let mut collectors = BTreeMap::new();
        for row in rows {
            let collector = KnownCollector {
                cluster: row.cluster.as_str().into(),
                node: row.node.as_str().into(),
                last_seen: row.seen,
                status: serde_json::from_str(&row.status)?,
                refusal: row.recent_refusal,
                covered: Vec::new(),
                gaps: Vec::new(),
            };
            collectors.insert((row.cluster, row.node), collector);
        }

        let periods: Vec<PeriodRow> = sqlx::query_as(
            "SELECT cluster, node, starts, ends, '' AS gap_cause FROM receipts WHERE ends > $1 \
             UNION ALL \
             SELECT cluster, node, starts, ends, cause FROM gaps WHERE ends > $1 OR node = ''",
        )
        .bind(since)
        .fetch_all(&self.pool)
        .await?;
        for period in periods {
            let Some(collector) = collectors.get_mut(&(period.cluster, period.node)) else {
                continue;
            };
            let span = Span::new(period.starts, period.ends);
            if period.gap_cause.is_empty() {
                collector.covered.push(span);
            } else if let Ok(cause) = period.gap_cause.parse() {
                collector.gaps.push(DeliveryGap { span, cause });
            }
        }
        Ok(collectors.into_values().collect())
    }
}

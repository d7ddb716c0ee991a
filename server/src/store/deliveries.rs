//! Stores each delivery once, and tells what has been heard of each collector.

use std::collections::BTreeMap;

use anyhow::Result;
use slicebook_model::cluster::FactsError;
use slicebook_model::delivery::{
    COLLECTOR_HISTORY, Delivery, DeliveryGap, KnownCollector, SILENT_AFTER,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection};

use super::{FactBlock, Store, digest, storable};

/// A delivery, made ready so that the one writer has only to write.
pub struct PreparedBatch {
    cluster: Text,
    node: Text,
    epoch: i64,
    sequence: i64,
    covered: Span,
    digest: String,
    status: String,
    gaps: Vec<DeliveryGap>,
    facts: Option<FactBlock>,
    /// The delivery as it came, if it has samples.
    samples: Option<Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IngestOutcome {
    /// After a hole, as in a restored database, the collector must say again how everything stands.
    Accepted {
        is_new: bool,
        follows_hole: bool,
    },
    Refused(String),
}

impl PreparedBatch {
    pub fn new(cluster: &Text, mut delivery: Delivery, packed: &[u8]) -> PreparedBatch {
        PreparedBatch {
            facts: delivery.take_batch(cluster).map(|batch| FactBlock::from_batch(&batch)),
            status: serde_json::to_string(&delivery.status()).expect("a status has only text keys"),
            samples: delivery.content.has_measurements().then(|| packed.to_vec()),
            digest: digest(packed),
            cluster: cluster.clone(),
            node: delivery.node,
            epoch: delivery.epoch.into(),
            sequence: delivery.sequence.into(),
            covered: delivery.content.covered,
            gaps: delivery.gaps,
        }
    }

    /// With the collector as `$1` and `$2`.
    fn query(&self, statement: &'static str) -> Query<'static, Any, AnyArguments> {
        sqlx::query(statement).bind(self.cluster.as_str()).bind(self.node.as_str())
    }

    async fn store(&self, connection: &mut AnyConnection, now: Timestamp) -> Result<IngestOutcome> {
        let receipt = self.query(
            "SELECT first, last, starts, ends, last_digest FROM receipts \
             WHERE cluster = $1 AND node = $2 AND epoch = $3 AND first <= $4 ORDER BY first DESC LIMIT 1",
        );
        let receipt =
            receipt.bind(self.epoch).bind(self.sequence).fetch_optional(&mut *connection).await?;
        let receipt: Option<(i64, i64, i64, i64, String)> =
            receipt.as_ref().map(sqlx::FromRow::from_row).transpose()?;
        let (first, covered) = match receipt {
            Some((_, last, .., digest)) if last == self.sequence && digest != self.digest => {
                return Ok(IngestOutcome::Refused(
                    "another batch with the same id has been stored.".into(),
                ));
            }
            Some((first, last, ..)) if last >= self.sequence => {
                return self.taken(connection, first, false).await;
            }
            Some((first, last, start, end, _))
                if last + 1 == self.sequence && self.covered.seconds() == 0 =>
            {
                (first, Span::new(start, end))
            }
            Some((first, last, start, end, _))
                if last + 1 == self.sequence && end == self.covered.start =>
            {
                (first, Span::new(start, self.covered.end))
            }
            _ => (self.sequence, self.covered),
        };
        if let Some(block) = &self.facts {
            match block.check(connection).await {
                Err(error) if error.is::<FactsError>() => {
                    return Ok(IngestOutcome::Refused(error.to_string()));
                }
                checked => checked?,
            }
            block.add(connection, Some(now)).await?;
        }
        if let Some(body) = &self.samples {
            let insert = self.query(
                "INSERT INTO inbox (cluster, node, received, epoch, sequence, body) VALUES ($1, $2, $3, $4, $5, $6)",
            );
            insert
                .bind(now)
                .bind(self.epoch)
                .bind(self.sequence)
                .bind(body)
                .execute(&mut *connection)
                .await?;
        }
        let receive = self.query(
            "INSERT INTO receipts (cluster, node, epoch, first, last, starts, ends, last_digest) VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
             ON CONFLICT (cluster, node, epoch, first) DO UPDATE SET last = $5, ends = $7, last_digest = $8",
        );
        let receive = receive
            .bind(self.epoch)
            .bind(first)
            .bind(self.sequence)
            .bind(covered.start)
            .bind(covered.end);
        receive.bind(&self.digest).execute(&mut *connection).await?;
        for gap in &self.gaps {
            self.add_gap(connection, gap).await?;
        }
        // A late delivery shows that the collector lives, but not how things stand.
        let hear = self.query(
            "INSERT INTO collectors (cluster, node, seen, made, status) VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (cluster, node) DO UPDATE SET seen = $3, \
             status = CASE WHEN collectors.made <= $4 THEN $5 ELSE collectors.status END, \
             made = CASE WHEN collectors.made <= $4 THEN $4 ELSE collectors.made END",
        );
        hear.bind(now)
            .bind(self.covered.start)
            .bind(&self.status)
            .execute(&mut *connection)
            .await?;
        self.taken(connection, first, true).await
    }

    /// `first` begins the run of deliveries that this one is in.
    async fn taken(
        &self,
        connection: &mut AnyConnection,
        first: i64,
        is_new: bool,
    ) -> Result<IngestOutcome> {
        let before =
            self.query("SELECT first FROM receipts WHERE cluster = $1 AND node = $2 AND epoch = $3 AND last = $4");
        let follows_hole = first == self.sequence
            && first > 0
            && before.bind(self.epoch).bind(first - 1).fetch_optional(connection).await?.is_none();
        Ok(IngestOutcome::Accepted { is_new, follows_hole })
    }

    async fn add_gap(&self, connection: &mut AnyConnection, gap: &DeliveryGap) -> Result<()> {
        let query = |statement| {
            self.query(statement).bind(gap.cause.name()).bind(gap.span.start).bind(gap.span.end)
        };
        let lengthen = query(
            "UPDATE gaps SET ends = CASE WHEN ends < $5 THEN $5 ELSE ends END \
             WHERE cluster = $1 AND node = $2 AND cause = $3 AND starts <= $4 AND ends >= $4",
        );
        if lengthen.execute(&mut *connection).await?.rows_affected() == 0 {
            query(
                "INSERT INTO gaps (cluster, node, cause, starts, ends) VALUES ($1, $2, $3, $4, $5)",
            )
            .execute(connection)
            .await?;
        }
        Ok(())
    }
}

impl Store {
    /// In one transaction, since each commit waits for the disk.
    pub async fn store_batches(
        &self,
        parcels: &[PreparedBatch],
        now: Timestamp,
    ) -> Result<Vec<IngestOutcome>> {
        let mut transaction = self.begin_writing().await?;
        let mut verdicts = Vec::new();
        for parcel in parcels {
            verdicts.push(parcel.store(&mut transaction, now).await?);
        }
        transaction.commit().await?;
        Ok(verdicts)
    }

    pub async fn record_refusal(
        &self,
        cluster: &str,
        node: &str,
        cause: &str,
        now: Timestamp,
    ) -> Result<()> {
        let note = sqlx::query(
            "INSERT INTO collectors (cluster, node, seen, made, status, refused, refusal) VALUES ($1, $2, $3, 0, '{}', $3, $4) \
             ON CONFLICT (cluster, node) DO UPDATE SET seen = $3, refused = $3, refusal = $4",
        );
        note.bind(cluster)
            .bind(storable(node))
            .bind(now)
            .bind(storable(cause))
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// Every watch, and the nodes that have lately been heard.
    pub async fn collectors(&self, now: Timestamp) -> Result<Vec<KnownCollector>> {
        let since = now - COLLECTOR_HISTORY;
        let query = sqlx::query_as(
            "SELECT cluster, node, seen, status, CASE WHEN refused > seen - $1 THEN refusal END FROM collectors WHERE seen > $2 OR node = ''",
        );
        let rows: Vec<(String, String, i64, String, Option<String>)> =
            query.bind(SILENT_AFTER).bind(since).fetch_all(&self.pool).await?;
        let mut roster = BTreeMap::new();
        for (cluster, node, seen, status, refusal) in rows {
            let status = serde_json::from_str(&status)?;
            let covered = Vec::new();
            let gaps = Vec::new();
            let collector = KnownCollector {
                cluster: (&cluster).into(),
                node: (&node).into(),
                last_seen: seen,
                status,
                refusal,
                covered,
                gaps,
            };
            roster.insert((cluster, node), collector);
        }
        let query = sqlx::query_as(
            "SELECT cluster, node, starts, ends, '' FROM receipts WHERE ends > $1 \
             UNION ALL SELECT cluster, node, starts, ends, cause FROM gaps WHERE ends > $1 OR node = ''",
        );
        let periods: Vec<(String, String, i64, i64, String)> =
            query.bind(since).fetch_all(&self.pool).await?;
        for (cluster, node, start, end, cause) in periods {
            let (Some(collector), span) = (roster.get_mut(&(cluster, node)), Span::new(start, end))
            else {
                continue;
            };
            match cause.as_str() {
                "" => collector.covered.push(span),
                cause => {
                    collector.gaps.extend(cause.parse().map(|cause| DeliveryGap { span, cause }))
                }
            }
        }
        Ok(roster.into_values().collect())
    }
}

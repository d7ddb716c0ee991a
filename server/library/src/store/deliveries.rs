//! Stores each collector's deliveries exactly once.
//!
//! A receipt records an unbroken run of one collector's sequence numbers and the period that they
//! cover, so that the table stays small and also gives the coverage.

use anyhow::Result;
use slicebook_model::cluster::FactsError;
use slicebook_model::delivery::{Delivery, DeliveryGap};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, FromRow};

use super::block::FactBlock;
use super::encoding::sha256_hex;
use super::new_nodes::NewNodes;
use super::pool::Store;
use super::row::sql_row;

/// A delivery that is already encoded and hashed, so that the writer only has to write.
pub struct PreparedBatch {
    cluster: Text,
    /// Empty for a cluster's watch.
    node: Text,
    epoch: i64,
    sequence: i64,
    covered: Span,
    digest: String,
    status_json: String,
    gaps: Vec<DeliveryGap>,
    facts: Option<FactBlock>,
    /// The delivery as it arrived, if it has samples.
    samples: Option<Vec<u8>>,
}

/// What became of a delivery.
#[derive(Clone, Debug, PartialEq)]
pub enum IngestOutcome {
    Accepted {
        /// False if it had been stored before.
        is_new: bool,
        /// The delivery before it is missing, as in a restored database. The collector must then
        /// send its full state again.
        follows_hole: bool,
    },
    /// It can never be stored, for this reason.
    Refused(String),
}

sql_row! {
    struct ReceiptRow {
        first: i64,
        last: i64,
        starts: i64,
        ends: i64,
        last_digest: String,
    }
}

impl PreparedBatch {
    /// `packed` is `delivery` in its wire format.
    pub fn new(cluster: &Text, mut delivery: Delivery, packed: &[u8]) -> PreparedBatch {
        PreparedBatch {
            facts: delivery.take_batch(cluster).map(|batch| FactBlock::from_batch(&batch)),
            status_json: serde_json::to_string(&delivery.status())
                .expect("a status has only text keys"),
            samples: delivery.content.has_measurements().then(|| packed.to_vec()),
            digest: sha256_hex(packed),
            cluster: cluster.clone(),
            node: delivery.node,
            epoch: delivery.epoch.into(),
            sequence: delivery.sequence.into(),
            covered: delivery.content.covered,
            gaps: delivery.gaps,
        }
    }

    /// A statement with the cluster bound as `$1` and the node as `$2`.
    fn collector_query(&self, statement: &'static str) -> Query<'static, Any, AnyArguments> {
        sqlx::query(statement).bind(self.cluster.as_str()).bind(self.node.as_str())
    }

    async fn store(
        &self,
        connection: &mut AnyConnection,
        new_nodes: &mut NewNodes,
        now: Timestamp,
    ) -> Result<IngestOutcome> {
        let receipt = self.nearest_receipt(connection).await?;
        if let Some(receipt) = &receipt {
            if receipt.last == self.sequence && receipt.last_digest != self.digest {
                let reason = "another batch with the same id has been stored.";
                return Ok(IngestOutcome::Refused(reason.into()));
            }
            if receipt.last >= self.sequence {
                let follows_hole = self.follows_hole(connection, receipt.first).await?;
                return Ok(IngestOutcome::Accepted { is_new: false, follows_hole });
            }
        }
        if let Some(block) = &self.facts {
            match block.check_nodes_are_unclaimed(connection, new_nodes).await {
                Ok(()) => {}
                Err(error) if error.is::<FactsError>() => {
                    return Ok(IngestOutcome::Refused(error.to_string()));
                }
                Err(error) => return Err(error),
            }
            block.append(connection, Some(now)).await?;
        }
        if let Some(body) = &self.samples {
            self.collector_query(
                "INSERT INTO inbox (cluster, node, received, epoch, sequence, body) \
                 VALUES ($1, $2, $3, $4, $5, $6)",
            )
            .bind(now)
            .bind(self.epoch)
            .bind(self.sequence)
            .bind(body)
            .execute(&mut *connection)
            .await?;
        }
        let run_start = self.write_receipt(connection, receipt).await?;
        for gap in &self.gaps {
            self.write_gap(connection, gap).await?;
        }
        self.write_status(connection, now).await?;
        let follows_hole = self.follows_hole(connection, run_start).await?;
        Ok(IngestOutcome::Accepted { is_new: true, follows_hole })
    }

    /// The last receipt that begins at or before this delivery.
    async fn nearest_receipt(&self, connection: &mut AnyConnection) -> Result<Option<ReceiptRow>> {
        let row = self
            .collector_query(
                "SELECT first, last, starts, ends, last_digest FROM receipts \
                 WHERE cluster = $1 AND node = $2 AND epoch = $3 AND first <= $4 \
                 ORDER BY first DESC LIMIT 1",
            )
            .bind(self.epoch)
            .bind(self.sequence)
            .fetch_optional(connection)
            .await?;
        Ok(row.as_ref().map(ReceiptRow::from_row).transpose()?)
    }

    /// Extends `previous` if this delivery continues it, and otherwise begins a new receipt.
    /// Returns the receipt's first sequence number.
    async fn write_receipt(
        &self,
        connection: &mut AnyConnection,
        previous: Option<ReceiptRow>,
    ) -> Result<i64> {
        let mut first = self.sequence;
        let mut covered = self.covered;
        if let Some(previous) = previous
            && previous.last + 1 == self.sequence
        {
            if self.covered.seconds() == 0 {
                first = previous.first;
                covered = Span::new(previous.starts, previous.ends);
            } else if previous.ends == self.covered.start {
                first = previous.first;
                covered = Span::new(previous.starts, self.covered.end);
            }
        }
        self.collector_query(
            "INSERT INTO receipts (cluster, node, epoch, first, last, starts, ends, last_digest) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8) \
             ON CONFLICT (cluster, node, epoch, first) \
             DO UPDATE SET last = $5, ends = $7, last_digest = $8",
        )
        .bind(self.epoch)
        .bind(first)
        .bind(self.sequence)
        .bind(covered.start)
        .bind(covered.end)
        .bind(&self.digest)
        .execute(connection)
        .await?;
        Ok(first)
    }

    /// A late delivery shows that the collector is alive, but does not replace a newer status.
    async fn write_status(&self, connection: &mut AnyConnection, now: Timestamp) -> Result<()> {
        self.collector_query(
            "INSERT INTO collectors (cluster, node, seen, made, status) \
             VALUES ($1, $2, $3, $4, $5) \
             ON CONFLICT (cluster, node) DO UPDATE SET seen = $3, \
             status = CASE WHEN collectors.made <= $4 THEN $5 ELSE collectors.status END, \
             made = CASE WHEN collectors.made <= $4 THEN $4 ELSE collectors.made END",
        )
        .bind(now)
        .bind(self.covered.start)
        .bind(&self.status_json)
        .execute(connection)
        .await?;
        Ok(())
    }

    /// Extends a stored gap of the same cause that reaches this one, or adds a new one.
    async fn write_gap(&self, connection: &mut AnyConnection, gap: &DeliveryGap) -> Result<()> {
        let extended = self
            .gap_query(
                "UPDATE gaps SET ends = CASE WHEN ends < $5 THEN $5 ELSE ends END \
                 WHERE cluster = $1 AND node = $2 AND cause = $3 AND starts <= $4 AND ends >= $4",
                gap,
            )
            .execute(&mut *connection)
            .await?;
        if extended.rows_affected() == 0 {
            self.gap_query(
                "INSERT INTO gaps (cluster, node, cause, starts, ends) VALUES ($1, $2, $3, $4, $5)",
                gap,
            )
            .execute(connection)
            .await?;
        }
        Ok(())
    }

    fn gap_query(
        &self,
        statement: &'static str,
        gap: &DeliveryGap,
    ) -> Query<'static, Any, AnyArguments> {
        self.collector_query(statement)
            .bind(gap.cause.name())
            .bind(gap.span.start)
            .bind(gap.span.end)
    }

    /// Whether the delivery before this one is missing. `run_start` is the first sequence number
    /// of the receipt that this one is in.
    async fn follows_hole(&self, connection: &mut AnyConnection, run_start: i64) -> Result<bool> {
        if run_start != self.sequence || run_start == 0 {
            return Ok(false);
        }
        let previous = self
            .collector_query(
                "SELECT first FROM receipts \
                 WHERE cluster = $1 AND node = $2 AND epoch = $3 AND last = $4",
            )
            .bind(self.epoch)
            .bind(run_start - 1)
            .fetch_optional(connection)
            .await?;
        Ok(previous.is_none())
    }
}

impl Store {
    /// Stores them in one transaction, since each commit waits for the disk.
    pub async fn store_batches(
        &self,
        batches: &[PreparedBatch],
        now: Timestamp,
    ) -> Result<Vec<IngestOutcome>> {
        let clusters = batches.iter().map(|batch| batch.cluster.as_str()).collect();
        let mut transaction = self.begin_writing_clusters(&clusters).await?;
        let mut new_nodes = NewNodes::default();
        let mut outcomes = Vec::new();
        for batch in batches {
            outcomes.push(batch.store(&mut transaction, &mut new_nodes, now).await?);
        }
        // If this fails, the batches are sent again, and only the one at fault is then refused.
        new_nodes.confirm(&mut transaction).await?;
        transaction.commit().await?;
        Ok(outcomes)
    }
}

//! Reads the inbox: deliveries with samples, kept as they arrived until they are compacted.

use anyhow::{Result, anyhow};
use slicebook_collector::wire;
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::Timestamp;
use sqlx::{Any, Executor};

use super::row::sql_row;

/// A delivery's position in its collector's inbox.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct InboxPosition {
    pub received: Timestamp,
    pub epoch: i64,
    pub sequence: i64,
}

sql_row! {
    /// A row of `inbox`.
    pub struct InboxRow {
        received: Timestamp,
        epoch: i64,
        sequence: i64,
        body: Vec<u8>,
    }
}

impl InboxRow {
    pub fn position(&self) -> InboxPosition {
        InboxPosition { received: self.received, epoch: self.epoch, sequence: self.sequence }
    }

    pub fn decode(&self) -> Result<DeliveryContent> {
        decode_delivery(&self.body)
    }
}

pub fn decode_delivery(body: &[u8]) -> Result<DeliveryContent> {
    let delivery = wire::unpack(body).map_err(|_| anyhow!("a stored delivery cannot be read"))?;
    Ok(delivery.content)
}

/// One collector's deliveries, oldest first.
pub async fn read_inbox(
    executor: impl Executor<'_, Database = Any>,
    cluster: &str,
    node: &str,
    offset: i64,
    limit: i64,
) -> Result<Vec<InboxRow>> {
    let query = sqlx::query_as(
        "SELECT received, epoch, sequence, body FROM inbox WHERE cluster = $1 AND node = $2 \
         ORDER BY received, epoch, sequence LIMIT $3 OFFSET $4",
    );
    Ok(query.bind(cluster).bind(node).bind(limit).bind(offset).fetch_all(executor).await?)
}

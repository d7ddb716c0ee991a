//! The queue of messages that wait for each webhook.

use anyhow::Result;
use slicebook_model::time::Timestamp;
use sqlx::AnyConnection;

use super::encoding::sha256_hex;
use super::pool::Store;
use super::row::sql_row;

/// A message to be queued.
pub struct WebhookMessage {
    /// The name of the webhook's queue.
    pub target: String,
    pub body: String,
    /// It only repeats what is open, and is dropped if other messages are waiting.
    pub is_reminder: bool,
}

sql_row! {
    /// A queued message that this server has claimed for one attempt.
    pub struct ClaimedMessage {
        number: i64,
        /// The same in every attempt, so that the receiver can drop duplicates.
        pub id: String,
        pub body: String,
        /// How many were made before this one.
        pub attempts: i64,
        due: Timestamp,
    }
}

impl WebhookMessage {
    pub(super) async fn enqueue(
        &self,
        connection: &mut AnyConnection,
        now: Timestamp,
    ) -> Result<()> {
        let hash = sha256_hex(format!("{now}{}{}", self.target, self.body).as_bytes());
        sqlx::query(
            "INSERT INTO messages (number, id, target, body, created, attempts, due) \
             SELECT (SELECT COALESCE(MAX(number), 0) + 1 FROM messages), $1, $2, $3, $4, 0, 0 \
             WHERE $5 = 0 OR NOT EXISTS (SELECT 1 FROM messages WHERE target = $2)",
        )
        .bind(format!("msg_{}", &hash[..24]))
        .bind(&self.target)
        .bind(&self.body)
        .bind(now)
        .bind(i64::from(self.is_reminder))
        .execute(connection)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Claims the target's oldest message, if that is due. No other server takes it before `until`.
    pub async fn claim_message(
        &self,
        target: &str,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<Option<ClaimedMessage>> {
        let oldest: Option<ClaimedMessage> = sqlx::query_as(
            "SELECT number, id, body, attempts, due FROM messages \
             WHERE target = $1 ORDER BY number LIMIT 1",
        )
        .bind(target)
        .fetch_optional(&self.pool)
        .await?;
        let Some(message) = oldest.filter(|message| message.due <= now) else { return Ok(None) };
        let claimed = sqlx::query(
            "UPDATE messages SET attempts = attempts + 1, due = $1 \
             WHERE number = $2 AND id = $3 AND attempts = $4",
        )
        .bind(until)
        .bind(message.number)
        .bind(&message.id)
        .bind(message.attempts)
        .execute(&self.pool)
        .await?;
        if claimed.rows_affected() != 1 {
            return Ok(None);
        }
        Ok(Some(message))
    }

    /// Ends an attempt. Without `retry_at` the message leaves the queue.
    pub async fn settle_message(
        &self,
        message: &ClaimedMessage,
        retry_at: Option<Timestamp>,
    ) -> Result<()> {
        let query = match retry_at {
            Some(time) => {
                sqlx::query("UPDATE messages SET due = $1 WHERE number = $2 AND id = $3").bind(time)
            }
            None => sqlx::query("DELETE FROM messages WHERE number = $1 AND id = $2"),
        };
        query.bind(message.number).bind(&message.id).execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes the messages that were queued before `time`, and returns how many there were.
    pub async fn drop_messages_before(&self, time: Timestamp) -> Result<u64> {
        // There are nearly always none, and looking takes no write lock.
        let expired = sqlx::query("SELECT 1 FROM messages WHERE created < $1 LIMIT 1")
            .bind(time)
            .fetch_optional(&self.pool)
            .await?;
        if expired.is_none() {
            return Ok(0);
        }
        let deleted = sqlx::query("DELETE FROM messages WHERE created < $1")
            .bind(time)
            .execute(&self.pool)
            .await?;
        Ok(deleted.rows_affected())
    }
}

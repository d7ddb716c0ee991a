//! Each webhook's queue.

use anyhow::Result;
use slicebook_model::time::Timestamp;
use sqlx::AnyConnection;

use super::{Store, digest};

pub struct WebhookMessage {
    pub target: String,
    pub body: String,
    /// It only says again how things stand, and so is not worth waiting behind others.
    pub is_reminder: bool,
}

/// A message whose turn it is.
pub struct ClaimedMessage {
    number: i64,
    /// The same in every attempt.
    pub id: String,
    pub body: String,
    pub attempts: i64,
}

impl WebhookMessage {
    pub(super) async fn queue(&self, connection: &mut AnyConnection, now: Timestamp) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO messages (number, id, target, body, created, attempts, due) \
             SELECT (SELECT COALESCE(MAX(number), 0) + 1 FROM messages), $1, $2, $3, $4, 0, 0 \
             WHERE $5 = 0 OR NOT EXISTS (SELECT 1 FROM messages WHERE target = $2)",
        );
        let id = format!(
            "msg_{}",
            &digest(format!("{now}{}{}", self.target, self.body).as_bytes())[..24]
        );
        insert
            .bind(id)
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
    /// The target's oldest, if that is due. No other server takes it before `until`.
    pub async fn claim_message(
        &self,
        target: &str,
        now: Timestamp,
        until: Timestamp,
    ) -> Result<Option<ClaimedMessage>> {
        let oldest = sqlx::query_as(
            "SELECT number, id, body, attempts, due FROM messages WHERE target = $1 ORDER BY number LIMIT 1",
        );
        let oldest: Option<(i64, String, String, i64, Timestamp)> =
            oldest.bind(target).fetch_optional(&self.pool).await?;
        let Some((number, id, body, attempts, _)) = oldest.filter(|oldest| oldest.4 <= now) else {
            return Ok(None);
        };
        let claim = sqlx::query(
            "UPDATE messages SET attempts = attempts + 1, due = $1 WHERE number = $2 AND id = $3 AND attempts = $4",
        );
        let is_ours = claim
            .bind(until)
            .bind(number)
            .bind(&id)
            .bind(attempts)
            .execute(&self.pool)
            .await?
            .rows_affected()
            == 1;
        Ok(is_ours.then_some(ClaimedMessage { number, id, body, attempts }))
    }

    /// Without a time to try again, it is done with.
    pub async fn settle_message(
        &self,
        due: &ClaimedMessage,
        again: Option<Timestamp>,
    ) -> Result<()> {
        let query = match again {
            Some(time) => {
                sqlx::query("UPDATE messages SET due = $1 WHERE number = $2 AND id = $3").bind(time)
            }
            None => sqlx::query("DELETE FROM messages WHERE number = $1 AND id = $2"),
        };
        query.bind(due.number).bind(&due.id).execute(&self.pool).await?;
        Ok(())
    }

    /// Returns how many there were.
    pub async fn drop_messages_before(&self, time: Timestamp) -> Result<u64> {
        let any = sqlx::query("SELECT 1 FROM messages WHERE created < $1 LIMIT 1")
            .bind(time)
            .fetch_optional(&self.pool)
            .await?;
        let delete = sqlx::query("DELETE FROM messages WHERE created < $1").bind(time);
        Ok(if any.is_some() { delete.execute(&self.pool).await?.rows_affected() } else { 0 })
    }
}

//! The sessions of people who have signed in.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds};
use sqlx::AnyConnection;

use super::pool::Store;
use super::secret::{new_secret, secret_hash};

/// How long a session lasts, and so how long a change at the identity provider can take to count.
pub const SESSION_SECONDS: Seconds = 12 * HOUR;

/// Who a session belongs to. The role is looked up at each request, so that revoking a token or
/// remapping a group counts at once.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    Token { hash: String },
    Person { id: String, name: Text, groups: Vec<String> },
}

impl Store {
    /// Returns the new session's secret. Also deletes the sessions that have expired.
    pub async fn begin_session(&self, principal: &Principal) -> Result<String> {
        let secret = new_secret()?;
        let now = crate::now();
        sqlx::query("DELETE FROM sessions WHERE expires <= $1")
            .bind(now)
            .execute(&self.pool)
            .await?;
        sqlx::query("INSERT INTO sessions (hash, principal, expires) VALUES ($1, $2, $3)")
            .bind(secret_hash(&secret))
            .bind(serde_json::to_string(principal)?)
            .bind(now + SESSION_SECONDS)
            .execute(&self.pool)
            .await?;
        Ok(secret)
    }

    /// `None` if the session is unknown or has expired.
    pub async fn session(&self, secret: &str) -> Result<Option<Principal>> {
        let json: Option<String> =
            sqlx::query_scalar("SELECT principal FROM sessions WHERE hash = $1 AND expires > $2")
                .bind(secret_hash(secret))
                .bind(crate::now())
                .fetch_optional(&self.pool)
                .await?;
        Ok(json.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn end_session(&self, secret: &str) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1")
            .bind(secret_hash(secret))
            .execute(&self.pool)
            .await?;
        Ok(())
    }
}

/// A restore must not sign anyone back in who has signed out since the backup.
pub(super) async fn end_all(connection: &mut AnyConnection) -> Result<()> {
    sqlx::query("DELETE FROM sessions").execute(connection).await?;
    Ok(())
}

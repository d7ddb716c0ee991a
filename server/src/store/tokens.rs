//! Tokens, and the sessions of those who have signed in.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use slicebook_api::office::{AccessToken, NewToken, Role};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Timestamp, rfc3339};

use super::Store;
use super::change_log::record;
use super::secret::{id_of, new_secret, secret_hash};

/// So long may it take for a change at the provider to count.
pub const SESSION_SECONDS: Timestamp = 12 * HOUR;

/// Its role is looked up at each request, so that revoking a token or remapping a group counts at once.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    Token { hash: String },
    Person { id: String, name: Text, groups: Vec<String> },
}

type Stored = (String, String, String, i64);

fn token((hash, name, role, created): Stored) -> Result<AccessToken> {
    Ok(AccessToken {
        id: id_of(&hash),
        name: name.into(),
        role: serde_json::from_str(&role)?,
        created: rfc3339(created),
        secret: None,
        remark: None,
    })
}

impl Store {
    pub async fn create_token(
        &self,
        NewToken { name, role }: &NewToken,
        by: &str,
    ) -> Result<AccessToken> {
        let secret = format!("slicebook_{}", new_secret()?);
        let row =
            (secret_hash(&secret), name.to_string(), serde_json::to_string(role)?, crate::now());
        let mut transaction = self.begin_writing().await?;
        let insert =
            sqlx::query("INSERT INTO tokens (hash, name, role, created) VALUES ($1, $2, $3, $4)");
        insert
            .bind(&row.0)
            .bind(&row.1)
            .bind(&row.2)
            .bind(row.3)
            .execute(&mut *transaction)
            .await?;
        record(&mut transaction, by, &format!("Made the token {} ({name}): {role}", id_of(&row.0)))
            .await?;
        transaction.commit().await?;
        Ok(AccessToken { secret: Some(secret), ..token(row)? })
    }

    pub async fn token(&self, hash: &str) -> Result<Option<AccessToken>> {
        let query = sqlx::query_as("SELECT hash, name, role, created FROM tokens WHERE hash = $1")
            .bind(hash);
        query.fetch_optional(&self.pool).await?.map(token).transpose()
    }

    pub async fn has_admin(&self) -> Result<bool> {
        let query = sqlx::query("SELECT hash FROM tokens WHERE role = $1 LIMIT 1")
            .bind(serde_json::to_string(&Role::Admin)?);
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    /// Whether any token is for reading, and not a collector's.
    pub async fn has_user_tokens(&self) -> Result<bool> {
        Ok(self.tokens().await?.iter().any(|token| !matches!(token.role, Role::Collector { .. })))
    }

    pub async fn tokens(&self) -> Result<Vec<AccessToken>> {
        let query =
            sqlx::query_as("SELECT hash, name, role, created FROM tokens ORDER BY created, hash");
        query.fetch_all(&self.pool).await?.into_iter().map(token).collect()
    }

    /// Returns its secret.
    pub async fn begin_session(&self, principal: &Principal) -> Result<String> {
        let secret = new_secret()?;
        let now = crate::now();
        sqlx::query("DELETE FROM sessions WHERE expires <= $1")
            .bind(now)
            .execute(&self.pool)
            .await?;
        let insert =
            sqlx::query("INSERT INTO sessions (hash, principal, expires) VALUES ($1, $2, $3)");
        insert
            .bind(secret_hash(&secret))
            .bind(serde_json::to_string(principal)?)
            .bind(now + SESSION_SECONDS)
            .execute(&self.pool)
            .await?;
        Ok(secret)
    }

    pub async fn session(&self, secret: &str) -> Result<Option<Principal>> {
        let query =
            sqlx::query_scalar("SELECT principal FROM sessions WHERE hash = $1 AND expires > $2");
        let json: Option<String> =
            query.bind(secret_hash(secret)).bind(crate::now()).fetch_optional(&self.pool).await?;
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

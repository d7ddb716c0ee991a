//! Creates and looks up access tokens.

use anyhow::Result;
use slicebook_api::auth::{AccessToken, NewToken, Role};
use slicebook_model::time::rfc3339;

use super::change_log::log_change;
use super::pool::Store;
use super::row::sql_row;
use super::secret::{id_from_hash, new_secret, secret_hash};

sql_row! {
    struct TokenRow {
        hash: String,
        name: String,
        /// JSON.
        role: String,
        created: i64,
    }
}

impl TokenRow {
    fn into_token(self) -> Result<AccessToken> {
        Ok(AccessToken {
            id: id_from_hash(&self.hash),
            name: self.name.into(),
            role: serde_json::from_str(&self.role)?,
            created: rfc3339(self.created),
            secret: None,
            remark: None,
        })
    }
}

impl Store {
    /// The returned token has its secret, which can never be read again.
    pub async fn create_token(
        &self,
        NewToken { name, role }: &NewToken,
        author: &str,
    ) -> Result<AccessToken> {
        let secret = format!("slicebook_{}", new_secret()?);
        let row = TokenRow {
            hash: secret_hash(&secret),
            name: name.to_string(),
            role: serde_json::to_string(role)?,
            created: crate::now(),
        };
        let mut transaction = self.begin_writing().await?;
        sqlx::query("INSERT INTO tokens (hash, name, role, created) VALUES ($1, $2, $3, $4)")
            .bind(&row.hash)
            .bind(&row.name)
            .bind(&row.role)
            .bind(row.created)
            .execute(&mut *transaction)
            .await?;
        let description = format!("Made the token {} ({name}): {role}", id_from_hash(&row.hash));
        log_change(&mut transaction, author, &description).await?;
        transaction.commit().await?;
        Ok(AccessToken { secret: Some(secret), ..row.into_token()? })
    }

    /// The token whose secret has this hash.
    pub async fn token(&self, hash: &str) -> Result<Option<AccessToken>> {
        let row: Option<TokenRow> =
            sqlx::query_as("SELECT hash, name, role, created FROM tokens WHERE hash = $1")
                .bind(hash)
                .fetch_optional(&self.pool)
                .await?;
        row.map(TokenRow::into_token).transpose()
    }

    /// Oldest first.
    pub async fn tokens(&self) -> Result<Vec<AccessToken>> {
        let rows: Vec<TokenRow> =
            sqlx::query_as("SELECT hash, name, role, created FROM tokens ORDER BY created, hash")
                .fetch_all(&self.pool)
                .await?;
        rows.into_iter().map(TokenRow::into_token).collect()
    }

    pub async fn has_admin(&self) -> Result<bool> {
        let admin = sqlx::query("SELECT hash FROM tokens WHERE role = $1 LIMIT 1")
            .bind(serde_json::to_string(&Role::Admin)?)
            .fetch_optional(&self.pool)
            .await?;
        Ok(admin.is_some())
    }

    /// Whether there is any token besides those of collectors.
    pub async fn has_user_tokens(&self) -> Result<bool> {
        let tokens = self.tokens().await?;
        Ok(tokens.iter().any(|token| !matches!(token.role, Role::Collector { .. })))
    }
}

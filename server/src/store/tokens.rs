//! Tokens, of which only hashes are kept.

use anyhow::{Result, anyhow};
use slicebook_engine::text::Text;
use slicebook_engine::time::Second;

use super::{Store, digest};

const ID_LENGTH: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    /// It can deliver for this cluster, and read nothing.
    Collector(Text),
}

impl Role {
    fn of(cluster: Option<String>) -> Role {
        cluster.map_or(Role::Admin, |cluster| Role::Collector(cluster.into()))
    }
}

pub fn new_token() -> Result<String> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret).map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(secret.iter().fold("slicebook_".into(), |token, byte| format!("{token}{byte:02x}")))
}

pub fn token_hash(token: &str) -> String {
    digest(token.as_bytes())
}

impl Store {
    pub async fn create_token(&self, role: &Role, now: Second) -> Result<String> {
        let token = new_token()?;
        let cluster = if let Role::Collector(cluster) = role { Some(cluster.as_str()) } else { None };
        let insert = sqlx::query("INSERT INTO tokens (hash, cluster, created) VALUES ($1, $2, $3)");
        insert.bind(token_hash(&token)).bind(cluster).bind(now).execute(&self.pool).await?;
        Ok(token)
    }

    pub async fn role(&self, hash: &str) -> Result<Option<Role>> {
        let cluster = sqlx::query_scalar("SELECT cluster FROM tokens WHERE hash = $1").bind(hash);
        Ok(cluster.fetch_optional(&self.pool).await?.map(Role::of))
    }

    /// Each with its id, which is the start of its hash, and its creation.
    pub async fn tokens(&self) -> Result<Vec<(String, Role, Second)>> {
        let query = sqlx::query_as("SELECT hash, cluster, created FROM tokens ORDER BY created, hash");
        let rows: Vec<(String, Option<String>, i64)> = query.fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(hash, cluster, created)| (hash.chars().take(ID_LENGTH).collect(), Role::of(cluster), created))
            .collect())
    }

    /// Returns whether there was such a token.
    pub async fn revoke_token(&self, id: &str) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM tokens WHERE SUBSTR(hash, 1, $1) = $2").bind(ID_LENGTH as i32).bind(id);
        Ok(delete.execute(&self.pool).await?.rows_affected() > 0)
    }
}

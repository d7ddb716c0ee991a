//! Tokens, links and sessions are random secrets, of which only hashes are kept.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sqlx::AnyConnection;

use super::change_log::record;
use super::{Store, digest};

/// The start of a hash names its secret in lists.
pub const ID_LENGTH: usize = 12;

/// 144 bits in 24 characters.
pub fn new_secret() -> Result<String> {
    let mut bytes = [0; 18];
    getrandom::fill(&mut bytes)
        .map_err(|error| anyhow!("the system gives no random numbers: {error}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

pub fn secret_hash(secret: &str) -> String {
    digest(secret.as_bytes())
}

pub(super) fn id_of(hash: &str) -> String {
    hash.chars().take(ID_LENGTH).collect()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CredentialKind {
    Token,
    Link,
}

impl CredentialKind {
    /// How its record begins. A restore reads old records by this, so it is a stored format.
    fn start(self) -> &'static str {
        ["Revoked the token ", "Revoked the link "][self as usize]
    }

    pub(super) fn words(self, id: &str, name: &str) -> String {
        format!("{}{id} ({name})", self.start())
    }

    pub(super) fn revoked_by(record: &str) -> Option<(CredentialKind, String)> {
        let of_kind = |kind: CredentialKind| {
            Some((kind, record.strip_prefix(kind.start())?.split(' ').next()?.into()))
        };
        of_kind(CredentialKind::Token).or_else(|| of_kind(CredentialKind::Link))
    }

    /// Returns whether there was one with that id.
    pub(super) async fn revoke(
        self,
        connection: &mut AnyConnection,
        id: &str,
        by: &str,
    ) -> Result<bool> {
        let delete = sqlx::query_scalar(match self {
            CredentialKind::Token => {
                "DELETE FROM tokens WHERE SUBSTR(hash, 1, $1) = $2 RETURNING name"
            }
            CredentialKind::Link => {
                "DELETE FROM links WHERE SUBSTR(hash, 1, $1) = $2 RETURNING title"
            }
        });
        let names: Vec<String> =
            delete.bind(ID_LENGTH as i32).bind(id).fetch_all(&mut *connection).await?;
        for name in &names {
            record(connection, by, &self.words(id, name)).await?;
        }
        Ok(!names.is_empty())
    }
}

impl Store {
    /// Returns whether there was one with that id.
    pub async fn revoke(&self, kind: CredentialKind, id: &str, by: &str) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let was_there = kind.revoke(&mut transaction, id, by).await?;
        transaction.commit().await?;
        Ok(was_there)
    }
}

//! Revokes tokens and links, and remembers that, so that no restore brings one back.

use std::collections::HashSet;

use anyhow::{Result, bail};
use sqlx::AnyConnection;

use super::change_log::log_change;
use super::pool::Store;
use super::row::sql_row;
use super::secret::ID_LENGTH;

/// What can be revoked.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum CredentialKind {
    Token,
    Link,
}

impl CredentialKind {
    /// Its stored form, in `revocations.kind`.
    pub fn name(self) -> &'static str {
        match self {
            CredentialKind::Token => "token",
            CredentialKind::Link => "link",
        }
    }

    fn from_name(name: &str) -> Result<CredentialKind> {
        match name {
            "token" => Ok(CredentialKind::Token),
            "link" => Ok(CredentialKind::Link),
            _ => bail!("the stored revocations cannot be read"),
        }
    }
}

/// A token or link that must never work again.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Revocation {
    kind: CredentialKind,
    id: String,
}

sql_row! {
    struct RevocationRow {
        kind: String,
        id: String,
    }
}

impl Revocation {
    /// Deletes the token or link, and returns the names of the deleted rows.
    async fn delete_credential(&self, connection: &mut AnyConnection) -> Result<Vec<String>> {
        let statement = match self.kind {
            CredentialKind::Token => {
                "DELETE FROM tokens WHERE SUBSTR(hash, 1, $1) = $2 RETURNING name"
            }
            CredentialKind::Link => {
                "DELETE FROM links WHERE SUBSTR(hash, 1, $1) = $2 RETURNING title"
            }
        };
        let query = sqlx::query_scalar(statement).bind(ID_LENGTH as i32).bind(&self.id);
        Ok(query.fetch_all(connection).await?)
    }

    /// Stores it, and adds an entry to the change log for each name.
    async fn record(
        &self,
        connection: &mut AnyConnection,
        names: &[String],
        author: &str,
    ) -> Result<()> {
        let kind = self.kind.name();
        sqlx::query("INSERT INTO revocations (kind, id) VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(kind)
            .bind(&self.id)
            .execute(&mut *connection)
            .await?;
        for name in names {
            let description = format!("Revoked the {kind} {} ({name})", self.id);
            log_change(connection, author, &description).await?;
        }
        Ok(())
    }
}

/// During a rolling upgrade, a replica of the release before still serves after the migration.
/// What it revokes is in the change log alone.
pub(super) async fn copy_from_change_log(connection: &mut AnyConnection) -> Result<()> {
    for kind in [CredentialKind::Token, CredentialKind::Link] {
        let prefix = format!("Revoked the {} ", kind.name());
        sqlx::query(
            "INSERT INTO revocations (kind, id) \
             SELECT $1, SUBSTR(what, $2 + 1, $3) FROM changes WHERE SUBSTR(what, 1, $2) = $4 \
             ON CONFLICT DO NOTHING",
        )
        .bind(kind.name())
        .bind(prefix.len() as i32)
        .bind(ID_LENGTH as i32)
        .bind(prefix)
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}

pub(super) async fn list(connection: &mut AnyConnection) -> Result<Vec<Revocation>> {
    let rows: Vec<RevocationRow> =
        sqlx::query_as("SELECT kind, id FROM revocations ORDER BY kind, id")
            .fetch_all(connection)
            .await?;
    let mut revocations = Vec::new();
    for row in rows {
        revocations.push(Revocation { kind: CredentialKind::from_name(&row.kind)?, id: row.id });
    }
    Ok(revocations)
}

/// After a restore, applies the revocations that the backup does not have.
pub(super) async fn reapply(
    connection: &mut AnyConnection,
    revocations: &[Revocation],
    author: &str,
) -> Result<()> {
    let in_backup: HashSet<Revocation> = list(connection).await?.into_iter().collect();
    for revocation in revocations {
        if in_backup.contains(revocation) {
            continue;
        }
        let mut names = revocation.delete_credential(connection).await?;
        // It is recorded even if this backup lacks the credential, since another may have it.
        if names.is_empty() {
            names.push("before the backup was restored".into());
        }
        revocation.record(connection, &names, author).await?;
    }
    Ok(())
}

impl Store {
    /// Returns whether there was a token or link with that id.
    pub async fn revoke(&self, kind: CredentialKind, id: &str, author: &str) -> Result<bool> {
        let revocation = Revocation { kind, id: id.into() };
        let mut transaction = self.begin_writing().await?;
        let names = revocation.delete_credential(&mut transaction).await?;
        let existed = !names.is_empty();
        if existed {
            revocation.record(&mut transaction, &names, author).await?;
        }
        transaction.commit().await?;
        Ok(existed)
    }
}

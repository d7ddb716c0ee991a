//! Copies a whole database, of either kind, while others use it. A backup is itself an SQLite database.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use slicebook_model::time::DAY;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row, ValueRef};

use super::Store;
use super::change_log::record;
use super::location::make_partitions;
use super::secret::CredentialKind;

const ROWS_PER_INSERT: usize = 500;
const BYTES_PER_INSERT: usize = 4 << 20;
/// What tells a running server that all it has read is void.
const REVISIONS: [(&str, &str); 4] = [
    ("clusters", "removals"),
    ("settings", "revision"),
    ("rollup_states", "erasures"),
    ("inspections", "revision"),
];

enum Cell {
    Null,
    Number(i64),
    Text(String),
    Bytes(Vec<u8>),
}

impl Cell {
    fn of(row: &AnyRow, place: usize) -> Result<Cell> {
        if row.try_get_raw(place)?.is_null() {
            return Ok(Cell::Null);
        }
        let text = |_| row.try_get(place).map(Cell::Text);
        Ok(row
            .try_get(place)
            .map(Cell::Number)
            .or_else(text)
            .or_else(|_| row.try_get(place).map(Cell::Bytes))?)
    }

    fn length(&self) -> usize {
        match self {
            Cell::Null | Cell::Number(_) => 0,
            Cell::Text(text) => text.len(),
            Cell::Bytes(bytes) => bytes.len(),
        }
    }
}

async fn is_unused(connection: &mut AnyConnection) -> Result<bool> {
    let any = "SELECT 1 FROM blocks UNION ALL SELECT 1 FROM changes UNION ALL SELECT 1 FROM receipts UNION ALL SELECT 1 FROM saved_reports LIMIT 1";
    Ok(sqlx::query(any).fetch_optional(connection).await?.is_none())
}

impl Store {
    pub async fn is_unused(&self) -> Result<bool> {
        is_unused(&mut *self.pool.acquire().await?).await
    }

    /// Of an SQLite database that this program has just made. Each table comes after those that it refers to.
    async fn tables(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations' ORDER BY rowid",
        );
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// `backup` is new. It gets this database as it was at one moment.
    pub async fn back_up_to(&self, backup: &Store) -> Result<()> {
        let tables = backup.tables().await?;
        let mut source = self.begin_reading().await?;
        let mut target = backup.begin_writing().await?;
        replace(&tables, &mut source, &mut target).await?;
        target.commit().await?;
        drop(source);
        backup.verify().await.with_context(|| format!("no backup was made of {}", self.location))
    }

    /// All or nothing. `blank` is a new SQLite database, by whose word the backup's own names stay out of any statement.
    pub async fn restore(
        &self,
        backup: &Store,
        blank: &Store,
        may_replace: bool,
        by: &str,
    ) -> Result<()> {
        let tables = blank.tables().await?;
        let mut source = backup.begin_reading().await?;
        let mut target = self.begin_writing().await?;
        ensure!(
            may_replace || is_unused(&mut target).await?,
            "{} already holds data or tokens, and nothing was changed. Add --replace to give all of that up",
            self.location
        );
        let mut seen = 0;
        for (table, column) in REVISIONS {
            let sum = sqlx::query_scalar(AssertSqlSafe(format!(
                "SELECT CAST(COALESCE(SUM({column}), 0) AS BIGINT) FROM {table}"
            )));
            seen = i64::max(seen, sum.fetch_one(&mut *target).await?);
        }
        let days = sqlx::query_scalar(
            "SELECT ends / $1 FROM usage UNION SELECT ends / $1 FROM traces UNION SELECT day FROM rollups",
        );
        for day in days.bind(DAY).fetch_all(&mut *source).await? {
            make_partitions(&mut target, i64::saturating_mul(day, DAY)).await?;
        }
        let revoked = revocations(&mut target).await?;
        replace(&tables, &mut source, &mut target).await?;
        revoke_again(&mut target, revoked, by).await?;
        for (table, column) in REVISIONS {
            sqlx::query(AssertSqlSafe(format!("UPDATE {table} SET {column} = {column} + $1")))
                .bind(seen + 1)
                .execute(&mut *target)
                .await?;
        }
        record(&mut target, by, "Restored a backup").await?;
        Ok(target.commit().await?)
    }
}

/// By the record of changes: each one's kind and id.
async fn revocations(connection: &mut AnyConnection) -> Result<Vec<(CredentialKind, String)>> {
    let all: Vec<String> = sqlx::query_scalar("SELECT what FROM changes ORDER BY number")
        .fetch_all(connection)
        .await?;
    Ok(all.iter().filter_map(|what| CredentialKind::revoked_by(what)).collect())
}

/// A backup must let nobody back in who has been shut out or has signed out since.
async fn revoke_again(
    connection: &mut AnyConnection,
    revoked: Vec<(CredentialKind, String)>,
    by: &str,
) -> Result<()> {
    let on_record: HashSet<_> = revocations(connection).await?.into_iter().collect();
    for (kind, id) in revoked.into_iter().filter(|each| !on_record.contains(each)) {
        // It stays on record even if this backup lacks it, since another may have it.
        if !kind.revoke(connection, &id, by).await? {
            record(connection, by, &kind.words(&id, "before the backup was restored")).await?;
        }
    }
    sqlx::query("DELETE FROM sessions").execute(connection).await?;
    Ok(())
}

async fn replace(
    tables: &[String],
    source: &mut AnyConnection,
    target: &mut AnyConnection,
) -> Result<()> {
    for table in tables.iter().rev() {
        sqlx::query(AssertSqlSafe(format!("DELETE FROM {table}"))).execute(&mut *target).await?;
    }
    for table in tables {
        let mut rows =
            sqlx::query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&mut *source);
        let mut waiting = Vec::new();
        let mut bytes = 0;
        let mut into = String::new();
        while let Some(row) = rows.try_next().await? {
            if into.is_empty() {
                let names: Vec<String> = row
                    .columns()
                    .iter()
                    .map(|column| format!("\"{}\"", column.name().replace('"', "\"\"")))
                    .collect();
                into = format!("{table} ({})", names.join(", "));
            }
            let cells =
                (0..row.len()).map(|place| Cell::of(&row, place)).collect::<Result<Vec<_>>>()?;
            bytes += cells.iter().map(Cell::length).sum::<usize>();
            waiting.push(cells);
            if waiting.len() == ROWS_PER_INSERT || bytes >= BYTES_PER_INSERT {
                insert(target, &into, std::mem::take(&mut waiting)).await?;
                bytes = 0;
            }
        }
        insert(target, &into, waiting).await?;
    }
    Ok(())
}

/// A null is written out, since PostgreSQL would want a bound one's type.
async fn insert(connection: &mut AnyConnection, into: &str, rows: Vec<Vec<Cell>>) -> Result<()> {
    let mut numbers = 1..;
    let mut place = |cell: &Cell| {
        if let Cell::Null = cell {
            "NULL".into()
        } else {
            format!("${}", numbers.next().unwrap_or(0))
        }
    };
    let lists: Vec<String> = rows
        .iter()
        .map(|row| format!("({})", row.iter().map(&mut place).collect::<Vec<_>>().join(", ")))
        .collect();
    let mut insert =
        sqlx::query(AssertSqlSafe(format!("INSERT INTO {into} VALUES {}", lists.join(", "))));
    for cell in rows.into_iter().flatten() {
        insert = match cell {
            Cell::Null => insert,
            Cell::Number(number) => insert.bind(number),
            Cell::Text(text) => insert.bind(text),
            Cell::Bytes(bytes) => insert.bind(bytes),
        };
    }
    if !lists.is_empty() {
        insert.execute(connection).await?;
    }
    Ok(())
}

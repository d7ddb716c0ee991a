//! Backs up and restores a whole database while it is in use. A backup is an SQLite database.

use anyhow::{Context, Result, ensure};
use slicebook_model::time::DAY;
use sqlx::{AnyConnection, AssertSqlSafe};

use super::change_log::log_change;
use super::partitions::{make_partitions, prevent_drops};
use super::pool::Store;
use super::table_copy::replace_tables;
use super::{revocations, segments, sessions};

/// A column that running servers watch. Raising it makes them drop what they have cached.
struct CacheCounter {
    table: &'static str,
    column: &'static str,
}

const CACHE_COUNTERS: [CacheCounter; 4] = [
    CacheCounter { table: "clusters", column: "removals" },
    CacheCounter { table: "settings", column: "revision" },
    CacheCounter { table: "rollup_states", column: "erasures" },
    CacheCounter { table: "inspections", column: "revision" },
];

impl Store {
    /// Whether nothing has ever been stored in it.
    pub async fn is_unused(&self) -> Result<bool> {
        is_unused(&mut *self.pool.acquire().await?).await
    }

    /// Copies one snapshot of this database into `backup`, which must be new.
    pub async fn back_up_to(&self, backup: &Store) -> Result<()> {
        let tables = backup.table_names().await?;
        let mut source = self.begin_reading().await?;
        prevent_drops(&mut source).await?;
        let mut target = backup.begin_writing_alone().await?;
        replace_tables(&tables, &mut source, &mut target).await?;
        target.commit().await?;
        drop(source);
        backup.verify().await.with_context(|| format!("no backup was made of {}", self.location))
    }

    /// Replaces this database's content with the backup's, in one transaction. What was revoked
    /// here stays revoked, and everyone is signed out.
    ///
    /// `blank` is a new SQLite database. The names of the tables come from it, so that the backup
    /// cannot put names of its own into a statement.
    pub async fn restore(
        &self,
        backup: &Store,
        blank: &Store,
        may_replace: bool,
        author: &str,
    ) -> Result<()> {
        let tables = blank.table_names().await?;
        let mut source = backup.begin_reading().await?;
        let mut target = self.begin_writing_alone().await?;
        ensure!(
            may_replace || is_unused(&mut target).await?,
            "{} already holds data or tokens, and nothing was changed. \
             Add --replace to give all of that up",
            self.location
        );
        let highest_counter = highest_cache_counter(&mut target).await?;
        revocations::copy_from_change_log(&mut target).await?;
        let revoked = revocations::list(&mut target).await?;

        make_partitions_for(&mut source, &mut target).await?;
        replace_tables(&tables, &mut source, &mut target).await?;

        revocations::copy_from_change_log(&mut target).await?;
        revocations::reapply(&mut target, &revoked, author).await?;
        sessions::end_all(&mut target).await?;
        segments::discard_all_heads(&mut target).await?;
        raise_cache_counters(&mut target, highest_counter + 1).await?;
        log_change(&mut target, author, "Restored a backup").await?;
        Ok(target.commit().await?)
    }

    /// For a new SQLite database only. Each table comes after those that it refers to.
    async fn table_names(&self) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT name FROM sqlite_master \
             WHERE type = 'table' AND name <> '_sqlx_migrations' ORDER BY rowid",
        );
        let mut names: Vec<String> = query.fetch_all(&self.pool).await?;
        names.retain(|name| !segments::DERIVED_TABLES.contains(&name.as_str()));
        Ok(names)
    }
}

async fn is_unused(connection: &mut AnyConnection) -> Result<bool> {
    let any_row = sqlx::query(
        "SELECT 1 FROM blocks UNION ALL SELECT 1 FROM changes \
         UNION ALL SELECT 1 FROM receipts UNION ALL SELECT 1 FROM saved_reports LIMIT 1",
    )
    .fetch_optional(connection)
    .await?;
    Ok(any_row.is_none())
}

/// Creates in `target` the partitions that the rows of `source` need.
async fn make_partitions_for(source: &mut AnyConnection, target: &mut AnyConnection) -> Result<()> {
    let days: Vec<i64> = sqlx::query_scalar(
        "SELECT ends / $1 FROM usage UNION SELECT ends / $1 FROM traces \
         UNION SELECT day FROM rollups",
    )
    .bind(DAY)
    .fetch_all(source)
    .await?;
    for day in days {
        make_partitions(target, day.saturating_mul(DAY)).await?;
    }
    Ok(())
}

/// No running server can have seen a higher value of any counter.
async fn highest_cache_counter(connection: &mut AnyConnection) -> Result<i64> {
    let mut highest = 0;
    for CacheCounter { table, column } in CACHE_COUNTERS {
        let statement = format!("SELECT CAST(COALESCE(SUM({column}), 0) AS BIGINT) FROM {table}");
        let sum: i64 =
            sqlx::query_scalar(AssertSqlSafe(statement)).fetch_one(&mut *connection).await?;
        highest = sum.max(highest);
    }
    Ok(highest)
}

async fn raise_cache_counters(connection: &mut AnyConnection, step: i64) -> Result<()> {
    for CacheCounter { table, column } in CACHE_COUNTERS {
        let statement = format!("UPDATE {table} SET {column} = {column} + $1");
        sqlx::query(AssertSqlSafe(statement)).bind(step).execute(&mut *connection).await?;
    }
    Ok(())
}

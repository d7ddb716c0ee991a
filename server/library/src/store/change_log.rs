//! The log of who changed what, and when. It is written for people, and no logic reads it.

use anyhow::Result;
use slicebook_api::change_log::ChangeLogEntry;
use slicebook_model::time::rfc3339;
use sqlx::AnyConnection;

use super::encoding::storable_text;
use super::locks::Lock;
use super::pool::Store;
use super::row::sql_row;

const ENTRIES_PER_PAGE: i64 = 200;

sql_row! {
    struct ChangeRow {
        number: i64,
        time: i64,
        who: String,
        what: String,
    }
}

/// Adds an entry. Call it in the transaction of the change itself, as late as possible, since
/// all entries are numbered under one lock.
pub(super) async fn log_change(
    connection: &mut AnyConnection,
    author: &str,
    description: &str,
) -> Result<()> {
    Lock::GlobalTables.take(connection).await?;
    sqlx::query(
        "INSERT INTO changes (number, time, who, what) \
         SELECT COALESCE(MAX(number), 0) + 1, $1, $2, $3 FROM changes",
    )
    .bind(crate::now())
    .bind(storable_text(author))
    .bind(storable_text(description))
    .execute(connection)
    .await?;
    Ok(())
}

impl Store {
    /// One page of the entries whose number is below `before`, newest first.
    pub async fn changes(&self, before: i64) -> Result<Vec<ChangeLogEntry>> {
        let rows: Vec<ChangeRow> = sqlx::query_as(
            "SELECT number, time, who, what FROM changes \
             WHERE number < $1 ORDER BY number DESC LIMIT $2",
        )
        .bind(before)
        .bind(ENTRIES_PER_PAGE)
        .fetch_all(&self.pool)
        .await?;
        let entries = rows.into_iter().map(|row| ChangeLogEntry {
            number: row.number,
            time: rfc3339(row.time),
            by: row.who.into(),
            what: row.what,
        });
        Ok(entries.collect())
    }
}

//! The record of who changed what, and when.

use anyhow::Result;
use slicebook_api::office::ChangeLogEntry;
use slicebook_model::time::rfc3339;
use sqlx::AnyConnection;

use super::{Store, storable};

const RECORDS_PER_PAGE: i64 = 200;

pub(super) async fn record(connection: &mut AnyConnection, by: &str, what: &str) -> Result<()> {
    let insert = sqlx::query(
        "INSERT INTO changes (number, time, who, what) SELECT COALESCE(MAX(number), 0) + 1, $1, $2, $3 FROM changes",
    );
    insert.bind(crate::now()).bind(storable(by)).bind(storable(what)).execute(connection).await?;
    Ok(())
}

impl Store {
    /// The latest first.
    pub async fn changes(&self, before: i64) -> Result<Vec<ChangeLogEntry>> {
        let query = sqlx::query_as(
            "SELECT number, time, who, what FROM changes WHERE number < $1 ORDER BY number DESC LIMIT $2",
        );
        let rows: Vec<(i64, i64, String, String)> =
            query.bind(before).bind(RECORDS_PER_PAGE).fetch_all(&self.pool).await?;
        Ok(rows
            .into_iter()
            .map(|(number, time, by, what)| ChangeLogEntry {
                number,
                time: rfc3339(time),
                by: by.into(),
                what,
            })
            .collect())
    }
}

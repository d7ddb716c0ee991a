//! Reports that people have saved under a name.

use anyhow::Result;
use slicebook_api::saved_reports::{NewSavedReport, SavedReport};

use super::encoding::{sha256_hex, storable_text};
use super::pool::Store;
use super::row::sql_row;
use super::secret::id_from_hash;

sql_row! {
    struct SavedReportRow {
        id: String,
        owner: String,
        saved_by: String,
        name: String,
        query: String,
    }
}

impl Store {
    /// Replaces the owner's report of the same name, if there is one.
    pub async fn save_report(
        &self,
        NewSavedReport { name, query }: &NewSavedReport,
        owner: &str,
        author: &str,
    ) -> Result<()> {
        let id = id_from_hash(&sha256_hex(format!("{owner}\n{name}").as_bytes()));
        sqlx::query(
            "INSERT INTO saved_reports (id, owner, saved_by, name, query) \
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET query = $5",
        )
        .bind(id)
        .bind(owner)
        .bind(storable_text(author))
        .bind(name.as_str())
        .bind(query)
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// Everyone's reports, in order of name. `may_delete` marks those of `owner`.
    pub async fn saved_reports(&self, owner: &str) -> Result<Vec<SavedReport>> {
        let rows: Vec<SavedReportRow> = sqlx::query_as(
            "SELECT id, owner, saved_by, name, query FROM saved_reports ORDER BY LOWER(name), id",
        )
        .fetch_all(&self.pool)
        .await?;
        let reports = rows.into_iter().map(|row| SavedReport {
            id: row.id,
            name: row.name.into(),
            query: row.query,
            saved_by: row.saved_by.into(),
            may_delete: row.owner == owner,
        });
        Ok(reports.collect())
    }

    pub async fn delete_report(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM saved_reports WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }
}

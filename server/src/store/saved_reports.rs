//! Reports that people have saved under a name.

use anyhow::Result;
use slicebook_api::office::{NewSavedReport, SavedReport};

use super::secret::id_of;
use super::{Store, digest, storable};

impl Store {
    pub async fn save_report(
        &self,
        NewSavedReport { name, query }: &NewSavedReport,
        owner: &str,
        by: &str,
    ) -> Result<()> {
        let insert = sqlx::query(
            "INSERT INTO saved_reports (id, owner, saved_by, name, query) VALUES ($1, $2, $3, $4, $5) ON CONFLICT (id) DO UPDATE SET query = $5",
        );
        let id = id_of(&digest(format!("{owner}\n{name}").as_bytes()));
        insert
            .bind(id)
            .bind(owner)
            .bind(storable(by))
            .bind(name.as_str())
            .bind(query)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    /// In order of name. `may_delete` marks those of `owner`.
    pub async fn saved_reports(&self, owner: &str) -> Result<Vec<SavedReport>> {
        let query = sqlx::query_as(
            "SELECT id, owner, saved_by, name, query FROM saved_reports ORDER BY LOWER(name), id",
        );
        let saved =
            |(id, own, by, name, query): (String, String, String, String, String)| SavedReport {
                id,
                name: name.into(),
                query,
                saved_by: by.into(),
                may_delete: own == owner,
            };
        Ok(query.fetch_all(&self.pool).await?.into_iter().map(saved).collect())
    }

    pub async fn delete_report(&self, id: &str) -> Result<()> {
        sqlx::query("DELETE FROM saved_reports WHERE id = $1").bind(id).execute(&self.pool).await?;
        Ok(())
    }
}

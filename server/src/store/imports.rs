//! The periods that each source has stored, and taking one back.

use anyhow::{Result, anyhow};
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{Span, rfc3339};

use super::change_log::record;
use super::{Store, block, rollups};

#[derive(Clone, PartialEq, Eq)]
pub struct StoredPeriod {
    pub cluster: String,
    pub source: BatchSource,
    pub covered: Span,
}

impl Store {
    /// Files by the period that each import named; a watch's and Prometheus's by unbroken periods.
    pub async fn imports(&self) -> Result<Vec<StoredPeriod>> {
        let query = sqlx::query_as(
            "SELECT DISTINCT cluster, source, starts, ends FROM blocks WHERE starts < ends ORDER BY cluster, source, starts, ends",
        );
        let rows: Vec<(String, String, i64, i64)> = query.fetch_all(&self.pool).await?;
        let import = |(cluster, source, start, end): (String, String, _, _)| {
            Ok(StoredPeriod {
                cluster,
                source: source.parse().map_err(|cause: String| anyhow!(cause))?,
                covered: Span::new(start, end),
            })
        };
        let mut imports = rows.into_iter().map(import).collect::<Result<Vec<_>>>()?;
        imports.dedup_by(|later, earlier| {
            let is_alike = (&later.cluster, later.source) == (&earlier.cluster, earlier.source);
            let goes_on = is_alike
                && later.source != BatchSource::Files
                && later.covered.start <= earlier.covered.end;
            if goes_on {
                earlier.covered = earlier.covered.hull(later.covered);
            }
            goes_on
        });
        Ok(imports)
    }

    pub async fn remove_import(
        &self,
        StoredPeriod { cluster, source, covered }: &StoredPeriod,
        by: &str,
    ) -> Result<()> {
        let mut transaction = self.begin_writing().await?;
        let within = |statement| {
            sqlx::query(statement)
                .bind(cluster)
                .bind(source.name())
                .bind(covered.start)
                .bind(covered.end)
        };
        let listing = "SELECT digest, starts, ends FROM blocks WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4";
        for row in within(listing).fetch_all(&mut *transaction).await? {
            let (digest, start, end): (String, i64, i64) = sqlx::FromRow::from_row(&row)?;
            if *source != BatchSource::Files || Span::new(start, end) == *covered {
                block::delete(&mut transaction, &digest).await?;
            }
        }
        within(
            "DELETE FROM usage WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4",
        )
        .execute(&mut *transaction)
        .await?;
        within(
            "DELETE FROM traces WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4",
        )
        .execute(&mut *transaction)
        .await?;
        if *source == BatchSource::Watch {
            // Its next delivery then follows a hole, and the watch lists again what the removed batches told.
            sqlx::query("DELETE FROM receipts WHERE cluster = $1 AND node = '' AND ends >= $2 AND starts <= $3")
                .bind(cluster)
                .bind(covered.start)
                .bind(covered.end)
                .execute(&mut *transaction)
                .await?;
        }
        // A sheet of usage was an import of its own, and fits the pods again once they are back.
        if *source != BatchSource::Files {
            rollups::cut(&mut transaction, cluster, *source, *covered).await?;
        }
        sqlx::query("UPDATE clusters SET removals = removals + 1 WHERE name = $1")
            .bind(cluster)
            .execute(&mut *transaction)
            .await?;
        let [from, to] = [covered.start, covered.end].map(rfc3339);
        record(&mut transaction, by, &format!("Removed the data of {cluster} from {from} to {to}"))
            .await?;
        Ok(transaction.commit().await?)
    }
}

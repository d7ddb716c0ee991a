//! Lists the periods that each source has stored, and removes one.

use anyhow::{Result, anyhow};
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::{Span, rfc3339};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyConnection, FromRow};

use super::change_log::log_change;
use super::pool::Store;
use super::row::sql_row;
use super::{block, rollups};

/// A period of one cluster's facts from one source, as `slicebook imports` lists it.
#[derive(Clone, PartialEq, Eq)]
pub struct StoredPeriod {
    pub cluster: String,
    pub source: BatchSource,
    pub covered: Span,
}

sql_row! {
    struct PeriodRow {
        cluster: String,
        source: String,
        starts: i64,
        ends: i64,
    }
}

sql_row! {
    struct BlockPeriodRow {
        digest: String,
        starts: i64,
        ends: i64,
    }
}

impl StoredPeriod {
    /// Whether `later` joins on to this one. Imported files never do: each keeps its own period.
    fn is_continued_by(&self, later: &StoredPeriod) -> bool {
        later.cluster == self.cluster
            && later.source == self.source
            && later.source != BatchSource::Files
            && later.covered.start <= self.covered.end
    }

    /// A statement with the cluster, the source, the start and the end bound as `$1` to `$4`.
    fn query(&self, statement: &'static str) -> Query<'static, Any, AnyArguments> {
        sqlx::query(statement)
            .bind(self.cluster.as_str())
            .bind(self.source.name())
            .bind(self.covered.start)
            .bind(self.covered.end)
    }

    async fn delete_blocks(&self, connection: &mut AnyConnection) -> Result<()> {
        let rows = self
            .query(
                "SELECT digest, starts, ends FROM blocks \
                 WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4",
            )
            .fetch_all(&mut *connection)
            .await?;
        for row in &rows {
            let row = BlockPeriodRow::from_row(row)?;
            // Files with a shorter period are another import.
            if self.source != BatchSource::Files || Span::new(row.starts, row.ends) == self.covered
            {
                block::delete(connection, &row.digest).await?;
            }
        }
        Ok(())
    }
}

impl Store {
    /// Whether any source has covered any time.
    pub async fn has_history(&self) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM blocks WHERE starts < ends LIMIT 1");
        Ok(query.fetch_optional(&self.pool).await?.is_some())
    }

    /// Each import of files, and each unbroken period of a watch or of Prometheus.
    pub async fn imports(&self) -> Result<Vec<StoredPeriod>> {
        let rows: Vec<PeriodRow> = sqlx::query_as(
            "SELECT DISTINCT cluster, source, starts, ends FROM blocks \
             WHERE starts < ends ORDER BY cluster, source, starts, ends",
        )
        .fetch_all(&self.pool)
        .await?;
        let mut periods: Vec<StoredPeriod> = Vec::new();
        for row in rows {
            let period = StoredPeriod {
                cluster: row.cluster,
                source: row.source.parse().map_err(|cause: String| anyhow!(cause))?,
                covered: Span::new(row.starts, row.ends),
            };
            match periods.last_mut() {
                Some(last) if last.is_continued_by(&period) => {
                    last.covered = last.covered.hull(period.covered)
                }
                _ => periods.push(period),
            }
        }
        Ok(periods)
    }

    /// Deletes a period's facts and usage.
    pub async fn remove_import(&self, period: &StoredPeriod, author: &str) -> Result<()> {
        let StoredPeriod { cluster, source, covered } = period;
        let mut transaction = self.begin_writing_cluster(cluster).await?;
        period.delete_blocks(&mut transaction).await?;
        for statement in [
            "DELETE FROM usage WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4",
            "DELETE FROM traces WHERE cluster = $1 AND source = $2 AND starts >= $3 AND ends <= $4",
        ] {
            period.query(statement).execute(&mut *transaction).await?;
        }
        if *source == BatchSource::Watch {
            // The watch's next delivery then follows a hole, so it sends its full state again.
            sqlx::query(
                "DELETE FROM receipts \
                 WHERE cluster = $1 AND node = '' AND ends >= $2 AND starts <= $3",
            )
            .bind(cluster)
            .bind(covered.start)
            .bind(covered.end)
            .execute(&mut *transaction)
            .await?;
        }
        // A usage file was an import of its own, and fits the pods again once they are back.
        if *source != BatchSource::Files {
            rollups::remove_period(&mut transaction, cluster, *source, *covered).await?;
        }
        sqlx::query("UPDATE clusters SET removals = removals + 1 WHERE name = $1")
            .bind(cluster)
            .execute(&mut *transaction)
            .await?;
        let description = format!(
            "Removed the data of {cluster} from {} to {}",
            rfc3339(covered.start),
            rfc3339(covered.end)
        );
        log_change(&mut transaction, author, &description).await?;
        Ok(transaction.commit().await?)
    }
}

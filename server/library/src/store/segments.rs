//! Keeps each cluster's sealed segments and the checkpoint of its head, which all servers share.

use std::collections::BTreeMap;

use anyhow::Result;
use slicebook_accounting::history::{SEGMENT_FORMAT, SegmentId, SegmentPart};
use slicebook_model::time::{DAY, HOUR, Seconds, Timestamp};
use sqlx::AnyConnection;

use super::pool::Store;
use super::row::sql_row;

/// A server may still be reading a segment that has been replaced, or be about to list a new one.
const UNLISTED_KEPT_FOR: Seconds = HOUR;

/// The tables that are made from the others, and so are in no backup.
pub(super) const DERIVED_TABLES: [&str; 3] = ["heads", "segments", "segment_parts"];

/// A cluster's history as far as one revision.
pub struct Checkpoint {
    pub revision: i64,
    pub removals: i64,
    pub segments: Vec<SegmentId>,
    pub body: Vec<u8>,
}

sql_row! {
    /// A row of `heads`.
    pub struct StoredHead {
        pub generation: i64,
        pub revision: i64,
        pub body: Vec<u8>,
    }
}

sql_row! {
    struct GenerationRow {
        name: String, removals: i64, kept_since: i64,
        generation: Option<i64>,
    }
}

/// What the database says of one cluster's history.
#[derive(Clone, Copy)]
pub struct HeadState {
    pub removals: i64,
    /// All before this has expired.
    pub kept_since: Timestamp,
    /// `None` unless it has a checkpoint that is still valid.
    pub generation: Option<i64>,
}

const HEAD_STATES: &str = "SELECT name, clusters.removals, kept_since, generation FROM clusters LEFT JOIN heads \
     ON cluster = name AND heads.removals = clusters.removals AND format = $1";

async fn head_states(connection: &mut AnyConnection) -> Result<BTreeMap<String, HeadState>> {
    let rows: Vec<GenerationRow> =
        sqlx::query_as(HEAD_STATES).bind(i64::from(SEGMENT_FORMAT)).fetch_all(connection).await?;
    let states = rows.into_iter().map(|row| {
        (
            row.name,
            HeadState {
                removals: row.removals,
                kept_since: row.kept_since,
                generation: row.generation,
            },
        )
    });
    Ok(states.collect())
}

impl Store {
    /// By cluster.
    pub async fn head_states(&self) -> Result<BTreeMap<String, HeadState>> {
        head_states(&mut *self.pool.acquire().await?).await
    }

    pub async fn read_head(&self, cluster: &str, generation: i64) -> Result<Option<StoredHead>> {
        let query = sqlx::query_as(
            "SELECT generation, revision, body FROM heads WHERE cluster = $1 AND generation = $2",
        );
        Ok(query.bind(cluster).bind(generation).fetch_optional(&self.pool).await?)
    }

    /// Returns the new generation, or `None` if the stored one is no longer `replaced`.
    pub async fn replace_head(
        &self,
        cluster: &str,
        replaced: Option<i64>,
        checkpoint: &Checkpoint,
    ) -> Result<Option<i64>> {
        let mut transaction = self.begin_writing_cluster(cluster).await?;
        let state = head_states(&mut transaction).await?.remove(cluster);
        if !state.is_some_and(|it| it.generation == replaced && it.removals == checkpoint.removals)
        {
            return Ok(None);
        }
        let generation = (getrandom::u64()? >> 1) as i64;
        sqlx::query("DELETE FROM heads WHERE cluster = $1")
            .bind(cluster)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("INSERT INTO heads (cluster, generation, revision, removals, format, body) VALUES ($1, $2, $3, $4, $5, $6)")
            .bind(cluster)
            .bind(generation)
            .bind(checkpoint.revision)
            .bind(checkpoint.removals)
            .bind(i64::from(SEGMENT_FORMAT))
            .bind(&checkpoint.body)
            .execute(&mut *transaction)
            .await?;
        sqlx::query("UPDATE segments SET cluster = NULL, touched = $2 WHERE cluster = $1")
            .bind(cluster)
            .bind(crate::now())
            .execute(&mut *transaction)
            .await?;
        for id in &checkpoint.segments {
            sqlx::query("UPDATE segments SET cluster = $1 WHERE id = $2")
                .bind(cluster)
                .bind(id.to_string())
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        Ok(Some(generation))
    }

    /// Makes the next reader build a cluster's history again from its blocks.
    pub async fn discard_head(&self, cluster: &str) -> Result<()> {
        sqlx::query("DELETE FROM heads WHERE cluster = $1")
            .bind(cluster)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn read_segment_part(
        &self,
        id: SegmentId,
        part: SegmentPart,
    ) -> Result<Option<Vec<u8>>> {
        let query =
            sqlx::query_scalar("SELECT body FROM segment_parts WHERE segment = $1 AND part = $2");
        Ok(query.bind(id.to_string()).bind(part.to_string()).fetch_optional(&self.pool).await?)
    }

    pub async fn write_segment_part(
        &self,
        id: SegmentId,
        part: SegmentPart,
        body: &[u8],
    ) -> Result<()> {
        sqlx::query("INSERT INTO segments (id, touched) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET touched = $2")
            .bind(id.to_string())
            .bind(crate::now())
            .execute(&self.pool)
            .await?;
        sqlx::query("INSERT INTO segment_parts (segment, part, written, body) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING")
            .bind(id.to_string())
            .bind(part.to_string())
            .bind(crate::now())
            .bind(body)
            .execute(&self.pool)
            .await?;
        Ok(())
    }

    pub async fn delete_segment_part(&self, id: SegmentId, part: SegmentPart) -> Result<()> {
        let query = sqlx::query("DELETE FROM segment_parts WHERE segment = $1 AND part = $2");
        query.bind(id.to_string()).bind(part.to_string()).execute(&self.pool).await?;
        Ok(())
    }

    /// Deletes the segments that no head lists, and the sums for other settings than `index_key`'s.
    pub async fn delete_unused_segments(&self, index_key: u64) -> Result<()> {
        let long_ago = crate::now() - UNLISTED_KEPT_FOR;
        for statement in [
            "DELETE FROM segment_parts WHERE segment IN (SELECT id FROM segments WHERE cluster IS NULL AND touched < $1)",
            "DELETE FROM segments WHERE cluster IS NULL AND touched < $1",
        ] {
            sqlx::query(statement).bind(long_ago).execute(&self.pool).await?;
        }
        // A command or another server may have other price options, and would make its own again.
        let query = sqlx::query(
            "DELETE FROM segment_parts WHERE written < $1 AND part NOT IN ($2, $3, $4, $5)",
        );
        let mut query = query.bind(crate::now() - DAY);
        for part in [
            SegmentPart::Nodes,
            SegmentPart::Pods,
            SegmentPart::Summary(index_key),
            SegmentPart::Sums(index_key),
        ] {
            query = query.bind(part.to_string());
        }
        query.execute(&self.pool).await?;
        Ok(())
    }
}

/// After a restore, no checkpoint is of the blocks that are there.
pub(super) async fn discard_all_heads(connection: &mut AnyConnection) -> Result<()> {
    sqlx::query("DELETE FROM heads").execute(&mut *connection).await?;
    sqlx::query("UPDATE segments SET cluster = NULL, touched = $1")
        .bind(crate::now())
        .execute(connection)
        .await?;
    Ok(())
}

//! Keeps facts and prices. It merges nothing: which copy of an object counts is the engine's business.

mod block;
mod location;

use anyhow::{Context, Result, bail, ensure};
use slicebook_engine::cluster::{Batch, Facts, FactsError};
use slicebook_engine::price::Prices;
use slicebook_engine::time::Span;
use sqlx::{AnyConnection, AnyPool};

pub use block::{Block, Packer};
pub use location::Location;

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
}

/// Each rises with every write of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revisions {
    pub facts: i64,
    pub prices: i64,
}

/// Prices to store, if the stored ones are still those that they were made from.
pub struct PriceChange {
    pub based_on: i64,
    pub prices: Prices,
}

impl Store {
    pub async fn open(location: &Location) -> Result<Store> {
        let pool = location
            .connect()
            .await
            .with_context(|| format!("the database {} cannot be opened", location.0.display()))?;
        Ok(Store { pool })
    }

    pub async fn close(self) {
        self.pool.close().await;
    }

    pub async fn revisions(&self) -> Result<Revisions> {
        let query =
            "SELECT (SELECT COALESCE(SUM(revision), 0) FROM clusters), revision FROM settings WHERE name = 'prices'";
        let (facts, prices) = sqlx::query_as(query).fetch_one(&self.pool).await?;
        Ok(Revisions { facts, prices })
    }

    /// With their revision.
    pub async fn prices(&self) -> Result<(i64, Prices)> {
        let (revision, json): (i64, String) =
            sqlx::query_as("SELECT revision, value FROM settings WHERE name = 'prices'").fetch_one(&self.pool).await?;
        Ok((revision, serde_json::from_str(&json).context("the stored prices cannot be read")?))
    }

    pub async fn facts(&self) -> Result<Facts> {
        let blocks: Vec<(i64, String, Vec<u8>)> =
            sqlx::query_as("SELECT format, digest, body FROM blocks").fetch_all(&self.pool).await?;
        let gather = move || {
            // One thread unpacks while the other gathers.
            let (sender, batches) = std::sync::mpsc::sync_channel(2);
            std::thread::spawn(move || {
                blocks
                    .into_iter()
                    .try_for_each(|(format, digest, body)| sender.send(block::unpack(format, &digest, &body)).ok())
            });
            let mut facts = Facts::history();
            batches.into_iter().try_for_each(|batch| anyhow::Ok(facts.add_batch(batch?)?))?;
            anyhow::Ok(facts)
        };
        tokio::task::spawn_blocking(gather).await?.context("the database cannot be read")
    }

    /// Each cluster with each period that was imported for it.
    pub async fn imports(&self) -> Result<Vec<(String, Span)>> {
        let query = sqlx::query_as("SELECT DISTINCT cluster, starts, ends FROM blocks ORDER BY cluster, starts, ends");
        let rows: Vec<(String, i64, i64)> = query.fetch_all(&self.pool).await?;
        Ok(rows.into_iter().map(|(cluster, start, end)| (cluster, Span::new(start, end))).collect())
    }

    /// Returns whether there was such an import.
    pub async fn remove(&self, cluster: &str, covered: Span) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let mut removed = 0;
        for statement in [
            "DELETE FROM nodes WHERE block IN (SELECT digest FROM blocks WHERE cluster = $1 AND starts = $2 AND ends = $3)",
            "DELETE FROM blocks WHERE cluster = $1 AND starts = $2 AND ends = $3",
        ] {
            let delete = sqlx::query(statement).bind(cluster).bind(covered.start).bind(covered.end);
            removed += delete.execute(&mut *transaction).await?.rows_affected();
        }
        raise_revision(&mut transaction, cluster).await?;
        transaction.commit().await?;
        Ok(removed > 0)
    }

    /// Stores all of it or nothing. Returns whether any block was new.
    pub async fn write(&self, blocks: &[Block], prices: Option<&PriceChange>) -> Result<bool> {
        let mut transaction = self.pool.begin().await?;
        let mut has_new = false;
        for block in blocks {
            has_new |= add_block(&mut transaction, block).await?;
        }
        if let Some(change) = prices {
            let update = sqlx::query(
                "UPDATE settings SET revision = revision + 1, value = $1 WHERE name = 'prices' AND (revision = $2 OR value = $1)",
            );
            let done = update
                .bind(serde_json::to_string(&change.prices)?)
                .bind(change.based_on)
                .execute(&mut *transaction)
                .await?;
            ensure!(
                done.rows_affected() == 1,
                "someone else changed the prices at the same moment, so nothing was stored. Try again."
            );
        }
        transaction.commit().await?;
        Ok(has_new)
    }
}

async fn raise_revision(connection: &mut AnyConnection, cluster: &str) -> Result<()> {
    sqlx::query("UPDATE clusters SET revision = revision + 1 WHERE name = $1")
        .bind(cluster)
        .execute(connection)
        .await?;
    Ok(())
}

async fn add_block(connection: &mut AnyConnection, block: &Block) -> Result<bool> {
    let cluster = block.cluster.as_str();
    let add_cluster = sqlx::query("INSERT INTO clusters (name, revision) VALUES ($1, 0) ON CONFLICT DO NOTHING");
    add_cluster.bind(cluster).execute(&mut *connection).await?;
    let insert = sqlx::query(
        "INSERT INTO blocks (digest, cluster, revision, starts, ends, format, body) \
         SELECT $1, name, revision + 1, $2, $3, $4, $5 FROM clusters WHERE name = $6 ON CONFLICT DO NOTHING",
    );
    let insert = insert.bind(&block.digest).bind(block.covered.start).bind(block.covered.end);
    let inserted = insert.bind(Batch::FORMAT).bind(&block.body).bind(cluster).execute(&mut *connection).await?;
    if inserted.rows_affected() == 0 {
        return Ok(false);
    }
    raise_revision(connection, cluster).await?;
    for (uid, name) in &block.nodes {
        let owner =
            sqlx::query_scalar("SELECT cluster FROM nodes JOIN blocks ON digest = block WHERE uid = $1 LIMIT 1");
        let owner: Option<String> = owner.bind(uid.as_str()).fetch_optional(&mut *connection).await?;
        if let Some(owner) = owner.filter(|owner| owner != cluster) {
            bail!(FactsError::NodeInTwoClusters { node: name.clone(), first: owner.into(), second: cluster.into() });
        }
        let insert = sqlx::query("INSERT INTO nodes (uid, block) VALUES ($1, $2)");
        insert.bind(uid.as_str()).bind(&block.digest).execute(&mut *connection).await?;
    }
    Ok(true)
}

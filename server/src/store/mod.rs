//! Keeps facts, samples and what people decided. Which copy of an object counts is the engine's business.

mod backup;
pub mod backup_checksum;
mod block;
mod change_log;
mod columns;
mod compact;
mod deliveries;
mod findings;
mod imports;
mod links;
mod location;
mod migrations;
mod rollup_reader;
mod rollups;
mod saved_reports;
mod secret;
mod settings;
mod tokens;
mod traces;
mod usage;
mod verify;
mod webhook_queue;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use slicebook_model::cluster::Facts;
use sqlx::{Any, AnyPool, Transaction};

pub use block::{FactBlock, FactBlockBuilder};
pub use deliveries::{IngestOutcome, PreparedBatch};
pub use imports::StoredPeriod;
pub use links::{FrozenPage, SharedLink};
pub use location::DatabaseLocation;
pub use rollup_reader::RollupReader;
pub use rollups::Retention;
pub use secret::{CredentialKind, secret_hash};
pub use settings::{SettingsChange, SettingsUpdate};
pub use tokens::{Principal, SESSION_SECONDS};
pub use traces::TraceCursor;
pub use usage::{UsageBlock, UsageImport};
pub use webhook_queue::{ClaimedMessage, WebhookMessage};

#[derive(Clone)]
pub struct Store {
    pool: AnyPool,
    location: Arc<DatabaseLocation>,
}

/// Each rises with every write of its kind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revisions {
    /// By cluster.
    pub facts: BTreeMap<String, i64>,
    pub removals: i64,
    /// By part.
    pub settings: BTreeMap<String, i64>,
}

/// For work that others wait for. On a link that has been cut, a reply may never come.
pub async fn with_database_timeout<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(Duration::from_secs(300), work)
        .await
        .context("the database does not answer")?
}

/// PostgreSQL's text cannot hold a zero byte.
fn storable(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn packed(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
    encoder.include_checksum(true)?;
    serde_json::to_writer(std::io::BufWriter::new(&mut encoder), value)?;
    Ok(encoder.finish()?)
}

fn unpacked<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&zstd::decode_all(body)?)?)
}

impl Revisions {
    /// Whether facts were taken back since `earlier`, which a reader cannot follow by adding.
    pub fn has_removals_since(&self, earlier: &Revisions) -> bool {
        self.removals != earlier.removals
            || earlier.facts.keys().any(|cluster| !self.facts.contains_key(cluster))
    }
}

impl Store {
    pub async fn open(location: &DatabaseLocation) -> Result<Store> {
        let pool = location
            .connect()
            .await
            .with_context(|| format!("the database {location} cannot be opened"))?;
        Ok(Store { pool, location: location.clone().into() })
    }

    pub async fn close(self) {
        self.pool.close().await;
    }

    async fn begin_writing(&self) -> Result<Transaction<'static, Any>> {
        self.location.begin_writing(&self.pool).await
    }

    async fn begin_reading(&self) -> Result<Transaction<'static, Any>> {
        self.location.begin_reading(&self.pool).await
    }

    pub async fn revisions(&self) -> Result<Revisions> {
        let clusters: Vec<(String, i64, i64)> =
            sqlx::query_as("SELECT name, revision, removals FROM clusters")
                .fetch_all(&self.pool)
                .await?;
        Ok(Revisions {
            removals: clusters.iter().map(|cluster| cluster.2).sum(),
            facts: clusters.into_iter().map(|(name, revision, _)| (name, revision)).collect(),
            settings: sqlx::query_as("SELECT name, revision FROM settings")
                .fetch_all(&self.pool)
                .await?
                .into_iter()
                .collect(),
        })
    }

    /// A place that can be written, for temporary files.
    pub fn temp_dir(&self) -> PathBuf {
        self.location.temp_dir()
    }

    /// `facts` with all that was stored after `seen`. Raises `latest` to what it found.
    pub async fn load_new_facts(
        &self,
        mut facts: Facts,
        seen: &Revisions,
        latest: &mut Revisions,
    ) -> Result<Facts> {
        let mut blocks: Vec<block::Stored> = Vec::new();
        for (cluster, revision) in &mut latest.facts {
            let query = sqlx::query_as(
                "SELECT revision, format, digest, body FROM blocks WHERE cluster = $1 AND revision > $2 ORDER BY revision",
            );
            let own: Vec<block::Stored> = query
                .bind(cluster)
                .bind(seen.facts.get(cluster).copied().unwrap_or(0))
                .fetch_all(&self.pool)
                .await?;
            *revision = own.last().map_or(*revision, |last| last.0.max(*revision));
            blocks.extend(own);
        }
        let gather = move || {
            // One thread unpacks while the other gathers.
            let (sender, batches) = std::sync::mpsc::sync_channel(2);
            std::thread::spawn(move || {
                blocks.into_iter().try_for_each(|stored| sender.send(block::unpack(&stored)).ok())
            });
            batches.into_iter().try_for_each(|batch| anyhow::Ok(facts.add_batch(batch?)?))?;
            anyhow::Ok(facts)
        };
        tokio::task::spawn_blocking(gather).await?.context("the database cannot be read")
    }

    pub async fn load_facts(&self) -> Result<Facts> {
        self.load_new_facts(Facts::history(), &Revisions::default(), &mut self.revisions().await?)
            .await
    }

    /// Stores all of it or nothing. Returns whether any block was new, without which `usage` is not stored either.
    pub async fn write(
        &self,
        blocks: &[FactBlock],
        usage: Vec<UsageBlock>,
        change: Option<&SettingsChange>,
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let has_new = add(blocks, change, &mut transaction).await?;
        for block in usage.into_iter().filter(|_| has_new) {
            block.insert(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(has_new)
    }

    /// The same for files, whose sheets count even if their pods were stored before.
    pub async fn import(
        &self,
        blocks: &[FactBlock],
        usage: Option<UsageImport>,
        change: Option<&SettingsChange>,
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let has_new = add(blocks, change, &mut transaction).await?;
        if let Some(usage) = usage {
            usage.insert(&mut transaction).await?;
        }
        transaction.commit().await?;
        Ok(has_new)
    }
}

/// Returns whether any block was new.
async fn add(
    blocks: &[FactBlock],
    change: Option<&SettingsChange>,
    connection: &mut sqlx::AnyConnection,
) -> Result<bool> {
    block::check_against_watch(blocks, connection).await?;
    let mut has_new = false;
    for block in blocks {
        block.check(connection).await?;
        has_new |= block.add(connection, None).await?;
    }
    if let Some(change) = change {
        change.store(connection).await?;
    }
    Ok(has_new)
}

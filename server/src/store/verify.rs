//! Reads all that a database holds, so that a backup or a restore never passes damage on.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_model::cluster::Facts;
use slicebook_model::usage::trace::Trace;

use super::usage::delivered;
use super::{Store, block, columns, rollups, unpacked};

/// Takes a row's format and its body.
type Reader = fn(i64, &[u8]) -> Result<()>;

const BODIES: [(&str, &str, Reader); 5] = [
    ("samples", "SELECT format, body FROM usage", |format, body| {
        columns::unpack(format, body).map(drop)
    }),
    ("rollups", "SELECT format, body FROM rollups", |format, body| {
        rollups::unpack(format, body).map(drop)
    }),
    ("traces", "SELECT format, body FROM traces", |_, body| unpacked::<Trace>(body).map(drop)),
    ("deliveries", "SELECT 0, body FROM inbox", |_, body| delivered(body).map(drop)),
    ("links", "SELECT 0, page FROM links WHERE page IS NOT NULL", |_, page| {
        Ok(zstd::decode_all(page).map(drop)?)
    }),
];

impl Store {
    /// Of an SQLite database. It holds one row at a time.
    pub async fn verify(&self) -> Result<()> {
        let verdict: String =
            sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&self.pool).await?;
        ensure!(verdict == "ok", "SQLite finds it damaged: {}", verdict.replace('\n', " "));
        let mut blocks =
            sqlx::query_as("SELECT revision, format, digest, body FROM blocks").fetch(&self.pool);
        while let Some(stored) = blocks.try_next().await? {
            block::unpack(&stored)?;
        }
        for (what, query, read) in BODIES {
            let mut rows = sqlx::query_as::<_, (i64, Vec<u8>)>(query).fetch(&self.pool);
            while let Some((format, body)) = rows.try_next().await? {
                read(format, &body).with_context(|| format!("its {what} are damaged"))?;
            }
        }
        CostModel::open(Facts::history(), self.load_settings().await?.1, Provenance::Database)?;
        self.tokens().await.context("its tokens are damaged")?;
        self.collectors(0).await.context("what it knows of collectors is damaged")?;
        Ok(())
    }
}

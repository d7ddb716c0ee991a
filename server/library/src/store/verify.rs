//! Decodes everything in a database, so that a backup or a restore never passes damage on.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_model::cluster::Facts;
use slicebook_model::usage::trace::Trace;

use super::block::BlockRow;
use super::encoding::{BodyRow, decompress_json};
use super::inbox::decode_delivery;
use super::pool::Store;
use super::{columns, rollups};

/// A table whose rows have an encoded body.
struct EncodedTable {
    /// What an error calls its content.
    content: &'static str,
    query: &'static str,
    decode: fn(&BodyRow) -> Result<()>,
}

const ENCODED_TABLES: [EncodedTable; 5] = [
    EncodedTable {
        content: "samples",
        query: "SELECT format, body FROM usage",
        decode: |row| columns::decode(row.format, &row.body).map(drop),
    },
    EncodedTable {
        content: "rollups",
        query: "SELECT format, body FROM rollups",
        decode: |row| rollups::decode(row.format, &row.body).map(drop),
    },
    EncodedTable {
        content: "traces",
        query: "SELECT format, body FROM traces",
        decode: |row| decompress_json::<Trace>(&row.body).map(drop),
    },
    EncodedTable {
        content: "deliveries",
        query: "SELECT 0 AS format, body FROM inbox",
        decode: |row| decode_delivery(&row.body).map(drop),
    },
    EncodedTable {
        content: "links",
        query: "SELECT 0 AS format, page AS body FROM links WHERE page IS NOT NULL",
        decode: |row| Ok(zstd::decode_all(&row.body[..]).map(drop)?),
    },
];

impl Store {
    /// For SQLite only. It has one row in memory at a time.
    pub async fn verify(&self) -> Result<()> {
        let integrity: String =
            sqlx::query_scalar("PRAGMA integrity_check(1)").fetch_one(&self.pool).await?;
        ensure!(integrity == "ok", "SQLite finds it damaged: {}", integrity.replace('\n', " "));
        let mut blocks =
            sqlx::query_as::<_, BlockRow>("SELECT revision, format, digest, body FROM blocks")
                .fetch(&self.pool);
        while let Some(block) = blocks.try_next().await? {
            block.decode()?;
        }
        for table in ENCODED_TABLES {
            let mut rows = sqlx::query_as::<_, BodyRow>(table.query).fetch(&self.pool);
            while let Some(row) = rows.try_next().await? {
                (table.decode)(&row)
                    .with_context(|| format!("its {} are damaged", table.content))?;
            }
        }
        let (_, settings) = self.load_settings().await?;
        CostModel::open(Facts::history(), settings, Provenance::Database)?;
        self.tokens().await.context("its tokens are damaged")?;
        self.collectors(0).await.context("what it knows of collectors is damaged")?;
        Ok(())
    }
}

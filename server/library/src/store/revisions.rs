//! The counters by which a server notices that facts or settings have changed.

use std::collections::BTreeMap;

use anyhow::Result;

use super::pool::Store;
use super::row::sql_row;

/// The database's counters at one moment. Each rises in the transaction of the write it counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Revisions {
    /// By cluster.
    pub facts: BTreeMap<String, i64>,
    /// How often facts were removed, over all clusters.
    pub removals: i64,
    /// By name of the setting, such as `prices`.
    pub settings: BTreeMap<String, i64>,
}

impl Revisions {
    /// One number that rises with every write.
    pub fn sum(&self) -> i64 {
        self.facts.values().chain(self.settings.values()).sum::<i64>() + self.removals
    }
}

sql_row! {
    struct ClusterRow {
        name: String,
        revision: i64,
        removals: i64,
    }
}

sql_row! {
    struct SettingRow {
        name: String,
        revision: i64,
    }
}

impl Store {
    pub async fn revisions(&self) -> Result<Revisions> {
        let clusters: Vec<ClusterRow> =
            sqlx::query_as("SELECT name, revision, removals FROM clusters")
                .fetch_all(&self.pool)
                .await?;
        let settings: Vec<SettingRow> =
            sqlx::query_as("SELECT name, revision FROM settings").fetch_all(&self.pool).await?;
        Ok(Revisions {
            removals: clusters.iter().map(|row| row.removals).sum(),
            facts: clusters.into_iter().map(|row| (row.name, row.revision)).collect(),
            settings: settings.into_iter().map(|row| (row.name, row.revision)).collect(),
        })
    }
}

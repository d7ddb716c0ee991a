//! Keeps two writers from storing the same node under different clusters at the same moment.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use slicebook_model::cluster::FactsError;
use slicebook_model::text::Text;
use sqlx::AnyConnection;

use super::location::is_postgres;
use super::locks::Lock;
use super::row::sql_row;

/// The node identities that no cluster had when a transaction looked them up.
///
/// On PostgreSQL a writer cannot see what another cluster's has yet to commit. Each therefore looks
/// again as its last step, under a lock that is held only for that and the commit.
#[derive(Default)]
pub(super) struct NewNodes {
    /// The nodes' names, by cluster and identity.
    names: BTreeMap<Text, BTreeMap<Text, Text>>,
}

sql_row! {
    struct OwnerRow {
        identity: String,
        cluster: String,
    }
}

impl NewNodes {
    pub fn add(&mut self, cluster: &Text, identity: &Text, name: &Text) {
        self.names.entry(cluster.clone()).or_default().insert(identity.clone(), name.clone());
    }

    /// Fails with a [`FactsError`] if another cluster has stored one of them meanwhile. Commit
    /// straight after it.
    pub async fn confirm(self, connection: &mut AnyConnection) -> Result<()> {
        if self.names.is_empty() || !is_postgres(connection) {
            return Ok(());
        }
        Lock::NewNodes.take(connection).await?;
        for (cluster, names) in self.names {
            let identities: Vec<&Text> = names.keys().collect();
            // With a join or a limit, the planner may scan a whole table in vain.
            let owner: Option<OwnerRow> = sqlx::query_as(
                "SELECT identity, (SELECT cluster FROM blocks WHERE digest = block) AS cluster \
                 FROM nodes \
                 WHERE identity = ANY (ARRAY(SELECT json_array_elements_text($1::JSON))) \
                 AND (SELECT cluster FROM blocks WHERE digest = block) <> $2",
            )
            .bind(serde_json::to_string(&identities)?)
            .bind(cluster.as_str())
            .fetch_optional(&mut *connection)
            .await?;
            if let Some(owner) = owner {
                bail!(FactsError::NodeInTwoClusters {
                    node: names[owner.identity.as_str()].clone(),
                    first: owner.cluster.into(),
                    second: cluster
                });
            }
        }
        Ok(())
    }
}

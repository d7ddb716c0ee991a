//! The stored form of facts: batches in compressed blocks, since fetching single rows is slow.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, FactsError, Node};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp, rfc3339};
use sqlx::AnyConnection;

use super::encoding::sha256_hex;
use super::new_nodes::NewNodes;
use super::row::sql_row;

/// About 5 MB of JSON: large enough to compress well, small enough to decode one at a time.
const OBJECTS_PER_BLOCK: usize = 10_000;

/// One batch of facts, compressed and ready to be stored.
pub struct FactBlock {
    cluster: Text,
    source: BatchSource,
    covered: Span,
    /// The SHA-256 of its JSON, so that storing it again adds nothing.
    digest: String,
    body: Vec<u8>,
    /// The identities that its nodes are stored under.
    node_identities: BTreeSet<Text>,
    /// The identities that no other cluster may have, each with its node's name.
    exclusive_identities: BTreeMap<Text, Text>,
}

/// How a node is recognised when it arrives again, perhaps from another source.
struct NodeIdentities {
    stored_as: Vec<Text>,
    /// What the same node may have been stored under before.
    matches: Vec<Text>,
}

impl NodeIdentities {
    /// Prometheus knows no UID, so a name and a creation time identify a node too, unless both
    /// copies have UIDs.
    fn of(node: &Node) -> NodeIdentities {
        let meta = &node.meta;
        let has_uid = !meta.uid.is_empty();
        let mut stored_as = Vec::new();
        let mut matches = Vec::new();
        if has_uid {
            stored_as.push(meta.uid.clone());
            matches.push(meta.uid.clone());
        }
        let Some(created) = meta.created else { return NodeIdentities { stored_as, matches } };
        let name_with_uid = Text::from(format!("named:{}@{created}", meta.name));
        let name_without_uid = Text::from(format!("scraped:{}@{created}", meta.name));
        if has_uid {
            stored_as.push(name_with_uid);
        } else {
            stored_as.push(name_without_uid.clone());
            matches.push(name_with_uid);
        }
        matches.push(name_without_uid);
        if let Some(provider_id) = &node.provider_id
            && !provider_id.is_empty()
        {
            let identity = Text::from(format!("{provider_id}@{created}"));
            stored_as.push(identity.clone());
            matches.push(identity);
        }
        NodeIdentities { stored_as, matches }
    }
}

impl FactBlock {
    pub fn from_batch(batch: &Batch) -> FactBlock {
        let json = serde_json::to_vec(batch).expect("a batch has only text keys");
        let mut node_identities = BTreeSet::new();
        let mut exclusive_identities = BTreeMap::new();
        for object in batch.all_objects() {
            let ClusterObject::Node(node) = object else { continue };
            let identities = NodeIdentities::of(node);
            node_identities.extend(identities.stored_as);
            for identity in identities.matches {
                exclusive_identities.insert(identity, node.meta.name.clone());
            }
        }
        FactBlock {
            cluster: batch.cluster.clone(),
            source: batch.source,
            covered: batch.covered,
            digest: sha256_hex(&json),
            body: zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL)
                .expect("compressing into memory cannot fail"),
            node_identities,
            exclusive_identities,
        }
    }

    pub(super) fn cluster(&self) -> &str {
        &self.cluster
    }

    /// Fails with a [`FactsError`] if one of its nodes is stored under another cluster. Those that
    /// are stored under none are added to `new_nodes`.
    pub(super) async fn check_nodes_are_unclaimed(
        &self,
        connection: &mut AnyConnection,
        new_nodes: &mut NewNodes,
    ) -> Result<()> {
        let mut unclaimed = Vec::new();
        for (identity, name) in &self.exclusive_identities {
            let cluster: Option<String> = sqlx::query_scalar(
                "SELECT cluster FROM nodes JOIN blocks ON digest = block \
                 WHERE identity = $1 LIMIT 1",
            )
            .bind(identity.as_str())
            .fetch_optional(&mut *connection)
            .await?;
            match cluster {
                None => unclaimed.push((identity, name)),
                Some(cluster) if cluster == self.cluster => {}
                Some(cluster) => bail!(FactsError::NodeInTwoClusters {
                    node: name.clone(),
                    first: cluster.into(),
                    second: self.cluster.clone()
                }),
            }
        }
        for (identity, name) in unclaimed {
            new_nodes.add(&self.cluster, identity, name);
        }
        Ok(())
    }

    /// Stores it as its cluster's next revision, and returns whether it was new. `loose_since` is
    /// when a collector delivered it, which marks it for compaction.
    pub(super) async fn append(
        &self,
        connection: &mut AnyConnection,
        loose_since: Option<Timestamp>,
    ) -> Result<bool> {
        let cluster = self.cluster.as_str();
        let latest: Option<i64> =
            sqlx::query_scalar("SELECT revision FROM clusters WHERE name = $1")
                .bind(cluster)
                .fetch_optional(&mut *connection)
                .await?;
        let revision = latest.unwrap_or(0) + 1;
        if revision == 1 {
            sqlx::query("INSERT INTO clusters (name, revision) VALUES ($1, 0)")
                .bind(cluster)
                .execute(&mut *connection)
                .await?;
        }
        let is_new = self.insert(connection, revision, loose_since).await?;
        if is_new {
            sqlx::query("UPDATE clusters SET revision = $1 WHERE name = $2")
                .bind(revision)
                .bind(cluster)
                .execute(connection)
                .await?;
        }
        Ok(is_new)
    }

    /// Lets reports show expired time again, if this block is of some. A server that is still told to
    /// keep less lets it expire again.
    pub(super) async fn lift_expiry(&self, connection: &mut AnyConnection) -> Result<()> {
        sqlx::query("UPDATE clusters SET kept_since = 0, removals = removals + 1 WHERE name = $1 AND kept_since > $2")
            .bind(self.cluster.as_str())
            .bind(self.covered.start)
            .execute(connection)
            .await?;
        Ok(())
    }

    /// Stores it without raising its cluster's revision, and returns whether it was new.
    pub(super) async fn insert(
        &self,
        connection: &mut AnyConnection,
        revision: i64,
        loose_since: Option<Timestamp>,
    ) -> Result<bool> {
        let inserted = sqlx::query(
            "INSERT INTO blocks \
             (digest, cluster, revision, source, starts, ends, loose_since, format, body) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        )
        .bind(&self.digest)
        .bind(self.cluster.as_str())
        .bind(revision)
        .bind(self.source.name())
        .bind(self.covered.start)
        .bind(self.covered.end)
        .bind(loose_since)
        .bind(i64::from(Batch::FORMAT))
        .bind(&self.body)
        .execute(&mut *connection)
        .await?;
        if inserted.rows_affected() == 0 {
            return Ok(false);
        }
        for identity in &self.node_identities {
            sqlx::query("INSERT INTO nodes (identity, block) VALUES ($1, $2)")
                .bind(identity.as_str())
                .bind(&self.digest)
                .execute(&mut *connection)
                .await?;
        }
        Ok(true)
    }
}

/// Refuses an import into a watched period if the watch saw none of its nodes. Only the watch's
/// nodes count there, so another cluster's, imported under this name, would be in no figure.
pub(super) async fn check_against_watch(
    blocks: &[FactBlock],
    connection: &mut AnyConnection,
) -> Result<()> {
    let mut imports: BTreeMap<(&Text, Span), BTreeSet<&Text>> = BTreeMap::new();
    for block in blocks {
        if block.source != BatchSource::Watch && !block.exclusive_identities.is_empty() {
            let identities = imports.entry((&block.cluster, block.covered)).or_default();
            identities.extend(block.exclusive_identities.keys());
        }
    }
    for ((cluster, covered), identities) in imports {
        let watched_since: Option<Timestamp> = sqlx::query_scalar(
            "SELECT MIN(starts) FROM blocks \
             WHERE cluster = $1 AND source = $2 AND ends > $3 AND starts < $4 AND starts < ends",
        )
        .bind(cluster.as_str())
        .bind(BatchSource::Watch.name())
        .bind(covered.start)
        .bind(covered.end)
        .fetch_one(&mut *connection)
        .await?;
        let Some(watched_since) = watched_since else { continue };
        ensure!(
            watch_saw_any(&identities, connection).await?,
            "{cluster} has been watched since {}, and the watch saw none of these nodes, so they \
             would not be counted. If they are another cluster's, name it with --cluster. If they \
             had all gone by then, end the period there",
            rfc3339(watched_since)
        );
    }
    Ok(())
}

async fn watch_saw_any(
    identities: &BTreeSet<&Text>,
    connection: &mut AnyConnection,
) -> Result<bool> {
    for identity in identities {
        let row = sqlx::query(
            "SELECT 1 FROM nodes JOIN blocks ON digest = block \
             WHERE identity = $1 AND source = $2 LIMIT 1",
        )
        .bind(identity.as_str())
        .bind(BatchSource::Watch.name())
        .fetch_optional(&mut *connection)
        .await?;
        if row.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns whether the block was there.
pub(super) async fn delete(connection: &mut AnyConnection, digest: &str) -> Result<bool> {
    sqlx::query("DELETE FROM nodes WHERE block = $1")
        .bind(digest)
        .execute(&mut *connection)
        .await?;
    let deleted = sqlx::query("DELETE FROM blocks WHERE digest = $1")
        .bind(digest)
        .execute(connection)
        .await?;
    Ok(deleted.rows_affected() == 1)
}

/// Collects the objects of one imported file into blocks.
pub struct FactBlockBuilder {
    batch: Batch,
    blocks: Vec<FactBlock>,
}

impl FactBlockBuilder {
    pub fn new(cluster: &str, covered: Span) -> Self {
        Self { batch: Batch::new(cluster, BatchSource::Files, covered), blocks: Vec::new() }
    }

    pub fn add(&mut self, object: &ClusterObject) {
        self.batch.objects.push(object.clone());
        if self.batch.objects.len() == OBJECTS_PER_BLOCK {
            self.blocks.push(FactBlock::from_batch(&self.batch));
            self.batch.objects.clear();
        }
    }

    pub fn finish(mut self) -> Vec<FactBlock> {
        if !self.batch.objects.is_empty() {
            self.blocks.push(FactBlock::from_batch(&self.batch));
        }
        self.blocks
    }
}

sql_row! {
    /// A row of `blocks`.
    pub(super) struct BlockRow { pub revision: i64,
        pub format: i64,
        pub digest: String,
        pub body: Vec<u8>,
    }
}

impl BlockRow {
    pub fn decode(&self) -> Result<Batch> {
        ensure!(
            self.format <= Batch::FORMAT.into(),
            "it holds facts from a newer Slicebook. Upgrade this one."
        );
        match zstd::decode_all(&self.body[..]) {
            Ok(json) if sha256_hex(&json) == self.digest => Ok(serde_json::from_slice(&json)?),
            _ => {
                bail!("block {} is damaged. Restore the database from a sound backup.", self.digest)
            }
        }
    }
}

//! Facts as they are stored: batches in compressed blocks, since fetching rows one by one is slow.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, FactsError, Node};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp, rfc3339};
use sqlx::AnyConnection;

use super::digest;

/// About 5 MB of JSON: large enough to compress well, small enough to decode one at a time.
const OBJECTS_PER_BLOCK: usize = 10_000;

pub struct FactBlock {
    cluster: Text,
    source: BatchSource,
    covered: Span,
    digest: String,
    body: Vec<u8>,
    identities: BTreeSet<Text>,
    /// Identities that no other cluster may have, each with its node's name.
    rivals: BTreeMap<Text, Text>,
}

/// What a node is stored under, and what the same node may have been stored under.
/// Prometheus knows no UID, so there a name with its creation must do, unless both copies have UIDs that differ.
fn identify(node: &Node) -> (Vec<Text>, Vec<Text>) {
    let birth =
        |mark: &str, name: &str| Some(Text::from(format!("{mark}{name}@{}", node.meta.created?)));
    let provided =
        node.provider_id.as_ref().filter(|id| !id.is_empty()).and_then(|id| birth("", id));
    let [with_uid, without_uid] = ["named:", "scraped:"].map(|mark| birth(mark, &node.meta.name));
    let (own, rival) = match node.meta.uid.clone() {
        uid if uid.is_empty() => ([without_uid.clone(), None], [with_uid, without_uid]),
        uid => ([Some(uid.clone()), with_uid], [Some(uid), without_uid]),
    };
    [own, rival].map(|all| all.into_iter().flatten().chain(provided.clone()).collect()).into()
}

impl FactBlock {
    pub fn from_batch(batch: &Batch) -> FactBlock {
        let json = serde_json::to_vec(batch).expect("a batch has only text keys");
        let nodes = batch.all_objects().filter_map(|object| {
            if let ClusterObject::Node(node) = object { Some(node) } else { None }
        });
        let mut identities = BTreeSet::new();
        let mut rivals = BTreeMap::new();
        for node in nodes {
            let (own, rival) = identify(node);
            rivals.extend(rival.into_iter().map(|identity| (identity, node.meta.name.clone())));
            identities.extend(own);
        }
        FactBlock {
            cluster: batch.cluster.clone(),
            source: batch.source,
            covered: batch.covered,
            digest: digest(&json),
            body: zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL)
                .expect("memory takes any write"),
            identities,
            rivals,
        }
    }

    /// Fails with a [`FactsError`] if it holds another cluster's node.
    pub(super) async fn check(&self, connection: &mut AnyConnection) -> Result<()> {
        for (identity, name) in &self.rivals {
            let owner = sqlx::query_scalar(
                "SELECT cluster FROM nodes JOIN blocks ON digest = block WHERE identity = $1 LIMIT 1",
            );
            let owner: Option<String> =
                owner.bind(identity.as_str()).fetch_optional(&mut *connection).await?;
            if let Some(owner) = owner.filter(|owner| *owner != self.cluster) {
                bail!(FactsError::NodeInTwoClusters {
                    node: name.clone(),
                    first: owner.into(),
                    second: self.cluster.clone()
                });
            }
        }
        Ok(())
    }

    /// Stores it as its cluster's next revision. Returns whether it was new.
    pub(super) async fn add(
        &self,
        connection: &mut AnyConnection,
        loose_since: Option<Timestamp>,
    ) -> Result<bool> {
        let known = sqlx::query_scalar("SELECT revision FROM clusters WHERE name = $1")
            .bind(self.cluster.as_str());
        let revision = known.fetch_optional(&mut *connection).await?.unwrap_or(0_i64) + 1;
        if revision == 1 {
            let insert = sqlx::query("INSERT INTO clusters (name, revision) VALUES ($1, 0)");
            insert.bind(self.cluster.as_str()).execute(&mut *connection).await?;
        }
        let is_new = self.insert(connection, revision, loose_since).await?;
        if is_new {
            let raise = sqlx::query("UPDATE clusters SET revision = $1 WHERE name = $2");
            raise.bind(revision).bind(self.cluster.as_str()).execute(connection).await?;
        }
        Ok(is_new)
    }

    pub(super) async fn insert(
        &self,
        connection: &mut AnyConnection,
        revision: i64,
        loose_since: Option<Timestamp>,
    ) -> Result<bool> {
        let insert = sqlx::query(
            "INSERT INTO blocks (digest, cluster, revision, source, starts, ends, loose_since, format, body) \
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        );
        let insert = insert
            .bind(&self.digest)
            .bind(self.cluster.as_str())
            .bind(revision)
            .bind(self.source.name());
        let insert = insert.bind(self.covered.start).bind(self.covered.end).bind(loose_since);
        if insert
            .bind(i64::from(Batch::FORMAT))
            .bind(&self.body)
            .execute(&mut *connection)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(false);
        }
        for identity in &self.identities {
            let insert = sqlx::query("INSERT INTO nodes (identity, block) VALUES ($1, $2)");
            insert.bind(identity.as_str()).bind(&self.digest).execute(&mut *connection).await?;
        }
        Ok(true)
    }
}

/// For a watched period only the watch's nodes count, so another cluster's under its name would be in no figure.
pub(super) async fn check_against_watch(
    blocks: &[FactBlock],
    connection: &mut AnyConnection,
) -> Result<()> {
    let mut imports: BTreeMap<(&Text, Span), BTreeMap<&Text, &Text>> = BTreeMap::new();
    for block in
        blocks.iter().filter(|block| block.source != BatchSource::Watch && !block.rivals.is_empty())
    {
        imports.entry((&block.cluster, block.covered)).or_default().extend(&block.rivals);
    }
    'imports: for ((cluster, covered), nodes) in imports {
        let watched = sqlx::query_scalar(
            "SELECT MIN(starts) FROM blocks WHERE cluster = $1 AND source = $2 AND ends > $3 AND starts < $4 AND starts < ends",
        );
        let watched = watched
            .bind(cluster.as_str())
            .bind(BatchSource::Watch.name())
            .bind(covered.start)
            .bind(covered.end);
        let Some::<Timestamp>(since) = watched.fetch_one(&mut *connection).await? else { continue };
        for identity in nodes.keys() {
            let known = sqlx::query(
                "SELECT 1 FROM nodes JOIN blocks ON digest = block WHERE identity = $1 AND source = $2 LIMIT 1",
            );
            if known
                .bind(identity.as_str())
                .bind(BatchSource::Watch.name())
                .fetch_optional(&mut *connection)
                .await?
                .is_some()
            {
                continue 'imports;
            }
        }
        bail!(
            "{cluster} has been watched since {}, and the watch saw none of these nodes, so they would not be counted. \
             If they are another cluster's, name it with --cluster. If they had all gone by then, end the period there",
            rfc3339(since)
        );
    }
    Ok(())
}

pub(super) async fn delete(connection: &mut AnyConnection, digest: &str) -> Result<bool> {
    sqlx::query("DELETE FROM nodes WHERE block = $1")
        .bind(digest)
        .execute(&mut *connection)
        .await?;
    Ok(sqlx::query("DELETE FROM blocks WHERE digest = $1")
        .bind(digest)
        .execute(connection)
        .await?
        .rows_affected()
        == 1)
}

/// Packs the objects of one file.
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
        self.blocks
            .extend((!self.batch.objects.is_empty()).then(|| FactBlock::from_batch(&self.batch)));
        self.blocks
    }
}

/// A row of `blocks`: its revision, format, digest and body.
pub(super) type Stored = (i64, i64, String, Vec<u8>);

pub(super) fn unpack((_, format, expected, body): &Stored) -> Result<Batch> {
    ensure!(
        *format <= Batch::FORMAT.into(),
        "it holds facts from a newer Slicebook. Upgrade this one."
    );
    let json = zstd::decode_all(&body[..]).ok().filter(|json| digest(json) == *expected);
    let json = json.with_context(|| {
        format!("block {expected} is damaged. Restore the database from a sound backup.")
    })?;
    Ok(serde_json::from_slice(&json)?)
}

//! Facts as they are stored: batches in compressed blocks, since fetching rows one by one is slow.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use slicebook_engine::cluster::{Batch, Object};
use slicebook_engine::text::Text;
use slicebook_engine::time::Span;

/// About 5 MB of JSON: large enough to compress well, small enough to decode one at a time.
const OBJECTS_PER_BLOCK: usize = 10_000;

pub struct Block {
    pub cluster: Text,
    pub covered: Span,
    pub digest: String,
    pub body: Vec<u8>,
    /// The names of its nodes, by UID.
    pub nodes: BTreeMap<Text, Text>,
}

/// Packs the objects of one file.
pub struct Packer {
    batch: Batch,
    blocks: Vec<Block>,
}

impl Packer {
    pub fn new(cluster: &str, covered: Span) -> Self {
        Self { batch: Batch { cluster: cluster.trim().into(), covered, objects: Vec::new() }, blocks: Vec::new() }
    }

    pub fn add(&mut self, object: &Object) {
        self.batch.objects.push(object.clone());
        if self.batch.objects.len() == OBJECTS_PER_BLOCK {
            self.seal();
        }
    }

    fn seal(&mut self) {
        let json = serde_json::to_vec(&self.batch).expect("a batch has only text keys");
        let nodes = self.batch.objects.drain(..).filter_map(|object| match object {
            Object::Node(node) if !node.meta.uid.is_empty() => Some((node.meta.uid, node.meta.name)),
            _ => None,
        });
        self.blocks.push(Block {
            cluster: self.batch.cluster.clone(),
            covered: self.batch.covered,
            digest: format!("{:x}", Sha256::digest(&json)),
            body: zstd::bulk::compress(&json, zstd::DEFAULT_COMPRESSION_LEVEL).expect("memory takes any write"),
            nodes: nodes.collect(),
        });
    }

    pub fn finish(mut self) -> Vec<Block> {
        if !self.batch.objects.is_empty() {
            self.seal();
        }
        self.blocks
    }
}

pub fn unpack(format: i64, digest: &str, body: &[u8]) -> Result<Batch> {
    ensure!(format <= Batch::FORMAT, "it holds facts from a newer Slicebook. Upgrade this one.");
    let json = zstd::decode_all(body).ok().filter(|json| format!("{:x}", Sha256::digest(json)) == digest);
    let json = json.with_context(|| format!("block {digest} is damaged. Restore the database from a backup."))?;
    Ok(serde_json::from_slice(&json)?)
}

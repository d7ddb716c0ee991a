//! Encodings that several tables share: hashes, compressed JSON and safe text.

use std::io::BufWriter;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::row::sql_row;

/// Replaces zero bytes, which PostgreSQL's text cannot hold.
pub fn storable_text(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// JSON in a zstd frame with a checksum.
pub fn compress_json(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 0)?;
    encoder.include_checksum(true)?;
    serde_json::to_writer(BufWriter::new(&mut encoder), value)?;
    Ok(encoder.finish()?)
}

pub fn decompress_json<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    Ok(serde_json::from_slice(&zstd::decode_all(body)?)?)
}

sql_row! {
    /// A row's encoded content, and the version of that encoding.
    pub struct BodyRow {
        pub format: i64,
        pub body: Vec<u8>,
    }
}

//! A delivery as it is spooled and sent: JSON in one zstd frame with a checksum.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use slicebook_model::delivery::Delivery;
use slicebook_model::text::Text;

pub const PATH: &str = "/api/v1/ingest";
/// The sender's time as it sends, in seconds since 1970.
pub const CLOCK_HEADER: &str = "slicebook-clock";
pub const PACKED_BYTES_MAX: usize = 32 << 20;
/// Twice what the largest cluster that Kubernetes supports comes to.
const JSON_BYTES_MAX: usize = 256 << 20;
/// An empty object is three bytes of JSON and hundreds in memory. The largest cluster has half as many.
const JSON_OBJECTS_MAX: usize = 5_000_000;

/// The bytes and the objects of JSON that a batch of some size may unpack to.
/// Real ones stay far below that, since UIDs, times and samples do not compress.
fn allowance(packed_bytes: usize) -> [usize; 2] {
    [
        ((4 << 20) + 500 * packed_bytes).min(JSON_BYTES_MAX),
        (100_000 + 8 * packed_bytes).min(JSON_OBJECTS_MAX),
    ]
}

/// The server's reply to a collector that it knows.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct IngestReceipt {
    pub cluster: Text,
    /// False for a repeat, and for a mere greeting.
    pub is_new: bool,
    /// It lacks the delivery before this one, and so must be told how everything stands.
    pub wants_listing: bool,
}

pub fn pack(delivery: &Delivery) -> Vec<u8> {
    let pack = || {
        let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        compressor.compress(&serde_json::to_vec(delivery)?)
    };
    pack().expect("a delivery has only text keys, and memory takes any write")
}

pub fn is_intact(packed: &[u8]) -> bool {
    !packed.is_empty() && zstd::stream::copy_decode(packed, io::sink()).is_ok()
}

#[derive(Debug, PartialEq)]
pub enum UnpackError {
    /// A newer server could read it.
    Newer(u32),
    Unreadable(String),
}

pub fn unpack(packed: &[u8]) -> Result<Delivery, UnpackError> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let unreadable = |cause: &dyn std::fmt::Display| {
        UnpackError::Unreadable(cause.to_string().chars().take(200).collect())
    };
    let mut json = Vec::new();
    let [bytes_max, objects_max] = allowance(packed.len());
    let frame = zstd::Decoder::with_buffer(packed).map_err(|error| unreadable(&error))?;
    frame.take(bytes_max as u64 + 1).read_to_end(&mut json).map_err(|error| unreadable(&error))?;
    if json.len() > bytes_max {
        return Err(unreadable(&format_args!("it unpacks to more than {} MiB", bytes_max >> 20)));
    }
    if json.iter().filter(|&&byte| byte == b'{').count() > objects_max {
        return Err(unreadable(&format_args!("it unpacks to more than {objects_max} objects")));
    }
    let delivery = serde_json::from_slice::<Delivery>(&json);
    let format = delivery
        .as_ref()
        .map(|delivery| delivery.format)
        .or_else(|_| serde_json::from_slice(&json).map(|Head { format }| format));
    match format {
        Ok(format) if format > Delivery::FORMAT => Err(UnpackError::Newer(format)),
        _ => delivery.map_err(|error| unreadable(&error)),
    }
}

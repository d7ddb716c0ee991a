//! The format in which a delivery is spooled and sent: JSON in one zstd frame with a checksum.

use std::fmt::Display;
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
/// An empty object is three bytes of JSON and hundreds in memory. The largest cluster has half as
/// many objects as this.
const JSON_OBJECTS_MAX: usize = 5_000_000;
const ERROR_CHARACTERS_MAX: usize = 200;

/// The server's reply to a collector that it knows.
#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub struct IngestReceipt {
    pub cluster: Text,
    /// False for a repeated delivery, and for a check of the token.
    pub is_new: bool,
    /// The server lacks the delivery before this one, and needs the full state again.
    pub wants_listing: bool,
}

/// Why a delivery cannot be unpacked.
#[derive(Debug, PartialEq)]
pub enum UnpackError {
    /// It has this format, which only a newer release can read.
    Newer(u32),
    Unreadable(String),
}

impl UnpackError {
    /// The cause is shortened, since it can quote the input.
    fn unreadable(cause: impl Display) -> UnpackError {
        UnpackError::Unreadable(cause.to_string().chars().take(ERROR_CHARACTERS_MAX).collect())
    }
}

pub fn pack(delivery: &Delivery) -> Vec<u8> {
    let json = serde_json::to_vec(delivery).expect("a delivery has only text keys");
    compress(&json).expect("compressing into memory cannot fail")
}

fn compress(json: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(json)
}

/// Whether the frame is complete and its checksum matches.
pub fn is_intact(packed: &[u8]) -> bool {
    !packed.is_empty() && zstd::stream::copy_decode(packed, io::sink()).is_ok()
}

pub fn unpack(packed: &[u8]) -> Result<Delivery, UnpackError> {
    /// All that a delivery of any format is sure to have.
    #[derive(Deserialize)]
    struct FormatOnly {
        format: u32,
    }
    let json = decompress_within_limits(packed)?;
    let delivery = serde_json::from_slice::<Delivery>(&json);
    let format = match &delivery {
        Ok(delivery) => Some(delivery.format),
        Err(_) => serde_json::from_slice::<FormatOnly>(&json).ok().map(|header| header.format),
    };
    match format {
        Some(format) if format > Delivery::FORMAT => Err(UnpackError::Newer(format)),
        _ => delivery.map_err(UnpackError::unreadable),
    }
}

/// The limits grow with the packed size, so that a small input cannot take much memory. Real
/// deliveries stay far below them, since UIDs, times and samples do not compress.
fn decompress_within_limits(packed: &[u8]) -> Result<Vec<u8>, UnpackError> {
    let bytes_max = ((4 << 20) + 500 * packed.len()).min(JSON_BYTES_MAX);
    let objects_max = (100_000 + 8 * packed.len()).min(JSON_OBJECTS_MAX);
    let decoder = zstd::Decoder::with_buffer(packed).map_err(UnpackError::unreadable)?;
    let mut json = Vec::new();
    decoder.take(bytes_max as u64 + 1).read_to_end(&mut json).map_err(UnpackError::unreadable)?;
    if json.len() > bytes_max {
        let mib = bytes_max >> 20;
        return Err(UnpackError::Unreadable(format!("it unpacks to more than {mib} MiB")));
    }
    if json.iter().filter(|&&byte| byte == b'{').count() > objects_max {
        let cause = format!("it unpacks to more than {objects_max} objects");
        return Err(UnpackError::Unreadable(cause));
    }
    Ok(json)
}

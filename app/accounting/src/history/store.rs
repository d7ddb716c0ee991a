//! Where segments are kept, and what can go wrong there.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Identifies a segment by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SegmentId(pub(super) u128);

impl fmt::Display for SegmentId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

/// One of a segment's parts, each of which can be read alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SegmentPart {
    Nodes,
    Pods,
    /// These two depend on some settings, and carry their hash.
    Summary(u64),
    Sums(u64),
}

impl fmt::Display for SegmentPart {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            SegmentPart::Nodes => write!(out, "nodes"),
            SegmentPart::Pods => write!(out, "pods"),
            SegmentPart::Summary(settings) => write!(out, "summary-{settings:016x}"),
            SegmentPart::Sums(settings) => write!(out, "sums-{settings:016x}"),
        }
    }
}

/// Keeps the bytes of segments. Calls may block, and come from any thread.
pub trait SegmentStore: Send + Sync {
    fn read(&self, id: SegmentId, part: SegmentPart) -> Result<Option<Vec<u8>>, SegmentError>;

    /// Writing a part that is there already changes nothing.
    fn write(&self, id: SegmentId, part: SegmentPart, bytes: &[u8]) -> Result<(), SegmentError>;
}

/// Why a segment cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum SegmentError {
    #[error("the cost history cannot be read or written: {0}")]
    Storage(String),
    /// Segments are derived, so the remedy is to make them again.
    #[error(
        "a segment of the cost history is missing or damaged. Try again once it has been rebuilt."
    )]
    Damaged,
}

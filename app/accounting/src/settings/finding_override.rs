//! Acknowledgements and mutes of findings.

use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::Timestamp;

named_enum! {
    /// Whether one finding is acknowledged, or all that match a pattern are muted.
    OverrideKind { Acknowledged = "acknowledged", Muted = "muted" }
}

/// Someone's decision that a finding needs no attention, for a time or for good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingOverride {
    #[serde(rename = "marking")]
    pub kind: OverrideKind,
    /// An acknowledged finding's id, or a mute's pattern.
    pub target: Text,
    /// The target, described for people.
    pub about: String,
    pub reason: String,
    /// Who decided it.
    pub by: Text,
    pub at: Timestamp,
    /// When it expires, if it does.
    pub until: Option<Timestamp>,
}

impl FindingOverride {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

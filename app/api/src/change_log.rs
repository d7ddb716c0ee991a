//! The entries of a server's log of who changed what.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;

/// One change that someone made to a server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeLogEntry {
    pub number: i64,
    pub time: String,
    pub by: Text,
    pub what: String,
}

//! Report queries that people have saved on a server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;

/// A request to save a report.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSavedReport {
    /// It replaces the caller's own of the same name.
    pub name: Text,
    pub query: String,
}

/// A report's query, saved under a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SavedReport {
    pub id: String,
    pub name: Text,
    pub query: String,
    pub saved_by: Text,
    pub may_delete: bool,
}

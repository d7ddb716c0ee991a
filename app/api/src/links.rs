//! Links that show one document to anyone who has them, without signing in.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;

/// How long a link lasts unless its creator says otherwise.
pub const DEFAULT_LINK_DAYS: u32 = 90;

/// What a link shows. It is stored, so no name may change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum LinkSubject {
    /// A report's query string.
    Report(String),
    /// The efficiency page's query string.
    Efficiency(String),
    /// A statement's query string, with its `team`.
    Statement(String),
    /// The text of a scenario file. Its link cannot be live.
    Plan(String),
}

fn default_days() -> u32 {
    DEFAULT_LINK_DAYS
}

/// A request for a link.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    pub subject: LinkSubject,
    /// Empty for the default title.
    #[serde(default)]
    pub title: String,
    /// Its figures are worked out at each visit, and not once.
    #[serde(default)]
    pub is_live: bool,
    /// Until it expires. 0 is never.
    #[serde(default = "default_days")]
    pub days: u32,
}

/// A request for a link to each team's statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStatementLinks {
    /// The statements' query string.
    pub query: String,
    #[serde(default = "default_days")]
    pub days: u32,
}

/// A link as it is listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareLink {
    pub id: String,
    pub title: String,
    /// A plan's scenario is left out here.
    pub subject: LinkSubject,
    pub is_live: bool,
    pub created: String,
    pub created_by: Text,
    pub expires: Option<String>,
    pub has_expired: bool,
    /// Only in the reply that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

//! What a server and its callers tell each other of access, links and changes. `Role` and `Subject` are also stored.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::report::{Filter, KnownValues, Scope};
use slicebook_model::cluster::cluster_name;
use slicebook_model::text::Text;

pub const DEFAULT_LINK_DAYS: u32 = 90;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum Role {
    Admin,
    /// Reads what passes the filter, or without one everything.
    Viewer {
        filter: Option<String>,
    },
    /// Delivers for one cluster, and reads nothing.
    Collector {
        cluster: Text,
    },
}

impl Role {
    /// As it is stored.
    pub fn validated(self) -> Result<Role, String> {
        Ok(match self {
            Role::Admin | Role::Viewer { filter: None } => self,
            // An unset variable must not widen it to everything.
            Role::Viewer { filter: Some(filter) } if filter.trim().is_empty() => {
                return Err("the filter is empty. Leave it out for a viewer of everything.".into());
            }
            Role::Viewer { filter: Some(filter) } => Role::Viewer {
                filter: Some(
                    filter.parse::<Filter>().map_err(|error| error.to_string())?.to_string(),
                ),
            },
            Role::Collector { cluster } => Role::Collector {
                cluster: cluster_name(&cluster).map_err(|error| error.to_string())?,
            },
        })
    }

    /// `None` if it may read nothing.
    pub fn scope(&self) -> Option<Scope> {
        match self {
            Role::Viewer { filter: Some(filter) } => filter.parse().ok().map(Scope::Confined),
            Role::Admin | Role::Viewer { .. } => Some(Scope::Everything),
            Role::Collector { .. } => None,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Role::Admin => out.write_str("admin"),
            Role::Viewer { filter: None } => out.write_str("viewer"),
            Role::Viewer { filter: Some(filter) } => write!(out, "viewer of {filter}"),
            Role::Collector { cluster } => write!(out, "collector of {cluster}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// Absent until the caller signs in.
    pub caller: Option<Identity>,
    /// People can sign in through OpenID Connect.
    pub has_provider: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: Text,
    pub is_admin: bool,
    pub is_confined: bool,
    /// On loopback nobody has to sign in, until the server has an admin's token.
    pub is_local: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Whose it is, or what it is for.
    pub name: Text,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessToken {
    pub id: String,
    pub name: Text,
    pub role: Role,
    pub created: String,
    /// Only in the reply that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// What its filter names that nothing has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
}

impl AccessToken {
    pub fn with_filter_warning(self, known: &mut KnownValues) -> AccessToken {
        let Some(Scope::Confined(filter)) = self.role.scope() else { return self };
        AccessToken { remark: known.unmatched_warning(&filter), ..self }
    }
}

/// What a link shows.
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

fn usual_days() -> u32 {
    DEFAULT_LINK_DAYS
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLink {
    pub subject: LinkSubject,
    /// Empty for the usual one.
    #[serde(default)]
    pub title: String,
    /// Its figures are worked out at each visit, and not once.
    #[serde(default)]
    pub is_live: bool,
    /// Until it expires. 0 is never.
    #[serde(default = "usual_days")]
    pub days: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewStatementLinks {
    /// That of the statements.
    pub query: String,
    #[serde(default = "usual_days")]
    pub days: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ShareLink {
    pub id: String,
    pub title: String,
    /// A plan's is empty here.
    pub subject: LinkSubject,
    pub is_live: bool,
    pub created: String,
    pub created_by: Text,
    pub expires: Option<String>,
    pub has_expired: bool,
    /// Only in the reply that makes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSavedReport {
    /// It replaces the caller's own of the same name.
    pub name: Text,
    pub query: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SavedReport {
    pub id: String,
    pub name: Text,
    pub query: String,
    pub saved_by: Text,
    pub may_delete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ChangeLogEntry {
    pub number: i64,
    pub time: String,
    pub by: Text,
    pub what: String,
}

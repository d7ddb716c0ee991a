//! Roles, sessions and access tokens, as a server and its callers exchange them.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::report::{Filter, KnownValues, Scope};
use slicebook_model::cluster::cluster_name;
use slicebook_model::text::Text;

/// What a token or a signed-in person may do. It is stored, so no name may change.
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
    /// Checks it, and spells its filter or cluster as they are stored.
    pub fn validated(self) -> Result<Role, String> {
        Ok(match self {
            Role::Admin | Role::Viewer { filter: None } => self,
            // An unset variable must not widen it to everything.
            Role::Viewer { filter: Some(filter) } if filter.trim().is_empty() => {
                return Err("the filter is empty. Leave it out for a viewer of everything.".into());
            }
            Role::Viewer { filter: Some(text) } => {
                let filter = text.parse::<Filter>().map_err(|error| error.to_string())?;
                Role::Viewer { filter: Some(filter.to_string()) }
            }
            Role::Collector { cluster } => Role::Collector {
                cluster: cluster_name(&cluster).map_err(|error| error.to_string())?,
            },
        })
    }

    /// What it may read. `None` if that is nothing.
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

/// Who the caller is, and how people can sign in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Session {
    /// Absent until the caller signs in.
    pub caller: Option<Identity>,
    /// People can sign in through OpenID Connect.
    pub has_provider: bool,
}

/// A signed-in caller, as the pages need to know them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Identity {
    pub name: Text,
    pub is_admin: bool,
    /// A filter limits what they may see.
    pub is_confined: bool,
    /// On loopback nobody has to sign in, until the server has an admin's token.
    pub is_local: bool,
}

/// A request for an access token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    /// Whose it is, or what it is for.
    pub name: Text,
    pub role: Role,
}

/// An access token as it is listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessToken {
    pub id: String,
    pub name: Text,
    pub role: Role,
    pub created: String,
    /// Only in the reply that creates it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// A warning that its filter names a value which nothing has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remark: Option<String>,
}

impl AccessToken {
    pub fn with_filter_warning(self, known: &mut KnownValues) -> AccessToken {
        let Some(Scope::Confined(filter)) = self.role.scope() else { return self };
        AccessToken { remark: known.unmatched_warning(&filter), ..self }
    }
}

//! Maps a person's OpenID groups to a role, as `--oidc-role` says.

use anyhow::{Result, anyhow, bail};
use slicebook_api::auth::Role;

/// The role of each group that has one.
pub struct GroupRoles(Vec<GroupRole>);

struct GroupRole {
    group: String,
    role: Role,
}

impl GroupRole {
    /// A group's name may contain `=` itself, as LDAP's do.
    fn parse(mapping: &str) -> Result<GroupRole> {
        let (group, role) = if let Some((group, filter)) = mapping.split_once("=viewer:") {
            (group, Role::Viewer { filter: Some(filter.into()) })
        } else if let Some(group) = mapping.strip_suffix("=viewer") {
            (group, Role::Viewer { filter: None })
        } else if let Some(group) = mapping.strip_suffix("=admin") {
            (group, Role::Admin)
        } else {
            bail!(
                "--oidc-role takes GROUP=admin, GROUP=viewer or GROUP=viewer:FILTER, not \
                 `{mapping}`"
            );
        };
        let role = role.validated().map_err(|cause| anyhow!("--oidc-role {group}: {cause}"))?;
        Ok(GroupRole { group: group.into(), role })
    }
}

impl GroupRoles {
    /// Blank mappings are skipped.
    pub fn parse(mappings: &[String]) -> Result<GroupRoles> {
        let mappings =
            mappings.iter().map(|mapping| mapping.trim()).filter(|mapping| !mapping.is_empty());
        Ok(GroupRoles(mappings.map(GroupRole::parse).collect::<Result<_>>()?))
    }

    pub fn contains(&self, group: &str) -> bool {
        self.0.iter().any(|entry| entry.group == group)
    }

    pub fn has_admins(&self) -> bool {
        self.0.iter().any(|entry| entry.role == Role::Admin)
    }

    /// The widest role that any of the groups gives.
    pub fn role_for(&self, groups: &[String]) -> Option<Role> {
        let entries = self.0.iter().filter(|entry| groups.contains(&entry.group));
        entries.map(|entry| entry.role.clone()).reduce(combine)
    }
}

/// Viewers' filters add up. No group has a collector's role.
fn combine(a: Role, b: Role) -> Role {
    match (a, b) {
        (Role::Viewer { filter: Some(a) }, Role::Viewer { filter: Some(b) }) => {
            Role::Viewer { filter: Some(format!("{a} or {b}")) }
        }
        (Role::Viewer { .. }, Role::Viewer { .. }) => Role::Viewer { filter: None },
        _ => Role::Admin,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn role_for(groups: &str) -> Option<String> {
        let mappings = [
            "cn=ops,dc=example=admin",
            "all=viewer",
            "a=viewer:owner = a and cluster = x",
            "b=viewer:owner = b",
        ];
        let roles = GroupRoles::parse(&mappings.map(String::from)).unwrap();
        let groups: Vec<String> = groups.split(' ').map(String::from).collect();
        roles.role_for(&groups).map(|role| role.to_string())
    }

    #[test]
    fn the_widest_role_counts_and_filters_add_up() {
        assert_eq!(role_for("a b").unwrap(), "viewer of owner = a and cluster = x or owner = b");
        assert_eq!(role_for("a all").unwrap(), "viewer");
        assert_eq!(role_for("a cn=ops,dc=example").unwrap(), "admin");
        assert_eq!(role_for("c"), None);
    }

    #[test]
    fn a_malformed_mapping_is_refused() {
        for mapping in ["a=viewer:", "a=viewer:team", "a"] {
            assert!(GroupRoles::parse(&[mapping.into()]).is_err(), "{mapping}");
        }
    }
}

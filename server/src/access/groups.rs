//! The role that a person's groups give.

use anyhow::{Context, Result, anyhow};
use slicebook_api::office::Role;

pub struct GroupRoles(Vec<(String, Role)>);

/// A group's name may hold `=` itself, as a directory's do.
fn mapping(text: &str) -> Result<(String, Role)> {
    let text = text.trim();
    let (group, role) = text
        .split_once("=viewer:")
        .map(|(group, filter)| (group, Role::Viewer { filter: Some(filter.into()) }))
        .or_else(|| Some((text.strip_suffix("=viewer")?, Role::Viewer { filter: None })))
        .or_else(|| Some((text.strip_suffix("=admin")?, Role::Admin)))
        .with_context(|| {
            format!(
                "--oidc-role takes GROUP=admin, GROUP=viewer or GROUP=viewer:FILTER, not `{text}`"
            )
        })?;
    Ok((group.into(), role.validated().map_err(|cause| anyhow!("--oidc-role {group}: {cause}"))?))
}

impl GroupRoles {
    pub fn read(mappings: &[String]) -> Result<GroupRoles> {
        mappings
            .iter()
            .filter(|text| !text.trim().is_empty())
            .map(|text| mapping(text))
            .collect::<Result<_>>()
            .map(GroupRoles)
    }

    pub fn names(&self, group: &str) -> bool {
        self.0.iter().any(|(known, _)| known == group)
    }

    pub fn has_admins(&self) -> bool {
        self.0.iter().any(|(_, role)| *role == Role::Admin)
    }

    /// The widest that any of them gives. Filters add up.
    pub fn of(&self, groups: &[String]) -> Option<Role> {
        let own = self.0.iter().filter(|(group, _)| groups.contains(group));
        own.map(|(_, role)| role.clone()).reduce(|a, b| match (a, b) {
            (Role::Viewer { filter: a }, Role::Viewer { filter: b }) => {
                Role::Viewer { filter: a.zip(b).map(|(a, b)| format!("{a} or {b}")) }
            }
            _ => Role::Admin,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_widest_role_counts_and_filters_add_up() {
        let mappings = [
            "cn=ops,dc=example=admin",
            "all=viewer",
            "a=viewer:owner = a and cluster = x",
            "b=viewer:owner = b",
        ];
        let roles = GroupRoles::read(&mappings.map(String::from)).unwrap();
        let of = |groups: &str| {
            roles
                .of(&groups.split(' ').map(String::from).collect::<Vec<_>>())
                .map(|role| role.to_string())
        };
        assert_eq!(of("a b").unwrap(), "viewer of owner = a and cluster = x or owner = b");
        assert_eq!(
            [of("a all"), of("a cn=ops,dc=example"), of("c")],
            [Some("viewer".into()), Some("admin".into()), None]
        );
        assert!(
            ["a=viewer:", "a=viewer:team", "a"]
                .iter()
                .all(|text| GroupRoles::read(&[text.to_string()]).is_err())
        );
    }
}

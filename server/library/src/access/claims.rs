//! Reads a person's name and groups from OpenID claims, whose names differ between providers.

use std::collections::HashMap;

use openidconnect::AdditionalClaims;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Claims by name.
#[derive(Debug, Serialize, Deserialize)]
pub struct Claims(pub HashMap<String, Value>);

impl AdditionalClaims for Claims {}

impl Claims {
    /// The claim may be a list or a single string.
    pub fn groups(&self, claim_name: &str) -> Vec<&str> {
        match self.get(claim_name) {
            Some(Value::Array(groups)) => groups.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(group)) => vec![group],
            _ => Vec::new(),
        }
    }

    pub fn display_name(&self) -> Option<&str> {
        ["email", "preferred_username", "name"].iter().find_map(|name| self.get(name)?.as_str())
    }

    /// Dots lead into objects, unless a claim has that very name. An email address that its owner
    /// merely typed in counts as missing.
    fn get(&self, name: &str) -> Option<&Value> {
        if name == "email" && self.is_email_unverified() {
            return None;
        }
        if let Some(value) = self.0.get(name) {
            return Some(value);
        }
        let mut path = name.split('.');
        let mut value = self.0.get(path.next()?)?;
        for key in path {
            value = value.get(key)?;
        }
        Some(value)
    }

    fn is_email_unverified(&self) -> bool {
        self.0
            .get("email_verified")
            .is_some_and(|verified| *verified == false || verified == "false")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_may_be_nested_and_an_unverified_address_is_none() {
        let claims = json!({
            "realm": {"roles": ["a"]},
            "https://x.example/g": "b",
            "email": "a@example.com",
            "email_verified": "false",
        });
        let claims: Claims = serde_json::from_value(claims).unwrap();
        assert_eq!(claims.groups("realm.roles"), ["a"]);
        assert_eq!(claims.groups("https://x.example/g"), ["b"]);
        assert_eq!(claims.get("email"), None);
    }
}

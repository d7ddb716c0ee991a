//! A node's label, as the price column `node_label` names it.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, excerpt};

/// `KEY=VALUE`. The value can be empty, as that of a node's role often is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct NodeLabel(Text);

/// Some text is not a [`NodeLabel`].
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("`{0}` is not a node label. Write one KEY=VALUE, such as example.com/rack=a1.")]
pub struct NotANodeLabel(String);

impl NodeLabel {
    pub(super) fn new(key: &str, value: &str) -> NodeLabel {
        NodeLabel(format!("{key}={value}").into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn key(&self) -> &str {
        self.0.split_once('=').map_or(self.as_str(), |(key, _)| key)
    }

    /// Whether it has the same key, and the same value in any letter case.
    pub(super) fn matches(&self, other: &NodeLabel) -> bool {
        self.key() == other.key() && self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl FromStr for NodeLabel {
    type Err = NotANodeLabel;

    fn from_str(typed: &str) -> Result<NodeLabel, NotANodeLabel> {
        match typed.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            Some((key, value)) if is_valid_label(key, value) => Ok(NodeLabel::new(key, value)),
            _ => Err(NotANodeLabel(excerpt(typed))),
        }
    }
}

pub(super) fn is_valid_label(key: &str, value: &str) -> bool {
    // Kubernetes allows a prefix of 253 characters, and a name and a value of 63.
    let has_valid_length = (1..=253 + 1 + 63).contains(&key.len()) && value.len() <= 63;
    let has_valid_characters = key
        .chars()
        .chain(value.chars())
        .all(|character| character.is_ascii_alphanumeric() || "-_./".contains(character));
    has_valid_length && has_valid_characters
}

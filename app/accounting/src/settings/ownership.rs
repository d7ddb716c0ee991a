//! The rules that say which team owns a pod.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;
use slicebook_model::time::{Span, TimeError, Timestamp, Zone};

/// Who owns the pods that pass a filter. It has either `team` or `first_of`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OwnershipRule {
    /// Empty for every pod.
    pub filter: String,
    pub team: Text,
    /// Dimensions such as `label:team`. The first that a pod has names its team.
    pub first_of: Vec<Text>,
    /// A date in UTC, or an RFC 3339 time. Empty for no limit.
    pub from: Text,
    /// As `from`. This time itself is not included.
    pub to: Text,
}

impl OwnershipRule {
    /// When the rule applies.
    pub fn span(&self) -> Result<Span, TimeError> {
        let start = parse_limit(&self.from)?.unwrap_or(Span::ALWAYS.start);
        let end = parse_limit(&self.to)?.unwrap_or(Span::ALWAYS.end);
        Ok(Span::new(start, end))
    }
}

fn parse_limit(text: &str) -> Result<Option<Timestamp>, TimeError> {
    if text.trim().is_empty() {
        return Ok(None);
    }
    Zone::UTC.parse(text).map(Some)
}

/// The times at which any of the rules starts or ends, in order.
pub(super) fn change_times(rules: &[OwnershipRule]) -> Vec<Timestamp> {
    let mut times: Vec<Timestamp> = rules
        .iter()
        .filter_map(|rule| rule.span().ok())
        .flat_map(|span| [span.start, span.end])
        .filter(|&time| time > Span::ALWAYS.start && time < Span::ALWAYS.end)
        .collect();
    times.sort_unstable();
    times.dedup();
    times
}

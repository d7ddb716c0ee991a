//! The ownership rules, as the Owners page reads and sets them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::{KnownValues, default_ownership_rule};
use slicebook_accounting::settings::OwnershipRule;
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;

/// The rules that say which team owns each pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ownership {
    /// They replace all others. With none, `usual` names the owners.
    pub rules: Vec<OwnershipRule>,
    /// The rule that applies when none is set.
    #[serde(default)]
    pub usual: Option<OwnershipRule>,
    /// Rules that are sent back with it are refused if others have been set since.
    #[serde(default)]
    pub revision: Option<Text>,
    /// For each rule, a warning if its filter names a value which nothing has.
    #[serde(default)]
    pub remarks: Vec<Option<String>>,
}

pub fn ownership(cost_model: &CostModel, now: Timestamp) -> Ownership {
    let settings = cost_model.settings();
    let mut known = KnownValues::new(cost_model, now);
    Ownership {
        rules: settings.ownership_rules.to_vec(),
        usual: Some(default_ownership_rule(cost_model)),
        revision: Some(settings.ownership_revision()),
        remarks: settings
            .ownership_rules
            .iter()
            .map(|rule| known.unmatched_warning(&rule.filter.parse().ok()?))
            .collect(),
    }
}

//! Monthly budgets for the costs that pass a filter.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, named_enum, short_hash};

named_enum! {
    /// Whether idle cost is kept apart, or shared among those who were allocated GPUs.
    #[derive(Default)]
    IdleTreatment { #[default] Apart = "apart", Shared = "shared" }
}

/// A limit on what the pods that pass a filter may cost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub name: Text,
    pub filter: String,
    /// For each month in UTC.
    pub amount: f64,
    pub currency: Text,
    pub idle: IdleTreatment,
}

impl Budget {
    /// A hash of a budget or of its absence, by which an edit shows what its author saw.
    pub fn revision(budget: Option<&Budget>) -> Text {
        short_hash(budget)
    }
}

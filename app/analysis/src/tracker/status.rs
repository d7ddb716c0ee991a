//! What an inspection says about each node and each budget. It is worked out anew, never stored.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::settings::Budget;
use slicebook_model::text::{Text, named_enum};

named_enum! {
    /// Whether a node's device plugin, scheduler and hardware agree.
    NodeIntegrity { Degraded = "degraded", NotVerifiable = "not_verifiable", Agrees = "agrees" }
}

/// A node's integrity, with the reason for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeState {
    pub cluster: Text,
    pub node: Text,
    pub state: NodeIntegrity,
    pub reason: String,
}

/// A budget's spend and forecast for the current month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    #[serde(flatten)]
    pub budget: Budget,
    pub month: Text,
    /// `null` where it is not known. The remarks say why.
    pub spent: Option<f64>,
    /// What is spent, plus the rest of the month at the rate of the last seven days.
    pub forecast: Option<f64>,
    pub remarks: Vec<String>,
    /// The query string of the budget's cost report.
    pub report: String,
    /// The revision of the budget as it was set.
    pub revision: Text,
    /// Enough was observed for the forecast to open a finding.
    #[serde(skip)]
    pub(crate) is_forecast_reliable: bool,
}

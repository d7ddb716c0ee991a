//! The options of a request for findings, apart from its period and filter.

use slicebook_model::text::{Text, named_enum};

named_enum! {
    /// Which findings are listed. Open ones include those that are acknowledged.
    FindingStateFilter { Open = "open", Muted = "muted", Resolved = "resolved", All = "all" }
}

named_enum! {
    /// What the Findings page shows in place of findings.
    FindingsTab { Nodes = "nodes", Budgets = "budgets", Audit = "audit" }
}

/// What narrows a list of findings, besides its period and filter.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FindingsOptions {
    pub state: Option<FindingStateFilter>,
    /// When a tab is chosen, `search` narrows the list of nodes too.
    pub part: Option<FindingsTab>,
    /// One finding's id.
    pub finding: Option<Text>,
    pub search: Option<Text>,
    pub rows: Option<usize>,
}

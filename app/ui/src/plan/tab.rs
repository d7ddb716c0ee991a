//! The tabs below a plan's summary.

use slicebook_planner::Scenario;

/// A tab of the Plan page.
#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Layout,
    Workloads,
    NodeTypes,
    Replay,
    OverTime,
    WaysToShare,
    Export,
}

impl Tab {
    pub const ALL: [Tab; 7] = [
        Tab::Layout,
        Tab::Workloads,
        Tab::NodeTypes,
        Tab::Replay,
        Tab::OverTime,
        Tab::WaysToShare,
        Tab::Export,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Tab::Layout => "Layout",
            Tab::Workloads => "Workloads",
            Tab::NodeTypes => "Node types",
            Tab::Replay => "Replay",
            Tab::OverTime => "Over time",
            Tab::WaysToShare => "Ways to share",
            Tab::Export => "Export",
        }
    }

    /// The tab with what a scenario lacks, or with its measured needs.
    pub fn opening(scenario: &Scenario) -> Tab {
        let is_measured = scenario.workloads.iter().any(|workload| workload.evidence.is_some());
        if scenario.plan.types.is_empty() {
            Tab::NodeTypes
        } else if scenario.plan.nodes.is_empty() || is_measured {
            Tab::Workloads
        } else {
            Tab::Layout
        }
    }
}

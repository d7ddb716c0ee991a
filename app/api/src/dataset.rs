//! The cost model and the tracked findings that requests are answered from.

use std::sync::Arc;

use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::FindingTracker;
use slicebook_model::time::Timestamp;

/// The costs, and the findings if a server has been tracking them.
#[derive(Clone, Copy)]
pub struct Dataset<'a> {
    pub cost_model: &'a CostModel,
    pub tracked_findings: Option<&'a Arc<FindingTracker>>,
}

impl Dataset<'_> {
    /// The tracked findings, or else those of a single inspection now.
    pub fn findings(self, now: Timestamp) -> Arc<FindingTracker> {
        if let Some(tracked) = self.tracked_findings {
            return tracked.clone();
        }
        let mut tracker = FindingTracker::default();
        tracker.inspect(self.cost_model, now);
        tracker.into()
    }
}

impl<'a> From<&'a CostModel> for Dataset<'a> {
    fn from(cost_model: &'a CostModel) -> Dataset<'a> {
        Dataset { cost_model, tracked_findings: None }
    }
}

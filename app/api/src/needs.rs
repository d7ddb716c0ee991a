//! What has to be loaded beside the costs before a request can be answered.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::ReportPeriod;
use slicebook_analysis::findings::FindingsTab;
use slicebook_model::time::Timestamp;

use crate::audit::TraceLookup;
use crate::dataset::Dataset;
use crate::efficiency::gpu_query;
use crate::request::ApiRequest;

impl ApiRequest {
    /// From when it needs measurements. `None` if it needs none.
    pub fn needs_measurements_from(
        &self,
        cost_model: &CostModel,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let costs = match self {
            ApiRequest::Efficiency(request)
            | ApiRequest::EfficiencyCsv(request)
            | ApiRequest::EfficiencyHtml(request)
            | ApiRequest::EfficiencyPage(request) => &request.costs,
            ApiRequest::Scenario(request) if request.options.measured => &request.costs,
            _ => return None,
        };
        let period = ReportPeriod::resolve(&gpu_query(cost_model, costs), cost_model, now).ok()?;
        Some(period.window.start)
    }

    /// The devices whose traces it needs. `None` if it needs none, or will be refused.
    pub fn needs_traces(&self, dataset: Dataset, now: Timestamp) -> Option<TraceLookup> {
        let cost_model = dataset.cost_model;
        let (costs, device) = match self {
            ApiRequest::Audit(request) | ApiRequest::AuditCsv(request) => {
                (&request.costs, &request.device)
            }
            ApiRequest::FindingsPage(request) => {
                if let Some(id) = &request.options.finding {
                    let tracker = dataset.findings(now);
                    let finding = tracker.findings.iter().find(|finding| finding.id == *id)?;
                    return TraceLookup::of_finding(cost_model, &finding.detection);
                }
                if request.options.part != Some(FindingsTab::Audit) {
                    return None;
                }
                (&request.costs, &request.device)
            }
            _ => return None,
        };
        TraceLookup::of_audit(cost_model, costs, device.as_ref(), now).ok()
    }
}

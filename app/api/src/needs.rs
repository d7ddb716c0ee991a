//! What has to be loaded beside the costs before a request can be answered.

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::ReportPeriod;
use slicebook_analysis::findings::FindingsTab;
use slicebook_model::time::Timestamp;

use crate::audit::TraceLookup;
use crate::dataset::Dataset;
use crate::efficiency::of_gpus;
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
        let period = ReportPeriod::resolve(&of_gpus(cost_model, costs), cost_model, now).ok()?;
        Some(period.window.start)
    }

    /// The devices whose traces it needs. `None` if it needs none, or will be refused.
    pub fn needs_traces(&self, dataset: Dataset, now: Timestamp) -> Option<TraceLookup> {
        let cost_model = dataset.cost_model;
        match self {
            ApiRequest::Audit(request) | ApiRequest::AuditCsv(request) => {
                TraceLookup::of_audit(cost_model, &request.costs, request.device.as_ref(), now).ok()
            }
            ApiRequest::FindingsPage(request) => {
                match (&request.options.finding, request.options.part) {
                    (Some(id), _) => {
                        let register = dataset.findings(now);
                        let finding = register.findings.iter().find(|finding| finding.id == *id)?;
                        TraceLookup::of_finding(cost_model, &finding.detection)
                    }
                    (None, Some(FindingsTab::Audit)) => TraceLookup::of_audit(
                        cost_model,
                        &request.costs,
                        request.device.as_ref(),
                        now,
                    )
                    .ok(),
                    (None, _) => None,
                }
            }
            _ => None,
        }
    }
}

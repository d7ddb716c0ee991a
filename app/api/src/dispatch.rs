//! Hands each request to the code that answers it.

use slicebook_accounting::price::write_price_file;
use slicebook_accounting::report::{ReportError, Scope};
use slicebook_accounting::statement::reconciliation;
use slicebook_analysis::findings::listing::{self, FindingList};
use slicebook_model::time::Timestamp;
use slicebook_planner::scenario_from_fleet;

use crate::dataset::Dataset;
use crate::error::AnswerError;
use crate::report::resolved_query;
use crate::request::{ApiRequest, FindingsRequest};
use crate::response::ApiResponse;
use crate::{
    audit, charges, efficiency, findings_page, fleet, overview, ownership, prices, report, sources,
    statements, suggest,
};

/// Answers a request with what someone of this scope may see.
pub fn answer<'a>(
    dataset: impl Into<Dataset<'a>>,
    scope: &Scope,
    request: &ApiRequest,
    now: Timestamp,
) -> Result<ApiResponse, AnswerError> {
    if request.endpoint().needs_unrestricted_scope() && *scope != Scope::Everything {
        return Err(AnswerError::OutOfScope);
    }
    dispatch(dataset.into(), scope, request, now)
}

fn dispatch(
    dataset: Dataset,
    scope: &Scope,
    request: &ApiRequest,
    now: Timestamp,
) -> Result<ApiResponse, AnswerError> {
    let cost_model = dataset.cost_model;
    let resolve = |costs| resolved_query(cost_model, scope, costs, now);
    Ok(match request {
        ApiRequest::Overview => ApiResponse::Overview(overview::overview(cost_model, scope, now)?),
        ApiRequest::Report(costs) => ApiResponse::Report(resolve(costs)?.report()?),
        ApiRequest::ReportCsv(costs) => ApiResponse::Csv(resolve(costs)?.csv()?),
        ApiRequest::ReportHtml(request) => ApiResponse::Html(
            report::report_document(cost_model, scope, request, now)?.to_html(None),
        ),
        ApiRequest::FocusCsv(costs) => ApiResponse::Csv(resolve(costs)?.focus_csv()?),
        ApiRequest::Dashboard(request) => {
            ApiResponse::Dashboard(report::dashboard(cost_model, scope, request, now)?.into())
        }
        ApiRequest::Suggestions(request) => {
            ApiResponse::Suggestions(suggest::suggestions(&resolve(&request.costs)?, request)?)
        }
        ApiRequest::Charges(costs) => ApiResponse::Charges(charges::charges(&resolve(costs)?)?),
        ApiRequest::Efficiency(request) => ApiResponse::Efficiency(
            efficiency::figures(cost_model, scope, &request.costs, request.options, now)?.into(),
        ),
        ApiRequest::EfficiencyCsv(request) => ApiResponse::Csv(
            efficiency::figures(cost_model, scope, &request.costs, request.options, now)?.to_csv(),
        ),
        ApiRequest::EfficiencyHtml(request) => ApiResponse::Html(
            efficiency::efficiency_document(cost_model, scope, request, now)?.to_html(None),
        ),
        ApiRequest::EfficiencyPage(request) => {
            ApiResponse::EfficiencyPage(efficiency::page(cost_model, scope, request, now)?.into())
        }
        ApiRequest::Findings(request) => ApiResponse::Findings(findings(dataset, request, now)?),
        ApiRequest::FindingsCsv(request) => {
            ApiResponse::Csv(findings(dataset, request, now)?.to_csv())
        }
        ApiRequest::FindingsPage(request) => {
            ApiResponse::FindingsPage(findings_page::page(dataset, request, now)?)
        }
        ApiRequest::Budgets => {
            ApiResponse::Budgets(listing::budgets(cost_model, &dataset.findings(now), now))
        }
        ApiRequest::Audit(request) => ApiResponse::Audit(audit::audit(cost_model, request, now)?),
        ApiRequest::AuditCsv(request) => {
            ApiResponse::Csv(audit::audit(cost_model, request, now)?.to_csv())
        }
        ApiRequest::Fleet(request) => {
            ApiResponse::Fleet(fleet::fleet(&resolve(&request.costs)?, request, now)?)
        }
        ApiRequest::Scenario(request) => ApiResponse::Scenario(
            scenario_from_fleet(&resolve(&request.costs)?, request.options)?.into(),
        ),
        ApiRequest::Sources(request) => {
            ApiResponse::Sources(sources::sources(cost_model, request, now)?)
        }
        ApiRequest::Prices => ApiResponse::Prices(prices::price_list(cost_model)?),
        ApiRequest::PricesCsv => ApiResponse::Csv(write_price_file(cost_model.prices())),
        ApiRequest::Ownership => ApiResponse::Ownership(ownership::ownership(cost_model, now)),
        ApiRequest::Statements(request) => {
            ApiResponse::Statements(statements::statements(cost_model, scope, request, now)?.into())
        }
        ApiRequest::StatementsCsv(request) => {
            ApiResponse::Csv(statements::statements(cost_model, scope, request, now)?.to_csv())
        }
        ApiRequest::StatementHtml(request) => ApiResponse::Html(
            statements::statement_document(cost_model, scope, request, now)?.to_html(None),
        ),
        ApiRequest::Reconciliation(costs) => {
            ApiResponse::Reconciliation(reconciliation(cost_model, costs, now)?.into())
        }
    })
}

fn findings(
    dataset: Dataset,
    request: &FindingsRequest,
    now: Timestamp,
) -> Result<FindingList, ReportError> {
    let tracker = dataset.findings(now);
    listing::findings(dataset.cost_model, &tracker, &request.costs, &request.options, now)
}

//! Hands each request to the code that answers it.

use slicebook_accounting::price::write_sheet;
use slicebook_accounting::report::Scope;
use slicebook_accounting::statement::reconciliation;
use slicebook_analysis::findings::listing;
use slicebook_model::time::Second;
use slicebook_planner::survey;

use crate::dataset::Dataset;
use crate::error::AnswerError;
use crate::report::inquiry;
use crate::request::Request;
use crate::response::Response;
use crate::{audit, charges, efficiency, findings_page, fleet, overview, prices, report, sources, statements, suggest};

/// Answers a request with what someone of this scope may see.
pub fn answer<'a>(
    dataset: impl Into<Dataset<'a>>,
    scope: &Scope,
    request: &Request,
    now: Second,
) -> Result<Response, AnswerError> {
    if request.endpoint().is_of_the_whole_fleet() && *scope != Scope::Everything {
        return Err(AnswerError::OutOfScope);
    }
    dispatch(dataset.into(), scope, request, now)
}

fn dispatch(dataset: Dataset, scope: &Scope, request: &Request, now: Second) -> Result<Response, AnswerError> {
    let books = dataset.books;
    let resolve = |costs| inquiry(books, scope, costs, now);
    Ok(match request {
        Request::Overview => Response::Overview(overview::overview(books, scope, now)?),
        Request::Report(costs) => Response::Report(resolve(costs)?.report()?),
        Request::ReportCsv(costs) => Response::Csv(resolve(costs)?.csv()?),
        Request::ReportHtml(request) => {
            Response::Html(report::report_document(books, scope, request, now)?.to_html(None))
        }
        Request::FocusCsv(costs) => Response::Csv(resolve(costs)?.focus()?),
        Request::Dashboard(request) => Response::Dashboard(report::dashboard(books, scope, request, now)?.into()),
        Request::Suggestions(request) => {
            Response::Suggestions(suggest::suggestions(&resolve(&request.costs)?, request)?)
        }
        Request::Charges(costs) => Response::Charges(charges::charges(&resolve(costs)?)?),
        Request::Efficiency(request) => {
            Response::Efficiency(efficiency::figures(books, scope, &request.costs, request.options, now)?.into())
        }
        Request::EfficiencyCsv(request) => {
            Response::Csv(efficiency::figures(books, scope, &request.costs, request.options, now)?.to_csv())
        }
        Request::EfficiencyHtml(request) => {
            Response::Html(efficiency::efficiency_document(books, scope, request, now)?.to_html(None))
        }
        Request::EfficiencyPage(request) => {
            Response::EfficiencyPage(efficiency::page(books, scope, request, now)?.into())
        }
        Request::Findings(request) => {
            Response::Findings(listing::findings(books, &dataset.findings(now), &request.costs, &request.options, now)?)
        }
        Request::FindingsCsv(request) => Response::Csv(
            listing::findings(books, &dataset.findings(now), &request.costs, &request.options, now)?.to_csv(),
        ),
        Request::FindingsPage(request) => Response::FindingsPage(findings_page::page(dataset, request, now)?),
        Request::Budgets => Response::Budgets(listing::budgets(books, &dataset.findings(now), now)),
        Request::Audit(request) => Response::Audit(audit::audit(books, request, now)?),
        Request::AuditCsv(request) => Response::Csv(audit::audit(books, request, now)?.to_csv()),
        Request::Fleet(request) => Response::Fleet(fleet::fleet(&resolve(&request.costs)?, request, now)?),
        Request::Scenario(request) => Response::Scenario(survey(&resolve(&request.costs)?, request.options)?.into()),
        Request::Sources(request) => Response::Sources(sources::sources(books, request, now)?),
        Request::Prices => Response::Prices(prices::price_list(books)),
        Request::PricesCsv => Response::Csv(write_sheet(books.prices())),
        Request::Ownership => Response::Ownership(overview::ownership(books, now)),
        Request::Statements(request) => {
            Response::Statements(statements::statements(books, scope, request, now)?.into())
        }
        Request::StatementsCsv(request) => Response::Csv(statements::statements(books, scope, request, now)?.to_csv()),
        Request::StatementHtml(request) => {
            Response::Html(statements::statement_document(books, scope, request, now)?.to_html(None))
        }
        Request::Reconciliation(costs) => Response::Reconciliation(reconciliation(books, costs, now)?.into()),
    })
}

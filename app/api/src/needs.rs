//! What has to be loaded beside the costs before a request can be answered.

use slicebook_accounting::books::Books;
use slicebook_accounting::report::Period;
use slicebook_analysis::findings::Part;
use slicebook_model::time::Second;

use crate::audit::Lookup;
use crate::dataset::Dataset;
use crate::efficiency::of_gpus;
use crate::request::Request;

impl Request {
    /// From when it needs measurements. `None` if it needs none.
    pub fn needs_measurements_from(&self, books: &Books, now: Second) -> Option<Second> {
        let costs = match self {
            Request::Efficiency(request)
            | Request::EfficiencyCsv(request)
            | Request::EfficiencyHtml(request)
            | Request::EfficiencyPage(request) => &request.costs,
            Request::Scenario(request) if request.options.measured => &request.costs,
            _ => return None,
        };
        let period = Period::of(&of_gpus(books, costs), books, now).ok()?;
        Some(period.window.start)
    }

    /// The devices whose traces it needs. `None` if it needs none, or will be refused.
    pub fn needs_traces(&self, dataset: Dataset, now: Second) -> Option<Lookup> {
        let books = dataset.books;
        match self {
            Request::Audit(request) | Request::AuditCsv(request) => {
                Lookup::of_audit(books, &request.costs, request.device.as_ref(), now).ok()
            }
            Request::FindingsPage(request) => match (&request.options.finding, request.options.part) {
                (Some(id), _) => {
                    let register = dataset.findings(now);
                    let finding = register.findings.iter().find(|finding| finding.id == *id)?;
                    Lookup::of_finding(books, &finding.sign)
                }
                (None, Some(Part::Audit)) => Lookup::of_audit(books, &request.costs, request.device.as_ref(), now).ok(),
                (None, _) => None,
            },
            _ => None,
        }
    }
}

//! What the Findings page shows for a query. It comes drawn, as the Efficiency page does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_analysis::findings::Part;
use slicebook_analysis::findings::Showing;

use super::audit::Lookup;
use crate::dataset::Dataset;
use crate::request::FindingsPageRequest;
use slicebook_accounting::display::Money;
use slicebook_accounting::report::{Query, ReportError};
use slicebook_analysis::findings::FindingsOptions;
use slicebook_analysis::findings::listing::{budgets, findings};
use slicebook_model::time::{Second, Zone};
use slicebook_render::findings::{Page, Timeline};

const ROWS_USUAL: usize = 50;
const ROWS_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingsPage {
    pub html: String,
}

pub fn page(dataset: Dataset, request: &FindingsPageRequest, now: Second) -> Result<FindingsPage, ReportError> {
    let books = dataset.books;
    let register = dataset.findings(now);
    let query = &request.address();
    let rows = query.rows.unwrap_or(ROWS_USUAL).clamp(1, ROWS_MAX);
    let (zone, money) = (Zone::named(query.costs.tz.as_deref())?, Money::of(books.prices().currency()));
    let page = Page { query, zone, money, rows, can_show_more: rows < ROWS_MAX, is_snapshot: books.is_snapshot() };
    let listed = || {
        findings(
            books,
            &register,
            &request.costs,
            &FindingsOptions { rows: Some(rows), ..request.options.clone() },
            now,
        )
    };
    let timeline = |lookup: Lookup| Timeline { entries: lookup.entries(books), window: lookup.window };
    let html = match (&query.finding, query.part) {
        (Some(id), _) => {
            let listed = findings(
                books,
                &register,
                &Query::default(),
                &FindingsOptions { finding: Some(id.clone()), ..FindingsOptions::default() },
                now,
            )?;
            let sign = &register.findings.iter().find(|finding| finding.id == *id).expect("it was just listed").sign;
            page.finding(&listed.findings[0], sign, Lookup::of_finding(books, sign).map(timeline))
        }
        (None, None) => {
            let marks = &books.terms().marks;
            let count = |showing: Showing| {
                register.findings.iter().filter(|finding| showing.shows(finding.standing(marks, now))).count()
            };
            page.list(
                &listed()?,
                &findings(books, &register, &Query::default(), &FindingsOptions::default(), now)?,
                Showing::ALL.map(count),
            )
        }
        (None, Some(Part::Nodes)) => page.nodes(&listed()?),
        (None, Some(Part::Budgets)) => page.budgets(&budgets(books, &register, now)),
        (None, Some(Part::Audit)) => {
            let lookup = query.device.as_ref().map(|device| Lookup::of_audit(books, &request.costs, Some(device), now));
            let nodes: Vec<&str> = register.nodes.iter().map(|own| own.node.as_str()).take(ROWS_MAX).collect();
            page.audit(lookup.map(|lookup| lookup.map(timeline).map_err(|error| error.to_string())), &nodes)
        }
    };
    Ok(FindingsPage { html: html.0 })
}

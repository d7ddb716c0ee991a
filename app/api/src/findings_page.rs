//! What the Findings page shows for a query. It comes drawn, as the Efficiency page does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_analysis::findings::FindingStateFilter;
use slicebook_analysis::findings::FindingsTab;

use super::audit::TraceLookup;
use crate::dataset::Dataset;
use crate::request::FindingsPageRequest;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::{Query, ReportError};
use slicebook_analysis::findings::FindingsOptions;
use slicebook_analysis::findings::listing::{budgets, findings};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_render::findings::{AuditTimeline, FindingsView};

const ROWS_USUAL: usize = 50;
const ROWS_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingsPage {
    pub html: String,
}

pub fn page(
    dataset: Dataset,
    request: &FindingsPageRequest,
    now: Timestamp,
) -> Result<FindingsPage, ReportError> {
    let cost_model = dataset.cost_model;
    let register = dataset.findings(now);
    let query = &request.address();
    let rows = query.rows.unwrap_or(ROWS_USUAL).clamp(1, ROWS_MAX);
    let zone = Zone::named(query.costs.tz.as_deref())?;
    let money = MoneyFormat::of(cost_model.prices().currency());
    let page = FindingsView {
        query,
        zone,
        money,
        rows,
        can_show_more: rows < ROWS_MAX,
        is_snapshot: cost_model.is_snapshot(),
    };
    let listed = || {
        findings(
            cost_model,
            &register,
            &request.costs,
            &FindingsOptions { rows: Some(rows), ..request.options.clone() },
            now,
        )
    };
    let timeline = |lookup: TraceLookup| AuditTimeline {
        entries: lookup.entries(cost_model),
        window: lookup.window,
    };
    let html = match (&query.finding, query.part) {
        (Some(id), _) => {
            let listed = findings(
                cost_model,
                &register,
                &Query::default(),
                &FindingsOptions { finding: Some(id.clone()), ..FindingsOptions::default() },
                now,
            )?;
            let sign = &register
                .findings
                .iter()
                .find(|finding| finding.id == *id)
                .expect("it was just listed")
                .detection;
            page.finding(
                &listed.findings[0],
                sign,
                TraceLookup::of_finding(cost_model, sign).map(timeline),
            )
        }
        (None, None) => {
            let marks = &cost_model.settings().finding_overrides;
            let count = |showing: FindingStateFilter| {
                register
                    .findings
                    .iter()
                    .filter(|finding| showing.shows(finding.state(marks, now)))
                    .count()
            };
            page.list(
                &listed()?,
                &findings(
                    cost_model,
                    &register,
                    &Query::default(),
                    &FindingsOptions::default(),
                    now,
                )?,
                FindingStateFilter::ALL.map(count),
            )
        }
        (None, Some(FindingsTab::Nodes)) => page.nodes(&listed()?),
        (None, Some(FindingsTab::Budgets)) => page.budgets(&budgets(cost_model, &register, now)),
        (None, Some(FindingsTab::Audit)) => {
            let lookup = query
                .device
                .as_ref()
                .map(|device| TraceLookup::of_audit(cost_model, &request.costs, Some(device), now));
            let nodes: Vec<&str> =
                register.nodes.iter().map(|own| own.node.as_str()).take(ROWS_MAX).collect();
            page.audit(
                lookup.map(|lookup| lookup.map(timeline).map_err(|error| error.to_string())),
                &nodes,
            )
        }
    };
    Ok(FindingsPage { html: html.0 })
}

//! The Findings page as finished HTML: the list, one finding, or one of the other tabs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::{Query, ReportError};
use slicebook_analysis::findings::listing::{self, FindingList};
use slicebook_analysis::findings::{
    FindingStateFilter, FindingTracker, FindingsOptions, FindingsTab,
};
use slicebook_model::text::Text;
use slicebook_model::time::{Timestamp, Zone};
use slicebook_render::findings::{AuditTimeline, FindingsView};

use crate::audit::TraceLookup;
use crate::dataset::Dataset;
use crate::request::FindingsPageRequest;
use crate::row_limit::{ROWS_MAX, row_limit};

const DEFAULT_ROWS: usize = 50;

/// The content of the Findings page.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingsPage {
    pub html: String,
}

/// What each part of the page is made from.
struct PageInputs<'a> {
    cost_model: &'a CostModel,
    tracker: &'a FindingTracker,
    request: &'a FindingsPageRequest,
    view: FindingsView<'a>,
    now: Timestamp,
}

pub fn page(
    dataset: Dataset,
    request: &FindingsPageRequest,
    now: Timestamp,
) -> Result<FindingsPage, ReportError> {
    let cost_model = dataset.cost_model;
    let tracker = dataset.findings(now);
    let address = request.address();
    let rows = row_limit(request.options.rows, DEFAULT_ROWS);
    let view = FindingsView {
        query: &address,
        zone: Zone::named(request.costs.tz.as_deref())?,
        money: MoneyFormat::of(cost_model.prices().currency()),
        rows,
        can_show_more: rows < ROWS_MAX,
        is_snapshot: cost_model.is_snapshot(),
    };
    let page = PageInputs { cost_model, tracker: &tracker, request, view, now };
    let options = FindingsOptions { rows: Some(rows), ..request.options.clone() };
    let html = match (&options.finding, options.part) {
        (Some(id), _) => page.one_finding(id)?,
        (None, None) => page.list(&options)?,
        (None, Some(FindingsTab::Nodes)) => {
            page.view.nodes(&page.findings(&request.costs, &options)?).0
        }
        (None, Some(FindingsTab::Budgets)) => {
            page.view.budgets(&listing::budgets(cost_model, &tracker, now)).0
        }
        (None, Some(FindingsTab::Audit)) => page.audit(),
    };
    Ok(FindingsPage { html })
}

impl PageInputs<'_> {
    fn findings(
        &self,
        query: &Query,
        options: &FindingsOptions,
    ) -> Result<FindingList, ReportError> {
        listing::findings(self.cost_model, self.tracker, query, options, self.now)
    }

    fn timeline(&self, lookup: TraceLookup) -> Result<AuditTimeline, ReportError> {
        Ok(AuditTimeline { entries: lookup.entries(self.cost_model)?, window: lookup.window })
    }

    fn one_finding(&self, id: &Text) -> Result<String, ReportError> {
        let options = FindingsOptions { finding: Some(id.clone()), ..FindingsOptions::default() };
        let listed = self.findings(&Query::default(), &options)?;
        let finding = self.tracker.findings.iter().find(|finding| finding.id == *id);
        let detection = &finding.expect("it was just listed").detection;
        let lookup = TraceLookup::of_finding(self.cost_model, detection);
        let timeline = lookup.map(|lookup| self.timeline(lookup)).transpose()?;
        Ok(self.view.finding(&listed.findings[0], detection, timeline).0)
    }

    fn list(&self, options: &FindingsOptions) -> Result<String, ReportError> {
        let PageInputs { cost_model, tracker, request, now, .. } = *self;
        let listed = listing::findings_by_cost(cost_model, tracker, &request.costs, options, now)?;
        let all_open = self.findings(&Query::default(), &FindingsOptions::default())?;
        let overrides = &cost_model.settings().finding_overrides;
        let counts = FindingStateFilter::ALL.map(|filter| {
            let states = tracker.findings.iter().map(|finding| finding.state(overrides, now));
            states.filter(|&state| filter.shows(state)).count()
        });
        Ok(self.view.list(&listed, &all_open, counts).0)
    }

    fn audit(&self) -> String {
        let timeline = self.request.device.as_ref().map(|device| {
            TraceLookup::of_audit(self.cost_model, &self.request.costs, Some(device), self.now)
                .and_then(|lookup| self.timeline(lookup))
                .map_err(|error| error.to_string())
        });
        let nodes: Vec<&str> =
            self.tracker.nodes.iter().map(|state| state.node.as_str()).take(ROWS_MAX).collect();
        self.view.audit(timeline, &nodes).0
    }
}

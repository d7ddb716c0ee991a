//! The efficiency report: as figures, as the Efficiency page, and as a document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::history::NodeChoice;
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Filter, Query, RangePreset, ReportError, ResolvedQuery, Scope};
use slicebook_analysis::efficiency::{self, Efficiency, EfficiencyOptions};
use slicebook_model::time::{HOUR, Timestamp, rfc3339};
use slicebook_render::{self as render, Document};

use crate::report::{keep_choices, scope_of_document};
use crate::request::EfficiencyRequest;

const PAGE_ROWS: usize = 10;
const DOCUMENT_ROWS: usize = 25;

/// The Efficiency page as finished HTML. The browser then needs no code for its many charts, and
/// it looks just as a shared link does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EfficiencyPage {
    pub dates: Option<ReportDates>,
    pub is_measured: bool,
    pub html: String,
}

/// The query for GPUs alone, with idle apart. A run rate has no samples, so the last hour stands
/// for it.
pub(crate) fn gpu_query(cost_model: &CostModel, query: &Query) -> Query {
    let mut query = query.clone();
    if query.range == Some(RangePreset::Now)
        && !cost_model.is_snapshot()
        && let Some(observed) = cost_model.observed_span()
    {
        let start = (observed.end - HOUR).max(observed.start);
        query = query.between([rfc3339(start).into(), rfc3339(observed.end).into()]);
    }
    let filter = Filter::all([query.filter.clone(), only_gpus()]);
    Query { filter, share_idle: false, bin: None, ..query }
}

pub fn figures(
    cost_model: &CostModel,
    scope: &Scope,
    costs: &Query,
    options: EfficiencyOptions,
    now: Timestamp,
) -> Result<Efficiency, ReportError> {
    let query = gpu_query(cost_model, costs);
    load_and_measure(&ResolvedQuery::new(cost_model, scope, &query, now)?, options)
}

fn load_and_measure(
    resolved: &ResolvedQuery,
    options: EfficiencyOptions,
) -> Result<Efficiency, ReportError> {
    let with_rows = resolved.load_rows(&NodeChoice::WithGpus)?;
    efficiency::efficiency(&resolved.on(&with_rows), options)
}

pub fn page(
    cost_model: &CostModel,
    scope: &Scope,
    request: &EfficiencyRequest,
    now: Timestamp,
) -> Result<EfficiencyPage, ReportError> {
    let options =
        EfficiencyOptions { rows: request.options.rows.or(Some(PAGE_ROWS)), ..request.options };
    let figures = figures(cost_model, scope, &request.costs, options, now)?;
    let dated =
        Query { filter: request.costs.filter.clone(), ..gpu_query(cost_model, &request.costs) };
    let resolved_query = ResolvedQuery::new(cost_model, scope, &dated, now)?;
    let mut dates = ReportDates::new(&resolved_query);
    keep_choices(&mut dates, request.address())?;
    Ok(EfficiencyPage {
        dates,
        is_measured: figures.is_measured(),
        html: render::efficiency_body(&figures, Some(&request.address())).0,
    })
}

/// The efficiency report as one HTML file.
pub fn efficiency_document(
    cost_model: &CostModel,
    scope: &Scope,
    request: &EfficiencyRequest,
    now: Timestamp,
) -> Result<Document, ReportError> {
    let scope = scope_of_document(scope, &request.costs);
    let options =
        EfficiencyOptions { rows: request.options.rows.or(Some(DOCUMENT_ROWS)), ..request.options };
    let costs = gpu_query(cost_model, &request.costs);
    let resolved_query = ResolvedQuery::new(cost_model, &scope, &costs, now)?;
    let period = &resolved_query.period;
    let when = format!("{} ({})", period.describe(period.window), period.zone.name());
    let figures = load_and_measure(&resolved_query, options)?;
    Ok(render::efficiency(&figures, when, &request.costs.filter))
}

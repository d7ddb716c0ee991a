//! Efficiency for programs, for the page and as a document.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::{keep_choices, scope_of_document};
use crate::request::EfficiencyRequest;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Filter, Query, RangePreset, ReportError, ResolvedQuery, Scope};
use slicebook_analysis::efficiency::{self, Efficiency, EfficiencyOptions};
use slicebook_model::time::{HOUR, Timestamp, rfc3339};
use slicebook_render::{self as document, Document};

const PAGE_ROWS: usize = 10;
const DOCUMENT_ROWS: usize = 25;

/// It comes drawn, so that a page needs no code for its many pictures, and looks just as a link does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct EfficiencyPage {
    pub dates: Option<ReportDates>,
    pub is_measured: bool,
    pub html: String,
}

/// Of GPUs alone, with idle apart. A run rate has no samples, so the last hour stands for it.
pub(crate) fn of_gpus(cost_model: &CostModel, query: &Query) -> Query {
    let last_hour = cost_model
        .observed_span()
        .filter(|_| query.range == Some(RangePreset::Now) && !cost_model.is_snapshot());
    let query = last_hour.map_or(query.clone(), |covered| {
        query.between(
            [(covered.end - HOUR).max(covered.start), covered.end].map(|time| rfc3339(time).into()),
        )
    });
    Query {
        filter: Filter::all([query.filter.clone(), only_gpus()]),
        share_idle: false,
        bin: None,
        ..query
    }
}

pub fn figures(
    cost_model: &CostModel,
    scope: &Scope,
    costs: &Query,
    options: EfficiencyOptions,
    now: Timestamp,
) -> Result<Efficiency, ReportError> {
    efficiency::efficiency(
        &ResolvedQuery::new(cost_model, scope, &of_gpus(cost_model, costs), now)?,
        options,
    )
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
        Query { filter: request.costs.filter.clone(), ..of_gpus(cost_model, &request.costs) };
    let resolved_query = ResolvedQuery::new(cost_model, scope, &dated, now)?;
    let mut dates = ReportDates::new(&resolved_query);
    keep_choices(&mut dates, request.address())?;
    Ok(EfficiencyPage {
        dates,
        is_measured: figures.is_measured(),
        html: document::efficiency_body(&figures, Some(&request.address())).0,
    })
}

pub fn efficiency_document(
    cost_model: &CostModel,
    scope: &Scope,
    request: &EfficiencyRequest,
    now: Timestamp,
) -> Result<Document, ReportError> {
    let scope = scope_of_document(scope, &request.costs);
    let options =
        EfficiencyOptions { rows: request.options.rows.or(Some(DOCUMENT_ROWS)), ..request.options };
    let costs = of_gpus(cost_model, &request.costs);
    let resolved_query = ResolvedQuery::new(cost_model, &scope, &costs, now)?;
    let when = format!(
        "{} ({})",
        resolved_query.period.describe(resolved_query.period.window),
        resolved_query.period.zone.name()
    );
    Ok(document::efficiency(
        &efficiency::efficiency(&resolved_query, options)?,
        when,
        &request.costs.filter,
    ))
}

//! A type for what each endpoint is asked, and the parameters that it reads.

use std::str::FromStr;

use slicebook_accounting::dashboard::{ChartMetric, DashboardOptions, Sort};
use slicebook_accounting::report::Query;
use slicebook_analysis::efficiency::EfficiencyOptions;
use slicebook_analysis::findings::FindingsOptions;
use slicebook_model::text::Text;
use slicebook_planner::DemandOptions;
use slicebook_render::Address;

use crate::endpoint::{Endpoint, RequestUrl};
use crate::error::AnswerError;

/// An endpoint, with all that it reads of its URL and nothing else.
#[derive(Clone, Debug, PartialEq)]
pub enum ApiRequest {
    Overview,
    Report(Query),
    ReportCsv(Query),
    ReportHtml(DashboardRequest),
    FocusCsv(Query),
    Dashboard(DashboardRequest),
    Suggestions(SuggestionsRequest),
    Charges(Query),
    Efficiency(EfficiencyRequest),
    EfficiencyCsv(EfficiencyRequest),
    EfficiencyHtml(EfficiencyRequest),
    EfficiencyPage(EfficiencyRequest),
    Findings(FindingsRequest),
    FindingsCsv(FindingsRequest),
    FindingsPage(FindingsPageRequest),
    Budgets,
    Audit(AuditRequest),
    AuditCsv(AuditRequest),
    Fleet(FleetRequest),
    Scenario(ScenarioRequest),
    Sources(SourcesRequest),
    Prices,
    PricesCsv,
    Ownership,
    Statements(StatementsRequest),
    StatementsCsv(StatementsRequest),
    StatementHtml(StatementsRequest),
    Reconciliation(Query),
}

impl From<&RequestUrl> for ApiRequest {
    fn from(url: &RequestUrl) -> ApiRequest {
        let address = &url.address;
        match url.endpoint {
            Endpoint::Overview => ApiRequest::Overview,
            Endpoint::Report => ApiRequest::Report(address.costs.clone()),
            Endpoint::ReportCsv => ApiRequest::ReportCsv(address.costs.clone()),
            Endpoint::ReportHtml => ApiRequest::ReportHtml(address.into()),
            Endpoint::FocusCsv => ApiRequest::FocusCsv(address.costs.clone()),
            Endpoint::Dashboard => ApiRequest::Dashboard(address.into()),
            Endpoint::Suggestions => ApiRequest::Suggestions(address.into()),
            Endpoint::Charges => ApiRequest::Charges(address.costs.clone()),
            Endpoint::Efficiency => ApiRequest::Efficiency(address.into()),
            Endpoint::EfficiencyCsv => ApiRequest::EfficiencyCsv(address.into()),
            Endpoint::EfficiencyHtml => ApiRequest::EfficiencyHtml(address.into()),
            Endpoint::EfficiencyPage => ApiRequest::EfficiencyPage(address.into()),
            Endpoint::Findings => ApiRequest::Findings(address.into()),
            Endpoint::FindingsCsv => ApiRequest::FindingsCsv(address.into()),
            Endpoint::FindingsPage => ApiRequest::FindingsPage(address.into()),
            Endpoint::Budgets => ApiRequest::Budgets,
            Endpoint::Audit => ApiRequest::Audit(address.into()),
            Endpoint::AuditCsv => ApiRequest::AuditCsv(address.into()),
            Endpoint::Fleet => ApiRequest::Fleet(address.into()),
            Endpoint::Scenario => ApiRequest::Scenario(address.into()),
            Endpoint::Sources => ApiRequest::Sources(address.into()),
            Endpoint::Prices => ApiRequest::Prices,
            Endpoint::PricesCsv => ApiRequest::PricesCsv,
            Endpoint::Ownership => ApiRequest::Ownership,
            Endpoint::Statements => ApiRequest::Statements(address.into()),
            Endpoint::StatementsCsv => ApiRequest::StatementsCsv(address.into()),
            Endpoint::StatementHtml => ApiRequest::StatementHtml(address.into()),
            Endpoint::Reconciliation => ApiRequest::Reconciliation(address.costs.clone()),
        }
    }
}

impl FromStr for ApiRequest {
    type Err = AnswerError;

    fn from_str(url: &str) -> Result<ApiRequest, AnswerError> {
        Ok(ApiRequest::from(&url.parse::<RequestUrl>()?))
    }
}

impl ApiRequest {
    pub fn endpoint(&self) -> Endpoint {
        match self {
            ApiRequest::Overview => Endpoint::Overview,
            ApiRequest::Report(_) => Endpoint::Report,
            ApiRequest::ReportCsv(_) => Endpoint::ReportCsv,
            ApiRequest::ReportHtml(_) => Endpoint::ReportHtml,
            ApiRequest::FocusCsv(_) => Endpoint::FocusCsv,
            ApiRequest::Dashboard(_) => Endpoint::Dashboard,
            ApiRequest::Suggestions(_) => Endpoint::Suggestions,
            ApiRequest::Charges(_) => Endpoint::Charges,
            ApiRequest::Efficiency(_) => Endpoint::Efficiency,
            ApiRequest::EfficiencyCsv(_) => Endpoint::EfficiencyCsv,
            ApiRequest::EfficiencyHtml(_) => Endpoint::EfficiencyHtml,
            ApiRequest::EfficiencyPage(_) => Endpoint::EfficiencyPage,
            ApiRequest::Findings(_) => Endpoint::Findings,
            ApiRequest::FindingsCsv(_) => Endpoint::FindingsCsv,
            ApiRequest::FindingsPage(_) => Endpoint::FindingsPage,
            ApiRequest::Budgets => Endpoint::Budgets,
            ApiRequest::Audit(_) => Endpoint::Audit,
            ApiRequest::AuditCsv(_) => Endpoint::AuditCsv,
            ApiRequest::Fleet(_) => Endpoint::Fleet,
            ApiRequest::Scenario(_) => Endpoint::Scenario,
            ApiRequest::Sources(_) => Endpoint::Sources,
            ApiRequest::Prices => Endpoint::Prices,
            ApiRequest::PricesCsv => Endpoint::PricesCsv,
            ApiRequest::Ownership => Endpoint::Ownership,
            ApiRequest::Statements(_) => Endpoint::Statements,
            ApiRequest::StatementsCsv(_) => Endpoint::StatementsCsv,
            ApiRequest::StatementHtml(_) => Endpoint::StatementHtml,
            ApiRequest::Reconciliation(_) => Endpoint::Reconciliation,
        }
    }
}

impl Endpoint {
    /// The parameters that bear on its answer. It ignores those of other endpoints.
    pub fn parameters(self) -> Vec<&'static str> {
        const PERIOD: &[&str] = &["range", "from", "to", "month", "tz"];
        const GROUPS: &[&str] = &["filter", "group_by"];
        const REPORT: &[&str] = &["filter", "group_by", "bin", "share_idle"];
        const COMPARISON: &[&str] = &["compare", "against"];
        const CHART_AND_TABLE: &[&str] = &["cumulative", "metric", "sort", "rows"];
        const EFFICIENCY: &[&str] = &["rows", "gauge", "batching_gain", "headroom"];
        const FINDINGS: &[&str] = &["filter", "state", "part", "finding", "search", "rows"];
        let lists: &[&[&str]] = match self {
            Endpoint::Overview
            | Endpoint::Budgets
            | Endpoint::Prices
            | Endpoint::PricesCsv
            | Endpoint::Ownership => &[],
            Endpoint::Report | Endpoint::FocusCsv => &[PERIOD, REPORT],
            Endpoint::ReportCsv => &[PERIOD, REPORT, COMPARISON],
            Endpoint::ReportHtml | Endpoint::Dashboard => {
                &[PERIOD, REPORT, COMPARISON, CHART_AND_TABLE]
            }
            Endpoint::Suggestions => &[PERIOD, GROUPS, &["share_idle", "metric", "search"]],
            Endpoint::Charges => &[PERIOD, &["filter", "share_idle"]],
            Endpoint::Efficiency
            | Endpoint::EfficiencyCsv
            | Endpoint::EfficiencyHtml
            | Endpoint::EfficiencyPage => &[PERIOD, GROUPS, EFFICIENCY],
            Endpoint::Findings | Endpoint::FindingsCsv => &[PERIOD, FINDINGS],
            Endpoint::FindingsPage => &[PERIOD, FINDINGS, &["device"]],
            Endpoint::Audit | Endpoint::AuditCsv => &[PERIOD, &["filter", "device"]],
            Endpoint::Fleet => &[PERIOD, &["filter", "search", "sort", "rows"]],
            Endpoint::Scenario => &[PERIOD, &["filter", "percentile", "measured", "headroom"]],
            Endpoint::Sources => &[&["tz", "search", "rows"]],
            Endpoint::Statements | Endpoint::StatementsCsv | Endpoint::StatementHtml => {
                &[PERIOD, GROUPS, &["share_idle", "team"]]
            }
            Endpoint::Reconciliation => &[PERIOD],
        };
        lists.concat()
    }
}

/// The report page, or the same as one file.
#[derive(Clone, Debug, PartialEq)]
pub struct DashboardRequest {
    pub costs: Query,
    pub options: DashboardOptions,
}

impl From<&Address> for DashboardRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), options: address.dashboard_options() }
    }
}

/// The values of the first dimension that `costs` is grouped by.
#[derive(Clone, Debug, PartialEq)]
pub struct SuggestionsRequest {
    pub costs: Query,
    /// What the values are ranked by.
    pub metric: Option<ChartMetric>,
    pub search: Option<Text>,
}

impl From<&Address> for SuggestionsRequest {
    fn from(address: &Address) -> Self {
        Self {
            costs: address.costs.clone(),
            metric: address.metric,
            search: address.search.clone(),
        }
    }
}

/// What allocated GPUs did.
#[derive(Clone, Debug, PartialEq)]
pub struct EfficiencyRequest {
    pub costs: Query,
    pub options: EfficiencyOptions,
}

impl From<&Address> for EfficiencyRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), options: address.efficiency_options() }
    }
}

/// A list of findings.
#[derive(Clone, Debug, PartialEq)]
pub struct FindingsRequest {
    pub costs: Query,
    pub options: FindingsOptions,
}

impl From<&Address> for FindingsRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), options: address.findings_options() }
    }
}

/// Which pods were allocated a device, and which processes used it.
#[derive(Clone, Debug, PartialEq)]
pub struct AuditRequest {
    pub costs: Query,
    pub device: Option<Text>,
}

impl From<&Address> for AuditRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), device: address.device.clone() }
    }
}

/// The Findings page, in any of its parts.
#[derive(Clone, Debug, PartialEq)]
pub struct FindingsPageRequest {
    pub costs: Query,
    pub options: FindingsOptions,
    pub device: Option<Text>,
}

impl From<&Address> for FindingsPageRequest {
    fn from(address: &Address) -> Self {
        Self {
            costs: address.costs.clone(),
            options: address.findings_options(),
            device: address.device.clone(),
        }
    }
}

/// The nodes at the end of a period.
#[derive(Clone, Debug, PartialEq)]
pub struct FleetRequest {
    pub costs: Query,
    pub search: Option<Text>,
    pub sort: Option<Sort>,
    pub rows: Option<usize>,
}

impl From<&Address> for FleetRequest {
    fn from(address: &Address) -> Self {
        Self {
            costs: address.costs.clone(),
            search: address.search.clone(),
            sort: address.sort,
            rows: address.rows,
        }
    }
}

/// A fleet and its demand, for the planner.
#[derive(Clone, Debug, PartialEq)]
pub struct ScenarioRequest {
    pub costs: Query,
    pub options: DemandOptions,
}

impl From<&Address> for ScenarioRequest {
    fn from(address: &Address) -> Self {
        Self {
            costs: address.costs.clone(),
            options: DemandOptions {
                percentile: address.percentile,
                measured: address.measured,
                headroom: address.headroom,
            },
        }
    }
}

/// The collectors, and what they have covered.
#[derive(Clone, Debug, PartialEq)]
pub struct SourcesRequest {
    pub tz: Option<Text>,
    pub search: Option<Text>,
    pub rows: Option<usize>,
}

impl From<&Address> for SourcesRequest {
    fn from(address: &Address) -> Self {
        Self { tz: address.costs.tz.clone(), search: address.search.clone(), rows: address.rows }
    }
}

/// A month's statements, or one team's.
#[derive(Clone, Debug, PartialEq)]
pub struct StatementsRequest {
    pub costs: Query,
    pub team: Option<Text>,
}

impl From<&Address> for StatementsRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), team: address.team.clone() }
    }
}

impl DashboardRequest {
    /// The address of the page that shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let DashboardOptions { cumulative, metric, sort, rows } = self.options;
        Address { cumulative, metric, sort, rows, ..self.costs.clone().into() }
    }
}

impl EfficiencyRequest {
    /// The address of the page that shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let EfficiencyOptions { rows, gauge, batching_gain, headroom } = self.options;
        Address { rows, gauge, batching_gain, headroom, ..self.costs.clone().into() }
    }
}

impl FindingsPageRequest {
    /// The address of the page that shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let FindingsOptions { state, part, finding, search, rows } = self.options.clone();
        let device = self.device.clone();
        Address { state, part, finding, search, rows, device, ..self.costs.clone().into() }
    }
}

//! A type for what each endpoint is asked, and the parameters that it reads.

use std::str::FromStr;

use slicebook_accounting::dashboard::{DashboardOptions, Metric, Sort};
use slicebook_accounting::report::Query;
use slicebook_analysis::efficiency::EfficiencyOptions;
use slicebook_analysis::findings::FindingsOptions;
use slicebook_model::text::Text;
use slicebook_planner::SurveyOptions;
use slicebook_render::Address;

use crate::endpoint::{RequestUrl, Topic};
use crate::error::AnswerError;

/// An endpoint, with all that it reads of its URL and nothing else.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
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

impl From<&RequestUrl> for Request {
    fn from(url: &RequestUrl) -> Request {
        let address = &url.query;
        match url.topic {
            Topic::Overview => Request::Overview,
            Topic::Report => Request::Report(address.costs.clone()),
            Topic::ReportCsv => Request::ReportCsv(address.costs.clone()),
            Topic::ReportHtml => Request::ReportHtml(address.into()),
            Topic::FocusCsv => Request::FocusCsv(address.costs.clone()),
            Topic::Dashboard => Request::Dashboard(address.into()),
            Topic::Suggestions => Request::Suggestions(address.into()),
            Topic::Charges => Request::Charges(address.costs.clone()),
            Topic::Efficiency => Request::Efficiency(address.into()),
            Topic::EfficiencyCsv => Request::EfficiencyCsv(address.into()),
            Topic::EfficiencyHtml => Request::EfficiencyHtml(address.into()),
            Topic::EfficiencyPage => Request::EfficiencyPage(address.into()),
            Topic::Findings => Request::Findings(address.into()),
            Topic::FindingsCsv => Request::FindingsCsv(address.into()),
            Topic::FindingsPage => Request::FindingsPage(address.into()),
            Topic::Budgets => Request::Budgets,
            Topic::Audit => Request::Audit(address.into()),
            Topic::AuditCsv => Request::AuditCsv(address.into()),
            Topic::Fleet => Request::Fleet(address.into()),
            Topic::Scenario => Request::Scenario(address.into()),
            Topic::Sources => Request::Sources(address.into()),
            Topic::Prices => Request::Prices,
            Topic::PricesCsv => Request::PricesCsv,
            Topic::Ownership => Request::Ownership,
            Topic::Statements => Request::Statements(address.into()),
            Topic::StatementsCsv => Request::StatementsCsv(address.into()),
            Topic::StatementHtml => Request::StatementHtml(address.into()),
            Topic::Reconciliation => Request::Reconciliation(address.costs.clone()),
        }
    }
}

impl FromStr for Request {
    type Err = AnswerError;

    fn from_str(url: &str) -> Result<Request, AnswerError> {
        Ok(Request::from(&url.parse::<RequestUrl>()?))
    }
}

impl Request {
    pub fn endpoint(&self) -> Topic {
        match self {
            Request::Overview => Topic::Overview,
            Request::Report(_) => Topic::Report,
            Request::ReportCsv(_) => Topic::ReportCsv,
            Request::ReportHtml(_) => Topic::ReportHtml,
            Request::FocusCsv(_) => Topic::FocusCsv,
            Request::Dashboard(_) => Topic::Dashboard,
            Request::Suggestions(_) => Topic::Suggestions,
            Request::Charges(_) => Topic::Charges,
            Request::Efficiency(_) => Topic::Efficiency,
            Request::EfficiencyCsv(_) => Topic::EfficiencyCsv,
            Request::EfficiencyHtml(_) => Topic::EfficiencyHtml,
            Request::EfficiencyPage(_) => Topic::EfficiencyPage,
            Request::Findings(_) => Topic::Findings,
            Request::FindingsCsv(_) => Topic::FindingsCsv,
            Request::FindingsPage(_) => Topic::FindingsPage,
            Request::Budgets => Topic::Budgets,
            Request::Audit(_) => Topic::Audit,
            Request::AuditCsv(_) => Topic::AuditCsv,
            Request::Fleet(_) => Topic::Fleet,
            Request::Scenario(_) => Topic::Scenario,
            Request::Sources(_) => Topic::Sources,
            Request::Prices => Topic::Prices,
            Request::PricesCsv => Topic::PricesCsv,
            Request::Ownership => Topic::Ownership,
            Request::Statements(_) => Topic::Statements,
            Request::StatementsCsv(_) => Topic::StatementsCsv,
            Request::StatementHtml(_) => Topic::StatementHtml,
            Request::Reconciliation(_) => Topic::Reconciliation,
        }
    }
}

impl Topic {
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
            Topic::Overview | Topic::Budgets | Topic::Prices | Topic::PricesCsv | Topic::Ownership => &[],
            Topic::Report | Topic::FocusCsv => &[PERIOD, REPORT],
            Topic::ReportCsv => &[PERIOD, REPORT, COMPARISON],
            Topic::ReportHtml | Topic::Dashboard => &[PERIOD, REPORT, COMPARISON, CHART_AND_TABLE],
            Topic::Suggestions => &[PERIOD, GROUPS, &["share_idle", "metric", "search"]],
            Topic::Charges => &[PERIOD, &["filter", "share_idle"]],
            Topic::Efficiency | Topic::EfficiencyCsv | Topic::EfficiencyHtml | Topic::EfficiencyPage => {
                &[PERIOD, GROUPS, EFFICIENCY]
            }
            Topic::Findings | Topic::FindingsCsv => &[PERIOD, FINDINGS],
            Topic::FindingsPage => &[PERIOD, FINDINGS, &["device"]],
            Topic::Audit | Topic::AuditCsv => &[PERIOD, &["filter", "device"]],
            Topic::Fleet => &[PERIOD, &["filter", "search", "sort", "rows"]],
            Topic::Scenario => &[PERIOD, &["filter", "percentile", "measured", "headroom"]],
            Topic::Sources => &[&["tz", "search", "rows"]],
            Topic::Statements | Topic::StatementsCsv | Topic::StatementHtml => {
                &[PERIOD, GROUPS, &["share_idle", "team"]]
            }
            Topic::Reconciliation => &[PERIOD],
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
    /// What ranks them.
    pub metric: Option<Metric>,
    pub search: Option<Text>,
}

impl From<&Address> for SuggestionsRequest {
    fn from(address: &Address) -> Self {
        Self { costs: address.costs.clone(), metric: address.metric, search: address.search.clone() }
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

/// Who had a device, and who used it.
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
        Self { costs: address.costs.clone(), options: address.findings_options(), device: address.device.clone() }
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
        Self { costs: address.costs.clone(), search: address.search.clone(), sort: address.sort, rows: address.rows }
    }
}

/// A fleet and its demand, for the planner.
#[derive(Clone, Debug, PartialEq)]
pub struct ScenarioRequest {
    pub costs: Query,
    pub options: SurveyOptions,
}

impl From<&Address> for ScenarioRequest {
    fn from(address: &Address) -> Self {
        Self {
            costs: address.costs.clone(),
            options: SurveyOptions {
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
    /// That of the page which shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let DashboardOptions { cumulative, metric, sort, rows } = self.options;
        Address { cumulative, metric, sort, rows, ..self.costs.clone().into() }
    }
}

impl EfficiencyRequest {
    /// That of the page which shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let EfficiencyOptions { rows, gauge, batching_gain, headroom } = self.options;
        Address { rows, gauge, batching_gain, headroom, ..self.costs.clone().into() }
    }
}

impl FindingsPageRequest {
    /// That of the page which shows it, for the links in the answer.
    pub(crate) fn address(&self) -> Address {
        let FindingsOptions { state, part, finding, search, rows } = self.options.clone();
        let device = self.device.clone();
        Address { state, part, finding, search, rows, device, ..self.costs.clone().into() }
    }
}

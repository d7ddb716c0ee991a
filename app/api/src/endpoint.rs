//! The API's endpoints, and how a request is spelled as a URL.

use std::fmt;
use std::str::FromStr;

use slicebook_model::text::named_enum;
use slicebook_render::Address;

use crate::error::AnswerError;

named_enum! {
    /// What is asked for: the last part of the URL's path.
    Endpoint {
        Overview = "overview",
        Report = "report",
        ReportCsv = "report.csv",
        ReportHtml = "report.html",
        FocusCsv = "focus.csv",
        Dashboard = "dashboard",
        Suggestions = "suggestions",
        Charges = "charges",
        Efficiency = "efficiency",
        EfficiencyCsv = "efficiency.csv",
        EfficiencyHtml = "efficiency.html",
        EfficiencyPage = "efficiency-page",
        Findings = "findings",
        FindingsCsv = "findings.csv",
        FindingsPage = "findings-page",
        Budgets = "budgets",
        Audit = "audit",
        AuditCsv = "audit.csv",
        Fleet = "fleet",
        Scenario = "scenario",
        Sources = "sources",
        Prices = "prices",
        PricesCsv = "prices.csv",
        Ownership = "ownership",
        Statements = "statements",
        StatementsCsv = "statements.csv",
        StatementHtml = "statement.html",
        Reconciliation = "reconciliation",
    }
}

impl Endpoint {
    /// Whether it shows the whole fleet, so that a confined caller may not use it.
    pub fn needs_unrestricted_scope(self) -> bool {
        use Endpoint::*;
        matches!(
            self,
            Fleet
                | Scenario
                | Sources
                | Prices
                | PricesCsv
                | Ownership
                | Reconciliation
                | Audit
                | AuditCsv
        ) || self.needs_findings()
    }

    /// Whether it reads or edits findings.
    pub fn needs_findings(self) -> bool {
        use Endpoint::*;
        matches!(self, Findings | FindingsCsv | FindingsPage | Budgets)
    }

    pub fn media_type(self) -> &'static str {
        match self.name().rsplit('.').next() {
            Some("csv") => "text/csv; charset=utf-8",
            Some("html") => "text/html; charset=utf-8",
            _ => "application/json",
        }
    }
}

/// A request as pages and commands send it, before its endpoint has taken its own parameters.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestUrl {
    pub endpoint: Endpoint,
    pub address: Address,
}

/// What follows `/api/v1/` in its URL.
impl fmt::Display for RequestUrl {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}?{}", self.endpoint.name(), self.address)
    }
}

impl FromStr for RequestUrl {
    type Err = AnswerError;

    fn from_str(url: &str) -> Result<RequestUrl, AnswerError> {
        let (endpoint, query) = url.split_once('?').unwrap_or((url, ""));
        Ok(RequestUrl {
            endpoint: endpoint.parse().map_err(AnswerError::UnknownEndpoint)?,
            address: query.parse()?,
        })
    }
}

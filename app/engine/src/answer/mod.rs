//! The one way to ask. HTTP, the browser's worker and the command line all come through [`answer`].

mod amount;
mod breakdown;
mod charges;
mod chart;
mod dashboard;
pub mod desk;
mod fleet;
mod layout;
pub mod local;
mod overview;
mod paint;
mod prices;
mod sources;
mod suggest;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

pub(crate) use amount::Rounded;
pub use amount::{Amount, Change, Direction, Money};
pub use breakdown::{Breakdown, Line, LineKind};
pub use charges::{Charge, Charges};
pub use chart::{Chart, ChartColumn, ChartSeries, Completeness};
pub use dashboard::{Dashboard, Dates, Headline, Portion};
pub use fleet::{Fleet, FleetNode};
pub use layout::{Card, Device, Part, Tenant};
pub use overview::Overview;
pub(crate) use overview::owner_column;
pub use paint::{COLOURS, Paint};
pub use prices::{NodeType, PriceList, SetPrice};
pub use sources::{ClusterSource, Health, NodeSource, Outage, Presence, Sources};
pub use suggest::{Suggestion, Suggestions};

use crate::books::Books;
use crate::plan::{PlanError, Scenario, survey};
use crate::price::{PriceEdit, read_sheet, write_sheet};
use crate::report::{Inquiry, Preset, Query, Report, ReportError, Scope};
use crate::text::named_enum;
use crate::time::Second;

named_enum! {
    /// What is asked for: the last part of the URL's path.
    Topic {
        Overview = "overview",
        Report = "report",
        ReportCsv = "report.csv",
        Dashboard = "dashboard",
        Suggestions = "suggestions",
        Charges = "charges",
        Fleet = "fleet",
        Scenario = "scenario",
        Sources = "sources",
        Prices = "prices",
        PricesCsv = "prices.csv",
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub topic: Topic,
    pub query: Query,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Response {
    Overview(Overview),
    Report(Report),
    Csv(String),
    Dashboard(Box<Dashboard>),
    Suggestions(Suggestions),
    Charges(Charges),
    Fleet(Fleet),
    Scenario(Box<Scenario>),
    Sources(Sources),
    Prices(PriceList),
}

#[derive(Debug, thiserror::Error)]
pub enum AnswerError {
    #[error("{0}")]
    UnknownTopic(String),
    #[error("{0}")]
    BadEdit(String),
    #[error("this shows the whole fleet, which is outside what you may see.")]
    OutOfScope,
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(transparent)]
    Plan(#[from] PlanError),
}

/// The one shape in which a failure travels.
#[derive(Debug, Serialize, serde::Deserialize)]
pub struct Failure {
    pub error: String,
}

pub fn answer(books: &Books, scope: &Scope, request: &Request, now: Second) -> Result<Response, AnswerError> {
    let asked = if request.query.range == Some(Preset::Now) { books.standing() } else { books };
    let inquiry = || Inquiry::new(asked, scope, &request.query, now);
    Ok(match request.topic {
        Topic::Fleet | Topic::Scenario | Topic::Sources | Topic::Prices | Topic::PricesCsv
            if *scope != Scope::Everything =>
        {
            return Err(AnswerError::OutOfScope);
        }
        Topic::Overview => Response::Overview(overview::overview(books, scope, now)?),
        Topic::Report => Response::Report(inquiry()?.report()?),
        Topic::ReportCsv => Response::Csv(inquiry()?.report()?.to_csv()),
        Topic::Dashboard => Response::Dashboard(Box::new(dashboard::dashboard(&inquiry()?)?)),
        Topic::Suggestions => Response::Suggestions(suggest::suggestions(&inquiry()?)?),
        Topic::Charges => Response::Charges(charges::charges(&inquiry()?)?),
        Topic::Fleet => Response::Fleet(fleet::fleet(&inquiry()?, now)?),
        Topic::Scenario => Response::Scenario(Box::new(survey(&inquiry()?, now)?)),
        Topic::Sources => Response::Sources(sources::sources(books, &request.query, now)?),
        Topic::Prices => Response::Prices(prices::price_list(books)),
        Topic::PricesCsv => Response::Csv(write_sheet(books.prices().rows())),
    })
}

/// What is posted to `prices` (an edit as JSON) or to `prices.csv` (a price file).
pub fn read_price_edit(topic: Topic, body: &[u8]) -> Result<PriceEdit, AnswerError> {
    match topic {
        Topic::Prices => serde_json::from_slice(body)
            .map_err(|error| AnswerError::BadEdit(format!("this is not a price edit: {error}"))),
        Topic::PricesCsv => {
            read_sheet(body).map(PriceEdit::Add).map_err(|error| AnswerError::BadEdit(error.to_string()))
        }
        other => Err(AnswerError::BadEdit(format!("`{}` can only be read.", other.name()))),
    }
}

impl Response {
    /// CSV, or JSON.
    pub fn into_body(self) -> String {
        match self {
            Response::Csv(text) => text,
            other => serde_json::to_string(&other).expect("responses have only text keys"),
        }
    }
}

/// What follows `/api/v1/` in its URL.
impl fmt::Display for Request {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}?{}", self.topic.name(), self.query)
    }
}

impl FromStr for Request {
    type Err = AnswerError;

    fn from_str(url: &str) -> Result<Request, AnswerError> {
        let (topic, query) = url.split_once('?').unwrap_or((url, ""));
        Ok(Request { topic: topic.parse().map_err(AnswerError::UnknownTopic)?, query: query.parse()? })
    }
}

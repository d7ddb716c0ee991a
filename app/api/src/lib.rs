//! Slicebook's API: a request and a response for each endpoint, and [`answer`] between them.
//!
//! HTTP, the browser's worker and the command line all ask through that one function, so they give
//! the same figures under the same scope. It does no I/O and reads no clock.

mod audit;
pub mod auth;
pub mod change_log;
mod charges;
mod dataset;
mod dispatch;
mod edit;
mod efficiency;
mod endpoint;
mod error;
mod findings_page;
mod fleet;
mod gpu_layout;
pub mod links;
mod needs;
mod overview;
mod ownership;
mod page_edits;
pub mod planner_session;
mod prices;
mod report;
mod request;
mod response;
mod row_limit;
pub mod saved_reports;
mod source_status;
mod sources;
mod statements;
mod suggest;
pub mod worker_protocol;

pub use audit::{AuditLog, TraceLookup};
pub use charges::{Charge, Charges};
pub use dataset::Dataset;
pub use dispatch::answer;
pub use edit::{ProposedEdit, RevisionCheck, SettingsEdit};
pub use efficiency::{EfficiencyPage, efficiency_document};
pub use endpoint::{Endpoint, RequestUrl};
pub use error::{AnswerError, ErrorBody};
pub use findings_page::FindingsPage;
pub use fleet::{FleetNode, FleetView};
pub use gpu_layout::{DeviceLayout, DeviceSegment, FleetPod, GpuLayout};
pub use overview::Overview;
pub use ownership::Ownership;
pub use page_edits::PageEdits;
pub use prices::{CustomPrice, NodeTypePrice, PriceList, UncountedResource};
pub use report::report_document;
pub use request::*;
pub use response::ApiResponse;
pub use source_status::{CoverageGap, SourceHealth, SourceStatus};
pub use sources::{ClusterSource, DataSources, NodeSource};
pub use statements::statement_document;
pub use suggest::{Suggestion, Suggestions};

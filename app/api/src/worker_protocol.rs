//! The messages between a page and its Web Worker, which stands in for a server for dropped files.

use serde::{Deserialize, Serialize};
use slicebook_model::text::Text;

use crate::endpoint::Endpoint;
use crate::planner_session::PlannerTask;

/// A browser's memory is tighter than a terminal's.
pub const BROWSER_FILE_BYTES_MAX: u64 = 500 << 20;

/// A message from the page. It travels as JSON, beside its number and any files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerCall {
    Open(OpenFilesOptions),
    /// A request's URL.
    Ask(String),
    /// An edit, whose body is the one file that comes with it.
    Edit(Endpoint),
    /// What has been set on the page, for the next [`OpenFilesOptions`].
    Edits,
    Plan(PlannerTask),
}

/// How to read the files that come with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenFilesOptions {
    /// For each file its cluster, which a price file ignores.
    pub clusters: Vec<Text>,
    pub is_history: bool,
    /// The reply to [`WorkerCall::Edits`], if other files were open.
    pub edits: Option<String>,
}

/// A message from the worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkerMessage {
    /// Calls sent before this would be lost.
    Ready,
    /// The part of all the files' bytes that has been read.
    Progress(f64),
    /// The result of the call with this number.
    Reply(u32, Result<String, String>),
    /// It has panicked, and will reply no more.
    Stopped,
}

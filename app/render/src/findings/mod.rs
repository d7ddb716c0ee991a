//! Renders the Findings page: the list, one finding, nodes, budgets and the audit.
//!
//! Its links and forms are plain HTML, which the dashboard follows and submits.

mod audit;
mod budgets;
mod detail;
mod entry_text;
mod labels;
mod list;
mod nodes;
mod summary;
mod timeline;
mod view;

pub use entry_text::entry_words;
pub use timeline::AuditTimeline;
pub use view::FindingsView;

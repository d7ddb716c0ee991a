//! Turns Slicebook's answers into HTML: blocks for the dashboard's pages, and whole documents for
//! downloads and shared links. Each block is written once, here, and serves both.
//!
//! All text is escaped by `maud`, so pages may insert this markup as it is. It has no scripts and
//! no inline styles, which the content security policy would refuse: bars are drawn as SVG.

mod address;
mod blocks;
mod canvas;
pub mod chart;
mod document;
mod efficiency;
pub mod findings;
pub mod plan;
mod plot;
pub mod report;
mod statement;
mod strip;

pub use address::Address;
pub use blocks::{details, value_name};
use blocks::{notices, scrollable_table, titled_card};
pub use document::{Document, LinkCover, STYLESHEET, notice_page};
pub use efficiency::{efficiency, efficiency_body};
pub use efficiency::{latency, percent};
pub use plan::plan;
pub use plot::{HATCH_PATTERN, PLOT_HEIGHT, Plot, plot};
pub use report::report;
pub use statement::{statement, statement_body};

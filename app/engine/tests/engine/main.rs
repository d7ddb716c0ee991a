//! The accounting rules as scenarios, from kubectl's text to a report.

mod answers;
mod bills;
mod cards;
mod dimensions;
mod dumps;
mod efficiency;
mod filters;
mod idle;
mod inference;
mod measured;
mod measured_needs;
mod money;
mod month_end;
mod plan_edits;
mod plan_files;
mod plan_solver;
mod plan_survey;
mod price_files;
mod properties;
mod scenario;
mod shares;
mod time;
mod usage;
mod watch;

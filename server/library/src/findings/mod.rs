//! Runs the findings rules on a database at intervals, and posts what they find to webhooks.

mod monitor;
mod payload;
mod traces;
mod webhook;
mod webhook_target;

pub use monitor::{FindingsMonitor, evaluate_once};
pub use webhook::WebhookOptions;

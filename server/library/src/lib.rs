//! Slicebook's command line, HTTP server and database, around the rules in `app`.
//!
//! - `cli` and `http` take requests, and `access` decides who may make them.
//! - `cost_model_cache` and `loading` provide what a request is answered from.
//! - `ingest`, `watch`, `backfill` and `bill_file` bring data in.
//! - `findings` runs the rules in the background, and posts to webhooks.
//! - `store` is the only module with SQL.

mod access;
mod backfill;
mod bill_file;
pub mod cli;
mod cost_model_cache;
mod findings;
mod http;
mod ingest;
mod loading;
mod metrics;
mod month_end;
mod store;
mod upgrade;
mod watch;

use slicebook_collector::clock::host_time as now;

pub use http::Asset;

//! Slicebook's command line, HTTP server and database, around the rules in `app`.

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

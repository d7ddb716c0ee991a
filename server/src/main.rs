//! The `slicebook` program: the command line, the HTTP server and the database around the engine.

mod backfill;
mod cli;
mod http;
mod ingest;
mod keeper;
mod metrics;
mod store;

use std::process::ExitCode;

use slicebook_collector::clock::host_time as now;

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

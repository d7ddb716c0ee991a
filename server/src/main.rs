//! The `slicebook` program: the command line, the HTTP server and the database around the engine.

mod cli;
mod http;
mod keeper;
mod store;

use std::process::ExitCode;
use std::time::SystemTime;

use slicebook_engine::time::Second;

fn main() -> ExitCode {
    match cli::run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn now() -> Second {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as Second)
}

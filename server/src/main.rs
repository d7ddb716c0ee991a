//! The `slicebook` program.

use std::process::ExitCode;

use slicebook_server::{Asset, cli};

/// The dashboard's files, which the build script has made.
static DASHBOARD: &[Asset] = include!(concat!(env!("OUT_DIR"), "/assets.rs"));

/// Cost models are rebuilt on any thread, and glibc would keep each thread's peak.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::run(DASHBOARD) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

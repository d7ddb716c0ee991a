//! The `slicebook` program.

use std::process::ExitCode;

use slicebook::cli;

/// Cost models are rebuilt on any thread, and glibc would keep each thread's peak.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::run() {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", cli::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

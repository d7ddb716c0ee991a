//! The command line. Results go to standard output; notes and progress go to standard error.

mod import;
mod imports;
mod input;
mod plan;
mod report;
mod serve;
mod source;
mod table;

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

/// Who holds your Kubernetes GPUs, and what that costs.
#[derive(Parser)]
#[command(name = "slicebook", version, after_help = "Try it with made-up data: slicebook serve --demo")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the dashboard and the API, from the database, from files or from the demo
    Serve(serve::Serve),
    /// Print costs, from files, from the database or from a running server
    Report(report::Report),
    /// Find the cheapest fleet and MIG layout for a cluster, or for a sheet of workloads
    Plan(plan::Plan),
    /// Store files in the database, as the history of a period
    Import(import::Import),
    /// List the periods that were imported, or take one back
    Imports(imports::Imports),
}

pub fn run() -> Result<()> {
    let command = Arguments::parse().command;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_max_level(tracing::Level::ERROR)
        .init();
    tokio::runtime::Runtime::new()?.block_on(async {
        match command {
            Command::Serve(serve) => serve.run().await,
            Command::Report(report) => report.run().await,
            Command::Plan(plan) => plan.run().await,
            Command::Import(import) => import.run().await,
            Command::Imports(imports) => imports.run().await,
        }
    })
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("the result cannot be written"),
        _ => Ok(()),
    }
}

/// Text from users' files, without the control characters that would steer a terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

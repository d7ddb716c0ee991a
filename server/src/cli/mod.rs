//! The command line. Results go to standard output; notes and progress go to standard error.

mod audit;
mod backup;
mod bill;
mod efficiency;
mod findings;
mod import;
mod imports;
mod input;
mod plan;
mod report;
mod serve;
mod site;
mod source;
mod table;
mod token;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use slicebook_collector::help::{Completions, with_examples};
use slicebook_collector::service::LogOptions;
pub use slicebook_model::text::printable;

/// Who holds your Kubernetes GPUs, and what that costs.
#[derive(Parser)]
#[command(name = "slicebook", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Serve the dashboard and the API, from the database, a live cluster, files or the demo
    Serve(Box<serve::ServeCommand>),
    /// Print costs, from files, from the database or from a running server
    Report(report::ReportCommand),
    /// Print whether held GPUs did real work, what could be saved, and what tokens cost
    Efficiency(efficiency::EfficiencyCommand),
    /// List where the device plugin, the scheduler and the hardware disagree. It exits with 3 if any finding needs attention
    Findings(findings::FindingsCommand),
    /// Print who held and who used a device, and when
    Audit(audit::AuditCommand),
    /// Find the cheapest fleet and MIG layout for a cluster, or for a sheet of workloads
    Plan(plan::PlanCommand),
    /// Store the history of a period in the database, from files or from Prometheus, or usage from CSV
    Import(import::ImportCommand),
    /// List the periods that are stored, or take one back
    Imports(imports::ImportsCommand),
    /// Load the cloud's bill, so that nodes cost what was really paid
    Bill(bill::BillCommand),
    /// Copy the database into a file, while servers go on using it
    Backup(backup::BackupCommand),
    /// Put a backup into a database of either kind
    Restore(backup::RestoreCommand),
    /// Make, list and revoke the tokens of collectors and people
    Token(token::TokenCommand),
    /// Write the dashboard as plain files, which report on dumps and plan without any server
    Site(site::SiteCommand),
    /// Print the completions for a shell
    Completions(Completions),
}

pub fn run() -> Result<ExitCode> {
    let matches = with_examples(Arguments::command(), include_str!("examples.txt")).get_matches();
    let Arguments { command, logs } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logs.start();
    tokio::runtime::Runtime::new()?.block_on(async {
        let outcome = match command {
            Command::Findings(findings) => return findings.run().await,
            Command::Audit(audit) => audit.run().await,
            Command::Serve(serve) => serve.run(logs.log_format).await,
            Command::Report(report) => report.run().await,
            Command::Efficiency(efficiency) => efficiency.run().await,
            Command::Plan(plan) => plan.run().await,
            Command::Import(import) => import.run().await,
            Command::Imports(imports) => imports.run().await,
            Command::Bill(bill) => bill.run().await,
            Command::Backup(backup) => backup.run().await,
            Command::Restore(restore) => restore.run().await,
            Command::Token(token) => token.run().await,
            Command::Site(site) => site.run(),
            Command::Completions(completions) => print(&completions.script(Arguments::command())),
        };
        outcome.map(|()| ExitCode::SUCCESS)
    })
}

/// A reader that has seen enough, such as `head`, is no failure.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(error).context("the result cannot be written")
        }
        _ => Ok(()),
    }
}

/// Who made a change, for the record.
fn user() -> String {
    std::env::var("USER")
        .map_or("The command line".into(), |name| format!("{name}, on the command line"))
}

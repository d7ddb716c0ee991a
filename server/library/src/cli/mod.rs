//! The `slicebook` command line, with a file for each subcommand.

mod audit;
mod backup;
mod bill;
mod efficiency;
mod efficiency_tables;
mod files;
mod findings;
mod import;
mod imports;
mod input;
mod options;
mod output;
mod plan;
mod report;
mod report_table;
mod serve;
mod site;
mod source;
mod token;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use slicebook_collector::help::{Completions, with_examples};
use slicebook_collector::service::{LogFormat, LogOptions};

use crate::http::Asset;
pub use slicebook_model::text::printable;

/// Who your Kubernetes GPUs are allocated to, and what that costs.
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
    /// Print whether allocated GPUs did real work, what could be saved, and what tokens cost
    Efficiency(efficiency::EfficiencyCommand),
    /// List where the device plugin, the scheduler and the hardware disagree. It exits with 3 if
    /// any finding needs attention
    Findings(findings::FindingsCommand),
    /// Print which pods a device was allocated to, who used it, and when
    Audit(audit::AuditCommand),
    /// Find the cheapest fleet and MIG layout for a cluster, or for a sheet of workloads
    Plan(plan::PlanCommand),
    /// Store the history of a period in the database, from files or from Prometheus, or usage from
    /// CSV
    Import(import::ImportCommand),
    /// List the periods that are stored, or remove one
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

/// Parses the process's arguments, and runs the command that they name.
pub fn run(dashboard: &'static [Asset]) -> Result<ExitCode> {
    let matches = with_examples(Arguments::command(), include_str!("examples.txt")).get_matches();
    let Arguments { command, logs } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logs.start();
    tokio::runtime::Runtime::new()?.block_on(command.run(logs.log_format, dashboard))
}

impl Command {
    async fn run(self, log_format: LogFormat, dashboard: &'static [Asset]) -> Result<ExitCode> {
        match self {
            Command::Findings(findings) => return findings.run().await,
            Command::Audit(audit) => audit.run().await?,
            Command::Serve(serve) => serve.run(log_format, dashboard).await?,
            Command::Report(report) => report.run().await?,
            Command::Efficiency(efficiency) => efficiency.run().await?,
            Command::Plan(plan) => plan.run().await?,
            Command::Import(import) => import.run().await?,
            Command::Imports(imports) => imports.run().await?,
            Command::Bill(bill) => bill.run().await?,
            Command::Backup(backup) => backup.run().await?,
            Command::Restore(restore) => restore.run().await?,
            Command::Token(token) => token.run().await?,
            Command::Site(site) => site.run(dashboard)?,
            Command::Completions(completions) => {
                output::print(&completions.script(Arguments::command()))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

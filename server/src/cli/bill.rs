//! `slicebook bill`

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::report::Query;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, reconciliation};
use slicebook_model::text::counted;

use super::input::Database;
use super::{printable, user};
use crate::bill_file::Parts;
use crate::keeper::{Author, Keeper, Overlay};
use crate::month_end;
use crate::store::Store;

#[derive(Args)]
pub struct Bill {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: Database,
}

#[derive(Subcommand)]
enum Action {
    /// Price nodes by a FOCUS export or an AWS Cost and Usage Report. It replaces any bill of the same account and period
    Load {
        /// All its parts at once, as CSV, gzip or Parquet
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// List the bills that are loaded
    List,
    /// Go back to prices for one account and period
    Remove { account: String, period: String },
}

fn read(paths: &[PathBuf]) -> Result<Vec<slicebook_accounting::bill::Bill>> {
    let length = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let style = ProgressStyle::with_template("The bill {wide_bar} {bytes}/{total_bytes}")?;
    let (mut parts, progress) =
        (Parts::default(), ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear));
    for path in paths {
        File::open(path)
            .map_err(Into::into)
            .and_then(|file| parts.read(file, &progress))
            .with_context(|| path.display().to_string())?;
    }
    Ok(parts.finish()?)
}

fn summary(
    Reconciliation { month, matched, workloads, idle, unmatched_lines: lines, unmatched_nodes: nodes, .. }: &Reconciliation,
) -> String {
    format!(
        "{month}: GPU nodes took {}, as {} for workloads and {} for idle.\n  Lines that no node took: {} ({}). Hours without a line: {} ({}).",
        matched.shown,
        workloads.shown,
        idle.shown,
        lines.total.shown,
        counted(lines.count, "item"),
        nodes.total.shown,
        counted(nodes.count, "node"),
    )
}

impl Bill {
    pub async fn run(self) -> Result<()> {
        let bills = if let Action::Load { files } = &self.action { read(files)? } else { Vec::new() };
        let store = Store::open(&self.database.location()?).await?;
        let keeper = async || Keeper::following(store.clone(), Overlay::default()).await;
        match self.action {
            Action::Load { .. } => {
                let months: BTreeSet<String> = bills.iter().map(|bill| LoadedBill::of(bill).month).collect();
                let keeper = keeper().await?;
                println!(
                    "{}",
                    printable(
                        &keeper
                            .decide(Author { name: &user(), seen: None }, |books| month_end::load_bills(books, bills))
                            .await?
                    )
                );
                for month in months {
                    let query: Query = format!("month={month}").parse()?;
                    println!("{}", summary(&reconciliation(&*keeper.recent_books().await, &query, crate::now())?));
                }
            }
            Action::List => store
                .terms()
                .await?
                .1
                .bills
                .iter()
                .for_each(|bill| println!("{}", printable(&month_end::describe(bill)))),
            Action::Remove { account, period } => {
                println!(
                    "{}",
                    printable(
                        &keeper()
                            .await?
                            .decide(Author { name: &user(), seen: None }, |books| month_end::remove_bill(
                                books, &account, &period
                            ))
                            .await?
                    )
                );
            }
        }
        store.close().await;
        Ok(())
    }
}

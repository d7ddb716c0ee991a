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

use super::input::DatabaseOptions;
use super::{printable, user};
use crate::bill_file::BillFileReader;
use crate::cost_model_cache::{Author, CostModelCache, PriceOverrides};
use crate::month_end;
use crate::store::Store;

#[derive(Args)]
pub struct BillCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    database: DatabaseOptions,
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

fn read(paths: &[PathBuf]) -> Result<Vec<slicebook_accounting::bill::CloudBill>> {
    let length = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let style = ProgressStyle::with_template("The bill {wide_bar} {bytes}/{total_bytes}")?;
    let mut parts = BillFileReader::default();
    let progress = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    for path in paths {
        File::open(path)
            .map_err(Into::into)
            .and_then(|file| parts.read(file, &progress))
            .with_context(|| path.display().to_string())?;
    }
    Ok(parts.finish()?)
}

fn summary(
    Reconciliation {
        month,
        matched,
        workloads,
        idle,
        unmatched_lines: lines,
        unmatched_nodes: nodes,
        ..
    }: &Reconciliation,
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

impl BillCommand {
    pub async fn run(self) -> Result<()> {
        let bills =
            if let Action::Load { files } = &self.action { read(files)? } else { Vec::new() };
        let store = Store::open(&self.database.location()?).await?;
        let cache =
            async || CostModelCache::from_database(store.clone(), PriceOverrides::default()).await;
        match self.action {
            Action::Load { .. } => {
                let months: BTreeSet<String> =
                    bills.iter().map(|bill| LoadedBill::of(bill).month).collect();
                let cache = cache().await?;
                println!(
                    "{}",
                    printable(
                        &cache
                            .apply_month_end(
                                Author { name: &user(), seen_revision: None },
                                |cost_model| month_end::load_bills(cost_model, bills)
                            )
                            .await?
                    )
                );
                for month in months {
                    let query: Query = format!("month={month}").parse()?;
                    println!(
                        "{}",
                        summary(&reconciliation(
                            &*cache.recent_model().await,
                            &query,
                            crate::now()
                        )?)
                    );
                }
            }
            Action::List => store
                .load_settings()
                .await?
                .1
                .bills
                .iter()
                .for_each(|bill| println!("{}", printable(&month_end::describe_bill(bill)))),
            Action::Remove { account, period } => {
                println!(
                    "{}",
                    printable(
                        &cache()
                            .await?
                            .apply_month_end(
                                Author { name: &user(), seen_revision: None },
                                |cost_model| month_end::remove_bill(cost_model, &account, &period)
                            )
                            .await?
                    )
                );
            }
        }
        store.close().await;
        Ok(())
    }
}

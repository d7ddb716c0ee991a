//! `slicebook bill`: loads, lists and removes cloud bills.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::bill::CloudBill;
use slicebook_accounting::report::Query;
use slicebook_accounting::statement::{LoadedBill, Reconciliation, reconciliation};
use slicebook_model::text::{counted, printable};

use super::options::{DatabaseOptions, change_author};
use crate::bill_file::BillFileReader;
use crate::cost_model_cache::{Author, CostModelCache, DEFAULT_CACHE_MEGABYTES, PriceOverrides};
use crate::month_end;

/// The options of `slicebook bill`.
#[derive(Args)]
pub struct BillCommand {
    #[command(subcommand)]
    action: BillAction,
    #[command(flatten)]
    database: DatabaseOptions,
}

#[derive(Subcommand)]
enum BillAction {
    /// Price nodes by a FOCUS export or an AWS Cost and Usage Report. It replaces any bill of the
    /// same account and period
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

impl BillCommand {
    pub async fn run(self) -> Result<()> {
        match &self.action {
            BillAction::Load { files } => self.load(files).await,
            BillAction::List => self.list().await,
            BillAction::Remove { account, period } => self.remove(account, period).await,
        }
    }

    async fn load(&self, files: &[PathBuf]) -> Result<()> {
        let bills = read_bills(files)?;
        let months: BTreeSet<String> =
            bills.iter().map(|bill| LoadedBill::of(bill).month).collect();
        let store = self.database.open().await?;
        let cache = CostModelCache::from_database(
            store.clone(),
            PriceOverrides::default(),
            DEFAULT_CACHE_MEGABYTES,
        )
        .await?;
        let author = Author { name: &change_author(), seen_revision: None };
        let description = cache
            .apply_month_end(author, |cost_model| month_end::load_bills(cost_model, bills))
            .await?;
        println!("{}", printable(&description));
        for month in months {
            let query: Query = format!("month={month}").parse()?;
            let cost_model = cache.recent_model().await;
            println!("{}", summary(&reconciliation(&cost_model, &query, crate::now())?));
        }
        store.close().await;
        Ok(())
    }

    async fn list(&self) -> Result<()> {
        let store = self.database.open().await?;
        let (_, settings) = store.load_settings().await?;
        for bill in settings.bills.iter() {
            println!("{}", printable(&month_end::describe_bill(bill)));
        }
        store.close().await;
        Ok(())
    }

    async fn remove(&self, account: &str, period: &str) -> Result<()> {
        let store = self.database.open().await?;
        let cache = CostModelCache::from_database(
            store.clone(),
            PriceOverrides::default(),
            DEFAULT_CACHE_MEGABYTES,
        )
        .await?;
        let author = Author { name: &change_author(), seen_revision: None };
        let description = cache
            .apply_month_end(author, |cost_model| {
                month_end::remove_bill(cost_model, account, period)
            })
            .await?;
        println!("{}", printable(&description));
        store.close().await;
        Ok(())
    }
}

fn read_bills(paths: &[PathBuf]) -> Result<Vec<CloudBill>> {
    let length = paths.iter().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let style = ProgressStyle::with_template("The bill {wide_bar} {bytes}/{total_bytes}")?;
    let progress = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
    let mut reader = BillFileReader::default();
    for path in paths {
        let name = path.display().to_string();
        let file = File::open(path).context(name.clone())?;
        reader.read(file, &progress).context(name)?;
    }
    Ok(reader.finish()?)
}

fn summary(reconciliation: &Reconciliation) -> String {
    let Reconciliation {
        month, matched, workloads, idle, unmatched_lines, unmatched_nodes, ..
    } = reconciliation;
    format!(
        "{month}: nodes took {}, as {} for workloads and {} for idle.\n  \
         Lines that no node took: {} ({}). Hours without a line: {} ({}).",
        matched.shown,
        workloads.shown,
        idle.shown,
        unmatched_lines.total.shown,
        counted(unmatched_lines.count, "item"),
        unmatched_nodes.total.shown,
        counted(unmatched_nodes.count, "node"),
    )
}

//! The options that name a command's files and prices, and the cost model that they make.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{
    PriceEdit, PriceSettings, PriceSplit, SpotLabel, read_price_file,
};
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_analysis::efficiency::usage_csv::{ImportedUsage, UsageCsvImporter};
use slicebook_model::cluster::{DEFAULT_CLUSTER, DumpLoader, Facts};
use slicebook_model::time::{Span, Zone};
use slicebook_model::usage::rollup::Measurements;

use super::files::{DumpFile, is_sheet, parse_file, read_usage_sheet};
use super::options::DatabaseOptions;
use super::output::print_note;
use crate::cost_model_cache::PriceOverrides;

/// The files, prices and database that a command works on.
#[derive(Args)]
pub struct InputOptions {
    /// Kubernetes JSON or YAML, as from `kubectl get nodes,pods,namespaces -A -o json`.
    /// `-` is standard input, and NAME=FILE gives one file its own cluster name. A .csv or .csv.gz
    /// file is usage
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The files also contain the pods that have ended, and so give a history, not a run rate
    #[arg(long, env = "SLICEBOOK_HISTORY", value_parser = BoolishValueParser::new())]
    pub history: bool,
    /// The name of the cluster that the data is from [default: default; with --watch, its name in
    /// the kubeconfig]
    #[arg(long, env = "SLICEBOOK_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// A price file (CSV), whose rows override the built-in list prices
    #[arg(long, env = "SLICEBOOK_PRICES", value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The currency of all costs [default: USD]
    #[arg(long, env = "SLICEBOOK_CURRENCY", value_name = "CODE")]
    currency: Option<String>,
    /// What one US dollar is in that currency: 0.92, or 2026-11=0.92 from a month on
    #[arg(long, env = "SLICEBOOK_EXCHANGE_RATE", value_name = "RATE", requires = "currency")]
    exchange_rate: Vec<String>,
    /// How a node's price divides into GPU, CPU and RAM: percent, `aws`, or weights:GPU/VCPU/GIB
    /// [default: 95/3/2]
    #[arg(long, env = "SLICEBOOK_SPLIT", value_name = "SPLIT")]
    split: Option<PriceSplit>,
    /// A node label that marks spot capacity, beyond the usual ones. Repeat it for more
    #[arg(long, env = "SLICEBOOK_SPOT_LABEL", value_name = "KEY[=VALUE]", value_delimiter = ',')]
    spot_label: Vec<SpotLabel>,
    #[command(flatten)]
    pub database: DatabaseOptions,
}

impl InputOptions {
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn has_dumps(&self) -> bool {
        self.dumps().next().is_some()
    }

    pub fn named_cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    pub fn currency(&self) -> Option<String> {
        self.currency.as_ref().map(|code| code.to_uppercase())
    }

    /// Without files `--cluster` would change nothing, and be taken for a filter.
    pub fn refuse_cluster_without_files(&self) -> Result<()> {
        ensure!(
            self.has_files() || self.cluster.is_none(),
            "--cluster names the cluster of files, and none were given. To see one cluster, \
             filter by `cluster = NAME`"
        );
        Ok(())
    }

    pub fn dumps(&self) -> impl Iterator<Item = DumpFile<'_>> {
        let cluster = self.named_cluster().unwrap_or(DEFAULT_CLUSTER);
        let paths = self.files.iter().filter(|path| !is_sheet(path));
        paths.map(move |path| DumpFile::from_argument(path, cluster))
    }

    fn usage_sheets(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|path| is_sheet(path))
    }

    /// Matches the usage sheets to the pods of `cost_model`. `None` without sheets. Their times are
    /// in `zone` unless they have an offset.
    pub fn read_usage(&self, cost_model: &CostModel, zone: &Zone) -> Result<Option<ImportedUsage>> {
        let mut importer = UsageCsvImporter::default();
        let mut names = Vec::new();
        for path in self.usage_sheets() {
            let name = path.display().to_string();
            let bytes = read_usage_sheet(path).context(name.clone())?;
            importer.add(&bytes, zone).context(name.clone())?;
            names.push(name);
        }
        if names.is_empty() {
            return Ok(None);
        }
        let imported =
            importer.finish(cost_model, self.named_cluster()).context(names.join(", "))?;
        if let Some(warning) = &imported.warning {
            print_note(warning);
        }
        Ok(Some(imported))
    }

    /// The edits that the price options make, in the order in which they apply.
    pub fn price_overrides(&self) -> Result<PriceOverrides> {
        let mut edits = Vec::new();
        // The currency is that of a file's plain prices, and so comes first.
        edits.extend(self.currency_edit());
        if let Some(path) = &self.prices {
            let rows = PriceEdit::Add(parse_file(path, SHEET_BYTES_MAX, read_price_file)?);
            let file_names_currency = rows.names_currency();
            edits.push(rows);
            // Options win over the file's own settings.
            if file_names_currency {
                edits.extend(self.currency_edit());
            }
        }
        if let Some(split) = self.split {
            edits.push(PriceEdit::Split(split));
        }
        if !self.spot_label.is_empty() {
            edits.push(PriceEdit::SpotLabels(self.spot_label.clone()));
        }
        Ok(PriceOverrides(edits))
    }

    fn currency_edit(&self) -> Option<PriceEdit> {
        let code = self.currency.clone()?;
        Some(PriceEdit::MoreRates { code, exchange_rates: self.exchange_rate.clone() })
    }

    /// The cost model of the files alone. With `--history` they cover `covered`.
    pub fn cost_model_from_files(&self, covered: Span, zone: &Zone) -> Result<CostModel> {
        let has_pod_history = self.history && self.has_dumps();
        if !has_pod_history && let Some(path) = self.usage_sheets().next() {
            let name = path.display();
            bail!(
                "{name}: if this is a price file, give it as --prices {name}. Usage needs its \
                 pods' history: give that beside it with --history, or store it with \
                 `slicebook import {name}`"
            );
        }
        let prices = self.price_overrides()?.apply_to_prices(PriceSettings::default())?;
        let facts = if self.history { Facts::history() } else { Facts::snapshot(crate::now()) };
        let mut loader = DumpLoader::new(facts, covered);
        for dump in self.dumps() {
            dump.read_into(&mut loader, |_| {})?;
        }
        let cost_model =
            CostModel::open(loader.finish()?, prices, Provenance::Files)?.within_limit()?;
        let mut measurements = Measurements::default();
        if let Some(imported) = self.read_usage(&cost_model, zone)? {
            for ((cluster, node), rollup) in imported.rollups {
                measurements.add(&cluster, &node, rollup);
            }
        }
        Ok(cost_model.with_measurements(measurements.into()))
    }
}

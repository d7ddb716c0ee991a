//! The options that every command shares: files, prices and the database.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{
    PriceEdit, PriceSettings, PriceSplit, SpotLabel, is_sheet_name, read_price_file,
};
use slicebook_accounting::report::ReportError;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_analysis::efficiency;
use slicebook_analysis::efficiency::usage_csv::{ImportedUsage, UsageCsvImporter};
use slicebook_model::cluster::{ClusterObject, DEFAULT_CLUSTER, DumpLoader, Facts, ReadError};
use slicebook_model::time::{Span, Zone};
use slicebook_model::usage::rollup::Measurements;

use crate::cost_model_cache::PriceOverrides;
use crate::store::DatabaseLocation;

const FILE_BYTES_MAX: u64 = 2 << 30;
/// Samples shrink to a thirtieth at best. What shrinks far more is no sheet, and would only fill the memory.
const UNPACKED_TIMES_MAX: u64 = 200;

#[derive(Args)]
pub struct InputOptions {
    /// Kubernetes JSON or YAML, as from `kubectl get nodes,pods,namespaces -A -o json`.
    /// `-` is standard input, and NAME=FILE gives one file its own cluster name. A .csv or .csv.gz file is usage
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The files also hold the pods that have ended, and so tell a history, not a run rate
    #[arg(long, env = "SLICEBOOK_HISTORY", value_parser = BoolishValueParser::new())]
    pub history: bool,
    /// The name of the cluster that the data is from [default: default; with --watch, its name in the kubeconfig]
    #[arg(long, env = "SLICEBOOK_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// A price file (CSV), whose rows beat the built-in list prices
    #[arg(long, env = "SLICEBOOK_PRICES", value_name = "FILE")]
    prices: Option<PathBuf>,
    /// The currency of the books [default: USD]
    #[arg(long, env = "SLICEBOOK_CURRENCY", value_name = "CODE")]
    currency: Option<String>,
    /// What one US dollar is in that currency: 0.92, or 2026-11=0.92 from a month on
    #[arg(long, env = "SLICEBOOK_EXCHANGE_RATE", value_name = "RATE", requires = "currency")]
    exchange_rate: Vec<String>,
    /// How a node's price divides into GPU, CPU and RAM: percent, `aws`, or weights:GPU/VCPU/GIB [default: 95/3/2]
    #[arg(long, env = "SLICEBOOK_SPLIT", value_name = "SPLIT")]
    split: Option<PriceSplit>,
    /// A node label that marks spot capacity, beyond the usual ones. Repeat it for more
    #[arg(long, env = "SLICEBOOK_SPOT_LABEL", value_name = "KEY[=VALUE]", value_delimiter = ',')]
    spot_label: Vec<SpotLabel>,
    #[command(flatten)]
    pub database: DatabaseOptions,
}

#[derive(Args)]
pub struct DatabaseOptions {
    /// sqlite://PATH or postgres://USER@HOST/NAME [default: slicebook/slicebook.db in your data folder]
    #[arg(
        long,
        env = "SLICEBOOK_DATABASE",
        value_name = "URL",
        hide_env_values = true,
        global = true
    )]
    database: Option<String>,
}

impl DatabaseOptions {
    pub fn location(&self) -> Result<DatabaseLocation> {
        DatabaseLocation::from_url(self.database.as_deref())
    }
}

#[derive(Args)]
pub struct DateOptions {
    /// The start: a date, or an RFC 3339 time
    #[arg(long, env = "SLICEBOOK_FROM", value_name = "T")]
    pub from: Option<String>,
    /// The end, which is not included
    #[arg(long, env = "SLICEBOOK_TO", value_name = "T")]
    pub to: Option<String>,
    /// The time zone of dates, bins and usage sheets, such as Europe/Berlin [default: UTC]
    #[arg(long, env = "SLICEBOOK_TZ", value_name = "ZONE")]
    pub tz: Option<String>,
}

impl DateOptions {
    pub fn zone(&self) -> Result<Zone> {
        Ok(Zone::named(self.tz.as_deref())?)
    }

    /// An end that is not given is that of [`Span::ALWAYS`].
    pub fn span(&self) -> Result<Span> {
        let zone = self.zone()?;
        let [from, to] = [&self.from, &self.to]
            .map(|text| text.as_deref().map(|text| zone.parse(text)).transpose());
        let span = Span::new(
            from.context("--from")?.unwrap_or(Span::ALWAYS.start),
            to.context("--to")?.unwrap_or(Span::ALWAYS.end),
        );
        if span.seconds() > 0 { Ok(span) } else { Err(ReportError::EmptyPeriod.into()) }
    }
}

/// Reads one byte more than the limit, so that whoever takes it can tell a file that is over that.
pub fn read_up_to(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// One byte more than the limit, as [`read_up_to`] gives.
fn read_usage_sheet(path: &Path) -> Result<Vec<u8>> {
    let limit = efficiency::usage_csv::BYTES_MAX;
    if !path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz")) {
        return read_up_to(path, limit);
    }
    let packed = read_up_to(path, limit)?;
    let mut bytes = Vec::new();
    let believable = SHEET_BYTES_MAX as u64 + packed.len() as u64 * UNPACKED_TIMES_MAX;
    MultiGzDecoder::new(&packed[..])
        .take(believable.min(limit as u64) + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= believable,
        "it unpacks to more than {UNPACKED_TIMES_MAX} times its size, which no sheet of samples does. If it is one, unpack it first"
    );
    Ok(bytes)
}

fn is_sheet(path: &Path) -> bool {
    is_sheet_name(path.to_string_lossy().to_lowercase().trim_end_matches(".gz"))
}

/// One file, and the cluster that it is from.
pub struct DumpFile<'a> {
    pub cluster: &'a str,
    path: &'a Path,
}

impl InputOptions {
    pub fn has_files(&self) -> bool {
        !self.files.is_empty()
    }

    pub fn names_database(&self) -> bool {
        self.database.database.is_some()
    }

    pub fn named_cluster(&self) -> Option<&str> {
        self.cluster.as_deref()
    }

    pub fn currency(&self) -> Option<String> {
        self.currency.as_ref().map(|code| code.to_uppercase())
    }

    /// Without files `--cluster` would change nothing, and be taken for a filter.
    pub fn refuse_stray_cluster(&self) -> Result<()> {
        ensure!(
            self.has_files() || self.cluster.is_none(),
            "--cluster names the cluster of files, and none were given. To see one cluster, filter by `cluster = NAME`"
        );
        Ok(())
    }

    /// The files that are sheets of usage.
    pub fn sheets(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|path| is_sheet(path))
    }

    /// `None` without sheets. Their times are in `zone` unless they have an offset.
    pub fn read_usage(&self, cost_model: &CostModel, zone: &Zone) -> Result<Option<ImportedUsage>> {
        let mut sheets = UsageCsvImporter::default();
        let mut names = Vec::new();
        for path in self.sheets() {
            let name = path.display().to_string();
            let mut read = || {
                let bytes = read_usage_sheet(path)?;
                let head = &bytes[..bytes.len().min(1 << 16)];
                ensure!(
                    !efficiency::usage_csv::looks_like_prices(head),
                    "this looks like a price file. Give it as --prices {name}"
                );
                Ok(sheets.add(&bytes, zone)?)
            };
            read().context(name.clone())?;
            names.push(name);
        }
        if names.is_empty() {
            return Ok(None);
        }
        let imported = sheets.finish(cost_model, self.named_cluster()).context(names.join(", "))?;
        for remark in imported.warning.iter() {
            eprintln!("note: {}", super::printable(remark));
        }
        Ok(Some(imported))
    }

    pub fn dumps(&self) -> impl Iterator<Item = DumpFile<'_>> {
        self.files.iter().filter(|path| !is_sheet(path)).map(|path| {
            match path.to_str().and_then(|text| text.split_once('=')) {
                Some((cluster, file))
                    if !path.exists() && !cluster.contains(std::path::is_separator) =>
                {
                    DumpFile { cluster, path: Path::new(file) }
                }
                _ => DumpFile { cluster: self.named_cluster().unwrap_or(DEFAULT_CLUSTER), path },
            }
        })
    }

    pub fn overlay(&self) -> Result<PriceOverrides> {
        let currency = self
            .currency
            .clone()
            .map(|code| PriceEdit::MoreRates { code, exchange_rates: self.exchange_rate.clone() });
        let read = |path: &PathBuf| {
            anyhow::Ok(PriceEdit::Add(read_price_file(&read_up_to(path, SHEET_BYTES_MAX)?)?))
        };
        let rows = self
            .prices
            .as_ref()
            .map(|path| read(path).with_context(|| path.display().to_string()))
            .transpose()?;
        let spot_labels =
            (!self.spot_label.is_empty()).then(|| PriceEdit::SpotLabels(self.spot_label.clone()));
        // The currency is that of a file's plain prices, and so comes first. Options win over the file's own settings.
        let again =
            currency.clone().filter(|_| rows.as_ref().is_some_and(PriceEdit::names_currency));
        let edits = [currency, rows, again, self.split.map(PriceEdit::Split), spot_labels];
        Ok(PriceOverrides(edits.into_iter().flatten().collect()))
    }

    /// The books of the files alone. As history they cover `covered`.
    pub fn cost_model_from_files(&self, covered: Span, zone: &Zone) -> Result<CostModel> {
        if let Some(path) =
            self.sheets().next().filter(|_| !self.history || self.dumps().next().is_none())
        {
            let name = path.display();
            bail!(
                "{name}: if this is a price file, give it as --prices {name}. Usage needs its pods' history: give that beside it with --history, or store it with `slicebook import {name}`"
            );
        }
        let prices = self.overlay()?.apply_to_prices(PriceSettings::default())?;
        let mut intake = DumpLoader::new(
            if self.history { Facts::history() } else { Facts::snapshot(crate::now()) },
            covered,
        );
        self.dumps().try_for_each(|dump| dump.read_into(&mut intake, |_| {}))?;
        let cost_model =
            CostModel::open(intake.finish()?, prices, Provenance::Files)?.within_limit()?;
        let mut measurements = Measurements::default();
        for ((cluster, node), digest) in
            self.read_usage(&cost_model, zone)?.into_iter().flat_map(|imported| imported.rollups)
        {
            measurements.add(&cluster, &node, digest);
        }
        Ok(cost_model.with_measurements(measurements.into()))
    }
}

impl DumpFile<'_> {
    pub fn read_into(
        &self,
        intake: &mut DumpLoader,
        observe: impl FnMut(&ClusterObject),
    ) -> Result<()> {
        let name = if self.path == Path::new("-") {
            "standard input".into()
        } else {
            self.path.display().to_string()
        };
        let read = || {
            let (source, progress) = self.open()?;
            let progress = progress
                .with_message(super::printable(&name))
                .with_finish(ProgressFinish::AndClear);
            anyhow::Ok(intake.read(
                self.cluster,
                progress.wrap_read(source),
                FILE_BYTES_MAX,
                observe,
            )?)
        };
        read().context(name.clone())
    }

    fn open(&self) -> Result<(Box<dyn Read>, ProgressBar)> {
        if self.path == Path::new("-") {
            ensure!(
                !std::io::stdin().is_terminal(),
                "nothing is piped in. Try `kubectl get nodes,pods,namespaces -A -o json | slicebook report -`"
            );
            return Ok((
                Box::new(std::io::stdin().lock()),
                ProgressBar::no_length().with_style(ProgressStyle::with_template("{msg} {bytes}")?),
            ));
        }
        let file = File::open(self.path)?;
        let length = file.metadata()?.len();
        if length > FILE_BYTES_MAX {
            bail!(ReadError::TooLarge(FILE_BYTES_MAX));
        }
        Ok((
            Box::new(file),
            ProgressBar::new(length).with_style(ProgressStyle::with_template(
                "{msg} {wide_bar} {bytes}/{total_bytes}",
            )?),
        ))
    }
}

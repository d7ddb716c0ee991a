//! `slicebook import`

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceSettings};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::efficiency::usage_csv::ImportedUsage;
use slicebook_model::cluster::{BatchSource, DEFAULT_CLUSTER, DumpLoader, Facts, cluster_name};
use slicebook_model::text::{Text, counted};
use slicebook_model::time::{DAY, HOUR, Span, rfc3339};
use slicebook_model::usage::rollup::Rollup;

use super::input::{DateOptions, InputOptions};
use super::{printable, user};
use crate::backfill::{self, Backfill};
use crate::cost_model_cache::{PriceOverrides, load_cost_model};
use crate::store::{
    FactBlock, FactBlockBuilder, SettingsChange, SettingsUpdate, Store, UsageBlock, UsageImport,
};
use crate::upgrade;

#[derive(Args)]
pub struct ImportCommand {
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    dates: DateOptions,
    #[command(flatten, next_help_heading = "From Prometheus")]
    backfill: backfill::PrometheusOptions,
}

/// Whether only the sign beside some price has changed the currency.
fn implies_currency(
    before: &PriceSettings,
    after: &PriceSettings,
    overlay: &PriceOverrides,
) -> bool {
    before.currency() != after.currency() && !overlay.0.iter().any(PriceEdit::names_currency)
}

/// The prices that the options give, and the change to store if they are new.
async fn prices(
    store: &Store,
    overlay: &PriceOverrides,
) -> Result<(PriceSettings, Option<SettingsChange>)> {
    upgrade::before_changing(store).await?;
    let (based_on, stored) = store.load_settings().await?;
    let prices = overlay.apply_to_prices(stored.prices.clone())?;
    CostModel::open(
        Facts::history(),
        Settings { prices: prices.clone(), ..stored.clone() },
        Provenance::Files,
    )?;
    if implies_currency(&stored.prices, &prices, overlay) {
        load_cost_model(store, overlay).await?.check_implied_currency()?;
    }
    let what = overlay.0.iter().map(ToString::to_string).collect::<Vec<_>>().join(". ");
    let change = (prices != stored.prices).then(|| SettingsChange {
        update: SettingsUpdate::Prices(prices.clone()),
        based_on,
        author: user(),
        description: what,
    });
    Ok((prices, change))
}

fn spelt(span: Span) -> String {
    format!("from {} to {}", rfc3339(span.start), rfc3339(span.end))
}

/// `None` without sheets.
fn sheets_to_store(sheets: Option<ImportedUsage>) -> Result<Option<UsageImport>> {
    let Some(ImportedUsage { rollups: digests, samples, .. }) = sheets else { return Ok(None) };
    let period = digests.values().filter_map(Rollup::hull).reduce(Span::hull);
    let period = period.context("no sample lies between --from and --to")?;
    let block = |((cluster, node), digest): ((Text, Text), _)| {
        UsageBlock::from_rollup(&cluster, &node, BatchSource::Files, digest)
    };
    Ok(Some(UsageImport {
        blocks: digests.into_iter().map(block).collect(),
        author: user(),
        description: format!(
            "Read {}, and stored usage {}",
            counted(samples, "sample"),
            spelt(period)
        ),
    }))
}

/// Stores all of it or nothing, and closes the store. `announce` is told whether any block was new.
async fn store_all(
    store: Store,
    (blocks, sheets, change): (&[FactBlock], Option<ImportedUsage>, Option<&SettingsChange>),
    announce: impl FnOnce(bool),
) -> Result<()> {
    let usage = sheets_to_store(sheets)?;
    let what = usage.as_ref().map(|usage| usage.description.clone());
    announce(store.import(blocks, usage, change).await?);
    if let Some(what) = what {
        println!("{what}, in place of what earlier sheets told of the same pods and times.");
        while store.age().await? {}
    }
    store.close().await;
    Ok(())
}

impl ImportCommand {
    pub async fn run(self) -> Result<()> {
        let has_new_prices =
            match self.backfill.prometheus.as_ref().filter(|_| !self.input.has_files()) {
                Some(url) => self.of_prometheus(url).await?,
                None if self.input.sheets().next().is_some()
                    && self.input.dumps().next().is_none() =>
                {
                    self.of_usage().await?
                }
                None => self.of_files().await?,
            };
        if has_new_prices {
            println!("Stored the prices.");
        }
        Ok(())
    }

    async fn of_files(&self) -> Result<bool> {
        ensure!(
            self.input.has_files(),
            "name the files to import, or `-` for standard input, or give --prometheus URL"
        );
        ensure!(self.backfill.prometheus.is_none(), "give files or --prometheus, not both");
        ensure!(
            self.input.history,
            "kubectl lists only the pods that still exist, so a dump is not history by itself. If these files hold \
             every pod of the period, add --history. For a run rate, use `slicebook report FILE`"
        );
        ensure!(
            self.dates.from.is_some() && self.dates.to.is_some(),
            "say which period the files cover, with --from and --to"
        );
        let named = self.dates.span()?;
        let overlay = self.input.overlay()?;
        let location = self.input.database.location()?;
        // Today's dump may be imported up to tonight, but time that has not passed is never charged.
        let covered = named
            .overlap(Span::new(named.start, crate::now()))
            .filter(|_| named.end <= crate::now() + DAY);
        let covered = covered
            .context("the period is in the future, so running pods would be charged for time that has not come")?;
        let mut intake = DumpLoader::new(Facts::history(), covered);
        let mut blocks = Vec::new();
        for dump in self.input.dumps() {
            let mut packer = FactBlockBuilder::new(dump.cluster, covered);
            dump.read_into(&mut intake, |object| packer.add(object))?;
            blocks.extend(packer.finish());
        }
        let summary = intake.summary();
        let facts = intake.finish()?;

        let store = Store::open(&location).await?;
        let (prices, change) = prices(&store, &overlay).await?;
        // Facts from which no books can be made must never be stored.
        let cost_model = CostModel::open(facts, prices, Provenance::Files)?.within_limit()?;
        if implies_currency(&store.load_settings().await?.1.prices, cost_model.prices(), &overlay) {
            cost_model.check_implied_currency()?;
        }
        let usage = self.input.read_usage(&cost_model, &self.dates.zone()?)?;
        let announce = |has_new| {
            let verb = if has_new { "Stored" } else { "Already stored:" };
            println!("{verb} {summary}, {}, in {location}", spelt(covered));
        };
        store_all(store, (&blocks, usage, change.as_ref()), announce).await?;
        Ok(change.is_some())
    }

    /// For pods that are stored already.
    async fn of_usage(&self) -> Result<bool> {
        ensure!(self.backfill.prometheus.is_none(), "give files or --prometheus, not both");
        let overlay = self.input.overlay()?;
        let store = Store::open(&self.input.database.location()?).await?;
        let (_, change) = prices(&store, &overlay).await?;
        let cost_model = load_cost_model(&store, &overlay).await?;
        let mut usage = self.input.read_usage(&cost_model, &self.dates.zone()?)?;
        let outside = Span::ALWAYS.minus(&[self.dates.span()?]);
        for digest in usage.iter_mut().flat_map(|sheet| sheet.rollups.values_mut()) {
            *digest = std::mem::take(digest).without_spans(&outside);
        }
        store_all(store, (&[], usage, change.as_ref()), |_| ()).await?;
        Ok(change.is_some())
    }

    async fn of_prometheus(&self, url: &str) -> Result<bool> {
        ensure!(self.dates.from.is_some(), "say how far back to go, with --from");
        // The latest scrapes may not have reached the store yet, and a pod without them would seem to have ended.
        let period = self
            .dates
            .span()?
            .overlap(Span::new(backfill::MARGIN, crate::now() - backfill::MARGIN));
        let period = period.context("--from must be at least five minutes ago")?;
        let cluster = cluster_name(self.input.named_cluster().unwrap_or(DEFAULT_CLUSTER))?;
        let overlay = self.input.overlay()?;
        let location = self.input.database.location()?;
        let store = Store::open(&location).await?;
        let (prices, change) = prices(&store, &overlay).await?;

        let imports = store.imports().await?;
        let done = Span::union(
            imports
                .iter()
                .filter(|each| each.cluster == cluster && each.source == BatchSource::Prometheus)
                .map(|each| each.covered),
        );
        let wanted = period.minus(&done);
        let seconds = |spans: &[Span]| spans.iter().map(|span| span.seconds()).sum::<i64>();
        let style = ProgressStyle::with_template("Prometheus {wide_bar} {percent}%, {eta} left")?;
        let progress = ProgressBar::new(seconds(&wanted) as u64)
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        let mut backfill = Backfill::new(&self.backfill, url, cluster, &store, &prices).await?;
        for &span in &wanted {
            let outcome = backfill.run(&store, span, |seconds| progress.inc(seconds as u64)).await;
            match backfill.stored_periods.last() {
                Some(last) => outcome.with_context(|| {
                    format!(
                        "stopped after {}, where the same command will go on",
                        rfc3339(last.end)
                    )
                })?,
                None => outcome?,
            }
        }
        drop(progress);
        let missing = period
            .minus(&Span::union(done.into_iter().chain(backfill.stored_periods.iter().copied())));
        ensure!(
            missing != [period],
            "Prometheus has no kube_node_info and kube_pod_info {}. Check the dates, any --selector, and that it scrapes kube-state-metrics",
            spelt(period)
        );
        store.write(&[], Vec::new(), change.as_ref()).await?;
        while store.age().await? {}
        store.close().await;

        match seconds(&backfill.stored_periods) {
            0 => println!(
                "Already stored: all that Prometheus has {}, in {}",
                spelt(period),
                location
            ),
            new => {
                println!(
                    "Stored {:.1} hours of the period {}, in {}",
                    new as f64 / HOUR as f64,
                    spelt(period),
                    location
                );
                for note in backfill.missing_metrics.notes().iter() {
                    eprintln!("note: {}", printable(note));
                }
            }
        }
        if let [first, rest @ ..] = &missing[..] {
            let more = if rest.is_empty() {
                String::new()
            } else {
                format!(", nor in {} later periods", rest.len())
            };
            eprintln!("note: Prometheus has no data {}{more}.", spelt(*first));
        }
        Ok(change.is_some())
    }
}

//! `slicebook import`: stores history from dumps or from Prometheus, and usage from sheets.

use anyhow::{Context, Result, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::history::NodeChoice;
use slicebook_accounting::price::{PriceEdit, PriceSettings};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::efficiency::usage_csv::ImportedUsage;
use slicebook_model::cluster::{BatchSource, DEFAULT_CLUSTER, DumpLoader, Facts, cluster_name};
use slicebook_model::text::counted;
use slicebook_model::time::{DAY, HOUR, Seconds, Span, rfc3339};
use slicebook_model::usage::rollup::Rollup;

use super::input::InputOptions;
use super::options::{DateOptions, change_author};
use super::output::print_note;
use crate::backfill::{self, Backfill, PrometheusOptions};
use crate::cost_model_cache::{PriceOverrides, load_cost_model, upgrade_before_changing};
use crate::store::{
    FactBlock, FactBlockBuilder, SettingsChange, SettingsUpdate, Store, UsageBlock, UsageImport,
};

/// The options of `slicebook import`.
#[derive(Args)]
pub struct ImportCommand {
    #[command(flatten)]
    input: InputOptions,
    #[command(flatten)]
    dates: DateOptions,
    #[command(flatten, next_help_heading = "From Prometheus")]
    backfill: PrometheusOptions,
}

impl ImportCommand {
    pub async fn run(self) -> Result<()> {
        let prices = if let Some(url) = &self.backfill.prometheus {
            ensure!(!self.input.has_files(), "give files or --prometheus, not both");
            self.import_prometheus(url).await?
        } else if self.input.has_dumps() {
            self.import_dumps().await?
        } else {
            ensure!(
                self.input.has_files(),
                "name the files to import, or `-` for standard input, or give --prometheus URL"
            );
            self.import_usage().await?
        };
        if prices.change.is_some() {
            println!("Stored the prices.");
        }
        Ok(())
    }

    /// Stores dumps, and any usage sheets beside them.
    async fn import_dumps(&self) -> Result<ImportPrices> {
        ensure!(
            self.input.history,
            "kubectl lists only the pods that still exist, so a dump is not history by itself. If \
             these files hold every pod of the period, add --history. For a run rate, use \
             `slicebook report FILE`"
        );
        ensure!(
            self.dates.from.is_some() && self.dates.to.is_some(),
            "say which period the files cover, with --from and --to"
        );
        let stated = self.dates.span()?;
        let overrides = self.input.price_overrides()?;
        let location = self.input.database.location()?;
        let covered = elapsed_part(stated)?;
        let mut loader = DumpLoader::new(Facts::history(), covered);
        let mut blocks = Vec::new();
        for dump in self.input.dumps() {
            let mut builder = FactBlockBuilder::new(dump.cluster, covered);
            dump.read_into(&mut loader, |object| builder.add(object))?;
            blocks.extend(builder.finish());
        }
        let summary = loader.summary();
        let facts = loader.finish()?;

        let store = Store::open(&location).await?;
        let prices = ImportPrices::prepare(&store, &overrides).await?;
        // Facts from which no cost model can be made must never be stored.
        let cost_model =
            CostModel::open(facts, prices.settings.clone(), Provenance::Files)?.within_limit()?;
        if prices.is_currency_implied {
            cost_model.check_implied_currency()?;
        }
        let usage = self.input.read_usage(&cost_model, &self.dates.zone()?)?;
        drop(cost_model);
        store_import(store, &blocks, usage, &prices, |has_new_blocks| {
            let verb = if has_new_blocks { "Stored" } else { "Already stored:" };
            println!("{verb} {summary}, {}, in {location}", describe(covered));
        })
        .await?;
        Ok(prices)
    }

    /// Stores usage sheets of pods that are stored already.
    async fn import_usage(&self) -> Result<ImportPrices> {
        let overrides = self.input.price_overrides()?;
        let store = self.input.database.open().await?;
        let prices = ImportPrices::prepare(&store, &overrides).await?;
        let cost_model = load_cost_model(&store, &overrides)
            .await?
            .with_rows(&NodeChoice::WithGpus, Span::ALWAYS)?;
        let mut usage = self.input.read_usage(&cost_model, &self.dates.zone()?)?;
        let outside_period = Span::ALWAYS.minus(&[self.dates.span()?]);
        if let Some(usage) = &mut usage {
            for rollup in usage.rollups.values_mut() {
                *rollup = std::mem::take(rollup).without_spans(&outside_period);
            }
        }
        store_import(store, &[], usage, &prices, |_| ()).await?;
        Ok(prices)
    }

    /// Backfills the parts of the period that are not stored yet.
    async fn import_prometheus(&self, url: &str) -> Result<ImportPrices> {
        ensure!(self.dates.from.is_some(), "say how far back to go, with --from");
        // The latest scrapes may not have reached Prometheus' store yet, and a pod without them
        // would seem to have ended.
        let settled = Span::new(backfill::MARGIN, crate::now() - backfill::MARGIN);
        let period = self
            .dates
            .span()?
            .overlap(settled)
            .context("--from must be at least five minutes ago")?;
        let cluster = cluster_name(self.input.named_cluster().unwrap_or(DEFAULT_CLUSTER))?;
        let overrides = self.input.price_overrides()?;
        let location = self.input.database.location()?;
        let store = Store::open(&location).await?;
        let prices = ImportPrices::prepare(&store, &overrides).await?;

        let mut stored = backfilled_spans(&store, &cluster).await?;
        let mut backfill =
            Backfill::new(&self.backfill, url, cluster, &store, &prices.settings).await?;
        run_backfill(&mut backfill, &store, &period.minus(&stored)).await?;
        stored.extend(&backfill.stored_periods);
        let missing = period.minus(&Span::union(stored));
        ensure!(
            missing != [period],
            "Prometheus has no kube_node_info and kube_pod_info {}. Check the dates, any \
             --selector, and that it scrapes kube-state-metrics",
            describe(period)
        );
        store.write(&[], Vec::new(), prices.change.as_ref()).await?;
        while store.coarsen_old_rollups().await? {}
        index_and_close(store).await?;

        let period = describe(period);
        let added = total_seconds(&backfill.stored_periods);
        if added == 0 {
            println!("Already stored: all that Prometheus has {period}, in {location}");
        } else {
            let hours = added as f64 / HOUR as f64;
            println!("Stored {hours:.1} hours of the period {period}, in {location}");
            for note in backfill.missing_metrics.notes() {
                print_note(&note);
            }
        }
        note_missing_periods(&missing);
        Ok(prices)
    }
}

/// The stored prices, with the command's price options applied.
struct ImportPrices {
    settings: PriceSettings,
    /// What to store, if the options changed anything.
    change: Option<SettingsChange>,
    /// The currency has changed, but only because of the symbol beside some price.
    is_currency_implied: bool,
}

impl ImportPrices {
    async fn prepare(store: &Store, overrides: &PriceOverrides) -> Result<ImportPrices> {
        upgrade_before_changing(store).await?;
        let (based_on, stored) = store.load_settings().await?;
        let settings = overrides.apply_to_prices(stored.prices.clone())?;
        // Refuses prices that do not go with the other stored settings.
        let combined = Settings { prices: settings.clone(), ..stored.clone() };
        CostModel::open(Facts::history(), combined, Provenance::Files)?;
        let is_currency_implied = stored.prices.currency() != settings.currency()
            && !overrides.0.iter().any(PriceEdit::names_currency);
        if is_currency_implied {
            load_cost_model(store, overrides).await?.check_implied_currency()?;
        }
        let edits: Vec<String> = overrides.0.iter().map(ToString::to_string).collect();
        let change = (settings != stored.prices).then(|| SettingsChange {
            update: SettingsUpdate::Prices(settings.clone()),
            based_on,
            author: change_author(),
            description: edits.join(". "),
        });
        Ok(ImportPrices { settings, change, is_currency_implied })
    }
}

/// Today's dump may be imported up to tonight, but time that has not passed is never charged.
fn elapsed_part(period: Span) -> Result<Span> {
    let now = crate::now();
    ensure!(
        period.start < now && period.end <= now + DAY,
        "the period is in the future, so running pods would be charged for time that has not come"
    );
    Ok(Span::new(period.start, period.end.min(now)))
}

/// Stores all of it or nothing, and closes the store. `announce` is told whether any block was new.
async fn store_import(
    store: Store,
    blocks: &[FactBlock],
    usage: Option<ImportedUsage>,
    prices: &ImportPrices,
    announce: impl FnOnce(bool),
) -> Result<()> {
    let usage = usage.map(usage_import).transpose()?;
    let usage_description = usage.as_ref().map(|usage| usage.description.clone());
    let has_new_blocks = store.import(blocks, usage, prices.change.as_ref()).await?;
    announce(has_new_blocks);
    if let Some(description) = usage_description {
        println!("{description}, in place of what earlier sheets told of the same pods and times.");
        while store.coarsen_old_rollups().await? {}
    }
    index_and_close(store).await?;
    Ok(())
}

fn usage_import(ImportedUsage { rollups, samples, .. }: ImportedUsage) -> Result<UsageImport> {
    let period = rollups.values().filter_map(Rollup::hull).reduce(Span::hull);
    let period = describe(period.context("no sample lies between --from and --to")?);
    let blocks = rollups.into_iter().map(|((cluster, node), rollup)| {
        UsageBlock::from_rollup(&cluster, &node, BatchSource::Files, rollup)
    });
    Ok(UsageImport {
        blocks: blocks.collect(),
        author: change_author(),
        description: format!("Read {}, and stored usage {period}", counted(samples, "sample")),
    })
}

/// The periods of a cluster that have been imported from Prometheus.
async fn backfilled_spans(store: &Store, cluster: &str) -> Result<Vec<Span>> {
    let mut imports = store.imports().await?;
    imports.retain(|import| import.cluster == cluster && import.source == BatchSource::Prometheus);
    Ok(Span::union(imports.iter().map(|import| import.covered)))
}

async fn run_backfill(backfill: &mut Backfill, store: &Store, spans: &[Span]) -> Result<()> {
    let style = ProgressStyle::with_template("Prometheus {wide_bar} {percent}%, {eta} left")?;
    let progress = ProgressBar::new(total_seconds(spans) as u64)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    for &span in spans {
        let outcome = backfill.run(store, span, |seconds| progress.inc(seconds as u64)).await;
        match backfill.stored_periods.last() {
            Some(last) => outcome.with_context(|| {
                format!("stopped after {}, where the same command will go on", rfc3339(last.end))
            })?,
            None => outcome?,
        }
    }
    Ok(())
}

fn note_missing_periods(missing: &[Span]) {
    let [first, rest @ ..] = missing else {
        return;
    };
    let mut note = format!("Prometheus has no data {}", describe(*first));
    if !rest.is_empty() {
        note += &format!(", nor in {} later periods", rest.len());
    }
    print_note(&(note + "."));
}

fn total_seconds(spans: &[Span]) -> Seconds {
    spans.iter().map(|span| span.seconds()).sum()
}

fn describe(span: Span) -> String {
    format!("from {} to {}", rfc3339(span.start), rfc3339(span.end))
}

/// Seals what has been stored into segments now, so that the next report does not wait for that.
async fn index_and_close(store: Store) -> Result<()> {
    load_cost_model(&store, &PriceOverrides::default()).await?;
    store.close().await;
    Ok(())
}

//! `slicebook imports`: lists the periods that are stored, or removes one.

use anyhow::{Context, Result, ensure};
use clap::Args;
use slicebook_model::cluster::BatchSource;
use slicebook_model::text::printable;
use slicebook_model::time::rfc3339;

use super::options::{DatabaseOptions, DateOptions, change_author};
use crate::cost_model_cache::upgrade_before_changing;
use crate::store::{Store, StoredPeriod};

/// The options of `slicebook imports`.
#[derive(Args)]
pub struct ImportsCommand {
    /// Remove all that is stored for exactly this cluster and period. Prices stay
    #[arg(long, requires_all = ["cluster", "from", "to"])]
    remove: bool,
    #[arg(long, env = "SLICEBOOK_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// files, prometheus or watch, where several cover the same period
    #[arg(long, requires = "remove")]
    source: Option<BatchSource>,
    #[command(flatten)]
    dates: DateOptions,
    #[command(flatten)]
    database: DatabaseOptions,
}

impl ImportsCommand {
    pub async fn run(self) -> Result<()> {
        let location = self.database.location()?;
        let period = self.dates.span()?;
        ensure!(!location.is_missing(), "nothing has been imported into {location}");
        let store = Store::open(&location).await?;
        let mut imports = store.imports().await?;
        imports.retain(|import| import.covered.overlap(period).is_some());
        if let Some(cluster) = &self.cluster {
            imports.retain(|import| import.cluster == *cluster);
        }
        if let Some(source) = self.source {
            imports.retain(|import| import.source == source);
        }
        if self.remove {
            imports.retain(|import| import.covered == period);
            remove_only(&store, &imports).await?;
        } else {
            for StoredPeriod { cluster, source, covered } in imports {
                let from = rfc3339(covered.start);
                let to = rfc3339(covered.end);
                println!("{from}  {to}  {}  {}", printable(&cluster), source.name());
            }
        }
        store.close().await;
        Ok(())
    }
}

/// Removes the one import that matches, and refuses if there are none or several.
async fn remove_only(store: &Store, matching: &[StoredPeriod]) -> Result<()> {
    ensure!(
        matching.len() < 2,
        "several sources cover exactly that period. Name one with --source"
    );
    let import = matching.first().context(
        "nothing was imported for exactly that cluster and period. `slicebook imports` lists what \
         was",
    )?;
    upgrade_before_changing(store).await?;
    store.remove_import(import, &change_author()).await?;
    println!("Removed.");
    Ok(())
}

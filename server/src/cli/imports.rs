//! `slicebook imports`

use anyhow::{Context, Result, ensure};
use clap::Args;
use slicebook_model::cluster::BatchSource;
use slicebook_model::time::rfc3339;

use super::input::{DatabaseOptions, DateOptions};
use super::printable;
use crate::store::{Store, StoredPeriod};

#[derive(Args)]
pub struct ImportsCommand {
    /// Take back all that is stored for exactly this cluster and period. Prices stay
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
        ensure!(!location.is_missing(), "nothing has been imported into {}", location);
        let store = Store::open(&location).await?;
        let mut imports = store.imports().await?;
        imports.retain(|import| {
            self.cluster.as_ref().is_none_or(|wanted| *wanted == import.cluster)
                && import.covered.overlap(period).is_some()
        });
        if self.remove {
            imports.retain(|import| {
                import.covered == period && self.source.is_none_or(|source| source == import.source)
            });
            ensure!(
                imports.len() < 2,
                "several sources cover exactly that period. Name one with --source"
            );
            let import = imports.pop().context(
                "nothing was imported for exactly that cluster and period. `slicebook imports` lists what was",
            )?;
            crate::upgrade::before_changing(&store).await?;
            store.remove_import(&import, &super::user()).await?;
            println!("Removed.");
        } else {
            for StoredPeriod { cluster, source, covered } in imports {
                println!(
                    "{}  {}  {}  {}",
                    rfc3339(covered.start),
                    rfc3339(covered.end),
                    printable(&cluster),
                    source.name()
                );
            }
        }
        store.close().await;
        Ok(())
    }
}

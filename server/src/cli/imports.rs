//! `slicebook imports`

use anyhow::{Result, ensure};
use clap::Args;
use slicebook_engine::time::rfc3339;

use super::input::Dates;
use super::printable;
use crate::store::{Location, Store};

#[derive(Args)]
pub struct Imports {
    /// Take back all that was imported for exactly this cluster and period. Prices stay
    #[arg(long, requires_all = ["cluster", "from", "to"])]
    remove: bool,
    #[arg(long, env = "SLICEBOOK_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    #[command(flatten)]
    dates: Dates,
    /// sqlite://PATH [default: slicebook/slicebook.db in your data folder]
    #[arg(long, env = "SLICEBOOK_DATABASE", value_name = "URL", hide_env_values = true)]
    database: Option<String>,
}

impl Imports {
    pub async fn run(self) -> Result<()> {
        let (location, period) = (Location::of(self.database.as_deref())?, self.dates.span()?);
        ensure!(location.0.exists(), "nothing has been imported into {}", location.0.display());
        let store = Store::open(&location).await?;
        if let Some(cluster) = self.cluster.as_deref().filter(|_| self.remove) {
            ensure!(
                store.remove(cluster, period).await?,
                "nothing was imported for exactly that cluster and period. `slicebook imports` lists what was"
            );
            println!("Removed.");
        } else {
            for (cluster, covered) in store.imports().await? {
                if self.cluster.as_ref().is_none_or(|wanted| *wanted == cluster) && covered.overlap(period).is_some() {
                    println!("{}  {}  {}", rfc3339(covered.start), rfc3339(covered.end), printable(&cluster));
                }
            }
        }
        store.close().await;
        Ok(())
    }
}

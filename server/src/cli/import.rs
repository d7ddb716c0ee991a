//! `slicebook import`

use anyhow::{Result, ensure};
use clap::Args;
use slicebook_engine::books::{Books, Provenance};
use slicebook_engine::cluster::{Facts, Intake};
use slicebook_engine::time::{DAY, Span, rfc3339};

use super::input::{Dates, Input};
use crate::store::{Packer, PriceChange, Store};

#[derive(Args)]
pub struct Import {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    dates: Dates,
}

impl Import {
    pub async fn run(self) -> Result<()> {
        let (covered, overlay, location) = (self.covered()?, self.input.overlay()?, self.input.location()?);
        let mut intake = Intake::new(Facts::history(), covered);
        let mut blocks = Vec::new();
        for dump in self.input.dumps() {
            let mut packer = Packer::new(dump.cluster, covered);
            dump.read_into(&mut intake, |object| packer.add(object))?;
            blocks.extend(packer.finish());
        }
        let (summary, facts) = (intake.summary(), intake.finish()?);

        let store = Store::open(&location).await?;
        let (based_on, stored) = store.prices().await?;
        let prices = overlay.over(stored.clone())?;
        // Facts from which no books can be made must never be stored.
        Books::open(facts, prices.clone(), Provenance::Files)?;
        let change = (prices != stored).then_some(PriceChange { based_on, prices });
        let has_new = store.write(&blocks, change.as_ref()).await?;
        store.close().await;

        let verb = if has_new { "Stored" } else { "Already stored:" };
        println!(
            "{verb} {summary}, from {} to {}, in {}",
            rfc3339(covered.start),
            rfc3339(covered.end),
            location.0.display()
        );
        if change.is_some() {
            println!("Stored the prices.");
        }
        Ok(())
    }

    fn covered(&self) -> Result<Span> {
        ensure!(self.input.has_files(), "name the files to import, or `-` for standard input");
        ensure!(
            self.input.history,
            "kubectl lists only the pods that still exist, so a dump is not history by itself. If these files hold \
             every pod of the period, add --history. For a run rate, use `slicebook report FILE`"
        );
        ensure!(
            self.dates.from.is_some() && self.dates.to.is_some(),
            "say which period the files cover, with --from and --to"
        );
        let covered = self.dates.span()?;
        // A day's grace lets today's dump be imported up to tonight.
        ensure!(
            covered.end <= crate::now() + DAY,
            "--to is in the future, so running pods would be charged for time that has not come"
        );
        Ok(covered)
    }
}

//! `slicebook report`: prints costs.

use anyhow::Result;
use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::{Args, ValueEnum};
use slicebook_accounting::report::{Bin, CostReport};
use slicebook_api::Endpoint;
use slicebook_render::Address;

use super::options::{SelectionOptions, set_parameter};
use super::output::{pretty_json, print, print_note};
use super::report_table;
use super::source::SourceOptions;

/// The options of `slicebook report`.
#[derive(Args)]
pub struct ReportCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// Give each row once for each such period
    #[arg(
        long,
        env = "SLICEBOOK_BIN",
        value_parser = PossibleValuesParser::new(Bin::NAMES),
        ignore_case = true
    )]
    bin: Option<String>,
    /// Spread idle over the pods that were allocated the same GPU model in the same cluster
    #[arg(long, env = "SLICEBOOK_SHARE_IDLE", value_parser = BoolishValueParser::new())]
    share_idle: bool,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: ReportFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum ReportFormat {
    Table,
    Csv,
    Json,
    /// Each node's charges, split among pods and idle
    Focus,
    /// One file, with the chart
    Html,
}

impl ReportCommand {
    pub async fn run(self) -> Result<()> {
        match self.format {
            ReportFormat::Table => self.print_as(|report| Ok(report_table::render(report))).await,
            ReportFormat::Csv => self.print_as(|report| Ok(report.to_csv())).await,
            ReportFormat::Json => self.print_as(pretty_json).await,
            ReportFormat::Focus => self.print_file(Endpoint::FocusCsv).await,
            ReportFormat::Html => self.print_file(Endpoint::ReportHtml).await,
        }
    }

    async fn print_as(&self, render: fn(&CostReport) -> Result<String>) -> Result<()> {
        let report = self.source.fetch_json(Endpoint::Report, self.address()?).await?;
        print(&render(&report)?)?;
        for note in &report.notes {
            print_note(&note.message);
        }
        Ok(())
    }

    async fn print_file(&self, endpoint: Endpoint) -> Result<()> {
        print(&self.source.fetch(endpoint, self.address()?).await?)
    }

    fn address(&self) -> Result<Address> {
        let mut address = self.source.address()?;
        self.selection.apply_to(&mut address)?;
        address.costs.share_idle = self.share_idle;
        set_parameter(&mut address, "bin", &self.bin)?;
        Ok(address)
    }
}

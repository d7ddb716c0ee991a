//! `slicebook report`

use anyhow::Result;
use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::{Args, ValueEnum};
use slicebook_accounting::report::{self, Bin, Query, RangePreset};
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_render::Address;

use super::source::SourceOptions;
use super::{printable, table};

#[derive(Args)]
pub struct ReportCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// Give each row once for each such period
    #[arg(long, env = "SLICEBOOK_BIN", value_parser = PossibleValuesParser::new(Bin::NAMES), ignore_case = true)]
    bin: Option<String>,
    /// Spread idle over the pods that held the same GPU model in the same cluster
    #[arg(long, env = "SLICEBOOK_SHARE_IDLE", value_parser = BoolishValueParser::new())]
    share_idle: bool,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Args)]
pub struct SelectionOptions {
    /// What to count, such as "category = gpu and namespace like 'ml-%'"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// A dimension, such as namespace, workload, gpu_model or label:team. Repeat it for more
    #[arg(long, env = "SLICEBOOK_GROUP_BY", value_name = "DIM")]
    group_by: Vec<String>,
    /// In place of dates: a period that moves with the calendar, or `now` for the run rate
    #[arg(long, env = "SLICEBOOK_RANGE", value_parser = PossibleValuesParser::new(RangePreset::NAMES), ignore_case = true)]
    range: Option<String>,
}

impl SelectionOptions {
    pub fn query(&self, source: &SourceOptions) -> Result<Address> {
        let mut query = source.query()?;
        self.filter.iter().try_for_each(|filter| query.set("filter", filter))?;
        self.group_by.iter().try_for_each(|dimension| query.set("group_by", dimension))?;
        self.range.iter().try_for_each(|range| query.set("range", range))?;
        Ok(query)
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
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
        let endpoint = match self.format {
            Format::Focus => Endpoint::FocusCsv,
            Format::Html => Endpoint::ReportHtml,
            Format::Table | Format::Csv | Format::Json => Endpoint::Report,
        };
        let body = self.source.ask(&RequestUrl { endpoint, address: self.query()? }).await?;
        if endpoint != Endpoint::Report {
            return super::print(&body);
        }
        let report: report::CostReport = super::source::read(&body)?;
        let text = match self.format {
            Format::Table => table::render(&report),
            Format::Csv => report.to_csv(),
            _ => serde_json::to_string_pretty(&report)? + "\n",
        };
        super::print(&text)?;
        for note in report.notes.iter() {
            eprintln!("note: {}", printable(&note.message));
        }
        Ok(())
    }

    fn query(&self) -> Result<Address> {
        let mut query = Address {
            costs: Query {
                share_idle: self.share_idle,
                ..self.selection.query(&self.source)?.costs
            },
            ..self.selection.query(&self.source)?
        };
        self.bin.iter().try_for_each(|bin| query.set("bin", bin))?;
        Ok(query)
    }
}

//! `slicebook efficiency`: prints what allocated GPUs did, and what could be saved.

use anyhow::Result;
use clap::{Args, ValueEnum};
use slicebook_analysis::efficiency::Efficiency;
use slicebook_api::Endpoint;
use slicebook_render::Address;

use super::efficiency_tables;
use super::options::{SelectionOptions, set_parameter};
use super::output::{pretty_json, print, print_note};
use super::source::SourceOptions;

const DEFAULT_TABLE_ROWS: usize = 20;

/// The options of `slicebook efficiency`.
#[derive(Args)]
pub struct EfficiencyCommand {
    #[command(flatten)]
    source: SourceOptions,
    #[command(flatten)]
    selection: SelectionOptions,
    /// How many times the throughput continuous batching gives [default: 2]
    #[arg(long, env = "SLICEBOOK_BATCHING_GAIN", value_name = "TIMES")]
    batching_gain: Option<String>,
    /// What is added to a workload's memory peak before a slice is advised [default: 15]
    #[arg(long, env = "SLICEBOOK_HEADROOM", value_name = "PERCENT")]
    headroom: Option<String>,
    /// The most rows in each list [default: 20 in a table, 25 in HTML, else all]
    #[arg(long, env = "SLICEBOOK_ROWS", value_name = "COUNT")]
    rows: Option<usize>,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: EfficiencyFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum EfficiencyFormat {
    Table,
    /// A line for each group
    Csv,
    Json,
    /// One file, with the heatmap
    Html,
}

impl EfficiencyCommand {
    pub async fn run(self) -> Result<()> {
        match self.format {
            EfficiencyFormat::Table => {
                self.print_as(|efficiency| Ok(efficiency_tables::render(efficiency))).await
            }
            EfficiencyFormat::Csv => self.print_as(|efficiency| Ok(efficiency.to_csv())).await,
            EfficiencyFormat::Json => self.print_as(pretty_json).await,
            EfficiencyFormat::Html => {
                print(&self.source.fetch(Endpoint::EfficiencyHtml, self.address()?).await?)
            }
        }
    }

    async fn print_as(&self, render: fn(&Efficiency) -> Result<String>) -> Result<()> {
        let efficiency = self.source.fetch_json(Endpoint::Efficiency, self.address()?).await?;
        print(&render(&efficiency)?)?;
        for note in &efficiency.notes {
            print_note(note);
        }
        if efficiency.has_more {
            print_note("Some lists are cut short. Ask for more with --rows.");
        }
        Ok(())
    }

    fn address(&self) -> Result<Address> {
        let mut address = self.source.address()?;
        self.selection.apply_to(&mut address)?;
        address.rows = match self.rows {
            None if self.format == EfficiencyFormat::Table => Some(DEFAULT_TABLE_ROWS),
            rows => rows,
        };
        set_parameter(&mut address, "batching_gain", &self.batching_gain)?;
        set_parameter(&mut address, "headroom", &self.headroom)?;
        Ok(address)
    }
}

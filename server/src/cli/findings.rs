//! `slicebook findings`

use slicebook_analysis::findings::FindingStateFilter;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::RangePreset;
use slicebook_analysis::findings::listing::{self, FindingState, ListedFinding};
use slicebook_analysis::findings::{NodeIntegrity, Severity};
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_model::text::counted;

use super::printable;
use super::source::SourceOptions;

/// 1 is a failure, and 2 a mistake in the options.
const NEEDS_ATTENTION: u8 = 3;

#[derive(Args)]
pub struct FindingsCommand {
    #[command(flatten)]
    source: SourceOptions,
    /// Which to list, such as "namespace = search" or "node like 'h100-%'"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// In place of dates: a period that moves with the calendar
    #[arg(long, env = "SLICEBOOK_RANGE", value_parser = PossibleValuesParser::new(RangePreset::NAMES), ignore_case = true)]
    range: Option<String>,
    /// Which to list [default: open, or with dates all]
    #[arg(long, env = "SLICEBOOK_STATE", value_parser = PossibleValuesParser::new(FindingStateFilter::NAMES), ignore_case = true)]
    state: Option<String>,
    /// Exit with 3 if a listed finding is at least this grave, and is not resolved, acknowledged or muted
    #[arg(long, env = "SLICEBOOK_FAIL_ON", value_name = "LEVEL", default_value = "medium", ignore_case = true,
        value_parser = PossibleValuesParser::new(Severity::NAMES.into_iter().chain(["never"])))]
    fail_on: String,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

impl FindingsCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let mut query = self.source.query()?;
        self.filter.iter().try_for_each(|filter| query.set("filter", filter))?;
        self.range.iter().try_for_each(|range| query.set("range", range))?;
        self.state.iter().try_for_each(|state| query.set("state", state))?;
        let body =
            self.source.ask(&RequestUrl { endpoint: Endpoint::Findings, address: query }).await?;
        let found: listing::FindingList = super::source::read(&body)?;
        super::print(&match self.format {
            Format::Table => printable(&text(&found)),
            Format::Csv => found.to_csv(),
            Format::Json => serde_json::to_string_pretty(&found)? + "\n",
        })?;
        let least = self.fail_on.parse::<Severity>().ok();
        let fails = |finding: &ListedFinding| {
            finding.state == FindingState::Open
                && least.is_some_and(|least| finding.severity >= least)
        };
        Ok(if found.findings.iter().any(fails) {
            NEEDS_ATTENTION.into()
        } else {
            ExitCode::SUCCESS
        })
    }
}

/// A paragraph for each finding, since sentences make a poor table.
fn text(found: &listing::FindingList) -> String {
    let money = MoneyFormat::of(&found.currency);
    let paragraph = |finding: &ListedFinding| {
        let tags = [
            finding.control.as_deref(),
            (finding.state != FindingState::Open).then(|| finding.state.name()),
        ];
        let facts = [
            finding.node.as_ref().map(|node| format!("node {node}")),
            finding.cluster.as_ref().map(|cluster| format!("cluster {cluster}")),
            (finding.first_seen != finding.last_seen)
                .then(|| format!("{} to {}", finding.first_seen, finding.last_seen)),
            finding.cost.map(|cost| format!("{} at stake", money.estimate(cost))),
            finding.cost_per_hour.map(|hourly| format!("{} an hour", money.estimate(hourly))),
        ];
        let lines =
            [&finding.summary, &facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")]
                .map(|line| line.replace('\n', " "));
        let tags: String = tags.into_iter().flatten().map(|tag| format!(" [{tag}]")).collect();
        format!(
            "{:8}{}{tags}  {}\n        {}\n        {}\n\n",
            finding.severity.name().to_uppercase(),
            finding.title,
            finding.id,
            lines[0],
            lines[1]
        )
    };
    let [degraded, doubted, agreeing] = NodeIntegrity::ALL
        .map(|state| found.nodes.iter().filter(|node| node.state == state).count());
    let why = found
        .nodes
        .iter()
        .find(|node| node.state == NodeIntegrity::NotVerifiable)
        .map(|node| format!(" {}: {}", node.node, node.reason));
    format!(
        "{}{}{}. Nodes: {agreeing} agree, {degraded} degraded, {doubted} not verifiable.{}\n",
        found.findings.iter().map(paragraph).collect::<String>(),
        counted(found.findings.len(), "finding"),
        if found.synthetic { " (synthetic data)" } else { "" },
        why.unwrap_or_default(),
    )
}

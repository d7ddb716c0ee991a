//! `slicebook findings`: lists findings, and tells by its exit code whether any needs attention.

use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use clap::builder::PossibleValuesParser;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::RangePreset;
use slicebook_analysis::findings::listing::{FindingList, FindingState, ListedFinding};
use slicebook_analysis::findings::{FindingStateFilter, NodeIntegrity, Severity};
use slicebook_api::Endpoint;
use slicebook_model::text::{counted, printable};

use super::options::set_parameter;
use super::output::{ListFormat, pretty_json, print, synthetic_suffix};
use super::source::SourceOptions;

/// 1 is a failure, and 2 a mistake in the options.
const EXIT_NEEDS_ATTENTION: u8 = 3;

/// The options of `slicebook findings`.
#[derive(Args)]
pub struct FindingsCommand {
    #[command(flatten)]
    source: SourceOptions,
    /// Which to list, such as "namespace = search" or "node like 'h100-%'"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// In place of dates: a period that moves with the calendar
    #[arg(
        long,
        env = "SLICEBOOK_RANGE",
        value_parser = PossibleValuesParser::new(RangePreset::NAMES),
        ignore_case = true
    )]
    range: Option<String>,
    /// Which to list [default: open, or with dates all]
    #[arg(
        long,
        env = "SLICEBOOK_STATE",
        value_parser = PossibleValuesParser::new(FindingStateFilter::NAMES),
        ignore_case = true
    )]
    state: Option<String>,
    /// Exit with 3 if a listed finding has at least this severity, and is not resolved,
    /// acknowledged or muted
    #[arg(
        long,
        env = "SLICEBOOK_FAIL_ON",
        value_name = "LEVEL",
        default_value = "medium",
        value_parser = PossibleValuesParser::new(Severity::NAMES.into_iter().chain(["never"])),
        ignore_case = true
    )]
    fail_on: String,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: ListFormat,
}

impl FindingsCommand {
    pub async fn run(self) -> Result<ExitCode> {
        let mut address = self.source.address()?;
        set_parameter(&mut address, "filter", &self.filter)?;
        set_parameter(&mut address, "range", &self.range)?;
        set_parameter(&mut address, "state", &self.state)?;
        let list: FindingList = self.source.fetch_json(Endpoint::Findings, address).await?;
        print(&match self.format {
            ListFormat::Table => printable(&render(&list)),
            ListFormat::Csv => list.to_csv(),
            ListFormat::Json => pretty_json(&list)?,
        })?;
        Ok(if self.needs_attention(&list) {
            EXIT_NEEDS_ATTENTION.into()
        } else {
            ExitCode::SUCCESS
        })
    }

    fn needs_attention(&self, list: &FindingList) -> bool {
        // The one value that is no severity is `never`.
        let Ok(threshold) = self.fail_on.parse::<Severity>() else {
            return false;
        };
        list.findings
            .iter()
            .any(|finding| finding.state == FindingState::Open && finding.severity >= threshold)
    }
}

/// A paragraph for each finding, since sentences make a poor table.
fn render(list: &FindingList) -> String {
    let money = MoneyFormat::of(&list.currency);
    let mut text: String = list.findings.iter().map(|finding| paragraph(finding, &money)).collect();
    text += &format!(
        "{}{}. Nodes: {} agree, {} degraded, {} not verifiable.",
        counted(list.findings.len(), "finding"),
        synthetic_suffix(list.synthetic),
        count_nodes(list, NodeIntegrity::Agrees),
        count_nodes(list, NodeIntegrity::Degraded),
        count_nodes(list, NodeIntegrity::NotVerifiable),
    );
    if let Some(node) = list.nodes.iter().find(|node| node.state == NodeIntegrity::NotVerifiable) {
        text += &format!(" {}: {}", node.node, node.reason);
    }
    text + "\n"
}

fn count_nodes(list: &FindingList, state: NodeIntegrity) -> usize {
    list.nodes.iter().filter(|node| node.state == state).count()
}

fn paragraph(finding: &ListedFinding, money: &MoneyFormat) -> String {
    let severity = finding.severity.name().to_uppercase();
    let mut heading = format!("{severity:8}{}", finding.title);
    if let Some(control) = &finding.control {
        heading += &format!(" [{control}]");
    }
    if finding.state != FindingState::Open {
        heading += &format!(" [{}]", finding.state.name());
    }
    let summary = finding.summary.replace('\n', " ");
    let details = details(finding, money).join(" · ").replace('\n', " ");
    format!("{heading}  {}\n        {summary}\n        {details}\n\n", finding.id)
}

fn details(finding: &ListedFinding, money: &MoneyFormat) -> Vec<String> {
    let mut details = Vec::new();
    if let Some(node) = &finding.node {
        details.push(format!("node {node}"));
    }
    if let Some(cluster) = &finding.cluster {
        details.push(format!("cluster {cluster}"));
    }
    if finding.first_seen != finding.last_seen {
        details.push(format!("{} to {}", finding.first_seen, finding.last_seen));
    }
    if let Some(cost) = finding.cost {
        details.push(format!("{} at stake", money.estimate(cost)));
    }
    if let Some(hourly) = finding.cost_per_hour {
        details.push(format!("{} an hour", money.estimate(hourly)));
    }
    details
}

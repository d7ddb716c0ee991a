//! `slicebook plan`: finds the cheapest fleet and MIG layout, and prints or exports it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::{BoolishValueParser, PossibleValuesParser};
use clap::{Args, ValueEnum};
use slicebook_accounting::price::USD;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::Endpoint;
use slicebook_api::planner_session::PlanCandidate;
use slicebook_model::text::{counted, printable};
use slicebook_planner::{
    MigStrategy, PlanEdit, PlanReport, SCENARIO_BYTES_MAX, ScalingOption, Scenario, SearchEffort,
    SheetKind, Solution, solve, verdict_on_mig,
};

use super::files::parse_file;
use super::options::set_parameter;
use super::output::{print, print_note};
use super::source::SourceOptions;

/// The options of `slicebook plan`.
#[derive(Args)]
pub struct PlanCommand {
    #[command(flatten)]
    source: SourceOptions,
    /// A sheet of workloads (CSV). Alone it is planned from scratch; beside a cluster it gives
    /// measured needs
    #[arg(long, env = "SLICEBOOK_WORKLOADS", value_name = "CSV")]
    workloads: Option<PathBuf>,
    /// What each workload that has a rate serves on each profile
    #[arg(long, env = "SLICEBOOK_THROUGHPUT", value_name = "CSV")]
    throughput: Option<PathBuf>,
    /// The node types that are available, beside a cluster's own
    #[arg(long, env = "SLICEBOOK_OFFERS", value_name = "CSV")]
    offers: Option<PathBuf>,
    /// A scenario that was saved on the Plan page
    #[arg(long, env = "SLICEBOOK_SCENARIO", value_name = "FILE", conflicts_with = "files")]
    scenario: Option<PathBuf>,
    #[arg(
        long,
        env = "SLICEBOOK_STRATEGY",
        default_value = "mixed",
        value_parser = PossibleValuesParser::new(MigStrategy::NAMES),
        ignore_case = true
    )]
    strategy: String,
    /// For a history, size for the concurrent demand at this percentile of the time. 100 is the
    /// peak
    #[arg(long, env = "SLICEBOOK_PERCENTILE", default_value = "100")]
    percentile: String,
    /// Size workloads by their measured needs, in place of their allocations
    #[arg(long, env = "SLICEBOOK_MEASURED", value_parser = BoolishValueParser::new())]
    measured: bool,
    /// What is then added to each memory peak [default: 15]
    #[arg(long, env = "SLICEBOOK_HEADROOM", value_name = "PERCENT")]
    headroom: Option<String>,
    /// Which nodes to plan, such as "cluster = east"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// What a cluster's workloads may change
    #[arg(long, env = "SLICEBOOK_ALLOW", value_delimiter = ',', ignore_case = true)]
    allow: Vec<AllowedChange>,
    /// Also plan the nodes that share GPUs in software, which otherwise stay as they are
    #[arg(long, env = "SLICEBOOK_UNPIN", value_parser = BoolishValueParser::new())]
    unpin: bool,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: PlanFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum AllowedChange {
    GpuModel,
    CapacityType,
    Cluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PlanFormat {
    Table,
    Json,
    MigParted,
    /// Every file of the export, one after another
    Export,
}

impl PlanCommand {
    pub async fn run(self) -> Result<()> {
        let scenario = self.apply_options(self.base_scenario().await?)?;
        let strategy = self.strategy.parse().map_err(anyhow::Error::msg)?;
        let solution = solve(&scenario, strategy, SearchEffort::FULL)?;
        let planned = scenario.with_solution(&solution);
        print(&match self.format {
            PlanFormat::Table => printable(&describe_plan(&scenario, &planned, &solution)?),
            PlanFormat::Json => {
                serde_json::to_string(&PlanReport::new(&planned, &solution))? + "\n"
            }
            PlanFormat::MigParted => planned.mig_parted_config(),
            PlanFormat::Export => concatenated_export(&planned),
        })?;
        for remark in scenario.remarks.iter() {
            print_note(remark);
        }
        let (unplaced, _) = planned.unplaced_workloads(Some(solution.strategy));
        for entry in unplaced {
            let note = format!(
                "{}: {} cannot be placed, since {}.",
                entry.workload, entry.missing, entry.reason
            );
            print_note(&note);
        }
        Ok(())
    }

    /// A saved scenario, or else an empty one for a sheet of workloads, or else the fleet's.
    async fn base_scenario(&self) -> Result<Scenario> {
        if let Some(path) = &self.scenario {
            return parse_file(path, SCENARIO_BYTES_MAX, Scenario::from_file);
        }
        if self.workloads.is_some() && !self.source.is_given() {
            ensure!(
                self.offers.is_some(),
                "say which node types can be had, with --offers CSV \
                 (name,gpu_model,gpus,vcpus,memory_gib,node_hourly)"
            );
            let currency = self.source.input.currency().unwrap_or(USD.into());
            return Ok(Scenario { currency: currency.into(), ..Scenario::default() });
        }
        let mut address = self.source.address()?;
        address.measured = self.measured;
        set_parameter(&mut address, "headroom", &self.headroom)?;
        address.set("percentile", &self.percentile)?;
        set_parameter(&mut address, "filter", &self.filter)?;
        self.source.fetch_json(Endpoint::Scenario, address).await
    }

    fn apply_options(&self, mut scenario: Scenario) -> Result<Scenario> {
        let sheets = [
            (SheetKind::Offers, &self.offers),
            (SheetKind::Workloads, &self.workloads),
            (SheetKind::Throughput, &self.throughput),
        ];
        for (kind, path) in sheets {
            if let Some(path) = path {
                scenario =
                    parse_file(path, SHEET_BYTES_MAX, |bytes| scenario.with_sheet(kind, bytes))?;
            }
        }
        if self.unpin {
            scenario.plan.nodes.retain(|node| node.is_irreplaceable);
        }
        let mut moves = scenario.allowed_moves;
        moves.model |= self.allow.contains(&AllowedChange::GpuModel);
        moves.capacity_type |= self.allow.contains(&AllowedChange::CapacityType);
        moves.cluster |= self.allow.contains(&AllowedChange::Cluster);
        Ok(scenario.edited(PlanEdit::SetAllowedMoves(moves))?)
    }
}

fn concatenated_export(planned: &Scenario) -> String {
    let mut text = String::new();
    for file in planned.export().files {
        text += &format!("# ===== {} =====\n{}\n", file.name, file.text);
    }
    text
}

fn describe_plan(scenario: &Scenario, planned: &Scenario, solution: &Solution) -> Result<String> {
    let mut lines = describe_fleet(planned);
    let candidate = PlanCandidate::new(planned, solution);
    let cost = &candidate.cost;
    lines.push(String::new());
    lines.push(format!("{}, {} a month", candidate.fleet, cost.after));
    lines.push(candidate.proof);
    if !scenario.today.nodes.is_empty() {
        lines.push(format!(
            "Today: {} a month. Change: {}. Pods that restart: {}",
            cost.before, cost.change, candidate.restarts
        ));
    }
    let (_, unplaced_count) = candidate.misfits;
    if unplaced_count > 0 {
        let workloads = counted(unplaced_count, "workload");
        lines.push(format!("This leaves out some or all of {workloads}"));
    }
    if let Some(hours) = candidate.waited_pod_hours {
        lines.push(format!("In the recorded history, pods would have waited {hours} pod-hours"));
    }
    lines.extend(planned.comparison().remarks);
    for ScalingOption { title, cost, waits, .. } in planned.scaling_options()? {
        lines.push(format!(
            "{title}: {} a month, and {} pod-hours of waiting",
            cost.after, waits.pod_hours
        ));
    }
    if solution.strategy == MigStrategy::Mixed {
        let without_mig = solve(scenario, MigStrategy::None, SearchEffort::COST)?;
        lines.push(verdict_on_mig(scenario, &without_mig, solution));
    }
    Ok(lines.join("\n") + "\n")
}

/// A line for each node type in the plan, followed by one for each layout of its GPUs.
fn describe_fleet(planned: &Scenario) -> Vec<String> {
    let node_types = &planned.plan.types;
    let node_counts = planned.plan.node_counts(node_types.len());
    let mut lines = Vec::new();
    for (type_index, node_type) in node_types.iter().enumerate() {
        let node_count = node_counts[type_index] as usize;
        if node_count == 0 {
            continue;
        }
        let cluster = node_type.cluster.as_ref().map(|cluster| format!(" in {cluster}"));
        lines.push(format!(
            "{}{}: {} of {} × {}",
            node_type.name,
            cluster.unwrap_or_default(),
            counted(node_count, "node"),
            node_type.gpus,
            node_type.geometry.model.name
        ));
        for (layout, gpu_count) in count_layouts(planned, type_index) {
            lines.push(format!("{gpu_count:>7} × {layout}"));
        }
    }
    lines
}

/// How many GPUs of one node type have each layout.
fn count_layouts(planned: &Scenario, type_index: usize) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for node in planned.plan.nodes.iter().filter(|node| node.type_index == type_index) {
        for gpu in &node.gpus {
            let profiles: Vec<&str> = gpu.iter().map(|device| device.profile.as_str()).collect();
            let layout = match &node.sharing {
                Some(mode) => format!("as it is ({mode})"),
                None => profiles.join(" "),
            };
            *counts.entry(layout).or_default() += 1;
        }
    }
    counts
}

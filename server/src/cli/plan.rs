//! `slicebook plan`

use slicebook_render::Address;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use slicebook_accounting::price::USD;
use slicebook_accounting::sheet::SHEET_BYTES_MAX;
use slicebook_api::planner_session::PlanCandidate;
use slicebook_api::{Endpoint, RequestUrl};
use slicebook_model::text::counted;
use slicebook_planner::{
    self as plan, AllowedMoves, MigStrategy, PlanEdit, PlanReport, ScalingOption, Scenario,
    SearchEffort, SheetKind, Solution,
};

use super::input::read_up_to;
use super::printable;
use super::source::SourceOptions;

#[derive(Args)]
pub struct PlanCommand {
    #[command(flatten)]
    source: SourceOptions,
    /// A sheet of workloads (CSV). Alone it is planned afresh; beside a cluster it gives measured needs
    #[arg(long, env = "SLICEBOOK_WORKLOADS", value_name = "CSV")]
    workloads: Option<PathBuf>,
    /// What each workload that has a rate serves on each profile
    #[arg(long, env = "SLICEBOOK_THROUGHPUT", value_name = "CSV")]
    throughput: Option<PathBuf>,
    /// The node types that can be had, beside a cluster's own
    #[arg(long, env = "SLICEBOOK_OFFERS", value_name = "CSV")]
    offers: Option<PathBuf>,
    /// A scenario that was saved on the Plan page
    #[arg(long, env = "SLICEBOOK_SCENARIO", value_name = "FILE", conflicts_with = "files")]
    scenario: Option<PathBuf>,
    #[arg(long, env = "SLICEBOOK_STRATEGY", default_value = "mixed", value_parser = PossibleValuesParser::new(MigStrategy::NAMES), ignore_case = true)]
    strategy: String,
    /// Of a history, size for the concurrent demand at this percentile of the time. 100 is the peak
    #[arg(long, env = "SLICEBOOK_PERCENTILE", default_value = "100")]
    percentile: String,
    /// Give workloads the needs that were measured, in place of what they hold
    #[arg(long, env = "SLICEBOOK_MEASURED", value_parser = clap::builder::BoolishValueParser::new())]
    measured: bool,
    /// What is then added to each memory peak [default: 15]
    #[arg(long, env = "SLICEBOOK_HEADROOM", value_name = "PERCENT")]
    headroom: Option<String>,
    /// Which nodes to plan, such as "cluster = east"
    #[arg(long, env = "SLICEBOOK_FILTER", value_name = "EXPR")]
    filter: Vec<String>,
    /// What a cluster's workloads may change
    #[arg(long, env = "SLICEBOOK_ALLOW", value_delimiter = ',', ignore_case = true)]
    allow: Vec<Allowance>,
    /// Also plan the nodes that share cards in software, which otherwise stay as they are
    #[arg(long, env = "SLICEBOOK_UNPIN", value_parser = clap::builder::BoolishValueParser::new())]
    unpin: bool,
    #[arg(long, env = "SLICEBOOK_FORMAT", default_value = "table", ignore_case = true)]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Allowance {
    GpuModel,
    CapacityType,
    Cluster,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    Json,
    MigParted,
    /// Every file of the export, one after another
    Export,
}

impl PlanCommand {
    pub async fn run(self) -> Result<()> {
        let scenario = self.scenario().await?;
        let solved = plan::solve(
            &scenario,
            self.strategy.parse().map_err(anyhow::Error::msg)?,
            SearchEffort::FULL,
        )?;
        let planned = scenario.with_solution(&solved);
        super::print(&match self.format {
            Format::Table => printable(&table(&scenario, &planned, &solved)?),
            Format::Json => serde_json::to_string(&PlanReport::new(&planned, &solved))? + "\n",
            Format::MigParted => planned.mig_parted_config(),
            Format::Export => planned
                .export()
                .files
                .iter()
                .map(|file| format!("# ===== {} =====\n{}\n", file.name, file.text))
                .collect(),
        })?;
        let misfits = planned.unplaced_workloads(Some(solved.strategy)).0.into_iter();
        let misfits = misfits.map(|misfit| {
            format!(
                "{}: {} cannot be placed, since {}.",
                misfit.workload, misfit.missing, misfit.reason
            )
        });
        for note in scenario.remarks.iter().cloned().chain(misfits) {
            eprintln!("note: {}", printable(&note));
        }
        Ok(())
    }

    async fn scenario(&self) -> Result<Scenario> {
        let mut scenario = match &self.scenario {
            Some(path) => read_up_to(path, plan::SCENARIO_BYTES_MAX)
                .and_then(|bytes| Ok(Scenario::from_file(&bytes)?))
                .with_context(|| path.display().to_string())?,
            None if self.workloads.is_some() && !self.source.is_named() => {
                ensure!(
                    self.offers.is_some(),
                    "say which node types can be had, with --offers CSV (name,gpu_model,gpus,vcpus,memory_gib,node_hourly)"
                );
                Scenario {
                    currency: self.source.input.currency().unwrap_or(USD.into()).into(),
                    ..Scenario::default()
                }
            }
            None => super::source::read(
                &self
                    .source
                    .ask(&RequestUrl { endpoint: Endpoint::Scenario, address: self.query()? })
                    .await?,
            )?,
        };
        for (kind, path) in
            SheetKind::ALL.into_iter().zip([&self.offers, &self.workloads, &self.throughput])
        {
            let Some(path) = path else { continue };
            let added = read_up_to(path, SHEET_BYTES_MAX)
                .and_then(|bytes| Ok(scenario.with_sheet(kind, &bytes)?));
            scenario = added.with_context(|| path.display().to_string())?;
        }
        scenario.plan.nodes.retain(|node| !self.unpin || node.is_irreplaceable);
        let allows = |allowance| self.allow.contains(&allowance);
        let AllowedMoves { model, capacity_type, cluster } = scenario.allowed_moves;
        Ok(scenario.edited(PlanEdit::SetAllowedMoves(AllowedMoves {
            model: model || allows(Allowance::GpuModel),
            capacity_type: capacity_type || allows(Allowance::CapacityType),
            cluster: cluster || allows(Allowance::Cluster),
        }))?)
    }

    fn query(&self) -> Result<Address> {
        let mut query = Address { measured: self.measured, ..self.source.query()? };
        self.headroom.iter().try_for_each(|percent| query.set("headroom", percent))?;
        query.set("percentile", &self.percentile)?;
        self.filter.iter().try_for_each(|filter| query.set("filter", filter))?;
        Ok(query)
    }
}

fn table(scenario: &Scenario, planned: &Scenario, solved: &Solution) -> Result<String> {
    let mut layouts: BTreeMap<(usize, String), usize> = BTreeMap::new();
    for node in &planned.plan.nodes {
        for card in &node.gpus {
            let profiles =
                card.iter().map(|device| device.profile.as_str()).collect::<Vec<_>>().join(" ");
            *layouts
                .entry((
                    node.type_index,
                    node.sharing.as_ref().map_or(profiles, |mode| format!("as it is ({mode})")),
                ))
                .or_default() += 1;
        }
    }
    let nodes = planned.plan.node_counts(planned.plan.types.len());
    let mut text = String::new();
    for (place, kind) in
        planned.plan.types.iter().enumerate().filter(|&(place, _)| nodes[place] > 0)
    {
        let cluster =
            kind.cluster.as_ref().map(|cluster| format!(" in {cluster}")).unwrap_or_default();
        text += &format!(
            "{}{cluster}: {} of {} × {}\n",
            kind.name,
            counted(nodes[place] as usize, "node"),
            kind.gpus,
            kind.geometry.model.name
        );
        text.extend(
            layouts
                .iter()
                .filter(|((own, _), _)| *own == place)
                .map(|((_, layout), cards)| format!("{cards:>7} × {layout}\n")),
        );
    }
    let PlanCandidate {
        cost, fleet, proof, restarts, waited_pod_hours, misfits: (_, misfits), ..
    } = PlanCandidate::new(planned, solved);
    text += &format!("\n{fleet}, {} a month\n{proof}\n", cost.after);
    if !scenario.today.nodes.is_empty() {
        text += &format!(
            "Today: {} a month. Change: {}. Pods that restart: {restarts}\n",
            cost.before, cost.change
        );
    }
    text.extend(
        (misfits > 0)
            .then(|| format!("This leaves out some or all of {}\n", counted(misfits, "workload"))),
    );
    text.extend(waited_pod_hours.map(|hours| {
        format!("In the recorded history, pods would have waited {hours} pod-hours\n")
    }));
    text.extend(planned.comparison().remarks.into_iter().map(|remark| remark + "\n"));
    for ScalingOption { title, cost, waits, .. } in planned.scaling_options()? {
        text += &format!(
            "{title}: {} a month, and {} pod-hours of waiting\n",
            cost.after, waits.pod_hours
        );
    }
    if solved.strategy == MigStrategy::Mixed {
        let whole = plan::solve(scenario, MigStrategy::None, SearchEffort::COST)?;
        text += &(plan::verdict_on_mig(scenario, &whole, solved) + "\n");
    }
    Ok(text)
}

//! Makes a scenario from a cost model: the real fleet, its workloads at their concurrent demand,
//! and the history of its pods. This is the only part of the planner that reads the ledger.

mod constraints;
mod hardware;
mod history;
mod plannable_node;
mod todays_fleet;
mod workloads;

use std::sync::Arc;

use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::history::NodeChoice;
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Query, ReportError, ResolvedQuery};
use slicebook_analysis::efficiency::{self, EfficiencyOptions, MeasuredNeeds};
use slicebook_model::text::{Text, abbreviated_list, counted};
use slicebook_model::time::Span;

use crate::error::PlanError;
use crate::scenario::{PlanFleet, PlanWorkload, Scenario};
use crate::validate::HISTORY_SECONDS_MAX;
use constraints::ConstraintIndex;
use plannable_node::FleetNodes;
use todays_fleet::FleetBuilder;
use workloads::WorkloadCollector;

/// Which demand a scenario is made for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DemandOptions {
    /// The percent of the time for which it must suffice. Without it, the demand at the end.
    pub percentile: Option<u8>,
    /// Workloads need what they were measured to need, and not what they are allocated.
    pub measured: bool,
    /// The percent that is added to a measured memory peak.
    pub headroom: Option<u16>,
}

/// A scenario of the nodes that pass a query's filter. Its plan starts as a copy of today.
pub fn scenario_from_fleet(
    query: &ResolvedQuery,
    options: DemandOptions,
) -> Result<Scenario, PlanError> {
    let window = planning_window(query)?;
    let cost_model = &query.load_rows(&NodeChoice::WithGpus).map_err(plan_error)?;
    let query = &query.on(cost_model);
    let mut nodes = FleetNodes::find(query, window).map_err(plan_error)?;
    if nodes.by_home.is_empty() && nodes.left_out.is_empty() {
        return Err(PlanError("no GPU node passes the filter in this period.".into()));
    }
    let percentile = if cost_model.is_snapshot() { None } else { options.percentile };
    let mut remarks = vec![describe_demand(query, window, percentile)];

    // A workload's peak counts wherever it ran, also on nodes that are not planned.
    let unfiltered = Query { filter: only_gpus(), group_by: Vec::new(), ..query.query.clone() };
    let unfiltered =
        ResolvedQuery::new(cost_model, query.scope, &unfiltered, query.now).map_err(plan_error)?;
    let efficiency_options = EfficiencyOptions { headroom: options.headroom, ..Default::default() };
    let needs = if options.measured {
        efficiency::measured_needs(&unfiltered, efficiency_options).map_err(plan_error)?
    } else {
        MeasuredNeeds::default()
    };

    let constraints = ConstraintIndex::new(&nodes.plannable(), window);
    let mut collector = WorkloadCollector::new(&needs, &constraints);
    let mut builder = FleetBuilder::new(&constraints, window);
    for of_home in nodes.by_home.values_mut() {
        let demand_moments = collector.count_demand(of_home, window, percentile);
        builder.add_pools(of_home, &demand_moments);
    }
    let todays_replicas = builder.replicas_by_node(&mut collector);
    let mut history = None;
    if !cost_model.is_snapshot() {
        history = Some(history::record(&nodes.plannable(), window, &mut collector, &mut remarks));
    }

    let collected = collector.finish();
    if let Some(history) = &mut history {
        history::renumber_workloads(history, &collected.index_by_number);
    }
    let today = builder.finish(todays_replicas, &collected);
    if options.measured {
        remarks.push(describe_measurements(&collected.workloads, efficiency_options));
    }
    remarks.extend(describe_irreplaceable_nodes(&today));
    if !nodes.left_out.is_empty() {
        remarks.push(format!(
            "Left out, for another vendor than NVIDIA, an unknown GPU model \
             or a part of a GPU: {}.",
            list_nodes(&Vec::from_iter(nodes.left_out))
        ));
    }

    let mut scenario = Scenario {
        currency: cost_model.prices().currency().into(),
        remarks,
        synthetic: cost_model.provenance == Provenance::Demo,
        workloads: Arc::new(collected.workloads),
        today: Arc::new(today),
        history: history.map(Arc::new),
        ..Scenario::default()
    };
    scenario.apply_mig_overhead();
    scenario.update_todays_hours_off();
    scenario.plan = PlanFleet::clone(&scenario.today);
    scenario.validate().map_err(|cause| {
        PlanError(format!("{cause} Plan one cluster or pool at a time, with a filter."))
    })?;
    Ok(scenario)
}

fn plan_error(error: ReportError) -> PlanError {
    PlanError(error.to_string())
}

/// The part of the query's period for which there is data, up to the longest history.
fn planning_window(query: &ResolvedQuery) -> Result<Span, PlanError> {
    let observed = query.model.observed_span().and_then(|span| span.overlap(query.period.window));
    let Some(mut window) = observed else {
        return Err(PlanError("no GPU node is known in this period.".into()));
    };
    window.start = window.start.max(window.end - i64::from(HISTORY_SECONDS_MAX));
    Ok(window)
}

fn describe_demand(query: &ResolvedQuery, window: Span, percentile: Option<u8>) -> String {
    let period = &query.period;
    match percentile {
        None if query.model.is_snapshot() => "From a snapshot of the cluster.".into(),
        None => {
            let time = period.zone.format(window.end, "%-d %b %Y at %H:%M %Z");
            format!("From the fleet and its demand on {time}.")
        }
        Some(100) => {
            format!("Sized for the peak of concurrent demand in {}.", period.describe(window))
        }
        Some(percentile) => format!(
            "Sized for the demand that sufficed {percentile}% of the time in {}.",
            period.describe(window)
        ),
    }
}

fn describe_measurements(workloads: &[PlanWorkload], options: EfficiencyOptions) -> String {
    let running = workloads.iter().filter(|workload| workload.replicas > 0);
    format!(
        "The needs of {} of {} are measured, with {}% of headroom on memory: \
         candidates to benchmark before anything moves.",
        running.clone().filter(|workload| !workload.is_unmeasured).count(),
        counted(running.count(), "workload"),
        options.headroom()
    )
}

fn describe_irreplaceable_nodes(fleet: &PlanFleet) -> Option<String> {
    let names: Vec<&Text> =
        fleet.nodes.iter().filter(|node| node.is_irreplaceable).map(|node| &node.name).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!(
        "Pinned, since a pod is tied to it, or it is owned and is cordoned or short of CPU or RAM: \
         {}.",
        list_nodes(&names)
    ))
}

/// "2 nodes (a, b)".
fn list_nodes(names: &[&Text]) -> String {
    format!("{} ({})", counted(names.len(), "node"), abbreviated_list(names, names.len()))
}

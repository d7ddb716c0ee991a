//! The efficiency report: runs the scan, then ranks and cuts its lists.

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::Provenance;
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::scan::{BasisDetail, Scan};
use slicebook_accounting::report::{Dimension, ReportError, ResolvedQuery, Scope};
use slicebook_model::text::Text;
use slicebook_model::time::rfc3339;
use slicebook_model::units::CurrencyScale;

use super::cost_flow::{FlowStep, FlowStepKind, FlowStepName, IdleByReason, cost_flow};
use super::heatmap::{Heatmap, heatmap};
use super::inference::{self, Inference, InferenceAnalysis};
use super::notes::missing_metrics_note;
use super::options::EfficiencyOptions;
use super::saving::{Saving, advise};
use super::scan::EfficiencyScan;
use super::sums::{ActivitySums, EfficiencyRow};
use super::totals::EfficiencyTotals;

/// How many nodes and workloads are listed by their tensor gap, unless the request sets `rows`.
const DEFAULT_GAP_ROWS: usize = 10;
const ROWS_MAX: usize = 200_000;

/// How well the allocated GPUs were used in a period, and what could be saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Efficiency {
    pub currency: Text,
    /// The figures come from the demo, not from a real fleet.
    pub synthetic: bool,
    pub from: String,
    pub to: String,
    pub tz: Text,
    pub group_by: Vec<Dimension>,
    /// Everything that was allocated to pods.
    pub total: EfficiencyRow,
    /// The most expensive first.
    pub rows: Vec<EfficiencyRow>,
    pub heatmap: Heatmap,
    pub flow: Vec<FlowStep>,
    /// The largest first.
    pub savings: Vec<Saving>,
    /// The nodes whose gap between GPU utilization and tensor activity costs most.
    /// Each `group` is a cluster and a node.
    pub node_gaps: Vec<EfficiencyRow>,
    /// The same for workloads. Each `group` is a cluster, a namespace and a workload.
    pub workload_gaps: Vec<EfficiencyRow>,
    pub inference: Inference,
    /// Whether the request's `rows` cut any list short.
    pub has_more: bool,
    pub notes: Vec<String>,
}

impl Efficiency {
    /// Whether any device or inference server was sampled.
    pub fn is_measured(&self) -> bool {
        self.heatmap.has_devices() || !self.inference.servers.is_empty()
    }

    /// Whether a step's amount is known. An empty step after unmeasured time is not a real zero.
    pub fn is_known(&self, name: FlowStepName) -> bool {
        let index = name as usize;
        let follows_unknown = self.flow[..index]
            .iter()
            .any(|step| step.kind == FlowStepKind::Unknown && step.gpu_hours != 0.0);
        self.flow[index].gpu_hours > 0.0 || !follows_unknown
    }
}

/// Builds the report. The query must be restricted to the GPU cost category.
pub fn efficiency(
    resolved: &ResolvedQuery,
    options: EfficiencyOptions,
) -> Result<Efficiency, ReportError> {
    let cost_model = resolved.model;
    let query = resolved.query;
    let scale = cost_model.scale();
    let limit = options.rows.unwrap_or(usize::MAX);
    let heatmap_metric = options.gauge.unwrap_or_default();

    let scan = EfficiencyScan::new(resolved, heatmap_metric)?;
    let totals = scan.run();
    if totals.groups.len().min(limit) > ROWS_MAX {
        let cause = "there would be more than 200,000 rows. \
                     Group by fewer dimensions, add a filter, or ask for fewer.";
        return Err(ReportError::Parameter { name: "rows".into(), cause: cause.into() });
    }
    let mut total = ActivitySums::default();
    for sums in totals.groups.values() {
        total.merge(sums);
    }

    let costs =
        Scan { detail: BasisDetail::Problems, ..resolved.scan(&[Dimension::IdleReason]) }.run()?;
    let mut idle = IdleByReason::default();
    for group in &costs.groups {
        if let Some(reason) = group.idle_reason() {
            idle[reason as usize] += group.series.total();
        }
    }

    // A share of idle would tell a confined viewer how much others leave unused.
    let may_see_idle = *resolved.scope == Scope::Everything;
    let inference = inference::analyze(resolved, &scan, &totals, may_see_idle)?;
    let mut savings = savings(resolved, options, &totals, &inference);

    let group_count = if query.group_by.is_empty() { 0 } else { totals.groups.len() };
    let list_lengths =
        [group_count, savings.len(), inference.models.len(), inference.servers.len()];
    let has_more = list_lengths.into_iter().any(|length| length > limit);
    keep_first(&mut savings, limit, largest_saving_first);
    let rows = if group_count > 0 { group_rows(&scan, &totals, limit) } else { Vec::new() };

    let gap_limit = options.rows.unwrap_or(DEFAULT_GAP_ROWS);
    let nodes = totals
        .nodes
        .iter()
        .map(|(period, sums)| ([&*period.machine.cluster, &*period.machine.node], sums));
    let workloads = totals
        .workloads
        .iter()
        .map(|(key, workload)| (key.parts(cost_model.facts()), &workload.sums));

    let total_row = total.to_row(Vec::new(), scale);
    let heatmap = heatmap(&totals.devices, heatmap_metric, &scan.timeline);
    let mut notes = Vec::new();
    notes.extend(missing_metrics_note(&total_row, &heatmap));
    notes.extend(scan.resolution_note());
    notes.extend(resolved.notes(&costs.basis).into_iter().map(|note| note.message));

    let currency = cost_model.prices().currency();
    Ok(Efficiency {
        currency: currency.into(),
        synthetic: cost_model.provenance == Provenance::Demo,
        from: rfc3339(resolved.period.window.start),
        to: rfc3339(resolved.period.window.end),
        tz: resolved.period.zone.name().into(),
        group_by: query.group_by.clone(),
        total: total_row,
        rows,
        heatmap,
        flow: cost_flow(&total, &idle, &MoneyFormat::of(currency)),
        savings,
        node_gaps: widest_gaps(nodes, gap_limit, scale),
        workload_gaps: widest_gaps(workloads, gap_limit, scale),
        inference: Inference {
            models: inference.models.into_iter().take(limit).collect(),
            servers: inference.servers.into_values().take(limit).collect(),
        },
        has_more,
        notes,
    })
}

/// Sorts the items and keeps the first `limit`, without sorting those that are dropped.
fn keep_first<T>(items: &mut Vec<T>, limit: usize, order: impl Fn(&T, &T) -> Ordering) {
    if items.len() > limit {
        items.select_nth_unstable_by(limit, &order);
        items.truncate(limit);
    }
    items.sort_by(order);
}

/// The most expensive groups.
fn group_rows(
    scan: &EfficiencyScan,
    totals: &EfficiencyTotals,
    limit: usize,
) -> Vec<EfficiencyRow> {
    let names = |group: u128| scan.row_keys.values(group).map(|(name, _)| name);
    let mut groups: Vec<(&u128, &ActivitySums)> = totals.groups.iter().collect();
    keep_first(&mut groups, limit, |&(&a_group, a), &(&b_group, b)| {
        b.allocated
            .cost
            .cmp(&a.allocated.cost)
            .then(b.allocated.gpu_time.cmp(&a.allocated.gpu_time))
            .then_with(|| names(a_group).cmp(names(b_group)))
    });
    groups
        .into_iter()
        .map(|(&group, sums)| sums.to_row(names(group).map(Text::from).collect(), scan.scale))
        .collect()
}

fn savings(
    resolved: &ResolvedQuery,
    options: EfficiencyOptions,
    totals: &EfficiencyTotals,
    inference: &InferenceAnalysis,
) -> Vec<Saving> {
    let scale = resolved.model.scale();
    let mut savings = Vec::new();
    for (key, workload) in &totals.workloads {
        let advice = advise(workload, inference.served_by(key), options);
        if !advice.is_empty() {
            let group = key.parts(resolved.model.facts()).map(Text::from).into();
            savings.push(Saving::new(workload.sums.to_row(group, scale), advice));
        }
    }
    savings
}

fn largest_saving_first(a: &Saving, b: &Saving) -> Ordering {
    b.cost
        .unwrap_or(0.0)
        .total_cmp(&a.cost.unwrap_or(0.0))
        .then(b.gpu_hours.total_cmp(&a.gpu_hours))
        .then_with(|| a.workload.group.cmp(&b.workload.group))
}

/// The groups that spent most on kernels that used no tensor core.
fn widest_gaps<'a, const NAMES: usize>(
    groups: impl Iterator<Item = ([&'a str; NAMES], &'a ActivitySums)>,
    limit: usize,
    scale: CurrencyScale,
) -> Vec<EfficiencyRow> {
    let mut groups: Vec<_> =
        groups.filter(|(_, sums)| sums.tensor_gap().gpu_seconds > 0.0).collect();
    keep_first(&mut groups, limit, |(a_names, a), (b_names, b)| {
        b.tensor_gap()
            .cost
            .total_cmp(&a.tensor_gap().cost)
            .then(b.tensor_gap().gpu_seconds.total_cmp(&a.tensor_gap().gpu_seconds))
            .then_with(|| a_names.cmp(b_names))
    });
    groups
        .into_iter()
        .map(|(names, sums)| sums.to_row(names.map(Text::from).into(), scale))
        .collect()
}

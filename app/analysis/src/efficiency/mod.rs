//! Whether held GPUs did real work, in money. It explains charges, and never changes one.

mod assumptions;
mod cost_flow;
mod gpu_allocation;
mod heatmap;
mod inference;
mod inference_server;
mod latency;
mod options;
mod queue;
mod rightsizing;
mod saving;
mod scan;
mod setup_change;
mod sums;
mod timeline;
pub mod usage_csv;

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use assumptions::Assumptions;
pub use cost_flow::{FlowStep, FlowStepKind, FlowStepName};
pub use heatmap::{Heatmap, HeatmapBand};
pub use inference::{Inference, ModelTokenCost, NodeGroupTokenCost, ServingWorkload, TokenCost};
pub use latency::LatencyPercentile;
pub use options::{EfficiencyOptions, HeatmapMetric};
pub use queue::QueueVerdict;
pub use rightsizing::MeasuredNeed;
pub use saving::{Advice, Remedy, Saving};
pub use setup_change::{SetupChange, SetupPerformance};
pub use sums::{EfficiencyRow, Utilization};

use scan::{Pass, WorkloadKey};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::{Dimension, ReportError, ResolvedQuery, Scope};
use slicebook_model::cluster::Symbol;
use slicebook_model::text::{Text, as_spreadsheet_text, to_csv};
use slicebook_model::time::rfc3339;
use slicebook_model::units::{CostFigures, CurrencyScale};
use sums::Sums;

/// Of the nodes and the workloads with the widest gap.
const USUAL_GAPS: usize = 10;
const ROWS_MAX: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Efficiency {
    pub currency: Text,
    /// The figures are the demo's, and no real fleet's.
    pub synthetic: bool,
    pub from: String,
    pub to: String,
    pub tz: Text,
    pub group_by: Vec<Dimension>,
    /// All that pods held.
    pub total: EfficiencyRow,
    /// The dearest first.
    pub rows: Vec<EfficiencyRow>,
    pub heatmap: Heatmap,
    pub flow: Vec<FlowStep>,
    /// The largest first.
    pub savings: Vec<Saving>,
    /// Those whose gap between kernel and tensor activity costs most. A node's group is its cluster and name.
    pub node_gaps: Vec<EfficiencyRow>,
    pub workload_gaps: Vec<EfficiencyRow>,
    pub inference: Inference,
    /// Whether `rows` cut a list short.
    pub has_more: bool,
    pub notes: Vec<String>,
}

fn descending(a: (f64, f64), b: (f64, f64)) -> Ordering {
    b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1))
}

/// Keeps the first so many in an order, and tells whether there were more.
fn keep_first<T>(all: &mut Vec<T>, most: usize, order: impl Fn(&T, &T) -> Ordering) -> bool {
    let has_more = all.len() > most;
    if has_more {
        all.select_nth_unstable_by(most, &order);
        all.truncate(most);
    }
    all.sort_by(order);
    has_more
}

fn title<'a>(cost_model: &'a CostModel, key: &WorkloadKey<'a>) -> [&'a str; 3] {
    [key.0, cost_model.facts().text(key.1), cost_model.facts().text(key.2)]
}

fn widest_gaps<'a>(
    all: impl Iterator<Item = (Vec<&'a str>, &'a Sums)>,
    most: usize,
    scale: CurrencyScale,
) -> Vec<EfficiencyRow> {
    let mut all: Vec<_> = all.collect();
    keep_first(&mut all, most, |a, b| {
        descending(a.1.gap_size(), b.1.gap_size()).then_with(|| a.0.cmp(&b.0))
    });
    all.into_iter()
        .map(|(group, sums)| sums.row(group.into_iter().map(Text::from).collect(), scale))
        .collect()
}

/// The inquiry must be of GPUs alone.
pub fn efficiency(
    resolved_query: &ResolvedQuery,
    options: EfficiencyOptions,
) -> Result<Efficiency, ReportError> {
    let cost_model = resolved_query.model;
    let query = resolved_query.query;
    let window = resolved_query.period.window;
    let pass = Pass::new(resolved_query, options.gauge.unwrap_or_default())?;
    let gathered = pass.run();
    let most = options.rows.unwrap_or(usize::MAX);
    if gathered.groups.len().min(most) > ROWS_MAX {
        let cause = "there would be more than 200,000 rows. Group by fewer dimensions, add a filter, or ask for fewer.";
        return Err(ReportError::Parameter { name: "rows".into(), cause: cause.into() });
    }
    let mut total = Sums::default();
    for sums in gathered.groups.values() {
        total.join(sums);
    }
    let bill = resolved_query.scan(&[Dimension::IdleReason]).run()?;
    let mut idle = [CostFigures::default(); 4];
    for (reason, group) in
        bill.groups.iter().filter_map(|group| Some((group.idle_reason()?, group)))
    {
        idle[reason as usize] += group.series.total();
    }
    let by_cost = idle.iter().chain([&total.held]).any(|part| part.cost > 0);

    let names = |key: u128| pass.marks.values(key).map(|(value, _)| value);
    let mut groups: Vec<_> =
        gathered.groups.iter().filter(|_| !query.group_by.is_empty()).collect();
    let size = |sums: &Sums| std::cmp::Reverse((sums.held.cost, sums.held.gpu_time));
    let mut has_more = keep_first(&mut groups, most, |a, b| {
        size(a.1).cmp(&size(b.1)).then_with(|| names(*a.0).cmp(names(*b.0)))
    });

    // A share of idle tells how much others leave unused.
    let mut economics = inference::economics(
        resolved_query,
        &pass,
        &gathered,
        *resolved_query.scope == Scope::Everything,
    )?;
    let scale = cost_model.scale();
    let savings = gathered.workloads.iter().filter_map(|(key, own)| {
        saving::saving(
            || title(cost_model, key).map(Text::from).into(),
            own,
            economics.of(key),
            options,
            scale,
        )
    });
    let mut savings: Vec<Saving> = savings.collect();
    let saved = |saving: &Saving| (saving.cost.unwrap_or(0.0), saving.gpu_hours);
    has_more |= keep_first(&mut savings, most, |a, b| {
        descending(saved(a), saved(b)).then_with(|| a.workload.group.cmp(&b.workload.group))
    });
    has_more |= economics.models.len().max(economics.servers.len()) > most;
    economics.models.truncate(most);

    let gaps = options.rows.unwrap_or(USUAL_GAPS);
    let has_gap = |sums: &Sums| sums.gap_size().1 > 0.0;
    let nodes = gathered.nodes.iter().filter(|(_, sums)| has_gap(sums));
    let workloads = gathered.workloads.iter().filter(|(_, own)| has_gap(&own.sums));
    let total_row = total.row(Vec::new(), scale);
    let heatmap =
        heatmap::heatmap(&gathered.lanes, options.gauge.unwrap_or_default(), &pass.timeline);
    let of_bill = resolved_query.notes(&bill.node_periods).into_iter().map(|note| note.message);
    Ok(Efficiency {
        currency: cost_model.prices().currency().into(),
        synthetic: cost_model.provenance == Provenance::Demo,
        from: rfc3339(window.start),
        to: rfc3339(window.end),
        tz: resolved_query.period.zone.name().into(),
        group_by: query.group_by.clone(),
        rows: groups
            .into_iter()
            .map(|(&key, sums)| sums.row(names(key).map(Text::from).collect(), scale))
            .collect(),
        flow: cost_flow::flow(
            &total,
            idle,
            &MoneyFormat::of(cost_model.prices().currency()),
            by_cost,
        ),
        savings,
        node_gaps: widest_gaps(
            nodes.map(|(node_period, sums)| {
                (vec![&*node_period.machine.cluster, &node_period.machine.node], sums)
            }),
            gaps,
            scale,
        ),
        workload_gaps: widest_gaps(
            workloads.map(|(key, own)| (title(cost_model, key).into(), &own.sums)),
            gaps,
            scale,
        ),
        inference: Inference {
            models: economics.models,
            servers: economics.servers.into_values().take(most).collect(),
        },
        has_more,
        notes: lack(&total_row, &heatmap)
            .into_iter()
            .chain(pass.rounding())
            .chain(of_bill)
            .collect(),
        total: total_row,
        heatmap,
    })
}

/// What most stands in the way of knowing more, with its remedy.
fn lack(total: &EfficiencyRow, heatmap: &Heatmap) -> Option<String> {
    let missing = |measure: Utilization| format!("{:.0}%", (1.0 - measure.coverage) * 100.0);
    let memory = total.memory.coverage;
    let kernel = total.kernel.coverage;
    Some(match () {
        () if total.gpu_hours == 0.0 => return None,
        () if memory.max(kernel) == 0.0 && heatmap.bands.len() + heatmap.unknown_devices > 0 => {
            "Devices were sampled, but it is not known which pods held them. Give the node collector the kubelet's socket, or turn on dcgm-exporter's pod labels.".into()
        }
        () if memory.max(kernel) == 0.0 => {
            "Nothing was measured in this period, so all that was held is unknown, which is not waste. Run the node collector, backfill from Prometheus, or import usage as CSV.".into()
        }
        () if memory - kernel > (1.0 - memory).max(0.01) => format!(
            "Activity is unknown for {} of the held GPU-hours, which are not counted as waste. Under MIG, cards before Hopper tell it only through dcgm-exporter.",
            missing(total.kernel)
        ),
        () if kernel < 0.99 => format!(
            "Nothing was measured for {} of the held GPU-hours, which are not counted as waste. Choose later dates, or see which nodes lack a collector.",
            missing(total.kernel)
        ),
        () if kernel - total.tensor.coverage.min(total.bandwidth.coverage) > 0.01 => {
            "Some GPUs tell only that a kernel ran. On cards before Hopper, tensor and bandwidth activity need dcgm-exporter's profiling fields.".into()
        }
        () => return None,
    })
}

/// Its cluster, namespace and workload, and then its GPU model and MIG profile.
type MeasuredNeedKey<'a> = (&'a Text, Symbol, Symbol, &'static str, Option<&'static str>);
pub type MeasuredNeeds<'a> = foldhash::HashMap<MeasuredNeedKey<'a>, Result<MeasuredNeed, String>>;

/// What each workload needs on each kind of device that it has had to itself, or why that is not known.
pub fn measured_needs<'a>(
    resolved_query: &'a ResolvedQuery,
    options: EfficiencyOptions,
) -> Result<MeasuredNeeds<'a>, ReportError> {
    let pass = Pass::new(resolved_query, options.gauge.unwrap_or_default())?;
    let gathered = pass.run();
    let economics = inference::economics(resolved_query, &pass, &gathered, false)?;
    let mut needs = MeasuredNeeds::default();
    for (key, workload) in &gathered.workloads {
        for (&holding, evidence) in &workload.evidence {
            let need = evidence.need(holding, economics.of(key), options.headroom());
            let profile = holding
                .profile
                .map(|name| holding.model.profile(name).map_or("", |profile| profile.name));
            needs.insert((key.0, key.1, key.2, holding.model.name, profile), need);
        }
    }
    Ok(needs)
}

impl Efficiency {
    pub fn is_measured(&self) -> bool {
        self.heatmap.bands.len() + self.heatmap.unknown_devices + self.inference.servers.len() > 0
    }

    /// A stage of nothing after something unknown is no zero.
    pub fn is_known(&self, step: FlowStepName) -> bool {
        let (before, rest) = self.flow.split_at(step as usize);
        rest[0].gpu_hours > 0.0
            || before.iter().all(|step| step.kind != FlowStepKind::Unknown || step.gpu_hours == 0.0)
    }

    /// Its rows, or without a grouping its total. What is unknown is empty.
    pub fn to_csv(&self) -> String {
        let gauges = ["memory", "kernel", "sm", "tensor", "bandwidth", "gap"];
        let header = (self.group_by.iter().map(Dimension::to_string))
            .chain(["gpu_hours", "cost", "memory_idle_cost", "gap_cost"].map(String::from))
            .chain(gauges.iter().flat_map(|name| [name.to_string(), format!("{name}_coverage")]))
            .chain(["currency".into()]);
        let line = |row: &EfficiencyRow| {
            let measures =
                [row.memory, row.kernel, row.sm, row.tensor, row.bandwidth, row.gap].into_iter();
            let figures =
                [Some(row.gpu_hours), row.cost, row.memory_idle_cost, row.gap_cost].into_iter();
            let figures =
                figures.chain(measures.flat_map(|measure| [measure.value, Some(measure.coverage)]));
            (row.group.iter().map(|name| as_spreadsheet_text(name).into_owned()))
                .chain(
                    figures
                        .map(|figure| figure.map(|figure| figure.to_string()).unwrap_or_default()),
                )
                .chain([self.currency.to_string()])
                .collect::<Vec<_>>()
        };
        let rows =
            if self.group_by.is_empty() { std::slice::from_ref(&self.total) } else { &self.rows };
        to_csv([header.collect()].into_iter().chain(rows.iter().map(line)))
    }
}

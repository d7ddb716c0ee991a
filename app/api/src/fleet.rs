//! The Fleet page: every node at one moment, with its GPUs, their pods, and what is idle.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::dashboard::SortKey;
use slicebook_accounting::display::{
    DisplayCost, MoneyFormat, Paint, Palette, fraction, idle_reason_text, percents,
};
use slicebook_accounting::history::{LedgerSpans, NodeChoice};
use slicebook_accounting::ledger::{LedgerRow, NodeAvailability, NodePeriod};
use slicebook_accounting::note::notes_for;
use slicebook_accounting::price::{CapacityType, CostCurve, PriceStep};
use slicebook_accounting::report::{
    Dimension, IDLE, NONE, OTHER, ReportError, ResolvedQuery, owner_dimension, shown_owners,
};
use slicebook_model::text::{Text, alphanumeric_lowercase, counted, search_term};
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share};

use crate::gpu_layout::{self, FleetPod, GpuLayout};
use crate::request::FleetRequest;
use crate::row_limit::{next_row_limit, row_limit};

const DEFAULT_NODES: usize = 60;

/// The nodes at one moment, and the totals of all that match the search.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetView {
    /// The moment that is shown.
    pub at: String,
    /// How many nodes match, shown or not.
    pub matching: usize,
    pub gpus: String,
    /// The allocated GPUs.
    pub held: String,
    pub idle: String,
    pub idle_percent: String,
    pub idle_hourly: String,
    /// The idle GPUs that `idle_hourly` leaves out.
    pub idle_unpriced: Option<String>,
    /// The notes on devices that are not counted at that moment.
    pub left_out: Vec<String>,
    /// What pods are coloured by.
    pub owner: Dimension,
    pub legend: Vec<(Text, Paint)>,
    pub nodes: Vec<FleetNode>,
    /// The `rows` that would show more nodes, if there are more to show.
    pub more: Option<usize>,
}

/// One node at that moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetNode {
    pub cluster: Text,
    pub pool: Option<Text>,
    pub name: Text,
    /// Such as "8 × H100-80GB-SXM".
    pub hardware: String,
    /// Where the number of GPUs comes from.
    pub cards_source: String,
    pub instance_type: Option<Text>,
    /// How its GPUs are shared.
    pub mode: String,
    /// Spot, cordoned and the like.
    pub remarks: Vec<String>,
    /// Why some of its GPUs cannot be allocated.
    pub unavailable: Option<String>,
    pub idle: String,
    pub idle_fraction: f64,
    pub idle_hourly: String,
    /// Its physical GPUs.
    pub cards: Vec<GpuLayout>,
    /// The pods that are allocated its GPUs.
    pub tenants: Vec<FleetPod>,
}

impl FleetNode {
    /// Whether its idle GPUs have no price.
    pub fn is_unpriced(&self) -> bool {
        DisplayCost::from_text(&self.idle_hourly) == DisplayCost::Unpriced
    }
}

/// A [`FleetNode`] before it is worded.
struct NodeAtMoment<'a> {
    node_period: &'a NodePeriod,
    price: &'a PriceStep,
    /// The rows that are allocated GPUs, each with its share, the largest first.
    rows: Vec<(&'a LedgerRow, Share)>,
    /// By [`IdleReason`].
    idle: [Share; 4],
    at: Timestamp,
}

impl<'a> NodeAtMoment<'a> {
    /// At the end of the query's period or, if that is earlier, of the cluster's data.
    /// `None` if the node period does not reach that moment.
    fn new(
        resolved: &ResolvedQuery<'a>,
        node_period: &'a NodePeriod,
        curve: &'a CostCurve,
    ) -> Option<Self> {
        let cost_model = resolved.model;
        let observed_until = cost_model.observed_until(&node_period.machine.cluster)?;
        let at = observed_until.min(resolved.period.window.end);
        let moment = node_period.span.overlap(Span::new(at - 1, at))?;
        let mut rows = Vec::new();
        for (row, _) in node_period.rows_in(moment) {
            let share = cost_model.allocation(row).charged[CostCategory::Gpu as usize];
            if share > Share::ZERO {
                rows.push((row, share));
            }
        }
        rows.sort_by_key(|&(row, share)| (Reverse(share), row.pod_version));

        let mut idle = [Share::ZERO; 4];
        for run in &node_period.idle_runs {
            if run.category == CostCategory::Gpu && run.span.contains(moment.start) {
                idle[run.reason as usize] = run.share;
            }
        }
        let accounted = rows.iter().map(|&(_, share)| share).chain(idle).sum();
        idle[IdleReason::Free as usize] = node_period.supply.gpus - accounted;
        Some(NodeAtMoment { node_period, price: curve.step_at(moment.start), rows, idle, at })
    }

    fn idle_share(&self) -> Share {
        self.idle.into_iter().sum()
    }

    fn has_idle(&self, reason: IdleReason) -> bool {
        self.idle[reason as usize] > Share::ROUNDING_SLACK
    }

    /// What its idle GPUs come to in an hour.
    fn idle_hour(&self) -> CostFigures {
        CostFigures::at(self.price.rate(CostCategory::Gpu), self.idle_share(), HOUR)
    }

    /// Whether its cluster was last observed well before the moment that the page shows.
    fn is_stale(&self, shown_at: Timestamp) -> bool {
        self.at + HOUR <= shown_at
    }

    fn remarks(&self) -> Vec<&'static str> {
        let mut remarks = Vec::new();
        if self.node_period.machine.capacity_type == CapacityType::Spot {
            remarks.push("spot");
        }
        match self.node_period.availability {
            NodeAvailability::Ready if self.has_idle(IdleReason::Unavailable) => {
                remarks.push("unhealthy");
            }
            NodeAvailability::Ready => {}
            NodeAvailability::Cordoned => remarks.push("cordoned"),
            NodeAvailability::NotReady => remarks.push("not ready"),
            NodeAvailability::Unobserved => remarks.push("unobserved"),
        }
        remarks
    }

    fn why_unavailable(&self) -> Option<String> {
        if !self.has_idle(IdleReason::Unavailable) {
            return None;
        }
        let why = match self.node_period.availability {
            NodeAvailability::Cordoned => "the node is cordoned",
            NodeAvailability::NotReady => "the node is not ready",
            NodeAvailability::Ready | NodeAvailability::Unobserved => {
                "its device plugin does not offer that much as allocatable"
            }
        };
        Some(format!("{} unavailable: {why}.", self.idle[IdleReason::Unavailable as usize]))
    }

    /// Whether any name of the node or its pods contains `search`, which is in lower case.
    fn has_name_containing(&self, search: &str, cost_model: &CostModel) -> bool {
        let machine = &self.node_period.machine;
        let sharing = self.node_period.supply.sharing.to_string();
        let of_node = [
            Some(machine.node.as_str()),
            Some(&machine.cluster),
            machine.pool.as_deref(),
            machine.instance_type.as_deref(),
            machine.vendor.as_deref(),
            machine.model_name(),
            Some(&sharing),
        ];
        let facts = cost_model.facts();
        let of_pods = self.rows.iter().flat_map(|&(row, _)| {
            let pod = cost_model.pod(row.pod_version);
            let (owner, _) = owner_of(cost_model, row);
            [owner, facts.text(pod.namespace), facts.text(pod.name)]
        });
        of_node.into_iter().flatten().chain(of_pods).any(|it| it.to_lowercase().contains(search))
    }

    /// Whether any word for its state, shown or not, begins with `search`.
    fn has_state_beginning(&self, search: &str) -> bool {
        let mut states = self.remarks();
        states.push(self.node_period.machine.capacity_type.name());
        if self.price.quote.is_err() {
            states.push(DisplayCost::Unpriced.text());
        }
        for reason in IdleReason::ALL {
            if self.has_idle(reason) {
                let (title, _) = idle_reason_text(reason);
                states.extend([reason.name(), title]);
            }
        }
        let prefix = alphanumeric_lowercase(search);
        !prefix.is_empty()
            && states.into_iter().any(|state| alphanumeric_lowercase(state).starts_with(&prefix))
    }

    fn describe(
        &self,
        cost_model: &CostModel,
        palette: &Palette,
        money: &MoneyFormat,
    ) -> FleetNode {
        let NodePeriod { machine, supply, .. } = self.node_period;
        let pods: Vec<(Share, FleetPod)> = self
            .rows
            .iter()
            .map(|&(row, share)| (share, fleet_pod(cost_model, row, share, palette)))
            .collect();
        let idle = money.amount(money.round(self.idle_hour()), false);
        FleetNode {
            cluster: machine.cluster.clone(),
            pool: machine.pool.clone(),
            name: machine.node.clone(),
            hardware: self.node_period.hardware_label(),
            cards_source: self.node_period.gpu_count_source.into(),
            instance_type: machine.instance_type.clone(),
            mode: supply.sharing.to_string(),
            remarks: self.remarks().into_iter().map(String::from).collect(),
            unavailable: self.why_unavailable(),
            idle: gpu_count(&idle.gpu_hours),
            idle_fraction: fraction(self.idle_share().0.into(), supply.gpus.0.into()),
            idle_hourly: idle.cost,
            cards: gpu_layout::lay_out(supply, &pods, self.idle),
            tenants: pods.into_iter().map(|(_, pod)| pod).collect(),
        }
    }
}

pub fn fleet(
    resolved: &ResolvedQuery,
    request: &FleetRequest,
    now: Timestamp,
) -> Result<FleetView, ReportError> {
    let loaded = resolved.model.with_ledger(&NodeChoice::WithGpus, |cluster| {
        let end =
            resolved.model.observed_until(cluster).unwrap_or(0).min(resolved.period.window.end);
        LedgerSpans::of_rows(Span::new(end - 1, end))
    })?;
    Ok(fleet_view(&resolved.on(&loaded), request, now))
}

fn fleet_view(resolved: &ResolvedQuery, request: &FleetRequest, now: Timestamp) -> FleetView {
    let cost_model = resolved.model;
    let period = &resolved.period;
    let mut matching: Vec<NodeAtMoment> = cost_model
        .gpu_node_periods_in(Span::ALWAYS)
        .filter_map(|(_, node_period, curve)| NodeAtMoment::new(resolved, node_period, curve))
        .collect();
    // Colours are chosen before the search, so that it does not change them.
    let owner = owner_dimension(cost_model);
    let palette =
        Palette::new(cost_model, &owner, ranked_owners(cost_model, &matching).into_iter());

    let search = search_term(request.search.as_deref());
    matching.retain(|node| {
        node.has_name_containing(&search, cost_model) || node.has_state_beginning(&search)
    });
    if request.sort.is_some_and(|sort| sort.key == SortKey::Cost) {
        matching.sort_by_key(|node| Reverse((node.idle_hour().cost, node.idle_share())));
    } else {
        matching.sort_by_key(|node| {
            (&node.node_period.machine.cluster, &node.node_period.machine.pool)
        });
    }

    let money = MoneyFormat::of(cost_model.prices().currency());
    let limit = row_limit(request.rows, DEFAULT_NODES);
    let shown_at = cost_model.observed_span().map_or(now, |span| span.end.min(period.window.end));
    let mut nodes = Vec::new();
    for node in matching.iter().take(limit) {
        let mut described = node.describe(cost_model, &palette, &money);
        if node.is_stale(shown_at) {
            described.remarks.push(period.zone.format(node.at, "as of %-d %b %Y, %H:%M"));
        }
        nodes.push(described);
    }

    // Only idle is priced here, so its cost stands for that of the total.
    let idle: CostFigures = matching.iter().map(NodeAtMoment::idle_hour).sum();
    let gpu_time: u128 =
        matching.iter().map(|node| CostFigures::time(node.node_period.supply.gpus, HOUR)).sum();
    let allocated = CostFigures { gpu_time: gpu_time - idle.gpu_time, ..CostFigures::default() };
    let total = money.round(CostFigures { gpu_time, ..idle });
    let [allocated_amount, idle_amount] =
        money.split_in_two(total, [allocated, idle]).map(|part| money.amount(part, false));
    FleetView {
        at: describe_moment(resolved, shown_at, &matching),
        matching: matching.len(),
        gpus: gpu_count(&money.amount(total, false).gpu_hours),
        held: gpu_count(&allocated_amount.gpu_hours),
        idle: gpu_count(&idle_amount.gpu_hours),
        idle_percent: percents(&[allocated.gpu_time, idle.gpu_time]).remove(1),
        idle_hourly: idle_amount.cost,
        idle_unpriced: idle_amount.unpriced_gpu_hours.as_deref().map(gpu_count),
        left_out: uncounted_device_notes(cost_model, shown_at),
        legend: legend(&nodes),
        owner,
        nodes,
        more: next_row_limit(limit, matching.len()),
    }
}

/// The GPU-hours of one hour are a number of GPUs.
fn gpu_count(gpu_hours: &str) -> String {
    gpu_hours.trim_end_matches(".00").into()
}

/// The owner's name and code.
fn owner_of<'a>(cost_model: &'a CostModel, row: &LedgerRow) -> (&'a str, usize) {
    shown_owners(cost_model).owner_of(row.pod_version).unwrap_or((NONE, 0))
}

/// The owners with their codes, the one with the most GPUs first.
fn ranked_owners<'a>(cost_model: &'a CostModel, nodes: &[NodeAtMoment]) -> Vec<(&'a str, usize)> {
    let mut shares: HashMap<(&str, usize), u128> = HashMap::default();
    for &(row, share) in nodes.iter().flat_map(|node| &node.rows) {
        *shares.entry(owner_of(cost_model, row)).or_default() += u128::from(share.0);
    }
    let mut ranked = Vec::from_iter(shares);
    ranked.sort_unstable_by_key(|&(owner, share)| (Reverse(share), owner));
    ranked.into_iter().map(|(owner, _)| owner).collect()
}

fn fleet_pod(cost_model: &CostModel, row: &LedgerRow, share: Share, palette: &Palette) -> FleetPod {
    let pod = cost_model.pod(row.pod_version);
    let (owner, _) = owner_of(cost_model, row);
    let grant = cost_model.grant(cost_model.allocation(row));
    FleetPod {
        namespace: cost_model.facts().text(pod.namespace).into(),
        pod: cost_model.facts().text(pod.name).into(),
        owner: owner.into(),
        paint: palette.of(owner),
        share: share.to_string(),
        profile: grant.and_then(|grant| grant.profile.clone()),
    }
}

fn describe_moment(
    resolved: &ResolvedQuery,
    shown_at: Timestamp,
    nodes: &[NodeAtMoment],
) -> String {
    if resolved.model.is_snapshot() {
        return "As the snapshot shows it".into();
    }
    let zone = &resolved.period.zone;
    let mut text = format!("At {} {}", zone.format(shown_at, "%-d %b %Y, %H:%M"), zone.name());
    let stale = nodes.iter().filter(|node| node.is_stale(shown_at)).count();
    if stale > 0 {
        text += &format!(", with {} as last seen before that", counted(stale, "node"));
    }
    text
}

fn uncounted_device_notes(cost_model: &CostModel, shown_at: Timestamp) -> Vec<String> {
    // Without any GPU node there is no moment, and these notes say why.
    let has_no_gpus = !cost_model.has_gpus();
    let problems = cost_model
        .cluster_flags()
        .iter()
        .filter(|occurrence| occurrence.problem.leaves_out_devices())
        .filter(|occurrence| has_no_gpus || occurrence.span.contains(shown_at - 1))
        .map(|occurrence| (&occurrence.problem, &occurrence.subject));
    notes_for(problems).into_iter().map(|note| note.message).collect()
}

/// Each paint that these nodes have, with the owner that it stands for.
fn legend(nodes: &[FleetNode]) -> Vec<(Text, Paint)> {
    let mut legend = BTreeMap::new();
    for node in nodes {
        let devices = node.cards.iter().flat_map(|gpu| &gpu.devices);
        for segment in devices.flat_map(|device| &device.parts) {
            let value = match segment.tenant {
                _ if segment.paint == Paint::Other => OTHER,
                Some(index) => &node.tenants[index].owner,
                None => IDLE,
            };
            legend.insert(segment.paint, value);
        }
    }
    legend.into_iter().map(|(paint, value)| (value.into(), paint)).collect()
}

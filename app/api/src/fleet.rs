//! Every node at one moment: its cards, who holds them, and what is idle.

use slicebook_accounting::dashboard::SortKey;
use slicebook_accounting::report::owner_dimension;
use slicebook_accounting::report::shown_owners;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::gpu_layout::{self, FleetPod, GpuLayout};
pub use slicebook_accounting::display::{
    DisplayCost, MoneyFormat, Paint, Palette, fraction, percents,
};
use slicebook_accounting::ledger::{LedgerRow, NodeAvailability, NodePeriod};
use slicebook_accounting::note::{self, ProblemOccurrence};
use slicebook_accounting::price::{CapacityType, CostCurve, PriceStep};
use slicebook_accounting::report::scan::OTHER;
use slicebook_accounting::report::{Dimension, IDLE, NONE, ReportError, ResolvedQuery};
use slicebook_model::text::{Text, alphanumeric_lowercase, counted};
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CostFigures, IdleReason, Share};

const NODES_USUAL: usize = 60;
const NODES_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetView {
    /// The moment that is shown.
    pub at: String,
    /// Of all the nodes that match, shown or not.
    pub matching: usize,
    pub gpus: String,
    pub held: String,
    pub idle: String,
    pub idle_percent: String,
    pub idle_hourly: String,
    /// The idle GPUs that `idle_hourly` leaves out.
    pub idle_unpriced: Option<String>,
    /// The notes on devices that are not counted at that moment.
    pub left_out: Vec<String>,
    /// What holders are coloured by, and each paint's value.
    pub owner: Dimension,
    pub legend: Vec<(Text, Paint)>,
    pub nodes: Vec<FleetNode>,
    /// The `rows` that would show more nodes, if there are more to show.
    pub more: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FleetNode {
    pub cluster: Text,
    pub pool: Option<Text>,
    pub name: Text,
    /// "8 × H100-80GB-SXM", and what told that number.
    pub hardware: String,
    pub cards_source: String,
    pub instance_type: Option<Text>,
    pub mode: String,
    /// Spot, cordoned and the like.
    pub remarks: Vec<String>,
    /// Why some of its GPUs cannot be given out.
    pub unavailable: Option<String>,
    pub idle: String,
    pub idle_fraction: f64,
    pub idle_hourly: String,
    pub cards: Vec<GpuLayout>,
    pub tenants: Vec<FleetPod>,
}

impl FleetNode {
    /// Whether its idle GPUs have no price.
    pub fn is_unpriced(&self) -> bool {
        DisplayCost::from_text(&self.idle_hourly) == DisplayCost::Unpriced
    }
}

struct NodeAtMoment<'a> {
    node_period: &'a NodePeriod,
    step: &'a PriceStep,
    rows: Vec<(&'a LedgerRow, Share)>,
    idle: [Share; 4],
    at: Timestamp,
}

impl NodeAtMoment<'_> {
    fn idle_share(&self) -> Share {
        self.idle.into_iter().sum()
    }

    fn has_unavailable(&self) -> bool {
        self.idle[IdleReason::Unavailable as usize] > Share::ROUNDING_SLACK
    }

    fn remarks(&self) -> impl Iterator<Item = &'static str> {
        let state = match self.node_period.availability {
            NodeAvailability::Ready => self.has_unavailable().then_some("unhealthy"),
            NodeAvailability::Cordoned => Some("cordoned"),
            NodeAvailability::NotReady => Some("not ready"),
            NodeAvailability::Unobserved => Some("unobserved"),
        };
        (self.node_period.machine.capacity_type == CapacityType::Spot)
            .then_some("spot")
            .into_iter()
            .chain(state)
    }

    /// Every word for how it stands, shown or not.
    fn states(&self) -> impl Iterator<Item = &'static str> {
        let reasons = IdleReason::ALL
            .into_iter()
            .filter(|&reason| self.idle[reason as usize] > Share::ROUNDING_SLACK);
        let others = [
            self.step.quote.is_err().then_some("unpriced"),
            Some(self.node_period.machine.capacity_type.name()),
        ];
        self.remarks().chain(reasons.map(IdleReason::name)).chain(others.into_iter().flatten())
    }

    fn why_unavailable(&self) -> Option<String> {
        let why = match self.node_period.availability {
            NodeAvailability::Cordoned => "the node is cordoned",
            NodeAvailability::NotReady => "the node is not ready",
            NodeAvailability::Ready | NodeAvailability::Unobserved => {
                "its device plugin does not offer that much as allocatable"
            }
        };
        self.has_unavailable()
            .then(|| format!("{} unavailable: {why}.", self.idle[IdleReason::Unavailable as usize]))
    }

    fn idle_hour(&self) -> CostFigures {
        CostFigures::at(self.step.rate(CostCategory::Gpu), self.idle_share(), HOUR)
    }
}

/// At the end of the query's period or, if that is earlier, of each cluster's data.
fn standings<'a>(resolved_query: &ResolvedQuery<'a>) -> Vec<NodeAtMoment<'a>> {
    let cost_model = resolved_query.model;
    let standing = |(_, node_period, curve): (usize, &'a NodePeriod, &'a CostCurve)| {
        let end = cost_model.coverage()[&node_period.machine.cluster]
            .last()?
            .end
            .min(resolved_query.period.window.end);
        let moment = node_period.span.overlap(Span::new(end - 1, end))?;
        let holds = node_period
            .rows_in(moment)
            .map(|(row, _)| (row, cost_model.allocation(row).charged[0]));
        let mut rows: Vec<_> = holds.filter(|&(_, share)| share > Share::ZERO).collect();
        rows.sort_by_key(|&(row, share)| (Reverse(share), row.pod_version));
        let mut idle = [Share::ZERO; 4];
        let runs = node_period
            .idle_runs
            .iter()
            .filter(|run| run.category == CostCategory::Gpu && run.span.contains(moment.start));
        for run in runs {
            idle[run.reason as usize] = run.share;
        }
        idle[IdleReason::Free as usize] =
            node_period.supply.gpus - rows.iter().map(|&(_, share)| share).chain(idle).sum();
        Some(NodeAtMoment { node_period, step: curve.step_at(moment.start), rows, idle, at: end })
    };
    cost_model.node_periods_in(Span::ALWAYS).filter_map(standing).collect()
}

pub fn fleet(
    resolved_query: &ResolvedQuery,
    request: &crate::request::FleetRequest,
    now: Timestamp,
) -> Result<FleetView, ReportError> {
    let cost_model = resolved_query.model;
    let period = &resolved_query.period;
    let facts = cost_model.facts();
    let owner = owner_dimension(cost_model);
    let owner_of =
        |row: &LedgerRow| shown_owners(cost_model).owner_of(row.pod_version).unwrap_or((NONE, 0));
    let pod_of = |row: &LedgerRow| cost_model.pod(row.pod_version);

    let mut standings = standings(resolved_query);
    let mut held: HashMap<(&str, usize), u128> = HashMap::default();
    for &(row, share) in standings.iter().flat_map(|standing| &standing.rows) {
        *held.entry(owner_of(row)).or_default() += u128::from(share.0);
    }
    let mut ranked: Vec<_> = held.into_iter().collect();
    ranked.sort_unstable_by_key(|&(owner, share)| (Reverse(share), owner));
    let palette = Palette::new(&owner, ranked.iter().map(|&(owner, _)| owner));

    let search = slicebook_model::text::search_term(request.search.as_deref());
    let state_sought = alphanumeric_lowercase(&search);
    standings.retain(|standing| {
        let NodeAtMoment { node_period, rows, .. } = standing;
        let machine = &node_period.machine;
        let own = [
            Some(machine.node.as_str()),
            Some(&machine.cluster),
            machine.pool.as_deref(),
            machine.instance_type.as_deref(),
            machine.vendor.as_deref(),
            machine.model_name(),
            Some(&node_period.supply.mode),
        ];
        let tenants = rows.iter().flat_map(|&(row, _)| {
            [owner_of(row).0, facts.text(pod_of(row).namespace), facts.text(pod_of(row).name)]
        });
        own.into_iter().flatten().chain(tenants).any(|text| text.to_lowercase().contains(&search))
            || standing.states().any(|state| {
                alphanumeric_lowercase(state).starts_with(&state_sought) && !state_sought.is_empty()
            })
    });
    match request.sort.map(|sort| sort.key) {
        Some(SortKey::Cost) => standings
            .sort_by_key(|standing| Reverse((standing.idle_hour().cost, standing.idle_share()))),
        _ => standings.sort_by_key(|standing| {
            (&standing.node_period.machine.cluster, &standing.node_period.machine.pool)
        }),
    }

    let money = MoneyFormat::of(cost_model.prices().currency());
    let limit = request.rows.unwrap_or(NODES_USUAL).clamp(1, NODES_MAX);
    let tenant = |&(row, share): &(&LedgerRow, Share)| {
        let pod = pod_of(row);
        let (owner, _) = owner_of(row);
        let profile =
            cost_model.grant(cost_model.allocation(row)).and_then(|grant| grant.profile.clone());
        let namespace = facts.text(pod.namespace).into();
        let pod = facts.text(pod.name).into();
        (
            share,
            FleetPod {
                namespace,
                pod,
                owner: owner.into(),
                paint: palette.of(owner),
                share: share.to_string(),
                profile,
            },
        )
    };
    let end = cost_model.observed_span().map_or(now, |covered| covered.end.min(period.window.end));
    let dated = |standing: &NodeAtMoment| {
        let mut node = node(standing, standing.rows.iter().map(tenant).collect(), &money);
        node.remarks.extend(
            (standing.at + HOUR <= end)
                .then(|| period.zone.format(standing.at, "as of %-d %b %Y, %H:%M")),
        );
        node
    };
    let nodes: Vec<FleetNode> = standings.iter().take(limit).map(dated).collect();
    let stale = standings.iter().filter(|standing| standing.at + HOUR <= end).count();
    let stale = if stale > 0 {
        format!(", with {} as last seen before that", counted(stale, "node"))
    } else {
        String::new()
    };

    let idle: CostFigures = standings.iter().map(NodeAtMoment::idle_hour).sum();
    let billed = CostFigures {
        gpu_time: standings
            .iter()
            .map(|standing| CostFigures::time(standing.node_period.supply.gpus, HOUR))
            .sum(),
        ..idle
    };
    let held = CostFigures { gpu_time: billed.gpu_time - idle.gpu_time, ..CostFigures::default() };
    let parts = money.split(money.round(billed), &[held, idle]);
    let gpus = |rounded| money.amount(rounded, false).gpu_hours.trim_end_matches(".00").to_owned();
    Ok(FleetView {
        at: if cost_model.is_snapshot() {
            "As the snapshot shows it".into()
        } else {
            format!(
                "At {} {}{stale}",
                period.zone.format(end, "%-d %b %Y, %H:%M"),
                period.zone.name()
            )
        },
        matching: standings.len(),
        gpus: gpus(money.round(billed)),
        held: gpus(parts[0]),
        idle: gpus(parts[1]),
        idle_percent: percents(&[held.gpu_time, idle.gpu_time]).remove(1),
        idle_hourly: money.amount(parts[1], false).cost,
        idle_unpriced: money
            .amount(parts[1], false)
            .unpriced_gpu_hours
            .map(|gpus| gpus.trim_end_matches(".00").into()),
        left_out: left_out(resolved_query, end),
        legend: legend(&nodes),
        owner,
        nodes,
        more: (standings.len() > limit && limit < NODES_MAX).then_some((limit * 4).min(NODES_MAX)),
    })
}

fn left_out(resolved_query: &ResolvedQuery, end: Timestamp) -> Vec<String> {
    let cost_model = resolved_query.model;
    // Without any site there is no moment, and these say why.
    let stands = |flag: &&ProblemOccurrence| {
        flag.span.contains(end - 1) || cost_model.node_periods().is_empty()
    };
    let flags = cost_model
        .cluster_flags()
        .iter()
        .filter(|flag| flag.problem.leaves_out_devices())
        .filter(stands);
    note::notes_for(flags.map(|flag| (&flag.problem, &flag.subject)))
        .into_iter()
        .map(|note| note.message)
        .collect()
}

fn node(
    standing: &NodeAtMoment,
    tenants: Vec<(Share, FleetPod)>,
    money: &MoneyFormat,
) -> FleetNode {
    let node_period = standing.node_period;
    let machine = &standing.node_period.machine;
    FleetNode {
        cluster: machine.cluster.clone(),
        pool: machine.pool.clone(),
        name: machine.node.clone(),
        hardware: node_period.hardware_label(),
        cards_source: node_period.gpu_count_source.into(),
        instance_type: machine.instance_type.clone(),
        mode: node_period.supply.mode.clone(),
        remarks: standing.remarks().map(String::from).collect(),
        unavailable: standing.why_unavailable(),
        idle: money
            .amount(money.round(standing.idle_hour()), false)
            .gpu_hours
            .trim_end_matches(".00")
            .into(),
        idle_fraction: fraction(standing.idle_share().0.into(), node_period.supply.gpus.0.into()),
        idle_hourly: money.amount(money.round(standing.idle_hour()), false).cost,
        cards: gpu_layout::cards(&node_period.supply, &tenants, standing.idle),
        tenants: tenants.into_iter().map(|(_, tenant)| tenant).collect(),
    }
}

fn legend(nodes: &[FleetNode]) -> Vec<(Text, Paint)> {
    let mut legend = BTreeMap::new();
    for node in nodes {
        for part in
            node.cards.iter().flat_map(|card| &card.devices).flat_map(|device| &device.parts)
        {
            let owner = part.tenant.map_or(IDLE, |tenant| &node.tenants[tenant].owner);
            legend.insert(part.paint, if part.paint == Paint::Other { OTHER } else { owner });
        }
    }
    legend.into_iter().map(|(paint, value)| (value.into(), paint)).collect()
}

//! Makes a scenario from the books: the fleet as it stands, and the demand that was concurrent.

mod constraints;
mod hardware;
mod holding;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;

use super::check::{GPUS_PER_NODE_MAX, HISTORY_SECONDS_MAX, PODS_MAX};
use super::room::Rooms;
use super::scenario::{Billing, PlanFleet, PlanNodeType, PodHistory, RecordedOutcome, Scenario};
use super::settle::{occupy, settle};
use super::{DeviceSize, GpuGeometry, PlanError};
use constraints::Constraints;
use holding::Holdings;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::ledger::{NodeAvailability, NodePeriod};
use slicebook_accounting::price::CostCurve;
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Query, ResolvedQuery};
use slicebook_analysis::efficiency;
use slicebook_model::text::{Text, abbreviated_list, counted};
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::Share;

/// A pool in which so many nodes both came and went is taken to be autoscaled.
const AUTOSCALED_FROM_NODES: usize = 3;
/// Every pod takes a moment to be scheduled. From this long it has waited.
const WAIT_SECONDS_MIN: u32 = 60;

/// A site that can be planned.
#[derive(Clone, Copy)]
struct Ground<'a> {
    node_period: &'a NodePeriod,
    curve: &'a CostCurve,
    geometry: &'static GpuGeometry,
    /// The last second that is known of its cluster.
    last: Timestamp,
}

impl<'a> Ground<'a> {
    /// Within this, workloads may move.
    fn home(&self) -> (&'a Text, &'static str, &'static str) {
        (
            &self.node_period.machine.cluster,
            self.node_period.machine.capacity_type.name(),
            self.geometry.model.name,
        )
    }

    fn pool(&self) -> (&'a Option<Text>, &'a Option<Text>, Share) {
        (
            &self.node_period.machine.pool,
            &self.node_period.machine.instance_type,
            self.node_period.supply.gpus,
        )
    }
}

/// The latest moment at which the amount held was at a percentile of the time.
pub(super) fn moment_at(
    held: impl Iterator<Item = (i64, Span)>,
    window: Span,
    percentile: u8,
) -> Option<Timestamp> {
    let mut changes: Vec<(Timestamp, i64)> =
        held.flat_map(|(amount, span)| [(span.start, amount), (span.end, -amount)]).collect();
    changes.extend([(window.start, 0), (window.end, 0)]);
    changes.sort_unstable();
    let mut level = 0;
    let with_level = |pair: &[(Timestamp, i64)]| {
        level += pair[0].1;
        (level, pair[0].0, pair[1].0 - pair[0].0)
    };
    let mut levels: Vec<_> =
        changes.windows(2).map(with_level).filter(|&(.., seconds)| seconds > 0).collect();
    levels.sort_unstable();
    let mut above = window.seconds() * i64::from(100 - percentile.min(100)) / 100;
    let reached = levels.iter().rev().find(|&&(.., seconds)| {
        above -= seconds;
        above < 0
    });
    reached.or(levels.first()).map(|&(_, time, _)| time)
}

/// Which demand a scenario is made for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SurveyOptions {
    /// Of the time, for concurrent demand. Without it, the demand at the period's end.
    pub percentile: Option<u8>,
    /// Workloads need what they were measured to need, and not what they are allocated.
    pub measured: bool,
    /// The percent that is added to a measured memory peak.
    pub headroom: Option<u16>,
}

pub fn scenario_from_fleet(
    resolved_query: &ResolvedQuery,
    options: SurveyOptions,
) -> Result<Scenario, PlanError> {
    let cost_model = resolved_query.model;
    let fail = |error: slicebook_accounting::report::ReportError| PlanError(error.to_string());
    let covered = cost_model
        .observed_span()
        .and_then(|covered| covered.overlap(resolved_query.period.window));
    let mut window =
        covered.ok_or_else(|| PlanError("no GPU node is known in this period.".into()))?;
    window.start = window.start.max(window.end - i64::from(HISTORY_SECONDS_MAX));
    let mut homes = BTreeMap::<_, Vec<Ground>>::new();
    let mut left_out = BTreeSet::new();
    for (node_period, curve) in resolved_query
        .matching_node_periods(window)
        .map_err(fail)?
        .into_iter()
        .filter(|(node_period, _)| node_period.availability != NodeAvailability::Unobserved)
    {
        let cards = node_period.supply.gpus;
        let covered = &cost_model.coverage()[&node_period.machine.cluster];
        let last = covered
            .iter()
            .filter_map(|covered| covered.overlap(window))
            .next_back()
            .map_or(window.end, |span| span.end)
            - 1;
        let is_whole = cards == Share::from_gpus(cards.whole_gpus())
            && cards.whole_gpus() <= GPUS_PER_NODE_MAX;
        match node_period
            .machine
            .known_model()
            .and_then(|model| GpuGeometry::named(model.name))
            .filter(|_| is_whole)
        {
            Some(geometry) => {
                let ground = Ground { node_period, curve, geometry, last };
                homes.entry(ground.home()).or_default().push(ground);
            }
            None => _ = left_out.insert(&node_period.machine.node),
        }
    }

    if homes.is_empty() && left_out.is_empty() {
        return Err(PlanError("no GPU node passes the filter in this period.".into()));
    }
    let percentile = options.percentile.filter(|_| !cost_model.is_snapshot());
    // A workload's peak counts wherever it ran, also on nodes that are not planned.
    let query = Query { filter: only_gpus(), group_by: Vec::new(), ..resolved_query.query.clone() };
    let everywhere =
        ResolvedQuery::new(cost_model, resolved_query.scope, &query, resolved_query.now)
            .map_err(fail)?;
    let measuring =
        efficiency::EfficiencyOptions { headroom: options.headroom, ..Default::default() };
    let needs = if options.measured {
        efficiency::measured_needs(&everywhere, measuring).map_err(fail)?
    } else {
        Default::default()
    };
    let mut holdings = Holdings::new(
        cost_model,
        &needs,
        Constraints::new(cost_model, &Vec::from_iter(homes.values().flatten().copied()), window),
    );
    let mut today = PlanFleet::default();
    let mut standing = Vec::new();
    for grounds in homes.values_mut() {
        let last = grounds[0].last;
        // A layout cannot turn one size of device into another overnight, so each size has its own moment.
        let held: Vec<_> = percentile
            .iter()
            .flat_map(|_| grounds.iter())
            .flat_map(|ground| holdings.held(ground, window))
            .collect();
        let moments: [Timestamp; DeviceSize::COUNT] = std::array::from_fn(|size| {
            let own = held
                .iter()
                .filter(|held| held.0 == DeviceSize(size))
                .map(|&(_, amount, span)| (amount, span));
            let moment = percentile
                .and_then(|percentile| moment_at(own, window, percentile))
                .unwrap_or(last);
            for ground in grounds.iter() {
                holdings.count(ground, DeviceSize(size), moment);
            }
            moment
        });
        grounds.sort_by_key(Ground::pool);
        for pool in grounds.chunk_by(|a, b| a.pool() == b.pool()) {
            let is_passing = |ground: &&Ground| {
                ground.node_period.node.meta.created > Some(window.start)
                    && ground.node_period.span.end <= last
                    && ground.node_period.node.meta.removed_at().is_some()
            };
            let is_autoscaled = pool.iter().filter(is_passing).count() >= AUTOSCALED_FROM_NODES;
            let alive_at =
                |time| pool.iter().filter(move |ground| ground.node_period.span.contains(time));
            // An autoscaled pool is as large as it had to be.
            let times = moments.into_iter().filter(|_| is_autoscaled).chain([last]);
            let time = times.max_by_key(|&time| alive_at(time).count()).unwrap_or(last);
            for ground in alive_at(time) {
                let mut kind = hardware::node_type(ground, cost_model, time, is_autoscaled);
                let mut node = hardware::node(ground, cost_model, time);
                hardware::respect(
                    holdings.constraints.standing(ground, time),
                    &mut kind,
                    &mut node,
                );
                node.type_index = add_type(&mut today.types, kind);
                today.nodes.push(Arc::new(node));
                standing.push((*ground, time));
            }
        }
    }
    name_and_limit(&mut today);

    let seatings: Vec<Vec<_>> =
        standing.iter().map(|(ground, time)| holdings.on(ground, *time)).collect();
    let mut remarks = vec![match percentile {
        None if cost_model.is_snapshot() => "From a snapshot of the cluster.".into(),
        None => format!(
            "From the fleet and its demand on {}.",
            resolved_query.period.zone.format(window.end, "%-d %b %Y at %H:%M %Z")
        ),
        Some(100) => format!(
            "Sized for the peak of concurrent demand in {}.",
            resolved_query.period.describe(window)
        ),
        Some(percentile) => format!(
            "Sized for the demand that sufficed {percentile}% of the time in {}.",
            resolved_query.period.describe(window)
        ),
    }];
    let history = (!cost_model.is_snapshot())
        .then(|| record(cost_model, &mut holdings, homes.values().flatten(), window, &mut remarks));
    let (workloads, places) = holdings.into_workloads();
    if options.measured {
        let running = || workloads.iter().filter(|workload| workload.replicas > 0);
        remarks.push(format!(
            "The needs of {} of {} are measured, with {}% of headroom on memory: candidates to benchmark before anything moves.",
            running().filter(|workload| !workload.is_unmeasured).count(),
            counted(running().count(), "workload"),
            measuring.headroom()
        ));
    }
    let history = history.map(|mut history| {
        for pod in history.pods.iter_mut() {
            pod.0 = places[pod.0];
        }
        for wait in history.recorded.iter_mut().flat_map(|own| &mut own.waits) {
            wait.0 = places[wait.0];
        }
        Arc::new(history)
    });
    let mut rooms = Rooms::new(&today);
    let seat_all = |(node, pods): (usize, Vec<(usize, DeviceSize)>)| {
        let seat = |(own, size): (usize, _)| {
            Some((places[own], rooms.seat_on(&workloads[places[own]], node, size)?))
        };
        pods.into_iter().filter_map(seat).collect::<Vec<_>>()
    };
    let seatings: Vec<_> = seatings.into_iter().enumerate().map(seat_all).collect();
    for (node, seats) in today.nodes.iter_mut().zip(seatings) {
        let kind = &today.types[node.type_index];
        occupy(Arc::make_mut(node), kind, &seats, &workloads);
    }
    settle(&mut today, &workloads, Default::default());
    hardware::pin_full_nodes(&mut today, &workloads);

    let tied: Vec<&Text> =
        today.nodes.iter().filter(|node| node.is_irreplaceable).map(|node| &node.name).collect();
    remarks.extend((!tied.is_empty()).then(|| {
        let listed = format!("{} ({})", counted(tied.len(), "node"), abbreviated_list(&tied, tied.len()));
        format!("Pinned, since a pod is tied to it, or it is owned and is cordoned or short of CPU or RAM: {listed}.")
    }));
    let names = Vec::from_iter(&left_out);
    let listed =
        format!("{} ({})", counted(names.len(), "node"), abbreviated_list(&names, names.len()));
    remarks.extend((!names.is_empty()).then(|| {
        format!("Left out, for another vendor than NVIDIA, an unknown GPU model or a part of a card: {listed}.")
    }));
    let mut scenario = Scenario {
        currency: cost_model.prices().currency().into(),
        remarks,
        synthetic: cost_model.provenance == Provenance::Demo,
        workloads: Arc::new(workloads),
        today: Arc::new(today),
        history,
        ..Scenario::default()
    };
    scenario.charge_mig_overhead();
    scenario.autoscale_today();
    scenario.plan = PlanFleet::clone(&scenario.today);
    scenario.validate().map_err(|cause| {
        PlanError(format!("{cause} Plan one cluster or pool at a time, with a filter."))
    })?;
    Ok(scenario)
}

/// Nodes that differ only in what their DaemonSets leave are one type, with the least of that.
fn add_type(types: &mut Vec<PlanNodeType>, new: PlanNodeType) -> usize {
    let is_alike = |known: &PlanNodeType| {
        *known == PlanNodeType { cpu_milli: known.cpu_milli, ram_mib: known.ram_mib, ..new.clone() }
    };
    let place = types.iter().rposition(is_alike).unwrap_or(types.len());
    match types.get_mut(place) {
        Some(known) => {
            (known.cpu_milli, known.ram_mib) =
                (known.cpu_milli.min(new.cpu_milli), known.ram_mib.min(new.ram_mib))
        }
        None => types.push(new),
    }
    place
}

fn name_and_limit(fleet: &mut PlanFleet) {
    let mut uses: BTreeMap<(Option<Text>, Text), u32> = BTreeMap::new();
    let counts = fleet.node_counts(fleet.types.len());
    for (kind, count) in fleet.types.iter_mut().zip(counts) {
        let number = uses
            .entry((kind.cluster.clone(), kind.name.clone()))
            .and_modify(|uses| *uses += 1)
            .or_insert(1);
        if *number > 1 {
            kind.name = format!("{} #{number}", kind.name).into();
        }
        kind.max_nodes =
            (kind.billing == Billing::Owned || kind.max_nodes.is_some()).then_some(count);
    }
}

/// The pods of the window or, if they are too many, of its end.
fn record<'a>(
    cost_model: &CostModel,
    holdings: &mut Holdings<'a>,
    grounds: impl Iterator<Item = &'a Ground<'a>> + Clone,
    mut window: Span,
    remarks: &mut Vec<String>,
) -> PodHistory {
    let whole = window;
    while grounds.clone().map(|ground| holdings.pods_in(ground, window)).sum::<usize>() > PODS_MAX
        && window.seconds() > 1
    {
        window.start += window.seconds() / 3 + 1;
    }
    remarks.extend((window != whole).then(|| {
        format!(
            "Only the last {} are replayed, since there were so many pods.",
            counted(window.seconds() as usize / 3600, "hour")
        )
    }));
    let mut pods = Vec::<(Span, usize)>::new();
    let mut waits = BTreeMap::new();
    let mut cost = Decimal::ZERO;
    for ground in grounds {
        holdings.visit(ground, window, |workload, _, span, pod_version| {
            pods.push((span, workload));
            let pod = cost_model.pod(pod_version);
            // Only the part of a wait that lies in the window counts.
            let waited = pod
                .bound()
                .map_or(0, |bound| (bound - window.start).clamp(0, pod.waited.into()) as u32);
            if waited >= WAIT_SECONDS_MIN {
                waits.insert(pod.identity, (workload, waited));
            }
        });
        for step in &ground.curve.steps {
            let billed =
                step.span.overlap(ground.node_period.span).and_then(|span| span.overlap(window));
            let priced = billed.zip(step.quote.as_ref().ok());
            cost += priced.map_or(Decimal::ZERO, |(span, quote)| {
                quote.node_hourly * Decimal::from(span.seconds())
            });
        }
    }
    let recorded = RecordedOutcome {
        cost: (cost / Decimal::from(HOUR)).round_dp(6),
        waits: waits.into_values().collect(),
    };
    pods.sort_unstable();
    let mut before = window.start;
    let pod = |(span, workload): (Span, usize)| {
        (
            workload,
            (span.start - std::mem::replace(&mut before, span.start)) as u32,
            span.seconds() as u32,
        )
    };
    PodHistory {
        start: window.start,
        seconds: window.seconds() as u32,
        pods: pods.into_iter().map(pod).collect(),
        recorded: Some(recorded),
    }
}

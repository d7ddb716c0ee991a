//! Makes a scenario from the books: the fleet as it stands, and the demand that was concurrent.

mod constraints;
mod hardware;
mod holding;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rust_decimal::Decimal;

use super::check::{GPUS_PER_NODE_MAX, HISTORY_SECONDS_MAX, PODS_MAX};
use super::room::Rooms;
use super::scenario::{Billing, Fleet, History, NodeType, Recorded, Scenario};
use super::settle::{occupy, settle};
use super::{Geometry, PlanError, Size};
use constraints::Constraints;
use holding::Holdings;
use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::ledger::{Site, State};
use slicebook_accounting::price::Curve;
use slicebook_accounting::report::labels::only_gpus;
use slicebook_accounting::report::{Inquiry, Query};
use slicebook_analysis::efficiency;
use slicebook_model::text::{Text, counted, some_of};
use slicebook_model::time::{HOUR, Second, Span};
use slicebook_model::units::Share;

/// A pool in which so many nodes both came and went is taken to be autoscaled.
const AUTOSCALED_FROM_NODES: usize = 3;
/// Every pod takes a moment to be scheduled. From this long it has waited.
const WAIT_SECONDS_MIN: u32 = 60;

/// A site that can be planned.
#[derive(Clone, Copy)]
struct Ground<'a> {
    site: &'a Site,
    curve: &'a Curve,
    geometry: &'static Geometry,
    /// The last second that is known of its cluster.
    last: Second,
}

impl<'a> Ground<'a> {
    /// Within this, workloads may move.
    fn home(&self) -> (&'a Text, &'static str, &'static str) {
        (&self.site.machine.cluster, self.site.machine.capacity_type.name(), self.geometry.model.name)
    }

    fn pool(&self) -> (&'a Option<Text>, &'a Option<Text>, Share) {
        (&self.site.machine.pool, &self.site.machine.instance_type, self.site.supply.cards)
    }
}

/// The latest moment at which the amount held was at a percentile of the time.
pub(super) fn moment_at(held: impl Iterator<Item = (i64, Span)>, window: Span, percentile: u8) -> Option<Second> {
    let mut changes: Vec<(Second, i64)> =
        held.flat_map(|(amount, span)| [(span.start, amount), (span.end, -amount)]).collect();
    changes.extend([(window.start, 0), (window.end, 0)]);
    changes.sort_unstable();
    let mut level = 0;
    let with_level = |pair: &[(Second, i64)]| {
        level += pair[0].1;
        (level, pair[0].0, pair[1].0 - pair[0].0)
    };
    let mut levels: Vec<_> = changes.windows(2).map(with_level).filter(|&(.., seconds)| seconds > 0).collect();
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

pub fn survey(inquiry: &Inquiry, options: SurveyOptions) -> Result<Scenario, PlanError> {
    let books = inquiry.books;
    let fail = |error: slicebook_accounting::report::ReportError| PlanError(error.to_string());
    let covered = books.covered().and_then(|covered| covered.overlap(inquiry.period.window));
    let mut window = covered.ok_or_else(|| PlanError("no GPU node is known in this period.".into()))?;
    window.start = window.start.max(window.end - i64::from(HISTORY_SECONDS_MAX));
    let (mut homes, mut left_out) = (BTreeMap::<_, Vec<Ground>>::new(), BTreeSet::new());
    for (site, curve) in
        inquiry.admitted_sites(window).map_err(fail)?.into_iter().filter(|(site, _)| site.state != State::Unobserved)
    {
        let (cards, covered) = (site.supply.cards, &books.coverage()[&site.machine.cluster]);
        let last = covered
            .iter()
            .filter_map(|covered| covered.overlap(window))
            .next_back()
            .map_or(window.end, |span| span.end)
            - 1;
        let is_whole = cards == Share::cards(cards.whole_cards()) && cards.whole_cards() <= GPUS_PER_NODE_MAX;
        match site.machine.known_model().and_then(|model| Geometry::named(model.name)).filter(|_| is_whole) {
            Some(geometry) => {
                let ground = Ground { site, curve, geometry, last };
                homes.entry(ground.home()).or_default().push(ground);
            }
            None => _ = left_out.insert(&site.machine.node),
        }
    }

    if homes.is_empty() && left_out.is_empty() {
        return Err(PlanError("no GPU node passes the filter in this period.".into()));
    }
    let percentile = options.percentile.filter(|_| !books.is_snapshot());
    // A workload's peak counts wherever it ran, also on nodes that are not planned.
    let query = Query { filter: only_gpus(), group_by: Vec::new(), ..inquiry.query.clone() };
    let everywhere = Inquiry::new(books, inquiry.scope, &query, inquiry.now).map_err(fail)?;
    let measuring = efficiency::EfficiencyOptions { headroom: options.headroom, ..Default::default() };
    let needs =
        if options.measured { efficiency::needs(&everywhere, measuring).map_err(fail)? } else { Default::default() };
    let mut holdings = Holdings::new(
        books,
        &needs,
        Constraints::new(books, &Vec::from_iter(homes.values().flatten().copied()), window),
    );
    let (mut today, mut standing) = (Fleet::default(), Vec::new());
    for grounds in homes.values_mut() {
        let last = grounds[0].last;
        // A layout cannot turn one size of device into another overnight, so each size has its own moment.
        let held: Vec<_> =
            percentile.iter().flat_map(|_| grounds.iter()).flat_map(|ground| holdings.held(ground, window)).collect();
        let moments: [Second; Size::COUNT] = std::array::from_fn(|size| {
            let own = held.iter().filter(|held| held.0 == Size(size)).map(|&(_, amount, span)| (amount, span));
            let moment = percentile.and_then(|percentile| moment_at(own, window, percentile)).unwrap_or(last);
            grounds.iter().for_each(|ground| holdings.count(ground, Size(size), moment));
            moment
        });
        grounds.sort_by_key(Ground::pool);
        for pool in grounds.chunk_by(|a, b| a.pool() == b.pool()) {
            let is_passing = |ground: &&Ground| {
                ground.site.node.meta.created > Some(window.start)
                    && ground.site.span.end <= last
                    && ground.site.node.meta.gone().is_some()
            };
            let is_autoscaled = pool.iter().filter(is_passing).count() >= AUTOSCALED_FROM_NODES;
            let alive_at = |time| pool.iter().filter(move |ground| ground.site.span.contains(time));
            // An autoscaled pool is as large as it had to be.
            let times = moments.into_iter().filter(|_| is_autoscaled).chain([last]);
            let time = times.max_by_key(|&time| alive_at(time).count()).unwrap_or(last);
            for ground in alive_at(time) {
                let mut kind = hardware::node_type(ground, books, time, is_autoscaled);
                let mut node = hardware::node(ground, books, time);
                hardware::respect(holdings.constraints.standing(ground, time), &mut kind, &mut node);
                node.kind = add_type(&mut today.types, kind);
                today.nodes.push(Arc::new(node));
                standing.push((*ground, time));
            }
        }
    }
    name_and_limit(&mut today);

    let seatings: Vec<Vec<_>> = standing.iter().map(|(ground, time)| holdings.on(ground, *time)).collect();
    let mut remarks = vec![match percentile {
        None if books.is_snapshot() => "From a snapshot of the cluster.".into(),
        None => format!(
            "From the fleet and its demand on {}.",
            inquiry.period.zone.format(window.end, "%-d %b %Y at %H:%M %Z")
        ),
        Some(100) => format!("Sized for the peak of concurrent demand in {}.", inquiry.period.describe(window)),
        Some(percentile) => format!(
            "Sized for the demand that sufficed {percentile}% of the time in {}.",
            inquiry.period.describe(window)
        ),
    }];
    let history =
        (!books.is_snapshot()).then(|| record(books, &mut holdings, homes.values().flatten(), window, &mut remarks));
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
        history.pods.iter_mut().for_each(|pod| pod.0 = places[pod.0]);
        history.recorded.iter_mut().flat_map(|own| &mut own.waits).for_each(|wait| wait.0 = places[wait.0]);
        Arc::new(history)
    });
    let mut rooms = Rooms::new(&today);
    let seat_all = |(node, pods): (usize, Vec<(usize, Size)>)| {
        let seat = |(own, size): (usize, _)| Some((places[own], rooms.seat_on(&workloads[places[own]], node, size)?));
        pods.into_iter().filter_map(seat).collect::<Vec<_>>()
    };
    let seatings: Vec<_> = seatings.into_iter().enumerate().map(seat_all).collect();
    for (node, seats) in today.nodes.iter_mut().zip(seatings) {
        let kind = &today.types[node.kind];
        occupy(Arc::make_mut(node), kind, &seats, &workloads);
    }
    settle(&mut today, &workloads, Default::default());
    hardware::pin_full_nodes(&mut today, &workloads);

    let tied: Vec<&Text> = today.nodes.iter().filter(|node| node.is_tied).map(|node| &node.name).collect();
    remarks.extend((!tied.is_empty()).then(|| {
        let listed = format!("{} ({})", counted(tied.len(), "node"), some_of(&tied, tied.len()));
        format!("Pinned, since a pod is tied to it, or it is owned and is cordoned or short of CPU or RAM: {listed}.")
    }));
    let names = Vec::from_iter(&left_out);
    let listed = format!("{} ({})", counted(names.len(), "node"), some_of(&names, names.len()));
    remarks.extend((!names.is_empty()).then(|| {
        format!("Left out, for another vendor than NVIDIA, an unknown GPU model or a part of a card: {listed}.")
    }));
    let mut scenario = Scenario {
        currency: books.prices().currency().into(),
        remarks,
        synthetic: books.provenance == Provenance::Demo,
        workloads: Arc::new(workloads),
        today: Arc::new(today),
        history,
        ..Scenario::default()
    };
    scenario.charge_mig_overhead();
    scenario.autoscale_today();
    scenario.plan = Fleet::clone(&scenario.today);
    scenario
        .check()
        .map_err(|cause| PlanError(format!("{cause} Plan one cluster or pool at a time, with a filter.")))?;
    Ok(scenario)
}

/// Nodes that differ only in what their DaemonSets leave are one type, with the least of that.
fn add_type(types: &mut Vec<NodeType>, new: NodeType) -> usize {
    let is_alike =
        |known: &NodeType| *known == NodeType { cpu_milli: known.cpu_milli, ram_mib: known.ram_mib, ..new.clone() };
    let place = types.iter().rposition(is_alike).unwrap_or(types.len());
    match types.get_mut(place) {
        Some(known) => {
            (known.cpu_milli, known.ram_mib) = (known.cpu_milli.min(new.cpu_milli), known.ram_mib.min(new.ram_mib))
        }
        None => types.push(new),
    }
    place
}

fn name_and_limit(fleet: &mut Fleet) {
    let mut uses: BTreeMap<(Option<Text>, Text), u32> = BTreeMap::new();
    let counts = fleet.counts(fleet.types.len());
    for (kind, count) in fleet.types.iter_mut().zip(counts) {
        let number = uses.entry((kind.cluster.clone(), kind.name.clone())).and_modify(|uses| *uses += 1).or_insert(1);
        if *number > 1 {
            kind.name = format!("{} #{number}", kind.name).into();
        }
        kind.max_nodes = (kind.billing == Billing::Owned || kind.max_nodes.is_some()).then_some(count);
    }
}

/// The pods of the window or, if they are too many, of its end.
fn record<'a>(
    books: &Books,
    holdings: &mut Holdings<'a>,
    grounds: impl Iterator<Item = &'a Ground<'a>> + Clone,
    mut window: Span,
    remarks: &mut Vec<String>,
) -> History {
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
    let (mut pods, mut waits, mut cost) = (Vec::<(Span, usize)>::new(), BTreeMap::new(), Decimal::ZERO);
    for ground in grounds {
        holdings.visit(ground, window, |workload, _, span, holder| {
            pods.push((span, workload));
            let pod = books.pod(holder);
            // Only the part of a wait that lies in the window counts.
            let waited = pod.bound().map_or(0, |bound| (bound - window.start).clamp(0, pod.waited.into()) as u32);
            if waited >= WAIT_SECONDS_MIN {
                waits.insert(pod.identity, (workload, waited));
            }
        });
        for step in &ground.curve.steps {
            let billed = step.span.overlap(ground.site.span).and_then(|span| span.overlap(window));
            let priced = billed.zip(step.quote.as_ref().ok());
            cost += priced.map_or(Decimal::ZERO, |(span, quote)| quote.node_hourly * Decimal::from(span.seconds()));
        }
    }
    let recorded = Recorded { cost: (cost / Decimal::from(HOUR)).round_dp(6), waits: waits.into_values().collect() };
    pods.sort_unstable();
    let mut before = window.start;
    let pod = |(span, workload): (Span, usize)| {
        (workload, (span.start - std::mem::replace(&mut before, span.start)) as u32, span.seconds() as u32)
    };
    History {
        start: window.start,
        seconds: window.seconds() as u32,
        pods: pods.into_iter().map(pod).collect(),
        recorded: Some(recorded),
    }
}

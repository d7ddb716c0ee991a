//! The one pass that joins what pods held to what their devices did.

use crate::efficiency::HeatmapMetric;
use std::hash::Hash;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use rayon::prelude::*;

use super::gpu_allocation::Held;
use super::heatmap::Lane;
use super::inference_server::{Member, Servers};
use super::rightsizing::{Evidence, Holding};
use super::sums::{Mean, Sums, Weight};
use super::timeline::Timeline;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
pub use slicebook_accounting::price::CostCurve;
use slicebook_accounting::report::row_keys::{FilterResultCache, RowKeys};
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::cluster::Symbol;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostCategory, CurrencyScale, IdleReason, Share};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{AssignmentScope, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::NodeRollups;
use slicebook_model::usage::track::{FINEST_BUCKET, Track};

pub type Table<K, V> = IndexMap<K, V, RandomState>;
/// Its cluster, namespace and name.
pub type WorkloadKey<'a> = (&'a Text, Symbol, Symbol);
type Place<'a> = (usize, &'a NodePeriod, &'a CostCurve);

#[derive(Default)]
pub struct Workload<'a> {
    pub sums: Sums,
    /// From its first to its last pod, and the seconds of all of them together.
    life: Option<Span>,
    pod_seconds: f64,
    /// Of its pods that each had one device to themselves.
    pub evidence: Table<Holding<'a>, Evidence>,
    /// Kernel activity on the finer timeline of verdicts, for inference servers only.
    pub kernel: Vec<Mean>,
}

impl Workload<'_> {
    fn lived(&mut self, span: Option<Span>, pod_seconds: f64) {
        self.life = self.life.into_iter().chain(span).reduce(Span::hull);
        self.pod_seconds += pod_seconds;
    }

    /// At least one.
    pub fn mean_replicas(&self) -> f64 {
        self.life.map_or(1.0, |life| (self.pod_seconds / life.seconds() as f64).max(1.0))
    }
}

#[derive(Default)]
pub struct Gathered<'a> {
    pub groups: Table<u128, Sums>,
    pub workloads: Table<WorkloadKey<'a>, Workload<'a>>,
    pub nodes: Vec<(&'a NodePeriod, Sums)>,
    pub lanes: Vec<Lane<'a>>,
    pub members: Vec<Member<'a>>,
}

fn join_tables<K: Hash + Eq, V: Default>(
    own: &mut Table<K, V>,
    other: Table<K, V>,
    join: impl Fn(&mut V, V),
) {
    for (key, value) in other {
        join(own.entry(key).or_default(), value);
    }
}

impl<'a> Gathered<'a> {
    fn join(mut self, later: Gathered<'a>) -> Gathered<'a> {
        join_tables(&mut self.groups, later.groups, |own, other| own.join(&other));
        join_tables(&mut self.workloads, later.workloads, |own, other| {
            own.sums.join(&other.sums);
            own.lived(other.life, other.pod_seconds);
            join_tables(&mut own.evidence, other.evidence, |own, other| own.join(&other));
            own.kernel.resize(own.kernel.len().max(other.kernel.len()), Mean::default());
            for (own, other) in own.kernel.iter_mut().zip(other.kernel) {
                own.join(other);
            }
        });
        self.nodes.extend(later.nodes);
        self.lanes.extend(later.lanes);
        self.members.extend(later.members);
        self
    }
}

pub struct Pass<'a> {
    cost_model: &'a CostModel,
    pub scale: CurrencyScale,
    pub marks: RowKeys<'a>,
    window: Span,
    /// From the first to the last that is measured on the window's days, and the length of its longest stretches.
    measured: Span,
    grain: Timestamp,
    pub timeline: Timeline,
    shade: HeatmapMetric,
    pub servers: Servers<'a>,
}

impl<'a> Pass<'a> {
    pub fn new(
        resolved_query: &'a ResolvedQuery,
        shade: HeatmapMetric,
    ) -> Result<Pass<'a>, ReportError> {
        let cost_model = resolved_query.model;
        let window = resolved_query.period.window;
        let digests =
            cost_model.measurements().0.values().flat_map(|journal| journal.during(window));
        let parts = digests.filter_map(|digest| {
            Some((
                digest.hull().filter(|hull| hull.overlap(window).is_some())?,
                digest.bucket_length(),
            ))
        });
        let nothing = (Span::new(window.start, window.start + 1), FINEST_BUCKET);
        let (measured, grain) =
            parts.reduce(|a, b| (a.0.hull(b.0), a.1.max(b.1))).unwrap_or(nothing);
        Ok(Pass {
            scale: cost_model.scale(),
            cost_model,
            marks: RowKeys::new(
                cost_model,
                &resolved_query.filter,
                &resolved_query.query.group_by,
                None,
            )?,
            window,
            measured,
            grain,
            timeline: Timeline::over(measured.clamped(window), grain),
            shade,
            servers: Servers::new(cost_model, window),
        })
    }

    /// Says so where a short window takes a part of a long stretch.
    pub fn rounding(&self) -> Option<String> {
        let cuts = |edge: Timestamp| edge % self.grain != 0 && self.measured.contains(edge);
        let is_rough = self.grain > FINEST_BUCKET && self.window.seconds() < 7 * self.grain;
        (is_rough && (cuts(self.window.start) || cuts(self.window.end))).then(|| {
            let unit = if self.grain == HOUR { "hour" } else { "day (UTC)" };
            format!("Samples of this age are rolled up by the {unit}, so a part of one shows the average of all of it.")
        })
    }

    pub fn run(&self) -> Gathered<'a> {
        let node_periods: Vec<Place> = self.cost_model.node_periods_in(self.window).collect();
        let name = |(_, node_period, _): &Place<'a>| {
            (&node_period.machine.cluster, &node_period.machine.node)
        };
        let nodes: Vec<&[Place]> = node_periods.chunk_by(|a, b| name(a) == name(b)).collect();
        let gather = |nodes: &[&[Place<'a>]]| {
            let mut gathered = Gathered::default();
            let mut verdicts = FilterResultCache::default();
            for node_periods in nodes.iter() {
                self.node(node_periods, &mut verdicts, &mut gathered);
            }
            gathered
        };
        // A fixed number of parts, so that sums come out the same on every machine.
        let parts: Vec<Gathered> =
            nodes.par_chunks(nodes.len().div_ceil(8).max(16)).map(gather).collect();
        parts.into_iter().reduce(Gathered::join).unwrap_or_default()
    }

    fn node(
        &self,
        node_periods: &[Place<'a>],
        verdicts: &mut FilterResultCache,
        gathered: &mut Gathered<'a>,
    ) {
        let marks = &self.marks;
        let machine = &node_periods[0].1.machine;
        // A server's tokens are shared by all its pods, also those that are not asked about.
        if self.servers.is_empty()
            && !node_periods.iter().any(|&(index, ..)| marks.may_pass(index, CostCategory::Gpu))
        {
            return;
        }
        let mut rows = Vec::new();
        for &place in node_periods.iter() {
            self.rows(place, verdicts, gathered, &mut rows);
        }
        if let Some(journal) = self.cost_model.measurements().node(&machine.cluster, &machine.node)
        {
            let shows_idle = |&&(index, ..): &&Place| {
                let free = marks.reasons[IdleReason::Free as usize];
                verdicts.of(
                    marks,
                    marks.node_periods[index] | marks.idle_profiles[index] | marks.nobody | free,
                )[0]
            };
            let open = Span::union(
                node_periods
                    .iter()
                    .filter(shows_idle)
                    .filter_map(|place| place.1.span.overlap(self.window)),
            );
            let mut by_name: HashMap<(Symbol, Symbol), Vec<usize>> = HashMap::default();
            for (place, row) in rows.iter().enumerate() {
                by_name.entry((row.pod.namespace, row.pod.name)).or_default().push(place);
            }
            let unnamed = self.unnamed_sharers(journal, &by_name, &rows);
            let mut lanes: Table<(&Text, &Text), Lane> = Table::default();
            for track in journal.during(self.window).flat_map(|digest| &digest.devices) {
                let Some(hull) = track.hull().and_then(|hull| hull.overlap(self.window)) else {
                    continue;
                };
                let tenants = self.tenants(&track.subject, hull, &by_name, &rows);
                self.attribute(track, &tenants, &unnamed, &mut rows, gathered);
                let mut shown = Vec::new();
                let mut hidden = Vec::new();
                for row in tenants.iter().map(|&(place, _)| &rows[place]) {
                    if row.counts_for.is_some() {
                        shown.push(row.span)
                    } else {
                        hidden.push(row.span)
                    }
                }
                let hidden = Span::union(hidden);
                // A sheet knows a device only as its pod's.
                let unheld = open
                    .iter()
                    .filter(|_| track.subject.scope == AssignmentScope::Device)
                    .filter_map(|span| span.overlap(hull))
                    .flat_map(|span| span.minus(&hidden));
                let memory_mib = tenants.first().and_then(|&(place, _)| rows[place].memory_mib());
                for span in Span::union(shown.into_iter().chain(unheld)) {
                    let lane = lanes.entry((&track.subject.gpu_uuid, &track.subject.name));
                    let lane = lane.or_insert_with(|| {
                        Lane::new(&machine.node, &track.subject.name, &self.timeline)
                    });
                    lane.draw(track, span, self.shade, memory_mib, &self.timeline);
                }
            }
            gathered.lanes.extend(lanes.into_values());
        }
        let mut of_node = Sums::default();
        for row in &rows {
            let Some((group, workload)) = row.counts_for else { continue };
            let workload = &mut gathered.workloads[workload];
            workload.lived(
                Some(row.span),
                row.span.seconds() as f64 * row.share.to_f64() / row.of_pod.to_f64(),
            );
            for sums in
                [gathered.groups.entry(group).or_default(), &mut workload.sums, &mut of_node]
            {
                sums.held += row.figures;
                for measured in row.measured.iter() {
                    sums.join(&measured.0);
                }
            }
            if let Some((member, measured)) = row.member.zip(row.measured.as_ref()) {
                gathered.members[member].kernel = measured.0.mean(GpuMetric::Utilization);
            }
            if let Some(holding) = row.holding() {
                let measured = row.measured.as_deref().map(|(sums, activity)| (sums, activity));
                workload.evidence.entry(holding).or_default().add(row.span, measured);
            }
        }
        gathered.nodes.extend((!of_node.held.is_zero()).then_some((node_periods[0].1, of_node)));
    }

    fn rows(
        &self,
        (index, node_period, curve): Place<'a>,
        verdicts: &mut FilterResultCache,
        gathered: &mut Gathered<'a>,
        all: &mut Vec<Held<'a>>,
    ) {
        let cost_model = self.cost_model;
        let first = all.len();
        let Some(meter) = curve.meter(CostCategory::Gpu) else { return };
        for (row, span) in node_period.rows_in(self.window) {
            let hold = cost_model.allocation(row);
            let Some(grant) = cost_model.grant(hold).filter(|_| hold.charged[0] > Share::ZERO)
            else {
                continue;
            };
            let mark = self.marks.node_periods[index] | self.marks.row(row, hold);
            let share = hold.charged[0];
            let pod = self.cost_model.pod(row.pod_version);
            let passes = verdicts.of(&self.marks, mark)[0];
            let counts_for = passes.then(|| {
                let entry = gathered.workloads.entry((
                    &node_period.machine.cluster,
                    pod.namespace,
                    pod.workload,
                ));
                let place = entry.index();
                entry.or_default();
                ((mark | self.marks.categories[0]).group, place)
            });
            let member = Some(Member {
                node_period,
                curve,
                span,
                share,
                profile: grant.profile.as_ref(),
                passes,
                pod,
                kernel: Mean::default(),
            })
            .filter(|member| self.servers.may_include(member));
            let devices =
                node_period.supply.devices.iter().find(|devices| devices.profile == grant.profile);
            all.push(Held {
                node_period,
                curve,
                span,
                pod,
                holder: row.pod_version,
                share,
                profile: grant.profile.as_ref(),
                device: devices
                    .map_or(if grant.profile.is_some() { share } else { Share::ONE }, |devices| {
                        devices.size
                    }),
                of_pod: share,
                counts_for,
                member: member.as_ref().map(|_| gathered.members.len()),
                figures: meter.read(share, span),
                measured: None,
            });
            gathered.members.extend(member);
        }
        all[first..].sort_by_key(|row| row.holder);
        for of_pod in
            all[first..].chunk_by_mut(|a, b| a.holder == b.holder).filter(|rows| rows.len() > 1)
        {
            let shares: Vec<(Span, Share)> =
                of_pod.iter().map(|row| (row.span, row.share)).collect();
            for row in of_pod {
                row.of_pod = shares
                    .iter()
                    .filter(|(span, _)| span.contains(row.span.start))
                    .map(|&(_, share)| share)
                    .sum();
            }
        }
    }

    /// When pods held parts of devices that no sample names them for, as dcgm-exporter names only one of a card's pods.
    fn unnamed_sharers(
        &self,
        journal: &NodeRollups,
        by_name: &HashMap<(Symbol, Symbol), Vec<usize>>,
        rows: &[Held],
    ) -> Vec<Span> {
        let mut unnamed: Vec<bool> =
            rows.iter().map(|row| row.share.to_f64() < row.device.to_f64() * 0.999).collect();
        if unnamed.contains(&true) {
            for track in journal.during(self.window).flat_map(|digest| &digest.devices) {
                for (place, _) in self.tenants(&track.subject, self.window, by_name, rows) {
                    unnamed[place] = false;
                }
            }
        }
        // A pod can come and go between two samples.
        Span::union(
            rows.iter()
                .zip(unnamed)
                .filter(|(row, is_unnamed)| *is_unnamed && row.span.seconds() > FINEST_BUCKET)
                .map(|(row, _)| row.span),
        )
    }

    /// The rows of a device's pods, each with the GPUs that it pays for on it.
    fn tenants(
        &self,
        seat: &DeviceAssignment,
        hull: Span,
        by_name: &HashMap<(Symbol, Symbol), Vec<usize>>,
        rows: &[Held],
    ) -> Vec<(usize, f64)> {
        let symbol = |text: &Text| self.cost_model.facts().symbols.get(text);
        let named = seat.pods.iter().filter_map(|tenant| {
            let places = by_name.get(&(symbol(&tenant.namespace)?, symbol(&tenant.pod)?))?;
            Some(
                places
                    .iter()
                    .map(|&place| (place, rows[place].gpus_on(seat, tenant.compute_slices))),
            )
        });
        named.flatten().filter(|&(place, _)| rows[place].span.overlap(hull).is_some()).collect()
    }

    fn attribute(
        &self,
        track: &Track<DeviceAssignment, DeviceActivity>,
        tenants: &[(usize, f64)],
        unnamed: &[Span],
        rows: &mut [Held],
        gathered: &mut Gathered,
    ) {
        let hours = self.timeline.hourly();
        for &(place, gpus) in tenants {
            let Some((_, workload)) = rows[place].counts_for else { continue };
            let beside = tenants
                .iter()
                .filter(|&&(other, _)| rows[other].span.overlap(rows[place].span).is_some());
            let allocated =
                beside.map(|&(_, gpus)| gpus).sum::<f64>() / rows[place].device.to_f64();
            let row = &mut rows[place];
            let weight = Weight {
                gpus,
                rate: 0.0,
                allocated: Some(allocated.clamp(1e-6, 1.0))
                    .filter(|&part| part > 0.999 || row.span.minus(unnamed) == [row.span]),
                memory_mib: row.memory_mib(),
                overhead: row.overhead(&track.subject),
            };
            let Some(meter) = row.curve.meter(CostCategory::Gpu) else { continue };
            let priced = |span: Span| Weight {
                rate: self.scale.cost(meter.read(Share::ONE, span)) / span.seconds() as f64,
                ..weight
            };
            let (sums, total) = &mut **row.measured.get_or_insert_default();
            let mut whole = DeviceActivity::default();
            let has_one_price = row.curve.steps.len() == 1;
            for (stretch, piece) in track.during(row.span) {
                let fraction = stretch.fraction(piece);
                whole.add_scaled(&stretch.figures, fraction as f32);
                if !has_one_price {
                    let weight = Weight { gpus: gpus * fraction, ..priced(piece) };
                    sums.measure(&stretch.figures, weight);
                }
                if row.member.is_some() {
                    let kernel = &mut gathered.workloads[workload].kernel;
                    kernel.resize(hours.columns, Mean::default());
                    let own = stretch.figures.gauge(GpuMetric::Utilization);
                    let each = gpus / stretch.span().seconds() as f64;
                    hours.spread(piece, |column, seconds| kernel[column].add(own, seconds * each));
                }
            }
            if has_one_price {
                sums.measure(&whole, priced(Span::new(0, HOUR)));
            }
            total.add_scaled(&whole, 1.0);
        }
    }
}

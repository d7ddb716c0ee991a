//! The one scan that joins the ledger's GPU allocations to what their devices were measured to do.

use rayon::prelude::*;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::price::CostCurve;
use slicebook_accounting::report::row_keys::{FilterResultCache, RowKeys};
use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Seconds, Span};
use slicebook_model::units::{CostCategory, CurrencyScale, IdleReason, Share};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{AssignmentScope, DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::NodeRollups;
use slicebook_model::usage::track::{FINEST_BUCKET, Track};

use super::gpu_allocation::{
    AllocationsByPod, DeviceUser, GpuAllocation, TotalsIndex, sum_pod_shares,
};
use super::heatmap::DeviceSeries;
use super::inference_server::{InferenceServers, ServerMember};
use super::keys::{OrderedMap, WorkloadKey};
use super::options::HeatmapMetric;
use super::sums::{ActivitySums, Attribution, Mean};
use super::timeline::Timeline;
use super::totals::EfficiencyTotals;

/// Fixed, not the number of cores, so that sums come out the same on every machine.
const TASKS: usize = 8;
const NODES_PER_TASK_MIN: usize = 16;

type DeviceTrack = Track<DeviceAssignment, DeviceActivity>;

/// A node period with its prices.
#[derive(Clone, Copy)]
struct PricedPeriod<'a> {
    /// Its index in the ledger.
    index: usize,
    period: &'a NodePeriod,
    curve: &'a CostCurve,
}

fn is_same_node(a: &PricedPeriod, b: &PricedPeriod) -> bool {
    a.period.machine.cluster == b.period.machine.cluster
        && a.period.machine.node == b.period.machine.node
}

/// A query, prepared for scanning.
pub struct EfficiencyScan<'a> {
    cost_model: &'a CostModel,
    pub scale: CurrencyScale,
    pub row_keys: RowKeys<'a>,
    window: Span,
    /// From the first to the last measurement on the window's days.
    measured: Span,
    /// The length of the longest rollup bucket among those.
    bucket_length: Seconds,
    pub timeline: Timeline,
    heatmap_metric: HeatmapMetric,
    pub servers: InferenceServers<'a>,
}

impl<'a> EfficiencyScan<'a> {
    pub fn new(
        resolved: &'a ResolvedQuery,
        heatmap_metric: HeatmapMetric,
    ) -> Result<EfficiencyScan<'a>, ReportError> {
        let cost_model = resolved.model;
        let window = resolved.period.window;
        let mut measured: Option<Span> = None;
        let mut longest_bucket: Option<Seconds> = None;
        for rollup in cost_model.measurements().0.values().flat_map(|node| node.during(window)) {
            let Some(hull) = rollup.hull() else { continue };
            if hull.overlap(window).is_some() {
                measured = Some(measured.map_or(hull, |span| span.hull(hull)));
                longest_bucket = longest_bucket.max(Some(rollup.bucket_length()));
            }
        }
        let measured = measured.unwrap_or(Span::new(window.start, window.start + 1));
        let bucket_length = longest_bucket.unwrap_or(FINEST_BUCKET);
        Ok(EfficiencyScan {
            cost_model,
            scale: cost_model.scale(),
            row_keys: RowKeys::new(cost_model, &resolved.filter, &resolved.query.group_by)?,
            window,
            measured,
            bucket_length,
            timeline: Timeline::over(measured.clamped(window), bucket_length),
            heatmap_metric,
            servers: InferenceServers::new(cost_model, window),
        })
    }

    /// A warning for a short window that starts or ends inside a long rollup bucket.
    pub fn resolution_note(&self) -> Option<String> {
        let is_coarse =
            self.bucket_length > FINEST_BUCKET && self.window.seconds() < 7 * self.bucket_length;
        let cuts_a_bucket = [self.window.start, self.window.end]
            .into_iter()
            .any(|edge| edge % self.bucket_length != 0 && self.measured.contains(edge));
        if !is_coarse || !cuts_a_bucket {
            return None;
        }
        let unit = if self.bucket_length == HOUR { "hour" } else { "day (UTC)" };
        Some(format!(
            "Samples of this age are rolled up by the {unit}, \
             so a part of one shows the average of all of it."
        ))
    }

    pub fn run(&self) -> EfficiencyTotals<'a> {
        let periods: Vec<PricedPeriod> = self
            .cost_model
            .gpu_node_periods_in(self.window)
            .map(|(index, period, curve)| PricedPeriod { index, period, curve })
            .collect();
        let nodes: Vec<&[PricedPeriod]> = periods.chunk_by(is_same_node).collect();
        let nodes_per_task = nodes.len().div_ceil(TASKS).max(NODES_PER_TASK_MIN);
        let parts: Vec<EfficiencyTotals> =
            nodes.par_chunks(nodes_per_task).map(|nodes| self.run_task(nodes)).collect();
        parts.into_iter().reduce(EfficiencyTotals::merged).unwrap_or_default()
    }

    fn run_task(&self, nodes: &[&[PricedPeriod<'a>]]) -> EfficiencyTotals<'a> {
        let mut task = ScanTask {
            scan: self,
            filter_results: FilterResultCache::default(),
            totals: EfficiencyTotals::default(),
        };
        for periods in nodes {
            task.scan_node(periods);
        }
        task.totals
    }

    fn device_tracks<'r>(&self, rollups: &'r NodeRollups) -> impl Iterator<Item = &'r DeviceTrack> {
        rollups.during(self.window).flat_map(|rollup| &rollup.devices)
    }

    /// When pods had parts of devices that no sample names them for.
    ///
    /// dcgm-exporter names only one of the pods that share a GPU.
    fn unnamed_sharing(
        &self,
        rollups: &NodeRollups,
        by_pod: &AllocationsByPod,
        allocations: &[GpuAllocation],
    ) -> Vec<Span> {
        let mut is_unnamed: Vec<bool> =
            allocations.iter().map(GpuAllocation::is_part_of_a_device).collect();
        if !is_unnamed.contains(&true) {
            return Vec::new();
        }
        for track in self.device_tracks(rollups) {
            for user in by_pod.users_of(&track.subject, self.window, allocations) {
                is_unnamed[user.allocation] = false;
            }
        }
        let mut spans = Vec::new();
        for (allocation, is_unnamed) in allocations.iter().zip(is_unnamed) {
            // A brief pod can come and go between two samples.
            if is_unnamed && allocation.span.seconds() > FINEST_BUCKET {
                spans.push(allocation.span);
            }
        }
        Span::union(spans)
    }
}

/// The state of one thread's share of the scan.
struct ScanTask<'s, 'a> {
    scan: &'s EfficiencyScan<'a>,
    filter_results: FilterResultCache,
    totals: EfficiencyTotals<'a>,
}

impl<'a> ScanTask<'_, 'a> {
    fn scan_node(&mut self, periods: &[PricedPeriod<'a>]) {
        let scan = self.scan;
        // A server's tokens are shared by all its pods, even those that the filter leaves out.
        let is_needed = !scan.servers.is_empty()
            || periods.iter().any(|priced| scan.row_keys.may_pass(priced.index, CostCategory::Gpu));
        if !is_needed {
            return;
        }
        let mut allocations = Vec::new();
        for &priced in periods {
            let first = allocations.len();
            self.read_allocations(priced, &mut allocations);
            sum_pod_shares(&mut allocations[first..]);
        }
        let node = &periods[0].period.machine;
        if let Some(rollups) = scan.cost_model.measurements().node(&node.cluster, &node.node) {
            self.join_measurements(periods, rollups, &mut allocations);
        }
        self.add_to_totals(periods[0].period, &allocations);
    }

    /// Appends the GPU allocations of one node period.
    fn read_allocations(
        &mut self,
        priced: PricedPeriod<'a>,
        allocations: &mut Vec<GpuAllocation<'a>>,
    ) {
        let PricedPeriod { index, period, curve } = priced;
        let scan = self.scan;
        let Some(meter) = curve.meter(CostCategory::Gpu) else { return };
        for (row, span) in period.rows_in(scan.window) {
            let allocation = scan.cost_model.allocation(row);
            let share = allocation.charged[CostCategory::Gpu as usize];
            if share == Share::ZERO {
                continue;
            }
            let Some(grant) = scan.cost_model.grant(allocation) else { continue };
            let pod = scan.cost_model.pod(row.pod_version);
            let profile = grant.profile.as_ref();

            let key = scan.row_keys.node_periods[index] | scan.row_keys.row(row, allocation);
            let passes_filter = self.filter_results.of(&scan.row_keys, key)[0];
            let mut counts_towards = None;
            if passes_filter {
                let group = (key | scan.row_keys.categories[CostCategory::Gpu as usize]).group;
                let workload = self.workload_index(WorkloadKey {
                    cluster: &period.machine.cluster,
                    namespace: pod.namespace,
                    name: pod.workload,
                });
                counts_towards = Some(TotalsIndex { group, workload });
            }

            let member = ServerMember {
                node_period: period,
                curve,
                span,
                share,
                profile,
                pod,
                passes_filter,
                utilization: Mean::default(),
            };
            let mut server_member = None;
            if scan.servers.may_include(&member) {
                server_member = Some(self.totals.server_members.len());
                self.totals.server_members.push(member);
            }

            allocations.push(GpuAllocation {
                node_period: period,
                curve,
                span,
                pod,
                pod_version: row.pod_version,
                share,
                profile,
                device_share: device_share(period, profile, share),
                pod_share: share,
                counts_towards,
                server_member,
                figures: meter.read(share, span),
                measured: None,
            });
        }
    }

    fn workload_index(&mut self, key: WorkloadKey<'a>) -> usize {
        let entry = self.totals.workloads.entry(key);
        let index = entry.index();
        entry.or_default();
        index
    }

    /// The times in which the filter lets the node's unallocated devices be seen.
    fn visible_idle_spans(&mut self, periods: &[PricedPeriod]) -> Vec<Span> {
        let keys = &self.scan.row_keys;
        let unallocated = keys.idle_key | keys.reasons[IdleReason::Free as usize];
        let mut spans = Vec::new();
        for priced in periods {
            let key =
                keys.node_periods[priced.index] | keys.idle_profiles[priced.index] | unallocated;
            if self.filter_results.of(keys, key)[0] {
                spans.extend(priced.period.span.overlap(self.scan.window));
            }
        }
        Span::union(spans)
    }

    /// Attributes each device's activity to the allocations on it, and adds it to the heatmap.
    fn join_measurements(
        &mut self,
        periods: &[PricedPeriod<'a>],
        rollups: &'a NodeRollups,
        allocations: &mut [GpuAllocation],
    ) {
        let scan = self.scan;
        let node_name = &periods[0].period.machine.node;
        let visible_idle = self.visible_idle_spans(periods);
        let by_pod = AllocationsByPod::new(scan.cost_model.facts(), allocations);
        let unnamed_sharing = scan.unnamed_sharing(rollups, &by_pod, allocations);

        let mut devices: OrderedMap<(&Text, &Text), DeviceSeries> = OrderedMap::default();
        for track in scan.device_tracks(rollups) {
            let Some(measured) = track.hull().and_then(|hull| hull.overlap(scan.window)) else {
                continue;
            };
            let device = &track.subject;
            let users = by_pod.users_of(device, measured, allocations);
            for &user in &users {
                let Some(index) = allocations[user.allocation].counts_towards else { continue };
                let attribution = attribution(user, &users, device, &unnamed_sharing, allocations);
                let allocation = &mut allocations[user.allocation];
                self.attribute(track, attribution, allocation, index.workload);
            }

            let memory_mib =
                users.first().and_then(|user| allocations[user.allocation].memory_mib());
            for span in heatmap_spans(device, measured, &users, allocations, &visible_idle) {
                devices
                    .entry((&device.gpu_uuid, &device.name))
                    .or_insert_with(|| DeviceSeries::new(node_name, &device.name, &scan.timeline))
                    .add(track, span, scan.heatmap_metric, memory_mib, &scan.timeline);
            }
        }
        self.totals.devices.extend(devices.into_values());
    }

    /// Adds one device's activity to one allocation, at the prices of the time.
    fn attribute(
        &mut self,
        track: &DeviceTrack,
        unpriced: Attribution,
        allocation: &mut GpuAllocation,
        workload: usize,
    ) {
        let Some(meter) = allocation.curve.meter(CostCategory::Gpu) else { return };
        let scale = self.scan.scale;
        let price_in =
            |span: Span| scale.cost(meter.read(Share::ONE, span)) / span.seconds() as f64;
        let hours = self.scan.timeline.hourly();
        let measured = allocation.measured.get_or_insert_default();
        // With one price, the buckets can be added up first and priced once.
        let has_one_price = allocation.curve.is_flat();

        let mut activity = DeviceActivity::default();
        for (bucket, piece) in track.during(allocation.span) {
            let fraction = bucket.fraction(piece);
            activity.add_scaled(&bucket.figures, fraction as f32);
            if !has_one_price {
                let gpus = unpriced.gpus * fraction;
                let priced =
                    Attribution { gpus, price_per_gpu_second: price_in(piece), ..unpriced };
                measured.sums.add_activity(&bucket.figures, priced);
            }
            if allocation.server_member.is_some() {
                let hourly = &mut self.totals.workloads[workload].hourly_utilization;
                hourly.resize(hours.columns, Mean::default());
                let utilization = bucket.figures.gauge(GpuMetric::Utilization);
                let weight = unpriced.gpus / bucket.span().seconds() as f64;
                hours.spread(piece, |column, seconds| {
                    hourly[column].add(utilization, seconds * weight);
                });
            }
        }
        if has_one_price {
            let price_per_gpu_second = price_in(Span::new(0, HOUR));
            measured.sums.add_activity(&activity, Attribution { price_per_gpu_second, ..unpriced });
        }
        measured.device.add_scaled(&activity, 1.0);
    }

    fn add_to_totals(&mut self, period: &'a NodePeriod, allocations: &[GpuAllocation<'a>]) {
        let totals = &mut self.totals;
        let mut node_sums = ActivitySums::default();
        for allocation in allocations {
            let Some(index) = allocation.counts_towards else { continue };
            let GpuAllocation { span, share, pod_share, .. } = *allocation;
            let measured = allocation.measured.as_deref();
            let group = totals.groups.entry(index.group).or_default();
            let workload = &mut totals.workloads[index.workload];

            workload
                .add_pod_time(span, span.seconds() as f64 * share.to_f64() / pod_share.to_f64());
            for sums in [group, &mut workload.sums, &mut node_sums] {
                sums.allocated += allocation.figures;
                if let Some(measured) = measured {
                    sums.merge(&measured.sums);
                }
            }
            if let Some(member) = allocation.server_member
                && let Some(measured) = measured
            {
                totals.server_members[member].utilization =
                    measured.sums.mean(GpuMetric::Utilization);
            }
            if let Some(kind) = allocation.sole_device() {
                workload.evidence.entry(kind).or_default().add_allocation(span, measured);
            }
        }
        if !node_sums.allocated.is_zero() {
            totals.nodes.push((period, node_sums));
        }
    }
}

/// The size of one device of `profile`. If the node no longer lists it, the allocation is one.
fn device_share(period: &NodePeriod, profile: Option<&Text>, allocated: Share) -> Share {
    match period.supply.devices.iter().find(|group| group.profile.as_ref() == profile) {
        Some(group) => group.size,
        None if profile.is_some() => allocated,
        None => Share::ONE,
    }
}

/// How a device's activity counts towards one of its `users`. The price is still to be set.
fn attribution(
    user: DeviceUser,
    users: &[DeviceUser],
    device: &DeviceAssignment,
    unnamed_sharing: &[Span],
    allocations: &[GpuAllocation],
) -> Attribution {
    let allocation = &allocations[user.allocation];
    let concurrent_gpus: f64 = users
        .iter()
        .filter(|other| allocations[other.allocation].span.overlap(allocation.span).is_some())
        .map(|other| other.gpus)
        .sum();
    let fraction = (concurrent_gpus / allocation.device_share.to_f64()).clamp(1e-6, 1.0);
    let all_pods_are_known =
        fraction > 0.999 || allocation.span.minus(unnamed_sharing) == [allocation.span];
    Attribution {
        gpus: user.gpus,
        price_per_gpu_second: 0.0,
        allocated_fraction: all_pods_are_known.then_some(fraction),
        memory_mib: allocation.memory_mib(),
        sharing_overhead: allocation.sharing_overhead(device),
    }
}

/// When the heatmap shows a device: while a pod that passes the filter has it, or while it is
/// unallocated and the filter lets idle be seen.
fn heatmap_spans(
    device: &DeviceAssignment,
    measured: Span,
    users: &[DeviceUser],
    allocations: &[GpuAllocation],
    visible_idle: &[Span],
) -> Vec<Span> {
    let mut shown = Vec::new();
    let mut hidden = Vec::new();
    for user in users {
        let allocation = &allocations[user.allocation];
        if allocation.counts_towards.is_some() {
            shown.push(allocation.span);
        } else {
            hidden.push(allocation.span);
        }
    }
    // Usage from a CSV file knows a device only while its pod has it.
    if device.scope == AssignmentScope::Device {
        let hidden = Span::union(hidden);
        for span in visible_idle.iter().filter_map(|span| span.overlap(measured)) {
            shown.extend(span.minus(&hidden));
        }
    }
    Span::union(shown)
}

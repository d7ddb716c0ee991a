//! Joins each inference server's scraped traffic to the cost of all the GPUs allocated to it.

use std::collections::BTreeMap;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::report::scan::{GroupValues, Scan};
use slicebook_accounting::report::{Dimension, NONE, ReportError, ResolvedQuery};
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::{Seconds, Span};
use slicebook_model::units::{CostFigures, CurrencyScale};
use slicebook_model::usage::serving::InferenceRuntime;

use super::latency::LatencyHistogram;
use super::serving_workload::{ServingSums, ServingWorkload};
use super::setup_change::{SetupPeriod, describe_setup};
use super::token_cost::{ModelTokenCost, SumsByModel, TokenSums, model_costs};
use crate::efficiency::inference_server::{ServerMember, ServerTrack};
use crate::efficiency::keys::{OrderedMap, PodKey, WorkloadKey};
use crate::efficiency::scan::EfficiencyScan;
use crate::efficiency::sums::{Mean, gpu_hours};
use crate::efficiency::timeline::Timeline;
use crate::efficiency::totals::EfficiencyTotals;

/// The inference section of the efficiency report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// The most expensive first.
    pub models: Vec<ModelTokenCost>,
    /// The most expensive first.
    pub servers: Vec<ServingWorkload>,
}

/// Every served model and serving workload, the most expensive first.
pub struct InferenceAnalysis<'a> {
    pub models: Vec<ModelTokenCost>,
    pub servers: OrderedMap<WorkloadKey<'a>, ServingWorkload>,
    /// From each workload in a server that spans several pods to the workload of its leader.
    leaders: HashMap<WorkloadKey<'a>, WorkloadKey<'a>>,
}

/// The inference servers that a workload's pods are, or are part of.
#[derive(Clone, Copy)]
pub struct ServedBy<'a> {
    pub serving: &'a ServingWorkload,
    pub spans_pods: bool,
}

impl<'a> InferenceAnalysis<'a> {
    pub fn served_by(&self, workload: &WorkloadKey<'a>) -> Option<ServedBy<'_>> {
        let leader = self.leaders.get(workload);
        let serving = self.servers.get(leader.unwrap_or(workload))?;
        Some(ServedBy { serving, spans_pods: leader.is_some() })
    }
}

pub fn analyze<'a>(
    resolved: &'a ResolvedQuery,
    scan: &EfficiencyScan<'a>,
    totals: &EfficiencyTotals<'a>,
    may_see_idle: bool,
) -> Result<InferenceAnalysis<'a>, ReportError> {
    let facts = resolved.model.facts();
    let servers = scan.servers.group_by_leader(&totals.server_members);
    let idle_factors = if may_see_idle && !servers.is_empty() {
        idle_factors(resolved)?
    } else {
        CostByPool::default()
    };
    let mut accumulator = Accumulator {
        pricing: Pricing { facts, scale: scan.scale, timeline: scan.timeline, idle_factors },
        by_model: SumsByModel::new(),
        by_workload: OrderedMap::default(),
        leaders: HashMap::default(),
    };
    for (leader, members) in &servers {
        accumulator.add_server(leader, members, &scan.servers.tracks[leader]);
    }

    let Accumulator { by_model, mut by_workload, leaders, .. } = accumulator;
    by_workload.sort_by(|_, a, _, b| {
        b.tokens
            .cost
            .total_cmp(&a.tokens.cost)
            .then(b.tokens.scraped_gpu_hours.total_cmp(&a.tokens.scraped_gpu_hours))
    });
    let servers = by_workload
        .into_iter()
        .map(|(key, sums)| (key, sums.summarize(key, totals.workloads.get(&key), facts)))
        .collect();
    Ok(InferenceAnalysis { models: model_costs(&by_model, may_see_idle), servers, leaders })
}

/// Keyed by cluster, namespace, workload and GPU model.
type CostByPool = HashMap<GroupValues, f64>;

fn cost_by_pool(resolved: &ResolvedQuery, share_idle: bool) -> Result<CostByPool, ReportError> {
    let dimensions =
        [Dimension::Cluster, Dimension::Namespace, Dimension::Workload, Dimension::GpuModel];
    let scale = resolved.model.scale();
    let groups = Scan { share_idle, ..resolved.scan(&dimensions) }.run()?.groups;
    Ok(groups.into_iter().map(|group| (group.values, scale.cost(group.series.total()))).collect())
}

/// The factor by which sharing idle cost raises each pool's cost.
fn idle_factors(resolved: &ResolvedQuery) -> Result<CostByPool, ReportError> {
    let allocated = cost_by_pool(resolved, false)?;
    let mut factors = CostByPool::default();
    for (pool, cost_with_idle) in cost_by_pool(resolved, true)? {
        if let Some(&cost) = allocated.get(&pool)
            && cost > 0.0
        {
            factors.insert(pool, cost_with_idle / cost);
        }
    }
    Ok(factors)
}

/// A period in which one server had the same pods.
struct ServerPeriod<'p, 'a> {
    span: Span,
    /// The leader's workload.
    workload: WorkloadKey<'a>,
    members: &'p [&'p ServerMember<'a>],
}

/// What one model produced in a [`ServerPeriod`].
struct ModelTraffic {
    runtime: InferenceRuntime,
    tokens: f64,
    scraped: Vec<Span>,
    /// Its fraction of the server's GPUs. A server's models share them equally.
    gpu_fraction: f64,
}

struct Accumulator<'a> {
    pricing: Pricing<'a>,
    by_model: SumsByModel<'a>,
    by_workload: OrderedMap<WorkloadKey<'a>, ServingSums<'a>>,
    leaders: HashMap<WorkloadKey<'a>, WorkloadKey<'a>>,
}

impl<'a> Accumulator<'a> {
    /// Cuts a server's life wherever one of its pods starts or ends, and adds each period.
    fn add_server(
        &mut self,
        leader_pod: &PodKey<'a>,
        all_members: &[&ServerMember<'a>],
        tracks: &[&'a ServerTrack],
    ) {
        let spans = all_members.iter().map(|member| member.span);
        let Some(lifetime) = spans.clone().reduce(Span::hull) else { return };
        for span in lifetime.cut(spans.flat_map(|span| [span.start, span.end])) {
            let mut members = all_members.to_vec();
            members.retain(|member| member.span.contains(span.start));
            let Some(leader) = members.iter().find(|member| member.pod.name == leader_pod.name)
            else {
                continue;
            };
            if !members.iter().any(|member| member.passes_filter) {
                continue;
            }
            let workload = leader.workload();
            self.add_period(&ServerPeriod { span, workload, members: &members }, tracks);
            if members.iter().any(|member| member.pod.name != leader_pod.name) {
                self.leaders.extend(members.iter().map(|member| (member.workload(), workload)));
            }
        }
    }

    fn add_period(&mut self, period: &ServerPeriod<'_, 'a>, tracks: &[&'a ServerTrack]) {
        let pricing = &self.pricing;
        let sums = self
            .by_workload
            .entry(period.workload)
            .or_insert_with(|| ServingSums::new(tracks[0].subject.runtime, &pricing.timeline));
        let mut setup_period = SetupPeriod {
            setup: describe_setup(period.members),
            span: period.span,
            tokens: TokenSums::default(),
            latencies: LatencyHistogram::default(),
        };

        let models = tracks_by_model(tracks, period.span, pricing.facts.text(period.workload.name));
        let gpu_fraction = 1.0 / models.len() as f64;
        for (model, tracks) in models {
            let runtime = tracks[0].subject.runtime;
            sums.runtime = runtime;
            sums.models.insert(model);
            let mut traffic =
                ModelTraffic { runtime, tokens: 0.0, scraped: Vec::new(), gpu_fraction };
            for track in tracks {
                let counts = add_traffic(track, period, &pricing.timeline, &mut traffic, sums);
                setup_period.latencies.add(&track.subject.bounds, &counts);
            }
            for member in period.members.iter().filter(|member| member.passes_filter) {
                pricing.add_cost_by_column(member, &traffic, &mut sums.tokens_by_column);
                let tokens = pricing.token_sums(member, period, &traffic);
                let node_group = (&member.node_period.machine.cluster, member.node_group());
                self.by_model
                    .entry(model)
                    .or_default()
                    .entry(node_group)
                    .or_default()
                    .merge(&tokens);
                setup_period.tokens.merge(&tokens);
                if member.pod.workload == period.workload.name {
                    sums.own_scraped_gpu_hours += tokens.scraped_gpu_hours;
                }
            }
        }

        sums.replica_spans.push(period.span);
        sums.tokens.merge(&setup_period.tokens);
        // While its pods come and go, a server is not scraped and has no setup of its own.
        if setup_period.tokens.scraped_gpu_hours > 0.0 {
            sums.setup_periods.push(setup_period);
        }
    }
}

impl ServerPeriod<'_, '_> {
    fn total_gpus(&self) -> f64 {
        self.members.iter().map(|member| member.share.to_f64()).sum()
    }

    /// The fraction of the server's GPUs that pass the filter.
    fn passing_fraction(&self) -> f64 {
        let passing = self.members.iter().filter(|member| member.passes_filter);
        passing.map(|member| member.share.to_f64()).sum::<f64>() / self.total_gpus()
    }
}

/// The tracks that have data in `span`. A server that names no model gets `default_name`.
fn tracks_by_model<'a>(
    tracks: &[&'a ServerTrack],
    span: Span,
    default_name: &'a str,
) -> BTreeMap<&'a str, Vec<&'a ServerTrack>> {
    let mut scraped = tracks.to_vec();
    scraped.retain(|track| track.during(span).next().is_some());
    // The time in which a server was not scraped still counts against a model's coverage.
    if scraped.is_empty() {
        scraped.push(tracks[0]);
    }
    let mut models: BTreeMap<&str, Vec<&ServerTrack>> = BTreeMap::new();
    for track in scraped {
        let model = &track.subject.model;
        let name = if model.is_empty() { default_name } else { model.as_str() };
        models.entry(name).or_default().push(track);
    }
    models
}

/// Adds a track to its model's traffic and its workload's sums.
/// Returns the number of requests in each of the track's latency buckets.
fn add_traffic(
    track: &ServerTrack,
    period: &ServerPeriod,
    timeline: &Timeline,
    model: &mut ModelTraffic,
    sums: &mut ServingSums,
) -> Vec<f64> {
    let hours = timeline.hourly();
    let passing_fraction = period.passing_fraction();
    let mut latency_counts = vec![0.0; track.subject.bounds.len() + 1];
    for (bucket, piece) in track.during(period.span) {
        let traffic = &bucket.figures;
        let fraction = bucket.fraction(piece);
        model.tokens += traffic.tokens * fraction;
        for (total, count) in latency_counts.iter_mut().zip(&traffic.latencies) {
            *total += count * fraction;
        }

        let per_second = 1.0 / bucket.span().seconds() as f64;
        timeline.spread(piece, |column, seconds| {
            sums.traffic_by_column[column].add_scaled(traffic, seconds * per_second);
            let tokens = sums.tokens_by_column[column].tokens.get_or_insert(0.0);
            *tokens += traffic.tokens * seconds * per_second * passing_fraction;
        });
        hours.spread(piece, |column, seconds| {
            sums.hourly_traffic[column].add_scaled(traffic, seconds * per_second);
        });

        match model.scraped.last_mut() {
            Some(last) if last.end == piece.start => last.end = piece.end,
            _ => model.scraped.push(piece),
        }
    }
    latency_counts
}

/// What it takes to put a cost on a server's members.
struct Pricing<'a> {
    facts: &'a Facts,
    scale: CurrencyScale,
    timeline: Timeline,
    idle_factors: CostByPool,
}

impl Pricing<'_> {
    fn idle_factor(&self, member: &ServerMember) -> f64 {
        let [cluster, namespace, workload] = member.workload().parts(self.facts);
        let gpu_model = member.node_period.machine.model_name().unwrap_or(NONE);
        let pool = [cluster, namespace, workload, gpu_model];
        self.idle_factors.get(&pool.map(Text::from)[..]).copied().unwrap_or(1.0)
    }

    /// Adds what a member cost while the model was scraped to each column of the timeline.
    fn add_cost_by_column(
        &self,
        member: &ServerMember,
        model: &ModelTraffic,
        columns: &mut [TokenSums],
    ) {
        for &span in &model.scraped {
            let mut start = span.start.max(self.timeline.start);
            self.timeline.spread(span, |column, seconds| {
                let piece = Span::new(start, start + seconds as Seconds);
                let figures = member.figures(piece);
                columns[column].cost += self.scale.cost(figures) * model.gpu_fraction;
                columns[column].has_unpriced |= figures.unpriced_time > 0;
                start = piece.end;
            });
        }
    }

    /// One member's part of a model's tokens and cost.
    fn token_sums(
        &self,
        member: &ServerMember,
        period: &ServerPeriod,
        model: &ModelTraffic,
    ) -> TokenSums {
        let scraped: CostFigures = model.scraped.iter().map(|&span| member.figures(span)).sum();
        let cost = self.scale.cost(scraped) * model.gpu_fraction;
        let counts_tokens = model.runtime != InferenceRuntime::Triton;
        let tokens = model.tokens * member.share.to_f64() / period.total_gpus();
        let allocation_fraction =
            model.gpu_fraction * period.span.seconds() as f64 / member.span.seconds() as f64;
        TokenSums {
            tokens: counts_tokens.then_some(tokens),
            scraped_gpu_hours: gpu_hours(scraped) * model.gpu_fraction,
            cost,
            cost_with_idle: cost * self.idle_factor(member),
            has_unpriced: scraped.unpriced_time > 0,
            allocated_gpu_hours: gpu_hours(member.figures(period.span)) * model.gpu_fraction,
            utilization: Mean {
                sum: member.utilization.sum * allocation_fraction,
                weight: member.utilization.weight * allocation_fraction,
            },
        }
    }
}

//! What inference servers made, for the cost of every GPU that they held meanwhile.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::inference_server::{Member, setup};
use super::latency::{Latencies, LatencyPercentile};
use super::queue::{self, QueueVerdict};
use super::scan::{Gathered, Pass, Table, WorkloadKey};
use super::setup_change::{SetupChange, Stint, changes};
use super::sums::{Mean, Utilization, hours_of, tidy};
use super::timeline::Timeline;
use slicebook_accounting::report::scan::Scan;
use slicebook_accounting::report::{Dimension, NONE, ReportError, ResolvedQuery};
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::units::{CostFigures, CurrencyScale};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::serving::{
    BATCH_BINS, InferenceRuntime, InferenceServer, ServingTraffic,
};
use slicebook_model::usage::track::Track;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Inference {
    /// The dearest first.
    pub models: Vec<ModelTokenCost>,
    pub servers: Vec<ServingWorkload>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelTokenCost {
    pub model: Text,
    #[serde(flatten)]
    pub total: TokenCost,
    pub node_groups: Vec<NodeGroupTokenCost>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeGroupTokenCost {
    pub cluster: Text,
    /// Its node pool, else its instance type, else its node.
    pub node_group: Text,
    #[serde(flatten)]
    pub total: TokenCost,
}

/// Over the time in which the servers were scraped. A cost per token is `null` without tokens or without a price.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TokenCost {
    /// Generated ones. `null` for Triton, which counts none.
    pub tokens: Option<f64>,
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
    /// With the pods' share of idle. Also `null` for those who may not see that.
    pub cost_per_million_tokens_with_idle: Option<f64>,
    /// The part of their GPU-hours in which they were scraped.
    pub coverage: f64,
    pub kernel: Utilization,
}

/// One workload's servers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServingWorkload {
    pub cluster: Text,
    pub namespace: Text,
    pub workload: Text,
    pub runtime: InferenceRuntime,
    pub models: Vec<Text>,
    /// The mean, while there was any.
    pub replicas: f64,
    pub verdict: QueueVerdict,
    pub kernel: Utilization,
    /// Of one replica.
    pub mean_queue: Option<f64>,
    pub queue_grows: bool,
    pub mean_batch: Option<f64>,
    /// The part of its working time with batches of three or fewer.
    pub small_batches: Option<f64>,
    pub kv_cache_peak: Option<f64>,
    pub p99: Option<LatencyPercentile>,
    /// The part of its GPU-hours in which it was scraped.
    pub coverage: f64,
    /// For each column of the heatmap, the percent of the time at batches of none, 1, 2 to 3, and so on up to 64 and more.
    pub batches: Vec<Option<[u8; BATCH_BINS]>>,
    pub queues: Vec<Option<f64>>,
    /// For each column too.
    pub costs_per_million_tokens: Vec<Option<f64>>,
    pub changes: Vec<SetupChange>,
}

/// Tokens, and the GPUs that were held while they were counted.
#[derive(Clone, Default)]
pub struct Output {
    tokens: Option<f64>,
    hours: f64,
    pub cost: f64,
    with_idle: f64,
    has_unpriced: bool,
    /// Scraped or not.
    held_hours: f64,
    kernel: Mean,
}

impl Output {
    pub fn join(&mut self, other: &Output) {
        self.tokens = self.tokens.into_iter().chain(other.tokens).reduce(|a, b| a + b);
        self.hours += other.hours;
        self.cost += other.cost;
        self.with_idle += other.with_idle;
        self.has_unpriced |= other.has_unpriced;
        self.held_hours += other.held_hours;
        self.kernel.join(other.kernel);
    }

    pub fn per_million(&self, cost: f64) -> Option<f64> {
        self.tokens
            .filter(|&tokens| tokens >= 0.5 && !self.has_unpriced)
            .map(|tokens| tidy(cost / tokens * 1e6))
    }

    fn coverage(&self) -> f64 {
        tidy((self.hours / self.held_hours.max(1e-12)).min(1.0))
    }

    fn shown(&self, sees_idle: bool) -> TokenCost {
        let coverage =
            tidy((self.kernel.weight / HOUR as f64 / self.held_hours.max(1e-12)).min(1.0));
        TokenCost {
            tokens: self.tokens.map(f64::round),
            gpu_hours: tidy(self.hours),
            cost: (!self.has_unpriced).then(|| tidy(self.cost)),
            cost_per_million_tokens: self.per_million(self.cost),
            cost_per_million_tokens_with_idle: self
                .per_million(self.with_idle)
                .filter(|_| sees_idle),
            coverage: self.coverage(),
            kernel: Utilization { value: self.kernel.value().map(tidy), coverage },
        }
    }
}

/// What is gathered of one workload's servers.
#[derive(Default)]
struct Tally<'a> {
    runtime: Option<InferenceRuntime>,
    models: BTreeSet<&'a str>,
    output: Output,
    columns: Vec<ServingTraffic>,
    /// By column, only the tokens and their cost.
    outputs: Vec<Output>,
    /// On the finer timeline of verdicts.
    hours: Vec<ServingTraffic>,

    /// Of the workload's own pods, while they were scraped.
    scraped_hours: f64,
    lives: Vec<Span>,
    stints: Vec<Stint>,
}

/// By cluster, namespace, workload and GPU model, what sharing idle multiplies a cost by.
type IdleFactors<'a> = HashMap<Vec<&'a str>, f64>;

fn idle_factors<'a>(resolved_query: &'a ResolvedQuery) -> Result<IdleFactors<'a>, ReportError> {
    let dimensions =
        [Dimension::Cluster, Dimension::Namespace, Dimension::Workload, Dimension::GpuModel];
    let scale = resolved_query.model.scale();
    let costs = |share_idle| {
        let groups =
            Scan { share_idle, ..resolved_query.scan(&dimensions) }.run()?.groups.into_iter();
        Ok::<IdleFactors, ReportError>(
            groups.map(|group| (group.values, scale.cost(group.series.total()))).collect(),
        )
    };
    let own = costs(false)?;
    let mut shared = costs(true)?;
    for (key, cost) in shared.iter_mut() {
        *cost = own.get(key).filter(|&&own| own > 0.0).map_or(1.0, |own| *cost / own);
    }
    Ok(shared)
}

struct Reckoning<'a> {
    scale: CurrencyScale,
    facts: &'a Facts,
    timeline: Timeline,
    hours: Timeline,
    idle: IdleFactors<'a>,
    /// By model, cluster and node group.
    outputs: BTreeMap<(&'a str, (&'a Text, &'a Text)), Output>,
    workloads: Table<WorkloadKey<'a>, Tally<'a>>,
}

impl<'a> Reckoning<'a> {
    /// A period in which one server had the same pods.
    fn period(
        &mut self,
        span: Span,
        leader: &Member<'a>,
        members: &[&Member<'a>],
        tracks: &[&'a Track<InferenceServer, ServingTraffic>],
    ) {
        let facts = self.facts;
        let workload = leader.beside(leader.pod.workload);
        let mut models: BTreeMap<&str, Vec<&Track<InferenceServer, ServingTraffic>>> =
            BTreeMap::new();
        // The time in which a server was not scraped still counts against its coverage.
        let during: Vec<_> =
            tracks.iter().filter(|track| track.during(span).next().is_some()).collect();
        for &track in if during.is_empty() { vec![&tracks[0]] } else { during } {
            let model = Some(track.subject.model.as_str()).filter(|name| !name.is_empty());
            models.entry(model.unwrap_or(facts.text(workload.2))).or_default().push(track);
        }
        let served = self.workloads.entry(workload).or_default();
        served.columns.resize(self.timeline.columns, ServingTraffic::default());
        served.outputs.resize(self.timeline.columns, Output::default());
        served.hours.resize(self.hours.columns, ServingTraffic::default());
        served.lives.push(span);
        let mut stint = Stint {
            setup: setup(members),
            span,
            output: Output::default(),
            latencies: Latencies::default(),
        };
        let all_shares = members.iter().map(|member| member.share.to_f64()).sum::<f64>();
        let of_model = 1.0 / models.len() as f64;
        let passing = members
            .iter()
            .filter(|member| member.passes)
            .map(|member| member.share.to_f64())
            .sum::<f64>()
            / all_shares;
        let scale = self.scale;
        for (model, tracks) in models {
            let mut tokens = 0.0;
            let mut scraped = Vec::<Span>::new();
            let runtime = tracks[0].subject.runtime;
            for track in tracks {
                let mut counts = vec![0.0; track.subject.bounds.len() + 1];
                for (stretch, piece) in track.during(span) {
                    let traffic = &stretch.figures;
                    let fraction = stretch.fraction(piece);
                    tokens += traffic.tokens * fraction;
                    for (sum, count) in counts.iter_mut().zip(&traffic.latencies) {
                        *sum += count * fraction;
                    }
                    let each = 1.0 / stretch.span().seconds() as f64;
                    self.timeline.spread(piece, |column, seconds| {
                        served.columns[column].add_scaled(traffic, seconds * each);
                        *served.outputs[column].tokens.get_or_insert(0.0) +=
                            traffic.tokens * seconds * each * passing;
                    });
                    self.hours.spread(piece, |column, seconds| {
                        served.hours[column].add_scaled(traffic, seconds * each)
                    });
                    match scraped.last_mut() {
                        Some(last) if last.end == piece.start => last.end = piece.end,
                        _ => scraped.push(piece),
                    }
                }
                stint.latencies.add(&track.subject.bounds, &counts);
            }
            served.runtime = Some(runtime);
            served.models.insert(model);
            for member in members.iter().filter(|member| member.passes) {
                let figures: CostFigures = scraped.iter().map(|&span| member.figures(span)).sum();
                for &span in &scraped {
                    let mut from = span.start.max(self.timeline.start);
                    self.timeline.spread(span, |column, seconds| {
                        let piece = Span::new(from, from + seconds as Timestamp);
                        let figures = member.figures(piece);
                        let own = &mut served.outputs[column];
                        own.cost += scale.cost(figures) * of_model;
                        own.has_unpriced |= figures.unpriced_time > 0;
                        from = piece.end;
                    });
                }
                let machine = &member.node_period.machine;
                let pod = member.pod;
                let pool = [
                    &machine.cluster,
                    facts.text(pod.namespace),
                    facts.text(pod.workload),
                    machine.model_name().unwrap_or(NONE),
                ];
                let of_row = of_model * span.seconds() as f64 / member.span.seconds() as f64;
                let output = Output {
                    tokens: (runtime != InferenceRuntime::Triton)
                        .then(|| tokens * member.share.to_f64() / all_shares),
                    hours: hours_of(figures) * of_model,
                    cost: scale.cost(figures) * of_model,
                    with_idle: scale.cost(figures)
                        * of_model
                        * self.idle.get(&pool[..]).unwrap_or(&1.0),
                    has_unpriced: figures.unpriced_time > 0,
                    held_hours: hours_of(member.figures(span)) * of_model,
                    kernel: Mean {
                        sum: member.kernel.sum * of_row,
                        weight: member.kernel.weight * of_row,
                    },
                };
                self.outputs.entry((model, member.node_group())).or_default().join(&output);
                stint.output.join(&output);
                served.scraped_hours += if pod.workload == workload.2 { output.hours } else { 0.0 };
            }
        }
        served.output.join(&stint.output);
        // While its pods come and go, a server makes nothing and has no setup of its own.
        served.stints.extend((stint.output.hours > 0.0).then_some(stint));
    }

    fn models(&self, sees_idle: bool) -> Vec<ModelTokenCost> {
        let outputs: Vec<_> = self.outputs.iter().collect();
        let dearest_first = |a: &TokenCost, b: &TokenCost| {
            (b.cost, b.gpu_hours)
                .partial_cmp(&(a.cost, a.gpu_hours))
                .unwrap_or(std::cmp::Ordering::Equal)
        };
        let mut models = Vec::new();
        for own in outputs.chunk_by(|a, b| a.0.0 == b.0.0) {
            let mut total = Output::default();
            let mut node_groups = Vec::new();
            for &(&(_, (cluster, group)), output) in own {
                total.join(output);
                node_groups.push(NodeGroupTokenCost {
                    cluster: cluster.clone(),
                    node_group: group.clone(),
                    total: output.shown(sees_idle),
                });
            }
            node_groups.sort_by(|a, b| dearest_first(&a.total, &b.total));
            models.push(ModelTokenCost {
                model: own[0].0.0.into(),
                total: total.shown(sees_idle),
                node_groups,
            });
        }
        models.sort_by(|a, b| dearest_first(&a.total, &b.total));
        models
    }
}

fn serving(facts: &Facts, key: WorkloadKey, served: Tally, gathered: &Gathered) -> ServingWorkload {
    let total = queue::total(&served.columns);
    let mut latencies = Latencies::default();
    for stint in served.stints.iter() {
        latencies.join(&stint.latencies);
    }
    let seconds = |spans: &[Span]| spans.iter().map(|span| span.seconds() as f64).sum::<f64>();
    let percents = |column: &ServingTraffic| {
        let all = Some(column.batches.iter().sum::<f64>()).filter(|&all| all > 0.0)?;
        Some(column.batches.map(|seconds| (seconds / all * 100.0).round() as u8))
    };
    let workload = gathered.workloads.get(&key);
    ServingWorkload {
        cluster: key.0.clone(),
        namespace: facts.text(key.1).into(),
        workload: facts.text(key.2).into(),
        runtime: served.runtime.unwrap_or(InferenceRuntime::Vllm),
        models: served.models.into_iter().map(Text::from).collect(),
        replicas: tidy(
            seconds(&served.lives) / seconds(&Span::union(served.lives.iter().copied())),
        ),
        verdict: queue::verdict(&served.hours, workload.map_or(&[], |workload| &workload.kernel)),
        kernel: workload.map_or(served.output.shown(false).kernel, |workload| {
            workload.sums.measure_of(GpuMetric::Utilization)
        }),
        mean_queue: queue::mean_queue(&total).map(tidy),
        queue_grows: queue::grows(&served.columns),
        mean_batch: queue::mean_batch(&total).map(tidy),
        small_batches: queue::small_batches(&total).map(tidy),
        kv_cache_peak: total.cache_peak.map(tidy),
        p99: latencies.p99(),
        coverage: workload.map_or(served.output.coverage(), |own| {
            tidy((served.scraped_hours / hours_of(own.sums.held)).min(1.0))
        }),
        batches: served.columns.iter().map(percents).collect(),
        queues: served
            .columns
            .iter()
            .map(|column| queue::mean_queue(column).map(|mean| (mean * 100.0).round() / 100.0))
            .collect(),
        costs_per_million_tokens: served
            .outputs
            .iter()
            .map(|own| own.per_million(own.cost))
            .collect(),
        changes: changes(served.stints),
    }
}

pub struct Economics<'a> {
    /// Both the dearest first.
    pub models: Vec<ModelTokenCost>,
    pub servers: Table<WorkloadKey<'a>, ServingWorkload>,
    /// For the workloads of servers that span several pods, that of their leaders.
    leaders: HashMap<WorkloadKey<'a>, WorkloadKey<'a>>,
}

/// The servers that a workload's pods are, or are a part of.
#[derive(Clone, Copy)]
pub struct Served<'a> {
    pub serving: &'a ServingWorkload,
    pub spans_pods: bool,
}

impl<'a> Economics<'a> {
    pub fn of(&self, workload: &WorkloadKey<'a>) -> Option<Served<'_>> {
        let leader = self.leaders.get(workload);
        Some(Served {
            serving: self.servers.get(leader.unwrap_or(workload))?,
            spans_pods: leader.is_some(),
        })
    }
}

pub fn economics<'a>(
    resolved_query: &'a ResolvedQuery,
    pass: &Pass<'a>,
    gathered: &Gathered<'a>,
    sees_idle: bool,
) -> Result<Economics<'a>, ReportError> {
    let facts = resolved_query.model.facts();
    let teams = pass.servers.teams(&gathered.members);
    let idle = if sees_idle && !teams.is_empty() {
        idle_factors(resolved_query)?
    } else {
        IdleFactors::default()
    };
    let mut reckoning = Reckoning {
        scale: pass.scale,
        facts,
        timeline: pass.timeline,
        hours: pass.timeline.hourly(),
        idle,
        outputs: BTreeMap::new(),
        workloads: Table::default(),
    };
    let mut leaders = HashMap::default();
    for (key, team) in &teams {
        let life = team
            .iter()
            .map(|member| member.span)
            .reduce(Span::hull)
            .unwrap_or(resolved_query.period.window);
        for span in life.cut(team.iter().flat_map(|member| [member.span.start, member.span.end])) {
            let members: Vec<&Member> =
                team.iter().copied().filter(|member| member.span.contains(span.start)).collect();
            let leader = members.iter().find(|member| member.pod.name == key.2);
            if let Some(leader) = leader.filter(|_| members.iter().any(|member| member.passes)) {
                reckoning.period(span, leader, &members, &pass.servers.tracks[key]);
                if members.iter().any(|member| member.pod.name != key.2) {
                    let workload = |member: &Member<'a>| member.beside(member.pod.workload);
                    leaders
                        .extend(members.iter().map(|member| (workload(member), workload(leader))));
                }
            }
        }
    }
    let models = reckoning.models(sees_idle);
    let mut workloads = reckoning.workloads;
    workloads.sort_by(|_, a, _, b| {
        b.output.cost.total_cmp(&a.output.cost).then(b.output.hours.total_cmp(&a.output.hours))
    });
    let servers = workloads
        .into_iter()
        .map(|(key, served)| (key, serving(facts, key, served, gathered)))
        .collect();
    Ok(Economics { models, servers, leaders })
}

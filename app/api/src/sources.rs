//! Where the facts come from: each cluster and node, when it was last heard, and what is missing.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::report::{Query, ReportError, ReportPeriod};
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{BatchSource, Pod};
use slicebook_model::delivery::{
    COLLECTOR_HISTORY, DeliveryGap, GpuStatus, KnownCollector, SILENT_AFTER,
};
use slicebook_model::text::{Text, counted, named_enum, thousands};
use slicebook_model::time::{Span, Timestamp, format_duration};
use slicebook_model::usage::CollectorError;

const NODES_USUAL: usize = 50;
const NODES_MAX: usize = 1000;
/// Of gaps and of waiting pods.
const LISTED_MAX: usize = 10;
const STRIP_PIECES_MAX: usize = 200;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DataSources {
    pub clusters: Vec<ClusterSource>,
    /// The `rows` that would show more nodes, if there are more to show.
    pub more: Option<usize>,
    pub has_collectors: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSource {
    pub name: Text,
    pub presence: SourceStatus,
    /// The first and the last time of its coverage strip.
    pub period: [String; 2],
    /// What each source that saw it covers.
    pub origins: Vec<String>,
    /// GPU pods without a node when it was last observed, the longest wait first.
    pub waiting: Vec<[String; 3]>,
    pub waiting_count: usize,
    /// Those that need attention first.
    pub nodes: Vec<NodeSource>,
    /// How many match, shown or not.
    pub matching: usize,
    pub node_summary: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeSource {
    pub name: Text,
    pub hardware: String,
    /// Its latest readings.
    pub usage: Option<String>,
    /// No Kubernetes node has its name, so it is in no report.
    pub is_outside_cluster: bool,
    pub presence: SourceStatus,
}

named_enum! {
    /// The most pressing first.
    SourceHealth { Refused = "Refused", Silent = "Silent", Troubled = "Incomplete", Absent = "No collector", Live = "Live", Gone = "Gone" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub health: SourceHealth,
    /// "12 s ago", and the exact time.
    pub last_seen: Option<[String; 2]>,
    pub version: Option<Text>,
    pub coverage: Option<String>,
    /// The parts of the period that are not covered, each as its start and its length, from 0 to 1.
    pub holes: Vec<[f64; 2]>,
    /// The latest first.
    pub gaps: Vec<CoverageGap>,
    pub gap_count: usize,
    pub troubles: Vec<CollectorError>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CoverageGap {
    pub period: String,
    pub length: String,
    pub cause: String,
}

struct SourceReporter<'a> {
    cost_model: &'a CostModel,
    period: ReportPeriod,
    now: Timestamp,
}

pub fn sources(
    cost_model: &CostModel,
    request: &crate::request::SourcesRequest,
    now: Timestamp,
) -> Result<DataSources, ReportError> {
    let zoned = Query { tz: request.tz.clone(), ..Query::default() };
    let teller =
        SourceReporter { cost_model, period: ReportPeriod::resolve(&zoned, cost_model, now)?, now };
    let of_facts = cost_model.facts().coverage().map(|(cluster, ..)| cluster);
    let names: BTreeSet<&Text> =
        of_facts.chain(cost_model.collectors().iter().map(|each| &each.cluster)).collect();
    let limit = request.rows.unwrap_or(NODES_USUAL).clamp(1, NODES_MAX);
    let search = slicebook_model::text::search_term(request.search.as_deref());
    let mut clusters: Vec<ClusterSource> =
        names.into_iter().map(|name| teller.cluster(name, &search)).collect();
    let has_more = clusters.iter().any(|cluster| cluster.nodes.len() > limit) && limit < NODES_MAX;
    for cluster in clusters.iter_mut() {
        cluster.nodes.truncate(limit);
    }
    Ok(DataSources {
        clusters,
        more: has_more.then_some((limit * 4).min(NODES_MAX)),
        has_collectors: !cost_model.collectors().is_empty(),
    })
}

impl SourceReporter<'_> {
    fn time(&self, time: Timestamp) -> String {
        self.period.zone.format(time, "%-d %b %Y, %H:%M")
    }

    fn cluster(&self, name: &Text, search: &str) -> ClusterSource {
        let own = || self.cost_model.facts().coverage().filter(|&(cluster, ..)| cluster == name);
        let covered = Span::union(own().map(|(.., span)| span));
        let hull = covered.iter().copied().reduce(Span::hull);
        let origin = |(source, title): (BatchSource, &str)| {
            let hull = own()
                .filter(|each| each.1 == source && each.2.seconds() > 0)
                .map(|each| each.2)
                .reduce(Span::hull)?;
            Some(if self.cost_model.is_snapshot() {
                "Files: a snapshot".into()
            } else {
                format!("{title}: {}", self.period.describe(hull))
            })
        };
        let mut collectors: BTreeMap<&str, &KnownCollector> = self
            .cost_model
            .collectors()
            .iter()
            .filter(|each| each.cluster == *name)
            .map(|each| (each.node.as_str(), each))
            .collect();
        let watch = collectors.remove("");
        let due = self.due(hull.filter(|_| !self.cost_model.is_snapshot()), watch.is_some());
        let (waiting_count, waiting) = self.waiting(name, hull.map_or(0, |hull| hull.end));
        let mut nodes = self.nodes(name, hull.map_or(0, |hull| hull.end), collectors);
        let reporting = nodes
            .iter()
            .filter(|node| {
                matches!(node.presence.health, SourceHealth::Live | SourceHealth::Troubled)
            })
            .count();
        let present =
            nodes.iter().filter(|node| node.presence.health != SourceHealth::Gone).count();
        // Without any collector there is nothing to tell of single nodes.
        let is_collected = watch.is_some()
            || nodes.iter().any(|node| node.presence.health != SourceHealth::Absent);
        nodes.retain(|node| {
            is_collected
                && (node.name.to_lowercase().contains(search)
                    || name.to_lowercase().contains(search))
        });
        ClusterSource {
            name: name.clone(),
            presence: self.presence(watch, &covered, due, &[]),
            period: due
                .map(|due| [due.start, due.end].map(|time| self.time(time)))
                .unwrap_or_default(),
            origins: [
                (BatchSource::Watch, "Watch"),
                (BatchSource::Files, "Files"),
                (BatchSource::Prometheus, "Prometheus"),
            ]
            .into_iter()
            .filter_map(origin)
            .collect(),
            waiting,
            waiting_count,
            matching: nodes.len(),
            nodes,
            node_summary: format!(
                "{} of {}",
                thousands(reporting as u128),
                counted(present, "node")
            ),
        }
    }

    /// The period for which there ought to be data: up to now, once a collector is overdue.
    fn due(&self, hull: Option<Span>, is_expected: bool) -> Option<Span> {
        hull.map(|hull| {
            if is_expected && self.now - hull.end >= SILENT_AFTER {
                Span::new(hull.start, self.now)
            } else {
                hull
            }
        })
    }

    fn waiting(&self, cluster: &Text, end: Timestamp) -> (usize, Vec<[String; 3]>) {
        let facts = self.cost_model.facts();
        let waits =
            self.cost_model.scheduling_waits().iter().filter(|wait| wait.span.contains(end - 1));
        let mut own: Vec<(Timestamp, &Pod)> = waits
            .filter(|wait| facts.cluster(facts.pending_pods[wait.waiting_index].origin) == cluster)
            .map(|wait| (wait.span.start, &*facts.pending_pods[wait.waiting_index].object))
            .collect();
        own.sort_by_key(|&(since, pod)| (since, &pod.meta));
        let until = facts.snapshot_hour().map_or(end, |hour| hour.start);
        let line = |&(since, pod): &(Timestamp, &Pod)| {
            let names: BTreeSet<&Text> = pod.requests.accelerator_names().collect();
            let resources = names.into_iter().map(|name| {
                format!(
                    "{} × {}",
                    pod.requests.effective(name).div_ceil(1000),
                    nvidia::short_name(name)
                )
            });
            let annotations =
                pod.honoured_annotations().map(|(key, value)| format!("{key} {value}"));
            let asks: Vec<_> = resources
                .chain(annotations)
                .chain(pod.claims.iter().map(|claim| format!("claim {claim}")))
                .collect();
            [
                format!("{}/{}", pod.meta.namespace, pod.meta.name),
                asks.join(", "),
                format_duration(until - since),
            ]
        };
        (own.len(), own.iter().take(LISTED_MAX).map(line).collect())
    }

    /// Those that stand at `end`, and those whose collector has lately been heard.
    fn nodes(
        &self,
        cluster: &Text,
        end: Timestamp,
        collectors: BTreeMap<&str, &KnownCollector>,
    ) -> Vec<NodeSource> {
        let node_periods = self
            .cost_model
            .node_periods()
            .iter()
            .filter(|node_period| node_period.machine.cluster == *cluster);
        let latest: BTreeMap<&str, &NodePeriod> = node_periods
            .map(|node_period| (node_period.machine.node.as_str(), node_period))
            .collect();
        // The collector reads only NVIDIA's cards, so no other node lacks one.
        let standing = latest
            .iter()
            .filter(|(_, node_period)| {
                node_period.span.end >= end && node_period.supply.selection.is_nvidia()
            })
            .map(|(&name, _)| name);
        let names: BTreeSet<&str> = standing.chain(collectors.keys().copied()).collect();
        let node = |name: &str| {
            let node_period = latest.get(name);
            let collector = collectors.get(name).copied();
            let has_gone = node_period.is_some_and(|node_period| node_period.span.end < end)
                && collector.is_none_or(|own| self.now - own.last_seen >= SILENT_AFTER);
            let covered = Span::union(collector.iter().flat_map(|own| &own.covered).copied());
            let recent = Span::new(self.now - COLLECTOR_HISTORY, Span::ALWAYS.end);
            let hull =
                covered.iter().copied().reduce(Span::hull).and_then(|hull| hull.overlap(recent));
            let mut presence = self.presence(
                collector,
                &covered,
                self.due(hull, !has_gone),
                &self.absences(cluster, name),
            );
            if has_gone {
                presence.health = SourceHealth::Gone;
                presence.troubles = Vec::new();
            }
            let cards = collector.map_or(&[][..], |own| &own.status.gpus);
            NodeSource {
                name: name.into(),
                hardware: hardware(cards)
                    .or(node_period.map(|node_period| node_period.hardware_label()))
                    .unwrap_or("No cards seen".into()),
                usage: usage(cards).filter(|_| {
                    matches!(presence.health, SourceHealth::Live | SourceHealth::Troubled)
                }),
                is_outside_cluster: node_period.is_none(),
                presence,
            }
        };
        let mut nodes: Vec<NodeSource> = names.into_iter().map(node).collect();
        nodes.sort_by_key(|node| node.presence.health);
        nodes
    }

    /// The times between nodes that had the same name.
    fn absences(&self, cluster: &Text, name: &str) -> Vec<Span> {
        let node_periods = self.cost_model.node_periods();
        let first = node_periods.partition_point(|node_period| {
            (&node_period.machine.cluster, node_period.machine.node.as_str()) < (cluster, name)
        });
        let own = node_periods[first..].iter().take_while(|node_period| {
            node_period.machine.cluster == *cluster && node_period.machine.node == name
        });
        let lives = Span::union(own.map(|node_period| node_period.span));
        lives.windows(2).map(|pair| Span::new(pair[0].end, pair[1].start)).collect()
    }

    fn presence(
        &self,
        collector: Option<&KnownCollector>,
        covered: &[Span],
        due: Option<Span>,
        excused: &[Span],
    ) -> SourceStatus {
        let holes: Vec<Span> = due
            .iter()
            .flat_map(|due| due.minus(covered))
            .flat_map(|hole| hole.minus(excused))
            .collect();
        let declared: &[DeliveryGap] = collector.map_or(&[], |own| &own.gaps);
        let outage = |&hole: &Span| {
            let cause = match declared.iter().find(|gap| gap.span.overlap(hole).is_some()) {
                Some(gap) => gap.cause.description(),
                None if collector.is_none() => "Nothing was imported",
                None if hole.end == self.now => "Nothing has arrived yet",
                None => "No collector was running",
            };
            let period = if hole.seconds() < 120 {
                self.time(hole.start)
            } else {
                self.period.describe(hole)
            };
            CoverageGap { period, length: format_duration(hole.seconds()), cause: cause.into() }
        };
        let whole = due.map_or(1, |due| due.seconds().max(1));
        // Rounded down, so that 100% means all of it.
        let permille =
            (whole - holes.iter().map(|hole| hole.seconds()).sum::<Timestamp>()) * 1000 / whole;
        let place = |hole: &Span| {
            [hole.start - due.map_or(0, |due| due.start), hole.seconds()]
                .map(|seconds| seconds as f64 / whole as f64)
        };
        let mut longest = holes.clone();
        longest.sort_by_key(|hole| std::cmp::Reverse(hole.seconds()));
        let refusal = collector.and_then(|own| own.refusal.clone()).map(|cause| CollectorError {
            part: "A recent batch was refused".into(),
            cause,
            remedy: String::new(),
        });
        SourceStatus {
            health: match collector {
                None => SourceHealth::Absent,
                Some(own) if self.now - own.last_seen >= SILENT_AFTER => SourceHealth::Silent,
                Some(_) if refusal.is_some() => SourceHealth::Refused,
                Some(own) if !own.status.errors.is_empty() => SourceHealth::Troubled,
                Some(_) => SourceHealth::Live,
            },
            last_seen: collector.map(|own| {
                [
                    format!("{} ago", format_duration(self.now - own.last_seen)),
                    self.time(own.last_seen),
                ]
            }),
            version: collector
                .map(|own| own.status.version.clone())
                .filter(|version| !version.is_empty()),
            coverage: due.map(|_| format!("{}%", permille as f64 / 10.0)),
            holes: longest.iter().take(STRIP_PIECES_MAX).map(place).collect(),
            gaps: holes.iter().rev().take(LISTED_MAX).map(outage).collect(),
            gap_count: holes.len(),
            troubles: refusal
                .into_iter()
                .chain(collector.iter().flat_map(|own| own.status.errors.clone()))
                .collect(),
        }
    }
}

/// "8 × NVIDIA H100 80GB HBM3, 56 MIG instances".
fn hardware(cards: &[GpuStatus]) -> Option<String> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for card in cards.iter() {
        *counts.entry(card.product.as_deref().unwrap_or("unreadable card")).or_default() += 1;
    }
    let instances = Some(cards.iter().map(|card| card.instances).sum()).filter(|&count| count > 0);
    let parts = counts.iter().map(|(product, count)| format!("{count} × {product}"));
    parts
        .chain(instances.map(|count| counted(count, "MIG instance")))
        .reduce(|all, next| format!("{all}, {next}"))
}

/// Each figure is of the cards that give it, and says if those are not all.
fn usage(cards: &[GpuStatus]) -> Option<String> {
    let of = |known: usize| {
        if known < cards.len() { format!(" on {known} of {}", cards.len()) } else { String::new() }
    };
    let activity: Vec<f64> =
        cards.iter().filter_map(|card| Some(f64::from(card.kernel_permille?) / 10.0)).collect();
    let busy = match activity.len() {
        0 => "Activity unknown".into(),
        known => format!("{:.0}% busy{}", activity.iter().sum::<f64>() / known as f64, of(known)),
    };
    let memory: Vec<(u32, u32)> =
        cards.iter().filter_map(|card| card.memory_used_mib.zip(card.memory_mib)).collect();
    let gib = |part: fn(&(u32, u32)) -> u32| {
        memory.iter().map(|card| f64::from(part(card)) / 1024.0).sum::<f64>()
    };
    let full = match memory.len() {
        0 => "memory unknown".into(),
        known => format!("{:.0} of {:.0} GiB{}", gib(|card| card.0), gib(|card| card.1), of(known)),
    };
    (!cards.is_empty()).then(|| format!("{busy} · {full}"))
}

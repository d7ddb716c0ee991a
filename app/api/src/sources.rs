//! The Sources page: each cluster and node, when it was last heard from, and what is missing.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::history::{LedgerSpans, NodeChoice};
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::report::{Query, ReportError, ReportPeriod};
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{BatchSource, Pod};
use slicebook_model::delivery::{COLLECTOR_HISTORY, GpuStatus, KnownCollector};
use slicebook_model::text::{Text, counted, search_term, thousands};
use slicebook_model::time::{Seconds, Span, Timestamp, format_duration};

use crate::request::SourcesRequest;
use crate::row_limit::{next_row_limit, row_limit};
use crate::source_status::{SourceHealth, SourceStatus, StatusReporter};

const DEFAULT_NODES: usize = 50;
const PENDING_PODS_MAX: usize = 10;
const SOURCE_TITLES: [(BatchSource, &str); 3] = [
    (BatchSource::Watch, "Watch"),
    (BatchSource::Files, "Files"),
    (BatchSource::Prometheus, "Prometheus"),
];

/// Where the data comes from, by cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DataSources {
    pub clusters: Vec<ClusterSource>,
    /// The `rows` that would show more nodes, if there are more to show.
    pub more: Option<usize>,
    pub has_collectors: bool,
}

/// One cluster's sources, and the collectors on its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ClusterSource {
    pub name: Text,
    pub presence: SourceStatus,
    /// The first and the last time of its coverage strip.
    pub period: [String; 2],
    /// What each source that saw it covers.
    pub origins: Vec<String>,
    /// GPU pods without a node when it was last observed, the longest wait first.
    /// Each is its name, what it requests, and how long it has waited.
    pub waiting: Vec<[String; 3]>,
    pub waiting_count: usize,
    /// Those that need attention first.
    pub nodes: Vec<NodeSource>,
    /// How many match, shown or not.
    pub matching: usize,
    pub node_summary: String,
}

/// One node's collector.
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

pub fn sources(
    cost_model: &CostModel,
    request: &SourcesRequest,
    now: Timestamp,
) -> Result<DataSources, ReportError> {
    let cost_model = &cost_model.with_ledger(&NodeChoice::WithGpus, |cluster| {
        let end = cost_model.observed_until(cluster).unwrap_or(now);
        let last_moment = Span::new(end - 1, Span::ALWAYS.end);
        LedgerSpans {
            nodes: Span::new(end.min(now) - COLLECTOR_HISTORY, last_moment.end),
            rows: last_moment,
        }
    })?;
    let calendar = Query { tz: request.tz.clone(), ..Query::default() };
    let reporter =
        StatusReporter { period: ReportPeriod::resolve(&calendar, cost_model, now)?, now };
    let mut names: BTreeSet<&Text> =
        cost_model.source_coverage().map(|(cluster, ..)| cluster).collect();
    names.extend(cost_model.collectors().iter().map(|collector| &collector.cluster));

    let limit = row_limit(request.rows, DEFAULT_NODES);
    let search = search_term(request.search.as_deref());
    let mut clusters = Vec::new();
    for name in names {
        let mut cluster = ClusterReporter::new(cost_model, &reporter, name).describe(&search);
        cluster.nodes.truncate(limit);
        clusters.push(cluster);
    }
    let most_nodes = clusters.iter().map(|cluster| cluster.matching).max().unwrap_or(0);
    Ok(DataSources {
        clusters,
        more: next_row_limit(limit, most_nodes),
        has_collectors: !cost_model.collectors().is_empty(),
    })
}

/// What is known of one cluster's sources.
struct ClusterReporter<'a> {
    cost_model: &'a CostModel,
    reporter: &'a StatusReporter,
    name: &'a Text,
    /// The periods that its batches cover, each with where the batch came from.
    coverage: Vec<(BatchSource, Span)>,
    watch: Option<&'a KnownCollector>,
    node_collectors: BTreeMap<&'a str, &'a KnownCollector>,
}

impl<'a> ClusterReporter<'a> {
    fn new(cost_model: &'a CostModel, reporter: &'a StatusReporter, name: &'a Text) -> Self {
        let coverage = cost_model
            .source_coverage()
            .filter(|&(cluster, ..)| cluster == name)
            .map(|(_, source, span)| (source, span))
            .collect();
        let mut node_collectors: BTreeMap<&str, &KnownCollector> = cost_model
            .collectors()
            .iter()
            .filter(|collector| collector.cluster == *name)
            .map(|collector| (collector.node.as_str(), collector))
            .collect();
        // The watch is the collector that names no node.
        let watch = node_collectors.remove("");
        ClusterReporter { cost_model, reporter, name, coverage, watch, node_collectors }
    }

    /// With the nodes that match `search`, which is in lower case.
    fn describe(&self, search: &str) -> ClusterSource {
        let covered = Span::union(self.coverage.iter().map(|&(_, span)| span));
        let observed = covered.iter().copied().reduce(Span::hull);
        let observed_until = observed.map_or(0, |span| span.end);
        let expected = match observed {
            Some(observed) if !self.cost_model.is_snapshot() => {
                Some(self.reporter.expected_period(observed, self.watch.is_some()))
            }
            _ => None,
        };

        let mut nodes = self.nodes(observed_until);
        let health = nodes.iter().map(|node| node.presence.health);
        let reporting = health.clone().filter(|health| health.is_reporting()).count();
        let present = health.clone().filter(|&health| health != SourceHealth::Gone).count();
        let has_collectors =
            self.watch.is_some() || health.clone().any(|health| health != SourceHealth::Absent);
        if !has_collectors {
            // Then there is nothing to tell of single nodes.
            nodes.clear();
        } else if !self.name.to_lowercase().contains(search) {
            nodes.retain(|node| node.name.to_lowercase().contains(search));
        }

        let pending = self.pending_pods(observed_until);
        let listed_pending = pending.iter().take(PENDING_PODS_MAX);
        let period =
            expected.map(|span| [span.start, span.end].map(|time| self.reporter.format_time(time)));
        ClusterSource {
            name: self.name.clone(),
            presence: self.reporter.status(self.watch, &covered, expected, &[]),
            period: period.unwrap_or_default(),
            origins: self.origins(),
            waiting: listed_pending.map(|&(pod, wait)| describe_pending(pod, wait)).collect(),
            waiting_count: pending.len(),
            matching: nodes.len(),
            nodes,
            node_summary: format!(
                "{} of {}",
                thousands(reporting as u128),
                counted(present, "node")
            ),
        }
    }

    fn origins(&self) -> Vec<String> {
        let mut origins = Vec::new();
        for (wanted, title) in SOURCE_TITLES {
            let spans = self
                .coverage
                .iter()
                .filter(|&&(source, span)| source == wanted && span.seconds() > 0)
                .map(|&(_, span)| span);
            let Some(hull) = spans.reduce(Span::hull) else { continue };
            if self.cost_model.is_snapshot() {
                origins.push("Files: a snapshot".into());
            } else {
                origins.push(format!("{title}: {}", self.reporter.period.describe(hull)));
            }
        }
        origins
    }

    /// The pods that had no node at the end of the data, each with its wait, the longest first.
    fn pending_pods(&self, observed_until: Timestamp) -> Vec<(&'a Pod, Seconds)> {
        let facts = self.cost_model.facts();
        let until = facts.snapshot_hour().map_or(observed_until, |hour| hour.start);
        let mut pending: Vec<(&Pod, Seconds)> = Vec::new();
        for wait in self.cost_model.scheduling_waits() {
            let pod = &facts.pending_pods[wait.waiting_index];
            if wait.span.contains(observed_until - 1) && facts.cluster(pod.origin) == self.name {
                pending.push((&pod.object, until - wait.span.start));
            }
        }
        pending.sort_by_key(|&(pod, wait)| (-wait, &pod.meta));
        pending
    }

    /// The nodes that exist at the end of the data or whose collector has lately been heard from,
    /// those that need attention first.
    fn nodes(&self, observed_until: Timestamp) -> Vec<NodeSource> {
        let mut periods_by_node: BTreeMap<&str, Vec<&NodePeriod>> = BTreeMap::new();
        for node_period in self.cost_model.gpu_node_periods() {
            if node_period.machine.cluster == *self.name {
                periods_by_node.entry(&node_period.machine.node).or_default().push(node_period);
            }
        }
        let mut names: BTreeSet<&str> = self.node_collectors.keys().copied().collect();
        for (&name, periods) in &periods_by_node {
            // The collector reads only NVIDIA's GPUs, so no other node lacks one.
            if let Some(latest) = periods.last()
                && latest.span.end >= observed_until
                && latest.supply.selection.is_nvidia()
            {
                names.insert(name);
            }
        }
        let mut nodes = Vec::new();
        for name in names {
            let periods = periods_by_node.remove(name).unwrap_or_default();
            nodes.push(self.node(name, &periods, observed_until));
        }
        nodes.sort_by_key(|node| node.presence.health);
        nodes
    }

    fn node(&self, name: &str, periods: &[&NodePeriod], observed_until: Timestamp) -> NodeSource {
        let reporter = self.reporter;
        let latest = periods.last();
        let collector = self.node_collectors.get(name).copied();
        let has_gone = latest.is_some_and(|period| period.span.end < observed_until)
            && collector.is_none_or(|collector| reporter.is_overdue(collector.last_seen));

        let covered = Span::union(collector.iter().flat_map(|it| &it.covered).copied());
        let recent = Span::new(reporter.now - COLLECTOR_HISTORY, Span::ALWAYS.end);
        let observed = covered.iter().copied().reduce(Span::hull).and_then(|it| it.overlap(recent));
        let expected = observed.map(|observed| reporter.expected_period(observed, !has_gone));
        // The times between nodes that had the same name are no gaps.
        let lives = Span::union(periods.iter().map(|period| period.span));
        let absences: Vec<Span> =
            lives.windows(2).map(|pair| Span::new(pair[0].end, pair[1].start)).collect();
        let mut presence = reporter.status(collector, &covered, expected, &absences);
        if has_gone {
            presence.health = SourceHealth::Gone;
            presence.troubles.clear();
        }

        let gpus = collector.map_or(&[][..], |collector| &collector.status.gpus);
        let hardware = if gpus.is_empty() {
            latest.map_or("No GPUs seen".into(), |period| period.hardware_label())
        } else {
            describe_hardware(gpus)
        };
        let has_readings = presence.health.is_reporting() && !gpus.is_empty();
        NodeSource {
            name: name.into(),
            hardware,
            usage: has_readings
                .then(|| format!("{} · {}", describe_utilization(gpus), describe_memory(gpus))),
            is_outside_cluster: latest.is_none(),
            presence,
        }
    }
}

fn describe_pending(pod: &Pod, wait: Seconds) -> [String; 3] {
    let mut requests = Vec::new();
    for name in pod.requests.accelerator_names().collect::<BTreeSet<_>>() {
        let count = pod.requests.effective(name).div_ceil(1000);
        requests.push(format!("{count} × {}", nvidia::short_name(name)));
    }
    requests.extend(pod.honoured_annotations().map(|(key, value)| format!("{key} {value}")));
    requests.extend(pod.claims.iter().map(|claim| format!("claim {claim}")));
    let name = format!("{}/{}", pod.meta.namespace, pod.meta.name);
    [name, requests.join(", "), format_duration(wait)]
}

/// Such as "8 × NVIDIA H100 80GB HBM3, 56 MIG instances".
fn describe_hardware(gpus: &[GpuStatus]) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for gpu in gpus {
        *counts.entry(gpu.product.as_deref().unwrap_or("unreadable GPU")).or_default() += 1;
    }
    let mut parts: Vec<String> =
        counts.iter().map(|(product, count)| format!("{count} × {product}")).collect();
    let instances: usize = gpus.iter().map(|gpu| gpu.instances).sum();
    if instances > 0 {
        parts.push(counted(instances, "MIG instance"));
    }
    parts.join(", ")
}

fn describe_utilization(gpus: &[GpuStatus]) -> String {
    let percents: Vec<f64> =
        gpus.iter().filter_map(|gpu| Some(f64::from(gpu.kernel_permille?) / 10.0)).collect();
    if percents.is_empty() {
        return "Utilization unknown".into();
    }
    let mean = percents.iter().sum::<f64>() / percents.len() as f64;
    format!("{mean:.0}% busy{}", partial_suffix(percents.len(), gpus.len()))
}

fn describe_memory(gpus: &[GpuStatus]) -> String {
    let mut used_gib = 0.0;
    let mut total_gib = 0.0;
    let mut known = 0;
    for (used_mib, total_mib) in gpus.iter().filter_map(|it| it.memory_used_mib.zip(it.memory_mib))
    {
        used_gib += f64::from(used_mib) / 1024.0;
        total_gib += f64::from(total_mib) / 1024.0;
        known += 1;
    }
    if known == 0 {
        return "memory unknown".into();
    }
    format!("{used_gib:.0} of {total_gib:.0} GiB{}", partial_suffix(known, gpus.len()))
}

/// Says so if a reading is of only some of the GPUs.
fn partial_suffix(known: usize, count: usize) -> String {
    if known < count { format!(" on {known} of {count}") } else { String::new() }
}

//! Every cluster's segments and head under one set of settings.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use rayon::prelude::*;
use slicebook_model::cluster::{BatchSource, Facts, NodeId};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::SegmentCache;
use super::cluster::{ClusterHistory, SEGMENT_FORMAT, coverage_in};
use super::daily_sums::DailySums;
use super::segment::{ClassPrices, HistorySettings, Segment, SegmentSource};
use super::store::{SegmentError, SegmentId};
use super::summary::SegmentSummary;
use crate::bill::{BillSpans, BilledNode};
use crate::cost_model::{CostModel, curves};
use crate::ledger::Ledger;
use crate::price::{CostCurve, Pricer};
use crate::settings::Settings;

/// All that has been stored, of which only summaries and heads are in memory. It never changes.
pub(crate) struct History {
    pub(super) cache: Arc<SegmentCache>,
    pub(super) settings: Arc<HistorySettings>,
    /// In order of name.
    pub(super) clusters: Vec<Cluster>,
    /// By cluster, what each source observed.
    pub source_coverage: BTreeMap<Text, Vec<(BatchSource, Span)>>,
    /// All nodes together cost more than can be counted.
    pub is_too_large: bool,
}

pub(super) struct Cluster {
    pub history: ClusterHistory,
    pub segments: Vec<Arc<Segment>>,
    pub head: Head,
}

/// A cluster's latest days, whose facts and ledger are always in memory.
#[derive(Clone)]
pub(crate) struct Head {
    pub span: Span,
    pub model: CostModel,
    pub summary: Arc<SegmentSummary>,
    pub prices: Arc<ClassPrices>,
    /// For each of the cluster's nodes whose GPUs nothing counts, the most that its pods ever needed.
    pub peak_gpus: BTreeMap<NodeId, u64>,
    /// Differs from that of every other head in this process.
    pub version: u64,
}

/// A span of one cluster's history.
#[derive(Clone, Copy)]
pub(crate) enum Part<'a> {
    Sealed(&'a Segment),
    Head(&'a Head),
}

impl<'a> Part<'a> {
    pub fn span(self) -> Span {
        match self {
            Part::Sealed(segment) => segment.source.span,
            Part::Head(head) => head.span,
        }
    }

    pub fn summary(self) -> &'a SegmentSummary {
        match self {
            Part::Sealed(segment) => &segment.summary,
            Part::Head(head) => &head.summary,
        }
    }

    pub fn prices(self) -> &'a ClassPrices {
        match self {
            Part::Sealed(segment) => &segment.prices,
            Part::Head(head) => &head.prices,
        }
    }

    /// Differs between any two parts with different facts.
    pub(super) fn version(self) -> u128 {
        match self {
            Part::Sealed(segment) => segment.source.id.0 ^ u128::from(segment.source.index_key),
            Part::Head(head) => head.version.into(),
        }
    }
}

fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed)
}

impl HistorySettings {
    fn new(settings: Settings) -> HistorySettings {
        let indexed = (SEGMENT_FORMAT, settings.ledger_inputs(), &settings.ownership_rules[..]);
        let indexed = serde_json::to_vec(&indexed).expect("settings have only text keys");
        let named = settings.prices.rows().iter().filter_map(|row| row.selector.node.as_ref());
        HistorySettings {
            index_key: xxh3_64(&indexed),
            price_key: unique_number(),
            bills: BillSpans::new(&settings.bills),
            named_nodes: named.map(Text::to_ascii_lowercase).collect(),
            settings,
        }
    }
}

impl History {
    pub fn open(
        clusters: Vec<ClusterHistory>,
        settings: Settings,
        cache: Arc<SegmentCache>,
    ) -> Result<History, SegmentError> {
        History::new(clusters, Arc::new(HistorySettings::new(settings)), cache, None)
    }

    /// It shares with this one whatever has not changed.
    pub fn with_clusters(&self, clusters: Vec<ClusterHistory>) -> Result<History, SegmentError> {
        History::new(clusters, self.settings.clone(), self.cache.clone(), Some(self))
    }

    pub fn with_settings(&self, settings: Settings) -> Result<History, SegmentError> {
        let clusters = self.clusters.iter().map(|cluster| cluster.history.clone()).collect();
        History::new(
            clusters,
            Arc::new(HistorySettings::new(settings)),
            self.cache.clone(),
            Some(self),
        )
    }

    fn new(
        mut histories: Vec<ClusterHistory>,
        settings: Arc<HistorySettings>,
        cache: Arc<SegmentCache>,
        previous: Option<&History>,
    ) -> Result<History, SegmentError> {
        histories.sort_by(|a, b| a.name.cmp(&b.name));
        let previous = previous.filter(|it| it.settings.index_key == settings.index_key);
        let pricer = Pricer::new(&settings.settings.prices);
        let mut history = History {
            cache,
            settings: settings.clone(),
            clusters: Vec::new(),
            source_coverage: BTreeMap::new(),
            is_too_large: false,
        };
        for cluster in histories {
            let known = previous
                .and_then(|it| it.clusters.iter().find(|it| it.history.name == cluster.name));
            let has_same_prices = previous.is_some_and(|it| Arc::ptr_eq(&it.settings, &settings));
            let head = history.open_head(&cluster, known, &pricer);
            let segments =
                history.open_segments(&cluster, &head, known, has_same_prices, &pricer)?;
            history.source_coverage.insert(cluster.name.clone(), source_coverage(&cluster));
            history.clusters.push(Cluster { history: cluster, segments, head });
        }

        let by_rows = history.parts(Span::ALWAYS).map(|(_, part)| part.prices().approximate_total);
        history.is_too_large =
            curves::is_too_large(by_rows.sum(), &settings.bills, &settings.settings.prices);
        // Only now is it known which other nodes share a line of a bill with those of a head.
        for index in 0..history.clusters.len() {
            let Cluster { history: cluster, head, .. } = &history.clusters[index];
            let curves =
                history.curves(&head.model.ledger, &[(cluster.name.clone(), head.span)].into());
            history.clusters[index].head.model.curves = curves.into();
        }
        Ok(history)
    }

    fn open_segments(
        &self,
        cluster: &ClusterHistory,
        head: &Head,
        known: Option<&Cluster>,
        has_same_prices: bool,
        pricer: &Pricer,
    ) -> Result<Vec<Arc<Segment>>, SegmentError> {
        let History { settings, cache, .. } = self;
        let known: HashMap<SegmentId, &Arc<Segment>> =
            known.iter().flat_map(|it| &it.segments).map(|it| (it.source.id, it)).collect();
        let known =
            |source: &SegmentSource| known.get(&source.id).filter(|it| it.source == *source);
        let sources: Vec<SegmentSource> = cluster
            .segments
            .iter()
            .map(|it| SegmentSource::new(it, &head.peak_gpus, settings))
            .collect();
        let summary = |source: &SegmentSource| match known(source) {
            Some(segment) => Ok(segment.summary.clone()),
            None => source.summary(&settings.settings, cache).map(Arc::new),
        };
        // Mostly all are known, and then this must not wait for threads that answer requests.
        let summaries: Result<Vec<_>, SegmentError> =
            if sources.iter().all(|it| known(it).is_some()) {
                sources.iter().map(summary).collect()
            } else {
                sources.par_iter().map(summary).collect()
            };
        let segments =
            sources.into_iter().zip(summaries?).map(|(source, summary)| match known(&source) {
                Some(&segment) if has_same_prices => segment.clone(),
                _ => Arc::new(Segment::priced(source, summary, settings, pricer)),
            });
        Ok(segments.collect())
    }

    fn open_head(
        &self,
        cluster: &ClusterHistory,
        known: Option<&Cluster>,
        pricer: &Pricer,
    ) -> Head {
        if let Some(known) = known.filter(|it| Arc::ptr_eq(&it.history.head, &cluster.head)) {
            let prices = Arc::new(ClassPrices::new(&known.head.summary, &self.settings, pricer));
            return Head { prices, ..known.head.clone() };
        }
        self.cache.forget_heads();
        let settings = &self.settings.settings;
        let mut model = CostModel::of_part(cluster.head.clone(), settings);
        let peak_gpus = peak_gpus(cluster, &model);
        if !peak_gpus.is_empty() {
            let mut facts = Facts::clone(&cluster.head);
            facts.peak_gpus = peak_gpus.clone();
            model = CostModel::of_part(Arc::new(facts), settings);
        }
        let span = cluster.head_span();
        let summary = Arc::new(SegmentSummary::of(&model, span).0);
        let prices = Arc::new(ClassPrices::new(&summary, &self.settings, pricer));
        Head { span, model, summary, prices, peak_gpus, version: unique_number() }
    }

    /// The parts that overlap `window` with their clusters' names, in order of cluster and time.
    pub fn parts(&self, window: Span) -> impl DoubleEndedIterator<Item = (&Text, Part<'_>)> {
        let all = self.clusters.iter().flat_map(|cluster| {
            let sealed = cluster.segments.iter().map(|segment| Part::Sealed(segment));
            sealed.chain([Part::Head(&cluster.head)]).map(|part| (&cluster.history.name, part))
        });
        all.filter(move |(_, part)| part.span().overlap(window).is_some())
    }

    pub fn heads(&self) -> impl Iterator<Item = &CostModel> {
        self.clusters.iter().map(|cluster| &cluster.head.model)
    }

    /// The hash in the names of the stored summaries and sums that it uses.
    pub fn index_key(&self) -> u64 {
        self.settings.index_key
    }

    pub fn sums(&self, segment: &Segment) -> Result<Arc<DailySums>, SegmentError> {
        segment.source.sums(&self.settings.settings, &self.cache)
    }

    /// Prices a ledger that is right for these spans of these clusters.
    pub(super) fn curves(&self, ledger: &Ledger, spans: &BTreeMap<Text, Span>) -> Vec<CostCurve> {
        if self.is_too_large {
            return curves::too_large(ledger);
        }
        let window = spans.values().copied().reduce(Span::hull).unwrap_or(Span::new(0, 0));
        let nodes = match self.settings.bills.lines_over(window) {
            Some(billed) => self.billed_nodes(ledger, spans, billed),
            None => Vec::new(),
        };
        curves::of_ledger(ledger, &self.settings.settings, nodes, window)
    }

    /// The ledger's node periods, and then the nodes in the rest of `window`.
    pub fn billed_nodes<'a>(
        &'a self,
        ledger: &'a Ledger,
        spans: &BTreeMap<Text, Span>,
        window: Span,
    ) -> Vec<BilledNode<'a>> {
        let data_end =
            |cluster: &Text| self.source_coverage[cluster].iter().map(|(_, it)| it.end).max();
        let data_ends: HashMap<&Text, _> =
            self.source_coverage.keys().map(|it| (it, data_end(it))).collect();
        let mut nodes = BilledNode::of_ledger(ledger);
        for (node, period) in nodes.iter_mut().zip(&ledger.node_periods) {
            let cluster = &period.machine.cluster;
            node.span = node.span.clamped(spans[cluster]);
            node.is_running = node.span.seconds() > 0
                && data_ends[cluster].is_some_and(|end| node.span.end >= end)
                && period.node.meta.removed_at().is_none();
        }
        for (cluster, part) in self.parts(window) {
            if spans.get(cluster).is_some_and(|span| span.overlap(part.span()).is_some()) {
                continue;
            }
            nodes.extend(part.summary().nodes.iter().map(|node| BilledNode {
                provider_id: node.provider_id.as_ref(),
                span: node.span,
                has_gpus: node.has_gpus,
                is_running: !node.is_removed
                    && data_ends[cluster].is_some_and(|end| node.span.end >= end),
            }));
        }
        nodes
    }

    /// A hash of all that a segment's curves depend on, beside the segment itself.
    pub(super) fn curves_key(&self, segment: &Segment) -> u64 {
        let billed = segment.billed_span.unwrap_or(Span::new(0, 0));
        let neighbours: Vec<u128> = self.parts(billed).map(|(_, part)| part.version()).collect();
        let ends = self
            .source_coverage
            .values()
            .map(|spans| spans.iter().map(|(_, it)| it.end.min(billed.end + 1)).max());
        let ends: Vec<_> = ends.collect();
        FixedState::default().hash_one((
            self.settings.price_key,
            self.is_too_large,
            neighbours,
            ends,
        ))
    }
}

fn peak_gpus(cluster: &ClusterHistory, head: &CostModel) -> BTreeMap<NodeId, u64> {
    let uncounted = head.node_periods().iter().filter(|period| period.has_unknown_gpu_count());
    let of_head = uncounted.map(|period| (period.node_id(), period.supply.gpus.whole_gpus()));
    let of_segments = cluster.segments.iter().flat_map(|segment| segment.peak_gpus.clone());
    let mut peaks = BTreeMap::new();
    for (node, gpus) in of_head.chain(of_segments) {
        let peak = peaks.entry(node).or_default();
        *peak = gpus.max(*peak);
    }
    peaks
}

fn source_coverage(cluster: &ClusterHistory) -> Vec<(BatchSource, Span)> {
    let of_head = coverage_in(&cluster.head, cluster.head_span());
    let all = cluster.segments.iter().flat_map(|segment| &segment.coverage).chain(&of_head);
    let mut coverage = Vec::new();
    for source in BatchSource::ALL {
        let spans = all.clone().filter(|&&(it, _)| it == source).map(|&(_, span)| span);
        coverage.extend(Span::union(spans).into_iter().map(|span| (source, span)));
    }
    coverage
}

//! One sealed segment under one set of settings: its summary, its prices, and the way to its sums.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;
use slicebook_model::cluster::{Facts, NodeId};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use xxhash_rust::xxh3::xxh3_64;

use super::cache::{CacheKey, SegmentCache};
use super::cluster::{SegmentHeader, add_segment};
use super::daily_sums::DailySums;
use super::store::{SegmentError, SegmentId, SegmentPart};
use super::summary::SegmentSummary;
use crate::bill::BillSpans;
use crate::cost_model::{CostModel, curves};
use crate::note::DataProblem;
use crate::price::{CostCurve, NodeDescription, Pricer};
use crate::settings::Settings;

/// The settings, with what every segment needs to know of them.
pub(crate) struct HistorySettings {
    pub settings: Settings,
    /// A hash of those that summaries, sums and columns depend on.
    pub index_key: u64,
    /// Differs from that of all other settings in this process.
    pub price_key: u64,
    pub bills: BillSpans,
    /// The nodes that price rows name, in lower case.
    pub named_nodes: HashSet<Text>,
}

/// A sealed segment, with all that its ledger depends on beside the settings.
#[derive(Clone, PartialEq)]
pub(crate) struct SegmentSource {
    pub id: SegmentId,
    pub span: Span,
    /// Those of its nodes in all of the history.
    peak_gpus: BTreeMap<NodeId, u64>,
    /// A hash of those, and of the settings that its summary, sums and columns depend on.
    pub index_key: u64,
}

/// A sealed segment, priced.
pub(crate) struct Segment {
    pub source: SegmentSource,
    pub summary: Arc<SegmentSummary>,
    pub prices: ClassPrices,
    /// The time that the bills' lines for this segment cover, if there are any.
    pub billed_span: Option<Span>,
}

/// What the node classes of a segment or a head cost by the price rows.
pub(crate) struct ClassPrices {
    /// One for each class.
    pub curves: Vec<CostCurve>,
    /// The nodes that a price row names, each with the index of its class.
    pub named_nodes: Vec<(NodeDescription, usize)>,
    /// In the units of [`CostCurve::approximate_total`].
    pub approximate_total: f64,
    pub lacks_exchange_rate: bool,
}

impl ClassPrices {
    pub fn new(
        summary: &SegmentSummary,
        settings: &HistorySettings,
        pricer: &Pricer,
    ) -> ClassPrices {
        let mut prices = ClassPrices {
            curves: Vec::new(),
            named_nodes: Vec::new(),
            approximate_total: 0.0,
            lacks_exchange_rate: false,
        };
        for (index, class) in summary.classes.iter().enumerate() {
            let curve = curves::by_price_rows(&class.machine, class.size, class.hull, pricer);
            let mut unnamed_seconds = class.node_seconds;
            for node in class.nodes.iter().map(|&node| &summary.nodes[node as usize]) {
                if !settings.named_nodes.is_empty()
                    && settings.named_nodes.contains(&node.name.to_ascii_lowercase())
                {
                    let machine =
                        NodeDescription { node: node.name.clone(), ..class.machine.clone() };
                    let span = node.span.clamped(class.hull);
                    prices.count(&curves::by_price_rows(&machine, class.size, span, pricer), 1.0);
                    prices.named_nodes.push((machine, index));
                    unnamed_seconds -= span.seconds();
                }
            }
            if unnamed_seconds > 0 {
                prices.count(&curve, unnamed_seconds as f64 / class.hull.seconds() as f64);
            }
            prices.curves.push(curve);
        }
        prices
    }

    fn count(&mut self, curve: &CostCurve, nodes: f64) {
        self.approximate_total += curve.approximate_total() * nodes;
        let mut quotes = curve.origins_in(Span::ALWAYS);
        self.lacks_exchange_rate |=
            quotes.any(|(_, it)| matches!(it, Err(DataProblem::NoExchangeRate { .. })));
    }
}

impl SegmentSource {
    pub(super) fn new(
        header: &SegmentHeader,
        peak_gpus: &BTreeMap<NodeId, u64>,
        settings: &HistorySettings,
    ) -> SegmentSource {
        let peak_gpus: BTreeMap<NodeId, u64> =
            header.peak_gpus.keys().map(|node| (node.clone(), peak_gpus[node])).collect();
        let mut index_key = settings.index_key;
        for (node, gpus) in &peak_gpus {
            index_key = xxh3_64(format!("{index_key} {node:?} {gpus}").as_bytes());
        }
        SegmentSource { id: header.id, span: header.span, peak_gpus, index_key }
    }

    /// Reads its summary, or else makes and stores it.
    pub(super) fn summary(
        &self,
        settings: &Settings,
        cache: &SegmentCache,
    ) -> Result<SegmentSummary, SegmentError> {
        let stored = cache.store.read(self.id, SegmentPart::Summary(self.index_key))?;
        match stored.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(summary) => Ok(summary),
            None => Ok(self.index(settings, cache)?.0),
        }
    }

    pub(super) fn sums(
        &self,
        settings: &Settings,
        cache: &SegmentCache,
    ) -> Result<Arc<DailySums>, SegmentError> {
        cache.get_or_make(CacheKey::Sums(self.id, self.index_key), || {
            let stored = cache.store.read(self.id, SegmentPart::Sums(self.index_key))?;
            let sums: DailySums = match stored.and_then(|bytes| postcard::from_bytes(&bytes).ok()) {
                Some(sums) => sums,
                None => self.index(settings, cache)?.1,
            };
            let bytes = sums.bytes();
            Ok((sums, bytes))
        })
    }

    /// Its facts with their ledger, priced without bills.
    pub(super) fn read_model(
        &self,
        settings: &Settings,
        cache: &SegmentCache,
    ) -> Result<CostModel, SegmentError> {
        let mut facts = Facts::history();
        add_segment(&mut facts, Some(self.id), cache.store())?;
        facts.peak_gpus = self.peak_gpus.clone();
        Ok(CostModel::of_part(Arc::new(facts), settings))
    }

    /// Makes its summary and its sums, and stores both.
    fn index(
        &self,
        settings: &Settings,
        cache: &SegmentCache,
    ) -> Result<(SegmentSummary, DailySums), SegmentError> {
        let model = self.read_model(settings, cache)?;
        let (summary, members) = SegmentSummary::of(&model, self.span);
        let sums = DailySums::of(&model, &summary, &members);
        let encoded_sums = postcard::to_stdvec(&sums).expect("memory takes any bytes");
        let encoded_summary = serde_json::to_vec(&summary).expect("a summary has only text keys");
        cache.store.write(self.id, SegmentPart::Sums(self.index_key), &encoded_sums)?;
        cache.store.write(self.id, SegmentPart::Summary(self.index_key), &encoded_summary)?;
        Ok((summary, sums))
    }
}

impl Segment {
    pub(super) fn priced(
        source: SegmentSource,
        summary: Arc<SegmentSummary>,
        settings: &HistorySettings,
        pricer: &Pricer,
    ) -> Segment {
        let has_instances = summary.nodes.iter().any(|node| node.provider_id.is_some());
        Segment {
            prices: ClassPrices::new(&summary, settings, pricer),
            billed_span: if has_instances { settings.bills.lines_over(source.span) } else { None },
            source,
            summary,
        }
    }

    /// Whether all nodes of a class have its price, so that their sums can be priced.
    pub fn is_priced_by_class(&self) -> bool {
        self.billed_span.is_none() && self.prices.named_nodes.is_empty()
    }
}

//! Indexes the user's price rows, and finds those that match a node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};
use slicebook_model::cluster::ObjectMeta;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::Share;

use super::capacity_type::CapacityType;
use super::history::PriceHistory;
use super::machine::{NodeDescription, NodeGpuModel};
use super::matching::MatchingPriceRows;
use super::selector::PriceSelector;
use super::series::{IndexedRow, RowPurpose, RowSeries};
use super::settings::PriceSettings;
use super::split::{NodeSize, PriceSplit};

/// The user's price rows, indexed for matching them to nodes.
///
/// It remembers the prices of each kind of node, so use one for as many nodes as possible.
pub struct Pricer<'a> {
    prices: &'a PriceSettings,
    series: Vec<RowSeries<'a>>,
    /// Indexes into `series`, by the node or instance type that they name, in lower case. `None`
    /// for those with neither.
    series_by_name: HashMap<Option<Text>, Vec<usize>>,
    label_keys: BTreeSet<&'a str>,
    histories: Mutex<HashMap<NodeKind, Arc<PriceHistory>>>,
}

/// All that a node's prices and their explanations depend on.
#[derive(PartialEq, Eq, Hash)]
struct NodeKind {
    /// For each series that prices it, the index of one of its rows.
    series: Vec<usize>,
    instance_type: Option<Text>,
    region: Option<Text>,
    capacity_type: CapacityType,
    model: Option<NodeGpuModel>,
    size: NodeSize,
}

/// The clusters and names of the nodes that one series matches.
#[derive(Clone, Default)]
struct MatchedNodes<'n> {
    with_gpus: HashSet<(&'n Text, &'n Text)>,
    without_gpus: HashSet<(&'n Text, &'n Text)>,
}

impl<'a> Pricer<'a> {
    pub fn new(prices: &'a PriceSettings) -> Self {
        let mut rows_by_selector: BTreeMap<&PriceSelector, Vec<IndexedRow>> = BTreeMap::new();
        for (index, row) in prices.rows().iter().enumerate() {
            rows_by_selector.entry(&row.selector).or_default().push(IndexedRow { index, row });
        }
        let mut series = Vec::new();
        let mut series_by_name: HashMap<_, Vec<usize>> = HashMap::default();
        for (selector, rows) in rows_by_selector {
            let name = selector.node.as_ref().or(selector.instance_type.as_ref());
            series_by_name
                .entry(name.map(Text::to_ascii_lowercase))
                .or_default()
                .push(series.len());
            series.push(RowSeries::new(selector, rows));
        }
        let label_keys = prices.node_label_keys();
        Self { prices, series, series_by_name, label_keys, histories: Mutex::default() }
    }

    /// [`NodeDescription::of`], with the labels that these prices ask about.
    pub fn describe(
        &self,
        cluster: &str,
        node: &ObjectMeta,
        resources: Arc<[Text]>,
    ) -> NodeDescription {
        NodeDescription::of(cluster, node, resources, self.prices.spot_labels(), &self.label_keys)
    }

    pub fn matching<'b>(&'b self, machine: &'b NodeDescription) -> MatchingPriceRows<'b> {
        let series = self.matching_indexes(machine).map(|index| &self.series[index]).collect();
        MatchingPriceRows { prices: self.prices, machine, series }
    }

    fn matching_indexes(&self, machine: &NodeDescription) -> impl Iterator<Item = usize> {
        let mut names = vec![
            None,
            Some(machine.node.to_ascii_lowercase()),
            machine.instance_type.as_ref().map(Text::to_ascii_lowercase),
        ];
        names.sort();
        names.dedup();
        let candidates = names.into_iter().filter_map(|name| self.series_by_name.get(&name));
        candidates.flatten().copied().filter(|&index| {
            let RowSeries { selector, models, .. } = &self.series[index];
            selector.matches(machine, models)
        })
    }

    /// For each price row, how many of `nodes` it says something about. Each comes with its GPUs,
    /// and may come several times.
    pub fn node_counts<'n>(
        &self,
        nodes: impl IntoIterator<Item = (&'n NodeDescription, Share)>,
    ) -> Vec<usize> {
        let mut matched = vec![MatchedNodes::default(); self.series.len()];
        for (machine, gpus) in nodes {
            for index in self.matching_indexes(machine) {
                let MatchedNodes { with_gpus, without_gpus } = &mut matched[index];
                let names = if gpus > Share::ZERO { with_gpus } else { without_gpus };
                names.insert((&machine.cluster, &machine.node));
            }
        }
        let mut counts = vec![0; self.prices.rows().len()];
        for (series, nodes) in self.series.iter().zip(matched) {
            let all_nodes = nodes.with_gpus.union(&nodes.without_gpus).count();
            for &IndexedRow { index, row } in &series.rows {
                let is_for_gpu_nodes = row.price.is_some() || row.affects_gpu_count();
                counts[index] = match (is_for_gpu_nodes, row.prices_nodes_without_gpus()) {
                    (true, true) => all_nodes,
                    (true, false) => nodes.with_gpus.len(),
                    (false, _) => nodes.without_gpus.len(),
                };
            }
        }
        counts
    }

    /// A node's prices by rows and the list, for at least `span`. Alike nodes share them, since a
    /// year of hourly prices takes megabytes.
    pub(crate) fn history(
        &self,
        machine: &NodeDescription,
        size: NodeSize,
        span: Span,
    ) -> Arc<PriceHistory> {
        let mut matching = self.matching(machine);
        matching.series.retain(|series| series.serves(RowPurpose::price(size.gpus)));
        let history_over = |span: Span| {
            let steps = span.cut(matching.price_changes(size.gpus, span));
            let quotes = steps.into_iter().map(|step| (step, matching.quote(size, step.start)));
            Arc::new(PriceHistory::new(quotes))
        };
        // A node that a row names has no like.
        if matching.series.iter().any(|series| series.selector.node.is_some()) {
            return history_over(span);
        }
        let mut histories = self.histories.lock().expect("no holder of the lock panics");
        let history = histories.entry(NodeKind::of(&matching, size));
        history.or_insert_with(|| history_over(Span::ALWAYS)).clone()
    }
}

impl NodeKind {
    fn of(matching: &MatchingPriceRows, mut size: NodeSize) -> NodeKind {
        let MatchingPriceRows { prices, machine, series } = matching;
        // Machines of one type report slightly different memory, which most prices ignore.
        let depends_on_capacity = matches!(prices.split(), PriceSplit::Weights(_))
            || series.iter().any(|series| series.has_unit_rates);
        if !depends_on_capacity {
            size = NodeSize { gpus: size.gpus, ..NodeSize::default() };
        }
        NodeKind {
            series: series.iter().map(|series| series.rows[0].index).collect(),
            instance_type: machine.instance_type.clone(),
            region: machine.region.clone(),
            capacity_type: machine.capacity_type,
            model: machine.model.clone(),
            size,
        }
    }
}

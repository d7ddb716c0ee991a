//! What a cost model knows of all its history, whichever part of the ledger is loaded.

use std::collections::{BTreeMap, BTreeSet};

use slicebook_model::cluster::BatchSource;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::Share;
use xxhash_rust::xxh3::xxh3_64;

use super::CostModel;
use crate::history::{History, Part};
use crate::note::ProblemOccurrence;
use crate::price::NodeDescription;

/// The fields of a whole ledger that belong to no node period.
pub(super) struct Outline {
    pub coverage: BTreeMap<Text, Vec<Span>>,
    pub full_coverage: BTreeMap<Text, Vec<Span>>,
    pub watched: BTreeMap<Text, Vec<Span>>,
    pub problems: Vec<ProblemOccurrence>,
}

impl Outline {
    pub fn of(history: &History) -> Outline {
        let mut outline = Outline {
            coverage: BTreeMap::new(),
            full_coverage: BTreeMap::new(),
            watched: BTreeMap::new(),
            problems: Vec::new(),
        };
        for (cluster, spans) in &history.source_coverage {
            outline
                .full_coverage
                .insert(cluster.clone(), Span::union(spans.iter().map(|&(_, span)| span)));
            let watched = spans.iter().filter(|&&(source, _)| source == BatchSource::Watch);
            let watched: Vec<Span> = watched.map(|&(_, span)| span).collect();
            if !watched.is_empty() {
                outline.watched.insert(cluster.clone(), watched);
            }
        }
        for (cluster, part) in history.parts(Span::ALWAYS) {
            if part.summary().has_gpus() && !outline.coverage.contains_key(cluster) {
                outline.coverage.insert(cluster.clone(), outline.full_coverage[cluster].clone());
            }
            outline.problems.extend_from_slice(&part.summary().problems);
        }
        outline
    }
}

/// A node, for some of its life.
pub struct NodeLife<'a> {
    pub cluster: &'a Text,
    pub name: &'a Text,
    pub span: Span,
    pub has_gpus: bool,
}

/// Each of these reads the summaries of a history, or else the whole ledger.
impl CostModel {
    /// The segments and heads of its history, with their clusters' names.
    pub(super) fn parts(&self) -> impl Iterator<Item = (&Text, Part<'_>)> {
        self.history.iter().flat_map(|history| history.parts(Span::ALWAYS))
    }

    /// Itself, unless it has a history.
    fn whole(&self) -> impl Iterator<Item = &CostModel> {
        self.history.is_none().then_some(self).into_iter()
    }

    /// Models that have every cluster's last moment loaded.
    pub(crate) fn latest_ledgers(&self) -> impl Iterator<Item = &CostModel> {
        self.whole().chain(self.history.iter().flat_map(|history| history.heads()))
    }

    /// Every node that existed in a window. One node can come several times.
    pub fn node_lives(&self, window: Span) -> impl Iterator<Item = NodeLife<'_>> {
        let of_ledger = self.whole().flat_map(CostModel::node_periods).map(|period| NodeLife {
            cluster: &period.machine.cluster,
            name: &period.machine.node,
            span: period.span,
            has_gpus: period.has_gpus(),
        });
        let parts = self.history.iter().flat_map(move |history| history.parts(window));
        let of_parts = parts.flat_map(|(cluster, part)| {
            let nodes = part.summary().nodes.iter();
            nodes.map(move |it| NodeLife {
                cluster,
                name: &it.name,
                span: it.span,
                has_gpus: it.has_gpus,
            })
        });
        of_ledger.chain(of_parts).filter(move |node| node.span.overlap(window).is_some())
    }

    /// Every kind of node with its GPUs, with repeats. Only those that a price row names are sure to
    /// have their names.
    pub fn node_kinds(&self) -> impl Iterator<Item = (&NodeDescription, Share)> {
        let of_ledger =
            self.whole().flat_map(CostModel::node_periods).map(|it| (&it.machine, it.supply.gpus));
        of_ledger.chain(self.parts().flat_map(|(_, part)| {
            let classes = &part.summary().classes;
            let named = part
                .prices()
                .named_nodes
                .iter()
                .map(|(machine, class)| (machine, classes[*class].size.gpus));
            classes.iter().map(|class| (&class.machine, class.size.gpus)).chain(named)
        }))
    }

    /// Whether any node has been seen, even one that is not counted.
    pub fn has_nodes(&self) -> bool {
        !self.facts.nodes.is_empty()
            || self.parts().any(|(_, part)| part.summary().has_node_objects)
    }

    /// The cluster, source and period of all that was observed.
    pub fn source_coverage(&self) -> impl Iterator<Item = (&Text, BatchSource, Span)> {
        let of_history = self.history.iter().flat_map(|history| &history.source_coverage);
        let of_history = of_history.flat_map(|(cluster, spans)| {
            spans.iter().map(move |&(source, span)| (cluster, source, span))
        });
        self.whole().flat_map(|model| model.facts.coverage()).chain(of_history)
    }

    /// Every label key of a pod or a namespace, with repeats.
    pub fn label_key_names(&self) -> impl Iterator<Item = &str> {
        let of_parts = self.parts().flat_map(|(_, part)| part.summary().label_keys.keys());
        self.whole().flat_map(|model| model.facts.label_keys()).chain(of_parts.map(Text::as_str))
    }

    /// False if no pod or namespace has a label with this key.
    pub(crate) fn may_have_label_key(&self, key: &str) -> bool {
        self.whole().any(|model| model.facts.symbols.get(key).is_some())
            || self.parts().any(|(_, part)| part.summary().label_keys.contains_key(key))
    }

    /// Every label key of a node, with repeats, each with whether that node has GPUs.
    pub fn node_label_keys(&self) -> impl Iterator<Item = (&Text, bool)> {
        let periods = self.whole().flat_map(CostModel::node_periods);
        let of_ledger = periods
            .flat_map(|period| period.node.meta.labels.keys().map(|key| (key, period.has_gpus())));
        let of_parts = self.parts().flat_map(|(_, part)| &part.summary().node_label_keys);
        of_ledger.chain(of_parts.map(|(key, &has_gpus)| (key, has_gpus)))
    }

    /// Every extended resource that a node advertises.
    pub fn resource_names(&self) -> BTreeSet<&str> {
        let of_parts = self.parts().flat_map(|(_, part)| &part.summary().resources);
        self.whole()
            .flat_map(|model| model.facts.resource_names())
            .chain(of_parts.map(Text::as_str))
            .collect()
    }

    /// A number for a value that is the same in every view, from which its colour follows. `code` is
    /// its number in one ledger.
    pub fn colour_code(&self, value: &str, code: usize) -> usize {
        if self.provenance != super::Provenance::Database {
            return code;
        }
        // Owners are numbered as they first appear, so that a few of them all have their own.
        match self.owner_names.iter().position(|owner| owner == value) {
            Some(index) => index + 1,
            None => xxh3_64(value.as_bytes()) as u32 as usize / 2,
        }
    }
}

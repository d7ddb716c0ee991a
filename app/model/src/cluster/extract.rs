//! Takes some copies out of facts, so that they can be stored or added to other facts.
//!
//! Extracts are derived from batches, so their encoding is free to change.

use std::num::NonZeroU32;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use lasso::Key;
use serde::{Deserialize, Serialize};

use super::compact_pod::{CompactPod, EndPrecision, PodDemand, PodEnding};
use super::dra::{ResourceClaim, ResourceSlice};
use super::facts::{Facts, Observed};
use super::inventory::GpuInventory;
use super::meta::ObjectMeta;
use super::node::Node;
use super::origin::{Origin, PortableOrigin};
use super::pod::{Pod, StallReason};
use super::symbols::{Symbol, Symbols};
use crate::text::TextList;
use crate::time::Span;

/// Some of the copies in one [`Facts`].
#[derive(Default)]
pub struct FactSelection<'a> {
    /// Those to take even if none of these copies is from them.
    pub origins: Vec<Origin>,
    pub pods: Vec<&'a CompactPod>,
    pub nodes: Vec<&'a Observed<Arc<Node>>>,
    pub namespaces: Vec<&'a Observed<ObjectMeta>>,
    pub slices: Vec<&'a Observed<ResourceSlice>>,
    pub claims: Vec<&'a Observed<ResourceClaim>>,
    pub pending_pods: Vec<&'a Observed<Arc<Pod>>>,
    pub inventories: Vec<&'a Observed<GpuInventory>>,
}

/// Copies of objects, with their own tables of origins and texts.
pub struct FactsExtract {
    objects: Objects,
    pods: Pods,
}

/// The bytes are not an extract.
#[derive(Debug, thiserror::Error)]
pub enum ExtractError {
    #[error(transparent)]
    Pods(#[from] postcard::Error),
    #[error(transparent)]
    Objects(#[from] serde_json::Error),
}

/// All but the pods. These types leave out empty fields, so they are encoded as JSON.
#[derive(Default, Serialize, Deserialize)]
struct Objects {
    origins: Vec<PortableOrigin>,
    demands: Vec<PodDemand>,
    distinct_nodes: Vec<Arc<Node>>,
    /// Each is an index into `distinct_nodes`.
    nodes: Vec<ExtractedCopy<usize>>,
    namespaces: Vec<ExtractedCopy<ObjectMeta>>,
    slices: Vec<ExtractedCopy<ResourceSlice>>,
    claims: Vec<ExtractedCopy<ResourceClaim>>,
    pending_pods: Vec<ExtractedCopy<Arc<Pod>>>,
    inventories: Vec<ExtractedCopy<GpuInventory>>,
}

#[derive(Serialize, Deserialize)]
struct ExtractedCopy<T> {
    /// An index into [`Objects::origins`].
    origin: usize,
    during: Span,
    object: T,
}

#[derive(Default, Serialize, Deserialize)]
struct Pods {
    texts: TextList,
    pods: Vec<ExtractedPod>,
    /// For each pod in turn, indexes into `texts`: its labels' keys and values, then its claims.
    lists: Vec<u32>,
}

/// A [`CompactPod`] whose numbers are indexes into the extract's own tables.
#[derive(Serialize, Deserialize)]
struct ExtractedPod {
    identity: [u8; 16],
    has_uuid: bool,
    origin: usize,
    resource_version: u64,
    name: u32,
    namespace: u32,
    node: u32,
    workload: u32,
    bound: Option<u32>,
    waited: u32,
    ending: PodEnding<u32>,
    precision: EndPrecision,
    stall: Option<StallReason>,
    gone: Option<NonZeroU32>,
    demand: u32,
    label_count: u32,
    claim_count: u32,
    valid_from: u32,
    valid_until: u32,
}

impl FactsExtract {
    pub fn encode(&self) -> Vec<u8> {
        let objects = serde_json::to_string(&self.objects).expect("objects have only text keys");
        postcard::to_stdvec(&(objects, &self.pods)).expect("memory takes any bytes")
    }

    pub fn decode(bytes: &[u8]) -> Result<FactsExtract, ExtractError> {
        let (objects, pods): (&str, Pods) = postcard::from_bytes(bytes)?;
        Ok(FactsExtract { objects: serde_json::from_str(objects)?, pods })
    }
}

/// Numbers the origins, texts and demands that an extract refers to.
struct Extractor<'a> {
    facts: &'a Facts,
    origins: IndexSet<Origin, RandomState>,
    demands: IndexSet<u32, RandomState>,
    /// By symbol, one more than its index in the extract's texts, or else zero.
    text_numbers: Vec<u32>,
    pods: Pods,
}

impl Extractor<'_> {
    fn text(&mut self, symbol: Symbol) -> u32 {
        let number = &mut self.text_numbers[symbol.into_usize()];
        if *number == 0 {
            *number = self.pods.texts.push(self.facts.text(symbol)) as u32 + 1;
        }
        *number - 1
    }

    fn add_pod(&mut self, pod: &CompactPod) {
        let labels = self.facts.labels(pod);
        let claims = self.facts.claim_names(pod);
        for symbol in
            labels.iter().flat_map(|&(key, value)| [key, value]).chain(claims.iter().copied())
        {
            let index = self.text(symbol);
            self.pods.lists.push(index);
        }
        let extracted = ExtractedPod {
            identity: pod.identity.to_le_bytes(),
            has_uuid: pod.has_uuid,
            origin: self.origins.insert_full(pod.origin).0,
            resource_version: pod.resource_version,
            name: self.text(pod.name),
            namespace: self.text(pod.namespace),
            node: self.text(pod.node),
            workload: self.text(pod.workload),
            bound: pod.bound,
            waited: pod.waited,
            ending: pod.ending,
            precision: pod.precision,
            stall: pod.stall,
            gone: pod.gone,
            demand: self.demands.insert_full(pod.demand).0 as u32,
            label_count: labels.len() as u32,
            claim_count: claims.len() as u32,
            valid_from: pod.valid_from,
            valid_until: pod.valid_until,
        };
        self.pods.pods.push(extracted);
    }

    fn copy<T, U>(&mut self, copy: &Observed<T>, object: U) -> ExtractedCopy<U> {
        ExtractedCopy {
            origin: self.origins.insert_full(copy.origin).0,
            during: copy.during,
            object,
        }
    }

    fn copies<T: Clone>(&mut self, copies: &[&Observed<T>]) -> Vec<ExtractedCopy<T>> {
        copies.iter().map(|copy| self.copy(copy, copy.object.clone())).collect()
    }

    fn portable_origins(&self) -> Vec<PortableOrigin> {
        let positions = self.facts.origins.watch_positions();
        let mut portable = Vec::new();
        for &origin in &self.origins {
            let mut details = self.facts.origins.details(origin).clone();
            details.covered = self.facts.stated_period(origin);
            portable.push(PortableOrigin {
                details,
                position: positions.get(&origin).copied(),
                has_pods: self.facts.has_pod_data(origin),
            });
        }
        portable
    }
}

/// Interns an extract's texts when they are first needed.
struct TextInterner<'a> {
    texts: &'a TextList,
    interned: Vec<Option<Symbol>>,
}

impl TextInterner<'_> {
    fn symbol(&mut self, index: u32, symbols: &mut Symbols) -> Symbol {
        let text = || symbols.get_or_intern(self.texts.get(index as usize));
        *self.interned[index as usize].get_or_insert_with(text)
    }
}

impl Facts {
    /// Every copy.
    pub fn select_all(&self) -> FactSelection<'_> {
        FactSelection {
            origins: self.origins().collect(),
            pods: self.pods.iter().collect(),
            nodes: self.nodes.iter().collect(),
            namespaces: self.namespaces.iter().collect(),
            slices: self.slices.iter().collect(),
            claims: self.claims.iter().collect(),
            pending_pods: self.pending_pods.iter().collect(),
            inventories: self.inventories.iter().collect(),
        }
    }

    pub fn extract(&self, selection: &FactSelection) -> FactsExtract {
        let mut extractor = Extractor {
            facts: self,
            origins: selection.origins.iter().copied().collect(),
            demands: IndexSet::default(),
            text_numbers: vec![0; self.symbols.count()],
            pods: Pods::default(),
        };
        for pod in &selection.pods {
            extractor.add_pod(pod);
        }
        let mut distinct_nodes = IndexMap::<*const Node, Arc<Node>, RandomState>::default();
        let mut nodes = Vec::new();
        for copy in &selection.nodes {
            let (index, _) =
                distinct_nodes.insert_full(Arc::as_ptr(&copy.object), copy.object.clone());
            nodes.push(extractor.copy(copy, index));
        }
        let objects = Objects {
            distinct_nodes: distinct_nodes.into_values().collect(),
            nodes,
            namespaces: extractor.copies(&selection.namespaces),
            slices: extractor.copies(&selection.slices),
            claims: extractor.copies(&selection.claims),
            pending_pods: extractor.copies(&selection.pending_pods),
            inventories: extractor.copies(&selection.inventories),
            demands: extractor
                .demands
                .iter()
                .map(|&index| self.demands[index as usize].clone())
                .collect(),
            origins: extractor.portable_origins(),
        };
        FactsExtract { objects, pods: extractor.pods }
    }

    /// Adds an extract, without the nodes that `is_wanted` refuses and all that is on them.
    pub fn add_extract(&mut self, extract: FactsExtract, is_wanted: &dyn Fn(&str) -> bool) {
        let FactsExtract { mut objects, pods } = extract;
        let origins: Vec<Origin> =
            objects.origins.into_iter().map(|origin| self.origins.add_portable(origin)).collect();

        for copy in observed(objects.nodes, &origins) {
            let node = &mut objects.distinct_nodes[copy.object];
            if !is_wanted(&node.meta.name) {
                continue;
            }
            // This follows from the origin, and so is not encoded.
            let lacks_resources = self.format(copy.origin) == 1;
            if node.lacks_resources != lacks_resources {
                Arc::make_mut(node).lacks_resources = lacks_resources;
            }
            self.add_node(Observed {
                origin: copy.origin,
                during: copy.during,
                object: node.clone(),
            });
        }
        for copy in observed(objects.namespaces, &origins) {
            self.add_namespace(copy);
        }
        objects.slices.retain(|copy| copy.object.node.is_empty() || is_wanted(&copy.object.node));
        objects.inventories.retain(|copy| is_wanted(&copy.object.node));
        self.slices.extend(observed(objects.slices, &origins));
        self.inventories.extend(observed(objects.inventories, &origins));
        self.claims.extend(observed(objects.claims, &origins));
        self.pending_pods.extend(observed(objects.pending_pods, &origins));

        let demands: Vec<u32> = objects
            .demands
            .into_iter()
            .map(|demand| self.demands.insert_full(demand).0 as u32)
            .collect();
        self.add_extracted_pods(&pods, &origins, &demands, is_wanted);
    }

    fn add_extracted_pods(
        &mut self,
        pods: &Pods,
        origins: &[Origin],
        demands: &[u32],
        is_wanted: &dyn Fn(&str) -> bool,
    ) {
        let mut interner =
            TextInterner { texts: &pods.texts, interned: vec![None; pods.texts.len()] };
        let mut intern = |index| interner.symbol(index, &mut self.symbols);
        let mut wanted_nodes: HashMap<u32, bool> = HashMap::default();
        let mut lists = pods.lists.as_slice();
        for pod in &pods.pods {
            let (labels, rest) = lists.split_at(2 * pod.label_count as usize);
            let (claims, rest) = rest.split_at(pod.claim_count as usize);
            lists = rest;
            let is_on_wanted_node = || is_wanted(pods.texts.get(pod.node as usize));
            if !*wanted_nodes.entry(pod.node).or_insert_with(is_on_wanted_node) {
                continue;
            }
            let labels = labels.chunks(2).map(|pair| (intern(pair[0]), intern(pair[1])));
            let labels = self.pod_labels.push_run(labels);
            self.pods.push_run([CompactPod {
                identity: u128::from_le_bytes(pod.identity),
                has_uuid: pod.has_uuid,
                origin: origins[pod.origin],
                resource_version: pod.resource_version,
                name: intern(pod.name),
                namespace: intern(pod.namespace),
                node: intern(pod.node),
                workload: intern(pod.workload),
                bound: pod.bound,
                waited: pod.waited,
                ending: pod.ending,
                precision: pod.precision,
                stall: pod.stall,
                gone: pod.gone,
                demand: demands[pod.demand as usize],
                claims: self.pod_claims.push_run(claims.iter().map(|&claim| intern(claim))),
                labels,
                valid_from: pod.valid_from,
                valid_until: pod.valid_until,
            }]);
        }
    }
}

/// Gives copies their origins in the facts that they are added to.
fn observed<T>(
    copies: Vec<ExtractedCopy<T>>,
    origins: &[Origin],
) -> impl Iterator<Item = Observed<T>> {
    copies.into_iter().map(|copy| Observed {
        origin: origins[copy.origin],
        during: copy.during,
        object: copy.object,
    })
}

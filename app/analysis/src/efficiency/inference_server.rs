//! Finds the pods that make up each inference server: the one that is scraped, and its workers.

use foldhash::HashMap;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::price::CostCurve;
use slicebook_model::cluster::{CompactPod, Facts, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, Share};
use slicebook_model::usage::serving::{InferenceServer, ServingTraffic};
use slicebook_model::usage::track::Track;

use super::keys::{OrderedMap, PodKey, QualifiedName, WorkloadKey};
use super::sums::Mean;

const RAY_CLUSTER_LABEL: &str = "ray.io/cluster";

/// The scraped metrics of one model on one pod.
pub type ServerTrack = Track<InferenceServer, ServingTraffic>;

/// A GPU allocation that may be part of an inference server.
pub struct ServerMember<'a> {
    pub node_period: &'a NodePeriod,
    pub curve: &'a CostCurve,
    pub span: Span,
    pub share: Share,
    pub profile: Option<&'a Text>,
    pub pod: &'a CompactPod,
    pub passes_filter: bool,
    pub utilization: Mean,
}

impl<'a> ServerMember<'a> {
    /// Qualifies a name with this pod's cluster and namespace.
    fn qualify(&self, name: Symbol) -> QualifiedName<'a> {
        let cluster = &self.node_period.machine.cluster;
        QualifiedName { cluster, namespace: self.pod.namespace, name }
    }

    pub fn workload(&self) -> WorkloadKey<'a> {
        self.qualify(self.pod.workload)
    }

    /// Its node pool, else its instance type, else its node.
    pub fn node_group(&self) -> &'a Text {
        let node = &self.node_period.machine;
        node.pool.as_ref().or(node.instance_type.as_ref()).unwrap_or(&node.node)
    }

    /// The GPU time and cost of its share during `span`.
    pub fn figures(&self, span: Span) -> CostFigures {
        match self.curve.meter(CostCategory::Gpu) {
            Some(meter) => meter.read(self.share, span),
            None => CostFigures::default(),
        }
    }
}

/// The pods whose inference metrics were scraped in a window.
pub struct InferenceServers<'a> {
    facts: &'a Facts,
    pub tracks: HashMap<PodKey<'a>, Vec<&'a ServerTrack>>,
    ray_cluster_label: Option<Symbol>,
}

impl<'a> InferenceServers<'a> {
    pub fn new(cost_model: &'a CostModel, window: Span) -> InferenceServers<'a> {
        let facts = cost_model.facts();
        let mut tracks: HashMap<PodKey, Vec<&ServerTrack>> = HashMap::default();
        for ((cluster, _), rollups) in &cost_model.measurements().0 {
            for track in rollups.during(window).flat_map(|rollup| &rollup.servers) {
                if let Some(namespace) = facts.symbols.get(&track.subject.namespace)
                    && let Some(name) = facts.symbols.get(&track.subject.pod)
                    && track.during(window).next().is_some()
                {
                    tracks.entry(PodKey { cluster, namespace, name }).or_default().push(track);
                }
            }
        }
        InferenceServers { facts, tracks, ray_cluster_label: facts.symbols.get(RAY_CLUSTER_LABEL) }
    }

    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty()
    }

    fn ray_cluster(&self, member: &ServerMember<'a>) -> Option<QualifiedName<'a>> {
        let wanted = self.ray_cluster_label?;
        let &(_, name) = self.facts.labels(member.pod).iter().find(|(key, _)| *key == wanted)?;
        Some(member.qualify(name))
    }

    /// The scraped pod that reports for a member: itself, or else its leader.
    ///
    /// A LeaderWorkerSet names its workers' StatefulSet after the leader pod.
    fn scraped_pod(&self, member: &ServerMember<'a>) -> Option<PodKey<'a>> {
        let candidates = [member.qualify(member.pod.name), member.workload()];
        candidates.into_iter().find(|key| self.tracks.contains_key(key))
    }

    pub fn may_include(&self, member: &ServerMember<'a>) -> bool {
        !self.is_empty()
            && (self.scraped_pod(member).is_some() || self.ray_cluster(member).is_some())
    }

    /// Groups the members by their server's scraped pod.
    pub fn group_by_leader<'m>(
        &self,
        members: &'m [ServerMember<'a>],
    ) -> OrderedMap<PodKey<'a>, Vec<&'m ServerMember<'a>>> {
        let mut ray_heads = RayHeads::default();
        for member in members {
            if let Some(ray_cluster) = self.ray_cluster(member)
                && let Some(head) = self.scraped_pod(member)
            {
                ray_heads.entry(ray_cluster).or_default().push((member.span, head));
            }
        }
        let mut servers: OrderedMap<PodKey, Vec<&ServerMember>> = OrderedMap::default();
        for member in members {
            let leader = self.scraped_pod(member).or_else(|| self.ray_head(member, &ray_heads));
            if let Some(leader) = leader {
                servers.entry(leader).or_default().push(member);
            }
        }
        servers
    }

    /// The head of a worker's Ray cluster that ran beside it for longest.
    fn ray_head(&self, worker: &ServerMember<'a>, heads: &RayHeads<'a>) -> Option<PodKey<'a>> {
        let heads = heads.get(&self.ray_cluster(worker)?)?;
        let &(_, head) =
            heads.iter().max_by_key(|(span, _)| span.overlap(worker.span).map(Span::seconds))?;
        Some(head)
    }
}

/// For each Ray cluster, its scraped pods and when they ran.
type RayHeads<'a> = HashMap<QualifiedName<'a>, Vec<(Span, PodKey<'a>)>>;

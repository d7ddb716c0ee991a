//! Which pods make up one inference server, and what they hold.

use foldhash::HashMap;

use super::scan::Table;
use super::sums::Mean;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::ledger::NodePeriod;
pub use slicebook_accounting::price::CostCurve;
use slicebook_model::cluster::{CompactPod, Facts, Symbol};
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostCategory, CostFigures, Share};
use slicebook_model::usage::serving::{InferenceServer, ServingTraffic};
use slicebook_model::usage::track::Track;

const RAY_CLUSTER: &str = "ray.io/cluster";

/// A row of the ledger that may be a part of a server.
pub struct Member<'a> {
    pub node_period: &'a NodePeriod,
    pub curve: &'a CostCurve,
    pub span: Span,
    pub share: Share,
    pub profile: Option<&'a Text>,
    pub pod: &'a CompactPod,
    pub passes: bool,
    pub kernel: Mean,
}

/// Its cluster, namespace and name.
pub type PodKey<'a> = (&'a Text, Symbol, Symbol);

impl<'a> Member<'a> {
    pub fn beside(&self, name: Symbol) -> PodKey<'a> {
        (&self.node_period.machine.cluster, self.pod.namespace, name)
    }

    pub fn node_group(&self) -> (&'a Text, &'a Text) {
        let machine = &self.node_period.machine;
        (
            &machine.cluster,
            machine.pool.as_ref().or(machine.instance_type.as_ref()).unwrap_or(&machine.node),
        )
    }

    pub fn figures(&self, span: Span) -> CostFigures {
        self.curve
            .meter(CostCategory::Gpu)
            .map(|meter| meter.read(self.share, span))
            .unwrap_or_default()
    }
}

/// The pods that were scraped.
pub struct Servers<'a> {
    facts: &'a Facts,
    pub tracks: HashMap<PodKey<'a>, Vec<&'a Track<InferenceServer, ServingTraffic>>>,
    ray_label: Option<Symbol>,
}

impl<'a> Servers<'a> {
    pub fn new(cost_model: &'a CostModel, window: Span) -> Servers<'a> {
        let facts = cost_model.facts();
        let mut tracks = HashMap::<_, Vec<_>>::default();
        for ((cluster, _), journal) in &cost_model.measurements().0 {
            for track in journal.during(window).flat_map(|digest| &digest.servers) {
                let names = facts
                    .symbols
                    .get(&track.subject.namespace)
                    .zip(facts.symbols.get(&track.subject.pod));
                let Some((namespace, pod)) =
                    names.filter(|_| track.during(window).next().is_some())
                else {
                    continue;
                };
                tracks.entry((cluster, namespace, pod)).or_default().push(track);
            }
        }
        Servers { facts, tracks, ray_label: facts.symbols.get(RAY_CLUSTER) }
    }

    pub fn is_empty(&self) -> bool {
        self.tracks.is_empty()
    }

    fn ray_cluster(&self, member: &Member<'a>) -> Option<PodKey<'a>> {
        let key = self.ray_label?;
        self.facts
            .labels(member.pod)
            .iter()
            .find(|label| label.0 == key)
            .map(|label| member.beside(label.1))
    }

    /// Itself, or else its leader: a LeaderWorkerSet names its workers' StatefulSet after that pod.
    fn scraped_for(&self, member: &Member<'a>) -> Option<PodKey<'a>> {
        [member.pod.name, member.pod.workload]
            .map(|name| member.beside(name))
            .into_iter()
            .find(|key| self.tracks.contains_key(key))
    }

    pub fn may_include(&self, member: &Member<'a>) -> bool {
        !self.is_empty()
            && (self.scraped_for(member).is_some() || self.ray_cluster(member).is_some())
    }

    /// The rows of each scraped pod and of its workers.
    pub fn teams<'m>(&self, members: &'m [Member<'a>]) -> Table<PodKey<'a>, Vec<&'m Member<'a>>> {
        let mut heads: HashMap<PodKey, Vec<(Span, PodKey)>> = HashMap::default();
        for member in members {
            if let Some((ray, head)) = self.ray_cluster(member).zip(self.scraped_for(member)) {
                heads.entry(ray).or_default().push((member.span, head));
            }
        }
        let head_of = |member: &Member<'a>| {
            let heads = heads.get(&self.ray_cluster(member)?)?;
            heads
                .iter()
                .max_by_key(|(span, _)| span.overlap(member.span).map(Span::seconds))
                .map(|&(_, head)| head)
        };
        let mut teams: Table<PodKey, Vec<&Member>> = Table::default();
        for member in members {
            if let Some(leader) = self.scraped_for(member).or_else(|| head_of(member)) {
                teams.entry(leader).or_default().push(member);
            }
        }
        teams
    }
}

/// "4 × H100-80GB", or "1g.10gb of A100-80GB, time-slicing ×2".
pub fn setup(members: &[&Member]) -> String {
    let node_period = members[0].node_period;
    let share = members.iter().map(|member| member.share).sum::<Share>();
    let model = node_period.machine.model_name().unwrap_or("GPU");
    let mode = &node_period.supply.mode;
    let profiles: Vec<&str> =
        members.iter().filter_map(|member| member.profile.map(Text::as_str)).collect();
    let is_shared = node_period
        .supply
        .offers
        .values()
        .any(|offer| offer.replicas > 1 && offer.profile.as_ref() == members[0].profile);
    match (profiles.is_empty(), is_shared || node_period.supply.scheme.is_some()) {
        (true, false) => format!("{share} × {model}"),
        (true, true) => format!("{share} × {model}, {}", mode.trim_start_matches("Whole GPUs, ")),
        (false, _) => {
            let count = node_period
                .supply
                .devices
                .iter()
                .find(|devices| devices.profile.as_ref() == members[0].profile);
            let count =
                count.map_or(1, |devices| (share.0 + devices.size.0 / 2) / devices.size.0.max(1));
            let times = if count > 1 && profiles.len() == 1 {
                format!("{count} × ")
            } else {
                String::new()
            };
            let shared =
                mode.split_once(", ").filter(|_| is_shared).map(|(_, how)| format!(", {how}"));
            format!("{times}{} of {model}{}", profiles.join(" + "), shared.unwrap_or_default())
        }
    }
}

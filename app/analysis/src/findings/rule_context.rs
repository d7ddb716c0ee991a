//! The fleet as the rules see it, and how far each kind of evidence reaches.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::node_context::{NodeContext, by_node, end_of};
use super::rules::drift::is_settled;
use super::{BudgetStatus, Detection, TRACE_LOOK_BACK};
use crate::tracker::RequiredEvidence;
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::activity::DeviceAssignment;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::{GpuMetric, SourceCoverage};

pub(super) struct RuleContext<'a> {
    pub cost_model: &'a CostModel,
    pub now: Timestamp,
    /// When each cluster was last observed.
    pub ends: BTreeMap<&'a Text, Timestamp>,
    /// In order of cluster and name, with those that have only just gone.
    pub hosts: Vec<NodeContext<'a>>,
}

impl<'a> RuleContext<'a> {
    pub fn new(cost_model: &'a CostModel, now: Timestamp) -> RuleContext<'a> {
        let ends: BTreeMap<_, _> = cost_model
            .coverage()
            .keys()
            .filter_map(|name| Some((name, end_of(cost_model, name)?)))
            .collect();
        let host = |node: (usize, &'a [slicebook_accounting::ledger::NodePeriod])| {
            let machine = &node.1[0].machine;
            let end = *ends.get(&machine.cluster)?;
            let trace = cost_model.traces().get(&(machine.cluster.clone(), machine.node.clone()));
            let traced =
                trace.and_then(|trace| trace.covered.first()).map_or(end, |span| span.start);
            NodeContext::new(cost_model, node, Span::new(traced.min(end - TRACE_LOOK_BACK), end))
        };
        let hosts =
            by_node(cost_model).collect::<Vec<_>>().into_par_iter().filter_map(host).collect();
        RuleContext { cost_model, now, ends, hosts }
    }

    pub fn standing(&self) -> impl Iterator<Item = &NodeContext<'a>> {
        self.hosts.iter().filter(|host| host.is_standing())
    }

    pub fn host(&self, cluster: &Text, node: &Text) -> Option<&NodeContext<'a>> {
        let place =
            self.hosts.binary_search_by_key(&(cluster, node), |host| (host.cluster(), host.name()));
        Some(&self.hosts[place.ok()?])
    }

    /// The digests of a node, or under the empty name of a cluster's inference servers, the newest first.
    pub fn digests(
        &self,
        cluster: &Text,
        node: &str,
        window: Span,
    ) -> impl Iterator<Item = &'a Rollup> + use<'a> {
        self.cost_model
            .measurements()
            .node(cluster, node)
            .into_iter()
            .flat_map(move |journal| journal.during(window).rev())
    }

    /// The last unbroken time in which the sign would have been seen again if it held.
    pub fn last_observed_span(&self, sign: &Detection, budgets: &[BudgetStatus]) -> Option<Span> {
        let basis = sign.rule.spec().evidence;
        let observed = sign
            .cluster
            .as_ref()
            .and_then(|cluster| self.cost_model.coverage().get(cluster)?.last().copied());
        let (Some(cluster), Some(observed)) =
            (&sign.cluster, observed.filter(|_| basis != RequiredEvidence::Clock))
        else {
            let is_unknown = |outlook: &BudgetStatus| {
                outlook.budget.name == sign.subject && outlook.forecast.is_none()
            };
            return match basis {
                RequiredEvidence::Budget if budgets.iter().any(is_unknown) => None,
                RequiredEvidence::Budget => {
                    Some(Span::new(0, self.cost_model.observed_span()?.end.min(self.now)))
                }
                _ => Some(Span::new(0, self.now)),
            };
        };
        let Some(host) = sign
            .node
            .as_ref()
            .and_then(|node| self.host(cluster, node))
            .filter(|host| host.node_period.span.end >= observed.end)
        else {
            return Some(observed);
        };
        let has_left = sign.pod.as_ref().is_some_and(|pod| {
            !host.present().any(|each| host.is(each, &pod.namespace, &pod.name))
        });
        let settled = || {
            Span::union(
                host.node_periods
                    .iter()
                    .rev()
                    .take_while(|node_period| node_period.span.end > host.window.start)
                    .filter(|node_period| is_settled(node_period))
                    .map(|node_period| node_period.span),
            )
        };
        let digests = |node| self.digests(cluster, node, host.window);
        let spans = match basis {
            RequiredEvidence::Cluster | RequiredEvidence::Clock | RequiredEvidence::Budget => {
                host.observed()
            }
            RequiredEvidence::Activity | RequiredEvidence::Traffic if has_left => host.observed(),
            RequiredEvidence::Registration => settled(),
            RequiredEvidence::Inventory => host
                .seen(&[SourceCoverage::Gpus])
                .iter()
                .flat_map(|span| span.within(&settled()))
                .collect(),
            RequiredEvidence::Sights(sights) => host.seen(sights),
            RequiredEvidence::Collector => host.seen(&[]),
            RequiredEvidence::Activity => {
                let is_its = |seat: &DeviceAssignment| {
                    sign.device.as_ref().is_none_or(|own| {
                        (&own.id.card, own.id.instance) == (&seat.gpu_uuid, seat.instance)
                    })
                };
                let tracks = digests(host.name())
                    .flat_map(|digest| &digest.devices)
                    .filter(|track| is_its(&track.subject));
                let measured =
                    tracks.flat_map(|track| track.during(host.window)).filter(|(stretch, _)| {
                        stretch.figures.gauge(GpuMetric::Utilization).seconds > 0.0
                    });
                Span::union(measured.map(|(_, span)| span))
            }
            RequiredEvidence::Traffic => {
                let is_its = |pod: &Text| sign.pod.as_ref().is_some_and(|own| own.name == *pod);
                let tracks = digests("")
                    .flat_map(|digest| &digest.servers)
                    .filter(|track| is_its(&track.subject.pod));
                Span::union(
                    tracks.flat_map(|track| track.during(host.window)).map(|(_, span)| span),
                )
            }
        };
        spans.last()?.overlap(observed)
    }
}

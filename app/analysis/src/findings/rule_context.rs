//! The whole fleet as the rules see it.

use std::collections::BTreeMap;

use rayon::prelude::*;
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::activity::{DeviceActivity, DeviceAssignment};
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::serving::{InferenceServer, ServingTraffic};
use slicebook_model::usage::track::Track;

use super::node_context::{NodeContext, NodeHistory};
use super::windows::{TRACE_LOOK_BACK, last_observed};

pub(super) type DeviceTrack = Track<DeviceAssignment, DeviceActivity>;
pub(super) type ServerTrack = Track<InferenceServer, ServingTraffic>;

/// The input of every rule.
pub(super) struct RuleContext<'a> {
    pub cost_model: &'a CostModel,
    pub now: Timestamp,
    /// When each cluster was last observed.
    pub last_observed: BTreeMap<&'a Text, Timestamp>,
    /// In order of cluster and name. It includes nodes that have only just gone.
    pub nodes: Vec<NodeContext<'a>>,
}

impl<'a> RuleContext<'a> {
    pub fn new(cost_model: &'a CostModel, now: Timestamp) -> RuleContext<'a> {
        let clusters = cost_model.coverage().keys();
        let last_observed: BTreeMap<&Text, Timestamp> = clusters
            .filter_map(|cluster| Some((cluster, last_observed(cost_model, cluster)?)))
            .collect();
        let nodes = NodeHistory::all(cost_model).into_par_iter().filter_map(|history| {
            let end = *last_observed.get(history.cluster())?;
            let trace_start =
                history.trace(cost_model).covered.first().map_or(end, |span| span.start);
            let window = Span::new(trace_start.min(end - TRACE_LOOK_BACK), end);
            NodeContext::new(cost_model, history, window)
        });
        let nodes = nodes.collect();
        RuleContext { cost_model, now, last_observed, nodes }
    }

    /// The nodes that still exist and whose pods are known.
    pub fn live_nodes(&self) -> impl Iterator<Item = &NodeContext<'a>> {
        self.nodes.iter().filter(|node| node.is_live())
    }

    pub fn node(&self, cluster: &Text, name: &Text) -> Option<&NodeContext<'a>> {
        let index =
            self.nodes.binary_search_by_key(&(cluster, name), |node| (node.cluster(), node.name()));
        Some(&self.nodes[index.ok()?])
    }

    fn rollups(
        &self,
        cluster: &Text,
        node: &str,
        window: Span,
    ) -> impl Iterator<Item = &'a Rollup> + use<'a> {
        let rollups = self.cost_model.measurements().node(cluster, node);
        rollups.into_iter().flat_map(move |rollups| rollups.during(window).rev())
    }

    /// The activity of a node's devices, from the newest rollup to the oldest.
    pub fn device_tracks(
        &self,
        cluster: &Text,
        node: &str,
        window: Span,
    ) -> impl Iterator<Item = &'a DeviceTrack> + use<'a> {
        self.rollups(cluster, node, window).flat_map(|rollup| &rollup.devices)
    }

    /// The traffic of a cluster's inference servers, from the newest rollup to the oldest.
    pub fn server_tracks(
        &self,
        cluster: &Text,
        window: Span,
    ) -> impl Iterator<Item = &'a ServerTrack> + use<'a> {
        // They are scraped for the whole cluster, and so are kept under the empty node name.
        self.rollups(cluster, "", window).flat_map(|rollup| &rollup.servers)
    }
}

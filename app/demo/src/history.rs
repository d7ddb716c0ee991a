//! Generates everything that happens in one demo cluster, and turns that into dumps.

use std::collections::BTreeSet;

use fastrand::Rng;
use slicebook_model::cluster::{Batch, BatchSource, ClusterObject, Node, PodTermination};
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};

use crate::blueprint::{DemoCluster, DemoPool, NodeFault, Scaling};
use crate::hardware;
use crate::objects::{labels, name_suffix, random_meta};
use crate::pods::PodSlot;
use crate::schedule::{next_run, spot_lives};

/// One cluster's objects, each with its life.
pub struct ClusterHistory {
    cluster: &'static DemoCluster,
    period: Span,
    random: Rng,
    nodes: Vec<NodeHistory>,
    /// Namespaces, pods, claims and ResourceSlices.
    objects: Vec<(Span, ClusterObject)>,
}

struct NodeHistory {
    life: Span,
    node: Node,
    /// From when it has a fault, and which.
    fault: Option<(Timestamp, NodeFault)>,
}

impl ClusterHistory {
    pub fn generate(cluster: &'static DemoCluster, period: Span, random: Rng) -> ClusterHistory {
        let mut history =
            ClusterHistory { cluster, period, random, nodes: Vec::new(), objects: Vec::new() };
        for pool in cluster.pools {
            for index in 0..pool.nodes {
                for life in history.node_lives(pool, index) {
                    history.add_node(pool, index, life);
                }
            }
        }
        history.add_namespaces();
        history
    }

    /// The midnight at which that day began.
    fn days_ago(&self, days: i64) -> Timestamp {
        self.period.end - (days + 1) * DAY
    }

    fn node_lives(&mut self, pool: &DemoPool, index: u32) -> Vec<Span> {
        match pool.scaling {
            Scaling::Fixed => vec![self.period],
            Scaling::AddedDaysAgo(days) => {
                vec![Span::new(self.days_ago(days) + 10 * HOUR, self.period.end)]
            }
            // The first node never goes.
            Scaling::WithTraffic if index == 0 => vec![self.period],
            Scaling::WithTraffic => spot_lives(self.period, index, &mut self.random),
        }
    }

    fn add_node(&mut self, pool: &'static DemoPool, index: u32, life: Span) {
        let suffix = if pool.scaling == Scaling::WithTraffic {
            name_suffix(5, &mut self.random)
        } else {
            format!("{:02}", index + 1)
        };
        let name = format!("{}-{suffix}", pool.name).into();
        let node =
            hardware::node(self.cluster, pool, random_meta(name, life.start, &mut self.random));
        let slice_meta = random_meta(node.meta.name.clone(), life.start, &mut self.random);
        if let Some(slice) = hardware::resource_slice(pool, slice_meta) {
            self.objects.push((life, ClusterObject::Slice(slice)));
        }

        let is_last = index + 1 == pool.nodes;
        let fault = match pool.fault {
            Some((days, fault)) if is_last => Some((self.days_ago(days) + 9 * HOUR, fault)),
            _ => None,
        };
        let schedulable = match fault {
            Some((since, NodeFault::Cordoned)) => Span::new(life.start, since),
            _ => life,
        };
        let mut slot_index = 0;
        for placement in pool.placements.iter().filter(|it| it.nodes.contains(&index)) {
            for _ in 0..placement.copies {
                let slot = PodSlot { placement, node: &node, node_index: index, index: slot_index };
                self.add_pods(&slot, schedulable);
                slot_index += 1;
            }
        }
        self.nodes.push(NodeHistory { life, node, fault });
    }

    /// Runs pods in a slot, one after another.
    fn add_pods(&mut self, slot: &PodSlot, schedulable: Span) {
        let placement = slot.placement;
        let active =
            Span::new(self.days_ago(placement.from_days_ago), self.days_ago(placement.to_days_ago));
        let Some(span) = schedulable.overlap(active) else { return };
        let mut free_from = span.start + self.random.i64(60..600);
        while free_from < span.end {
            let run = next_run(placement.workload.pattern, free_from, &mut self.random);
            if let Some(life) = run.overlap(span) {
                for object in slot.pod_objects(life.start, &mut self.random) {
                    self.objects.push((life, object));
                }
            }
            free_from = run.end;
        }
    }

    fn add_namespaces(&mut self) {
        let placements = self.cluster.pools.iter().flat_map(|pool| pool.placements);
        let namespaces: BTreeSet<_> =
            placements.map(|it| (it.workload.namespace, it.workload.team)).collect();
        for (namespace, team) in namespaces {
            let mut meta = random_meta(namespace.into(), self.period.start, &mut self.random);
            meta.labels = labels(team.map(|team| ("team", team)));
            self.objects.push((self.period, ClusterObject::Namespace(meta)));
        }
    }

    /// One dump for each observed period in which no node changed.
    pub fn dumps(&self, now: Timestamp) -> Vec<Batch> {
        let outage = self
            .cluster
            .outage_days_ago
            .map(|days| Span::new(self.days_ago(days) + 3 * HOUR, self.days_ago(days - 2)));
        let mut cuts: Vec<Timestamp> =
            self.nodes.iter().filter_map(|node| node.fault).map(|(since, _)| since).collect();
        if let Some(outage) = outage {
            cuts.extend([outage.start, outage.end]);
        }
        Span::new(self.period.start, now)
            .cut(cuts)
            .into_iter()
            .filter(|&covered| outage.is_none_or(|outage| outage.overlap(covered).is_none()))
            .map(|covered| self.dump(covered))
            .collect()
    }

    /// The objects that existed in a period, as they stood at its end.
    fn dump(&self, covered: Span) -> Batch {
        let mut objects = Vec::new();
        for NodeHistory { life, node, fault } in &self.nodes {
            if life.overlap(covered).is_none() {
                continue;
            }
            let mut node = node.clone();
            if life.end <= covered.end {
                node.meta.deleted = Some(life.end);
            }
            if let Some((since, fault)) = *fault
                && since <= covered.start
            {
                hardware::apply_fault(&mut node, fault);
            }
            objects.push(ClusterObject::Node(node));
        }
        for (life, object) in &self.objects {
            if life.overlap(covered).is_none() {
                continue;
            }
            let mut object = object.clone();
            if let ClusterObject::Pod(pod) = &mut object
                && life.end <= covered.end
            {
                pod.finish = Some(PodTermination {
                    containers: Some(life.end),
                    ..PodTermination::default()
                });
            }
            objects.push(object);
        }
        Batch { objects, ..Batch::new(self.cluster.name, BatchSource::Files, covered) }
    }
}

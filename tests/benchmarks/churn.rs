//! A synthetic cluster whose pods and nodes come and go, as its watch would deliver it.

use anyhow::{Context, Result};
use fastrand::Rng;
use slicebook_model::cluster::{ClusterObject, Node, Observation, Pod, WatchPosition, read_item};
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{DAY, Seconds, Span, Timestamp, rfc3339};
use slicebook_test_kit::{Object, node, pod};

use crate::collecting::pack;
use crate::synthetic::{TEAMS, gpu_node};

/// About as many as node feature discovery and a cloud give a node.
const FILLER_LABELS: usize = 50;
const PODS_PER_NODE: usize = 8;

/// How large a cluster is, and how much of it is replaced each day.
pub struct Churn {
    pub name: &'static str,
    pub gpu_nodes: usize,
    pub other_nodes: usize,
    pub new_nodes: usize,
    pub new_gpu_pods: usize,
    pub new_other_pods: usize,
}

/// The place of one node, which a new one takes when it goes.
struct Slot {
    has_gpus: bool,
    node: Observation,
    gone_at: Timestamp,
    /// One after another in each lane, with the time of its end.
    pods: Vec<(Observation, Timestamp)>,
}

pub struct ChurningCluster<'a> {
    churn: &'a Churn,
    random: Rng,
    slots: Vec<Slot>,
    /// Without GPUs, and with one.
    pods: [Pod; 2],
    nodes: [Node; 2],
    time: Timestamp,
    sequence: u32,
    pub pod_count: usize,
}

fn parse(object: Object) -> Result<ClusterObject> {
    read_item(&object.0, "List")?.context("it is kept")
}

fn uuid(random: &mut Rng) -> String {
    let digits = format!("{:032x}", random.u128(..));
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}

/// The last copy of an object, which a watch dates from the one before.
fn deleted(last: &Observation, time: Timestamp) -> Observation {
    let mut copy = last.clone();
    copy.object.meta_mut().expect("it has metadata").deleted = Some(time);
    copy
}

impl<'a> ChurningCluster<'a> {
    pub fn new(churn: &'a Churn, start: Timestamp, seed: u64) -> Result<ChurningCluster<'a>> {
        let filler: Vec<String> = (0..FILLER_LABELS)
            .map(|it| format!("feature.node.kubernetes.io/cpu-cpuid.F{it}=true"))
            .collect();
        let nodes = [node("n").instance_type("m6i.16xlarge").region("us-east-1"), gpu_node(1)]
            .map(|it| parse(it.labels(&filler.join(" "))));
        let pods = ["cpu=4 memory=16Gi", "gpu=1 cpu=6 memory=24Gi"].map(|requests| {
            parse(pod("ns/p", requests).owner("Job", "job").bound(&rfc3339(start)))
        });
        let [Ok(ClusterObject::Node(plain)), Ok(ClusterObject::Node(with_gpus))] = nodes else {
            anyhow::bail!("no nodes")
        };
        let [Ok(ClusterObject::Pod(host)), Ok(ClusterObject::Pod(gpu))] = pods else {
            anyhow::bail!("no pods")
        };
        let mut cluster = ChurningCluster {
            churn,
            random: Rng::with_seed(seed),
            slots: Vec::new(),
            pods: [host, gpu],
            nodes: [plain, with_gpus],
            time: start,
            sequence: 0,
            pod_count: 0,
        };
        for index in 0..churn.gpu_nodes + churn.other_nodes {
            let slot = cluster.new_slot(index < churn.gpu_nodes, start, &mut Vec::new());
            cluster.slots.push(slot);
        }
        Ok(cluster)
    }

    /// Most lives are short, and a few are very long.
    fn life(&mut self, places: usize, new_each_day: usize) -> Seconds {
        let mean = DAY as f64 * places as f64 / (new_each_day as f64).max(1e-3);
        1 + (self.random.f64().powi(2) * 3.0 * mean) as Seconds
    }

    fn new_slot(&mut self, has_gpus: bool, time: Timestamp, sent: &mut Vec<Observation>) -> Slot {
        let mut node = self.nodes[usize::from(has_gpus)].clone();
        let id = self.random.u64(..);
        node.meta.name = format!("ip-{id:x}.ec2.internal").into();
        node.meta.uid = uuid(&mut self.random).into();
        node.meta.created = Some(time);
        node.meta.labels.insert("kubernetes.io/hostname".into(), node.meta.name.clone());
        node.provider_id = Some(format!("aws:///us-east-1a/i-{id:017x}").into());
        let booting = Node { unready_since: Some(time), ..node.clone() };
        let ready = Observation::since(time + 1, ClusterObject::Node(node));
        sent.extend([Observation::since(time, ClusterObject::Node(booting)), ready.clone()]);

        let life = self.life(self.churn.gpu_nodes + self.churn.other_nodes, self.churn.new_nodes);
        let mut slot = Slot { has_gpus, node: ready, gone_at: time + 60 + life, pods: Vec::new() };
        for _ in 0..PODS_PER_NODE {
            let pod = self.new_pod(&slot, time + 1);
            sent.push(pod.0.clone());
            slot.pods.push(pod);
        }
        slot
    }

    fn new_pod(&mut self, slot: &Slot, time: Timestamp) -> (Observation, Timestamp) {
        let ClusterObject::Node(node) = &slot.node.object else { unreachable!("it is a node") };
        let mut pod = self.pods[usize::from(slot.has_gpus)].clone();
        let team = self.random.u32(..TEAMS);
        let app = self.random.u32(..50);
        let id = self.random.u64(..);
        pod.meta.name = format!("job-{app}-{id:x}").into();
        pod.meta.namespace = format!("ns-{team}-{}", app % 3).into();
        pod.meta.uid = uuid(&mut self.random).into();
        pod.meta.created = Some(time);
        let labels = [
            ("team", format!("team-{team}")),
            ("app", format!("job-{app}")),
            ("controller-uid", format!("{id:x}")),
        ];
        pod.meta.labels =
            labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pod.controller.as_mut().expect("it has a controller").name = format!("job-{app}").into();
        pod.node = node.meta.name.clone();
        pod.scheduled = Some(time);
        self.pod_count += 1;

        let Churn { gpu_nodes, other_nodes, new_gpu_pods, new_other_pods, .. } = *self.churn;
        let (nodes, new_pods) =
            if slot.has_gpus { (gpu_nodes, new_gpu_pods) } else { (other_nodes, new_other_pods) };
        let end = (time + self.life(nodes * PODS_PER_NODE, new_pods)).min(slot.gone_at);
        (Observation::since(time, ClusterObject::Pod(pod)), end)
    }

    /// The watch's next delivery. The first of each day lists everything.
    pub fn deliver_until(&mut self, end: Timestamp) -> Vec<u8> {
        let covered = Span::new(self.time, end);
        let lists_everything = self.sequence == 0 || covered.start / DAY != end / DAY;
        let mut sent = Vec::new();
        let mut slots = std::mem::take(&mut self.slots);
        for slot in &mut slots {
            self.advance(slot, end, &mut sent);
            if lists_everything {
                sent.push(slot.node.clone());
                sent.extend(slot.pods.iter().map(|(pod, _)| pod.clone()));
            }
        }
        self.slots = slots;
        let position =
            WatchPosition { run: 1, first: self.sequence, last: self.sequence, lists_everything };
        let content = DeliveryContent {
            watch_position: Some(position),
            observations: sent,
            ..DeliveryContent::empty(covered)
        };
        self.time = end;
        self.sequence += 1;
        pack("", position.first, content)
    }

    fn advance(&mut self, slot: &mut Slot, until: Timestamp, sent: &mut Vec<Observation>) {
        loop {
            for lane in 0..PODS_PER_NODE {
                while slot.pods[lane].1 <= until {
                    let (pod, end) = &slot.pods[lane];
                    let end = *end;
                    sent.push(deleted(pod, end));
                    if end == slot.gone_at {
                        break;
                    }
                    slot.pods[lane] = self.new_pod(slot, end);
                    sent.push(slot.pods[lane].0.clone());
                }
            }
            if slot.gone_at > until {
                return;
            }
            sent.push(deleted(&slot.node, slot.gone_at));
            *slot = self.new_slot(slot.has_gpus, slot.gone_at, sent);
        }
    }
}

//! One simulated node: what is true of it, and what its Node object, its kubelet and its driver
//! say.

use serde_json::json;
use slicebook_analysis::findings::Rule;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::time::{DAY, HOUR, MINUTE, Seconds, Span, Timestamp, rfc3339};
use slicebook_model::usage::{GpuMetric, ProcessOwner, SourceCoverage};

use super::world::{Fault, STEP, World};
use crate::feed::Feed;
use crate::node_sample::NodeSample;
use crate::{A100_80, Object, a100_node, pod};

const GPUS: u32 = 2;
const LAYOUTS: [(&str, &[&str]); 2] = [
    ("all-3g.40gb", &["3g.40gb"; 2]),
    ("all-balanced", &["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"]),
];
const REPLICAS: u32 = 3;
/// The kubelet keeps a capacity for this long after its plugin has gone.
const STALE_FOR: Seconds = 5 * MINUTE;

/// How a node offers its GPUs. `Mixed` and `Single` are the MIG strategies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Whole,
    Mixed,
    Single,
    Sliced,
    Spot,
}

/// A pod on the node.
struct PodRun {
    path: String,
    object: Object,
    /// The kubelet's name for its device.
    device: String,
    /// While the kubelet lists it.
    listed: Span,
    /// While its process runs.
    running: Span,
    finished: Timestamp,
    deleted: Timestamp,
}

/// A repartition or a driver restart, during which the plugin and the pods are away.
#[derive(Clone, Copy)]
struct Maintenance {
    span: Span,
    is_repartition: bool,
    /// The labels follow by up to a minute.
    relabelled: Timestamp,
}

/// How many devices of one resource a node has.
#[derive(Clone, Copy)]
struct DeviceCounts {
    /// Before the last maintenance.
    old: u32,
    new: u32,
    healthy: u32,
}

impl DeviceCounts {
    fn steady(count: u32) -> DeviceCounts {
        DeviceCounts { old: count, new: count, healthy: count }
    }
}

pub struct Machine {
    pub name: String,
    pub kind: Kind,
    created: Timestamp,
    /// When its plugin first offers anything.
    plugin_ready: Timestamp,
    /// When its collector first reports.
    collector_ready: Timestamp,
    /// Of [`LAYOUTS`], after the maintenance.
    layout: usize,
    maintenance: Maintenance,
    runs: Vec<PodRun>,
    published: Option<Object>,
    unsent: Vec<(Span, NodeSample)>,
    late_until: Timestamp,
    down_until: Timestamp,
}

impl Machine {
    pub fn new(name: String, kind: Kind, created: Timestamp) -> Machine {
        let maintenance =
            Maintenance { span: Span::new(0, 0), is_repartition: false, relabelled: 0 };
        Machine {
            name,
            kind,
            created,
            plugin_ready: created,
            collector_ready: created,
            layout: 0,
            maintenance,
            runs: Vec::new(),
            published: None,
            unsent: Vec::new(),
            late_until: 0,
            down_until: 0,
        }
    }

    /// Each GPU's MIG profiles, according to a source that learns of a repartition at `since`.
    fn profiles(&self, now: Timestamp, since: Timestamp) -> &'static [&'static str] {
        let is_old = self.maintenance.is_repartition && now < since;
        if matches!(self.kind, Kind::Mixed | Kind::Single) {
            LAYOUTS[self.layout ^ usize::from(is_old)].1
        } else {
            &[]
        }
    }

    pub(super) fn step(&mut self, world: &mut World, feed: &mut Feed) {
        let now = world.now;
        if now < self.created {
            return;
        }
        let fault = world.fault_on(&self.name).cloned();
        let fault = fault.as_ref();
        if !world.is_fault_near(Some(&self.name)) && self.apply_random_events(world, feed) {
            return;
        }
        if let Some(fault) = fault
            && fault.span.start == now
        {
            self.plant_pods(world, fault.rule, fault.span);
        }
        self.churn(world, fault.is_some());
        self.publish_node(world, fault);
        let rule = fault.map(|fault| fault.rule);
        let is_up =
            now >= self.collector_ready.max(self.down_until) && rule != Some(Rule::NoCollector);
        if is_up {
            self.unsent.push((Span::new(now, now + STEP), self.sample(now, rule)));
        }
        if !is_up || (self.unsent.len() >= 4 && now >= self.late_until) {
            feed.deliver(&self.name, std::mem::take(&mut self.unsent));
        }
    }

    /// Publishes its Node object if that has changed, and with the first one its DaemonSets' pods.
    fn publish_node(&mut self, world: &mut World, fault: Option<&Fault>) {
        let node = self.node(world.now, fault);
        match &self.published {
            Some(published) if published.0 == node.0 => return,
            Some(_) => {}
            None => {
                let plugin = "nvidia-device-plugin-daemonset";
                world.publish(self.daemon_pod("gpu-operator/plugin", plugin));
                world.publish(self.daemon_pod("kube-system/proxy", "kube-proxy"));
            }
        }
        world.publish(node.clone());
        self.published = Some(node);
    }

    fn daemon_pod(&self, path_prefix: &str, daemon_set: &str) -> Object {
        pod(&format!("{path_prefix}-{}", self.name), "")
            .on(&self.name)
            .bound(&rfc3339(self.created))
            .owner("DaemonSet", daemon_set)
            .privileged()
    }

    /// Returns whether the node has gone.
    fn apply_random_events(&mut self, world: &mut World, feed: &mut Feed) -> bool {
        let now = world.now;
        if world.happens("late collector", 16 * HOUR) {
            self.late_until = now + world.random.i64(2 * MINUTE..90 * MINUTE);
        }
        if world.happens("collector restart", 2 * DAY) {
            self.down_until = now + world.random.i64(STEP..3 * MINUTE);
        }
        if now < self.maintenance.span.end.max(self.plugin_ready) + HOUR {
            return false;
        }
        let is_repartition = self.kind == Kind::Mixed && world.happens("repartition", 16 * HOUR);
        let is_leaving = !is_repartition
            && self.kind == Kind::Spot
            && world.happens("node scaled down", 8 * HOUR);
        if is_repartition || is_leaving || world.happens("driver restart", 2 * DAY) {
            self.drain(now);
            let longest = if is_repartition { 20 * MINUTE } else { 8 * MINUTE };
            let end = now + world.random.i64(MINUTE..longest);
            self.maintenance = Maintenance {
                span: Span::new(now, end),
                is_repartition,
                relabelled: end + world.random.i64(0..MINUTE),
            };
            self.layout ^= usize::from(is_repartition);
        }
        if is_leaving {
            self.replace(world, feed);
        }
        is_leaving
    }

    /// Deletes the node and its pods. Another node takes its place after a while.
    fn replace(&mut self, world: &mut World, feed: &mut Feed) {
        let now = world.now;
        for run in &self.runs {
            world.publish(run.object.clone().deleted(&rfc3339(now)));
        }
        if let Some(node) = self.published.take() {
            world.publish(node.deleted(&rfc3339(now)));
        }
        feed.deliver(&self.name, std::mem::take(&mut self.unsent));
        let created = now + world.random.i64(10 * MINUTE..3 * HOUR) / STEP * STEP;
        *self = Machine::new(format!("spot-{}", world.version), self.kind, created);
        self.plugin_ready += world.random.i64(MINUTE..8 * MINUTE);
        self.collector_ready += world.random.i64(MINUTE..5 * MINUTE);
    }

    fn drain(&mut self, now: Timestamp) {
        for run in self.runs.iter_mut().filter(|run| run.finished > now) {
            run.running.end = now;
            run.finished = now;
            run.listed.end = now;
            run.deleted = now + STEP;
        }
    }

    /// Each resource of a GPU, with the kubelet's name for it.
    fn slots(&self, now: Timestamp) -> Vec<(String, String)> {
        let profiles = self.profiles(now, self.maintenance.span.end);
        let mut slots = Vec::new();
        for (index, name) in NodeSample::of(GPUS, profiles).names().into_iter().enumerate() {
            match self.kind {
                Kind::Mixed => {
                    let profile = profiles[index % profiles.len()];
                    slots.push((format!("mig-{profile}"), name));
                }
                Kind::Sliced => {
                    for replica in 0..REPLICAS {
                        slots.push(("gpu".into(), format!("{name}::{replica}")));
                    }
                }
                Kind::Whole | Kind::Single | Kind::Spot => slots.push(("gpu".into(), name)),
            }
        }
        slots
    }

    fn start(
        &mut self,
        world: &mut World,
        requests: &str,
        device: &str,
        [starts_after, length]: [Timestamp; 2],
        change: fn(Object) -> Object,
    ) {
        let now = world.now;
        let path = format!("team-{}/job-{}", world.random.u8(..3), world.version);
        let object = change(
            pod(&path, requests)
                .on(&self.name)
                .labels("team=a")
                .created(&rfc3339(now))
                .bound(&rfc3339(now)),
        );
        world.publish(object.clone().set("status phase", "Pending"));
        let finished = now + length;
        let random = &mut world.random;
        let deleted = finished + random.i64(STEP..2 * HOUR);
        // The kubelet of the single-strategy node is older than 1.34, and lists finished pods.
        let listed_until = if self.kind == Kind::Single { deleted } else { finished };
        let listed = Span::new(now + random.i64(0..10), listed_until + random.i64(0..20));
        let running = Span::new(now + starts_after, finished - random.i64(0..5));
        self.runs.push(PodRun {
            path,
            object,
            device: device.into(),
            listed,
            running,
            finished,
            deleted,
        });
    }

    fn churn(&mut self, world: &mut World, is_faulty: bool) {
        let now = world.now;
        for run in &self.runs {
            let is_due = |time: Timestamp| (now - STEP + 1..=now).contains(&time);
            let ended = || run.object.clone().finished(&rfc3339(run.finished));
            if is_due(run.deleted) {
                world.publish(ended().deleted(&rfc3339(run.deleted)));
            } else if is_due(run.finished) {
                world.publish(ended());
            } else if is_due(run.running.start) && now < run.finished {
                world.publish(run.object.clone());
            }
        }
        self.runs.retain(|run| now < run.deleted.max(run.listed.end) + MINUTE);
        if is_faulty
            || now < self.maintenance.span.end.max(self.plugin_ready)
            || world.random.u8(..8) > 0
        {
            return;
        }
        let free = self.slots(now).into_iter().filter(|(_, name)| {
            self.runs.iter().all(|run| run.device != *name || run.finished < now)
        });
        if let Some((resource, name)) = world.random.choice(free.collect::<Vec<_>>()) {
            *world.outcome.events.entry("pod").or_default() += 1;
            let length = if world.random.u8(..3) == 0 {
                world.random.i64(20..10 * MINUTE)
            } else {
                world.random.i64(HOUR..16 * HOUR)
            };
            let starts_after = world.random.i64(12..5 * MINUTE).min(length / 2 + 2);
            self.start(
                world,
                &format!("{resource}=1 cpu=1"),
                &name,
                [starts_after, length],
                |pod| pod,
            );
        }
    }

    fn plant_pods(&mut self, world: &mut World, rule: Rule, span: Span) {
        let (devices, starts_after): (&[&str], _) = match rule {
            Rule::CrowdedDevice => (&["GPU-0", "GPU-0"], 0),
            Rule::Monopoly => (&["GPU-0::0", "GPU-0::1"], 0),
            Rule::IdleHold => (&["GPU-0"], 0),
            Rule::NeverStarted => (&["GPU-0"], DAY),
            Rule::UngrantedUse => {
                return self.start(world, "cpu=1", "", [0, span.seconds()], |pod| pod);
            }
            Rule::WideReach => {
                return self.start(world, "", "", [0, span.seconds()], |pod| {
                    pod.set("spec hostIPC", true)
                });
            }
            _ => return,
        };
        self.drain(span.start);
        for device in devices.iter() {
            self.start(world, "gpu=1", device, [starts_after, span.seconds()], |pod| pod);
        }
    }

    fn node(&self, now: Timestamp, fault: Option<&Fault>) -> Object {
        let node = a100_node(&self.name, GPUS).created(&rfc3339(self.created));
        let rule = fault.map(|fault| fault.rule);
        let node = match self.kind {
            Kind::Mixed => self.mixed_node(node, now, rule),
            Kind::Single => {
                let count = 2 * GPUS;
                let product = format!("{A100_80}-MIG-3g.40gb");
                self.advertise(node, now, "gpu", DeviceCounts::steady(count))
                    .nvidia(&format!("mig.strategy=single gpu.product={product}"))
                    .nvidia(&format!("gpu.count={count} gpu.memory=40192"))
            }
            Kind::Sliced => {
                let replicas =
                    if rule == Some(Rule::SharingChanged) { 2 * REPLICAS } else { REPLICAS };
                self.advertise(node, now, "gpu", DeviceCounts::steady(replicas * GPUS))
                    .nvidia(&format!("gpu.replicas={replicas} gpu.sharing-strategy=time-slicing"))
            }
            Kind::Whole | Kind::Spot => self.advertise(node, now, "gpu", whole_gpus(now, fault)),
        };
        if now < self.plugin_ready {
            // GPU feature discovery has not labelled it yet.
            return node.set("metadata labels", json!({})).instance_type("box");
        }
        node
    }

    fn mixed_node(&self, mut node: Object, now: Timestamp, rule: Option<Rule>) -> Object {
        node = self.advertise(node, now, "gpu", DeviceCounts::steady(0));
        node = node.nvidia("mig.strategy=mixed gpu.replicas=0");
        let old_layout = self.profiles(now, now + 1);
        let new_layout = self.profiles(now, 0);
        let labelled_layout = self.profiles(now, self.maintenance.relabelled);
        for profile in ["1g.10gb", "2g.20gb", "3g.40gb"] {
            let old = instance_count(old_layout, profile);
            let new = instance_count(new_layout, profile);
            let counts = DeviceCounts { old, new, healthy: new };
            node = self.advertise(node, now, &format!("mig-{profile}"), counts);
            let labelled = instance_count(labelled_layout, profile);
            if labelled > 0 {
                node = node.nvidia(&format!("mig-{profile}.count={labelled}"));
            }
        }
        let state = if rule == Some(Rule::MigConfig) {
            "failed"
        } else if self.maintenance.is_repartition && self.maintenance.span.contains(now) {
            "pending"
        } else {
            "success"
        };
        let (config, _) = LAYOUTS[self.layout];
        node.nvidia(&format!("mig.config={config} mig.config.state={state}"))
    }

    /// Sets a resource's capacity and allocatable amount, as the kubelet has them at `now`.
    fn advertise(
        &self,
        node: Object,
        now: Timestamp,
        resource: &str,
        counts: DeviceCounts,
    ) -> Object {
        let is_plugin_away = self.maintenance.span.contains(now);
        let remembers_old = now < self.maintenance.span.start + STALE_FOR;
        let capacity = if now < self.plugin_ready || (is_plugin_away && !remembers_old) {
            0
        } else if is_plugin_away || (counts.new == 0 && remembers_old) {
            counts.old
        } else {
            counts.new
        };
        let allocatable = if is_plugin_away { 0 } else { counts.healthy.min(capacity) };
        node.offers(&format!("{resource}={capacity}"))
            .allocatable(&format!("{resource}={allocatable}"))
    }

    /// What the collector reads. `rule` is that of the node's fault.
    fn sample(&self, now: Timestamp, rule: Option<Rule>) -> NodeSample {
        let maintenance = self.maintenance;
        let mut sample = NodeSample::of(
            GPUS,
            self.profiles(now, (maintenance.span.start + maintenance.span.end) / 2),
        );
        let first = sample.names().remove(0);
        sample = sample.process(&first, "nvidia-persiste", ProcessOwner::Host);
        for run in self.runs.iter().filter(|run| !run.device.is_empty()) {
            if run.listed.contains(now) {
                sample = sample.allocated(&run.device, &run.path);
            }
            if run.running.contains(now) {
                let is_hog = rule == Some(Rule::Monopoly) && run.device.ends_with("::0");
                sample = sample
                    .used(&run.device, &run.path)
                    .taking(GpuMetric::Sm, if is_hog { 950 } else { 300 });
                sample = sample.reads(
                    &run.device,
                    9000,
                    if rule == Some(Rule::IdleHold) { 0 } else { 60 },
                );
            } else if Span::new(run.running.end, run.running.end + 30).contains(now)
                && !maintenance.span.contains(now)
            {
                // Memory is freed a little after its process has gone.
                sample = sample.reads(&run.device, 9000, 0);
            }
        }
        match rule {
            Some(Rule::UngrantedUse) => sample.used(
                &first,
                &self.runs.iter().rfind(|run| run.device.is_empty()).expect("its pod").path,
            ),
            Some(Rule::HostUse) => sample.process(&first, "miner", ProcessOwner::Host),
            Some(Rule::LeftoverMemory) => sample.used(&first, "team-0/long-gone"),
            Some(Rule::StaleGrant) => sample.allocated(&first, "team-0/long-gone"),
            Some(Rule::Unattributed) => sample.process(&first, "python", ProcessOwner::Unknown),
            Some(Rule::InventoryMismatch) => {
                sample.0.gpus[1] = PhysicalGpu::unreadable(1);
                sample
            }
            _ if (maintenance.span.contains(now) && !maintenance.is_repartition)
                || now < self.plugin_ready =>
            {
                sample.without(SourceCoverage::Gpus)
            }
            _ => sample,
        }
    }
}

/// Over all of a node's GPUs.
fn instance_count(layout: &[&str], profile: &str) -> u32 {
    GPUS * layout.iter().filter(|&&other| other == profile).count() as u32
}

/// A node's whole GPUs, less one that a fault takes away.
fn whole_gpus(now: Timestamp, fault: Option<&Fault>) -> DeviceCounts {
    let mut counts = DeviceCounts::steady(GPUS);
    let Some(fault) = fault else { return counts };
    // A flapping GPU is unhealthy for three minutes in ten.
    let is_flapped = (now - fault.span.start) / MINUTE % 10 < 3;
    match fault.rule {
        Rule::CapacityMismatch => counts = DeviceCounts::steady(GPUS - 1),
        Rule::UnhealthyDevices => counts.healthy -= 1,
        Rule::CapacityFlaps if is_flapped => counts.healthy -= 1,
        _ => {}
    }
    counts
}

//! One simulated node: what is true of it, and what its Node object, its kubelet and its driver
//! say.

use serde_json::json;
use slicebook_analysis::findings::Rule;
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp, rfc3339};
use slicebook_model::usage::{GpuMetric, ProcessOwner, SourceCoverage};

use super::{STEP, World};
use crate::feed::{Feed, NodeSample};
use crate::{A100_80, Object, a100_node, pod};

const GPUS: u32 = 2;
const LAYOUTS: [(&str, &[&str]); 2] = [
    ("all-3g.40gb", &["3g.40gb"; 2]),
    ("all-balanced", &["1g.10gb", "1g.10gb", "2g.20gb", "3g.40gb"]),
];
const REPLICAS: u32 = 3;
/// The kubelet keeps a capacity for this long after its plugin has gone.
const STALE_FOR: Timestamp = 5 * MINUTE;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Whole,
    Mixed,
    Single,
    Sliced,
    Spot,
}

struct Run {
    path: String,
    object: Object,
    /// The kubelet's name for its device.
    device: String,
    /// When the kubelet lists it, its process runs, and the API has it.
    listed: Span,
    running: Span,
    finished: Timestamp,
    deleted: Timestamp,
}

/// While its plugin is away, and its pods with it.
#[derive(Clone, Copy)]
struct Works {
    span: Span,
    is_repartition: bool,
    /// The labels follow by up to a minute.
    relabelled: Timestamp,
}

pub struct Machine {
    pub name: String,
    pub kind: Kind,
    created: Timestamp,
    /// When its plugin first offers anything, and its collector first reports.
    booted: [Timestamp; 2],
    /// Of [`LAYOUTS`], after the works.
    layout: usize,
    works: Works,
    runs: Vec<Run>,
    told: Option<Object>,
    unsent: Vec<(Span, NodeSample)>,
    late_until: Timestamp,
    down_until: Timestamp,
}

impl Machine {
    pub fn new(name: String, kind: Kind, created: Timestamp) -> Machine {
        let works = Works { span: Span::new(0, 0), is_repartition: false, relabelled: 0 };
        Machine {
            name,
            kind,
            created,
            booted: [created; 2],
            layout: 0,
            works,
            runs: Vec::new(),
            told: None,
            unsent: Vec::new(),
            late_until: 0,
            down_until: 0,
        }
    }

    /// As a view has it that learns of a repartition at `since`.
    fn profiles(&self, now: Timestamp, since: Timestamp) -> &'static [&'static str] {
        let is_old = self.works.is_repartition && now < since;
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
        let fault = world
            .outcome
            .faults
            .iter()
            .find(|fault| fault.node == self.name && fault.span.contains(now))
            .map(|fault| (fault.rule, fault.span));
        if !world.is_planting(Some(&self.name)) && self.meet_events(world, feed) {
            return;
        }
        if let Some((rule, span)) = fault.filter(|(_, span)| span.start == now) {
            self.plant_pods(world, rule, span);
        }
        self.churn(world, fault.is_some());
        let node = self.node(now, fault);
        if self.told.as_ref().is_none_or(|told| told.0 != node.0) {
            if self.told.is_none() {
                let daemon = |path: String, name| {
                    pod(&path, "")
                        .on(&self.name)
                        .bound(&rfc3339(self.created))
                        .owner("DaemonSet", name)
                        .privileged()
                };
                world.tell(daemon(
                    format!("gpu-operator/plugin-{}", self.name),
                    "nvidia-device-plugin-daemonset",
                ));
                world.tell(daemon(format!("kube-system/proxy-{}", self.name), "kube-proxy"));
            }
            world.tell(self.told.insert(node).clone());
        }
        let is_up = now >= self.booted[1].max(self.down_until)
            && !matches!(fault, Some((Rule::NoCollector, _)));
        if is_up {
            self.unsent.push((Span::new(now, now + STEP), self.sample(now, fault)));
        }
        if !is_up || (self.unsent.len() >= 4 && now >= self.late_until) {
            feed.deliver(&self.name, std::mem::take(&mut self.unsent));
        }
    }

    /// Returns whether the node has gone.
    fn meet_events(&mut self, world: &mut World, feed: &mut Feed) -> bool {
        let now = world.now;
        if world.happens("late collector", 16 * HOUR) {
            self.late_until = now + world.random.i64(2 * MINUTE..90 * MINUTE);
        }
        if world.happens("collector restart", 2 * DAY) {
            self.down_until = now + world.random.i64(STEP..3 * MINUTE);
        }
        if now < self.works.span.end.max(self.booted[0]) + HOUR {
            return false;
        }
        let is_repartition = self.kind == Kind::Mixed && world.happens("repartition", 16 * HOUR);
        let is_leaving = !is_repartition
            && self.kind == Kind::Spot
            && world.happens("node scaled down", 8 * HOUR);
        if is_repartition || is_leaving || world.happens("driver restart", 2 * DAY) {
            self.drain(now, |_| true);
            let end = now + world.random.i64(MINUTE..if is_repartition { 20 } else { 8 } * MINUTE);
            self.works = Works {
                span: Span::new(now, end),
                is_repartition,
                relabelled: end + world.random.i64(0..MINUTE),
            };
            self.layout ^= usize::from(is_repartition);
        }
        if is_leaving {
            for run in self.runs.iter() {
                world.tell(run.object.clone().deleted(&rfc3339(now)));
            }
            if let Some(node) = self.told.take() {
                world.tell(node.deleted(&rfc3339(now)));
            }
            feed.deliver(&self.name, std::mem::take(&mut self.unsent));
            let created = now + world.random.i64(10 * MINUTE..3 * HOUR) / STEP * STEP;
            let booted =
                [world.random.i64(MINUTE..8 * MINUTE), world.random.i64(MINUTE..5 * MINUTE)]
                    .map(|after| created + after);
            *self = Machine {
                booted,
                ..Machine::new(format!("spot-{}", world.version), self.kind, created)
            };
        }
        is_leaving
    }

    fn drain(&mut self, now: Timestamp, is_wanted: impl Fn(&Run) -> bool) {
        for run in self.runs.iter_mut().filter(|run| run.finished > now && is_wanted(run)) {
            run.running.end = now;
            run.finished = now;
            run.listed.end = now;
            run.deleted = now + STEP;
        }
    }

    /// Each resource of a GPU, with the kubelet's name for it.
    fn slots(&self, now: Timestamp) -> Vec<(String, String)> {
        let profiles = self.profiles(now, self.works.span.end);
        let names = NodeSample::of(GPUS, profiles).names().into_iter();
        match self.kind {
            Kind::Mixed => names
                .enumerate()
                .map(|(index, name)| (format!("mig-{}", profiles[index % profiles.len()]), name))
                .collect(),
            Kind::Sliced => names
                .flat_map(|name| {
                    (0..REPLICAS).map(move |replica| ("gpu".into(), format!("{name}::{replica}")))
                })
                .collect(),
            _ => names.map(|name| ("gpu".into(), name)).collect(),
        }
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
        world.tell(object.clone().set("status phase", "Pending"));
        let finished = now + length;
        let random = &mut world.random;
        let deleted = finished + random.i64(STEP..2 * HOUR);
        // The kubelet of the single-strategy node is older than 1.34, and lists finished pods.
        let listed = Span::new(
            now + random.i64(0..10),
            if self.kind == Kind::Single { deleted } else { finished } + random.i64(0..20),
        );
        let running = Span::new(now + starts_after, finished - random.i64(0..5));
        self.runs.push(Run {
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
                world.tell(ended().deleted(&rfc3339(run.deleted)));
            } else if is_due(run.finished) {
                world.tell(ended());
            } else if is_due(run.running.start) && now < run.finished {
                world.tell(run.object.clone());
            }
        }
        self.runs.retain(|run| now < run.deleted.max(run.listed.end) + MINUTE);
        if is_faulty || now < self.works.span.end.max(self.booted[0]) || world.random.u8(..8) > 0 {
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
        self.drain(span.start, |_| true);
        for device in devices.iter() {
            self.start(world, "gpu=1", device, [starts_after, span.seconds()], |pod| pod);
        }
    }

    fn node(&self, now: Timestamp, fault: Option<(Rule, Span)>) -> Object {
        let rule = fault.map(|(rule, _)| rule);
        let works = self.works;
        let mut node = a100_node(&self.name, GPUS).created(&rfc3339(self.created));
        let count = |profiles: &[&str], profile: &str| {
            GPUS * profiles.iter().filter(|&&own| own == profile).count() as u32
        };
        let mut offer = |resource: &str, [old, new]: [u32; 2], healthy: u32| {
            let is_away = works.span.contains(now);
            let capacity = match () {
                () if now < self.booted[0] || (is_away && now >= works.span.start + STALE_FOR) => 0,
                () if is_away || (new == 0 && now < works.span.start + STALE_FOR) => old,
                () => new,
            };
            let allocatable = if is_away { 0 } else { healthy.min(capacity) };
            node = node
                .clone()
                .offers(&format!("{resource}={capacity}"))
                .allocatable(&format!("{resource}={allocatable}"));
        };
        let replicas = if rule == Some(Rule::SharingChanged) { 2 * REPLICAS } else { REPLICAS };
        let labels = match self.kind {
            Kind::Mixed => {
                offer("gpu", [0; 2], 0);
                let [old, new, labelled] =
                    [now + 1, 0, works.relabelled].map(|since| self.profiles(now, since));
                let mut labels = "mig.strategy=mixed gpu.replicas=0".to_owned();
                for profile in ["1g.10gb", "2g.20gb", "3g.40gb"] {
                    offer(
                        &format!("mig-{profile}"),
                        [count(old, profile), count(new, profile)],
                        count(new, profile),
                    );
                    labels.extend(
                        Some(count(labelled, profile))
                            .filter(|&count| count > 0)
                            .map(|count| format!(" mig-{profile}.count={count}")),
                    );
                }
                let state = if works.is_repartition && works.span.contains(now) {
                    "pending"
                } else {
                    "success"
                };
                labels
                    + &format!(
                        " mig.config={} mig.config.state={}",
                        LAYOUTS[self.layout].0,
                        if rule == Some(Rule::MigConfig) { "failed" } else { state }
                    )
            }
            Kind::Single => {
                offer("gpu", [2 * GPUS; 2], 2 * GPUS);
                format!(
                    "mig.strategy=single gpu.product={A100_80}-MIG-3g.40gb gpu.count={} gpu.memory=40192",
                    2 * GPUS
                )
            }
            Kind::Sliced => {
                offer("gpu", [replicas * GPUS; 2], replicas * GPUS);
                format!("gpu.replicas={replicas} gpu.sharing-strategy=time-slicing")
            }
            Kind::Whole | Kind::Spot => {
                let is_down = matches!(fault, Some((Rule::CapacityFlaps, span)) if (now - span.start) / MINUTE % 10 < 3);
                let capacity = GPUS - u32::from(rule == Some(Rule::CapacityMismatch));
                offer(
                    "gpu",
                    [capacity; 2],
                    GPUS - u32::from(is_down || rule == Some(Rule::UnhealthyDevices)),
                );
                String::new()
            }
        };
        node = node.nvidia(&labels);
        if now < self.booted[0] {
            node = node.set("metadata labels", json!({})).instance_type("box");
        }
        node
    }

    fn sample(&self, now: Timestamp, fault: Option<(Rule, Span)>) -> NodeSample {
        let rule = fault.map(|(rule, _)| rule);
        let works = self.works;
        let mut sample =
            NodeSample::of(GPUS, self.profiles(now, (works.span.start + works.span.end) / 2));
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
                && !works.span.contains(now)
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
            _ if (works.span.contains(now) && !works.is_repartition) || now < self.booted[0] => {
                sample.without(SourceCoverage::Gpus)
            }
            _ => sample,
        }
    }
}

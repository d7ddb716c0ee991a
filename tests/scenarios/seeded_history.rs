//! Seeded synthetic weeks of one cluster, as a watch with outages and some dumps would report them.

use fastrand::Rng;
use slicebook_model::cluster::{
    Batch, BatchSource, ClusterObject, Observation, WatchPosition, read_item,
};
use slicebook_model::time::{DAY, HOUR, Seconds, Span, Timestamp, rfc3339};
use slicebook_test_kit::*;

/// 24 October 2026. The history crosses the end of that month.
pub const START: Timestamp = 1_792_800_000;
pub const END: Timestamp = START + 16 * DAY + 5 * HOUR;
const BATCH_SECONDS: Seconds = 6 * HOUR;
const TEAMS: [&str; 3] = ["vision", "speech", "search"];

/// One state of an object.
struct Change {
    time: Timestamp,
    /// An object's end begins no new version, so a watch gives it the time of the one before.
    since: Timestamp,
    object: Object,
    is_deletion: bool,
}

#[derive(Default)]
struct Life(Vec<Change>);

impl Life {
    fn change(&mut self, time: Timestamp, object: Object) {
        let object = object.version(self.0.len() as u32 + 1);
        self.0.push(Change { time, since: time, object, is_deletion: false });
    }

    fn end(&mut self, time: Timestamp, ending: impl FnOnce(Object) -> Object, is_deletion: bool) {
        let last = self.0.last().unwrap();
        let object = ending(last.object.clone()).version(self.0.len() as u32 + 1);
        self.0.push(Change { time, since: last.since, object, is_deletion });
    }

    fn delete(&mut self, time: Timestamp) {
        self.end(time, |object| object.deleted(&rfc3339(time)), true);
    }

    fn at(&self, time: Timestamp) -> Option<&Change> {
        self.0.iter().rfind(|change| change.time <= time)
    }
}

fn parse(object: &Object) -> ClusterObject {
    read_item(&object.0, "List").unwrap().unwrap()
}

/// Times are often at midnight, where segments meet.
fn moment(random: &mut Rng, span: Span) -> Timestamp {
    let time = random.i64(span.start..span.end.max(span.start + 1));
    let midnight = time / DAY * DAY;
    if random.u8(..5) == 0 && midnight > span.start { midnight } else { time }
}

/// Every object that a cluster has had.
pub struct SeededCluster {
    name: &'static str,
    lives: Vec<Life>,
    random: Rng,
}

impl SeededCluster {
    pub fn new(name: &'static str, seed: u64) -> SeededCluster {
        let mut cluster = SeededCluster { name, lives: Vec::new(), random: Rng::with_seed(seed) };
        for (index, team) in TEAMS.into_iter().enumerate() {
            let created = namespace(&format!("ns{index}")).created(&rfc3339(START - 30 * DAY));
            let mut life = Life::default();
            life.change(START - 30 * DAY, created.clone().labels(&format!("team={team}")));
            if cluster.random.bool() {
                life.change(
                    moment(&mut cluster.random, Span::new(START, END)),
                    created.labels("team=moved"),
                );
            }
            cluster.lives.push(life);
        }
        for index in 0..7 {
            let mut created = START + cluster.random.i64(-9 * DAY..4 * DAY);
            while created < END {
                let deleted =
                    moment(&mut cluster.random, Span::new(created + DAY, created + 30 * DAY));
                cluster.add_node(index, Span::new(created, deleted));
                created = deleted + cluster.random.i64(0..2 * DAY);
            }
        }
        cluster
    }

    fn add_node(&mut self, index: usize, span: Span) {
        let name = format!("n{index}");
        let uid = format!("{}-{name}-{}", self.name, span.start);
        let bare = node(&name)
            .uid(&uid)
            .created(&rfc3339(span.start))
            .set("spec providerID", format!("aws:///a/i-{:017x}", index));
        let labelled = bare.clone().nvidia(&format!("gpu.product={A100_80} gpu.count=4"));
        let (booted, requests) = match index {
            0 | 1 => (labelled.offers("gpu=4"), "gpu=1 cpu=2 memory=4Gi"),
            2 => (
                labelled.nvidia("mig.strategy=mixed").offers("mig-2g.20gb=12"),
                "mig-2g.20gb=1 cpu=1",
            ),
            3 => (labelled.offers("gpu=4").labels("karpenter.sh/capacity-type=spot"), "gpu=3"),
            // Only its pods tell that it has GPUs, and how many.
            4 => (bare.clone().instance_type("bare"), "gpu=2"),
            5 => (bare.clone().instance_type("plain").labels("disk=ssd"), "cpu=8 memory=16Gi"),
            _ => (bare.clone().instance_type("unpriced"), "cpu=8 memory=16Gi"),
        };
        let mut life = Life::default();
        let mut time = span.start;
        if index < 2 {
            life.change(time, bare);
            time = moment(&mut self.random, Span::new(time + 1, time + DAY));
        }
        life.change(time, booted.clone());
        let pods_span = Span::new(time, span.end);
        for is_cordoned in [true, false, true, false] {
            time = moment(&mut self.random, Span::new(time + 1, time + 6 * DAY));
            if time < span.end {
                life.change(time, booted.clone().set("spec unschedulable", is_cordoned));
            }
        }
        life.delete(span.end);
        self.lives.push(life);
        for _ in 0..2 {
            self.add_pods(&name, requests, pods_span);
        }
    }

    /// Pods that run one after another.
    fn add_pods(&mut self, node: &str, requests: &str, span: Span) {
        let random = &mut self.random;
        let mut bound =
            moment(random, Span::new(span.start.max(START - 3 * DAY), span.start.max(START) + DAY));
        while bound < span.end.min(END) {
            let longest = if random.u8(..6) == 0 { 12 * DAY } else { DAY };
            let ended = moment(random, Span::new(bound + 60, bound + longest)).min(span.end);
            let id = random.u32(..);
            let app = format!("app{}", random.u8(..4));
            let mut running = pod(&format!("ns{}/{app}-{id:x}", random.u8(..4)), requests)
                .uid(&format!("{}-{id}", self.name))
                .owner("Job", &app)
                .labels(&format!("app={app} id={id}"))
                .on(node)
                .created(&rfc3339(bound))
                .bound(&rfc3339(bound));
            if random.bool() {
                running = running.labels(&format!("team={}", TEAMS[random.usize(..3)]));
            }
            let mut life = Life::default();
            life.change(bound, running.clone());
            if random.u8(..4) == 0 {
                life.change(
                    moment(random, Span::new(bound + 1, ended)),
                    running.labels("team=borrower"),
                );
            }
            if random.bool() {
                life.end(ended, |pod| pod.finished(&rfc3339(ended)), false);
                life.delete(ended + random.i64(1..4 * DAY));
            } else {
                life.delete(ended);
            }
            self.lives.push(life);
            bound = moment(random, Span::new(ended, ended + DAY));
        }
    }

    /// The batches of a watch that restarts now and then, sometimes after days.
    pub fn watched(&mut self) -> Vec<Batch> {
        let mut batches = Vec::new();
        let mut start = START + self.random.i64(0..3) * DAY;
        while start < END {
            let end = moment(&mut self.random, Span::new(start + HOUR, start + 12 * DAY)).min(END);
            self.add_run(Span::new(start, end), &mut batches);
            start = end + [0, 600, 2 * DAY][self.random.usize(..3)];
        }
        batches
    }

    fn add_run(&mut self, run: Span, batches: &mut Vec<Batch>) {
        let cuts = (run.start..run.end).step_by(BATCH_SECONDS as usize);
        for (number, covered) in (0..).zip(run.cut(cuts)) {
            let lists_everything = number == 0 || self.random.u8(..6) == 0;
            let mut batch = Batch::new(self.name, BatchSource::Watch, covered);
            batch.watch_position = Some(WatchPosition {
                run: run.start as u64,
                first: number,
                last: number,
                lists_everything,
            });
            for life in &self.lives {
                let listed =
                    life.at(covered.start).filter(|it| lists_everything && !it.is_deletion);
                let changed =
                    life.0.iter().filter(|it| covered.start < it.time && it.time <= covered.end);
                for change in listed.into_iter().chain(changed) {
                    let mut object = parse(&change.object);
                    object.meta_mut().unwrap().deletion_pending = false;
                    batch
                        .observations
                        .push(Observation::since(change.since.max(run.start), object));
                }
            }
            batches.push(batch);
        }
    }

    /// A dump of some days, with all that existed in them, as it was at their end.
    pub fn dump(&mut self) -> Batch {
        let start = moment(&mut self.random, Span::new(START - 2 * DAY, END - DAY));
        let end = moment(&mut self.random, Span::new(start + HOUR, start + 8 * DAY)).min(END);
        let mut batch = Batch::new(self.name, BatchSource::Files, Span::new(start, end));
        for change in self.lives.iter().filter_map(|life| life.at(end)) {
            if !change.is_deletion || change.time > start {
                batch.objects.push(parse(&change.object));
            }
        }
        batch
    }
}

//! A seeded cluster that is sampled every 15 s and inspected every minute. Its three views follow
//! the truth, each with delays of its own, through pod churn, repartitions, driver restarts, late
//! deliveries and nodes that come and go.

mod machine;

use std::collections::BTreeMap;

use fastrand::Rng;
use slicebook_analysis::findings::{Finding, Rule};
use slicebook_model::time::{DAY, HOUR, MINUTE, Span, Timestamp};

use crate::Object;
use crate::feed::Feed;
use machine::{Kind, Machine};

/// 2026-11-01
const START: Timestamp = 1_793_491_200;
const STEP: Timestamp = 15;
/// A fault goes on for this long after it is due.
const FAULT_OUTLASTS: Timestamp = 15 * MINUTE;

/// Each with the kind of node that it befalls, and how long after its start it passes its
/// threshold.
const FAULTS: [(Rule, Kind, Timestamp); 17] = [
    (Rule::UngrantedUse, Kind::Mixed, 30),
    (Rule::HostUse, Kind::Whole, 30),
    (Rule::CrowdedDevice, Kind::Whole, 10 * MINUTE),
    (Rule::LeftoverMemory, Kind::Single, 5 * MINUTE),
    (Rule::SharingChanged, Kind::Sliced, 10 * MINUTE),
    (Rule::WideReach, Kind::Sliced, 0),
    (Rule::IdleHold, Kind::Whole, 4 * HOUR),
    (Rule::NeverStarted, Kind::Whole, 30 * MINUTE),
    (Rule::Monopoly, Kind::Sliced, 15 * MINUTE),
    (Rule::CapacityMismatch, Kind::Whole, 10 * MINUTE),
    (Rule::InventoryMismatch, Kind::Whole, 10 * MINUTE),
    (Rule::CapacityFlaps, Kind::Whole, 20 * MINUTE),
    (Rule::UnhealthyDevices, Kind::Whole, 10 * MINUTE),
    (Rule::StaleGrant, Kind::Mixed, 5 * MINUTE),
    (Rule::MigConfig, Kind::Mixed, 10 * MINUTE),
    (Rule::NoCollector, Kind::Single, 10 * MINUTE),
    (Rule::Unattributed, Kind::Sliced, 10 * MINUTE),
];

#[derive(Clone, Debug)]
pub struct Fault {
    pub rule: Rule,
    pub node: String,
    pub span: Span,
    pub due: Timestamp,
    /// When an inspection first had it.
    pub found: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// How often each healthy event happened.
    pub events: BTreeMap<&'static str, usize>,
    pub faults: Vec<Fault>,
    /// Those that no fault explains.
    pub others: Vec<Finding>,
}

/// What the nodes share.
struct World {
    random: Rng,
    now: Timestamp,
    /// What the watch has yet to deliver.
    seen: Vec<(Timestamp, Object)>,
    version: u32,
    outcome: Outcome,
}

impl World {
    fn tell(&mut self, object: Object) {
        self.version += 1;
        self.seen.push((self.now, object.version(self.version)));
    }

    /// Whether something that happens about once in `every` does so in this step.
    fn happens(&mut self, event: &'static str, every: Timestamp) -> bool {
        let happens = self.random.i64(0..every / STEP) == 0;
        *self.outcome.events.entry(event).or_default() += usize::from(happens);
        happens
    }

    /// Whether a fault is near. Nothing else is then done to its node, and nothing is late, which
    /// would delay any finding.
    fn is_planting(&self, node: Option<&str>) -> bool {
        let is_near =
            |fault: &Fault| (fault.span.start - 2 * HOUR..fault.span.end).contains(&self.now);
        self.outcome
            .faults
            .iter()
            .any(|fault| is_near(fault) && node.is_none_or(|node| fault.node == node))
    }
}

/// With `rounds` of all the faults, one after another.
pub fn run(seed: u64, days: i64, rounds: i64) -> Outcome {
    let mut world = World {
        random: Rng::with_seed(seed),
        now: START,
        seen: Vec::new(),
        version: 0,
        outcome: Outcome::default(),
    };
    let kinds = [
        Kind::Whole,
        Kind::Mixed,
        Kind::Single,
        Kind::Sliced,
        Kind::Whole,
        Kind::Mixed,
        Kind::Spot,
        Kind::Spot,
    ];
    let mut machines: Vec<Machine> = kinds
        .into_iter()
        .enumerate()
        .map(|(index, kind)| Machine::new(format!("n{index}"), kind, START - DAY))
        .collect();
    let slack = (days * DAY - 3 * HOUR) / rounds.max(1)
        - FAULTS.iter().map(|fault| fault.2 + FAULT_OUTLASTS).sum::<Timestamp>();
    let mut time = START + 3 * HOUR;
    let pause = slack / FAULTS.len() as Timestamp;
    for &(rule, kind, open_after) in (0..rounds).flat_map(|_| &FAULTS) {
        let start = (time + world.random.i64(0..pause / 4)) / STEP * STEP;
        let node = machines
            .iter()
            .find(|machine| machine.kind == kind)
            .expect("a node of each kind")
            .name
            .clone();
        world.outcome.faults.push(Fault {
            rule,
            node,
            span: Span::new(start, start + open_after + FAULT_OUTLASTS),
            due: start + open_after,
            found: None,
        });
        time += open_after + FAULT_OUTLASTS + pause;
    }

    let mut feed = Feed::default();
    let mut watched = START;
    let mut watch_late_until = 0;
    while world.now < START + days * DAY {
        for machine in machines.iter_mut() {
            machine.step(&mut world, &mut feed);
        }
        if !world.is_planting(None) && world.happens("late watch", 12 * HOUR) {
            watch_late_until = world.now + world.random.i64(MINUTE..8 * MINUTE);
        }
        world.now += STEP;
        if world.now % MINUTE == 0 {
            if world.now >= watch_late_until {
                feed.watch(
                    Span::new(std::mem::replace(&mut watched, world.now), world.now),
                    &std::mem::take(&mut world.seen),
                );
            }
            feed.tracker.inspect(&feed.cost_model(), world.now);
            feed.forget(watched);
            for fault in world
                .outcome
                .faults
                .iter_mut()
                .filter(|fault| fault.found.is_none() && fault.span.contains(world.now))
            {
                fault.found = feed
                    .tracker
                    .findings
                    .iter()
                    .any(|finding| fault.explains(finding))
                    .then_some(world.now);
            }
        }
    }
    let mut outcome = world.outcome;
    outcome.others = feed.tracker.findings;
    // Each fault explains one finding, so that a second is counted against the rules.
    for fault in &outcome.faults {
        outcome
            .others
            .iter()
            .position(|finding| fault.explains(finding))
            .map(|index| outcome.others.remove(index));
    }
    outcome
}

impl Fault {
    fn explains(&self, Finding { detection, .. }: &Finding) -> bool {
        detection.rule == self.rule
            && detection.node.as_deref() == Some(&self.node)
            && detection.span.start < self.span.end
            && detection.span.end >= self.span.start
    }
}

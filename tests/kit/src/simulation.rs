//! A seeded cluster that is sampled every 15 s and inspected for findings every minute.
//!
//! The API server, the kubelets and the drivers each follow the truth with delays of their own,
//! through pod churn, repartitions, driver restarts, late deliveries and nodes that come and go.

mod machine;
mod world;

use slicebook_analysis::findings::{Finding, Rule};
use slicebook_model::time::{DAY, HOUR, MINUTE, Seconds, Span, Timestamp};

use crate::feed::Feed;
use machine::{Kind, Machine};
pub use world::{Fault, Outcome};
use world::{STEP, World};

/// 2026-11-01
const START: Timestamp = 1_793_491_200;
const FIRST_FAULT_AFTER: Seconds = 3 * HOUR;
/// A fault goes on for this long after it is due.
const FAULT_OUTLASTS: Seconds = 15 * MINUTE;

/// Each with the kind of node that has it, and how long after its start it passes its
/// threshold.
const FAULTS: [(Rule, Kind, Seconds); 17] = [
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

const NODES: [Kind; 8] = [
    Kind::Whole,
    Kind::Mixed,
    Kind::Single,
    Kind::Sliced,
    Kind::Whole,
    Kind::Mixed,
    Kind::Spot,
    Kind::Spot,
];

/// Simulates some days, with `rounds` of all the faults, one after another.
pub fn run(seed: u64, days: i64, rounds: i64) -> Outcome {
    let mut world = World::new(seed, START);
    let mut machines = Vec::new();
    for (index, kind) in NODES.into_iter().enumerate() {
        machines.push(Machine::new(format!("n{index}"), kind, START - DAY));
    }
    schedule_faults(&mut world, &machines, days, rounds);

    let mut feed = Feed::default();
    let mut watched_until = START;
    let mut watch_late_until = 0;
    while world.now < START + days * DAY {
        for machine in &mut machines {
            machine.step(&mut world, &mut feed);
        }
        if !world.is_fault_near(None) && world.happens("late watch", 12 * HOUR) {
            watch_late_until = world.now + world.random.i64(MINUTE..8 * MINUTE);
        }
        world.now += STEP;
        if world.now % MINUTE != 0 {
            continue;
        }
        if world.now >= watch_late_until {
            feed.watch(Span::new(watched_until, world.now), &std::mem::take(&mut world.unsent));
            watched_until = world.now;
        }
        feed.inspect(world.now);
        feed.forget(watched_until);
        note_found_faults(&mut world, &feed.tracker.findings);
    }
    let mut outcome = world.outcome;
    outcome.others = unexplained(feed.tracker.findings, &outcome.faults);
    outcome
}

/// Spreads the faults evenly over the days.
fn schedule_faults(world: &mut World, machines: &[Machine], days: i64, rounds: i64) {
    let round_length = (days * DAY - FIRST_FAULT_AFTER) / rounds.max(1);
    let faulty_time: Seconds =
        FAULTS.iter().map(|(_, _, due_after)| due_after + FAULT_OUTLASTS).sum();
    let pause = (round_length - faulty_time) / FAULTS.len() as i64;
    let mut time = START + FIRST_FAULT_AFTER;
    for _ in 0..rounds {
        for (rule, kind, due_after) in FAULTS {
            let start = (time + world.random.i64(0..pause / 4)) / STEP * STEP;
            let machine = machines.iter().find(|machine| machine.kind == kind);
            world.outcome.faults.push(Fault {
                rule,
                node: machine.expect("a node of each kind").name.clone(),
                span: Span::new(start, start + due_after + FAULT_OUTLASTS),
                due: start + due_after,
                found: None,
            });
            time += due_after + FAULT_OUTLASTS + pause;
        }
    }
}

fn note_found_faults(world: &mut World, findings: &[Finding]) {
    for fault in &mut world.outcome.faults {
        let is_sought = fault.found.is_none() && fault.span.contains(world.now);
        if is_sought && findings.iter().any(|finding| fault.explains(finding)) {
            fault.found = Some(world.now);
        }
    }
}

/// Each fault explains one finding, so that a second is counted against the rules.
fn unexplained(mut findings: Vec<Finding>, faults: &[Fault]) -> Vec<Finding> {
    for fault in faults {
        if let Some(index) = findings.iter().position(|finding| fault.explains(finding)) {
            findings.remove(index);
        }
    }
    findings
}

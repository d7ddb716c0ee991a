//! What the simulated nodes share: the clock, the random numbers, the watch and the faults.

use std::collections::BTreeMap;

use fastrand::Rng;
use slicebook_analysis::findings::{Finding, Rule};
use slicebook_model::time::{HOUR, Seconds, Span, Timestamp};

use crate::Object;

/// The time between two samples.
pub const STEP: Seconds = 15;

/// A planted fault, which should open one finding.
#[derive(Clone, Debug)]
pub struct Fault {
    pub rule: Rule,
    pub node: String,
    pub span: Span,
    /// When it passes its rule's threshold.
    pub due: Timestamp,
    /// When an inspection first had it.
    pub found: Option<Timestamp>,
}

impl Fault {
    pub(super) fn explains(&self, finding: &Finding) -> bool {
        let detection = &finding.detection;
        detection.rule == self.rule
            && detection.node.as_deref() == Some(&self.node)
            && detection.span.start < self.span.end
            && detection.span.end >= self.span.start
    }
}

/// What happened in a simulation, and what was found.
#[derive(Debug, Default)]
pub struct Outcome {
    /// How often each healthy event happened.
    pub events: BTreeMap<&'static str, usize>,
    pub faults: Vec<Fault>,
    /// The findings that no fault explains.
    pub others: Vec<Finding>,
}

pub struct World {
    pub random: Rng,
    pub now: Timestamp,
    /// What the watch has yet to deliver.
    pub unsent: Vec<(Timestamp, Object)>,
    /// The latest `resourceVersion`.
    pub version: u32,
    pub outcome: Outcome,
}

impl World {
    pub fn new(seed: u64, now: Timestamp) -> World {
        let random = Rng::with_seed(seed);
        World { random, now, unsent: Vec::new(), version: 0, outcome: Outcome::default() }
    }

    /// Writes an object to the API server, where the watch sees it.
    pub fn publish(&mut self, object: Object) {
        self.version += 1;
        self.unsent.push((self.now, object.version(self.version)));
    }

    /// Whether something that happens about once in `every` does so in this step.
    pub fn happens(&mut self, event: &'static str, every: Seconds) -> bool {
        let happens = self.random.i64(0..every / STEP) == 0;
        *self.outcome.events.entry(event).or_default() += usize::from(happens);
        happens
    }

    /// The fault that a node has at present.
    pub fn fault_on(&self, node: &str) -> Option<&Fault> {
        self.outcome.faults.iter().find(|fault| fault.node == node && fault.span.contains(self.now))
    }

    /// Whether a fault is near, on this node or on any. Nothing else is then done to its node, and
    /// nothing is late, which would delay any finding.
    pub fn is_fault_near(&self, node: Option<&str>) -> bool {
        self.outcome.faults.iter().any(|fault| {
            let near = Span::new(fault.span.start - 2 * HOUR, fault.span.end);
            near.contains(self.now) && node.is_none_or(|node| fault.node == node)
        })
    }
}

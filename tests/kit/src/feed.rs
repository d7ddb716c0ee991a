//! Feeds collectors' deliveries to a cost model and a finding tracker, as a server does.

use std::collections::BTreeMap;
use std::sync::Arc;

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceSettings, read_price_file};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::findings::{FindingTracker, TRACE_LOOK_BACK};
use slicebook_model::cluster::{
    Batch, BatchSource, ClusterObject, Facts, GpuInventory, Observation, PhysicalGpu,
    WatchPosition, read_item,
};
use slicebook_model::time::{DAY, HOUR, Span, Timestamp};
use slicebook_model::usage::rollup::{Measurements, Rollup};
use slicebook_model::usage::trace::{Trace, Traces};
use slicebook_model::usage::{NodeUsage, SourceCoverage};

use crate::Object;
use crate::node_sample::NodeSample;

pub const CLUSTER: &str = "default";

/// A server's state, without its database.
pub struct Feed {
    facts: Facts,
    part: u32,
    gpus: BTreeMap<String, Vec<PhysicalGpu>>,
    traces: Traces,
    measurements: Arc<Measurements>,
    pub settings: Settings,
    pub tracker: FindingTracker,
}

impl Default for Feed {
    /// A GPU of the usual node costs 3.50 an hour.
    fn default() -> Feed {
        let rows = read_price_file(b"instance_type,gpu_hourly\nbox,3.50").expect("a sound sheet");
        Feed {
            facts: Facts::history(),
            part: 0,
            gpus: BTreeMap::new(),
            traces: Traces::new(),
            measurements: Arc::default(),
            settings: PriceSettings::default()
                .edited(&PriceEdit::Add(rows))
                .expect("dollars")
                .into(),
            tracker: FindingTracker::default(),
        }
    }
}

impl Feed {
    /// The watch's next part. Each object comes with the time since which it has been so.
    pub fn watch<'a>(
        &mut self,
        covered: Span,
        objects: impl IntoIterator<Item = &'a (Timestamp, Object)>,
    ) {
        let mut batch = Batch::new(CLUSTER, BatchSource::Watch, covered);
        for (since, object) in objects {
            let object = read_item(&object.0, "List").expect("an object");
            batch.observations.push(Observation::since(*since, object.expect("one that is kept")));
        }
        batch.watch_position = Some(WatchPosition {
            run: 1,
            first: self.part,
            last: self.part,
            lists_everything: self.part == 0,
        });
        self.facts.add_batch(batch).expect("one cluster");
        self.part += 1;
    }

    /// Samples that follow each other.
    pub fn deliver(&mut self, node: &str, samples: Vec<(Span, NodeSample)>) {
        let Some(covered) = samples.iter().map(|(span, _)| *span).reduce(Span::hull) else {
            return;
        };
        let mut parts = Vec::new();
        for (span, NodeSample(snapshot)) in samples {
            if snapshot.coverage.contains(&SourceCoverage::Gpus) {
                self.update_inventory(node, span.start, &snapshot.gpus);
            }
            parts.push(NodeUsage::from_snapshot(span, snapshot));
        }
        let usage = NodeUsage::merged(parts);
        let trace = self.traces.entry((CLUSTER.into(), node.into())).or_default();
        let earlier = Arc::unwrap_or_clone(std::mem::take(trace));
        *trace = Trace::merged([earlier, Trace::of(covered, &usage)]).into();
        self.measure(node, Rollup::from_usage(&usage));
    }

    /// A collector sends its node's GPUs only when they have changed.
    fn update_inventory(&mut self, node: &str, since: Timestamp, gpus: &[PhysicalGpu]) {
        let previous = self.gpus.insert(node.into(), gpus.to_vec());
        if previous.as_deref() == Some(gpus) {
            return;
        }
        let inventory = GpuInventory { node: node.into(), gpus: gpus.to_vec() };
        let mut batch = Batch::new(CLUSTER, BatchSource::Node, Span::new(0, 0));
        batch.observations.push(Observation::since(since, ClusterObject::Inventory(inventory)));
        self.facts.add_batch(batch).expect("one cluster");
    }

    /// Adds a rollup. As in a server, it joins its day once the hour is over, and a day is
    /// coarsened once it is over.
    pub fn measure(&mut self, node: &str, rollup: Rollup) {
        let measurements = Arc::make_mut(&mut self.measurements);
        let earlier = std::mem::take(&mut measurements.node_mut(CLUSTER, node).latest);
        let latest = Rollup::merged([Arc::unwrap_or_clone(earlier), rollup]);
        match latest.hull() {
            Some(hull) if hull.start / HOUR != hull.end / HOUR => {
                measurements.add(CLUSTER, node, latest);
                let days = &mut measurements.node_mut(CLUSTER, node).days;
                for (_, day) in days.range_mut(hull.start / DAY..hull.end / DAY) {
                    *day = Rollup::clone(day).coarsened(HOUR).into();
                }
            }
            _ => measurements.node_mut(CLUSTER, node).latest = latest.into(),
        }
    }

    pub fn cost_model(&self) -> CostModel {
        let cost_model =
            CostModel::open(self.facts.clone(), self.settings.clone(), Provenance::Database)
                .expect("within the limits");
        cost_model
            .with_measurements(self.measurements.clone())
            .with_traces(self.traces.clone().into())
    }

    pub fn inspect(&mut self, now: Timestamp) -> CostModel {
        let cost_model = self.cost_model();
        self.tracker.inspect(&cost_model, now);
        cost_model
    }

    /// As a server does after each inspection.
    pub fn forget(&mut self, watched_until: Timestamp) {
        for trace in self.traces.values_mut() {
            let judged = trace.end().unwrap_or(0).min(watched_until);
            Arc::make_mut(trace).forget_before(judged - TRACE_LOOK_BACK);
        }
    }
}

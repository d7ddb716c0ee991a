//! How the planned devices are named, coloured and placed, in the layout and in the editor alike.

use std::collections::BTreeMap;
use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::display::{COLOURS, Paint};
use slicebook_model::text::Text;
use slicebook_model::units::IdleReason;
use slicebook_planner::{
    GpuGeometry, MILLION, PlanDevice, PlanNode, PlanNodeType, PlanWorkload, SHARED_PROFILE,
};

use super::planner::planner;

/// Tells which workload a device is allocated to, and that workload's colour.
#[derive(Clone, Copy)]
pub struct DeviceOwners {
    workloads: Memo<Arc<Vec<PlanWorkload>>>,
    pub team_colours: Memo<BTreeMap<Text, u8>>,
}

impl DeviceOwners {
    pub fn new() -> DeviceOwners {
        let planner = planner();
        // An edit of a layout leaves the workloads shared, so comparing pointers is enough.
        let workloads = Memo::new_with_compare(
            move |_| planner.scenario().workloads.clone(),
            |old, new| !old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new)),
        );
        let team_colours = Memo::new(move |_| team_colours(&workloads.read()));
        DeviceOwners { workloads, team_colours }
    }

    pub fn paint(self, device: &PlanDevice) -> Paint {
        let workloads = self.workloads.read();
        let Some(workload) = device.workload.and_then(|index| workloads.get(index)) else {
            return Paint::Idle(IdleReason::Free);
        };
        let colours = self.team_colours.read();
        match workload.team.as_ref().and_then(|team| colours.get(team)) {
            Some(&colour) => Paint::Colour(colour),
            None if colours.is_empty() => Paint::Colour(0),
            None => Paint::Blank,
        }
    }

    pub fn name(self, device: &PlanDevice) -> String {
        let workloads = self.workloads.read();
        match device.workload.and_then(|index| workloads.get(index)) {
            Some(workload) => workload.name.to_string(),
            None => "idle".into(),
        }
    }

    /// The name without its namespace.
    pub fn short_name(self, device: &PlanDevice) -> String {
        self.name(device).rsplit('/').next().unwrap_or_default().into()
    }
}

/// A team keeps the colour that it has on the other pages, if it has one.
fn team_colours(workloads: &[PlanWorkload]) -> BTreeMap<Text, u8> {
    let mut colours = BTreeMap::new();
    for workload in workloads {
        let Some(team) = &workload.team else { continue };
        let colour = workload.colour.map_or(colours.len(), usize::from) % COLOURS;
        colours.entry(team.clone()).or_insert(colour as u8);
    }
    colours
}

/// Where a device lies along its GPU's memory, in CSS percentages.
pub struct Extent {
    pub left: String,
    pub width: String,
}

impl Extent {
    pub fn of(geometry: &GpuGeometry, device: &PlanDevice) -> Extent {
        let units = f64::from(geometry.placement_units);
        let (left, width) = match geometry.profile_index(&device.profile) {
            Some(index) => {
                let size = geometry.profiles[index].placement_size;
                (f64::from(device.start) / units, f64::from(size) / units)
            }
            None if device.profile == SHARED_PROFILE => {
                (0.0, device.fraction as f64 / MILLION as f64)
            }
            None => (0.0, 1.0),
        };
        Extent { left: format!("{}%", left * 100.0), width: format!("{}%", width * 100.0) }
    }
}

/// A planned node with its type.
#[derive(Clone, PartialEq)]
pub struct TypedNode {
    pub node: Arc<PlanNode>,
    pub node_type: PlanNodeType,
}

impl TypedNode {
    /// Follows the node at `index`, and changes only when that node or its type does.
    pub fn at(index: Signal<Option<usize>>) -> Memo<Option<TypedNode>> {
        let planner = planner();
        Memo::new(move |_| {
            let scenario = planner.scenario();
            let node = scenario.plan.nodes.get(index.get()?)?.clone();
            let node_type = scenario.plan.types[node.type_index].clone();
            Some(TypedNode { node, node_type })
        })
    }
}

//! One row of the ledger, as a hold on devices.

use super::Assumptions;
use super::rightsizing::Holding;
use super::sums::Sums;
use slicebook_accounting::ledger::NodePeriod;
pub use slicebook_accounting::price::CostCurve;
use slicebook_model::cluster::CompactPod;
use slicebook_model::gpu::AcceleratorModel;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::{CostFigures, Share};
use slicebook_model::usage::activity::{AssignmentScope, DeviceActivity, DeviceAssignment};

/// Within the window.
pub struct Held<'a> {
    pub node_period: &'a NodePeriod,
    pub curve: &'a CostCurve,
    pub span: Span,
    pub pod: &'a CompactPod,
    pub holder: u32,
    pub share: Share,
    pub profile: Option<&'a Text>,
    /// The size of one of its devices, and the share of all the rows that its pod has meanwhile.
    pub device: Share,
    pub of_pod: Share,
    /// Its group and its workload's place. `None` if it fails the filter.
    pub counts_for: Option<(u128, usize)>,
    /// Its place among the members, if it may be a part of an inference server.
    pub member: Option<usize>,
    pub figures: CostFigures,
    pub measured: Option<Box<(Sums, DeviceActivity)>>,
}

impl<'a> Held<'a> {
    fn model(&self) -> Option<&'static AcceleratorModel> {
        self.node_period.machine.known_model()
    }

    pub fn memory_mib(&self) -> Option<u32> {
        match self.profile {
            Some(profile) => self.model()?.profile(profile)?.usable_mib,
            None => self
                .node_period
                .supply
                .gpu_memory_mib
                .map(|mib| mib as u32)
                .or(self.model().map(AcceleratorModel::memory_mib)),
        }
    }

    /// What its pod holds, if that is one whole device and no more.
    pub fn holding(&self) -> Option<Holding<'a>> {
        let is_one_device = self.share == self.of_pod
            && self.share.0.abs_diff(self.device.0) < self.device.0 / 1000;
        Some(Holding { model: self.model().filter(|_| is_one_device)?, profile: self.profile })
    }

    /// The physical GPUs that it pays for on one of its pod's devices.
    pub fn gpus_on(&self, seat: &DeviceAssignment, (slices, of): (u32, u32)) -> f64 {
        let most = if seat.scope == AssignmentScope::Pod {
            1.0
        } else {
            self.device.to_f64() / self.of_pod.to_f64()
        };
        self.share.to_f64() * (f64::from(slices) / f64::from(of.max(1))).min(most)
    }

    /// The planner's own assumptions, so that both pages tell one story.
    pub fn overhead(&self, seat: &DeviceAssignment) -> f64 {
        let usual = Assumptions::default();
        let percent = match (seat.pods.len(), self.profile) {
            (2.., _) if self.node_period.supply.mode.to_lowercase().contains("mps") => {
                usual.mps_overhead
            }
            (2.., _) => usual.time_slicing_overhead,
            (_, Some(_)) => usual.mig_overhead,
            _ => 0,
        };
        f64::from(percent) / 100.0
    }
}

//! Chooses which way to share GPUs to recommend, and words the reason.

use slicebook_model::text::counted;

use crate::comparison::{FigureChange, compare_total_costs};
use crate::totals::FleetTotals;

/// Sharing in software gives up isolation, so it must save more than this to be recommended.
const ISOLATION_PERCENT: u128 = 10;

/// The ways that can be recommended, in the order of the comparison's rows. Batching, the last row,
/// is not among them: its gain is a guess about the application.
#[derive(Clone, Copy, PartialEq)]
pub enum SharingMethod {
    WholeGpus,
    Mig,
    TimeSlicing,
    Mps,
}

/// The cheapest fleet that was found for one way to share.
pub struct SharingOutcome {
    pub unplaced_replicas: u64,
    /// With every node running.
    pub totals: FleetTotals,
    pub gpus_in_use: usize,
}

impl SharingOutcome {
    fn cost(&self) -> u128 {
        self.totals.total().cost
    }

    /// By what fits, then by cost, and then by the GPUs in use.
    pub fn is_better_than(&self, other: &SharingOutcome) -> bool {
        (self.unplaced_replicas, self.cost(), self.gpus_in_use)
            < (other.unplaced_replicas, other.cost(), other.gpus_in_use)
    }

    fn describe_advantage_over(&self, worse: &SharingOutcome) -> String {
        if self.unplaced_replicas < worse.unplaced_replicas {
            return "it fits more of the work".into();
        }
        if self.cost() < worse.cost() {
            return match compare_total_costs(&worse.totals, &self.totals).difference {
                FigureChange::By(saving) => format!("it saves {saving} a month"),
                FigureChange::Unchanged | FigureChange::Unknown => "it costs less".into(),
            };
        }
        let gpus = counted(worse.gpus_in_use - self.gpus_in_use, "GPU");
        format!("it frees {gpus} at the same cost")
    }
}

/// The way to choose, and why. `outcomes` is in the order of the comparison's rows.
pub fn recommend(outcomes: &[SharingOutcome; 5]) -> (SharingMethod, String) {
    let [whole_gpus, mig, time_slicing, mps, _batching] = outcomes;
    let mig_helps = mig.is_better_than(whole_gpus);
    let isolated = if mig_helps { mig } else { whole_gpus };
    let (software_method, software) = if time_slicing.is_better_than(mps) {
        (SharingMethod::TimeSlicing, time_slicing)
    } else {
        (SharingMethod::Mps, mps)
    };

    let saves_enough = software.cost() * 100 < isolated.cost() * (100 - ISOLATION_PERCENT);
    if software.unplaced_replicas == 0 && (isolated.unplaced_replicas > 0 || saves_enough) {
        let reason = format!(
            "Against {}, {}. Use it only for pods that trust each other, \
             since a fault in one can stop the others.",
            if mig_helps { "MIG" } else { "whole GPUs" },
            software.describe_advantage_over(isolated)
        );
        return (software_method, reason);
    }

    let why_not_software = if software.unplaced_replicas > 0 {
        "Sharing in software would leave work out.".into()
    } else {
        format!(
            "Sharing in software would not save the {ISOLATION_PERCENT}% \
             that isolation is taken to be worth."
        )
    };
    if mig_helps {
        let advantage = mig.describe_advantage_over(whole_gpus);
        let reason = format!("Against whole GPUs, {advantage}, and pods stay isolated.");
        (SharingMethod::Mig, format!("{reason} {why_not_software}"))
    } else {
        (SharingMethod::WholeGpus, format!("MIG would save nothing. {why_not_software}"))
    }
}

//! How workloads and nodes use their GPUs today.
//!
//! Scenarios store both as the label that pages show. The label is parsed here, once, so that no
//! other code depends on its words.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize, Serializer};
use slicebook_model::text::Text;
use slicebook_model::units::Share;

use crate::scenario::MigStrategy;

/// The profile of an unpartitioned GPU.
pub const WHOLE_PROFILE: &str = "whole";
/// The profile of a pod's fraction of a GPU that is shared in software.
pub const SHARED_PROFILE: &str = "shared";

/// What one replica of a workload is allocated today. It dereferences to its label.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Text")]
pub enum CurrentAllocation {
    WholeGpu,
    /// "4 whole".
    SeveralWholeGpus(Text),
    /// "2g.20gb".
    MigInstance(Text),
    /// "1/4 shared".
    SharedGpu(Text),
}

impl CurrentAllocation {
    pub(crate) fn several_whole_gpus(count: u64) -> Self {
        Self::SeveralWholeGpus(format!("{count} {WHOLE_PROFILE}").into())
    }

    pub(crate) fn shared_gpu(share: Share) -> Self {
        Self::SharedGpu(format!("{share} {SHARED_PROFILE}").into())
    }

    /// The profile of each of its devices.
    pub(crate) fn profile(&self) -> &str {
        match self {
            Self::WholeGpu | Self::SeveralWholeGpus(_) => WHOLE_PROFILE,
            Self::MigInstance(profile) => profile,
            Self::SharedGpu(_) => SHARED_PROFILE,
        }
    }
}

impl From<Text> for CurrentAllocation {
    fn from(label: Text) -> Self {
        if label == WHOLE_PROFILE {
            Self::WholeGpu
        } else if label.ends_with(WHOLE_PROFILE) {
            Self::SeveralWholeGpus(label)
        } else if label.ends_with(SHARED_PROFILE) {
            Self::SharedGpu(label)
        } else {
            Self::MigInstance(label)
        }
    }
}

impl From<&str> for CurrentAllocation {
    fn from(label: &str) -> Self {
        Text::from(label).into()
    }
}

impl Deref for CurrentAllocation {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::WholeGpu => WHOLE_PROFILE,
            Self::SeveralWholeGpus(label) | Self::MigInstance(label) | Self::SharedGpu(label) => {
                label
            }
        }
    }
}

impl Serialize for CurrentAllocation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

/// How a node shares its GPUs in software. It dereferences to its label.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Text")]
pub enum SoftwareSharing {
    /// "time-slicing ×4".
    OfGpus(Text),
    /// "MIG mixed, time-slicing ×2". Any new layout then has to go through mig-manager.
    OfMigInstances(Text),
}

impl From<Text> for SoftwareSharing {
    fn from(label: Text) -> Self {
        match mig_strategy_of(&label) {
            MigStrategy::Single | MigStrategy::Mixed => Self::OfMigInstances(label),
            MigStrategy::None => Self::OfGpus(label),
        }
    }
}

/// A stored label begins with the node's layout, as in "MIG mixed, time-slicing ×2".
fn mig_strategy_of(label: &str) -> MigStrategy {
    let layout = label.split(',').next().unwrap_or(label);
    match layout.strip_prefix("MIG ") {
        Some(strategy) => strategy.parse().unwrap_or(MigStrategy::None),
        None => MigStrategy::None,
    }
}

impl Deref for SoftwareSharing {
    type Target = str;

    fn deref(&self) -> &str {
        let (Self::OfGpus(label) | Self::OfMigInstances(label)) = self;
        label
    }
}

impl fmt::Display for SoftwareSharing {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self)
    }
}

impl Serialize for SoftwareSharing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_reads_back_from_its_label() {
        for (allocation, stored) in [
            (CurrentAllocation::WholeGpu, r#""whole""#),
            (CurrentAllocation::several_whole_gpus(4), r#""4 whole""#),
            (CurrentAllocation::MigInstance("2g.20gb".into()), r#""2g.20gb""#),
            (CurrentAllocation::shared_gpu(Share::ONE.scale(1, 4)), r#""1/4 shared""#),
        ] {
            assert_eq!(serde_json::to_string(&allocation).unwrap(), stored);
            assert_eq!(serde_json::from_str::<CurrentAllocation>(stored).unwrap(), allocation);
        }
    }

    #[test]
    fn sharing_reads_back_from_its_label() {
        for sharing in [
            SoftwareSharing::OfGpus("time-slicing ×4".into()),
            SoftwareSharing::OfGpus("MIGHTY".into()),
            SoftwareSharing::OfMigInstances("MIG single".into()),
            SoftwareSharing::OfMigInstances("MIG single, invalid".into()),
            SoftwareSharing::OfMigInstances("MIG mixed, time-slicing ×2".into()),
        ] {
            let stored = serde_json::to_string(&sharing).unwrap();
            assert_eq!(stored, format!("\"{sharing}\""));
            assert_eq!(serde_json::from_str::<SoftwareSharing>(&stored).unwrap(), sharing);
        }
    }
}

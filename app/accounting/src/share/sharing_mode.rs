//! How a node divides its GPUs among pods: whole, MIG, time-slicing, DRA and so on.

use std::fmt;

/// How a node divides its GPUs among pods. It is shown as, say, "MIG mixed, time-slicing ×4".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SharingMode {
    layout: DeviceLayout,
    /// At most one for each strategy, from the first resource that uses it.
    replications: Vec<Replication>,
}

/// What the devices of a node are, before any replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum DeviceLayout {
    WholeGpus,
    Vgpus,
    MigSingle,
    /// The single strategy on GPUs whose profiles differ, which offers nothing.
    InvalidMigSingle,
    MigMixed,
    Dra,
    /// More devices than GPUs, and nothing says why.
    Shared,
    /// A vendor's partitions other than MIG.
    Partitions,
    GkeSharing {
        clients: u64,
    },
    GkePartitions {
        clients: u64,
    },
    /// A way of sharing that the accelerator table names, such as HAMi.
    Scheme(&'static str),
}

/// How NVIDIA's device plugin lets the replicas of one device run together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum ReplicaStrategy {
    TimeSlicing,
    Mps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Replication {
    strategy: ReplicaStrategy,
    replicas: u64,
}

impl SharingMode {
    pub(super) fn new(layout: DeviceLayout) -> SharingMode {
        SharingMode { layout, replications: Vec::new() }
    }

    pub(super) fn add_replicas(&mut self, strategy: ReplicaStrategy, replicas: u64) {
        if !self.uses(strategy) {
            self.replications.push(Replication { strategy, replicas });
        }
    }

    fn uses(&self, strategy: ReplicaStrategy) -> bool {
        self.replications.iter().any(|replication| replication.strategy == strategy)
    }

    /// Whether pods get their devices through ResourceClaims.
    pub fn is_dra(&self) -> bool {
        self.layout == DeviceLayout::Dra
    }

    /// Whether any of its replicas share a device through MPS.
    pub fn uses_mps(&self) -> bool {
        self.uses(ReplicaStrategy::Mps)
    }

    /// Whether NVIDIA's device plugin offers MIG devices, under the single or the mixed strategy.
    pub fn uses_mig(&self) -> bool {
        use DeviceLayout::{InvalidMigSingle, MigMixed, MigSingle};
        matches!(self.layout, MigSingle | InvalidMigSingle | MigMixed)
    }

    /// The label without the name of the layout, such as "time-slicing ×4", if anything is left.
    pub fn replication(&self) -> Option<String> {
        let mut parts = Vec::new();
        match self.layout {
            DeviceLayout::InvalidMigSingle => parts.push("invalid".to_owned()),
            DeviceLayout::GkePartitions { clients: clients @ 2.. } => {
                parts.push(format!("shared ×{clients}"));
            }
            _ => {}
        }
        for Replication { strategy, replicas } in &self.replications {
            parts.push(format!("{} ×{replicas}", strategy.name()));
        }
        (!parts.is_empty()).then(|| parts.join(", "))
    }

    /// The label, without "Whole GPUs" where replicas follow it.
    pub fn short_label(&self) -> String {
        match (self.layout, self.replication()) {
            (DeviceLayout::WholeGpus, Some(replication)) => replication,
            _ => self.to_string(),
        }
    }
}

impl ReplicaStrategy {
    pub(super) fn name(self) -> &'static str {
        match self {
            ReplicaStrategy::TimeSlicing => "time-slicing",
            ReplicaStrategy::Mps => "MPS",
        }
    }
}

impl fmt::Display for SharingMode {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.layout {
            DeviceLayout::WholeGpus => out.write_str("Whole GPUs"),
            DeviceLayout::Vgpus => out.write_str("vGPUs"),
            DeviceLayout::MigSingle | DeviceLayout::InvalidMigSingle => out.write_str("MIG single"),
            DeviceLayout::MigMixed => out.write_str("MIG mixed"),
            DeviceLayout::Dra => out.write_str("DRA"),
            DeviceLayout::Shared => out.write_str("Shared"),
            DeviceLayout::Partitions => out.write_str("Partitions"),
            DeviceLayout::GkeSharing { clients } => write!(out, "GKE sharing ×{clients}"),
            DeviceLayout::GkePartitions { .. } => out.write_str("GKE partitions"),
            DeviceLayout::Scheme(name) => out.write_str(name),
        }?;
        match self.replication() {
            Some(replication) => write!(out, ", {replication}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_names_the_layout_and_each_strategy_once() {
        let mut mode = SharingMode::new(DeviceLayout::MigMixed);
        mode.add_replicas(ReplicaStrategy::TimeSlicing, 2);
        mode.add_replicas(ReplicaStrategy::TimeSlicing, 4);
        assert!(mode.uses_mig() && !mode.uses_mps() && !mode.is_dra());
        mode.add_replicas(ReplicaStrategy::Mps, 3);
        assert!(mode.uses_mps());
        assert_eq!(mode.to_string(), "MIG mixed, time-slicing ×2, MPS ×3");
        assert_eq!(mode.short_label(), mode.to_string());
    }

    #[test]
    fn a_short_label_leaves_out_whole_gpus_only_beside_replicas() {
        let mut mode = SharingMode::new(DeviceLayout::WholeGpus);
        assert_eq!(mode.short_label(), "Whole GPUs");
        mode.add_replicas(ReplicaStrategy::TimeSlicing, 4);
        assert_eq!(mode.to_string(), "Whole GPUs, time-slicing ×4");
        assert_eq!(mode.short_label(), "time-slicing ×4");
    }
}

//! Whether MIG devices are charged by their compute slices or by their memory slices.

use slicebook_model::gpu::MigShape;
use slicebook_model::units::Share;

/// How many GPUs' worth of slices some MIG devices use.
pub(super) struct SliceUsage {
    pub compute: Share,
    /// Zero if that of any device is unknown.
    pub memory: Share,
}

impl SliceUsage {
    /// From shapes, each with its number of devices.
    pub fn of(layout: impl Iterator<Item = (MigShape, u64)> + Clone) -> SliceUsage {
        let gpus = |count: u64, (slices, total): (u64, u64)| {
            Share::ONE.scale(slices.saturating_mul(count), total)
        };
        let memory: Option<Share> =
            layout.clone().map(|(shape, count)| Some(gpus(count, shape.memory?))).sum();
        SliceUsage {
            compute: layout.map(|(shape, count)| gpus(count, shape.compute)).sum(),
            memory: memory.unwrap_or_default(),
        }
    }
}

/// Whether a mixed node's devices are charged by their memory slices, because its layout uses more
/// of those than of compute slices. `layout` has each shape with its number of devices.
pub fn is_memory_bound(layout: impl Iterator<Item = (MigShape, u64)> + Clone) -> bool {
    let usage = SliceUsage::of(layout);
    usage.memory > usage.compute
}

/// The slices by which a MIG device is charged and those of the whole GPU, and their kind's name.
#[inline]
pub fn charged_slices(shape: MigShape, by_memory: bool) -> ((u64, u64), &'static str) {
    match shape.memory {
        Some(memory) if by_memory => (memory, "memory"),
        _ => (shape.compute, "compute"),
    }
}

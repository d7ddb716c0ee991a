//! Works out how much of a physical GPU a MIG device takes, from its profile's name.

use super::model::AcceleratorModel;

/// The compute slices of every MIG board but the smallest.
const USUAL_COMPUTE_SLICES: u64 = 7;

/// How much of a physical GPU one MIG device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigShape {
    /// Its fraction of the compute slices, as numerator and denominator.
    pub compute: (u64, u64),
    /// Its fraction of the memory slices. Unknown where the table lacks the profile.
    pub memory: Option<(u64, u64)>,
    pub max_per_gpu: u64,
}

impl MigShape {
    /// Looks a profile up for its model, or else reads compute slices out of 7 from its name.
    pub fn of(model: Option<&AcceleratorModel>, profile: &str) -> Option<MigShape> {
        // `1c.3g.40gb` is one of the three compute instances of a `3g.40gb`.
        if let Some(slices) = slices_before(profile, 'c')
            && let Some((_, parent)) = profile.split_once("c.")
        {
            return Some(MigShape::of(model, parent)?.compute_instance(slices));
        }
        if let Some(model) = model
            && let Some(known) = model.nearest_profile(profile)
        {
            return Some(MigShape {
                compute: (known.compute_slices.into(), model.compute_slices.into()),
                memory: Some((known.memory_slices.into(), model.memory_slices.into())),
                max_per_gpu: known.max_per_gpu.into(),
            });
        }
        let slices = slices_before(profile, 'g')?;
        Some(MigShape {
            compute: (slices, USUAL_COMPUTE_SLICES),
            memory: None,
            max_per_gpu: USUAL_COMPUTE_SLICES / slices,
        })
    }

    /// One of this GPU instance's compute instances, which share its memory.
    fn compute_instance(self, slices: u64) -> MigShape {
        let (parent_slices, gpu_slices) = self.compute;
        let siblings = (parent_slices / slices).max(1);
        MigShape {
            compute: (slices, gpu_slices),
            memory: self.memory.map(|(part, whole)| (part * slices, whole * parent_slices)),
            max_per_gpu: self.max_per_gpu * siblings,
        }
    }
}

/// The number with which a profile's name begins, if `unit` follows it.
fn slices_before(profile: &str, unit: char) -> Option<u64> {
    let (digits, _) = profile.split_once(unit)?;
    digits.parse().ok().filter(|slices| (1..=USUAL_COMPUTE_SLICES).contains(slices))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gpu::matching_models;

    fn shape(model: &str, profile: &str) -> MigShape {
        MigShape::of(Some(matching_models(model)[0]), profile).unwrap()
    }

    #[test]
    fn a_profile_name_means_different_shapes_on_different_models() {
        assert_eq!(shape("A100-40GB", "1g.10gb").memory, Some((2, 8)));
        assert_eq!(shape("A100-80GB", "1g.10gb.me").memory, Some((1, 8)));
        assert_eq!(shape("A100-80GB", "1c.3g.40gb").max_per_gpu, 6);
        let without_model = MigShape { compute: (2, 7), memory: None, max_per_gpu: 3 };
        assert_eq!(MigShape::of(None, "2g.0gb"), Some(without_model));
    }
}

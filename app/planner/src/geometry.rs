//! MIG geometry: where instances may be placed on a GPU, and how many GPUs some instances take.

use std::sync::{LazyLock, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use slicebook_model::accelerator::nvidia;
use slicebook_model::gpu::{self, AcceleratorModel, MigProfile};
use slicebook_model::text::excerpt;

/// No model has more plannable profiles.
pub const PROFILES_MAX: usize = 6;
/// A number of instances for each of a model's profiles.
pub type ProfileCounts = [u32; PROFILES_MAX];
/// The MIG instances of one GPU from left to right, each as its profile's index and its start.
pub type MigLayout = Vec<(usize, u32)>;

/// A GPU model and the ways in which it can be partitioned. It is stored as the model's name.
#[derive(Debug)]
pub struct GpuGeometry {
    pub model: &'static AcceleratorModel,
    /// The number of positions along the GPU's memory.
    pub placement_units: u32,
    /// From the smallest up. Empty for a model without MIG.
    pub profiles: Vec<PlannableProfile>,
    /// Some placements or memory sizes are inferred from other boards.
    pub is_inferred: bool,
    packing_rules: OnceLock<PackingRules>,
}

/// A MIG profile that plans use. Media and graphics variants such as `+me` are left out, since they
/// differ only in engines that plans do not count.
#[derive(Debug)]
pub struct PlannableProfile {
    pub name: &'static str,
    pub compute_slices: u32,
    /// Its usable memory.
    pub mib: u32,
    /// The positions that one instance covers.
    pub placement_size: u32,
    /// The positions at which an instance may start.
    pub starts: Vec<u32>,
    pub max_per_gpu: u32,
}

/// A linear limit that every layout obeys: its instances' weights add up to at most `per_gpu`.
#[derive(Debug, PartialEq)]
pub struct LayoutLimit {
    pub weights: ProfileCounts,
    pub per_gpu: u32,
}

/// A layout to which no instance can be added.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FullLayout {
    pub counts: ProfileCounts,
    pub layout: MigLayout,
}

#[derive(Debug)]
struct PackingRules {
    /// One for each mix of instances that no other mix includes.
    layouts: Vec<FullLayout>,
    limits: Vec<LayoutLimit>,
}

impl PlannableProfile {
    fn new(model: &AcceleratorModel, profile: &'static MigProfile) -> PlannableProfile {
        let placement_size = profile.placement_size.unwrap_or(profile.memory_slices);
        let starts = if profile.placement_starts.is_empty() {
            (0..profile.max_per_gpu).map(|index| index * placement_size).collect()
        } else {
            profile.placement_starts.clone()
        };
        // Wherever it is known, an instance has at least nine tenths of its slices' memory.
        let slices_mib = model.memory_mib() * profile.memory_slices / model.memory_slices;
        PlannableProfile {
            name: profile.name,
            compute_slices: profile.compute_slices,
            mib: profile.usable_mib.unwrap_or(slices_mib * 9 / 10),
            placement_size,
            starts,
            max_per_gpu: profile.max_per_gpu,
        }
    }

    /// The positions that an instance covers, as bits.
    pub fn mask(&self, start: u32) -> u32 {
        ((1 << self.placement_size) - 1) << start
    }

    /// How many of its placements an instance of another profile blocks, wherever that is put.
    fn placements_blocked_by(&self, other: &PlannableProfile) -> u32 {
        let blocked_counts = other.starts.iter().map(|&other_start| {
            let covered = other.mask(other_start);
            self.starts.iter().filter(|&&start| self.mask(start) & covered != 0).count() as u32
        });
        blocked_counts.min().unwrap_or(0)
    }
}

impl LayoutLimit {
    /// The tightest limit with these weights that all the layouts obey.
    fn new(weights: ProfileCounts, layouts: &[ProfileCounts]) -> LayoutLimit {
        let mut limit = LayoutLimit { weights, per_gpu: 1 };
        for counts in layouts {
            limit.per_gpu = limit.per_gpu.max(limit.used_by(counts));
        }
        limit
    }

    fn used_by(&self, counts: &ProfileCounts) -> u32 {
        self.weights.iter().zip(counts).map(|(weight, count)| weight * count).sum()
    }

    fn implies(&self, other: &LayoutLimit) -> bool {
        let mut weights = self.weights.iter().zip(other.weights);
        weights.all(|(weight, other_weight)| weight * other.per_gpu >= other_weight * self.per_gpu)
    }
}

impl FullLayout {
    fn new(layout: MigLayout) -> FullLayout {
        let mut counts = ProfileCounts::default();
        for &(profile, _) in &layout {
            counts[profile] += 1;
        }
        FullLayout { counts, layout }
    }

    /// The `wanted` instances that are still missing after so many GPUs with this layout.
    fn remainder(&self, wanted: &ProfileCounts, gpus: u32) -> ProfileCounts {
        std::array::from_fn(|profile| wanted[profile].saturating_sub(self.counts[profile] * gpus))
    }
}

impl GpuGeometry {
    /// NVIDIA's models. A workload cannot move between vendors as it can between models, so no
    /// others are planned.
    pub fn all() -> &'static [GpuGeometry] {
        static ALL: LazyLock<Vec<GpuGeometry>> = LazyLock::new(|| {
            let models = gpu::models().iter().filter(|model| model.vendor == nvidia::VENDOR);
            models.map(GpuGeometry::new).collect()
        });
        &ALL
    }

    pub fn named(name: &str) -> Option<&'static GpuGeometry> {
        GpuGeometry::all().iter().find(|geometry| geometry.model.name == name)
    }

    fn new(model: &'static AcceleratorModel) -> GpuGeometry {
        let mut profiles = Vec::new();
        let mut is_inferred = false;
        for profile in &model.profiles {
            let is_variant = profile.name.contains(['+', '-']);
            if !is_variant {
                profiles.push(PlannableProfile::new(model, profile));
                is_inferred |= !profile.placement_verified || profile.usable_mib.is_none();
            }
        }
        GpuGeometry {
            model,
            placement_units: model.placement_units.unwrap_or(model.memory_slices),
            profiles,
            is_inferred,
            packing_rules: OnceLock::new(),
        }
    }

    pub fn has_mig(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub fn profile_index(&self, name: &str) -> Option<usize> {
        self.profiles.iter().position(|profile| profile.name == name)
    }

    /// Every layout of these profiles to which none of them can be added.
    pub fn maximal_layouts(&self, profiles: &[usize]) -> Vec<MigLayout> {
        let mut placements = Vec::new();
        for &profile in profiles {
            placements.extend(self.profiles[profile].starts.iter().map(|&start| (start, profile)));
        }
        placements.sort_unstable();

        // Every layout, with the positions that it covers.
        let mut layouts: Vec<(u32, MigLayout)> = vec![(0, Vec::new())];
        let mut masks = Vec::new();
        for (start, profile) in placements {
            let mask = self.profiles[profile].mask(start);
            masks.push(mask);
            for index in 0..layouts.len() {
                let (covered, layout) = &layouts[index];
                if covered & mask == 0 {
                    let mut extended = layout.clone();
                    extended.push((profile, start));
                    layouts.push((covered | mask, extended));
                }
            }
        }
        layouts.retain(|(covered, _)| masks.iter().all(|mask| covered & mask != 0));
        layouts.into_iter().map(|(_, layout)| layout).collect()
    }

    /// As many instances of one profile as fit.
    pub fn uniform_layout(&self, profile: usize) -> MigLayout {
        let PlannableProfile { starts, max_per_gpu, .. } = &self.profiles[profile];
        starts.iter().take(*max_per_gpu as usize).map(|&start| (profile, start)).collect()
    }

    fn packing_rules(&self) -> &PackingRules {
        self.packing_rules.get_or_init(|| {
            let maximal = self.maximal_layouts(&Vec::from_iter(0..self.profiles.len()));
            let mut layouts: Vec<FullLayout> = maximal.into_iter().map(FullLayout::new).collect();
            layouts.sort();
            layouts.dedup_by_key(|full| full.counts);
            let mixes: Vec<ProfileCounts> = layouts.iter().map(|full| full.counts).collect();
            layouts.retain(|full| !mixes.iter().any(|mix| strictly_includes(mix, &full.counts)));
            PackingRules { layouts, limits: self.find_limits(&mixes) }
        })
    }

    /// One limit for memory, and one for the placements of each profile unless another implies it.
    fn find_limits(&self, mixes: &[ProfileCounts]) -> Vec<LayoutLimit> {
        let mut limits = vec![LayoutLimit::new(self.weights(|other| other.placement_size), mixes)];
        for profile in &self.profiles {
            let weights = self.weights(|other| profile.placements_blocked_by(other));
            let limit = LayoutLimit::new(weights, mixes);
            if !limits.iter().any(|known| known.implies(&limit)) {
                limits.push(limit);
            }
        }
        limits
    }

    fn weights(&self, weight: impl Fn(&PlannableProfile) -> u32) -> ProfileCounts {
        std::array::from_fn(|index| self.profiles.get(index).map_or(0, &weight))
    }

    /// Instances fit some GPUs exactly if they are within all these limits, as a test confirms.
    pub fn limits(&self) -> &[LayoutLimit] {
        &self.packing_rules().limits
    }

    /// The fewest GPUs that fit these instances.
    pub fn gpus_needed(&self, counts: &ProfileCounts) -> u32 {
        let by_limit =
            self.limits().iter().map(|limit| limit.used_by(counts).div_ceil(limit.per_gpu));
        by_limit.max().unwrap_or(0)
    }

    /// How hard these instances press on the limits: the sum of the squared numbers of GPUs.
    fn pressure(&self, counts: &ProfileCounts) -> u64 {
        // A multiple of 3, 7 and 8, so that fractions of a GPU are whole numbers.
        const STEPS_PER_GPU: u32 = 168;
        self.limits()
            .iter()
            .map(|limit| u64::from(limit.used_by(counts) * STEPS_PER_GPU / limit.per_gpu).pow(2))
            .sum()
    }

    /// The layouts of the fewest GPUs that fit these instances. Each is full, so that no capacity
    /// is stranded needlessly.
    pub fn lay_out(&self, mut wanted: ProfileCounts) -> Vec<&FullLayout> {
        let mut gpus = Vec::new();
        while wanted != ProfileCounts::default() {
            let best = self.packing_rules().layouts.iter().min_by_key(|full| {
                let remainder = full.remainder(&wanted, 1);
                (self.gpus_needed(&remainder), self.pressure(&remainder), full.layout.len())
            });
            let Some(best) = best else { break };
            // Far from the end, a good layout is good many times over.
            let needed = self.gpus_needed(&wanted);
            let batch = (needed / 8).max(1);
            let wastes_nothing =
                self.gpus_needed(&best.remainder(&wanted, batch)) + batch == needed;
            let repeats = if wastes_nothing { batch } else { 1 };
            wanted = best.remainder(&wanted, repeats);
            gpus.extend(std::iter::repeat_n(best, repeats as usize));
        }
        gpus
    }
}

fn strictly_includes(mix: &ProfileCounts, other: &ProfileCounts) -> bool {
    mix != other && mix.iter().zip(other).all(|(count, other_count)| count >= other_count)
}

/// Each model has one geometry, so its address is its identity.
impl PartialEq for GpuGeometry {
    fn eq(&self, other: &GpuGeometry) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Serialize for GpuGeometry {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.model.name)
    }
}

impl<'de> Deserialize<'de> for &'static GpuGeometry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        GpuGeometry::named(&name).ok_or_else(|| {
            serde::de::Error::custom(format!("the GPU model `{}` is not known", excerpt(&name)))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn count_maximal_layouts(model: &str, profiles: &[usize]) -> usize {
        GpuGeometry::named(model).unwrap().maximal_layouts(profiles).len()
    }

    #[test]
    fn gpus_have_their_known_numbers_of_maximal_layouts() {
        assert_eq!(count_maximal_layouts("A100-80GB", &[0, 2, 3, 4, 5]), 19);
        assert_eq!(count_maximal_layouts("A100-80GB", &[0, 1, 2, 3, 4, 5]), 78);
        assert_eq!(count_maximal_layouts("A30", &[0, 1, 2]), 5);
    }

    #[test]
    fn no_layout_has_more_of_a_profile_or_of_compute_than_its_gpu_allows() {
        for geometry in GpuGeometry::all().iter().filter(|geometry| geometry.has_mig()) {
            assert!(geometry.profiles.len() <= PROFILES_MAX);
            for full in &geometry.packing_rules().layouts {
                let mut compute_slices = 0;
                for (profile, count) in geometry.profiles.iter().zip(full.counts) {
                    assert!(count <= profile.max_per_gpu, "{}", geometry.model.name);
                    compute_slices += profile.compute_slices * count;
                }
                assert!(compute_slices <= geometry.model.compute_slices);
            }
        }
    }

    fn fewest_gpus_by_search(
        geometry: &GpuGeometry,
        wanted: ProfileCounts,
        known: &mut HashMap<ProfileCounts, u32>,
    ) -> u32 {
        if let Some(&gpus) = known.get(&wanted) {
            return gpus;
        }
        let gpus = geometry
            .packing_rules()
            .layouts
            .iter()
            .map(|full| full.remainder(&wanted, 1))
            .filter(|remainder| *remainder != wanted)
            .map(|remainder| 1 + fewest_gpus_by_search(geometry, remainder, known))
            .min()
            .unwrap_or(0);
        known.insert(wanted, gpus);
        gpus
    }

    /// Up to `gpus` GPUs' worth of each profile, and none of a third of them.
    fn random_counts(
        geometry: &GpuGeometry,
        random: &mut fastrand::Rng,
        gpus: u32,
    ) -> ProfileCounts {
        let mut counts = ProfileCounts::default();
        for (count, profile) in counts.iter_mut().zip(&geometry.profiles) {
            *count = random.u32(0..=profile.max_per_gpu * gpus) * random.u32(0..3).min(1);
        }
        counts
    }

    #[test]
    fn the_limits_give_exactly_the_fewest_gpus() {
        let mut random = fastrand::Rng::with_seed(1);
        for model in ["A100-40GB", "A30", "RTX-PRO-6000", "RTX-PRO-5000"] {
            let geometry = GpuGeometry::named(model).unwrap();
            let mut known = HashMap::new();
            for _ in 0..2000 {
                let few = random_counts(geometry, &mut random, 3);
                let fewest = fewest_gpus_by_search(geometry, few, &mut known);
                assert_eq!(geometry.gpus_needed(&few), fewest, "{few:?}");
                assert_eq!(geometry.lay_out(few).len() as u32, fewest, "{few:?}");

                let many = random_counts(geometry, &mut random, 40);
                let laid_out = geometry.lay_out(many).len() as u32;
                assert_eq!(laid_out, geometry.gpus_needed(&many), "{many:?}");
            }
        }
    }
}

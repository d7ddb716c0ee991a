//! Where MIG instances may sit on a card, and how many cards some instances take.

use std::sync::{LazyLock, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use slicebook_model::accelerator::nvidia;
use slicebook_model::gpu::{self, AcceleratorModel};

/// No model has more plain profiles.
pub const PROFILES_MAX: usize = 6;
/// How many instances there are of each of a model's cuts.
pub type ProfileCounts = [u32; PROFILES_MAX];
/// Each instance's cut and start, from left to right.
pub type MigLayout = Vec<(usize, u32)>;

#[derive(Debug)]
pub struct GpuGeometry {
    pub model: &'static AcceleratorModel,
    /// The positions along a card's memory.
    pub placement_units: u32,
    /// From the smallest up. Empty for a model without MIG.
    pub profiles: Vec<PlannableProfile>,
    /// Some placements or memory sizes are inferred from other boards.
    pub is_inferred: bool,
    packing: OnceLock<Packing>,
}

/// A profile without media or graphics variants, which only differ in engines that plans do not count.
#[derive(Debug)]
pub struct PlannableProfile {
    pub name: &'static str,
    pub compute_slices: u32,
    pub mib: u32,
    pub placement_size: u32,
    pub starts: Vec<u32>,
    pub max_per_gpu: u32,
}

/// Something of which each instance takes some, and which no layout has more of.
#[derive(Debug, PartialEq)]
pub struct LayoutLimit {
    pub weights: ProfileCounts,
    pub per_gpu: u32,
}

#[derive(Debug)]
struct Packing {
    /// One for each mix that no other mix includes.
    layouts: Vec<(ProfileCounts, MigLayout)>,
    limits: Vec<LayoutLimit>,
}

impl PlannableProfile {
    pub fn mask(&self, start: u32) -> u32 {
        ((1 << self.placement_size) - 1) << start
    }
}

impl LayoutLimit {
    fn used_by(&self, counts: &ProfileCounts) -> u32 {
        self.weights.iter().zip(counts).map(|(weight, count)| weight * count).sum()
    }
}

impl GpuGeometry {
    pub fn all() -> &'static [GpuGeometry] {
        // A workload cannot move between vendors as it can between models, so only NVIDIA's are planned.
        static ALL: LazyLock<Vec<GpuGeometry>> = LazyLock::new(|| {
            gpu::models()
                .iter()
                .filter(|model| model.vendor == nvidia::VENDOR)
                .map(GpuGeometry::new)
                .collect()
        });
        &ALL
    }

    pub fn named(name: &str) -> Option<&'static GpuGeometry> {
        GpuGeometry::all().iter().find(|known| known.model.name == name)
    }

    fn new(model: &'static AcceleratorModel) -> GpuGeometry {
        let plain = || model.profiles.iter().filter(|profile| !profile.name.contains(['+', '-']));
        let cut = |profile: &'static gpu::MigProfile| {
            let units = profile.placement_size.unwrap_or(profile.memory_slices);
            let aligned = (0..profile.max_per_gpu).map(|index| index * units).collect();
            PlannableProfile {
                name: profile.name,
                compute_slices: profile.compute_slices,
                // Where it is known, an instance has at least nine tenths of its slices' memory.
                mib: profile.usable_mib.unwrap_or(
                    model.memory_mib() * profile.memory_slices / model.memory_slices * 9 / 10,
                ),
                placement_size: units,
                starts: if profile.placement_starts.is_empty() {
                    aligned
                } else {
                    profile.placement_starts.clone()
                },
                max_per_gpu: profile.max_per_gpu,
            }
        };
        GpuGeometry {
            model,
            placement_units: model.placement_units.unwrap_or(model.memory_slices),
            profiles: plain().map(cut).collect(),
            is_inferred: plain()
                .any(|profile| !profile.placement_verified || profile.usable_mib.is_none()),
            packing: OnceLock::new(),
        }
    }

    pub fn profile_index(&self, name: &str) -> Option<usize> {
        self.profiles.iter().position(|cut| cut.name == name)
    }

    /// Every layout of these cuts to which none of them can be added.
    pub fn maximal_layouts(&self, cuts: &[usize]) -> Vec<MigLayout> {
        let mut placements: Vec<(u32, usize)> = cuts
            .iter()
            .flat_map(|&cut| self.profiles[cut].starts.iter().map(move |&start| (start, cut)))
            .collect();
        placements.sort_unstable();
        let mut layouts: Vec<(u32, MigLayout)> = vec![(0, Vec::new())];
        for &(start, cut) in &placements {
            let mask = self.profiles[cut].mask(start);
            let extended = layouts.iter().filter(|(taken, _)| taken & mask == 0);
            let extended: Vec<_> = extended
                .map(|(taken, layout)| (taken | mask, [layout, &[(cut, start)][..]].concat()))
                .collect();
            layouts.extend(extended);
        }
        let is_full = |taken: u32| {
            placements.iter().all(|&(start, cut)| taken & self.profiles[cut].mask(start) != 0)
        };
        layouts.into_iter().filter(|&(taken, _)| is_full(taken)).map(|(_, layout)| layout).collect()
    }

    /// As many of one cut as fit.
    pub fn uniform_layout(&self, cut: usize) -> MigLayout {
        self.profiles[cut]
            .starts
            .iter()
            .take(self.profiles[cut].max_per_gpu as usize)
            .map(|&start| (cut, start))
            .collect()
    }

    fn packing(&self) -> &Packing {
        self.packing.get_or_init(|| {
            let maximal = self.maximal_layouts(&Vec::from_iter(0..self.profiles.len()));
            let mut layouts: Vec<(ProfileCounts, MigLayout)> =
                maximal.into_iter().map(|layout| (counts_of(&layout), layout)).collect();
            layouts.sort();
            layouts.dedup_by_key(|(counts, _)| *counts);
            let all: Vec<ProfileCounts> = layouts.iter().map(|(counts, _)| *counts).collect();
            layouts.retain(|(own, _)| {
                !all.iter().any(|other| other != own && own.iter().zip(other).all(|(a, b)| a <= b))
            });
            Packing { limits: self.find_limits(&all), layouts }
        })
    }

    /// Memory, and for each cut the places of it that an instance is sure to block.
    fn find_limits(&self, layouts: &[ProfileCounts]) -> Vec<LayoutLimit> {
        let weigh = |weight: &dyn Fn(&PlannableProfile) -> u32| {
            let mut limit = LayoutLimit {
                weights: std::array::from_fn(|cut| self.profiles.get(cut).map_or(0, weight)),
                per_gpu: 0,
            };
            limit.per_gpu =
                layouts.iter().map(|counts| limit.used_by(counts)).max().unwrap_or(0).max(1);
            limit
        };
        let blocked = |of: &PlannableProfile, by: &PlannableProfile| {
            let at = |&start: &u32| {
                of.starts.iter().filter(|&&own| of.mask(own) & by.mask(start) != 0).count() as u32
            };
            by.starts.iter().map(at).min().unwrap_or(0)
        };
        let mut limits = vec![weigh(&|cut| cut.placement_size)];
        for limit in self.profiles.iter().map(|of| weigh(&|by| blocked(of, by))) {
            let implies = |known: &LayoutLimit| {
                known
                    .weights
                    .iter()
                    .zip(limit.weights)
                    .all(|(&own, other)| own * limit.per_gpu >= other * known.per_gpu)
            };
            if !limits.iter().any(implies) {
                limits.push(limit);
            }
        }
        limits
    }

    /// Instances fit some number of cards exactly if they are within all of these, which a test confirms.
    pub fn limits(&self) -> &[LayoutLimit] {
        &self.packing().limits
    }

    /// The fewest cards, and then how full they are.
    fn pressure(&self, counts: &ProfileCounts) -> (u32, u64) {
        self.limits().iter().fold((0, 0), |(cards, sum), limit| {
            let used = limit.used_by(counts);
            (
                cards.max(used.div_ceil(limit.per_gpu)),
                sum + u64::from(used * 168 / limit.per_gpu).pow(2),
            )
        })
    }

    pub fn gpus_needed(&self, counts: &ProfileCounts) -> u32 {
        self.pressure(counts).0
    }

    /// The fewest cards that hold these instances. Each is filled up, so that nothing is stranded needlessly.
    pub fn lay_out(&self, mut counts: ProfileCounts) -> Vec<&(ProfileCounts, MigLayout)> {
        let mut cards = Vec::new();
        while counts != ProfileCounts::default() {
            let less = |(own, _): &(ProfileCounts, MigLayout), times: u32| {
                std::array::from_fn(|cut| counts[cut].saturating_sub(own[cut] * times))
            };
            let layouts = self.packing().layouts.iter();
            let Some(best) =
                layouts.min_by_key(|layout| (self.pressure(&less(layout, 1)), layout.1.len()))
            else {
                break;
            };
            // Far from the end, a good layout is good many times over.
            let needed = self.gpus_needed(&counts);
            let times = Some((needed / 8).max(1))
                .filter(|&times| self.gpus_needed(&less(best, times)) + times == needed)
                .unwrap_or(1);
            counts = less(best, times);
            cards.extend(std::iter::repeat_n(best, times as usize));
        }
        cards
    }
}

fn counts_of(layout: &MigLayout) -> ProfileCounts {
    std::array::from_fn(|cut| layout.iter().filter(|&&(own, _)| own == cut).count() as u32)
}

impl PartialEq for GpuGeometry {
    fn eq(&self, other: &GpuGeometry) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Serialize for GpuGeometry {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(self.model.name)
    }
}

impl<'de> Deserialize<'de> for &'static GpuGeometry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        let unknown = || {
            serde::de::Error::custom(format!(
                "the GPU model `{}` is not known",
                slicebook_model::text::excerpt(&name)
            ))
        };
        GpuGeometry::named(&name).ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn cards_have_their_known_numbers_of_maximal_layouts() {
        let count =
            |model, cuts: &[usize]| GpuGeometry::named(model).unwrap().maximal_layouts(cuts).len();
        assert_eq!(count("A100-80GB", &[0, 2, 3, 4, 5]), 19);
        assert_eq!(count("A100-80GB", &[0, 1, 2, 3, 4, 5]), 78);
        assert_eq!(count("A30", &[0, 1, 2]), 5);
    }

    #[test]
    fn no_layout_has_more_of_a_cut_or_of_compute_than_its_card_allows() {
        for geometry in GpuGeometry::all().iter().filter(|geometry| !geometry.profiles.is_empty()) {
            assert!(geometry.profiles.len() <= PROFILES_MAX);
            for (counts, _) in &geometry.packing().layouts {
                let cuts = || geometry.profiles.iter().zip(counts);
                assert!(
                    cuts().all(|(cut, &count)| count <= cut.max_per_gpu),
                    "{}",
                    geometry.model.name
                );
                assert!(
                    cuts().map(|(cut, count)| cut.compute_slices * count).sum::<u32>()
                        <= geometry.model.compute_slices
                );
            }
        }
    }

    fn fewest_by_search(
        geometry: &GpuGeometry,
        counts: ProfileCounts,
        known: &mut HashMap<ProfileCounts, u32>,
    ) -> u32 {
        if let Some(&cards) = known.get(&counts) {
            return cards;
        }
        let rests = geometry
            .packing()
            .layouts
            .iter()
            .map(|(own, _)| std::array::from_fn(|cut| counts[cut].saturating_sub(own[cut])));
        let cards = rests
            .filter(|rest| *rest != counts)
            .map(|rest| 1 + fewest_by_search(geometry, rest, known))
            .min()
            .unwrap_or(0);
        *known.entry(counts).or_insert(cards)
    }

    #[test]
    fn the_limits_give_exactly_the_fewest_cards() {
        let mut random = fastrand::Rng::with_seed(1);
        for geometry in ["A100-40GB", "A30", "RTX-PRO-6000", "RTX-PRO-5000"]
            .map(|name| GpuGeometry::named(name).unwrap())
        {
            let mut known = HashMap::new();
            let mut draw = |scale: u32| -> ProfileCounts {
                std::array::from_fn(|cut| {
                    geometry.profiles.get(cut).map_or(0, |cut| {
                        random.u32(0..=cut.max_per_gpu * scale) * random.u32(0..3).min(1)
                    })
                })
            };
            for _ in 0..2000 {
                let few = draw(3);
                let many = draw(40);
                let fewest = fewest_by_search(geometry, few, &mut known);
                assert_eq!(
                    (geometry.gpus_needed(&few), geometry.lay_out(few).len() as u32),
                    (fewest, fewest),
                    "{few:?}"
                );
                assert_eq!(
                    geometry.lay_out(many).len() as u32,
                    geometry.gpus_needed(&many),
                    "{many:?}"
                );
            }
        }
    }
}

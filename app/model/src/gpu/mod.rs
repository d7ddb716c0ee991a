//! Accelerator models and their MIG geometry.

mod recognise;
mod vgpu;

use std::sync::LazyLock;

use crate::text::alphanumeric_lowercase;
pub use recognise::mig_suffix;
pub use recognise::{
    AmbiguousModel, base_product_name, check_unambiguous, is_same_product, matching_models,
    models_for_user_input,
};
pub use vgpu::VgpuType;

#[derive(Debug)]
pub struct AcceleratorModel {
    /// Its name in reports, such as `A100-80GB`.
    pub name: &'static str,
    pub vendor: &'static str,
    /// The memory that it is sold as having.
    pub nominal_gb: u32,
    pub usable_mib: Option<u32>,
    /// Zero for a model without MIG.
    pub compute_slices: u32,
    pub memory_slices: u32,
    pub placement_units: Option<u32>,
    pub profiles: Vec<MigProfile>,
    spellings: Vec<&'static str>,
}

#[derive(Debug)]
pub struct MigProfile {
    pub name: &'static str,
    pub compute_slices: u32,
    pub memory_slices: u32,
    pub usable_mib: Option<u32>,
    pub max_per_gpu: u32,
    pub placement_size: Option<u32>,
    pub placement_starts: Vec<u32>,
    /// False where the starts are inferred from other boards of the same shape.
    pub placement_verified: bool,
}

/// Every model that Slicebook knows.
pub fn models() -> &'static [AcceleratorModel] {
    static MODELS: LazyLock<Vec<AcceleratorModel>> =
        LazyLock::new(|| parse(include_str!("../../data/gpu-models.csv")));
    &MODELS
}

impl AcceleratorModel {
    pub fn memory_mib(&self) -> u32 {
        self.usable_mib.unwrap_or(self.nominal_gb * 1024)
    }

    /// Finds a profile by its NVML name (`1g.10gb+me`) or as labels write it (`1g.10gb.me`).
    pub fn profile(&self, name: &str) -> Option<&MigProfile> {
        // `1g.24gb-me` has no media engines and `1g.24gb+me` has all, so punctuation is dropped only as a last resort.
        let exact = self
            .profiles
            .iter()
            .find(|profile| profile.name.replace('+', ".") == name.replace('+', "."));
        exact.or_else(|| {
            self.profiles.iter().find(|profile| {
                alphanumeric_lowercase(profile.name) == alphanumeric_lowercase(name)
            })
        })
    }

    /// Also finds a profile whose memory a driver or a plugin has rounded otherwise: `1g.11gb` for `1g.12gb`.
    pub fn nearest_profile(&self, name: &str) -> Option<&MigProfile> {
        self.profile(name)
            .or_else(|| self.profiles.iter().find(|profile| is_same_profile(profile.name, name)))
    }

    /// The part of a card that a profile keeps from others, by compute or by memory. Without one it is the whole card.
    pub fn profile_fraction(&self, profile: Option<&MigProfile>) -> f64 {
        profile.map_or(1.0, |profile| {
            let compute = f64::from(profile.compute_slices) / f64::from(self.compute_slices);
            compute.max(f64::from(profile.memory_slices) / f64::from(self.memory_slices))
        })
    }
}

impl PartialEq for AcceleratorModel {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for AcceleratorModel {}

impl std::hash::Hash for AcceleratorModel {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// A MIG profile's compute slices, its GB and its suffix: 1, 10 and `+me` of `1g.10gb+me`.
pub fn profile_parts(name: &str) -> Option<(u64, u64, &str)> {
    let (slices, rest) = name.split_once("g.")?;
    let (gb, suffix) = rest.split_once("gb")?;
    Some((slices.parse().ok()?, gb.parse::<u16>().ok()?.into(), suffix))
}

/// Whether two names differ at most in how memory was rounded. Real sizes differ by a factor of two.
pub fn is_same_profile(a: &str, b: &str) -> bool {
    let (Some((a_slices, a_gb, a_suffix)), Some((b_slices, b_gb, b_suffix))) =
        (profile_parts(a), profile_parts(b))
    else {
        return false;
    };
    a_slices == b_slices
        && a_suffix.replace('+', ".") == b_suffix.replace('+', ".")
        && a_gb.abs_diff(b_gb) * 5 <= a_gb.max(b_gb)
}

/// How much of a card one MIG device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MigShape {
    /// Its compute slices, and the card's.
    pub compute: (u64, u64),
    /// Its memory slices, and the card's. Unknown where the table lacks the profile.
    pub memory: Option<(u64, u64)>,
    pub max_per_gpu: u64,
}

impl MigShape {
    /// Looks a profile up by model and name together, else reads compute slices out of 7 from the name.
    pub fn of(model: Option<&AcceleratorModel>, profile: &str) -> Option<MigShape> {
        let leading = |text: &str, unit| {
            text.split_once(unit)?.0.parse::<u64>().ok().filter(|n| (1..=7).contains(n))
        };
        // `1c.3g.40gb` is one of the three compute instances of a `3g.40gb`.
        if let (Some(compute), Some((_, parent))) =
            (leading(profile, 'c'), profile.split_once("c."))
        {
            let parent = MigShape::of(model, parent)?;
            let siblings = (parent.compute.0 / compute).max(1);
            let compute = (compute, parent.compute.1);
            // They share its memory.
            let memory =
                parent.memory.map(|(slices, of)| (slices * compute.0, of * parent.compute.0));
            return Some(MigShape { compute, memory, max_per_gpu: parent.max_per_gpu * siblings });
        }
        match model.and_then(|model| Some((model, model.nearest_profile(profile)?))) {
            Some((model, known)) => Some(MigShape {
                compute: (known.compute_slices.into(), model.compute_slices.into()),
                memory: Some((known.memory_slices.into(), model.memory_slices.into())),
                max_per_gpu: known.max_per_gpu.into(),
            }),
            None => leading(profile, 'g').map(|slices| MigShape {
                compute: (slices, 7),
                memory: None,
                max_per_gpu: 7 / slices,
            }),
        }
    }
}

/// The rows of a built-in table, split into fields. Its values hold no commas or quotes.
pub fn table_rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split(',').collect())
}

fn parse(table: &'static str) -> Vec<AcceleratorModel> {
    let number = |field: &str| field.parse::<u32>().expect("the model table holds numbers");
    let mut models: Vec<AcceleratorModel> = Vec::new();
    let mut vendor = "";
    for row in table_rows(table) {
        match (row.as_slice(), models.last_mut()) {
            (&["vendor", name], _) => vendor = name,
            (&["model", name, gb, mib, compute, memory, units, spellings], _) => {
                models.push(AcceleratorModel {
                    name,
                    vendor,
                    nominal_gb: number(gb),
                    usable_mib: mib.parse().ok(),
                    compute_slices: number(compute),
                    memory_slices: number(memory),
                    placement_units: units.parse().ok(),
                    profiles: Vec::new(),
                    spellings: spellings.split_terminator('|').chain([name]).collect(),
                })
            }
            (&["mig", name, compute, memory, mib, most, size, starts], Some(model)) => {
                model.profiles.push(MigProfile {
                    name,
                    compute_slices: number(compute),
                    memory_slices: number(memory),
                    usable_mib: mib.parse().ok(),
                    max_per_gpu: number(most),
                    placement_size: size.parse().ok(),
                    placement_starts: starts
                        .trim_end_matches('?')
                        .split_whitespace()
                        .map(number)
                        .collect(),
                    placement_verified: !starts.is_empty() && !starts.ends_with('?'),
                })
            }
            _ => panic!("the model table has a malformed row: {row:?}"),
        }
    }
    models
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_profile_fits_its_card_as_often_as_it_claims() {
        assert_eq!(models().iter().filter(|model| !model.profiles.is_empty()).count(), 22);
        for model in models() {
            for profile in &model.profiles {
                assert!(
                    profile.compute_slices * profile.max_per_gpu <= model.compute_slices,
                    "{profile:?}"
                );
                assert!(
                    profile.memory_slices * profile.max_per_gpu <= model.memory_slices,
                    "{profile:?}"
                );
                for start in &profile.placement_starts {
                    assert!(
                        start + profile.placement_size.unwrap() <= model.placement_units.unwrap(),
                        "{profile:?}"
                    );
                }
            }
        }
    }

    #[test]
    fn a_profile_name_means_different_shapes_on_different_models() {
        let memory =
            |model, profile| MigShape::of(Some(matching_models(model)[0]), profile).unwrap().memory;
        assert_eq!(memory("A100-40GB", "1g.10gb"), Some((2, 8)));
        assert_eq!(memory("A100-80GB", "1g.10gb.me"), Some((1, 8)));
        assert_eq!(
            MigShape::of(Some(matching_models("A100-80GB")[0]), "1c.3g.40gb").unwrap().max_per_gpu,
            6
        );
        assert_eq!(
            MigShape::of(None, "2g.0gb"),
            Some(MigShape { compute: (2, 7), memory: None, max_per_gpu: 3 })
        );
    }
}

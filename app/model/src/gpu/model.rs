//! The table of accelerator models and their MIG profiles, from `data/gpu-models.csv`.

use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use super::profile_name::{is_same_profile, label_spelling};
use crate::text::alphanumeric_lowercase;

/// One model of GPU or other accelerator. Models are equal if their names are.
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
    /// The length of the range within which MIG instances are placed.
    pub placement_units: Option<u32>,
    pub profiles: Vec<MigProfile>,
    pub(super) spellings: Vec<&'static str>,
}

/// One size of MIG instance that a model offers, such as `1g.10gb`.
#[derive(Debug)]
pub struct MigProfile {
    pub name: &'static str,
    pub compute_slices: u32,
    pub memory_slices: u32,
    pub usable_mib: Option<u32>,
    pub max_per_gpu: u32,
    /// How many of the model's placement units an instance takes.
    pub placement_size: Option<u32>,
    /// The placement units at which an instance may start.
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
    /// The usable memory, or else the nominal.
    #[inline]
    pub fn memory_mib(&self) -> u32 {
        self.usable_mib.unwrap_or(self.nominal_gb * 1024)
    }

    /// Finds a profile by its NVML name (`1g.10gb+me`) or as labels write it (`1g.10gb.me`).
    pub fn profile(&self, name: &str) -> Option<&MigProfile> {
        // `1g.24gb-me` has no media engines and `1g.24gb+me` has all, so punctuation is dropped
        // only as a last resort.
        self.find_profile(name, label_spelling)
            .or_else(|| self.find_profile(name, alphanumeric_lowercase))
    }

    fn find_profile(&self, name: &str, normalize: fn(&str) -> String) -> Option<&MigProfile> {
        let wanted = normalize(name);
        self.profiles.iter().find(|profile| normalize(profile.name) == wanted)
    }

    /// Also finds a profile whose memory a driver or plugin has rounded differently: `1g.11gb`
    /// for `1g.12gb`.
    pub fn nearest_profile(&self, name: &str) -> Option<&MigProfile> {
        self.profile(name)
            .or_else(|| self.profiles.iter().find(|profile| is_same_profile(profile.name, name)))
    }

    /// The fraction of a GPU that a profile takes, by compute or by memory, whichever is more.
    /// Without a profile it is the whole GPU.
    #[inline]
    pub fn profile_fraction(&self, profile: Option<&MigProfile>) -> f64 {
        let Some(profile) = profile else {
            return 1.0;
        };
        let compute = f64::from(profile.compute_slices) / f64::from(self.compute_slices);
        let memory = f64::from(profile.memory_slices) / f64::from(self.memory_slices);
        compute.max(memory)
    }
}

impl PartialEq for AcceleratorModel {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for AcceleratorModel {}

impl Hash for AcceleratorModel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

/// The rows of a built-in table, split into fields. Its values contain no commas or quotes.
pub fn table_rows(table: &'static str) -> impl Iterator<Item = Vec<&'static str>> {
    table
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.split(',').collect())
}

fn number(field: &str) -> u32 {
    field.parse().expect("the model table holds numbers")
}

/// A `vendor` row applies to the models below it, and a `mig` row to the model above it.
fn parse(table: &'static str) -> Vec<AcceleratorModel> {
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
                });
            }
            (&["mig", name, compute, memory, mib, max_per_gpu, size, starts], Some(model)) => {
                let start_numbers = starts.trim_end_matches('?').split_whitespace().map(number);
                model.profiles.push(MigProfile {
                    name,
                    compute_slices: number(compute),
                    memory_slices: number(memory),
                    usable_mib: mib.parse().ok(),
                    max_per_gpu: number(max_per_gpu),
                    placement_size: size.parse().ok(),
                    placement_starts: start_numbers.collect(),
                    placement_verified: !starts.is_empty() && !starts.ends_with('?'),
                });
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
    fn every_profile_fits_its_gpu_as_often_as_it_claims() {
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
                    let end = start + profile.placement_size.unwrap();
                    assert!(end <= model.placement_units.unwrap(), "{profile:?}");
                }
            }
        }
    }
}

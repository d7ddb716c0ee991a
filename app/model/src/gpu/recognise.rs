//! Tells a model from any spelling of its name.

use std::sync::LazyLock;

use super::{AcceleratorModel, models};
use crate::text::alphanumeric_lowercase;

/// Words that say nothing about which model is meant.
const FILLER: [&str; 15] = [
    "nvidia", "tesla", "geforce", "gpu", "amd", "instinct", "oam", "vf", "hf", "mxgpu", "aws",
    "google", "huawei", "intel", "habana",
];

struct Vocabulary {
    model: &'static AcceleratorModel,
    spellings: Vec<String>,
    family: String,
    words: Vec<String>,
}

static VOCABULARIES: LazyLock<Vec<Vocabulary>> = LazyLock::new(|| {
    let of = |model: &'static AcceleratorModel| Vocabulary {
        model,
        spellings: model
            .spellings
            .iter()
            .map(|spelling| alphanumeric_lowercase(spelling))
            .collect(),
        family: family(model.name),
        words: model
            .spellings
            .iter()
            .flat_map(|spelling| words(spelling))
            .chain([model.nominal_gb.to_string()])
            .collect(),
    };
    models().iter().map(of).collect()
});

/// The models that a driver's, label's or cloud's name can mean: one, if it is a known spelling.
pub fn matching_models(name: &str) -> Vec<&'static AcceleratorModel> {
    let name = base_product_name(name);
    let squashed = alphanumeric_lowercase(name);
    match VOCABULARIES.iter().find(|known| known.spellings.contains(&squashed)) {
        Some(known) => vec![known.model],
        None => described_by(name),
    }
}

/// The models that a person's words cover. Boards that differ only in their socket are all meant;
/// where they differ in memory, the error holds those to choose from.
pub fn models_for_user_input(
    name: &str,
) -> Result<Vec<&'static AcceleratorModel>, Vec<&'static AcceleratorModel>> {
    // NVML calls one particular board "NVIDIA H100", but a person who writes that means the family.
    // GKE's `nvidia-tesla-a100` is nobody's own wording, so it keeps its exact meaning.
    let is_family = words(base_product_name(name)).len() == 1 && !name.starts_with("nvidia-tesla-");
    let family = if is_family { described_by(base_product_name(name)) } else { Vec::new() };
    let found = if family.is_empty() { matching_models(name) } else { family };
    if found.iter().all(|model| model.nominal_gb == found[0].nominal_gb) {
        Ok(found)
    } else {
        Err(found)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("which GPU model is `{typed}`? Write one of {choices}.")]
pub struct AmbiguousModel {
    typed: String,
    choices: String,
}

/// Asks about words that could mean cards of different sizes.
pub fn check_unambiguous(words: &str) -> Result<(), AmbiguousModel> {
    models_for_user_input(words).map(drop).map_err(|choices| AmbiguousModel {
        typed: crate::text::excerpt(words),
        choices: choices.iter().map(|model| model.name).collect::<Vec<_>>().join(", "),
    })
}

fn described_by(name: &str) -> Vec<&'static AcceleratorModel> {
    let said = words(name);
    let fits = |known: &&Vocabulary| {
        said.contains(&known.family) && said.iter().all(|word| known.words.contains(word))
    };
    VOCABULARIES.iter().filter(fits).map(|known| known.model).collect()
}

/// The word that a name must have to mean a model: its first with a digit, as `a100`, or else its first.
fn family(name: &str) -> String {
    let all = words(name);
    all.iter().find(|word| word.contains(|c: char| c.is_ascii_digit())).unwrap_or(&all[0]).clone()
}

/// For models that are not in the table: `rtx 4090` is `NVIDIA-GeForce-RTX-4090`, and is no `RTX 4090 D`.
pub fn is_same_product(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| words(base_product_name(name)).concat());
    a == b && !a.is_empty()
}

/// A product label without its `-MIG-…` and `-SHARED` endings.
pub fn base_product_name(product: &str) -> &str {
    let product = product.trim();
    product.split_once("-MIG-").map_or(product.trim_end_matches("-SHARED"), |(name, _)| name)
}

/// What follows `-MIG-` in a product label: a profile, or `INVALID`.
pub fn mig_suffix(product: &str) -> Option<&str> {
    product.split_once("-MIG-").map(|(_, profile)| profile.trim_end_matches("-SHARED"))
}

/// The telling words of a name. `80GB`, `80 GiB` and `80g` are all `80`; `SXM4` is `sxm`.
fn words(name: &str) -> Vec<String> {
    let normal = |word: &str| {
        let word = word.to_ascii_lowercase();
        let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
        match unit {
            "g" | "gb" | "gi" | "gib" => word[..word.len() - unit.len()].to_owned(),
            _ if word.starts_with("sxm") => "sxm".to_owned(),
            _ => word,
        }
    };
    let all = name.split(|c: char| !c.is_ascii_alphanumeric()).map(normal);
    all.filter(|word| !word.is_empty() && !FILLER.contains(&word.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(models: Vec<&AcceleratorModel>) -> Vec<&str> {
        models.iter().map(|model| model.name).collect()
    }

    #[test]
    fn every_spelling_finds_its_own_model() {
        for model in models() {
            for spelling in &model.spellings {
                assert_eq!(names(matching_models(spelling)), [model.name]);
                assert_eq!(names(matching_models(&spelling.replace(' ', "-"))), [model.name]);
            }
            assert_eq!(models_for_user_input(model.name).map(names), Ok(vec![model.name]));
        }
    }

    #[test]
    fn labels_and_people_spell_freely() {
        for spelling in [
            "a100 80gb",
            "A100 80 GB",
            "a100_80g",
            "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb-SHARED",
            "nvidia-a100-80gb",
        ] {
            assert_eq!(
                models_for_user_input(spelling).map(names),
                Ok(vec!["A100-80GB"]),
                "{spelling}"
            );
        }
        assert_eq!(models_for_user_input("nvidia-tesla-a100").map(names), Ok(vec!["A100-40GB"]));
        assert_eq!(
            models_for_user_input("h100 80gb").map(names),
            Ok(vec!["H100-80GB-SXM", "H100-80GB-PCIe"])
        );
        assert_eq!(models_for_user_input("t4").map(names), Ok(vec!["T4"]));
    }

    #[test]
    fn a_family_with_several_memory_sizes_is_asked_about() {
        assert_eq!(
            models_for_user_input("a100").map_err(names),
            Err(vec!["A100-40GB", "A100-80GB"])
        );
        assert!(models_for_user_input("NVIDIA H100").is_err());
    }

    #[test]
    fn a_virtual_or_unknown_card_is_not_taken_for_a_known_one() {
        for name in ["GRID A100-10C", "NVIDIA Graphics Device", "80GB", "NVIDIA H20-3e", ""] {
            assert!(matching_models(name).is_empty(), "{name}");
        }
    }
}

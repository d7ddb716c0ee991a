//! Recognises an accelerator model from any spelling of its name.

use std::sync::LazyLock;

use super::model::{AcceleratorModel, models};
use crate::text::{alphanumeric_lowercase, excerpt};

/// Words that say nothing about which model is meant.
const FILLER_WORDS: [&str; 15] = [
    "nvidia", "tesla", "geforce", "gpu", "amd", "instinct", "oam", "vf", "hf", "mxgpu", "aws",
    "google", "huawei", "intel", "habana",
];

/// The normalized names and words by which one model is known.
struct Vocabulary {
    model: &'static AcceleratorModel,
    spellings: Vec<String>,
    /// The word that a name must have to mean this model, such as `a100`.
    family: String,
    words: Vec<String>,
}

static VOCABULARIES: LazyLock<Vec<Vocabulary>> =
    LazyLock::new(|| models().iter().map(Vocabulary::new).collect());

impl Vocabulary {
    fn new(model: &'static AcceleratorModel) -> Vocabulary {
        let mut spellings = Vec::new();
        let mut words = Vec::new();
        for spelling in &model.spellings {
            spellings.push(alphanumeric_lowercase(spelling));
            words.extend(significant_words(spelling));
        }
        words.push(model.nominal_gb.to_string());
        Vocabulary { model, spellings, family: family_word(model.name), words }
    }

    fn covers(&self, words: &[String]) -> bool {
        words.contains(&self.family) && words.iter().all(|word| self.words.contains(word))
    }
}

/// The models that a driver's, label's or cloud's name can mean. A known spelling means one.
pub fn matching_models(name: &str) -> Vec<&'static AcceleratorModel> {
    let name = base_product_name(name);
    let normalized = alphanumeric_lowercase(name);
    match VOCABULARIES.iter().find(|known| known.spellings.contains(&normalized)) {
        Some(known) => vec![known.model],
        None => models_described_by(name),
    }
}

/// The models that a person means by a name. Boards that differ only in their socket are all
/// meant. Where they differ in memory, the error lists those to choose from.
pub fn models_for_user_input(
    name: &str,
) -> Result<Vec<&'static AcceleratorModel>, Vec<&'static AcceleratorModel>> {
    // NVML calls one particular board "NVIDIA H100", but a person who writes that means the family.
    // GKE's `nvidia-tesla-a100` is nobody's own wording, so it keeps its exact meaning.
    let base_name = base_product_name(name);
    let is_family = significant_words(base_name).len() == 1 && !name.starts_with("nvidia-tesla-");
    let family = if is_family { models_described_by(base_name) } else { Vec::new() };
    let found = if family.is_empty() { matching_models(name) } else { family };
    let have_same_memory = found.iter().all(|model| model.nominal_gb == found[0].nominal_gb);
    if have_same_memory { Ok(found) } else { Err(found) }
}

/// A name that could mean GPUs with different amounts of memory.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("which GPU model is `{typed}`? Write one of {choices}.")]
pub struct AmbiguousModel {
    typed: String,
    choices: String,
}

/// Refuses a name that could mean GPUs of different sizes. An unknown name passes.
pub fn check_unambiguous(name: &str) -> Result<(), AmbiguousModel> {
    let Err(choices) = models_for_user_input(name) else {
        return Ok(());
    };
    let names: Vec<&str> = choices.iter().map(|model| model.name).collect();
    Err(AmbiguousModel { typed: excerpt(name), choices: names.join(", ") })
}

fn models_described_by(name: &str) -> Vec<&'static AcceleratorModel> {
    let words = significant_words(name);
    VOCABULARIES.iter().filter(|known| known.covers(&words)).map(|known| known.model).collect()
}

/// A name's first word with a digit, or else its first word.
fn family_word(name: &str) -> String {
    let words = significant_words(name);
    let with_digit = words.iter().find(|word| word.contains(|c: char| c.is_ascii_digit()));
    with_digit.unwrap_or(&words[0]).clone()
}

/// Compares models that are not in the table: `rtx 4090` is `NVIDIA-GeForce-RTX-4090`, but is not
/// `RTX 4090 D`.
pub fn is_same_product(a: &str, b: &str) -> bool {
    let a = significant_words(base_product_name(a)).concat();
    let b = significant_words(base_product_name(b)).concat();
    a == b && !a.is_empty()
}

/// A product label without its `-MIG-…` and `-SHARED` endings.
pub fn base_product_name(product: &str) -> &str {
    let product = product.trim();
    match product.split_once("-MIG-") {
        Some((name, _)) => name,
        None => product.trim_end_matches("-SHARED"),
    }
}

/// What follows `-MIG-` in a product label: a profile, or `INVALID`.
pub fn mig_suffix(product: &str) -> Option<&str> {
    product.split_once("-MIG-").map(|(_, profile)| profile.trim_end_matches("-SHARED"))
}

/// The normalized words of a name that tell models apart.
fn significant_words(name: &str) -> Vec<String> {
    name.split(|c: char| !c.is_ascii_alphanumeric())
        .map(normalize_word)
        .filter(|word| !word.is_empty() && !FILLER_WORDS.contains(&word.as_str()))
        .collect()
}

/// `80GB`, `80GiB` and `80g` all become `80`, and `SXM4` becomes `sxm`.
fn normalize_word(word: &str) -> String {
    let word = word.to_ascii_lowercase();
    let unit = word.trim_start_matches(|c: char| c.is_ascii_digit());
    match unit {
        "g" | "gb" | "gi" | "gib" => word[..word.len() - unit.len()].to_owned(),
        _ if word.starts_with("sxm") => "sxm".to_owned(),
        _ => word,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(models: Vec<&AcceleratorModel>) -> Vec<&str> {
        models.iter().map(|model| model.name).collect()
    }

    fn typed(name: &str) -> Result<Vec<&str>, Vec<&str>> {
        models_for_user_input(name).map(names).map_err(names)
    }

    #[test]
    fn every_spelling_finds_its_own_model() {
        for model in models() {
            for spelling in &model.spellings {
                assert_eq!(names(matching_models(spelling)), [model.name]);
                assert_eq!(names(matching_models(&spelling.replace(' ', "-"))), [model.name]);
            }
            assert_eq!(typed(model.name), Ok(vec![model.name]));
        }
    }

    #[test]
    fn labels_and_people_spell_freely() {
        let spellings = [
            "a100 80gb",
            "A100 80 GB",
            "a100_80g",
            "NVIDIA-A100-SXM4-80GB-MIG-1g.10gb-SHARED",
            "nvidia-a100-80gb",
        ];
        for spelling in spellings {
            assert_eq!(typed(spelling), Ok(vec!["A100-80GB"]), "{spelling}");
        }
        assert_eq!(typed("nvidia-tesla-a100"), Ok(vec!["A100-40GB"]));
        assert_eq!(typed("h100 80gb"), Ok(vec!["H100-80GB-SXM", "H100-80GB-PCIe"]));
        assert_eq!(typed("t4"), Ok(vec!["T4"]));
    }

    #[test]
    fn a_family_with_several_memory_sizes_is_asked_about() {
        assert_eq!(typed("a100"), Err(vec!["A100-40GB", "A100-80GB"]));
        assert!(typed("NVIDIA H100").is_err());
    }

    #[test]
    fn a_virtual_or_unknown_gpu_is_not_taken_for_a_known_one() {
        for name in ["GRID A100-10C", "NVIDIA Graphics Device", "80GB", "NVIDIA H20-3e", ""] {
            assert!(matching_models(name).is_empty(), "{name}");
        }
    }
}

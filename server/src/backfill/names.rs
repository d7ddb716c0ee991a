//! Restores the names that kube-state-metrics flattens: `nvidia.com/gpu.count` is `nvidia_com_gpu_count` there.

use std::collections::HashMap;

use slicebook_engine::books::meaningful_keys;
use slicebook_engine::cluster::{Labels, NVIDIA_PREFIX, Resources, is_kept_annotation, is_kept_resource};
use slicebook_engine::text::Text;

use super::series::Series;

const USUAL_KEYS: [&str; 6] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/managed-by",
    "kubernetes.io/hostname",
];

/// By their flat forms.
pub struct Names(HashMap<String, Text>);

fn flat(key: &str) -> String {
    let mut flat = String::new();
    let mut follows_lower = false;
    for character in key.chars() {
        if character.is_ascii_uppercase() && follows_lower {
            flat.push('_');
        }
        follows_lower = character.is_ascii_lowercase() || character.is_ascii_digit();
        flat.push(if character.is_ascii_alphanumeric() { character.to_ascii_lowercase() } else { '_' });
    }
    flat
}

/// NVIDIA's names are made up as layouts are, so they are told by rule.
fn of_nvidia(flat: &str) -> Option<Text> {
    let mut name = flat.strip_prefix("nvidia_com_")?.replace('_', ".");
    if name.strip_prefix("mig.").is_some_and(|profile| profile.starts_with(|first: char| first.is_ascii_digit())) {
        name.replace_range(3..4, "-");
    }
    Some(
        format!(
            "{NVIDIA_PREFIX}{}",
            name.replace(".strategy", "-strategy")
                .replace("mig-strategy", "mig.strategy")
                .replace(".percentage", "-percentage")
        )
        .into(),
    )
}

impl Names {
    /// Of keys that flatten alike, the later wins.
    pub fn new<'a>(known: impl IntoIterator<Item = &'a str>) -> Names {
        // A key that an earlier backfill left flat must not hide its real spelling.
        let keys = USUAL_KEYS.into_iter().chain(known).filter(|&key| key != flat(key));
        Names(meaningful_keys().map(|key| key as &str).chain(keys).map(|key| (flat(key), key.into())).collect())
    }

    /// A key that is not known stays flat.
    pub fn key(&self, flat: &str) -> Text {
        self.0.get(flat).cloned().or_else(|| of_nvidia(flat)).unwrap_or_else(|| flat.into())
    }

    fn prefixed(&self, series: &Series, prefix: &str) -> impl Iterator<Item = (Text, Text)> {
        series
            .labels
            .iter()
            .filter_map(move |(name, value)| Some((self.key(name.strip_prefix(prefix)?), value.clone())))
    }

    pub fn labels<'a>(&self, all: impl IntoIterator<Item = &'a Series>) -> Labels {
        all.into_iter().flat_map(|series| self.prefixed(series, "label_")).collect()
    }

    pub fn annotations<'a>(&self, all: impl IntoIterator<Item = &'a Series>) -> Labels {
        all.into_iter()
            .flat_map(|series| self.prefixed(series, "annotation_"))
            .filter(|(key, _)| is_kept_annotation(key))
            .collect()
    }

    pub fn resources<'a>(&self, all: impl IntoIterator<Item = (&'a Series, f64)>) -> Resources {
        let amounts = all
            .into_iter()
            .map(|(series, value)| (self.key(series.label("resource")), (value * 1000.0).round() as u64));
        amounts.filter(|(name, _)| is_kept_resource(name)).collect()
    }
}

//! Restores the names of labels and resources that kube-state-metrics flattens.
//!
//! It exports `nvidia.com/gpu.count` as `nvidia_com_gpu_count`, which cannot be reversed without
//! knowing the name.

use std::cmp::Reverse;
use std::collections::HashMap;

use slicebook_accounting::cost_model::meaningful_keys;
use slicebook_model::accelerator;
use slicebook_model::accelerator::nvidia;
use slicebook_model::cluster::{Labels, Resources, is_kept_resource};
use slicebook_model::text::Text;

use super::series::PrometheusSeries;

/// Where the domain of an unknown resource is taken to end.
const TOP_LEVEL_DOMAINS: [&str; 8] = ["com", "io", "ai", "sh", "org", "net", "cn", "dev"];
const COMMON_KEYS: [&str; 6] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/managed-by",
    "kubernetes.io/hostname",
];

/// Reads labels, annotations and resources from series, under their Kubernetes names.
pub struct NameRestorer {
    keys: KnownNames,
    resources: KnownNames,
}

struct KnownNames {
    /// By flat form.
    exact: HashMap<String, Text>,
    patterns: Vec<NamePattern>,
}

/// A name with one `*` in it.
struct NamePattern {
    pattern: Text,
    flat_prefix: String,
    flat_suffix: String,
}

impl NamePattern {
    fn restore(&self, flat: &str) -> Option<Text> {
        let middle = flat.strip_prefix(&self.flat_prefix)?.strip_suffix(&self.flat_suffix)?;
        Some(self.pattern.replace('*', middle).into())
    }
}

/// A resource keeps its capitals.
fn flatten_resource(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

/// A label's key also goes from camel case to snake case.
fn flatten_key(key: &str) -> String {
    let mut flat = String::new();
    let mut follows_lowercase = false;
    for character in key.chars() {
        if character.is_ascii_uppercase() && follows_lowercase {
            flat.push('_');
        }
        follows_lowercase = character.is_ascii_lowercase() || character.is_ascii_digit();
        if character.is_ascii_alphanumeric() {
            flat.push(character.to_ascii_lowercase());
        } else {
            flat.push('_');
        }
    }
    flat
}

/// NVIDIA makes up names for each MIG profile, so they are restored by rule and not from a list.
fn restore_nvidia_name(flat: &str) -> Option<Text> {
    let name = flat.strip_prefix("nvidia_com_")?;
    // GPUs for virtual machines go by their products' names, which have underscores of their own.
    if name.starts_with(char::is_uppercase) {
        return Some(format!("{}{name}", nvidia::PREFIX).into());
    }
    let mut name = name.replace('_', ".");
    if let Some(profile) = name.strip_prefix("mig.")
        && profile.starts_with(|first: char| first.is_ascii_digit())
    {
        name = format!("mig-{profile}");
    }
    let name = name.replace(".strategy", "-strategy").replace("mig-strategy", "mig.strategy");
    Some(format!("{}{name}", nvidia::PREFIX).into())
}

/// Gives `example.com/big-npu` for `example_com_big_npu`. A price row matches it whatever its true
/// punctuation.
fn guess_resource(flat: &str) -> Text {
    let words: Vec<&str> = flat.split('_').collect();
    let domain_end =
        (1..words.len() - 1).find(|&index| TOP_LEVEL_DOMAINS.contains(&words[index])).unwrap_or(0);
    let (domain, name) = words.split_at(domain_end + 1);
    if name.is_empty() {
        return flat.into();
    }
    format!("{}/{}", domain.join("."), name.join("-")).into()
}

impl KnownNames {
    /// Of names with the same flat form, the later wins.
    fn new<'a>(names: impl Iterator<Item = &'a str>, flatten: fn(&str) -> String) -> KnownNames {
        let mut exact = HashMap::new();
        let mut patterns = Vec::new();
        for name in names {
            let Some((prefix, suffix)) = name.split_once('*') else {
                exact.insert(flatten(name), name.into());
                continue;
            };
            // This would match before the rule for NVIDIA's names, and leave the rest flat.
            let is_nvidia_catch_all = suffix.is_empty() && prefix.starts_with(nvidia::PREFIX);
            if prefix.contains('/') && !suffix.contains('*') && !is_nvidia_catch_all {
                patterns.push(NamePattern {
                    pattern: name.into(),
                    flat_prefix: flatten(prefix),
                    flat_suffix: flatten(suffix),
                });
            }
        }
        // The longer a pattern, the more punctuation it restores.
        patterns.sort_by_key(|known| Reverse(known.pattern.len()));
        KnownNames { exact, patterns }
    }

    fn restore(&self, flat: &str) -> Option<Text> {
        self.exact
            .get(flat)
            .cloned()
            .or_else(|| self.patterns.iter().find_map(|pattern| pattern.restore(flat)))
            .or_else(|| restore_nvidia_name(flat))
    }
}

impl NameRestorer {
    /// Takes the label keys and the resources that the user or another source has spelled out.
    pub fn new<'a>(
        keys: impl Iterator<Item = &'a str>,
        resources: impl Iterator<Item = &'a str>,
    ) -> NameRestorer {
        // A key that an earlier backfill left flat must not hide its real spelling.
        let keys = COMMON_KEYS.into_iter().chain(keys).filter(|&key| key != flatten_key(key));
        let keys = meaningful_keys().map(|key| key as &str).chain(keys);
        let resources = resources.chain(accelerator::resource_patterns().map(|name| name as &str));
        NameRestorer {
            keys: KnownNames::new(keys, flatten_key),
            resources: KnownNames::new(resources, flatten_resource),
        }
    }

    /// An unknown key stays flat.
    pub fn key(&self, flat: &str) -> Text {
        self.keys.restore(flat).unwrap_or_else(|| flat.into())
    }

    fn resource(&self, flat: &str) -> Text {
        self.resources.restore(flat).unwrap_or_else(|| guess_resource(flat))
    }

    /// The series' labels that begin with `prefix`, without it and restored.
    fn labels_with_prefix(
        &self,
        series: &PrometheusSeries,
        prefix: &str,
    ) -> impl Iterator<Item = (Text, Text)> {
        series.labels.iter().filter_map(move |(name, value)| {
            let flat = name.strip_prefix(prefix)?;
            Some((self.key(flat), value.clone()))
        })
    }

    pub fn labels<'a>(&self, series: impl IntoIterator<Item = &'a PrometheusSeries>) -> Labels {
        series.into_iter().flat_map(|series| self.labels_with_prefix(series, "label_")).collect()
    }

    /// Only those that say something about accelerators.
    pub fn annotations<'a>(
        &self,
        series: impl IntoIterator<Item = &'a PrometheusSeries>,
    ) -> Labels {
        series
            .into_iter()
            .flat_map(|series| self.labels_with_prefix(series, "annotation_"))
            .filter(|(key, _)| accelerator::annotation(key).is_some())
            .collect()
    }

    /// Takes series with a `resource` label, each with its value.
    pub fn resources<'a>(
        &self,
        values: impl IntoIterator<Item = (&'a PrometheusSeries, f64)>,
    ) -> Resources {
        values
            .into_iter()
            .map(|(series, value)| (self.resource(series.label("resource")), thousandths(value)))
            .filter(|(name, _)| is_kept_resource(name))
            .collect()
    }
}

/// A resource's quantity, in the unit of [`Resources`].
pub fn thousandths(quantity: f64) -> u64 {
    (quantity * 1000.0).round() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flat_names_are_restored() {
        let names = NameRestorer::new([].into_iter(), ["corp.example/odd_Name"].into_iter());
        for resource in [
            "cpu",
            "nvidia.com/gpu.shared",
            "nvidia.com/mig-1g.10gb",
            "nvidia.com/gpumem-percentage",
            "nvidia.com/GA100_A100_SXM4_40GB",
            "amd.com/cpx_nps4",
            "aws.amazon.com/neuroncore",
            "huawei.com/Ascend910B3-memory",
            "volcano.sh/gpu-mem.128Mi",
            "vpc.amazonaws.com/efa",
            "rdma/hca_shared",
            "koordinator.sh/batch-cpu",
            "example.com/big-npu",
            "corp.example/odd_Name",
        ] {
            assert_eq!(names.resource(&flatten_resource(resource)), resource);
        }
        for key in [
            "nvidia.com/mig-1g.10gb.count",
            "nvidia.com/gpu.sharing-strategy",
            "nvidia.com/container.main.gpu-memory.request",
            "beta.amd.com/gpu.device-id.74a1",
            "amd.com/gpu.product-name",
            "hami.io/node-register-Ascend910B3",
            "node-role.kubernetes.io/spot-worker",
        ] {
            let restored = names.key(&flatten_key(key));
            assert!(restored.replace('_', "").eq_ignore_ascii_case(key), "{key}");
        }
    }
}

//! Restores the names that kube-state-metrics flattens: `nvidia.com/gpu.count` is `nvidia_com_gpu_count` there.

use std::cmp::Reverse;
use std::collections::HashMap;

use slicebook_accounting::cost_model::meaningful_keys;
use slicebook_model::accelerator::{self, nvidia};
use slicebook_model::cluster::{Labels, Resources, is_kept_resource};
use slicebook_model::text::Text;

use super::series::PrometheusSeries;

/// Where the domain of a resource that nothing else knows is taken to end.
const TOP_LEVEL_DOMAINS: [&str; 8] = ["com", "io", "ai", "sh", "org", "net", "cn", "dev"];
const USUAL_KEYS: [&str; 6] = [
    "app.kubernetes.io/name",
    "app.kubernetes.io/instance",
    "app.kubernetes.io/component",
    "app.kubernetes.io/part-of",
    "app.kubernetes.io/managed-by",
    "kubernetes.io/hostname",
];

pub struct NameRestorer {
    keys: Spellings,
    resources: Spellings,
}

/// True names, by their flat forms.
struct Spellings {
    exact: HashMap<String, Text>,
    /// Each with one `*`, after how its flat form begins and ends.
    patterns: Vec<(String, String, Text)>,
}

/// A resource keeps its capitals.
fn flat_resource(name: &str) -> String {
    name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
}

fn flat(key: &str) -> String {
    let mut flat = String::new();
    let mut follows_lower = false;
    for character in key.chars() {
        if character.is_ascii_uppercase() && follows_lower {
            flat.push('_');
        }
        follows_lower = character.is_ascii_lowercase() || character.is_ascii_digit();
        flat.push(if character.is_ascii_alphanumeric() {
            character.to_ascii_lowercase()
        } else {
            '_'
        });
    }
    flat
}

/// NVIDIA's names are made up as layouts are, so they are told by rule.
fn of_nvidia(flat: &str) -> Option<Text> {
    let name = flat.strip_prefix("nvidia_com_")?;
    // Cards for virtual machines go by their products' names, which have underscores of their own.
    if name.starts_with(char::is_uppercase) {
        return Some(format!("{}{name}", nvidia::PREFIX).into());
    }
    let mut name = name.replace('_', ".");
    if name
        .strip_prefix("mig.")
        .is_some_and(|profile| profile.starts_with(|first: char| first.is_ascii_digit()))
    {
        name.replace_range(3..4, "-");
    }
    let name = name.replace(".strategy", "-strategy").replace("mig-strategy", "mig.strategy");
    Some(format!("{}{name}", nvidia::PREFIX).into())
}

/// `example.com/big-npu` for `example_com_big_npu`. A price row finds it whatever its true punctuation.
fn guessed_resource(flat: &str) -> Text {
    let words: Vec<&str> = flat.split('_').collect();
    let inner = 1..words.len() - 1;
    let end =
        inner.into_iter().find(|&place| TOP_LEVEL_DOMAINS.contains(&words[place])).unwrap_or(0);
    match words.split_at(end + 1) {
        (_, []) => flat.into(),
        (domain, name) => format!("{}/{}", domain.join("."), name.join("-")).into(),
    }
}

impl Spellings {
    /// Of names that flatten alike, the later wins.
    fn new<'a>(names: impl Iterator<Item = &'a str>, flatten: fn(&str) -> String) -> Spellings {
        let mut spellings = Spellings { exact: HashMap::new(), patterns: Vec::new() };
        for name in names {
            match name.split('*').collect::<Vec<_>>()[..] {
                [_] => _ = spellings.exact.insert(flatten(name), name.into()),
                // A pattern that any of NVIDIA's names fits would leave its punctuation flat.
                [start, ""] if start.starts_with(nvidia::PREFIX) => {}
                [start, end] if start.contains('/') => {
                    spellings.patterns.push((flatten(start), flatten(end), name.into()))
                }
                _ => {}
            }
        }
        // The more of a name a pattern spells out, the more of its punctuation it restores.
        spellings.patterns.sort_by_key(|(.., pattern)| Reverse(pattern.len()));
        spellings
    }

    fn restore(&self, flat: &str) -> Option<Text> {
        let by_pattern = |(start, end, pattern): &(String, String, Text)| {
            Some(pattern.replace('*', flat.strip_prefix(start)?.strip_suffix(end)?).into())
        };
        self.exact
            .get(flat)
            .cloned()
            .or_else(|| self.patterns.iter().find_map(by_pattern))
            .or_else(|| of_nvidia(flat))
    }
}

impl NameRestorer {
    /// With the label keys and the resources that the user or another source has spelt.
    pub fn new<'a>(
        keys: impl Iterator<Item = &'a str>,
        resources: impl Iterator<Item = &'a str>,
    ) -> NameRestorer {
        // A key that an earlier backfill left flat must not hide its real spelling.
        let keys = USUAL_KEYS.into_iter().chain(keys).filter(|&key| key != flat(key));
        let keys = meaningful_keys().map(|key| key as &str).chain(keys);
        let resources = resources.chain(accelerator::resource_patterns().map(|name| name as &str));
        NameRestorer {
            keys: Spellings::new(keys, flat),
            resources: Spellings::new(resources, flat_resource),
        }
    }

    /// A key that is not known stays flat.
    pub fn key(&self, flat: &str) -> Text {
        self.keys.restore(flat).unwrap_or_else(|| flat.into())
    }

    fn resource(&self, flat: &str) -> Text {
        self.resources.restore(flat).unwrap_or_else(|| guessed_resource(flat))
    }

    fn prefixed(
        &self,
        series: &PrometheusSeries,
        prefix: &str,
    ) -> impl Iterator<Item = (Text, Text)> {
        series.labels.iter().filter_map(move |(name, value)| {
            Some((self.key(name.strip_prefix(prefix)?), value.clone()))
        })
    }

    pub fn labels<'a>(&self, all: impl IntoIterator<Item = &'a PrometheusSeries>) -> Labels {
        all.into_iter().flat_map(|series| self.prefixed(series, "label_")).collect()
    }

    pub fn annotations<'a>(&self, all: impl IntoIterator<Item = &'a PrometheusSeries>) -> Labels {
        all.into_iter()
            .flat_map(|series| self.prefixed(series, "annotation_"))
            .filter(|(key, _)| accelerator::annotation(key).is_some())
            .collect()
    }

    pub fn resources<'a>(
        &self,
        all: impl IntoIterator<Item = (&'a PrometheusSeries, f64)>,
    ) -> Resources {
        let amounts = all.into_iter().map(|(series, value)| {
            (self.resource(series.label("resource")), (value * 1000.0).round() as u64)
        });
        amounts.filter(|(name, _)| is_kept_resource(name)).collect()
    }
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
            assert_eq!(names.resource(&flat_resource(resource)), resource);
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
            assert!(names.key(&flat(key)).replace('_', "").eq_ignore_ascii_case(key), "{key}");
        }
    }
}

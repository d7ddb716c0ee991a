//! The GPU memory and compute that a workload was measured to need, or why that is not known.

use slicebook_accounting::report::{ReportError, ResolvedQuery};
use slicebook_model::cluster::Symbol;
use slicebook_model::gpu::{AcceleratorModel, MigProfile};
use slicebook_model::text::{Text, thousands};
use slicebook_model::time::{HOUR, Seconds};
use slicebook_model::usage::serving::InferenceRuntime;

use super::inference::{self, ServedBy, ServingWorkload};
use super::options::EfficiencyOptions;
use super::scan::EfficiencyScan;
use super::usage_evidence::{DeviceKind, UsageEvidence, compute_fraction};

/// Anything shorter could miss the busy half of a day.
const MEASURED_MIN: Seconds = 12 * HOUR;
const COVERAGE_MIN: f64 = 0.8;
/// The CUDA context, graphs and activations, on top of a model's weights.
const RUNTIME_MIB: f64 = 3072.0;

/// The size of device that one replica of a workload needs.
pub struct MeasuredNeed {
    pub gpu_mib: u32,
    /// A fraction of a physical GPU.
    pub compute: f64,
    /// The measurements behind it, in sentences for the user.
    pub evidence: String,
}

/// A workload's cluster, namespace and name, and then a GPU model and a MIG profile.
pub type MeasuredNeedKey<'a> = (&'a Text, Symbol, Symbol, &'static str, Option<&'static str>);
/// Each need, or the reason why it is not known.
pub type MeasuredNeeds<'a> = foldhash::HashMap<MeasuredNeedKey<'a>, Result<MeasuredNeed, String>>;

/// What each workload needs on each kind of device that it has had to itself.
pub fn measured_needs<'a>(
    resolved: &'a ResolvedQuery,
    options: EfficiencyOptions,
) -> Result<MeasuredNeeds<'a>, ReportError> {
    let scan = EfficiencyScan::new(resolved, options.gauge.unwrap_or_default())?;
    let totals = scan.run();
    let inference = inference::analyze(resolved, &scan, &totals, false)?;
    let headroom = options.headroom();

    let mut needs = MeasuredNeeds::default();
    for (key, workload) in &totals.workloads {
        for (&kind, evidence) in &workload.evidence {
            let need = MeasuredNeed::new(evidence, kind, inference.served_by(key), headroom);
            // A profile that the model's table lacks must not be taken for the whole GPU.
            let profile = kind.profile.map(|_| kind.mig_profile().map_or("", |known| known.name));
            needs.insert((key.cluster, key.namespace, key.name, kind.model.name, profile), need);
        }
    }
    Ok(needs)
}

/// A MIG profile that would meet a need with less than the workload has.
pub struct SmallerProfile {
    pub name: &'static str,
    pub saved_fraction: f64,
}

impl MeasuredNeed {
    /// The error says why the workload is left as it is.
    pub(super) fn new(
        evidence: &UsageEvidence,
        kind: DeviceKind,
        served_by: Option<ServedBy>,
        headroom_percent: u16,
    ) -> Result<MeasuredNeed, String> {
        if let Some(served_by) = served_by {
            if served_by.spans_pods {
                return Err("It is part of an inference server that spans several pods.".into());
            }
            if served_by.serving.verdict.has_a_queue() {
                return Err("Its requests queue up, so it is not made smaller.".into());
            }
        }
        if evidence.measured_seconds == 0.0 {
            return Err("Its memory use and GPU utilization are not both known.".into());
        }
        let samples = describe_samples(evidence);
        if evidence.wall_clock_seconds() < MEASURED_MIN || evidence.coverage() < COVERAGE_MIN {
            return Err(format!(
                "Too little data: {samples}. It takes 12 hours of wall-clock time, and 80%."
            ));
        }
        let Some(size) = kind.size() else {
            return Err("The size of its device is not known.".into());
        };
        let Some(utilization) = evidence.p95_utilization() else {
            return Err(format!("It did no work in {samples}, so its need is not known."));
        };

        let serving = served_by.map(|served_by| served_by.serving);
        let memory = MemoryUse::new(evidence.peak_memory_mib.into(), serving);
        let with_headroom = memory.mib * f64::from(100 + headroom_percent) / 100.0;
        Ok(MeasuredNeed {
            gpu_mib: (with_headroom.ceil() as u32).min(size.memory_mib),
            compute: utilization * size.compute,
            evidence: format!(
                "{} GPU utilization was at most {:.0}% in 95% of its active time. From {samples}.",
                memory.explanation,
                utilization * 100.0
            ),
        })
    }

    fn fits(&self, model: &AcceleratorModel, profile: &MigProfile) -> bool {
        let is_variant = profile.name.contains(['+', '-']);
        !is_variant
            && profile.usable_mib.is_some_and(|mib| mib >= self.gpu_mib)
            && compute_fraction(model, profile) + 1e-9 >= self.compute
    }

    /// The smallest MIG profile that meets the need, if it is smaller than the `current` device.
    pub(super) fn smaller_profile(&self, current: DeviceKind) -> Option<SmallerProfile> {
        let model = current.model;
        let (best, best_fraction) = model
            .profiles
            .iter()
            .filter(|profile| self.fits(model, profile))
            .map(|profile| (profile, model.profile_fraction(Some(profile))))
            .min_by(|(_, a), (_, b)| a.total_cmp(b))?;
        let current_fraction = model.profile_fraction(current.mig_profile());
        (best_fraction < current_fraction).then(|| SmallerProfile {
            name: best.name,
            saved_fraction: 1.0 - best_fraction / current_fraction,
        })
    }
}

fn describe_samples(evidence: &UsageEvidence) -> String {
    let hours = (evidence.measured_seconds / HOUR as f64).round();
    let percent = (evidence.coverage() * 100.0 + 1e-3).floor();
    format!("{} hours of samples, {percent:.0}% of its time", thousands(hours as u128))
}

/// The GPU memory that a workload really filled.
struct MemoryUse {
    mib: f64,
    explanation: String,
}

impl MemoryUse {
    /// LLM servers reserve memory up front, so their peak overstates what they fill.
    fn new(peak_mib: f64, serving: Option<&ServingWorkload>) -> MemoryUse {
        let peak = format!("Memory peaked at {}", format_gib(peak_mib));
        let llm_server = serving.filter(|serving| serving.runtime != InferenceRuntime::Triton);
        let Some(serving) = llm_server else {
            return MemoryUse { mib: peak_mib, explanation: format!("{peak}.") };
        };

        let reserved = format!("{peak}, which {} reserves up front.", serving.runtime.title());
        let Some(cache_peak) = trusted_cache_peak(serving) else {
            let explanation = format!("{reserved} No use of its KV cache was seen.");
            return MemoryUse { mib: peak_mib, explanation };
        };

        let cache = format!("{reserved} Its KV cache peaked at {:.0}%", cache_peak * 100.0);
        let fixed_mib = weights_mib(&serving.models[0]).map(|weights| weights + RUNTIME_MIB);
        let Some(fixed_mib) = fixed_mib.filter(|&mib| mib < peak_mib) else {
            let explanation = format!(
                "{cache}, but the size of its weights is not known: \
                 reserve less, and measure again."
            );
            return MemoryUse { mib: peak_mib, explanation };
        };

        let mib = fixed_mib + cache_peak * (peak_mib - fixed_mib);
        let explanation = format!(
            "{cache}, so it filled about {}, with weights estimated from the model's name.",
            format_gib(mib)
        );
        MemoryUse { mib, explanation }
    }
}

fn trusted_cache_peak(serving: &ServingWorkload) -> Option<f64> {
    let peak = serving.kv_cache_peak?;
    // A cache that was never used says nothing about what requests would fill.
    let is_trusted = peak > 0.0 && serving.models.len() == 1 && serving.coverage >= COVERAGE_MIN;
    is_trusted.then_some(peak)
}

fn format_gib(mib: f64) -> String {
    format!("{:.1} GiB", mib / 1024.0)
}

/// The 8 of `8b`.
fn number_before(word: &str, suffix: char) -> Option<f64> {
    word.strip_suffix(suffix)?.parse().ok()
}

/// A model's weights at 16 bits, where its name gives its size plainly, as `Llama-3.1-8B` does.
fn weights_mib(model_name: &str) -> Option<f64> {
    let name = model_name.to_lowercase();
    let words: Vec<&str> = name.split(['-', '_', '/', ':', ' ']).collect();
    // A mixture of experts is named after the part that is active.
    let is_mixture =
        words.iter().any(|word| number_before(word, 'e').is_some() || word.contains("moe"));
    if is_mixture || name.contains("fp32") {
        return None;
    }

    let mut sizes: Vec<f64> = words.iter().filter_map(|word| number_before(word, 'b')).collect();
    // Names that cannot contain a dot write 10.7B as 10-7b.
    for pair in words.windows(2) {
        if pair[1].len() == 2 {
            sizes.extend(number_before(&pair.join("."), 'b'));
        }
    }
    let billions = sizes.into_iter().filter(|size| size.is_finite()).reduce(f64::max)?;
    Some(billions * 2e9 / f64::from(1 << 20))
}

#[cfg(test)]
mod tests {
    use super::weights_mib;

    fn weights_gib(name: &str) -> Option<f64> {
        weights_mib(name).map(|mib| (mib / 1024.0).round())
    }

    #[test]
    fn weights_are_guessed_only_from_plain_names() {
        let plain = [
            "meta-llama/Llama-3.1-8B-Instruct",
            "Qwen/Qwen3-30B-A3B",
            "Qwen2.5-32B",
            "qwen2.5:0.5b",
            "solar-10-7b",
            "llama-2-7b",
        ];
        assert_eq!(plain.map(weights_gib), [15.0, 56.0, 60.0, 1.0, 20.0, 13.0].map(Some));
        let unclear = [
            "Mixtral-8x7B",
            "Llama-4-Scout-17B-16E",
            "Qwen1.5-MoE-2.7B",
            "chat",
            "tiny-1b-fp32",
            "infb",
        ];
        assert_eq!(unclear.map(weights_gib), [None; 6]);
    }
}

//! What each workload could save, and how. Memory use alone never makes or rules out a saving.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_model::text::named_enum;
use slicebook_model::time::HOUR;
use slicebook_model::usage::GpuMetric;

use super::assumptions::Assumptions;
use super::inference::{BATCHING_HELPS_FROM, ServedBy, ServingWorkload};
use super::options::EfficiencyOptions;
use super::rightsizing::MeasuredNeed;
use super::sums::{ActivitySums, EfficiencyRow, TimeAndCost, TimeUse, round_figure};
use super::totals::WorkloadTotals;

/// Advice must save at least this fraction of a workload's measured GPU time.
const SAVED_FRACTION_MIN: f64 = 0.02;

named_enum! {
    /// A way to save GPU time, in the order in which to try them.
    Remedy {
        Release = "release",
        Batch = "batch",
        Slice = "slice",
        Consolidate = "consolidate",
        Profile = "profile",
    }
}

/// One recommendation for a workload, with what it would save.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    pub remedy: Remedy,
    pub title: String,
    pub evidence: String,
    /// Zero where it cannot be estimated.
    pub gpu_hours: f64,
    pub cost: f64,
}

/// A workload that could save GPU time, with the advice for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    /// Its `group` is the workload's cluster, namespace and name.
    pub workload: EfficiencyRow,
    /// What scaling to zero saves, plus the best of the other advice, since those are alternatives.
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub advice: Vec<Advice>,
}

impl Advice {
    fn new(remedy: Remedy, title: &str, evidence: String, saved: TimeAndCost) -> Advice {
        Advice {
            remedy,
            title: title.into(),
            evidence,
            gpu_hours: round_figure(saved.gpu_seconds / HOUR as f64),
            cost: round_figure(saved.cost),
        }
    }
}

impl Saving {
    pub(super) fn new(workload: EfficiencyRow, advice: Vec<Advice>) -> Saving {
        let is_priced = workload.cost.is_some();
        Saving {
            gpu_hours: combined(&advice, |advice| advice.gpu_hours),
            cost: is_priced.then(|| combined(&advice, |advice| advice.cost)),
            workload,
            advice,
        }
    }
}

fn combined(all_advice: &[Advice], amount: fn(&Advice) -> f64) -> f64 {
    let mut released = 0.0;
    let mut best_alternative: f64 = 0.0;
    for advice in all_advice {
        if advice.remedy == Remedy::Release {
            released += amount(advice);
        } else {
            best_alternative = best_alternative.max(amount(advice));
        }
    }
    round_figure(released + best_alternative)
}

fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

/// The advice that is worth giving, in the order of [`Remedy`].
pub fn advise(
    workload: &WorkloadTotals,
    served_by: Option<ServedBy>,
    options: EfficiencyOptions,
) -> Vec<Advice> {
    let sums = &workload.sums;
    let serving = served_by.map(|served_by| served_by.serving);
    let idle = sums.time_in(TimeUse::IDLE);
    let active = sums.time_in(TimeUse::ACTIVE);
    let measured_seconds = idle.gpu_seconds + active.gpu_seconds;
    if measured_seconds <= 0.0 {
        return Vec::new();
    }

    let mut all_advice = vec![scale_to_zero(idle, measured_seconds)];
    // A server that cannot keep up has no capacity to give back.
    let has_queue = serving.is_some_and(|serving| serving.verdict.has_a_queue());
    if !has_queue {
        if let Some(serving) = serving {
            all_advice.extend(batch(serving, active, options.batching_gain()));
        }
        all_advice.extend(use_smaller_profile(workload, served_by, options.headroom()));
        all_advice.push(consolidate(workload, active));
    }
    // Batching is worth advising even where it frees no GPU, since it adds capacity.
    all_advice.retain(|advice| {
        advice.remedy == Remedy::Batch
            || advice.gpu_hours * HOUR as f64 >= measured_seconds * SAVED_FRACTION_MIN
    });
    if serving.is_none() {
        all_advice.extend(profile_kernels(sums, measured_seconds));
    }
    all_advice
}

fn scale_to_zero(idle: TimeAndCost, measured_seconds: f64) -> Advice {
    let evidence =
        format!("No kernel ran in {} of its time.", percent(idle.gpu_seconds / measured_seconds));
    Advice::new(Remedy::Release, "Scale to zero when idle", evidence, idle)
}

fn batch(serving: &ServingWorkload, active: TimeAndCost, gain: f64) -> Option<Advice> {
    let small_batches = serving.small_batches.filter(|&share| share >= BATCHING_HELPS_FROM)?;
    // One replica must remain.
    let kept_fraction = (1.0 / gain).max(1.0 / serving.replicas);
    let saved_fraction = small_batches * serving.coverage * (1.0 - kept_fraction);
    let outcome = if saved_fraction > 0.0 {
        "fewer replicas would do"
    } else {
        "its one replica could take on more"
    };
    let evidence = format!(
        "Batches were of three or fewer in {} of its active time. \
         At {gain}× the throughput, {outcome}.",
        percent(small_batches)
    );
    let saved = active.scaled(saved_fraction);
    Some(Advice::new(Remedy::Batch, "Use continuous batching", evidence, saved))
}

/// Adds up the savings on every kind of device, and names the profile that saves most.
fn use_smaller_profile(
    workload: &WorkloadTotals,
    served_by: Option<ServedBy>,
    headroom_percent: u16,
) -> Option<Advice> {
    struct Candidate {
        gpu_seconds: f64,
        profile: &'static str,
        evidence: String,
    }

    let mut total_saved = TimeAndCost::default();
    let mut candidates = Vec::new();
    for (&kind, evidence) in &workload.evidence {
        let Ok(need) = MeasuredNeed::new(evidence, kind, served_by, headroom_percent) else {
            continue;
        };
        let Some(smaller) = need.smaller_profile(kind) else { continue };
        let saved = evidence.active.scaled(smaller.saved_fraction);
        total_saved += saved;
        candidates.push(Candidate {
            gpu_seconds: saved.gpu_seconds,
            profile: smaller.name,
            evidence: need.evidence,
        });
    }
    let best = candidates.into_iter().max_by(|a, b| a.gpu_seconds.total_cmp(&b.gpu_seconds))?;
    let title = format!("Benchmark it on a {}", best.profile);
    Some(Advice::new(Remedy::Slice, &title, best.evidence, total_saved))
}

fn consolidate(workload: &WorkloadTotals, active: TimeAndCost) -> Advice {
    let busy_fraction = workload.sums.time_in(TimeUse::BUSY).gpu_seconds / active.gpu_seconds;
    let target = f64::from(Assumptions::default().target_utilisation) / 100.0;
    let evidence = format!(
        "It was busy {} of its active time, and {} is within reach.",
        percent(busy_fraction),
        percent(target)
    );
    // It can run fewer replicas, or share its devices as far as memory allows.
    let memory_fraction = workload.sums.mean(GpuMetric::MemoryUsed).value().unwrap_or(1.0);
    let least_fraction = memory_fraction.min(1.0 / workload.mean_replicas());
    let kept_fraction = least_fraction.max(busy_fraction / target);
    let saved = active.scaled((1.0 - kept_fraction).max(0.0));
    Advice::new(Remedy::Consolidate, "Consolidate onto fewer GPUs", evidence, saved)
}

fn profile_kernels(sums: &ActivitySums, measured_seconds: f64) -> Option<Advice> {
    let light_seconds = sums.time_in(&[TimeUse::LightKernels]).gpu_seconds;
    if light_seconds < measured_seconds / 2.0 {
        return None;
    }
    let evidence = format!(
        "{} of its busy time used neither tensor cores nor bandwidth. \
         Check its precision and batch size.",
        percent(light_seconds / sums.time_in(TimeUse::CLASSIFIED).gpu_seconds)
    );
    Some(Advice::new(Remedy::Profile, "Profile its kernels", evidence, TimeAndCost::default()))
}

//! What each workload could save, and how. Memory alone never makes a saving, nor rules one out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Assumptions;
use super::inference::Served;
use super::queue::BATCHING_HELPS_FROM;
use super::scan::Workload;
use super::sums::{EfficiencyRow, Fate, tidy};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::HOUR;
use slicebook_model::units::CurrencyScale;
use slicebook_model::usage::GpuMetric;

/// Advice is given where it saves this much of what a workload holds.
const WORTH_SAYING: f64 = 0.02;

named_enum! {
    /// In the order in which to try them.
    Remedy { Release = "release", Batch = "batch", Slice = "slice", Consolidate = "consolidate", Profile = "profile" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advice {
    pub remedy: Remedy,
    pub title: String,
    pub evidence: String,
    /// Zero where it cannot be estimated.
    pub gpu_hours: f64,
    pub cost: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Saving {
    /// Its group is its cluster, namespace and name.
    pub workload: EfficiencyRow,
    /// What releasing saves, and the best of the other advice, since those are alternatives.
    pub gpu_hours: f64,
    pub cost: Option<f64>,
    pub advice: Vec<Advice>,
}

fn advice(
    remedy: Remedy,
    title: impl Into<String>,
    evidence: String,
    [seconds, cost]: [f64; 2],
) -> Advice {
    Advice {
        remedy,
        title: title.into(),
        evidence,
        gpu_hours: tidy(seconds / HOUR as f64),
        cost: tidy(cost),
    }
}

pub fn saving(
    group: impl FnOnce() -> Vec<Text>,
    workload: &Workload,
    served: Option<Served>,
    options: super::EfficiencyOptions,
    scale: CurrencyScale,
) -> Option<Saving> {
    use Fate::*;
    let sums = &workload.sums;
    let serving = served.map(|served| served.serving);
    let of = |fates: &[Fate]| {
        [false, true].map(|by_cost| fates.iter().map(|&fate| sums.of(fate, by_cost)).sum::<f64>())
    };
    let resting = of(&[Unstarted, Parked]);
    let busy = of(&[Sharing, Light, Unjudged, Useful]);
    let working = of(&[Sparse, Sharing, Light, Unjudged, Useful]);
    let measured = Some(resting[0] + working[0]).filter(|&seconds| seconds > 0.0)?;
    let percent = |part: f64| format!("{:.0}%", part * 100.0);

    let rested = percent(resting[0] / measured);
    let mut all = vec![advice(
        Remedy::Release,
        "Release it while it rests",
        format!("No kernel ran in {rested} of its time."),
        resting,
    )];
    // A server that cannot keep up has nothing to give back.
    if serving.is_none_or(|serving| !serving.verdict.has_a_queue()) {
        if let Some((serving, small)) = serving.and_then(|serving| {
            Some((serving, serving.small_batches.filter(|&part| part >= BATCHING_HELPS_FROM)?))
        }) {
            let gain = options.batching_gain();
            let saved = small * serving.coverage * (1.0 - (1.0 / gain).max(1.0 / serving.replicas));
            let evidence = format!(
                "Batches were of three or fewer in {} of its working time. At {gain}× the throughput, {}.",
                percent(small),
                if saved > 0.0 {
                    "fewer replicas would do"
                } else {
                    "its one replica could take on more"
                }
            );
            all.push(advice(
                Remedy::Batch,
                "Use continuous batching",
                evidence,
                working.map(|amount| amount * saved),
            ));
        }
        all.extend(slice(workload, served, options));
        let used = busy[0] / working[0];
        let target = f64::from(Assumptions::default().target_utilisation) / 100.0;
        let evidence = format!(
            "It was busy {} of its working time, and {} is within reach.",
            percent(used),
            percent(target)
        );
        // It can run fewer replicas, or share its devices as far as memory allows.
        let least = sums
            .mean(GpuMetric::MemoryUsed)
            .value()
            .unwrap_or(1.0)
            .min(1.0 / workload.mean_replicas());
        all.push(advice(
            Remedy::Consolidate,
            "Put more work on fewer GPUs",
            evidence,
            working.map(|amount| amount * (1.0 - least.max(used / target)).max(0.0)),
        ));
    }
    all.retain(|advice| {
        advice.remedy == Remedy::Batch || advice.gpu_hours * HOUR as f64 >= measured * WORTH_SAYING
    });
    let light = sums.of(Light, false);
    let judged = of(&[Sharing, Light, Useful])[0];
    if serving.is_none() && light >= measured / 2.0 {
        let evidence = format!(
            "{} of its busy time used neither tensor cores nor bandwidth. Check its precision and batch size.",
            percent(light / judged)
        );
        all.push(advice(Remedy::Profile, "Profile its kernels", evidence, [0.0; 2]));
    }

    let total = |amount: fn(&Advice) -> f64| {
        let (releases, others): (Vec<&Advice>, Vec<&Advice>) =
            all.iter().partition(|advice| advice.remedy == Remedy::Release);
        tidy(
            releases.into_iter().map(amount).sum::<f64>()
                + others.into_iter().map(amount).fold(0.0, f64::max),
        )
    };
    let gpu_hours = total(|advice| advice.gpu_hours);
    let cost = sums.is_priced().then(|| total(|advice| advice.cost));
    (!all.is_empty()).then(|| Saving {
        workload: sums.row(group(), scale),
        gpu_hours,
        cost,
        advice: all,
    })
}

/// Over all the kinds of device that it holds.
fn slice(
    workload: &Workload,
    served: Option<Served>,
    options: super::EfficiencyOptions,
) -> Option<Advice> {
    let options = workload.evidence.iter().filter_map(|(&holding, evidence)| {
        let need = evidence.need(holding, served, options.headroom()).ok()?;
        let (profile, saved) = need.smaller(holding)?;
        Some((evidence.working.map(|amount| amount * saved), profile, need.evidence))
    });
    let options: Vec<_> = options.collect();
    let (_, profile, evidence) = options.iter().max_by(|a, b| a.0[0].total_cmp(&b.0[0]))?;
    let saved = [0, 1].map(|measure| options.iter().map(|option| option.0[measure]).sum());
    Some(advice(Remedy::Slice, format!("Benchmark it on a {profile}"), evidence.clone(), saved))
}

//! What a workload was measured to need, and when that is too little known to act on.

use super::inference::Served;
use super::sums::{Fate, Sums};
use slicebook_model::gpu::{AcceleratorModel, MigProfile};
use slicebook_model::text::{Text, thousands};
use slicebook_model::time::{HOUR, Span, Timestamp};
use slicebook_model::usage::GpuMetric;
use slicebook_model::usage::activity::{DeviceActivity, UTILIZATION_BINS};
use slicebook_model::usage::serving::InferenceRuntime;

/// Less would miss the busy half of a day.
const SECONDS_MIN: Timestamp = 12 * HOUR;
const COVERAGE_MIN: f64 = 0.8;
const PERCENTILE: f64 = 0.95;
/// For the CUDA context, graphs and activations, beside a model's weights.
const RUNTIME_MIB: f64 = 3072.0;

/// One device of one kind.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Holding<'a> {
    pub model: &'static AcceleratorModel,
    pub profile: Option<&'a Text>,
}

impl Holding<'_> {
    fn profile(&self) -> Option<&'static MigProfile> {
        self.model.profile(self.profile?)
    }

    /// Its memory, and its part of the card's compute.
    fn size(&self) -> Option<(u32, f64)> {
        let Some(_) = self.profile else { return Some((self.model.memory_mib(), 1.0)) };
        let profile = self.profile()?;
        Some((
            profile.usable_mib?,
            f64::from(profile.compute_slices) / f64::from(self.model.compute_slices),
        ))
    }
}

#[derive(Clone, Default)]
pub struct Evidence {
    /// Of the pods that were measured.
    lives: Vec<Span>,
    held_seconds: f64,
    /// In which both memory and kernel activity were known.
    measured_seconds: f64,
    peak_mib: u32,
    /// Of the time in which it had work.
    kernel_tenths: [f64; UTILIZATION_BINS],
    /// The GPU-seconds and the cost of that time.
    pub working: [f64; 2],
}

pub struct MeasuredNeed {
    pub gpu_mib: u32,
    /// Of a whole card.
    pub compute: f64,
    pub evidence: String,
}

/// The MiB of a model's weights at 16 bits, where its name tells its size plainly, as `Llama-3.1-8B` does.
fn weights_mib(model: &str) -> Option<f64> {
    let model = model.to_lowercase();
    let words = || model.split(['-', '_', '/', ':', ' ']);
    let counts = |word: &str, unit: char| {
        word.strip_suffix(unit).and_then(|count| count.parse::<f64>().ok())
    };
    // A mixture of experts is named after the part that is active.
    let is_mixture = words().any(|word| counts(word, 'e').is_some() || word.contains("moe"));
    // Names that may hold no dot write 10.7B as 10-7b.
    let with_dots: Vec<String> = words()
        .zip(words().skip(1))
        .filter(|(_, next)| next.len() == 2)
        .map(|(whole, tenths)| format!("{whole}.{tenths}"))
        .collect();
    let billions = words()
        .chain(with_dots.iter().map(String::as_str))
        .filter_map(|word| counts(word, 'b'))
        .filter(|count| count.is_finite())
        .reduce(f64::max);
    billions
        .filter(|_| !is_mixture && !model.contains("fp32"))
        .map(|count| count * 2e9 / f64::from(1 << 20))
}

fn gib(mib: f64) -> String {
    format!("{:.1} GiB", mib / 1024.0)
}

impl Evidence {
    pub fn add(&mut self, span: Span, measured: Option<(&Sums, &DeviceActivity)>) {
        self.held_seconds += span.seconds() as f64;
        let Some((sums, activity)) = measured else { return };
        let mut kernel_tenths = activity.utilization_histogram.map(f64::from);
        kernel_tenths[0] = (kernel_tenths[0]
            - f64::from(activity.empty_seconds + activity.loaded_idle_seconds))
        .max(0.0);
        let known = activity
            .gauge(GpuMetric::Utilization)
            .seconds
            .min(activity.gauge(GpuMetric::MemoryUsed).seconds);
        let working = |by_cost: bool| {
            sums.fates[Fate::Sparse as usize..].iter().map(|fate| fate[usize::from(by_cost)]).sum()
        };
        self.join(&Evidence {
            lives: vec![span],
            measured_seconds: known.into(),
            peak_mib: activity.memory_peak_mib,
            kernel_tenths,
            working: [false, true].map(working),
            ..Evidence::default()
        });
    }

    pub fn join(&mut self, other: &Evidence) {
        self.lives.extend(&other.lives);
        self.held_seconds += other.held_seconds;
        self.measured_seconds += other.measured_seconds;
        self.peak_mib = self.peak_mib.max(other.peak_mib);
        for (own, other) in self.kernel_tenths.iter_mut().zip(other.kernel_tenths) {
            *own += other;
        }
        for (own, other) in self.working.iter_mut().zip(other.working) {
            *own += other;
        }
    }

    /// The upper edge of the tenth in which the percentile lies. `None` if it never had work.
    fn kernel(&self) -> Option<f64> {
        let all: f64 = self.kernel_tenths.iter().sum();
        let mut below = 0.0;
        let reaches = |seconds: &f64| {
            below += seconds;
            below >= all * PERCENTILE
        };
        let tenth = self.kernel_tenths.iter().position(reaches).filter(|_| all >= 60.0)?;
        Some((tenth + 1) as f64 / UTILIZATION_BINS as f64)
    }

    /// Or why it is left as it is.
    pub fn need(
        &self,
        holding: Holding,
        served: Option<Served>,
        headroom_percent: u16,
    ) -> Result<MeasuredNeed, String> {
        let hours = self.measured_seconds / HOUR as f64;
        let coverage = (self.measured_seconds / self.held_seconds).min(1.0);
        let basis = format!(
            "{} hours of samples, {:.0}% of its time",
            thousands(hours.round() as u128),
            (coverage * 100.0 + 1e-3).floor()
        );
        let on_the_clock: Timestamp =
            Span::union(self.lives.iter().copied()).into_iter().map(Span::seconds).sum();
        let lasted = on_the_clock.min(self.measured_seconds.round() as Timestamp);
        if served.is_some_and(|served| served.spans_pods) {
            return Err("It is a part of a server that spans several pods.".into());
        } else if served.is_some_and(|served| served.serving.verdict.has_a_queue()) {
            return Err("Its requests queue up, so it is not made smaller.".into());
        } else if self.measured_seconds == 0.0 {
            return Err("Its memory and kernel activity are not both known.".into());
        } else if lasted < SECONDS_MIN || coverage < COVERAGE_MIN {
            return Err(format!(
                "Too little data: {basis}. It takes 12 hours on the clock, and 80%."
            ));
        }
        let (held_mib, held_compute) =
            holding.size().ok_or("The size of its device is not known.")?;
        let kernel = self
            .kernel()
            .ok_or_else(|| format!("It did no work in {basis}, so its need is not known."))?;
        let peak = f64::from(self.peak_mib);
        let mut memory = format!("Memory peaked at {}", gib(self.peak_mib.into()));
        let mut filled = peak;
        if let Some(Served { serving, .. }) =
            served.filter(|served| served.serving.runtime != InferenceRuntime::Triton)
        {
            let runtime = serving.runtime.title();
            let model = &serving.models[0];
            let cache_peak = serving
                .kv_cache_peak
                .filter(|_| serving.models.len() == 1 && serving.coverage >= COVERAGE_MIN);
            memory += &format!(", which {runtime} reserves up front");
            let fixed = weights_mib(model)
                .map(|weights| weights + RUNTIME_MIB)
                .filter(|&fixed| fixed < peak);
            // A cache that was never used says nothing of what requests would fill.
            match (cache_peak.filter(|&peak| peak > 0.0), fixed) {
                (Some(cache), Some(fixed)) => {
                    filled = fixed + cache * (peak - fixed);
                    memory += &format!(
                        ". Its KV cache peaked at {:.0}%, so it filled about {}, with weights estimated from the model's name",
                        cache * 100.0,
                        gib(filled)
                    );
                }
                (Some(cache), None) => {
                    memory += &format!(
                        ". Its KV cache peaked at {:.0}%, but the size of its weights is not known: reserve less, and measure again",
                        cache * 100.0
                    );
                }
                (None, _) => memory += ". No use of its KV cache was seen",
            }
        }
        Ok(MeasuredNeed {
            gpu_mib: ((filled * f64::from(100 + headroom_percent) / 100.0).ceil() as u32)
                .min(held_mib),
            compute: kernel * held_compute,
            evidence: format!(
                "{memory}. Kernel activity was at most {:.0}% in 95% of its working time. From {basis}.",
                kernel * 100.0
            ),
        })
    }
}

impl MeasuredNeed {
    /// The smallest MIG profile that meets it, if that is less than is held, and the part that it would save.
    pub fn smaller(&self, holding: Holding) -> Option<(&'static str, f64)> {
        let model = holding.model;
        let compute = |profile: &MigProfile| {
            f64::from(profile.compute_slices) / f64::from(model.compute_slices)
        };
        let taken = |profile: &MigProfile| model.profile_fraction(Some(profile));
        let fits = |profile: &&MigProfile| {
            let is_plain = !profile.name.contains(['+', '-']);
            is_plain
                && profile.usable_mib.is_some_and(|mib| mib >= self.gpu_mib)
                && compute(profile) + 1e-9 >= self.compute
        };
        let best =
            model.profiles.iter().filter(fits).min_by(|a, b| taken(a).total_cmp(&taken(b)))?;
        let today = model.profile_fraction(holding.profile());
        (taken(best) < today).then(|| (best.name, 1.0 - taken(best) / today))
    }
}

#[cfg(test)]
mod tests {
    use super::weights_mib;

    #[test]
    fn weights_are_guessed_only_from_plain_names() {
        let gib = |name| weights_mib(name).map(|mib| (mib / 1024.0).round());
        let plain = [
            "meta-llama/Llama-3.1-8B-Instruct",
            "Qwen/Qwen3-30B-A3B",
            "Qwen2.5-32B",
            "qwen2.5:0.5b",
            "solar-10-7b",
            "llama-2-7b",
        ];
        assert_eq!(plain.map(gib), [15.0, 56.0, 60.0, 1.0, 20.0, 13.0].map(Some));
        let unclear = [
            "Mixtral-8x7B",
            "Llama-4-Scout-17B-16E",
            "Qwen1.5-MoE-2.7B",
            "chat",
            "tiny-1b-fp32",
            "infb",
        ];
        assert_eq!(unclear.map(gib), [None; 6]);
    }
}

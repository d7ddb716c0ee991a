//! How busy each demo workload is at any time, with a story for each part of the Efficiency page.

use std::f64::consts::TAU;

use fastrand::Rng;
use slicebook_model::time::{DAY, HOUR, MINUTE, Seconds, Timestamp};
use slicebook_model::units::Share;
use slicebook_model::usage::serving::InferenceRuntime;

use crate::schedule::is_weekend;

/// The time between two made-up samples.
pub const STEP: Seconds = 20 * MINUTE;

/// What a pod does with its device, each from 0 to 1.
#[derive(Default)]
pub struct GpuLoad {
    pub memory: f64,
    pub utilization: f64,
    pub sm: f64,
    pub tensor: f64,
    pub bandwidth: f64,
}

impl GpuLoad {
    /// Adds the load of a pod that has `share` of a device of `size`.
    pub fn add(&mut self, pod: &GpuLoad, share: Share, size: Share) {
        self.memory += pod.memory * share.to_f64() / size.to_f64();
        self.utilization += pod.utilization * share.to_f64() / size.to_f64();
        self.sm += pod.sm * share.to_f64() / size.to_f64();
        self.tensor += pod.tensor * share.to_f64() / size.to_f64();
        self.bandwidth += pod.bandwidth * share.to_f64() / size.to_f64();
    }
}

/// What an inference server does.
pub struct ServingLoad {
    pub tokens_per_second: f64,
    pub batch: f64,
    pub queue: f64,
    /// From 0 to 1.
    pub kv_cache: f64,
    pub latency_seconds: f64,
}

/// From 0 at night to 1 in the afternoon.
fn daylight(time: Timestamp) -> f64 {
    let of_day = 0.5 - 0.5 * (TAU * ((time - 2 * HOUR) % DAY) as f64 / DAY as f64).cos();
    of_day * if is_weekend(time) { 0.7 } else { 1.0 }
}

/// The load at `time` of a pod that has then been running for `age`.
pub fn gpu_load(
    workload: &str,
    time: Timestamp,
    age: Seconds,
    now: Timestamp,
    random: &mut Rng,
) -> GpuLoad {
    let day = daylight(time);
    let noise = random.f64();
    let ago = now - time;
    // The last three are parts of the utilization.
    let [memory, utilization, sm, tensor, bandwidth] = match workload {
        "debug-shell" => [0.0; 5],
        "llm-pretrain" | "finetune" | "acoustic-train" if age < STEP => [0.0; 5],
        "thumbnailer" => {
            [0.3, if ago < 3 * HOUR { 0.99 } else { 0.04 + 0.08 * day }, 0.9, 0.01, 0.2]
        }
        "llm-pretrain" => [0.94, 0.99, 0.9, 0.62, 0.5],
        "finetune" | "acoustic-train" | "retrain" => [0.8, 0.86 + 0.1 * noise, 0.8, 0.5, 0.45],
        // Busy all the time, in single precision on tiny batches.
        "ablations" => [0.55, 1.0, 0.3, 0.05, 0.09],
        // Bound by memory, as an LLM server is.
        "chat-70b" => [0.91, 0.85 + 0.15 * day, 0.75, 0.12, 0.78],
        "summariser" => [0.9, 0.76 + 0.08 * noise, 0.6, 0.15, 0.6],
        "autocomplete" => {
            [0.9, 0.78 + 0.2 * day, 0.25 + 0.3 * day, 0.04 + 0.1 * day, 0.3 + 0.3 * day]
        }
        "translate" | "captioner" => [0.9, 0.08 + 0.2 * day * noise, 0.5, 0.15, 0.55],
        // Its model fills the GPU, and nobody calls it.
        "legacy-recommender" => [0.88, if noise < 0.03 { 0.05 } else { 0.0 }, 0.4, 0.2, 0.3],
        "feed-scorer" => [0.11, 0.04 + 0.14 * day * noise, 0.5, 0.3, 0.3],
        "notebook" => [0.35, if noise < 0.2 { noise * 3.0 } else { 0.0 }, 0.4, 0.2, 0.25],
        "detector-train" => [0.7, 0.45 + 0.25 * noise, 0.8, 0.45, 0.4],
        _ => [0.6, (0.25 + 0.6 * day) * (0.8 + 0.2 * noise), 0.65, 0.3, 0.4],
    };
    GpuLoad {
        memory,
        utilization,
        sm: utilization * sm,
        tensor: utilization * tensor,
        bandwidth: utilization * bandwidth,
    }
}

/// The runtime and the model's name, if a workload is an inference server.
pub fn served_model(workload: &str) -> Option<(InferenceRuntime, &'static str)> {
    Some(match workload {
        "chat-70b" => (InferenceRuntime::Vllm, "demo/chat-70B"),
        "summariser" => (InferenceRuntime::Sglang, "demo/summary-14B"),
        "autocomplete" => (InferenceRuntime::Vllm, "demo/code-15B"),
        "translate" => (InferenceRuntime::Tgi, ""),
        "captioner" => (InferenceRuntime::Vllm, "demo/caption-3B"),
        "kiosk-chat" => (InferenceRuntime::Vllm, "demo/kiosk-3B"),
        "legacy-recommender" => (InferenceRuntime::Vllm, "demo/recommend-7B"),
        _ => return None,
    })
}

/// The load at `time` of a server that has `share` of the GPUs of a node in `pool`.
pub fn serving_load(
    workload: &str,
    pool: Option<&str>,
    share: Share,
    time: Timestamp,
    now: Timestamp,
) -> ServingLoad {
    let day = daylight(time);
    let is_slice = share < Share::ONE;
    let [tokens_per_second, batch, queue, kv_cache, latency_seconds] = match workload {
        "chat-70b" => {
            // Its users have been growing since the launch.
            let queue = (day - 0.45).max(0.0)
                * 60.0
                * (1.0 - (now - time) as f64 / (12 * DAY) as f64).max(0.0);
            [
                share.to_f64() * (150.0 + 450.0 * day),
                10.0 + 70.0 * day,
                queue,
                0.3 + 0.68 * day,
                2.0 + queue / 8.0,
            ]
        }
        // Memory bandwidth bounds it, so an H100 is hardly quicker than an L40S.
        "summariser" if pool == Some("h100-llm") => [900.0, 9.0 + 12.0 * day, 0.0, 0.35, 1.1],
        "summariser" => [1390.0, 12.0 + 20.0 * day, 0.0, 0.8, 1.4],
        "autocomplete" if day < 0.45 => [45.0, 1.0, 0.0, 0.02, 0.15],
        "autocomplete" => [700.0 * day, 14.0 * day, 0.0, 0.2 * day, 0.2],
        "translate" => [
            40.0 + 160.0 * day,
            3.0 + 6.0 * day,
            0.0,
            if is_slice { 0.5 } else { 0.1 },
            if is_slice { 0.9 } else { 0.4 },
        ],
        "captioner" => [30.0 + 120.0 * day, 3.0 + 5.0 * day, 0.0, 0.05 * day, 0.3],
        "kiosk-chat" if now - time < 50 * MINUTE => [95.0, 8.0, 2.0, 0.5, 3.0],
        "kiosk-chat" => [240.0, 8.0, 0.0, 0.4, 1.2],
        _ => [0.0; 5],
    };
    ServingLoad { tokens_per_second, batch, queue, kv_cache, latency_seconds }
}

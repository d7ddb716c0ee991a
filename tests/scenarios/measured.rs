//! Test helpers that build rollups from synthetic dcgm-exporter and vLLM metrics.

use slicebook_analysis::efficiency::{Efficiency, FlowStepName};
use slicebook_model::time::{Span, Timestamp};
use slicebook_model::usage::rollup::{Measurements, Rollup};
use slicebook_model::usage::serving::{Scrape, ScrapeTracker};
use slicebook_model::usage::{NodeUsage, dcgm};

use crate::scenario::{Scenario, second};

/// dcgm-exporter's series for one device. `values` are like `util=100 tensor=0.05 used=1000`.
pub fn gpu(device: &str, pod: &str, values: &str) -> String {
    let (device, instance) =
        device.split_once(' ').map_or((device, String::new()), |(device, mig)| {
            let (profile, id) = mig.split_once('#').unwrap();
            (device, format!(r#",GPU_I_PROFILE="{profile}",GPU_I_ID="{id}""#))
        });
    let pod_labels = pod.split_once('/').map_or(String::new(), |(namespace, pod)| {
        format!(r#",namespace="{namespace}",pod="{pod}""#)
    });
    let series = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap();
        let field = match name {
            "util" => "DEV_GPU_UTIL",
            "engine" => "PROF_GR_ENGINE_ACTIVE",
            "sm" => "PROF_SM_ACTIVE",
            "tensor" => "PROF_PIPE_TENSOR_ACTIVE",
            "dram" => "PROF_DRAM_ACTIVE",
            "used" => "DEV_FB_USED",
            "watts" => "DEV_POWER_USAGE",
            other => panic!("{other}"),
        };
        format!("DCGM_FI_{field}{{UUID=\"GPU-{device}\"{instance}{pod_labels}}} {value}\n")
    };
    values.split_whitespace().map(series).collect()
}

/// A node's pages, one a minute for the whole day. `page` gets the minute.
pub fn sampled(page: impl Fn(Timestamp) -> String) -> Rollup {
    let start = second("00:00");
    let moment = |minute| {
        NodeUsage::from_snapshot(
            Span::new(start + minute * 60, start + minute * 60 + 60),
            dcgm::read_page(&page(minute)),
        )
    };
    Rollup::from_usage(&NodeUsage::merged((0..1440).map(moment)))
}

/// A pod's pages, one a minute from the day's first to its last moment.
pub fn scraped(path: &str, page: impl Fn(Timestamp) -> String) -> Rollup {
    let (namespace, pod) = path.split_once('/').unwrap();
    let mut follower = ScrapeTracker::new(namespace, pod);
    for minute in 0..=1440 {
        follower.observe(second("00:00") + minute * 60, Scrape::of_page(&page(minute)));
    }
    Rollup { servers: follower.take(), devices: Vec::new() }
}

/// A vLLM page. `values` are like `generation_tokens_total=5 num_requests_waiting=0`.
pub fn vllm(model: &str, values: &str) -> String {
    let series =
        |(name, value)| format!("vllm:{name}{{engine=\"0\",model_name=\"{model}\"}} {value}\n");
    values.split_whitespace().map(|pair| series(pair.split_once('=').unwrap())).collect()
}

#[track_caller]
pub fn assert_near(found: impl Into<Option<f64>>, expected: f64) {
    let found = found.into().expect("it is known");
    assert!(
        (found - expected).abs() <= 1e-5_f64.max(expected.abs() * 2e-5),
        "{found} is not {expected}"
    );
}

impl Scenario {
    /// By node, and under the empty name for inference servers.
    pub fn measured<'a>(self, rollups: impl IntoIterator<Item = (&'a str, Rollup)>) -> Scenario {
        let mut all = Measurements::default();
        for (node, rollup) in rollups {
            all.add("default", node, rollup);
        }
        Scenario { cost_model: self.cost_model.with_measurements(all.into()), ..self }
    }

    #[track_caller]
    pub fn efficiency(&self, query: &str) -> Efficiency {
        self.ask(&format!("efficiency?{query}"))
    }

    /// Checks the cost of every step that is no stage, and that they add up to the bill.
    #[track_caller]
    pub fn flows(&self, query: &str, expected: &[(FlowStepName, f64)]) -> &Self {
        let flow = self.efficiency(query).flow;
        let parts = flow.iter().filter(|step| {
            ![
                FlowStepName::TotalCost,
                FlowStepName::Allocated,
                FlowStepName::Running,
                FlowStepName::Busy,
            ]
            .contains(&step.name)
        });
        for step in parts.clone() {
            let cost =
                expected.iter().find(|(name, _)| *name == step.name).map_or(0.0, |&(_, cost)| cost);
            assert!(
                (step.cost - cost).abs() < 1e-3,
                "{:?} costs {}, not {cost}",
                step.name,
                step.cost
            );
        }
        assert_near(
            parts.map(|step| step.cost).sum::<f64>(),
            self.report(&format!("{query}&filter=category=gpu")).total.cost,
        );
        self
    }
}

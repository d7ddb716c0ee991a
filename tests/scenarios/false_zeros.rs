//! Tests telemetry that says zero but means unknown.
//!
//! Advice to release a GPU needs signals that agree.

use slicebook_analysis::efficiency::usage_csv::UsageCsvImporter;
use slicebook_analysis::efficiency::{Efficiency, Remedy};
use slicebook_model::time::{Timestamp, Zone};
use slicebook_test_kit::*;

use crate::measured::*;
use crate::scenario::*;
use crate::shares::mixed;

/// A day of a pod on one GPU. `values` gets the minute.
fn on_a_gpu(values: impl Fn(Timestamp) -> &'static str) -> Efficiency {
    let rollup = sampled(|minute| gpu("0", "lab/a", values(minute)));
    day(&[a100_node("n1", 1), pod("lab/a", "gpu=1")]).measured([("n1", rollup)]).efficiency("")
}

/// Its mean GPU utilization, and whether it is advised to release the GPU.
fn verdict(efficiency: Efficiency) -> (Option<f64>, bool) {
    let mut advice = efficiency.savings.iter().flat_map(|saving| &saving.advice);
    (efficiency.total.kernel.value, advice.any(|advice| advice.remedy == Remedy::Release))
}

#[test]
fn a_gpu_whose_signals_all_say_idle_is_to_be_released() {
    assert_eq!(
        verdict(on_a_gpu(|_| "engine=0 sm=0 util=0 watts=85 used=30000")),
        (Some(0.0), true)
    );
}

#[test]
fn profiling_counters_that_stick_at_zero_yield_to_utilisation() {
    let stuck = on_a_gpu(|_| "engine=0 sm=0 tensor=0 dram=0 util=99 watts=390 used=30000");
    assert_eq!((stuck.total.tensor.value, stuck.total.sm.value), (None, None));
    assert_eq!(verdict(stuck), (Some(0.99), false));
}

#[test]
fn a_zero_that_power_or_another_counter_contradicts_is_unknown() {
    for values in
        ["engine=0 watts=390 used=30000", "util=0 watts=390 used=30000", "util=0 sm=0.8 used=30000"]
    {
        assert_eq!(verdict(on_a_gpu(|_| values)), (None, false), "{values}");
    }
}

#[test]
fn the_pauses_of_bursty_work_count_although_power_lags() {
    let bursty = on_a_gpu(|minute| {
        if minute % 4 == 0 {
            "util=100 watts=300 used=30000"
        } else {
            "util=0 watts=300 used=30000"
        }
    });
    assert_eq!(verdict(bursty), (Some(0.25), false));
}

#[test]
fn a_mig_instance_has_no_utilisation() {
    let of = |values: &'static str| {
        let rollup = sampled(|_| gpu("0 3g.40gb#1", "lab/a", values));
        let objects = [mixed(A100_80, 1, "mig-3g.40gb=2"), pod("lab/a", "mig-3g.40gb=1")];
        verdict(day(&objects).measured([("n1", rollup)]).efficiency(""))
    };
    assert_eq!(of("util=0 used=30000"), (None, false));
    assert_eq!(of("engine=0 watts=390 used=30000"), (None, false));
    assert_eq!(of("engine=0 util=0 watts=90 used=30000"), (Some(0.0), true));
}

#[test]
fn one_blank_sample_is_not_measured() {
    let scraped = on_a_gpu(|minute| if minute % 4 == 1 { "util=2147483634" } else { "util=50" });
    assert_near(scraped.total.kernel.coverage, 0.75);

    // Another vendor's utilisation comes from a sheet, and is unknown without one.
    let cost_model = || {
        history(&[(
            "10:00",
            "10:04",
            &[node("n1").offers("amd.com/gpu=1"), pod("lab/a", "amd.com/gpu=1")],
        )])
    };
    assert_eq!(verdict(cost_model().efficiency("")), (None, false));
    for blank in [
        "N/A",
        "",
        "2147483634",
        "9223372036854775794",
        "9.223372036854776e+18",
        "140737488355330.000000",
    ] {
        let line = |(minute, value)| format!("{DAY}T10:0{minute}:00Z,a,{value}\n");
        let lines: String = ["50", blank, "50", "50"].into_iter().enumerate().map(line).collect();
        let mut sheets = UsageCsvImporter::default();
        sheets.add(format!("time,pod,gpu_util_percent\n{lines}").as_bytes(), &Zone::UTC).unwrap();
        let rollups = sheets.finish(&cost_model().cost_model, None).unwrap().rollups;
        let kernel = cost_model()
            .measured(rollups.into_values().map(|rollup| ("n1", rollup)))
            .efficiency("")
            .total
            .kernel;
        assert_eq!((kernel.value, kernel.coverage), (Some(0.5), 0.75), "{blank}");
    }
}

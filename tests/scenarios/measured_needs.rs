//! Tests how measured usage becomes a workload's GPU memory and compute needs in a plan.

use slicebook_model::usage::rollup::Rollup;
use slicebook_planner::{self as plan, MigStrategy, PlanWorkload, SearchEffort};
use slicebook_test_kit::*;

use crate::measured::*;
use crate::scenario::*;

const WHOLE: (u64, u64, bool) = (81920, 1_000_000, true);

fn need(page: impl Fn(i64) -> &'static str, served: Option<Rollup>, query: &str) -> PlanWorkload {
    let activity = ("n1", sampled(|minute| gpu("0", "lab/a", page(minute))));
    let cost_model = day(&[a100_node("n1", 1), pod("lab/a", "gpu=1")])
        .measured(served.map(|rollup| ("", rollup)).into_iter().chain([activity]));
    cost_model.ask::<plan::Scenario>(&format!("scenario?{query}")).workloads[0].clone()
}

fn size(workload: &PlanWorkload) -> (u64, u64, bool) {
    (workload.gpu_mib, workload.compute, workload.is_unmeasured)
}

#[test]
fn a_need_is_the_memory_peak_with_headroom_and_a_high_percentile() {
    let page = |minute| match minute {
        700 => "util=100 used=10000",
        _ if minute % 10 == 0 => "util=27 used=2000",
        _ => "util=3 used=2000",
    };
    let measured = need(page, None, "measured");
    assert_eq!(size(&measured), (11500, 300_000, false));
    assert_mentions(
        &measured.evidence.unwrap(),
        &["peaked at 9.8 GiB", "at most 30%", "24 hours of samples, 100%"],
    );
    assert_eq!(need(page, None, "measured&headroom=0").gpu_mib, 10000);
    assert_eq!(size(&need(page, None, "")), WHOLE);
    // Rests do not thin out what it needs while it works.
    assert_eq!(
        need(
            |minute| if minute < 30 { "util=100 used=900" } else { "util=0 used=900" },
            None,
            "measured"
        )
        .compute,
        1_000_000
    );
}

#[test]
fn nothing_shrinks_on_too_little_data_or_on_utilisation_alone() {
    type Page = fn(i64) -> &'static str;
    let cases: [(Page, &str, &str); 5] = [
        (|_| "util=2 used=900", "&from=2026-11-02T18:00:00Z", "Too little data: 6 hours"),
        (
            |minute| if minute < 900 { "util=2 used=900" } else { "" },
            "",
            "Too little data: 15 hours",
        ),
        (|_| "util=2", "", "not both known"),
        (|_| "used=900", "", "not both known"),
        (|_| "util=0 used=900", "", "did no work"),
    ];
    for (page, dates, why) in cases {
        let workload = need(page, None, &format!("measured{dates}"));
        assert_eq!(size(&workload), WHOLE);
        assert_mentions(&workload.evidence.unwrap(), &[why]);
    }
    assert_eq!(size(&need(|_| "util=2 used=78000", None, "measured")), (81920, 100_000, false));
}

#[test]
fn what_vllm_reserves_is_not_what_it_needs() {
    let served = |model: &'static str, values: &'static str| {
        Some(scraped("lab/a", move |_| vllm(model, values)))
    };
    let of = |model, values| {
        need(|_| "util=20 used=73728", served(model, values), "measured&headroom=0")
    };
    let known = of("org/Chat-8B", "kv_cache_usage_perc=0.1 num_requests_waiting=0");
    let fixed = 8e9 * 2.0 / 1048576.0 + 3072.0;
    assert_eq!(known.gpu_mib, f64::ceil(fixed + 0.1 * (73728.0 - fixed)) as u64);
    assert_mentions(
        &known.evidence.unwrap(),
        &["vLLM reserves up front", "KV cache peaked at 10%"],
    );
    for (model, values) in [
        ("chat", "kv_cache_usage_perc=0.1"),
        ("Chat-8B", "kv_cache_usage_perc=0"),
        ("Chat-8B", "num_requests_running=1"),
    ] {
        assert_eq!(of(model, values).gpu_mib, 73728);
    }
    assert_eq!(size(&of("Chat-8B", "kv_cache_usage_perc=0.1 num_requests_waiting=9")), WHOLE);
}

#[test]
fn no_replica_is_planned_below_its_peak() {
    let mut random = fastrand::Rng::with_seed(6);
    let peaks: Vec<u64> = (0..32).map(|_| random.u64(1000..50_000)).collect();
    let index = |number: usize| (format!("n{}", number / 8), format!("lab/p{number}"));
    let pods = (0..32).map(|number| pod(&index(number).1, "gpu=1").on(&index(number).0));
    let nodes = ["n0", "n1", "n2", "n3"];
    let activity = |node: usize| {
        let values = |number: usize, minute| {
            format!(
                "util=7 used={}",
                if minute == 100 + number as i64 { peaks[number] } else { 500 }
            )
        };
        (
            nodes[node],
            sampled(|minute| {
                (node * 8..node * 8 + 8)
                    .map(|number| {
                        gpu(&number.to_string(), &index(number).1, &values(number, minute))
                    })
                    .collect()
            }),
        )
    };
    let cost_model = day(&pods.chain(nodes.map(|name| a100_node(name, 8))).collect::<Vec<_>>())
        .measured((0..4).map(activity));
    let scenario: plan::Scenario = cost_model.ask("scenario?measured");
    let planned = scenario
        .with_solution(&plan::solve(&scenario, MigStrategy::Mixed, SearchEffort::BRIEF).unwrap());
    assert!(planned.plan.nodes.len() < 4);
    let model = planned.plan.types[0].geometry;
    let assigned = planned
        .plan
        .nodes
        .iter()
        .flat_map(|node| node.gpus.iter().flatten())
        .filter_map(|device| Some((device.workload?, model.size(device)?)));
    let fits = |(workload, size): (usize, _)| {
        model.mib(size) >= peaks[planned.workloads[workload].name[5..].parse::<usize>().unwrap()]
    };
    assert_eq!(assigned.map(fits).collect::<Vec<_>>(), [true; 32]);
}

#[test]
fn many_brief_pods_and_the_workers_of_a_server_stay_as_they_are() {
    let unmeasured = |cost_model: Scenario| {
        cost_model
            .ask::<plan::Scenario>("scenario?measured&percentile=100")
            .workloads
            .iter()
            .map(size)
            .collect::<Vec<_>>()
    };
    let of_gpus = |names: Vec<String>| {
        sampled(move |_| names.iter().map(|name| gpu(name, name, "util=5 used=900")).collect())
    };
    let names: Vec<String> = (0..16).map(|number| format!("lab/job-{number}")).collect();
    let job = |(number, name): (usize, &String)| {
        let [from, to] = if number == 0 { ["20:00", "21:00"] } else { ["00:00", "01:00"] };
        pod(name, "gpu=1").owner("Job", "job").ran(from, to)
    };
    let cluster: Vec<_> = names.iter().enumerate().map(job).chain([a100_node("n1", 16)]).collect();
    assert_eq!(unmeasured(day(&cluster).measured([("n1", of_gpus(names))])), [WHOLE]);

    let team = [
        a100_node("n1", 2),
        pod("lab/llm-0", "gpu=1").owner("StatefulSet", "llm"),
        pod("lab/llm-0-1", "gpu=1").owner("StatefulSet", "llm-0"),
    ];
    let served = scraped("lab/llm-0", |_| vllm("m", "num_requests_waiting=0"));
    let activity = of_gpus(vec!["lab/llm-0".into(), "lab/llm-0-1".into()]);
    assert_eq!(unmeasured(day(&team).measured([("n1", activity), ("", served)])), [WHOLE; 2]);
}

//! Tests inference servers' cost per token, their queues, and changes in either.
//!
//! A GPU costs 3.50 an hour, and so 84 a day.

use slicebook_analysis::efficiency::{QueueVerdict, Remedy, ServingWorkload, TokenCost};
use slicebook_model::time::Span;
use slicebook_model::usage::rollup::Rollup;
use slicebook_model::usage::track::Track;
use slicebook_test_kit::*;

use crate::measured::*;
use crate::scenario::*;

fn tokens(path: &str, a_minute: i64) -> (&'static str, Rollup) {
    (
        "",
        scraped(path, |minute| {
            vllm("m", &format!("generation_tokens_total={}", 5000 + minute * a_minute))
        }),
    )
}

fn replica(name: &str, requests: &str) -> Object {
    pod(&format!("lab/{name}"), requests).owner("StatefulSet", "llm")
}

/// One server on one GPU, with its GPU utilization and its page in each minute.
fn server(
    kernel: impl Fn(i64) -> i64,
    page: impl Fn(i64) -> String,
) -> (ServingWorkload, TokenCost) {
    let activity = sampled(|minute| gpu("0", "lab/a", &format!("util={}", kernel(minute))));
    let cost_model = day(&[a100_node("n1", 1), replica("a", "gpu=1")])
        .measured([("n1", activity), ("", scraped("lab/a", page))]);
    let mut inference = cost_model.efficiency("").inference;
    (inference.servers.remove(0), inference.models.remove(0).total)
}

#[test]
fn node_groups_that_are_as_busy_can_differ_threefold_in_cost_per_token() {
    let pool =
        |name: &str, gpus| a100_node(name, gpus).labels(&format!("karpenter.sh/nodepool={name}"));
    let cluster = [
        pool("slow", 2),
        pool("quick", 1),
        replica("a", "gpu=1").on("slow"),
        replica("b", "gpu=1").on("quick"),
    ];
    let busy = |node, path| (node, sampled(move |_| gpu(node, path, "util=80")));
    let cost_model = day(&cluster).measured([
        busy("slow", "lab/a"),
        busy("quick", "lab/b"),
        tokens("lab/a", 10_000),
        tokens("lab/b", 30_000),
    ]);
    let model = &cost_model.efficiency("").inference.models[0];
    let group = |name: &str| {
        &model.node_groups.iter().find(|group| group.node_group == name).unwrap().total
    };
    assert_eq!([group("slow"), group("quick")].map(|own| own.kernel.value), [Some(0.8); 2]);
    assert_near(group("slow").cost_per_million_tokens, 84.0 / 14.4);
    assert_near(group("quick").cost_per_million_tokens, 84.0 / 43.2);
    assert_near(model.total.cost_per_million_tokens, 168.0 / 57.6);
    assert_near(model.total.cost_per_million_tokens_with_idle, 252.0 / 57.6);
    assert_near(
        cost_model.efficiency("filter=node=quick&from=2026-11-02T06:00:00Z").inference.models[0]
            .total
            .tokens,
        32.4e6,
    );
}

#[test]
fn a_restart_loses_no_tokens_and_invents_none() {
    let counted =
        |minute| if minute < 600 { 1_000_000 + minute * 100 } else { (minute - 599) * 100 };
    let page = |minute| {
        vllm(
            "m",
            &format!(
                "generation_tokens_total={0} generation_tokens_created=1.7e9 iteration_tokens_total_sum={0}",
                counted(minute)
            ),
        )
    };
    assert_eq!(server(|_| 0, page).1.tokens, Some(144_000.0));
    // Scrapes that fail leave the counter to tell what was made meanwhile.
    assert_eq!(
        server(
            |_| 0,
            |minute| if (100..130).contains(&minute) { String::new() } else { page(minute) }
        )
        .1
        .tokens,
        Some(144_000.0)
    );
    let engines = |minute| {
        page(minute) + &page(minute) + &page(minute).replace("engine=\"0\"", "engine=\"1\"")
    };
    assert_eq!(server(|_| 0, engines).1.tokens, Some(288_000.0));

    let relabelled = |minute| {
        page(minute)
            .replace("engine", if minute < 300 { "team=\"a\",engine" } else { "team=\"b\",engine" })
    };
    let with_a_hole = |minute| {
        vllm("m", "num_requests_running=1")
            + &if minute == 300 { String::new() } else { page(minute) }
    };
    assert_eq!(
        [server(|_| 0, relabelled).1.tokens, server(|_| 0, with_a_hole).1.tokens],
        [Some(144_000.0); 2]
    );
}

#[test]
fn vllm_within_triton_is_one_model() {
    let page = |minute| {
        format!(
            "vllm:generation_tokens_total{{model=\"m\",version=\"1\"}} {minute}\nnv_inference_count{{model=\"m\",version=\"1\"}} 1"
        )
    };
    let (serving, cost) = server(|_| 0, page);
    assert_eq!((serving.models.len(), cost.tokens, cost.cost), (1, Some(1440.0), Some(84.0)));
}

#[test]
fn a_daily_peak_needs_capacity_in_a_long_period_too() {
    let is_peak = |minute| (600..780).contains(&minute);
    let cluster = [a100_node("n1", 1), replica("a", "gpu=1")];
    let activity =
        sampled(|minute| gpu("0", "lab/a", if is_peak(minute) { "util=100" } else { "util=20" }));
    let queue = scraped("lab/a", |minute| {
        vllm("m", &format!("num_requests_waiting={}", 30 * i64::from(is_peak(minute))))
    });
    let mut long_ago = Track::new(activity.devices[0].subject.clone());
    long_ago.push(Span::new(second("2026-10-04"), second("2026-10-04") + 60), Default::default());
    let long_ago = Rollup { devices: vec![long_ago], servers: Vec::new() };
    let cost_model = history(&[("2026-10-04", "24:00", &cluster)]).measured([
        ("n1", activity),
        ("n1", long_ago),
        ("", queue),
    ]);
    let figures = cost_model.efficiency("");
    assert_eq!(
        (figures.heatmap.step_seconds, figures.inference.servers[0].verdict),
        (6 * 3600, QueueVerdict::NeedsCapacity)
    );
}

#[test]
fn time_that_was_not_scraped_costs_no_token_anything() {
    let (_, cost) = server(
        |_| 0,
        |minute| {
            if minute < 720 {
                String::new()
            } else {
                vllm("m", &format!("generation_tokens_total={}", minute * 1000))
            }
        },
    );
    assert_eq!((cost.cost, cost.coverage), (Some(42.0), 0.5));
    assert_near(cost.cost_per_million_tokens, 42.0 / 0.72);
}

#[test]
fn no_tokens_and_no_price_are_no_cost_of_zero() {
    let (_, idle) = server(|_| 0, |_| vllm("m", "generation_tokens_total=7"));
    assert_eq!(
        (idle.tokens, idle.cost, idle.cost_per_million_tokens),
        (Some(0.0), Some(84.0), None)
    );
    let unpriced = day(&[a100_node("n1", 1), replica("a", "gpu=1")])
        .priced("instance_type,gpu_hourly\nother,1")
        .measured([tokens("lab/a", 5)]);
    let cost = &unpriced.efficiency("").inference.models[0].total;
    assert_eq!((cost.tokens, cost.cost, cost.cost_per_million_tokens), (Some(7200.0), None, None));
}

#[test]
fn a_server_pays_for_all_its_pods() {
    let nodes = [a100_node("n1", 4), a100_node("n2", 4)];
    let with_workers = [
        replica("llm-0", "gpu=2"),
        pod("lab/llm-0-1", "gpu=2").on("n2").owner("StatefulSet", "llm-0"),
        pod("lab/other", "gpu=1"),
    ];
    let in_ray = |path, node| {
        pod(path, "gpu=2").on(node).owner("RayCluster", "llm").labels("ray.io/cluster=llm")
    };
    let on_ray = [
        in_ray("lab/llm-0", "n1"),
        in_ray("lab/worker", "n2"),
        pod("lab/other", "gpu=1").labels("ray.io/cluster=other"),
    ];
    for pods in [with_workers, on_ray] {
        let cost_model = day(&[&nodes[..], &pods].concat()).measured([tokens("lab/llm-0", 1000)]);
        for (query, gpus) in [("", 4.0), ("filter=node=n2", 2.0)] {
            let cost = &cost_model.efficiency(query).inference.models[0].total;
            assert_near(cost.cost, gpus * 84.0);
            assert_near(cost.cost_per_million_tokens, 4.0 * 84.0 / 1.44);
        }
    }
}

#[test]
fn each_runtime_is_read_by_its_own_names() {
    let read = |page: &str| {
        let (serving, cost) = server(
            |_| 90,
            |minute| {
                page.replace("RISE", &(minute * 60).to_string())
                    .replace("SLOW", &(minute * 10).to_string())
            },
        );
        (
            serving.runtime.name(),
            serving.models[0].to_string(),
            cost.tokens,
            serving.mean_batch,
            serving.mean_queue,
            serving.kv_cache_peak,
        )
    };
    let of = |runtime, model: &str, tokens, cache| {
        (runtime, model.to_owned(), tokens, Some(6.0), Some(2.0), cache)
    };
    let old_vllm = "vllm_generation_tokens_total{model_name=\"m\"} RISE\nvllm_num_requests_running{model_name=\"m\"} 6\nvllm_num_requests_waiting{model_name=\"m\"} 2\nvllm_gpu_cache_usage_perc{model_name=\"m\"} 0.5\nvllm_kv_cache_usage_perc{model_name=\"m\"} 0.5";
    assert_eq!(read(old_vllm), of("vllm", "m", Some(86400.0), Some(0.5)));
    let ranks = [0, 1].map(|rank| {
        ["num_running_reqs", "num_queue_reqs", "token_usage"]
            .iter()
            .zip([6.0, 2.0, 0.5])
            .map(|(name, value)| {
                format!("sglang:{name}{{model_name=\"m\",tp_rank=\"{rank}\"}} {value}\n")
            })
            .collect::<String>()
    });
    assert_eq!(
        read(&(ranks.concat() + "sglang:generation_tokens_total{model_name=\"m\"} RISE")),
        of("sglang", "m", Some(86400.0), Some(0.5))
    );
    assert_eq!(
        read("tgi_request_generated_tokens_sum RISE\ntgi_batch_current_size 6\ntgi_queue_size 2"),
        of("tgi", "llm", Some(86400.0), None)
    );
    let triton = "nv_inference_count{model=\"m\",version=\"1\"} RISE\nnv_inference_exec_count{model=\"m\",version=\"1\"} SLOW\nnv_inference_pending_request_count{model=\"m\",version=\"1\"} 2";
    assert_eq!(read(triton), of("triton", "m", None, None));
}

#[test]
fn a_queue_is_judged_beside_activity() {
    let verdict = |kernel: i64, batch: i64, queue: fn(i64) -> i64| {
        server(
            |_| kernel,
            |minute| {
                vllm(
                    "m",
                    &format!("num_requests_running={batch} num_requests_waiting={}", queue(minute)),
                )
            },
        )
        .0
        .verdict
    };
    assert_eq!(verdict(95, 40, |minute| minute / 30), QueueVerdict::NeedsCapacity);
    assert_eq!(verdict(95, 1, |_| 0), QueueVerdict::NeedsBatching);
    assert_eq!(verdict(95, 40, |minute| i64::from(minute % 60 == 0)), QueueVerdict::KeepsUp);
    assert_eq!(verdict(20, 4, |_| 9), QueueVerdict::BottleneckedElsewhere);
    assert_eq!(verdict(20, 1, |_| 0), QueueVerdict::Underused);
    let without_activity = day(&[a100_node("n1", 1), replica("a", "gpu=1")])
        .measured([("", scraped("lab/a", |_| vllm("m", "num_requests_waiting=50")))]);
    assert_eq!(without_activity.efficiency("").inference.servers[0].verdict, QueueVerdict::Unknown);
}

#[test]
fn a_night_of_batches_of_one_is_plain_and_batching_comes_before_mig() {
    let names = ["a", "b", "c", "d"];
    let cluster: Vec<_> =
        names.iter().map(|name| replica(name, "gpu=1")).chain([a100_node("n1", 4)]).collect();
    let activity = sampled(|_| {
        names.map(|name| gpu(name, &format!("lab/{name}"), "util=20 used=9000")).concat()
    });
    let page = |minute| {
        vllm(
            "m",
            &format!(
                "num_requests_running={} num_requests_waiting=0",
                if minute <= 720 { 1 } else { 20 }
            ),
        )
    };
    let cost_model = day(&cluster).measured(
        names
            .map(|name| ("", scraped(&format!("lab/{name}"), page)))
            .into_iter()
            .chain([("n1", activity)]),
    );
    let figures = cost_model.efficiency("");
    let batches = &figures.inference.servers[0].batches;
    assert_eq!(
        [batches[10], batches[100]],
        [Some([0, 100, 0, 0, 0, 0, 0, 0]), Some([0, 0, 0, 0, 0, 100, 0, 0])]
    );
    let advice = &figures.savings[0].advice;
    assert_eq!(
        advice.iter().map(|own| own.remedy).collect::<Vec<_>>(),
        [Remedy::Batch, Remedy::Slice, Remedy::Consolidate]
    );
    assert_near(advice[0].cost, 4.0 * 42.0 / 2.0);
    assert_near(
        cost_model.efficiency("batching_gain=3").savings[0].advice[0].cost,
        4.0 * 42.0 * 2.0 / 3.0,
    );
}

#[test]
fn a_move_to_a_slice_shows_its_latency_and_its_cost() {
    let mig_node = node("n2")
        .nvidia(&format!(
            "gpu.product={A100_80} gpu.count=1 mig.strategy=mixed mig-1g.10gb.count=7"
        ))
        .offers("mig-1g.10gb=7");
    let page = |in_time: [i64; 3]| {
        move |minute: i64| {
            let bucket = |(bound, count)| {
                format!(
                    "vllm:e2e_request_latency_seconds_bucket{{model_name=\"m\",le=\"{bound}\"}} {}\n",
                    minute * count
                )
            };
            ["1.0", "5.0", "+Inf"].into_iter().zip(in_time).map(bucket).collect::<String>()
                + &vllm("m", &format!("generation_tokens_total={}", minute * 1000))
        }
    };
    let changes = |after: Object, latencies| {
        let cluster = [
            a100_node("n1", 1),
            mig_node.clone(),
            replica("old", "gpu=1").ran("00:00", "12:00"),
            after,
        ];
        let cost_model = day(&cluster).measured([
            ("", scraped("lab/old", page([100, 100, 100]))),
            ("", scraped("lab/new", page(latencies))),
        ]);
        cost_model.efficiency("").inference.servers.remove(0).changes
    };
    let on_slice = |from| replica("new", "mig-1g.10gb=1").on("n2").bound(from);
    let [change] = &changes(on_slice("11:50"), [50, 100, 100])[..] else {
        panic!("there is not one change")
    };
    assert_eq!(
        [&*change.time, &change.before.setup, &change.after.setup],
        ["2026-11-02T11:50:00Z", "1 × A100-80GB", "1g.10gb of A100-80GB"]
    );
    assert_near(change.before.p99.unwrap().seconds, 0.99);
    assert_near(change.after.p99.unwrap().seconds, 4.92);
    assert_near(change.before.cost_per_million_tokens, 3.5 / 0.06);
    assert_near(change.after.cost_per_million_tokens, 0.5 / 0.06);
    assert!(changes(on_slice("12:00"), [0, 50, 100])[0].after.p99.unwrap().is_beyond);
    // Neither a rollout on the same hardware nor two kinds side by side is a change.
    assert_eq!(changes(replica("new", "gpu=1").bound("12:00"), [100; 3]), []);
    assert_eq!(changes(on_slice("01:00"), [100; 3]), []);
}

#[test]
fn the_cost_of_a_token_doubles_over_time_when_throughput_halves() {
    let counted = |minute: i64| minute.min(720) * 10_000 + (minute - 720).max(0) * 5000;
    let (serving, _) =
        server(|_| 80, |minute| vllm("m", &format!("generation_tokens_total={}", counted(minute))));
    let costs = serving.costs_per_million_tokens;
    assert_near(costs[0], 3.5 / 0.6);
    assert_near(costs[costs.len() - 1], 3.5 / 0.3);
}

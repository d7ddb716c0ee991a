//! Tests efficiency from usage files, collectors and inference servers through to the page.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use serde_json::{Value, json};
use slicebook_model::cluster::PhysicalGpu;
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{DAY, HOUR, Span, Zone, rfc3339};
use slicebook_model::usage::{ContainerAllocation, DeviceId, NodeSnapshot, NodeUsage, Reading};
use slicebook_test_kit::{a100_node, dump, pod};

use crate::browser::{Browser, SELECT_ALL};
use crate::collector::*;
use crate::ingest::delivery;
use crate::kubernetes::Kubernetes;
use crate::live_cluster::new;
use crate::program::*;

/// The whole day of the usual cluster's notebook, a line a minute.
pub fn sheet(percent: u32) -> String {
    let start = Zone::UTC.parse("2026-11-02").unwrap();
    let lines =
        (0..1440).map(|minute| format!("notebook,{},{percent},8192\n", start + minute * 60));
    ["pod,unix_seconds,gpu_util_percent,memory_used_mib\n".into()]
        .into_iter()
        .chain(lines)
        .collect()
}

fn efficiency(home: &Home, arguments: &str) -> Value {
    serde_json::from_str(&home.run(&format!("efficiency --format json {arguments}"))).unwrap()
}

#[test]
fn a_sheet_of_usage_explains_stored_pods() {
    let home = Home::new();
    home.write("usage.csv", sheet(20));
    home.refuses("import usage.csv", &["usage.csv", "notebook", "import their history first"]);
    home.refuses("import prices.csv", &["--prices prices.csv"]);
    home.refuses("efficiency cluster.json usage.csv", &["--history"]);
    home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"));
    let server = home.serve("");
    let report = home.report("");
    assert_eq!(
        server.ask("efficiency")["total"]["kernel"],
        json!({"value": null, "coverage": 0.0})
    );

    assert_mentions(&home.run("import usage.csv"), &["1,440 samples"]);
    let stored = efficiency(&home, "--group-by pod");
    assert_eq!(
        (&stored["rows"][1]["kernel"], &stored["rows"][1]["memory_idle_cost"]),
        (&json!({"value": 0.2, "coverage": 1.0}), &json!(54.0))
    );
    assert_eq!(
        efficiency(
            &home,
            &format!("cluster.json usage.csv --prices prices.csv {ONE_DAY} --group-by pod")
        ),
        stored
    );
    home.run("import usage.csv");
    assert_eq!(efficiency(&home, "--group-by pod"), stored);
    eventually(|| {
        (efficiency(&home, &format!("--group-by pod --server {}", server.url)) == stored)
            .then_some(())
            .ok_or(String::new())
    });
    assert_mentions(
        &home.run("efficiency"),
        &["20% of 33%", "Not measured (unknown)", "lab/notebook", "Benchmark it on a 2g.20gb"],
    );
    assert_mentions(
        &home.run("efficiency --group-by pod --format csv"),
        &["\nranker,48,120,,,,0,,0,"],
    );
    let remarks = String::from_utf8(home.pipe("plan --measured --headroom 5", b"").stderr).unwrap();
    assert_mentions(&remarks, &["1 of 2 workloads are measured, with 5% of headroom"]);

    // A later sheet corrects an earlier one, and none changes a charge.
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(sheet(60).as_bytes()).unwrap();
    home.write("usage.csv.gz", packed.finish().unwrap());
    home.run("import usage.csv.gz");
    sees(|| server.ask("efficiency")["total"]["kernel"].clone(), &["0.6"]);
    assert_eq!(home.report(""), report);
}

/// What the node `n1` tells of some minutes, in which `lab/job` keeps its GPU so busy.
pub fn sampled(start: i64, minutes: i64, permille: u32) -> DeliveryContent {
    let device = DeviceId { card: "GPU-0".into(), instance: None };
    let moment = NodeSnapshot {
        gpus: vec![PhysicalGpu { uuid: "GPU-0".into(), ..PhysicalGpu::default() }],
        readings: [(device.clone(), Reading([Some(900), Some(permille), None, None, None, None]))]
            .into(),
        allocations: vec![ContainerAllocation {
            namespace: "lab".into(),
            pod: "job".into(),
            container: "main".into(),
            device: Some(device),
            granted: None,
        }],
        ..NodeSnapshot::default()
    };
    let minute = |minute| {
        NodeUsage::from_snapshot(
            Span::new(start + minute * 60, start + minute * 60 + 60),
            moment.clone(),
        )
    };
    DeliveryContent {
        usage: Some(NodeUsage::merged((0..minutes).map(minute))),
        ..DeliveryContent::empty(Span::new(start, start + minutes * 60))
    }
}

#[test]
fn samples_roll_up_and_expire_without_touching_costs() {
    let home = Home::new();
    let today = now() / DAY * DAY;
    home.write("job.json", dump(&[a100_node("n1", 1), pod("lab/job", "gpu=1")]));
    let dates = format!("--from {} --to {}", rfc3339(today - 60 * DAY), rfc3339(today));
    home.run(&format!("import job.json --cluster lab --prices prices.csv --history {dates}"));
    let mut server = home.serve(KNOWS_TOKEN);
    let report = home.report("");
    let measured_hours = |server: &Server| {
        let total = server.ask("efficiency")["total"].clone();
        json!([
            (total["kernel"]["coverage"].as_f64().unwrap() * 1440.0).round(),
            total["kernel"]["value"]
        ])
    };
    let rows = |query| count_in(&home.database(), query);

    // An hour on each of three days, a minute at a time. The figures never wait for packing, and
    // never count twice.
    for (round, (days_ago, permille)) in [(50, 900), (20, 500), (1, 100)].into_iter().enumerate() {
        for minute in 0..60 {
            let content = sampled(today - days_ago * DAY + minute * 60, 1, permille);
            assert!(server.takes(&delivery("n1", (round as i64 * 60 + minute) as u32, content)));
            assert!(measured_hours(&server)[0].as_f64() <= Some(round as f64 + 1.0));
        }
    }
    assert!(server.takes(&delivery("n1", 180, sampled(today - DAY + HOUR, 60, 500))));
    sees(|| measured_hours(&server), &["[4.0,0.5]"]);
    sees(
        || {
            json!([
                rows("SELECT CAST(COALESCE(SUM(grain), 0) AS BIGINT) FROM rollups"),
                rows("SELECT COUNT(*) FROM usage"),
                rows("SELECT COUNT(*) FROM inbox")
            ])
        },
        &["[90300,1,1]"],
    );
    sees(|| measured_hours(&server), &["[4.0,0.5]"]);

    server.process.terminate();
    let server = home.serve("--keep-usage 30");
    sees(|| measured_hours(&server), &["[3.0,0.366667]"]);
    assert_eq!(home.report(""), report);
}

#[test]
fn the_cluster_collector_finds_inference_servers_and_scrapes_only_them() {
    let cluster = Kubernetes::start();
    let home = Home::new();
    let [scrapes, strays] = [(); 2].map(|()| Arc::new(AtomicU64::new(0)));
    let counting = |count: &Arc<AtomicU64>| {
        let count = count.clone();
        // It makes 1,000 tokens at a time, restarts once, and falls quiet. Each count stands while
        // a scrape may be lost.
        let tokens = move || {
            [7000, 8000, 9000, 1000, 2000]
                [(count.fetch_add(1, Ordering::Relaxed) / 3).min(4) as usize]
        };
        get(async move || {
            format!("vllm:generation_tokens_total{{model_name=\"synthetic\"}} {}\n", tokens())
        })
    };
    let elsewhere = listen(Router::new().fallback(counting(&strays)));
    let target = format!("{elsewhere}/metrics");
    let pods = [
        ("llm", "vllm", false, listen(Router::new().route("/metrics", counting(&scrapes)))),
        (
            "redirects",
            "vllm",
            false,
            listen(Router::new().fallback(async move || Redirect::temporary(&target))),
        ),
        (
            "floods",
            "vllm",
            false,
            listen(
                Router::new().fallback(async || "vllm:num_requests_running 1\n".repeat(200_000)),
            ),
        ),
        ("on-the-host", "vllm", true, elsewhere.clone()),
        ("trains", "pytorch", false, elsewhere),
    ];
    cluster.create(new(a100_node("n1", 8)));
    for (name, image, is_on_the_host, url) in pods {
        let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
        let container = json!({"name": "main", "image": image, "args": ["--port", port.to_string()], "resources": {"limits": {"nvidia.com/gpu": "1"}}});
        cluster.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"nodeName": "n1", "hostNetwork": is_on_the_host, "containers": [container]}}));
        let status = json!({"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]});
        cluster.patch(&format!("pod {name} --subresource status"), json!({"status": status}));
    }
    let server = home.serve(&format!("{KNOWS_TOKEN} --prices prices.csv"));
    let start = |options: &str| {
        let mut command =
            home.collector(&format!("cluster --interval 0.4 --spool spool {options}"), &server.url);
        command.env("KUBECONFIG", cluster.home.path(".kube/config"));
        home.start(command)
    };
    let mut from_outside = start("");
    eventually(|| {
        (server.gpu_seconds().as_f64() > Some(8.0 * 4.0))
            .then_some(())
            .ok_or("too few rounds".into())
    });
    from_outside.terminate();
    assert_eq!(server.ask("efficiency")["inference"]["models"], json!([]));
    let mut collector = start("--inference");
    sees(
        || server.ask("efficiency")["inference"]["models"].clone(),
        &["synthetic", "\"tokens\":4000.0"],
    );
    sees(|| server.ask("sources"), &["Metrics of 2 inference servers"]);
    collector.terminate();

    let models = server.ask("efficiency")["inference"]["models"].clone();
    let figure = |name: &str| models[0][name].as_f64().unwrap();
    assert_eq!((models.as_array().unwrap().len(), strays.load(Ordering::Relaxed)), (1, 0));
    let seconds = (figure("gpu_hours") * 3600.0).round();
    assert!((figure("cost_per_million_tokens") - seconds / 3600.0 * 2.5 / 0.004).abs() < 1e-5);
}

#[test]
fn the_page_leads_from_the_heatmap_to_a_link_and_a_plan() {
    let server = Home::new().serve(DEMO);
    let browser = Browser::open(&server.url);
    browser.click("Efficiency");
    browser.sees(".lead", "went to useful work");
    browser.click("device by device");
    browser.click("Batches and queues");
    browser.sees(".analysis .notice", "hides a split fleet");
    browser.sees(".period", "Last 7 days");
    browser.sees(".servers", "Needs batching or consolidation");
    browser.click("Tensor");
    browser.sees(".analysis h2", "Tensor activity, device by device");
    browser.click_on(".servers a", "autocomplete");
    browser.sees(".heat li", "h100-llm-01");
    browser.click("Assumptions");
    browser.fill("[name=batching_gain]", &format!("{SELECT_ALL}3\t"));
    browser.sees(".advice", "At 3× the throughput");
    browser.reload();
    browser.sees(".advice", "At 3× the throughput");

    let query = browser.url().split_once("page=efficiency&").unwrap().1.to_owned();
    for is_live in [false, true] {
        let link = json!({"subject": {"efficiency": query}, "is_live": is_live}).to_string();
        let link: Value = serde_json::from_str(
            server
                .request("api/v1/links", &[("content-type", "application/json")], Some(&link))
                .body(),
        )
        .unwrap();
        let page = request(link["url"].as_str().unwrap(), &[], None).into_body();
        assert!(
            page.contains("demo/code-15B")
                && !["<script", "chat-70b", "href=\"?"].iter().any(|part| page.contains(part))
        );
    }
    browser.click("Plan by measured needs");
    browser.click("What this plan assumes");
    browser.sees(".fold", "candidates to benchmark");
    browser.sees(".evidence", "vLLM reserves up front");
}

crate::also_on_postgres!(
    a_sheet_of_usage_explains_stored_pods,
    samples_roll_up_and_expire_without_touching_costs,
);

//! Tests files that are dropped on the page and read in the browser.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use slicebook_test_kit::*;

use crate::browser::*;
use crate::collector::listen;
use crate::program::*;

const POD_YAML: &str = "\
kind: Pod
metadata: {name: trainer, namespace: lab, labels: {team: vision}}
spec: {nodeName: n1, containers: [{resources: {limits: {nvidia.com/gpu: 1}}}]}
";

#[test]
fn dropped_files_give_the_report_and_nothing_leaves_the_browser() {
    let home = Home::new();
    let server = home.serve(DEMO);
    let browser = Browser::open(&server.url);
    browser.sees(".breakdown", "research");
    let fetched_before = browser.fetched().len();
    let utf16: Vec<u8> =
        format!("\u{feff}{POD_YAML}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let files = [home.path("cluster.json"), home.write("pod.yaml", utf16), home.path("prices.csv")];
    browser.drop_files(&files);
    browser.sees(".banner", "cluster.json, pod.yaml, prices.csv");
    assert_eq!(
        browser.table(),
        [
            "search 50.0% 2.00 $5.00 $3,650.00",
            &format!("{HOSTILE} 25.0% 1.00 $2.50 $1,825.00"),
            "vision 25.0% 1.00 $2.50 $1,825.00",
            "Total 4.00 $10.00 $7,300.00",
        ]
    );
    assert!(browser.fetched()[fetched_before..].iter().all(|url| url.contains("/worker")));
    assert_eq!(browser.run("return document.body.querySelectorAll('script').length", &[]), 0);

    drop(server);
    browser.click_on("tbody a", "search");
    browser.sees(".breakdown", "ranker");
    browser.click("Export");
    browser.click("CSV");
    assert!(browser.downloaded("gpu-cost-run-rate.csv").ends_with("ranker,shop,2,5,0,USD\n"));
    browser.click("Fleet");
    browser.sees(".node", "Nothing idle");
}

#[test]
fn no_request_carries_a_name_from_a_dropped_file() {
    let home = Home::new();
    home.run("site site");
    let folder = home.path("site");
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = heads.clone();
    let host =
        listen(axum::Router::new().fallback(async move |head: axum::http::request::Parts| {
            seen.lock().unwrap().push(format!("{} {:?}", head.uri, head.headers));
            let name =
                Some(&head.uri.path()[1..]).filter(|name| !name.is_empty()).unwrap_or("index.html");
            let kinds = [
                ("html", "text/html"),
                ("js", "text/javascript"),
                ("wasm", "application/wasm"),
                ("css", "text/css"),
            ];
            let kind = kinds
                .into_iter()
                .find(|(ending, _)| name.ends_with(ending))
                .map_or("image/svg+xml", |kind| kind.1);
            (
                [("content-type", kind), ("cache-control", "no-store")],
                std::fs::read(folder.join(name)).unwrap_or_default(),
            )
        }));
    let browser = Browser::open(&host);
    browser.drop_files(&[home.path("cluster.json")]);
    browser.click_on("tbody a", "search");
    browser.sees(".breakdown", "ranker");
    assert!(browser.url().contains("search"));
    browser.run("return fetch('icon.svg').then(reply => reply.status)", &[]);
    browser.reload();
    browser.sees("main", "Open files");
    let heads = heads.lock().unwrap().join("\n");
    assert!(heads.contains("referer") && !heads.contains("search"), "{heads}");
}

#[test]
fn after_a_reload_the_same_files_bring_back_the_same_view() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    let files = [home.path("cluster.json"), home.path("prices.csv")];
    home.write(
        "cluster.json",
        dump(&[cluster(), vec![pod("a/done", "cpu=1").ran("01:00", "02:00")]].concat()),
    );
    browser.drop_files(&files);
    for name in ["Change files", "These files are a history", "Open"] {
        browser.click(name);
    }
    browser.sees(".period", "All data");
    browser.click_on("tbody a", "search");
    browser.sees(".breakdown", "ranker");
    let table = browser.table();
    browser.reload();
    browser.sees(".empty", "Open the same files again");
    browser.choose(".empty input[type=file]", &files);
    assert_eq!(browser.table(), table);
}

#[test]
fn a_fault_is_named_and_can_be_mended_by_adding_a_file() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    std::fs::File::create(home.path("huge.json")).unwrap().set_len(501 << 20).unwrap();
    for (file, cause) in [
        (home.path("huge.json"), "huge.json: the file is larger than the limit of 500 MiB"),
        (home.write("cut.json", &dump(&cluster())[..500]), "cut.json: the file is cut short"),
        (home.path("prices.csv"), "needs a cluster dump"),
    ] {
        browser.drop_files(&[file]);
        browser.sees("dialog [role=alert]", cause);
        browser.click("Cancel");
    }
    browser.drop_files(&[home.write("pod.yaml", POD_YAML)]);
    browser.sees("dialog [role=alert]", "no nodes");
    browser.drop_files(&[home.write("nodes.json", dump(&[a100_node("n1", 2)]))]);
    browser.sees(".breakdown", "vision");
}

#[test]
fn a_second_cluster_is_named_and_prices_set_meanwhile_are_kept() {
    let home = Home::new();
    let server = home.serve("");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.drop_files(&[home.path("cluster.json")]);
    browser.click("Set a price");
    browser.fill("[name=amount]", &format!("10{ENTER}"));
    browser.sees(".prices", "Your price");
    browser.drop_files(&[home.write("west.json", dump(&[a100_node("n1", 4).uid("west")]))]);
    browser.fill(".files li:last-child input", &format!("west{ENTER}"));
    browser.sees(".banner", "west.json");
    browser.click("Report");
    browser.sees(".total-cost", "$19.00");
    browser.sees(".footnotes", "2 nodes in 2 clusters");
    browser.drop_files(&[
        home.write("newer.csv", "instance_type,capacity_type,gpu_hourly\nbox,on-demand,1")
    ]);
    browser.sees(".total-cost", "$8.00");
    assert_eq!(server.ask("prices")["rows"], json!([]));
}

#[test]
fn the_page_shows_progress_and_goes_on_drawing_while_a_large_file_is_read() {
    let home = Home::new();
    let pods = (0..20_000).map(|index| pod(&format!("bulk/p{index}"), "cpu=1m"));
    let large =
        home.write("large.json", dump(&cluster().into_iter().chain(pods).collect::<Vec<_>>()));
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    let watch = "window.drawn = new Set();
        (function frame() { drawn.add(document.querySelector('progress')?.value ?? 0); requestAnimationFrame(frame) })()";
    browser.run(watch, &[]);
    browser.drop_files(&[large]);
    browser.sees(".breakdown", "search");
    assert!(browser.run("return drawn.size", &[]).as_u64() > Some(2));
}

/// Speaks to the worker as the page does, and returns each reply.
const ASK_WORKER: &str = "const [calls] = arguments, worker = new Worker('worker.js', {type: 'module'}), replies = [];
    return new Promise(resolve => worker.onmessage = ({data}) => {
        const signal = JSON.parse(data);
        if (signal === 'Ready') calls.forEach((call, number) => worker.postMessage([JSON.stringify([number, call]), ...carrier.files]));
        if (signal.Reply && replies.push(signal.Reply[1]) === calls.length) resolve(replies);
    })";

#[test]
fn wasm_and_native_give_identical_answers() {
    let home = Home::new();
    let mut random = fastrand::Rng::with_seed(1);
    let mut time = |month| {
        format!(
            "2026-{month}-{:02}T{:02}:{:02}:07Z",
            random.u8(1..29),
            random.u8(0..24),
            random.u8(0..60)
        )
    };
    let sliced = a100_node("n2", 2)
        .nvidia("mig.strategy=mixed mig-1g.10gb.count=11")
        .offers("gpu=0 mig-1g.10gb=11");
    let pods = (0..300).map(|index| {
        let (node, requests) =
            [("n1", "gpu=1 cpu=3"), ("n2", "mig-1g.10gb=1 memory=7Gi")][index % 2];
        pod(&format!("ns{}/p{index}", index % 11), requests)
            .on(node)
            .labels(&format!("team=t{}", index % 13))
            .ran(&time(10), &time(10))
    });
    let nodes = [a100_node("n1", 8).instance_type("p4de.24xlarge").region("us-east-1"), sliced];
    let history =
        home.write("history.json", dump(&nodes.into_iter().chain(pods).collect::<Vec<_>>()));
    let server = home.serve("history.json --history --prices prices.csv");
    let urls = [
        "report?group_by=namespace,category&bin=day&tz=Europe/Berlin",
        "report.csv?group_by=label:team,node&share_idle=true&bin=week",
        "dashboard?group_by=label:team,idle_reason&from=2026-10-15&to=2026-10-22&compare=true",
        "charges?filter=namespace=ns3",
        "fleet?to=2026-10-15",
        "prices",
    ];
    let browser = Browser::open(&server.url);
    browser.stage_files(&[history, home.path("prices.csv")]);
    let open = json!({"Open": {"clusters": ["default", "default"], "is_history": true}});
    let calls: Value = [open].into_iter().chain(urls.map(|url| json!({"Ask": url}))).collect();
    let replies = browser.run(ASK_WORKER, &[calls]);
    for (url, reply) in urls.iter().zip(&replies.as_array().unwrap()[1..]) {
        assert_eq!(
            reply["Ok"],
            *server.request(&format!("api/v1/{url}"), &[], None).body(),
            "{url}"
        );
    }
}

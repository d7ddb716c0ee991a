//! Tests reports on a cluster with three vendors' accelerators and an unknown one.

use serde_json::{Value, json};
use slicebook_test_kit::*;

use crate::browser::*;
use crate::program::*;

const PRICES: &str = "gpu_model,gpu_hourly\na100 80gb,2\nmi300x,3\ntrainium,1\n";

fn mixed_cluster() -> Vec<Object> {
    vec![
        a100_node("n1", 4).offers("rdma/hca=1k").labels("example.com/pool=cheap"),
        node("amd")
            .labels("amd.com/gpu.product-name=AMD_Instinct_MI300X_OAM")
            .offers("amd.com/cpx_nps4=16"),
        node("trn")
            .instance_type("trn1.2xlarge")
            .offers("aws.amazon.com/neuron=1 aws.amazon.com/neuroncore=2 vpc.amazonaws.com/efa=1"),
        node("other").offers("example.com/npu=4 example.com/dongle=1"),
        pod("shop/ranker", "gpu=3").labels("team=search"),
        pod("lab/trainer", "amd.com/cpx_nps4=4").on("amd").labels("team=vision"),
        pod("lab/compiler", "aws.amazon.com/neuroncore=1").on("trn").labels("team=speech"),
        pod("lab/pioneer", "example.com/npu=1").on("other").labels("team=robots"),
    ]
}

fn home() -> Home {
    let home = Home::new();
    home.write("cluster.json", dump(&mixed_cluster()));
    home.write("prices.csv", PRICES);
    home
}

/// Each row's group, GPU-hours and cost, in order of group.
fn rows(report: &Value) -> Value {
    let mut rows = report["rows"].as_array().unwrap().clone();
    rows.sort_by_key(|row| row["group"].to_string());
    rows.iter().map(|row| json!([row["group"], row["gpu_hours"], row["cost"]])).collect()
}

#[test]
fn the_command_counts_each_vendor_and_names_the_rest() {
    let home = home();
    let report = home.report("cluster.json --prices prices.csv --group-by vendor,label:team");
    assert_eq!(
        rows(&report),
        json!([
            [["amd", "__idle__"], 1.5, 4.5],
            [["amd", "vision"], 0.5, 1.5],
            [["aws", "__idle__"], 0.5, 0.5],
            [["aws", "speech"], 0.5, 0.5],
            [["nvidia", "__idle__"], 1.0, 2.0],
            [["nvidia", "search"], 3.0, 6.0],
        ])
    );
    assert_eq!(report["notes"].as_array().unwrap().len(), 3);
    assert_mentions(
        &report["notes"].to_string(),
        &[
            "`example.com/npu,PRICE`",
            "`example.com/dongle,0`",
            "(other)",
            "Nodes without accelerators",
        ],
    );

    home.write(
        "prices.csv",
        "gpu_model,resource,gpu_hourly,gpus\n,,1,\n,example.com/npu,5,\n,example.com/dongle,,0\n",
    );
    let report = home
        .report("cluster.json --prices prices.csv --filter vendor=example --group-by label:team");
    assert_eq!(rows(&report), json!([[["__idle__"], 3.0, 15.0], [["robots"], 1.0, 5.0]]));
    assert_eq!(report["notes"], json!([]));
    let spot = home.report(
        "cluster.json --spot-label example.com/pool --filter capacity_type=spot --group-by node",
    );
    assert_eq!(rows(&spot), json!([[["n1"], 4.0, 0.0]]));
}

#[test]
fn dropped_on_the_page_it_gives_the_same_report() {
    let home = home();
    let server = home.serve("");
    let browser = Browser::open(&server.url);
    browser.drop_files(&[home.path("cluster.json"), home.path("prices.csv")]);
    browser.sees(".breakdown", "vision");
    assert_eq!(
        browser.table(),
        [
            "Idle 46.7% 3.00 $7.00 $5,110.00",
            "search 40.0% 3.00 $6.00 $4,380.00",
            "vision 10.0% 0.50 $1.50 $1,095.00",
            "speech 3.3% 0.50 $0.50 $365.00",
            "Total 7.00 $15.00 $10,950.00",
        ]
    );
    browser.sees("main", "example.com/npu on 1 node (other) is not counted");
    browser.click("Fleet");
    for model in ["MI300X", "Trainium", "A100"] {
        browser.sees(".node", model);
    }
    browser.click_on("summary", "Some devices are not counted");
    browser.sees("details", "example.com/npu on 1 node (other)");

    // What is set on the page outlasts the next file.
    browser.click("Settings");
    browser.click("Count it: example.com/npu");
    browser.fill("[name=amount]", &format!("5{ENTER}"));
    browser.sees(".prices", "Your price");
    browser.click("Spot labels");
    browser.fill("[name=labels]", "example.com/pool");
    browser.click("Save");
    browser.sees(".prices", "spot");
    browser.drop_files(&[
        home.write("more.json", dump(&[pod("lab/late", "example.com/npu=1").on("other")]))
    ]);
    browser.click("Keep it");
    browser.click_on("dialog button", "Open");
    browser.sees(".banner", "more.json");
    browser.sees(".prices", "spot");
    browser.click("Report");
    browser.sees(".breakdown", "robots");
}

#[test]
fn a_price_row_counts_what_was_stored_before_it() {
    let home = home();
    home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"));
    let mut server = home.serve("");
    let browser = Browser::open(&format!("{}?page=prices", server.url));
    browser.click("Not an accelerator: example.com/dongle");
    browser.sees("main:not(:has([aria-label='Count it: example.com/dongle']))", "Not counted");
    browser.click("Count it: example.com/npu");
    browser.fill("[name=amount]", &format!("5{ENTER}"));
    browser.sees("main:not(:has([aria-label^='Count it']))", "example.com/npu");
    browser.click("Spot labels");
    browser.fill("[name=labels]", "no label");
    browser.click("Save");
    browser.sees("dialog [role=alert]", "is not a node label");
    browser.fill("[name=labels]", "example.com/pool=cheap");
    browser.click("Save");
    browser.sees(".prices", "spot");
    server.process.terminate();

    let report = home.report("--filter vendor=example --group-by label:team");
    assert_eq!(
        report["total"],
        json!({"gpu_hours": 96.0, "cost": 480.0, "unpriced_gpu_hours": 0.0})
    );
    assert_eq!(
        rows(&home.report("--filter capacity_type=spot --group-by node")),
        json!([[["n1"], 96.0, 192.0]])
    );
}

crate::also_on_postgres!(a_price_row_counts_what_was_stored_before_it);

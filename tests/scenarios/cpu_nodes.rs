//! Nodes without accelerators: what prices them, who pays for them, and what they leave unchanged.

use serde_json::json;
use slicebook_accounting::note::DataProblem;
use slicebook_accounting::price::PriceColumn;
use slicebook_accounting::report::Scope;
use slicebook_api::{Charges, Overview, PriceList};
use slicebook_model::cluster::BatchSource;
use slicebook_test_kit::*;

use crate::bills::{FOCUS, file};
use crate::scenario::*;
use crate::watch::{cost_model, whole};

const BY_NODE: &str = "instance_type,gpu_hourly,node_hourly\nbox,2.80,\nplain,,10";
const BY_UNIT: &str =
    "instance_type,gpu_hourly,vcpu_hourly,gib_hourly\nbox,2.80,,\nplain,,0.03,0.004";
const ONLY_GPUS: &str = "instance_type,gpu_hourly\nbox,2.80";

/// It has 64 CPUs and 256 GiB.
fn plain_node(name: &str) -> Object {
    node(name).instance_type("plain")
}

/// A worker on all eight GPUs of `n1`, and its head on a quarter of `n2`.
fn ray() -> Vec<Object> {
    vec![
        a100_node("n1", 8),
        pod("ray/worker", "gpu=8"),
        plain_node("n2").set("spec providerID", "aws:///a/i-2").labels("rack=a1"),
        pod("ray/head", "cpu=16 memory=64Gi").on("n2").labels("role=head"),
    ]
}

/// Without earlier days, which a month would count as unobserved.
fn ray_from_midnight() -> Vec<Object> {
    ray().into_iter().map(|object| object.created("00:00")).collect()
}

fn unpriced_types(scenario: &Scenario, query: &str) -> Vec<String> {
    let notes = scenario.report(query).notes.into_iter();
    let unpriced = notes.filter(|note| note.problem == DataProblem::NoPriceWithoutGpus);
    unpriced.flat_map(|note| note.subjects).map(|subject| subject.to_string()).collect()
}

#[test]
fn a_head_on_a_cpu_node_is_part_of_its_teams_cost_and_of_no_gpu_report() {
    snapshot(&ray())
        .priced(BY_NODE)
        .costs("namespace", &[("ray", 24.9), ("__idle__", 7.5)])
        .costs("namespace&filter=category = gpu", &[("ray", 22.4)])
        .costs("category&filter=node = n2", &[("cpu", 6.0), ("ram", 4.0)])
        .hours("node", &[("n1", 8.0)])
        .has_no_notes();
}

#[test]
fn unit_rates_price_each_vcpu_and_gib() {
    snapshot(&ray()).priced(BY_UNIT).costs(
        "namespace,category&filter=node = n2",
        &[("ray cpu", 0.48), ("ray ram", 0.256), ("__idle__ cpu", 1.44), ("__idle__ ram", 0.768)],
    );
}

#[test]
fn only_a_row_that_names_it_or_has_unit_rates_prices_it() {
    let objects = [plain_node("n2").region("north").labels("rack=a1 agentpool=heads")];
    for (prices, cost) in [
        ("node,node_hourly\nn2,10", 10.0),
        ("node_pool,node_monthly\nheads,7300", 10.0),
        ("node_label,node_hourly\nrack=a1,10", 10.0),
        ("vcpu_hourly\n0.5", 32.0),
        ("node_hourly\n10", 0.0),
        ("region,cluster,capacity_type,node_hourly\nnorth,default,on-demand,10", 0.0),
        ("node,gpu_hourly\nn2,10", 0.0),
        // The more specific row cannot price it, and so is passed over.
        ("node,gpu_hourly,gib_hourly\nn2,10,\n,,0.5", 128.0),
        ("node,discount_percent,gib_hourly\nn2,10,\n,,0.5", 128.0),
        ("node_hourly,gib_hourly\n10,0.5", 128.0),
    ] {
        assert_eq!(snapshot(&objects).priced(prices).report("").total.cost, cost, "{prices}");
    }
}

#[test]
fn unit_rates_never_change_what_a_gpu_costs() {
    let gpu_node = || snapshot(&[a100_node("n1", 8)]);
    gpu_node()
        .priced("gpu_hourly,vcpu_hourly,gib_hourly\n2,0.03,0.004")
        .costs("category", &[("gpu", 16.0), ("cpu", 1.92), ("ram", 1.024)]);
    gpu_node()
        .priced("node,gpu_hourly,vcpu_hourly\n,2,\nn1,,0.03")
        .costs("category", &[("gpu", 16.0)])
        .notes(&["No node matches 1 price row (n1)"]);
    gpu_node()
        .priced("node_hourly,vcpu_hourly\n100,0.03")
        .costs("category", &[("gpu", 95.0), ("cpu", 3.0), ("ram", 2.0)]);
    let total = gpu_node().priced("vcpu_hourly\n0.03").report("").total;
    assert_eq!((total.cost, total.unpriced_gpu_hours), (0.0, 8.0));
}

#[test]
fn without_a_price_it_is_in_no_row_and_only_reports_that_would_include_it_say_so() {
    let mut scenario = day(&ray()).priced(ONLY_GPUS);
    scenario.costs("node,namespace", &[("n1 ray", 24.0 * 22.4)]);
    for query in ["", "filter=category = ram", "filter=label:role = head", "share_idle"] {
        assert_eq!(unpriced_types(&scenario, query), ["plain"], "{query}");
    }
    for query in ["filter=category = gpu", "filter=node = n1", "filter=pod = worker"] {
        assert_eq!(scenario.report(query).notes, [], "{query}");
    }
    scenario.scope = Scope::Confined("namespace = other".parse().unwrap());
    assert_eq!(scenario.report("").notes, []);
}

#[test]
fn the_time_before_its_price_begins_is_left_out() {
    let prices =
        "instance_type,gpu_hourly,node_hourly,from\nbox,2.80,,\nplain,,10,2026-11-02 18:00";
    let scenario = day(&ray()).priced(prices);
    scenario.costs("namespace&filter=node = n2", &[("ray", 15.0), ("__idle__", 45.0)]);
    assert_eq!(unpriced_types(&scenario, ""), ["plain"]);
    assert_eq!(scenario.report("from=2026-11-02T18:00:00Z").notes, []);

    let charges: Charges = scenario.ask("charges?filter=pod = head");
    let lines: Vec<_> = charges.lines.iter().map(|line| (&*line.share, &*line.hours)).collect();
    assert_eq!(lines, [("1/4", "6"); 2]);
    assert_mentions(&charges.lines[0].rate_source, &["10 USD an hour", "60% of it is for its CPU"]);
    let focus = scenario.body("focus.csv?bin=hour").unwrap();
    assert_eq!(focus.lines().filter(|line| line.contains("ray/head")).count(), 6);
}

#[test]
fn without_a_price_it_blocks_no_export_or_closing() {
    let october = history(&[("2026-10-01T00:00:00Z", "2026-11-01T00:00:00Z", &ray())]);
    let closed = october.priced(ONLY_GPUS).closing("month=2026-10");
    assert_close(closed.statement("month=2026-10").charged.cost.value, 744.0 * 22.4);
    let focus = closed.body("focus.csv?bin=month").unwrap();
    assert_eq!(focus.lines().count(), 2, "{focus}");
}

#[test]
fn statements_and_focus_include_it() {
    let scenario = day(&ray_from_midnight()).priced(BY_NODE);
    assert_close(scenario.statement("month=2026-11").charged.cost.value, 24.0 * 32.4);
    let focus = scenario.body("focus.csv").unwrap();
    let head = focus.lines().find(|line| line.contains("ray/head")).unwrap();
    assert_mentions(head, &["60.000000000,6.000000000,Hours", "64 vCPU, 256 GiB"]);
}

#[test]
fn a_bill_prices_it_and_reconciles() {
    let bill = file(FOCUS, &[("00:00", "02:00", "i-2,Usage,Hours,20,20,")]);
    let billed = day(&ray_from_midnight()).priced(ONLY_GPUS).billed(&bill);
    billed.costs("category&filter=node = n2", &[("cpu", 12.0), ("ram", 8.0)]);
    assert_eq!(billed.reconciled(), [20.0, 5.0, 15.0, 0.0, 537.6]);
    assert_eq!(billed.priced(BY_NODE).reconciled(), [20.0, 5.0, 15.0, 0.0, 757.6]);
}

#[test]
fn virtual_and_stopped_nodes_stay_out() {
    let stopped = plain_node("n4").tainted("node.cloudprovider.kubernetes.io/shutdown").set(
        "status conditions",
        json!([{"type": "Ready", "status": "False", "lastTransitionTime": at("00:00")}]),
    );
    let others = [plain_node("n3").labels("type=virtual-kubelet"), stopped];
    snapshot(&[&ray()[..], &others].concat())
        .priced(BY_NODE)
        .costs("node", &[("n1", 22.4), ("n2", 10.0)])
        .has_no_notes();
}

#[test]
fn its_idle_is_shared_by_what_pods_cost_on_such_nodes() {
    let objects = [
        a100_node("n1", 8),
        pod("lab/train", "gpu=4"),
        plain_node("n2"),
        pod("web/front", "cpu=32").on("n2"),
        node("n3").instance_type("small"),
        pod("etl/load", "memory=128Gi").on("n3"),
    ];
    // `web` costs 3 an hour and `etl` 1, so they take 8.25 and 2.75 of the idle 11.
    let flat = "instance_type,gpu_hourly,node_hourly,from\nbox,1,,\nplain,,10,\nsmall,,5,";
    let stepped = format!("{flat}\nplain,,99,2026-11-02 12:00\nsmall,,99,2026-11-02 12:00");
    for prices in [flat, &stepped] {
        let shared = "namespace&share_idle&to=2026-11-02T01:00:00Z";
        day(&objects)
            .priced(prices)
            .costs(shared, &[("lab", 8.0), ("web", 11.25), ("etl", 3.75)])
            .costs(&format!("{shared}&filter=namespace = etl"), &[("etl", 3.75)])
            .costs(&format!("{shared}&filter=category = ram"), &[("web", 3.75), ("etl", 2.25)])
            .costs(&format!("{shared}&filter=category = gpu"), &[("lab", 8.0)]);
    }
    snapshot(&objects[..3])
        .priced(BY_NODE)
        .costs("namespace&share_idle", &[("lab", 22.4), ("__idle__", 10.0)]);
}

#[test]
fn nothing_that_is_about_gpus_changes() {
    let with = day(&ray()).priced(BY_NODE);
    let without = day(&ray()[..2]).priced(ONLY_GPUS);
    let gpu_report = "report?filter=category = gpu&group_by=node,namespace&share_idle";
    for url in [gpu_report, "dashboard?filter=category = gpu", "fleet", "findings", "efficiency"] {
        assert_eq!(with.body(url).unwrap(), without.body(url).unwrap(), "{url}");
    }
    let labels = |scenario: &Scenario| scenario.ask::<Overview>("overview").labels;
    assert_eq!(labels(&with), labels(&without));
}

#[test]
fn a_cluster_without_any_gpu_is_counted_but_has_no_gpus() {
    let scenario = day(&ray()[2..]).priced(BY_NODE);
    scenario
        .costs("namespace", &[("ray", 60.0), ("__idle__", 180.0)])
        .costs("namespace&range=now", &[("ray", 2.5), ("__idle__", 7.5)])
        .notes(&["No node shows an accelerator"]);
    assert!(!scenario.ask::<Overview>("overview").has_gpus);
    assert!(scenario.cost_model.coverage().is_empty());
}

#[test]
fn a_row_can_give_it_gpus_for_a_time() {
    let prices = "node,node_hourly,gpus,from,to\nn2,10,,,\nn2,,2,2026-11-02 06:00,2026-11-02 12:00";
    day(&ray()[2..])
        .priced(prices)
        .hours("node", &[("n2", 12.0)])
        .costs("category", &[("gpu", 57.0), ("cpu", 109.8), ("ram", 73.2)]);
}

#[test]
fn a_watch_and_a_backfill_count_it_as_files_do() {
    for source in [BatchSource::Watch, BatchSource::Prometheus] {
        cost_model(&[whole(source, ["00:00", "01:00"], &ray())])
            .priced(BY_NODE)
            .costs("namespace", &[("ray", 24.9), ("__idle__", 7.5)]);
    }
}

#[test]
fn the_prices_page_lists_it_after_the_gpu_types_and_offers_a_row_that_spares_them() {
    let same_type_as_gpus = node("n3");
    let objects = [ray(), vec![same_type_as_gpus]].concat();
    let prices: PriceList = snapshot(&objects).priced(BY_NODE).ask("prices");
    let listed: Vec<_> =
        prices.types.iter().map(|it| (it.has_gpus, it.hourly.is_some(), &*it.hardware)).collect();
    let plain = "64 vCPU, 256 GiB";
    assert_eq!(
        listed,
        [(true, true, "8 × A100-80GB"), (false, false, plain), (false, true, plain)]
    );
    let columns: Vec<_> = prices.types[1].form.keys().copied().collect();
    assert_eq!(columns, [PriceColumn::Node, PriceColumn::Cluster]);
    assert_eq!(prices.rows.iter().map(|row| row.nodes).collect::<Vec<_>>(), [1, 1]);
}

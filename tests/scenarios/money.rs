//! Tests which price applies to a node, and the cost that follows from it.

use slicebook_accounting::price::{PriceColumn, PriceEdit};
use slicebook_api::PriceList;
use slicebook_test_kit::*;

use crate::scenario::*;

const P4D_HOURLY: f64 = 21.957642;

fn p4d() -> Object {
    node("n1").instance_type("p4d.24xlarge").region("us-east-1").offers("gpu=8")
}

#[test]
fn a_nodes_price_is_split_into_gpu_cpu_and_ram() {
    snapshot(&[a100_node("n1", 4), pod("a/one", "gpu=1 cpu=8000m memory=64Gi")])
        .priced("instance_type,node_hourly\nbox,20")
        .costs("category&filter=namespace = a", &[("gpu", 4.75), ("cpu", 0.075), ("ram", 0.1)])
        .costs(
            "category&filter=namespace = __idle__",
            &[("gpu", 14.25), ("cpu", 0.525), ("ram", 0.3)],
        );
}

#[test]
fn a_cloud_node_takes_its_list_price_or_a_discount_off_it() {
    let labels = format!(
        "mig.strategy=single gpu.product={A100_40}-MIG-1g.5gb gpu.count=56 gpu.memory=4864"
    );
    let cost_model = snapshot(&[p4d().nvidia(&labels).offers("gpu=56"), pod("a/one", "gpu=4")])
        .priced("gpu_hourly");
    cost_model
        .costs("category&filter=namespace = a", &[("gpu", P4D_HOURLY * 0.95 * 4.0 / 56.0)])
        .has_no_notes();
    cost_model
        .priced("instance_type,discount_percent\np4d.24xlarge,30")
        .costs("node", &[("n1", P4D_HOURLY * 0.7)]);
}

#[test]
fn the_more_specific_row_wins_in_the_order_of_the_columns() {
    let rows = [
        "n1,,,,,,6",
        ",box,,,,,5",
        ",,a100 80gb,,,,4",
        ",,,on-demand,,,3",
        ",,,,north,,2",
        ",,,,,default,1",
    ];
    for first in 0..rows.len() {
        let sheet = format!(
            "node,instance_type,gpu_model,capacity_type,region,cluster,gpu_hourly\n{}",
            rows[first..].join("\n")
        );
        snapshot(&[a100_node("n1", 1).region("north")])
            .priced(&sheet)
            .costs("node", &[("n1", (6 - first) as f64)]);
    }
}

#[test]
fn a_price_holds_from_its_time_and_a_snapshot_takes_todays() {
    let sheet =
        "instance_type,gpu_hourly,from\nbox,3,\nbox,2,2026-11-02T10:00:00Z\nbox,9,2027-06-01";
    day(&[
        a100_node("n1", 1).created("04:00").deleted("16:00"),
        pod("a/one", "gpu=1").bound("08:00"),
    ])
    .priced(sheet)
    .costs("namespace", &[("a", 18.0), ("__idle__", 12.0)]);
    snapshot(&[a100_node("n1", 1)]).priced(sheet).costs("node", &[("n1", 2.0)]);
}

#[test]
fn a_month_is_730_hours() {
    snapshot(&[a100_node("n1", 1)])
        .priced("node,node_monthly\nn1,1460")
        .costs("node", &[("n1", 2.0)]);
}

#[test]
fn no_price_is_not_a_price_of_zero() {
    let cost_model = snapshot(&[
        a100_node("n1", 1),
        a100_node("n2", 2).instance_type("lab-rig"),
        pod("a/one", "gpu=1"),
    ]);
    let total = cost_model.notes(&["lab-rig", "n2"]).report("").total;
    assert_eq!((total.gpu_hours, total.cost, total.unpriced_gpu_hours), (3.0, RATE, 2.0));
    let free = cost_model.priced("gpu_model,gpu_hourly\nA100-80GB,0");
    assert_eq!(free.has_no_notes().report("").total.unpriced_gpu_hours, 0.0);
}

#[test]
fn a_spot_node_never_takes_the_on_demand_list_price() {
    for label in [
        "karpenter.sh/capacity-type=spot",
        "eks.amazonaws.com/capacityType=SPOT",
        "kubernetes.azure.com/scalesetpriority=spot",
        "cloud.google.com/gke-spot=true",
        "cloud.google.com/gke-preemptible=true",
    ] {
        let cost_model = snapshot(&[p4d().labels(label), pod("a/one", "gpu=1")]);
        assert!(
            cost_model.hours("capacity_type", &[("spot", 8.0)]).report("").total.cost
                < P4D_HOURLY * 0.9
        );
        cost_model
            .priced("instance_type,node_hourly\np4d.24xlarge,20")
            .notes(&["Spot", "capacity_type"]);
    }
}

#[test]
fn list_prices_count_through_each_months_exchange_rate() {
    let in_euros = |rates: &[&str]| {
        let exchange_rates = rates.iter().map(|rate| rate.to_string()).collect();
        history(&[("2026-10-31", "2026-11-02", &[p4d(), pod("a/one", "gpu=1")])])
            .edited(PriceEdit::Currency { code: "eur".into(), exchange_rates })
    };
    let report = in_euros(&["0.9", "2026-11=0.8"]).report("");
    assert_eq!(report.currency, "EUR");
    assert!((report.total.cost - P4D_HOURLY * 24.0 * 1.7).abs() < 1e-5);
    assert_eq!(
        in_euros(&["2026-11=0.8"]).notes(&["exchange rate"]).report("").total.unpriced_gpu_hours,
        8.0 * 24.0
    );
}

#[test]
fn a_year_of_sevenths_is_exact() {
    let objects =
        [crate::shares::mixed(A100_80, 1, "mig-1g.10gb=7"), pod("a/one", "mig-1g.10gb=1")];
    let report =
        history(&[("2026-01-01", "2027-01-01", &objects)]).report("filter=namespace = a&bin=hour");
    assert_eq!((report.rows.len(), report.total.cost), (8760, 4380.0));
    assert_close(report.total.gpu_hours, 8760.0 / 7.0);
}

#[test]
fn unpriced_types_are_listed_first_with_another_regions_price_to_start_from() {
    let cost_model =
        snapshot(&[p4d(), p4d().set("metadata name", "n2").uid("2").region("mars-north-1")]);
    let first = cost_model.ask::<PriceList>("prices").types.remove(0);
    assert_eq!((first.region.as_deref(), &first.hourly), (Some("mars-north-1"), &None));
    assert_mentions(&first.borrowed_from.unwrap(), &["AWS list price in"]);
    let start: f64 = first.form[&PriceColumn::NodeHourly].parse().unwrap();
    cost_model
        .edited(PriceEdit::Set(first.form))
        .costs("node", &[("n1", P4D_HOURLY), ("n2", start)]);
}

#[test]
fn a_currency_of_small_units_holds_a_large_fleets_years() {
    let fleet: Vec<Object> = (0..200).map(|number| a100_node(&format!("n{number}"), 8)).collect();
    let objects = [fleet, vec![pod("a/one", "gpu=2")]].concat();
    let rates = vec!["25000".parse().unwrap()];
    let cost_model = history(&[("2026-01-01T00:00:00Z", "2036-01-01T00:00:00Z", &objects)])
        .priced("node_hourly\n98.32")
        .edited(PriceEdit::Currency { code: "VND".into(), exchange_rates: rates });
    let hourly = 2_458_000.0_f64;
    let hours = 3652.0 * 24.0;
    assert_eq!(cost_model.report("range=all").total.cost, (200.0 * hourly * hours).round());
    let allocated =
        cost_model.report("month=2026-10&filter=namespace = a and category = gpu").total.cost;
    assert_eq!(allocated, (hourly * 0.95 / 4.0 * 744.0).round());
    assert_mentions(&cost_model.body("statements?month=2026-10").unwrap(), &["434,328,600.00"]);
    assert_mentions(&cost_model.body("prices").unwrap(), &["291,887.50"]);
    assert_mentions(&cost_model.body("efficiency?month=2026-10").unwrap(), &["434328600"]);
}

#[test]
fn costs_that_grow_past_the_limit_are_unpriced_and_say_why() {
    let fleet: Vec<Object> = (0..200).map(|number| a100_node(&format!("n{number}"), 1)).collect();
    let cost_model = history(&[("2026-01-01T00:00:00Z", "2026-11-01T00:00:00Z", &fleet)])
        .priced("node_hourly\n9832000");
    let report = cost_model.report("range=all");
    assert_eq!((report.total.cost, report.total.unpriced_gpu_hours), (0.0, 200.0 * 304.0 * 24.0));
    assert_mentions(&format!("{:?}", report.notes), &["mistyped price"]);
    assert_mentions(
        &cost_model.cost_model.clone().within_limit().err().unwrap().to_string(),
        &["4e12 USD"],
    );
    assert_eq!(
        cost_model.priced("node_hourly\n1").report("range=all").total.cost,
        200.0 * 304.0 * 24.0
    );
}

//! Tests reading facts and closed months as 0.1 stored them.

use serde_json::{Value, json};
use slicebook_accounting::settings::{MonthlyCharges, Settings};
use slicebook_accounting::statement::upgraded_months;
use slicebook_model::cluster::{Batch, BatchSource};
use slicebook_test_kit::*;

use crate::bills;
use crate::scenario::*;
use crate::watch::{cost_model, whole};

const HOUR: [&str; 2] = ["00:00", "01:00"];

/// Without the field that says its format.
fn of_format_1(batch: Batch) -> Batch {
    let mut stored = json!(batch);
    stored.as_object_mut().unwrap().remove("format");
    serde_json::from_value(stored).unwrap()
}

#[test]
fn another_vendors_node_whose_resources_were_dropped_is_named_until_it_is_imported_again() {
    let trainium = node("n2").instance_type("trn1.2xlarge");
    let old = of_format_1(whole(
        BatchSource::Files,
        HOUR,
        &[a100_node("n1", 1), trainium.clone(), pod("a/one", "").on("n2")],
    ));
    cost_model(std::slice::from_ref(&old))
        .hours("node", &[("n1", 1.0)])
        .notes(&["n2", "0.1", "import"]);

    let objects = [
        trainium.offers("aws.amazon.com/neuron=1"),
        pod("a/one", "aws.amazon.com/neuron=1").on("n2"),
    ];
    let new = whole(BatchSource::Files, HOUR, &objects);
    for batches in [[old.clone(), new.clone()], [new, old]] {
        cost_model(&Batch::merged(batches.into()))
            .priced("gpu_hourly\n1")
            .hours("node,namespace", &[("n1 __idle__", 1.0), ("n2 a", 1.0)])
            .has_no_notes();
    }
}

#[test]
fn devices_and_claims_without_a_driver_are_nvidias() {
    let mut stored = json!(of_format_1(whole(
        BatchSource::Files,
        HOUR,
        &[node("n1"), pod("a/one", "").claims("slice")]
    )));
    let device = |name, profile: Value| json!({"name": name, "card": "GPU-a", "product": A100_80, "mig_profile": profile});
    let devices = [
        device("gpu-0", Value::Null),
        device("gpu-0-mig-9-4-4", json!("3g.40gb")),
        json!({"name": "gpu-vfio-0", "card": "hash"}),
    ];
    let allocation = [json!({"pool": "n1", "device": "gpu-0-mig-9-4-4"})];
    stored["objects"].as_array_mut().unwrap().extend([
        json!({"slice": {"meta": {"name": "n1"}, "node": "n1", "pool": "n1", "devices": devices}}),
        json!({"claim": {"meta": {"name": "slice", "namespace": "a"}, "allocation": allocation}}),
    ]);
    cost_model(&[serde_json::from_value(stored).unwrap()])
        .hours(
            "gpu_model,namespace",
            &[("A100-80GB a", 3.0 / 7.0), ("A100-80GB __idle__", 4.0 / 7.0)],
        )
        .has_no_notes();
}

fn october(objects: &[Object], spot_price: f64) -> Scenario {
    let prices = format!("capacity_type,gpu_hourly\non-demand,1\nspot,{spot_price}");
    history(&[("2026-10-01T00:00:00Z", "2026-11-11T00:00:00Z", objects)]).priced(&prices)
}

/// `today` at its first start, with October as 0.1 closed it. `then` is how 0.1 saw the same
/// objects.
fn upgraded(then: Scenario, today: Scenario) -> Scenario {
    let mut stored = json!(then.closing("month=2026-10").cost_model.settings().closed_months[0]);
    stored.as_object_mut().unwrap().retain(|field, _| field != "rules" && field != "set_aside");
    let with = |month: MonthlyCharges| {
        today
            .cost_model
            .with_settings(Settings {
                closed_months: [month].into(),
                ..today.cost_model.settings().clone()
            })
            .unwrap()
    };
    let (month, _) =
        upgraded_months(&with(serde_json::from_value(stored).unwrap()), now()).unwrap().remove(0);
    let cost_model = with(month);
    assert!(upgraded_months(&cost_model, now()).unwrap().is_empty());
    Scenario { cost_model, ..today }
}

fn adjustment(scenario: &Scenario) -> f64 {
    scenario.statement("month=2026-11").adjustments.iter().map(|each| each.amount.value).sum()
}

#[test]
fn an_upgrade_alone_never_adjusts_a_closed_month() {
    let usual = [a100_node("n1", 2), pod("a/one", "gpu=1")];
    let beside = |other: Object| october(&[&usual[..], &[other]].concat(), 0.5);
    let second_node = a100_node("n2", 1);
    let stray = pod("b/one", "gpu=1").rejected("2026-10-30T00:00:00Z");
    for (then, today) in [
        (second_node.clone(), second_node.clone().labels("type=virtual-kubelet")),
        (second_node.clone(), second_node.labels("node-role.kubernetes.io/spot-worker=true")),
        (pod("b/one", "gpu=1").ran("2026-10-30T00:00:00Z", "2026-10-31T00:00:00Z"), stray),
    ] {
        let closed = json!(beside(then.clone()).statements("month=2026-10").teams);
        let after = upgraded(beside(then), beside(today));
        assert_eq!(json!(after.statements("month=2026-10").teams), closed);
        assert!(
            after.statements("month=2026-11").teams.iter().all(|team| team.adjustments.is_empty())
        );
        assert_mentions(
            &after.statements("month=2026-10").head.remarks.concat(),
            &["upgrade", "Reopen"],
        );

        // What people change afterwards is carried as ever: here a dollar more for each of n1's
        // hours.
        let repriced =
            after.priced("node,capacity_type,gpu_hourly\n,on-demand,1\n,spot,0.5\nn1,,2");
        assert_eq!(adjustment(&repriced), 2.0 * 744.0);
    }
}

#[test]
fn a_correction_that_was_still_to_be_settled_is_carried_across_an_upgrade() {
    let objects =
        [a100_node("n1", 2).labels("karpenter.sh/capacity-type=spot"), pod("a/one", "gpu=1")];
    let after = upgraded(october(&objects, 0.5), october(&objects, 0.75));
    assert_eq!(adjustment(&after), 0.25 * 2.0 * 744.0);
    assert_eq!(after.statements("month=2026-10").head.remarks, [""; 0]);
}

/// A GPU node and a node without GPUs at 2.00 an hour, half of which `a` is allocated.
fn october_with_a_plain_node(prices: &str) -> Scenario {
    let plain = node("n2").instance_type("plain").set("spec providerID", "aws:///a/i-2");
    let head = pod("a/head", "cpu=32 memory=128Gi").on("n2");
    october(&[a100_node("n1", 2), pod("a/one", "gpu=1"), plain, head], 0.5)
        .priced(&format!("instance_type,gpu_hourly,node_hourly\n{prices}"))
}

#[test]
fn a_stored_row_or_bill_that_now_prices_a_node_without_gpus_adjusts_no_closed_month() {
    let then = || october_with_a_plain_node("box,1,");
    let line = ("2026-10-05T00:00:00Z", "2026-10-06T00:00:00Z", "i-2,Usage,Hours,48,48,");
    let by_row = october_with_a_plain_node("box,1,\nplain,,2");
    for today in [by_row, then().billed(&bills::file(bills::FOCUS, &[line]))] {
        assert!(today.statement("month=2026-10").charged.cost.value > 2.0 * 744.0);
        let after = upgraded(then(), today);
        assert_eq!(after.statement("month=2026-10").charged.cost.value, 2.0 * 744.0);
        assert!(
            after.statements("month=2026-11").teams.iter().all(|team| team.adjustments.is_empty())
        );
        assert_mentions(
            &after.statements("month=2026-10").head.remarks.concat(),
            &["without accelerators", "Reopen"],
        );

        // Without its price that node is not refunded, and the GPUs' new price is carried as ever.
        assert_eq!(adjustment(&after.priced("instance_type,gpu_hourly\nbox,2")), 2.0 * 744.0);
    }
}

#[test]
fn nodes_without_gpus_do_not_cancel_a_correction_that_was_still_to_be_settled() {
    let then = october_with_a_plain_node("box,1,");
    let after = upgraded(then, october_with_a_plain_node("box,1.25,\nplain,,2"));
    assert_eq!(adjustment(&after), 0.25 * 2.0 * 744.0);
}

#[test]
fn a_price_that_is_set_for_nodes_without_gpus_after_the_upgrade_is_carried_like_any_other() {
    let after = upgraded(october_with_a_plain_node("box,1,"), october_with_a_plain_node("box,1,"));
    assert_eq!(after.statements("month=2026-10").head.remarks, [""; 0]);
    let repriced = after.priced("instance_type,gpu_hourly,node_hourly\nbox,1,\nplain,,2");
    assert_eq!(adjustment(&repriced), 2.0 * 744.0);
}

#[test]
fn a_model_that_only_todays_rules_can_name_adjusts_nothing() {
    let unnamed = node("n1").offers("gpu=2");
    let named = unnamed.clone().labels("aliyun.accelerator/nvidia_name=Tesla-T4");
    for requests in ["gpu=1", "cpu=1"] {
        let month = |node: &Object| {
            october(&[node.clone(), pod("a/one", requests)], 0.5)
                .priced("gpu_model,gpu_hourly\n,1\nt4,0.5")
        };
        assert_eq!(adjustment(&upgraded(month(&unnamed), month(&named))), 0.0, "{requests}");
    }
}

#[test]
fn without_its_allocation_a_hami_pod_is_taken_to_be_on_the_model_that_its_node_is_priced_as() {
    let register = "GPU-0,10,15360,100,NVIDIA-Tesla T4,0,true:GPU-1,10,81920,100,NVIDIA-NVIDIA A100-SXM4-80GB,0,true:";
    let node =
        node("n1").nvidia("gpu.product=Tesla-T4 gpu.count=1 gpu.memory=15360").offers("gpu=20");
    snapshot(&[
        node.annotation("hami.io/node-nvidia-register", register),
        pod("a/one", "gpu=1 gpumem=7680"),
    ])
    .allocates(&[("a", 0.5), ("__idle__", 1.5)]);
}

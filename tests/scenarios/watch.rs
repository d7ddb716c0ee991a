//! Tests facts from a watch, node collectors and Prometheus, and how they combine with files.

use slicebook_accounting::dashboard::Dashboard;
use slicebook_api::{DataSources, Overview};
use slicebook_model::cluster::{
    self, Batch, BatchSource, Facts, GpuInventory, MigInstance, Observation, PhysicalGpu,
    WatchPosition, read_item,
};
use slicebook_model::time::Span;
use slicebook_test_kit::*;

use crate::scenario::*;

pub fn read(object: &Object) -> cluster::ClusterObject {
    read_item(&object.0, "List").unwrap().unwrap()
}

fn span(from: &str, to: &str) -> Span {
    Span::new(second(from), second(to))
}

/// A part of a watch. Each object comes with the time since which it has been so. The first part
/// lists everything.
fn part(run: u64, number: u32, [from, to]: [&str; 2], objects: &[(&str, Object)]) -> Batch {
    Batch {
        watch_position: Some(WatchPosition {
            run,
            first: number,
            last: number,
            lists_everything: number == 0,
        }),
        observations: objects
            .iter()
            .map(|(since, object)| Observation::since(second(since), read(object)))
            .collect(),
        ..Batch::new("default", BatchSource::Watch, span(from, to))
    }
}

fn listing(mut batch: Batch) -> Batch {
    batch.watch_position.as_mut().unwrap().lists_everything = true;
    batch
}

pub fn whole(source: BatchSource, [from, to]: [&str; 2], objects: &[Object]) -> Batch {
    Batch {
        objects: objects.iter().map(read).collect(),
        ..Batch::new("default", source, span(from, to))
    }
}

pub fn inventory(gpus: usize, profiles: &[&str]) -> Batch {
    let instance = |(id, profile): (u32, &&str)| MigInstance {
        id,
        profile: Some((*profile).into()),
        ..MigInstance::default()
    };
    let gpu = |number| PhysicalGpu {
        uuid: format!("GPU-{number}").into(),
        product: Some("NVIDIA A100-SXM4-80GB".into()),
        instances: (0..).zip(profiles).map(instance).collect(),
        ..PhysicalGpu::default()
    };
    let inventory = cluster::ClusterObject::Inventory(GpuInventory {
        node: "n1".into(),
        gpus: (0..gpus).map(gpu).collect(),
    });
    Batch {
        observations: vec![Observation::since(second("00:30"), inventory)],
        ..Batch::new("default", BatchSource::Node, Span::new(0, 0))
    }
}

pub fn cost_model(batches: &[Batch]) -> Scenario {
    let mut facts = Facts::history();
    for batch in batches.iter() {
        facts.add_batch(batch.clone()).unwrap();
    }
    Scenario::of(facts)
}

fn two_gpus() -> Object {
    a100_node("n1", 2).created("00:00")
}

fn trainer() -> Object {
    pod("lab/train", "gpu=1").labels("team=red")
}

/// The pod is relabelled at 01:00 and goes at 02:30, and another comes at 03:00.
fn four_hours() -> Vec<Batch> {
    let relabelled = trainer().labels("team=blue").version(2);
    vec![
        part(1, 0, ["00:00", "01:00"], &[("00:00", two_gpus()), ("00:00", trainer())]),
        part(1, 1, ["01:00", "02:00"], &[("00:00", trainer()), ("01:00", relabelled.clone())]),
        part(1, 2, ["02:00", "03:00"], &[("01:00", relabelled.deleted("02:30").version(3))]),
        part(
            1,
            3,
            ["03:00", "04:00"],
            &[("03:00", pod("shop/rank", "gpu=2").labels("team=green").bound("03:00"))],
        ),
    ]
}

#[test]
fn a_heartbeat_lengthens_what_is_open_and_silence_does_not() {
    let mut batches = four_hours();
    cost_model(&batches[..1])
        .hours("label:team", &[("red", 1.0), ("__idle__", 1.0)])
        .has_no_notes();
    batches[1].observations.clear();
    cost_model(&batches[..2])
        .hours("label:team&from=2026-11-02&to=2026-11-10", &[("red", 2.0), ("__idle__", 2.0)]);
}

#[test]
fn order_repeats_and_merging_change_no_figure() {
    let expected = [("red", 1.0), ("blue", 1.5), ("green", 2.0), ("__idle__", 3.5)];
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut batches = four_hours();
        batches.push(batches[random.usize(..4)].clone());
        random.shuffle(&mut batches);
        let merged = Batch::merged(batches.split_off(random.usize(..=5)));
        cost_model(&[merged, batches].concat()).hours("label:team", &expected).has_no_notes();
    }
    assert_eq!(Batch::merged(four_hours()).len(), 1);
}

#[test]
fn what_follows_a_lost_batch_counts_only_once_everything_is_listed_again() {
    let mut batches = four_hours();
    batches.remove(2);
    cost_model(&batches).hours("label:team", &[("red", 1.0), ("blue", 1.0), ("__idle__", 2.0)]);

    let still = [
        ("00:00", two_gpus()),
        ("03:00", pod("shop/rank", "gpu=2").labels("team=green").bound("03:00")),
    ];
    batches.push(listing(part(1, 4, ["04:00", "05:00"], &still)));
    cost_model(&batches)
        .hours(
            "label:team,idle_reason",
            &[
                ("red __none__", 1.0),
                ("blue __none__", 1.0),
                ("green __none__", 4.0),
                ("__idle__ free", 2.0),
                ("__idle__ unobserved", 2.0),
            ],
        )
        .notes(&["The end of 1 pod (lab/train) is estimated"]);
}

#[test]
fn an_outage_is_unobserved_and_what_went_meanwhile_ends_when_it_was_last_seen() {
    let spare = a100_node("n2", 4).created("00:00");
    let stays = pod("shop/rank", "gpu=1");
    let finishes = pod("shop/batch", "gpu=4").on("n2");
    let scenario = cost_model(&[
        part(
            1,
            0,
            ["00:00", "01:00"],
            &[two_gpus(), spare, trainer(), stays.clone(), finishes.clone()]
                .map(|object| ("00:00", object)),
        ),
        part(
            2,
            0,
            ["03:00", "04:00"],
            &[two_gpus(), stays, finishes.finished("00:30")].map(|object| ("03:00", object)),
        ),
    ]);
    scenario
        .hours(
            "node,pod,idle_reason",
            &[
                ("n1 train __none__", 1.0),
                ("n1 rank __none__", 2.0),
                ("n1 __idle__ unobserved", 4.0),
                ("n1 __idle__ free", 1.0),
                ("n2 batch __none__", 2.0),
                ("n2 __idle__ free", 2.0),
            ],
        )
        .notes(&["1 pod (lab/train) is estimated", "1 node (n2) is estimated"]);
    let presence = &scenario.ask::<DataSources>("sources").clusters[0].presence;
    assert_eq!(
        (presence.coverage.as_deref(), presence.gaps[0].length.as_str()),
        (Some("50%"), "2 h")
    );
}

#[test]
fn for_each_second_one_source_says_which_pods_there_were() {
    let without_uid = two_gpus().uid("");
    let scenario = cost_model(&[
        whole(
            BatchSource::Prometheus,
            ["00:00", "06:00"],
            &[without_uid, trainer(), pod("old/scraped", "gpu=1")],
        ),
        whole(
            BatchSource::Files,
            ["02:00", "06:00"],
            &[
                two_gpus(),
                a100_node("n2", 1).created("02:00"),
                trainer(),
                pod("old/filed", "gpu=1"),
            ],
        ),
        part(1, 0, ["05:00", "06:00"], &[("05:00", two_gpus()), ("05:00", trainer())]),
    ]);
    scenario
        .hours(
            "node,pod",
            &[
                ("n1 train", 6.0),
                ("n1 scraped", 2.0),
                ("n1 filed", 3.0),
                ("n1 __idle__", 1.0),
                ("n2 __idle__", 3.0),
            ],
        )
        .has_no_notes();
}

#[test]
fn a_node_without_labels_in_prometheus_takes_its_type_from_the_watch() {
    let bare = node("n1")
        .set("metadata labels", serde_json::json!({}))
        .offers("gpu=14")
        .created("00:00")
        .uid("");
    cost_model(&[
        whole(BatchSource::Prometheus, ["00:00", "01:00"], &[bare, pod("lab/small", "gpu=7")]),
        part(1, 0, ["01:00", "02:00"], &[("01:00", two_gpus())]),
    ])
    .allocates(&[("lab", 1.0), ("__idle__", 3.0)]);
}

#[test]
fn the_drivers_inventory_tells_slices_from_gpus() {
    let hour = |node: Object, requests: &str, gpus: Batch| {
        cost_model(&[
            whole(
                BatchSource::Files,
                ["00:00", "01:00"],
                &[node.created("00:00"), pod("lab/small", requests)],
            ),
            gpus,
        ])
    };
    let sevenths = [("lab 1g.10gb", 1.0 / 7.0), ("__idle__ 1g.10gb", 13.0 / 7.0)];
    hour(node("n1").offers("gpu=14"), "gpu=1", inventory(2, &["1g.10gb"; 7]))
        .hours("namespace,mig_profile", &sevenths)
        .has_no_notes();

    let lacks_memory = || {
        node("n1")
            .nvidia(&format!("gpu.product={A100_80}-MIG-1g.10gb gpu.count=14 mig.strategy=single"))
            .offers("gpu=14")
    };
    hour(lacks_memory(), "gpu=1", inventory(2, &["1g.10gb"; 7]))
        .hours("namespace,mig_profile", &sevenths)
        .has_no_notes();
    hour(lacks_memory(), "gpu=1", inventory(2, &["3g.40gb"; 2])).notes(&["nvidia.com/gpu.memory"]);

    let time_sliced = node("n1").offers("mig-3g.40gb=8");
    hour(time_sliced, "mig-3g.40gb=1", inventory(1, &["3g.40gb"; 2]))
        .allocates(&[("lab", 0.125), ("__idle__", 0.875)])
        .has_no_notes();
}

#[test]
fn a_deleted_resource_slice_offers_nothing_more() {
    let node = node("n1").created("00:00");
    let slice = resource_slice(&[("gpu-0", "GPU-a", None)]);
    cost_model(&[
        part(1, 0, ["00:00", "01:00"], &[("00:00", node), ("00:00", slice.clone())]),
        part(1, 1, ["01:00", "03:00"], &[("00:00", slice.deleted("01:00").version(2))]),
    ])
    .hours("idle_reason", &[("free", 1.0), ("unavailable", 2.0)]);
}

#[test]
fn a_pod_without_a_node_is_unmet_demand_until_it_is_bound() {
    let waiting = pod("lab/queued", "gpu=2").on("").created("00:15").set("status phase", "Pending");
    let mut batches =
        vec![part(1, 0, ["00:00", "01:00"], &[("00:00", two_gpus()), ("00:15", waiting.clone())])];
    let scenario = cost_model(&batches);
    assert_eq!(
        scenario.ask::<DataSources>("sources").clusters[0].waiting,
        [["lab/queued", "2 × gpu", "45 min"]]
    );
    scenario.allocates(&[("__idle__", 2.0)]);

    batches.push(part(
        1,
        1,
        ["01:00", "02:00"],
        &[("01:30", waiting.on("n1").bound("01:30").version(2))],
    ));
    assert_eq!(
        cost_model(&batches)
            .allocates(&[("lab", 1.0), ("__idle__", 3.0)])
            .ask::<DataSources>("sources")
            .clusters[0]
            .waiting_count,
        0
    );
}

#[test]
fn the_dashboard_opens_on_the_run_rate_until_a_day_has_been_watched() {
    let mut batches = four_hours();
    let scenario = cost_model(&batches);
    assert!(scenario.ask::<Overview>("overview").opening.contains("range=now"));
    assert!(
        scenario
            .hours("label:team&range=now", &[("green", 2.0)])
            .costs("pod&range=now", &[("rank", 2.0 * RATE)])
            .report("range=now")
            .run_rate
    );
    assert_mentions(
        &scenario.body("report?range=now&bin=day").unwrap_err(),
        &["run rate has no dates"],
    );

    batches.push(part(1, 4, ["04:00", "24:00"], &[]));
    assert!(!cost_model(&batches).ask::<Overview>("overview").opening.contains("range=now"));
}

#[test]
fn a_period_from_before_the_watch_is_not_compared_but_a_restart_is_no_hindrance() {
    let objects = [("00:00", a100_node("n1", 2)), ("00:00", trainer())];
    let scenario = cost_model(&[
        part(1, 0, ["00:00", "12:00"], &objects),
        part(2, 0, ["12:01", "2026-11-04T00:00:00Z"], &objects),
    ]);
    let comparison = |from, to| {
        scenario
            .ask::<Dashboard>(&format!("dashboard?from={from}&to={to}&compare"))
            .dates
            .unwrap()
            .comparison
            .unwrap()
    };
    assert_mentions(&comparison("2026-11-02", "2026-11-03"), &["Not compared"]);
    assert_mentions(&comparison("2026-11-03", "2026-11-04"), &["Compared with 2 Nov"]);
    scenario.hours("idle_reason&from=2026-11-01&to=2026-11-02", &[("unobserved", 48.0)]);
}

#[test]
fn a_silent_cluster_is_named_and_is_left_out_of_the_run_rate() {
    let live =
        part(1, 0, ["2026-11-20T00:00:00Z", "2026-11-20T12:00:00Z"], &[("00:00", two_gpus())]);
    let other = |end| Batch {
        cluster: "other".into(),
        ..part(2, 0, ["2026-11-20T00:00:00Z", end], &[("00:00", a100_node("n2", 8))])
    };
    cost_model(&[live.clone(), other("2026-11-20T11:59:55Z")])
        .hours("cluster&range=now", &[("default", 2.0), ("other", 8.0)])
        .has_no_notes();
    cost_model(&[live, other("2026-11-20T03:00:00Z")])
        .hours("cluster&range=now", &[("default", 2.0)])
        .hours("cluster", &[("default", 24.0), ("other", 24.0)])
        .notes(&["(other) has been silent since 20 Nov 2026, 03:00"]);
}

#[test]
fn a_file_of_nodes_alone_denies_no_pod() {
    cost_model(&[
        whole(BatchSource::Prometheus, ["00:00", "02:00"], &[two_gpus().uid(""), trainer()]),
        whole(BatchSource::Files, ["00:00", "02:00"], &[two_gpus()]),
    ])
    .allocates(&[("lab", 2.0), ("__idle__", 2.0)])
    .has_no_notes();
}

#[test]
fn a_scraped_node_without_its_creation_joins_its_namesake() {
    let undated = two_gpus().uid("").set("metadata creationTimestamp", serde_json::Value::Null);
    cost_model(&[
        whole(BatchSource::Prometheus, ["00:00", "01:00"], &[undated, trainer()]),
        part(1, 0, ["01:00", "02:00"], &[("01:00", two_gpus())]),
    ])
    .allocates(&[("lab", 1.0), ("__idle__", 3.0)]);
}

#[test]
fn an_exporters_inventory_yields_to_what_is_seen_later() {
    let batches = [
        whole(
            BatchSource::Prometheus,
            ["00:00", "01:00"],
            &[node("n1").offers("gpu=1").created("00:00").uid("")],
        ),
        Batch {
            source: BatchSource::Prometheus,
            covered: span("00:00", "01:00"),
            ..inventory(1, &[])
        },
        part(1, 0, ["01:00", "02:00"], &[("01:00", two_gpus())]),
    ];
    cost_model(&batches).allocates(&[("__idle__", 3.0)]);
}

#[test]
fn a_hopelessly_crowded_node_is_unobserved_and_spoils_no_other() {
    let bound = |number| slicebook_model::time::rfc3339(second("00:00") + number);
    let crowd =
        (0..7000).map(|number| pod(&format!("lab/{number}"), "gpu=1").bound(&bound(number)));
    let objects: Vec<Object> = crowd
        .chain([two_gpus(), a100_node("n2", 1).created("00:00"), trainer().on("n2")])
        .collect();
    cost_model(&[whole(BatchSource::Files, ["00:00", "02:00"], &objects)])
        .hours("node,idle_reason", &[("n1 unobserved", 4.0), ("n2 __none__", 2.0)])
        .notes(&["more pods than fit", "(n1)"]);
}

#[test]
fn a_watched_pod_is_charged_on_the_node_that_took_its_nodes_place() {
    let changes = [
        ("00:00", two_gpus().deleted("01:00").version(2)),
        ("01:30", two_gpus().uid("again").created("01:30")),
    ];
    cost_model(&[
        part(1, 0, ["00:00", "01:00"], &[("00:00", two_gpus()), ("00:00", trainer())]),
        part(1, 1, ["01:00", "04:00"], &changes),
    ])
    .hours("namespace", &[("lab", 3.5), ("__idle__", 3.5)]);
}

#[test]
fn a_pod_that_was_rejected_while_nobody_watched_ends_when_it_was_last_seen() {
    cost_model(&[
        part(
            1,
            0,
            ["00:00", "02:00"],
            &[("00:00", two_gpus()), ("00:00", trainer().bound("00:00"))],
        ),
        part(
            2,
            0,
            ["03:00", "04:00"],
            &[("03:00", two_gpus()), ("03:00", trainer().rejected("00:00").version(2))],
        ),
    ])
    .hours("namespace", &[("lab", 2.0), ("__idle__", 6.0)])
    .notes(&["lab/train", "estimated"]);
}

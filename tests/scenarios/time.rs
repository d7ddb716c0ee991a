//! Tests when the charges for pods and nodes start and end.

use serde_json::json;
use slicebook_accounting::price::PriceEdit;
use slicebook_model::cluster::{DumpLoader, Facts};
use slicebook_model::time::Span;
use slicebook_test_kit::*;

use crate::scenario::*;

fn allocated_hours(pod: Object) -> f64 {
    day(&[a100_node("n1", 1), pod]).report("filter=namespace = a").total.gpu_hours
}

fn one() -> Object {
    pod("a/one", "gpu=1").created("01:00")
}

#[test]
fn a_pod_is_charged_from_its_binding_else_its_start_else_its_creation() {
    let unconditioned = one().finished("10:00").set("status conditions", json!([]));
    assert_eq!(
        allocated_hours(one().ran("03:00", "10:00").set("status startTime", at("04:00"))),
        7.0
    );
    assert_eq!(allocated_hours(unconditioned.clone().set("status startTime", at("04:00"))), 6.0);
    assert_eq!(allocated_hours(unconditioned), 9.0);
}

#[test]
fn a_pod_that_never_starts_is_allocated_its_gpu_until_it_is_deleted() {
    assert_eq!(
        allocated_hours(one().bound("02:00").set("status phase", "Pending").deleted("07:30")),
        5.5
    );
}

#[test]
fn an_evicted_pod_ends_at_its_last_condition() {
    let evicted =
        one().bound("02:00").set("status phase", "Failed").condition("DisruptionTarget", "05:00");
    assert_eq!(allocated_hours(evicted.clone()), 3.0);
    assert_eq!(
        allocated_hours(
            evicted.clone().set("status initContainerStatuses", terminated("02:06", 0))
        ),
        3.0
    );
    assert_eq!(
        allocated_hours(evicted.set("status initContainerStatuses", terminated("02:30", 1))),
        0.5
    );
}

#[test]
fn an_evicted_pod_outlasts_a_helper_that_finished_early() {
    let evicted =
        one().bound("02:00").evicted_after_helper("02:06").condition("DisruptionTarget", "10:00");
    assert_eq!(allocated_hours(evicted.clone()), 8.0);
    // The pod garbage collector leaves the lost node's containers as running.
    let mut collected = evicted;
    collected.0["status"]["containerStatuses"][1]["state"] =
        json!({"running": {"startedAt": at("02:00")}});
    assert_eq!(allocated_hours(collected), 8.0);
}

#[test]
fn a_rejected_pod_costs_nothing_whenever_it_is_cleaned_up() {
    let rejected = one().rejected("01:00");
    assert_eq!(allocated_hours(rejected.clone().deleted("20:00")), 0.0);
    // A later start of the kubelet gives it conditions of that time.
    assert_eq!(
        allocated_hours(
            rejected.set("status conditions", json!([])).condition("Initialized", "15:00")
        ),
        0.0
    );
}

#[test]
fn a_pod_that_is_found_rejected_was_allocated_its_gpu_while_it_was_seen_running() {
    history(&[
        ("00:00", "10:00", &[a100_node("n1", 1), one().bound("01:00").version(1)]),
        ("10:00", "24:00", &[a100_node("n1", 1), one().rejected("01:00").version(2)]),
    ])
    .allocates(&[("a", 9.0), ("__idle__", 15.0)]);
}

#[test]
fn a_pod_outlives_a_node_that_is_deleted_and_registers_again_at_once() {
    let first = a100_node("n1", 1).uid("1").created("00:00").deleted("06:00");
    let second = a100_node("n1", 1).uid("2").created("06:01");
    day(&[first, second, one().ran("02:00", "10:01")])
        .allocates(&[("a", 8.0), ("__idle__", 16.0 - 1.0 / 60.0)])
        .has_no_notes();
}

#[test]
fn a_resize_counts_as_the_scheduler_counts_it() {
    let cpus = |wanted: u32, pending: &str| {
        let status = json!([{"name": "main", "allocatedResources": {"cpu": "8"}, "resources": {"requests": {"cpu": "8"}}}]);
        let pod =
            pod("a/one", &format!("gpu=1 cpu={wanted}")).set("status containerStatuses", status);
        let pod = match pending {
            "before 1.33" => pod.set("status resize", "Infeasible"),
            reason => pod.set(
                "status conditions",
                json!([{"type": "PodResizePending", "status": "True", "reason": reason}]),
            ),
        };
        // A CPU costs 1 an hour.
        let cost_model =
            snapshot(&[a100_node("n1", 1), pod]).priced("instance_type,node_hourly\nbox,128");
        cost_model
            .edited(PriceEdit::Split("50/50/0".parse().unwrap()))
            .report("filter=namespace = a and category = cpu")
            .total
            .cost
    };
    assert_eq!([cpus(100, "Infeasible"), cpus(100, "before 1.33")], [8.0, 8.0]);
    // The scheduler keeps room for one that is only deferred, and for the old size until it has
    // shrunk.
    assert_eq!([cpus(16, "Deferred"), cpus(2, "")], [16.0, 8.0]);
}

#[test]
fn a_pod_that_is_still_terminating_lasts_to_the_end_with_a_note() {
    let deleted = one().bound("02:00").deleted("04:00");
    for stuck in [
        deleted.clone().set("metadata finalizers", json!(["x"])),
        deleted.set("metadata deletionGracePeriodSeconds", 30),
    ] {
        day(&[a100_node("n1", 1), stuck])
            .allocates(&[("a", 22.0), ("__idle__", 2.0)])
            .notes(&["terminating", "a/one"]);
    }
}

#[test]
fn a_reused_name_is_two_pods_and_a_window_takes_only_its_part() {
    day(&[
        a100_node("n1", 1),
        one().uid("1").ran("02:00", "05:00"),
        one().uid("2").ran("09:00", "11:00"),
    ])
    .allocates(&[("a", 5.0), ("__idle__", 19.0)])
    .hours(
        "namespace&from=2026-11-02T04:45:00Z&to=2026-11-02T09:30:00Z",
        &[("a", 0.75), ("__idle__", 4.0)],
    );
}

#[test]
fn of_two_copies_the_ended_one_wins_and_then_the_later_version_in_any_order() {
    let running = one().bound("02:00").version(9).labels("team=new");
    for (other, expected) in [
        (one().ran("02:00", "06:00").version(3), ("__none__", 4.0)),
        (one().bound("02:00").version(3), ("new", 22.0)),
    ] {
        for [first, second] in [[&running, &other], [&other, &running]] {
            day(&[first.clone(), a100_node("n1", 1), second.clone(), first.clone()])
                .hours("label:team&filter=namespace = a", &[expected]);
        }
    }
}

#[test]
fn a_pod_ends_with_its_node_and_not_with_a_later_one_of_that_name() {
    let first = a100_node("n1", 1).uid("1").created("01:00").deleted("06:00");
    let second = a100_node("n1", 2).uid("2").created("20:00");
    day(&[first, second, one().bound("02:00"), pod("b/one", "gpu=1").bound("21:00")]).allocates(&[
        ("a", 4.0),
        ("b", 3.0),
        ("__idle__", 6.0),
    ]);
}

#[test]
fn history_keeps_the_labels_that_it_had() {
    let with = |team: &str, version| {
        [a100_node("n1", 1), one().bound("01:00").labels(&format!("team={team}")).version(version)]
    };
    history(&[("00:00", "10:00", &with("search", 1)), ("10:00", "24:00", &with("vision", 2))])
        .hours("label:team", &[("search", 9.0), ("vision", 14.0), ("__idle__", 1.0)]);
}

#[test]
fn days_are_those_of_the_time_zone() {
    let cost_model = history(&[("2026-10-01", "2026-11-10", &[a100_node("n1", 1)])]);
    let bin = |bin, dates: &str, expected: &[_]| {
        cost_model.hours(&format!("&bin={bin}&{dates}"), expected)
    };
    bin(
        "day",
        "tz=Europe/Berlin&from=2026-10-25&to=2026-10-27",
        &[("2026-10-24T22:00:00Z", 25.0), ("2026-10-25T23:00:00Z", 24.0)],
    );
    bin(
        "day",
        "tz=America/Chicago&from=2026-11-01&to=2026-11-02",
        &[("2026-11-01T05:00:00Z", 25.0)],
    );
    bin(
        "week",
        "from=2026-11-01&to=2026-11-04",
        &[("2026-10-26T00:00:00Z", 24.0), ("2026-11-02T00:00:00Z", 48.0)],
    );
    bin(
        "month",
        "tz=Asia/Kolkata&from=2026-10-31&to=2026-11-03",
        &[("2026-09-30T18:30:00Z", 24.0), ("2026-10-31T18:30:00Z", 48.0)],
    );
}

#[test]
fn a_snapshot_is_a_run_rate_and_refuses_dates() {
    let cost_model = snapshot(&[a100_node("n1", 2), one().deleted("03:00")]);
    assert!(cost_model.allocates(&[("a", 1.0), ("__idle__", 1.0)]).report("").run_rate);
    assert_mentions(
        &cost_model.body("report?from=2026-11-01").unwrap_err(),
        &["snapshot", "--history"],
    );
}

#[test]
fn a_period_beyond_the_data_is_noted() {
    let report = day(&[a100_node("n1", 1), one()]).report("from=2026-11-02&to=2026-11-05");
    assert_mentions(&report.notes[0].message, &["outside the data", "incomplete"]);
}

#[test]
fn bad_periods_name_their_fault() {
    let cost_model = day(&[a100_node("n1", 1)]);
    for (query, part) in [
        ("from=2026-11-02&to=2026-11-02", "exclusive"),
        ("from=yesterday", "yesterday"),
        ("tz=Europe/Berln", "Europe/Berlin"),
        ("from=1990-01-01&bin=hour", "10,000 bins"),
        ("range=7d&from=2026-11-02", "not both"),
        ("form=2026-11-02", "`from`"),
    ] {
        assert_mentions(&cost_model.body(&format!("report?{query}")).unwrap_err(), &[part]);
    }
}

#[test]
fn a_history_without_an_end_lasts_until_its_own_clusters_last_heartbeat() {
    let ready = json!([{"type": "Ready", "status": "True", "lastHeartbeatTime": at("10:00")}]);
    let file = dump(&[
        a100_node("n1", 1).created("00:00").set("status conditions", ready),
        one().bound("01:00"),
    ]);
    let mut loader = DumpLoader::new(Facts::history(), Span::ALWAYS);
    loader.read("lab", file.as_bytes(), u64::MAX, |_| {}).unwrap();
    let later = dump(&[
        a100_node("n2", 1).created("18:00"),
        pod("b/two", "gpu=1").on("n2").ran("18:00", "20:00"),
    ]);
    loader.read("other", later.as_bytes(), u64::MAX, |_| {}).unwrap();
    Scenario::of(loader.finish().unwrap())
        .hours("namespace", &[("a", 9.0), ("b", 2.0), ("__idle__", 1.0)]);
}

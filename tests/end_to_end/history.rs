//! Tests how restores, removals, imports and wrong clocks affect stored and future history.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use slicebook_model::delivery::CLOCK_SKEW_MAX;
use slicebook_model::time::{HOUR, Timestamp, rfc3339};
use slicebook_test_kit::*;

use crate::collector::*;
use crate::ingest::watched;
use crate::kubernetes::kubeconfig;
use crate::program::*;
use crate::scripted_cluster::{STEPS, Story};

fn watching(home: &Home, start: Timestamp) -> (Server, Arc<Mutex<Story>>) {
    let story = Arc::new(Mutex::new(Story::starting(&mut fastrand::Rng::with_seed(1), start)));
    story.lock().unwrap().allowed = STEPS;
    let mut command = home.command("serve --listen 127.0.0.1:0 --watch");
    command.env(
        "KUBECONFIG",
        home.write("kubeconfig", kubeconfig(&Story::serve(story.clone()), "any")),
    );
    (Server::of(home.start(command)), story)
}

/// Waits until some time after `since` is counted.
fn counts_after(server: &Server, since: Timestamp) {
    let request = format!(
        "report?from={}&to={}&filter=idle_reason!%3Dunobserved",
        rfc3339(since),
        rfc3339(since + HOUR)
    );
    eventually(|| {
        let report = server.ask(&request);
        (report["total"]["gpu_hours"].as_f64() > Some(0.0)).then_some(()).ok_or(report.to_string())
    });
}

#[test]
fn the_servers_own_watch_counts_on_after_a_restore() {
    let home = Home::new();
    let (server, story) = watching(&home, now() - HOUR);
    let time = || {
        let story = story.lock().unwrap();
        story.time(story.step + 1)
    };
    counts_after(&server, now() - 2 * HOUR + 600);
    home.run("backup earlier.db");
    counts_after(&server, time());
    home.run("restore earlier.db --replace");
    counts_after(&server, time());
}

#[test]
fn the_servers_own_watch_waits_while_its_clock_is_behind_and_loses_nothing() {
    let home = Home::new();
    let start = now() + CLOCK_SKEW_MAX + 12;
    let (server, story) = watching(&home, start);
    sees(|| server.ask("sources"), &["ahead of this host's"]);
    counts_after(&server, start);
    let stored = home.run("imports");
    assert!(
        stored.lines().count() == 1 && *stored < *rfc3339(story.lock().unwrap().time(3)),
        "{stored}"
    );
}

#[test]
fn another_clusters_files_are_refused_under_a_watched_name() {
    let home = Home::new();
    let start = now() - HOUR;
    let server = home.serve(KNOWS_TOKEN);
    server.takes(&watched(start, 0, &cluster()));
    home.write("other.json", dump(&[a100_node("far", 2), pod("a/one", "gpu=1").on("far")]));
    let period =
        |to: Timestamp| format!("--history --from {} --to {}", rfc3339(start - HOUR), rfc3339(to));
    let over_the_watch = period(start + 600);
    home.refuses(
        &format!("import other.json --cluster lab {over_the_watch}"),
        &["saw none of these nodes", "--cluster"],
    );
    home.run(&format!("import other.json --cluster lab {}", period(start)));
    home.run(&format!("import cluster.json --cluster lab {over_the_watch}"));
}

#[test]
fn an_import_ends_at_the_present() {
    let home = Home::new();
    let start = now() - 60;
    let server = home.serve(KNOWS_TOKEN);
    server.takes(&watched(start, 0, &[a100_node("live", 1), pod("a/one", "gpu=1").on("live")]));
    let said = home.run(&format!(
        "import cluster.json --history --from {} --to {}",
        rfc3339(start),
        rfc3339(now() + 6 * HOUR)
    ));
    let hours =
        home.report("--range all --filter cluster=default")["total"]["gpu_hours"].as_f64().unwrap();
    assert!(
        (4.0 * 60.0..=4.0 * (now() - start) as f64 + 1e-3).contains(&(hours * 3600.0 + 1e-4)),
        "{said}"
    );
    assert_eq!(home.report("--range now")["total"]["gpu_hours"], 5.0);
}

#[test]
fn a_closed_month_that_has_lost_one_of_its_clusters_is_not_refunded() {
    let home = Home::new();
    home.write(
        "west.json",
        dump(&[a100_node("w1", 2), pod("shop/far", "gpu=2").on("w1").labels("team=search")]),
    );
    let november = "--from 2026-11-01 --to 2026-12-01";
    home.run(&format!(
        "import cluster.json west=west.json --prices prices.csv --history {november}"
    ));
    home.run("import cluster.json --history --from 2026-12-01 --to 2026-12-10");
    let server = home.serve("");
    assert!(server.request("api/v1/closings?month=2026-11", &[], Some("")).status().is_success());
    let december = || server.ask("statements?month=2026-12");
    let adjustments = || {
        let teams = december()["teams"].take();
        teams
            .as_array()
            .unwrap()
            .iter()
            .map(|team| team["adjusted"]["value"].clone())
            .collect::<Value>()
    };

    home.run(&format!("imports --remove --cluster west {november}"));
    sees(december, &["some of its data or its prices are gone"]);
    assert_eq!(adjustments(), json!([0.0, 0.0, 0.0]));
    // Under its right name it is all there again.
    home.run(&format!("import east=west.json --history {november}"));
    eventually(|| {
        Some(december().to_string()).filter(|all| all.contains("are gone")).map_or(Ok(()), Err)
    });
    assert_eq!(adjustments(), json!([0.0, 0.0, 0.0]));
}

crate::also_on_postgres!(another_clusters_files_are_refused_under_a_watched_name);

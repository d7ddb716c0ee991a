//! Tests that on PostgreSQL the writers of different clusters neither wait for nor harm each other.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use serde_json::json;
use slicebook_collector::wire;
use slicebook_model::delivery::Delivery;
use slicebook_test_kit::{a100_node, dump, pod};
use sqlx::{AnyConnection, Connection};

use crate::collector::*;
use crate::efficiency::sheet;
use crate::ingest::{sampled, watched};
use crate::postgres;
use crate::program::*;

/// More than a server has connections.
const OTHER_CLUSTERS: usize = 10;

/// Has some of the server's advisory locks until it is dropped, as a long import would.
struct TakenLocks(#[expect(dead_code, reason = "closing it releases the locks")] AnyConnection);

impl TakenLocks {
    fn take(home: &Home, names: &[String]) -> TakenLocks {
        sqlx::any::install_default_drivers();
        let statement = "SELECT 1 FROM pg_advisory_lock(('x' || \
            LEFT(encode(sha256(convert_to('slicebook ' || $1, 'UTF8')), 'hex'), 16) \
            )::BIT(64)::BIGINT)";
        RUNTIME.block_on(async {
            let mut connection = AnyConnection::connect(&home.database()).await.unwrap();
            for name in names {
                sqlx::query(statement).bind(name).execute(&mut connection).await.unwrap();
            }
            TakenLocks(connection)
        })
    }
}

fn home_on_postgres() -> Home {
    postgres::IS_WANTED.set(true);
    Home::new()
}

fn token_of(index: usize) -> String {
    format!("synthetic-token-of-cluster-{index}")
}

/// It takes deliveries for `lab`, and for the clusters `c0`, `c1` and so on.
fn serve_many_clusters(home: &Home) -> Server {
    let mut options = KNOWS_TOKEN.to_owned();
    for index in 0..OTHER_CLUSTERS {
        options += &format!(",c{index}={}", token_of(index));
    }
    home.serve(&options)
}

fn status_of(server: &Server, cluster_index: usize, delivery: &Delivery) -> u16 {
    server.post(&token_of(cluster_index), now(), &wire::pack(delivery)).0
}

#[track_caller]
fn wait_for_blocked_writers(home: &Home, count: i64) {
    eventually(|| {
        let blocked = count_in(&home.database(), "SELECT COUNT(*) FROM pg_locks WHERE NOT granted");
        if blocked >= count { Ok(()) } else { Err(format!("{blocked} writers are blocked")) }
    });
}

#[test]
fn locked_clusters_hold_up_no_other_delivery_edit_or_compaction() {
    let home = home_on_postgres();
    let server = &serve_many_clusters(&home);
    let rows = |query| count_in(&home.database(), query);
    let start = now() - 100;
    assert_eq!(status_of(server, 0, &sampled(start, 0)), 200);

    thread::scope(|threads| {
        let names: Vec<_> = (0..OTHER_CLUSTERS).map(|index| format!("cluster c{index}")).collect();
        let locks = TakenLocks::take(&home, &names);
        let mut blocked = Vec::new();
        for index in 0..OTHER_CLUSTERS {
            blocked.push(threads.spawn(move || status_of(server, index, &sampled(start, 1))));
        }
        wait_for_blocked_writers(&home, 3);

        assert!(server.takes(&watched(start, 0, &cluster())));
        assert!(server.takes(&sampled(start, 0)));
        server.edit("prices", json!({"set": {"instance_type": "box", "gpu_hourly": "3600"}}));
        sees(|| server.ask("report")["total"].take(), &[r#""cost":40.0"#]);
        execute(&home.database(), "UPDATE inbox SET received = received - 7200");
        sees(|| json!([rows("SELECT COUNT(*) FROM usage WHERE cluster = 'lab'")]), &["[1]"]);

        assert_eq!(rows("SELECT COUNT(*) FROM usage WHERE cluster = 'c0'"), 0);
        assert!(blocked.iter().all(|delivery| !delivery.is_finished()));
        drop(locks);
        for delivery in blocked {
            assert_eq!(delivery.join().unwrap(), 200);
        }
    });
    sees(|| json!([rows("SELECT COUNT(*) FROM usage WHERE cluster = 'c0'")]), &["[1]"]);
}

#[test]
fn a_locked_clusters_waiting_uploads_leave_room_for_another_clusters() {
    let home = home_on_postgres();
    let server = &serve_many_clusters(&home);
    let start = now() - 100;
    let is_full = &AtomicBool::new(false);
    thread::scope(|threads| {
        let _locks = TakenLocks::take(&home, &["cluster c0".into()]);
        for node in 0..270 {
            let delivery = Delivery { node: format!("n{node}").into(), ..sampled(start, 0) };
            threads.spawn(move || match status_of(server, 0, &delivery) {
                429 => is_full.store(true, Ordering::Relaxed),
                status => assert_eq!(status, 200),
            });
        }
        sees(|| json!(is_full.load(Ordering::Relaxed)), &["true"]);
        assert!(server.takes(&sampled(start, 0)));
    });
}

#[test]
fn a_node_that_two_clusters_deliver_at_once_is_stored_under_one() {
    let home = home_on_postgres();
    let server = &serve_many_clusters(&home);
    let delivery = &watched(now() - 100, 0, &cluster());
    let statuses = thread::scope(|threads| {
        // Both have then found the node unclaimed and written it, and neither has committed.
        let locks = TakenLocks::take(&home, &["new nodes".into()]);
        let senders = [0, 1].map(|index| threads.spawn(move || status_of(server, index, delivery)));
        wait_for_blocked_writers(&home, 2);
        drop(locks);
        senders.map(|sender| sender.join().unwrap())
    });
    assert_eq!(statuses.iter().filter(|&&status| status == 200).count(), 1, "{statuses:?}");
    assert_eq!(count_in(&home.database(), "SELECT COUNT(DISTINCT cluster) FROM blocks"), 1);
    let second = statuses.iter().position(|&status| status != 200).unwrap();
    assert_eq!(status_of(server, second, delivery), 422);
}

#[test]
fn a_restore_waits_for_a_clusters_writer() {
    let home = home_on_postgres();
    let server = &serve_many_clusters(&home);
    home.run("token create --cluster other");
    home.run("backup no-facts.db");
    thread::scope(|threads| {
        let locks = TakenLocks::take(&home, &["cluster lab".into()]);
        threads.spawn(|| assert!(server.takes(&watched(now() - 100, 0, &cluster()))));
        wait_for_blocked_writers(&home, 1);
        threads.spawn(|| home.run("restore no-facts.db --replace"));
        wait_for_blocked_writers(&home, 2);
        drop(locks);
    });
    assert_eq!(count_in(&home.database(), "SELECT COUNT(*) FROM blocks"), 0);
}

#[test]
fn imports_of_different_clusters_share_new_partitions_and_the_change_log() {
    let home = &home_on_postgres();
    home.run("token create --cluster lab");
    let entries_before = count_in(&home.database(), "SELECT COUNT(*) FROM changes");
    thread::scope(|threads| {
        let mut names = Vec::new();
        for index in 0..4 {
            names.push(format!("cluster c{index}"));
        }
        let locks = TakenLocks::take(home, &names);
        for index in 0..4 {
            let name = format!("n{index}");
            let notebook = format!("notebook{index}");
            let objects = [a100_node(&name, 1), pod(&format!("lab/{notebook}"), "gpu=1").on(&name)];
            home.write(&format!("{name}.json"), dump(&objects));
            home.write(&format!("{name}.csv"), sheet(20).replace("notebook", &notebook));
            let import = format!("import {name}.json {name}.csv --cluster c{index} {ONE_DAY}");
            threads.spawn(move || home.run(&import));
        }
        wait_for_blocked_writers(home, 4);
        drop(locks);
    });
    let rows = |query| count_in(&home.database(), query);
    assert_eq!(rows("SELECT COUNT(DISTINCT cluster) FROM rollups"), 4);
    assert_eq!(rows("SELECT COUNT(*) FROM changes"), entries_before + 4);
    assert_eq!(rows("SELECT MAX(number) FROM changes"), entries_before + 4);
}

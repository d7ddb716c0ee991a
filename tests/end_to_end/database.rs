//! Tests `slicebook import`, and what `report` and `serve` then read from the database.

use serde_json::json;
use slicebook_test_kit::*;

use crate::collector::count_in;
use crate::postgres::{PASSWORD, Postgres};
use crate::program::*;

const DATABASE: &str = ".local/share/slicebook/slicebook.db";

#[test]
fn stored_facts_report_as_their_files_do_however_often_they_are_imported() {
    let home = Home::new();
    let view = "--group-by label:team --group-by category --bin hour";
    let of_files = home.report(&format!("cluster.json --prices prices.csv {ONE_DAY} {view}"));
    assert_eq!(of_files["total"]["cost"], 240.0);
    assert!(
        home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"))
            .starts_with("Stored 1 node and 2")
    );
    assert!(
        home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"))
            .starts_with("Already stored")
    );
    assert_eq!(home.report(view), of_files);
    home.run("import cluster.json --history --from 2026-11-02T12:00:00Z --to 2026-11-03");
    assert_eq!(home.report(view), of_files);
}

#[test]
fn a_failed_import_stores_nothing() {
    let home = Home::new();
    home.run(&format!("import cluster.json --cluster east {ONE_DAY}"));
    let before = home.report("--group-by cluster");
    home.write("new.json", dump(&[a100_node("n2", 8)]));
    home.write("cut.json", &dump(&cluster())[..500]);
    home.refuses(&format!("import new.json cut.json {ONE_DAY}"), &["cut.json"]);
    home.refuses(
        &format!("import new.json cluster.json --prices prices.csv --cluster west {ONE_DAY}"),
        &["n1", "east", "west"],
    );
    assert_eq!(home.report("--group-by cluster"), before);
}

#[test]
fn imports_may_run_at_once_and_each_can_be_taken_back() {
    let home = Home::new();
    let day = |day: u8| format!("--from 2026-11-0{day} --to 2026-11-0{}", day + 1);
    std::thread::scope(|threads| {
        for arguments in (1..7)
            .map(|each| format!("import cluster.json --history --prices prices.csv {}", day(each)))
        {
            let home = &home;
            threads.spawn(move || home.run(&arguments));
        }
    });
    assert_eq!(home.report("--filter namespace=shop")["total"]["gpu_hours"], 6.0 * 48.0);
    home.refuses(
        "imports --remove --cluster default --from 2026-11-01 --to 2026-12-01",
        &["exactly"],
    );
    (2..7).for_each(|each| {
        _ = home.run(&format!("imports --remove --cluster default {}", day(each)))
    });
    assert_eq!(home.run("imports"), "2026-11-01T00:00:00Z  2026-11-02T00:00:00Z  default  files\n");
    assert_eq!(home.report("")["total"]["cost"], 240.0);
    home.run(&format!("imports --remove --cluster default {}", day(1)));
    home.run(&format!("import cluster.json --history --cluster renamed {}", day(1)));
}

#[test]
fn each_months_import_adds_its_exchange_rate_to_the_earlier_ones() {
    let home = Home::new();
    home.write("prices.csv", "node,gpu_hourly,currency\nn1,1,USD");
    home.run("import cluster.json --history --from 2026-10-31 --to 2026-11-01 --prices prices.csv --currency EUR --exchange-rate 0.5");
    home.run(
        "import cluster.json --history --from 2026-11-01 --to 2026-11-02 --currency EUR --exchange-rate 2026-11=0.25",
    );
    assert_eq!(home.report("--currency EUR")["total"]["cost"], 72.0);
}

#[test]
fn a_cluster_whose_imports_have_stopped_is_noted_and_dated() {
    let home = Home::new();
    home.write("west.json", dump(&[a100_node("n2", 1)]));
    home.run("import west.json --cluster west --history --from 2026-10-01 --to 2026-11-01");
    home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"));
    assert_eq!(home.report("--from 2026-11-02")["notes"][0]["subjects"], json!(["west"]));
    assert_eq!(home.report("--from 2026-11-02 --filter cluster=default")["notes"], json!([]));
    assert_eq!(
        home.serve("").ask("fleet")["nodes"][1]["remarks"],
        json!(["as of 1 Nov 2026, 00:00"])
    );
    home.refuses("report --cluster west", &["cluster = NAME"]);
    home.refuses("report --to 2026-09-01", &["the data runs from 2026-10-01"]);
}

#[test]
fn a_dump_is_not_taken_for_history_unasked() {
    let home = Home::new();
    home.refuses("import cluster.json --from 2026-11-02 --to 2026-11-03", &["--history"]);
    home.refuses("import cluster.json --history", &["--from"]);
    home.refuses("import cluster.json --history --from 2026-11-02 --to 2099-01-01", &["future"]);
    assert!(!home.path(DATABASE).exists());
}

#[test]
fn a_running_server_follows_imports_and_its_prices_outlive_it() {
    let home = Home::new();
    let server = home.serve("");
    assert_eq!(server.ask("overview")["has_nodes"], false);
    home.run(&format!("import cluster.json {ONE_DAY}"));
    eventually(|| {
        Some(server.ask("report")["total"].take())
            .filter(|total| total["gpu_hours"] == 96.0)
            .ok_or("not followed".into())
    });
    let edit = json!({"set": {"instance_type": "box", "gpu_hourly": "1,50"}}).to_string();
    assert_eq!(server.request("api/v1/prices", &[], Some(&edit)).status(), 204);
    assert_eq!(server.ask("report")["total"]["cost"], 144.0);
    assert_eq!(
        home.report(&format!("--server {} --group-by pod", server.url)),
        home.report("--group-by pod")
    );
    drop(server);
    assert_eq!(home.report("")["total"]["cost"], 144.0);
}

#[test]
fn a_database_may_have_any_name_and_another_file_is_left_alone() {
    let home = Home::new();
    home.run(&format!("import cluster.json {ONE_DAY} --database sqlite://new/100%25?#.db"));
    assert!(home.path("new/100%25?#.db").exists());
    home.refuses(
        &format!("import cluster.json {ONE_DAY} --database sqlite://cluster.json"),
        &["cluster.json", "cannot be opened"],
    );
    assert_eq!(std::fs::read_to_string(home.path("cluster.json")).unwrap(), dump(&cluster()));
}

#[test]
fn a_newer_database_is_refused_and_left_alone() {
    let home = Home::new();
    home.run(&format!("import cluster.json {ONE_DAY}"));
    let newer = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) \
        SELECT 999, 'later', success, checksum, 0 FROM _sqlx_migrations LIMIT 1 RETURNING version";
    count_in(&home.database(), newer);
    for command in ["report", "serve", "token list", "backup new.db"] {
        home.refuses(command, &["a newer Slicebook", "Upgrade"]);
    }
    assert_eq!(count_in(&home.database(), "SELECT COUNT(*) FROM blocks"), 1);
}

#[test]
fn a_postgresql_that_cannot_be_opened_gives_the_cause_and_not_the_password() {
    let home = Home::new();
    let postgres = Postgres::new();
    for (url, cause) in [
        (postgres.url().replace(PASSWORD, "synthetic-wrong"), "password authentication failed"),
        (postgres.url() + "x", "does not exist"),
        (postgres.url() + "?sslmode=require", "TLS"),
        (crate::postgres::url(free_port()), "refused"),
        (postgres.url().replace(PASSWORD, "12/synthetic-"), "Percent-encode"),
    ] {
        let message =
            String::from_utf8(home.pipe(&format!("report --database {url}"), b"").stderr).unwrap();
        assert!(message.contains(cause) && !message.contains("synthetic-"), "{message}");
    }
}

#[test]
fn the_demo_never_touches_the_database() {
    let home = Home::new();
    let server = home.serve("--demo");
    assert_eq!(
        server.request("api/v1/prices.csv", &[], Some("node,gpu_hourly\nlab-01,1")).status(),
        204
    );
    assert_eq!(server.ask("report")["synthetic"], true);
    assert!(!home.path(".local").exists());
}

crate::also_on_postgres!(
    stored_facts_report_as_their_files_do_however_often_they_are_imported,
    a_failed_import_stores_nothing,
    imports_may_run_at_once_and_each_can_be_taken_back,
    a_running_server_follows_imports_and_its_prices_outlive_it,
    a_newer_database_is_refused_and_left_alone,
);

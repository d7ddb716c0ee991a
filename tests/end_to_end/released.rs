//! Tests that what Slicebook 0.1 stored still opens.
//!
//! When one of these fails, fix the program and not the fixture.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use slicebook_planner::Scenario;

use crate::browser::Browser;
use crate::collector::listen;
use crate::collector::{count_in, execute};
use crate::program::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/0.1").join(name)
}

fn bytes(name: &str) -> Vec<u8> {
    std::fs::read(fixture(name)).unwrap()
}

fn parsed(name: &str) -> Value {
    serde_json::from_slice(&bytes(name)).unwrap()
}

fn token(name: &str) -> String {
    parsed("tokens.json")[name].as_str().unwrap().into()
}

/// Each address, with the texts that its page must show.
fn links(kind: &str) -> Vec<(String, Vec<String>)> {
    let all = parsed("links.json");
    let link = |(address, texts): (&String, &Value)| {
        (address.clone(), serde_json::from_value(texts.clone()).unwrap())
    };
    all[kind].as_object().unwrap().iter().map(link).collect()
}

/// SQLite's file is upgraded in place, and PostgreSQL takes it as a backup.
fn home_with_old_database() -> Home {
    let home = Home::new();
    if home.postgres.is_some() {
        home.write("old.db", bytes("slicebook.db"));
        home.run("restore old.db");
    } else {
        std::fs::create_dir_all(home.path(".local/share/slicebook")).unwrap();
        home.write(".local/share/slicebook/slicebook.db", bytes("slicebook.db"));
    }
    home
}

/// Otherwise a running collector's samples of today would make the old ones expire.
fn serve_keeping_samples(home: &Home) -> Server {
    home.serve("--keep-samples 36500")
}

/// Objects may have gained fields, and a list of objects may be in any order.
fn contains(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, field)| contains(&found[name], field))
        }
        (Value::Array(found), Value::Array(expected)) => {
            let is_contained = |(in_place, item): (&Value, &Value)| match item {
                Value::Object(_) => found.iter().any(|each| contains(each, item)),
                _ => contains(in_place, item),
            };
            found.len() == expected.len() && found.iter().zip(expected).all(is_contained)
        }
        (Value::Number(found), Value::Number(expected)) => {
            (found.as_f64().unwrap() - expected.as_f64().unwrap()).abs() < 1e-5
        }
        _ => found == expected,
    }
}

#[track_caller]
fn assert_answers(server: &Server, token: &str, request: &str, expected: &Value) {
    let authorization = format!("Bearer {token}");
    let reply = server.request(
        &format!("api/v1/{request}"),
        &[("authorization", authorization.as_str())],
        None,
    );
    assert_eq!(reply.status(), 200, "{request}: {}", reply.body());
    let found: Value = serde_json::from_str(reply.body()).unwrap();
    assert!(contains(&found, expected), "{request}\nexpected: {expected}\nfound: {found}");
}

#[test]
fn an_old_database_gives_the_same_answers_and_shared_pages() {
    let home = home_with_old_database();
    let callers = parsed("answers.json");
    // The second server reads what the first has upgraded and compacted.
    for _ in 0..2 {
        let mut server = serve_keeping_samples(&home);
        for (caller, answers) in callers.as_object().unwrap() {
            for (request, expected) in answers.as_object().unwrap() {
                assert_answers(&server, &token(caller), request, expected);
            }
        }
        for (path, texts) in links("shared") {
            let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
            assert_mentions(server.request(&path, &[], None).body(), &texts);
        }
        assert_eq!(server.request("api/v1/report", &[], None).status(), 401);
        server.process.terminate();
        assert!(!server.process.log().contains("ERROR"), "{}", server.process.log());
    }
}

#[test]
fn an_old_spool_is_delivered_whole_with_an_old_token() {
    let home = home_with_old_database();
    std::fs::create_dir(home.path("spool")).unwrap();
    let mut batches = Vec::new();
    for file in std::fs::read_dir(fixture("spool")).unwrap() {
        let name = format!("spool/{}", file.unwrap().file_name().to_str().unwrap());
        batches.push(home.write(&name, bytes(&name)));
    }
    let server = serve_keeping_samples(&home);
    let no_exporter = listen(axum::Router::new());
    let mut command = home
        .node_collector(&format!("node --spool spool --dcgm {no_exporter}/metrics"), &server.url);
    command.env("SLICEBOOK_TOKEN", token("collector"));
    let collector = home.start(command);
    eventually(|| {
        batches.iter().all(|batch| !batch.exists()).then_some(()).ok_or_else(|| collector.log())
    });
    let request = "usage?cluster=lab&node=n2&from=2026-11-02&to=2026-11-03";
    assert_answers(&server, &token("admin"), request, &parsed("spooled.json"));
}

#[test]
fn an_old_plan_opens_whole_from_its_link_and_its_file() {
    let pages = links("pages");
    let (_, link) = pages.iter().find_map(|(address, _)| address.split_once('#')).unwrap();
    let scenario = Scenario::from_link(link).unwrap();
    assert_eq!(Scenario::from_file(&bytes("plan.slicebook.json")).unwrap(), scenario);
    let found = json!(scenario);
    assert!(contains(&found, &parsed("plan.slicebook.json")["scenario"]), "{found}");
    assert_eq!(scenario.hourly_cost_at_full_size().normalize().to_string(), "31.5");
}

#[test]
fn old_dashboard_addresses_show_the_same_figures() {
    let home = home_with_old_database();
    let server = serve_keeping_samples(&home);
    let browser = Browser::open(&format!("{}?month=2026-10", server.url));
    browser.fill("input[type=password]", &token("admin"));
    browser.click("Sign in");
    browser.sees(".breakdown", "");
    for (address, texts) in links("pages") {
        browser.visit(&format!("{}{address}", server.url));
        for text in texts.iter() {
            browser.sees("main", text);
        }
    }
}

/// A copy of the 0.1 database, in which 0.1 has revoked the token `search` and the link "Frozen
/// report". It deleted their rows, and kept only a line in the change log for each.
fn write_old_database_with_revocations(home: &Home, name: &str) {
    let url = format!("sqlite://{}", home.write(name, bytes("slicebook.db")).display());
    execute(&url, "PRAGMA journal_mode = DELETE");
    execute(&url, "DELETE FROM tokens WHERE name = 'search'");
    execute(&url, "DELETE FROM links WHERE title = 'Frozen report'");
    execute(
        &url,
        "INSERT INTO changes (number, time, who, what) VALUES \
         (20, 1793620811, 'admin', 'Revoked the token 0523998f802c (search)'), \
         (21, 1793620811, 'admin', 'Revoked the link 2758b22048f4 (Frozen report)')",
    );
}

#[test]
fn what_the_old_release_revoked_stays_revoked_through_any_restore() {
    let home = Home::new();
    home.write("before.db", bytes("slicebook.db"));
    // SQLite's file is upgraded in place, and PostgreSQL takes it as a backup.
    if home.postgres.is_some() {
        write_old_database_with_revocations(&home, "after.db");
        home.run("restore after.db");
    } else {
        std::fs::create_dir_all(home.path(".local/share/slicebook")).unwrap();
        write_old_database_with_revocations(&home, ".local/share/slicebook/slicebook.db");
    }
    // The second time, the revocations must have survived the first restore.
    for _ in 0..2 {
        home.run("restore before.db --replace");
        let server = serve_keeping_samples(&home);
        for (name, status) in [("search", 401), ("admin", 200)] {
            let authorization = format!("Bearer {}", token(name));
            let headers = [("authorization", authorization.as_str())];
            assert_eq!(server.request("api/v1/report", &headers, None).status(), status, "{name}");
        }
        let mut statuses: Vec<u16> = links("shared")
            .iter()
            .map(|(path, _)| server.request(path, &[], None).status().as_u16())
            .collect();
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 200, 200, 200, 200, 404]);
        let revoked = "SELECT COUNT(*) FROM links WHERE title = 'Frozen report'";
        assert_eq!(count_in(&home.database(), revoked), 0);
    }
}

crate::also_on_postgres!(
    what_the_old_release_revoked_stays_revoked_through_any_restore,
    an_old_database_gives_the_same_answers_and_shared_pages
);

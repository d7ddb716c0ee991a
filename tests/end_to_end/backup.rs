//! Tests `slicebook backup` and `slicebook restore`.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::collector::*;
use crate::ingest::sampled;
use crate::postgres::Postgres;
use crate::program::*;
use crate::two_team_fixture::*;

const ASKED: [&str; 9] = [
    "report?group_by=owner,pod&bin=day",
    "statements?month=2026-10",
    "prices",
    "ownership",
    "links",
    "tokens",
    "saved-reports",
    "budgets",
    "usage?cluster=lab&node=n1&from=2026-10-15&to=2026-10-16",
];

fn answers(server: &Server) -> Vec<String> {
    let ask = |path: &str| {
        server.request(
            &format!("api/v1/{path}"),
            &[("authorization", &format!("Bearer {ADMIN}"))],
            None,
        )
    };
    ASKED
        .map(|path| Some(ask(path)).filter(|reply| reply.status() == 200).expect(path).into_body())
        .into()
}

#[test]
fn a_database_moves_to_postgresql_and_back_whole_while_it_is_served() {
    let fixture = TwoTeamFixture::with(free_port(), KNOWS_TOKEN);
    let link = fixture.link(json!({"subject": {"report": "month=2026-10"}}));
    fixture.post("saved-reports", json!({"name": "Ünïcode 'and' quotes", "query": "group_by=pod"}));
    fixture.post("closings?month=2026-10", Value::Null);
    fixture.post("budgets", json!({"name": "All", "amount": 1}));
    fixture.token("--viewer");
    for second in 0..70 {
        assert!(fixture.server.takes(&sampled(1_792_065_600, second)));
    }
    sees(|| json!([count_in(&fixture.home.database(), "SELECT COUNT(*) FROM inbox")]), &["[10]"]);
    let home = &fixture.home;
    let before = answers(&fixture.server);
    let postgres = Postgres::new();
    assert!(before[8].contains("samples"));

    // This server is running before its database has anything in it.
    let moved =
        home.serve(&format!("--admin-token {ADMIN} {KNOWS_TOKEN} --database {}", postgres.url()));
    home.run("backup first.db");
    assert_eq!(home.path("first.db").metadata().unwrap().permissions().mode() & 0o077, 0);
    home.run(&format!("restore first.db --database {}", postgres.url()));
    eventually(|| {
        Some(answers(&moved))
            .filter(|after| *after != before)
            .map_or(Ok(()), |after| Err(format!("{after:?}")))
    });
    let page =
        |server: &Server| server.request(&link[link.find("s/").unwrap()..], &[], None).into_body();
    assert!(page(&moved) == page(&fixture.server) && page(&moved).contains("$"));
    assert!(!moved.takes(&sampled(1_792_065_600, 5)), "what was acknowledged is still known");
    assert_eq!(count_in(&postgres.url(), "SELECT COUNT(*) FROM usage_20260924"), 1);

    home.run(&format!("backup second.db --database {}", postgres.url()));
    assert_eq!(
        answers(&home.serve(&format!("--admin-token {ADMIN} --database sqlite://second.db"))),
        before
    );
}

#[test]
fn a_restore_replaces_data_only_when_told_and_a_running_server_follows() {
    let home = Home::new();
    home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"));
    home.run("backup good.db");
    let server = home.serve("");
    let bytes = std::fs::read(home.path("good.db")).unwrap();
    home.run("import cluster.json --history --from 2026-11-03 --to 2026-11-04");
    assert_eq!(
        server.request("api/v1/prices.csv", &[], Some("instance_type,gpu_hourly\nbox,5")).status(),
        204
    );
    sees(|| server.ask("report")["total"].take(), &[r#""cost":960.0"#]);

    home.refuses("backup good.db", &["never replaces"]);
    home.refuses("restore good.db", &["--replace"]);
    home.write("cut.db", &bytes[..bytes.len() / 2]);
    home.write("empty.db", "");
    for file in ["cut.db", "empty.db", "cluster.json", "none.db"] {
        home.refuses(&format!("restore {file} --replace"), &[file]);
    }
    assert_eq!(home.report("")["total"]["cost"], 960.0);

    home.run("restore good.db --replace");
    sees(|| server.ask("report")["total"].take(), &[r#""cost":240.0"#]);
    assert_mentions(&server.ask("changes").to_string(), &["Restored a backup"]);
    assert_eq!(std::fs::read(home.path("good.db")).unwrap(), bytes);
}

/// With one bit of some text in it changed.
fn flipped(bytes: &[u8], text: &[u8], offset: usize) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let index = bytes.windows(text.len()).rposition(|window| window == text).unwrap();
    bytes[index + offset] ^= 1;
    bytes
}

#[test]
fn damage_is_neither_restored_nor_backed_up() {
    const ZSTD_FRAME: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    let home = Home::new();
    home.run(&format!("import cluster.json --prices prices.csv {ONE_DAY}"));
    home.run("backup good.db");
    let sealed = std::fs::read(home.path("good.db")).unwrap();
    // Once it has been opened it is like one of 0.1, and only its parts have checksums.
    home.run(&format!("import cluster.json --database sqlite://good.db {ONE_DAY}"));
    // No restore reads what is made from the blocks, so damage there would do no harm.
    for statement in [
        "DELETE FROM heads",
        "DELETE FROM segment_parts",
        "VACUUM",
        "PRAGMA wal_checkpoint(TRUNCATE)",
    ] {
        execute(&format!("sqlite://{}", home.path("good.db").display()), statement);
    }
    let opened = std::fs::read(home.path("good.db")).unwrap();
    for damaged in [
        flipped(&sealed, &ZSTD_FRAME, 99),
        flipped(&sealed, b"2.5", 0),
        flipped(&opened, &ZSTD_FRAME, 99),
    ] {
        home.write("bad.db", damaged);
        home.refuses("restore bad.db --replace", &["bad.db", "damaged"]);
        assert_eq!(home.report("")["total"]["cost"], 240.0);
    }
    home.refuses("backup copy.db --database sqlite://bad.db", &["no backup was made", "damaged"]);
    assert!(!home.path("copy.db").exists());
    home.run("restore good.db --replace");
    assert_eq!(home.report("")["total"]["cost"], 240.0);
}

#[test]
fn no_restore_brings_back_a_revoked_token_or_link() {
    let fixture = TwoTeamFixture::with(free_port(), "");
    let home = &fixture.home;
    home.run("backup earlier.db");
    let link = fixture.link(json!({"subject": {"report": "month=2026-10"}}));
    let token = fixture.token("--viewer");
    home.run("backup later.db");
    let statuses = || {
        let report = fixture.server.request(
            "api/v1/report",
            &[("authorization", &format!("Bearer {token}"))],
            None,
        );
        [report, fixture.server.request(&link[link.find("s/").unwrap()..], &[], None)]
            .map(|reply| reply.status())
    };
    assert_eq!(statuses(), [200, 200]);
    let admin = [("authorization", &*format!("Bearer {ADMIN}"))];
    for kind in ["tokens", "links"] {
        let url = format!("{}api/v1/{kind}", fixture.server.url);
        let listed: Value = serde_json::from_str(request(&url, &admin, None).body()).unwrap();
        let id = listed.as_array().unwrap().last().unwrap()["id"].as_str().unwrap();
        assert_eq!(call("DELETE", &format!("{url}/{id}"), &admin, b"").status(), 204);
    }
    // As if an old replica had revoked the link, during a rolling upgrade.
    execute(&home.database(), "DELETE FROM revocations WHERE kind = 'link'");
    for backup in ["later", "earlier", "later"] {
        home.run(&format!("restore {backup}.db --replace"));
        assert_eq!(statuses(), [401, 404]);
    }
}

#[test]
fn only_its_owner_can_read_a_new_database() {
    let home = Home::new();
    let _server = home.serve("--database sqlite://new.db");
    assert_eq!(
        ["new.db", "new.db-wal"].map(|name| home
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077),
        [0; 2]
    );
}

crate::also_on_postgres!(
    damage_is_neither_restored_nor_backed_up,
    no_restore_brings_back_a_revoked_token_or_link,
    a_restore_replaces_data_only_when_told_and_a_running_server_follows
);

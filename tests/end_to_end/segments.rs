//! Tests how a database's history is sealed into segments, shared, repaired and expired.

use serde_json::Value;
use slicebook_model::time::{DAY, Span, Timestamp, Zone, rfc3339};
use slicebook_test_kit::*;

use crate::also_on_postgres;
use crate::collector::*;
use crate::ingest::watch_part;
use crate::program::*;

const DAYS: u32 = 100;

also_on_postgres!(
    servers_share_segments_and_a_backup_has_none,
    damaged_or_missing_segments_are_made_again,
    late_files_change_a_sealed_month,
    expired_months_are_deleted_and_later_ones_stay_as_they_were,
);

/// Watches a node with a pod that never ends, and another pod for half of each day. Returns the
/// midnight at which that began.
fn watch_for_months(server: &Server) -> Timestamp {
    let start = (now() / DAY - i64::from(DAYS)) * DAY;
    for day in 0..DAYS {
        let morning = start + i64::from(day) * DAY;
        let daily = pod(&format!("daily/job-{day}"), "gpu=1");
        let mut objects = vec![
            daily
                .ran(&rfc3339(morning), &rfc3339(morning + DAY / 2))
                .deleted(&rfc3339(morning + DAY / 2)),
        ];
        if day == 0 {
            objects.push(a100_node("n1", 4).created(&rfc3339(start)));
            objects.push(
                pod("steady/server", "gpu=2").created(&rfc3339(start)).bound(&rfc3339(start)),
            );
        }
        server.takes(&watch_part(day, Span::new(morning, morning + DAY), &objects));
    }
    start
}

/// The GPU-hours of `steady`, `daily` and idle.
fn hours(report: &Value) -> [f64; 3] {
    let rows = report["rows"].as_array().unwrap();
    let of = |name| {
        rows.iter()
            .find(|row| row["group"][0] == name)
            .map_or(0.0, |row| row["gpu_hours"].as_f64().unwrap())
    };
    ["steady", "daily", "__idle__"].map(of)
}

fn hours_of_days(days: i64) -> [f64; 3] {
    [48.0, 12.0, 36.0].map(|each_day| each_day * days as f64)
}

fn shows(server: &Server, request: &str, expected: [f64; 3]) {
    eventually(|| {
        let reply = server.request(&format!("api/v1/{request}"), &[], None);
        let found = reply
            .status()
            .is_success()
            .then(|| hours(&serde_json::from_str(reply.body()).unwrap()));
        (found == Some(expected)).then_some(()).ok_or(reply.body().clone())
    });
}

const ALL: &str = "report?group_by=namespace";

fn sealed_database() -> (Home, Server, Timestamp) {
    let home = Home::new();
    let server = home.serve(KNOWS_TOKEN);
    let start = watch_for_months(&server);
    shows(&server, ALL, hours_of_days(DAYS.into()));
    (home, server, start)
}

fn listed_segments(home: &Home) -> i64 {
    count_in(&home.database(), "SELECT COUNT(*) FROM segments WHERE cluster IS NOT NULL")
}

#[test]
fn servers_share_segments_and_a_backup_has_none() {
    let (home, _first, _) = sealed_database();
    assert!((4..=5).contains(&listed_segments(&home)));
    let generation = count_in(&home.database(), "SELECT generation FROM heads");
    shows(&home.serve(""), ALL, hours_of_days(DAYS.into()));
    assert_eq!(hours(&home.report("--group-by namespace")), hours_of_days(DAYS.into()));
    assert_eq!(count_in(&home.database(), "SELECT generation FROM heads"), generation);

    home.run("backup copy.db");
    assert_eq!(count(&home.path("copy.db"), "SELECT COUNT(*) FROM segment_parts"), 0);
    home.run("restore copy.db --replace");
    assert_eq!(hours(&home.report("--group-by namespace")), hours_of_days(DAYS.into()));
}

#[test]
fn damaged_or_missing_segments_are_made_again() {
    let (home, mut server, _) = sealed_database();
    let by_pod = "report?group_by=namespace&filter=pod!%3Dnobody";
    execute(
        &home.database(),
        "UPDATE segment_parts SET body = SUBSTR(body, 1, 40) WHERE part = 'pods'",
    );
    let refusal = server.request(&format!("api/v1/{by_pod}"), &[], None);
    assert!(
        refusal.status() == 500
            || hours(&serde_json::from_str(refusal.body()).unwrap()) == hours_of_days(DAYS.into())
    );
    shows(&server, by_pod, hours_of_days(DAYS.into()));
    server.process.terminate();

    for damage in [
        "DELETE FROM segment_parts",
        "UPDATE heads SET body = SUBSTR(body, 1, 40)",
        "UPDATE heads SET format = 0",
    ] {
        execute(&home.database(), damage);
        assert_eq!(
            hours(&home.report("--group-by namespace")),
            hours_of_days(DAYS.into()),
            "{damage}"
        );
    }
}

#[test]
fn late_files_change_a_sealed_month() {
    let (home, server, start) = sealed_database();
    let [from, to] = [start - 2 * DAY, start].map(rfc3339);
    home.write(
        "earlier.json",
        dump(&[
            a100_node("n0", 1).created(&from).deleted(&to),
            pod("daily/early", "gpu=1").on("n0").ran(&from, &to),
        ]),
    );
    home.run(&format!("import earlier.json --history --cluster lab --from {from} --to {to}"));
    let [steady, daily, idle] = hours_of_days(DAYS.into());
    shows(&server, ALL, [steady, daily + 48.0, idle]);
}

#[test]
fn expired_months_are_deleted_and_later_ones_stay_as_they_were() {
    let (home, mut server, start) = sealed_database();
    server.process.terminate();
    let cutoff = Zone::UTC.parse(&Zone::UTC.format(now() - 40 * DAY, "%Y-%m-01")).unwrap();
    let kept = hours_of_days(i64::from(DAYS) - (cutoff - start) / DAY);
    let every_day = format!("{ALL}&from={}", rfc3339(start));

    let server = home.serve("--keep-history 40");
    shows(&server, &every_day, kept);
    sees(|| home.run("imports").into(), &[&rfc3339(cutoff)]);
    assert!(listed_segments(&home) <= 3);

    // What is left of the facts gives the same, although the node and one pod were listed only once.
    home.run("backup copy.db");
    home.run("restore copy.db --replace");
    assert_eq!(
        hours(&home.report(&format!("--group-by namespace --from {}", rfc3339(start)))),
        kept
    );
}

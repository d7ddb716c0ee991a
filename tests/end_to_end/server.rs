//! Tests the HTTP server's responses, and its checks of `Host` and `Origin`.

use crate::program::*;

#[test]
fn the_api_gives_what_the_command_line_does() {
    let home = Home::new();
    let server = home.serve(&format!("cluster.json --prices prices.csv {ONE_DAY}"));
    assert_eq!(
        server.ask("report?filter=category+%3D+gpu&group_by=namespace,node&bin=day&tz=Asia/Tokyo&from=&to="),
        home.report("cluster.json --prices prices.csv --history --from 2026-11-02T00:00:00Z --to 2026-11-03T00:00:00Z --filter category=gpu --group-by namespace,node --bin day --tz Asia/Tokyo")
    );
}

#[test]
fn a_bad_request_gets_its_cause_and_changes_nothing() {
    let server = Home::new().serve("cluster.json --prices prices.csv");
    for (path, body, status, part) in [
        ("api/v1/report?group_by=nod", None, 400, "`node`"),
        ("api/v1/reprot", None, 404, "`report`"),
        (
            "api/v1/prices",
            Some(r#"{"remove": {"node": "typo", "gpu_hourly": "1"}}"#),
            400,
            "no row of yours",
        ),
        ("api/v1/prices", Some("{"), 400, "not a price edit"),
        ("api/v1/prices.csv", Some("node,gpu_hourly\nn1,1\nn2,lots"), 400, "line 3"),
    ] {
        let reply = server.request(path, &[], body);
        assert!(reply.status() == status && reply.body().contains(part), "{reply:?}");
    }
    assert_eq!(server.ask("report")["total"]["cost"], 10.0);
}

#[test]
fn other_websites_are_kept_out() {
    let server = Home::new().serve("cluster.json");
    for (header, status) in [
        (("origin", "http://site.example"), 403),
        (("origin", "null"), 403),
        (("host", "site.example"), 401),
        (("host", "localhost.site.example"), 401),
        (("x-forwarded-for", "192.0.2.1"), 401),
        (("x-real-ip", "192.0.2.1"), 401),
        (("referer", "https://proxy.example/"), 401),
    ] {
        assert_eq!(server.request("api/v1/report", &[header], None).status(), status, "{header:?}");
        assert_eq!(
            server.request("api/v1/prices.csv", &[header], Some("node,gpu_hourly\nn1,1")).status(),
            status
        );
    }
    // Those behind a proxy can sign in with the token that their first request made.
    let log = server.process.log();
    let token = format!("Bearer {}", log.split_once("again: ").unwrap().1.trim());
    assert_eq!(
        server
            .request("api/v1/report", &[("via", "1.1 proxy"), ("authorization", &token)], None)
            .status(),
        200
    );
    assert_eq!(server.request("api/v1/report", &[], None).status(), 401);
    let page = server.request("", &[("origin", server.url.trim_end_matches('/'))], None);
    assert!(
        page.status() == 200
            && page.headers()["content-security-policy"]
                .to_str()
                .unwrap()
                .starts_with("default-src 'self'")
    );
}

#[test]
fn an_unchanged_asset_is_not_sent_again() {
    let server = Home::new().serve("cluster.json");
    let first = server.request("style.css", &[], None);
    assert_eq!(
        server
            .request(
                "style.css",
                &[("if-none-match", first.headers()["etag"].to_str().unwrap())],
                None
            )
            .status(),
        304
    );
}

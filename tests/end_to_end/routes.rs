//! Tests every HTTP route with every kind of caller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::program::*;
use crate::two_team_fixture::*;

/// Who gets past each route's guard: anyone, or a collector, a confined viewer, a viewer, an admin.
const EXPECTED: [(&str, &str); 5] = [
    (
        "anyone",
        "GET session, POST session, DELETE session, GET sign-in, GET callback, GET openapi.json, GET /healthz, GET /metrics, GET /s/{secret}",
    ),
    ("collector", "GET ingest, POST ingest"),
    (
        "confined viewer admin",
        "GET overview, GET report, GET report.csv, GET report.html, GET focus.csv, GET dashboard, GET suggestions, GET charges, GET pulse, \
         GET efficiency, GET efficiency.csv, GET efficiency.html, GET efficiency-page, \
         GET statements, GET statements.csv, GET statement.html, GET saved-reports, POST saved-reports, DELETE saved-reports/{id}",
    ),
    (
        "viewer admin",
        "GET fleet, GET scenario, GET sources, GET usage, GET prices, GET prices.csv, GET ownership, GET reconciliation, GET bills, \
         GET findings, GET findings.csv, GET findings-page, GET budgets, GET audit, GET audit.csv",
    ),
    (
        "admin",
        "POST prices, POST prices.csv, POST ownership, POST bills, DELETE bills, POST closings, DELETE closings/{month}, GET links, POST links, \
         DELETE links/{id}, POST link-preview, POST statement-links, GET tokens, POST tokens, DELETE tokens/{id}, GET changes, \
         POST findings, POST budgets",
    ),
];

#[test]
fn each_route_admits_just_those_whom_it_is_for() {
    let fixture = TwoTeamFixture::new();
    let secret = |link: Value| fixture.link(link).rsplit('/').next().unwrap().to_owned();
    let scenario =
        json!({"slicebook_scenario": 1, "scenario": fixture.get("scenario")}).to_string();
    let callers = [
        ("nobody", None),
        ("collector", Some(fixture.token("--cluster lab"))),
        ("confined", Some(fixture.token("--viewer --filter owner=search"))),
        ("viewer", Some(fixture.token("--viewer"))),
        ("admin", Some(ADMIN.into())),
        ("frozen", Some(secret(json!({"subject": {"report": ""}})))),
        ("live", Some(secret(json!({"subject": {"report": ""}, "is_live": true})))),
        ("statement", Some(secret(json!({"subject": {"statement": "team=search"}})))),
        ("plan", Some(secret(json!({"subject": {"plan": scenario}})))),
    ];
    let document = fixture.get("openapi.json");
    let mut walked = BTreeSet::new();
    for (path, methods) in document["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let route = format!("{method} {}", path.trim_start_matches("/api/v1/"));
            let expected =
                EXPECTED.iter().find(|(_, routes)| routes.split(", ").any(|known| known == route));
            let admitted = expected.unwrap_or_else(|| panic!("nothing says who may {route}")).0;
            let url = format!("{}{}", fixture.server.url, path[1..].replace(['{', '}'], ""));
            for (name, secret) in &callers {
                let [bearer, cookie] = ["Bearer ", "slicebook="]
                    .map(|start| secret.as_ref().map(|secret| format!("{start}{secret}")));
                let reply = call(
                    &method,
                    &url,
                    &Vec::from_iter(bearer.as_deref().map(|value| ("authorization", value))),
                    b"",
                );
                let status = reply.status().as_u16();
                let is_known = ["collector", "confined", "viewer", "admin"].contains(name);
                match admitted {
                    "anyone" => assert!(
                        !reply.body().contains("search")
                            || (is_known && *name != "collector")
                            || route.contains("openapi"),
                        "{route} by {name}"
                    ),
                    _ if admitted.split(' ').any(|each| each == *name) => {
                        assert!(
                            ![401, 403, 405, 500].contains(&status),
                            "{route} by {name}: {reply:?}"
                        )
                    }
                    _ => {
                        assert_eq!(status, if is_known { 403 } else { 401 }, "{route} by {name}");
                        // A cookie takes a session's secret, and no other.
                        let headers: Vec<_> = cookie
                            .iter()
                            .map(|value| ("cookie", value.as_str()))
                            .chain([("origin", fixture.origin())])
                            .collect();
                        assert_eq!(
                            call(&method, &url, &headers, b"").status(),
                            401,
                            "{route} by the cookie of {name}"
                        );
                    }
                }
                let is_page = route.contains("/s/") || status < 400;
                assert!(
                    is_page
                        || serde_json::from_str::<Value>(reply.body()).unwrap()["error"]
                            .is_string(),
                    "{route}"
                );
            }
            walked.insert(route);
        }
    }
    assert_eq!(
        walked,
        EXPECTED.iter().flat_map(|(_, routes)| routes.split(", ")).map(String::from).collect()
    );
    assert_mentions(fixture.call("PUT", "report", ADMIN, "").body(), &[r#"{"error":"#]);
}

#[test]
fn the_document_has_every_schema_that_it_names() {
    let document = Home::new().serve("cluster.json").ask("openapi.json");
    let text = document.to_string();
    let names: BTreeSet<&str> = text
        .split("#/components/schemas/")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
        .collect();
    assert!(
        names.len() > 50
            && names.iter().all(|name| document["components"]["schemas"][name].is_object())
    );
    assert!(document["components"]["schemas"]["CostReport"]["properties"]["rows"].is_object());
}

#[test]
fn a_confined_viewer_learns_nothing_of_another_team() {
    let fixture = TwoTeamFixture::new();
    let token = fixture.token("--viewer --filter owner=search");
    fixture.post("saved-reports", json!({"name": MARKER, "query": ""}));
    fixture.post("closings?month=2026-10&share_idle", Value::Null);
    let paths = fixture.get("openapi.json")["paths"]
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect::<Vec<_>>();
    let queries = [
        "",
        "group_by=namespace,pod,node,label:team&compare&month=2026-10",
        "group_by=node&range=now",
        "group_by=node&share_idle",
        "team=search",
        "filter=pod+like+%25+or+node+like+%25&group_by=workload",
    ];
    for (path, query) in paths.iter().flat_map(|path| queries.map(|query| (path, query))) {
        let reply = call(
            "GET",
            &format!("{}{}?{query}", fixture.server.url, &path[1..].replace(['{', '}'], "")),
            &[("authorization", &format!("Bearer {token}"))],
            b"",
        );
        assert_discloses_nothing(&reply);
    }
    assert_eq!(fixture.call("GET", "report?share_idle", &token, "").status(), 403);
    assert_mentions(
        fixture.call("GET", "statements", &token, "").body(),
        &["search", r#""share_idle":true"#],
    );
}

#[test]
fn metrics_give_rates_to_those_who_may_see_them() {
    let fixture = TwoTeamFixture::new();
    let page =
        |headers: &[(&str, &str)]| fixture.server.request("metrics", headers, None).into_body();
    assert!(!page(&[]).contains("namespace"));
    let labels = r#"{cluster="default",namespace="shop",currency="USD"}"#;
    let all = page(&[("authorization", &format!("Bearer {ADMIN}"))]);
    assert_mentions(
        &all,
        &[
            &format!("namespace_cost_per_hour{labels} 5.0\n"),
            &format!("namespace_idle_cost_per_hour{labels} 1.666666"),
            "slicebook_http_requests",
        ],
    );
    assert_eq!(all.matches("# EOF").count(), 1);
    let own = page(&[(
        "authorization",
        &format!("Bearer {}", fixture.token("--viewer --filter owner=search")),
    )]);
    assert!(
        own.contains(labels) && !own.contains("idle_gpus{") && !own.contains("findings"),
        "{own}"
    );
}

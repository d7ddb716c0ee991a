//! Tests each state of the Sources page, with real collectors.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use serde_json::json;
use slicebook_test_kit::a100_node;

use crate::browser::Browser;
use crate::collector::*;
use crate::ingest::watched;
use crate::program::*;

/// Passes deliveries on, as from a host whose clock is so many seconds ahead.
fn relay(server: &Server, ahead: Arc<AtomicI64>) -> String {
    let url = format!("{}api/v1/ingest", server.url);
    let pass = move |headers: HeaderMap, body: Bytes| {
        let clock = (now() + ahead.load(Ordering::Relaxed)).to_string();
        let headers = [
            ("authorization", headers["authorization"].to_str().unwrap()),
            ("slicebook-clock", &clock),
        ];
        let reply = try_request(&url, &headers, Some(&body[..]).filter(|body| !body.is_empty()));
        reply.map_or((StatusCode::BAD_GATEWAY, String::new()), |reply| {
            (reply.status(), reply.into_body())
        })
    };
    listen(axum::Router::new().fallback(async move |headers, body| {
        tokio::task::spawn_blocking(move || pass(headers, body)).await.unwrap()
    }))
}

#[test]
fn a_node_goes_through_every_state() {
    let home = Home::new();
    let start = now() - 20;
    let ahead = Arc::new(AtomicI64::new(0));
    let server = home.serve(KNOWS_TOKEN);
    let browser = Browser::open(&format!("{}?page=sources", server.url));
    let state = |name| browser.sees(".cluster tbody .health", name);
    browser.sees(".empty", "No collector reports here");
    server.takes(&watched(start, 0, &[a100_node("n1", 1)]));
    browser.sees(".cluster header .health", "Live");
    state("No collector");

    let machine = |is_lost| json!({"gpus": [with(nvml_gpu("NVIDIA H100 80GB HBM3", 0), json!({"is_lost": is_lost, "gpm": [90.0, 50.0, 5.0, 1.0]}))]});
    home.set_machine(&machine(false));
    home.kubelet(Vec::new());
    std::fs::create_dir_all(home.path("proc")).unwrap();
    let collector =
        home.start(home.node_collector("node --interval 1", &relay(&server, ahead.clone())));
    state("Live");
    browser.sees(".cluster tbody", "90% busy");
    home.set_machine(&machine(true));
    state("Incomplete");

    ahead.store(600, Ordering::Relaxed);
    home.set_machine(&machine(false));
    state("Refused");
    browser.sees(".details", "10 min ahead of the server's");
    ahead.store(0, Ordering::Relaxed);
    // A refusal stays on the page for three minutes.
    sees(|| collector.log().into(), &["takes batches again"]);
    execute(&home.database(), "UPDATE collectors SET refused = refused - 600");
    state("Live");

    drop(collector);
    execute(&home.database(), "UPDATE collectors SET seen = seen - 600 WHERE node = 'n1'");
    state("Silent");
    let gone = a100_node("n1", 1).version(2).deleted(&slicebook_model::time::rfc3339(start + 12));
    server.takes(&watched(start, 1, &[gone, a100_node("n2", 1)]));
    state("Gone");
}

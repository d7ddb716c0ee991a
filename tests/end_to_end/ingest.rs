//! Tests which deliveries the server accepts, and from whom.

use std::sync::Arc;

use serde_json::{Value, json};
use slicebook_collector::wire;
use slicebook_model::cluster::{Observation, WatchPosition, read_item};
use slicebook_model::delivery::{Delivery, DeliveryContent};
use slicebook_model::time::{Span, rfc3339};
use slicebook_model::usage::{DeviceId, NodeSnapshot, NodeUsage, Reading};
use slicebook_test_kit::Object;
use slicebook_test_kit::fuzz::fuzz;
use slicebook_test_kit::node_sample::NodeSample;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;

use crate::browser::Browser;
use crate::collector::*;
use crate::program::*;

pub fn delivery(node: &str, sequence: u32, content: DeliveryContent) -> Delivery {
    Delivery {
        format: 1,
        node: node.into(),
        epoch: 7,
        sequence,
        version: "0.1.0".into(),
        gaps: Vec::new(),
        content,
    }
}

/// Ten seconds of a watch that began at `start`.
pub fn watched(start: i64, part: u32, objects: &[Object]) -> Delivery {
    let covered = Span::new(start + 10 * i64::from(part), start + 10 * i64::from(part + 1));
    watch_part(part, covered, objects)
}

/// A watch's delivery. Its first part lists everything.
pub fn watch_part(part: u32, covered: Span, objects: &[Object]) -> Delivery {
    let observations = objects.iter().map(|object| {
        Observation::since(covered.start, read_item(&object.0, "List").unwrap().unwrap())
    });
    let link = Some(WatchPosition { run: 1, first: part, last: part, lists_everything: part == 0 });
    delivery(
        "",
        part,
        DeliveryContent {
            watch_position: link,
            observations: observations.collect(),
            ..DeliveryContent::empty(covered)
        },
    )
}

pub fn sampled(start: i64, sequence: u32) -> Delivery {
    let covered = Span::new(start + i64::from(sequence), start + i64::from(sequence) + 1);
    let reading =
        Reading([Some(sequence), Some(0), None, Some(1000), None, Some(300 + sequence % 7)]);
    let moment = NodeSnapshot {
        readings: [(DeviceId { card: "GPU-0".into(), instance: None }, reading)].into(),
        ..NodeSnapshot::default()
    };
    delivery(
        "n1",
        sequence,
        DeliveryContent {
            usage: Some(NodeUsage::from_snapshot(covered, moment)),
            ..DeliveryContent::empty(covered)
        },
    )
}

impl Server {
    pub fn post(&self, token: &str, clock: i64, body: &[u8]) -> (u16, String) {
        let headers = [
            ("authorization", &*format!("Bearer {token}")),
            (wire::CLOCK_HEADER, &clock.to_string()),
        ];
        let reply = request(&format!("{}api/v1/ingest", self.url), &headers, Some(body));
        (reply.status().as_u16(), reply.into_body())
    }

    #[track_caller]
    pub fn takes(&self, delivery: &Delivery) -> bool {
        let (status, body) = self.post(TOKEN, now(), &wire::pack(delivery));
        assert_eq!(status, 200, "{body}");
        body.contains("\"is_new\":true")
    }

    pub fn gpu_seconds(&self) -> Value {
        (self.ask("report")["total"]["gpu_hours"].as_f64().unwrap() * 3600.0).round().into()
    }
}

#[test]
fn repeats_late_batches_and_compaction_change_nothing() {
    let home = Home::new();
    let start = now() - 8000;
    let server = home.serve(KNOWS_TOKEN);
    let of_watch =
        (0..730).map(|part| watched(start, part, &if part == 0 { cluster() } else { Vec::new() }));
    let mut all: Vec<Delivery> =
        of_watch.chain((0..130).map(|sequence| sampled(start + 7600, sequence))).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut all[700..]);
    all.swap(0, 400);
    assert!(all.iter().all(|delivery| server.takes(delivery)));
    let rows = |query| count_in(&home.database(), query);
    sees(
        || json!([rows("SELECT COUNT(*) FROM blocks") < 100, rows("SELECT COUNT(*) FROM inbox")]),
        &["[true,10]"],
    );
    assert!(all.iter().step_by(20).all(|delivery| !server.takes(delivery)));

    let expected = NodeUsage::merged(
        (0..130).map(|sequence| sampled(start + 7600, sequence).content.usage.unwrap()),
    );
    for server in [server, home.serve("")] {
        sees(|| server.gpu_seconds(), &["29200"]);
        assert_eq!(serde_json::from_value::<NodeUsage>(server.usage("n1")).unwrap(), expected);
    }
}

#[test]
fn only_a_batch_that_can_never_be_taken_gets_422() {
    let home = Home::new();
    let start = now() - 100;
    let other = home.run("token create --cluster other");
    let server = home.serve(KNOWS_TOKEN);
    assert!(server.takes(&watched(start, 0, &cluster())));
    let packed = |delivery| wire::pack(&delivery);
    let foreign = Delivery { node: "n1".into(), ..watched(start, 1, &cluster()) };
    for (token, clock, body, status, part) in [
        ("unknown", now(), packed(watched(start, 1, &[])), 401, "token is not known"),
        (TOKEN, now() - 3600, packed(watched(start - 3600, 1, &[])), 409, "behind the server's"),
        (
            TOKEN,
            now(),
            packed(Delivery { format: Delivery::FORMAT + 1, ..watched(start, 1, &[]) }),
            409,
            "Upgrade the server",
        ),
        (TOKEN, now(), packed(watched(start + 3600, 1, &[])), 422, "in the future"),
        (TOKEN, now(), packed(watched(start, 0, &[])), 422, "same id"),
        (
            TOKEN,
            now(),
            packed(Delivery { node: "n\0".into(), ..sampled(start, 0) }),
            422,
            "control character",
        ),
        (TOKEN, now(), packed(foreign), 422, "mixes"),
        (TOKEN, now(), packed(watched(start, 1, &[]))[..20].to_vec(), 422, "cannot be read"),
        (
            TOKEN,
            now(),
            zstd::encode_all(std::io::Read::take(std::io::repeat(b' '), 257 << 20), 1).unwrap(),
            422,
            "unpacks to more than",
        ),
        (other.trim(), now(), packed(watched(start, 0, &cluster())), 422, "billed twice"),
    ] {
        let (found, body) = server.post(token, clock, &body);
        assert!(found == status && body.contains(part), "{found} {body} is not about {part}");
    }
    sees(|| server.gpu_seconds(), &["40"]);
    sees(
        || server.ask("sources")["clusters"][1].clone(),
        &["\"other\"", "Refused", "billed twice"],
    );
}

#[test]
fn a_refused_batch_is_set_aside_and_the_rest_goes_on() {
    let home = Home::new();
    let start = now() - 100;
    std::fs::create_dir(home.path("spool")).unwrap();
    for (sequence, start) in [(0, start), (1, start + 9000), (2, start), (3, start)] {
        let packed = wire::pack(&sampled(start, sequence));
        let time = now() - 100 + i64::from(sequence);
        home.write(
            &format!("spool/{sequence:012}-{time}-{}.batch", time + 1),
            &packed[..packed.len() - usize::from(sequence == 2)],
        );
    }
    let server = home.serve(KNOWS_TOKEN);
    let mut collector =
        home.start(home.node_collector("node --interval 1 --spool spool", &server.url));
    sees(|| server.ask("sources"), &["The server refused a batch"]);
    collector.terminate();
    assert_eq!(server.usage("n1")["series"][0]["samples"].as_array().unwrap().len(), 2);
    assert_eq!(std::fs::read_dir(home.path("spool/refused")).unwrap().count(), 2);
    assert_mentions(&collector.log(), &["in the future", "is damaged"]);
}

#[test]
fn off_loopback_or_behind_a_proxy_everything_needs_a_token() {
    for options in ["--listen 0.0.0.0:0", "--public-url https://costs.example"] {
        let home = Home::new();
        let mut server = home.serve(&format!("{KNOWS_TOKEN} {options}"));
        let first = eventually(|| {
            server
                .process
                .log()
                .split_once("again: ")
                .map(|(_, token)| token.trim().to_owned())
                .ok_or("no token".into())
        });
        let status = |path: &str, token: &str| {
            server
                .request(
                    path,
                    &[("authorization", &format!("Bearer {token}")), ("host", "costs.example")],
                    None,
                )
                .status()
        };
        for path in
            ["api/v1/report", "api/v1/sources", "api/v1/pulse", "api/v1/usage", "api/v1/prices.csv"]
        {
            assert_eq!([status(path, ""), status(path, TOKEN)], [401, 403], "{path}");
        }
        assert_eq!(
            server.request("api/v1/prices.csv", &[], Some("node,gpu_hourly\nn1,1")).status(),
            401
        );
        assert_eq!(
            [
                status("api/v1/report", &first),
                status("api/v1/ingest", &first),
                status("healthz", ""),
                server.request("metrics", &[], None).status()
            ],
            [200, 403, 200, 200]
        );
        home.refuses(
            &format!("report --server {}", server.url),
            &["needs a token", "SLICEBOOK_TOKEN"],
        );
        assert_eq!(
            home.report(&format!("--server {} --token {first}", server.url))["currency"],
            "USD"
        );

        let listed = home.run("token list");
        assert!(
            !listed.contains(&first)
                && !std::fs::read(home.path(".local/share/slicebook/slicebook.db-wal"))
                    .unwrap()
                    .windows(first.len())
                    .any(|bytes| bytes == first.as_bytes())
        );
        home.run(&format!("token revoke {}", &listed[..12]));
        assert_eq!(status("api/v1/report", &first), 401);
        server.process.terminate();
    }
    Home::new().refuses("serve --admin-token short", &["at least 20"]);
}

#[test]
fn an_https_server_must_have_a_certificate_that_is_trusted() {
    let home = Home::new();
    let server = home.serve(KNOWS_TOKEN);
    let signed = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    home.write("ca.pem", signed.cert.pem());
    let key = PrivatePkcs8KeyDer::from(signed.signing_key.serialize_der()).into();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(
        ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![signed.cert.der().clone()], key)
            .unwrap(),
    ));
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://localhost:{}", listener.local_addr().unwrap().port());
    let plain = server.url[7..].replace('/', "");
    RUNTIME.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                _ = tokio::io::copy_bidirectional(
                    &mut stream,
                    &mut tokio::net::TcpStream::connect(&plain).await.unwrap(),
                )
                .await;
            }
        }
    });
    let probe = |options| {
        String::from_utf8(
            home.node_collector(&format!("probe {options}"), &url).output().unwrap().stdout,
        )
        .unwrap()
    };
    assert_mentions(&probe(""), &["lacking  The Slicebook server", "certificate"]);
    assert_mentions(&probe("--ca-file ca.pem"), &["takes this token for the cluster lab"]);
}

#[test]
fn an_open_page_signs_in_and_then_follows_what_arrives() {
    let home = Home::new();
    let start = now() - 100;
    let server = home.serve(&format!(
        "{KNOWS_TOKEN} --prices prices.csv --admin-token synthetic-token-of-an-admin"
    ));
    let browser = Browser::open(&server.url);
    browser.fill("input[type=password]", "wrong");
    browser.click("Sign in");
    browser.sees(".cause", "does not know that token");
    browser.fill("input[type=password]", "synthetic-token-of-an-admin");
    browser.click("Sign in");
    browser.sees("h2", "There is no data yet");
    assert_eq!(browser.run("return document.cookie", &[]), "");

    server.takes(&watched(start, 0, &cluster()));
    browser.sees(".breakdown tr", "search");
    browser.sees(".period", "Run rate");
    browser.sees(".breakdown tfoot", "$10.00");
    let late = slicebook_test_kit::pod("lab/late", "gpu=1")
        .labels("team=latecomers")
        .bound(&rfc3339(start + 10));
    server.takes(&watched(start, 1, &[late]));
    browser.sees(".breakdown tr", "latecomers");

    browser.click("Settings");
    browser.click("Sources");
    browser.sees(".cluster header", "Live");
    browser.sees(".cluster tbody", "No collector");
    server.takes(&sampled(start, 0));
    server.takes(&sampled(start, 3));
    browser.sees(".cluster .covered", "50%");
    browser.click("1 gap");
    browser.sees(".listing li", "No collector was running");
    drop(server);
    browser.sees(".banner", "Not live");
}

/// A spool's files are these same bytes.
#[test]
fn no_damaged_batch_that_is_taken_harms_the_cost_model() {
    let home = Home::new();
    let start = now() - 600;
    let mut sequence = 0;
    let mut server = home.serve(KNOWS_TOKEN);
    let minute = Span::new(start, start + 60);
    let look = NodeSample::of(2, &[]).works("GPU-0", "lab/train");
    let samples = delivery(
        "n1",
        0,
        DeliveryContent {
            usage: Some(NodeUsage::from_snapshot(minute, look.0)),
            ..DeliveryContent::empty(minute)
        },
    );
    let sound = [watched(start, 0, &cluster()), samples]
        .map(|delivery| serde_json::to_string(&delivery).unwrap());
    fuzz(&[&sound[0], &sound[1]], 1500, |text| {
        // Or it would only be a repeat.
        sequence += 1;
        let text = text.replace(r#""sequence":0,"#, &format!(r#""sequence":{sequence},"#));
        let (status, body) =
            server.post(TOKEN, now(), &zstd::encode_all(text.as_bytes(), 1).unwrap());
        assert!([200, 409, 422].contains(&status), "{body}");
        status == 200
    });
    sees(|| json!(count_in(&home.database(), "SELECT COUNT(*) FROM usage") > 0), &["true"]);
    for _ in 0..2 {
        for request in
            ["report?group_by=pod", "fleet", "sources", "efficiency", "findings", "audit?device=n1"]
        {
            server.ask(request);
        }
        assert!(
            !["panicked", "ERROR"].iter().any(|word| server.process.log().contains(word)),
            "{}",
            server.process.log()
        );
        server = home.serve(KNOWS_TOKEN);
    }
}

crate::also_on_postgres!(
    no_damaged_batch_that_is_taken_harms_the_cost_model,
    repeats_late_batches_and_compaction_change_nothing,
    only_a_batch_that_can_never_be_taken_gets_422,
);

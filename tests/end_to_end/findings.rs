//! Tests findings from the GPU driver through to the page, webhooks, scripts and the audit.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use base64::Engine;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use slicebook_model::delivery::DeliveryContent;
use slicebook_model::time::{DAY, Span, rfc3339};
use slicebook_model::usage::{NodeUsage, ProcessOwner};
use slicebook_test_kit::node_sample::NodeSample;
use slicebook_test_kit::{Object, a100_node, dump, pod};

use crate::browser::Browser;
use crate::collector::*;
use crate::ingest::{delivery, watch_part};
use crate::program::*;

const KEY: &str = "synthetic-key-of-a-webhook";
const UID: &str = "0f3c1a52-7b6e-4d09-8c11-2e5a9b7d4f60";

#[derive(Clone)]
struct Post {
    path: String,
    id: String,
    body: Value,
    was_taken: bool,
}

/// It checks each signature as the Standard Webhooks specification has it.
#[derive(Clone, Default)]
struct Receiver(Arc<Mutex<(Vec<Post>, bool)>>);

impl Receiver {
    /// The server's options for some of its paths.
    fn options(&self, paths: &[&str]) -> String {
        let own = self.clone();
        let base64 = base64::engine::general_purpose::STANDARD;
        let key = base64.encode(KEY);
        let url = listen(Router::new().fallback(
            async move |uri: Uri, headers: HeaderMap, body: String| {
                let [id, time, signature] = ["id", "timestamp", "signature"]
                    .map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
                let mac = Hmac::<sha2::Sha256>::new_from_slice(KEY.as_bytes())
                    .unwrap()
                    .chain_update([id, time, &body].join("."));
                mac.verify_slice(&base64.decode(signature.strip_prefix("v1,").unwrap()).unwrap())
                    .unwrap();
                let (posts, is_down) = &mut *own.0.lock().unwrap();
                posts.push(Post {
                    path: uri.path().into(),
                    id: id.into(),
                    body: serde_json::from_str(&body).unwrap(),
                    was_taken: !*is_down,
                });
                if *is_down { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
            },
        ));
        paths.iter().fold(format!("--webhook-secret whsec_{key}"), |all, path| {
            format!("{all} --webhook {url}{path}")
        })
    }

    fn set_down(&self, is_down: bool) {
        self.0.lock().unwrap().1 = is_down;
    }

    fn posts(&self, path: &str) -> Vec<Post> {
        self.0.lock().unwrap().0.iter().filter(|post| post.path == path).cloned().collect()
    }

    /// Each event that was taken, and its rule.
    fn notifications(&self) -> Value {
        let events = self
            .posts("/own")
            .into_iter()
            .filter(|post| post.was_taken)
            .flat_map(|post| post.body["events"].as_array().unwrap().clone());
        events.map(|event| json!([event["event"], event["finding"]["rule"]])).collect()
    }
}

/// The watch's next part.
fn watch(server: &Server, part: u32, covered: Span, objects: &[Object]) {
    server.takes(&watch_part(part, covered, objects));
}

fn two_gpus() -> Vec<Object> {
    vec![a100_node("n1", 2), pod("lab/train", "gpu=1").labels("team=red")]
}

#[test]
fn use_of_an_unallocated_gpu_goes_from_the_driver_to_the_page_and_the_webhook() {
    let home = Home::new();
    let receiver = Receiver::default();
    let start = now();
    let intruded = with(
        nvml_gpu("NVIDIA A100-SXM4-80GB", 1),
        json!({"processes": [[41, 800], [42, 100]], "active": [[41, 93]]}),
    );
    home.set_machine(&json!({"gpus": [nvml_gpu("NVIDIA A100-SXM4-80GB", 0), intruded]}));
    for (pid, name, cgroup) in [
        (41, "miner", format!("0::/kubepods/besteffort/pod{UID}/{}", "ab".repeat(32))),
        (42, "nvidia-persiste", "0::/system.slice".into()),
    ] {
        std::fs::create_dir_all(home.path(&format!("proc/{pid}"))).unwrap();
        home.write(&format!("proc/{pid}/cgroup"), cgroup);
        home.write(&format!("proc/{pid}/comm"), name);
    }
    home.kubelet(pod_resources("lab", "train", &[granted("nvidia.com/gpu", "GPU-0")]));
    let server =
        home.serve(&format!("{KNOWS_TOKEN} --prices prices.csv {}", receiver.options(&["/own"])));
    let _collector = home.start(home.node_collector("node --interval 2", &server.url));
    // A watch may be a little ahead of the server's clock, which spares this test a heartbeat.
    watch(
        &server,
        0,
        Span::new(start, start + 240),
        &[two_gpus(), vec![pod("ci/build", "").uid(UID)]].concat(),
    );
    let browser = Browser::open(&format!("{}?page=findings", server.url));

    sees(|| receiver.notifications(), &[r#"[["opened","ungranted_use"]]"#]);
    sees(|| server.usage("n1"), &["[800,null,930,null,null,null]"]);
    let told = receiver.posts("/own").remove(0).body;
    let finding = &told["events"][0]["finding"];
    assert_eq!(
        json!([
            finding["control"],
            finding["node"],
            finding["device"]["card"],
            finding["pod"]["uid"],
            finding["cost_per_hour"]
        ]),
        json!(["AC-6", "n1", "GPU-1", UID, 2.5])
    );
    assert_mentions(
        told["text"].as_str().unwrap(),
        &["miner (process 41) used GPU 1 from ci/build", "$2.50 an hour"],
    );
    browser.sees(".findings", "miner (process 41)");
    browser.sees(".counts", "Degraded 1");

    browser.visit(told["events"][0]["url"].as_str().unwrap());
    assert_mentions(
        &browser.texts(".views").concat(),
        &[
            "Advertised 2 × gpu",
            "Placed ci/build: no GPU",
            "GPU 1 used without an allocation by miner of ci/build",
        ],
    );
    let exit = || home.pipe(&format!("findings --server {}", server.url), b"").status.code();
    assert_eq!(exit(), Some(3));
    browser.fill("form:has([value=acknowledge]) [name=reason]", "Security is on it");
    browser.click_on("button", "Acknowledge");
    browser.sees(".override-forms", "Take it back");
    assert_eq!(exit(), Some(0));
    browser.fill("form:has([value=mute]) [name=reason]", "A known test");
    browser.click_on("button", "Mute");
    browser.sees(".override-forms", "Unmute");
    sees(
        || receiver.notifications(),
        &[r#"[["opened","ungranted_use"],["muted","ungranted_use"]]"#],
    );
    assert_mentions(
        &server.ask("changes").to_string(),
        &[
            "Acknowledged: Unallocated GPU in use (ci/build in lab), because: Security is on it",
            "Muted",
        ],
    );
    assert_mentions(
        &home.run("audit --device GPU-1 --format csv"),
        &[&format!("used_without_grant,GPU-1,,GPU 1,ci,build,{UID},,41,miner")],
    );
}

/// Minutes of `n1` from `start`, each as one delivery. The host mines in some of them.
fn deliver(
    server: &Server,
    start: i64,
    minutes: std::ops::Range<u32>,
    mined: impl Fn(u32) -> bool,
) {
    for minute in minutes {
        let span = Span::new(start + i64::from(minute) * 60, start + i64::from(minute + 1) * 60);
        let look = NodeSample::of(2, &[]).works("GPU-0", "lab/train");
        let look = if mined(minute) {
            look.process("GPU-1", "<!channel>", ProcessOwner::Host)
        } else {
            look
        };
        server.takes(&delivery(
            "n1",
            minute,
            DeliveryContent {
                usage: Some(NodeUsage::from_snapshot(span, look.0)),
                ..DeliveryContent::empty(span)
            },
        ));
    }
}

#[test]
fn a_notification_outlasts_a_receiver_that_is_down_and_a_restart_and_is_never_repeated() {
    let home = Home::new();
    let receiver = Receiver::default();
    let start = now() - 29 * 60;
    let options = format!(
        "{KNOWS_TOKEN} --prices prices.csv {}",
        receiver.options(&["/own", "/api/v2/alerts"])
    );
    receiver.set_down(true);
    let mut server = home.serve(&options);
    deliver(&server, start, 0..22, |minute| minute >= 10);
    watch(&server, 0, Span::new(start, start + 22 * 60), &two_gpus());
    let listed =
        |server: &Server| server.ask("findings?state=all&search=host_use")["findings"].clone();
    sees(|| listed(&server), &[r#""cost":0.5"#]);
    sees(|| json!(receiver.posts("/own").len() > 1), &["true"]);
    server.process.terminate();

    receiver.set_down(false);
    let server = home.serve(&options);
    deliver(&server, start, 22..31, |minute| minute < 23);
    watch(&server, 1, Span::new(start + 22 * 60, start + 31 * 60), &[]);
    sees(|| listed(&server), &[r#""state":"resolved""#]);
    sees(|| receiver.notifications(), &[r#"[["opened","host_use"],["resolved","host_use"]]"#]);
    let posts = receiver.posts("/own");
    let found = listed(&server);
    assert!(
        posts[..posts.len() - 1].iter().all(|post| post.id == posts[0].id)
            && posts[posts.len() - 1].id != posts[0].id
    );
    assert_mentions(posts[0].body["text"].as_str().unwrap(), &["&lt;!channel&gt;"]);
    assert_eq!(
        json!([found.as_array().unwrap().len(), found[0]["first_seen"], found[0]["gpu_hours"]]),
        json!([1, rfc3339(start + 600), 0.216667])
    );

    let alerts = || {
        Vec::from_iter(
            receiver
                .posts("/api/v2/alerts")
                .into_iter()
                .filter(|post| post.was_taken)
                .map(|post| post.body[0].clone()),
        )
    };
    sees(
        || {
            json!(
                alerts()
                    .last()
                    .map(|last| last["endsAt"].as_str().unwrap() <= rfc3339(now()).as_str())
            )
        },
        &["true"],
    );
    assert!(
        alerts().iter().all(|alert| alert["labels"] == alerts()[0]["labels"])
            && alerts()[0]["endsAt"].as_str().unwrap() > rfc3339(now() + DAY).as_str()
    );
    assert!(!server.process.log().contains("/own"), "a webhook's path can be a secret");
    let metrics = server.request("metrics", &[], None).into_body();
    assert_mentions(
        &metrics,
        &[
            r#"slicebook_findings{rule="host_use",severity="high",state="open"} 0"#,
            r#"slicebook_nodes{cluster="lab",state="agrees"} 1"#,
            r#"outcome="delivered""#,
        ],
    );
}

#[test]
fn two_servers_tell_of_a_finding_once() {
    let home = Home::new();
    let receiver = Receiver::default();
    let start = now() - 29 * 60;
    let servers =
        [(); 2].map(|()| home.serve(&format!("{KNOWS_TOKEN} {}", receiver.options(&["/own"]))));
    let listed =
        |server: &Server| server.ask("findings?state=all&search=host_use")["findings"].clone();
    deliver(&servers[0], start, 0..15, |minute| minute >= 10);
    watch(&servers[1], 0, Span::new(start, start + 31 * 60), &two_gpus());
    for server in servers.iter() {
        sees(|| listed(server), &[r#""state":"open""#]);
    }
    deliver(&servers[1], start, 15..31, |_| false);
    for server in servers.iter() {
        sees(|| listed(server), &[r#""state":"resolved""#]);
    }
    sees(|| receiver.notifications(), &[r#"["resolved","host_use"]"#]);
    sees(|| json!([count_in(&home.database(), "SELECT COUNT(*) FROM messages")]), &["[0]"]);
    let told = Vec::from_iter(
        receiver
            .notifications()
            .as_array()
            .unwrap()
            .iter()
            .filter(|notifications| notifications[1] == "host_use")
            .cloned(),
    );
    assert_eq!(json!(told), json!([["opened", "host_use"], ["resolved", "host_use"]]));
    assert_eq!(listed(&servers[0])[0]["id"], listed(&servers[1])[0]["id"]);
}

#[test]
fn the_audit_outlasts_the_samples() {
    let home = Home::new();
    let start = now() - 5 * DAY;
    let server = home.serve(&format!("{KNOWS_TOKEN} --keep-samples 1"));
    watch(&server, 0, Span::new(start, start + 3600), &two_gpus());
    deliver(&server, start, 0..60, |minute| minute == 30);
    deliver(&server, start + 4 * DAY, 60..120, |_| false);
    let rows = |query| count_in(&home.database(), query);
    sees(
        || json!([rows("SELECT COUNT(*) FROM traces"), rows("SELECT COUNT(*) FROM usage")]),
        &["[2,1]"],
    );
    let at = |minute: i64| {
        home.run(&format!(
            "audit --device n1 --at {} --tz Europe/Berlin",
            rfc3339(start + minute * 60)
        ))
    };
    assert_mentions(
        &at(30),
        &[
            "Allocated GPU 0 to lab/train",
            "red",
            "GPU 1 used without an allocation by <!channel>, on the host",
        ],
    );
    assert!(!at(31).contains("without an allocation"));
    home.refuses("audit --device n7", &["`n7` is not known"]);
}

#[test]
fn a_dump_is_checked_by_scripts_and_in_the_browser() {
    let home = Home::new();
    let objects = [
        a100_node("n1", 4).allocatable("gpu=3"),
        pod("lab/train", "gpu=1").bound("12:00"),
        pod("ci/build", "").privileged(),
    ];
    let file = home.write("faulty.json", dump(&objects));
    let exit = |options: &str| {
        home.pipe(&format!("findings faulty.json --prices prices.csv {options}"), b"")
            .status
            .code()
            .unwrap()
    };
    assert_eq!(
        [
            "",
            "--fail-on high",
            "--fail-on never",
            "--filter namespace=ci",
            "--filter namespace=ci --fail-on low",
            "--filter ="
        ]
        .map(exit),
        [3, 0, 0, 0, 3, 1]
    );
    assert_mentions(
        &home.run("findings faulty.json --prices prices.csv --fail-on never"),
        &["Only 3 of its 4 × gpu", "$2.50 an hour", "1 degraded"],
    );
    home.refuses("serve --webhook http://127.0.0.1:1/x", &["--webhook-secret"]);
    home.refuses("serve --webhook http://127.0.0.1:1/api/v2/alerts --demo", &["database"]);

    let server = home.serve("");
    let browser = Browser::open(&server.url);
    browser.drop_files(&[file, home.path("prices.csv")]);
    browser.sees(".heading", "Run rate");
    drop(server);
    browser.click("Findings");
    browser.click("A pod can access GPUs");
    browser.fill("form:has([value=mute]) [name=reason]", "It builds images");
    browser.click_on("button", "Mute");
    browser.sees(".override-forms", "Unmute");
    browser.click("Budgets");
    for (name, text) in [("name", "Lab"), ("filter", "namespace = lab"), ("amount", "1000")] {
        browser.fill(&format!(".editing [name={name}]"), text);
    }
    browser.click("Set budget");
    browser.sees("td", "$1,825.00");
    browser.click_on(".parts a", "Findings");
    browser.sees(".findings", "Forecast to exceed budget");
    assert_eq!(
        browser.texts(".findings tbody th a"),
        ["Forecast to exceed budget", "Unhealthy devices"]
    );
    browser.click("Export CSV");
    assert_mentions(
        &browser.downloaded("gpu-findings.csv"),
        &["unhealthy_devices,medium,CM-6,open"],
    );

    // Opened in another tab, none of its links tells the server a name.
    let queries = "return [...new Set([...document.querySelectorAll('.prerendered a')].map(link => link.search))]";
    assert_eq!(browser.run(queries, &[]), json!(["?source=files"]));
    browser.click_on(".parts a", "Audit");
    browser.fill("[name=device]", "n1");
    browser.click("Look up");
    browser.sees(".prerendered", "lab/train");
}

crate::also_on_postgres!(
    a_notification_outlasts_a_receiver_that_is_down_and_a_restart_and_is_never_repeated,
    the_audit_outlasts_the_samples,
    two_servers_tell_of_a_finding_once,
);

#[test]
fn a_first_inspection_dates_a_use_from_its_start() {
    let home = Home::new();
    let minutes = 300;
    let start = now() - 60 * i64::from(minutes);
    let mut server = home.serve(KNOWS_TOKEN);
    deliver(&server, start, 0..minutes, |_| true);
    watch(&server, 0, Span::new(start, start + 60 * i64::from(minutes)), &two_gpus());
    // Deliveries are packed about every hour, and the latest packed ones alone would reach back an
    // hour or two.
    eventually(|| match count_in(&home.database(), "SELECT COUNT(*) FROM inbox") {
        ..100 => Ok(()),
        left => Err(format!("{left} are not packed")),
    });
    server.process.terminate();
    for forgetting in ["DELETE FROM findings", "UPDATE inspections SET time = 0"] {
        execute(&home.database(), forgetting);
    }
    let found = home.serve("").ask("findings?search=host_use");
    assert_eq!(found["findings"][0]["first_seen"], rfc3339(start));
}

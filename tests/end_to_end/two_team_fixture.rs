//! A fixture: a server that requires tokens, with two months of history for two teams.

use serde_json::Value;
use slicebook_test_kit::*;

use crate::program::*;

pub const ADMIN: &str = "synthetic-token-of-an-admin";
/// It stands in every name of the other team's.
pub const MARKER: &str = "zzmarker";

pub struct TwoTeamFixture {
    pub server: Server,
    pub home: Home,
    options: String,
}

/// `search` is allocated two of the four GPUs of `n1`. The other team has one, and has an unpriced
/// node to itself.
fn two_teams() -> Vec<Object> {
    let born = "2026-09-01T00:00:00Z";
    let other = |name: &str, requests| {
        pod(&format!("{MARKER}/{MARKER}-{name}"), requests)
            .labels(&format!("team={MARKER} {MARKER}=x"))
    };
    vec![
        a100_node("n1", 4).created(born).set("spec providerID", "aws:///us-east-1a/i-1"),
        a100_node(MARKER, 1)
            .created(born)
            .instance_type(MARKER)
            .labels(&format!("{MARKER}=x"))
            .deleted("2026-10-20T00:00:00Z"),
        pod("shop/ranker", "gpu=2").labels("team=search"),
        other("shared", "gpu=1"),
        other("own", "gpu=1").on(MARKER).finished("2026-10-10T00:00:00Z"),
        other("faulty", "cpu=1").annotation("gpu-fraction", MARKER),
    ]
}

/// Nor the 744 hours and 1,860.00 of its pod on `n1` in October.
#[track_caller]
pub fn assert_discloses_nothing(reply: &Reply) {
    let all = format!("{:?}{}", reply.headers(), reply.body());
    assert!(![MARKER, "1,860.00", "1860.0"].iter().any(|text| all.contains(text)), "{all}");
}

impl TwoTeamFixture {
    pub fn new() -> TwoTeamFixture {
        TwoTeamFixture::with(free_port(), "")
    }

    pub fn with(port: u16, options: &str) -> TwoTeamFixture {
        let home = Home::new();
        home.write("history.json", dump(&two_teams()));
        home.run(
            "import history.json --history --from 2026-09-01 --to 2026-11-01 --prices prices.csv",
        );
        let options = format!("--listen 127.0.0.1:{port} --admin-token {ADMIN} {options}");
        TwoTeamFixture { server: home.serve(&options), home, options }
    }

    pub fn restart(&mut self) {
        self.server.process.terminate();
        self.server = self.home.serve(&self.options);
    }

    pub fn origin(&self) -> &str {
        self.server.url.trim_end_matches('/')
    }

    pub fn token(&self, options: &str) -> String {
        self.home.run(&format!("token create {options}")).trim().into()
    }

    pub fn call(&self, method: &str, path: &str, token: &str, body: &str) -> Reply {
        call(
            method,
            &format!("{}api/v1/{path}", self.server.url),
            &[("authorization", &format!("Bearer {token}"))],
            body.as_bytes(),
        )
    }

    #[track_caller]
    fn succeeds(&self, method: &str, path: &str, body: &str) -> Value {
        let reply = self.call(method, path, ADMIN, body);
        assert!(reply.status().is_success(), "{path}: {}", reply.body());
        serde_json::from_str(reply.body()).unwrap_or_default()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.succeeds("GET", path, "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.succeeds("POST", path, &body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.succeeds("DELETE", path, "");
    }

    #[track_caller]
    pub fn link(&self, link: Value) -> String {
        self.post("links", link)["url"].as_str().unwrap().into()
    }

    pub fn browser(&self, token: &str, page: &str) -> crate::browser::Browser {
        let browser = crate::browser::Browser::open(&format!("{}{page}", self.server.url));
        browser.fill("input[type=password]", token);
        browser.click("Sign in");
        browser
    }

    /// Of one GPU on `n1`.
    pub fn set_price(&self, gpu_hourly: &str) {
        self.post(
            "prices",
            serde_json::json!({"set": {"instance_type": "box", "gpu_hourly": gpu_hourly}}),
        );
    }
}

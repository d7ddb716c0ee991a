//! Runs `slicebook` in a home folder of its own.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use slicebook_test_kit::*;
use tempfile::TempDir;

pub const ONE_DAY: &str = "--history --from 2026-11-02 --to 2026-11-03";

/// Four cards: `search` holds two, a hostile label one, and one is idle.
pub fn cluster() -> Vec<Object> {
    vec![
        a100_node("n1", 4),
        pod("shop/ranker", "gpu=2 cpu=8").labels("team=search"),
        pod("lab/notebook", "gpu=1").set("metadata labels team", HOSTILE),
    ]
}

pub const HOSTILE: &str = "=cmd()<script>x</script>";

/// Holds `cluster.json` and `prices.csv` from the start.
pub struct Home(TempDir);

impl Home {
    pub fn new() -> Home {
        let home = Home(TempDir::new().unwrap());
        home.write("cluster.json", dump(&cluster()));
        home.write("prices.csv", "instance_type,gpu_hourly\nbox,2.50\n");
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_slicebook"));
        command.env_clear().env("HOME", self.0.path()).current_dir(self.0.path()).args(arguments.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn pipe(&self, arguments: &str, input: &[u8]) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    pub fn run(&self, arguments: &str) -> String {
        let output = self.pipe(arguments, b"");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("report --format json {arguments}"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, arguments: &str, parts: &[&str]) {
        let output = self.pipe(arguments, b"");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && output.stdout.is_empty(), "`{arguments}` was accepted");
        assert!(parts.iter().all(|part| message.contains(part)), "{parts:?} are not all in: {message}");
    }

    pub fn serve(&self, arguments: &str) -> Server {
        let mut process = Process(self.command(&format!("serve --listen 127.0.0.1:0 {arguments}")).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(process.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        let url = line[line.find("http://").expect(&line)..].trim().to_owned();
        Server { _process: process, url }
    }
}

/// Ends with its test.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub struct Server {
    _process: Process,
    pub url: String,
}

pub type Reply = ureq::http::Response<String>;

impl Server {
    /// With a body it is a POST.
    pub fn request(&self, path: &str, headers: &[(&str, &str)], body: Option<&str>) -> Reply {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let request = ureq::http::Request::builder().uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let response = match body {
            Some(body) => agent.run(request.method("POST").body(body).unwrap()),
            None => agent.run(request.body(()).unwrap()),
        };
        response.unwrap().map(|mut body| body.read_to_string().unwrap())
    }

    #[track_caller]
    pub fn ask(&self, request: &str) -> Value {
        let reply = self.request(&format!("api/v1/{request}"), &[], None);
        assert_eq!(reply.status(), 200, "{}", reply.body());
        serde_json::from_str(reply.body()).unwrap()
    }
}

/// Tries until it succeeds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > Duration::from_secs(30) => panic!("gave up: {last}"),
            Err(_) => std::thread::sleep(Duration::from_millis(40)),
        }
    }
}

//! Helpers that run `slicebook` in a temporary home folder, and send it HTTP requests.

use std::ffi::OsStr;
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
pub use slicebook_test_kit::assert_mentions;
use slicebook_test_kit::*;
use tempfile::{NamedTempFile, TempDir};

use crate::postgres::{self, Postgres};

pub const ONE_DAY: &str = "--history --from 2026-11-02 --to 2026-11-03";

/// Four GPUs: `search` is allocated two, a hostile label one, and one is idle.
pub fn cluster() -> Vec<Object> {
    vec![
        a100_node("n1", 4),
        pod("shop/ranker", "gpu=2 cpu=8").labels("team=search"),
        pod("lab/notebook", "gpu=1").set("metadata labels team", HOSTILE),
    ]
}

/// Its story differs from day to day, and tests must not.
pub const DEMO: &str = "--demo --to 2026-11-20T12:00:00Z";

pub const HOSTILE: &str = "=cmd()<script>x</script>";

/// Holds `cluster.json` and `prices.csv` from the start.
pub struct Home(TempDir, pub Option<Postgres>);

impl Home {
    pub fn new() -> Home {
        let home = Home(TempDir::new().unwrap(), postgres::IS_WANTED.get().then(Postgres::new));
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
        let mut command = self.program(env!("CARGO_BIN_EXE_slicebook"), arguments);
        command.envs(self.1.as_ref().map(|postgres| ("SLICEBOOK_DATABASE", postgres.url())));
        command
    }

    /// The URL of the database that its commands use unless they name another.
    pub fn database(&self) -> String {
        self.1.as_ref().map_or_else(
            || format!("sqlite://{}", self.path(".local/share/slicebook/slicebook.db").display()),
            Postgres::url,
        )
    }

    pub fn program(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.0.path())
            .current_dir(self.0.path())
            .args(arguments.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn pipe(&self, arguments: &str, input: &[u8]) -> Output {
        feed(self.command(arguments), input)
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
        assert_mentions(&message, parts);
    }

    pub fn start(&self, mut command: Command) -> Process {
        let log = NamedTempFile::new().unwrap();
        let child = command.stdout(Stdio::null()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Process { child, log: Some(log) }
    }

    pub fn serve(&self, arguments: &str) -> Server {
        let mut command = self.command(&format!("serve {arguments}"));
        command.env("SLICEBOOK_LISTEN", "127.0.0.1:0");
        Server::of(self.start(command))
    }
}

/// Below the range from which systems give ports to connections (gVisor's starts at 16,000), and
/// never the same one twice. It is tried by connecting: a trial listener would live on in any
/// program that another test is starting just then.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(11_000..14_000).into());
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed))
        .find(|&port| {
            ["127.0.0.1", "::1"].iter().all(|&host| TcpStream::connect((host, port)).is_err())
        })
        .unwrap()
}

pub fn feed(mut command: Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

/// It is killed when it is dropped.
pub struct Process {
    pub child: Child,
    pub log: Option<NamedTempFile>,
}

impl Process {
    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.as_ref().unwrap()).unwrap()).into()
    }

    /// The first that it logs.
    #[track_caller]
    pub fn url(&self) -> String {
        let url = |log: &str| {
            Some(log[log.find("http://")?..].split_once('\n')?.0.replace("0.0.0.0", "127.0.0.1"))
        };
        eventually(|| url(&self.log()).ok_or_else(|| self.log()))
    }

    #[track_caller]
    fn succeeds(&mut self) -> bool {
        eventually(|| {
            self.child.try_wait().unwrap().ok_or_else(|| format!("it does not end: {}", self.log()))
        })
        .success()
    }

    /// Expects it to stop cleanly on SIGTERM.
    #[track_caller]
    pub fn terminate(&mut self) {
        kill_process(Pid::from_child(&self.child), Signal::TERM).unwrap();
        assert!(self.succeeds(), "{}", self.log());
    }

    /// Expects it to fail by itself.
    #[track_caller]
    pub fn log_after_failure(mut self) -> String {
        assert!(!self.succeeds());
        self.log()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub struct Server {
    pub process: Process,
    pub url: String,
}

pub type Reply = ureq::http::Response<String>;

pub fn call(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
    try_call(method, url, headers, Some(body).filter(|_| method == "POST")).unwrap()
}

/// With a body it is a POST.
pub fn try_request(
    url: &str,
    headers: &[(&str, &str)],
    body: Option<&[u8]>,
) -> Result<Reply, ureq::Error> {
    try_call(if body.is_some() { "POST" } else { "GET" }, url, headers, body)
}

fn try_call(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: Option<&[u8]>,
) -> Result<Reply, ureq::Error> {
    let agent = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .max_redirects(0)
        .proxy(None)
        .build()
        .new_agent();
    let request = ureq::http::Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
    let response = match body {
        Some(body) => agent.run(request.body(body)?),
        None => agent.run(request.body(())?),
    };
    let (head, mut body) = response?.into_parts();
    Ok(Reply::from_parts(head, body.read_to_string()?))
}

pub fn request(url: &str, headers: &[(&str, &str)], body: Option<&[u8]>) -> Reply {
    try_request(url, headers, body).unwrap()
}

impl Server {
    pub fn of(process: Process) -> Server {
        Server { url: process.url(), process }
    }

    pub fn request(&self, path: &str, headers: &[(&str, &str)], body: Option<&str>) -> Reply {
        request(&format!("{}{path}", self.url), headers, body.map(str::as_bytes))
    }

    #[track_caller]
    pub fn ask(&self, request: &str) -> Value {
        let reply = self.request(&format!("api/v1/{request}"), &[], None);
        assert_eq!(reply.status(), 200, "{}", reply.body());
        serde_json::from_str(reply.body()).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, path: &str, body: Value) {
        let reply = self.request(&format!("api/v1/{path}"), &[], Some(&body.to_string()));
        assert_eq!(reply.status(), 204, "{}", reply.body());
    }
}

/// Tries until it succeeds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(last) if start.elapsed() > Duration::from_secs(120) => panic!("gave up: {last}"),
            Err(_) => std::thread::sleep(Duration::from_millis(40)),
        }
    }
}

/// Waits until the JSON that `look` gives mentions every part.
#[track_caller]
pub fn sees(look: impl Fn() -> Value, parts: &[&str]) {
    eventually(|| {
        let text = look().to_string();
        parts
            .iter()
            .all(|part| text.contains(part))
            .then_some(())
            .ok_or(format!("{parts:?} are not all in: {text}"))
    });
}

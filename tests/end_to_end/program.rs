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

/// A temporary home folder, which has `cluster.json` and `prices.csv` from the start.
pub struct Home {
    folder: TempDir,
    /// Its database, if the test runs on PostgreSQL.
    pub postgres: Option<Postgres>,
}

impl Home {
    pub fn new() -> Home {
        let postgres = postgres::IS_WANTED.get().then(Postgres::new);
        let home = Home { folder: TempDir::new().unwrap(), postgres };
        home.write("cluster.json", dump(&cluster()));
        home.write("prices.csv", "instance_type,gpu_hourly\nbox,2.50\n");
        home
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_slicebook"), arguments);
        if let Some(postgres) = &self.postgres {
            command.env("SLICEBOOK_DATABASE", postgres.url());
        }
        command
    }

    /// The URL of the database that its commands use unless they name another.
    pub fn database(&self) -> String {
        if let Some(postgres) = &self.postgres {
            return postgres.url();
        }
        format!("sqlite://{}", self.path(".local/share/slicebook/slicebook.db").display())
    }

    pub fn program(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", self.folder.path())
            .current_dir(self.folder.path())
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
    loop {
        let port = NEXT.fetch_add(1, Ordering::Relaxed);
        if ["127.0.0.1", "::1"].iter().all(|&host| TcpStream::connect((host, port)).is_err()) {
            return port;
        }
    }
}

/// Runs a command to its end, with this standard input.
pub fn feed(mut command: Command, input: &[u8]) -> Output {
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    child.wait_with_output().unwrap()
}

/// A running program. It is killed when it is dropped.
pub struct Process {
    pub child: Child,
    pub log: Option<NamedTempFile>,
}

impl Process {
    /// Its standard error so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.as_ref().unwrap()).unwrap()).into()
    }

    /// Waits for the first URL that it logs.
    #[track_caller]
    pub fn url(&self) -> String {
        eventually(|| {
            let log = self.log();
            first_url(&log).ok_or(log)
        })
    }

    /// Waits for it to end.
    #[track_caller]
    fn succeeds(&mut self) -> bool {
        let status = eventually(|| {
            let status = self.child.try_wait().unwrap();
            status.ok_or_else(|| format!("it does not end: {}", self.log()))
        });
        status.success()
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

fn first_url(log: &str) -> Option<String> {
    let start = log.find("http://")?;
    let (url, _) = log[start..].split_once('\n')?;
    Some(url.replace("0.0.0.0", "127.0.0.1"))
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// A running `slicebook serve`.
pub struct Server {
    pub process: Process,
    pub url: String,
}

pub type Reply = ureq::http::Response<String>;

pub fn call(method: &str, url: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
    let body = if method == "POST" { Some(body) } else { None };
    try_call(method, url, headers, body).unwrap()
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
    let mut request = ureq::http::Request::builder().method(method).uri(url);
    for &(name, value) in headers {
        request = request.header(name, value);
    }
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

/// Waits until the JSON that `read` gives mentions every part.
#[track_caller]
pub fn sees(read: impl Fn() -> Value, parts: &[&str]) {
    eventually(|| {
        let text = read().to_string();
        if parts.iter().all(|part| text.contains(part)) {
            Ok(())
        } else {
            Err(format!("{parts:?} are not all in: {text}"))
        }
    });
}

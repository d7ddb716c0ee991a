//! Starts a real PostgreSQL on loopback, and runs any test on it in place of SQLite.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::program::{eventually, free_port};

pub const PASSWORD: &str = "synthetic-password";
const NOBODY: u32 = 65_534;

thread_local! {
    /// Whether each new home of this test gets a PostgreSQL.
    pub static IS_WANTED: Cell<bool> = const { Cell::new(false) };
}

/// Runs these tests of a module once more, on PostgreSQL.
#[macro_export]
macro_rules! also_on_postgres {
    ($($test:ident),* $(,)?) => {
        mod on_postgres {
            $(#[test]
            fn $test() {
                $crate::postgres::IS_WANTED.set(true);
                super::$test()
            })*
        }
    };
}

pub struct Postgres {
    pub port: u16,
    server: Option<Child>,
    folder: TempDir,
}

impl Postgres {
    pub fn new() -> Postgres {
        // TMPDIR may be closed to the user that it runs as.
        let mut postgres =
            Postgres { port: free_port(), server: None, folder: TempDir::new_in("/tmp").unwrap() };
        std::fs::write(postgres.folder.path().join("password"), PASSWORD).unwrap();
        if postgres.folder.path().metadata().unwrap().uid() == 0 {
            std::os::unix::fs::chown(postgres.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let options = "--pgdata data --username slicebook --pwfile password --auth password \
                       --encoding UTF8 --no-locale --no-sync";
        let made = postgres
            .program("initdb")
            .args(options.split(' '))
            .output()
            .expect("PostgreSQL is missing. tests/run installs it");
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
        postgres.start();
        postgres
    }

    fn program(&self, name: &str) -> Command {
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debians = versions
            .map(|version| version.path().join("bin"))
            .filter(|bin| bin.join("initdb").exists())
            .max();
        self.as_owner(debians.unwrap_or_default().join(name))
    }

    /// PostgreSQL does not run as root, which is who runs tests in a container.
    fn as_owner(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        let owner = self.folder.path().metadata().unwrap();
        command.current_dir(self.folder.path()).uid(owner.uid()).gid(owner.gid());
        command
    }

    fn server(&self) -> Command {
        let options = format!(
            "-D data -p {} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off \
             -c shared_buffers=16MB -c dynamic_shared_memory_type=mmap",
            self.port
        );
        let mut server = self.program("postgres");
        server.args(options.split(' '));
        server
    }

    /// Runs until it gives up because no file may grow past `bytes`, as on a full disk. Gives its
    /// log.
    pub fn run_until_full(&self, bytes: i64) -> String {
        let server = self.server();
        let mut shell = self.as_owner("/bin/sh".into());
        shell.arg("-c").arg(format!(
            r#"ulimit -f {}; exec timeout --signal=QUIT 120 "$0" "$@" -c restart_after_crash=off"#,
            bytes / 512
        ));
        shell.arg(server.get_program()).args(server.get_args());
        String::from_utf8_lossy(&shell.output().unwrap().stderr).into()
    }

    pub fn start(&mut self) {
        self.server = Some(self.server().stderr(Stdio::null()).spawn().unwrap());
        let options = format!("-q -h 127.0.0.1 -U slicebook -p {}", self.port);
        eventually(|| {
            let status = self.program("pg_isready").args(options.split(' ')).status().unwrap();
            if status.success() { Ok(()) } else { Err("PostgreSQL does not start".into()) }
        });
    }

    /// Without a checkpoint, so that it starts again as after a crash.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            _ = kill_process(Pid::from_child(&server), Signal::QUIT);
            _ = server.wait();
        }
    }

    pub fn url(&self) -> String {
        url(self.port)
    }
}

pub fn url(port: u16) -> String {
    format!("postgres://slicebook:{PASSWORD}@127.0.0.1:{port}/postgres")
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

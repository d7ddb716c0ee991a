//! What both programs need to run as services: logs, a clean shutdown, metrics and liveness.

use std::io::IsTerminal;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use axum::http::header;
use axum::response::IntoResponse;
use clap::{Args, ValueEnum};
use prometheus_client::encoding::text::{encode_eof, encode_registry};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The form of log lines.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The options for logs, which every subcommand has.
#[derive(Args)]
pub struct LogOptions {
    /// How to write logs to standard error
    #[arg(long, env = "SLICEBOOK_LOG_FORMAT", default_value = "text", global = true)]
    #[arg(ignore_case = true, help_heading = "Logs")]
    pub log_format: LogFormat,
}

impl LogOptions {
    /// Installs the process's logger.
    pub fn start(&self) {
        let layer =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let layer = match self.log_format {
            LogFormat::Json => layer.json().flatten_event(true).boxed(),
            LogFormat::Text if std::io::stderr().is_terminal() => layer.without_time().boxed(),
            LogFormat::Text => layer.boxed(),
        };
        // Libraries log every failed attempt. Our own messages report it once, with a remedy.
        let only_ours = Targets::new().with_target("slicebook", Level::INFO);
        tracing_subscriber::registry().with(layer.with_filter(only_ours)).init();
    }
}

/// Tells whether the program has been asked to stop, by SIGTERM or Ctrl-C.
#[derive(Clone)]
pub struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    /// Starts to listen for signals. A second one ends the program at once.
    pub fn on_signal() -> std::io::Result<Shutdown> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                let was_requested = sender.send_replace(true);
                if was_requested {
                    std::process::exit(1);
                }
            }
        });
        Ok(Shutdown(receiver))
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until shutdown is requested.
    pub async fn requested(&self) {
        _ = self.0.clone().wait_for(|&is_requested| is_requested).await;
    }

    /// Cancels `work`, and returns `None`, if shutdown is requested first.
    pub async fn run_until_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.requested() => None,
            result = work => Some(result),
        }
    }
}

/// The response for `/metrics`.
pub fn metrics_page(registries: &[&Registry]) -> impl IntoResponse + use<> {
    let mut page = String::new();
    for registry in registries {
        encode_registry(&mut page, registry).expect("writing to a string cannot fail");
    }
    encode_eof(&mut page).expect("writing to a string cannot fail");
    ([(header::CONTENT_TYPE, OPENMETRICS)], page)
}

static LAST_LIVENESS: LazyLock<Mutex<Instant>> = LazyLock::new(|| Mutex::new(Instant::now()));

/// Records that the collector is not stuck, so that a restart would not help it.
pub fn record_liveness() {
    if let Ok(mut last) = LAST_LIVENESS.lock() {
        *last = Instant::now();
    }
}

/// How long ago [`record_liveness`] was last called.
pub fn time_since_liveness() -> Duration {
    LAST_LIVENESS.lock().map_or(Duration::MAX, |last| last.elapsed())
}

//! What both programs need in order to run as services: logs, a clean stop, and metrics.

use std::io::IsTerminal;
use std::sync::LazyLock;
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct LogOptions {
    /// How to write logs to standard error
    #[arg(
        long,
        env = "SLICEBOOK_LOG_FORMAT",
        default_value = "text",
        global = true,
        ignore_case = true,
        help_heading = "Logs"
    )]
    pub log_format: LogFormat,
}

impl LogOptions {
    pub fn start(&self) {
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        let lines = match self.log_format {
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
            LogFormat::Text if std::io::stderr().is_terminal() => lines.without_time().boxed(),
            LogFormat::Text => lines.boxed(),
        };
        // Libraries log each failed attempt, which our own messages already tell once, with a remedy.
        tracing_subscriber::registry()
            .with(lines.with_filter(Targets::new().with_target("slicebook", Level::INFO)))
            .init();
    }
}

/// Whether the program has been asked to stop, by SIGTERM or Ctrl-C.
#[derive(Clone)]
pub struct Shutdown(watch::Receiver<bool>);

impl Shutdown {
    /// A second signal ends the program at once.
    pub fn on_signal() -> std::io::Result<Shutdown> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let (sender, receiver) = watch::channel(false);
        tokio::spawn(async move {
            loop {
                tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
                if sender.send_replace(true) {
                    std::process::exit(1);
                }
            }
        });
        Ok(Shutdown(receiver))
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn requested(&self) {
        _ = self.0.clone().wait_for(|&is_asked| is_asked).await;
    }

    /// `None` if a stop is asked for first.
    pub async fn run_until_requested<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! { biased; () = self.requested() => None, done = work => Some(done) }
    }
}

pub fn metrics_page(registries: &[&Registry]) -> impl IntoResponse + use<> {
    let mut page = String::new();
    let written = registries.iter().try_for_each(|registry| encode_registry(&mut page, registry));
    written.and_then(|()| encode_eof(&mut page)).expect("a string takes any write");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}

static LAST_WELL: LazyLock<std::sync::Mutex<Instant>> = LazyLock::new(|| Instant::now().into());

/// Says that a restart would not help the collector at this moment.
pub fn record_liveness() {
    _ = LAST_WELL.lock().map(|mut last| *last = Instant::now());
}

pub fn time_since_liveness() -> Duration {
    LAST_WELL.lock().map_or(Duration::MAX, |last| last.elapsed())
}

//! The `slicebook-collector` program.

mod probe;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
use etcetera::BaseStrategy;
use slicebook_collector::clock::SyncedClock;
use slicebook_collector::cluster::{ClusterWatch, DEFAULT_ROUND, KubernetesApi};
use slicebook_collector::help::{Completions, with_examples};
use slicebook_collector::node::{NodeReader, NodeSampler, NodeSourceOptions};
use slicebook_collector::outbox::{ClockSource, Outbox, ServerOptions};
use slicebook_collector::sender::DeliverySender;
use slicebook_collector::service::{LogOptions, Shutdown, metrics_page, time_since_liveness};

const UNWELL_MAX: Duration = Duration::from_secs(180);

/// Watches a Kubernetes cluster and its GPU nodes for Slicebook. It only reads.
#[derive(Parser)]
#[command(name = "slicebook-collector", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logs: LogOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Report this host's cards, their use and their holders. It needs no Kubernetes credentials
    Node {
        /// The name of this node in Kubernetes [default: the host's name]
        #[arg(long, env = "SLICEBOOK_NODE", value_name = "NAME")]
        node: Option<String>,
        /// Seconds between samples
        #[arg(long, env = "SLICEBOOK_INTERVAL", value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(i64).range(1..=60))]
        interval: i64,
        #[command(flatten)]
        sources: NodeSourceOptions,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Report a cluster's nodes, pods, namespaces and DRA objects as they change. Run one for each cluster
    Cluster {
        #[command(flatten)]
        kubeconfig: Kubeconfig,
        /// Seconds between reports
        #[arg(long, env = "SLICEBOOK_INTERVAL", value_name = "SECONDS", default_value_t = DEFAULT_ROUND.as_secs_f64())]
        interval: f64,
        /// Whether to scrape the pods of vLLM, SGLang, TGI and Triton [default: only from inside the cluster]
        #[arg(long, env = "SLICEBOOK_INFERENCE", num_args = 0..=1, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
        inference: Option<bool>,
        #[command(flatten)]
        delivery: Delivery,
    },
    /// Print what this host can see and what it lacks, with the remedy
    Probe {
        #[command(flatten)]
        sources: NodeSourceOptions,
        #[command(flatten)]
        kubeconfig: Kubeconfig,
        #[command(flatten)]
        destination: ServerOptions,
    },
    /// Print the completions for a shell
    Completions(Completions),
}

#[derive(Args)]
struct Kubeconfig {
    /// The kubeconfig's context [default: the current one, or the pod's service account]
    #[arg(long, env = "SLICEBOOK_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

#[derive(Args)]
struct Delivery {
    #[command(flatten)]
    destination: ServerOptions,
    /// Where batches wait for the server [default: under slicebook/spool in your data folder]
    #[arg(long, env = "SLICEBOOK_SPOOL", value_name = "FOLDER")]
    spool: Option<PathBuf>,
    /// The most that may wait. Beyond it, what is observed becomes a gap
    #[arg(long, env = "SLICEBOOK_SPOOL_MIB", value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    spool_mib: u32,
    /// Serve /healthz and /metrics here, such as 0.0.0.0:9469
    #[arg(long, env = "SLICEBOOK_METRICS_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

fn main() -> ExitCode {
    let matches = with_examples(Arguments::command(), include_str!("examples.txt")).get_matches();
    let Arguments { command, logs } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    logs.start();
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(command.run());
        runtime.shutdown_background();
        outcome
    };
    run()
        .map_err(|error| tracing::error!("{error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

impl Command {
    async fn run(self) -> Result<()> {
        let clock = SyncedClock::default();
        let sender = match self {
            Command::Completions(completions) => {
                return Ok(std::io::stdout()
                    .write_all(completions.script(Arguments::command()).as_bytes())?);
            }
            Command::Probe { sources, kubeconfig, destination } => {
                return probe::run(&sources, &destination, kubeconfig.context).await;
            }
            Command::Node { node, interval, sources, delivery } => {
                // The kubelet names its node so too.
                let node = node
                    .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().to_lowercase());
                ensure!(
                    (1..=253).contains(&node.len()),
                    "--node takes a name of 1 to 253 characters"
                );
                let stop = Shutdown::on_signal()?;
                let mut sender = DeliverySender::new(
                    delivery.open("node", &clock, ClockSource::SlicebookServer).await?,
                    &node,
                );
                tracing::info!("sampling {node} every {interval} s");
                NodeSampler {
                    node,
                    reader: NodeReader::new(&sources),
                    clock,
                    every: interval,
                    stop,
                }
                .run(&mut sender)
                .await;
                sender
            }
            Command::Cluster { kubeconfig, interval, inference, delivery } => {
                ensure!(
                    (0.001..=60.0).contains(&interval),
                    "--interval takes a number of seconds above 0, up to 60"
                );
                let api = KubernetesApi::connect(kubeconfig.context).await?;
                // Seen from outside, a pod's address may be another machine's.
                let scrapes = inference.unwrap_or(api.cluster.is_none());
                let api = api.with_inference_scraping(scrapes);
                let stop = Shutdown::on_signal()?;
                let mut sender = DeliverySender::new(
                    delivery.open("cluster", &clock, ClockSource::ApiServer).await?,
                    "",
                );
                ClusterWatch { api, clock, round: Duration::from_secs_f64(interval), stop }
                    .run(&mut sender)
                    .await;
                sender
            }
        };
        let outbox = sender.into_sink();
        tokio::task::spawn_blocking(|| outbox.flush()).await?;
        tracing::info!("stopped");
        Ok(())
    }
}

impl Delivery {
    async fn open(
        &self,
        role: &str,
        clock: &SyncedClock,
        reference: ClockSource,
    ) -> Result<Outbox> {
        let usual = || {
            Some(
                etcetera::choose_base_strategy()
                    .ok()?
                    .data_dir()
                    .join("slicebook/spool")
                    .join(role),
            )
        };
        let folder = self
            .spool
            .clone()
            .or_else(usual)
            .context("there is no home folder. Name a spool with --spool")?;
        let outbox = Outbox::open(
            &folder,
            u64::from(self.spool_mib) << 20,
            self.destination.client()?,
            clock.clone(),
            reference,
        )?;
        if let Some(address) = self.listen {
            let listener = tokio::net::TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?;
            tracing::info!("health and metrics are at http://{}/", listener.local_addr()?);
            let registry = Arc::new(outbox.registry());
            let routes = Router::new()
                .route("/healthz", get(health))
                .route("/metrics", get(async move || metrics_page(&[&registry])));
            tokio::spawn(async { axum::serve(listener, routes).await });
        }
        Ok(outbox)
    }
}

/// It fails only where a restart could help, and so not when the server or the API is away.
async fn health() -> (StatusCode, &'static str) {
    if time_since_liveness() < UNWELL_MAX {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "stuck\n")
    }
}

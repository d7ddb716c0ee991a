//! The `slicebook-collector` program: its command line, and its health and metrics endpoints.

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
use clap::builder::BoolishValueParser;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, value_parser};
use etcetera::BaseStrategy;
use prometheus_client::registry::Registry;
use slicebook_collector::clock::SyncedClock;
use slicebook_collector::cluster::{ClusterWatch, DEFAULT_ROUND, KubernetesApi};
use slicebook_collector::help::{Completions, with_examples};
use slicebook_collector::node::{NodeReader, NodeSampler, NodeSourceOptions};
use slicebook_collector::outbox::{ClockSource, Outbox, ServerOptions};
use slicebook_collector::sender::DeliverySender;
use slicebook_collector::service::{LogOptions, Shutdown, metrics_page, time_since_liveness};

/// The health check fails after this long without progress.
const STUCK_AFTER: Duration = Duration::from_secs(180);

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
    /// Report this host's GPUs, their use and their pods. It needs no Kubernetes credentials
    Node(NodeCommand),
    /// Report a cluster's nodes, pods, namespaces and DRA objects as they change. Run one for each
    /// cluster
    Cluster(ClusterCommand),
    /// Print what this host can see and what it lacks, with the remedy
    Probe {
        #[command(flatten)]
        sources: NodeSourceOptions,
        #[command(flatten)]
        kubeconfig: KubeconfigOptions,
        #[command(flatten)]
        server: ServerOptions,
    },
    /// Print the completions for a shell
    Completions(Completions),
}

#[derive(Args)]
struct NodeCommand {
    /// The name of this node in Kubernetes [default: the host's name]
    #[arg(long, env = "SLICEBOOK_NODE", value_name = "NAME")]
    node: Option<String>,
    /// Seconds between samples
    #[arg(long, env = "SLICEBOOK_INTERVAL", value_name = "SECONDS", default_value_t = 15)]
    #[arg(value_parser = value_parser!(i64).range(1..=60))]
    interval: i64,
    #[command(flatten)]
    sources: NodeSourceOptions,
    #[command(flatten)]
    delivery: DeliveryOptions,
}

#[derive(Args)]
struct ClusterCommand {
    #[command(flatten)]
    kubeconfig: KubeconfigOptions,
    /// Seconds between reports
    #[arg(long, env = "SLICEBOOK_INTERVAL", value_name = "SECONDS")]
    #[arg(default_value_t = DEFAULT_ROUND.as_secs_f64())]
    interval: f64,
    /// Whether to scrape the pods of vLLM, SGLang, TGI and Triton [default: only from inside the
    /// cluster]
    #[arg(long, env = "SLICEBOOK_INFERENCE", num_args = 0..=1, default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new())]
    inference: Option<bool>,
    #[command(flatten)]
    delivery: DeliveryOptions,
}

#[derive(Args)]
struct KubeconfigOptions {
    /// The kubeconfig's context [default: the current one, or the pod's service account]
    #[arg(long, env = "SLICEBOOK_CONTEXT", value_name = "NAME")]
    context: Option<String>,
}

#[derive(Args)]
struct DeliveryOptions {
    #[command(flatten)]
    server: ServerOptions,
    /// Where batches wait for the server [default: under slicebook/spool in your data folder]
    #[arg(long, env = "SLICEBOOK_SPOOL", value_name = "FOLDER")]
    spool: Option<PathBuf>,
    /// The most that may wait. Beyond it, what is observed becomes a gap
    #[arg(long, env = "SLICEBOOK_SPOOL_MIB", value_name = "MIB", default_value_t = 256)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    spool_mib: u32,
    /// Serve /healthz and /metrics here, such as 0.0.0.0:9469
    #[arg(long, env = "SLICEBOOK_METRICS_LISTEN", value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
}

fn main() -> ExitCode {
    let matches = with_examples(Arguments::command(), include_str!("examples.txt")).get_matches();
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    arguments.logs.start();
    match run_to_completion(arguments.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run_to_completion(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command.run());
    // A scrape that hangs must not keep the program from ending.
    runtime.shutdown_background();
    result
}

impl Command {
    async fn run(self) -> Result<()> {
        match self {
            Command::Node(command) => command.run().await,
            Command::Cluster(command) => command.run().await,
            Command::Probe { sources, kubeconfig, server } => {
                probe::run(&sources, &server, kubeconfig.context).await
            }
            Command::Completions(completions) => {
                let script = completions.script(Arguments::command());
                Ok(std::io::stdout().write_all(script.as_bytes())?)
            }
        }
    }
}

impl NodeCommand {
    async fn run(self) -> Result<()> {
        let clock = SyncedClock::default();
        // The kubelet's default is the same.
        let node = self
            .node
            .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().to_lowercase());
        ensure!((1..=253).contains(&node.len()), "--node takes a name of 1 to 253 characters");
        let shutdown = Shutdown::on_signal()?;
        let outbox =
            self.delivery.open_outbox("node", &clock, ClockSource::SlicebookServer).await?;
        let mut sender = DeliverySender::new(outbox, &node);
        tracing::info!("sampling {node} every {} s", self.interval);
        let reader = NodeReader::new(&self.sources);
        let sampler = NodeSampler { node, reader, clock, interval: self.interval, shutdown };
        sampler.run(&mut sender).await;
        flush(sender.into_sink()).await
    }
}

impl ClusterCommand {
    async fn run(self) -> Result<()> {
        let clock = SyncedClock::default();
        ensure!(
            (0.001..=60.0).contains(&self.interval),
            "--interval takes a number of seconds above 0, up to 60"
        );
        let api = KubernetesApi::connect(self.kubeconfig.context).await?;
        // From outside the cluster, a pod's address may be another machine's.
        let is_inside_cluster = api.cluster.is_none();
        let api = api.with_inference_scraping(self.inference.unwrap_or(is_inside_cluster));
        let shutdown = Shutdown::on_signal()?;
        let outbox = self.delivery.open_outbox("cluster", &clock, ClockSource::ApiServer).await?;
        let mut sender = DeliverySender::new(outbox, "");
        let round = Duration::from_secs_f64(self.interval);
        ClusterWatch { api, clock, round, shutdown }.run(&mut sender).await;
        flush(sender.into_sink()).await
    }
}

async fn flush(outbox: Outbox) -> Result<()> {
    tokio::task::spawn_blocking(|| outbox.flush()).await?;
    tracing::info!("stopped");
    Ok(())
}

impl DeliveryOptions {
    /// Also starts to serve health and metrics. `role` names the default spool's folder.
    async fn open_outbox(
        &self,
        role: &str,
        clock: &SyncedClock,
        clock_source: ClockSource,
    ) -> Result<Outbox> {
        let folder = self
            .spool
            .clone()
            .or_else(|| default_spool(role))
            .context("there is no home folder. Name a spool with --spool")?;
        let bytes_max = u64::from(self.spool_mib) << 20;
        let client = self.server.client()?;
        let outbox = Outbox::open(&folder, bytes_max, client, clock.clone(), clock_source)?;
        if let Some(address) = self.listen {
            serve_health_and_metrics(address, outbox.registry()).await?;
        }
        Ok(outbox)
    }
}

fn default_spool(role: &str) -> Option<PathBuf> {
    let folders = etcetera::choose_base_strategy().ok()?;
    Some(folders.data_dir().join("slicebook/spool").join(role))
}

async fn serve_health_and_metrics(address: SocketAddr, registry: Registry) -> Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("health and metrics are at http://{}/", listener.local_addr()?);
    let registry = Arc::new(registry);
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(async move || metrics_page(&[&registry])));
    tokio::spawn(async { axum::serve(listener, routes).await });
    Ok(())
}

/// Fails only where a restart could help, and so not when the server or the API is unreachable.
async fn health() -> (StatusCode, &'static str) {
    if time_since_liveness() < STUCK_AFTER {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "stuck\n")
    }
}

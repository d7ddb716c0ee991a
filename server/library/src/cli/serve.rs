//! `slicebook serve`: starts the HTTP server and its background tasks, and runs until a signal.

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use axum::Router;
use clap::Args;
use clap::builder::BoolishValueParser;
use clap::builder::RangedU64ValueParser;
use slicebook_accounting::cost_model::CostModel;
use slicebook_api::auth::Role;
use slicebook_collector::cluster::KubernetesApi;
use slicebook_collector::service::{LogFormat, Shutdown};
use slicebook_demo as demo;
use slicebook_model::cluster::{DEFAULT_CLUSTER, cluster_name};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use tempfile::TempDir;
use tokio::net::TcpListener;
use url::Url;

use super::input::InputOptions;
use super::options::DateOptions;
use crate::access::{AccessControl, OidcOptions};
use crate::cost_model_cache::{CostModelCache, DEFAULT_CACHE_MEGABYTES};
use crate::findings::{FindingsMonitor, WebhookOptions};
use crate::http::{self, AppState, connections};
use crate::ingest::IngestQueue;
use crate::metrics::ServerMetrics;
use crate::store::{DatabaseLocation, Retention, Store, secret_hash};
use crate::watch;

/// The start of the year 2000.
const EARLIEST_DEMO_END: Timestamp = 946_684_800;
const TOKEN_LENGTH_MIN: usize = 20;
/// For requests that are under way. A collector whose delivery is cut off sends it again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The options of `slicebook serve`.
#[derive(Args)]
pub struct ServeCommand {
    #[command(flatten)]
    input: InputOptions,
    /// Show a synthetic fleet, as of now or of --to. The database is not touched
    #[arg(long, env = "SLICEBOOK_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// Watch the kubeconfig's cluster, and keep what is seen in the database
    #[arg(long, env = "SLICEBOOK_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,
    /// The kubeconfig's context to watch [default: the current one]
    #[arg(long, env = "SLICEBOOK_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// With --watch, also scrape inference servers. Only where this host can reach the pods'
    /// addresses
    #[arg(
        long,
        env = "SLICEBOOK_INFERENCE",
        requires = "watch",
        value_parser = BoolishValueParser::new()
    )]
    inference: bool,
    /// Anywhere but on loopback, every request needs a token
    #[arg(
        long,
        env = "SLICEBOOK_LISTEN",
        value_name = "ADDRESS",
        default_value = "127.0.0.1:8080"
    )]
    listen: String,
    /// Where people reach it through a proxy. Every request then needs a token
    #[arg(long, env = "SLICEBOOK_PUBLIC_URL", value_name = "URL")]
    public_url: Option<Url>,
    /// An admin's token, beside those of `slicebook token`. Every request then needs a token
    #[arg(long, env = "SLICEBOOK_ADMIN_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    admin_token: Option<String>,
    /// Collectors' tokens, beside those of `slicebook token`
    #[arg(
        long,
        env = "SLICEBOOK_COLLECTOR_TOKENS",
        value_name = "CLUSTER=TOKEN",
        value_delimiter = ',',
        hide_env_values = true
    )]
    collector_tokens: Vec<String>,
    /// Megabytes of cost history to keep in memory. The rest is read from the database when it is
    /// asked for
    #[arg(long, env = "SLICEBOOK_HISTORY_MEMORY", value_name = "MB", default_value_t = DEFAULT_CACHE_MEGABYTES)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(16..=1_000_000))]
    history_memory: usize,
    #[command(flatten, next_help_heading = "Retention")]
    retention: Retention,
    #[command(flatten, next_help_heading = "Notifications of findings")]
    webhooks: WebhookOptions,
    #[command(flatten, next_help_heading = "Signing in through OpenID Connect")]
    oidc: OidcOptions,
    #[command(flatten, next_help_heading = "The period that files cover, with --history")]
    dates: DateOptions,
}

/// The data that a server shows.
struct ServedData {
    cache: Arc<CostModelCache>,
    store: Store,
    /// Contains the store of files or the demo, and is deleted when the server stops.
    scratch: Option<TempDir>,
    /// For the startup message.
    description: String,
}

/// The cluster that `--watch` follows.
struct WatchedCluster {
    api: KubernetesApi,
    name: Text,
}

impl ServeCommand {
    pub async fn run(self, log_format: LogFormat, dashboard: &'static [http::Asset]) -> Result<()> {
        let address = self.listen_address()?;
        let access = self.access_control(address)?;
        let watched = self.watched_cluster().await?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}. Choose another with --listen"))?;
        let local_url = format!("http://{}/", listener.local_addr()?);
        let dashboard_url = match &access.public_url {
            None if address.ip().is_loopback() => local_url.parse().ok(),
            public_url => public_url.clone(),
        };
        let metrics = Arc::new(ServerMetrics::new());
        let webhooks = self.webhooks.webhooks(dashboard_url, metrics.clone())?;
        let has_database = !self.demo && !self.input.has_files();
        ensure!(
            has_database || !self.webhooks.is_given(),
            "--webhook tells of a database's findings, so it cannot go with files or --demo"
        );
        let ServedData { cache, store, scratch: _scratch, mut description } =
            self.load_data().await?;
        let shutdown = Shutdown::on_signal()?;
        if let Some(cluster) = &watched {
            description = format!("the cluster {}, kept in {description},", cluster.name);
        }
        announce(log_format, &format!("Slicebook shows {description} at {local_url}"));
        if !access.is_open {
            access.ensure_admin(&store, |line| announce(log_format, &line)).await?;
        }

        let ingest = has_database
            .then(|| IngestQueue::start(store.clone(), self.retention, metrics.clone()));
        if let Some(ingest) = &ingest {
            cache.start_maintenance(ingest.watch_deliveries.clone(), self.retention);
        }
        let findings_monitor =
            has_database.then(|| FindingsMonitor::start(cache.clone(), store.clone(), webhooks));
        let watching = watch_cluster(watched, ingest.clone(), shutdown.clone());
        let state = AppState {
            cache,
            access,
            metrics,
            store: store.clone(),
            ingest,
            findings_monitor,
            dashboard,
        };
        serve_until_shutdown(listener, http::router(state), watching, &shutdown).await?;
        _ = tokio::time::timeout(DRAIN_TIMEOUT, store.close()).await;
        Ok(())
    }

    fn listen_address(&self) -> Result<SocketAddr> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.context("--listen takes an address and a port, such as 127.0.0.1:8080")
    }

    fn access_control(&self, address: SocketAddr) -> Result<AccessControl> {
        let mut public_url = self.public_url.clone();
        if let Some(url) = &mut public_url {
            ensure!(
                url.scheme().starts_with("http") && url.query().is_none(),
                "--public-url takes a URL such as https://slicebook.example.com"
            );
            url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        }
        Ok(AccessControl {
            is_open: address.ip().is_loopback()
                && public_url.is_none()
                && self.admin_token.is_none(),
            configured_tokens: self.configured_tokens()?,
            provider: self.oidc.provider(public_url.as_ref())?,
            public_url,
            first_admin_lock: Default::default(),
        })
    }

    /// The roles of the tokens in the options, by their hashes.
    fn configured_tokens(&self) -> Result<HashMap<String, Role>> {
        let mut tokens = HashMap::new();
        for pair in &self.collector_tokens {
            let (cluster, token) =
                pair.split_once('=').context("--collector-tokens takes CLUSTER=TOKEN")?;
            add_token(&mut tokens, token, Role::Collector { cluster: cluster_name(cluster)? })?;
        }
        if let Some(token) = &self.admin_token {
            add_token(&mut tokens, token, Role::Admin)?;
        }
        Ok(tokens)
    }

    /// A cluster that cannot be read is refused now, while the user is looking.
    async fn watched_cluster(&self) -> Result<Option<WatchedCluster>> {
        if !self.watch {
            ensure!(
                self.context.is_none(),
                "--context names the cluster to watch, so it needs --watch"
            );
            self.input.refuse_cluster_without_files()?;
            return Ok(None);
        }
        ensure!(
            !self.demo && !self.input.has_files(),
            "give files, --demo or --watch, but only one of them"
        );
        let api = KubernetesApi::connect(self.context.clone()).await?;
        if let Err(error) = api.check_permissions().await {
            return Err(anyhow!("{}: {} {}", error.part, error.cause, error.remedy));
        }
        let name = self.input.named_cluster().or(api.cluster.as_deref()).unwrap_or(DEFAULT_CLUSTER);
        let name = cluster_name(name).context("name the cluster with --cluster")?;
        Ok(Some(WatchedCluster { api: api.with_inference_scraping(self.inference), name }))
    }

    async fn load_data(&self) -> Result<ServedData> {
        let has_dates = self.dates.from.is_some() || (self.dates.to.is_some() && !self.demo);
        ensure!(
            !has_dates || (self.input.history && self.input.has_files()),
            "--from and --to say what files cover, so they need files and --history"
        );
        if self.demo {
            return ServedData::temporary(self.demo_cost_model()?, "a synthetic demo").await;
        }
        if self.input.has_files() {
            let cost_model =
                self.input.cost_model_from_files(self.dates.span()?, &self.dates.zone()?)?;
            return ServedData::temporary(cost_model, "your files").await;
        }
        let location = self.input.database.location()?;
        let store = Store::open(&location).await?;
        let cache = CostModelCache::from_database(
            store.clone(),
            self.input.price_overrides()?,
            self.history_memory,
        )
        .await?;
        Ok(ServedData { cache, store, scratch: None, description: location.to_string() })
    }

    fn demo_cost_model(&self) -> Result<CostModel> {
        ensure!(!self.input.has_files(), "give files or --demo, not both");
        let end = if self.dates.to.is_some() { self.dates.span()?.end } else { crate::now() };
        ensure!(end >= EARLIEST_DEMO_END, "the demo cannot end before the year 2000");
        let cost_model = demo::with_usage(demo::cost_model(end));
        let prices = self.input.price_overrides()?.apply_to_prices(cost_model.prices().clone())?;
        Ok(cost_model.with_prices(prices)?)
    }
}

impl ServedData {
    /// Fixed data still needs a store, for its sessions, links and change log.
    async fn temporary(cost_model: CostModel, description: &str) -> Result<ServedData> {
        let scratch =
            TempDir::with_prefix("slicebook-").context("a temporary folder cannot be made")?;
        let location = DatabaseLocation::Sqlite(scratch.path().join("scratch.db"));
        let store = Store::open(&location).await?;
        let cache = CostModelCache::from_model(cost_model, store.clone()).await?;
        Ok(ServedData { cache, store, scratch: Some(scratch), description: description.into() })
    }
}

fn add_token(tokens: &mut HashMap<String, Role>, token: &str, role: Role) -> Result<()> {
    let token = token.trim();
    let is_plain = token.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~+/=".contains(c));
    ensure!(
        is_plain && token.len() >= TOKEN_LENGTH_MIN,
        "a token must have at least {TOKEN_LENGTH_MIN} letters or digits. Make one with \
         `openssl rand -hex 24`"
    );
    let previous = tokens.insert(secret_hash(token), role);
    ensure!(previous.is_none(), "each cluster, and the admin, needs a token of its own");
    Ok(())
}

/// Prints a line for the person who starts the server, or logs it where logs must be JSON.
fn announce(log_format: LogFormat, line: &str) {
    if log_format == LogFormat::Json {
        tracing::info!("{line}");
    } else {
        eprintln!("{line}");
    }
}

/// Ends at once if there is nothing to watch.
async fn watch_cluster(
    cluster: Option<WatchedCluster>,
    ingest: Option<IngestQueue>,
    shutdown: Shutdown,
) -> Result<()> {
    match (cluster, ingest) {
        (Some(cluster), Some(ingest)) => {
            watch::run(cluster.api, cluster.name, ingest, shutdown).await
        }
        _ => Ok(()),
    }
}

/// After a signal, requests and the watch get [`DRAIN_TIMEOUT`] to finish.
async fn serve_until_shutdown(
    listener: TcpListener,
    router: Router,
    watching: impl Future<Output = Result<()>>,
    shutdown: &Shutdown,
) -> Result<()> {
    let serving = async {
        connections::serve(listener, router, connections::READ_TIMEOUT, shutdown.requested()).await;
        Ok(())
    };
    let drain_deadline = async {
        shutdown.requested().await;
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        outcome = async { tokio::try_join!(serving, watching) } => outcome.map(drop),
        () = drain_deadline => Ok(()),
    }
}

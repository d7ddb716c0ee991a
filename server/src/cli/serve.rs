//! `slicebook serve`

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use clap::builder::BoolishValueParser;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use slicebook_api::office::Role;
use slicebook_collector::cluster::KubernetesApi;
use slicebook_collector::service::{LogFormat, Shutdown};
use slicebook_demo as demo;
use slicebook_model::cluster::{DEFAULT_CLUSTER, cluster_name};
use slicebook_model::text::Text;
use tempfile::TempDir;
use tokio::net::TcpListener;
use url::Url;

use super::input::{DateOptions, InputOptions};
use crate::access::{self, AccessControl};
use crate::cost_model_cache::CostModelCache;
use crate::findings::{self, FindingsMonitor};
use crate::http::{AppState, connections};
use crate::ingest::IngestQueue;
use crate::metrics::ServerMetrics;
use crate::store::{DatabaseLocation, Retention, Store, secret_hash};
use crate::watch;

const DEMO_ENDS_FROM: i64 = 946_684_800;
const TOKEN_LENGTH_MIN: usize = 20;
/// For requests that are under way. A collector whose delivery is cut off sends it again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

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
    /// With --watch, also scrape inference servers. Only where this host can reach the pods' addresses
    #[arg(long, env = "SLICEBOOK_INFERENCE", requires = "watch", value_parser = BoolishValueParser::new())]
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
    #[command(flatten, next_help_heading = "Retention")]
    retention: Retention,
    #[command(flatten, next_help_heading = "News of findings")]
    webhooks: findings::WebhookOptions,
    #[command(flatten, next_help_heading = "Signing in through OpenID Connect")]
    oidc: access::OidcOptions,
    #[command(flatten, next_help_heading = "The period that files cover, with --history")]
    dates: DateOptions,
}

struct Shown {
    cache: Arc<CostModelCache>,
    store: Store,
    /// Holds the store of files or the demo, until the server stops.
    scratch: Option<TempDir>,
    words: String,
}

impl ServeCommand {
    pub async fn run(self, log_format: LogFormat) -> Result<()> {
        let address = self.address()?;
        let access = self.access(address)?;
        let watched = self.watched().await?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}. Choose another with --listen"))?;
        let metrics = Arc::new(ServerMetrics::new());
        let local_url = format!("http://{}/", listener.local_addr()?)
            .parse()
            .ok()
            .filter(|_| address.ip().is_loopback());
        let webhooks =
            self.webhooks.webhooks(access.public_url.clone().or(local_url), metrics.clone())?;
        ensure!(
            !self.webhooks.is_given() || !(self.demo || self.input.has_files()),
            "--webhook tells of a database's findings, so it cannot go with files or --demo"
        );
        let Shown { cache, store, scratch, words: shown } = self.shown().await?;
        let stop = Shutdown::on_signal()?;
        let say = |line: String| {
            if log_format == LogFormat::Json {
                tracing::info!("{line}")
            } else {
                eprintln!("{line}")
            }
        };
        let shown = watched.as_ref().map_or(shown.clone(), |(_, cluster)| {
            format!("the cluster {cluster}, kept in {shown},")
        });
        say(format!("Slicebook shows {shown} at http://{}/", listener.local_addr()?));
        if !access.is_open {
            access.ensure_admin(&store, say).await?;
        }

        let ingest = scratch
            .is_none()
            .then(|| IngestQueue::start(store.clone(), self.retention, metrics.clone()));
        let inspector = scratch
            .is_none()
            .then(|| FindingsMonitor::start(cache.clone(), store.clone(), webhooks));
        let watching = watched
            .zip(ingest.clone())
            .map(|((api, name), ingest)| watch::run(api, name, ingest, stop.clone()));
        let watching = OptionFuture::from(watching).map(|outcome| outcome.unwrap_or(Ok(())));
        let router = crate::http::router(AppState {
            cache,
            access,
            metrics,
            store: store.clone(),
            ingest,
            inspector,
        });
        let serving =
            connections::serve(listener, router, connections::READ_TIMEOUT, stop.requested());
        tokio::select! {
            outcome = async { tokio::try_join!(serving.map(Ok), watching) } => drop(outcome?),
            () = async { stop.requested().await; tokio::time::sleep(DRAIN_TIMEOUT).await } => {}
        }
        _ = tokio::time::timeout(DRAIN_TIMEOUT, store.close()).await;
        Ok(())
    }

    fn address(&self) -> Result<SocketAddr> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.context("--listen takes an address and a port, such as 127.0.0.1:8080")
    }

    fn access(&self, address: SocketAddr) -> Result<AccessControl> {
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
            configured_tokens: self.given_tokens()?,
            provider: self.oidc.provider(public_url.as_ref())?,
            public_url,
            making_admin: Default::default(),
        })
    }

    fn given_tokens(&self) -> Result<HashMap<String, Role>> {
        let collector = |pair: &'_ String| {
            let (cluster, token) =
                pair.split_once('=').context("--collector-tokens takes CLUSTER=TOKEN")?;
            anyhow::Ok((token.to_owned(), Role::Collector { cluster: cluster_name(cluster)? }))
        };
        let mut given = HashMap::new();
        for entry in self
            .collector_tokens
            .iter()
            .map(collector)
            .chain(self.admin_token.clone().map(|token| Ok((token, Role::Admin))))
        {
            let (token, role) = entry?;
            let is_plain = token.trim().chars().all(|character| {
                character.is_ascii_alphanumeric() || "-_.~+/=".contains(character)
            });
            ensure!(
                is_plain && token.trim().len() >= TOKEN_LENGTH_MIN,
                "a token must have at least {TOKEN_LENGTH_MIN} letters or digits. Make one with `openssl rand -hex 24`"
            );
            ensure!(
                given.insert(secret_hash(token.trim()), role).is_none(),
                "each cluster, and the admin, needs a token of its own"
            );
        }
        Ok(given)
    }

    /// Its API and its name. A cluster that cannot be read is refused now, while the user is looking.
    async fn watched(&self) -> Result<Option<(KubernetesApi, Text)>> {
        if !self.watch {
            ensure!(
                self.context.is_none(),
                "--context names the cluster to watch, so it needs --watch"
            );
            return self.input.refuse_stray_cluster().map(|()| None);
        }
        ensure!(
            !self.demo && !self.input.has_files(),
            "give files, --demo or --watch, but only one of them"
        );
        let api = KubernetesApi::connect(self.context.clone()).await?;
        api.check_permissions()
            .await
            .map_err(|trouble| anyhow!("{}: {} {}", trouble.part, trouble.cause, trouble.remedy))?;
        let name = cluster_name(
            self.input.named_cluster().or(api.cluster.as_deref()).unwrap_or(DEFAULT_CLUSTER),
        );
        Ok(Some((
            api.with_inference_scraping(self.inference),
            name.context("name the cluster with --cluster")?,
        )))
    }

    async fn shown(&self) -> Result<Shown> {
        let has_dates = self.dates.from.is_some() || (self.dates.to.is_some() && !self.demo);
        ensure!(
            !has_dates || (self.input.history && self.input.has_files()),
            "--from and --to say what files cover, so they need files and --history"
        );
        let (cost_model, words) = if self.demo {
            ensure!(!self.input.has_files(), "give files or --demo, not both");
            let end = if self.dates.to.is_some() { self.dates.span()?.end } else { crate::now() };
            ensure!(end >= DEMO_ENDS_FROM, "the demo cannot end before the year 2000");
            let cost_model = demo::with_usage(demo::cost_model(end));
            (
                cost_model.with_prices(
                    self.input.overlay()?.apply_to_prices(cost_model.prices().clone())?,
                )?,
                "a synthetic demo",
            )
        } else if self.input.has_files() {
            (
                self.input.cost_model_from_files(self.dates.span()?, &self.dates.zone()?)?,
                "your files",
            )
        } else {
            let location = self.input.database.location()?;
            let store = Store::open(&location).await?;
            let cache = CostModelCache::from_database(store.clone(), self.input.overlay()?).await?;
            return Ok(Shown { cache, store, scratch: None, words: location.to_string() });
        };
        let scratch =
            TempDir::with_prefix("slicebook-").context("a temporary folder cannot be made")?;
        let store =
            Store::open(&DatabaseLocation::Sqlite(scratch.path().join("scratch.db"))).await?;
        Ok(Shown {
            cache: CostModelCache::from_model(cost_model, store.clone()).await?,
            store,
            scratch: Some(scratch),
            words: words.into(),
        })
    }
}

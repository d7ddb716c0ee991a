//! `slicebook serve`

use std::collections::HashMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::serve::ListenerExt;
use clap::Args;
use clap::builder::BoolishValueParser;
use slicebook_collector::clock::Clock;
use slicebook_collector::cluster::{Api, USUAL_ROUND, Watch};
use slicebook_collector::sender::Sender;
use slicebook_collector::service::{LogFormat, Stop};
use slicebook_engine::cluster::{DEFAULT_CLUSTER, cluster_name};
use slicebook_engine::demo;
use slicebook_engine::text::Text;
use tokio::net::TcpListener;
use url::Url;

use super::input::{Dates, Input};
use crate::http::{Access, Server};
use crate::ingest::{Ingest, OwnOutlet};
use crate::keeper::Keeper;
use crate::metrics::Metrics;
use crate::store::{Role, Store, new_token, token_hash};

const TOKEN_LENGTH_MIN: usize = 20;
/// For requests that are under way. A collector whose delivery is cut off sends it again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    input: Input,
    /// Show a synthetic fleet. The database is not touched
    #[arg(long, env = "SLICEBOOK_DEMO", value_parser = BoolishValueParser::new())]
    demo: bool,
    /// Watch the kubeconfig's cluster, and keep what is seen in the database
    #[arg(long, env = "SLICEBOOK_WATCH", value_parser = BoolishValueParser::new())]
    watch: bool,
    /// The kubeconfig's context to watch [default: the current one]
    #[arg(long, env = "SLICEBOOK_CONTEXT", value_name = "NAME")]
    context: Option<String>,
    /// Anywhere but on loopback, every request needs a token
    #[arg(long, env = "SLICEBOOK_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8080")]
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
    #[command(flatten, next_help_heading = "The period that files cover, with --history")]
    dates: Dates,
}

impl Serve {
    pub async fn run(self, log_format: LogFormat) -> Result<()> {
        let (address, given) = (self.address()?, self.given_tokens()?);
        let watched = self.watched().await?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}. Choose another with --listen"))?;
        let (keeper, store, shown) = self.keeper().await?;
        let is_open = address.ip().is_loopback() && self.public_url.is_none() && self.admin_token.is_none();
        let mut access = Access { is_open, public_url: self.public_url, given };
        let first_token = first_admin_token(&mut access, store.as_ref()).await?;

        let (stop, metrics) = (Stop::on_signal()?, Arc::new(Metrics::new()));
        let say =
            |line: String| if log_format == LogFormat::Json { tracing::info!("{line}") } else { eprintln!("{line}") };
        let shown =
            watched.as_ref().map_or(shown.clone(), |(_, cluster)| format!("the cluster {cluster}, kept in {shown},"));
        say(format!("Slicebook shows {shown} at http://{}/", listener.local_addr()?));
        first_token
            .into_iter()
            .for_each(|token| say(format!("Sign in with this token, which is not shown again: {token}")));

        let database = store.clone().map(|store| (store.clone(), Ingest::start(store, metrics.clone())));
        let watching = watch(watched.zip(database.clone().map(|(_, ingest)| ingest)), stop.clone());
        // Without this, a reply that is written in two parts waits 40 ms for the first one's acknowledgement.
        let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
        let asked = stop.clone();
        let serving = axum::serve(listener, crate::http::router(Server { keeper, access, metrics, database }))
            .with_graceful_shutdown(async move { asked.asked().await });
        tokio::select! {
            outcome = async { tokio::try_join!(async { Ok(serving.await?) }, watching) } => drop(outcome?),
            () = async { stop.asked().await; tokio::time::sleep(DRAIN_TIMEOUT).await } => {}
        }
        if let Some(store) = store {
            _ = tokio::time::timeout(DRAIN_TIMEOUT, store.close()).await;
        }
        Ok(())
    }

    fn address(&self) -> Result<SocketAddr> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        address.context("--listen takes an address and a port, such as 127.0.0.1:8080")
    }

    fn given_tokens(&self) -> Result<HashMap<String, Role>> {
        let collector = |pair: &'_ String| {
            let (cluster, token) = pair.split_once('=').context("--collector-tokens takes CLUSTER=TOKEN")?;
            anyhow::Ok((token.to_owned(), Role::Collector(cluster_name(cluster)?)))
        };
        let mut given = HashMap::new();
        for entry in self
            .collector_tokens
            .iter()
            .map(collector)
            .chain(self.admin_token.clone().map(|token| Ok((token, Role::Admin))))
        {
            let (token, role) = entry?;
            let is_plain = token
                .trim()
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "-_.~+/=".contains(character));
            ensure!(
                is_plain && token.trim().len() >= TOKEN_LENGTH_MIN,
                "a token must have at least {TOKEN_LENGTH_MIN} letters or digits. Make one with `openssl rand -hex 24`"
            );
            ensure!(
                given.insert(token_hash(token.trim()), role).is_none(),
                "each cluster, and the admin, needs a token of its own"
            );
        }
        Ok(given)
    }

    /// Its API and its name. A cluster that cannot be read is refused now, while the user is looking.
    async fn watched(&self) -> Result<Option<(Api, Text)>> {
        if !self.watch {
            ensure!(self.context.is_none(), "--context names the cluster to watch, so it needs --watch");
            return self.input.refuse_stray_cluster().map(|()| None);
        }
        ensure!(!self.demo && !self.input.has_files(), "give files, --demo or --watch, but only one of them");
        let api = Api::connect(self.context.clone()).await?;
        api.try_reading().await.map_err(|trouble| anyhow!("{}: {} {}", trouble.part, trouble.cause, trouble.remedy))?;
        let name = cluster_name(self.input.named_cluster().or(api.cluster.as_deref()).unwrap_or(DEFAULT_CLUSTER));
        Ok(Some((api, name.context("name the cluster with --cluster")?)))
    }

    async fn keeper(&self) -> Result<(Arc<Keeper>, Option<Store>, String)> {
        let has_dates = self.dates.from.is_some() || self.dates.to.is_some();
        ensure!(
            !has_dates || (self.input.history && self.input.has_files()),
            "--from and --to say what files cover, so they need files and --history"
        );
        if self.demo {
            ensure!(!self.input.has_files(), "give files or --demo, not both");
            let books = demo::books(crate::now());
            let books = books.repriced(self.input.overlay()?.over(books.prices().clone())?)?;
            Ok((Keeper::in_memory(books), None, "a synthetic demo".into()))
        } else if self.input.has_files() {
            Ok((Keeper::in_memory(self.input.books_of_files(self.dates.span()?)?), None, "your files".into()))
        } else {
            let location = self.input.database.location()?;
            let store = Store::open(&location).await?;
            Ok((
                Keeper::following(store.clone(), self.input.overlay()?).await?,
                Some(store),
                location.0.display().to_string(),
            ))
        }
    }
}

/// Makes one if a token is needed and nobody could have any.
async fn first_admin_token(access: &mut Access, store: Option<&Store>) -> Result<Option<String>> {
    if access.is_open || access.given.values().any(|role| *role == Role::Admin) {
        return Ok(None);
    }
    let Some(store) = store else {
        let token = new_token()?;
        access.given.insert(token_hash(&token), Role::Admin);
        return Ok(Some(token));
    };
    match store.tokens().await?.iter().any(|(_, role, _)| *role == Role::Admin) {
        true => Ok(None),
        false => store.create_token(&Role::Admin, crate::now()).await.map(Some),
    }
}

async fn watch(watched: Option<((Api, Text), Ingest)>, stop: Stop) -> Result<()> {
    let Some(((api, cluster), ingest)) = watched else { return Ok(()) };
    let (refusals, mut refused) = tokio::sync::mpsc::channel(1);
    let mut sender = Sender::new(OwnOutlet { ingest, cluster, refusals }, "");
    let watch = Watch { api, clock: Clock::default(), round: USUAL_ROUND, stop };
    tokio::select! {
        () = watch.run(&mut sender) => Ok(()),
        Some(cause) = refused.recv() => bail!("what the watch saw cannot be stored: {cause}"),
    }
}

//! Who answers a command: the files that it names, or else a server, or else the database.

use slicebook_render::Address;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::Scope;
use slicebook_analysis::findings;
use slicebook_api::{ApiRequest, ErrorBody, RequestUrl, answer};
use slicebook_collector::http;

use super::input::{DateOptions, InputOptions};
use crate::cost_model_cache::load_cost_model;
use crate::findings::evaluate_once;
use crate::loading::{Loaded, Loader, load};
use crate::store::{RollupReader, Store};
use slicebook_analysis::findings::FindingTracker;
use slicebook_model::time::Timestamp;
use std::sync::Arc;

#[derive(Args)]
pub struct SourceOptions {
    #[command(flatten)]
    pub input: InputOptions,
    #[command(flatten)]
    dates: DateOptions,
    /// Ask a running server instead of the database
    #[arg(long, env = "SLICEBOOK_SERVER", value_name = "URL", hide_env_values = true)]
    server: Option<String>,
    /// That server's token, if it needs one. Prefer the variable, which other users cannot see
    #[arg(long, env = "SLICEBOOK_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// PEM certificates to trust for that server, in place of the public ones
    #[arg(long, env = "SLICEBOOK_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl SourceOptions {
    /// Whether the user has pointed at any data, beyond the usual database.
    pub fn is_named(&self) -> bool {
        self.input.has_files() || self.server.is_some() || self.input.names_database()
    }

    /// With only its dates and zone set.
    pub fn query(&self) -> Result<Address> {
        let DateOptions { from, to, tz } = &self.dates;
        let mut query = Address::default();
        for (name, value) in [("from", from), ("to", to), ("tz", tz)] {
            value.iter().try_for_each(|value| query.set(name, value))?;
        }
        Ok(query)
    }

    /// The body of the answer.
    pub async fn ask(&self, request: &RequestUrl) -> Result<String> {
        self.input.refuse_stray_cluster()?;
        if let Some(server) = self.server.as_ref().filter(|_| !self.input.has_files()) {
            ensure!(
                self.input.overlay()?.0.is_empty(),
                "a server uses its own prices. Leave out --prices, --currency and --split, or set them on its Prices page"
            );
            return self.ask_server(server, request);
        }
        // Freeing millions of pods one by one would only delay the exit.
        let request = ApiRequest::from(request);
        let loaded = std::mem::ManuallyDrop::new(self.load(&request).await?);
        Ok(answer(loaded.dataset(), &Scope::Everything, &request, crate::now())?.into_body())
    }

    async fn load(&self, request: &ApiRequest) -> Result<Loaded> {
        let covered = self.dates.span()?;
        if self.input.has_files() {
            return Ok(
                Arc::new(self.input.cost_model_from_files(covered, &self.dates.zone()?)?).into()
            );
        }
        let location = self.input.database.location()?;
        let nothing = format!(
            "there is nothing to report: no files were given, and {} holds no data. \
             Try `kubectl get nodes,pods,namespaces -A -o json | slicebook report -`, or `slicebook import`",
            location
        );
        ensure!(!location.is_missing(), nothing);
        let store = Store::open(&location).await?;
        ensure!(!store.imports().await?.is_empty(), nothing);
        let cost_model = load_cost_model(&store, &self.input.overlay()?).await?;
        let loaded = load(&store, cost_model.into(), request, crate::now()).await?;
        store.close().await;
        Ok(loaded)
    }

    fn ask_server(&self, server: &str, request: &RequestUrl) -> Result<String> {
        let url = format!("{}/api/v1/{request}", http::base_url(server, "--server")?);
        let call = http::agent(self.ca_file.as_deref(), Duration::from_secs(120))?.get(url);
        let reply = self
            .token
            .iter()
            .fold(call, |call, token| {
                call.header("authorization", format!("Bearer {}", token.trim()))
            })
            .call();
        let mut reply = reply.context(
            "the server cannot be reached. Check --server, which looks like http://127.0.0.1:8080",
        )?;
        let body = reply.body_mut().with_config().limit(1 << 30).read_to_string()?;
        if let Ok(ErrorBody { error }) = serde_json::from_str(&body) {
            bail!(if reply.status() == 401 {
                error + " Give it in SLICEBOOK_TOKEN."
            } else {
                error
            });
        }
        ensure!(
            reply.status().is_success()
                && reply
                    .headers()
                    .get("content-type")
                    .is_some_and(|kind| kind == request.endpoint.media_type()),
            "the reply ({}) is not Slicebook's. Check --server",
            reply.status()
        );
        Ok(body)
    }
}

pub fn read<T: serde::de::DeserializeOwned>(body: &str) -> Result<T> {
    serde_json::from_str(body).context("the answer is not Slicebook's")
}

/// A command reads straight from the database.
impl Loader for Store {
    async fn with_measurements(&self, cost_model: CostModel, from: Timestamp) -> Result<CostModel> {
        let mut measured = RollupReader::default();
        measured.refresh(self, from).await?;
        Ok(cost_model.with_measurements(measured.measurements))
    }

    async fn findings(&self, cost_model: &CostModel) -> Result<Option<Arc<FindingTracker>>> {
        let cost_model =
            self.with_measurements(cost_model.clone(), findings::measured_from(cost_model)).await?;
        Ok(Some(evaluate_once(self, cost_model).await?.into()))
    }

    fn trace_store(&self) -> Option<&Store> {
        Some(self)
    }
}

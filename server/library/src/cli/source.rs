//! Gets a command's answer: from the files that it names, or else a server, or else the database.

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{StatusCode, header};
use clap::Args;
use serde::de::DeserializeOwned;
use slicebook_accounting::cost_model::CostModel;
use slicebook_accounting::report::Scope;
use slicebook_analysis::findings::measured_from;
use slicebook_api::{ApiRequest, Endpoint, ErrorBody, RequestUrl, answer};
use slicebook_collector::http;
use slicebook_model::time::Timestamp;
use slicebook_render::Address;

use super::input::InputOptions;
use super::options::{DateOptions, set_parameter};
use crate::cost_model_cache::load_cost_model;
use crate::findings::evaluate_once;
use crate::loading::{Inspection, Loaded, Loader, load};
use crate::store::{RollupReader, Store};

const SERVER_TIMEOUT: Duration = Duration::from_secs(120);
const RESPONSE_BYTES_MAX: u64 = 1 << 30;

/// Where a command that only reads gets its data, and for what period.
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
    /// Whether the user has pointed at any data, beyond the default database.
    pub fn is_given(&self) -> bool {
        self.input.has_files() || self.server.is_some() || self.input.database.is_given()
    }

    /// A request's parameters, with only the dates and the time zone set.
    pub fn address(&self) -> Result<Address> {
        let mut address = Address::default();
        set_parameter(&mut address, "from", &self.dates.from)?;
        set_parameter(&mut address, "to", &self.dates.to)?;
        set_parameter(&mut address, "tz", &self.dates.tz)?;
        Ok(address)
    }

    /// The answer of an endpoint that gives JSON.
    pub async fn fetch_json<T: DeserializeOwned>(
        &self,
        endpoint: Endpoint,
        address: Address,
    ) -> Result<T> {
        let body = self.fetch(endpoint, address).await?;
        serde_json::from_str(&body).context("the answer is not Slicebook's")
    }

    /// The body of an endpoint's answer.
    pub async fn fetch(&self, endpoint: Endpoint, address: Address) -> Result<String> {
        self.input.refuse_cluster_without_files()?;
        let url = RequestUrl { endpoint, address };
        if let Some(server) = &self.server
            && !self.input.has_files()
        {
            ensure!(
                self.input.price_overrides()?.0.is_empty(),
                "a server uses its own prices. Leave out --prices, --currency and --split, or set \
                 them on its Prices page"
            );
            return self.fetch_from_server(server, &url);
        }
        let request = ApiRequest::from(&url);
        // Freeing millions of pods one by one would only delay the exit.
        let (loaded, store) = self.load(&request).await?;
        let loaded = ManuallyDrop::new(loaded);
        let response = answer(loaded.dataset(), &Scope::Everything, &request, crate::now());
        if let Some(store) = store {
            store.close().await;
        }
        Ok(response?.into_body())
    }

    /// Also returns the database, if the answer is still to read from one.
    async fn load(&self, request: &ApiRequest) -> Result<(Loaded, Option<Store>)> {
        let covered = self.dates.span()?;
        if self.input.has_files() {
            let cost_model = self.input.cost_model_from_files(covered, &self.dates.zone()?)?;
            return Ok((Arc::new(cost_model).into(), None));
        }
        let location = self.input.database.location()?;
        let no_data = format!(
            "there is nothing to report: no files were given, and {location} holds no data. Try \
             `kubectl get nodes,pods,namespaces -A -o json | slicebook report -`, or \
             `slicebook import`"
        );
        ensure!(!location.is_missing(), no_data);
        let store = Store::open(&location).await?;
        ensure!(store.has_history().await?, no_data);
        let cost_model = load_cost_model(&store, &self.input.price_overrides()?).await?;
        let loaded = load(&store, cost_model.into(), request, crate::now()).await?;
        Ok((loaded, Some(store)))
    }

    fn fetch_from_server(&self, server: &str, url: &RequestUrl) -> Result<String> {
        let base_url = http::base_url(server, "--server")?;
        let agent = http::agent(self.ca_file.as_deref(), SERVER_TIMEOUT)?;
        let mut request = agent.get(format!("{base_url}/api/v1/{url}"));
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let mut response = request.call().context(
            "the server cannot be reached. Check --server, which looks like http://127.0.0.1:8080",
        )?;
        let status = response.status();
        let body = response.body_mut().with_config().limit(RESPONSE_BYTES_MAX).read_to_string()?;
        if let Ok(ErrorBody { error }) = serde_json::from_str(&body) {
            if status == StatusCode::UNAUTHORIZED {
                bail!("{error} Give it in SLICEBOOK_TOKEN.");
            }
            bail!(error);
        }
        let content_type = response.headers().get(header::CONTENT_TYPE);
        let is_expected = content_type.is_some_and(|kind| kind == url.endpoint.media_type());
        ensure!(
            status.is_success() && is_expected,
            "the reply ({status}) is not Slicebook's. Check --server"
        );
        Ok(body)
    }
}

/// A command reads straight from the database, without a server's caches.
impl Loader for Store {
    async fn with_measurements(&self, cost_model: CostModel, from: Timestamp) -> Result<CostModel> {
        let mut reader = RollupReader::default();
        reader.refresh(self, from).await?;
        Ok(cost_model.with_measurements(reader.measurements))
    }

    async fn findings(&self, cost_model: &CostModel) -> Result<Option<Inspection>> {
        let measured =
            self.with_measurements(cost_model.clone(), measured_from(cost_model)).await?;
        Ok(Some(evaluate_once(self, measured).await?))
    }

    fn trace_store(&self) -> Option<&Store> {
        Some(self)
    }
}

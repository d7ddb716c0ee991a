//! Takes one delivery to the server, and says what became of it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, StatusCode, header};
use clap::Args;
use slicebook_api::ErrorBody;
use ureq::Agent;

use crate::http;
use crate::wire::{CLOCK_HEADER, IngestReceipt, PATH};

const GREETING_TIMEOUT: Duration = Duration::from_secs(3);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct ServerOptions {
    /// The Slicebook server, such as https://slicebook.example.com
    #[arg(long, env = "SLICEBOOK_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// From `slicebook token create --cluster NAME`. Prefer the variable, which other users cannot see
    #[arg(long, env = "SLICEBOOK_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// PEM certificates to trust for the server, in place of the public ones
    #[arg(long, env = "SLICEBOOK_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub enum IngestResponse {
    Accepted(IngestReceipt),
    /// The batch itself is at fault, so trying again cannot help.
    Refused(String),
    Failed(String),
}

pub struct IngestClient {
    agent: Agent,
    url: String,
    authorization: String,
}

impl ServerOptions {
    pub fn client(&self) -> Result<IngestClient> {
        let server = http::base_url(
            self.server.as_deref().context("name the Slicebook server with --server URL")?,
            "--server",
        )?;
        let token = self.token.as_deref().unwrap_or_default().trim();
        ensure!(
            !token.is_empty(),
            "set SLICEBOOK_TOKEN to a token from `slicebook token create --cluster NAME`"
        );
        let agent = http::agent(self.ca_file.as_deref(), DELIVERY_TIMEOUT)?;
        Ok(IngestClient { agent, url: server + PATH, authorization: format!("Bearer {token}") })
    }
}

impl IngestClient {
    /// Asks only whether the token is good.
    pub fn check_token(&self) -> (IngestResponse, HeaderMap) {
        let request = self.agent.get(&self.url).header(header::AUTHORIZATION, &self.authorization);
        outcome(request.config().timeout_global(Some(GREETING_TIMEOUT)).build().call())
    }

    pub fn deliver(&self, packed: &[u8], now: i64) -> (IngestResponse, HeaderMap) {
        let request = self.agent.post(&self.url).header(header::AUTHORIZATION, &self.authorization);
        outcome(request.header(CLOCK_HEADER, now).content_type("application/zstd").send(packed))
    }
}

/// With the headers if the reply is Slicebook's own. A proxy's status proves nothing about a batch, nor its 200.
fn outcome(
    reply: Result<ureq::http::Response<ureq::Body>, ureq::Error>,
) -> (IngestResponse, HeaderMap) {
    let (head, mut body) = match reply {
        Ok(reply) => reply.into_parts(),
        Err(error) => {
            return (
                IngestResponse::Failed(format!("it cannot be reached: {error}. Check --server.")),
                HeaderMap::new(),
            );
        }
    };
    let body = body.with_config().limit(1 << 16).read_to_vec().unwrap_or_default();
    let outcome = match (head.status, serde_json::from_slice(&body), serde_json::from_slice(&body))
    {
        (StatusCode::OK, Ok(receipt), _) => IngestResponse::Accepted(receipt),
        (StatusCode::UNPROCESSABLE_ENTITY, _, Ok(ErrorBody { error })) => {
            IngestResponse::Refused(error)
        }
        (_, _, Ok(ErrorBody { error })) => IngestResponse::Failed(error),
        (status, ..) => {
            let cause = format!(
                "the reply ({status}) is not Slicebook's. Check --server, and that any proxy passes bodies of 32 MiB."
            );
            return (IngestResponse::Failed(cause), HeaderMap::new());
        }
    };
    (outcome, head.headers)
}

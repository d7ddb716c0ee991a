//! The HTTP client that posts deliveries to the Slicebook server.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::http::{HeaderMap, Response, StatusCode, header};
use clap::Args;
use serde::Deserialize;
use slicebook_model::time::Timestamp;
use ureq::Agent;

use crate::http;
use crate::wire::{CLOCK_HEADER, IngestReceipt, PATH};

const TOKEN_CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(120);
const REPLY_BYTES_MAX: u64 = 1 << 16;

/// The options that name the Slicebook server.
#[derive(Args)]
pub struct ServerOptions {
    /// The Slicebook server, such as https://slicebook.example.com
    #[arg(long, env = "SLICEBOOK_SERVER", value_name = "URL")]
    pub server: Option<String>,
    /// From `slicebook token create --cluster NAME`. Prefer the variable, which other users cannot
    /// see
    #[arg(long, env = "SLICEBOOK_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// PEM certificates to trust for the server, in place of the public ones
    #[arg(long, env = "SLICEBOOK_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

/// What became of a request to the ingest endpoint.
pub enum IngestResponse {
    Accepted(IngestReceipt),
    /// The batch itself is at fault, so trying again cannot help.
    Refused(String),
    /// It may succeed later.
    Failed(String),
}

/// A response with its headers, from which the collector sets its clock.
pub struct ServerReply {
    pub response: IngestResponse,
    /// Empty unless the reply is Slicebook's own.
    pub headers: HeaderMap,
}

impl From<IngestResponse> for ServerReply {
    fn from(response: IngestResponse) -> ServerReply {
        ServerReply { response, headers: HeaderMap::new() }
    }
}

/// The body of the server's error responses.
#[derive(Deserialize)]
struct ErrorReply {
    error: String,
}

/// Makes blocking requests to the server's ingest endpoint.
pub struct IngestClient {
    agent: Agent,
    url: String,
    authorization: String,
}

impl ServerOptions {
    pub fn client(&self) -> Result<IngestClient> {
        let server =
            self.server.as_deref().context("name the Slicebook server with --server URL")?;
        let url = http::base_url(server, "--server")? + PATH;
        let token = self.token.as_deref().unwrap_or_default().trim();
        ensure!(
            !token.is_empty(),
            "set SLICEBOOK_TOKEN to a token from `slicebook token create --cluster NAME`"
        );
        let agent = http::agent(self.ca_file.as_deref(), DELIVERY_TIMEOUT)?;
        Ok(IngestClient { agent, url, authorization: format!("Bearer {token}") })
    }
}

impl IngestClient {
    /// Asks only whether the server accepts the token.
    pub fn check_token(&self) -> ServerReply {
        let request = self
            .agent
            .get(&self.url)
            .header(header::AUTHORIZATION, &self.authorization)
            .config()
            .timeout_global(Some(TOKEN_CHECK_TIMEOUT))
            .build();
        interpret(request.call())
    }

    pub fn deliver(&self, packed: &[u8], now: Timestamp) -> ServerReply {
        let request = self
            .agent
            .post(&self.url)
            .header(header::AUTHORIZATION, &self.authorization)
            .header(CLOCK_HEADER, now)
            .content_type("application/zstd");
        interpret(request.send(packed))
    }
}

/// Only a body in Slicebook's format counts. A proxy's status, even 200, says nothing of a batch.
fn interpret(reply: Result<Response<ureq::Body>, ureq::Error>) -> ServerReply {
    let (head, mut body) = match reply {
        Ok(reply) => reply.into_parts(),
        Err(error) => {
            let cause = format!("it cannot be reached: {error}. Check --server.");
            return IngestResponse::Failed(cause).into();
        }
    };
    let status = head.status;
    let body = body.with_config().limit(REPLY_BYTES_MAX).read_to_vec().unwrap_or_default();
    if status == StatusCode::OK
        && let Ok(receipt) = serde_json::from_slice(&body)
    {
        return ServerReply { response: IngestResponse::Accepted(receipt), headers: head.headers };
    }
    let Ok(ErrorReply { error }) = serde_json::from_slice(&body) else {
        let cause = format!(
            "the reply ({status}) is not Slicebook's. \
             Check --server, and that any proxy passes bodies of 32 MiB."
        );
        return IngestResponse::Failed(cause).into();
    };
    let response = if status == StatusCode::UNPROCESSABLE_ENTITY {
        IngestResponse::Refused(error)
    } else {
        IngestResponse::Failed(error)
    };
    ServerReply { response, headers: head.headers }
}

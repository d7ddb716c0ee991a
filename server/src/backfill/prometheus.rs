//! Asks a store that has Prometheus's query API.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use serde::Deserialize;
use slicebook_collector::http;
use slicebook_model::cluster::Labels;
use slicebook_model::text::Text;
use slicebook_model::time::{Span, Timestamp};
use ureq::http::{HeaderName, HeaderValue, header};

use super::series::PrometheusSeries;

const TIMEOUT: Duration = Duration::from_secs(150);
const REPLY_BYTES_MAX: u64 = 128 << 20;
const RETRY_WAITS: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(4)];

#[derive(Args)]
pub struct PrometheusOptions {
    /// Rebuild history from this Prometheus, or any store with its query API. USER:PASSWORD@ may precede the host
    #[arg(long, env = "SLICEBOOK_PROMETHEUS", value_name = "URL", hide_env_values = true)]
    pub prometheus: Option<String>,
    /// Its bearer token
    #[arg(long, env = "SLICEBOOK_PROMETHEUS_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    prometheus_token: Option<String>,
    /// A further header, such as 'X-Scope-OrgID: tenant'
    #[arg(
        long,
        env = "SLICEBOOK_PROMETHEUS_HEADER",
        value_name = "HEADER",
        hide_env_values = true
    )]
    prometheus_header: Vec<String>,
    /// PEM certificates to trust for it, in place of the public ones
    #[arg(long, env = "SLICEBOOK_PROMETHEUS_CA_FILE", value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// Label matchers that pick one cluster's series, such as 'cluster="production"'
    #[arg(long, env = "SLICEBOOK_SELECTOR", value_name = "MATCHERS")]
    selector: Option<String>,
    /// A label key as Kubernetes spells it, such as example.com/team. Prometheus has only example_com_team
    #[arg(long, env = "SLICEBOOK_LABEL", value_name = "KEY", value_delimiter = ',')]
    pub label: Vec<String>,
}

/// A shorter period may succeed.
#[derive(Debug, thiserror::Error)]
#[error("Prometheus cannot answer even for a few minutes at a time: {0}")]
pub struct TooLarge(String);

pub struct PrometheusClient {
    agent: ureq::Agent,
    url: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    selector: String,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics' way of warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Text)>,
    value: Option<(f64, Text)>,
}

enum Attempt {
    Done(Vec<PrometheusSeries>),
    Passing(anyhow::Error),
}

impl PrometheusOptions {
    pub fn connect(&self, url: &str) -> Result<PrometheusClient> {
        let custom = self.prometheus_header.iter().map(|line| {
            let (name, value) = line.split_once(':')?;
            name.trim().parse().ok().zip(value.trim().parse().ok())
        });
        let token = self.prometheus_token.iter().map(|token| {
            Some((header::AUTHORIZATION, format!("Bearer {}", token.trim()).parse().ok()?))
        });
        Ok(PrometheusClient {
            agent: http::agent(self.prometheus_ca_file.as_deref(), TIMEOUT)?,
            url: http::base_url(url, "--prometheus")? + "/api/v1/query",
            headers: custom
                .chain(token)
                .collect::<Option<_>>()
                .context("a header is written 'Name: value', on one line")?,
            selector: self
                .selector
                .as_deref()
                .unwrap_or_default()
                .trim()
                .trim_matches(['{', '}', ','])
                .into(),
        })
    }
}

impl PrometheusClient {
    /// Every sample in `window`, at the time of its scrape.
    pub fn samples(
        &self,
        name: &str,
        matchers: &str,
        window: Span,
    ) -> Result<Vec<PrometheusSeries>> {
        self.query(&self.range(name, matchers, window), window.end)
    }

    /// One value a series, for those that do not change.
    pub fn peaks(&self, name: &str, matchers: &str, window: Span) -> Result<Vec<PrometheusSeries>> {
        self.query(
            &format!("max_over_time({}) > 0", self.range(name, matchers, window)),
            window.end,
        )
    }

    fn range(&self, name: &str, matchers: &str, window: Span) -> String {
        let matchers: Vec<&str> =
            [matchers, &self.selector].into_iter().filter(|part| !part.is_empty()).collect();
        // Prometheus 3 leaves out the start of a range.
        format!("{name}{{{}}}[{}s]", matchers.join(","), window.seconds() + 1)
    }

    fn query(&self, query: &str, time: Timestamp) -> Result<Vec<PrometheusSeries>> {
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            match self.attempt(query, time)? {
                Attempt::Done(series) => return Ok(series),
                Attempt::Passing(error) => std::thread::sleep(waits.next().ok_or(error)?),
            }
        }
    }

    fn attempt(&self, query: &str, time: Timestamp) -> Result<Attempt> {
        let request = self
            .headers
            .iter()
            .fold(self.agent.post(&self.url), |request, (name, value)| request.header(name, value));
        let read = request.send_form([("query", query), ("time", &time.to_string())]).and_then(
            |mut reply| {
                let mut body = Vec::new();
                reply.body_mut().as_reader().take(REPLY_BYTES_MAX + 1).read_to_end(&mut body)?;
                Ok((reply.status(), body))
            },
        );
        let (status, body) = match read {
            Ok((_, body)) if body.len() as u64 > REPLY_BYTES_MAX => {
                bail!(TooLarge("its reply is over 128 MiB".into()))
            }
            Ok(reply) => reply,
            Err(ureq::Error::Timeout(ureq::Timeout::Global)) => {
                bail!(TooLarge("it takes too long".into()))
            }
            Err(error) => {
                return Ok(Attempt::Passing(anyhow!(
                    "Prometheus cannot be reached: {error}. Check --prometheus"
                )));
            }
        };
        let is_about_size = |cause: &str| {
            ["too many", "exceed", "timed out"].iter().any(|words| cause.contains(words))
        };
        match (status.as_u16(), serde_json::from_slice(&body).ok()) {
            (401 | 403, _) => bail!(
                "Prometheus refuses access ({status}). Give USER:PASSWORD@ in its URL, or set SLICEBOOK_PROMETHEUS_TOKEN"
            ),
            (_, Some(Reply { error: Some(cause), .. }))
                if status != 429 && is_about_size(&cause) =>
            {
                bail!(TooLarge(cause))
            }
            (429 | 500.., _) => Ok(Attempt::Passing(anyhow!("Prometheus fails with {status}"))),
            (_, Some(Reply { error: Some(cause), .. })) => {
                bail!("Prometheus refuses the query {query}: {cause}")
            }
            // Pods that are missing from an answer would be taken for free GPUs.
            (_, Some(Reply { warnings, is_partial, .. })) if is_partial || !warnings.is_empty() => {
                Ok(Attempt::Passing(anyhow!(
                    "Prometheus gives only a part of its data. {}",
                    warnings.join(". ")
                )))
            }
            (200, Some(Reply { data: Some(data), .. })) => {
                Ok(Attempt::Done(data.result.into_iter().map(Found::series).collect()))
            }
            _ => {
                bail!(
                    "the reply ({status}) is not that of Prometheus's API. --prometheus takes the URL before /api/v1"
                )
            }
        }
    }
}

impl Found {
    fn series(self) -> PrometheusSeries {
        let samples = self
            .values
            .into_iter()
            .chain(self.value)
            .filter_map(|(time, value)| Some((time as Timestamp, value.parse().ok()?)));
        PrometheusSeries { labels: self.metric, samples: samples.collect() }
    }
}

//! A client for Prometheus's query API, which Thanos, Mimir and VictoriaMetrics also offer.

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
use ureq::http::{HeaderName, HeaderValue, StatusCode, header};

use super::series::PrometheusSeries;

const TIMEOUT: Duration = Duration::from_secs(150);
const REPLY_BYTES_MAX: u64 = 128 << 20;
const RETRY_WAITS: [Duration; 3] =
    [Duration::from_millis(200), Duration::from_secs(1), Duration::from_secs(4)];
/// The servers share no code for a query that is too large, so only their messages tell.
const TOO_LARGE_PHRASES: [&str; 3] = ["too many", "exceed", "timed out"];

/// The options of `import` that name a Prometheus.
#[derive(Args)]
pub struct PrometheusOptions {
    /// Rebuild history from this Prometheus, or any store with its query API. USER:PASSWORD@ may
    /// precede the host
    #[arg(long, env = "SLICEBOOK_PROMETHEUS", value_name = "URL", hide_env_values = true)]
    pub prometheus: Option<String>,
    /// Its bearer token
    #[arg(long, env = "SLICEBOOK_PROMETHEUS_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    prometheus_token: Option<String>,
    /// A further header, such as 'X-Scope-OrgID: tenant'
    #[arg(long, env = "SLICEBOOK_PROMETHEUS_HEADER", value_name = "HEADER")]
    #[arg(hide_env_values = true)]
    prometheus_header: Vec<String>,
    /// PEM certificates to trust for it, in place of the public ones
    #[arg(long, env = "SLICEBOOK_PROMETHEUS_CA_FILE", value_name = "FILE")]
    prometheus_ca_file: Option<PathBuf>,
    /// Label matchers that pick one cluster's series, such as 'cluster="production"'
    #[arg(long, env = "SLICEBOOK_SELECTOR", value_name = "MATCHERS")]
    selector: Option<String>,
    /// A label key as Kubernetes spells it, such as example.com/team. Prometheus has only
    /// example_com_team
    #[arg(long, env = "SLICEBOOK_LABEL", value_name = "KEY", value_delimiter = ',')]
    pub label: Vec<String>,
}

/// The error of a query that may succeed for a shorter period.
#[derive(Debug, thiserror::Error)]
#[error("Prometheus cannot answer even for a few minutes at a time: {0}")]
pub struct TooLarge(String);

/// Runs queries, and retries those that fail for a passing reason.
pub struct PrometheusClient {
    agent: ureq::Agent,
    query_url: String,
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The user's matchers, which are added to every query.
    selector: String,
}

#[derive(Deserialize)]
struct QueryReply {
    data: Option<QueryData>,
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    /// VictoriaMetrics sets this in place of a warning.
    #[serde(default, rename = "isPartial")]
    is_partial: bool,
}

#[derive(Deserialize)]
struct QueryData {
    result: Vec<RawSeries>,
}

/// A range vector has `values`, and an instant vector one `value`.
#[derive(Deserialize)]
struct RawSeries {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Text)>,
    value: Option<(f64, Text)>,
}

enum Attempt {
    Done(Vec<PrometheusSeries>),
    Retry(anyhow::Error),
}

impl PrometheusOptions {
    pub fn connect(&self, url: &str) -> Result<PrometheusClient> {
        Ok(PrometheusClient {
            agent: http::agent(self.prometheus_ca_file.as_deref(), TIMEOUT)?,
            query_url: http::base_url(url, "--prometheus")? + "/api/v1/query",
            headers: self.headers().context("a header is written 'Name: value', on one line")?,
            selector: self
                .selector
                .as_deref()
                .unwrap_or_default()
                .trim()
                .trim_matches(['{', '}', ','])
                .into(),
        })
    }

    /// `None` if one is malformed.
    fn headers(&self) -> Option<Vec<(HeaderName, HeaderValue)>> {
        let mut headers = Vec::new();
        for line in &self.prometheus_header {
            let (name, value) = line.split_once(':')?;
            headers.push((name.trim().parse().ok()?, value.trim().parse().ok()?));
        }
        if let Some(token) = &self.prometheus_token {
            headers.push((header::AUTHORIZATION, format!("Bearer {}", token.trim()).parse().ok()?));
        }
        Some(headers)
    }
}

impl PrometheusClient {
    /// Every sample in `window`, at the time of its scrape.
    pub fn samples(
        &self,
        metric: &str,
        matchers: &str,
        window: Span,
    ) -> Result<Vec<PrometheusSeries>> {
        self.query(&self.range_selector(metric, matchers, window), window.end)
    }

    /// The highest value of each series, where that is above zero. For series that do not change.
    pub fn peaks(
        &self,
        metric: &str,
        matchers: &str,
        window: Span,
    ) -> Result<Vec<PrometheusSeries>> {
        let range = self.range_selector(metric, matchers, window);
        self.query(&format!("max_over_time({range}) > 0"), window.end)
    }

    fn range_selector(&self, metric: &str, matchers: &str, window: Span) -> String {
        let matchers: Vec<&str> =
            [matchers, &self.selector].into_iter().filter(|part| !part.is_empty()).collect();
        // One second more, since Prometheus 3 leaves out the start of a range.
        format!("{metric}{{{}}}[{}s]", matchers.join(","), window.seconds() + 1)
    }

    fn query(&self, query: &str, time: Timestamp) -> Result<Vec<PrometheusSeries>> {
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            match self.attempt(query, time)? {
                Attempt::Done(series) => return Ok(series),
                Attempt::Retry(error) => {
                    let Some(wait) = waits.next() else { return Err(error) };
                    std::thread::sleep(wait);
                }
            }
        }
    }

    fn attempt(&self, query: &str, time: Timestamp) -> Result<Attempt> {
        match self.post(query, time) {
            Ok((_, body)) if body.len() as u64 > REPLY_BYTES_MAX => {
                bail!(TooLarge("its reply is over 128 MiB".into()))
            }
            Ok((status, body)) => {
                interpret_reply(query, status, serde_json::from_slice(&body).ok())
            }
            Err(ureq::Error::Timeout(ureq::Timeout::Global)) => {
                bail!(TooLarge("it takes too long".into()))
            }
            Err(error) => Ok(Attempt::Retry(anyhow!(
                "Prometheus cannot be reached: {error}. Check --prometheus"
            ))),
        }
    }

    /// Reads at most one byte more than `REPLY_BYTES_MAX`.
    fn post(&self, query: &str, time: Timestamp) -> Result<(StatusCode, Vec<u8>), ureq::Error> {
        let mut request = self.agent.post(&self.query_url);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let mut reply = request.send_form([("query", query), ("time", &time.to_string())])?;
        let mut body = Vec::new();
        reply.body_mut().as_reader().take(REPLY_BYTES_MAX + 1).read_to_end(&mut body)?;
        Ok((reply.status(), body))
    }
}

/// `reply` is `None` if the body is not the API's JSON.
fn interpret_reply(query: &str, status: StatusCode, reply: Option<QueryReply>) -> Result<Attempt> {
    if matches!(status.as_u16(), 401 | 403) {
        bail!(
            "Prometheus refuses access ({status}). \
             Give USER:PASSWORD@ in its URL, or set SLICEBOOK_PROMETHEUS_TOKEN"
        );
    }
    let error = reply.as_ref().and_then(|reply| reply.error.as_deref());
    if let Some(error) = error
        && status != StatusCode::TOO_MANY_REQUESTS
        && TOO_LARGE_PHRASES.iter().any(|phrase| error.contains(phrase))
    {
        bail!(TooLarge(error.into()));
    }
    if matches!(status.as_u16(), 429 | 500..) {
        return Ok(Attempt::Retry(anyhow!("Prometheus fails with {status}")));
    }
    if let Some(error) = error {
        bail!("Prometheus refuses the query {query}: {error}");
    }
    match reply {
        // The GPUs of pods that are missing from an answer would be taken to be unallocated.
        Some(reply) if reply.is_partial || !reply.warnings.is_empty() => {
            let warnings = reply.warnings.join(". ");
            Ok(Attempt::Retry(anyhow!("Prometheus gives only a part of its data. {warnings}")))
        }
        Some(QueryReply { data: Some(data), .. }) if status == StatusCode::OK => {
            Ok(Attempt::Done(data.result.into_iter().map(RawSeries::parse).collect()))
        }
        _ => bail!(
            "the reply ({status}) is not that of Prometheus's API. \
             --prometheus takes the URL before /api/v1"
        ),
    }
}

impl RawSeries {
    fn parse(self) -> PrometheusSeries {
        let samples = self
            .values
            .into_iter()
            .chain(self.value)
            .filter_map(|(time, value)| Some((time as Timestamp, value.parse().ok()?)));
        PrometheusSeries { labels: self.metric, samples: samples.collect() }
    }
}

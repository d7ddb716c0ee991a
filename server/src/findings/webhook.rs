//! Delivers messages in order, signed as Standard Webhooks, until each has been taken.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::listing::FindingState;
use slicebook_analysis::findings::{Finding, FindingNotification, FindingTracker, Severity};
use slicebook_collector::http;
use slicebook_model::time::{DAY, MINUTE, Timestamp};
use url::Url;

use super::payload::{LINES_MAX, PayloadFormat, PayloadWriter};
use crate::metrics::ServerMetrics;
use crate::store::{ClaimedMessage, Store, WebhookMessage, with_database_timeout};

const TIMEOUT: Timestamp = 15;
const FINDINGS_PER_MESSAGE: usize = 100;
const RETRY_AFTER_MAX: Timestamp = 10 * MINUTE;
const GIVE_UP_AFTER: Timestamp = 3 * DAY;
/// Also the most that Slack takes.
const PACE: Duration = Duration::from_secs(1);
const KEY_BYTES_MIN: usize = 24;

#[derive(Args)]
#[group(id = "webhooks")]
pub struct WebhookOptions {
    /// Where news of findings is posted: Slack's webhook, Alertmanager's /api/v2/alerts, or your own. Repeat it for more
    #[arg(
        long,
        env = "SLICEBOOK_WEBHOOK",
        value_name = "URL",
        value_delimiter = ' ',
        hide_env_values = true
    )]
    webhook: Vec<String>,
    /// The key that signs it. Make one with `echo whsec_$(openssl rand -base64 32)`
    #[arg(long, env = "SLICEBOOK_WEBHOOK_SECRET", value_name = "KEY", hide_env_values = true)]
    webhook_secret: Option<String>,
    /// The least severity that is posted: low, medium or high
    #[arg(
        long,
        env = "SLICEBOOK_WEBHOOK_SEVERITY",
        value_name = "LEVEL",
        default_value = "medium"
    )]
    webhook_severity: Severity,
    /// PEM certificates to trust for webhooks, in place of the public ones
    #[arg(long, env = "SLICEBOOK_WEBHOOK_CA_FILE", value_name = "FILE")]
    webhook_ca_file: Option<PathBuf>,
}

pub struct Webhooks {
    targets: Vec<Arc<WebhookTarget>>,
    least: Severity,
    dashboard: Option<Url>,
    metrics: Arc<ServerMetrics>,
}

struct WebhookTarget {
    /// Of its queue. It is not of the whole URL, so that what waits is delivered once a revoked one is replaced.
    name: String,
    url: Url,
    form: PayloadFormat,
    key: Option<Vec<u8>>,
    agent: ureq::Agent,
}

impl WebhookOptions {
    pub fn is_given(&self) -> bool {
        self.webhook.iter().any(|url| !url.trim().is_empty())
    }

    /// A URL can be a secret, so none is quoted.
    pub fn webhooks(
        &self,
        dashboard: Option<Url>,
        metrics: Arc<ServerMetrics>,
    ) -> Result<Webhooks> {
        let key = |secret: &String| {
            let key = STANDARD
                .decode(secret.trim().trim_start_matches("whsec_"))
                .ok()
                .filter(|key| key.len() >= KEY_BYTES_MIN);
            key.context("--webhook-secret takes at least 24 bytes in base64. Make one with `echo whsec_$(openssl rand -base64 32)`")
        };
        let key = self.webhook_secret.as_ref().map(key).transpose()?;
        let mut targets = Vec::<Arc<WebhookTarget>>::new();
        for url in self.webhook.iter().flat_map(|urls| urls.split_whitespace()) {
            let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let url = url.context("--webhook takes a URL that begins with http:// or https://")?;
            let form = PayloadFormat::of(&url);
            let agent =
                http::agent(self.webhook_ca_file.as_deref(), Duration::from_secs(TIMEOUT as u64))?;
            ensure!(
                form != PayloadFormat::Plain || key.is_some(),
                "a webhook of your own needs --webhook-secret, so that it can tell who posts"
            );
            if targets.iter().all(|target| target.url != url) {
                let place = targets
                    .iter()
                    .filter(|other| (other.url.origin(), other.form) == (url.origin(), form))
                    .count();
                let name = format!("{} {form:?} {place}", url.origin().ascii_serialization());
                targets.push(WebhookTarget { name, url, form, key: key.clone(), agent }.into());
            }
        }
        Ok(Webhooks { targets, least: self.webhook_severity, dashboard, metrics })
    }
}

impl Webhooks {
    pub(super) fn start(&self, store: &Store) {
        for target in &self.targets {
            let target = target.clone();
            let store = store.clone();
            let metrics = self.metrics.clone();
            tokio::spawn(async move {
                loop {
                    _ = with_database_timeout(target.deliver(&store, &metrics)).await.inspect_err(
                        |error| tracing::error!("the webhook's queue failed: {error:#}"),
                    );
                    tokio::time::sleep(PACE).await;
                }
            });
        }
    }

    /// Takes the register's news. Alertmanager forgets when it restarts, so it can be reminded of all that is open.
    pub(super) fn messages(
        &self,
        register: &mut FindingTracker,
        cost_model: &CostModel,
        reminds: bool,
    ) -> Vec<WebhookMessage> {
        let marks = &cost_model.settings().finding_overrides;
        let now = register.inspected_at;
        let grave = |finding: &&mut Finding| {
            !self.targets.is_empty() && finding.detection.rule.spec().severity >= self.least
        };
        let mut news = Vec::new();
        let mut standing = Vec::new();
        let reminds =
            reminds && self.targets.iter().any(|target| target.form == PayloadFormat::Alertmanager);
        let listed = |finding: &Finding| {
            finding.listed(finding.at_stake(cost_model, &register.budgets), marks, now)
        };
        for finding in register.findings.iter_mut().filter(grave) {
            news.extend(finding.take_notification(marks, now).map(|own| (own, listed(finding))));
            standing.extend(
                (reminds && finding.state(marks, now) <= FindingState::Acknowledged)
                    .then(|| (FindingNotification::Opened, listed(finding))),
            );
        }
        news.sort_by_key(|(news, finding)| (*news, std::cmp::Reverse(finding.severity)));
        let writer = PayloadWriter {
            currency: cost_model.prices().currency(),
            dashboard: self.dashboard.as_ref(),
            now,
        };
        let mut messages = Vec::new();
        for target in &self.targets {
            let message = |part, is_reminder| WebhookMessage {
                target: target.name.clone(),
                body: writer.body(target.form, part),
                is_reminder,
            };
            messages.extend(
                news.chunks(if target.form == PayloadFormat::Slack {
                    LINES_MAX
                } else {
                    FINDINGS_PER_MESSAGE
                })
                .map(|part| message(part, false)),
            );
            messages.extend(
                (target.form == PayloadFormat::Alertmanager && !standing.is_empty())
                    .then(|| message(&standing, true)),
            );
        }
        messages
    }
}

fn signature(key: &[u8], id: &str, time: Timestamp, body: &str) -> String {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    format!(
        "v1,{}",
        STANDARD.encode(mac.chain_update(format!("{id}.{time}.{body}")).finalize().into_bytes())
    )
}

impl WebhookTarget {
    async fn deliver(self: &Arc<Self>, store: &Store, metrics: &ServerMetrics) -> Result<()> {
        let now = crate::now();
        let host = self.url.host_str().unwrap_or_default();
        for _ in 0..store.drop_messages_before(now - GIVE_UP_AFTER).await? {
            tracing::error!("a webhook message was given up after three days");
            metrics.count_webhook("dropped");
        }
        let Some(due) = store.claim_message(&self.name, now, now + 2 * TIMEOUT).await? else {
            return Ok(());
        };
        let own = self.clone();
        let (reply, due) = tokio::task::spawn_blocking(move || (own.post(&due), due)).await?;
        let backoff = (2 << due.attempts.min(16)).min(RETRY_AFTER_MAX);
        let (outcome, wait) = match &reply {
            Ok((200..300, _)) => ("delivered", None),
            // The message itself is at fault, and must not hold up the rest.
            Ok((400 | 413 | 422, _)) => ("dropped", None),
            Ok((_, asked)) => ("failed", Some(asked.unwrap_or(0).clamp(backoff, RETRY_AFTER_MAX))),
            Err(_) => ("failed", Some(backoff)),
        };
        if outcome != "delivered" {
            let cause = reply.map_or_else(|cause| cause, |(status, _)| format!("status {status}"));
            tracing::warn!(host, outcome, "a webhook message was not taken: {cause}");
        }
        metrics.count_webhook(outcome);
        store.settle_message(&due, wait.map(|wait| crate::now() + wait)).await
    }

    /// The status, and the seconds that the receiver asks to wait.
    fn post(
        &self,
        ClaimedMessage { id, body, .. }: &ClaimedMessage,
    ) -> Result<(u16, Option<Timestamp>), String> {
        let time = crate::now();
        let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
        request = request.header("webhook-id", id).header("webhook-timestamp", time.to_string());
        if let Some(key) = &self.key {
            request = request.header("webhook-signature", signature(key, id, time, body));
        }
        let reply = request
            .send(body)
            .map_err(|error| error.to_string().replace(self.url.as_str(), "its URL"))?;
        let asked = reply
            .headers()
            .get("retry-after")
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Ok((reply.status().as_u16(), asked))
    }
}

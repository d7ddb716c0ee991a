//! Posts one webhook's queued messages in order, signed as Standard Webhooks, with retries.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use slicebook_model::time::{DAY, MINUTE, Seconds, Timestamp};
use url::Url;

use super::payload::PayloadFormat;
use crate::metrics::ServerMetrics;
use crate::store::{ClaimedMessage, Store, with_database_timeout};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// How long other servers leave a claimed message alone.
const CLAIM_SECONDS: Seconds = 2 * REQUEST_TIMEOUT.as_secs() as Seconds;
const RETRY_AFTER_MAX: Seconds = 10 * MINUTE;
const GIVE_UP_AFTER: Seconds = 3 * DAY;
/// One message a second is the most that Slack takes.
const SEND_INTERVAL: Duration = Duration::from_secs(1);

/// One receiver of webhook messages.
pub struct WebhookTarget {
    pub queue_name: String,
    pub url: Url,
    pub format: PayloadFormat,
    pub signing_key: Option<Vec<u8>>,
    pub agent: ureq::Agent,
}

struct WebhookReply {
    status: u16,
    retry_after: Option<Seconds>,
}

#[derive(Clone, Copy, PartialEq)]
enum AttemptOutcome {
    Delivered,
    /// The message is given up, so that it does not hold up the rest.
    Dropped,
    Failed {
        retry_after: Seconds,
    },
}

impl AttemptOutcome {
    fn of(reply: &Result<WebhookReply, String>, earlier_attempts: i64) -> AttemptOutcome {
        let backoff = (2 << earlier_attempts.min(16)).min(RETRY_AFTER_MAX);
        let Ok(reply) = reply else { return AttemptOutcome::Failed { retry_after: backoff } };
        match reply.status {
            200..300 => AttemptOutcome::Delivered,
            // The message itself is at fault.
            400 | 413 | 422 => AttemptOutcome::Dropped,
            _ => AttemptOutcome::Failed {
                retry_after: reply.retry_after.unwrap_or(0).clamp(backoff, RETRY_AFTER_MAX),
            },
        }
    }

    /// Its label in metrics and logs.
    fn label(self) -> &'static str {
        match self {
            AttemptOutcome::Delivered => "delivered",
            AttemptOutcome::Dropped => "dropped",
            AttemptOutcome::Failed { .. } => "failed",
        }
    }
}

impl WebhookTarget {
    /// Never returns.
    pub async fn run(self: Arc<Self>, store: Store, metrics: Arc<ServerMetrics>) {
        loop {
            if let Err(error) = with_database_timeout(self.send_next(&store, &metrics)).await {
                tracing::error!("the webhook's queue failed: {error:#}");
            }
            tokio::time::sleep(SEND_INTERVAL).await;
        }
    }

    async fn send_next(self: &Arc<Self>, store: &Store, metrics: &ServerMetrics) -> Result<()> {
        let now = crate::now();
        let expired = store.drop_messages_before(now - GIVE_UP_AFTER).await?;
        for _ in 0..expired {
            tracing::error!("a webhook message was given up after three days");
            metrics.count_webhook(AttemptOutcome::Dropped.label());
        }
        let Some(message) = store.claim_message(&self.queue_name, now, now + CLAIM_SECONDS).await?
        else {
            return Ok(());
        };
        let target = self.clone();
        let (reply, message) =
            tokio::task::spawn_blocking(move || (target.post(&message), message)).await?;

        let outcome = AttemptOutcome::of(&reply, message.attempts);
        if outcome != AttemptOutcome::Delivered {
            let cause = match reply {
                Ok(reply) => format!("status {}", reply.status),
                Err(cause) => cause,
            };
            let host = self.url.host_str().unwrap_or_default();
            let outcome = outcome.label();
            tracing::warn!(host, outcome, "a webhook message was not taken: {cause}");
        }
        metrics.count_webhook(outcome.label());
        let retry_at = match outcome {
            AttemptOutcome::Failed { retry_after } => Some(crate::now() + retry_after),
            AttemptOutcome::Delivered | AttemptOutcome::Dropped => None,
        };
        store.settle_message(&message, retry_at).await
    }

    fn post(&self, message: &ClaimedMessage) -> Result<WebhookReply, String> {
        let time = crate::now();
        let mut request = self
            .agent
            .post(self.url.as_str())
            .content_type("application/json")
            .header("webhook-id", &message.id)
            .header("webhook-timestamp", time.to_string());
        if let Some(key) = &self.signing_key {
            request = request.header("webhook-signature", signature(key, message, time));
        }
        // The URL can be a secret, and must not reach the log through an error.
        let reply = request
            .send(&message.body)
            .map_err(|error| error.to_string().replace(self.url.as_str(), "its URL"))?;
        let retry_after = reply
            .headers()
            .get("retry-after")
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        Ok(WebhookReply { status: reply.status().as_u16(), retry_after })
    }
}

fn signature(key: &[u8], message: &ClaimedMessage, time: Timestamp) -> String {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(format!("{}.{time}.{}", message.id, message.body).as_bytes());
    format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
}

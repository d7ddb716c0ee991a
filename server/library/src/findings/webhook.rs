//! The webhook options, and the choice of which findings each webhook is told about.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings::listing::FindingState;
use slicebook_analysis::findings::{Finding, FindingNotification, FindingTracker, Severity};
use slicebook_collector::http;
use url::Url;

use super::payload::{FindingEvent, PayloadFormat, PayloadWriter};
use super::webhook_target::{REQUEST_TIMEOUT, WebhookTarget};
use crate::metrics::ServerMetrics;
use crate::store::{Store, WebhookMessage};

const KEY_BYTES_MIN: usize = 24;

/// The options of `serve` that set up webhooks.
#[derive(Args)]
#[group(id = "webhooks")]
pub struct WebhookOptions {
    /// Where news of findings is posted: Slack's webhook, Alertmanager's /api/v2/alerts, or your
    /// own. Repeat it for more
    #[arg(long, env = "SLICEBOOK_WEBHOOK", value_name = "URL")]
    #[arg(value_delimiter = ' ', hide_env_values = true)]
    webhook: Vec<String>,
    /// The key that signs it. Make one with `echo whsec_$(openssl rand -base64 32)`
    #[arg(long, env = "SLICEBOOK_WEBHOOK_SECRET", value_name = "KEY", hide_env_values = true)]
    webhook_secret: Option<String>,
    /// The least severity that is posted: low, medium or high
    #[arg(long, env = "SLICEBOOK_WEBHOOK_SEVERITY", value_name = "LEVEL")]
    #[arg(default_value = "medium")]
    webhook_severity: Severity,
    /// PEM certificates to trust for webhooks, in place of the public ones
    #[arg(long, env = "SLICEBOOK_WEBHOOK_CA_FILE", value_name = "FILE")]
    webhook_ca_file: Option<PathBuf>,
}

/// All of a server's webhooks.
pub struct Webhooks {
    targets: Vec<Arc<WebhookTarget>>,
    min_severity: Severity,
    dashboard: Option<Url>,
    metrics: Arc<ServerMetrics>,
}

impl WebhookOptions {
    pub fn is_given(&self) -> bool {
        self.webhook.iter().any(|url| !url.trim().is_empty())
    }

    /// Checks the options. A webhook's URL can be a secret, so no error quotes it.
    pub fn webhooks(
        &self,
        dashboard: Option<Url>,
        metrics: Arc<ServerMetrics>,
    ) -> Result<Webhooks> {
        let signing_key = self.webhook_secret.as_deref().map(parse_signing_key).transpose()?;
        let mut targets: Vec<Arc<WebhookTarget>> = Vec::new();
        for url in self.webhook.iter().flat_map(|urls| urls.split_whitespace()) {
            let url = parse_url(url)?;
            let format = PayloadFormat::for_url(&url);
            let agent = http::agent(self.webhook_ca_file.as_deref(), REQUEST_TIMEOUT)?;
            ensure!(
                format != PayloadFormat::Plain || signing_key.is_some(),
                "a webhook of your own needs --webhook-secret, so that it can tell who posts"
            );
            if targets.iter().any(|target| target.url == url) {
                continue;
            }
            targets.push(Arc::new(WebhookTarget {
                queue_name: queue_name(&url, format, &targets),
                url,
                format,
                signing_key: signing_key.clone(),
                agent,
            }));
        }
        Ok(Webhooks { targets, min_severity: self.webhook_severity, dashboard, metrics })
    }
}

fn parse_signing_key(secret: &str) -> Result<Vec<u8>> {
    match STANDARD.decode(secret.trim().trim_start_matches("whsec_")) {
        Ok(key) if key.len() >= KEY_BYTES_MIN => Ok(key),
        _ => bail!(
            "--webhook-secret takes at least 24 bytes in base64. \
             Make one with `echo whsec_$(openssl rand -base64 32)`"
        ),
    }
}

fn parse_url(text: &str) -> Result<Url> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => bail!("--webhook takes a URL that begins with http:// or https://"),
    }
}

/// It leaves out the URL's path. That can be a secret, and when a revoked one is replaced, the
/// messages that wait should go to the new one.
fn queue_name(url: &Url, format: PayloadFormat, earlier: &[Arc<WebhookTarget>]) -> String {
    let origin = url.origin();
    let index = earlier
        .iter()
        .filter(|other| other.url.origin() == origin && other.format == format)
        .count();
    format!("{} {} {index}", origin.ascii_serialization(), format.stored_name())
}

impl Webhooks {
    /// Spawns a task for each webhook, which sends what is in its queue.
    pub(super) fn start(&self, store: &Store) {
        for target in &self.targets {
            tokio::spawn(target.clone().run(store.clone(), self.metrics.clone()));
        }
    }

    /// The messages about everything that has not been notified yet, which is marked as notified.
    /// With `remind`, Alertmanager is also sent all that is open, since it forgets on a restart.
    pub(super) fn take_messages(
        &self,
        tracker: &mut FindingTracker,
        cost_model: &CostModel,
        remind: bool,
    ) -> Vec<WebhookMessage> {
        if self.targets.is_empty() {
            return Vec::new();
        }
        let overrides = &cost_model.settings().finding_overrides;
        let now = tracker.inspected_at;
        let remind = remind
            && self.targets.iter().any(|target| target.format == PayloadFormat::Alertmanager);
        let event = |notification, finding: &Finding| FindingEvent {
            notification,
            finding: finding.listed(finding.at_stake(cost_model, &tracker.budgets), overrides, now),
        };
        let mut events = Vec::new();
        let mut reminders = Vec::new();
        for finding in &mut tracker.findings {
            if finding.detection.rule.spec().severity < self.min_severity {
                continue;
            }
            if let Some(notification) = finding.take_notification(overrides, now) {
                events.push(event(notification, finding));
            }
            if remind && finding.state(overrides, now) <= FindingState::Acknowledged {
                reminders.push(event(FindingNotification::Opened, finding));
            }
        }
        events.sort_by_key(|event| (event.notification, Reverse(event.finding.severity)));

        let writer = PayloadWriter {
            currency: cost_model.prices().currency(),
            dashboard: self.dashboard.as_ref(),
            now,
        };
        let mut messages = Vec::new();
        for target in &self.targets {
            for chunk in events.chunks(target.format.findings_per_message()) {
                messages.push(WebhookMessage {
                    target: target.queue_name.clone(),
                    body: writer.body(target.format, chunk),
                    is_reminder: false,
                });
            }
            if target.format == PayloadFormat::Alertmanager && !reminders.is_empty() {
                messages.push(WebhookMessage {
                    target: target.queue_name.clone(),
                    body: writer.body(target.format, &reminders),
                    is_reminder: true,
                });
            }
        }
        messages
    }
}

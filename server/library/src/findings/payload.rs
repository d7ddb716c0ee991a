//! The JSON bodies of webhook messages, for Slack, for Alertmanager and for other receivers.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slicebook_accounting::display::MoneyFormat;
use slicebook_analysis::findings::listing::ListedFinding;
use slicebook_analysis::findings::{FindingNotification, Severity};
use slicebook_model::time::{DAY, Seconds, Timestamp, rfc3339};
use url::Url;

/// A message's text lists at most this many findings.
const TEXT_FINDINGS_MAX: usize = 10;
const FINDINGS_PER_MESSAGE: usize = 100;
/// Alertmanager ends an alert by itself unless it is given an end. That end is far off, so that a
/// server that is down does not seem to have resolved everything.
const ALERT_LIFETIME: Seconds = 7 * DAY;

/// The kind of body that a receiver expects.
#[derive(Clone, Copy, PartialEq)]
pub enum PayloadFormat {
    Plain,
    Slack,
    Alertmanager,
}

impl PayloadFormat {
    pub fn for_url(url: &Url) -> PayloadFormat {
        if url.path().ends_with("/api/v2/alerts") {
            PayloadFormat::Alertmanager
        } else if matches!(url.host_str(), Some("hooks.slack.com" | "hooks.slack-gov.com")) {
            PayloadFormat::Slack
        } else {
            PayloadFormat::Plain
        }
    }

    /// Part of the name of a webhook's queue, and so a stored format.
    pub fn stored_name(self) -> &'static str {
        match self {
            PayloadFormat::Plain => "Plain",
            PayloadFormat::Slack => "Slack",
            PayloadFormat::Alertmanager => "Alertmanager",
        }
    }

    pub fn findings_per_message(self) -> usize {
        match self {
            // Slack gets only the text.
            PayloadFormat::Slack => TEXT_FINDINGS_MAX,
            PayloadFormat::Plain | PayloadFormat::Alertmanager => FINDINGS_PER_MESSAGE,
        }
    }
}

/// A finding, and what has happened to it.
pub struct FindingEvent {
    pub notification: FindingNotification,
    pub finding: ListedFinding,
}

impl FindingEvent {
    fn is_opening(&self) -> bool {
        self.notification == FindingNotification::Opened
    }
}

/// Writes the bodies of the messages of one evaluation.
pub struct PayloadWriter<'a> {
    pub currency: &'a str,
    /// Without it, messages have no links.
    pub dashboard: Option<&'a Url>,
    pub now: Timestamp,
}

impl PayloadWriter<'_> {
    pub fn body(&self, format: PayloadFormat, events: &[FindingEvent]) -> String {
        let body = match format {
            PayloadFormat::Slack => json!({"text": self.text(events)}),
            PayloadFormat::Alertmanager => events.iter().map(|event| self.alert(event)).collect(),
            PayloadFormat::Plain => json!({
                "type": "findings",
                "timestamp": rfc3339(self.now),
                "text": self.text(events),
                "currency": self.currency,
                "events": events.iter().map(|event| self.plain_event(event)).collect::<Value>(),
            }),
        };
        body.to_string()
    }

    fn plain_event(&self, FindingEvent { notification, finding }: &FindingEvent) -> Value {
        json!({"event": notification, "url": self.link(finding), "finding": finding})
    }

    fn link(&self, finding: &ListedFinding) -> Option<String> {
        self.dashboard.map(|url| format!("{url}?page=findings&finding={}", finding.id))
    }

    /// A sentence, if the finding has a cost.
    fn cost_at_stake(&self, finding: &ListedFinding) -> Option<String> {
        let money = MoneyFormat::of(self.currency);
        let amount = match finding.cost_per_hour {
            Some(hourly) => format!("{} an hour", money.estimate(hourly)),
            None => money.estimate(finding.cost?),
        };
        Some(format!("At stake: {amount}."))
    }

    /// In Slack's markup.
    fn text(&self, events: &[FindingEvent]) -> String {
        let mut paragraphs: Vec<String> =
            events.iter().take(TEXT_FINDINGS_MAX).map(|event| self.paragraph(event)).collect();
        if events.len() > TEXT_FINDINGS_MAX {
            paragraphs.push(format!("And {} more.", events.len() - TEXT_FINDINGS_MAX));
        }
        paragraphs.join("\n")
    }

    fn paragraph(&self, event: &FindingEvent) -> String {
        let finding = &event.finding;
        let state =
            if event.is_opening() { finding.severity.name() } else { event.notification.name() };
        let title = match self.link(finding) {
            Some(link) => format!("<{}|{}>", escape_for_slack(&link), finding.title),
            None => finding.title.clone(),
        };
        let mut paragraph = format!("*[{state}] {title}*");
        for name in [&finding.node, &finding.cluster].into_iter().flatten() {
            paragraph += &format!(" · {}", escape_for_slack(name));
        }
        paragraph += &format!("\n{}", escape_for_slack(&finding.summary));
        if event.is_opening()
            && let Some(at_stake) = self.cost_at_stake(finding)
        {
            paragraph += &format!(" {at_stake}");
        }
        paragraph
    }

    fn alert(&self, event: &FindingEvent) -> Value {
        let finding = &event.finding;
        let mut sentences = vec![finding.summary.clone()];
        sentences.extend(self.cost_at_stake(finding));
        sentences.push(finding.next.clone());
        let ends_at = if event.is_opening() { self.now + ALERT_LIFETIME } else { self.now };
        let mut alert = json!({
            "labels": alert_labels(finding),
            "annotations": {"summary": finding.title, "description": sentences.join(" ")},
            "startsAt": finding.first_seen.clone().min(rfc3339(self.now)),
            "endsAt": rfc3339(ends_at),
        });
        if let Some(link) = self.link(finding) {
            alert["generatorURL"] = link.into();
        }
        alert
    }
}

/// Alertmanager identifies an alert by its labels, so none may change while the finding is open.
fn alert_labels(finding: &ListedFinding) -> BTreeMap<&'static str, String> {
    let severity = match finding.severity {
        Severity::High => "critical",
        Severity::Medium => "warning",
        Severity::Low => "info",
    };
    let mut labels = BTreeMap::from([
        ("alertname", format!("slicebook_{}", finding.rule.name())),
        ("finding", finding.id.to_string()),
        ("severity", severity.to_owned()),
    ]);
    if let Some(control) = &finding.control {
        labels.insert("control", control.to_string());
    }
    if let Some(cluster) = &finding.cluster {
        labels.insert("cluster", cluster.to_string());
    }
    if finding.rule.spec().spans_nodes {
        return labels;
    }
    if let Some(node) = &finding.node {
        labels.insert("node", node.to_string());
    }
    if let Some(pod) = &finding.pod {
        labels.insert("namespace", pod.namespace.to_string());
        labels.insert("pod", pod.name.to_string());
    }
    labels
}

/// In Slack, `<`, `>` and `&` make links and mentions.
fn escape_for_slack(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ")
}

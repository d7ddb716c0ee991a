//! News of findings, in the form that each kind of receiver reads.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use slicebook_accounting::display::MoneyFormat;
use slicebook_analysis::findings::listing::ListedFinding;
use slicebook_analysis::findings::{FindingNotification, Severity};
use slicebook_model::time::{DAY, Timestamp, rfc3339};
use url::Url;

pub const LINES_MAX: usize = 10;
/// Alertmanager ends an alert by itself unless it is told otherwise, and a server that is down must not look like relief.
const ALERT_LASTS: Timestamp = 7 * DAY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PayloadFormat {
    Plain,
    Slack,
    Alertmanager,
}

pub struct PayloadWriter<'a> {
    pub currency: &'a str,
    pub dashboard: Option<&'a Url>,
    pub now: Timestamp,
}

impl PayloadFormat {
    pub fn of(url: &Url) -> PayloadFormat {
        match url.host_str() {
            _ if url.path().ends_with("/api/v2/alerts") => PayloadFormat::Alertmanager,
            Some("hooks.slack.com" | "hooks.slack-gov.com") => PayloadFormat::Slack,
            _ => PayloadFormat::Plain,
        }
    }
}

/// In Slack these three begin links and mentions.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace(char::is_control, " ")
}

impl PayloadWriter<'_> {
    pub fn body(
        &self,
        form: PayloadFormat,
        news: &[(FindingNotification, ListedFinding)],
    ) -> String {
        let event = |(news, finding): &(FindingNotification, ListedFinding)| json!({"event": news, "url": self.link(finding), "finding": finding});
        match form {
            PayloadFormat::Slack => json!({"text": self.text(news)}),
            PayloadFormat::Alertmanager => {
                news.iter().map(|(news, finding)| self.alert(*news, finding)).collect()
            }
            PayloadFormat::Plain => json!({
                "type": "findings",
                "timestamp": rfc3339(self.now),
                "text": self.text(news),
                "currency": self.currency,
                "events": news.iter().map(event).collect::<Value>(),
            }),
        }
        .to_string()
    }

    fn link(&self, finding: &ListedFinding) -> Option<String> {
        self.dashboard.map(|url| format!("{url}?page=findings&finding={}", finding.id))
    }

    fn stake(&self, finding: &ListedFinding) -> Option<String> {
        let money = MoneyFormat::of(self.currency);
        finding
            .cost_per_hour
            .map(|hourly| format!("{} an hour", money.estimate(hourly)))
            .or(finding.cost.map(|cost| money.estimate(cost)))
    }

    fn text(&self, news: &[(FindingNotification, ListedFinding)]) -> String {
        let line = |(news, finding): &(FindingNotification, ListedFinding)| {
            let title = self.link(finding).map_or(finding.title.clone(), |link| {
                format!("<{}|{}>", escaped(&link), finding.title)
            });
            let place = [&finding.node, &finding.cluster]
                .into_iter()
                .flatten()
                .map(|name| format!(" · {}", escaped(name)))
                .collect::<String>();
            let stake = self
                .stake(finding)
                .filter(|_| *news == FindingNotification::Opened)
                .map(|stake| format!(" At stake: {stake}."));
            let state = if *news == FindingNotification::Opened {
                finding.severity.name()
            } else {
                news.name()
            };
            format!(
                "*[{state}] {title}*{place}\n{}{}",
                escaped(&finding.summary),
                stake.unwrap_or_default()
            )
        };
        let rest =
            (news.len() > LINES_MAX).then(|| format!("And {} more.", news.len() - LINES_MAX));
        news.iter().take(LINES_MAX).map(line).chain(rest).collect::<Vec<_>>().join("\n")
    }

    /// Alertmanager knows an alert by its labels, so those that can change while it is open are left out.
    fn alert(&self, news: FindingNotification, finding: &ListedFinding) -> Value {
        let is_fixed = !finding.rule.spec().spans_nodes;
        let pod = finding.pod.as_ref().filter(|_| is_fixed);
        let severity = match finding.severity {
            Severity::High => "critical",
            Severity::Medium => "warning",
            Severity::Low => "info",
        };
        let labels = [
            ("alertname", Some(&*format!("slicebook_{}", finding.rule.name()))),
            ("finding", Some(&finding.id)),
            ("severity", Some(severity)),
            ("control", finding.control.as_deref()),
            ("cluster", finding.cluster.as_deref()),
            ("node", finding.node.as_deref().filter(|_| is_fixed)),
            ("namespace", pod.map(|pod| &*pod.namespace)),
            ("pod", pod.map(|pod| &*pod.name)),
        ]
        .map(|(name, value)| Some((name, value?.to_owned())));
        let description = [
            Some(finding.summary.clone()),
            self.stake(finding).map(|stake| format!("At stake: {stake}.")),
            Some(finding.next.clone()),
        ];
        let mut alert = json!({
            "labels": labels.into_iter().flatten().collect::<BTreeMap<_, _>>(),
            "annotations": {"summary": finding.title, "description": description.into_iter().flatten().collect::<Vec<_>>().join(" ")},
            "startsAt": finding.first_seen.clone().min(rfc3339(self.now)),
            "endsAt": rfc3339(self.now + if news == FindingNotification::Opened { ALERT_LASTS } else { 0 }),
        });
        if let Some(link) = self.link(finding) {
            alert["generatorURL"] = link.into();
        }
        alert
    }
}

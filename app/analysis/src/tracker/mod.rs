//! Findings over time: each opens once, follows its signs, and resolves when it has been seen to be over.

mod affected_gpus;
mod detection;
mod rule;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use affected_gpus::AffectedGpus;
pub use detection::{Detection, FindingDevice, FindingPod};
pub(crate) use rule::{EditableSetting, RequiredEvidence};
pub use rule::{Rule, RuleSpec, Severity};

use slicebook_accounting::settings::{Budget, FindingOverride, OverrideKind};
use slicebook_model::text::{Text, named_enum, short_hash};
use slicebook_model::time::{DAY, Span, Timestamp};

const RESOLVED_KEPT_FOR: Timestamp = 90 * DAY;
const RESOLVED_KEPT_MAX: usize = 10_000;

/// This is also the stored format. A new field needs a default, and none may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Text,
    /// Its latest, with the span from when it was first seen to when it was last.
    #[serde(rename = "sign")]
    pub detection: Detection,
    /// What has been at stake so far.
    pub gpu_hours: f64,
    /// Which nodes those hours were on, as far as that is kept.
    #[serde(default)]
    pub stakes: Vec<AffectedGpus>,
    /// The revision of the prices, rules or budgets under which it was last seen, if its rule reads those.
    #[serde(default)]
    pub(crate) seen_under: Option<Text>,
    pub resolved: Option<Timestamp>,
    /// The last that people were told of it.
    #[serde(rename = "told")]
    pub last_notification: Option<FindingNotification>,
    /// It was found since news was last taken, and so is news even if it is over, as after a collector's backlog.
    #[serde(skip)]
    is_new: bool,
}

named_enum! {
    FindingNotification { Opened = "opened", Muted = "muted", Resolved = "resolved" }
}

named_enum! {
    /// Whether a node's three views agree.
    NodeIntegrity { Degraded = "degraded", NotVerifiable = "not_verifiable", Agrees = "agrees" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeState {
    pub cluster: Text,
    pub node: Text,
    pub state: NodeIntegrity,
    pub reason: String,
}

/// A budget in this month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    #[serde(flatten)]
    pub budget: Budget,
    pub month: Text,
    /// `None` where it is not known, and the remarks say why.
    pub spent: Option<f64>,
    /// What is spent, and the rest of the month at the rate of the last seven days.
    pub forecast: Option<f64>,
    pub remarks: Vec<String>,
    /// The query of its report.
    pub report: String,
    /// Of the budget as it was set.
    pub revision: Text,
    #[serde(skip)]
    pub(crate) is_firm: bool,
}

#[derive(Clone, Debug, Default)]
pub struct FindingTracker {
    /// In the order in which they opened.
    pub findings: Vec<Finding>,
    // The rest is as of the last inspection, and is not stored.
    pub inspected_at: Timestamp,
    pub nodes: Vec<NodeState>,
    pub budgets: Vec<BudgetStatus>,
}

impl Finding {
    fn open(sign: Detection) -> Finding {
        let mut finding = Finding {
            id: format!(
                "{}-{}",
                short_hash((sign.rule, sign.mute_scope())),
                short_hash((sign.key(), sign.span.start))
            )
            .into(),
            detection: Detection {
                span: Span::new(sign.span.start, sign.span.start),
                ..sign.clone()
            },
            gpu_hours: 0.0,
            stakes: Vec::new(),
            seen_under: None,
            resolved: None,
            last_notification: None,
            is_new: true,
        };
        finding.follow(sign);
        finding
    }

    fn follow(&mut self, sign: Detection) {
        let seen = self.detection.span;
        if sign.span.end >= seen.end {
            let new: Vec<AffectedGpus> =
                sign.stakes.iter().filter_map(|stake| stake.since(seen.end)).collect();
            self.gpu_hours += new.iter().map(AffectedGpus::gpu_hours).sum::<f64>();
            affected_gpus::accrue(&mut self.stakes, new);
            self.detection = Detection {
                span: Span::new(seen.start, sign.span.end),
                past_threshold: false,
                ..sign
            };
        }
    }

    /// What a mute names: the same for every finding of its rule and [kind](Sign::kind).
    pub fn mute_pattern(&self) -> &str {
        self.id.split('-').next().unwrap_or_default()
    }

    /// A mute counts before an acknowledgement.
    pub fn active_override<'a>(
        &self,
        marks: &'a [FindingOverride],
        now: Timestamp,
    ) -> Option<&'a FindingOverride> {
        let find = |target: &str| {
            marks
                .binary_search_by(|mark| mark.target.as_str().cmp(target))
                .ok()
                .map(|place| &marks[place])
        };
        find(self.mute_pattern()).filter(|mark| mark.is_active(now)).or_else(|| find(&self.id))
    }

    pub fn is_muted(&self, marks: &[FindingOverride], now: Timestamp) -> bool {
        self.active_override(marks, now).is_some_and(|mark| mark.kind == OverrideKind::Muted)
    }

    /// What people have yet to be told, which from now on they are taken to know.
    pub fn take_notification(
        &mut self,
        marks: &[FindingOverride],
        now: Timestamp,
    ) -> Option<FindingNotification> {
        let is_new = std::mem::take(&mut self.is_new);
        let news = match (self.last_notification, self.is_muted(marks, now), self.resolved) {
            (Some(FindingNotification::Opened), _, Some(_)) => FindingNotification::Resolved,
            (Some(FindingNotification::Opened), true, None) => FindingNotification::Muted,
            (None | Some(FindingNotification::Muted), false, None) => FindingNotification::Opened,
            (None, false, Some(_)) if is_new => FindingNotification::Opened,
            _ => return None,
        };
        self.last_notification = Some(news);
        Some(news)
    }
}

impl FindingTracker {
    pub(crate) fn take(&mut self, signs: Vec<Detection>) {
        let mut latest: HashMap<Text, usize> = self
            .findings
            .iter()
            .enumerate()
            .map(|(place, finding)| (finding.detection.key(), place))
            .collect();
        for mut sign in signs {
            let key = sign.key();
            match latest.get(&key).map(|&place| &mut self.findings[place]) {
                Some(open @ Finding { resolved: None, .. }) => {
                    open.follow(sign);
                    continue;
                }
                // Nothing has been observed since, so an edit has brought it back.
                Some(ended)
                    if sign.rule.spec().depends_on.is_some()
                        && ended.resolved >= Some(sign.span.end) =>
                {
                    if sign.past_threshold {
                        ended.resolved = None;
                        ended
                            .last_notification
                            .take_if(|news| *news == FindingNotification::Resolved);
                        ended.follow(sign);
                    }
                    continue;
                }
                // What it has already told stays in sight for a while.
                Some(&mut Finding { resolved: Some(time), .. }) if sign.span.end <= time => {
                    continue;
                }
                Some(&mut Finding { resolved: Some(time), .. }) => {
                    sign.span.start = sign.span.start.max(time)
                }
                None => {}
            }
            if sign.past_threshold {
                latest.insert(key, self.findings.len());
                self.findings.push(Finding::open(sign));
            }
        }
    }

    pub(crate) fn forget(&mut self, now: Timestamp) {
        let mut excess = self
            .findings
            .iter()
            .filter(|finding| finding.resolved.is_some())
            .count()
            .saturating_sub(RESOLVED_KEPT_MAX);
        self.findings.retain(|finding| {
            let is_dropped =
                finding.resolved.is_some_and(|time| excess > 0 || time < now - RESOLVED_KEPT_FOR);
            excess = excess.saturating_sub(is_dropped.into());
            !is_dropped
        });
    }
}

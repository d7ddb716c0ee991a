//! Findings over time: each opens once, follows its signs, and resolves when it has been seen to be over.

mod rule;
mod sign;
mod stake;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use rule::{Basis, Setting};
pub use rule::{Rule, Severity, Spec};
pub use sign::{Device, Sign, Suspect};
pub use stake::Stake;

use slicebook_accounting::terms::{Budget, Mark, Marking};
use slicebook_model::text::{Text, code, named_enum};
use slicebook_model::time::{DAY, Second, Span};

const RESOLVED_KEPT_FOR: Second = 90 * DAY;
const RESOLVED_KEPT_MAX: usize = 10_000;

/// This is also the stored format. A new field needs a default, and none may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Text,
    /// Its latest, with the span from when it was first seen to when it was last.
    pub sign: Sign,
    /// What has been at stake so far.
    pub gpu_hours: f64,
    /// Which nodes those hours were on, as far as that is kept.
    #[serde(default)]
    pub stakes: Vec<Stake>,
    /// The revision of the prices, rules or budgets under which it was last seen, if its rule reads those.
    #[serde(default)]
    pub(crate) seen_under: Option<Text>,
    pub resolved: Option<Second>,
    /// The last that people were told of it.
    pub told: Option<News>,
    /// It was found since news was last taken, and so is news even if it is over, as after a collector's backlog.
    #[serde(skip)]
    is_new: bool,
}

named_enum! {
    News { Opened = "opened", Muted = "muted", Resolved = "resolved" }
}

named_enum! {
    /// Whether a node's three views agree.
    Verdict { Degraded = "degraded", NotVerifiable = "not_verifiable", Agrees = "agrees" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeState {
    pub cluster: Text,
    pub node: Text,
    pub state: Verdict,
    pub reason: String,
}

/// A budget in this month.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Outlook {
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
pub struct Register {
    /// In the order in which they opened.
    pub findings: Vec<Finding>,
    // The rest is as of the last inspection, and is not stored.
    pub inspected: Second,
    pub nodes: Vec<NodeState>,
    pub budgets: Vec<Outlook>,
}

impl Finding {
    fn open(sign: Sign) -> Finding {
        let mut finding = Finding {
            id: format!("{}-{}", code((sign.rule, sign.kind())), code((sign.key(), sign.span.start))).into(),
            sign: Sign { span: Span::new(sign.span.start, sign.span.start), ..sign.clone() },
            gpu_hours: 0.0,
            stakes: Vec::new(),
            seen_under: None,
            resolved: None,
            told: None,
            is_new: true,
        };
        finding.follow(sign);
        finding
    }

    fn follow(&mut self, sign: Sign) {
        let seen = self.sign.span;
        if sign.span.end >= seen.end {
            let new: Vec<Stake> = sign.stakes.iter().filter_map(|stake| stake.since(seen.end)).collect();
            self.gpu_hours += new.iter().map(Stake::gpu_hours).sum::<f64>();
            stake::accrue(&mut self.stakes, new);
            self.sign = Sign { span: Span::new(seen.start, sign.span.end), is_ripe: false, ..sign };
        }
    }

    /// What a mute names: the same for every finding of its rule and [kind](Sign::kind).
    pub fn pattern(&self) -> &str {
        self.id.split('-').next().unwrap_or_default()
    }

    /// A mute counts before an acknowledgement.
    pub fn mark<'a>(&self, marks: &'a [Mark], now: Second) -> Option<&'a Mark> {
        let find = |target: &str| {
            marks.binary_search_by(|mark| mark.target.as_str().cmp(target)).ok().map(|place| &marks[place])
        };
        find(self.pattern()).filter(|mark| mark.holds(now)).or_else(|| find(&self.id))
    }

    pub fn is_muted(&self, marks: &[Mark], now: Second) -> bool {
        self.mark(marks, now).is_some_and(|mark| mark.marking == Marking::Muted)
    }

    /// What people have yet to be told, which from now on they are taken to know.
    pub fn take_news(&mut self, marks: &[Mark], now: Second) -> Option<News> {
        let is_new = std::mem::take(&mut self.is_new);
        let news = match (self.told, self.is_muted(marks, now), self.resolved) {
            (Some(News::Opened), _, Some(_)) => News::Resolved,
            (Some(News::Opened), true, None) => News::Muted,
            (None | Some(News::Muted), false, None) => News::Opened,
            (None, false, Some(_)) if is_new => News::Opened,
            _ => return None,
        };
        self.told = Some(news);
        Some(news)
    }
}

impl Register {
    pub(crate) fn take(&mut self, signs: Vec<Sign>) {
        let mut latest: HashMap<Text, usize> =
            self.findings.iter().enumerate().map(|(place, finding)| (finding.sign.key(), place)).collect();
        for mut sign in signs {
            let key = sign.key();
            match latest.get(&key).map(|&place| &mut self.findings[place]) {
                Some(open @ Finding { resolved: None, .. }) => {
                    open.follow(sign);
                    continue;
                }
                // Nothing has been observed since, so an edit has brought it back.
                Some(ended) if sign.rule.spec().reads.is_some() && ended.resolved >= Some(sign.span.end) => {
                    if sign.is_ripe {
                        ended.resolved = None;
                        ended.told.take_if(|news| *news == News::Resolved);
                        ended.follow(sign);
                    }
                    continue;
                }
                // What it has already told stays in sight for a while.
                Some(&mut Finding { resolved: Some(time), .. }) if sign.span.end <= time => continue,
                Some(&mut Finding { resolved: Some(time), .. }) => sign.span.start = sign.span.start.max(time),
                None => {}
            }
            if sign.is_ripe {
                latest.insert(key, self.findings.len());
                self.findings.push(Finding::open(sign));
            }
        }
    }

    pub(crate) fn forget(&mut self, now: Second) {
        let mut excess =
            self.findings.iter().filter(|finding| finding.resolved.is_some()).count().saturating_sub(RESOLVED_KEPT_MAX);
        self.findings.retain(|finding| {
            let is_dropped = finding.resolved.is_some_and(|time| excess > 0 || time < now - RESOLVED_KEPT_FOR);
            excess = excess.saturating_sub(is_dropped.into());
            !is_dropped
        });
    }
}

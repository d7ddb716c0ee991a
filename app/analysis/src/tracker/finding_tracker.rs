//! Turns detections into findings, and drops resolved findings once they are old.

use foldhash::HashMap;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Seconds, Timestamp};

use super::detection::Detection;
use super::finding::Finding;
use super::status::{BudgetStatus, NodeState};

const RESOLVED_KEPT_FOR: Seconds = 90 * DAY;
const RESOLVED_KEPT_MAX: usize = 10_000;

/// All findings, and the results of the last inspection. Only the findings are stored.
#[derive(Clone, Debug, Default)]
pub struct FindingTracker {
    /// In the order in which they opened.
    pub findings: Vec<Finding>,
    pub inspected_at: Timestamp,
    pub nodes: Vec<NodeState>,
    pub budgets: Vec<BudgetStatus>,
}

impl FindingTracker {
    /// Updates, reopens or opens a finding for each detection.
    pub(crate) fn record(&mut self, detections: Vec<Detection>) {
        let mut latest_by_key: HashMap<Text, usize> = HashMap::default();
        for (index, finding) in self.findings.iter().enumerate() {
            latest_by_key.insert(finding.detection.key(), index);
        }
        for mut detection in detections {
            let key = detection.key();
            if let Some(&index) = latest_by_key.get(&key) {
                let finding = &mut self.findings[index];
                let Some(resolved_at) = finding.resolved else {
                    finding.update(detection);
                    continue;
                };
                if detection.span.end <= resolved_at {
                    // Nothing has been observed since it resolved. Either an edit of a setting has
                    // brought it back, or this is old evidence that is still in the rule's window.
                    if detection.rule.spec().depends_on.is_some() && detection.past_threshold {
                        finding.reopen(detection);
                    }
                    continue;
                }
                // A relapse is a new finding, which starts no earlier than the last one ended.
                detection.span.start = detection.span.start.max(resolved_at);
            }
            if detection.past_threshold {
                latest_by_key.insert(key, self.findings.len());
                self.findings.push(Finding::open(detection));
            }
        }
    }

    /// Drops the resolved findings that are too old, and the first of them if there are too many.
    pub(crate) fn prune(&mut self, now: Timestamp) {
        let resolved = self.findings.iter().filter(|finding| finding.resolved.is_some()).count();
        let mut excess = resolved.saturating_sub(RESOLVED_KEPT_MAX);
        self.findings.retain(|finding| {
            let Some(resolved_at) = finding.resolved else { return true };
            if excess > 0 {
                excess -= 1;
                return false;
            }
            resolved_at >= now - RESOLVED_KEPT_FOR
        });
    }
}

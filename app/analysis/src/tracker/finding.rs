//! One finding from opening to resolution, with its mutes and notifications.

use serde::{Deserialize, Serialize};
use slicebook_accounting::settings::{FindingOverride, OverrideKind};
use slicebook_model::text::{Text, named_enum};
use slicebook_model::time::{Span, Timestamp};

use super::affected_gpus::{AffectedGpus, accumulate};
use super::detection::Detection;

/// A problem that a rule has detected over some time.
///
/// This is a stored format. A new field needs a default, and none may change its wire name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: Text,
    /// The latest detection, with the span from when it was first seen to when it was last seen.
    #[serde(rename = "sign")]
    pub detection: Detection,
    /// The GPU-hours at stake so far.
    pub gpu_hours: f64,
    /// Which nodes those hours were on, as far as that is kept.
    #[serde(default)]
    pub stakes: Vec<AffectedGpus>,
    /// The revision of the setting that its rule depends on, when it was last detected.
    #[serde(default, rename = "seen_under")]
    pub(crate) setting_revision: Option<Text>,
    pub resolved: Option<Timestamp>,
    #[serde(rename = "told")]
    pub last_notification: Option<FindingNotification>,
    /// It opened since notifications were last taken. It is then announced even if it is already
    /// resolved, as happens when a collector delivers a backlog.
    #[serde(skip)]
    is_new: bool,
}

named_enum! {
    /// A change of a finding that webhooks announce.
    FindingNotification { Opened = "opened", Muted = "muted", Resolved = "resolved" }
}

/// `overrides` are sorted by target.
fn override_for<'a>(overrides: &'a [FindingOverride], target: &str) -> Option<&'a FindingOverride> {
    let index = overrides.binary_search_by(|entry| entry.target.as_str().cmp(target)).ok()?;
    Some(&overrides[index])
}

impl Finding {
    pub(super) fn open(detection: Detection) -> Finding {
        let start = detection.span.start;
        let mut finding = Finding {
            id: detection.finding_id(),
            detection: Detection { span: Span::new(start, start), ..detection.clone() },
            gpu_hours: 0.0,
            stakes: Vec::new(),
            setting_revision: None,
            resolved: None,
            last_notification: None,
            is_new: true,
        };
        finding.update(detection);
        finding
    }

    /// Takes a later detection, and adds the GPU-hours that are not counted yet.
    pub(super) fn update(&mut self, detection: Detection) {
        let counted = self.detection.span;
        if detection.span.end < counted.end {
            return;
        }
        let additions: Vec<AffectedGpus> =
            detection.stakes.iter().filter_map(|affected| affected.since(counted.end)).collect();
        self.gpu_hours += additions.iter().map(AffectedGpus::gpu_hours).sum::<f64>();
        accumulate(&mut self.stakes, additions);
        let span = Span::new(counted.start, detection.span.end);
        // The flag is not stored, and a finding must equal what it reads back as.
        self.detection = Detection { span, past_threshold: false, ..detection };
    }

    pub(super) fn reopen(&mut self, detection: Detection) {
        self.resolved = None;
        if self.last_notification == Some(FindingNotification::Resolved) {
            self.last_notification = None;
        }
        self.update(detection);
    }

    /// What a mute names. Findings of the same rule and [scope](Detection::mute_scope) share it.
    pub fn mute_pattern(&self) -> &str {
        self.id.split('-').next().unwrap_or_default()
    }

    /// Its mute, or else its acknowledgement.
    pub fn active_override<'a>(
        &self,
        overrides: &'a [FindingOverride],
        now: Timestamp,
    ) -> Option<&'a FindingOverride> {
        let mute = override_for(overrides, self.mute_pattern()).filter(|mute| mute.is_active(now));
        mute.or_else(|| override_for(overrides, &self.id))
    }

    pub fn is_muted(&self, overrides: &[FindingOverride], now: Timestamp) -> bool {
        self.active_override(overrides, now).is_some_and(|entry| entry.kind == OverrideKind::Muted)
    }

    /// The notification that is due, which from now on counts as sent.
    pub fn take_notification(
        &mut self,
        overrides: &[FindingOverride],
        now: Timestamp,
    ) -> Option<FindingNotification> {
        use FindingNotification::{Muted, Opened, Resolved};

        let is_new = std::mem::take(&mut self.is_new);
        let is_muted = self.is_muted(overrides, now);
        let is_resolved = self.resolved.is_some();
        let notification = match self.last_notification {
            Some(Opened) if is_resolved => Resolved,
            Some(Opened) if is_muted => Muted,
            Some(Muted) if !is_muted && !is_resolved => Opened,
            None if !is_muted && (!is_resolved || is_new) => Opened,
            _ => return None,
        };
        self.last_notification = Some(notification);
        Some(notification)
    }
}

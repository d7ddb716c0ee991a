//! The edit that acknowledges, mutes or clears a finding.

use foldhash::HashSet;
use schemars::JsonSchema;
use serde::Deserialize;
use slicebook_accounting::settings::{FindingOverride, OverrideKind};
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{DAY, Seconds, Timestamp};

use super::form_number::{FormNumber, positive_number};
use super::listing::ListedOverride;
use crate::tracker::{Finding, FindingTracker};

const OVERRIDES_MAX: usize = 10_000;
const REASON_CHARACTERS_MAX: usize = 500;
const MUTE_DAYS_MAX: f64 = 3660.0;

named_enum! {
    /// What to do with a finding.
    OverrideAction { Acknowledge = "acknowledge", Mute = "mute", Clear = "clear" }
}

/// A request to acknowledge or mute a finding, or to undo that.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindingOverrideEdit {
    /// A finding's id. To clear a mute, the mute's own id will do too.
    id: Text,
    action: OverrideAction,
    #[serde(default)]
    reason: String,
    /// How long a mute lasts. Without it, a mute never expires.
    days: Option<FormNumber>,
}

impl FindingOverrideEdit {
    fn finding<'a>(&self, tracker: &'a FindingTracker) -> Option<&'a Finding> {
        tracker.findings.iter().find(|finding| finding.id == self.id)
    }

    fn unknown_id(&self) -> String {
        format!("no finding has the id `{}`.", excerpt(&self.id))
    }

    /// The revision of the override that this edit replaces or clears.
    pub fn revision(
        &self,
        overrides: &[FindingOverride],
        tracker: &FindingTracker,
        now: Timestamp,
    ) -> Text {
        let current = match self.finding(tracker) {
            Some(finding) => finding.active_override(overrides, now),
            None => overrides.iter().find(|entry| entry.target == self.id),
        };
        ListedOverride::revision(current.map(ListedOverride::new).as_ref())
    }

    /// Returns the overrides after the edit, and a line for the change log.
    pub fn apply(
        &self,
        overrides: &[FindingOverride],
        tracker: &FindingTracker,
        author: &str,
        now: Timestamp,
    ) -> Result<(Vec<FindingOverride>, String), String> {
        let finding = self.finding(tracker);
        let mut overrides = still_in_force(overrides, tracker, now);
        let (kind, verb) = match self.action {
            OverrideAction::Acknowledge => (OverrideKind::Acknowledged, "Acknowledged"),
            OverrideAction::Mute => (OverrideKind::Muted, "Muted"),
            OverrideAction::Clear => {
                let description = self.clear(&mut overrides, finding)?;
                return Ok((overrides, description));
            }
        };
        let finding = finding.ok_or_else(|| self.unknown_id())?;
        let added = self.new_override(kind, finding, author, now)?;
        let description = format!("{verb}: {}, because: {}", added.about, added.reason);

        overrides.retain(|entry| entry.target != added.target);
        overrides.push(added);
        overrides.sort_by(|a, b| a.target.cmp(&b.target));
        if overrides.len() > OVERRIDES_MAX {
            return Err("there are already 10,000 acknowledgements and mutes. Clear some.".into());
        }
        Ok((overrides, description))
    }

    /// Removes both the finding's acknowledgement and its mute.
    fn clear(
        &self,
        overrides: &mut Vec<FindingOverride>,
        finding: Option<&Finding>,
    ) -> Result<String, String> {
        let pattern = finding.map(Finding::mute_pattern);
        let removed = overrides
            .extract_if(.., |entry| entry.target == self.id || pattern == Some(&entry.target));
        match removed.last() {
            Some(cleared) => Ok(format!("No longer {}: {}", cleared.kind.name(), cleared.about)),
            None if finding.is_some() => Err("it is neither acknowledged nor muted.".into()),
            None => Err(self.unknown_id()),
        }
    }

    fn new_override(
        &self,
        kind: OverrideKind,
        finding: &Finding,
        author: &str,
        now: Timestamp,
    ) -> Result<FindingOverride, String> {
        let reason = self.reason.trim();
        let length = reason.chars().count();
        if length == 0 || length > REASON_CHARACTERS_MAX || reason.contains(char::is_control) {
            return Err("reason: give a reason, of at most 500 characters on one line.".into());
        }
        let invalid_days = "days: write a number above 0 and up to 3,660.";
        let days = positive_number(self.days.as_ref(), MUTE_DAYS_MAX, invalid_days)?;

        let detection = &finding.detection;
        let mut entry = FindingOverride {
            kind,
            target: finding.id.clone(),
            about: format!("{} ({})", detection.rule.spec().title, detection.mute_scope()),
            reason: reason.into(),
            by: author.into(),
            at: now,
            until: None,
        };
        if kind == OverrideKind::Muted {
            entry.target = finding.mute_pattern().into();
            entry.until = days.map(|days| now + (days * DAY as f64) as Seconds);
        }
        Ok(entry)
    }
}

/// Leaves out expired mutes, and acknowledgements of findings that are no longer kept.
fn still_in_force(
    overrides: &[FindingOverride],
    tracker: &FindingTracker,
    now: Timestamp,
) -> Vec<FindingOverride> {
    let ids: HashSet<&Text> = tracker.findings.iter().map(|finding| &finding.id).collect();
    overrides
        .iter()
        .filter(|entry| entry.is_active(now))
        .filter(|entry| entry.kind == OverrideKind::Muted || ids.contains(&entry.target))
        .cloned()
        .collect()
}

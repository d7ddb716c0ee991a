//! Acknowledges and mutes findings.

use schemars::JsonSchema;
use serde::Deserialize;

use super::FindingTracker;
use super::listing::ListedOverride;
use slicebook_accounting::settings::{FindingOverride, OverrideKind};
use slicebook_model::text::{Text, excerpt, named_enum};
use slicebook_model::time::{DAY, Timestamp};

const MARKS_MAX: usize = 10_000;
const REASON_CHARACTERS_MAX: usize = 500;
const DAYS_MAX: f64 = 3660.0;

named_enum! {
    Action { Acknowledge = "acknowledge", Mute = "mute", Clear = "clear" }
}

/// A number, also as the text that a form gives.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Number {
    Plain(f64),
    Typed(Text),
}

impl Number {
    /// `None` if it is blank.
    pub fn within(
        number: &Option<Number>,
        most: f64,
        refusal: &str,
    ) -> Result<Option<f64>, String> {
        let value = match number {
            Some(Number::Plain(value)) => Some(*value),
            Some(Number::Typed(text)) if !text.trim().is_empty() => text.trim().parse().ok(),
            _ => return Ok(None),
        };
        value.filter(|&value| value > 0.0 && value <= most).map(Some).ok_or(refusal.into())
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindingOverrideEdit {
    /// A finding's id. To clear a mute, its own id will do too.
    id: Text,
    action: Action,
    #[serde(default)]
    reason: String,
    /// How long a mute lasts. Without it, for good.
    days: Option<Number>,
}

impl FindingOverrideEdit {
    /// Of the mark that it replaces or clears.
    pub fn revision(
        &self,
        marks: &[FindingOverride],
        register: &FindingTracker,
        now: Timestamp,
    ) -> Text {
        let mark = match register.findings.iter().find(|finding| finding.id == self.id) {
            Some(finding) => finding.active_override(marks, now),
            None => marks.iter().find(|mark| mark.target == self.id),
        };
        ListedOverride::revision(mark.map(ListedOverride::of).as_ref())
    }

    /// The marks after it, and what it did in words.
    pub fn apply(
        &self,
        marks: &[FindingOverride],
        register: &FindingTracker,
        by: &str,
        now: Timestamp,
    ) -> Result<(Vec<FindingOverride>, String), String> {
        let finding = register.findings.iter().find(|finding| finding.id == self.id);
        let reason = self.reason.trim();
        let unknown = || format!("no finding has the id `{}`.", excerpt(&self.id));
        let ids: foldhash::HashSet<&Text> =
            register.findings.iter().map(|finding| &finding.id).collect();
        let mut marks: Vec<FindingOverride> = marks
            .iter()
            .filter(|mark| {
                mark.is_active(now)
                    && (mark.kind == OverrideKind::Muted || ids.contains(&mark.target))
            })
            .cloned()
            .collect();
        let marking = match self.action {
            Action::Acknowledge => OverrideKind::Acknowledged,
            Action::Mute => OverrideKind::Muted,
            Action::Clear => {
                let is_meant = |mark: &mut FindingOverride| {
                    mark.target == self.id
                        || finding.is_some_and(|own| own.mute_pattern() == mark.target)
                };
                let cleared = marks.extract_if(.., is_meant).last().ok_or_else(|| {
                    finding.map_or_else(unknown, |_| "it is neither acknowledged nor muted.".into())
                })?;
                return Ok((
                    marks,
                    format!("No longer {}: {}", cleared.kind.name(), cleared.about),
                ));
            }
        };
        let finding = finding.ok_or_else(unknown)?;
        if !(1..=REASON_CHARACTERS_MAX).contains(&reason.chars().count())
            || reason.contains(char::is_control)
        {
            return Err("reason: give a reason, of at most 500 characters on one line.".into());
        }
        let days =
            Number::within(&self.days, DAYS_MAX, "days: write a number above 0 and up to 3,660.")?;
        let (target, verb) = if marking == OverrideKind::Muted {
            (finding.mute_pattern().into(), "Muted")
        } else {
            (finding.id.clone(), "Acknowledged")
        };
        let about =
            format!("{} ({})", finding.detection.rule.spec().title, finding.detection.mute_scope());
        let words = format!("{verb}: {about}, because: {reason}");
        let until = days
            .filter(|_| marking == OverrideKind::Muted)
            .map(|days| now + (days * DAY as f64) as Timestamp);
        marks.retain(|mark| mark.target != target);
        marks.push(FindingOverride {
            kind: marking,
            target,
            about,
            reason: reason.into(),
            by: by.into(),
            at: now,
            until,
        });
        marks.sort_by(|a, b| a.target.cmp(&b.target));
        if marks.len() > MARKS_MAX {
            Err("there are already 10,000 acknowledgements and mutes. Clear some.".into())
        } else {
            Ok((marks, words))
        }
    }
}

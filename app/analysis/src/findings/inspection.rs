//! An inspection: runs every rule, and brings the tracker up to date.

use foldhash::HashSet;
use slicebook_accounting::cost_model::CostModel;
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::Timestamp;

use super::budget::budget_statuses;
use super::node_integrity::node_states;
use super::resolution::last_observed_span;
use super::rule_context::RuleContext;
use super::rules;
use crate::tracker::{Detection, EditableSetting, FindingTracker};

/// The current revisions of the settings that rules depend on.
struct SettingRevisions {
    prices: Text,
    ownership_rules: Text,
    budgets: Text,
}

impl SettingRevisions {
    fn new(cost_model: &CostModel) -> SettingRevisions {
        let prices = cost_model.prices().revision();
        let ownership_rules = cost_model.settings().ownership_revision();
        let budgets = short_hash((&prices, &ownership_rules, &cost_model.settings().budgets[..]));
        SettingRevisions { prices, ownership_rules, budgets }
    }

    fn of(&self, setting: EditableSetting) -> &Text {
        match setting {
            EditableSetting::Prices => &self.prices,
            EditableSetting::OwnershipRules => &self.ownership_rules,
            EditableSetting::Budgets => &self.budgets,
        }
    }
}

impl FindingTracker {
    /// Runs every rule. Doing so again on the same evidence changes nothing.
    pub fn inspect(&mut self, cost_model: &CostModel, now: Timestamp) {
        let context = RuleContext::new(cost_model, now);
        self.budgets = budget_statuses(cost_model, now);
        let mut detections = rules::run_all(&context);
        detections
            .extend(self.budgets.iter().filter_map(|status| status.detection(cost_model, now)));
        // Rules run in parallel, so their order has to be fixed here.
        detections.sort_by(|a, b| {
            (a.span, a.rule, &a.summary, &a.node).cmp(&(b.span, b.rule, &b.summary, &b.node))
        });
        let setting_dependent_keys: HashSet<Text> = detections
            .iter()
            .filter(|detection| detection.rule.spec().depends_on.is_some())
            .map(Detection::key)
            .collect();

        self.record(detections);
        self.resolve_findings(&context, &setting_dependent_keys);
        self.prune(now);
        self.inspected_at = now;
        self.nodes = node_states(&context, &self.findings);
    }

    /// Resolves the findings whose condition has been observed to be absent for long enough.
    ///
    /// `detected_keys` are of this inspection's detections whose rules depend on a setting.
    fn resolve_findings(&mut self, context: &RuleContext, detected_keys: &HashSet<Text>) {
        let revisions = SettingRevisions::new(context.cost_model);
        for finding in self.findings.iter_mut().filter(|finding| finding.resolved.is_none()) {
            let detection = &finding.detection;
            let spec = detection.rule.spec();
            let revision = spec.depends_on.map(|setting| revisions.of(setting));
            if revision.is_some() && detected_keys.contains(&detection.key()) {
                finding.setting_revision = revision.cloned();
            }
            // A dump's time stands still, so what it shows holds for as long as it is open.
            if context.cost_model.is_snapshot() {
                continue;
            }
            let Some(observed) = last_observed_span(context, detection, &self.budgets) else {
                continue;
            };
            // What an edit has fixed resolves at once: imported history has no more time to give.
            let was_edited = revision != finding.setting_revision.as_ref();
            let resolve_after = if was_edited { 0 } else { spec.resolve_after };
            let absent_for = observed.end - observed.start.max(detection.span.end);
            if absent_for >= resolve_after {
                finding.resolved = Some(observed.end);
            }
        }
    }
}

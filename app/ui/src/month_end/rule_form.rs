//! The dialog that adds, changes or removes an ownership rule.

use leptos::prelude::*;
use slicebook_accounting::report::Dimension;
use slicebook_accounting::settings::OwnershipRule;
use slicebook_api::{Endpoint, Ownership};
use slicebook_model::text::Text;

use crate::app::app;
use crate::asking::Latest;
use crate::parts::{Dialog, DialogForm, Submission};
use crate::source;

const RULE_IS_GONE: &str = "someone else has changed or removed this rule. Cancel, and look again.";

/// What the dialog starts with.
#[derive(Clone, Default)]
pub struct RuleDraft {
    /// The index of the rule that it replaces. `None` for a new rule.
    pub index: Option<usize>,
    pub rule: OwnershipRule,
}

/// The rules that the page shows, and the response that has their revision.
#[derive(Clone, Copy)]
pub struct RuleList {
    pub latest: Latest<Ownership>,
    pub rules: Memo<Vec<OwnershipRule>>,
}

impl RuleList {
    pub fn new(latest: Latest<Ownership>) -> RuleList {
        let rules = Memo::new(move |_| {
            let Some(loaded) = latest.get() else { return Vec::new() };
            let mut rules = loaded.answer.rules.clone();
            // The default is listed as the first rule, so that adding another takes nothing away.
            if rules.is_empty() {
                rules.extend(loaded.answer.usual.clone());
            }
            rules
        });
        RuleList { latest, rules }
    }

    /// Replaces all the rules.
    pub fn save(
        self,
        submission: Submission,
        rules: Vec<OwnershipRule>,
        on_saved: impl FnOnce() + 'static,
    ) {
        let source = app().source();
        let body = source::json(&Ownership { rules, ..Ownership::default() });
        let revision =
            self.latest.get_untracked().and_then(|loaded| loaded.answer.revision.clone());
        submission.run_edit(async move {
            source.edit(Endpoint::Ownership, body, revision.as_deref()).await?;
            on_saved();
            Ok(())
        });
    }
}

/// A rule as it is being typed.
#[derive(Clone, Copy)]
struct RuleFields {
    filter: RwSignal<String>,
    team: RwSignal<String>,
    /// Separated by commas.
    labels: RwSignal<String>,
    from: RwSignal<String>,
    to: RwSignal<String>,
}

impl RuleFields {
    fn new(rule: &OwnershipRule) -> RuleFields {
        RuleFields {
            filter: RwSignal::new(rule.filter.clone()),
            team: RwSignal::new(rule.team.to_string()),
            labels: RwSignal::new(rule.first_of.join(", ")),
            from: RwSignal::new(rule.from.to_string()),
            to: RwSignal::new(rule.to.to_string()),
        }
    }

    fn to_rule(self) -> OwnershipRule {
        let labels = self.labels.get();
        let names = labels.split(',').map(str::trim).filter(|name| !name.is_empty());
        OwnershipRule {
            filter: self.filter.read().trim().into(),
            team: self.team.read().trim().into(),
            first_of: names.map(dimension_name).collect(),
            from: self.from.read().trim().into(),
            to: self.to.read().trim().into(),
        }
    }

    fn inputs(self) -> impl IntoView {
        let RuleFields { filter, team, labels, from, to } = self;
        view! {
            <label class="field">
                "Pods"
                <input
                    name="filter"
                    spellcheck="false"
                    placeholder="namespace like 'ml-%'"
                    bind:value=filter
                />
                <small>"A filter, as in reports. Empty for every pod."</small>
            </label>
            <div class="fields">
                <label class="field">
                    "Belong to the team"
                    <input name="team" autofocus maxlength="100" bind:value=team />
                </label>
                <label class="field">
                    "Or to the one in these labels"
                    <input
                        name="first_of"
                        spellcheck="false"
                        placeholder="team, cost-center"
                        bind:value=labels
                    />
                </label>
            </div>
            <div class="fields">
                <label class="field">
                    "From (UTC)"<input name="from" placeholder="2026-11-01" bind:value=from />
                </label>
                <label class="field">
                    "Up to, but not including"<input name="to" bind:value=to />
                </label>
            </div>
        }
    }
}

/// A name that is not a dimension is taken as a label's key.
fn dimension_name(name: &str) -> Text {
    if name.parse::<Dimension>().is_ok() { name.into() } else { format!("label:{name}").into() }
}

/// Whether the rule gives every pod a team, so that no rule after it would ever count.
fn matches_every_pod(rule: &OwnershipRule) -> bool {
    let is_unconditional = rule.filter.is_empty() && rule.from.is_empty() && rule.to.is_empty();
    // A label can be missing, but a fixed dimension such as the namespace cannot.
    let always_names_team =
        !rule.team.is_empty() || rule.first_of.iter().any(|name| !name.contains(':'));
    is_unconditional && always_names_team
}

/// Where a new rule goes. An exception goes before the rules without a filter too.
fn insertion_index(rules: &[OwnershipRule], is_exception: bool) -> usize {
    rules
        .iter()
        .position(|rule| matches_every_pod(rule) || (is_exception && rule.filter.is_empty()))
        .unwrap_or(rules.len())
}

/// Finds the rule being edited, which someone else's edit may have moved or removed meanwhile.
fn current_index(rules: &[OwnershipRule], start: &RuleDraft) -> Option<usize> {
    if rules.get(start.index?) == Some(&start.rule) {
        return start.index;
    }
    rules.iter().position(|rule| *rule == start.rule)
}

/// The rules after the edit: with `replacement` in place of the draft, or without the draft.
/// `None` if the rule being edited is gone.
fn edited_rules(
    mut rules: Vec<OwnershipRule>,
    start: &RuleDraft,
    replacement: Option<OwnershipRule>,
) -> Option<Vec<OwnershipRule>> {
    match replacement {
        Some(rule) if start.index.is_none() => {
            // A draft for unowned pods comes with its filter, and must take no pod from a rule.
            let is_exception = !rule.filter.is_empty() && start.rule.filter.is_empty();
            rules.insert(insertion_index(&rules, is_exception), rule);
        }
        Some(rule) => {
            let index = current_index(&rules, start)?;
            rules[index] = rule;
        }
        None => {
            rules.remove(current_index(&rules, start)?);
        }
    }
    Some(rules)
}

pub fn dialog(
    start: RuleDraft,
    list: RuleList,
    close: impl Fn() + Copy + Send + Sync + 'static,
) -> AnyView {
    let fields = RuleFields::new(&start.rule);
    let submission = Submission::new();
    let is_stored = start.index.is_some();
    let start = StoredValue::new(start);
    let apply = move |replacement: Option<OwnershipRule>| {
        let Some(rules) = edited_rules(list.rules.get(), &start.read_value(), replacement) else {
            submission.error.set(Some(RULE_IS_GONE.into()));
            return;
        };
        submission.error.set(None);
        list.save(submission, rules, close);
    };
    let save = move || apply(Some(fields.to_rule()));
    let remove_button = is_stored.then(|| {
        view! {
            <p>
                <button type="button" class="link" on:click=move |_| apply(None)>
                    "Remove this rule"
                </button>
            </p>
        }
    });
    view! {
        <Dialog title="Ownership rule" on_close=close>
            <DialogForm submission verb="Save" on_submit=save on_close=close>
                {fields.inputs()}
                {remove_button}
            </DialogForm>
        </Dialog>
    }
    .into_any()
}

//! The Owners page: the ownership rules, and the spend that they leave without an owner.

use leptos::prelude::*;
use slicebook_accounting::report::{Dimension, Filter, NONE, Query};
use slicebook_accounting::settings::OwnershipRule;
use slicebook_api::{Endpoint, Ownership, Suggestion, Suggestions};
use slicebook_model::text::counted;
use slicebook_render::Address;

use super::rule_form::{self, RuleDraft, RuleList};
use crate::app::app;
use crate::asking::{Panel, ask};
use crate::parts::{ErrorNotice, Icon, IconShape, Listing, Submission, single_click};

/// Setting it opens the dialog for a rule.
type DraftSignal = RwSignal<Option<RuleDraft>>;

#[component]
pub fn OwnersPage() -> impl IntoView {
    let app = app();
    let (latest, progress) = ask::<Ownership>(Endpoint::Ownership, Address::default);
    let list = RuleList::new(latest);
    let submission = Submission::new();
    let draft: DraftSignal = RwSignal::new(None);
    let rows = move || {
        let rules = list.rules.get().into_iter().enumerate();
        rules.map(|(index, rule)| rule_row(list, index, rule, submission, draft)).collect_view()
    };
    let dialog = move || {
        let start = draft.get()?;
        Some(untrack(|| rule_form::dialog(start, list, move || _ = draft.try_set(None))))
    };
    view! {
        <div class="heading">
            <div>
                <h1>"Owners"</h1>
                <p class="muted">
                    "The first rule that names a team counts. Rules apply to all history, unless \
                     they have dates."
                </p>
            </div>
            <div class="actions" hidden=move || !app.may_edit()>
                <button class="primary" on:click=move |_| draft.set(Some(RuleDraft::default()))>
                    <Icon shape=IconShape::Plus />"Add a rule"
                </button>
            </div>
        </div>
        <ErrorNotice cause=submission.error />
        <Panel progress>
            <Listing title="Rules" headings=&[("Pods", ""), ("Owner", ""), ("", "")]>
                {rows}
            </Listing>
        </Panel>
        <UnownedSpend draft />
        {dialog}
    }
}

fn rule_row(
    list: RuleList,
    index: usize,
    rule: OwnershipRule,
    submission: Submission,
    draft: DraftSignal,
) -> impl IntoView {
    let app = app();
    let number = index + 1;
    let is_last = number == list.rules.read().len();
    let pods = if rule.filter.trim().is_empty() { "Every pod" } else { &rule.filter };
    let title = format!("{number}. {pods}");
    let dates = describe_dates(&rule);
    let owner = if rule.team.is_empty() {
        format!("Named by {}", rule.first_of.join(", else "))
    } else {
        rule.team.to_string()
    };
    let warning = move || list.latest.get()?.answer.remarks.get(index).cloned()?;
    let swap_with = move |other: usize| {
        let mut rules = list.rules.get();
        rules.swap(index, other);
        list.save(submission, rules, || ());
    };
    let edit = move |_| draft.set(Some(RuleDraft { index: Some(index), rule: rule.clone() }));
    view! {
        <tr>
            <th scope="row">
                {title}<small>{dates}</small><small class="warning">{warning}</small>
            </th>
            <td>{owner}</td>
            <td class="number">
                <span class="actions" hidden=move || !app.may_edit()>
                    <button
                        class="quiet"
                        aria-label=format!("Move rule {number} up")
                        disabled=index == 0
                        on:click=single_click(move || swap_with(index - 1))
                    >
                        <Icon shape=IconShape::Up />
                    </button>
                    <button
                        class="quiet"
                        aria-label=format!("Move rule {number} down")
                        disabled=is_last
                        on:click=single_click(move || swap_with(index + 1))
                    >
                        <Icon shape=IconShape::Down />
                    </button>
                    <button aria-label=format!("Change rule {number}") on:click=edit>
                        "Change"
                    </button>
                </span>
            </td>
        </tr>
    }
}

fn describe_dates(rule: &OwnershipRule) -> String {
    let mut text = String::new();
    if !rule.from.is_empty() {
        text += &format!("from {} ", rule.from);
    }
    if !rule.to.is_empty() {
        text += &format!("before {}", rule.to);
    }
    text
}

fn unowned_by_namespace() -> Address {
    Address::from(Query {
        filter: Filter::is(Dimension::Owner, NONE),
        group_by: vec![Dimension::Namespace],
        ..Query::default()
    })
}

#[component]
fn UnownedSpend(draft: DraftSignal) -> impl IntoView {
    let (latest, progress) = ask::<Suggestions>(Endpoint::Suggestions, unowned_by_namespace);
    let rows = move || {
        let loaded = latest.get()?;
        let namespaces = loaded.answer.values.iter().cloned();
        Some(namespaces.map(|namespace| unowned_row(namespace, draft)).collect_view())
    };
    view! {
        <Panel progress>
            <Listing
                title="Without an owner, in all the data"
                headings=&[("Namespace", ""), ("GPU-hours", "number"), ("Cost", "number"), ("", "")]
                remark=Signal::derive(move || unowned_footer(&latest.get()?.answer))
            >
                {rows}
            </Listing>
        </Panel>
    }
}

fn unowned_footer(namespaces: &Suggestions) -> Option<String> {
    if namespaces.values.is_empty() {
        Some("Every pod has an owner.".into())
    } else if namespaces.more > 0 {
        Some(format!("And {}.", counted(namespaces.more, "further namespace")))
    } else {
        None
    }
}

fn unowned_row(suggestion: Suggestion, draft: DraftSignal) -> impl IntoView {
    let app = app();
    let Suggestion { value: namespace, amount } = suggestion;
    let filter = Filter::is(Dimension::Namespace, &namespace).to_string();
    let start =
        RuleDraft { index: None, rule: OwnershipRule { filter, ..OwnershipRule::default() } };
    view! {
        <tr>
            <th scope="row">{namespace.to_string()}</th>
            <td class="number">{amount.gpu_hours}</td>
            <td class="number cost">{amount.cost}</td>
            <td class="number">
                <button
                    hidden=move || !app.may_edit()
                    aria-label=format!("Assign {namespace}")
                    on:click=move |_| draft.set(Some(start.clone()))
                >
                    "Assign"
                </button>
            </td>
        </tr>
    }
}

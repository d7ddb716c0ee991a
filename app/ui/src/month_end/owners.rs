//! The ownership rules, and the spend that they leave without an owner.

use leptos::prelude::*;
use slicebook_accounting::report::{Dimension, Filter, NONE, Query};
use slicebook_accounting::settings::OwnershipRule;
use slicebook_api::{Endpoint, Ownership, Suggestion, Suggestions};
use slicebook_model::text::{Text, counted};
use slicebook_render::Address;

use super::Parts;
use crate::app::app;
use crate::asking::{Latest, Panel, ask};
use crate::parts::{
    Dialog, DialogForm, ErrorNotice, Icon, IconShape, Listing, Submission, single_click,
};
use crate::source;

/// A rule, and the place of the one that it replaces.
type Draft = (Option<usize>, OwnershipRule);

/// The rules that the page shows, and the revision that they are at.
#[derive(Clone, Copy)]
struct Shown {
    latest: Latest<Ownership>,
    rules: Memo<Vec<OwnershipRule>>,
}

impl Shown {
    fn save(
        self,
        submission: Submission,
        rules: Vec<OwnershipRule>,
        then: impl FnOnce() + 'static,
    ) {
        let (source, body) =
            (app().source(), source::json(&Ownership { rules, ..Ownership::default() }));
        let seen = self.latest.get_untracked().and_then(|latest| latest.answer.revision.clone());
        submission.run_edit(async move {
            source.edit(Endpoint::Ownership, body, seen.as_deref()).await.map(|()| then())
        });
    }
}

#[component]
pub fn OwnersPage() -> impl IntoView {
    let app = app();
    let submission = Submission::new();
    let draft = RwSignal::new(None::<Draft>);
    let (latest, progress) = ask::<Ownership>(Endpoint::Ownership, Address::default);
    // What holds without rules stands as the first one, so that adding another takes nothing away.
    let rules = Memo::new(move |_| {
        let Some(Ownership { rules, usual, .. }) = latest.get().map(|latest| latest.answer.clone())
        else {
            return Vec::new();
        };
        if rules.is_empty() { usual.into_iter().collect() } else { rules }
    });
    let shown = Shown { latest, rules };
    let row = move |(place, rule): (usize, OwnershipRule)| {
        let change = move |change: &dyn Fn(&mut Vec<OwnershipRule>)| {
            let mut all = rules.get();
            change(&mut all);
            shown.save(submission, all, || ());
        };
        let number = place + 1;
        let count = rules.read().len();
        let owner = if rule.team.is_empty() {
            format!("Named by {}", rule.first_of.join(", else "))
        } else {
            rule.team.to_string()
        };
        let dates = [("from", &rule.from), ("before", &rule.to)].map(|(word, date)| {
            if date.is_empty() { String::new() } else { format!("{word} {date} ") }
        });
        let pods =
            if rule.filter.trim().is_empty() { "Every pod".into() } else { rule.filter.clone() };
        let remark = move || latest.get()?.answer.remarks.get(place).cloned()?;
        view! {
            <tr>
                <th scope="row">
                    {format!("{number}. {pods}")}<small>{dates.concat()}</small>
                    <small class="warning">{remark}</small>
                </th>
                <td>{owner}</td>
                <td class="number">
                    <span class="actions" hidden=move || !app.may_edit()>
                        <button
                            class="quiet"
                            aria-label=format!("Move rule {number} up")
                            disabled=place == 0
                            on:click=single_click(move || change(&|all| all.swap(place, place - 1)))
                        >
                            <Icon shape=IconShape::Up />
                        </button>
                        <button
                            class="quiet"
                            aria-label=format!("Move rule {number} down")
                            disabled=number == count
                            on:click=single_click(move || change(&|all| all.swap(place, number)))
                        >
                            <Icon shape=IconShape::Down />
                        </button>
                        <button
                            aria-label=format!("Change rule {number}")
                            on:click=move |_| draft.set(Some((Some(place), rule.clone())))
                        >
                            "Change"
                        </button>
                    </span>
                </td>
            </tr>
        }
    };
    view! {
        <Parts />
        <div class="heading">
            <div>
                <h1>"Owners"</h1>
                <p class="muted">
                    "The first rule that names a team counts. Rules apply to all history, unless they have dates."
                </p>
            </div>
            <div class="actions" hidden=move || !app.may_edit()>
                <button class="primary" on:click=move |_| draft.set(Some(Draft::default()))>
                    <Icon shape=IconShape::Plus />
                    "Add a rule"
                </button>
            </div>
        </div>
        <ErrorNotice cause=submission.error />
        <Panel progress>
            <Listing title="Rules" headings=&[("Pods", ""), ("Owner", ""), ("", "")]>
                {move || rules.get().into_iter().enumerate().map(row).collect_view()}
            </Listing>
        </Panel>
        <Unassigned draft />
        {move || {
            draft.get().map(|start| untrack(|| form(start, shown, move || _ = draft.try_set(None))))
        }}
    }
}

#[component]
fn Unassigned(draft: RwSignal<Option<Draft>>) -> impl IntoView {
    let app = app();
    let unowned = || {
        Address::from(Query {
            filter: Filter::is(Dimension::Owner, NONE),
            group_by: vec![Dimension::Namespace],
            ..Query::default()
        })
    };
    let (latest, progress) = ask::<Suggestions>(Endpoint::Suggestions, unowned);
    let row = move |Suggestion { value, amount }: Suggestion| {
        let rule = OwnershipRule {
            filter: Filter::is(Dimension::Namespace, &value).to_string(),
            ..OwnershipRule::default()
        };
        view! {
            <tr>
                <th scope="row">{value.to_string()}</th>
                <td class="number">{amount.gpu_hours}</td>
                <td class="number cost">{amount.cost}</td>
                <td class="number">
                    <button
                        hidden=move || !app.may_edit()
                        aria-label=format!("Assign {value}")
                        on:click=move |_| draft.set(Some((None, rule.clone())))
                    >
                        "Assign"
                    </button>
                </td>
            </tr>
        }
    };
    let remark = move || match &latest.get()?.answer {
        Suggestions { values, .. } if values.is_empty() => Some("Every pod has an owner.".into()),
        Suggestions { more, .. } => {
            (*more > 0).then(|| format!("And {}.", counted(*more, "further namespace")))
        }
    };
    view! {
        <Panel progress>
            <Listing
                title="Without an owner, in all the data"
                headings=&[("Namespace", ""), ("GPU-hours", "number"), ("Cost", "number"), ("", "")]
                remark=Signal::derive(remark)
            >
                {move || {
                    latest
                        .get()
                        .map(|latest| latest.answer.values.iter().cloned().map(row).collect_view())
                }}
            </Listing>
        </Panel>
    }
}

fn form(
    (place, rule): Draft,
    shown: Shown,
    close: impl Fn() + Copy + Send + Sync + 'static,
) -> AnyView {
    let [filter, team, first_of, from, to] =
        [&rule.filter, rule.team.as_str(), &rule.first_of.join(", "), &rule.from, &rule.to]
            .map(|text: &str| RwSignal::new(text.to_owned()));
    // A draft for pods without an owner comes with its filter, and must take no pod from another rule.
    let submission = Submission::new();
    let is_for_the_rest = !rule.filter.is_empty();
    let original = StoredValue::new(rule);
    // After someone else's edit the page shows other rules, among which this one may have moved or gone.
    let find = move |rules: &[OwnershipRule], place: usize| {
        let is_it = |rule: &OwnershipRule| *rule == *original.read_value();
        let found = rules
            .get(place)
            .is_some_and(is_it)
            .then_some(place)
            .or_else(|| rules.iter().position(is_it));
        submission.error.set(found.is_none().then(|| {
            "someone else has changed or removed this rule. Cancel, and look again.".into()
        }));
        found
    };
    let submit = move || {
        let dimension = |name: &str| -> Text {
            if name.parse::<Dimension>().is_ok() {
                name.into()
            } else {
                format!("label:{name}").into()
            }
        };
        let first_of = first_of
            .read()
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(dimension)
            .collect();
        let [team, from, to] = [team, from, to].map(|text| text.read().trim().into());
        let rule = OwnershipRule { filter: filter.read().trim().into(), team, first_of, from, to };
        let mut rules = shown.rules.get();
        // A rule behind one that names every pod's team would never count.
        let takes_all = |rule: &OwnershipRule| {
            rule.filter.is_empty()
                && rule.from.is_empty()
                && rule.to.is_empty()
                && (!rule.team.is_empty() || rule.first_of.iter().any(|name| !name.contains(':')))
        };
        let is_exception = !rule.filter.is_empty() && !is_for_the_rest;
        let yields =
            |other: &OwnershipRule| takes_all(other) || (is_exception && other.filter.is_empty());
        match place.map(|place| find(&rules, place)) {
            Some(Some(place)) => rules[place] = rule,
            Some(None) => return,
            None => rules.insert(rules.iter().position(yields).unwrap_or(rules.len()), rule),
        }
        shown.save(submission, rules, close);
    };
    let remove = move |place| {
        let mut rules = shown.rules.get();
        if let Some(place) = find(&rules, place) {
            rules.remove(place);
            shown.save(submission, rules, close);
        }
    };
    view! {
        <Dialog title="Ownership rule" on_close=close>
            <DialogForm submission verb="Save" on_submit=submit on_close=close>
                <label class="field">
                    "Pods"
                    <input
                        name="filter"
                        spellcheck="false"
                        placeholder="namespace like 'ml-%'"
                        bind:value=filter
                    /><small>"A filter, as in reports. Empty for every pod."</small>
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
                            bind:value=first_of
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
                {place
                    .map(|place| {
                        view! {
                            <p>
                                <button type="button" class="link" on:click=move |_| remove(place)>
                                    "Remove this rule"
                                </button>
                            </p>
                        }
                    })}
            </DialogForm>
        </Dialog>
    }
    .into_any()
}

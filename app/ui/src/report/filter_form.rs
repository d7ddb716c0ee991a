//! Makes or changes one chip: by choosing a dimension and its values, or by writing an expression.

use leptos::ev::SubmitEvent;
use leptos::html;
use leptos::prelude::*;
use slicebook_accounting::report::{
    Dimension, Filter, FilterCondition, FilterError, Query, ValueMatcher,
};
use slicebook_api::{Endpoint, Suggestions};
use slicebook_model::text::{Text, thousands};
use slicebook_render::Address;

use super::dimensions::DimensionList;
use crate::asking::{Panel, ask};
use crate::parts::{ErrorNotice, Name, SegmentedControl, dimension_title};

/// Two bits of an index: whether it is negated, and whether it is about a part of the value.
const VERBS: [&str; 4] = ["is", "is not", "contains", "lacks"];

type OnApply = Callback<(Option<Filter>,)>;

#[derive(Clone)]
enum Stage {
    Dimension,
    Values(FilterCondition),
    Expression(String),
}

fn focused() -> NodeRef<html::Input> {
    let input = NodeRef::<html::Input>::new();
    Effect::new(move || _ = input.get().map(|input| input.focus()));
    input
}

/// `others` is the view without this chip, from which values are suggested.
#[component]
pub fn FilterForm(
    part: Option<Filter>,
    others: Address,
    #[prop(into)] on_apply: OnApply,
) -> impl IntoView {
    let stage = RwSignal::new(match part {
        None => Stage::Dimension,
        Some(Filter::Condition(test))
            if matches!(test.matcher, ValueMatcher::OneOf(_))
                || test.matcher.contained_text().is_some() =>
        {
            Stage::Values(test)
        }
        Some(other) => Stage::Expression(other.to_string()),
    });
    let pick = move |dimension: Dimension| {
        stage.set(Stage::Values(FilterCondition {
            dimension,
            negated: false,
            matcher: ValueMatcher::OneOf(Vec::new()),
        }));
    };
    move || match stage.get() {
        Stage::Dimension => view! {
            <DimensionList on_pick=pick />
            <button
                class="option apart"
                on:click=move |_| stage.set(Stage::Expression(String::new()))
            >
                "Write an expression…"
            </button>
        }
        .into_any(),
        Stage::Values(test) => view! { <Values test others=others.clone() on_apply /> }.into_any(),
        Stage::Expression(text) => view! { <Expression text on_apply /> }.into_any(),
    }
}

#[component]
fn Values(test: FilterCondition, others: Address, on_apply: OnApply) -> impl IntoView {
    let contained = test.matcher.contained_text();
    let dimension = StoredValue::new(test.dimension);
    let verb = RwSignal::new(usize::from(test.negated) + 2 * usize::from(contained.is_some()));
    let is_partial = move || verb.get() >= 2;
    let search = RwSignal::new(contained.unwrap_or_default());
    let ticked_before =
        if let ValueMatcher::OneOf(values) = test.matcher { values } else { Vec::new() };
    let ticked = RwSignal::new(ticked_before.clone());
    let test = move |matcher| FilterCondition {
        dimension: dimension.get_value(),
        negated: verb.get() % 2 == 1,
        matcher,
    };
    let (latest, progress) = ask::<Suggestions>(Endpoint::Suggestions, move || {
        let typed = search.get();
        let view = Address {
            costs: Query { group_by: vec![dimension.get_value()], ..others.costs.clone() },
            ..others.clone()
        };
        if !is_partial() || typed.trim().is_empty() {
            return Address { search: Some(typed.into()), ..view };
        }
        // The very condition that would be applied, so that the list is what would pass.
        let condition = Filter::Condition(test(ValueMatcher::containing(typed.trim())));
        Address {
            costs: Query {
                filter: Filter::all([view.costs.filter.clone(), condition]),
                ..view.costs
            },
            ..view
        }
    });
    let option = move |(value, cost): (Text, String)| {
        let value = StoredValue::new(value);
        let tick = move |event| {
            ticked.write().retain(|other| *other != value.get_value());
            ticked.write().extend(event_target_checked(&event).then(|| value.get_value()));
        };
        view! {
            <label class="option">
                <input
                    type="checkbox"
                    hidden=is_partial
                    prop:checked=move || ticked.read().contains(&value.read_value())
                    on:change=tick
                />
                <Name dimension=dimension.get_value() value=value.get_value() />
                <small>{cost}</small>
            </label>
        }
    };
    let options = move || {
        let Suggestions { values, more } = latest.get()?.answer.clone();
        // A chosen value stays in the list even if it no longer occurs, so that it can be taken out.
        let gone = ticked_before.iter().filter(|value| {
            search.read().is_empty() && values.iter().all(|known| known.value != **value)
        });
        let listed = values.iter().map(|known| (known.value.clone(), known.amount.cost.clone()));
        let all: Vec<_> = gone.map(|value| (value.clone(), String::new())).chain(listed).collect();
        let remark = match (all.len(), more) {
            (0, _) if is_partial() => Some("No value would pass. Letter case counts.".into()),
            (0, _) => Some("No value matches in this view.".into()),
            (_, 0) => None,
            (_, more) => Some(format!("Type to search {} more.", thousands(more as u128))),
        };
        Some(view! {
            {all.into_iter().map(option).collect_view()}
            <p class="muted">{remark}</p>
        })
    };
    let apply = move |event: SubmitEvent| {
        event.prevent_default();
        let typed = search.get().trim().to_owned();
        let matcher = match ticked.get() {
            _ if is_partial() => (!typed.is_empty()).then(|| ValueMatcher::containing(&typed)),
            // Enter after typing takes the one value that is left, or else the text as it stands.
            values if values.is_empty() && !typed.is_empty() => {
                let current = latest
                    .get()
                    .filter(|latest| latest.query.search.as_deref() == Some(&search.read()));
                let only = current.filter(|latest| latest.answer.values.len() == 1);
                Some(ValueMatcher::OneOf(vec![
                    only.map_or(typed.into(), |latest| latest.answer.values[0].value.clone()),
                ]))
            }
            values => (!values.is_empty()).then_some(ValueMatcher::OneOf(values)),
        };
        on_apply.run((matcher.map(test).map(Filter::Condition),));
    };
    view! {
        <form on:submit=apply>
            <h2>{dimension_title(&dimension.read_value())}</h2>
            <SegmentedControl
                label="Condition"
                titles=VERBS.to_vec()
                chosen=verb
                on_choose=move |index| verb.set(index)
            />
            <input
                type="search"
                aria-label="Value"
                placeholder="Type a value"
                node_ref=focused()
                bind:value=search
            />
            <Panel progress>
                <div class="options">{options}</div>
            </Panel>
            <footer>
                <button class="primary">"Apply"</button>
            </footer>
        </form>
    }
}

#[component]
fn Expression(text: String, on_apply: OnApply) -> impl IntoView {
    let text = RwSignal::new(text);
    let cause = RwSignal::new(None);
    let apply = move |event: SubmitEvent| {
        event.prevent_default();
        match text.get().parse::<Filter>().map_err(|error: FilterError| error.to_string()) {
            Ok(filter) => on_apply.run((Some(filter),)),
            Err(message) => cause.set(Some(message)),
        }
    };
    view! {
        <form class="expression" on:submit=apply>
            <label class="field">
                "Expression"<input spellcheck="false" node_ref=focused() bind:value=text />
            </label>
            <p class="muted">
                "For example "<code>"label:team in (search, vision) or namespace like 'ml-%'"</code>
            </p>
            <ErrorNotice cause />
            <footer>
                <button class="primary">"Apply"</button>
            </footer>
        </form>
    }
}

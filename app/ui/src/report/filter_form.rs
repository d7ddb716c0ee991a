//! The popup that makes or changes one filter: a dimension and its values, or an expression.

use leptos::ev::SubmitEvent;
use leptos::html;
use leptos::prelude::*;
use slicebook_accounting::display::dimension_title;
use slicebook_accounting::report::{Dimension, Filter, FilterCondition, ValueMatcher};
use slicebook_api::{Endpoint, Suggestions};
use slicebook_model::text::{Text, thousands};
use slicebook_render::Address;

use super::dimensions::DimensionList;
use crate::asking::{Latest, Panel, ask};
use crate::parts::{ErrorNotice, Name, SegmentedControl};

/// How a condition compares values.
struct Operator {
    title: &'static str,
    is_negated: bool,
    /// It looks for a part of the value.
    is_partial: bool,
}

const OPERATORS: [Operator; 4] = [
    Operator { title: "is", is_negated: false, is_partial: false },
    Operator { title: "is not", is_negated: true, is_partial: false },
    Operator { title: "contains", is_negated: false, is_partial: true },
    Operator { title: "lacks", is_negated: true, is_partial: true },
];

/// Is given the new filter, or `None` to remove it.
type OnApply = Callback<(Option<Filter>,)>;

#[derive(Clone)]
enum Stage {
    Dimension,
    Values(FilterCondition),
    Expression(String),
}

#[component]
pub fn FilterForm(
    /// The filter to change. `None` for a new one.
    filter: Option<Filter>,
    /// The view without this filter, from which values are suggested.
    base: Address,
    #[prop(into)] on_apply: OnApply,
) -> impl IntoView {
    let stage = RwSignal::new(match filter {
        None => Stage::Dimension,
        Some(Filter::Condition(condition)) if has_operator(&condition) => Stage::Values(condition),
        Some(other) => Stage::Expression(other.to_string()),
    });
    move || match stage.get() {
        Stage::Dimension => dimension_stage(stage),
        Stage::Values(condition) => untrack(|| values_stage(condition, base.clone(), on_apply)),
        Stage::Expression(text) => expression_stage(text, on_apply),
    }
}

/// Whether one of [`OPERATORS`] can express it.
fn has_operator(condition: &FilterCondition) -> bool {
    matches!(condition.matcher, ValueMatcher::OneOf(_))
        || condition.matcher.contained_text().is_some()
}

/// For an input that takes the focus as it appears.
fn focused_input() -> NodeRef<html::Input> {
    let input = NodeRef::<html::Input>::new();
    Effect::new(move || {
        if let Some(input) = input.get() {
            _ = input.focus();
        }
    });
    input
}

fn dimension_stage(stage: RwSignal<Stage>) -> AnyView {
    let on_pick = move |dimension: Dimension| {
        let matcher = ValueMatcher::OneOf(Vec::new());
        stage.set(Stage::Values(FilterCondition { dimension, negated: false, matcher }));
    };
    let write_expression = move |_| stage.set(Stage::Expression(String::new()));
    view! {
        <DimensionList on_pick />
        <button class="option separated" on:click=write_expression>"Write an expression…"</button>
    }
    .into_any()
}

/// A condition as it is being edited.
#[derive(Clone, Copy)]
struct ConditionDraft {
    dimension: StoredValue<Dimension>,
    operator_index: RwSignal<usize>,
    typed: RwSignal<String>,
    ticked: RwSignal<Vec<Text>>,
}

impl ConditionDraft {
    fn new(condition: FilterCondition) -> ConditionDraft {
        let contained = condition.matcher.contained_text();
        let operator_index = OPERATORS.iter().position(|operator| {
            operator.is_negated == condition.negated && operator.is_partial == contained.is_some()
        });
        let ticked = match condition.matcher {
            ValueMatcher::OneOf(values) => values,
            ValueMatcher::Like(_) => Vec::new(),
        };
        ConditionDraft {
            dimension: StoredValue::new(condition.dimension),
            operator_index: RwSignal::new(operator_index.unwrap_or(0)),
            typed: RwSignal::new(contained.unwrap_or_default()),
            ticked: RwSignal::new(ticked),
        }
    }

    fn is_partial(self) -> bool {
        OPERATORS[self.operator_index.get()].is_partial
    }

    fn filter(self, matcher: ValueMatcher) -> Filter {
        let negated = OPERATORS[self.operator_index.get()].is_negated;
        let dimension = self.dimension.get_value();
        Filter::Condition(FilterCondition { dimension, negated, matcher })
    }

    /// The view whose groups are the values to suggest.
    fn suggestions_address(self, base: &Address) -> Address {
        let typed = self.typed.get();
        let mut address = base.clone();
        address.costs.group_by = vec![self.dimension.get_value()];
        if self.is_partial() && !typed.trim().is_empty() {
            // The very condition that would be applied, so that the list is what would pass.
            let condition = self.filter(ValueMatcher::containing(typed.trim()));
            address.costs.filter = Filter::all([base.costs.filter.clone(), condition]);
        } else {
            address.search = Some(typed.into());
        }
        address
    }

    /// `None` if nothing is typed or ticked.
    fn matcher(self, suggestions: Latest<Suggestions>) -> Option<ValueMatcher> {
        let ticked = self.ticked.get();
        if !self.is_partial() && !ticked.is_empty() {
            return Some(ValueMatcher::OneOf(ticked));
        }
        let typed = self.typed.get();
        if typed.trim().is_empty() {
            return None;
        }
        if self.is_partial() {
            return Some(ValueMatcher::containing(typed.trim()));
        }
        // Enter after typing takes the one value that is left, or else the text as it stands.
        if let Some(loaded) = suggestions.get()
            && loaded.query.search.as_deref() == Some(typed.as_str())
            && let [only] = &loaded.answer.values[..]
        {
            return Some(ValueMatcher::OneOf(vec![only.value.clone()]));
        }
        Some(ValueMatcher::OneOf(vec![typed.trim().into()]))
    }

    fn options(self, suggestions: &Suggestions, ticked_at_first: &[Text]) -> impl IntoView + use<> {
        let mut options = Vec::new();
        // A chosen value stays in the list even if it no longer occurs, so that it can be unticked.
        if self.typed.read().is_empty() {
            for value in ticked_at_first {
                if suggestions.values.iter().all(|suggestion| suggestion.value != *value) {
                    options.push(self.option(value.clone(), String::new()));
                }
            }
        }
        for suggestion in &suggestions.values {
            options.push(self.option(suggestion.value.clone(), suggestion.amount.cost.clone()));
        }
        let remark = match (options.len(), suggestions.more) {
            (0, _) if self.is_partial() => "No value would pass. Letter case counts.".into(),
            (0, _) => "No value matches in this view.".into(),
            (_, 0) => String::new(),
            (_, more) => format!("Type to search {} more.", thousands(more as u128)),
        };
        view! {
            {options}
            <p class="muted">{remark}</p>
        }
    }

    fn option(self, value: Text, cost: String) -> impl IntoView {
        let value = StoredValue::new(value);
        let tick = move |event| {
            let mut ticked = self.ticked.write();
            ticked.retain(|other| *other != value.get_value());
            if event_target_checked(&event) {
                ticked.push(value.get_value());
            }
        };
        view! {
            <label class="option">
                <input
                    type="checkbox"
                    hidden=move || self.is_partial()
                    prop:checked=move || self.ticked.read().contains(&value.read_value())
                    on:change=tick
                />
                <Name dimension=self.dimension.get_value() value=value.get_value() />
                <small>{cost}</small>
            </label>
        }
    }
}

fn values_stage(condition: FilterCondition, base: Address, on_apply: OnApply) -> AnyView {
    let title = dimension_title(&condition.dimension);
    let draft = ConditionDraft::new(condition);
    let ConditionDraft { operator_index, typed, .. } = draft;
    let ticked_at_first = draft.ticked.get_untracked();
    let (suggestions, progress) =
        ask::<Suggestions>(Endpoint::Suggestions, move || draft.suggestions_address(&base));
    let options = move || Some(draft.options(&suggestions.get()?.answer, &ticked_at_first));
    let apply = move |event: SubmitEvent| {
        event.prevent_default();
        let filter = draft.matcher(suggestions).map(|matcher| draft.filter(matcher));
        on_apply.run((filter,));
    };
    view! {
        <form on:submit=apply>
            <h2>{title}</h2>
            <SegmentedControl
                label="Condition"
                titles=OPERATORS.map(|operator| operator.title).to_vec()
                chosen=operator_index
                on_choose=move |index| operator_index.set(index)
            />
            <input
                type="search"
                aria-label="Value"
                placeholder="Type a value"
                node_ref=focused_input()
                bind:value=typed
            />
            <Panel progress>
                <div class="options">{options}</div>
            </Panel>
            <footer>
                <button class="primary">"Apply"</button>
            </footer>
        </form>
    }
    .into_any()
}

fn expression_stage(text: String, on_apply: OnApply) -> AnyView {
    let text = RwSignal::new(text);
    let error = RwSignal::new(None);
    let apply = move |event: SubmitEvent| {
        event.prevent_default();
        match text.get().parse::<Filter>() {
            Ok(filter) => on_apply.run((Some(filter),)),
            Err(cause) => error.set(Some(cause.to_string())),
        }
    };
    view! {
        <form class="expression" on:submit=apply>
            <label class="field">
                "Expression"
                <input spellcheck="false" node_ref=focused_input() bind:value=text />
            </label>
            <p class="muted">
                "For example "<code>"label:team in (search, vision) or namespace like 'ml-%'"</code>
            </p>
            <ErrorNotice cause=error />
            <footer>
                <button class="primary">"Apply"</button>
            </footer>
        </form>
    }
    .into_any()
}

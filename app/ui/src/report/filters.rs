//! The filter as chips. All chips must hold; within a chip, any value may.

use leptos::prelude::*;
use slicebook_accounting::report::{Filter, FilterCondition, Query, ValueMatcher};
use slicebook_render::Address;

use super::filter_form::FilterForm;
use crate::app::app;
use crate::parts::{Icon, IconShape, Menu, dimension_title, single_click, value_title};
use crate::preferences::on_shortcut;

const VALUES_NAMED_MAX: usize = 3;

/// A chip's sentence: subject, verb and object.
fn wording(part: &Filter) -> [String; 3] {
    let as_written = || [String::new(), String::new(), part.to_string()];
    let Filter::Condition(FilterCondition { dimension, negated, matcher }) = part else {
        return as_written();
    };
    let (verbs, object) = match (matcher, matcher.contained_text()) {
        (ValueMatcher::OneOf(values), _) => {
            let named =
                values.iter().take(VALUES_NAMED_MAX).map(|value| value_title(dimension, value));
            let rest = (values.len() > VALUES_NAMED_MAX)
                .then(|| format!("{} more", values.len() - VALUES_NAMED_MAX));
            (["is", "is not"], named.chain(rest).collect::<Vec<_>>().join(" or "))
        }
        (_, Some(text)) => (["contains", "does not contain"], text),
        (ValueMatcher::Like(_), None) => return as_written(),
    };
    [dimension_title(dimension), verbs[usize::from(*negated)].into(), object]
}

/// The query with the chip at `index` taken out, and another in its place.
fn replaced(query: &Address, index: usize, part: Option<Filter>) -> Address {
    let parts = query.costs.filter.parts().iter().cloned();
    Address {
        costs: Query {
            filter: Filter::all(parts.clone().take(index).chain(part).chain(parts.skip(index + 1))),
            ..query.costs.clone()
        },
        rows: None,
        ..query.clone()
    }
}

#[component]
pub fn Filters() -> impl IntoView {
    let app = app();
    let is_adding = RwSignal::new(false);
    on_shortcut("/", move || is_adding.set(true));
    let parts = Memo::new(move |_| app.query().costs.filter.parts().to_vec());
    let form = move |index: usize, is_open: RwSignal<bool>| {
        let apply = move |part: Option<Filter>| {
            is_open.set(false);
            app.change_query(|query| *query = replaced(query, index, part));
        };
        let (part, others) =
            untrack(|| (parts.read().get(index).cloned(), replaced(&app.query(), index, None)));
        view! { <FilterForm part others on_apply=apply /> }
    };
    let chip = move |index: usize| {
        let is_open = RwSignal::new(false);
        let words = move || parts.read().get(index).map(wording).unwrap_or_default();
        let face = move || {
            let [subject, verb, object] = words();
            view! { <span class="name">{subject}" "<span class="muted">{verb}</span>" "<b>{object}</b></span> }
        };
        let remove =
            single_click(move || app.change_query(|query| *query = replaced(query, index, None)));
        view! {
            <div class="chip">
                <Menu is_open face=move || face>
                    {form(index, is_open)}
                </Menu>
                <button
                    aria-label=move || format!("Remove filter {}", words().join(" ").trim())
                    on:click=remove
                >
                    <Icon shape=IconShape::Close />
                </button>
            </div>
        }
    };
    view! {
        <div class="chips" role="group" aria-label="Filters">
            <span class="caption">"Filter"</span>
            <For each=move || 0..parts.read().len() key=|&index| index children=chip />
            <Menu
                is_open=is_adding
                class="add"
                face=|| {
                    view! {
                        <Icon shape=IconShape::Plus />
                        "Add filter"
                    }
                }
            >
                {form(parts.read_untracked().len(), is_adding)}
            </Menu>
        </div>
    }
}

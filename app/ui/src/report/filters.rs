//! The view's filter as chips. All chips must match; within a chip, any value may.

use leptos::prelude::*;
use slicebook_accounting::display::{dimension_title, value_title};
use slicebook_accounting::report::{Dimension, Filter, FilterCondition, ValueMatcher};
use slicebook_model::text::Text;
use slicebook_render::Address;

use super::filter_form::FilterForm;
use crate::app::app;
use crate::parts::{Icon, IconShape, Menu, single_click};
use crate::preferences::on_shortcut;

const VALUES_NAMED_MAX: usize = 3;

#[component]
pub fn Filters() -> impl IntoView {
    let app = app();
    let is_adding = RwSignal::new(false);
    on_shortcut("/", move || is_adding.set(true));
    let filters = Memo::new(move |_| app.query().costs.filter.parts().to_vec());
    view! {
        <div class="chips" role="group" aria-label="Filters">
            <span class="caption">"Filter"</span>
            <For
                each=move || 0..filters.read().len()
                key=|&index| index
                children=move |index| chip(filters, index)
            />
            <Menu
                is_open=is_adding
                class="add"
                face=|| view! { <Icon shape=IconShape::Plus />"Add filter" }
            >
                {form(filters.read_untracked().len(), is_adding)}
            </Menu>
        </div>
    }
}

fn chip(filters: Memo<Vec<Filter>>, index: usize) -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let text = move || filters.read().get(index).map(ChipText::of).unwrap_or_default();
    let remove = move || app.change_query(|address| replace_filter(address, index, None));
    view! {
        <div class="chip">
            <Menu is_open face=move || move || text().view()>{form(index, is_open)}</Menu>
            <button
                aria-label=move || format!("Remove filter {}", text().sentence())
                on:click=single_click(remove)
            >
                <Icon shape=IconShape::Close />
            </button>
        </div>
    }
}

/// The form for the chip at `index`, which is one past the last for a new chip.
fn form(index: usize, is_open: RwSignal<bool>) -> impl IntoView {
    let app = app();
    let mut base = untrack(|| app.query());
    let filter = base.costs.filter.parts().get(index).cloned();
    replace_filter(&mut base, index, None);
    let on_apply = move |filter: Option<Filter>| {
        is_open.set(false);
        app.change_query(|address| replace_filter(address, index, filter));
    };
    view! { <FilterForm filter base on_apply /> }
}

fn replace_filter(address: &mut Address, index: usize, replacement: Option<Filter>) {
    let filters = address.costs.filter.parts();
    let before = filters.iter().take(index).cloned();
    let after = filters.iter().skip(index + 1).cloned();
    address.costs.filter = Filter::all(before.chain(replacement).chain(after));
    address.rows = None;
}

/// What a chip says, such as "Namespace", "is" and "shop or lab".
#[derive(Default)]
struct ChipText {
    subject: String,
    verb: &'static str,
    object: String,
}

impl ChipText {
    /// A filter that makes no simple sentence is shown as it is written.
    fn of(filter: &Filter) -> ChipText {
        if let Filter::Condition(FilterCondition { dimension, negated, matcher }) = filter {
            let subject = dimension_title(dimension);
            if let ValueMatcher::OneOf(values) = matcher {
                let verb = if *negated { "is not" } else { "is" };
                return ChipText { subject, verb, object: alternatives(dimension, values) };
            }
            if let Some(object) = matcher.contained_text() {
                let verb = if *negated { "does not contain" } else { "contains" };
                return ChipText { subject, verb, object };
            }
        }
        ChipText { object: filter.to_string(), ..ChipText::default() }
    }

    fn sentence(&self) -> String {
        format!("{} {} {}", self.subject, self.verb, self.object).trim().to_owned()
    }

    fn view(self) -> impl IntoView {
        view! {
            <span class="name">
                {self.subject}" "<span class="muted">{self.verb}</span>" "<b>{self.object}</b>
            </span>
        }
    }
}

/// Such as "a or b or c or 2 more".
fn alternatives(dimension: &Dimension, values: &[Text]) -> String {
    let named = values.iter().take(VALUES_NAMED_MAX);
    let mut titles: Vec<String> = named.map(|value| value_title(dimension, value)).collect();
    if values.len() > VALUES_NAMED_MAX {
        titles.push(format!("{} more", values.len() - VALUES_NAMED_MAX));
    }
    titles.join(" or ")
}

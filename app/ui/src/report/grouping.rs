//! The dimensions that the table is grouped by, as chips. The chart takes the first.

use leptos::prelude::*;
use slicebook_accounting::display::dimension_title;
use slicebook_accounting::report::{Dimension, GROUP_BY_MAX};

use super::dimensions::DimensionList;
use crate::app::app;
use crate::parts::{Icon, IconShape, Menu, single_click};

#[component]
pub fn Grouping() -> impl IntoView {
    let app = app();
    let is_adding = RwSignal::new(false);
    let group_by = Memo::new(move |_| app.query().costs.group_by);
    let has_room = move || group_by.read().len() < GROUP_BY_MAX;
    let add = move |dimension: Dimension| {
        is_adding.set(false);
        app.change_query(|address| address.costs.group_by.push(dimension));
    };
    view! {
        <div class="chips" role="group" aria-label="Grouping">
            <span class="caption">"Group by"</span>
            <For
                each=move || 0..group_by.read().len()
                key=|&index| index
                children=move |index| chip(group_by, index)
            />
            <Show when=has_room>
                <Menu
                    is_open=is_adding
                    class="add"
                    face=|| view! { <Icon shape=IconShape::Plus />"Add group" }
                >
                    <DimensionList except=group_by.get_untracked() on_pick=add />
                </Menu>
            </Show>
        </div>
    }
}

fn chip(group_by: Memo<Vec<Dimension>>, index: usize) -> impl IntoView {
    let app = app();
    let is_open = RwSignal::new(false);
    let title = move || group_by.read().get(index).map(dimension_title).unwrap_or_default();
    let replace = move |dimension: Dimension| {
        is_open.set(false);
        app.change_query(|address| address.costs.group_by[index] = dimension);
    };
    let remove = move || app.change_query(|address| _ = address.costs.group_by.remove(index));
    view! {
        <div class="chip">
            <Menu is_open face=move || view! { <b>{title}</b><Icon shape=IconShape::Down /> }>
                <DimensionList except=group_by.get_untracked() on_pick=replace />
            </Menu>
            <button
                aria-label=move || format!("Stop grouping by {}", title())
                on:click=single_click(remove)
            >
                <Icon shape=IconShape::Close />
            </button>
        </div>
    }
}

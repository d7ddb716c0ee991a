//! The dimensions that the table is grouped by. The chart takes the first.

use leptos::prelude::*;
use slicebook_accounting::report::{Dimension, GROUP_BY_MAX};

use super::dimensions::DimensionList;
use crate::app::app;
use crate::parts::{Icon, IconShape, Menu, dimension_title, single_click};

#[component]
pub fn Grouping() -> impl IntoView {
    let app = app();
    let is_adding = RwSignal::new(false);
    let group_by = Memo::new(move |_| app.query().costs.group_by);
    let chip = move |index: usize| {
        let is_open = RwSignal::new(false);
        let title = move || group_by.read().get(index).map(dimension_title).unwrap_or_default();
        let replace = move |dimension: Dimension| {
            is_open.set(false);
            app.change_query(|query| query.costs.group_by[index] = dimension);
        };
        let remove =
            single_click(move || app.change_query(|query| _ = query.costs.group_by.remove(index)));
        view! {
            <div class="chip">
                <Menu
                    is_open
                    face=move || {
                        view! {
                            <b>{title}</b>
                            <Icon shape=IconShape::Down />
                        }
                    }
                >
                    <DimensionList except=group_by.get_untracked() on_pick=replace />
                </Menu>
                <button aria-label=move || format!("Stop grouping by {}", title()) on:click=remove>
                    <Icon shape=IconShape::Close />
                </button>
            </div>
        }
    };
    let add = move |dimension: Dimension| {
        is_adding.set(false);
        app.change_query(|query| query.costs.group_by.push(dimension));
    };
    view! {
        <div class="chips" role="group" aria-label="Grouping">
            <span class="caption">"Group by"</span>
            <For each=move || 0..group_by.read().len() key=|&index| index children=chip />
            <Show when=move || { group_by.read().len() < GROUP_BY_MAX }>
                <Menu
                    is_open=is_adding
                    class="add"
                    face=|| {
                        view! {
                            <Icon shape=IconShape::Plus />
                            "Add group"
                        }
                    }
                >
                    <DimensionList except=group_by.get_untracked() on_pick=add />
                </Menu>
            </Show>
        </div>
    }
}

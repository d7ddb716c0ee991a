//! The card of controls that the Report and Efficiency pages share.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::dashboard::ReportDates;
use slicebook_api::Overview;
use slicebook_render::Address;

use super::dates::DatePicker;
use super::filters::Filters;
use super::grouping::Grouping;
use crate::app::app;
use crate::parts::Switch;

/// The filters, dates and grouping, with a page's own controls after them.
pub fn view_controls(dates: Memo<Option<ReportDates>>, page_controls: AnyView) -> AnyView {
    let has_history = !expect_context::<Arc<Overview>>().is_snapshot;
    view! {
        <section class="card controls" aria-label="View">
            <div class="line">
                <Filters />
                {has_history.then(|| view! { <DatePicker dates /> })}
            </div>
            <div class="line">
                <Grouping />
                {page_controls}
            </div>
        </section>
    }
    .into_any()
}

/// A switch for one of the flags in the page's address.
pub fn flag_switch(
    label: &'static str,
    hint: &'static str,
    flag: fn(&mut Address) -> &mut bool,
) -> AnyView {
    let app = app();
    let is_on = Signal::derive(move || *flag(&mut app.query()));
    let on_flip = move || app.change_query(|address| *flag(address) ^= true);
    view! { <Switch label hint is_on on_flip /> }.into_any()
}

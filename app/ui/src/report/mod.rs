//! The report page: what the GPUs cost, and who held them.

pub mod actions;
mod charges;
mod chart;
mod dates;
mod dimensions;
mod filter_form;
mod filters;
mod grouping;
mod headline;
mod table;

use slicebook_render::Address;
use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::dashboard::{Dashboard, ReportDates};
use slicebook_accounting::note::{DataProblem, Note};
use slicebook_accounting::report::{Dimension, Filter, Query, RangePreset};
use slicebook_api::{Endpoint, Overview};

use crate::app::{App, app};
use crate::asking::{Loaded, Panel, ask};
use crate::parts::{EmptyState, Switch};
use crate::preferences::on_shortcut;
use crate::route::Page;

type Shown = Arc<Loaded<Dashboard>>;

fn overview() -> Arc<Overview> {
    expect_context()
}

/// A switch for one of the query's flags.
fn flag(
    label: &'static str,
    hint: &'static str,
    of: fn(&mut Address) -> &mut bool,
) -> impl IntoView {
    let app = app();
    let is_on = Signal::derive(move || *of(&mut app.query()));
    view! { <Switch label hint is_on on_flip=move || app.change_query(|query| *of(query) ^= true) /> }
}

/// The filters, dates and grouping, with a page's own controls after them.
pub fn view_controls(dates: Memo<Option<ReportDates>>, own: AnyView) -> AnyView {
    view! {
        <section class="card controls" aria-label="View">
            <div class="line">
                <filters::Filters />
                {(!overview().is_snapshot).then(|| view! { <dates::DatePicker dates /> })}
            </div>
            <div class="line">
                <grouping::Grouping />
                {own}
            </div>
        </section>
    }
    .into_any()
}

#[component]
pub fn ReportPage() -> impl IntoView {
    let app = app();
    let overview = overview();
    let (latest, progress) = ask::<Dashboard>(Endpoint::Dashboard, move || app.query());
    let dates = Memo::new(move |_| latest.get()?.answer.dates.clone());
    let has_dates = !overview.is_snapshot;
    let is_run_rate = Memo::new(move |_| app.query().costs.range == Some(RangePreset::Now));
    let sees_all = Memo::new(move |_| app.sees_whole_fleet());
    if has_dates {
        on_shortcut("x", move || app.change_query(|query| query.costs.compare ^= true));
    }
    let subtitle = move || match dates.get() {
        Some(dates) => [format!("{} ({})", dates.title, dates.tz)]
            .into_iter()
            .chain(dates.comparison)
            .chain(dates.closing)
            .collect::<Vec<_>>()
            .join(" · "),
        None if has_dates && !is_run_rate.get() => String::new(),
        None => "Run rate: the cluster as it stands, for one hour. A month is 730 hours.".into(),
    };
    // The parts stay in place from one answer to the next, so that the focus does too.
    let has_figures = Memo::new(move |_| latest.get().is_some_and(|shown| !shown.answer.is_empty));
    let figures = move || {
        let first = latest.get_untracked().filter(|_| has_figures.get())?;
        let shown: Signal<Shown> =
            Signal::derive(move || latest.get().unwrap_or_else(|| first.clone()));
        let is_one_pod =
            Memo::new(move |_| shown.read().query.costs.filter.has_single_value(&Dimension::Pod));
        Some(view! {
            {move || headline::headline(&shown.get())}
            <Show when=move || is_one_pod.get()>
                <charges::Arithmetic shown />
            </Show>
            <chart::ChartCard shown />
            <table::TableCard shown />
        })
    };
    let switches = view! {
        <div class="switches">
            {move || {
                sees_all
                    .get()
                    .then(|| flag(
                        "Share idle",
                        "Spread idle over the pods that held the same GPU model in the same cluster",
                        |query| &mut query.costs.share_idle,
                    ))
            }}
            {move || {
                (has_dates && !is_run_rate.get())
                    .then(|| flag(
                        "Compare",
                        "Compare with the previous period (x)",
                        |query| &mut query.costs.compare,
                    ))
            }}
        </div>
    };
    view! {
        <div class="heading">
            <div>
                <h1>"GPU cost"</h1>
                <p class="muted">{subtitle}</p>
            </div>
            <actions::Actions page=Page::Report dates progress>
                ""
            </actions::Actions>
        </div>
        {view_controls(dates, switches.into_any())}
        <Panel progress>
            {move || {
                latest.get().filter(|shown| shown.answer.is_empty).map(|shown| nothing(app, &shown))
            }} {move || has_figures.get().then(|| untrack(figures))}
            {move || latest.get().map(|shown| notes(app, &shown.answer.notes))}
            <ul class="basis">
                {move || {
                    latest
                        .get()
                        .map(|shown| {
                            shown
                                .answer
                                .basis
                                .iter()
                                .map(|line| view! { <li>{line.clone()}</li> })
                                .collect_view()
                        })
                }}
            </ul>
        </Panel>
        <Show when=move || progress.failure.read().is_some()>
            <a href=app.link(Page::Report, None)>"Go back to the opening view"</a>
        </Show>
    }
}

fn nothing(app: App, shown: &Shown) -> AnyView {
    if shown.answer.is_outside_data {
        let all = shown.query.over(RangePreset::All);
        return view! {
            <EmptyState title="There is no data for these dates">
                <p>
                    "No GPU node is known in this period, which is not the same as a cost of zero."
                </p>
                <a class="button primary" href=app.link(Page::Report, Some(all))>
                    "Jump to the data"
                </a>
            </EmptyState>
        }
        .into_any();
    }
    let without_last = shown.query.costs.filter.parts().split_last().map(|(last, rest)| {
        let query = Address {
            costs: Query { filter: Filter::all(rest.to_vec()), ..shown.query.costs.clone() },
            ..shown.query.clone()
        };
        view! {
            <a class="button primary" href=app.link(Page::Report, Some(query))>
                {format!("Remove “{last}”")}
            </a>
        }
    });
    view! {
        <EmptyState title="Nothing matches these filters">
            <p>"GPUs were billed in this period, but none of that passes every filter."</p>
            {without_last}
        </EmptyState>
    }
    .into_any()
}

fn notes(app: App, notes: &[Note]) -> impl IntoView + use<> {
    let note = |note: &Note| {
        let needs_price = matches!(
            note.problem,
            DataProblem::NoPrice { .. }
                | DataProblem::NoExchangeRate { .. }
                | DataProblem::BillTooLarge
                | DataProblem::UnknownResource { .. }
                | DataProblem::SecondVendor { .. }
                | DataProblem::UnmatchedPrice
                | DataProblem::UnknownCards
                | DataProblem::SpotAtAnyPrice { .. }
        );
        let remedy = (needs_price && untrack(|| app.sees_whole_fleet()))
            .then(|| view! { <a href=app.link(Page::Prices, None)>"Go to Prices"</a> });
        let is_gap = matches!(note.problem, DataProblem::Silent { .. } | DataProblem::Unobserved);
        let cause = (is_gap && untrack(|| app.sees_whole_fleet()))
            .then(|| view! { <a href=app.link(Page::Sources, None)>"Go to Sources"</a> });
        view! {
            <li class="notice">
                <p>{note.message.clone()}</p>
                {remedy}
                {cause}
            </li>
        }
    };
    view! {
        <ul class="notes" id="notes" aria-label="Notes">
            {notes.iter().map(note).collect_view()}
        </ul>
    }
}

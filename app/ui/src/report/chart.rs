//! The report's chart, with its options.

use leptos::prelude::*;
use slicebook_accounting::dashboard::ChartMetric;
use slicebook_accounting::report::Bin;

use super::{Shown, flag};
use crate::app::app;
use crate::chart::ChartView;
use crate::parts::{SegmentedControl, dimension_in_sentence};

#[component]
pub fn ChartCard(shown: Signal<Shown>) -> impl IntoView {
    let app = app();
    let has_dates = Memo::new(move |_| shown.read().answer.dates.is_some());
    let hours = move || if has_dates.get() { "GPU-hours" } else { "GPUs" };
    let title = move || {
        let answer = &shown.read().answer;
        let measure = [if has_dates.get() { "Cost" } else { "Cost an hour" }, hours()]
            [answer.metric as usize];
        let across = answer.dates.as_ref().map_or("GPU model", |dates| dates.bin.name());
        format!("{measure} by {across} and {}", dimension_in_sentence(&answer.chart.dimension))
    };
    let bins = Memo::new(move |_| {
        shown.read().answer.dates.as_ref().map(|dates| dates.bins.clone()).unwrap_or_default()
    });
    let bin_choice = move || {
        let titles = bins
            .read()
            .iter()
            .map(|&bin| ["Hour", "Day", "Week", "Month"][bin as usize])
            .collect::<Vec<_>>();
        let bin = move || shown.read().answer.dates.as_ref().map(|dates| dates.bin);
        let chosen = Signal::derive(move || {
            bins.read().iter().position(|&known| Some(known) == bin()).unwrap_or(0)
        });
        let on_choose = move |index: usize| {
            app.change_query(|query| query.costs.bin = bins.read_untracked().get(index).copied())
        };
        (titles.len() > 1)
            .then(|| view! { <SegmentedControl label="Bin" titles chosen on_choose /> })
    };
    let can_zoom = Signal::derive(move || {
        shown.read().answer.dates.as_ref().is_some_and(|dates| dates.bin != Bin::Hour)
    });
    view! {
        <section class="card chart" aria-label="Chart">
            <header>
                <h2>{title}</h2>
                <div class="actions">
                    {move || {
                        has_dates
                            .get()
                            .then(|| flag(
                                "Cumulative",
                                "Add each bar to the ones before it",
                                |query| &mut query.cumulative,
                            ))
                    }} {bin_choice}
                    {move || {
                        view! {
                            <SegmentedControl
                                label="Measure"
                                titles=vec!["Cost", hours()]
                                chosen=Signal::derive(move || shown.read().answer.metric as usize)
                                on_choose=move |index: usize| {
                                    app
                                        .change_query(|query| {
                                            query.metric = Some(ChartMetric::ALL[index]);
                                        })
                                }
                            />
                        }
                    }}
                </div>
            </header>
            <ChartView chart=Memo::new(move |_| shown.read().answer.chart.clone()) can_zoom />
        </section>
    }
}

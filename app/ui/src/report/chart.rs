//! The card around the report's chart, with the choices of bin and measure.

use std::sync::Arc;

use leptos::prelude::*;
use slicebook_accounting::dashboard::{ChartMetric, Dashboard};
use slicebook_accounting::report::Bin;
use slicebook_render::report::chart_title;

use super::controls::flag_switch;
use crate::app::app;
use crate::asking::Loaded;
use crate::chart::ChartView;
use crate::parts::SegmentedControl;

type LoadedReport = Signal<Arc<Loaded<Dashboard>>>;

#[component]
pub fn ChartCard(loaded: LoadedReport) -> impl IntoView {
    let has_dates = Memo::new(move |_| loaded.read().answer.dates.is_some());
    let bins = Memo::new(move |_| {
        loaded.read().answer.dates.as_ref().map(|dates| dates.bins.clone()).unwrap_or_default()
    });
    let chart = Memo::new(move |_| loaded.read().answer.chart.clone());
    let can_zoom = Signal::derive(move || current_bin(loaded).is_some_and(|bin| bin != Bin::Hour));
    view! {
        <section class="card chart" aria-label="Chart">
            <header>
                <h2>{move || chart_title(&loaded.read().answer)}</h2>
                <div class="actions">
                    {move || has_dates.get().then(cumulative_switch)}
                    {move || bin_choice(loaded, bins.get())}
                    {move || measure_choice(loaded, has_dates.get())}
                </div>
            </header>
            <ChartView chart can_zoom />
        </section>
    }
}

fn current_bin(loaded: LoadedReport) -> Option<Bin> {
    loaded.read().answer.dates.as_ref().map(|dates| dates.bin)
}

fn cumulative_switch() -> AnyView {
    let hint = "Add each bar to the ones before it";
    flag_switch("Cumulative", hint, |address| &mut address.cumulative)
}

fn bin_title(bin: &Bin) -> &'static str {
    match bin {
        Bin::Hour => "Hour",
        Bin::Day => "Day",
        Bin::Week => "Week",
        Bin::Month => "Month",
    }
}

fn bin_choice(loaded: LoadedReport, bins: Vec<Bin>) -> Option<impl IntoView> {
    if bins.len() < 2 {
        return None;
    }
    let app = app();
    let titles = bins.iter().map(bin_title).collect();
    let offered = bins.clone();
    let chosen = Signal::derive(move || {
        offered.iter().position(|&bin| Some(bin) == current_bin(loaded)).unwrap_or(0)
    });
    let on_choose =
        move |index: usize| app.change_query(|address| address.costs.bin = Some(bins[index]));
    Some(view! { <SegmentedControl label="Bin" titles chosen on_choose /> })
}

fn measure_choice(loaded: LoadedReport, has_dates: bool) -> impl IntoView {
    let app = app();
    let titles = vec!["Cost", if has_dates { "GPU-hours" } else { "GPUs" }];
    let chosen = Signal::derive(move || loaded.read().answer.metric as usize);
    let on_choose = move |index: usize| {
        app.change_query(|address| address.metric = Some(ChartMetric::ALL[index]));
    };
    view! { <SegmentedControl label="Measure" titles chosen on_choose /> }
}

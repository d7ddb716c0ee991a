//! The Replay tab: the recorded pods, run against the plan.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_planner::Replay;
use slicebook_render::plan::{replay_totals, replay_waits};

use super::planner::planner;
use crate::asking::Panel;
use crate::chart::ChartView;

pub fn replay() -> AnyView {
    let (latest, progress) = planner().follow::<Option<Replay>>(ScenarioQuestion::Replay);
    view! { <Panel progress>{move || latest.get().flatten().map(content)}</Panel> }.into_any()
}

fn content(replay: Replay) -> impl IntoView {
    let totals = replay_totals(&replay).into_string();
    let waits = replay_waits(&replay).into_string();
    let Replay { period, chart, .. } = replay;
    view! {
        <div class="rendered" inner_html=totals></div>
        <section class="card chart" aria-label="Demand against capacity">
            <header>
                <h2>"GPUs in demand, against the plan's capacity"</h2>
                <span class="muted">{period}</span>
            </header>
            <ChartView chart=Memo::new(move |_| chart.clone()) />
        </section>
        <div class="rendered" inner_html=waits></div>
    }
}

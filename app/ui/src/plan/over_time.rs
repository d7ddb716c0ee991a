//! The Over time tab: fleets that follow the demand, each with its cost, its waits and its chart.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_planner::{PlanEdit, ScalingOption, ScalingSchedule};
use slicebook_render::plan::scaling_outcome;

use super::planner::planner;
use crate::asking::Panel;
use crate::chart::ChartView;
use crate::parts::NumberBox;

pub fn over_time() -> AnyView {
    let (latest, progress) = planner().follow::<Vec<ScalingOption>>(ScenarioQuestion::OverTime);
    let lacks_day_and_night =
        move || latest.read().as_ref().is_some_and(|options| options.len() < 2);
    view! {
        {schedule_card()}
        <Panel progress>
            {move || latest.get().into_iter().flatten().map(option_card).collect_view()}
            <ul class="footnotes">
                <li hidden=move || !lacks_day_and_night()>
                    "Day and night need a history that has both, and is short enough to divide. \
                    Try some weeks."
                </li>
                <li>
                    "Both replay the recorded pods. Owned nodes are paid for around the clock. \
                    The export is of the plan at full size."
                </li>
            </ul>
        </Panel>
    }
    .into_any()
}

fn schedule_card() -> impl IntoView {
    let startup =
        schedule_box("Start-up, in minutes", " minutes ", |schedule| &mut schedule.startup_minutes);
    let day_starts =
        schedule_box("The hour at which day starts", " ", |schedule| &mut schedule.day_starts);
    let day_ends = schedule_box("The hour at which day ends", " o'clock, UTC.", |schedule| {
        &mut schedule.day_ends
    });
    view! {
        <section class="card listing capacity schedule" aria-label="Schedule">
            <p>
                "A node takes "{startup}"to start or to be partitioned anew. Day is from "
                {day_starts}"to "{day_ends}
            </p>
        </section>
    }
}

fn schedule_box(
    label: &'static str,
    unit: &'static str,
    field: fn(&mut ScalingSchedule) -> &mut u32,
) -> impl IntoView {
    let planner = planner();
    let value = Signal::derive(move || {
        let mut schedule = planner.scenario().schedule;
        field(&mut schedule).to_string()
    });
    let on_change = move |typed: String| {
        let mut schedule = planner.scenario_untracked().schedule;
        *field(&mut schedule) = typed.parse().map_err(|_| "write a whole number.")?;
        planner.try_edit(PlanEdit::SetSchedule(schedule))
    };
    view! { <NumberBox label unit value on_change /> }
}

fn option_card(option: ScalingOption) -> AnyView {
    let outcome = scaling_outcome(&option).into_string();
    let ScalingOption { title, method, chart, .. } = option;
    view! {
        <section class="card chart over-time" aria-label=title.clone()>
            <header>
                <h2>{title.clone()}</h2>
                <span class="muted">{method}</span>
            </header>
            <div class="outcomes" inner_html=outcome></div>
            <ChartView chart=Memo::new(move |_| chart.clone()) />
        </section>
    }
    .into_any()
}

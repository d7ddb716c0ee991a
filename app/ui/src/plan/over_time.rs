//! Fleets that follow the demand through time, each with its cost, its waits and its picture.

use leptos::prelude::*;
use slicebook_api::planner_session::ScenarioQuestion;
use slicebook_model::text::counted;
use slicebook_planner::{PlanEdit, ScalingOption, ScalingSchedule};

use super::planner::planner;
use super::summary::change_class;
use crate::asking::Panel;
use crate::chart::ChartView;
use crate::parts::NumberBox;

fn card(ScalingOption { title, method, cost, waits, restarts, chart }: ScalingOption) -> AnyView {
    let worst = waits.worst.map(|(length, workload)| format!("At worst {length}, for {workload}"));
    let restarts = (restarts > 0).then(|| format!(" · {}", counted(restarts, "restart")));
    view! {
        <section class="card chart over-time" aria-label=title.clone()>
            <header>
                <h2>{title.clone()}</h2>
                <span class="muted">{method}</span>
            </header>
            <div class="outcomes">
                <div>
                    <p class="figure">
                        <strong>{cost.after}</strong>
                        <small>" a month"</small>
                    </p>
                    <p>
                        <b class=change_class(
                            cost.direction,
                        )>{cost.change.replace('–', "No change")}</b>
                        <span class="muted">" against today"</span>
                    </p>
                </div>
                <div>
                    <p class="figure">
                        <strong>{waits.pod_hours}</strong>
                        <small>" pod-hours of waiting"{restarts}</small>
                    </p>
                    <p class="muted">{worst}</p>
                </div>
            </div>
            <ChartView chart=Memo::new(move |_| chart.clone()) />
        </section>
    }
    .into_any()
}

pub fn over_time() -> AnyView {
    let planner = planner();
    let (latest, progress) = planner.follow::<Vec<ScalingOption>>(ScenarioQuestion::OverTime);
    let setting = move |label: &'static str,
                        unit: &'static str,
                        of: fn(&mut ScalingSchedule) -> &mut u32| {
        let set = move |typed: String| {
            let mut schedule = planner.now().schedule;
            *of(&mut schedule) = typed.parse().map_err(|_| "write a whole number.")?;
            planner.try_edit(PlanEdit::SetSchedule(schedule))
        };
        let value = Signal::derive(move || of(&mut { planner.scenario().schedule }).to_string());
        view! { <NumberBox label unit value on_change=set /> }
    };
    let has_no_days = move || latest.read().as_ref().is_some_and(|all| all.len() < 2);
    view! {
        <section class="card listing capacity schedule" aria-label="Schedule">
            <p>
                "A node takes "
                {setting("Start-up, in minutes", " minutes ", |all| &mut all.startup_minutes)}
                "to start or to be laid out anew. Day is from "
                {setting("The hour at which day starts", " ", |all| &mut all.day_starts)} "to "
                {setting("The hour at which day ends", " o'clock, UTC.", |all| &mut all.day_ends)}
            </p>
        </section>
        <Panel progress>
            {move || latest.get().into_iter().flatten().map(card).collect_view()} <ul class="basis">
                <li hidden=move || {
                    !has_no_days()
                }>
                    "Day and night need a history that has both, and is short enough to cut up. Try some weeks."
                </li>
                <li>
                    "Both replay the recorded pods. Owned nodes are paid for around the clock. The export is of the plan at full size."
                </li>
            </ul>
        </Panel>
    }
    .into_any()
}

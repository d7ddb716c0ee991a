//! The recorded pods, run against the plan.

use leptos::prelude::*;
use slicebook_engine::answer::desk::Question;
use slicebook_engine::plan::{Replay, Waits};
use slicebook_engine::text::{counted, thousands};

use super::planner::planner;
use crate::asking::Panel;
use crate::chart::ChartView;
use crate::parts::Empty;

fn figures(replay: &Replay) -> AnyView {
    let figure = |title: &'static str, of: fn(&Waits) -> String, remark: String| {
        let [today, plan] = replay.waits.each_ref().map(of);
        view! { <div><h2>{title}</h2><p class="figure"><strong>{plan}</strong></p><p class="muted">{format!("{today} on today's fleet")}</p><p class="muted name">{remark}</p></div> }
    };
    let worst = replay.waits[1].worst.as_ref().map(|(_, workload)| workload.to_string());
    view! {
        <section class="card headline waits" aria-label="Waits">
            {figure("Pod-hours that would have waited", |waits| waits.pod_hours.clone(), String::new())}
            {figure("Pods that would have waited", |waits| thousands(waits.pods as u128), format!("of {}", counted(replay.pods, "pod")))}
            {figure("The worst wait", |waits| waits.worst.as_ref().map_or("none".into(), |(length, _)| length.clone()), worst.unwrap_or_default())}
        </section>
    }
    .into_any()
}

pub fn replay() -> AnyView {
    let (latest, progress) = planner().follow::<Option<Replay>>(Question::Replay);
    let content = move || {
        match latest.get()? {
        None => Some(view! {
            <Empty title="This scenario has no history"><p>"A replay needs the pods that came and went. Start from a fleet that has imported history."</p></Empty>
        }.into_any()),
        Some(replay) => {
            let chart = replay.chart.clone();
            Some(view! {
                {figures(&replay)}
                <section class="card chart" aria-label="Demand against capacity">
                    <header><h2>"GPUs in demand, against the plan's capacity"</h2><span class="muted">{replay.period}</span></header>
                    <ChartView chart=Memo::new(move |_| chart.clone()) />
                </section>
                <ul class="basis"><li>"Each pod takes the smallest free device that it fits, or waits, and leaves when it really did. A pod can wait beside spare capacity of the wrong size, model or cluster."</li></ul>
            }.into_any())
        }
    }
    };
    view! { <Panel progress>{content}</Panel> }.into_any()
}

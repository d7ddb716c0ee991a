//! What a replay of the recorded pods against a plan comes to: its cost, and who waits.

use maud::{Markup, html};
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{Replay, ReplayOutcome, ScalingOption, WaitSummary};

use super::summary::cost_beside_today;
use crate::blocks::{large_figure, scrollable_table};

/// The plan's cost and waits, each above what really happened.
pub fn replay_totals(replay: &Replay) -> Markup {
    let of_all_pods = format!("of {}", counted(replay.pods, "pod"));
    let worst_workload = replay.planned.waits.worst.as_ref().map_or("", |(_, workload)| workload);
    html! {
        section.card.headline.waits aria-label="Waits" {
            (total(replay, "The period would have cost", "under this plan", |run| run.cost.clone()))
            (total(replay, "Further pod-hours of waiting", "beyond those recorded", |run| {
                run.waits.pod_hours.clone()
            }))
            (total(replay, "Pods that would have waited", &of_all_pods, |run| {
                thousands(run.waits.pods as u128)
            }))
            (total(replay, "The worst wait", worst_workload, worst_wait))
        }
    }
}

fn worst_wait(run: &ReplayOutcome) -> String {
    run.waits.worst.as_ref().map_or("none".into(), |(duration, _)| duration.clone())
}

fn total(
    replay: &Replay,
    title: &str,
    remark: &str,
    figure: fn(&ReplayOutcome) -> String,
) -> Markup {
    let recorded = replay.recorded.as_ref().map_or("not kept".into(), figure);
    html! {
        div {
            h2 { (title) }
            (large_figure(&figure(&replay.planned), ""))
            p.muted.name { (remark) }
            p.muted { "As it happened: " (recorded) }
        }
    }
}

/// The workloads that would have waited, those that really did, and how a replay works.
pub fn replay_waits(replay: &Replay) -> Markup {
    html! {
        (waits_table("Who would have waited", &replay.planned.waits))
        @if let Some(recorded) = &replay.recorded {
            (waits_table("Who really waited", &recorded.waits))
        }
        ul.footnotes {
            li {
                "Each pod takes the smallest free device that it fits, or waits, and leaves when "
                "it really did. A pod can wait beside spare capacity of the wrong size, model or "
                "cluster."
            }
        }
    }
}

fn waits_table(title: &str, waits: &WaitSummary) -> Markup {
    let (listed, count) = &waits.by_workload;
    if *count == 0 {
        return html! {};
    }
    let table = html! {
        thead {
            tr {
                th scope="col" { "Workload" }
                @for heading in ["Pods", "Pod-hours", "Worst"] {
                    th.number scope="col" { (heading) }
                }
            }
        }
        tbody {
            @for row in listed {
                tr {
                    th.name scope="row" { (row.workload) }
                    td.number { (thousands(row.pods as u128)) }
                    td.number { (row.pod_hours) }
                    td.number { (row.worst) }
                }
            }
        }
    };
    html! {
        section.card.listing.waiters aria-label=(title) {
            header { h2 { (title) } }
            (scrollable_table(title, &table))
            @if *count > listed.len() {
                footer.muted { "And " (counted(count - listed.len(), "more workload")) "." }
            }
        }
    }
}

/// The cost and waits of a fleet that follows the demand.
pub fn scaling_outcome(option: &ScalingOption) -> Markup {
    let mut unit = " pod-hours of waiting".to_owned();
    if option.restarts > 0 {
        unit = format!("{unit} · {}", counted(option.restarts, "restart"));
    }
    html! {
        div { (cost_beside_today(&option.cost, true)) }
        div {
            (large_figure(&option.waits.pod_hours, &unit))
            @if let Some((duration, workload)) = &option.waits.worst {
                p.muted { "At worst " (duration) ", for " (workload) }
            }
        }
    }
}

//! What was billed, what workloads held, and what was idle and why.

use leptos::prelude::*;
use slicebook_accounting::dashboard::ChartMetric;
use slicebook_accounting::dashboard::HeadlineFigure;
use slicebook_accounting::display::{AmountChange, ChangeDirection, DisplayAmount, Paint};
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_model::text::counted;
use slicebook_model::units::IdleReason;
use slicebook_render::Address;

use super::Shown;
use crate::app::app;
use crate::parts::{Swatch, idle_reason_text, paint_class};
use crate::route::Page;

pub fn change(change: &AmountChange) -> impl IntoView + use<> {
    let (class, arrow) = match change.direction {
        ChangeDirection::Up => ("change up", "▲ "),
        ChangeDirection::Down => ("change down", "▼ "),
        ChangeDirection::Level => ("change", ""),
    };
    view! {
        <span class=class>
            <span aria-hidden="true">{arrow}</span>
            {format!("{} ({})", change.difference, change.percent)}
        </span>
    }
}

fn measured(amount: &DisplayAmount, metric: ChartMetric) -> String {
    if metric == ChartMetric::Cost { amount.cost.clone() } else { amount.gpu_hours.clone() }
}

fn figure(
    title: &'static str,
    portion: &HeadlineFigure,
    metric: ChartMetric,
    is_whole: bool,
) -> AnyView {
    let HeadlineFigure { amount, percent, .. } = portion;
    let (per_hour, hours) =
        if amount.monthly.is_some() { (" an hour", "GPUs") } else { ("", "GPU-hours") };
    let (unit, other) = match metric {
        ChartMetric::Cost => (per_hour.to_owned(), format!("{} {hours}", amount.gpu_hours)),
        ChartMetric::GpuHours if amount.cost == "unpriced" => {
            (format!(" {hours}"), "No price".into())
        }
        ChartMetric::GpuHours => (format!(" {hours}"), format!("{}{per_hour}", amount.cost)),
    };
    let monthly = amount
        .monthly
        .as_ref()
        .filter(|monthly| *monthly != "unpriced")
        .map(|monthly| format!(" · {monthly} a month"));
    let compared = portion
        .change
        .as_ref()
        .map(|to| view! { <p>{change(to)}<span class="muted">{format!(" from {}", to.previous)}</span></p> });
    view! {
        <h2>
            {title}{(!is_whole).then(|| view! { <span class="percent">{percent.clone()}</span> })}
        </h2>
        <p class="figure">
            <strong>{measured(amount, metric)}</strong>
            <small>{unit}</small>
        </p>
        <p class="muted">{other}{monthly}</p>
        {compared}
    }
    .into_any()
}

pub fn headline(shown: &Shown) -> AnyView {
    let headline = &shown.answer.headline;
    let metric = shown.answer.metric;
    let reason = |(reason, portion): &(IdleReason, HeadlineFigure)| {
        let (title, meaning) = idle_reason_text(*reason);
        let own = Filter::is(Dimension::IdleReason, reason.name());
        let others = shown.query.costs.filter.parts().iter().filter(|&part| *part != own).cloned();
        let filter = Filter::all(others.chain([own.clone()]));
        let by_node = Address {
            costs: Query {
                filter,
                group_by: vec![Dimension::Node, Dimension::GpuModel],
                ..shown.query.costs.clone()
            },
            ..shown.query.clone()
        };
        view! {
            <li>
                <a href=app().link(Page::Report, Some(by_node)) title=meaning>
                    <Swatch paint=Paint::Idle(*reason) />
                    {title}
                    <span class="number">{measured(&portion.amount, metric)}</span>
                </a>
            </li>
        }
    };
    let idle_parts = headline
        .reasons
        .iter()
        .map(|(reason, portion)| (paint_class(Paint::Idle(*reason)), portion));
    let bar = [("paint-held".to_owned(), &headline.held)]
        .into_iter()
        .chain(idle_parts)
        .filter(|(_, part)| part.fraction > 0.0);
    let bar = bar
        .map(|(class, part)| view! { <span class=class style:flex-grow=(part.fraction * 1000.0).to_string()></span> });
    // Idle is not zero for a confined viewer, but out of sight.
    if headline.reasons.is_empty() && !app().sees_whole_fleet() {
        let total = figure("Your part of the fleet", &headline.billed, metric, true);
        return view! {
            <section class="card headline" aria-label="Totals">
                <div class="billed">{total}</div>
                {caveats(shown)}
            </section>
        }
        .into_any();
    }
    view! {
        <section class="card headline" aria-label="Totals">
            <div class="billed">{figure("Billed", &headline.billed, metric, true)}</div>
            <div class="held">{figure("Held by workloads", &headline.held, metric, false)}</div>
            <div class="idle">{figure("Idle", &headline.idle, metric, false)}</div>
            <ul class="reasons" aria-label="Idle by reason">
                {headline.reasons.iter().map(reason).collect_view()}
            </ul>
            <div class="split" aria-hidden="true">
                {bar.collect_view()}
            </div>
            {caveats(shown)}
        </section>
    }
    .into_any()
}

/// The notes stand below the table, so what qualifies the totals is also said beside them.
fn caveats(shown: &Shown) -> impl IntoView + use<> {
    let billed = &shown.answer.headline.billed.amount;
    let notes = &shown.answer.notes;
    let first = match &billed.unpriced_gpu_hours {
        Some(hours) => {
            let unit = if billed.monthly.is_some() { "GPUs" } else { "GPU-hours" };
            format!("These costs leave out {hours} {unit} that have no price.")
        }
        None => notes.first()?.message.split_inclusive(". ").next()?.trim().into(),
    };
    let scroll =
        |_| _ = document().get_element_by_id("notes").map(|notes| notes.scroll_into_view());
    Some(view! {
        <p class="caveats warning">
            {first}" "<button class="link warning" on:click=scroll>
                {format!("See {}", counted(notes.len(), "note"))}
            </button>
        </p>
    })
}

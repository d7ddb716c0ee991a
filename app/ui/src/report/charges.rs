//! The end of a drill-down: one pod's cost as share × hours × rate, with the reason for each.

use leptos::prelude::*;
use slicebook_api::{Charge, Charges, Endpoint};
use slicebook_model::units::CostCategory;

use super::Shown;
use crate::asking::{Panel, ask};

#[component]
pub fn Arithmetic(shown: Signal<Shown>) -> impl IntoView {
    let (latest, progress) = ask::<Charges>(Endpoint::Charges, move || shown.read().query.clone());
    let lines = move || {
        let Charges { lines, extras, total } = latest.get()?.answer.clone();
        let has_parts = lines.len() + extras.len() > 1;
        let sums = extras.into_iter().chain(has_parts.then(|| ("Total".into(), total)));
        let sums = sums.map(
            |(name, amount)| view! { <li class="sum">{name}<strong>{amount.cost}</strong></li> },
        );
        Some(view! { <ol>{lines.into_iter().map(line).collect_view()}{sums.collect_view()}</ol> })
    };
    // It opens from a row far below, and on a phone under a screenful of controls.
    let card = NodeRef::<leptos::html::Section>::new();
    Effect::new(move |was_shown: Option<bool>| {
        let Some(card) = card.get().filter(|_| latest.read().is_some()) else { return false };
        let top = card.get_bounding_client_rect().top();
        let height = window().inner_height().ok().and_then(|own| own.as_f64());
        if was_shown != Some(true) && !(0.0..height.unwrap_or(0.0) * 0.7).contains(&top) {
            card.scroll_into_view();
        }
        true
    });
    view! {
        <section class="card charges" aria-label="Arithmetic" node_ref=card>
            <header>
                <h2>"How this cost comes about"</h2>
            </header>
            <Panel progress>{lines}</Panel>
        </section>
    }
}

fn line(charge: Charge) -> impl IntoView {
    let (share_of, rate_of) = match charge.category {
        CostCategory::Gpu => ("GPU", "per GPU-hour"),
        CostCategory::Cpu => ("of the CPU", "an hour for all CPU"),
        CostCategory::Ram => ("of the RAM", "an hour for all RAM"),
    };
    let term = |sign: &'static str, figure: String, unit: &'static str, why: String| {
        view! {
            <div>
                <span class="sign">{sign}</span>
                <p class="figure">
                    <strong>{figure}</strong>
                    <small>" "{unit}</small>
                </p>
                <p class="muted">{why}</p>
            </div>
        }
    };
    let hours = if charge.category == CostCategory::Gpu {
        format!("{} GPU-hours", charge.amount.gpu_hours)
    } else {
        String::new()
    };
    view! {
        <li>
            <h3>
                {format!("{}/{}", charge.namespace, charge.pod)}
                <span class="muted">{format!(" on {}", charge.node)}</span>
            </h3>
            <div class="equation">
                {term("", charge.share, share_of, charge.share_why)}
                {term("×", charge.hours, "hours", charge.when)}
                {term("×", charge.rate.unwrap_or("?".into()), rate_of, charge.rate_source)}
                {term("=", charge.amount.cost, "", hours)}
            </div>
        </li>
    }
}

//! The end of a drill-down: one pod's cost as share × hours × rate, with the reason for each.

use leptos::html;
use leptos::prelude::*;
use slicebook_api::{Charge, Charges, Endpoint};
use slicebook_model::units::CostCategory;
use slicebook_render::Address;
use web_sys::Element;

use crate::asking::{Panel, ask};

#[component]
pub fn Arithmetic(address: Signal<Address>) -> impl IntoView {
    let (latest, progress) = ask::<Charges>(Endpoint::Charges, move || address.get());
    // It opens from a row far below, and on a phone under a screenful of controls.
    let card = NodeRef::<html::Section>::new();
    Effect::new(move |was_shown: Option<bool>| {
        let (Some(card), Some(_)) = (card.get(), latest.get()) else { return false };
        if was_shown != Some(true) && !is_in_sight(&card) {
            card.scroll_into_view();
        }
        true
    });
    view! {
        <section class="card charges" aria-label="Arithmetic" node_ref=card>
            <header>
                <h2>"How this cost comes about"</h2>
            </header>
            <Panel progress>{move || latest.get().map(|loaded| list(loaded.answer.clone()))}</Panel>
        </section>
    }
}

/// Whether it begins high enough on the screen to be noticed.
fn is_in_sight(element: &Element) -> bool {
    let screen_height = window().inner_height().ok().and_then(|height| height.as_f64());
    (0.0..screen_height.unwrap_or(0.0) * 0.7).contains(&element.get_bounding_client_rect().top())
}

fn list(Charges { lines, extras, total }: Charges) -> impl IntoView {
    let mut items: Vec<AnyView> = lines.into_iter().map(equation).collect();
    for (name, amount) in extras {
        items.push(sum(name, amount.cost));
    }
    if items.len() > 1 {
        items.push(sum("Total".into(), total.cost));
    }
    view! { <ol>{items}</ol> }
}

fn sum(name: String, cost: String) -> AnyView {
    view! { <li class="sum">{name}<strong>{cost}</strong></li> }.into_any()
}

fn equation(charge: Charge) -> AnyView {
    let (share_unit, rate_unit) = match charge.category {
        CostCategory::Gpu => ("GPU", "per GPU-hour"),
        CostCategory::Cpu => ("of the CPU", "an hour for all CPU"),
        CostCategory::Ram => ("of the RAM", "an hour for all RAM"),
    };
    let gpu_hours = if charge.category == CostCategory::Gpu {
        format!("{} GPU-hours", charge.amount.gpu_hours)
    } else {
        String::new()
    };
    let terms = vec![
        term("", charge.share, share_unit, charge.share_why),
        term("×", charge.hours, "hours", charge.when),
        term("×", charge.rate.unwrap_or("?".into()), rate_unit, charge.rate_source),
        term("=", charge.amount.cost, "", gpu_hours),
    ];
    view! {
        <li>
            <h3>
                {format!("{}/{}", charge.namespace, charge.pod)}
                <span class="muted">{format!(" on {}", charge.node)}</span>
            </h3>
            <div class="equation">{terms}</div>
        </li>
    }
    .into_any()
}

fn term(sign: &'static str, figure: String, unit: &'static str, reason: String) -> AnyView {
    view! {
        <div>
            <span class="operator">{sign}</span>
            <p class="figure">
                <strong>{figure}</strong>
                <small>" "{unit}</small>
            </p>
            <p class="muted">{reason}</p>
        </div>
    }
    .into_any()
}

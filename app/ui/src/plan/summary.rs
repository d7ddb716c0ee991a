//! The plan beside today. It follows every edit at once.

use leptos::prelude::*;
use slicebook_accounting::display::ChangeDirection;
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{ComparedFigure, UnplacedWorkload};

use super::planner::planner;
use crate::parts::ScrollArea;

pub fn change_class(direction: ChangeDirection) -> &'static str {
    match direction {
        ChangeDirection::Up => "number change up",
        ChangeDirection::Down => "number change down",
        ChangeDirection::Level => "number muted",
    }
}

/// Only the cells that change are touched. Without a `before` there is nothing to stand beside.
pub fn compared_table(
    [title, before, after]: [&'static str; 3],
    rows: Memo<Vec<ComparedFigure>>,
) -> AnyView {
    let is_alone = before.is_empty();
    let row = move |place: usize| {
        let own = Memo::new(move |_| rows.read().get(place).cloned());
        let text = move |of: fn(&ComparedFigure) -> &String| {
            move || own.read().as_ref().map(of).cloned().unwrap_or_default()
        };
        let class = move || {
            change_class(own.read().as_ref().map_or(ChangeDirection::Level, |own| own.direction))
        };
        view! {
            <tr>
                <th scope="row" class="name">
                    {text(|own| &own.title)}
                </th>
                <td class="number" hidden=is_alone>
                    {text(|own| &own.before)}
                </td>
                <td class="number cost">{text(|own| &own.after)}</td>
                <td class=class hidden=is_alone>
                    {text(|own| &own.change)}
                </td>
            </tr>
        }
    };
    let count = Memo::new(move |_| rows.read().len());
    view! {
        <ScrollArea label=if title.is_empty() { "Comparison" } else { title }>
            <table class="compared">
                <thead>
                    <tr>
                        <td>{title}</td>
                        <th scope="col" class="number" hidden=is_alone>
                            {before}
                        </th>
                        <th scope="col" class="number">
                            {after}
                        </th>
                        <th scope="col" class="number" hidden=is_alone>
                            "Change"
                        </th>
                    </tr>
                </thead>
                <tbody>
                    <For each=move || 0..count.get() key=|&place| place children=row />
                </tbody>
            </table>
        </ScrollArea>
    }
    .into_any()
}

pub fn misfit_list((misfits, count): (Vec<UnplacedWorkload>, usize)) -> AnyView {
    let more = (count > misfits.len()).then(
        || view! { <li>{format!("And {}.", counted(count - misfits.len(), "more workload"))}</li> },
    );
    let line = |misfit: UnplacedWorkload| {
        view! {
            <li>
                <b>{misfit.workload.to_string()}</b>
                {format!(", {}: {}.", misfit.missing, misfit.reason)}
            </li>
        }
    };
    view! { <ul class="misfits">{misfits.into_iter().map(line).collect_view()}{more}</ul> }
        .into_any()
}

pub fn summary() -> AnyView {
    let planner = planner();
    let comparison = Memo::new(move |_| planner.scenario().comparison());
    let misfits = Memo::new(move |_| planner.scenario().unplaced_workloads(None));
    let has_today = Memo::new(move |_| !planner.scenario().today.nodes.is_empty());
    let capacity = Memo::new(move |_| comparison.read().capacity.clone());
    let charges = Memo::new(move |_| comparison.read().charges.clone());
    let before = move || if has_today.get() { "Today" } else { "" };
    let cost = move || comparison.read().cost.clone();
    let verdict = move || match misfits.read().1 {
        0 => "Everything fits".into(),
        1 => "1 workload does not fit".into(),
        count => format!("{} workloads do not fit", thousands(count as u128)),
    };
    let restarts = move || {
        has_today
            .get()
            .then(|| format!(" · {} would restart", counted(planner.scenario().restarts(), "pod")))
    };
    view! {
        <section class="card outcome" aria-label="Outcome">
            <p class="figure">
                <strong>{move || cost().after}</strong>
                <small>" a month"</small>
            </p>
            <p hidden=move || !has_today.get()>
                <b class=move || change_class(
                    cost().direction,
                )>
                    {move || match cost().change.as_str() {
                        "–" => "The same as".into(),
                        "unknown" => "Unpriced nodes hide the change from".into(),
                        change => format!("{change} from"),
                    }}
                </b>
                <span class="muted">{move || format!(" today's {}", cost().before)}</span>
            </p>
            <p>
                <b class="fit" class:warning=move || { misfits.read().1 > 0 }>
                    {verdict}
                </b>
                <span class="muted">{restarts}</span>
            </p>
        </section>
        <section class="card summary" aria-label="The plan beside today">
            <div>
                {move || compared_table(["Capacity", before(), "Plan"], capacity)}
                <ul class="remarks">
                    {move || {
                        comparison
                            .read()
                            .remarks
                            .iter()
                            .map(|remark| view! { <li>{remark.clone()}</li> })
                            .collect_view()
                    }}
                </ul> {move || misfit_list(misfits.get())}
            </div>
            <div>{move || compared_table(["Charges a month", before(), "Plan"], charges)}</div>
        </section>
    }
    .into_any()
}

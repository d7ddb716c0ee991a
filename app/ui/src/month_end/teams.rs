//! Every team's charge for a month, and why it changed.

use leptos::prelude::*;
use slicebook_accounting::display::DisplayNumber;
use slicebook_accounting::report::{Dimension, NONE};
use slicebook_accounting::statement::{Statement, Statements};
use slicebook_model::text::counted;
use slicebook_render::Address;

use crate::app::app;
use crate::parts::{EmptyState, Name, ScrollArea};
use crate::route::Page;

const TEAMS_SHOWN_MAX: usize = 1000;

fn difference(figure: Option<&DisplayNumber>, class: &'static str) -> impl IntoView + use<> {
    let figure = figure.filter(|figure| figure.value != 0.0);
    view! {
        <td class=format!("number {class}") class:muted=figure.is_none()>
            {figure.map_or("–".into(), |figure| figure.shown.clone())}
        </td>
    }
}

pub fn due(own: &Statement) -> String {
    own.due.as_ref().unwrap_or(&own.charged.cost).shown.clone()
}

pub fn table(all: &Statements) -> AnyView {
    let app = app();
    let head = &all.head;
    let total = &all.total;
    if all.teams.is_empty() {
        return view! {
            <EmptyState title="There is no data for this month">
                <p>"No GPU was charged in it, as far as is known."</p>
            </EmptyState>
        }
        .into_any();
    }
    let is_compared = total.change.is_some();
    let is_adjusted = !total.adjustments.is_empty();
    let has_changed = total.since_closing.is_some();
    let figures = |own: &Statement| {
        let unpriced = Some(&own.charged.unpriced_gpu_hours).filter(|hours| hours.value > 0.0);
        let change = own.change.as_ref();
        let parts = [
            change.map(|change| &change.hours),
            change.map(|change| &change.price),
            change.map(|change| &change.idle),
        ];
        view! {
            <td class="number">
                {own.charged.gpu_hours.shown.clone()}
                {unpriced
                    .map(|hours| {
                        view! {
                            <small class="warning">{format!("{} unpriced", hours.shown)}</small>
                        }
                    })}
            </td>
            {is_compared
                .then(|| {
                    view! {
                        <td class="number wide-only">
                            {change.map(|change| change.previous.shown.clone())}
                        </td>
                        {parts.map(|part| difference(part, "wide-only"))}
                    }
                })}
            <td class="number" class:cost=!is_adjusted>
                {own.charged.cost.shown.clone()}
            </td>
            {is_adjusted
                .then(|| {
                    view! {
                        {difference(Some(&own.adjusted), "")}
                        <td class="number cost">{due(own)}</td>
                    }
                })}
            {has_changed.then(|| difference(own.since_closing.as_ref(), ""))}
        }
    };
    let query = untrack(|| app.query());
    let row = |own: &Statement| {
        let href = app.link(
            Page::Statements,
            Some(Address { team: Some(own.team.clone()), ..query.clone() }),
        );
        view! {
            <tr>
                <th scope="row">
                    <a href=href>
                        <Name dimension=head.group_by[0].clone() value=own.team.clone() />
                    </a>
                </th>
                {figures(own)}
            </tr>
        }
    };
    let rows = all.teams.iter().take(TEAMS_SHOWN_MAX).map(row).collect_view();
    let total_figures = figures(total);
    let headings = [
        (true, "GPU-hours", ""),
        (is_compared, "Before", "wide-only"),
        (is_compared, "± Hours", "wide-only"),
        (is_compared, "± Price", "wide-only"),
        (is_compared, "± Idle", "wide-only"),
        (true, "Cost", ""),
        (is_adjusted, "Adjustments", ""),
        (is_adjusted, "Due", ""),
        (has_changed, "Since closing", ""),
    ];
    let headings = headings.into_iter().filter(|each| each.0).map(|(_, title, class)| {
        view! {
            <th scope="col" class=format!("number {class}")>
                {title}
            </th>
        }
    });
    let unassigned = all.teams.iter().find(|own| {
        own.team == NONE
            && head.group_by[0] == Dimension::Owner
            && head.closed.is_none()
            && app.sees_whole_fleet()
    });
    let unassigned = unassigned.map(|own| {
        let text = format!(
            "{} GPU-hours, at {}, have no owner.",
            own.charged.gpu_hours.shown, own.charged.cost.shown
        );
        view! {
            <li class="notice">
                <p>{text}</p>
                <a href=app.link(Page::Owners, Some(query.clone()))>"Assign them"</a>
            </li>
        }
    });
    let basis = [
        head.is_charged.then(|| {
            if head.share_idle {
                "Idle is shared among the teams"
            } else {
                "Idle is charged to no team"
            }
            .into()
        }),
        head.compared_with.as_ref().map(|base| format!("Compared with {base}")),
        (all.teams.len() > TEAMS_SHOWN_MAX).then(|| {
            format!(
                "The total and the CSV also have {}",
                counted(all.teams.len() - TEAMS_SHOWN_MAX, "further team")
            )
        }),
    ];
    view! {
        <ul class="notes" aria-label="Notes">
            {unassigned}
            {total
                .settlement
                .iter()
                .chain(&head.remarks)
                .map(|remark| {
                    view! {
                        <li class="notice">
                            <p>{remark.clone()}</p>
                        </li>
                    }
                })
                .collect_view()}
        </ul>
        <section class="card breakdown" aria-label="Teams">
            <ScrollArea label="Each team's charge">
                <table>
                    <thead>
                        <tr>
                            <th scope="col">"Team"</th>
                            {headings.collect_view()}
                        </tr>
                    </thead>
                    <tbody>{rows}</tbody>
                    <tfoot>
                        <tr>
                            <th scope="row">"Total"</th>
                            {total_figures}
                        </tr>
                    </tfoot>
                </table>
            </ScrollArea>
        </section>
        <ul class="basis">
            {basis.into_iter().flatten().map(|line| view! { <li>{line}</li> }).collect_view()}
        </ul>
    }
    .into_any()
}

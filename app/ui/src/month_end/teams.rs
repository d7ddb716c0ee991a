//! A month's total in one sentence, and the table of every team's charge and why it changed.

use leptos::prelude::*;
use slicebook_accounting::display::DisplayNumber;
use slicebook_accounting::report::{Dimension, IDLE, NONE};
use slicebook_accounting::statement::{Statement, Statements};
use slicebook_model::text::counted;
use slicebook_render::Address;

use super::month::{amount_due, has_unpriced_hours};
use crate::app::app;
use crate::parts::{EmptyState, Name, ScrollArea};
use crate::route::Page;

const TEAMS_SHOWN_MAX: usize = 1000;

/// Which of the optional columns the table has.
#[derive(Clone, Copy)]
struct Columns {
    comparison: bool,
    adjustments: bool,
    since_closing: bool,
}

/// The answer at the top of the page. Nothing for a month without charges.
pub fn summary(statements: &Statements) -> Option<impl IntoView + use<>> {
    let Statements { head, teams, total, .. } = statements;
    if teams.is_empty() {
        return None;
    }
    let mut rest = String::new();
    if !head.has_ended {
        rest += " so far";
    }
    if has_unpriced_hours(total) {
        rest += ", not counting GPUs that have no price";
    }
    // The teams come most expensive first.
    let mut named =
        teams.iter().filter(|statement| statement.team != IDLE && statement.team != NONE);
    if let (Some(largest), Some(_)) = (named.next(), named.next()) {
        let cost = &largest.charged.cost.shown;
        rest += &format!(", and the most expensive team is {}, at {cost}", largest.title);
    }
    rest += ".";
    Some(view! {
        <section class="card overview" aria-label="Summary">
            <p class="lead">
                {format!("{} comes to ", head.title)}
                <strong>{amount_due(total).to_owned()}</strong>
                {rest}
            </p>
        </section>
    })
}

pub fn table(statements: &Statements) -> AnyView {
    if statements.teams.is_empty() {
        return view! {
            <EmptyState title="There is no data for this month">
                <p>"No GPU was charged in it, as far as is known."</p>
            </EmptyState>
        }
        .into_any();
    }
    let total = &statements.total;
    let columns = Columns {
        comparison: total.change.is_some(),
        adjustments: !total.adjustments.is_empty(),
        since_closing: total.since_closing.is_some(),
    };
    let query = untrack(|| app().query());
    let dimension = &statements.head.group_by[0];
    let rows = statements
        .teams
        .iter()
        .take(TEAMS_SHOWN_MAX)
        .map(|statement| team_row(statement, dimension, &query, columns))
        .collect_view();
    let total_cells = figure_cells(total, columns);
    let remarks = total.settlement.iter().chain(&statements.head.remarks);
    let remarks = remarks.map(|remark| view! { <li class="notice"><p>{remark.clone()}</p></li> });
    let footnotes = footnotes(statements).into_iter().map(|line| view! { <li>{line}</li> });
    view! {
        <ul class="notes" aria-label="Notes">
            {unowned_notice(statements, &query)}
            {remarks.collect_view()}
        </ul>
        <section class="card breakdown" aria-label="Teams">
            <ScrollArea label="Each team's charge">
                <table>
                    <thead><tr><th scope="col">"Team"</th>{headings(columns)}</tr></thead>
                    <tbody>{rows}</tbody>
                    <tfoot><tr><th scope="row">"Total"</th>{total_cells}</tr></tfoot>
                </table>
            </ScrollArea>
        </section>
        <ul class="footnotes">{footnotes.collect_view()}</ul>
    }
    .into_any()
}

fn headings(columns: Columns) -> impl IntoView {
    let mut headings = vec![heading("GPU-hours", "number")];
    if columns.comparison {
        for title in ["Before", "± Hours", "± Price", "± Idle"] {
            headings.push(heading(title, "number wide-only"));
        }
    }
    headings.push(heading("Cost", "number"));
    if columns.adjustments {
        headings.push(heading("Adjustments", "number"));
        headings.push(heading("Due", "number"));
    }
    if columns.since_closing {
        headings.push(heading("Since closing", "number"));
    }
    headings
}

fn heading(title: &'static str, class: &'static str) -> impl IntoView {
    view! { <th scope="col" class=class>{title}</th> }
}

fn team_row(
    statement: &Statement,
    dimension: &Dimension,
    query: &Address,
    columns: Columns,
) -> impl IntoView + use<> {
    let team = statement.team.clone();
    let href =
        app().link(Page::Statements, Some(Address { team: Some(team.clone()), ..query.clone() }));
    view! {
        <tr>
            <th scope="row"><a href=href><Name dimension=dimension.clone() value=team /></a></th>
            {figure_cells(statement, columns)}
        </tr>
    }
}

fn figure_cells(statement: &Statement, columns: Columns) -> impl IntoView + use<> {
    let charged = &statement.charged;
    let unpriced = has_unpriced_hours(statement).then(|| {
        let text = format!("{} unpriced", charged.unpriced_gpu_hours.shown);
        view! { <small class="warning">{text}</small> }
    });

    let mut cells = Vec::new();
    if columns.comparison {
        let change = statement.change.as_ref();
        cells.push(cell(change.map_or("", |change| &change.previous.shown), "wide-only"));
        cells.push(difference_cell(change.map(|change| &change.hours), "wide-only"));
        cells.push(difference_cell(change.map(|change| &change.price), "wide-only"));
        cells.push(difference_cell(change.map(|change| &change.idle), "wide-only"));
    }
    // The figure that is owed is the emphasized one.
    if columns.adjustments {
        cells.push(cell(&charged.cost.shown, ""));
        cells.push(difference_cell(Some(&statement.adjusted), ""));
        cells.push(cell(amount_due(statement), "cost"));
    } else {
        cells.push(cell(&charged.cost.shown, "cost"));
    }
    if columns.since_closing {
        cells.push(difference_cell(statement.since_closing.as_ref(), ""));
    }
    view! { <td class="number">{charged.gpu_hours.shown.clone()}{unpriced}</td>{cells} }
}

fn cell(text: &str, class: &str) -> AnyView {
    view! { <td class=format!("number {class}")>{text.to_owned()}</td> }.into_any()
}

fn difference_cell(difference: Option<&DisplayNumber>, class: &str) -> AnyView {
    match difference {
        Some(difference) if difference.value != 0.0 => cell(&difference.shown, class),
        _ => cell("–", &format!("{class} muted")),
    }
}

/// Offers to assign the spend that has no owner, while that can still change the month.
fn unowned_notice(statements: &Statements, query: &Address) -> Option<impl IntoView + use<>> {
    let head = &statements.head;
    let unowned = &statements.teams.iter().find(|statement| statement.team == NONE)?.charged;
    if head.group_by[0] != Dimension::Owner || head.closed.is_some() || !app().sees_whole_fleet() {
        return None;
    }
    let text =
        format!("{} GPU-hours, at {}, have no owner.", unowned.gpu_hours.shown, unowned.cost.shown);
    let href = app().link(Page::Owners, Some(query.clone()));
    Some(view! { <li class="notice"><p>{text}</p><a href=href>"Assign them"</a></li> })
}

fn footnotes(statements: &Statements) -> Vec<String> {
    let head = &statements.head;
    let mut lines = Vec::new();
    if head.is_charged && head.share_idle {
        lines.push("Idle is shared among the teams".into());
    } else if head.is_charged {
        lines.push("Idle is charged to no team".into());
    }
    if let Some(period) = &head.compared_with {
        lines.push(format!("Compared with {period}"));
    }
    if statements.teams.len() > TEAMS_SHOWN_MAX {
        let unlisted = counted(statements.teams.len() - TEAMS_SHOWN_MAX, "further team");
        lines.push(format!("The total and the CSV also have {unlisted}"));
    }
    lines
}

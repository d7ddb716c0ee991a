//! One team's statement for one month, as HTML and as CSV.

use maud::{Markup, html};
use slicebook_accounting::display::{DisplayNumber, dimension_title, value_title};
use slicebook_accounting::report::{Dimension, Filter, NONE};
use slicebook_accounting::statement::{Statement, StatementHeader, StatementRow, Subtotal};
use slicebook_model::text::{as_spreadsheet_text, to_csv};

use crate::blocks::{notices, scrollable_table};
use crate::document::Document;

/// Gives the address of the report on what passes a filter.
type ReportLink<'a> = &'a dyn Fn(Filter) -> Option<String>;

/// The statement as a file.
pub fn statement(header: &StatementHeader, statement: &Statement) -> Document {
    let StatementHeader { title: month, tz, state, currency, .. } = header;
    Document {
        title: format!("{}: GPU statement for {month}", statement.title),
        subtitle: format!("{month} ({tz}) · {state} · In {currency}"),
        is_synthetic: header.synthetic,
        body: body(header, statement, &|_| None),
        csv: Some(csv(header, statement)),
    }
}

/// The statement for a page that has its own heading. `link` gives the address of the report on
/// what passes a filter.
pub fn statement_body(
    header: &StatementHeader,
    statement: &Statement,
    link: impl Fn(Filter) -> Option<String>,
) -> String {
    body(header, statement, &link).into_string()
}

/// The first dimension is the team, and the others name the rows.
fn row_dimensions(header: &StatementHeader) -> &[Dimension] {
    &header.group_by[1..]
}

fn body(header: &StatementHeader, statement: &Statement, link: ReportLink) -> Markup {
    html! {
        section.card.statement aria-label="Totals" {
            div { (total(header, statement)) }
            div { (change_from_last_month(header, statement)) }
        }
        (notices(statement.settlement.iter().chain(&header.remarks)))
        section.card.breakdown aria-label="Rows" {
            (scrollable_table("The statement's rows", &rows(header, statement, link)))
        }
    }
}

/// What is due, where adjustments make that differ from the month's charges.
fn adjusted_due(statement: &Statement) -> Option<&DisplayNumber> {
    if statement.adjustments.is_empty() { None } else { statement.due.as_ref() }
}

fn total(header: &StatementHeader, statement: &Statement) -> Markup {
    let Subtotal { cost, gpu_hours, unpriced_gpu_hours, .. } = &statement.charged;
    html! {
        h2 { @if header.is_charged { "Due" } @else { "Cost" } }
        p.figure { strong { (adjusted_due(statement).unwrap_or(cost).shown) } }
        p.muted {
            (gpu_hours.shown) " GPU-hours"
            @if header.has_cpu_and_ram { ", with the CPU and RAM allocated beside them" }
        }
        p.muted {
            @if statement.idle.gpu_hours.value > 0.0 {
                (statement.idle.cost.shown) " of it is for idle GPUs"
            } @else if !header.share_idle && header.is_charged {
                "Idle GPUs are not charged here"
            }
        }
        @if unpriced_gpu_hours.value > 0.0 {
            p.warning {
                "This leaves out " (unpriced_gpu_hours.shown) " GPU-hours that have no price."
            }
        }
    }
}

fn change_from_last_month(header: &StatementHeader, statement: &Statement) -> Markup {
    let (Some(change), Some(last_month)) = (&statement.change, &header.compared_with) else {
        return html! { h2 { "Change" } p.muted { "The data does not cover the month before." } };
    };
    html! {
        h2 { "Change from " (last_month) }
        dl.cost-change {
            dt { "Then" } dd { (change.previous.shown) }
            dt { "More or fewer hours" } dd { (signed(&change.hours)) }
            dt { "Price of an hour" } dd { (signed(&change.price)) }
            dt { "Idle" } dd { (signed(&change.idle)) }
            dt { (header.title) } dd { (statement.charged.cost.shown) }
        }
    }
}

fn signed(number: &DisplayNumber) -> Markup {
    html! { span.change.up[number.value > 0.0].down[number.value < 0.0] { (number.shown) } }
}

fn rows(header: &StatementHeader, statement: &Statement, link: ReportLink) -> Markup {
    let dimensions = row_dimensions(header);
    html! {
        thead {
            tr {
                @for dimension in dimensions { th scope="col" { (dimension_title(dimension)) } }
                th.number scope="col" { "GPU-hours" }
                th.number scope="col" { "Cost" }
            }
        }
        tbody {
            @for row in &statement.rows {
                @let href = row_filter(header, statement, row).and_then(link);
                tr { (name_cells(dimensions, row, href)) (figure_cells(&row.amount)) }
            }
        }
        tfoot {
            tr {
                th scope="row" colspan=(dimensions.len()) { (header.title) }
                (figure_cells(&statement.charged))
            }
            @for adjustment in &statement.adjustments {
                tr.adjustment {
                    th scope="row" colspan=(dimensions.len() + 1) {
                        "Adjustment to " (adjustment.title)
                    }
                    td.number { (adjustment.amount.shown) }
                }
            }
            @if let Some(due) = adjusted_due(statement) {
                tr {
                    th scope="row" colspan=(dimensions.len() + 1) { "Due" }
                    td.number { (due.shown) }
                }
            }
        }
    }
}

/// What a report needs to show just this row. `None` for the rows of idle, which have a title.
fn row_filter(
    header: &StatementHeader,
    statement: &Statement,
    row: &StatementRow,
) -> Option<Filter> {
    if row.title.is_some() {
        return None;
    }
    let values = [&statement.team].into_iter().chain(&row.group);
    let mut conditions = Vec::new();
    for (dimension, value) in header.group_by.iter().zip(values) {
        conditions.push(Filter::is(dimension.clone(), value));
    }
    // Dimensions of nodes alone would also match those nodes' idle.
    if !header.group_by.iter().any(Dimension::describes_pods) {
        conditions.push(Filter::is(Dimension::IdleReason, NONE));
    }
    Some(Filter::all(conditions))
}

/// The last name links to `href`.
fn name_cells(dimensions: &[Dimension], row: &StatementRow, href: Option<String>) -> Markup {
    html! {
        @if let Some(title) = &row.title {
            th.special scope="row" colspan=(dimensions.len()) { (title) }
        }
        @for (index, (dimension, value)) in dimensions.iter().zip(&row.group).enumerate() {
            @let name = html! { span.name { (value_title(dimension, value)) } };
            td {
                @match &href {
                    Some(href) if index + 1 == dimensions.len() => a href=(href) { (name) },
                    _ => (name),
                }
            }
        }
    }
}

fn figure_cells(amount: &Subtotal) -> Markup {
    html! {
        td.number {
            (amount.gpu_hours.shown)
            @if amount.unpriced_gpu_hours.value > 0.0 {
                small.warning { (amount.unpriced_gpu_hours.shown) " unpriced" }
            }
        }
        td.number.cost { (amount.cost.shown) }
    }
}

fn csv(header: &StatementHeader, statement: &Statement) -> String {
    let mut columns: Vec<String> = row_dimensions(header).iter().map(ToString::to_string).collect();
    columns.extend(["gpu_hours", "cost", "unpriced_gpu_hours", "currency"].map(String::from));
    let mut lines = vec![columns];
    for StatementRow { group, title, amount } in &statement.rows {
        let values = group.iter().map(|value| as_spreadsheet_text(value).into());
        let names = title.iter().cloned().chain(values).collect();
        let figures = [amount.gpu_hours.value, amount.cost.value, amount.unpriced_gpu_hours.value];
        lines.push(csv_line(header, names, figures));
    }
    for adjustment in &statement.adjustments {
        let names = vec![format!("Adjustment to {}", adjustment.title)];
        lines.push(csv_line(header, names, [0.0, adjustment.amount.value, 0.0]));
    }
    to_csv(lines)
}

/// `figures` are in the order of the columns.
fn csv_line(header: &StatementHeader, names: Vec<String>, figures: [f64; 3]) -> Vec<String> {
    let mut cells = names;
    cells.resize(row_dimensions(header).len(), String::new());
    cells.extend(figures.map(|figure| figure.to_string()));
    cells.push(header.currency.to_string());
    cells
}

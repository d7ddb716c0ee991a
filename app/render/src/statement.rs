//! One team's statement for one month.

use maud::{Markup, html};

use super::{Document, notices, scrollable_table};
use slicebook_accounting::display::{DisplayNumber, dimension_title, value_title};
use slicebook_accounting::report::{Dimension, Filter, NONE};
use slicebook_accounting::statement::{Statement, StatementHeader, StatementRow, Subtotal};
use slicebook_model::text::{as_spreadsheet_text, to_csv};

pub fn statement(head: &StatementHeader, own: &Statement) -> Document {
    Document {
        title: format!("{}: GPU statement for {}", own.title, head.title),
        subtitle: format!("{} ({}) · {} · In {}", head.title, head.tz, head.state, head.currency),
        is_synthetic: head.synthetic,
        body: body(head, own, &|_| None),
        csv: Some(csv(head, own)),
    }
}

/// For a page that has a heading of its own. `link` gives the address of the report on what passes a filter.
pub fn statement_body(
    head: &StatementHeader,
    own: &Statement,
    link: impl Fn(Filter) -> Option<String>,
) -> String {
    let held = (!head.group_by.iter().any(Dimension::describes_pods))
        .then(|| Filter::is(Dimension::IdleReason, NONE));
    let of_row = |row: &StatementRow| {
        let values = [&own.team].into_iter().chain(&row.group);
        let tests = head
            .group_by
            .iter()
            .zip(values)
            .map(|(dimension, value)| Filter::is(dimension.clone(), value));
        // Idle, shared or not, has rows of its own.
        row.title.is_none().then(|| link(Filter::all(tests.chain(held.clone())))).flatten()
    };
    body(head, own, &of_row).0
}

fn csv(head: &StatementHeader, own: &Statement) -> String {
    let dimensions = &head.group_by[1..];
    let line = |mut names: Vec<String>, figures: [f64; 3]| {
        names.resize(dimensions.len(), String::new());
        names
            .into_iter()
            .chain(figures.map(|figure| figure.to_string()))
            .chain([head.currency.to_string()])
            .collect::<Vec<_>>()
    };
    let of_row = |StatementRow { group, title, amount }: &StatementRow| {
        let names = title
            .iter()
            .cloned()
            .chain(group.iter().map(|value| as_spreadsheet_text(value).into()));
        line(
            names.collect(),
            [amount.gpu_hours.value, amount.cost.value, amount.unpriced_gpu_hours.value],
        )
    };
    let adjustments = own.adjustments.iter().map(|each| {
        line(vec![format!("Adjustment to {}", each.title)], [0.0, each.amount.value, 0.0])
    });
    let header = dimensions
        .iter()
        .map(ToString::to_string)
        .chain(["gpu_hours", "cost", "unpriced_gpu_hours", "currency"].map(String::from));
    to_csv([header.collect()].into_iter().chain(own.rows.iter().map(of_row)).chain(adjustments))
}

fn signed(figure: &DisplayNumber) -> Markup {
    html! { span.change.up[figure.value > 0.0].down[figure.value < 0.0] { (figure.shown) } }
}

fn body(
    head: &StatementHeader,
    own: &Statement,
    link: &dyn Fn(&StatementRow) -> Option<String>,
) -> Markup {
    let dimensions = &head.group_by[1..];
    let unpriced = &own.charged.unpriced_gpu_hours;
    let adjusted_due = own.due.as_ref().filter(|_| !own.adjustments.is_empty());
    let figures = |amount: &Subtotal| {
        html! {
            td.number { (amount.gpu_hours.shown) @if amount.unpriced_gpu_hours.value > 0.0 { small.warning { (amount.unpriced_gpu_hours.shown) " unpriced" } } }
            td.number.cost { (amount.cost.shown) }
        }
    };
    let rows = html! {
        thead { tr {
            @for dimension in dimensions { th scope="col" { (dimension_title(dimension)) } }
            th.number scope="col" { "GPU-hours" }
            th.number scope="col" { "Cost" }
        } }
        tbody {
            @for row in &own.rows {
                tr {
                    @if let Some(title) = &row.title { th.ours scope="row" colspan=(dimensions.len()) { (title) } }
                    @for (place, (dimension, value)) in dimensions.iter().zip(&row.group).enumerate() {
                        @let name = html! { span.name { (value_title(dimension, value)) } };
                        td { @match (place + 1 == dimensions.len()).then(|| link(row)).flatten() { Some(href) => a href=(href) { (name) }, None => (name) } }
                    }
                    (figures(&row.amount))
                }
            }
        }
        tfoot {
            tr { th scope="row" colspan=(dimensions.len()) { (head.title) } (figures(&own.charged)) }
            @for each in &own.adjustments {
                tr.adjustment { th scope="row" colspan=(dimensions.len() + 1) { "Adjustment to " (each.title) } td.number { (each.amount.shown) } }
            }
            @if let Some(due) = adjusted_due { tr { th scope="row" colspan=(dimensions.len() + 1) { "Due" } td.number { (due.shown) } } }
        }
    };
    html! {
        section.card.statement aria-label="Totals" {
            div {
                h2 { @if head.is_charged { "Due" } @else { "Cost" } }
                p.figure { strong { (adjusted_due.unwrap_or(&own.charged.cost).shown) } }
                p.muted { (own.charged.gpu_hours.shown) " GPU-hours" @if head.has_cpu_and_ram { ", with the CPU and RAM held beside them" } }
                p.muted {
                    @if own.idle.gpu_hours.value > 0.0 { (own.idle.cost.shown) " of it is for idle GPUs" }
                    @else if !head.share_idle && head.is_charged { "Idle GPUs are not charged here" }
                }
                @if unpriced.value > 0.0 { p.warning { "This leaves out " (unpriced.shown) " GPU-hours that have no price." } }
            }
            div {
                @if let Some((change, base)) = own.change.as_ref().zip(head.compared_with.as_ref()) {
                    h2 { "Change from " (base) }
                    dl.bridge {
                        dt { "Then" } dd { (change.previous.shown) }
                        dt { "More or fewer hours" } dd { (signed(&change.hours)) }
                        dt { "Price of an hour" } dd { (signed(&change.price)) }
                        dt { "Idle" } dd { (signed(&change.idle)) }
                        dt { (head.title) } dd { (own.charged.cost.shown) }
                    }
                } @else {
                    h2 { "Change" }
                    p.muted { "The data does not cover the month before." }
                }
            }
        }
        (notices(own.settlement.iter().chain(&head.remarks)))
        section.card.breakdown aria-label="Rows" { (scrollable_table("The statement's rows", &rows)) }
    }
}

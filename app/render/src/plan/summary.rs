//! A plan beside today's fleet or another plan: its cost, its capacity, and what does not fit.

use maud::{Markup, html};
use slicebook_accounting::display::ChangeDirection;
use slicebook_model::text::{counted, thousands};
use slicebook_planner::{ComparedFigure, FigureChange, PlanComparison, Scenario, UnplacedWorkload};

use crate::blocks::large_figure;

/// The titles of a comparison's columns.
#[derive(Clone, Copy)]
struct Columns {
    /// `None` where there is nothing to compare with.
    before: Option<&'static str>,
    after: &'static str,
}

/// The plan's outcome in one line, and then its capacity and charges beside today's.
pub fn summary(scenario: &Scenario) -> Markup {
    let comparison = scenario.comparison();
    let (unplaced, unplaced_count) = scenario.unplaced_workloads(None);
    let has_today = !scenario.today.nodes.is_empty();
    let columns = Columns { before: has_today.then_some("Today"), after: "Plan" };
    html! {
        section.card.outcome aria-label="Outcome" {
            (large_figure(&comparison.cost.after, " a month"))
            @if has_today { p { (change_from_today(&comparison.cost)) } }
            p {
                b.fit.warning[unplaced_count > 0] { (fit_verdict(unplaced_count)) }
                @if has_today {
                    span.muted { " · " (counted(scenario.restarts(), "pod")) " would restart" }
                }
            }
        }
        section.card.summary aria-label="The plan beside today" {
            div {
                (comparison_table("Capacity", columns, &comparison.capacity))
                ul.remarks { @for remark in &comparison.remarks { li { (remark) } } }
                (unplaced_list(&unplaced, unplaced_count))
            }
            div { (comparison_table("Charges a month", columns, &comparison.charges)) }
        }
    }
}

/// This plan beside another, in one table.
pub fn side_by_side(comparison: &PlanComparison) -> Markup {
    let mut rows = vec![comparison.cost.clone()];
    rows.extend_from_slice(&comparison.capacity);
    rows.extend_from_slice(&comparison.charges);
    comparison_table("", Columns { before: Some("That plan"), after: "This plan" }, &rows)
}

/// A monthly cost, large, with its change if there is a fleet today.
pub fn cost_beside_today(cost: &ComparedFigure, has_today: bool) -> Markup {
    html! {
        (large_figure(&cost.after, " a month"))
        @if has_today { p { (change_from_today(cost)) } }
    }
}

pub fn fit_verdict(unplaced_count: usize) -> String {
    match unplaced_count {
        0 => "Everything fits".into(),
        1 => "1 workload does not fit".into(),
        count => format!("{} workloads do not fit", thousands(count as u128)),
    }
}

/// The workloads that do not fit, and why. `listed` are the first of `count`.
pub fn unplaced_list(listed: &[UnplacedWorkload], count: usize) -> Markup {
    html! {
        ul.unplaced {
            @for UnplacedWorkload { workload, missing, reason } in listed {
                li { b { (workload) } ", " (missing) ": " (reason) "." }
            }
            @if count > listed.len() {
                li { "And " (counted(count - listed.len(), "more workload")) "." }
            }
        }
    }
}

fn change_from_today(cost: &ComparedFigure) -> Markup {
    html! {
        b class=(change_class(cost.direction)) {
            @match cost.difference {
                FigureChange::Unchanged => "The same as",
                FigureChange::Unknown => "Unpriced nodes hide the change from",
                FigureChange::By(_) => { (cost.change) " from" },
            }
        }
        span.muted { " today's " (cost.before) }
    }
}

fn change_class(direction: ChangeDirection) -> &'static str {
    match direction {
        ChangeDirection::Up => "change up",
        ChangeDirection::Down => "change down",
        ChangeDirection::Level => "muted",
    }
}

fn comparison_table(title: &str, columns: Columns, rows: &[ComparedFigure]) -> Markup {
    let label = if title.is_empty() { "Comparison" } else { title };
    let is_compared = columns.before.is_some();
    html! {
        div.scrolls tabindex="0" role="group" aria-label=(label) {
            table.comparison {
                thead {
                    tr {
                        td { (title) }
                        @if let Some(before) = columns.before { th.number scope="col" { (before) } }
                        th.number scope="col" { (columns.after) }
                        @if is_compared { th.number scope="col" { "Change" } }
                    }
                }
                tbody {
                    @for row in rows {
                        tr {
                            th.name scope="row" { (row.title) }
                            @if is_compared { td.number { (row.before) } }
                            td.number.cost { (row.after) }
                            @if is_compared {
                                td.number.(change_class(row.direction)) { (row.change) }
                            }
                        }
                    }
                }
            }
        }
    }
}

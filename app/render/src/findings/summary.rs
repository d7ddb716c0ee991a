//! The answer at the top of the Findings page: the money at stake, and what cannot wait.

use maud::{Markup, html};
use slicebook_analysis::findings::listing::{FindingList, FindingState, ListedFinding};
use slicebook_analysis::findings::{FindingsTab, NodeIntegrity, NodeState, Severity};
use slicebook_model::text::{counted, thousands};

use super::labels::{integrity_class, integrity_title, severity_title};
use super::view::FindingsView;
use crate::Address;
use crate::strip::percent_of_width;

/// `open` has every open finding of the fleet, whatever the list below is filtered by.
pub fn card(view: &FindingsView, open: &FindingList) -> Markup {
    html! {
        section.card.overview aria-label="Summary" {
            (answer(view, &open.findings))
            (urgent_findings(view, &open.findings))
            div.counts {
                @for severity in Severity::ALL.into_iter().rev() {
                    (severity_count(severity, &open.findings))
                }
                (node_states(view, &open.nodes))
            }
        }
    }
}

/// Findings can cover the same GPUs, so their sum is only an upper bound.
fn answer(view: &FindingsView, findings: &[ListedFinding]) -> Markup {
    if findings.is_empty() {
        return html! { p.lead { "There are no open findings." } };
    }
    let count = counted(findings.len(), "open finding");
    let cost: f64 = findings.iter().filter_map(|finding| finding.cost).sum();
    let hourly: f64 = findings.iter().filter_map(|finding| finding.cost_per_hour).sum();
    let at_stake = if cost > 0.0 {
        view.money.estimate(cost)
    } else if hourly > 0.0 {
        format!("{} an hour", view.money.estimate(hourly))
    } else {
        return html! { p.lead { strong { (count) } ", with no known cost." } };
    };
    let has_unpriced = findings.iter().any(|finding| finding.unpriced_gpu_hours > 0.0);
    html! {
        p.lead {
            @if findings.len() > 1 { "Up to " }
            strong { (at_stake) } " is at stake in " (count)
            @if has_unpriced { ", not counting GPUs that have no price" }
            "."
            @if findings.len() > 1 { " " small.muted { "Findings can overlap." } }
        }
    }
}

/// The list is ordered by cost, where an intruder on one GPU may come last. So high-severity
/// findings that nobody has acknowledged are also shown here, one line for each rule.
fn urgent_findings(view: &FindingsView, findings: &[ListedFinding]) -> Markup {
    let mut by_rule: Vec<Vec<&ListedFinding>> = Vec::new();
    for finding in findings {
        if finding.severity != Severity::High || finding.state != FindingState::Open {
            continue;
        }
        match by_rule.iter_mut().find(|group| group[0].rule == finding.rule) {
            Some(group) => group.push(finding),
            None => by_rule.push(vec![finding]),
        }
    }
    html! {
        @if !by_rule.is_empty() {
            div.urgent {
                h2 { "High severity, whatever the cost" }
                ul { @for group in &by_rule { li { (urgent_line(view, group)) } } }
            }
        }
    }
}

fn urgent_line(view: &FindingsView, of_one_rule: &[&ListedFinding]) -> Markup {
    let first = of_one_rule[0];
    if of_one_rule.len() == 1 {
        return html! { a href=(view.finding_href(first)) { (first.title) } " " (first.summary) };
    }
    let href = view.href(Address { search: Some(first.rule.name().into()), ..Address::default() });
    html! { a href=(href) { (first.title) } " " (counted(of_one_rule.len(), "finding")) }
}

fn severity_count(severity: Severity, findings: &[ListedFinding]) -> Markup {
    let count = findings.iter().filter(|finding| finding.severity == severity).count();
    html! {
        div {
            h2 { (severity_title(severity)) " severity" }
            p.figure { strong.(severity.name())[count > 0] { (thousands(count as u128)) } }
        }
    }
}

fn node_states(view: &FindingsView, nodes: &[NodeState]) -> Markup {
    let total = nodes.len().max(1) as f64;
    let mut bars = Vec::new();
    let mut legend = Vec::new();
    let mut nodes_before = 0;
    for integrity in NodeIntegrity::ALL {
        let count = nodes.iter().filter(|node| node.state == integrity).count();
        let class = integrity_class(integrity);
        bars.push(html! {
            rect.(class)
                x=(percent_of_width(nodes_before as f64 / total))
                width=(percent_of_width(count as f64 / total))
                height="100%" {}
        });
        legend.push(html! {
            li {
                span.swatch.(class) {}
                (integrity_title(integrity)) " " b { (thousands(count as u128)) }
            }
        });
        nodes_before += count;
    }
    html! {
        div.states {
            h2 { a href=(view.tab_href(FindingsTab::Nodes)) { (counted(nodes.len(), "node")) } }
            svg aria-hidden="true" { @for bar in bars { (bar) } }
            ul.legend { @for entry in legend { (entry) } }
        }
    }
}

//! The list of findings, and that of nodes.

use crate::Address;
use maud::{Markup, html};
use slicebook_analysis::findings::FindingStateFilter;
use slicebook_analysis::findings::FindingsTab;

use super::{FindingsView, hidden, severity, tags};
use crate::strip::percent_of_width;
use crate::{scrollable_table, titled_card};
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_analysis::findings::listing::{FindingList, ListedFinding, ListedOverride};
use slicebook_analysis::findings::{NodeIntegrity, Severity};
use slicebook_model::text::{counted, thousands};
use slicebook_model::time::format_duration;

/// Its title, and its class.
fn verdict_words(verdict: NodeIntegrity) -> (&'static str, &'static str) {
    [("Degraded", "bad"), ("Not verifiable", "unknown"), ("Agrees", "good")][verdict as usize]
}

impl FindingsView<'_> {
    /// `open` is of the whole fleet, and `counts` are in the order of [`FindingStateFilter::ALL`].
    pub fn list(&self, listed: &FindingList, open: &FindingList, counts: [usize; 4]) -> Markup {
        let showing = self.query.state.unwrap_or(FindingStateFilter::Open);
        let filter = &self.query.costs.filter;
        html! {
            (self.parts())
            (self.headline(open))
            section.card.findings aria-label="Findings" {
                header {
                    nav.parts aria-label="State" {
                        @for (state, title) in FindingStateFilter::ALL.into_iter().zip(["Open", "Muted", "Resolved", "All"]) {
                            a href=(self.href(Address { state: Some(state), rows: None, ..self.query.clone() })) aria-current=[(state == showing).then_some("page")] {
                                (title) " " small { (thousands(counts[state as usize] as u128)) }
                            }
                        }
                    }
                    (self.search("Find a node, pod or rule"))
                }
                @if *filter != Filter::default() {
                    p.nothing { "Only " code { (filter) } ". " a href=(self.href(Address { costs: Query { filter: Filter::default(), ..self.query.costs.clone() }, ..self.query.clone() })) { "Show all" } }
                }
                @if listed.findings.is_empty() {
                    p.nothing {
                        @if counts[showing as usize] > 0 { "No finding matches." }
                        @else if showing != FindingStateFilter::Open { "There are none." }
                        @else if open.nodes.iter().all(|node| node.state == NodeIntegrity::Agrees) { "Nothing is open, and every node agrees." }
                        @else { "Nothing is open. That says little of the nodes that cannot be verified." }
                    }
                } @else {
                    (scrollable_table("Findings", &html! {
                        thead { tr { th.wide-only scope="col" { "Severity" } th scope="col" { "Finding" } th.wide-only scope="col" { "Where" } th.number.wide-only scope="col" { "Lasted" } th.number scope="col" { "At stake" } } }
                        tbody { @for finding in &listed.findings { (self.line(finding)) } }
                    }))
                }
                (self.more(listed.matching))
            }
            @if showing == FindingStateFilter::Muted && !listed.mutes.is_empty() { (self.mutes(listed)) }
            ul.basis {
                li { "Checked " (self.date(&listed.inspected)) " (" (self.zone.name()) ")" }
                li { "Findings can be about the same GPUs, so what is at stake does not add up" }
            }
        }
    }

    fn headline(&self, open: &FindingList) -> Markup {
        let with =
            |severity| open.findings.iter().filter(|finding| finding.severity == severity).count();
        let counts = NodeIntegrity::ALL
            .map(|state| open.nodes.iter().filter(|node| node.state == state).count());
        let before = |place: usize| {
            counts[..place].iter().sum::<usize>() as f64 / open.nodes.len().max(1) as f64
        };
        html! {
            section.card.tally aria-label="Summary" {
                @for level in Severity::ALL.into_iter().rev() {
                    div { h2 { "Open, " (level.name()) } p.figure { strong.(level.name())[with(level) > 0] { (thousands(with(level) as u128)) } } }
                }
                div.states {
                    h2 { a href=(self.href(Address { part: Some(FindingsTab::Nodes), ..Address::default() })) { (counted(open.nodes.len(), "node")) } }
                    svg aria-hidden="true" {
                        @for (place, state) in NodeIntegrity::ALL.into_iter().enumerate() {
                            rect.(verdict_words(state).1) x=(percent_of_width(before(place))) width=(percent_of_width(before(place + 1) - before(place))) height="100%" {}
                        }
                    }
                    ul.legend { @for (state, count) in NodeIntegrity::ALL.into_iter().zip(counts) { li { span.swatch.(verdict_words(state).1) {} (verdict_words(state).0) " " b { (thousands(count as u128)) } } } }
                }
            }
        }
    }

    fn line(&self, finding: &ListedFinding) -> Markup {
        let [first, last] = [&finding.first_seen, &finding.last_seen]
            .map(|time| self.zone.parse(time).unwrap_or(0));
        html! {
            tr {
                td.wide-only { (severity(finding.severity)) }
                th scope="row" {
                    span.narrow-only { (severity(finding.severity)) " " }
                    a href=(self.href(Address { finding: Some(finding.id.clone()), ..Address::default() })) { (finding.title) } (tags(finding))
                    small { (finding.summary) }
                    small.narrow-only { (finding.node.as_deref().unwrap_or_default()) }
                }
                td.where.wide-only { (finding.node.as_deref().unwrap_or("–")) small { (finding.cluster.as_deref().unwrap_or_default()) } }
                td.number.wide-only { @if last > first { (format_duration(last - first)) } @else { "–" } }
                td.number { (self.stake(finding)) }
            }
        }
    }

    pub(super) fn stake(&self, finding: &ListedFinding) -> Markup {
        let hourly =
            finding.cost_per_hour.map(|hourly| format!("{} an hour", self.money.estimate(hourly)));
        html! {
            @match (finding.cost, hourly) {
                (Some(cost), hourly) => { span.cost { (self.money.estimate(cost)) } small { (hourly.unwrap_or_default()) } }
                (None, Some(hourly)) => span.cost { (hourly) },
                (None, None) if finding.cluster.is_none() => span.muted { "–" },
                (None, None) => span.muted { (format!("{:.1} GPUs", finding.gpus)) },
            }
            @if finding.cost.is_some() && finding.unpriced_gpu_hours > 0.0 {
                small.warning { (format!("{:.1} GPU-hours unpriced", finding.unpriced_gpu_hours)) }
            }
        }
    }

    fn mutes(&self, listed: &FindingList) -> Markup {
        let lines = html! {
            thead { tr { th scope="col" { "Muted" } th.wide-only scope="col" { "Until" } td {} } }
            tbody {
                @for mute in &listed.mutes {
                    tr {
                        th scope="row" { (mute.about) small { (mute.reason) " · " (mute.by) ", " (self.date(&mute.at)) } }
                        td.wide-only { (mute.until.as_ref().map_or("For good".into(), |time| self.date(time))) }
                        td.number { form method="post" name="findings" data-revision=(ListedOverride::revision(Some(mute))) { (hidden("id", &mute.id)) (hidden("action", "clear")) button { "Unmute" } } }
                    }
                }
            }
        };
        titled_card(
            "Mutes",
            "Each also covers findings that open later.",
            &html! {},
            &scrollable_table("Mutes", &lines),
        )
    }

    pub fn nodes(&self, listed: &FindingList) -> Markup {
        let lines = html! {
            thead { tr { th scope="col" { "Node" } th scope="col" { "State" } td.wide-only {} } }
            tbody {
                @for node in listed.nodes.iter().take(self.rows) {
                    @let cluster = Filter::is(Dimension::Cluster, &node.cluster);
                    @let own = Filter::all([cluster.clone(), Filter::is(Dimension::Node, &node.node)]);
                    tr {
                        th.where scope="row" { a href=(self.href(Address { costs: Query { filter: own, ..Query::default() }, state: Some(FindingStateFilter::All), ..Address::default() })) { (node.node) } small { (node.cluster) } }
                        td { span.health.(verdict_words(node.state).1) { (verdict_words(node.state).0) } small { (node.reason) } }
                        td.number.wide-only { a href=(self.href(Address { costs: Query { filter: cluster, ..Query::default() }, part: Some(FindingsTab::Audit), device: Some(node.node.clone()), ..Address::default() })) { "Audit" } }
                    }
                }
            }
        };
        let content = html! { @if listed.nodes.is_empty() { p.nothing { "No node matches." } } @else { (scrollable_table("Nodes", &lines)) } (self.more(listed.nodes.len())) };
        html! { (self.parts()) (titled_card("Nodes", "A node agrees only while all three views of it are fresh.", &self.search("Find a node"), &content)) }
    }
}

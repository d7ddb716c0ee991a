//! The list of findings, and the list of mutes.

use maud::{Markup, html};
use slicebook_accounting::report::Filter;
use slicebook_analysis::findings::listing::{FindingList, ListedFinding, ListedOverride};
use slicebook_analysis::findings::{FindingStateFilter, NodeIntegrity};
use slicebook_model::text::thousands;
use slicebook_model::time::format_duration;

use super::labels::{severity_badge, state_tag};
use super::summary;
use super::view::{FindingsView, hidden_field};
use crate::{Address, scrollable_table, titled_card};

impl FindingsView<'_> {
    /// The page's first tab. `listed` is what the query selects, `open` is every open finding of
    /// the fleet, and `counts` are in the order of [`FindingStateFilter::ALL`].
    pub fn list(&self, listed: &FindingList, open: &FindingList, counts: [usize; 4]) -> Markup {
        let state = self.query.state.unwrap_or(FindingStateFilter::Open);
        html! {
            (self.tabs())
            (summary::card(self, open))
            section.card.findings aria-label="Findings" {
                header {
                    (self.state_tabs(state, counts))
                    (self.search_form("Find a node, pod or rule"))
                }
                (self.filter_note())
                @if listed.findings.is_empty() {
                    p.empty-text { (why_empty(state, counts[state as usize], open)) }
                } @else {
                    (self.findings_table(&listed.findings))
                }
                (self.paging_footer(listed.matching))
            }
            @if state == FindingStateFilter::Muted && !listed.mutes.is_empty() {
                (self.mutes(&listed.mutes))
            }
            ul.footnotes {
                li {
                    "Checked " (self.format_api_time(&listed.inspected))
                    " (" (self.zone.name()) ")"
                }
            }
            details.fold #about-findings {
                summary { "How findings are valued and ordered" }
                p {
                    "What is at stake is the cost of a finding's GPUs since it was first seen, at "
                    "today's prices. The most expensive come first, and acknowledged ones follow "
                    "the others. Findings can cover the same GPUs, so their total is an upper "
                    "bound. To list the findings under a NIST SP 800-53 control, search for its "
                    "id, such as AC-6."
                }
            }
        }
    }

    fn state_tabs(&self, selected: FindingStateFilter, counts: [usize; 4]) -> Markup {
        html! {
            nav.parts aria-label="State" {
                @for (state, count) in FindingStateFilter::ALL.into_iter().zip(counts) {
                    @let query = Address { state: Some(state), rows: None, ..self.query.clone() };
                    a href=(self.href(query)) aria-current=[(state == selected).then_some("page")] {
                        (state_title(state)) " " small { (thousands(count as u128)) }
                    }
                }
            }
        }
    }

    fn filter_note(&self) -> Markup {
        let filter = &self.query.costs.filter;
        if *filter == Filter::default() {
            return html! {};
        }
        let mut unfiltered = self.query.clone();
        unfiltered.costs.filter = Filter::default();
        let href = self.href(unfiltered);
        html! { p.empty-text { "Only " code { (filter) } ". " a href=(href) { "Show all" } } }
    }

    fn findings_table(&self, findings: &[ListedFinding]) -> Markup {
        let content = html! {
            thead { tr {
                th.wide-only scope="col" { "Severity" }
                th scope="col" { "Finding" }
                th.wide-only scope="col" { "Where" }
                th.number.wide-only scope="col" { "Lasted" }
                th.number scope="col" { "At stake" }
            } }
            tbody { @for finding in findings { (self.finding_row(finding)) } }
        };
        scrollable_table("Findings", &content)
    }

    fn finding_row(&self, finding: &ListedFinding) -> Markup {
        let first_seen = self.zone.parse(&finding.first_seen).unwrap_or(0);
        let last_seen = self.zone.parse(&finding.last_seen).unwrap_or(0);
        let duration = last_seen - first_seen;
        html! {
            tr {
                td.wide-only { (severity_badge(finding.severity)) }
                th scope="row" {
                    span.narrow-only { (severity_badge(finding.severity)) " " }
                    a href=(self.finding_href(finding)) { (finding.title) }
                    (state_tag(finding))
                    small { (finding.summary) }
                    small.narrow-only { (finding.node.as_deref().unwrap_or_default()) }
                }
                td.location.wide-only {
                    (finding.node.as_deref().unwrap_or("–"))
                    small { (finding.cluster.as_deref().unwrap_or_default()) }
                }
                td.number.wide-only {
                    @if duration > 0 { (format_duration(duration)) } @else { "–" }
                }
                td.number { (self.at_stake(finding)) }
            }
        }
    }

    fn mutes(&self, mutes: &[ListedOverride]) -> Markup {
        let rows = html! {
            thead { tr {
                th scope="col" { "Muted" }
                th.wide-only scope="col" { "Until" }
                td {}
            } }
            tbody { @for mute in mutes { (self.mute_row(mute)) } }
        };
        let about = "Each also covers findings that open later.";
        titled_card("Mutes", about, &html! {}, &scrollable_table("Mutes", &rows))
    }

    fn mute_row(&self, mute: &ListedOverride) -> Markup {
        let revision = ListedOverride::revision(Some(mute));
        html! {
            tr {
                th scope="row" {
                    (mute.about)
                    small { (mute.reason) " · " (mute.by) ", " (self.format_api_time(&mute.at)) }
                }
                td.wide-only {
                    @match &mute.until {
                        Some(time) => (self.format_api_time(time)),
                        None => "No end date",
                    }
                }
                td.number {
                    form method="post" name="findings" data-revision=(revision) {
                        (hidden_field("id", &mute.id))
                        (hidden_field("action", "clear"))
                        button { "Unmute" }
                    }
                }
            }
        }
    }
}

fn state_title(state: FindingStateFilter) -> &'static str {
    match state {
        FindingStateFilter::Open => "Open",
        FindingStateFilter::Muted => "Muted",
        FindingStateFilter::Resolved => "Resolved",
        FindingStateFilter::All => "All",
    }
}

/// `count` is the number of findings in that state, before any search or filter.
fn why_empty(state: FindingStateFilter, count: usize, open: &FindingList) -> &'static str {
    if count > 0 {
        "No finding matches."
    } else if state != FindingStateFilter::Open {
        "There are none."
    } else if open.nodes.iter().all(|node| node.state == NodeIntegrity::Agrees) {
        "Nothing is open, and every node agrees."
    } else {
        "Nothing is open, but some nodes cannot be verified."
    }
}

//! The Findings page. Its links and forms are plain HTML, which the dashboard follows and sends.

mod budgets;
mod detail;
mod list;
mod timeline;

use crate::Address;
use maud::{Markup, html};
use slicebook_analysis::findings::FindingsTab;

use slicebook_accounting::display::MoneyFormat;
use slicebook_accounting::report::Query;
use slicebook_analysis::findings::Severity;
use slicebook_analysis::findings::listing::{FindingState, ListedFinding};
use slicebook_model::time::{Timestamp, Zone};
pub use timeline::{AuditTimeline, entry_words};

pub struct FindingsView<'a> {
    pub query: &'a Address,
    pub zone: Zone,
    pub money: MoneyFormat,
    pub rows: usize,
    pub can_show_more: bool,
    pub is_snapshot: bool,
}

fn severity(severity: Severity) -> Markup {
    let (class, title) = match severity {
        Severity::High => ("bad", "High"),
        Severity::Medium => ("partial", "Medium"),
        Severity::Low => ("", "Low"),
    };
    html! { span.health.(class) { (title) } }
}

fn tags(finding: &ListedFinding) -> Markup {
    html! {
        @if let Some(control) = &finding.control { " " span.tag title="NIST SP 800-53" { (control) } }
        @if finding.state != FindingState::Open { " " span.tag { (finding.state.name()) } }
    }
}

fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

impl FindingsView<'_> {
    /// Another view of this page, in the same zone.
    fn href(&self, query: Address) -> String {
        format!(
            "?page=findings&{}",
            Address { costs: Query { tz: self.query.costs.tz.clone(), ..query.costs }, ..query }
        )
    }

    fn time(&self, time: Timestamp) -> String {
        self.zone.format(time, "%-d %b %Y, %H:%M")
    }

    /// Of a time as the API gives it.
    fn date(&self, time: &str) -> String {
        self.zone.parse(time).map_or_else(|_| time.into(), |time| self.time(time))
    }

    fn parts(&self) -> Markup {
        let parts = [
            (None, "Findings"),
            (Some(FindingsTab::Nodes), "Nodes"),
            (Some(FindingsTab::Budgets), "Budgets"),
            (Some(FindingsTab::Audit), "Audit"),
        ];
        html! {
            nav.parts aria-label="Findings" {
                @for (part, title) in parts {
                    a href=(self.href(Address { part, ..Address::default() })) aria-current=[(part == self.query.part).then_some("page")] { (title) }
                }
            }
        }
    }

    /// The fields that keep a form on this view, beside those that it has itself.
    fn kept(&self, query: &Address) -> Markup {
        html! { (hidden("page", "findings")) @for (name, value) in form_urlencoded::parse(query.to_string().as_bytes()) { (hidden(&name, &value)) } }
    }

    fn search(&self, label: &str) -> Markup {
        html! {
            form.actions role="search" {
                (self.kept(&Address { search: None, rows: None, ..self.query.clone() }))
                input.find type="search" name="search" aria-label=(label) placeholder=(label) value=[self.query.search.as_deref()];
            }
        }
    }

    fn more(&self, matching: usize) -> Markup {
        html! {
            @if matching > self.rows {
                footer.muted {
                    (self.rows) " of " (matching) " are shown. "
                    @if self.can_show_more { a href=(self.href(Address { rows: Some(self.rows.saturating_mul(4)), ..self.query.clone() })) { "Show more" } }
                }
            }
        }
    }
}

//! The Audit tab: which pods were allocated a device, and which processes used it.

use maud::{Markup, html};
use slicebook_analysis::findings::audit::{AuditEntry, AuditEvent};
use slicebook_model::time::Span;

use super::entry_text::entry_words;
use super::timeline::{self, AuditTimeline, source_title};
use super::view::{FindingsView, query_fields};
use crate::{Address, scrollable_table, titled_card};

/// What a `datetime-local` input takes.
const INPUT_TIME_FORMAT: &str = "%Y-%m-%dT%H:%M";
const LOG_TIME_FORMAT: &str = "%-d %b, %T";

impl FindingsView<'_> {
    /// The Audit tab. `lookup` is `None` until a device is named, and `nodes` are suggested names.
    pub fn audit(&self, lookup: Option<Result<AuditTimeline, String>>, nodes: &[&str]) -> Markup {
        let window = match &lookup {
            Some(Ok(timeline)) => Some(timeline.window),
            Some(Err(_)) | None => None,
        };
        html! {
            (self.tabs())
            (self.audit_form(window, nodes))
            @match lookup {
                None => section.card.empty {
                    h2 { "Who was allocated a device, and who used it?" }
                    p { "Name it above. Without dates, its last day is shown." }
                },
                Some(Err(cause)) => div.notice.failure role="alert" { p.cause { (cause) } },
                Some(Ok(timeline)) => (self.audit_result(&timeline)),
            }
        }
    }

    fn audit_form(&self, window: Option<Span>, nodes: &[&str]) -> Markup {
        let from = window.map(|window| self.zone.format(window.start, INPUT_TIME_FORMAT));
        // The input has no seconds, so the end is rounded up to a whole minute.
        let to = window.map(|window| self.zone.format(window.end + 59, INPUT_TIME_FORMAT));
        let from = from.as_deref().or(self.query.costs.from.as_deref());
        let to = to.as_deref().or(self.query.costs.to.as_deref());
        html! {
            form.card.month-form.query-form aria-label="Audit" {
                (query_fields(&Address { part: self.query.part, ..Address::default() }))
                label.field {
                    "Node, NODE/0 or a device's UUID"
                    input name="device" list="nodes" required value=[self.query.device.as_deref()];
                }
                datalist #nodes { @for node in nodes { option value=(node) {} } }
                @if !self.is_snapshot {
                    label.field { "From" input type="datetime-local" name="from" value=[from]; }
                    label.field { "To" input type="datetime-local" name="to" value=[to]; }
                    label.field { "Time zone" input name="tz" value=(self.zone.name()); }
                }
                button.primary { "Look up" }
            }
        }
    }

    fn audit_result(&self, timeline: &AuditTimeline) -> Markup {
        if timeline.entries.is_empty() {
            return html! {
                section.card.empty {
                    h2 { "There is no data for these dates" }
                    p { "No node of that name is known in this period." }
                }
            };
        }
        let chart = timeline::chart(self, timeline, None);
        let about_chart = "What the device plugin, the scheduler and the hardware reported.";
        let about_log = "The export has every line, with UIDs and process IDs.";
        html! {
            (titled_card("Timeline", about_chart, &html! {}, &chart))
            (titled_card("Audit log", about_log, &html! {}, &self.audit_log(&timeline.entries)))
        }
    }

    fn audit_log(&self, entries: &[AuditEntry]) -> Markup {
        let rows = html! {
            thead { tr {
                th scope="col" { "When" }
                th.wide-only scope="col" { "Source" }
                th scope="col" { "What" }
                th.wide-only scope="col" { "Owner" }
            } }
            tbody { @for entry in entries.iter().take(self.rows) { (self.audit_row(entry)) } }
        };
        html! { (scrollable_table("Audit log", &rows)) (self.paging_footer(entries.len())) }
    }

    fn audit_row(&self, entry: &AuditEntry) -> Markup {
        let is_violation = entry.event == AuditEvent::UsedWithoutAllocation;
        html! {
            tr {
                td.timestamp {
                    @if self.is_snapshot {
                        "In the dump"
                    } @else {
                        (self.zone.format(entry.span.start, LOG_TIME_FORMAT))
                        small { "to " (self.zone.format(entry.span.end, LOG_TIME_FORMAT)) }
                    }
                }
                td.wide-only { (source_title(entry.view)) }
                td.description.high[is_violation] { (entry_words(entry)) }
                td.wide-only { (entry.owner.as_deref().unwrap_or_default()) }
            }
        }
    }
}

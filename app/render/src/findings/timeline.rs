//! The three views on one time axis, and the audit that lists them.

use crate::Address;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use maud::{Markup, html};

use super::FindingsView;
use crate::strip::{self, percent_of_width};
use crate::{scrollable_table, titled_card};
use slicebook_analysis::findings::audit::{AuditEntry, AuditEvent, AuditSource};
use slicebook_model::time::Span;

const LANES_MAX: usize = 12;
const BARS_MAX: usize = 200;

pub struct AuditTimeline {
    pub window: Span,
    pub entries: Vec<AuditEntry>,
}

fn view_title(view: AuditSource) -> &'static str {
    ["Device plugin", "Scheduler", "Hardware"][view as usize]
}

/// What it says, without its times.
pub fn entry_words(entry: &AuditEntry) -> String {
    let device = entry.device.as_ref().map_or("an unknown device", |device| &device.name);
    let path = entry
        .namespace
        .as_ref()
        .zip(entry.pod.as_ref())
        .map(|(namespace, pod)| format!("{namespace}/{pod}"));
    let pod = path.or(entry.pod_uid.as_ref().map(|uid| format!("the pod {uid}")));
    let detail = &entry.detail;
    let of_pod = pod.as_ref().map(|pod| format!(" of {pod}")).unwrap_or_default();
    match entry.event {
        AuditEvent::Advertised => format!("Advertised {detail}"),
        AuditEvent::Allocated => format!("Gave {device} to {}", pod.unwrap_or_default()),
        AuditEvent::Placed => {
            format!(
                "Placed {}: {}",
                pod.unwrap_or_default(),
                detail.split(", ").next().unwrap_or_default()
            )
        }
        AuditEvent::Present => format!("Showed {detail}"),
        AuditEvent::Used => format!("{device} used by {detail}{of_pod}"),
        AuditEvent::UsedWithoutAllocation => {
            format!("{device} used without a grant by {detail}{of_pod}")
        }
        AuditEvent::Loaded => format!("{device} had memory in use"),
        AuditEvent::Idle => format!("{device} was idle"),
        AuditEvent::Unobserved => detail.clone(),
    }
}

fn entry_class(entry: &AuditEntry) -> &'static str {
    match entry.event {
        AuditEvent::UsedWithoutAllocation => "bad",
        AuditEvent::Unobserved => "unknown",
        AuditEvent::Advertised | AuditEvent::Present => "plain",
        AuditEvent::Loaded | AuditEvent::Idle => "partial",
        AuditEvent::Allocated | AuditEvent::Placed | AuditEvent::Used => "paint-held",
    }
}

impl FindingsView<'_> {
    /// `marked` is the time that it is all about.
    pub(super) fn timeline(
        &self,
        AuditTimeline { window, entries }: &AuditTimeline,
        marked: Option<Span>,
    ) -> Markup {
        let part = |seconds| seconds as f64 / window.seconds().max(1) as f64;
        let bar = |span: Span, class: &str| {
            html! { rect.(class) x=(percent_of_width(part(span.start - window.start).min(0.996))) width=(percent_of_width(part(span.seconds()).max(0.004))) height="100%" {} }
        };
        let lane = |words: &str, bars: Markup| html! { li { span { (words) } svg aria-hidden="true" { (bars) } } };
        html! {
            div.views {
                @if let Some(span) = marked.filter(|_| !self.is_snapshot) { section { h3 { "Finding" } ul { (lane("Seen", bar(span.clamped(*window), "bad"))) } } }
                @for view in AuditSource::ALL {
                    @let lanes = lanes(entries, view);
                    section {
                        h3 { (view_title(view)) }
                        ul {
                            @for (words, own) in lanes.iter().take(LANES_MAX) {
                                (lane(words, html! { @for span in Span::union(own.iter().map(|entry| entry.span)).into_iter().take(BARS_MAX) { (bar(span, entry_class(own[0]))) } }))
                            }
                            @if lanes.is_empty() { (lane("Nothing", html! {})) }
                            @if lanes.len() > LANES_MAX { li.muted { "and " (lanes.len() - LANES_MAX) " more" } }
                        }
                    }
                }
                @if !self.is_snapshot { section { h3 {} ul { li { span.muted { (self.time(window.start)) " (" (self.zone.name()) ")" } (strip::time_axis(*window, &self.zone)) } } } }
            }
        }
    }

    pub fn audit(&self, found: Option<Result<AuditTimeline, String>>, nodes: &[&str]) -> Markup {
        let window = found.as_ref().and_then(|found| Some(found.as_ref().ok()?.window));
        let [from, to] = [window.map(|own| own.start), window.map(|own| own.end + 59)]
            .map(|time| Some(self.zone.format(time?, "%Y-%m-%dT%H:%M")));
        html! {
            (self.parts())
            form.card.month-form.asking aria-label="Audit" {
                (self.kept(&Address { part: self.query.part, ..Address::default() }))
                label.field { "Node, NODE/0 or a device's UUID" input name="device" list="nodes" required value=[self.query.device.as_deref()]; }
                datalist #nodes { @for node in nodes { option value=(node) {} } }
                @if !self.is_snapshot {
                    label.field { "From" input type="datetime-local" name="from" value=[from.as_deref().or(self.query.costs.from.as_deref())]; }
                    label.field { "To" input type="datetime-local" name="to" value=[to.as_deref().or(self.query.costs.to.as_deref())]; }
                    label.field { "Time zone" input name="tz" value=(self.zone.name()); }
                }
                button.primary { "Look up" }
            }
            @match found {
                None => section.card.empty { h2 { "Who held and who used a device?" } p { "Name it above. Without dates, its last day is shown." } },
                Some(Err(cause)) => div.notice.failure role="alert" { p.cause { (cause) } },
                Some(Ok(timeline)) if timeline.entries.is_empty() => section.card.empty { h2 { "It was not there then" } p { "No node of that name is known in this period." } },
                Some(Ok(timeline)) => {
                    (titled_card("The three views", "What each said in this period.", &html! {}, &self.timeline(&timeline, None)))
                    (titled_card("Record", "The export has every line, with UIDs and process numbers.", &html! {}, &self.record(&timeline.entries)))
                }
            }
        }
    }

    fn record(&self, entries: &[AuditEntry]) -> Markup {
        let lines = html! {
            thead { tr { th scope="col" { "When" } th.wide-only scope="col" { "View" } th scope="col" { "What" } th.wide-only scope="col" { "Owner" } } }
            tbody {
                @for entry in entries.iter().take(self.rows) {
                    tr {
                        td.when { @if self.is_snapshot { "In the dump" } @else { (self.zone.format(entry.span.start, "%-d %b, %T")) small { "to " (self.zone.format(entry.span.end, "%-d %b, %T")) } } }
                        td.wide-only { (view_title(entry.view)) }
                        td.what.high[entry.event == AuditEvent::UsedWithoutAllocation] { (entry_words(entry)) }
                        td.wide-only { (entry.owner.as_deref().unwrap_or_default()) }
                    }
                }
            }
        };
        html! { (scrollable_table("Record", &lines)) (self.more(entries.len())) }
    }
}

/// Those that say the same together, and what is amiss first.
fn lanes(
    entries: &[AuditEntry],
    view: AuditSource,
) -> IndexMap<String, Vec<&AuditEntry>, RandomState> {
    let mut lanes = IndexMap::<String, Vec<&AuditEntry>, RandomState>::default();
    for entry in entries.iter().filter(|entry| entry.view == view) {
        lanes.entry(entry_words(entry)).or_default().push(entry);
    }
    let rank = |event| {
        (!matches!(event, AuditEvent::UsedWithoutAllocation | AuditEvent::Unobserved), event)
    };
    lanes.sort_by(|_, a, _, b| rank(a[0].event).cmp(&rank(b[0].event)));
    lanes
}

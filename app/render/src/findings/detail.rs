//! One finding, with its evidence and what can be done about it.

use crate::Address;
use slicebook_analysis::findings::FindingsTab;
use std::collections::BTreeSet;

use maud::{Markup, html};

use super::{AuditTimeline, FindingsView, hidden, severity, tags};
use crate::titled_card;
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_analysis::findings::audit::{AuditEntry, AuditEvent};
use slicebook_analysis::findings::listing::{FindingState, ListedFinding, ListedOverride};
use slicebook_analysis::findings::{Detection, Rule};

/// The entries about its card and its pod, or all of the node's allocations where it has neither there.
fn evidence(mut timeline: AuditTimeline, sign: &Detection) -> AuditTimeline {
    let is_of_pod = |entry: &AuditEntry| {
        sign.pod.as_ref().is_some_and(|pod| entry.pod_uid.as_ref() == Some(&pod.uid))
    };
    let is_of_device = |entry: &AuditEntry| {
        sign.device.as_ref().zip(entry.device.as_ref()).is_some_and(|(a, b)| a.id == b.id)
    };
    let own = || timeline.entries.iter().filter(|entry| is_of_pod(entry) || is_of_device(entry));
    let pods: BTreeSet<_> = own().filter_map(|entry| entry.pod_uid.clone()).collect();
    let devices: BTreeSet<_> =
        own().filter_map(|entry| Some(entry.device.as_ref()?.id.clone())).collect();
    let is_general = pods.is_empty() && devices.is_empty();
    timeline.entries.retain(|entry| match entry.event {
        AuditEvent::Advertised | AuditEvent::Present | AuditEvent::Unobserved => true,
        AuditEvent::Placed => {
            is_general || entry.pod_uid.as_ref().is_some_and(|uid| pods.contains(uid))
        }
        AuditEvent::Loaded if sign.rule != Rule::LeftoverMemory => false,
        _ => entry.device.as_ref().is_some_and(|device| devices.contains(&device.id)),
    });
    timeline
}

impl FindingsView<'_> {
    pub fn finding(
        &self,
        finding: &ListedFinding,
        sign: &Detection,
        timeline: Option<AuditTimeline>,
    ) -> Markup {
        let fact = |title: &str, value: Markup| html! { div { dt { (title) } dd { (value) } } };
        let is_dated = sign.span.seconds() > 0 || !self.is_snapshot;
        html! {
            (self.parts())
            section.card.finding aria-label="Finding" {
                div { h2 { (severity(finding.severity)) " " (finding.title) (tags(finding)) } p { (finding.summary) } }
                dl {
                    (fact("At stake", html! { (self.stake(finding)) small { (finding.stake) } }))
                    (fact("First seen", html! { @if is_dated { (self.date(&finding.first_seen)) } @else { "A dump does not say" } }))
                    (fact("Last seen", html! { (self.date(&finding.last_seen)) @if let Some(time) = &finding.resolved { small { "Resolved " (self.date(time)) } } }))
                    @if let Some(cluster) = &finding.cluster {
                        @match &finding.node { Some(node) => (fact("Node", html! { (node) small { (cluster) } })), None => (fact("Cluster", html! { (cluster) })) }
                    }
                    @if let Some(device) = &finding.device { (fact("Device", html! { (device.name) small { (device.id.card) } })) }
                    @if let Some(pod) = &finding.pod {
                        (fact("Pod", html! { (pod.namespace) "/" (pod.name) small { @if let Some(owner) = &pod.owner { "Owner: " (owner) } } }))
                        (fact("Allocation", html! {
                            @match &pod.bound {
                                Some(time) => { "Bound " (self.date(time)) small { (pod.allocated.as_deref().unwrap_or("No GPU")) } }
                                None => "None yet",
                            }
                        }))
                    }
                }
                div.next { h3 { "What to check next" } p { (finding.next) } (self.way_on(sign)) }
            }
            @if let Some(timeline) = timeline {
                @let audit = self.audit_link(sign, &timeline);
                (titled_card("The three views", "What each said around that time.", &audit, &self.timeline(&evidence(timeline, sign), Some(sign.span))))
            }
            (self.marking(finding, sign))
        }
    }

    fn way_on(&self, sign: &Detection) -> Markup {
        let (href, title) = match (sign.rule, &sign.pod) {
            (Rule::WrongShape, _) => ("?page=plan".into(), "Open the planner"),
            (Rule::SilentWatch | Rule::NoCollector | Rule::Unattributed, _) => {
                ("?page=sources".into(), "Go to Sources")
            }
            (Rule::Unpriced, _) => ("?page=prices".into(), "Go to Prices"),
            (Rule::Unowned, _) => ("?page=owners".into(), "Go to Owners"),
            (Rule::OverBudget | Rule::BudgetForecast, _) => (
                self.href(Address { part: Some(FindingsTab::Budgets), ..Address::default() }),
                "Go to Budgets",
            ),
            (Rule::IdleHold | Rule::Overrun | Rule::UseLeap | Rule::Slowdown, Some(pod))
                if !self.is_snapshot =>
            {
                let query = Address::from(Query {
                    filter: Filter::all([
                        Filter::is(Dimension::Namespace, &pod.namespace),
                        Filter::is(Dimension::Workload, &pod.workload),
                    ]),
                    group_by: vec![Dimension::Workload],
                    ..Query::default()
                });
                (format!("?page=efficiency&range=7d&{query}"), "See its efficiency")
            }
            _ => return html! {},
        };
        html! { a.button href=(href) { (title) } }
    }

    fn audit_link(&self, sign: &Detection, timeline: &AuditTimeline) -> Markup {
        let filter = Filter::is(Dimension::Cluster, sign.cluster.as_deref().unwrap_or_default());
        let query = Address {
            costs: Query { filter, ..Query::default() },
            part: Some(FindingsTab::Audit),
            device: sign.node.clone(),
            ..Address::default()
        };
        let dates = [timeline.window.start, timeline.window.end]
            .map(|time| self.zone.format_shortest(time).into());
        html! { a href=(self.href(if self.is_snapshot { query } else { query.between(dates) })) { "Audit the whole node" } }
    }

    fn marking(&self, finding: &ListedFinding, sign: &Detection) -> Markup {
        let revision = ListedOverride::revision(finding.mark.as_ref());
        let form = |action: &str, fields: Markup| html! { form method="post" name="findings" data-revision=(revision) { (hidden("id", &finding.id)) (hidden("action", action)) (fields) } };
        let reason =
            html! { label.field { "Reason" input name="reason" required maxlength="500"; } };
        let is_muted = finding.mark.as_ref().is_some_and(|mark| mark.id != finding.id);
        html! {
            section.card.marking aria-label="Acknowledge or mute" {
                @if let Some(mark) = &finding.mark {
                    div {
                        h2 { @if is_muted { "Muted" } @else { "Acknowledged" } }
                        p { (mark.reason) }
                        p.muted { (mark.by) ", " (self.date(&mark.at)) @if let Some(time) = &mark.until { ", until " (self.date(time)) } }
                        (form("clear", html! { button { @if is_muted { "Unmute" } @else { "Take it back" } } }))
                    }
                } @else if finding.state == FindingState::Open {
                    (form("acknowledge", html! { div { h2 { "Acknowledge" } p.muted { "It stays open until it resolves, but no longer fails scripts." } } (reason) button { "Acknowledge" } }))
                }
                @if !is_muted {
                    (form("mute", html! {
                        div { h2 { "Mute" } p.muted { "Nobody is told of this rule for " (sign.mute_scope()) "." } }
                        div.fields { (reason) label.field { "For" select name="days" { option value="7" { "A week" } option value="30" { "30 days" } option value="" { "Good" } } } }
                        button { "Mute" }
                    }))
                }
            }
        }
    }
}

//! One finding, with its evidence and the forms that acknowledge or mute it.

use std::collections::BTreeSet;

use maud::{Markup, html};
use slicebook_accounting::report::{Dimension, Filter, Query};
use slicebook_analysis::findings::audit::AuditEvent;
use slicebook_analysis::findings::listing::{
    FindingState, ListedFinding, ListedOverride, ListedPod,
};
use slicebook_analysis::findings::{Detection, FindingsTab, Rule};

use super::labels::{severity_badge, state_tag};
use super::timeline::{self, AuditTimeline};
use super::view::{FindingsView, hidden_field};
use crate::{Address, titled_card};

impl FindingsView<'_> {
    /// The page of one finding. `timeline` is its node's, if it has a node.
    pub fn finding(
        &self,
        finding: &ListedFinding,
        detection: &Detection,
        timeline: Option<AuditTimeline>,
    ) -> Markup {
        html! {
            (self.tabs())
            section.card.finding aria-label="Finding" {
                div {
                    h2 {
                        (severity_badge(finding.severity)) " " (finding.title) (state_tag(finding))
                    }
                    p { (finding.summary) }
                }
                (self.facts(finding, detection))
                div.next {
                    h3 { "What to check next" }
                    p { (finding.next) }
                    (self.next_step_link(detection))
                }
                @if let Some(control) = &finding.control {
                    details.fold #compliance {
                        summary { "Compliance" }
                        p { "This rule supports the NIST SP 800-53 control " (control) "." }
                    }
                }
            }
            @if let Some(timeline) = timeline { (self.evidence_card(detection, timeline)) }
            (self.override_forms(finding, detection))
        }
    }

    fn facts(&self, finding: &ListedFinding, detection: &Detection) -> Markup {
        let at_stake = html! { (self.at_stake(finding)) small { (finding.stake) } };
        let first_seen = if detection.span.seconds() > 0 || !self.is_snapshot {
            self.format_api_time(&finding.first_seen)
        } else {
            "A dump does not say".into()
        };
        let last_seen = html! {
            (self.format_api_time(&finding.last_seen))
            @if let Some(time) = &finding.resolved {
                small { "Resolved " (self.format_api_time(time)) }
            }
        };
        html! {
            dl {
                (fact("At stake", at_stake))
                (fact("First seen", html! { (first_seen) }))
                (fact("Last seen", last_seen))
                @if let Some(cluster) = &finding.cluster {
                    @match &finding.node {
                        Some(node) => (fact("Node", html! { (node) small { (cluster) } })),
                        None => (fact("Cluster", html! { (cluster) })),
                    }
                }
                @if let Some(device) = &finding.device {
                    (fact("Device", html! { (device.name) small { (device.id.card) } }))
                }
                @if let Some(pod) = &finding.pod { (self.pod_facts(pod)) }
            }
        }
    }

    fn pod_facts(&self, pod: &ListedPod) -> Markup {
        let name = html! {
            (pod.namespace) "/" (pod.name)
            small { @if let Some(owner) = &pod.owner { "Owner: " (owner) } }
        };
        let allocation = match &pod.bound {
            Some(time) => html! {
                "Bound " (self.format_api_time(time))
                small { (pod.allocated.as_deref().unwrap_or("No GPU")) }
            },
            None => html! { "None yet" },
        };
        html! { (fact("Pod", name)) (fact("Allocation", allocation)) }
    }

    /// A button to the page that helps with this rule, if there is one.
    fn next_step_link(&self, detection: &Detection) -> Markup {
        match (detection.rule, &detection.pod) {
            (Rule::WrongShape, _) => link_button("?page=plan", "Open the planner"),
            (Rule::SilentWatch | Rule::NoCollector | Rule::Unattributed, _) => {
                link_button("?page=sources", "Go to Sources")
            }
            (Rule::Unpriced, _) => link_button("?page=prices", "Go to Prices"),
            (Rule::Unowned, _) => link_button("?page=owners", "Go to Owners"),
            (Rule::OverBudget | Rule::BudgetForecast, _) => {
                link_button(&self.tab_href(FindingsTab::Budgets), "Go to Budgets")
            }
            (Rule::IdleHold | Rule::Overrun | Rule::UseLeap | Rule::Slowdown, Some(pod))
                if !self.is_snapshot =>
            {
                let filter = Filter::all([
                    Filter::is(Dimension::Namespace, &pod.namespace),
                    Filter::is(Dimension::Workload, &pod.workload),
                ]);
                let group_by = vec![Dimension::Workload];
                let query = Query { filter, group_by, ..Query::default() };
                link_button(&format!("?page=efficiency&range=7d&{query}"), "See its efficiency")
            }
            _ => html! {},
        }
    }

    fn evidence_card(&self, detection: &Detection, mut timeline: AuditTimeline) -> Markup {
        let audit_href = self.audit_href(detection, &timeline);
        keep_relevant_entries(&mut timeline, detection);
        titled_card(
            "Evidence",
            "What the device plugin, the scheduler and the hardware reported around that time.",
            &html! { a href=(audit_href) { "Audit the whole node" } },
            &timeline::chart(self, &timeline, Some(detection.span)),
        )
    }

    fn audit_href(&self, detection: &Detection, timeline: &AuditTimeline) -> String {
        let cluster = detection.cluster.as_deref().unwrap_or_default();
        let query = Address {
            part: Some(FindingsTab::Audit),
            device: detection.node.clone(),
            costs: Query { filter: Filter::is(Dimension::Cluster, cluster), ..Query::default() },
            ..Address::default()
        };
        if self.is_snapshot {
            return self.href(query);
        }
        let from = self.zone.format_shortest(timeline.window.start);
        let to = self.zone.format_shortest(timeline.window.end);
        self.href(query.between([from.into(), to.into()]))
    }

    fn override_forms(&self, finding: &ListedFinding, detection: &Detection) -> Markup {
        // An acknowledgement has the finding's id. A mute has the id of a pattern.
        let is_muted = finding.mark.as_ref().is_some_and(|active| active.id != finding.id);
        html! {
            section.card.override-forms aria-label="Acknowledge or mute" {
                @if let Some(active) = &finding.mark {
                    (self.active_override(finding, active, is_muted))
                } @else if finding.state == FindingState::Open {
                    (acknowledge_form(finding))
                }
                @if !is_muted { (mute_form(finding, detection)) }
            }
        }
    }

    fn active_override(
        &self,
        finding: &ListedFinding,
        active: &ListedOverride,
        is_muted: bool,
    ) -> Markup {
        let undo = html! { button { @if is_muted { "Unmute" } @else { "Take it back" } } };
        html! {
            div {
                h2 { @if is_muted { "Muted" } @else { "Acknowledged" } }
                p { (active.reason) }
                p.muted {
                    (active.by) ", " (self.format_api_time(&active.at))
                    @if let Some(time) = &active.until { ", until " (self.format_api_time(time)) }
                }
                (override_form(finding, "clear", undo))
            }
        }
    }
}

fn fact(title: &str, value: Markup) -> Markup {
    html! { div { dt { (title) } dd { (value) } } }
}

fn link_button(href: &str, label: &str) -> Markup {
    html! { a.button href=(href) { (label) } }
}

fn override_form(finding: &ListedFinding, action: &str, fields: Markup) -> Markup {
    let revision = ListedOverride::revision(finding.mark.as_ref());
    html! {
        form method="post" name="findings" data-revision=(revision) {
            (hidden_field("id", &finding.id))
            (hidden_field("action", action))
            (fields)
        }
    }
}

fn reason_field() -> Markup {
    html! { label.field { "Reason" input name="reason" required maxlength="500"; } }
}

fn acknowledge_form(finding: &ListedFinding) -> Markup {
    let fields = html! {
        div {
            h2 { "Acknowledge" }
            p.muted { "It stays open until it resolves, but no longer fails scripts." }
        }
        (reason_field())
        button { "Acknowledge" }
    };
    override_form(finding, "acknowledge", fields)
}

fn mute_form(finding: &ListedFinding, detection: &Detection) -> Markup {
    let fields = html! {
        div {
            h2 { "Mute" }
            p.muted { "This rule sends no notifications for " (detection.mute_scope()) "." }
        }
        div.fields {
            (reason_field())
            label.field {
                "Duration"
                select name="days" {
                    option value="7" { "A week" }
                    option value="30" { "30 days" }
                    option value="" { "No end date" }
                }
            }
        }
        button { "Mute" }
    };
    override_form(finding, "mute", fields)
}

/// Keeps the entries about the finding's device and pod, and about those that they were paired
/// with. If the timeline has neither, all of the node's pod placements stay.
fn keep_relevant_entries(timeline: &mut AuditTimeline, detection: &Detection) {
    let own_pod = detection.pod.as_ref().map(|pod| &pod.uid);
    let own_device = detection.device.as_ref().map(|device| &device.id);
    let mut pods = BTreeSet::new();
    let mut devices = BTreeSet::new();
    for entry in &timeline.entries {
        let pod = entry.pod_uid.as_ref();
        let device = entry.device.as_ref().map(|device| &device.id);
        if (pod.is_some() && pod == own_pod) || (device.is_some() && device == own_device) {
            pods.extend(pod.cloned());
            devices.extend(device.cloned());
        }
    }
    let is_about_node = pods.is_empty() && devices.is_empty();
    timeline.entries.retain(|entry| match entry.event {
        AuditEvent::Advertised | AuditEvent::Present | AuditEvent::Unobserved => true,
        AuditEvent::Placed => {
            is_about_node || entry.pod_uid.as_ref().is_some_and(|uid| pods.contains(uid))
        }
        AuditEvent::Loaded if detection.rule != Rule::LeftoverMemory => false,
        AuditEvent::Loaded
        | AuditEvent::Allocated
        | AuditEvent::Used
        | AuditEvent::UsedWithoutAllocation
        | AuditEvent::Idle => {
            entry.device.as_ref().is_some_and(|device| devices.contains(&device.id))
        }
    });
}

//! The badges and tags of severities, finding states and node states.

use maud::{Markup, html};
use slicebook_analysis::findings::listing::{FindingState, ListedFinding};
use slicebook_analysis::findings::{NodeIntegrity, Severity};

pub fn severity_title(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "High",
        Severity::Medium => "Medium",
        Severity::Low => "Low",
    }
}

pub fn severity_badge(severity: Severity) -> Markup {
    let class = match severity {
        Severity::High => "bad",
        Severity::Medium => "partial",
        Severity::Low => "",
    };
    html! { span.health.(class) { (severity_title(severity)) } }
}

/// Nothing for an open finding, which is the usual case.
pub fn state_tag(finding: &ListedFinding) -> Markup {
    html! { @if finding.state != FindingState::Open { " " span.tag { (finding.state.name()) } } }
}

pub fn integrity_title(integrity: NodeIntegrity) -> &'static str {
    match integrity {
        NodeIntegrity::Degraded => "Degraded",
        NodeIntegrity::NotVerifiable => "Not verifiable",
        NodeIntegrity::Agrees => "Agrees",
    }
}

pub fn integrity_class(integrity: NodeIntegrity) -> &'static str {
    match integrity {
        NodeIntegrity::Degraded => "bad",
        NodeIntegrity::NotVerifiable => "unknown",
        NodeIntegrity::Agrees => "good",
    }
}

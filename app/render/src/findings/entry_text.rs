//! Describes an audit entry in one line, for the page and the command line.

use slicebook_analysis::findings::audit::{AuditEntry, AuditEvent};

/// What an entry says, without its times.
pub fn entry_words(entry: &AuditEntry) -> String {
    let device = entry.device.as_ref().map_or("an unknown device", |device| &device.name);
    let detail = &entry.detail;
    let pod = pod_name(entry).unwrap_or_default();
    let of_pod = if pod.is_empty() { String::new() } else { format!(" of {pod}") };
    match entry.event {
        AuditEvent::Advertised => format!("Advertised {detail}"),
        AuditEvent::Allocated => format!("Allocated {device} to {pod}"),
        AuditEvent::Placed => {
            let request = detail.split(", ").next().unwrap_or_default();
            format!("Placed {pod}: {request}")
        }
        AuditEvent::Present => format!("Showed {detail}"),
        AuditEvent::Used => format!("{device} used by {detail}{of_pod}"),
        AuditEvent::UsedWithoutAllocation => {
            format!("{device} used without an allocation by {detail}{of_pod}")
        }
        AuditEvent::Loaded => format!("{device} had memory in use"),
        AuditEvent::Idle => format!("{device} was idle"),
        AuditEvent::Unobserved => detail.clone(),
    }
}

/// A process may belong to a pod that is known only by its UID.
fn pod_name(entry: &AuditEntry) -> Option<String> {
    match (&entry.namespace, &entry.pod) {
        (Some(namespace), Some(pod)) => Some(format!("{namespace}/{pod}")),
        _ => Some(format!("the pod {}", entry.pod_uid.as_ref()?)),
    }
}

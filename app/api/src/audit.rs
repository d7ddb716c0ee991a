//! The audit export, and the traces that it and a finding's timeline need.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::AuditRequest;
use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::report::{Dimension, Period, Query, ReportError};
use slicebook_analysis::findings::Sign;
use slicebook_analysis::findings::audit::{self, Entry, Target};
use slicebook_analysis::findings::listing::{Column, cell, sheet};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, MINUTE, Second, Span, rfc3339};

const AUDIT_SECONDS_MAX: Second = 31 * DAY;
const TIMELINE_SECONDS_MAX: Second = 7 * DAY;
const TIMELINE_MARGIN_MIN: Second = 15 * MINUTE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Audit {
    pub synthetic: bool,
    pub from: String,
    pub to: String,
    /// In order of time, each cut to the period.
    pub entries: Vec<Entry>,
}

/// The nodes and devices that are looked at, and for when.
pub struct Lookup {
    pub targets: BTreeSet<Target>,
    pub window: Span,
}

impl Lookup {
    pub(super) fn of_finding(books: &Books, sign: &Sign) -> Option<Lookup> {
        let target = Target { cluster: sign.cluster.clone()?, node: sign.node.clone()?, device: None };
        let margin = (sign.span.seconds().min(TIMELINE_SECONDS_MAX) / 4).max(TIMELINE_MARGIN_MIN);
        let end = (sign.span.end + margin).min(books.observed_until(&target.cluster)?.max(sign.span.end));
        let window = Span::new((sign.span.start - margin).max(end - TIMELINE_SECONDS_MAX), end);
        Some(Lookup { targets: [target].into(), window: books.snapshot_hour().unwrap_or(window) })
    }

    /// Without dates it is the last day that was observed.
    pub(super) fn of_audit(
        books: &Books,
        query: &Query,
        device: Option<&Text>,
        now: Second,
    ) -> Result<Lookup, ReportError> {
        let refuse = |name: &str, cause: String| ReportError::Parameter { name: name.into(), cause };
        let name = device.ok_or_else(|| refuse("device", "name the node or the device to audit.".into()))?;
        let mut targets = audit::targets(books, name).map_err(|cause| refuse("device", cause))?;
        if query.filter.tests().iter().any(|test| test.dimension != Dimension::Cluster) {
            return Err(refuse(
                "filter",
                "an audit shows everyone on the device, so only `cluster` can narrow it.".into(),
            ));
        }
        targets.retain(|target| query.filter.admits(|_| Some(&target.cluster)));
        let mut window = Period::of(query, books, now)?.window;
        if query.from.is_none() && query.range.is_none() {
            window.start = window.start.max(window.end - DAY);
        }
        if window.seconds() > AUDIT_SECONDS_MAX {
            return Err(refuse("to", "an audit covers at most 31 days. Give both ends of a shorter period.".into()));
        }
        Ok(Lookup { targets, window })
    }

    pub(super) fn entries(&self, books: &Books) -> Vec<Entry> {
        self.targets.iter().flat_map(|target| audit::entries(books, target, self.window)).collect()
    }
}

pub fn audit(books: &Books, request: &AuditRequest, now: Second) -> Result<Audit, ReportError> {
    let lookup = Lookup::of_audit(books, &request.costs, request.device.as_ref(), now)?;
    let [from, to] = [lookup.window.start, lookup.window.end].map(rfc3339);
    Ok(Audit { synthetic: books.provenance == Provenance::Demo, from, to, entries: lookup.entries(books) })
}

impl Audit {
    pub fn to_csv(&self) -> String {
        let columns: [Column<Entry>; 15] = [
            ("from", |own| cell(&own.from)),
            ("to", |own| cell(&own.to)),
            ("cluster", |own| cell(&own.cluster)),
            ("node", |own| cell(&own.node)),
            ("view", |own| cell(&own.view.name())),
            ("event", |own| cell(&own.event.name())),
            ("card", |own| cell(&own.device.as_ref()?.id.card)),
            ("instance", |own| cell(&own.device.as_ref()?.id.instance?)),
            ("device", |own| cell(&own.device.as_ref()?.name)),
            ("namespace", |own| cell(own.namespace.as_ref()?)),
            ("pod", |own| cell(own.pod.as_ref()?)),
            ("pod_uid", |own| cell(own.pod_uid.as_ref()?)),
            ("owner", |own| cell(own.owner.as_ref()?)),
            ("pid", |own| cell(&own.pid?)),
            ("detail", |own| cell(&own.detail)),
        ];
        sheet(&columns, &self.entries)
    }
}

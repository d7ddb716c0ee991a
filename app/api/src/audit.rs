//! The audit log of a device, and which traces it and a finding's timeline need.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::history::{LedgerSpans, NodeChoice};
use slicebook_accounting::report::{Dimension, Query, ReportError, ReportPeriod};
use slicebook_analysis::findings::Detection;
use slicebook_analysis::findings::audit::{self, AuditEntry, AuditTarget};
use slicebook_analysis::findings::listing::{CsvColumn, csv_cell, csv_table};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, MINUTE, Seconds, Span, Timestamp, rfc3339};

use crate::request::AuditRequest;

const AUDIT_SECONDS_MAX: Seconds = 31 * DAY;
const TIMELINE_SECONDS_MAX: Seconds = 7 * DAY;
const TIMELINE_MARGIN_MIN: Seconds = 15 * MINUTE;

/// Which pods were allocated a device and which processes used it, over a period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditLog {
    pub synthetic: bool,
    pub from: String,
    pub to: String,
    /// In order of time, each cut to the period.
    pub entries: Vec<AuditEntry>,
}

/// The nodes and devices whose traces a request needs, and the period.
pub struct TraceLookup {
    pub targets: BTreeSet<AuditTarget>,
    pub window: Span,
}

impl TraceLookup {
    /// A finding's node, from a little before it to a little after. `None` if it has no node.
    pub(crate) fn of_finding(cost_model: &CostModel, detection: &Detection) -> Option<TraceLookup> {
        let cluster = detection.cluster.clone()?;
        let node = detection.node.clone()?;
        let span = detection.span;
        let margin = (span.seconds().min(TIMELINE_SECONDS_MAX) / 4).max(TIMELINE_MARGIN_MIN);
        let observed_until = cost_model.observed_until(&cluster)?.max(span.end);
        let end = (span.end + margin).min(observed_until);
        let start = (span.start - margin).max(end - TIMELINE_SECONDS_MAX);
        Some(TraceLookup {
            targets: [AuditTarget { cluster, node, device: None }].into(),
            window: cost_model.snapshot_hour().unwrap_or(Span::new(start, end)),
        })
    }

    /// The device that an audit names. Without dates, the period is the last day observed.
    pub(crate) fn of_audit(
        cost_model: &CostModel,
        query: &Query,
        device: Option<&Text>,
        now: Timestamp,
    ) -> Result<TraceLookup, ReportError> {
        let Some(name) = device else {
            return Err(ReportError::parameter("device", "name the node or the device to audit."));
        };

        let conditions = query.filter.conditions();
        if conditions.iter().any(|condition| condition.dimension != Dimension::Cluster) {
            return Err(ReportError::parameter(
                "filter",
                "an audit shows everyone on the device, so only `cluster` can narrow it.",
            ));
        }

        let mut window = ReportPeriod::resolve(query, cost_model, now)?.window;
        if query.from.is_none() && query.range.is_none() {
            window.start = window.start.max(window.end - DAY);
        }
        if window.seconds() > AUDIT_SECONDS_MAX {
            return Err(ReportError::parameter(
                "to",
                "an audit covers at most 31 days. Give both ends of a shorter period.",
            ));
        }
        let with_nodes =
            cost_model.with_ledger(&NodeChoice::WithGpus, |_| LedgerSpans::of_nodes(window))?;
        let mut targets = audit::targets(&with_nodes, name)
            .map_err(|cause| ReportError::parameter("device", &cause))?;
        targets.retain(|target| query.filter.matches(|_| Some(&target.cluster)));
        Ok(TraceLookup { targets, window })
    }

    pub(crate) fn entries(&self, cost_model: &CostModel) -> Result<Vec<AuditEntry>, ReportError> {
        let nodes = NodeChoice::Named(self.targets.iter().map(|it| it.node.clone()).collect());
        let with_rows = cost_model.with_rows(&nodes, self.window)?;
        Ok(self
            .targets
            .iter()
            .flat_map(|target| audit::entries(&with_rows, target, self.window))
            .collect())
    }
}

pub fn audit(
    cost_model: &CostModel,
    request: &AuditRequest,
    now: Timestamp,
) -> Result<AuditLog, ReportError> {
    let lookup = TraceLookup::of_audit(cost_model, &request.costs, request.device.as_ref(), now)?;
    Ok(AuditLog {
        synthetic: cost_model.provenance == Provenance::Demo,
        from: rfc3339(lookup.window.start),
        to: rfc3339(lookup.window.end),
        entries: lookup.entries(cost_model)?,
    })
}

impl AuditLog {
    pub fn to_csv(&self) -> String {
        let columns: [CsvColumn<AuditEntry>; 15] = [
            ("from", |entry| csv_cell(&entry.from)),
            ("to", |entry| csv_cell(&entry.to)),
            ("cluster", |entry| csv_cell(&entry.cluster)),
            ("node", |entry| csv_cell(&entry.node)),
            ("view", |entry| csv_cell(&entry.view.name())),
            ("event", |entry| csv_cell(&entry.event.name())),
            ("card", |entry| csv_cell(&entry.device.as_ref()?.id.card)),
            ("instance", |entry| csv_cell(&entry.device.as_ref()?.id.instance?)),
            ("device", |entry| csv_cell(&entry.device.as_ref()?.name)),
            ("namespace", |entry| csv_cell(entry.namespace.as_ref()?)),
            ("pod", |entry| csv_cell(entry.pod.as_ref()?)),
            ("pod_uid", |entry| csv_cell(entry.pod_uid.as_ref()?)),
            ("owner", |entry| csv_cell(entry.owner.as_ref()?)),
            ("pid", |entry| csv_cell(&entry.pid?)),
            ("detail", |entry| csv_cell(&entry.detail)),
        ];
        csv_table(&columns, &self.entries)
    }
}

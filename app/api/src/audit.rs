//! The audit export, and the traces that it and a finding's timeline need.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::AuditRequest;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::report::{Dimension, Query, ReportError, ReportPeriod};
use slicebook_analysis::findings::Detection;
use slicebook_analysis::findings::audit::{self, AuditEntry, AuditTarget};
use slicebook_analysis::findings::listing::{CsvColumn, csv_cell, csv_table};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, MINUTE, Span, Timestamp, rfc3339};

const AUDIT_SECONDS_MAX: Timestamp = 31 * DAY;
const TIMELINE_SECONDS_MAX: Timestamp = 7 * DAY;
const TIMELINE_MARGIN_MIN: Timestamp = 15 * MINUTE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AuditLog {
    pub synthetic: bool,
    pub from: String,
    pub to: String,
    /// In order of time, each cut to the period.
    pub entries: Vec<AuditEntry>,
}

/// The nodes and devices that are looked at, and for when.
pub struct TraceLookup {
    pub targets: BTreeSet<AuditTarget>,
    pub window: Span,
}

impl TraceLookup {
    pub(super) fn of_finding(cost_model: &CostModel, sign: &Detection) -> Option<TraceLookup> {
        let target =
            AuditTarget { cluster: sign.cluster.clone()?, node: sign.node.clone()?, device: None };
        let margin = (sign.span.seconds().min(TIMELINE_SECONDS_MAX) / 4).max(TIMELINE_MARGIN_MIN);
        let end = (sign.span.end + margin)
            .min(cost_model.observed_until(&target.cluster)?.max(sign.span.end));
        let window = Span::new((sign.span.start - margin).max(end - TIMELINE_SECONDS_MAX), end);
        Some(TraceLookup {
            targets: [target].into(),
            window: cost_model.snapshot_hour().unwrap_or(window),
        })
    }

    /// Without dates it is the last day that was observed.
    pub(super) fn of_audit(
        cost_model: &CostModel,
        query: &Query,
        device: Option<&Text>,
        now: Timestamp,
    ) -> Result<TraceLookup, ReportError> {
        let refuse =
            |name: &str, cause: String| ReportError::Parameter { name: name.into(), cause };
        let name = device
            .ok_or_else(|| refuse("device", "name the node or the device to audit.".into()))?;
        let mut targets =
            audit::targets(cost_model, name).map_err(|cause| refuse("device", cause))?;
        if query.filter.conditions().iter().any(|test| test.dimension != Dimension::Cluster) {
            return Err(refuse(
                "filter",
                "an audit shows everyone on the device, so only `cluster` can narrow it.".into(),
            ));
        }
        targets.retain(|target| query.filter.matches(|_| Some(&target.cluster)));
        let mut window = ReportPeriod::resolve(query, cost_model, now)?.window;
        if query.from.is_none() && query.range.is_none() {
            window.start = window.start.max(window.end - DAY);
        }
        if window.seconds() > AUDIT_SECONDS_MAX {
            return Err(refuse(
                "to",
                "an audit covers at most 31 days. Give both ends of a shorter period.".into(),
            ));
        }
        Ok(TraceLookup { targets, window })
    }

    pub(super) fn entries(&self, cost_model: &CostModel) -> Vec<AuditEntry> {
        self.targets
            .iter()
            .flat_map(|target| audit::entries(cost_model, target, self.window))
            .collect()
    }
}

pub fn audit(
    cost_model: &CostModel,
    request: &AuditRequest,
    now: Timestamp,
) -> Result<AuditLog, ReportError> {
    let lookup = TraceLookup::of_audit(cost_model, &request.costs, request.device.as_ref(), now)?;
    let [from, to] = [lookup.window.start, lookup.window.end].map(rfc3339);
    Ok(AuditLog {
        synthetic: cost_model.provenance == Provenance::Demo,
        from,
        to,
        entries: lookup.entries(cost_model),
    })
}

impl AuditLog {
    pub fn to_csv(&self) -> String {
        let columns: [CsvColumn<AuditEntry>; 15] = [
            ("from", |own| csv_cell(&own.from)),
            ("to", |own| csv_cell(&own.to)),
            ("cluster", |own| csv_cell(&own.cluster)),
            ("node", |own| csv_cell(&own.node)),
            ("view", |own| csv_cell(&own.view.name())),
            ("event", |own| csv_cell(&own.event.name())),
            ("card", |own| csv_cell(&own.device.as_ref()?.id.card)),
            ("instance", |own| csv_cell(&own.device.as_ref()?.id.instance?)),
            ("device", |own| csv_cell(&own.device.as_ref()?.name)),
            ("namespace", |own| csv_cell(own.namespace.as_ref()?)),
            ("pod", |own| csv_cell(own.pod.as_ref()?)),
            ("pod_uid", |own| csv_cell(own.pod_uid.as_ref()?)),
            ("owner", |own| csv_cell(own.owner.as_ref()?)),
            ("pid", |own| csv_cell(&own.pid?)),
            ("detail", |own| csv_cell(&own.detail)),
        ];
        csv_table(&columns, &self.entries)
    }
}

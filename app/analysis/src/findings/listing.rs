//! Findings as programs and pages get them.

use crate::findings::FindingStateFilter;
use std::cmp::Reverse;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::at_stake::sites_of;
use super::{
    BudgetStatus, CostAtStake, Detection, Finding, FindingDevice, NodeState, Rule, Severity,
};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::ledger::NodePeriod;
use slicebook_accounting::report::row_keys::node_value;
pub use slicebook_accounting::report::{
    Dimension, Filter, Query, RangePreset, ReportError, ReportPeriod,
};
use slicebook_accounting::settings::{FindingOverride, OverrideKind};
use slicebook_model::text::{Text, as_spreadsheet_text, excerpt, named_enum, short_hash, to_csv};
use slicebook_model::time::{Timestamp, rfc3339};
use slicebook_model::units::CostCategory;

named_enum! {
    FindingState { Open = "open", Acknowledged = "acknowledged", Muted = "muted", Resolved = "resolved" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FindingList {
    pub currency: Text,
    pub synthetic: bool,
    /// When the rules last ran.
    pub inspected: String,
    /// The gravest first, and of those the dearest.
    pub findings: Vec<ListedFinding>,
    /// How many there are before `rows` cuts the list.
    pub matching: usize,
    /// The worst first.
    pub nodes: Vec<NodeState>,
    pub mutes: Vec<ListedOverride>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedFinding {
    pub id: Text,
    pub rule: Rule,
    pub title: String,
    pub severity: Severity,
    /// The NIST SP 800-53 control of an integrity finding.
    pub control: Option<Text>,
    pub state: FindingState,
    pub summary: String,
    pub first_seen: String,
    pub last_seen: String,
    pub resolved: Option<String>,
    pub cluster: Option<Text>,
    pub node: Option<Text>,
    pub device: Option<FindingDevice>,
    pub pod: Option<ListedPod>,
    /// What the figures below are of.
    pub stake: String,
    pub gpus: f64,
    pub cost_per_hour: Option<f64>,
    /// From first to last seen.
    pub gpu_hours: f64,
    /// At today's prices, of the hours that have one.
    pub cost: Option<f64>,
    #[serde(default)]
    pub unpriced_gpu_hours: f64,
    pub next: String,
    pub mark: Option<ListedOverride>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedPod {
    pub namespace: Text,
    pub name: Text,
    pub uid: Text,
    pub workload: Text,
    pub owner: Option<Text>,
    /// The allocation: when the scheduler bound it, and what it was given.
    pub bound: Option<String>,
    pub allocated: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ListedOverride {
    pub id: Text,
    pub about: String,
    pub reason: String,
    pub by: Text,
    pub at: String,
    pub until: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetList {
    pub currency: Text,
    pub budgets: Vec<BudgetStatus>,
}

fn rounded(figure: f64) -> f64 {
    (figure * 1e6).round() / 1e6
}

impl ListedOverride {
    /// Of what is said of a finding, if anything is.
    pub fn revision(mark: Option<&ListedOverride>) -> Text {
        short_hash(mark)
    }

    pub(super) fn of(
        FindingOverride { target, about, reason, by, at, until, .. }: &FindingOverride,
    ) -> ListedOverride {
        ListedOverride {
            id: target.clone(),
            about: about.clone(),
            reason: reason.clone(),
            by: by.clone(),
            at: rfc3339(*at),
            until: until.map(rfc3339),
        }
    }
}

impl Finding {
    pub fn state(&self, marks: &[FindingOverride], now: Timestamp) -> FindingState {
        match (self.resolved, self.active_override(marks, now).map(|mark| mark.kind)) {
            (Some(_), _) => FindingState::Resolved,
            (None, Some(OverrideKind::Muted)) => FindingState::Muted,
            (None, Some(OverrideKind::Acknowledged)) => FindingState::Acknowledged,
            (None, None) => FindingState::Open,
        }
    }

    pub fn listed(
        &self,
        at_stake: CostAtStake,
        marks: &[FindingOverride],
        now: Timestamp,
    ) -> ListedFinding {
        let sign = self.detection.clone();
        let spec = self.detection.rule.spec();
        ListedFinding {
            id: self.id.clone(),
            rule: sign.rule,
            title: spec.title.into(),
            severity: spec.severity,
            control: spec.nist_control.map(Text::from),
            state: self.state(marks, now),
            summary: sign.summary,
            first_seen: rfc3339(sign.span.start),
            last_seen: rfc3339(sign.span.end),
            resolved: self.resolved.map(rfc3339),
            cluster: sign.cluster,
            node: sign.node,
            device: sign.device,
            pod: sign.pod.map(|pod| ListedPod {
                namespace: pod.namespace,
                name: pod.name,
                uid: pod.uid,
                workload: pod.workload,
                owner: pod.owner,
                bound: pod.bound.map(rfc3339),
                allocated: pod.allocated,
            }),
            stake: spec.stake_description.into(),
            gpus: rounded(sign.gpus),
            cost_per_hour: at_stake.hourly.map(rounded),
            gpu_hours: rounded(self.gpu_hours),
            cost: at_stake.cost.map(rounded),
            unpriced_gpu_hours: rounded(at_stake.unpriced_gpu_hours),
            next: spec.next_step.into(),
            mark: self.active_override(marks, now).map(ListedOverride::of),
        }
    }
}

impl FindingStateFilter {
    pub fn shows(self, standing: FindingState) -> bool {
        match self {
            FindingStateFilter::Open => standing <= FindingState::Acknowledged,
            FindingStateFilter::Muted => standing == FindingState::Muted,
            FindingStateFilter::Resolved => standing == FindingState::Resolved,
            FindingStateFilter::All => true,
        }
    }
}

fn last_site<'a>(cost_model: &'a CostModel, cluster: &Text, node: &Text) -> Option<&'a NodePeriod> {
    cost_model.node_periods()[sites_of(cost_model, cluster, Some(node))].last()
}

fn passes(cost_model: &CostModel, filter: &Filter, sign: &Detection) -> bool {
    let node_period = sign
        .cluster
        .as_ref()
        .zip(sign.node.as_ref())
        .and_then(|(cluster, node)| last_site(cost_model, cluster, node));
    let pod = sign.pod.as_ref();
    filter.matches(|dimension| match dimension {
        Dimension::Category => Some(CostCategory::Gpu.name()),
        Dimension::Cluster => sign.cluster.as_deref(),
        Dimension::Node => sign.node.as_deref(),
        Dimension::Namespace => Some(&pod?.namespace),
        Dimension::Workload => Some(&pod?.workload),
        Dimension::Pod => Some(&pod?.name),
        Dimension::Owner => pod?.owner.as_deref(),
        Dimension::Label(key) => pod?.labels.get(key).map(Text::as_str),
        Dimension::MigProfile => node_period?.supply.profile.as_deref(),
        other => node_value(node_period?, other),
    })
}

/// Without dates it lists what is open, and with them all that was seen then.
pub fn findings(
    cost_model: &CostModel,
    register: &super::FindingTracker,
    query: &Query,
    options: &super::FindingsOptions,
    now: Timestamp,
) -> Result<FindingList, ReportError> {
    let marks = &cost_model.settings().finding_overrides;
    let has_dates = query.from.is_some()
        || query.to.is_some()
        || query.range.is_some_and(|range| range != RangePreset::Now);
    let window = Some(ReportPeriod::resolve(query, cost_model, now)?.window).filter(|_| has_dates);
    let showing = options.state.unwrap_or(if has_dates || options.finding.is_some() {
        FindingStateFilter::All
    } else {
        FindingStateFilter::Open
    });
    let search = slicebook_model::text::search_term(options.search.as_deref());
    let mentions = |texts: &[Option<&str>]| {
        search.is_empty()
            || texts.iter().flatten().any(|text| text.to_lowercase().contains(&search))
    };
    let is_wanted = |finding: &&Finding| {
        let sign = &finding.detection;
        let spec = finding.detection.rule.spec();
        showing.shows(finding.state(marks, now))
            && options.finding.as_ref().is_none_or(|id| *id == finding.id)
            && window
                .is_none_or(|window| sign.span.start < window.end && sign.span.end >= window.start)
            && mentions(&[
                Some(&sign.summary),
                Some(spec.title),
                Some(sign.rule.name()),
                spec.nist_control,
                sign.node.as_deref(),
                sign.cluster.as_deref(),
            ])
            && passes(cost_model, &query.filter, sign)
    };
    let wanted = register.findings.iter().filter(is_wanted);
    let mut wanted: Vec<_> =
        wanted.map(|finding| (finding, finding.at_stake(cost_model, &register.budgets))).collect();
    if let Some(id) = options
        .finding
        .as_ref()
        .filter(|id| register.findings.iter().all(|finding| finding.id != **id))
    {
        let cause =
            format!("none has the id `{}`. Resolved findings are kept for 90 days.", excerpt(id));
        return Err(ReportError::Parameter { name: "finding".into(), cause });
    }
    wanted.sort_by_key(|&(finding, at_stake)| {
        let dearness = (at_stake.cost.or(at_stake.hourly).unwrap_or(0.0) * 100.0) as i64;
        (
            finding.resolved.map(Reverse),
            finding.state(marks, now),
            Reverse((finding.detection.rule.spec().severity, dearness)),
            &finding.id,
        )
    });
    let is_listed = |state: &&NodeState| {
        let node_period = last_site(cost_model, &state.cluster, &state.node);
        let of_nodes = Filter::all(
            query
                .filter
                .parts()
                .iter()
                .filter(|part| {
                    part.conditions().iter().all(|test| {
                        !test.dimension.describes_pods() && test.dimension != Dimension::Category
                    })
                })
                .cloned(),
        );
        of_nodes.matches(|dimension| node_value(node_period?, dimension))
            && (options.part.is_none()
                || mentions(&[Some(&state.node), Some(&state.cluster), Some(&state.reason)]))
    };
    let mut nodes: Vec<NodeState> = register.nodes.iter().filter(is_listed).cloned().collect();
    nodes.sort_by_key(|node| node.state);
    Ok(FindingList {
        currency: cost_model.prices().currency().into(),
        synthetic: cost_model.provenance == Provenance::Demo,
        inspected: rfc3339(register.inspected_at),
        matching: wanted.len(),
        findings: wanted
            .iter()
            .take(options.rows.unwrap_or(usize::MAX))
            .map(|&(finding, at_stake)| finding.listed(at_stake, marks, now))
            .collect(),
        nodes,
        mutes: marks
            .iter()
            .filter(|mark| mark.kind == OverrideKind::Muted && mark.is_active(now))
            .map(ListedOverride::of)
            .collect(),
    })
}

pub fn budgets(
    cost_model: &CostModel,
    register: &super::FindingTracker,
    now: Timestamp,
) -> BudgetList {
    let budgets = super::budget::with_unmatched(register.budgets.clone(), cost_model, now);
    BudgetList { currency: cost_model.prices().currency().into(), budgets }
}

/// A sheet with a heading and a way to fill each column. Its cells stay text in a spreadsheet.
pub fn csv_table<T>(columns: &[CsvColumn<T>], rows: &[T]) -> String {
    let line = |row| {
        columns
            .iter()
            .map(|(_, cell)| as_spreadsheet_text(&cell(row).unwrap_or_default()).into_owned())
            .collect()
    };
    to_csv(
        [columns.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>()]
            .into_iter()
            .chain(rows.iter().map(line)),
    )
}

pub type CsvColumn<T> = (&'static str, fn(&T) -> Option<String>);

pub fn csv_cell(value: &impl ToString) -> Option<String> {
    Some(value.to_string())
}

impl FindingList {
    pub fn to_csv(&self) -> String {
        let columns: [CsvColumn<ListedFinding>; 20] = [
            ("id", |own| csv_cell(&own.id)),
            ("rule", |own| csv_cell(&own.rule.name())),
            ("severity", |own| csv_cell(&own.severity.name())),
            ("control", |own| csv_cell(own.control.as_ref()?)),
            ("state", |own| csv_cell(&own.state.name())),
            ("first_seen", |own| csv_cell(&own.first_seen)),
            ("last_seen", |own| csv_cell(&own.last_seen)),
            ("resolved", |own| own.resolved.clone()),
            ("cluster", |own| csv_cell(own.cluster.as_ref()?)),
            ("node", |own| csv_cell(own.node.as_ref()?)),
            ("card", |own| csv_cell(&own.device.as_ref()?.id.card)),
            ("device", |own| csv_cell(&own.device.as_ref()?.name)),
            ("namespace", |own| csv_cell(&own.pod.as_ref()?.namespace)),
            ("pod", |own| csv_cell(&own.pod.as_ref()?.name)),
            ("owner", |own| csv_cell(own.pod.as_ref()?.owner.as_ref()?)),
            ("gpus", |own| csv_cell(&own.gpus)),
            ("cost_per_hour", |own| csv_cell(&own.cost_per_hour?)),
            ("cost", |own| csv_cell(&own.cost?)),
            ("summary", |own| csv_cell(&own.summary)),
            ("reason", |own| csv_cell(&own.mark.as_ref()?.reason)),
        ];
        csv_table(&columns, &self.findings)
    }
}

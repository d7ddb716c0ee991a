//! Selects and sorts the findings, nodes and budgets that a query asks for.

use std::cmp::Reverse;

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::report::{Query, RangePreset, ReportError, ReportPeriod};
use slicebook_accounting::settings::OverrideKind;
use slicebook_model::text::{excerpt, search_term};
use slicebook_model::time::{Span, Timestamp, rfc3339};

use super::filter::{detection_passes, node_filter, node_passes};
use super::listed::{BudgetList, FindingList, FindingState, ListedOverride};
use crate::findings::at_stake::CostAtStake;
use crate::findings::budget::add_filter_warnings;
use crate::findings::options::{FindingStateFilter, FindingsOptions};
use crate::tracker::{Detection, Finding, FindingTracker, NodeState};

/// The findings that a query asks for, the most severe first.
///
/// Without dates it lists those that are open, and with dates all that were seen then.
pub fn findings(
    cost_model: &CostModel,
    tracker: &FindingTracker,
    query: &Query,
    options: &FindingsOptions,
    now: Timestamp,
) -> Result<FindingList, ReportError> {
    list_findings(cost_model, tracker, query, options, now, Ranking::Severity)
}

/// The same findings as [`findings`], those with the most money at stake first.
pub fn findings_by_cost(
    cost_model: &CostModel,
    tracker: &FindingTracker,
    query: &Query,
    options: &FindingsOptions,
    now: Timestamp,
) -> Result<FindingList, ReportError> {
    list_findings(cost_model, tracker, query, options, now, Ranking::Cost)
}

/// Every budget as of the last inspection.
pub fn budgets(cost_model: &CostModel, tracker: &FindingTracker, now: Timestamp) -> BudgetList {
    let mut budgets = tracker.budgets.clone();
    add_filter_warnings(&mut budgets, cost_model, now);
    BudgetList { currency: cost_model.prices().currency().into(), budgets }
}

/// What decides first among findings of the same state. The other one breaks ties.
#[derive(Clone, Copy)]
enum Ranking {
    Severity,
    Cost,
}

struct SelectedFinding<'a> {
    finding: &'a Finding,
    state: FindingState,
    at_stake: CostAtStake,
}

impl<'a> SelectedFinding<'a> {
    /// Unresolved findings come first, by state. Resolved ones follow, the most recent first.
    fn sort_key(&self, ranking: Ranking) -> impl Ord + use<'a> {
        // A dump shows no duration, so its findings have only an hourly cost.
        let cost = self.at_stake.cost.or(self.at_stake.hourly).unwrap_or(0.0);
        let cents = (cost * 100.0) as i64;
        let severity = self.finding.detection.rule.spec().severity as i64;
        let rank = match ranking {
            Ranking::Severity => [severity, cents],
            Ranking::Cost => [cents, severity],
        };
        (self.finding.resolved.map(Reverse), self.state, Reverse(rank), &self.finding.id)
    }
}

fn list_findings(
    cost_model: &CostModel,
    tracker: &FindingTracker,
    query: &Query,
    options: &FindingsOptions,
    now: Timestamp,
    ranking: Ranking,
) -> Result<FindingList, ReportError> {
    let overrides = &cost_model.settings().finding_overrides;
    let mut selected = select_findings(cost_model, tracker, query, options, now)?;
    selected.sort_by_key(|selected| selected.sort_key(ranking));

    let listed = selected
        .iter()
        .take(options.rows.unwrap_or(usize::MAX))
        .map(|selected| selected.finding.listed(selected.at_stake, overrides, now));
    let mutes =
        overrides.iter().filter(|entry| entry.kind == OverrideKind::Muted && entry.is_active(now));
    Ok(FindingList {
        currency: cost_model.prices().currency().into(),
        synthetic: cost_model.provenance == Provenance::Demo,
        inspected: rfc3339(tracker.inspected_at),
        findings: listed.collect(),
        matching: selected.len(),
        nodes: select_nodes(cost_model, tracker, query, options),
        mutes: mutes.map(ListedOverride::new).collect(),
    })
}

fn select_findings<'a>(
    cost_model: &CostModel,
    tracker: &'a FindingTracker,
    query: &Query,
    options: &FindingsOptions,
    now: Timestamp,
) -> Result<Vec<SelectedFinding<'a>>, ReportError> {
    let window = ReportPeriod::resolve(query, cost_model, now)?.window;
    if let Some(id) = &options.finding
        && !tracker.findings.iter().any(|finding| finding.id == *id)
    {
        let cause =
            format!("none has the id `{}`. Resolved findings are kept for 90 days.", excerpt(id));
        return Err(ReportError::Parameter { name: "finding".into(), cause });
    }
    let has_dates = query.from.is_some()
        || query.to.is_some()
        || query.range.is_some_and(|range| range != RangePreset::Now);
    let default_states = if has_dates || options.finding.is_some() {
        FindingStateFilter::All
    } else {
        FindingStateFilter::Open
    };
    let states = options.state.unwrap_or(default_states);
    let search = search_term(options.search.as_deref());

    let mut selected = Vec::new();
    for finding in &tracker.findings {
        let detection = &finding.detection;
        let state = finding.state(&cost_model.settings().finding_overrides, now);
        if states.shows(state)
            && options.finding.as_ref().is_none_or(|id| *id == finding.id)
            && (!has_dates || was_seen_in(detection, window))
            && detection_mentions(detection, &search)
            && detection_passes(cost_model, &query.filter, detection)
        {
            let at_stake = finding.at_stake(cost_model, &tracker.budgets);
            selected.push(SelectedFinding { finding, state, at_stake });
        }
    }
    Ok(selected)
}

fn select_nodes(
    cost_model: &CostModel,
    tracker: &FindingTracker,
    query: &Query,
    options: &FindingsOptions,
) -> Vec<NodeState> {
    let filter = node_filter(&query.filter);
    // On the page's first tab, the search is for findings and leaves the nodes alone.
    let search =
        if options.part.is_some() { search_term(options.search.as_deref()) } else { String::new() };
    let mut nodes: Vec<NodeState> = tracker
        .nodes
        .iter()
        .filter(|state| node_passes(cost_model, &filter, state))
        .filter(|state| any_mentions([&*state.node, &*state.cluster, &*state.reason], &search))
        .cloned()
        .collect();
    nodes.sort_by_key(|node| node.state);
    nodes
}

/// Unlike an overlap, this also holds for a detection with an empty span.
fn was_seen_in(detection: &Detection, window: Span) -> bool {
    detection.span.start < window.end && detection.span.end >= window.start
}

fn detection_mentions(detection: &Detection, search: &str) -> bool {
    let spec = detection.rule.spec();
    let texts = [
        &detection.summary,
        spec.title,
        detection.rule.name(),
        spec.nist_control.unwrap_or_default(),
        detection.node.as_deref().unwrap_or_default(),
        detection.cluster.as_deref().unwrap_or_default(),
    ];
    any_mentions(texts, search)
}

/// `search` is in lower case. An empty one matches everything.
fn any_mentions<'a>(texts: impl IntoIterator<Item = &'a str>, search: &str) -> bool {
    search.is_empty() || texts.into_iter().any(|text| text.to_lowercase().contains(search))
}

//! What a page needs before it can ask for figures: what data there is, and which view to open.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::report::labels::{
    LABEL_KEYS_MAX, all_label_keys, default_owner_dimension, label_keys, only_gpus,
};
use slicebook_accounting::report::{
    Dimension, Filter, Query, RangePreset, ReportError, ResolvedQuery, Scope, owner_dimension,
};
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Seconds, Timestamp};

/// A month with less data than this says too little to open on.
const MONTH_DATA_MIN: Seconds = 3 * DAY;

/// A summary of the data, within the scope of the caller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    pub provenance: Provenance,
    pub is_snapshot: bool,
    pub has_nodes: bool,
    pub has_gpus: bool,
    /// The labels that there are to group by: of pods, the most used first, then of nodes.
    pub labels: Vec<Dimension>,
    /// The query of the first view.
    pub opening: String,
    /// It tells an open plan that its prices are out of date.
    pub prices_revision: Text,
}

pub fn overview(
    cost_model: &CostModel,
    scope: &Scope,
    now: Timestamp,
) -> Result<Overview, ReportError> {
    let (pod_keys, node_keys, grouping) = match scope {
        Scope::Everything => {
            let pod_keys = all_label_keys(cost_model).to_vec();
            (pod_keys, node_label_keys(cost_model), owner_dimension(cost_model))
        }
        Scope::Confined(filter) => {
            let pod_keys = label_keys(cost_model, scope)?;
            let grouping = confined_grouping(filter, &pod_keys);
            (pod_keys, Vec::new(), grouping)
        }
    };
    let node_labels = node_keys.into_iter().map(Dimension::NodeLabel);
    let opening = Query {
        range: opening_range(cost_model, scope, now)?,
        filter: only_gpus(),
        group_by: vec![grouping],
        ..Query::default()
    };
    Ok(Overview {
        provenance: cost_model.provenance,
        is_snapshot: cost_model.is_snapshot(),
        has_nodes: cost_model.has_nodes(),
        has_gpus: cost_model.has_gpus(),
        labels: pod_keys.into_iter().map(Dimension::Label).chain(node_labels).collect(),
        opening: opening.to_string(),
        prices_revision: cost_model.prices().revision(),
    })
}

fn node_label_keys(cost_model: &CostModel) -> Vec<Text> {
    let of_gpu_nodes = cost_model.node_label_keys().filter(|&(_, has_gpus)| has_gpus);
    let keys: BTreeSet<&Text> = of_gpu_nodes.map(|(key, _)| key).collect();
    keys.into_iter().take(LABEL_KEYS_MAX).cloned().collect()
}

/// Someone who sees a single team opens on its workloads, and anyone else on owners.
fn confined_grouping(scope_filter: &Filter, pod_keys: &[Text]) -> Dimension {
    let owner = default_owner_dimension(pod_keys);
    if scope_filter.has_single_value(&Dimension::Owner) || scope_filter.has_single_value(&owner) {
        Dimension::Workload
    } else {
        owner
    }
}

/// The run rate until a watch has seen a day. Then month to date, the last 30 days or everything:
/// the first that has enough data. A snapshot has no range.
fn opening_range(
    cost_model: &CostModel,
    scope: &Scope,
    now: Timestamp,
) -> Result<Option<RangePreset>, ReportError> {
    if cost_model.is_snapshot() {
        return Ok(None);
    }
    let Some(observed) = cost_model.observed_span() else { return Ok(None) };
    let seconds: Seconds = cost_model.observed_periods().iter().map(|span| span.seconds()).sum();
    if seconds < DAY && !cost_model.watched().is_empty() {
        return Ok(Some(RangePreset::Now));
    }
    for range in [RangePreset::MonthToDate, RangePreset::Days30] {
        let query = Query { range: Some(range), ..Query::default() };
        let window = ResolvedQuery::new(cost_model, scope, &query, now)?.period.window;
        if observed.start <= window.start && observed.end >= window.start + MONTH_DATA_MIN {
            return Ok(Some(range));
        }
    }
    Ok(Some(RangePreset::All))
}

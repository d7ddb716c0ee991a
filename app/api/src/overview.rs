//! What a page needs before it can ask for figures: what the books hold, and where to open.

use slicebook_accounting::report::labels::all_label_keys;
use slicebook_accounting::report::owner_dimension;
use slicebook_accounting::report::usual_rule;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::report::labels::{
    LABEL_KEYS_MAX, default_owner_dimension, label_keys, only_gpus,
};
use slicebook_accounting::report::{
    Dimension, KnownValues, Query, RangePreset, ReportError, ResolvedQuery, Scope,
};
use slicebook_accounting::settings::OwnershipRule;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Timestamp};

/// A month with less data than this says too little to open on.
const MONTH_DATA_MIN: Timestamp = 3 * DAY;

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
    let pod_keys = if *scope == Scope::Everything {
        all_label_keys(cost_model).to_vec()
    } else {
        label_keys(cost_model, scope)?
    };
    let group = match scope {
        Scope::Everything => owner_dimension(cost_model),
        Scope::Confined(filter)
            if filter.has_single_value(&Dimension::Owner)
                || filter.has_single_value(&default_owner_dimension(&pod_keys)) =>
        {
            Dimension::Workload
        }
        Scope::Confined(_) => default_owner_dimension(&pod_keys),
    };
    let nodes = cost_model.node_periods().iter().filter(|_| *scope == Scope::Everything);
    let node_keys: BTreeSet<&Text> =
        nodes.flat_map(|node_period| node_period.node.meta.labels.keys()).collect();
    let node_labels = node_keys.into_iter().take(LABEL_KEYS_MAX).cloned().map(Dimension::NodeLabel);
    let opening = Query {
        filter: only_gpus(),
        group_by: vec![group],
        ..opening_dates(cost_model, scope, now)?
    };
    Ok(Overview {
        provenance: cost_model.provenance,
        is_snapshot: cost_model.is_snapshot(),
        has_nodes: !cost_model.facts().nodes.is_empty(),
        has_gpus: !cost_model.node_periods().is_empty(),
        labels: pod_keys.into_iter().map(Dimension::Label).chain(node_labels).collect(),
        opening: opening.to_string(),
        prices_revision: cost_model.prices().revision(),
    })
}

/// The run rate until a watch has seen a day. Then month to date, else the last 30 days, else whatever there is.
fn opening_dates(
    cost_model: &CostModel,
    scope: &Scope,
    now: Timestamp,
) -> Result<Query, ReportError> {
    let Some(covered) = cost_model.observed_span().filter(|_| !cost_model.is_snapshot()) else {
        return Ok(Query::default());
    };
    let of = |range| Query { range: Some(range), ..Query::default() };
    let observed: Timestamp = cost_model.observed_periods().iter().map(|span| span.seconds()).sum();
    if observed < DAY && !cost_model.watched().is_empty() {
        return Ok(of(RangePreset::Now));
    }
    for query in [of(RangePreset::MonthToDate), of(RangePreset::Days30)] {
        let window = ResolvedQuery::new(cost_model, scope, &query, now)?.period.window;
        if covered.start <= window.start && covered.end >= window.start + MONTH_DATA_MIN {
            return Ok(query);
        }
    }
    Ok(of(RangePreset::All))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ownership {
    /// They replace all others. With none, `usual` names the owners.
    pub rules: Vec<OwnershipRule>,
    #[serde(default)]
    pub usual: Option<OwnershipRule>,
    /// Rules that are sent back with it are refused if others have been set since.
    #[serde(default)]
    pub revision: Option<Text>,
    /// For each rule, what its filter names that nothing has.
    #[serde(default)]
    pub remarks: Vec<Option<String>>,
}

pub fn ownership(cost_model: &CostModel, now: Timestamp) -> Ownership {
    let settings = cost_model.settings();
    let mut known = KnownValues::new(cost_model, now);
    Ownership {
        rules: settings.ownership_rules.to_vec(),
        usual: Some(usual_rule(cost_model)),
        revision: Some(settings.ownership_revision()),
        remarks: settings
            .ownership_rules
            .iter()
            .map(|rule| known.unmatched_warning(&rule.filter.parse().ok()?))
            .collect(),
    }
}

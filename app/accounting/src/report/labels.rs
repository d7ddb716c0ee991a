//! The label keys that pods have, and the dimension that pages show as their owner.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use slicebook_model::cluster::Symbol;
use slicebook_model::text::Text;
use slicebook_model::units::CostCategory;

use super::dimension::Dimension;
use super::error::ReportError;
use super::filter::Filter;
use super::owner::{is_team_key, owners};
use super::query::Query;
use super::resolved_query::{ResolvedQuery, Scope};
use crate::cost_model::CostModel;
use crate::ledger::OwnerColumn;

/// The most label keys that a page offers.
pub const LABEL_KEYS_MAX: usize = 500;

/// The filter `category = gpu`.
pub fn only_gpus() -> Filter {
    Filter::is(Dimension::Category, CostCategory::Gpu.name())
}

/// The team label if one of these keys is that, and otherwise the namespace.
pub fn default_owner_dimension(keys: &[Text]) -> Dimension {
    match keys.iter().find(|key| is_team_key(key)) {
        Some(key) => Dimension::Label(key.clone()),
        None => Dimension::Namespace,
    }
}

/// What a page groups by to show owners.
pub fn owner_dimension(model: &CostModel) -> Dimension {
    if model.settings().ownership_rules.is_empty() {
        default_owner_dimension(all_label_keys(model))
    } else {
        Dimension::Owner
    }
}

/// Each pod's value of [`owner_dimension`].
pub fn shown_owners(model: &CostModel) -> &OwnerColumn {
    if !model.settings().ownership_rules.is_empty() {
        return owners(model);
    }
    model.owners[1].get_or_init(|| {
        let column = owner_dimension(model).pod_column(model);
        let names = column.values.iter().map(|&value| model.facts().text(value).into()).collect();
        Arc::new(OwnerColumn { names, column })
    })
}

/// [`label_keys`] without any scope, which is worked out once.
pub fn all_label_keys(model: &CostModel) -> &[Text] {
    model.label_keys.get_or_init(|| {
        label_keys(model, &Scope::Everything).expect("its query is within every limit")
    })
}

/// The last moment observed as a snapshot, with the label keys of the whole history.
pub fn run_rate(model: &CostModel) -> &CostModel {
    model.run_rate(|| all_label_keys(model).to_vec())
}

/// The label keys of the GPU pods in scope and of their namespaces, the most used first.
pub fn label_keys(model: &CostModel, scope: &Scope) -> Result<Vec<Text>, ReportError> {
    let facts = model.facts();
    let query = Query { filter: only_gpus(), ..Query::default() };
    let mut rows_by_pod_key: HashMap<Symbol, u64> = HashMap::default();
    let mut rows_by_namespace: HashMap<u32, u64> = HashMap::default();
    ResolvedQuery::new(model, scope, &query, 0)?.visit_rows(|_, row, _, _| {
        for &(key, _) in facts.labels(model.pod(row.pod_version)) {
            *rows_by_pod_key.entry(key).or_default() += 1;
        }
        if let Some(namespace) = model.pod_version(row.pod_version).namespace_index() {
            *rows_by_namespace.entry(namespace).or_default() += 1;
        }
    })?;

    let mut rows_by_key: HashMap<&str, u64> = HashMap::default();
    for (key, rows) in rows_by_pod_key {
        *rows_by_key.entry(facts.text(key)).or_default() += rows;
    }
    for (namespace, rows) in rows_by_namespace {
        for key in facts.namespaces[namespace as usize].object.labels.keys() {
            *rows_by_key.entry(key).or_default() += rows;
        }
    }
    let mut ranked = Vec::from_iter(rows_by_key);
    ranked.sort_unstable_by_key(|&(key, rows)| (Reverse(rows), key));
    Ok(ranked.into_iter().take(LABEL_KEYS_MAX).map(|(key, _)| key.into()).collect())
}

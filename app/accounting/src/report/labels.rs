//! The label keys that pods have, and the dimension that pages show as their owner.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use slicebook_model::cluster::Symbol;
use slicebook_model::text::Text;
use slicebook_model::time::Span;
use slicebook_model::units::CostCategory;

use super::dimension::Dimension;
use super::error::ReportError;
use super::filter::Filter;
use super::owner::{is_team_key, owners};
use super::query::Query;
use super::resolved_query::{ResolvedQuery, Scope};
use super::scan::Scan;
use crate::cost_model::CostModel;
use crate::history::NodeChoice;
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
        let names = column.values.iter().map(Text::from).collect();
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
    let query = Query { filter: only_gpus(), ..Query::default() };
    let mut resolved = ResolvedQuery::new(model, scope, &query, 0)?;
    let Some(history) = &model.history else { return Ok(ranked(rows_by_label_key(&resolved)?)) };
    if *scope == Scope::Everything {
        let mut rows_by_key: HashMap<&str, u64> = HashMap::default();
        for (_, part) in history.parts(Span::ALWAYS) {
            for (key, &rows) in part.summary().label_keys.iter().filter(|&(_, &rows)| rows > 0) {
                *rows_by_key.entry(key).or_default() += rows;
            }
        }
        return Ok(ranked(rows_by_key));
    }
    // Summaries know nothing of scopes, so the latest part that has anything in this one decides.
    let mut spans: Vec<Span> =
        history.parts(resolved.period.window).map(|(_, it)| it.span()).collect();
    spans.sort_unstable_by_key(|span| Reverse(span.start));
    for span in spans {
        let window = span.clamped(resolved.period.window);
        if !(Scan { window, ..resolved.scan(&[]) }).run()?.groups.is_empty() {
            let with_rows = model.with_rows(&NodeChoice::WithGpus, window)?;
            resolved.period.window = window;
            return Ok(ranked(rows_by_label_key(&resolved.on(&with_rows))?));
        }
    }
    Ok(Vec::new())
}

/// For each label key, the number of GPU rows in a span whose pod or namespace has it.
pub(crate) fn gpu_rows_by_label_key(model: &CostModel, span: Span) -> HashMap<Text, u64> {
    let query = Query { filter: only_gpus(), ..Query::default() };
    let counted =
        ResolvedQuery::new(model, &Scope::Everything, &query, 0).and_then(|mut resolved| {
            resolved.period.window = span.clamped(resolved.period.window);
            Ok(rows_by_label_key(&resolved)?
                .into_iter()
                .map(|(key, rows)| (key.into(), rows))
                .collect())
        });
    counted.expect("its query is within every limit")
}

fn ranked(rows_by_key: HashMap<&str, u64>) -> Vec<Text> {
    let mut ranked = Vec::from_iter(rows_by_key);
    ranked.sort_unstable_by_key(|&(key, rows)| (Reverse(rows), key));
    ranked.into_iter().take(LABEL_KEYS_MAX).map(|(key, _)| key.into()).collect()
}

fn rows_by_label_key<'a>(
    resolved: &ResolvedQuery<'a>,
) -> Result<HashMap<&'a str, u64>, ReportError> {
    let model = resolved.model;
    let facts = model.facts();
    let mut rows_by_pod_key: HashMap<Symbol, u64> = HashMap::default();
    let mut rows_by_namespace: HashMap<u32, u64> = HashMap::default();
    resolved.visit_rows(|_, row, _, _| {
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
    Ok(rows_by_key)
}

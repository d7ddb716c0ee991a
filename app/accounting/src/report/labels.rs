//! Which labels pods have, and which of them tells teams apart.

use foldhash::HashMap;

use super::{Dimension, Filter, Query, ReportError, ResolvedQuery, Scope};
use crate::cost_model::CostModel;
use slicebook_model::cluster::Symbol;
use slicebook_model::text::Text;
use slicebook_model::units::CostCategory;

pub const LABEL_KEYS_MAX: usize = 500;

pub fn only_gpus() -> Filter {
    Filter::is(Dimension::Category, CostCategory::Gpu.name())
}

pub fn is_team_key(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("team"))
}

/// The team label where there is one, else the namespace.
pub fn default_owner_dimension(keys: &[Text]) -> Dimension {
    keys.iter().find(|key| is_team_key(key)).cloned().map_or(Dimension::Namespace, Dimension::Label)
}

/// [`label_keys`] of everything, which is worked out once.
pub fn all_label_keys(cost_model: &CostModel) -> &[Text] {
    cost_model.label_keys.get_or_init(|| {
        label_keys(cost_model, &Scope::Everything).expect("its query is within every limit")
    })
}

/// The last moment observed as a snapshot, with the label keys of the whole history.
pub fn run_rate(cost_model: &CostModel) -> &CostModel {
    cost_model.run_rate(|| all_label_keys(cost_model).to_vec())
}

/// The label keys of the pods in scope that held GPUs, and of their namespaces, the most used first.
pub fn label_keys(cost_model: &CostModel, scope: &Scope) -> Result<Vec<Text>, ReportError> {
    let facts = &cost_model.facts;
    let query = Query { filter: only_gpus(), ..Query::default() };
    let mut of_pods: HashMap<Symbol, u64> = HashMap::default();
    let mut namespaces: HashMap<u32, u64> = HashMap::default();
    ResolvedQuery::new(cost_model, scope, &query, 0)?.visit_rows(|_, row, _, _| {
        let pod_version = cost_model.ledger.pod_versions[row.pod_version as usize];
        for &(key, _) in facts.labels(&facts.pods[pod_version.pod_index as usize]).iter() {
            *of_pods.entry(key).or_default() += 1;
        }
        if let Some(namespace) = pod_version.namespace_index() {
            *namespaces.entry(namespace).or_default() += 1;
        }
    })?;
    let of_namespaces = namespaces.into_iter().flat_map(|(namespace, uses)| {
        facts.namespaces[namespace as usize]
            .object
            .labels
            .keys()
            .map(move |key| (key.as_str(), uses))
    });
    let mut uses: Vec<(&str, u64)> = of_pods
        .into_iter()
        .map(|(key, uses)| (facts.text(key), uses))
        .chain(of_namespaces)
        .collect();
    uses.sort_unstable();
    let mut ranked: Vec<_> = uses
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (std::cmp::Reverse(same.iter().map(|part| part.1).sum::<u64>()), same[0].0))
        .collect();
    ranked.sort_unstable();
    Ok(ranked.into_iter().take(LABEL_KEYS_MAX).map(|(_, key)| key.into()).collect())
}

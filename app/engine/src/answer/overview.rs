//! What a page needs before it can ask for figures: what the books hold, and where to open.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::books::{Books, Provenance};
use crate::cluster::Symbol;
use crate::ledger::Column;
use crate::report::{Dimension, Filter, Inquiry, Preset, Query, ReportError, Scope};
use crate::text::Text;
use crate::time::{DAY, Second, Span};
use crate::units::Category;

const KEYS_MAX: usize = 500;
/// A month with less data than this says too little to open on.
const MONTH_DATA_MIN: Second = 3 * DAY;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub provenance: Provenance,
    pub is_snapshot: bool,
    pub has_nodes: bool,
    pub has_gpus: bool,
    /// The labels that there are to group by: of pods, the most used first, then of nodes.
    pub labels: Vec<Dimension>,
    /// The query of the first view.
    pub opening: String,
}

pub fn overview(books: &Books, scope: &Scope, now: Second) -> Result<Overview, ReportError> {
    let pod_keys = label_keys(books, scope, now)?;
    let nodes = books.ledger.sites.iter().filter(|_| *scope == Scope::Everything);
    let node_keys: BTreeSet<&Text> = nodes.flat_map(|site| site.node.meta.labels.keys()).collect();
    let node_labels = node_keys.into_iter().take(KEYS_MAX).cloned().map(Dimension::NodeLabel);
    let opening = Query { filter: only_gpus(), group_by: vec![owner(&pod_keys)], ..opening_dates(books, scope, now)? };
    Ok(Overview {
        provenance: books.provenance,
        is_snapshot: books.is_snapshot(),
        has_nodes: !books.facts.nodes.is_empty(),
        has_gpus: !books.ledger.sites.is_empty(),
        labels: pod_keys.into_iter().map(Dimension::Label).chain(node_labels).collect(),
        opening: opening.to_string(),
    })
}

fn only_gpus() -> Filter {
    Filter::is(Dimension::Category, Category::Gpu.name())
}

/// The team label where there is one, else the namespace.
fn owner(keys: &[Text]) -> Dimension {
    let is_team = |key: &&Text| key.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("team"));
    keys.iter().find(is_team).cloned().map_or(Dimension::Namespace, Dimension::Label)
}

/// What tells teams apart, and each holder's value of it.
pub(crate) fn owner_column(inquiry: &Inquiry, now: Second) -> Result<(Dimension, Arc<Column>), ReportError> {
    let (facts, owner) = (&inquiry.books.facts, owner(&label_keys(inquiry.books, inquiry.scope, now)?));
    let column = inquiry.books.ledger.column(facts, owner.field(facts).expect("owners are a dimension of pods"));
    Ok((owner, column))
}

/// The run rate until a watch has seen a day. Then month to date, else the last 30 days, else whatever there is.
fn opening_dates(books: &Books, scope: &Scope, now: Second) -> Result<Query, ReportError> {
    let Some(covered) = books.covered().filter(|_| !books.is_snapshot()) else { return Ok(Query::default()) };
    let of = |range| Query { range: Some(range), ..Query::default() };
    let observed: Second =
        Span::union(books.ledger.coverage.values().flatten().copied()).iter().map(|span| span.seconds()).sum();
    if observed < DAY && !books.ledger.watched.is_empty() {
        return Ok(of(Preset::Now));
    }
    for query in [of(Preset::MonthToDate), of(Preset::Days30)] {
        let window = Inquiry::new(books, scope, &query, now)?.period.window;
        if covered.start <= window.start && covered.end >= window.start + MONTH_DATA_MIN {
            return Ok(query);
        }
    }
    Ok(of(Preset::All))
}

/// The label keys of the pods in scope that held GPUs, and of their namespaces, the most used first.
fn label_keys(books: &Books, scope: &Scope, now: Second) -> Result<Vec<Text>, ReportError> {
    if let Some(keys) = books.label_keys.get().filter(|_| *scope == Scope::Everything) {
        return Ok(keys.clone());
    }
    let (facts, query) = (&books.facts, Query { filter: only_gpus(), ..Query::default() });
    let mut of_pods: HashMap<Symbol, u64> = HashMap::default();
    let mut namespaces: HashMap<u32, u64> = HashMap::default();
    Inquiry::new(books, scope, &query, now)?.visit_rows(|_, row, _, _| {
        let holder = books.ledger.holders[row.holder as usize];
        facts
            .labels(&facts.pods[holder.copy as usize])
            .iter()
            .for_each(|&(key, _)| *of_pods.entry(key).or_default() += 1);
        holder.namespace.into_iter().for_each(|namespace| *namespaces.entry(namespace).or_default() += 1);
    })?;
    let of_namespaces = namespaces.into_iter().flat_map(|(namespace, uses)| {
        facts.namespaces[namespace as usize].object.labels.keys().map(move |key| (key.as_str(), uses))
    });
    let mut uses: Vec<(&str, u64)> =
        of_pods.into_iter().map(|(key, uses)| (facts.text(key), uses)).chain(of_namespaces).collect();
    uses.sort_unstable();
    let mut ranked: Vec<_> = uses
        .chunk_by(|a, b| a.0 == b.0)
        .map(|same| (std::cmp::Reverse(same.iter().map(|part| part.1).sum::<u64>()), same[0].0))
        .collect();
    ranked.sort_unstable();
    let keys: Vec<Text> = ranked.into_iter().take(KEYS_MAX).map(|(_, key)| key.into()).collect();
    if *scope == Scope::Everything {
        books.label_keys.get_or_init(|| keys.clone());
    }
    Ok(keys)
}

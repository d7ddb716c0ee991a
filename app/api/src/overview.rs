//! What a page needs before it can ask for figures: what the books hold, and where to open.

use slicebook_accounting::report::labels::all_label_keys;
use slicebook_accounting::report::owner_dimension;
use slicebook_accounting::report::usual_rule;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::report::labels::{KEYS_MAX, label_keys, only_gpus, usual_owner};
use slicebook_accounting::report::{Dimension, Inquiry, KnownValues, Preset, Query, ReportError, Scope};
use slicebook_accounting::terms::Rule;
use slicebook_model::text::Text;
use slicebook_model::time::{DAY, Second};

/// A month with less data than this says too little to open on.
const MONTH_DATA_MIN: Second = 3 * DAY;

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

pub fn overview(books: &Books, scope: &Scope, now: Second) -> Result<Overview, ReportError> {
    let pod_keys = if *scope == Scope::Everything { all_label_keys(books).to_vec() } else { label_keys(books, scope)? };
    let group = match scope {
        Scope::Everything => owner_dimension(books),
        Scope::Confined(filter) if filter.pins(&Dimension::Owner) || filter.pins(&usual_owner(&pod_keys)) => {
            Dimension::Workload
        }
        Scope::Confined(_) => usual_owner(&pod_keys),
    };
    let nodes = books.node_periods().iter().filter(|_| *scope == Scope::Everything);
    let node_keys: BTreeSet<&Text> = nodes.flat_map(|site| site.node.meta.labels.keys()).collect();
    let node_labels = node_keys.into_iter().take(KEYS_MAX).cloned().map(Dimension::NodeLabel);
    let opening = Query { filter: only_gpus(), group_by: vec![group], ..opening_dates(books, scope, now)? };
    Ok(Overview {
        provenance: books.provenance,
        is_snapshot: books.is_snapshot(),
        has_nodes: !books.facts().nodes.is_empty(),
        has_gpus: !books.node_periods().is_empty(),
        labels: pod_keys.into_iter().map(Dimension::Label).chain(node_labels).collect(),
        opening: opening.to_string(),
        prices_revision: books.prices().revision(),
    })
}

/// The run rate until a watch has seen a day. Then month to date, else the last 30 days, else whatever there is.
fn opening_dates(books: &Books, scope: &Scope, now: Second) -> Result<Query, ReportError> {
    let Some(covered) = books.covered().filter(|_| !books.is_snapshot()) else { return Ok(Query::default()) };
    let of = |range| Query { range: Some(range), ..Query::default() };
    let observed: Second = books.observed().iter().map(|span| span.seconds()).sum();
    if observed < DAY && !books.watched().is_empty() {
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ownership {
    /// They replace all others. With none, `usual` names the owners.
    pub rules: Vec<Rule>,
    #[serde(default)]
    pub usual: Option<Rule>,
    /// Rules that are sent back with it are refused if others have been set since.
    #[serde(default)]
    pub revision: Option<Text>,
    /// For each rule, what its filter names that nothing has.
    #[serde(default)]
    pub remarks: Vec<Option<String>>,
}

pub fn ownership(books: &Books, now: Second) -> Ownership {
    let (terms, mut known) = (books.terms(), KnownValues::new(books, now));
    Ownership {
        rules: terms.rules.to_vec(),
        usual: Some(usual_rule(books)),
        revision: Some(terms.rules_revision()),
        remarks: terms.rules.iter().map(|rule| known.unmatched(&rule.filter.parse().ok()?)).collect(),
    }
}

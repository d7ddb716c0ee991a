//! Finds each pod's owner: by the ownership rules or, without any, by its team label.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use slicebook_model::text::Text;
use slicebook_model::time::Span;

use super::dimension::{Dimension, DimensionSource};
use super::filter::Filter;
use super::limits::SCAN_CONDITIONS_MAX;
use super::row_keys::RowKeys;
use crate::cost_model::CostModel;
use crate::ledger::{OwnerColumn, PodColumn};
use crate::settings::OwnershipRule;

const RULES_MAX: usize = 1000;
const FIRST_OF_MAX: usize = 8;
const TEAM_CHARACTERS_MAX: usize = 100;
/// The code of a pod that has no owner yet.
const NO_OWNER: u32 = 0;

/// An [`OwnershipRule`] that has been parsed and checked.
struct CompiledRule<'a> {
    filter: Filter,
    team: &'a str,
    first_of: Vec<Dimension>,
    span: Span,
}

impl<'a> CompiledRule<'a> {
    fn new(rule: &'a OwnershipRule) -> Result<Self, String> {
        let compiled = CompiledRule {
            filter: rule.filter.parse::<Filter>().map_err(|error| error.to_string())?,
            team: rule.team.trim(),
            first_of: rule.first_of.iter().map(|name| name.parse()).collect::<Result<_, _>>()?,
            span: rule.span().map_err(|error| error.to_string())?,
        };
        compiled.check()?;
        Ok(compiled)
    }

    fn check(&self) -> Result<(), &'static str> {
        if self.team.is_empty() == self.first_of.is_empty() {
            return Err("name a team, or the labels that name one, but not both.");
        }
        if self.team.starts_with("__")
            || self.team.contains(char::is_control)
            || self.team.chars().count() > TEAM_CHARACTERS_MAX
        {
            return Err(
                "a team's name has at most 100 characters on one line, and does not begin with \
                 `__`.",
            );
        }
        if self.first_of.len() > FIRST_OF_MAX {
            return Err("at most 8 labels can name a team.");
        }
        if self.first_of.iter().any(|dimension| dimension.source() != DimensionSource::Pod) {
            return Err("only label:KEY, namespace, workload or pod can name a team.");
        }
        for condition in self.filter.conditions() {
            let source = condition.dimension.source();
            if !matches!(source, DimensionSource::Pod | DimensionSource::Node) {
                return Err(
                    "a rule is about whole pods, so it cannot test owner, category, idle_reason \
                     or mig_profile.",
                );
            }
        }
        if self.span.seconds() == 0 {
            return Err("its end must be after its start.");
        }
        Ok(())
    }
}

/// Says what is wrong with the first rule that cannot be used.
pub fn check_rules(rules: &[OwnershipRule]) -> Result<(), String> {
    if rules.len() > RULES_MAX {
        return Err(
            "there are more than 1,000 rules. Join some with `in (a, b)`, or label the namespaces."
                .into(),
        );
    }
    for (number, rule) in (1..).zip(rules) {
        CompiledRule::new(rule).map_err(|cause| format!("rule {number}: {cause}"))?;
    }
    Ok(())
}

/// Whether a label key is `team`, with any prefix and in any letter case.
pub(crate) fn is_team_key(key: &str) -> bool {
    key.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case("team"))
}

/// The rule that applies when none is set. Access and closed months rest on it, so the keys have a
/// fixed order: no pod's labels may change another pod's owner.
pub fn default_ownership_rule(model: &CostModel) -> OwnershipRule {
    let others: BTreeSet<&str> =
        model.label_key_names().filter(|&key| key != "team" && is_team_key(key)).collect();
    let keys = ["team"].into_iter().chain(others).take(FIRST_OF_MAX);
    OwnershipRule {
        first_of: keys.map(|key| format!("label:{key}").into()).collect(),
        ..OwnershipRule::default()
    }
}

/// Each pod's value of [`Dimension::Owner`], which is worked out once.
pub fn owners(model: &CostModel) -> &OwnerColumn {
    model.owners[0].get_or_init(|| {
        let rules = &model.settings().ownership_rules;
        if rules.is_empty() {
            Arc::new(apply_rules(model, &[default_ownership_rule(model)]))
        } else {
            Arc::new(apply_rules(model, rules))
        }
    })
}

fn apply_rules(model: &CostModel, rules: &[OwnershipRule]) -> OwnerColumn {
    let rules: Vec<CompiledRule> =
        rules.iter().filter_map(|rule| CompiledRule::new(rule).ok()).collect();
    let mut codes = vec![NO_OWNER; model.ledger.pod_versions.len()];
    let mut names = IndexSet::<Text, RandomState>::default();
    let mut remaining = rules.as_slice();
    while !remaining.is_empty() {
        let (batch, later) = remaining.split_at(batch_length(remaining));
        assign_owners(model, batch, &mut codes, &mut names);
        remaining = later;
    }
    OwnerColumn {
        column: Arc::new(PodColumn::new(codes, names.iter().map(Text::as_str).collect())),
        names: names.into_iter().collect(),
    }
}

/// How many of the first rules one pass over the ledger can evaluate.
fn batch_length(rules: &[CompiledRule]) -> usize {
    let mut conditions = 0;
    for (index, rule) in rules.iter().enumerate() {
        conditions += rule.filter.conditions().len();
        if conditions > SCAN_CONDITIONS_MAX {
            return index;
        }
    }
    rules.len()
}

/// Gives each pod that has no owner yet the team of the first rule that names one. The ledger
/// starts a new pod version at every rule's dates, so one row decides for a whole version.
fn assign_owners(
    model: &CostModel,
    rules: &[CompiledRule],
    codes: &mut [u32],
    names: &mut IndexSet<Text, RandomState>,
) {
    let any_rule = Filter::Any(rules.iter().map(|rule| rule.filter.clone()).collect());
    let keys = RowKeys::of_table(model, &any_rule, &[], None).expect("nothing is grouped");
    let mut team_columns: Vec<Vec<Arc<PodColumn>>> = Vec::new();
    for rule in rules {
        team_columns.push(rule.first_of.iter().map(|it| it.pod_column(model)).collect());
    }
    let mut rules_by_conditions: HashMap<u128, Vec<usize>> = HashMap::default();
    for (index, node_period) in model.node_periods().iter().enumerate() {
        for (row, span) in node_period.rows_in(node_period.span) {
            let pod_version = row.pod_version as usize;
            if codes[pod_version] != NO_OWNER {
                continue;
            }
            let passed = (keys.node_periods[index] | keys.pod_version(row.pod_version)).passed;
            let matching =
                rules_by_conditions.entry(passed).or_insert_with(|| matching_rules(rules, passed));
            let team = matching
                .iter()
                .filter(|&&rule| rules[rule].span.contains(span.start))
                .find_map(|&rule| team_of(&rules[rule], &team_columns[rule], pod_version));
            if let Some(team) = team {
                let index =
                    names.get_index_of(team).unwrap_or_else(|| names.insert_full(team.into()).0);
                codes[pod_version] = index as u32 + 1;
            }
        }
    }
}

/// The indexes of the rules that match, given a bit for each condition of each rule in turn.
fn matching_rules(rules: &[CompiledRule], passed: u128) -> Vec<usize> {
    let mut results = (0..).map(|bit| (passed >> bit) & 1 == 1);
    (0..rules.len())
        .filter(|&index| rules[index].filter.evaluate(&mut || results.next()) == Some(true))
        .collect()
}

/// The team that a rule names, or else the pod's first value in the columns of its `first_of`.
fn team_of<'a>(
    rule: &CompiledRule<'a>,
    columns: &'a [Arc<PodColumn>],
    pod_version: usize,
) -> Option<&'a str> {
    if !rule.team.is_empty() {
        return Some(rule.team);
    }
    columns.iter().find_map(|column| column.value_of(pod_version).filter(|team| !team.is_empty()))
}

//! Who owns each pod: by the ownership rules or, without any, by its team label.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::labels::{all_label_keys, default_owner_dimension, is_team_key};
use super::row_keys::RowKeys;
use super::{Dimension, Filter};
use crate::cost_model::CostModel;
use crate::ledger::{OwnerColumn, PodColumn};
use crate::settings::OwnershipRule;
use slicebook_model::text::Text;
use slicebook_model::time::Span;

const RULES_MAX: usize = 1000;
const FIRST_OF_MAX: usize = 8;
const TEAM_CHARACTERS_MAX: usize = 100;

struct CompiledRule<'a> {
    filter: Filter,
    team: &'a str,
    first_of: Vec<Dimension>,
    span: Span,
}

fn compile(rule: &OwnershipRule) -> Result<CompiledRule<'_>, String> {
    let filter: Filter =
        rule.filter.parse().map_err(|error: super::FilterError| error.to_string())?;
    let first_of =
        rule.first_of.iter().map(|name| name.parse()).collect::<Result<Vec<Dimension>, _>>()?;
    let team = rule.team.trim();
    let span = rule.span().map_err(|error| error.to_string())?;
    let is_of_a_part = |test: &&super::FilterCondition| {
        matches!(
            test.dimension,
            Dimension::Owner | Dimension::Category | Dimension::IdleReason | Dimension::MigProfile
        )
    };
    let is_ill_named = team.starts_with("__")
        || team.contains(char::is_control)
        || team.chars().count() > TEAM_CHARACTERS_MAX;
    let faults = [
        (
            team.is_empty() == first_of.is_empty(),
            "name a team, or the labels that name one, but not both.",
        ),
        (
            is_ill_named,
            "a team's name has at most 100 characters on one line, and does not begin with `__`.",
        ),
        (first_of.len() > FIRST_OF_MAX, "at most 8 labels can name a team."),
        (
            first_of.iter().any(|each| !each.describes_pods() || *each == Dimension::Owner),
            "only label:KEY, namespace, workload or pod can name a team.",
        ),
        (
            filter.conditions().iter().any(is_of_a_part),
            "a rule is about whole pods, so it cannot test owner, category, idle_reason or mig_profile.",
        ),
        (span.seconds() == 0, "its end must be after its start."),
    ];
    let fault = faults.into_iter().find(|&(is_at_fault, _)| is_at_fault);
    fault.map_or(Ok(CompiledRule { filter, team, first_of, span }), |(_, cause)| Err(cause.into()))
}

pub fn check_rules(rules: &[OwnershipRule]) -> Result<(), String> {
    if rules.len() > RULES_MAX {
        return Err(
            "there are more than 1,000 rules. Join some with `in (a, b)`, or label the namespaces."
                .into(),
        );
    }
    (1..).zip(rules).try_for_each(|(number, rule)| {
        compile(rule).map(drop).map_err(|cause| format!("rule {number}: {cause}"))
    })
}

pub fn owners(cost_model: &CostModel) -> &OwnerColumn {
    cost_model.owners[0].get_or_init(|| Arc::new(owners_by_rule(cost_model)))
}

/// The values of [`owner_dimension`].
pub fn shown_owners(cost_model: &CostModel) -> &OwnerColumn {
    if cost_model.settings().ownership_rules.is_empty() {
        cost_model.owners[1].get_or_init(|| Arc::new(usual_owners(cost_model)))
    } else {
        owners(cost_model)
    }
}

/// What holds without rules. Access and closed months rest on it, so no pod's labels may change another's owner.
pub fn usual_rule(cost_model: &CostModel) -> OwnershipRule {
    let others: BTreeSet<&str> =
        cost_model.facts.label_keys().filter(|&key| key != "team" && is_team_key(key)).collect();
    let keys = ["team"].into_iter().chain(others).take(FIRST_OF_MAX);
    OwnershipRule {
        first_of: keys.map(|key| format!("label:{key}").into()).collect(),
        ..OwnershipRule::default()
    }
}

/// What a page groups by to show owners.
pub fn owner_dimension(cost_model: &CostModel) -> Dimension {
    if cost_model.settings().ownership_rules.is_empty() {
        default_owner_dimension(all_label_keys(cost_model))
    } else {
        Dimension::Owner
    }
}

fn column(cost_model: &CostModel, dimension: &Dimension) -> Arc<PodColumn> {
    cost_model.ledger.column(
        &cost_model.facts,
        dimension.ledger_field(&cost_model.facts).expect("it is a dimension of pods"),
    )
}

fn usual_owners(cost_model: &CostModel) -> OwnerColumn {
    let column = column(cost_model, &owner_dimension(cost_model));
    OwnerColumn {
        names: column.values.iter().map(|&value| cost_model.facts.text(value).into()).collect(),
        column,
    }
}

fn owners_by_rule(cost_model: &CostModel) -> OwnerColumn {
    let usual = cost_model.settings().ownership_rules.is_empty().then(|| usual_rule(cost_model));
    let rules: Vec<CompiledRule> = cost_model
        .settings()
        .ownership_rules
        .iter()
        .chain(&usual)
        .filter_map(|rule| compile(rule).ok())
        .collect();
    let mut codes = vec![0; cost_model.ledger.pod_versions.len()];
    let mut names = IndexSet::<&str, RandomState>::default();
    // One pass judges as many rules as a mark has bits for.
    let mut rest = &rules[..];
    while !rest.is_empty() {
        let tests = rest.iter().scan(0, |sum, rule| {
            Some(*sum + rule.filter.conditions().len()).inspect(|&new| *sum = new)
        });
        let (some, later) =
            rest.split_at(tests.take_while(|&sum| sum <= u128::BITS as usize).count());
        assign(cost_model, some, &mut codes, &mut names);
        rest = later;
    }
    OwnerColumn {
        names: names.into_iter().map(Text::from).collect(),
        column: Arc::new(PodColumn::new(codes, Vec::new())),
    }
}

/// The ledger cuts holders at every rule's dates, so one row speaks for all of a holder's time.
fn assign<'a>(
    cost_model: &'a CostModel,
    rules: &[CompiledRule<'a>],
    codes: &mut [u32],
    names: &mut IndexSet<&'a str, RandomState>,
) {
    let all = Filter::Any(rules.iter().map(|rule| rule.filter.clone()).collect());
    let marks =
        RowKeys::new(cost_model, &all, &[], None).expect("nothing is grouped, and the tests fit");
    let columns: Vec<Vec<_>> = rules
        .iter()
        .map(|rule| rule.first_of.iter().map(|each| column(cost_model, each)).collect())
        .collect();
    let mut passing: HashMap<u128, Vec<usize>> = HashMap::default();
    for (index, node_period) in cost_model.ledger.node_periods.iter().enumerate() {
        for (row, span) in node_period.rows_in(node_period.span) {
            let pod_version = row.pod_version as usize;
            if codes[pod_version] != 0 {
                continue;
            }
            let passed = (marks.node_periods[index] | marks.pod_version(row.pod_version)).passed;
            let passing = passing.entry(passed).or_insert_with(|| {
                let mut verdicts = (0..).map(|bit| passed >> bit & 1 == 1);
                (0..rules.len())
                    .filter(|&rule| {
                        rules[rule].filter.evaluate(&mut || verdicts.next()) == Some(true)
                    })
                    .collect()
            });
            let team = |&rule: &usize| {
                let value =
                    |column: &Arc<PodColumn>| {
                        Some(cost_model.facts.text(
                            column.values[(column.codes[pod_version] as usize).checked_sub(1)?],
                        ))
                    };
                [rules[rule].team]
                    .into_iter()
                    .chain(columns[rule].iter().filter_map(value))
                    .find(|team| !team.is_empty())
            };
            let team = passing
                .iter()
                .filter(|&&rule| rules[rule].span.contains(span.start))
                .find_map(team);
            codes[pod_version] = team.map_or(0, |team| names.insert_full(team).0 as u32 + 1);
        }
    }
}

//! Who owns each pod: by the ownership rules or, without any, by its team label.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::labels::{all_label_keys, is_team_key, usual_owner};
use super::marks::Marks;
use super::{Dimension, Filter};
use crate::books::Books;
use crate::ledger::{Column, Owners};
use crate::terms::Rule;
use slicebook_model::text::Text;
use slicebook_model::time::Span;

const RULES_MAX: usize = 1000;
const FIRST_OF_MAX: usize = 8;
const TEAM_CHARACTERS_MAX: usize = 100;

struct Compiled<'a> {
    filter: Filter,
    team: &'a str,
    first_of: Vec<Dimension>,
    span: Span,
}

fn compile(rule: &Rule) -> Result<Compiled<'_>, String> {
    let filter: Filter = rule.filter.parse().map_err(|error: super::FilterError| error.to_string())?;
    let first_of = rule.first_of.iter().map(|name| name.parse()).collect::<Result<Vec<Dimension>, _>>()?;
    let (team, span) = (rule.team.trim(), rule.span().map_err(|error| error.to_string())?);
    let is_of_a_part = |test: &&super::Test| {
        matches!(test.dimension, Dimension::Owner | Dimension::Category | Dimension::IdleReason | Dimension::MigProfile)
    };
    let is_ill_named =
        team.starts_with("__") || team.contains(char::is_control) || team.chars().count() > TEAM_CHARACTERS_MAX;
    let faults = [
        (team.is_empty() == first_of.is_empty(), "name a team, or the labels that name one, but not both."),
        (is_ill_named, "a team's name has at most 100 characters on one line, and does not begin with `__`."),
        (first_of.len() > FIRST_OF_MAX, "at most 8 labels can name a team."),
        (
            first_of.iter().any(|each| !each.is_of_pods() || *each == Dimension::Owner),
            "only label:KEY, namespace, workload or pod can name a team.",
        ),
        (
            filter.tests().iter().any(is_of_a_part),
            "a rule is about whole pods, so it cannot test owner, category, idle_reason or mig_profile.",
        ),
        (span.seconds() == 0, "its end must be after its start."),
    ];
    let fault = faults.into_iter().find(|&(is_at_fault, _)| is_at_fault);
    fault.map_or(Ok(Compiled { filter, team, first_of, span }), |(_, cause)| Err(cause.into()))
}

pub fn check_rules(rules: &[Rule]) -> Result<(), String> {
    if rules.len() > RULES_MAX {
        return Err("there are more than 1,000 rules. Join some with `in (a, b)`, or label the namespaces.".into());
    }
    (1..)
        .zip(rules)
        .try_for_each(|(number, rule)| compile(rule).map(drop).map_err(|cause| format!("rule {number}: {cause}")))
}

pub fn owners(books: &Books) -> &Owners {
    books.owners[0].get_or_init(|| Arc::new(owners_by_rule(books)))
}

/// The values of [`owner_dimension`].
pub fn shown_owners(books: &Books) -> &Owners {
    if books.terms().rules.is_empty() {
        books.owners[1].get_or_init(|| Arc::new(usual_owners(books)))
    } else {
        owners(books)
    }
}

/// What holds without rules. Access and closed months rest on it, so no pod's labels may change another's owner.
pub fn usual_rule(books: &Books) -> Rule {
    let others: BTreeSet<&str> = books.facts.label_keys().filter(|&key| key != "team" && is_team_key(key)).collect();
    let keys = ["team"].into_iter().chain(others).take(FIRST_OF_MAX);
    Rule { first_of: keys.map(|key| format!("label:{key}").into()).collect(), ..Rule::default() }
}

/// What a page groups by to show owners.
pub fn owner_dimension(books: &Books) -> Dimension {
    if books.terms().rules.is_empty() { usual_owner(all_label_keys(books)) } else { Dimension::Owner }
}

fn column(books: &Books, dimension: &Dimension) -> Arc<Column> {
    books.ledger.column(&books.facts, dimension.field(&books.facts).expect("it is a dimension of pods"))
}

fn usual_owners(books: &Books) -> Owners {
    let column = column(books, &owner_dimension(books));
    Owners { names: column.values.iter().map(|&value| books.facts.text(value).into()).collect(), column }
}

fn owners_by_rule(books: &Books) -> Owners {
    let usual = books.terms().rules.is_empty().then(|| usual_rule(books));
    let rules: Vec<Compiled> = books.terms().rules.iter().chain(&usual).filter_map(|rule| compile(rule).ok()).collect();
    let (mut codes, mut names) = (vec![0; books.ledger.holders.len()], IndexSet::<&str, RandomState>::default());
    // One pass judges as many rules as a mark has bits for.
    let mut rest = &rules[..];
    while !rest.is_empty() {
        let tests = rest.iter().scan(0, |sum, rule| Some(*sum + rule.filter.tests().len()).inspect(|&new| *sum = new));
        let (some, later) = rest.split_at(tests.take_while(|&sum| sum <= u128::BITS as usize).count());
        assign(books, some, &mut codes, &mut names);
        rest = later;
    }
    Owners { names: names.into_iter().map(Text::from).collect(), column: Arc::new(Column::new(codes, Vec::new())) }
}

/// The ledger cuts holders at every rule's dates, so one row speaks for all of a holder's time.
fn assign<'a>(books: &'a Books, rules: &[Compiled<'a>], codes: &mut [u32], names: &mut IndexSet<&'a str, RandomState>) {
    let all = Filter::Any(rules.iter().map(|rule| rule.filter.clone()).collect());
    let marks = Marks::new(books, &all, &[], None).expect("nothing is grouped, and the tests fit");
    let columns: Vec<Vec<_>> =
        rules.iter().map(|rule| rule.first_of.iter().map(|each| column(books, each)).collect()).collect();
    let mut passing: HashMap<u128, Vec<usize>> = HashMap::default();
    for (index, site) in books.ledger.sites.iter().enumerate() {
        for (row, span) in site.rows_in(site.span) {
            let holder = row.holder as usize;
            if codes[holder] != 0 {
                continue;
            }
            let passed = (marks.sites[index] | marks.holder(row.holder)).passed;
            let passing = passing.entry(passed).or_insert_with(|| {
                let mut verdicts = (0..).map(|bit| passed >> bit & 1 == 1);
                (0..rules.len())
                    .filter(|&rule| rules[rule].filter.judge(&mut || verdicts.next()) == Some(true))
                    .collect()
            });
            let team = |&rule: &usize| {
                let value = |column: &Arc<Column>| {
                    Some(books.facts.text(column.values[(column.codes[holder] as usize).checked_sub(1)?]))
                };
                [rules[rule].team]
                    .into_iter()
                    .chain(columns[rule].iter().filter_map(value))
                    .find(|team| !team.is_empty())
            };
            let team = passing.iter().filter(|&&rule| rules[rule].span.contains(span.start)).find_map(team);
            codes[holder] = team.map_or(0, |team| names.insert_full(team).0 as u32 + 1);
        }
    }
}

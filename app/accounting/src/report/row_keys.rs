//! Resolves a filter and a grouping once for each distinct value of the dimensions that they name.
//! A row's group and verdict then follow from a few table lookups, joined by OR.

use crate::report::owners;
use std::ops::BitOr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::IndexSet;
use rayon::prelude::*;

use super::{Dimension, Filter, FilterCondition, IDLE, ITEMS_PER_TASK, NONE, ReportError};
use crate::cost_model::CostModel;
use crate::ledger::{Allocation, LedgerRow, NodePeriod, PodColumn};
use slicebook_model::cluster::Facts;
use slicebook_model::text::Text;
use slicebook_model::units::{CostCategory, IdleReason};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowKey {
    /// The codes of the grouped values, side by side.
    pub group: u128,
    /// One bit for each of the filter's tests.
    pub passed: u128,
}

impl BitOr for RowKey {
    type Output = RowKey;

    #[inline]
    fn bitor(self, other: RowKey) -> RowKey {
        RowKey { group: self.group | other.group, passed: self.passed | other.passed }
    }
}

/// One grouped dimension's place in a key.
struct GroupAxis<'a> {
    values: DimensionValues<'a>,
    shift: u32,
    bits: u32,
}

/// A dimension's values by code. The code after the last is that of [`OTHER`].
enum DimensionValues<'a> {
    Listed(Vec<&'a str>),
    /// [`NONE`], the column's values, then [`IDLE`].
    OfPods(&'a Facts, Arc<PodColumn>),
}

impl<'a> DimensionValues<'a> {
    fn len(&self) -> usize {
        match self {
            DimensionValues::Listed(values) => values.len(),
            DimensionValues::OfPods(_, column) => column.values.len() + 2,
        }
    }

    fn get(&self, code: usize) -> &'a str {
        match self {
            _ if code == self.len() => OTHER,
            DimensionValues::Listed(values) => values[code],
            DimensionValues::OfPods(..) if code == 0 => NONE,
            DimensionValues::OfPods(facts, column) => {
                column.values.get(code - 1).map_or(IDLE, |&value| facts.text(value))
            }
        }
    }
}

/// What the filter and the fold make of a value: the tests that it passes, and whether it is a group of its own.
type ValueClass = (u128, bool);

/// The marks of one dimension's values. There may be millions of those, but only a few classes.
pub(super) struct DimensionKeys {
    pub class_of: Vec<u32>,
    pub classes: Vec<ValueClass>,
    /// What a code is multiplied by in a key. Zero if the dimension is not grouped.
    pub place: u128,
    /// The bits of this dimension's tests.
    pub tests: u128,
}

impl DimensionKeys {
    #[inline(always)]
    fn mark(&self, code: usize) -> RowKey {
        let (passed, is_own_group) = self.classes[self.class_of[code] as usize];
        RowKey {
            group: self
                .place
                .wrapping_mul(if is_own_group { code } else { self.class_of.len() } as u128),
            passed,
        }
    }
}

/// The name of the group in which a fold gathers values.
pub const OTHER: &str = "__other__";

pub struct RowKeys<'a> {
    filter: &'a Filter,
    axes: Vec<GroupAxis<'a>>,
    pub(super) columns: Vec<(Arc<PodColumn>, DimensionKeys)>,
    /// By grant. Empty unless `mig_profile` is named.
    grants: Vec<RowKey>,
    no_grant: RowKey,
    pub names_profiles: bool,
    pub node_periods: Vec<RowKey>,
    /// What a site's idle has beside the site's own mark.
    pub idle_profiles: Vec<RowKey>,
    pub categories: [RowKey; 3],
    pub reasons: [RowKey; 4],
    /// The reason of what is not idle.
    pub held: RowKey,
    /// The pod dimensions of what is idle.
    pub nobody: RowKey,
    /// The tests that a site and a category decide.
    outer_tests: u128,
}

impl<'a> RowKeys<'a> {
    /// With `fold`, the first dimension's values outside that list are grouped as [`OTHER`].
    pub fn new(
        cost_model: &'a CostModel,
        filter: &'a Filter,
        group_by: &[Dimension],
        fold: Option<&[&str]>,
    ) -> Result<Self, ReportError> {
        let node_periods = &cost_model.ledger.node_periods;
        let mut marks = RowKeys {
            filter,
            axes: Vec::new(),
            columns: Vec::new(),
            grants: Vec::new(),
            no_grant: RowKey::default(),
            names_profiles: false,
            node_periods: vec![RowKey::default(); node_periods.len()],
            idle_profiles: vec![RowKey::default(); node_periods.len()],
            categories: Default::default(),
            reasons: Default::default(),
            held: RowKey::default(),
            nobody: RowKey::default(),
            outer_tests: 0,
        };
        for (position, dimension) in group_by.iter().enumerate() {
            marks.add(cost_model, dimension, true, fold.filter(|_| position == 0));
        }
        let filtered: IndexSet<&Dimension, RandomState> =
            filter.conditions().into_iter().map(|test| &test.dimension).collect();
        for dimension in filtered.into_iter().filter(|dimension| !group_by.contains(dimension)) {
            marks.add(cost_model, dimension, false, None);
        }
        if marks.key_bits() > u128::BITS { Err(ReportError::TooManyCells) } else { Ok(marks) }
    }

    fn key_bits(&self) -> u32 {
        self.axes.last().map_or(0, |axis| axis.shift + axis.bits)
    }

    fn add(
        &mut self,
        cost_model: &'a CostModel,
        dimension: &Dimension,
        is_grouped: bool,
        fold: Option<&[&str]>,
    ) {
        let facts = &cost_model.facts;
        let ledger = &cost_model.ledger;
        let of_pods = match dimension.ledger_field(facts).map(|field| ledger.column(facts, field)) {
            Some(column) => Some((DimensionValues::OfPods(facts, column.clone()), column)),
            None => (*dimension == Dimension::Owner).then(|| {
                let names = owners(cost_model).names.iter().map(Text::as_str);
                (
                    DimensionValues::Listed(
                        [NONE].into_iter().chain(names).chain([IDLE]).collect(),
                    ),
                    owners(cost_model).column.clone(),
                )
            }),
        };
        if let Some((values, column)) = of_pods {
            let marker = self.marker(dimension, values, is_grouped, fold);
            self.nobody = self.nobody | marker.mark(marker.class_of.len() - 1);
            self.columns.push((column, marker));
            return;
        }
        let mut targets = Vec::new();
        let mut values: IndexSet<&str, RandomState> = IndexSet::default();
        let mut code =
            |value: Option<&'a str>| targets.push(values.insert_full(value.unwrap_or(NONE)).0);
        match dimension {
            Dimension::Category => CostCategory::NAMES.map(Some).into_iter().for_each(code),
            Dimension::IdleReason => {
                IdleReason::NAMES.map(Some).into_iter().chain([None]).for_each(code)
            }
            Dimension::MigProfile => {
                self.names_profiles = true;
                self.grants.resize(ledger.allocations.grants.len(), RowKey::default());
                for grant in ledger.allocations.grants.iter() {
                    code(grant.profile.as_deref());
                }
                ledger
                    .node_periods
                    .iter()
                    .map(|node_period| node_period.supply.profile.as_deref())
                    .chain([None])
                    .for_each(code);
            }
            _ => ledger
                .node_periods
                .iter()
                .for_each(|node_period| code(node_value(node_period, dimension))),
        }
        let marker = self.marker(
            dimension,
            DimensionValues::Listed(values.into_iter().collect()),
            is_grouped,
            fold,
        );
        let marks: Vec<&mut RowKey> = match dimension {
            Dimension::Category => self.categories.iter_mut().collect(),
            Dimension::IdleReason => self.reasons.iter_mut().chain([&mut self.held]).collect(),
            Dimension::MigProfile => self
                .grants
                .iter_mut()
                .chain(&mut self.idle_profiles)
                .chain([&mut self.no_grant])
                .collect(),
            _ => self.node_periods.iter_mut().collect(),
        };
        for (mark, code) in marks.into_iter().zip(targets) {
            *mark = *mark | marker.mark(code);
        }
    }

    fn marker(
        &mut self,
        dimension: &Dimension,
        values: DimensionValues<'a>,
        is_grouped: bool,
        fold: Option<&[&str]>,
    ) -> DimensionKeys {
        let tests: Vec<(usize, &FilterCondition)> = self
            .filter
            .conditions()
            .into_iter()
            .enumerate()
            .filter(|(_, test)| test.dimension == *dimension)
            .collect();
        let bits = |of: &dyn Fn(&FilterCondition) -> bool| {
            tests.iter().map(|&(bit, test)| u128::from(of(test)) << bit).sum::<u128>()
        };
        let is_inner = dimension.describes_pods()
            || matches!(dimension, Dimension::IdleReason | Dimension::MigProfile);
        self.outer_tests |= bits(&|_| !is_inner);

        // The first class is that of a value which neither a test nor the fold names.
        let mut classes = IndexSet::<ValueClass, RandomState>::from_iter([(
            bits(&|test| test.negated),
            fold.is_none(),
        )]);
        let compiled: Vec<_> = tests.iter().map(|&(bit, test)| (bit, test.compile())).collect();
        let class = |value: &str| -> ValueClass {
            let passed =
                compiled.iter().map(|(bit, passes)| u128::from(passes(value)) << bit).sum();
            (passed, fold.is_none_or(|kept| kept.contains(&value)))
        };
        let usual = classes[0];
        let unusual_among = |codes: &mut dyn Iterator<Item = usize>| {
            // The texts are found first, so that the waits for memory overlap.
            let texts: Vec<(usize, &str)> = codes.map(|code| (code, values.get(code))).collect();
            texts
                .into_iter()
                .map(|(code, text)| (code, class(text)))
                .filter(|&(_, class)| class != usual)
        };
        let named: Option<Vec<&[Text]>> =
            tests.iter().map(|(_, test)| test.matcher.values()).collect();
        let starts: Option<Vec<String>> =
            tests.iter().map(|(_, test)| test.matcher.literal_prefix()).collect();
        let found: Vec<(usize, ValueClass)> = match (&values, named, starts) {
            (DimensionValues::OfPods(facts, column), Some(named), _) => {
                let named = named
                    .into_iter()
                    .flatten()
                    .map(Text::as_str)
                    .chain(fold.into_iter().flatten().copied());
                let symbols: HashSet<_> =
                    named.filter_map(|value| facts.symbols.get(value)).collect();
                let codes = (1..).zip(&column.values).take_while(|_| !symbols.is_empty());
                let codes =
                    codes.filter(|(_, value)| symbols.contains(value)).map(|(code, _)| code);
                unusual_among(&mut codes.chain([0, values.len() - 1])).collect()
            }
            (DimensionValues::OfPods(facts, column), _, Some(starts)) if fold.is_none() => {
                let likely = starts.iter().flat_map(|start| column.codes_with_prefix(facts, start));
                let codes: Vec<usize> = likely.chain([0, values.len() - 1]).collect();
                codes
                    .par_chunks(ITEMS_PER_TASK)
                    .flat_map_iter(|part| unusual_among(&mut part.iter().copied()))
                    .collect()
            }
            _ => {
                let firsts = (0..values.len()).into_par_iter().step_by(ITEMS_PER_TASK);
                firsts
                    .flat_map_iter(|first| {
                        unusual_among(&mut (first..values.len()).take(ITEMS_PER_TASK))
                    })
                    .collect()
            }
        };
        let mut class_of = vec![0; values.len()];
        for (code, class) in found {
            class_of[code] = classes.insert_full(class).0 as u32;
        }

        let shift = self.key_bits();
        if is_grouped {
            self.axes.push(GroupAxis {
                shift,
                bits: usize::BITS - values.len().leading_zeros(),
                values,
            });
        }
        let place = u128::from(is_grouped).unbounded_shl(shift);
        DimensionKeys {
            class_of,
            classes: classes.into_iter().collect(),
            place,
            tests: bits(&|_| true),
        }
    }

    /// The pod dimensions of a holder.
    #[inline]
    pub fn pod_version(&self, pod_version: u32) -> RowKey {
        self.columns.iter().fold(RowKey::default(), |mark, (column, marker)| {
            mark | marker.mark(column.codes[pod_version as usize] as usize)
        })
    }

    /// Whether anything tells what is held from what is idle, or one holder from another.
    pub fn tells_apart(&self) -> bool {
        !self.columns.is_empty() || self.names_profiles || self.reasons != [self.held; 4]
    }

    /// All of a row's mark but its site and category.
    #[inline]
    pub fn row(&self, row: &LedgerRow, hold: &Allocation) -> RowKey {
        let profile =
            hold.grant.and_then(|grant| self.grants.get(grant as usize)).unwrap_or(&self.no_grant);
        self.pod_version(row.pod_version) | *profile | self.held
    }

    pub fn passes(&self, mark: RowKey) -> bool {
        self.verdict(mark, u128::MAX) == Some(true)
    }

    /// Whether anything of this site and category can pass.
    pub fn may_pass(&self, node_period: usize, category: CostCategory) -> bool {
        self.verdict(
            self.node_periods[node_period] | self.categories[category as usize],
            self.outer_tests,
        ) != Some(false)
    }

    /// `None` if the tests outside `decided` matter.
    pub(super) fn verdict(&self, mark: RowKey, decided: u128) -> Option<bool> {
        let mut bits = (0..).map(|bit| 1 << bit);
        self.filter.evaluate(&mut || {
            bits.next().filter(|bit| decided & bit != 0).map(|bit| mark.passed & bit != 0)
        })
    }

    /// A key's values, each with its code, which is the same in every view of these books.
    pub fn values(&self, key: u128) -> impl Iterator<Item = (&'a str, usize)> {
        self.axes.iter().map(move |axis| {
            let code = (key.unbounded_shr(axis.shift) & ((1 << axis.bits) - 1)) as usize;
            (axis.values.get(code), code)
        })
    }
}

/// Remembers in which categories the rows with the same test results pass.
#[derive(Default)]
pub struct FilterResultCache {
    /// Neighbouring rows mostly have the same results.
    last: Option<(u128, [bool; 3])>,
    all: HashMap<u128, [bool; 3]>,
}

impl FilterResultCache {
    /// `mark` is all of a mark but its category.
    #[inline(always)]
    pub fn of(&mut self, marks: &RowKeys, mark: RowKey) -> [bool; 3] {
        match self.last {
            Some((passed, verdicts)) if passed == mark.passed => verdicts,
            _ => self.look_up(marks, mark),
        }
    }

    fn look_up(&mut self, marks: &RowKeys, mark: RowKey) -> [bool; 3] {
        let judge = || marks.categories.map(|category| marks.passes(mark | category));
        self.last.insert((mark.passed, *self.all.entry(mark.passed).or_insert_with(judge))).1
    }
}

pub fn node_value<'a>(node_period: &'a NodePeriod, dimension: &Dimension) -> Option<&'a str> {
    let machine = &node_period.machine;
    match dimension {
        Dimension::Cluster => Some(&machine.cluster),
        Dimension::Node => Some(&machine.node),
        Dimension::NodePool => machine.pool.as_deref(),
        Dimension::Vendor => machine.vendor.as_deref(),
        Dimension::GpuModel => machine.model_name(),
        Dimension::InstanceType => machine.instance_type.as_deref(),
        Dimension::Region => machine.region.as_deref(),
        Dimension::CapacityType => Some(machine.capacity_type.name()),
        Dimension::NodeLabel(key) => node_period.node.meta.label(key),
        _ => None,
    }
}

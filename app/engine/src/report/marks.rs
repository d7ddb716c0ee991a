//! Resolves a filter and a grouping once for each distinct value of the dimensions that they name.
//! A row's group and verdict then follow from a few table lookups, joined by OR.

use std::ops::BitOr;
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::{Dimension, Filter, IDLE, NONE, ReportError};
use crate::books::Books;
use crate::ledger::{Column, Hold, Row, Site};
use crate::units::{Category, IdleReason};

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Mark {
    /// The codes of the grouped values, side by side.
    pub key: u128,
    /// One bit for each of the filter's tests.
    passed: u128,
}

impl BitOr for Mark {
    type Output = Mark;

    #[inline]
    fn bitor(self, other: Mark) -> Mark {
        Mark { key: self.key | other.key, passed: self.passed | other.passed }
    }
}

/// One grouped dimension's place in a key.
struct Axis<'a> {
    values: Vec<&'a str>,
    shift: u32,
    bits: u32,
}

/// The name of the group in which a fold gathers values.
pub const OTHER: &str = "__other__";

pub struct Marks<'a> {
    filter: &'a Filter,
    axes: Vec<Axis<'a>>,
    columns: Vec<(Arc<Column>, Vec<Mark>)>,
    /// By grant. Empty unless `mig_profile` is named.
    grants: Vec<Mark>,
    no_grant: Mark,
    pub sites: Vec<Mark>,
    /// What a site's idle has beside the site's own mark.
    pub idle_profiles: Vec<Mark>,
    pub categories: [Mark; 3],
    pub reasons: [Mark; 4],
    /// The reason of what is not idle.
    pub held: Mark,
    /// The pod dimensions of what is idle.
    pub nobody: Mark,
    /// The tests that a site and a category decide.
    outer_tests: u128,
}

impl<'a> Marks<'a> {
    /// With `fold`, the first dimension's values outside that list are grouped as [`OTHER`].
    pub fn new(
        books: &'a Books,
        filter: &'a Filter,
        group_by: &[Dimension],
        fold: Option<&[&str]>,
    ) -> Result<Self, ReportError> {
        let sites = &books.ledger.sites;
        let mut marks = Marks {
            filter,
            axes: Vec::new(),
            columns: Vec::new(),
            grants: Vec::new(),
            no_grant: Mark::default(),
            sites: vec![Mark::default(); sites.len()],
            idle_profiles: vec![Mark::default(); sites.len()],
            categories: Default::default(),
            reasons: Default::default(),
            held: Mark::default(),
            nobody: Mark::default(),
            outer_tests: 0,
        };
        for (position, dimension) in group_by.iter().enumerate() {
            marks.add(books, dimension, true, fold.filter(|_| position == 0));
        }
        let filtered: IndexSet<&Dimension, RandomState> =
            filter.tests().into_iter().map(|test| &test.dimension).collect();
        filtered
            .into_iter()
            .filter(|dimension| !group_by.contains(dimension))
            .for_each(|dimension| marks.add(books, dimension, false, None));
        if marks.key_bits() > u128::BITS { Err(ReportError::TooManyCells) } else { Ok(marks) }
    }

    fn key_bits(&self) -> u32 {
        self.axes.last().map_or(0, |axis| axis.shift + axis.bits)
    }

    fn add(&mut self, books: &'a Books, dimension: &Dimension, is_grouped: bool, fold: Option<&[&str]>) {
        let (facts, ledger) = (&books.facts, &books.ledger);
        if let Some(column) = dimension.field(facts).map(|field| ledger.column(facts, field)) {
            let values = [NONE].into_iter().chain(column.values.iter().map(|&value| facts.text(value))).chain([IDLE]);
            let table = self.judge(dimension, values.collect(), is_grouped, fold);
            self.nobody = self.nobody | table[table.len() - 1];
            self.columns.push((column, table));
            return;
        }
        let mut targets = Vec::new();
        let mut values: IndexSet<&str, RandomState> = IndexSet::default();
        let mut code = |value: Option<&'a str>| targets.push(values.insert_full(value.unwrap_or(NONE)).0);
        match dimension {
            Dimension::Category => Category::NAMES.map(Some).into_iter().for_each(code),
            Dimension::IdleReason => IdleReason::NAMES.map(Some).into_iter().chain([None]).for_each(code),
            Dimension::MigProfile => {
                self.grants.resize(ledger.holds.grants.len(), Mark::default());
                ledger.holds.grants.iter().for_each(|grant| code(grant.profile.as_deref()));
                ledger.sites.iter().map(|site| site.supply.profile.as_deref()).chain([None]).for_each(code);
            }
            _ => ledger.sites.iter().for_each(|site| code(of_site(site, dimension))),
        }
        let table = self.judge(dimension, values.into_iter().collect(), is_grouped, fold);
        let marks: Vec<&mut Mark> = match dimension {
            Dimension::Category => self.categories.iter_mut().collect(),
            Dimension::IdleReason => self.reasons.iter_mut().chain([&mut self.held]).collect(),
            Dimension::MigProfile => {
                self.grants.iter_mut().chain(&mut self.idle_profiles).chain([&mut self.no_grant]).collect()
            }
            _ => self.sites.iter_mut().collect(),
        };
        marks.into_iter().zip(targets).for_each(|(mark, code)| *mark = *mark | table[code]);
    }

    /// The mark of each of a dimension's values.
    fn judge(
        &mut self,
        dimension: &Dimension,
        mut values: Vec<&'a str>,
        is_grouped: bool,
        fold: Option<&[&str]>,
    ) -> Vec<Mark> {
        let mut table = vec![Mark::default(); values.len()];
        for (bit, test) in self.filter.tests().into_iter().enumerate().filter(|(_, test)| test.dimension == *dimension)
        {
            let passes = test.compile();
            table.iter_mut().zip(&values).for_each(|(mark, value)| mark.passed |= u128::from(passes(value)) << bit);
            let is_inner = dimension.is_of_pods() || matches!(dimension, Dimension::IdleReason | Dimension::MigProfile);
            self.outer_tests |= u128::from(!is_inner) << bit;
        }
        if is_grouped {
            let (shift, other) = (self.key_bits(), values.len());
            for (code, (mark, value)) in table.iter_mut().zip(&values).enumerate() {
                let code = if fold.is_none_or(|kept| kept.contains(value)) { code } else { other };
                mark.key = (code as u128).unbounded_shl(shift);
            }
            values.push(OTHER);
            self.axes.push(Axis { values, shift, bits: usize::BITS - other.leading_zeros() });
        }
        table
    }

    /// The pod dimensions of a holder.
    #[inline]
    pub fn holder(&self, holder: u32) -> Mark {
        self.columns
            .iter()
            .fold(Mark::default(), |mark, (column, table)| mark | table[column.codes[holder as usize] as usize])
    }

    /// All of a row's mark but its site and category.
    #[inline]
    pub fn row(&self, row: &Row, hold: &Hold) -> Mark {
        let profile = hold.grant.and_then(|grant| self.grants.get(grant as usize)).unwrap_or(&self.no_grant);
        self.holder(row.holder) | *profile | self.held
    }

    pub fn passes(&self, mark: Mark) -> bool {
        self.verdict(mark, u128::MAX) == Some(true)
    }

    /// Whether anything of this site and category can pass.
    pub fn may_pass(&self, site: usize, category: Category) -> bool {
        self.verdict(self.sites[site] | self.categories[category as usize], self.outer_tests) != Some(false)
    }

    fn verdict(&self, mark: Mark, decided: u128) -> Option<bool> {
        let mut bits = (0..).map(|bit| 1 << bit);
        self.filter.judge(&mut || bits.next().filter(|bit| decided & bit != 0).map(|bit| mark.passed & bit != 0))
    }

    /// A key's values, each with its code, which is the same in every view of these books.
    pub fn values(&self, key: u128) -> impl Iterator<Item = (&'a str, usize)> {
        self.axes.iter().map(move |axis| {
            let code = (key.unbounded_shr(axis.shift) & ((1 << axis.bits) - 1)) as usize;
            (axis.values[code], code)
        })
    }
}

fn of_site<'a>(site: &'a Site, dimension: &Dimension) -> Option<&'a str> {
    let machine = &site.machine;
    match dimension {
        Dimension::Cluster => Some(&machine.cluster),
        Dimension::Node => Some(&machine.node),
        Dimension::NodePool => machine.pool.as_deref(),
        Dimension::GpuModel => machine.model_name(),
        Dimension::InstanceType => machine.instance_type.as_deref(),
        Dimension::Region => machine.region.as_deref(),
        Dimension::CapacityType => Some(machine.capacity_type.name()),
        Dimension::NodeLabel(key) => site.node.meta.label(key),
        _ => None,
    }
}

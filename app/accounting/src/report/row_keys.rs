//! Lookup tables that give any ledger row its group and its filter results.
//!
//! A query is evaluated for the values of the dimensions that it names, never for rows. A row's
//! [`RowKey`] is then the OR of a few entries in these tables.

use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use slicebook_model::units::{CostCategory, IdleReason};

use super::dimension::{Dimension, DimensionSource, NONE};
pub use super::dimension_keys::RowKey;
use super::dimension_keys::{DimensionKeys, DimensionValues};
use super::error::ReportError;
use super::filter::Filter;

use crate::ledger::{Allocation, Ledger, LedgerRow, NodePeriod, PodColumn};
use crate::price::NodeDescription;

/// The parts of a [`RowKey`] for one filter and grouping.
pub struct RowKeys<'a> {
    filter: &'a Filter,
    axes: Vec<GroupAxis<'a>>,
    /// For each pod dimension that is named: each pod's code, and each code's key.
    pub(super) pod_columns: Vec<(Arc<PodColumn>, DimensionKeys)>,
    /// The pod dimensions of idle capacity.
    pub idle_key: RowKey,
    /// The node dimensions, by node period.
    pub node_periods: Vec<RowKey>,
    /// By [`CostCategory`].
    pub categories: [RowKey; 3],
    /// By [`IdleReason`].
    pub reasons: [RowKey; 4],
    /// The idle reason of allocated capacity, which is [`NONE`].
    pub(super) not_idle: RowKey,
    /// Whether the query names `mig_profile`.
    pub(super) names_profiles: bool,
    /// The MIG profile by grant. Empty unless `names_profiles`.
    grant_profiles: Vec<RowKey>,
    no_profile: RowKey,
    /// The MIG profile of idle capacity, by node period.
    pub idle_profiles: Vec<RowKey>,
    /// The bits of the conditions that a node period and a category decide, without any row.
    node_conditions: u128,
}

/// The bits of one grouped dimension in [`RowKey::group`].
struct GroupAxis<'a> {
    values: DimensionValues<'a>,
    shift: u32,
    bits: u32,
}

/// How a query uses one dimension.
#[derive(Clone, Copy)]
struct DimensionUse<'q> {
    dimension: &'q Dimension,
    is_grouped: bool,
    kept_values: Option<&'q [&'q str]>,
}

/// Something that can be scanned: a ledger, or a segment's sums. In those, node classes stand for
/// node periods, and series for pod versions.
pub(crate) trait DimensionTable: Sync {
    fn node_count(&self) -> usize;

    /// Each node period's value.
    fn node_values(&self, dimension: &Dimension) -> Vec<Option<&str>>;

    /// The MIG profile of each grant, and that of each node period's idle capacity.
    fn profiles(&self) -> [Vec<Option<&str>>; 2];

    /// Each pod version's value.
    fn pod_column(&self, dimension: &Dimension) -> Arc<PodColumn>;
}

pub(crate) fn ledger_profiles(ledger: &Ledger) -> [Vec<Option<&str>>; 2] {
    [
        ledger.allocations.grants.iter().map(|grant| grant.profile.as_deref()).collect(),
        ledger.node_periods.iter().map(|period| period.supply.profile.as_deref()).collect(),
    ]
}

impl<'a> RowKeys<'a> {
    /// With `kept_values`, the first dimension's other values are grouped as `__other__`.
    pub(crate) fn of_table(
        table: &'a dyn DimensionTable,
        filter: &'a Filter,
        group_by: &[Dimension],
        mut kept_values: Option<&[&str]>,
    ) -> Result<Self, ReportError> {
        let node_period_count = table.node_count();
        let mut keys = RowKeys {
            filter,
            axes: Vec::new(),
            pod_columns: Vec::new(),
            idle_key: RowKey::default(),
            node_periods: vec![RowKey::default(); node_period_count],
            categories: Default::default(),
            reasons: Default::default(),
            not_idle: RowKey::default(),
            names_profiles: false,
            grant_profiles: Vec::new(),
            no_profile: RowKey::default(),
            idle_profiles: vec![RowKey::default(); node_period_count],
            node_conditions: 0,
        };
        for dimension in group_by {
            // Only the first dimension has kept values.
            let kept_values = kept_values.take();
            keys.add(table, DimensionUse { dimension, is_grouped: true, kept_values });
        }
        let filtered: IndexSet<&Dimension, RandomState> =
            filter.conditions().into_iter().map(|condition| &condition.dimension).collect();
        for dimension in filtered {
            if !group_by.contains(dimension) {
                let usage = DimensionUse { dimension, is_grouped: false, kept_values: None };
                keys.add(table, usage);
            }
        }
        if keys.group_bits() > u128::BITS {
            return Err(ReportError::TooManyCells);
        }
        Ok(keys)
    }

    fn group_bits(&self) -> u32 {
        self.axes.last().map_or(0, |axis| axis.shift + axis.bits)
    }

    fn add(&mut self, table: &'a dyn DimensionTable, usage: DimensionUse) {
        match usage.dimension.source() {
            DimensionSource::Pod | DimensionSource::Owner => {
                self.add_pod_column(usage, table.pod_column(usage.dimension));
            }
            DimensionSource::Node => {
                let (keys, conditions) = self.keys_of(usage, table.node_values(usage.dimension));
                combine(&mut self.node_periods, keys);
                self.node_conditions |= conditions;
            }
            DimensionSource::Category => {
                let (keys, conditions) = self.keys_of(usage, CostCategory::NAMES.map(Some));
                combine(&mut self.categories, keys);
                self.node_conditions |= conditions;
            }
            DimensionSource::IdleReason => {
                let values = IdleReason::NAMES.map(Some).into_iter().chain([None]);
                let (keys, _) = self.keys_of(usage, values);
                combine(self.reasons.iter_mut().chain([&mut self.not_idle]), keys);
            }
            DimensionSource::MigProfile => self.add_mig_profiles(table, usage),
        }
    }

    fn add_pod_column(&mut self, usage: DimensionUse, column: Arc<PodColumn>) {
        let values = DimensionValues::OfPods(column.clone());
        let idle_code = values.count() - 1;
        let dimension_keys = self.resolve(usage, values);
        self.idle_key = self.idle_key | dimension_keys.key(idle_code);
        self.pod_columns.push((column, dimension_keys));
    }

    fn add_mig_profiles(&mut self, table: &'a dyn DimensionTable, usage: DimensionUse) {
        let [of_grants, of_idle] = table.profiles();
        self.names_profiles = true;
        self.grant_profiles.resize(of_grants.len(), RowKey::default());
        let (keys, _) = self.keys_of(usage, of_grants.into_iter().chain(of_idle).chain([None]));
        let targets = self.grant_profiles.iter_mut().chain(&mut self.idle_profiles);
        combine(targets.chain([&mut self.no_profile]), keys);
    }

    /// Returns the key of each value in turn, and the bits of the dimension's conditions.
    fn keys_of(
        &mut self,
        usage: DimensionUse,
        values: impl IntoIterator<Item = Option<&'a str>>,
    ) -> (Vec<RowKey>, u128) {
        let mut distinct: IndexSet<&str, RandomState> = IndexSet::default();
        let codes: Vec<usize> =
            values.into_iter().map(|value| distinct.insert_full(value.unwrap_or(NONE)).0).collect();
        let dimension_keys = self.resolve(usage, DimensionValues::Listed(Vec::from_iter(distinct)));
        let keys = codes.into_iter().map(|code| dimension_keys.key(code)).collect();
        (keys, dimension_keys.conditions)
    }

    /// Evaluates the query for a dimension's values, and gives it its bits if it is grouped.
    fn resolve(&mut self, usage: DimensionUse, values: DimensionValues<'a>) -> DimensionKeys {
        let shift = usage.is_grouped.then_some(self.group_bits());
        let dimension_keys =
            DimensionKeys::new(self.filter, usage.dimension, &values, shift, usage.kept_values);
        if let Some(shift) = shift {
            let bits = usize::BITS - values.count().leading_zeros();
            self.axes.push(GroupAxis { values, shift, bits });
        }
        dimension_keys
    }

    /// The pod dimensions of a pod version.
    #[inline]
    pub fn pod_version(&self, pod_version: u32) -> RowKey {
        let mut key = RowKey::default();
        for (column, dimension_keys) in &self.pod_columns {
            key = key | dimension_keys.key(column.codes[pod_version as usize] as usize);
        }
        key
    }

    /// A row's key, without the parts of its node period and its category.
    #[inline]
    pub fn row(&self, row: &LedgerRow, allocation: &Allocation) -> RowKey {
        self.pod_version(row.pod_version) | self.allocated(allocation.grant)
    }

    /// The MIG profile and the idle reason of what is allocated with a grant, or without one.
    #[inline]
    pub(super) fn allocated(&self, grant: Option<u32>) -> RowKey {
        let profile = grant.and_then(|grant| self.grant_profiles.get(grant as usize));
        *profile.unwrap_or(&self.no_profile) | self.not_idle
    }

    /// Whether the query tells allocated from idle, or one row from another.
    pub(super) fn distinguishes_rows(&self) -> bool {
        !self.pod_columns.is_empty() || self.names_profiles || self.reasons != [self.not_idle; 4]
    }

    /// Whether a whole key passes the filter.
    pub fn passes(&self, key: RowKey) -> bool {
        self.evaluate(key.passed, u128::MAX) == Some(true)
    }

    /// Whether anything of this node period and category can pass the filter.
    pub fn may_pass(&self, node_period: usize, category: CostCategory) -> bool {
        let key = self.node_periods[node_period] | self.categories[category as usize];
        self.evaluate(key.passed, self.node_conditions) != Some(false)
    }

    /// The filter's result when only the conditions in `known` are. `None` if the others matter.
    pub(super) fn evaluate(&self, passed: u128, known: u128) -> Option<bool> {
        self.filter.evaluate_bits(passed, known)
    }

    /// For each grouped dimension, whether it describes pods.
    pub(super) fn axes_of_pods(&self) -> impl Iterator<Item = bool> {
        self.axes.iter().map(|axis| matches!(axis.values, DimensionValues::OfPods(_)))
    }

    /// A group's values, each with a code that is the same in every query of this cost model.
    pub fn values(&self, group: u128) -> impl Iterator<Item = (&str, usize)> {
        self.axes.iter().map(move |axis| {
            let code = (group.unbounded_shr(axis.shift) & ((1 << axis.bits) - 1)) as usize;
            (axis.values.get(code), code)
        })
    }
}

/// Adds one dimension's bits to each target.
fn combine<'k>(targets: impl IntoIterator<Item = &'k mut RowKey>, keys: Vec<RowKey>) {
    for (target, key) in targets.into_iter().zip(keys) {
        *target = *target | key;
    }
}

/// Remembers in which categories the rows that pass the same conditions pass the whole filter.
#[derive(Default)]
pub struct FilterResultCache {
    /// Neighbouring rows mostly pass the same conditions.
    latest: Option<(u128, [bool; 3])>,
    by_conditions: HashMap<u128, [bool; 3]>,
}

impl FilterResultCache {
    /// By category, whether a key passes. The key lacks only its category.
    #[inline(always)]
    pub fn of(&mut self, keys: &RowKeys, key: RowKey) -> [bool; 3] {
        match self.latest {
            Some((passed, results)) if passed == key.passed => results,
            _ => self.look_up(keys, key),
        }
    }

    fn look_up(&mut self, keys: &RowKeys, key: RowKey) -> [bool; 3] {
        let results = *self
            .by_conditions
            .entry(key.passed)
            .or_insert_with(|| keys.categories.map(|category| keys.passes(key | category)));
        self.latest = Some((key.passed, results));
        results
    }
}

/// A node's value of a dimension. `None` if it has none, or the dimension is not about nodes.
pub fn node_value<'a>(node_period: &'a NodePeriod, dimension: &Dimension) -> Option<&'a str> {
    match dimension {
        Dimension::NodeLabel(key) => node_period.node.meta.label(key),
        other => machine_value(&node_period.machine, other),
    }
}

/// The same, for all but a node's labels.
pub(super) fn machine_value<'a>(
    machine: &'a NodeDescription,
    dimension: &Dimension,
) -> Option<&'a str> {
    match dimension {
        Dimension::Cluster => Some(&machine.cluster),
        Dimension::Node => Some(&machine.node),
        Dimension::NodePool => machine.pool.as_deref(),
        Dimension::Vendor => machine.vendor.as_deref(),
        Dimension::GpuModel => machine.model_name(),
        Dimension::InstanceType => machine.instance_type.as_deref(),
        Dimension::Region => machine.region.as_deref(),
        Dimension::CapacityType => Some(machine.capacity_type.name()),
        Dimension::NodeLabel(_)
        | Dimension::Owner
        | Dimension::Namespace
        | Dimension::Workload
        | Dimension::Pod
        | Dimension::Label(_)
        | Dimension::Category
        | Dimension::MigProfile
        | Dimension::IdleReason => None,
    }
}

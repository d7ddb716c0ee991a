//! A scan's totals with names in place of codes, so that those of several segments can be joined.

use slicebook_model::text::Text;
use smallvec::SmallVec;

use super::accumulator::ScanTotals;
use super::basis::ScanBasis;
use super::error::ReportError;
use super::grouped_figures::{BinnedFigures, GroupedFigures};
use super::row_keys::RowKeys;
use super::shared_idle::{NamedSharing, Pools};

/// A group's value of each dimension.
pub type GroupValues = SmallVec<[Text; 2]>;

/// The totals of one segment, or of a whole ledger.
pub(super) struct NamedTotals {
    /// Each with the code of its first value.
    pub groups: Vec<(GroupValues, usize, BinnedFigures)>,
    pub sharing: NamedSharing,
    pub basis: ScanBasis,
}

pub(super) fn group_values(keys: &RowKeys, group: u128) -> GroupValues {
    keys.values(group).map(|(value, _)| value.into()).collect()
}

impl NamedTotals {
    /// `first_bin` is the index in the whole scan of these totals' first bin.
    pub fn new(
        totals: ScanTotals,
        keys: &RowKeys,
        pools: &Pools,
        first_bin: usize,
        basis: ScanBasis,
    ) -> NamedTotals {
        let mut groups = Vec::with_capacity(totals.grouped.groups.len());
        for (group, series) in totals.grouped.groups {
            if series.bins().next().is_some() {
                let code = keys.values(group).next().map_or(0, |(_, code)| code);
                groups.push((group_values(keys, group), code, series.shifted(first_bin)));
            }
        }
        NamedTotals { groups, sharing: totals.sharing.named(keys, pools, first_bin), basis }
    }
}

/// The totals of all parts so far.
#[derive(Default)]
pub(super) struct JoinedTotals {
    pub grouped: GroupedFigures<GroupValues>,
    /// The code of each of the first groups. Those that only shared idle has made have none.
    pub codes: Vec<usize>,
    pub sharing: NamedSharing,
    pub basis: ScanBasis,
}

impl JoinedTotals {
    pub fn add(&mut self, part: NamedTotals) -> Result<(), ReportError> {
        let groups = &mut self.grouped.groups;
        groups.reserve(if groups.len() < part.groups.len() { part.groups.len() } else { 0 });
        for (values, code, series) in part.groups {
            self.grouped.add_series(values, series)?;
            self.codes.resize(self.grouped.groups.len(), code);
        }
        self.basis.join(part.basis);
        self.sharing.join(part.sharing)
    }
}

//! Numbers pods so that the scan's fast path can index an array where a key would need hashing.

use super::row_keys::RowKeys;
use crate::ledger::LedgerRow;

/// Gives each pod a *slot*: a small number that is the same only for pods with the same key.
pub struct PodSlots<'a> {
    pub count: usize,
    digits: Vec<SlotDigit<'a>>,
}

/// One pod dimension's part of a slot.
struct SlotDigit<'a> {
    /// By pod version.
    codes: &'a [u32],
    /// Set if the dimension is only filtered, so that only the classes of its values differ.
    class_of: Option<&'a [u32]>,
    stride: u32,
}

impl<'a> PodSlots<'a> {
    /// `None` if there would be more than `count_max` slots.
    pub fn new(keys: &'a RowKeys, count_max: usize) -> Option<PodSlots<'a>> {
        let mut count: usize = 1;
        let mut digits = Vec::new();
        for (column, dimension) in &keys.pod_columns {
            let (class_of, distinct) = if dimension.is_grouped() {
                (None, dimension.class_of.len())
            } else {
                (Some(dimension.class_of.as_slice()), dimension.classes.len())
            };
            digits.push(SlotDigit { codes: &column.codes, class_of, stride: count as u32 });
            count = count.checked_mul(distinct)?;
        }
        (count <= count_max).then_some(PodSlots { count, digits })
    }

    /// Writes each row's slot to `slots`, a column at a time.
    pub fn fill(&self, rows: &[LedgerRow], slots: &mut Vec<u32>) {
        slots.clear();
        slots.resize(rows.len(), 0);
        for &SlotDigit { codes, class_of, stride } in &self.digits {
            if let Some(class_of) = class_of {
                for (slot, row) in slots.iter_mut().zip(rows) {
                    *slot += class_of[codes[row.pod_version as usize] as usize] * stride;
                }
            } else {
                for (slot, row) in slots.iter_mut().zip(rows) {
                    *slot += codes[row.pod_version as usize] * stride;
                }
            }
        }
    }
}

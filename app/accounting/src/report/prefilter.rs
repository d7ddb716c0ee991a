//! Ways to treat a run of rows a column at a time, which is several times as fast as marking each row.

use super::row_keys::{RowKey, RowKeys};
use crate::ledger::LedgerRow;

/// Drops the rows that one dimension of pods alone rules out.
pub struct RowPrefilter<'m> {
    codes: &'m [u32],
    class_of: &'m [u32],
    /// By class.
    may_pass: Vec<bool>,
    kept: Vec<LedgerRow>,
}

impl<'m> RowPrefilter<'m> {
    /// `None` if no dimension does.
    pub fn new(marks: &'m RowKeys) -> Option<RowPrefilter<'m>> {
        marks.columns.iter().find_map(|(column, marker)| {
            let may_pass = |&(passed, _): &_| {
                marks.verdict(RowKey { group: 0, passed }, marker.tests) != Some(false)
            };
            let may_pass: Vec<bool> = marker.classes.iter().map(may_pass).collect();
            let codes = &column.codes;
            let class_of = &marker.class_of;
            may_pass.contains(&false).then_some(RowPrefilter {
                codes,
                class_of,
                may_pass,
                kept: Vec::new(),
            })
        })
    }

    pub fn sift(&mut self, rows: &[LedgerRow]) -> &[LedgerRow] {
        let RowPrefilter { codes, class_of, may_pass, kept } = self;
        let codes = *codes;
        let class_of = *class_of;
        let may_pass = may_pass.as_slice();
        kept.clear();
        kept.extend(
            rows.iter().filter(|row| {
                may_pass[class_of[codes[row.pod_version as usize] as usize] as usize]
            }),
        );
        kept
    }
}

/// Numbers the holders, so that those with one number have one mark. Such a *slot* indexes an array, where a mark needs hashing.
pub struct PodSlots<'m> {
    pub count: usize,
    parts: Vec<SlotPart<'m>>,
}

struct SlotPart<'m> {
    codes: &'m [u32],
    /// Unless the column is grouped, only its classes differ.
    class_of: Option<&'m [u32]>,
    stride: u32,
}

impl<'m> PodSlots<'m> {
    /// `None` if there would be more than `most`.
    pub fn new(marks: &'m RowKeys, most: usize) -> Option<PodSlots<'m>> {
        let mut slots = PodSlots { count: 1, parts: Vec::new() };
        for (column, marker) in &marks.columns {
            let class_of = (marker.place == 0).then_some(marker.class_of.as_slice());
            slots.parts.push(SlotPart {
                codes: &column.codes,
                class_of,
                stride: slots.count as u32,
            });
            slots.count = slots
                .count
                .checked_mul(class_of.map_or(marker.class_of.len(), |_| marker.classes.len()))?;
        }
        Some(slots).filter(|slots| slots.count <= most)
    }

    pub fn of(&self, rows: &[LedgerRow], slots: &mut Vec<u32>) {
        slots.clear();
        slots.resize(rows.len(), 0);
        for &SlotPart { codes, class_of, stride } in &self.parts {
            let codes =
                slots.iter_mut().zip(rows.iter().map(|row| codes[row.pod_version as usize]));
            match class_of {
                Some(class_of) => {
                    codes.for_each(|(slot, code)| *slot += class_of[code as usize] * stride)
                }
                None => codes.for_each(|(slot, code)| *slot += code * stride),
            }
        }
    }
}

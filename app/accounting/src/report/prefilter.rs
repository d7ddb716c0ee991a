//! Drops rows by one column of pod codes, which is several times as fast as keying each row.

use super::row_keys::RowKeys;
use crate::ledger::LedgerRow;

/// Drops the rows that a single pod dimension rules out.
pub struct RowPrefilter<'a> {
    /// By pod version.
    codes: &'a [u32],
    /// By code.
    class_of: &'a [u32],
    /// By class.
    may_pass: Vec<bool>,
    kept: Vec<LedgerRow>,
}

impl<'a> RowPrefilter<'a> {
    /// `None` if no dimension rules out anything by itself.
    pub fn new(keys: &'a RowKeys) -> Option<RowPrefilter<'a>> {
        for (column, dimension) in &keys.pod_columns {
            let may_pass: Vec<bool> = dimension
                .classes
                .iter()
                .map(|class| keys.evaluate(class.passed, dimension.conditions) != Some(false))
                .collect();
            if may_pass.contains(&false) {
                return Some(RowPrefilter {
                    codes: &column.codes,
                    class_of: &dimension.class_of,
                    may_pass,
                    kept: Vec::new(),
                });
            }
        }
        None
    }

    /// The rows that may still pass.
    pub fn apply(&mut self, rows: &[LedgerRow]) -> &[LedgerRow] {
        let RowPrefilter { codes, class_of, .. } = *self;
        let may_pass = self.may_pass.as_slice();
        self.kept.clear();
        self.kept.extend(rows.iter().filter(|row| {
            let code = codes[row.pod_version as usize];
            may_pass[class_of[code as usize] as usize]
        }));
        &self.kept
    }
}

//! Keeps the price edits that were made on a page when the price files under them change.

use std::collections::{BTreeMap, BTreeSet};

use super::exchange_rate::USD;
use super::row::{PriceRow, RowKey};
use super::settings::{PriceError, PriceSettings};

impl PriceSettings {
    /// Only the currency and its exchange rates.
    pub fn without_rows(&self) -> PriceSettings {
        PriceSettings {
            currency: self.currency.clone(),
            exchange_rates: self.exchange_rates.clone(),
            ..PriceSettings::default()
        }
    }

    /// A three-way merge. `self` was edited from what files gave `before`, and now they give
    /// `after`.
    pub fn rebased(
        &self,
        before: &PriceSettings,
        after: &PriceSettings,
    ) -> Result<PriceSettings, PriceError> {
        let rows = merge_rows(self, before, after);
        let unset = PriceSettings::default();
        let mut merged =
            merge(self.without_rows(), before.without_rows(), after.without_rows(), unset.clone());
        // A row that was set on the page keeps the currency that a file had brought.
        let needs_currency =
            rows.iter().any(|row| row.currency.as_ref().is_some_and(|code| code != USD));
        if merged.currency.is_none() && needs_currency {
            merged = self.without_rows();
        }
        merged.rows = rows;
        merged.split = merge(self.split, before.split, after.split, unset.split);
        merged.spot_labels =
            merge(self.spot_labels(), before.spot_labels(), after.spot_labels(), &[]).to_vec();
        merged.checked()
    }
}

/// What the files have newly set wins over an edit, but what they have only dropped does not.
fn merge<T: PartialEq>(edited: T, before: T, after: T, unset: T) -> T {
    let is_newly_set = after != before && after != unset;
    if edited == before || is_newly_set { after } else { edited }
}

fn merge_rows(
    edited: &PriceSettings,
    before: &PriceSettings,
    after: &PriceSettings,
) -> Vec<PriceRow> {
    let [edited, before, after] = [edited, before, after].map(rows_by_key);
    let keys: BTreeSet<&RowKey> = edited.keys().chain(after.keys()).collect();
    keys.into_iter()
        .filter_map(|key| merge(edited.get(key), before.get(key), after.get(key), None))
        .map(|&row| row.clone())
        .collect()
}

fn rows_by_key(prices: &PriceSettings) -> BTreeMap<RowKey, &PriceRow> {
    prices.rows.iter().map(|row| (row.key(), row)).collect()
}

//! Keeps what was set on a page when the price files under it change.

use std::collections::{BTreeMap, BTreeSet};

use super::{PriceError, PriceRow, Prices, RowKey, USD};

fn by_key(prices: &Prices) -> BTreeMap<RowKey, &PriceRow> {
    prices.rows.iter().map(|row| (row.key(), row)).collect()
}

/// What the files have newly set wins over an edit, but what they have only dropped does not.
fn latest<T: PartialEq>(edited: T, [before, after]: [T; 2], unset: T) -> T {
    if edited == before || (after != before && after != unset) { after } else { edited }
}

impl Prices {
    /// Only its currency and exchange rates.
    pub fn without_rows(&self) -> Prices {
        Prices { currency: self.currency.clone(), exchange_rates: self.exchange_rates.clone(), ..Prices::default() }
    }

    /// These prices, which were edited from those of some files, on other files.
    pub fn rebased(&self, before: &Prices, after: &Prices) -> Result<Prices, PriceError> {
        let [edited, old, new] = [self, before, after].map(by_key);
        let keys: BTreeSet<&RowKey> = edited.keys().chain(new.keys()).collect();
        let kept = keys.into_iter().filter_map(|key| latest(edited.get(key), [old.get(key), new.get(key)], None));
        let rows: Vec<PriceRow> = kept.map(|&row| row.clone()).collect();

        let unset = Prices::default();
        let mut books = latest(self.without_rows(), [before.without_rows(), after.without_rows()], unset.clone());
        // A row that was set on the page holds on to the currency that a file had brought.
        if books.currency.is_none() && rows.iter().any(|row| row.currency.as_ref().is_some_and(|code| code != USD)) {
            books = self.without_rows();
        }
        let split = latest(self.split, [before.split, after.split], unset.split);
        let spot_labels = latest(&self.spot_labels, [&before.spot_labels, &after.spot_labels], &unset.spot_labels);
        Prices { rows, split, spot_labels: spot_labels.clone(), ..books }.checked()
    }
}

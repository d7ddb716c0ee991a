//! Keeps what was set on a page when the price files under it change.

use std::collections::{BTreeMap, BTreeSet};

use super::{PriceError, PriceRow, PriceSettings, RowKey, USD};

fn by_key(prices: &PriceSettings) -> BTreeMap<RowKey, &PriceRow> {
    prices.rows.iter().map(|row| (row.key(), row)).collect()
}

/// What the files have newly set wins over an edit, but what they have only dropped does not.
fn latest<T: PartialEq>(edited: T, [before, after]: [T; 2], unset: T) -> T {
    if edited == before || (after != before && after != unset) { after } else { edited }
}

impl PriceSettings {
    /// Only its currency and exchange rates.
    pub fn without_rows(&self) -> PriceSettings {
        PriceSettings {
            currency: self.currency.clone(),
            exchange_rates: self.exchange_rates.clone(),
            ..PriceSettings::default()
        }
    }

    /// These prices, which were edited from those of some files, on other files.
    pub fn rebased(
        &self,
        before: &PriceSettings,
        after: &PriceSettings,
    ) -> Result<PriceSettings, PriceError> {
        let [edited, old, new] = [self, before, after].map(by_key);
        let keys: BTreeSet<&RowKey> = edited.keys().chain(new.keys()).collect();
        let kept = keys
            .into_iter()
            .filter_map(|key| latest(edited.get(key), [old.get(key), new.get(key)], None));
        let rows: Vec<PriceRow> = kept.map(|&row| row.clone()).collect();

        let unset = PriceSettings::default();
        let mut cost_model = latest(
            self.without_rows(),
            [before.without_rows(), after.without_rows()],
            unset.clone(),
        );
        // A row that was set on the page holds on to the currency that a file had brought.
        if cost_model.currency.is_none()
            && rows.iter().any(|row| row.currency.as_ref().is_some_and(|code| code != USD))
        {
            cost_model = self.without_rows();
        }
        let split = latest(self.split, [before.split, after.split], unset.split);
        let spot_labels = latest(
            &self.spot_labels,
            [&before.spot_labels, &after.spot_labels],
            &unset.spot_labels,
        );
        PriceSettings { rows, split, spot_labels: spot_labels.clone(), ..cost_model }.checked()
    }
}

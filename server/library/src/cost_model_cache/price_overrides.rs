//! The command line's price options, which apply on top of the stored prices.

use slicebook_accounting::price::{PriceEdit, PriceError, PriceSettings};
use slicebook_accounting::settings::Settings;

/// Price edits that last only as long as the process. They are never stored.
#[derive(Clone, Default)]
pub struct PriceOverrides(pub Vec<PriceEdit>);

impl PriceOverrides {
    pub fn apply_to_prices(&self, mut prices: PriceSettings) -> Result<PriceSettings, PriceError> {
        for edit in &self.0 {
            prices = prices.edited(edit)?;
        }
        Ok(prices)
    }

    pub(super) fn apply_to_settings(&self, stored: &Settings) -> Result<Settings, PriceError> {
        let prices = self.apply_to_prices(stored.prices.clone())?;
        Ok(Settings { prices, ..stored.clone() })
    }
}

//! Keeps the settings that were made on the page for dropped files, when those files change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use slicebook_accounting::price::{PriceEdit, PriceFile, PriceSettings};
use slicebook_accounting::settings::{Budget, FindingOverride, OwnershipRule, Settings};
use slicebook_model::text::Text;

/// The settings of a session without a server.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PageEdits {
    /// The prices that the price files alone give.
    of_files: PriceSettings,
    /// By file name, the currency that each file's plain prices were first read in.
    currencies: BTreeMap<String, Text>,
    /// Whether the page has changed the currency, or anything else about prices but their rows.
    has_own_currency: bool,
    prices: PriceSettings,
    rules: Vec<OwnershipRule>,
    budgets: Vec<Budget>,
    marks: Vec<FindingOverride>,
}

impl PageEdits {
    pub fn settings(&self) -> Settings {
        Settings {
            ownership_rules: self.rules.as_slice().into(),
            budgets: self.budgets.as_slice().into(),
            finding_overrides: self.marks.as_slice().into(),
            ..self.prices.clone().into()
        }
    }

    /// Takes the settings as an edit has left them.
    pub fn keep(&mut self, settings: &Settings) {
        self.has_own_currency |= settings.prices.without_rows() != self.prices.without_rows();
        self.prices = settings.prices.clone();
        self.rules = settings.ownership_rules.to_vec();
        self.budgets = settings.budgets.to_vec();
        self.marks = settings.finding_overrides.to_vec();
    }

    /// The same edits on other price files, each with its name.
    pub fn with_price_files(self, files: Vec<(String, PriceFile)>) -> Result<PageEdits, String> {
        let mut of_files = if self.has_own_currency {
            self.prices.without_rows()
        } else {
            PriceSettings::default()
        };
        let mut currencies = BTreeMap::new();
        for (name, mut file) in files {
            // Choosing euros on the page must not turn a corrected file's dollars into euros.
            let first_read_in =
                if self.has_own_currency { self.currencies.get(&name) } else { None };
            for row in file.rows.iter_mut().filter(|row| row.currency.is_none()) {
                row.currency = first_read_in.cloned();
            }
            of_files = of_files
                .edited(&PriceEdit::Add(file))
                .map_err(|error| format!("{name}: {error}"))?;
            currencies.insert(name, first_read_in.cloned().unwrap_or(of_files.currency().into()));
        }
        let prices = self.prices.rebased(&self.of_files, &of_files);
        let prices = prices
            .map_err(|error| format!("with the prices that were set on this page, {error}"))?;
        Ok(PageEdits { of_files, currencies, prices, ..self })
    }
}

//! What people have set or were billed, which turns the ledger into charges.
//!
//! Each part is also a stored format. A new field needs a default, and a renamed one must keep its
//! stored name through `serde(rename)`.

mod budget;
mod finding_override;
mod monthly_charges;
mod ownership;

use std::sync::Arc;

use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::Timestamp;

use crate::bill::CloudBill;
use crate::price::{PriceRow, PriceSettings};
pub use budget::{Budget, IdleTreatment};
pub use finding_override::{FindingOverride, OverrideKind};
pub use monthly_charges::{DataExtent, GpuModelCharge, MonthlyCharges, RoundedCharge, TeamCharges};
pub use ownership::OwnershipRule;

/// Everything that a cost model needs beside the facts. It is cheap to clone, except for the
/// prices.
#[derive(Clone, Default)]
pub struct Settings {
    pub prices: PriceSettings,
    /// The first that names a team counts.
    pub ownership_rules: Arc<[OwnershipRule]>,
    pub bills: Arc<[CloudBill]>,
    /// In order of time.
    pub closed_months: Arc<[MonthlyCharges]>,
    pub budgets: Arc<[Budget]>,
    /// In order of target.
    pub finding_overrides: Arc<[FindingOverride]>,
}

impl From<PriceSettings> for Settings {
    fn from(prices: PriceSettings) -> Settings {
        Settings { prices, ..Settings::default() }
    }
}

impl Settings {
    /// A hash of the ownership rules, by which an edit shows what its author saw.
    pub fn ownership_revision(&self) -> Text {
        short_hash(&self.ownership_rules[..])
    }

    /// The times at which a pod's team can change, in order.
    pub(crate) fn ownership_changes(&self) -> Vec<Timestamp> {
        ownership::change_times(&self.ownership_rules)
    }
}

impl Settings {
    /// All of the settings that the ledger depends on.
    pub(crate) fn ledger_inputs(&self) -> impl PartialEq + serde::Serialize + use<> {
        // Of the rows that say what GPUs a node has, the prices do not matter.
        let hardware_rows = self.prices.rows().iter().filter(|row| row.affects_gpu_count());
        let hardware_rows: Vec<PriceRow> = hardware_rows
            .map(|row| PriceRow { price: None, unit_rates: None, currency: None, ..row.clone() })
            .collect();
        let label_keys: Vec<Text> =
            self.prices.node_label_keys().into_iter().map(Text::from).collect();
        (hardware_rows, self.prices.spot_labels().to_vec(), label_keys, self.ownership_changes())
    }
}

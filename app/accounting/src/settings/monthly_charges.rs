//! What each team is charged for a month. Closing the month stores this, so that it cannot change.

use std::ops::Add;

use serde::{Deserialize, Serialize};
use slicebook_model::text::{Text, short_hash};
use slicebook_model::time::{Seconds, Timestamp};

/// Every team's charges for one month, rounded so that they add up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MonthlyCharges {
    /// Such as `2026-11`.
    pub name: Text,
    /// The query that computes it again.
    pub query: String,
    pub currency: Text,
    /// When it was closed, and by whom.
    pub closed: Option<(Timestamp, Text)>,
    pub remarks: Vec<String>,
    /// The period that each team's `change` is against.
    pub compared_with: Option<String>,
    pub accounts: Vec<TeamCharges>,
    /// The [`Self::ACCOUNTING_VERSION`] that it was closed under, or last checked against.
    #[serde(rename = "rules", default = "first_accounting_version")]
    pub accounting_version: u32,
    /// For each team, the minor units by which upgrades have changed its charge. No adjustment
    /// includes them.
    #[serde(default)]
    pub set_aside: Vec<(Text, i64)>,
    /// It was closed before nodes without GPUs were counted, and they would have added to it. They
    /// then stay out whenever it is computed again, or a team could be refunded what it never paid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub only_gpu_nodes: bool,
    /// The data that it was computed from. If there is less now, some has been removed.
    #[serde(default)]
    pub extent: DataExtent,
}

fn first_accounting_version() -> u32 {
    1
}

/// How much data there is for a period, whatever its clusters are called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataExtent {
    /// Of all clusters together.
    pub observed_seconds: Seconds,
    pub nodes: usize,
}

/// One team's charges for one month.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TeamCharges {
    pub team: Text,
    #[serde(rename = "held")]
    pub allocated: RoundedCharge,
    /// Its share of idle.
    pub idle: RoundedCharge,
    /// The rows that `allocated` consists of: their dimensions' values or else a title, and the
    /// sum.
    pub rows: Vec<(Vec<Text>, Option<String>, RoundedCharge)>,
    pub models: Vec<GpuModelCharge>,
    /// The earlier period's cost and its unpriced hours, and then the change in cost that is due to
    /// hours, to price and to idle.
    pub change: Option<[i64; 5]>,
    /// For each closed month that it corrects, that month's name and the minor units.
    pub adjustments: Vec<(Text, i64)>,
}

/// What a team was allocated of one GPU model, not rounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuModelCharge {
    pub model: Text,
    pub hours: f64,
    pub priced_hours: f64,
    #[serde(rename = "coins")]
    pub minor_units: f64,
}

/// A cost and its GPU-hours, rounded as a statement shows them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoundedCharge {
    /// The cost in the currency's smallest unit, such as cents.
    #[serde(rename = "coins")]
    pub minor_units: i64,
    /// In hundredths of a GPU-hour.
    pub hours: i64,
    /// In hundredths of a GPU-hour.
    pub unpriced_hours: i64,
}

impl MonthlyCharges {
    /// Rises with each release that can give other figures for the same facts and prices.
    pub const ACCOUNTING_VERSION: u32 = 3;

    /// What all teams owe, with the adjustments, in minor units.
    pub fn total_due(&self) -> i64 {
        let mut due = 0;
        for team in &self.accounts {
            due += team.total().minor_units;
            due += team.adjustments.iter().map(|(_, minor_units)| minor_units).sum::<i64>();
        }
        due
    }

    /// A hash that changes with its query, and with what any team is charged.
    pub fn revision(&self) -> Text {
        let charges: Vec<_> = self
            .accounts
            .iter()
            .map(|account| (&account.team, account.total(), &account.adjustments))
            .collect();
        short_hash((&self.query, &self.currency, &self.closed, charges))
    }

    pub fn has_older_accounting_version(&self) -> bool {
        self.accounting_version < MonthlyCharges::ACCOUNTING_VERSION
    }
}

impl TeamCharges {
    /// Allocated plus idle, without the adjustments.
    pub fn total(&self) -> RoundedCharge {
        self.allocated + self.idle
    }
}

impl Add for RoundedCharge {
    type Output = RoundedCharge;

    fn add(self, other: RoundedCharge) -> RoundedCharge {
        RoundedCharge {
            minor_units: self.minor_units + other.minor_units,
            hours: self.hours + other.hours,
            unpriced_hours: self.unpriced_hours + other.unpriced_hours,
        }
    }
}

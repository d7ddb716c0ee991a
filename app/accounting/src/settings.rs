//! What people decided or were billed, which turns the ledger into charges. Each part is also its stored format:
//! a new field needs a default, and none may be renamed.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bill::CloudBill;
use crate::price::PriceSettings;
use slicebook_model::text::{Text, named_enum, short_hash};
use slicebook_model::time::{Span, TimeError, Timestamp, Zone};

#[derive(Clone, Default)]
pub struct Settings {
    pub prices: PriceSettings,
    /// The first that names a team counts.
    pub ownership_rules: Arc<[OwnershipRule]>,
    pub bills: Arc<[CloudBill]>,
    /// In order of time.
    pub closed_months: Arc<[MonthlyCharges]>,
    pub budgets: Arc<[Budget]>,
    pub finding_overrides: Arc<[FindingOverride]>,
}

impl From<PriceSettings> for Settings {
    fn from(prices: PriceSettings) -> Settings {
        Settings { prices, ..Settings::default() }
    }
}

impl Settings {
    pub fn ownership_revision(&self) -> Text {
        short_hash(&self.ownership_rules[..])
    }

    /// The times at which a pod's owner can change.
    pub(crate) fn ownership_changes(&self) -> Vec<Timestamp> {
        let spans = self.ownership_rules.iter().filter_map(|rule| rule.span().ok());
        let mut times: Vec<Timestamp> = spans.flat_map(|span| [span.start, span.end]).collect();
        times.retain(|&time| time > Span::ALWAYS.start && time < Span::ALWAYS.end);
        times.sort_unstable();
        times.dedup();
        times
    }
}

/// Who owns the pods that pass a filter. It has either `team` or `first_of`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OwnershipRule {
    /// Empty for every pod.
    pub filter: String,
    pub team: Text,
    /// Dimensions such as `label:team`. The first that a pod has names its team.
    pub first_of: Vec<Text>,
    /// A date in UTC, or an RFC 3339 time. Empty for no limit.
    pub from: Text,
    /// It is not included.
    pub to: Text,
}

impl OwnershipRule {
    pub(crate) fn span(&self) -> Result<Span, TimeError> {
        let time = |text: &str, otherwise| {
            if text.trim().is_empty() { Ok(otherwise) } else { Zone::UTC.parse(text) }
        };
        Ok(Span::new(time(&self.from, Span::ALWAYS.start)?, time(&self.to, Span::ALWAYS.end)?))
    }
}

/// Every team's charges for one month, rounded so that they add up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MonthlyCharges {
    /// Such as `2026-11`.
    pub name: Text,
    /// The query that draws it again.
    pub query: String,
    pub currency: Text,
    /// When it was closed, and by whom.
    pub closed: Option<(Timestamp, Text)>,
    pub remarks: Vec<String>,
    /// What each account's `change` is against.
    pub compared_with: Option<String>,
    pub accounts: Vec<TeamCharges>,
    /// The version of the accounting rules that it was closed under, or last checked against.
    #[serde(default = "first_rules")]
    #[serde(rename = "rules")]
    pub accounting_version: u32,
    /// By how much upgrades have changed each team's charge. No adjustment includes it.
    #[serde(default)]
    pub set_aside: Vec<(Text, i64)>,
    /// What it was drawn from. With less than this, some data has been removed.
    #[serde(default)]
    pub extent: DataExtent,
}

/// How much data there is of a period, under whichever clusters' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DataExtent {
    /// Of all clusters together.
    pub observed_seconds: Timestamp,
    pub nodes: usize,
}

fn first_rules() -> u32 {
    1
}

impl MonthlyCharges {
    /// Rises with each release that can give other figures for the same facts and prices.
    pub const ACCOUNTING_VERSION: u32 = 2;

    /// What all teams owe, with the adjustments, in coins.
    pub fn total_due(&self) -> i64 {
        let adjustments =
            self.accounts.iter().flat_map(|account| &account.adjustments).map(|(_, coins)| coins);
        self.accounts.iter().map(|account| account.total().minor_units).sum::<i64>()
            + adjustments.sum::<i64>()
    }

    /// It changes with its form and with what any team is charged.
    pub fn revision(&self) -> Text {
        let charges = self
            .accounts
            .iter()
            .map(|account| (&account.team, account.total(), &account.adjustments));
        short_hash((&self.query, &self.currency, &self.closed, Vec::from_iter(charges)))
    }

    pub fn has_older_accounting_version(&self) -> bool {
        self.accounting_version < MonthlyCharges::ACCOUNTING_VERSION
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TeamCharges {
    pub team: Text,
    #[serde(rename = "held")]
    pub allocated: RoundedCharge,
    pub idle: RoundedCharge,
    /// What it held: each row's values, or else a title.
    pub rows: Vec<(Vec<Text>, Option<String>, RoundedCharge)>,
    pub models: Vec<GpuModelCharge>,
    /// The earlier cost and its unpriced hours, then the change that is due to hours, to price and to idle.
    pub change: Option<[i64; 5]>,
    /// What it settles of each closed month.
    pub adjustments: Vec<(Text, i64)>,
}

/// What a team held of one GPU model, not rounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuModelCharge {
    pub model: Text,
    pub hours: f64,
    pub priced_hours: f64,
    #[serde(rename = "coins")]
    pub minor_units: f64,
}

/// Coins such as cents, and hundredths of GPU-hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RoundedCharge {
    #[serde(rename = "coins")]
    pub minor_units: i64,
    pub hours: i64,
    pub unpriced_hours: i64,
}

impl std::ops::Add for RoundedCharge {
    type Output = RoundedCharge;

    fn add(self, other: RoundedCharge) -> RoundedCharge {
        RoundedCharge {
            minor_units: self.minor_units + other.minor_units,
            hours: self.hours + other.hours,
            unpriced_hours: self.unpriced_hours + other.unpriced_hours,
        }
    }
}

impl TeamCharges {
    pub fn total(&self) -> RoundedCharge {
        self.allocated + self.idle
    }
}

named_enum! {
    #[derive(Default)]
    IdleTreatment { #[default] Apart = "apart", Shared = "shared" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub name: Text,
    pub filter: String,
    /// For each month in UTC.
    pub amount: f64,
    pub currency: Text,
    pub idle: IdleTreatment,
}

impl Budget {
    /// Of the budget of some name, if there is one.
    pub fn revision(budget: Option<&Budget>) -> Text {
        short_hash(budget)
    }
}

named_enum! {
    OverrideKind { Acknowledged = "acknowledged", Muted = "muted" }
}

/// What someone said of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FindingOverride {
    #[serde(rename = "marking")]
    pub kind: OverrideKind,
    /// An acknowledged finding's id, or a muted one's pattern. Marks are kept in its order.
    pub target: Text,
    /// What that is, in words.
    pub about: String,
    pub reason: String,
    pub by: Text,
    pub at: Timestamp,
    pub until: Option<Timestamp>,
}

impl FindingOverride {
    pub fn is_active(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

//! What people decided or were billed, which turns the ledger into charges. Each part is also its stored format:
//! a new field needs a default, and none may be renamed.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bill::Bill;
use crate::price::Prices;
use slicebook_model::text::{Text, code, named_enum};
use slicebook_model::time::{Second, Span, TimeError, Zone};

#[derive(Clone, Default)]
pub struct Terms {
    pub prices: Prices,
    /// The first that names a team counts.
    pub rules: Arc<[Rule]>,
    pub bills: Arc<[Bill]>,
    /// In order of time.
    pub closed: Arc<[Month]>,
    pub budgets: Arc<[Budget]>,
    pub marks: Arc<[Mark]>,
}

impl From<Prices> for Terms {
    fn from(prices: Prices) -> Terms {
        Terms { prices, ..Terms::default() }
    }
}

impl Terms {
    pub fn rules_revision(&self) -> Text {
        code(&self.rules[..])
    }

    /// The times at which a pod's owner can change.
    pub(crate) fn rule_changes(&self) -> Vec<Second> {
        let spans = self.rules.iter().filter_map(|rule| rule.span().ok());
        let mut times: Vec<Second> = spans.flat_map(|span| [span.start, span.end]).collect();
        times.retain(|&time| time > Span::ALWAYS.start && time < Span::ALWAYS.end);
        times.sort_unstable();
        times.dedup();
        times
    }
}

/// Who owns the pods that pass a filter. It has either `team` or `first_of`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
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

impl Rule {
    pub(crate) fn span(&self) -> Result<Span, TimeError> {
        let time = |text: &str, otherwise| if text.trim().is_empty() { Ok(otherwise) } else { Zone::UTC.parse(text) };
        Ok(Span::new(time(&self.from, Span::ALWAYS.start)?, time(&self.to, Span::ALWAYS.end)?))
    }
}

/// Every team's charges for one month, rounded so that they add up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Month {
    /// Such as `2026-11`.
    pub name: Text,
    /// The query that draws it again.
    pub query: String,
    pub currency: Text,
    /// When it was closed, and by whom.
    pub closed: Option<(Second, Text)>,
    pub remarks: Vec<String>,
    /// What each account's `change` is against.
    pub compared_with: Option<String>,
    pub accounts: Vec<Account>,
    /// The version of the accounting rules that it was closed under, or last checked against.
    #[serde(default = "first_rules")]
    pub rules: u32,
    /// By how much upgrades have changed each team's charge. No adjustment includes it.
    #[serde(default)]
    pub set_aside: Vec<(Text, i64)>,
    /// What it was drawn from. With less than this, some data has been removed.
    #[serde(default)]
    pub extent: Extent,
}

/// How much data there is of a period, under whichever clusters' names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// Of all clusters together.
    pub observed_seconds: Second,
    pub nodes: usize,
}

fn first_rules() -> u32 {
    1
}

impl Month {
    /// Rises with each release that can give other figures for the same facts and prices.
    pub const RULES: u32 = 2;

    /// What all teams owe, with the adjustments, in coins.
    pub fn due(&self) -> i64 {
        let adjustments = self.accounts.iter().flat_map(|account| &account.adjustments).map(|(_, coins)| coins);
        self.accounts.iter().map(|account| account.total().coins).sum::<i64>() + adjustments.sum::<i64>()
    }

    /// It changes with its form and with what any team is charged.
    pub fn revision(&self) -> Text {
        let charges = self.accounts.iter().map(|account| (&account.team, account.total(), &account.adjustments));
        code((&self.query, &self.currency, &self.closed, Vec::from_iter(charges)))
    }

    pub fn is_of_earlier_rules(&self) -> bool {
        self.rules < Month::RULES
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub team: Text,
    pub held: Sum,
    pub idle: Sum,
    /// What it held: each row's values, or else a title.
    pub rows: Vec<(Vec<Text>, Option<String>, Sum)>,
    pub models: Vec<Holding>,
    /// The earlier cost and its unpriced hours, then the change that is due to hours, to price and to idle.
    pub change: Option<[i64; 5]>,
    /// What it settles of each closed month.
    pub adjustments: Vec<(Text, i64)>,
}

/// What a team held of one GPU model, not rounded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub model: Text,
    pub hours: f64,
    pub priced_hours: f64,
    pub coins: f64,
}

/// Coins such as cents, and hundredths of GPU-hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum {
    pub coins: i64,
    pub hours: i64,
    pub unpriced_hours: i64,
}

impl std::ops::Add for Sum {
    type Output = Sum;

    fn add(self, other: Sum) -> Sum {
        Sum {
            coins: self.coins + other.coins,
            hours: self.hours + other.hours,
            unpriced_hours: self.unpriced_hours + other.unpriced_hours,
        }
    }
}

impl Account {
    pub fn total(&self) -> Sum {
        self.held + self.idle
    }
}

named_enum! {
    #[derive(Default)]
    Idle { #[default] Apart = "apart", Shared = "shared" }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Budget {
    pub name: Text,
    pub filter: String,
    /// For each month in UTC.
    pub amount: f64,
    pub currency: Text,
    pub idle: Idle,
}

impl Budget {
    /// Of the budget of some name, if there is one.
    pub fn revision(budget: Option<&Budget>) -> Text {
        code(budget)
    }
}

named_enum! {
    Marking { Acknowledged = "acknowledged", Muted = "muted" }
}

/// What someone said of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub marking: Marking,
    /// An acknowledged finding's id, or a muted one's pattern. Marks are kept in its order.
    pub target: Text,
    /// What that is, in words.
    pub about: String,
    pub reason: String,
    pub by: Text,
    pub at: Second,
    pub until: Option<Second>,
}

impl Mark {
    pub fn holds(&self, now: Second) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}

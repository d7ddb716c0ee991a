//! Loads and changes the settings: prices, ownership rules, budgets, finding overrides, bills and
//! closed months.
//!
//! Each has a row in the table `settings` with its revision. The small ones are JSON in that row.
//! Bills and closed months are documents with a row each in the table `papers`.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use slicebook_accounting::bill::CloudBill;
use slicebook_accounting::price::PriceSettings;
use slicebook_accounting::settings::{
    Budget, FindingOverride, MonthlyCharges, OwnershipRule, Settings,
};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use sqlx::AnyConnection;

use super::change_log::log_change;
use super::encoding::{BodyRow, compress_json, decompress_json};
use super::locks::Lock;
use super::pool::Store;
use super::revisions::Revisions;

/// Rises when older releases could no longer read bills and closed months correctly.
const DOCUMENT_FORMAT: i64 = 2;

// The names of the rows of `settings`.
const PRICES: &str = "prices";
const OWNERSHIP_RULES: &str = "rules";
const BUDGETS: &str = "budgets";
const FINDING_OVERRIDES: &str = "marks";
const BILLS: &str = "bills";
const CLOSED_MONTHS: &str = "months";

/// A new value for one setting.
pub enum SettingsUpdate {
    Prices(PriceSettings),
    Rules(Vec<OwnershipRule>),
    Budgets(Vec<Budget>),
    FindingOverrides(Vec<FindingOverride>),
    /// Each replaces the stored bill of the same account and period.
    Bills(Vec<CloudBill>),
    RemoveBill {
        account: Text,
        period_start: Timestamp,
    },
    /// Each replaces the stored month of its name.
    CloseMonths(Vec<MonthlyCharges>),
    ReopenMonth(Text),
}

/// An update with its entry for the change log.
pub struct SettingsChange {
    pub update: SettingsUpdate,
    /// The update is refused if its setting has changed since this revision.
    pub based_on: Revisions,
    pub author: String,
    pub description: String,
}

/// The rows that an update writes.
#[derive(Default)]
struct EncodedUpdate {
    /// The JSON for `settings`. Empty for a setting that consists of documents.
    value: String,
    documents: Vec<DocumentWrite>,
}

struct DocumentWrite {
    name: String,
    /// `None` deletes the document.
    body: Option<Vec<u8>>,
}

/// It sorts by period.
fn bill_document_name(account: &str, period_start: Timestamp) -> String {
    format!("{period_start:010} {account}")
}

impl SettingsUpdate {
    fn setting_name(&self) -> &'static str {
        match self {
            SettingsUpdate::Prices(_) => PRICES,
            SettingsUpdate::Rules(_) => OWNERSHIP_RULES,
            SettingsUpdate::Budgets(_) => BUDGETS,
            SettingsUpdate::FindingOverrides(_) => FINDING_OVERRIDES,
            SettingsUpdate::Bills(_) | SettingsUpdate::RemoveBill { .. } => BILLS,
            SettingsUpdate::CloseMonths(_) | SettingsUpdate::ReopenMonth(_) => CLOSED_MONTHS,
        }
    }

    fn encode(&self) -> Result<EncodedUpdate> {
        let mut encoded = EncodedUpdate::default();
        match self {
            SettingsUpdate::Prices(prices) => encoded.value = serde_json::to_string(prices)?,
            SettingsUpdate::Rules(rules) => encoded.value = serde_json::to_string(rules)?,
            SettingsUpdate::Budgets(budgets) => encoded.value = serde_json::to_string(budgets)?,
            SettingsUpdate::FindingOverrides(overrides) => {
                encoded.value = serde_json::to_string(overrides)?
            }
            SettingsUpdate::Bills(bills) => {
                for bill in bills {
                    encoded.documents.push(DocumentWrite {
                        name: bill_document_name(&bill.account, bill.period_start),
                        body: Some(compress_json(bill)?),
                    });
                }
            }
            SettingsUpdate::RemoveBill { account, period_start } => {
                let name = bill_document_name(account, *period_start);
                encoded.documents.push(DocumentWrite { name, body: None });
            }
            SettingsUpdate::CloseMonths(months) => {
                for month in months {
                    encoded.documents.push(DocumentWrite {
                        name: month.name.to_string(),
                        body: Some(compress_json(month)?),
                    });
                }
            }
            SettingsUpdate::ReopenMonth(name) => {
                encoded.documents.push(DocumentWrite { name: name.to_string(), body: None });
            }
        }
        Ok(encoded)
    }
}

impl SettingsChange {
    pub(super) async fn store(&self, connection: &mut AnyConnection) -> Result<()> {
        let setting = self.update.setting_name();
        let encoded = self.update.encode()?;
        Lock::GlobalTables.take(connection).await?;
        // Someone else having stored the very same value is no conflict.
        let updated = sqlx::query(
            "UPDATE settings SET revision = revision + 1, value = $1 \
             WHERE name = $2 AND (revision = $3 OR (value = $1 AND value <> ''))",
        )
        .bind(encoded.value)
        .bind(setting)
        .bind(self.based_on.settings.get(setting).copied())
        .execute(&mut *connection)
        .await?;
        ensure!(
            updated.rows_affected() == 1,
            "someone else changed the {setting} at the same moment, so nothing was stored. \
             Try again."
        );
        for DocumentWrite { name, body } in encoded.documents {
            sqlx::query("DELETE FROM papers WHERE kind = $1 AND name = $2")
                .bind(setting)
                .bind(&name)
                .execute(&mut *connection)
                .await?;
            if let Some(body) = body {
                sqlx::query(
                    "INSERT INTO papers (kind, name, format, body) VALUES ($1, $2, $3, $4)",
                )
                .bind(setting)
                .bind(name)
                .bind(DOCUMENT_FORMAT)
                .bind(body)
                .execute(&mut *connection)
                .await?;
            }
        }
        log_change(connection, &self.author, &self.description).await
    }
}

impl Store {
    /// All settings, and the revisions that a change of them must be based on.
    pub async fn load_settings(&self) -> Result<(Revisions, Settings)> {
        let revisions = self.revisions().await?;
        let settings =
            self.refresh_settings(Settings::default(), &Revisions::default(), &revisions).await?;
        Ok((revisions, settings))
    }

    /// Reloads those of `settings` that have changed between `seen` and `latest`.
    pub async fn refresh_settings(
        &self,
        mut settings: Settings,
        seen: &Revisions,
        latest: &Revisions,
    ) -> Result<Settings> {
        for (name, revision) in &latest.settings {
            if seen.settings.get(name) == Some(revision) {
                continue;
            }
            match name.as_str() {
                PRICES => settings.prices = self.load_value(name).await?,
                OWNERSHIP_RULES => settings.ownership_rules = self.load_value(name).await?,
                BUDGETS => settings.budgets = self.load_value(name).await?,
                FINDING_OVERRIDES => settings.finding_overrides = self.load_value(name).await?,
                BILLS => settings.bills = self.load_documents(name).await?,
                CLOSED_MONTHS => settings.closed_months = self.load_documents(name).await?,
                _ => bail!("it holds settings from a newer Slicebook. Upgrade this one."),
            }
        }
        Ok(settings)
    }

    async fn load_value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let json: String = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1")
            .bind(name)
            .fetch_one(&self.pool)
            .await?;
        serde_json::from_str(&json).with_context(|| format!("the stored {name} cannot be read"))
    }

    async fn load_documents<T: DeserializeOwned>(&self, kind: &str) -> Result<Arc<[T]>> {
        let rows: Vec<BodyRow> =
            sqlx::query_as("SELECT format, body FROM papers WHERE kind = $1 ORDER BY name")
                .bind(kind)
                .fetch_all(&self.pool)
                .await?;
        rows.into_iter()
            .map(decode_document)
            .collect::<Result<_>>()
            .with_context(|| format!("the stored {kind} cannot be read"))
    }
}

fn decode_document<T: DeserializeOwned>(row: BodyRow) -> Result<T> {
    ensure!(row.format <= DOCUMENT_FORMAT, "they are from a newer Slicebook. Upgrade this one.");
    decompress_json(&row.body)
}

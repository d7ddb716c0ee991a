//! Prices, ownership rules, bills, closed months, budgets, and what people said of findings.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use slicebook_accounting::bill::CloudBill;
use slicebook_accounting::price::PriceSettings;
use slicebook_accounting::settings::{
    Budget, FindingOverride, MonthlyCharges, OwnershipRule, Settings,
};
use slicebook_model::text::Text;
use slicebook_model::time::Timestamp;
use sqlx::AnyConnection;

use super::change_log::record;
use super::{Revisions, Store, packed, unpacked};

/// Of bills and closed months. It rises when older programs could no longer read them rightly.
const FORMAT: i64 = 2;

pub enum SettingsUpdate {
    Prices(PriceSettings),
    Rules(Vec<OwnershipRule>),
    Budgets(Vec<Budget>),
    Marks(Vec<FindingOverride>),
    /// Each replaces that of the same account and period.
    Bills(Vec<CloudBill>),
    RemoveBill(Text, Timestamp),
    /// Each replaces the stored month of its name.
    CloseMonths(Vec<MonthlyCharges>),
    ReopenMonth(Text),
}

/// It is stored only if its part of the terms is still at the revision that it was made from.
pub struct SettingsChange {
    pub update: SettingsUpdate,
    pub based_on: Revisions,
    pub author: String,
    pub description: String,
}

fn bill_name(account: &str, period_start: Timestamp) -> String {
    format!("{period_start:010} {account}")
}

impl SettingsUpdate {
    fn part(&self) -> &'static str {
        match self {
            SettingsUpdate::Prices(_) => "prices",
            SettingsUpdate::Rules(_) => "rules",
            SettingsUpdate::Budgets(_) => "budgets",
            SettingsUpdate::Marks(_) => "marks",
            SettingsUpdate::Bills(_) | SettingsUpdate::RemoveBill(..) => "bills",
            SettingsUpdate::CloseMonths(_) | SettingsUpdate::ReopenMonth(_) => "months",
        }
    }
}

impl SettingsChange {
    pub(super) async fn store(&self, connection: &mut AnyConnection) -> Result<()> {
        let (value, papers) = match &self.update {
            SettingsUpdate::Prices(prices) => (serde_json::to_string(prices)?, Vec::new()),
            SettingsUpdate::Rules(rules) => (serde_json::to_string(rules)?, Vec::new()),
            SettingsUpdate::Budgets(budgets) => (serde_json::to_string(budgets)?, Vec::new()),
            SettingsUpdate::Marks(marks) => (serde_json::to_string(marks)?, Vec::new()),
            SettingsUpdate::Bills(bills) => {
                let paper = |bill: &CloudBill| {
                    Ok((bill_name(&bill.account, bill.period_start), Some(packed(bill)?)))
                };
                (String::new(), bills.iter().map(paper).collect::<Result<_>>()?)
            }
            SettingsUpdate::RemoveBill(account, period_start) => {
                (String::new(), vec![(bill_name(account, *period_start), None)])
            }
            SettingsUpdate::CloseMonths(months) => {
                let paper =
                    |month: &MonthlyCharges| Ok((month.name.to_string(), Some(packed(month)?)));
                (String::new(), months.iter().map(paper).collect::<Result<_>>()?)
            }
            SettingsUpdate::ReopenMonth(name) => (String::new(), vec![(name.to_string(), None)]),
        };
        let part = self.update.part();
        let update = sqlx::query(
            "UPDATE settings SET revision = revision + 1, value = $1 WHERE name = $2 AND (revision = $3 OR (value = $1 AND value <> ''))",
        );
        let done = update
            .bind(value)
            .bind(part)
            .bind(self.based_on.settings.get(part).copied())
            .execute(&mut *connection)
            .await?;
        ensure!(
            done.rows_affected() == 1,
            "someone else changed the {part} at the same moment, so nothing was stored. Try again."
        );
        for (name, body) in papers {
            sqlx::query("DELETE FROM papers WHERE kind = $1 AND name = $2")
                .bind(part)
                .bind(&name)
                .execute(&mut *connection)
                .await?;
            if let Some(body) = body {
                let insert = sqlx::query(
                    "INSERT INTO papers (kind, name, format, body) VALUES ($1, $2, $3, $4)",
                );
                insert
                    .bind(part)
                    .bind(name)
                    .bind(FORMAT)
                    .bind(body)
                    .execute(&mut *connection)
                    .await?;
            }
        }
        record(connection, &self.author, &self.description).await
    }
}

impl Store {
    async fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let json: String = sqlx::query_scalar("SELECT value FROM settings WHERE name = $1")
            .bind(name)
            .fetch_one(&self.pool)
            .await?;
        serde_json::from_str(&json).with_context(|| format!("the stored {name} cannot be read"))
    }

    async fn papers<T: DeserializeOwned>(&self, kind: &str) -> Result<Arc<[T]>> {
        let query = sqlx::query_as("SELECT format, body FROM papers WHERE kind = $1 ORDER BY name")
            .bind(kind);
        let read = |(format, body): (i64, Vec<u8>)| {
            ensure!(format <= FORMAT, "they are from a newer Slicebook. Upgrade this one.");
            unpacked(&body)
        };
        let papers: Result<_> = query.fetch_all(&self.pool).await?.into_iter().map(read).collect();
        papers.with_context(|| format!("the stored {kind} cannot be read"))
    }

    /// `terms` with the parts that have changed between two revisions.
    pub async fn refresh_settings(
        &self,
        mut settings: Settings,
        seen: &Revisions,
        latest: &Revisions,
    ) -> Result<Settings> {
        for (part, _) in latest
            .settings
            .iter()
            .filter(|&(part, revision)| seen.settings.get(part) != Some(revision))
        {
            match part.as_str() {
                "prices" => settings.prices = self.setting(part).await?,
                "rules" => settings.ownership_rules = self.setting(part).await?,
                "budgets" => settings.budgets = self.setting(part).await?,
                "marks" => settings.finding_overrides = self.setting(part).await?,
                "bills" => settings.bills = self.papers(part).await?,
                _ => settings.closed_months = self.papers(part).await?,
            }
        }
        Ok(settings)
    }

    pub async fn load_settings(&self) -> Result<(Revisions, Settings)> {
        let revisions = self.revisions().await?;
        let settings =
            self.refresh_settings(Settings::default(), &Revisions::default(), &revisions).await?;
        Ok((revisions, settings))
    }
}

//! Prices, ownership rules, bills, closed months, budgets, and what people said of findings.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use slicebook_accounting::bill::Bill;
use slicebook_accounting::price::Prices;
use slicebook_accounting::terms::{Budget, Mark, Month, Rule, Terms};
use slicebook_model::text::Text;
use slicebook_model::time::Second;
use sqlx::AnyConnection;

use super::changes::record;
use super::{Revisions, Store, packed, unpacked};

/// Of bills and closed months. It rises when older programs could no longer read them rightly.
const FORMAT: i64 = 2;

pub enum Decision {
    Prices(Prices),
    Rules(Vec<Rule>),
    Budgets(Vec<Budget>),
    Marks(Vec<Mark>),
    /// Each replaces that of the same account and period.
    Bills(Vec<Bill>),
    RemoveBill(Text, Second),
    /// Each replaces the stored month of its name.
    Close(Vec<Month>),
    Reopen(Text),
}

/// It is stored only if its part of the terms is still at the revision that it was made from.
pub struct Change {
    pub decision: Decision,
    pub based_on: Revisions,
    pub by: String,
    pub what: String,
}

fn bill_name(account: &str, period_start: Second) -> String {
    format!("{period_start:010} {account}")
}

impl Decision {
    fn part(&self) -> &'static str {
        match self {
            Decision::Prices(_) => "prices",
            Decision::Rules(_) => "rules",
            Decision::Budgets(_) => "budgets",
            Decision::Marks(_) => "marks",
            Decision::Bills(_) | Decision::RemoveBill(..) => "bills",
            Decision::Close(_) | Decision::Reopen(_) => "months",
        }
    }
}

impl Change {
    pub(super) async fn store(&self, connection: &mut AnyConnection) -> Result<()> {
        let (value, papers) = match &self.decision {
            Decision::Prices(prices) => (serde_json::to_string(prices)?, Vec::new()),
            Decision::Rules(rules) => (serde_json::to_string(rules)?, Vec::new()),
            Decision::Budgets(budgets) => (serde_json::to_string(budgets)?, Vec::new()),
            Decision::Marks(marks) => (serde_json::to_string(marks)?, Vec::new()),
            Decision::Bills(bills) => {
                let paper = |bill: &Bill| Ok((bill_name(&bill.account, bill.period_start), Some(packed(bill)?)));
                (String::new(), bills.iter().map(paper).collect::<Result<_>>()?)
            }
            Decision::RemoveBill(account, period_start) => {
                (String::new(), vec![(bill_name(account, *period_start), None)])
            }
            Decision::Close(months) => {
                let paper = |month: &Month| Ok((month.name.to_string(), Some(packed(month)?)));
                (String::new(), months.iter().map(paper).collect::<Result<_>>()?)
            }
            Decision::Reopen(name) => (String::new(), vec![(name.to_string(), None)]),
        };
        let part = self.decision.part();
        let update = sqlx::query(
            "UPDATE settings SET revision = revision + 1, value = $1 WHERE name = $2 AND (revision = $3 OR (value = $1 AND value <> ''))",
        );
        let done = update
            .bind(value)
            .bind(part)
            .bind(self.based_on.terms.get(part).copied())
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
                let insert = sqlx::query("INSERT INTO papers (kind, name, format, body) VALUES ($1, $2, $3, $4)");
                insert.bind(part).bind(name).bind(FORMAT).bind(body).execute(&mut *connection).await?;
            }
        }
        record(connection, &self.by, &self.what).await
    }
}

impl Store {
    async fn setting<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let json: String =
            sqlx::query_scalar("SELECT value FROM settings WHERE name = $1").bind(name).fetch_one(&self.pool).await?;
        serde_json::from_str(&json).with_context(|| format!("the stored {name} cannot be read"))
    }

    async fn papers<T: DeserializeOwned>(&self, kind: &str) -> Result<Arc<[T]>> {
        let query = sqlx::query_as("SELECT format, body FROM papers WHERE kind = $1 ORDER BY name").bind(kind);
        let read = |(format, body): (i64, Vec<u8>)| {
            ensure!(format <= FORMAT, "they are from a newer Slicebook. Upgrade this one.");
            unpacked(&body)
        };
        let papers: Result<_> = query.fetch_all(&self.pool).await?.into_iter().map(read).collect();
        papers.with_context(|| format!("the stored {kind} cannot be read"))
    }

    /// `terms` with the parts that have changed between two revisions.
    pub async fn renew_terms(&self, mut terms: Terms, seen: &Revisions, latest: &Revisions) -> Result<Terms> {
        for (part, _) in latest.terms.iter().filter(|&(part, revision)| seen.terms.get(part) != Some(revision)) {
            match part.as_str() {
                "prices" => terms.prices = self.setting(part).await?,
                "rules" => terms.rules = self.setting(part).await?,
                "budgets" => terms.budgets = self.setting(part).await?,
                "marks" => terms.marks = self.setting(part).await?,
                "bills" => terms.bills = self.papers(part).await?,
                _ => terms.closed = self.papers(part).await?,
            }
        }
        Ok(terms)
    }

    pub async fn terms(&self) -> Result<(Revisions, Terms)> {
        let revisions = self.revisions().await?;
        let terms = self.renew_terms(Terms::default(), &Revisions::default(), &revisions).await?;
        Ok((revisions, terms))
    }
}

//! Loads and stores the findings.

use std::collections::HashMap;

use anyhow::{Context, Result};
use slicebook_analysis::findings::{Finding, FindingTracker};

use super::pool::Store;
use super::row::sql_row;
use super::webhook_queue::WebhookMessage;

/// The findings as the database has them.
pub struct StoredFindings {
    /// Rises with each write, so that servers notice each other's.
    pub revision: i64,
    pub tracker: FindingTracker,
}

sql_row! {
    struct InspectionRow {
        revision: i64,
        time: i64,
    }
}

impl Store {
    pub async fn findings_revision(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT revision FROM inspections").fetch_one(&self.pool).await?)
    }

    pub async fn load_findings(&self) -> Result<StoredFindings> {
        let mut transaction = self.begin_reading().await?;
        let inspection: InspectionRow = sqlx::query_as("SELECT revision, time FROM inspections")
            .fetch_one(&mut *transaction)
            .await?;
        let bodies: Vec<String> = sqlx::query_scalar("SELECT body FROM findings ORDER BY id")
            .fetch_all(&mut *transaction)
            .await?;
        let mut findings: Vec<Finding> = bodies
            .iter()
            .map(|body| serde_json::from_str(body))
            .collect::<Result<_, _>>()
            .context("the stored findings cannot be read")?;
        findings.sort_by_key(|finding| finding.detection.span.start);
        Ok(StoredFindings {
            revision: inspection.revision,
            tracker: FindingTracker {
                findings,
                inspected_at: inspection.time,
                ..FindingTracker::default()
            },
        })
    }

    /// Replaces `stored` with `new`, and queues `messages` in the same transaction. Returns false,
    /// and stores nothing, if another server has written since `stored` was read.
    pub async fn replace_findings(
        &self,
        stored: &StoredFindings,
        new: &FindingTracker,
        messages: &[WebhookMessage],
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let raised = sqlx::query(
            "UPDATE inspections SET revision = revision + 1, time = $1 WHERE revision = $2",
        )
        .bind(new.inspected_at)
        .bind(stored.revision)
        .execute(&mut *transaction)
        .await?;
        if raised.rows_affected() == 0 {
            return Ok(false);
        }
        let mut old_by_id: HashMap<&str, &Finding> =
            stored.tracker.findings.iter().map(|finding| (finding.id.as_str(), finding)).collect();
        for finding in &new.findings {
            if old_by_id.remove(finding.id.as_str()) == Some(finding) {
                continue;
            }
            sqlx::query(
                "INSERT INTO findings (id, body) VALUES ($1, $2) \
                 ON CONFLICT (id) DO UPDATE SET body = $2",
            )
            .bind(finding.id.as_str())
            .bind(serde_json::to_string(finding)?)
            .execute(&mut *transaction)
            .await?;
        }
        for dropped_id in old_by_id.into_keys() {
            sqlx::query("DELETE FROM findings WHERE id = $1")
                .bind(dropped_id)
                .execute(&mut *transaction)
                .await?;
        }
        for message in messages {
            message.enqueue(&mut transaction, new.inspected_at).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}

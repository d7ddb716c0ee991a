//! The register of findings.

use std::collections::HashMap;

use anyhow::{Context, Result};
use slicebook_analysis::findings::{Finding, FindingTracker};

use super::{Store, WebhookMessage};

impl Store {
    pub async fn findings_revision(&self) -> Result<i64> {
        Ok(sqlx::query_scalar("SELECT revision FROM inspections").fetch_one(&self.pool).await?)
    }

    /// With its revision.
    pub async fn load_findings(&self) -> Result<(i64, FindingTracker)> {
        let mut transaction = self.begin_reading().await?;
        let (revision, inspected) = sqlx::query_as("SELECT revision, time FROM inspections")
            .fetch_one(&mut *transaction)
            .await?;
        let bodies: Vec<String> = sqlx::query_scalar("SELECT body FROM findings ORDER BY id")
            .fetch_all(&mut *transaction)
            .await?;
        let findings: Result<Vec<Finding>, _> =
            bodies.iter().map(|body| serde_json::from_str(body)).collect();
        let mut findings = findings.context("the stored findings cannot be read")?;
        findings.sort_by_key(|finding| finding.detection.span.start);
        Ok((
            revision,
            FindingTracker { findings, inspected_at: inspected, ..FindingTracker::default() },
        ))
    }

    /// Replaces `stored`, and queues what tells of that. Returns false, and stores nothing, if another server came first.
    pub async fn replace_findings(
        &self,
        (revision, stored): (i64, &FindingTracker),
        new: &FindingTracker,
        messages: &[WebhookMessage],
    ) -> Result<bool> {
        let mut transaction = self.begin_writing().await?;
        let raise = sqlx::query(
            "UPDATE inspections SET revision = revision + 1, time = $1 WHERE revision = $2",
        );
        if raise
            .bind(new.inspected_at)
            .bind(revision)
            .execute(&mut *transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Ok(false);
        }
        let mut before: HashMap<&str, &Finding> =
            stored.findings.iter().map(|finding| (finding.id.as_str(), finding)).collect();
        for finding in &new.findings {
            if before.remove(finding.id.as_str()) != Some(finding) {
                let write = sqlx::query(
                    "INSERT INTO findings (id, body) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET body = $2",
                );
                write
                    .bind(finding.id.as_str())
                    .bind(serde_json::to_string(finding)?)
                    .execute(&mut *transaction)
                    .await?;
            }
        }
        for id in before.into_keys() {
            sqlx::query("DELETE FROM findings WHERE id = $1")
                .bind(id)
                .execute(&mut *transaction)
                .await?;
        }
        for message in messages {
            message.queue(&mut transaction, new.inspected_at).await?;
        }
        transaction.commit().await?;
        Ok(true)
    }
}

//! Shared links. A frozen one keeps its finished page, so that no later release can change it.

use anyhow::Result;
use slicebook_api::office::{LinkSubject, ShareLink};
use slicebook_model::time::{Timestamp, rfc3339};

use super::Store;
use super::change_log::record;
use super::secret::{id_of, new_secret, secret_hash};

pub struct SharedLink {
    pub title: String,
    pub subject: LinkSubject,
    pub expires: Option<Timestamp>,
    /// `None` while it is live.
    pub page: Option<FrozenPage>,
}

/// A page, compressed.
pub struct FrozenPage(Vec<u8>);

impl FrozenPage {
    pub fn pack(html: &str) -> FrozenPage {
        FrozenPage(zstd::encode_all(html.as_bytes(), 0).expect("memory takes any write"))
    }

    pub fn unpack(&self) -> Result<String> {
        Ok(String::from_utf8(zstd::decode_all(&self.0[..])?)?)
    }
}

type Listed = (String, String, String, i64, String, Option<i64>, i64);

fn link((hash, title, subject, created, by, expires, is_live): Listed) -> Result<ShareLink> {
    Ok(ShareLink {
        id: id_of(&hash),
        title,
        subject: serde_json::from_str(&subject)?,
        is_live: is_live == 1,
        created: rfc3339(created),
        created_by: by.into(),
        expires: expires.map(rfc3339),
        has_expired: expires.is_some_and(|time| time <= crate::now()),
        url: None,
    })
}

impl Store {
    /// All or none. Each link's `url` is `base` followed by its secret.
    pub async fn create_links(
        &self,
        all: Vec<SharedLink>,
        base: &str,
        by: &str,
    ) -> Result<Vec<ShareLink>> {
        let mut transaction = self.begin_writing().await?;
        let mut links = Vec::new();
        for SharedLink { title, subject, expires, page } in all {
            let secret = new_secret()?;
            let page = page.map(|page| page.0);
            let row: Listed = (
                secret_hash(&secret),
                title,
                serde_json::to_string(&subject)?,
                crate::now(),
                by.into(),
                expires,
                page.is_none().into(),
            );
            let insert = sqlx::query(
                "INSERT INTO links (hash, title, subject, created, created_by, expires, page) VALUES ($1, $2, $3, $4, $5, $6, $7)",
            );
            insert
                .bind(&row.0)
                .bind(&row.1)
                .bind(&row.2)
                .bind(row.3)
                .bind(by)
                .bind(expires)
                .bind(page)
                .execute(&mut *transaction)
                .await?;
            let link = ShareLink { url: Some(format!("{base}{secret}")), ..link(row)? };
            let kind = if link.is_live { "live" } else { "frozen" };
            record(
                &mut transaction,
                by,
                &format!("Made the {kind} link {} ({})", link.id, link.title),
            )
            .await?;
            links.push(link);
        }
        transaction.commit().await?;
        Ok(links)
    }

    /// `None` alike for one that is unknown, has expired or was revoked.
    pub async fn shared_link(&self, hash: &str) -> Result<Option<SharedLink>> {
        let query = sqlx::query_as(
            "SELECT title, subject, expires, page FROM links WHERE hash = $1 AND (expires IS NULL OR expires > $2)",
        );
        let shared =
            |(title, subject, expires, page): (String, String, Option<i64>, Option<Vec<u8>>)| {
                Ok(SharedLink {
                    title,
                    subject: serde_json::from_str(&subject)?,
                    expires,
                    page: page.map(FrozenPage),
                })
            };
        query
            .bind(hash)
            .bind(crate::now())
            .fetch_optional(&self.pool)
            .await?
            .map(shared)
            .transpose()
    }

    /// The latest first.
    pub async fn links(&self) -> Result<Vec<ShareLink>> {
        let query = sqlx::query_as(
            "SELECT hash, title, subject, created, created_by, expires, CASE WHEN page IS NULL THEN 1 ELSE 0 END FROM links ORDER BY created DESC, title",
        );
        query.fetch_all(&self.pool).await?.into_iter().map(link).collect()
    }
}

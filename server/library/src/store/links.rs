//! Shared links. A frozen link stores its finished page, so that no later release can change it.

use anyhow::Result;
use slicebook_api::links::{LinkSubject, ShareLink};
use slicebook_model::time::{Timestamp, rfc3339};

use super::change_log::log_change;
use super::pool::Store;
use super::row::sql_row;
use super::secret::{id_from_hash, new_secret, secret_hash};

/// What a link shows, and until when.
pub struct SharedLink {
    pub title: String,
    pub subject: LinkSubject,
    pub expires: Option<Timestamp>,
    /// `None` for a live link, whose page is rendered at each visit.
    pub page: Option<FrozenPage>,
}

/// A frozen link's HTML, compressed.
pub struct FrozenPage(Vec<u8>);

impl FrozenPage {
    pub fn pack(html: &str) -> FrozenPage {
        FrozenPage(
            zstd::encode_all(html.as_bytes(), 0).expect("compressing into memory cannot fail"),
        )
    }

    pub fn unpack(&self) -> Result<String> {
        Ok(String::from_utf8(zstd::decode_all(&self.0[..])?)?)
    }
}

sql_row! {
    /// A row of `links`, without its page.
    struct LinkSummaryRow {
        hash: String,
        title: String,
        /// JSON.
        subject: String,
        created: i64,
        created_by: String,
        expires: Option<i64>,
        /// 1 or 0, since SQLite has no booleans.
        is_live: i64,
    }
}

impl LinkSummaryRow {
    fn into_link(self) -> Result<ShareLink> {
        Ok(ShareLink {
            id: id_from_hash(&self.hash),
            title: self.title,
            subject: serde_json::from_str(&self.subject)?,
            is_live: self.is_live == 1,
            created: rfc3339(self.created),
            created_by: self.created_by.into(),
            expires: self.expires.map(rfc3339),
            has_expired: self.expires.is_some_and(|time| time <= crate::now()),
            url: None,
        })
    }
}

sql_row! {
    struct LinkContentRow {
        title: String,
        /// JSON.
        subject: String,
        expires: Option<i64>,
        page: Option<Vec<u8>>,
    }
}

impl Store {
    /// Creates all of them or none. Each link's `url` is `base_url` followed by its secret.
    pub async fn create_links(
        &self,
        contents: Vec<SharedLink>,
        base_url: &str,
        author: &str,
    ) -> Result<Vec<ShareLink>> {
        let mut transaction = self.begin_writing().await?;
        let mut links = Vec::new();
        for content in contents {
            let secret = new_secret()?;
            let row = LinkSummaryRow {
                hash: secret_hash(&secret),
                title: content.title,
                subject: serde_json::to_string(&content.subject)?,
                created: crate::now(),
                created_by: author.into(),
                expires: content.expires,
                is_live: content.page.is_none().into(),
            };
            sqlx::query(
                "INSERT INTO links (hash, title, subject, created, created_by, expires, page) \
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(&row.hash)
            .bind(&row.title)
            .bind(&row.subject)
            .bind(row.created)
            .bind(&row.created_by)
            .bind(row.expires)
            .bind(content.page.map(|FrozenPage(bytes)| bytes))
            .execute(&mut *transaction)
            .await?;
            let link = ShareLink { url: Some(format!("{base_url}{secret}")), ..row.into_link()? };
            let kind = if link.is_live { "live" } else { "frozen" };
            let description = format!("Made the {kind} link {} ({})", link.id, link.title);
            log_change(&mut transaction, author, &description).await?;
            links.push(link);
        }
        transaction.commit().await?;
        Ok(links)
    }

    /// The link whose secret has this hash. `None` if it is unknown, expired or revoked.
    pub async fn shared_link(&self, hash: &str) -> Result<Option<SharedLink>> {
        let row: Option<LinkContentRow> = sqlx::query_as(
            "SELECT title, subject, expires, page FROM links \
             WHERE hash = $1 AND (expires IS NULL OR expires > $2)",
        )
        .bind(hash)
        .bind(crate::now())
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        Ok(Some(SharedLink {
            title: row.title,
            subject: serde_json::from_str(&row.subject)?,
            expires: row.expires,
            page: row.page.map(FrozenPage),
        }))
    }

    /// Newest first.
    pub async fn links(&self) -> Result<Vec<ShareLink>> {
        let rows: Vec<LinkSummaryRow> = sqlx::query_as(
            "SELECT hash, title, subject, created, created_by, expires, \
             CASE WHEN page IS NULL THEN 1 ELSE 0 END AS is_live \
             FROM links ORDER BY created DESC, title",
        )
        .fetch_all(&self.pool)
        .await?;
        rows.into_iter().map(LinkSummaryRow::into_link).collect()
    }
}

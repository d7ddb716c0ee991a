//! Brings closed months up to this release's rules, before anything else can change what they come to.

use anyhow::Result;
use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::statement::upgraded_months;
use slicebook_accounting::terms::Month;
use tokio::task::block_in_place;

use crate::store::{Change, Decision, Revisions, Store};

/// `books` are as of `based_on`. Returns whether anything was stored, by this program or by another that came first.
pub async fn upgrade_months(store: &Store, books: &Books, based_on: &Revisions) -> Result<bool> {
    let upgraded = block_in_place(|| upgraded_months(books, crate::now()))?;
    if upgraded.is_empty() {
        return Ok(false);
    }
    let (months, words): (Vec<Month>, Vec<String>) = upgraded.into_iter().unzip();
    let change = Change {
        decision: Decision::Close(months),
        based_on: based_on.clone(),
        by: "The upgrade".into(),
        what: words.join(". "),
    };
    if let Err(error) = store.write(&[], Vec::new(), Some(&change)).await
        && store.revisions().await?.terms == based_on.terms
    {
        return Err(error);
    }
    Ok(true)
}

/// For a command that is about to change facts or prices without a server.
pub async fn before_changing(store: &Store) -> Result<()> {
    let (based_on, terms) = store.terms().await?;
    if terms.closed.iter().any(Month::is_of_earlier_rules) {
        let facts = store.facts().await?;
        let books = block_in_place(|| Books::open(facts, terms, Provenance::Database))?;
        upgrade_months(store, &books, &based_on).await?;
    }
    Ok(())
}

//! The books that a server answers from. With a database they change only by following its revisions.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use anyhow::Result;
use slicebook_engine::books::{Books, Provenance};
use slicebook_engine::price::{PriceEdit, PriceError, Prices};
use slicebook_engine::time::Second;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::store::{PriceChange, Revisions, Store};

const FOLLOW_EVERY: Duration = Duration::from_secs(1);

/// The price options of the command line. They lie over stored prices, and are not stored.
#[derive(Default)]
pub struct Overlay(pub Vec<PriceEdit>);

impl Overlay {
    pub fn over(&self, prices: Prices) -> Result<Prices, PriceError> {
        self.0.iter().try_fold(prices, |prices, edit| prices.edited(edit))
    }
}

pub enum EditError {
    /// The edit itself is at fault.
    Refused(String),
    Failed(anyhow::Error),
}

pub struct Keeper {
    books: RwLock<Arc<Books>>,
    /// Also held during an edit, so that edits take turns.
    database: Mutex<Option<Database>>,
}

struct Database {
    store: Store,
    overlay: Overlay,
    seen: Revisions,
}

pub async fn stored_books(store: &Store, overlay: &Overlay) -> Result<Books> {
    let (facts, prices) = (store.facts().await?, overlay.over(store.prices().await?.1)?);
    Ok(block_in_place(|| Books::open(facts, prices, Provenance::Database))?)
}

impl Keeper {
    pub fn in_memory(books: Books) -> Arc<Keeper> {
        Arc::new(Keeper { books: RwLock::new(Arc::new(books)), database: Mutex::new(None) })
    }

    pub async fn following(store: Store, overlay: Overlay) -> Result<Arc<Keeper>> {
        let seen = store.revisions().await?;
        let keeper = Keeper::in_memory(stored_books(&store, &overlay).await?);
        *keeper.database.lock().await = Some(Database { store, overlay, seen });
        let follower = keeper.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(FOLLOW_EVERY).await;
                if let Some(database) = &mut *follower.database.lock().await
                    && let Err(error) = follower.follow(database).await
                {
                    tracing::error!("the books are out of date: {error:#}");
                }
            }
        });
        Ok(keeper)
    }

    pub fn books(&self) -> Arc<Books> {
        self.books.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The demo's clock stands at the end of its data, so that it never looks stale.
    pub fn now(&self) -> Second {
        let books = self.books();
        books.covered().filter(|_| books.provenance == Provenance::Demo).map_or_else(crate::now, |covered| covered.end)
    }

    fn replace(&self, books: Books) {
        *self.books.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(books);
    }

    async fn follow(&self, database: &mut Database) -> Result<()> {
        let latest = database.store.revisions().await?;
        if latest.facts != database.seen.facts {
            self.replace(stored_books(&database.store, &database.overlay).await?);
        } else if latest.prices != database.seen.prices {
            let prices = database.overlay.over(database.store.prices().await?.1)?;
            self.replace(block_in_place(|| self.books().repriced(prices))?);
        }
        database.seen = latest;
        Ok(())
    }

    pub async fn edit_prices(&self, edit: &PriceEdit) -> Result<(), EditError> {
        let refused = |error: &dyn std::error::Error| EditError::Refused(error.to_string());
        let edited = |prices: &Prices| prices.edited(edit).map_err(|error| refused(&error));
        let repriced = |prices| block_in_place(|| self.books().repriced(prices)).map_err(|error| refused(&error));
        let Some(database) = &mut *self.database.lock().await else {
            self.replace(repriced(edited(self.books().prices())?)?);
            return Ok(());
        };
        let (based_on, stored) = database.store.prices().await.map_err(EditError::Failed)?;
        let prices = edited(&stored)?;
        let [before, after] =
            [stored, prices.clone()].map(|prices| database.overlay.over(prices).map_err(|error| refused(&error)));
        let after = after?;
        if edited(&before?)? != after {
            return Err(EditError::Refused(
                "the server's --prices or --currency option sets this. Change it there, and restart.".into(),
            ));
        }
        // Prices at which the books could not be opened again must never be stored.
        repriced(after)?;
        database.store.write(&[], Some(&PriceChange { based_on, prices })).await.map_err(EditError::Failed)?;
        self.follow(database).await.map_err(EditError::Failed)
    }
}

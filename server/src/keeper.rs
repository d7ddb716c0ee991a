//! The books that a server answers from. With a database they change only by following its revisions.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_engine::books::{Books, Provenance};
use slicebook_engine::cluster::Facts;
use slicebook_engine::price::{PriceEdit, PriceError, Prices};
use slicebook_engine::time::Second;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place};

use crate::store::{PriceChange, Revisions, Store};

/// Books are brought up to date only while someone asks. Those older than this are waited for.
const STALE_AFTER: Duration = Duration::from_secs(10);
const REST_LEAST: Duration = Duration::from_millis(200);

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
    /// When the database was last followed, and when it may be again.
    followed: RwLock<[Instant; 2]>,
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

impl Database {
    /// `books` with all that has been stored since.
    async fn followed(&mut self, books: &Books) -> Result<Books> {
        let mut latest = self.store.revisions().await?;
        let prices = async || anyhow::Ok(self.overlay.over(self.store.prices().await?.1)?);
        let books = if (&latest.facts, latest.removals) != (&self.seen.facts, self.seen.removals) {
            let (facts, seen) = match latest.removals == self.seen.removals {
                true => (block_in_place(|| books.facts().clone()), &self.seen),
                false => (Facts::history(), &Revisions::default()),
            };
            let (facts, prices) = (self.store.add_facts(facts, seen, &mut latest).await?, prices().await?);
            block_in_place(|| Books::open(facts, prices, Provenance::Database))?
        } else if latest.prices != self.seen.prices {
            let prices = prices().await?;
            block_in_place(|| books.repriced(prices))?
        } else {
            books.clone()
        };
        let roster = self.store.roster(crate::now()).await?;
        self.seen = latest;
        Ok(books.with_roster(roster))
    }
}

impl Keeper {
    pub fn in_memory(books: Books) -> Arc<Keeper> {
        Arc::new(Keeper {
            books: RwLock::new(Arc::new(books)),
            followed: RwLock::new([Instant::now(); 2]),
            database: Mutex::new(None),
        })
    }

    pub async fn following(store: Store, overlay: Overlay) -> Result<Arc<Keeper>> {
        let keeper = Keeper::in_memory(Books::open(Facts::history(), Prices::default(), Provenance::Database)?);
        let mut database = Database { store, overlay, seen: Revisions { prices: -1, ..Revisions::default() } };
        keeper.follow(&mut database).await?;
        *keeper.database.lock().await = Some(database);
        Ok(keeper)
    }

    fn books(&self) -> Arc<Books> {
        self.books.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn followed(&self) -> [Instant; 2] {
        *self.followed.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn recent_books(self: &Arc<Self>) -> Arc<Books> {
        let [last, next] = self.followed();
        if next <= Instant::now() && self.books().provenance == Provenance::Database {
            let catching_up = self.catch_up();
            if last.elapsed() > STALE_AFTER {
                _ = catching_up.await;
            }
        }
        self.books()
    }

    /// It also changes each minute, since silence is news too.
    pub async fn pulse(self: &Arc<Self>) -> String {
        let revisions = self.catch_up().await.unwrap_or_default();
        format!("{revisions}-{}", crate::now() / 60)
    }

    /// As a task of its own, so that a request that is given up does not waste the work. Gives the sum of all revisions.
    fn catch_up(self: &Arc<Self>) -> JoinHandle<i64> {
        let keeper = self.clone();
        tokio::spawn(async move {
            let Some(database) = &mut *keeper.database.lock().await else { return 0 };
            if keeper.followed()[1] <= Instant::now() {
                _ = keeper
                    .follow(database)
                    .await
                    .inspect_err(|error| tracing::error!("the books are out of date: {error:#}"));
            }
            database.seen.facts.values().sum::<i64>() + database.seen.removals + database.seen.prices
        })
    }

    /// The demo's clock stands at the end of its data, so that it never looks stale.
    pub fn now(&self) -> Second {
        let books = self.books();
        books.covered().filter(|_| books.provenance == Provenance::Demo).map_or_else(crate::now, |covered| covered.end)
    }

    fn replace(&self, books: Books) {
        *self.books.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(books);
    }

    /// Rests as long as it took, so that large books leave time for answers.
    async fn follow(&self, database: &mut Database) -> Result<()> {
        let start = Instant::now();
        let outcome = database.followed(&self.books()).await.map(|books| block_in_place(|| self.replace(books)));
        let end = Instant::now();
        *self.followed.write().unwrap_or_else(PoisonError::into_inner) = [end, end + REST_LEAST.max(end - start)];
        outcome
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
        database.store.write(&[], &[], Some(&PriceChange { based_on, prices })).await.map_err(EditError::Failed)?;
        self.follow(database).await.map_err(EditError::Failed)
    }
}

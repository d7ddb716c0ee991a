//! The books that a server answers from. They change only by following the database's revisions.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::books::{Books, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceError, Prices};
use slicebook_accounting::terms::Terms;
use slicebook_analysis::findings::{self, Register};
use slicebook_api::{Dataset, Edit, Proposal, Topic};
use slicebook_model::cluster::Facts;
use slicebook_model::time::Second;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place};

use crate::month_end::Decided;
use crate::store::{Change, Decision, Measured, Revisions, Store, in_time};
use crate::upgrade::upgrade_months;

/// Books are brought up to date when someone asks, or findings are due. Those older than this are waited for.
const STALE_AFTER: Duration = Duration::from_secs(10);
const FAR_ROLLUPS_KEPT_FOR: Duration = Duration::from_secs(3600);
const REST_LEAST: Duration = Duration::from_millis(200);

/// The price options of the command line. They lie over stored prices, and are not stored.
#[derive(Default)]
pub struct Overlay(pub Vec<PriceEdit>);

impl Overlay {
    pub fn over(&self, prices: Prices) -> Result<Prices, PriceError> {
        self.0.iter().try_fold(prices, |prices, edit| prices.edited(edit))
    }

    fn on(&self, stored: &Terms) -> Result<Terms, PriceError> {
        Ok(Terms { prices: self.over(stored.prices.clone())?, ..stored.clone() })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    /// The edit itself is at fault.
    #[error("{0}")]
    Refused(String),
    /// Its author saw something else than what it would change.
    #[error("{0}")]
    Outdated(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Who edits, and which revision they saw if they say so.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    pub name: &'a str,
    pub seen: Option<&'a str>,
}

pub struct Keeper {
    books: RwLock<Arc<Books>>,
    /// When the database was last followed, and when it may be again.
    followed: RwLock<[Instant; 2]>,
    /// When the terms last changed.
    edited: RwLock<Instant>,
    /// Also held during an edit, so that edits take turns.
    database: Mutex<Database>,
    measured: Mutex<Rollups>,
}

struct Rollups {
    measured: Measured,
    store: Store,
    /// They are not read again before this.
    resting_until: Instant,
    /// When more days were last wanted than findings need.
    far_asked: Instant,
}

struct Database {
    store: Store,
    overlay: Overlay,
    seen: Revisions,
    /// As of `seen`, without the overlay.
    stored: Terms,
}

pub async fn stored_books(store: &Store, overlay: &Overlay) -> Result<Books> {
    let (facts, terms) = (store.facts().await?, overlay.on(&store.terms().await?.1)?);
    Ok(block_in_place(|| Books::open(facts, terms, Provenance::Database))?)
}

impl Database {
    /// `books` with all that has been stored since.
    async fn followed(&mut self, books: &Books) -> Result<Books> {
        let mut latest = self.store.revisions().await?;
        let stored = self.store.renew_terms(self.stored.clone(), &self.seen, &latest).await?;
        let books = if (&latest.facts, latest.removals) != (&self.seen.facts, self.seen.removals) {
            let (facts, seen) = match latest.has_lost_facts_of(&self.seen) {
                false => (books.facts().clone(), &self.seen),
                true => (Facts::history(), &Revisions::default()),
            };
            let (facts, terms) = (self.store.add_facts(facts, seen, &mut latest).await?, self.overlay.on(&stored)?);
            block_in_place(|| Books::open(facts, terms, Provenance::Database))?
        } else if latest.terms != self.seen.terms {
            let terms = self.overlay.on(&stored)?;
            block_in_place(|| books.on(terms))?
        } else {
            books.clone()
        };
        let roster = self.store.roster(crate::now()).await?;
        (self.seen, self.stored) = (latest, stored);
        Ok(books.with_roster(roster))
    }

    fn decide_edit(&self, books: &Books, edit: Edit) -> Result<Decision, Box<dyn std::error::Error>> {
        // Terms on which the books could not be opened again must never be stored.
        let shown = edit.applied_to(books)?;
        let stored = edit
            .of(&self.stored)
            .ok()
            .filter(|stored| self.overlay.on(stored).is_ok_and(|after| after.prices == *shown.prices()));
        let stored = stored.ok_or("one of the server's price options sets this. Change it there, and restart.")?;
        Ok(match edit {
            Edit::Prices(_) => Decision::Prices(stored.prices),
            Edit::Rules(rules) => Decision::Rules(rules),
            Edit::Budgets(budgets) => Decision::Budgets(budgets),
            Edit::Marks(marks) => Decision::Marks(marks),
        })
    }
}

impl Keeper {
    /// The books of files or the demo, with an empty store for what people change meanwhile.
    pub async fn of(books: Books, store: Store) -> Result<Arc<Keeper>> {
        let (seen, stored) = (store.revisions().await?, books.terms().clone());
        Ok(Keeper::new(books, Database { store, overlay: Overlay::default(), seen, stored }))
    }

    pub async fn following(store: Store, overlay: Overlay) -> Result<Arc<Keeper>> {
        let empty = Books::open(Facts::history(), Prices::default(), Provenance::Database)?;
        let keeper =
            Keeper::new(empty, Database { store, overlay, seen: Revisions::default(), stored: Terms::default() });
        keeper.follow(&mut *keeper.database.lock().await).await?;
        Ok(keeper)
    }

    fn new(books: Books, database: Database) -> Arc<Keeper> {
        Arc::new(Keeper {
            books: RwLock::new(Arc::new(books)),
            followed: RwLock::new([Instant::now(); 2]),
            edited: RwLock::new(Instant::now()),
            measured: Mutex::new(Rollups {
                measured: Measured::default(),
                store: database.store.clone(),
                resting_until: Instant::now(),
                far_asked: Instant::now(),
            }),
            database: Mutex::new(database),
        })
    }

    fn books(&self) -> Arc<Books> {
        self.books.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn followed(&self) -> [Instant; 2] {
        *self.followed.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn edited(&self) -> Instant {
        *self.edited.read().unwrap_or_else(PoisonError::into_inner)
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

    /// Without a rest: judged by older books, what another server has just found would seem to have gone.
    pub async fn latest_books(&self) -> Result<Arc<Books>> {
        self.follow(&mut *self.database.lock().await).await?;
        Ok(self.books())
    }

    /// As a task of its own, so that it is never left half done.
    pub async fn with_measurements(self: &Arc<Self>, books: Books, from: Second) -> Result<Books> {
        let (keeper, usual_from) = (self.clone(), findings::measured_from(&books));
        let follow = async move {
            let (Rollups { measured, store, resting_until, far_asked }, start) =
                (&mut *keeper.measured.lock().await, Instant::now());
            if from < usual_from {
                *far_asked = start;
            } else if far_asked.elapsed() > FAR_ROLLUPS_KEPT_FOR {
                measured.forget_before(usual_from);
            }
            if *resting_until <= start || !measured.reaches(from) {
                in_time(measured.follow(store, from)).await.inspect_err(|_| *measured = Measured::default())?;
                *resting_until = Instant::now() + (start.elapsed() * 4).min(STALE_AFTER);
            }
            anyhow::Ok(measured.all.clone())
        };
        Ok(books.with_measurements(tokio::spawn(follow).await??))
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
            let database = &mut *keeper.database.lock().await;
            if keeper.followed()[1] <= Instant::now() {
                _ = keeper
                    .follow(database)
                    .await
                    .inspect_err(|error| tracing::error!("the books are out of date: {error:#}"));
            }
            database.seen.facts.values().chain(database.seen.terms.values()).sum::<i64>() + database.seen.removals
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

    async fn renew(&self, database: &mut Database) -> Result<()> {
        loop {
            let before = database.seen.clone();
            let books = database.followed(&self.books()).await?;
            block_in_place(|| self.replace(books));
            if database.seen.terms != before.terms {
                *self.edited.write().unwrap_or_else(PoisonError::into_inner) = Instant::now();
            }
            // A restore can bring back months that an earlier release closed, so this is not only for the start.
            if database.seen == before || !upgrade_months(&database.store, &self.books(), &database.seen).await? {
                return Ok(());
            }
        }
    }

    /// Rests as long as it took, so that large books leave time for answers.
    async fn follow(&self, database: &mut Database) -> Result<()> {
        let start = Instant::now();
        let outcome = in_time(self.renew(database)).await;
        let end = Instant::now();
        *self.followed.write().unwrap_or_else(PoisonError::into_inner) = [end, end + REST_LEAST.max(end - start)];
        outcome
    }

    pub async fn edit(
        &self,
        author: Author<'_>,
        topic: Topic,
        body: &[u8],
        register: Option<Arc<Register>>,
    ) -> Result<String, EditError> {
        let refused = |error: &dyn std::fmt::Display| EditError::Refused(error.to_string());
        let decide = |books: &Books, database: &Database| {
            let dataset = Dataset { books, tracked_findings: register.as_ref() };
            let Proposal { edit, words, basis, seen } =
                Proposal::read(topic, body, dataset, author.name, self.now()).map_err(|error| refused(&error))?;
            basis.check(author.seen.or(seen.as_deref())).map_err(EditError::Outdated)?;
            Ok((database.decide_edit(books, edit).map_err(|error| refused(&error))?, words))
        };
        self.change(author.name, decide).await
    }

    /// Stores what is decided from the latest books, and returns its words.
    pub async fn decide(
        &self,
        author: Author<'_>,
        decide: impl FnOnce(&Books) -> Decided,
    ) -> Result<String, EditError> {
        let checked = |books: &Books, _: &Database| {
            let (decision, words, basis) = decide(books).map_err(EditError::Refused)?;
            basis.map_or(Ok(()), |basis| basis.check(author.seen)).map_err(EditError::Outdated)?;
            Ok((decision, words))
        };
        self.change(author.name, checked).await
    }

    async fn change(
        &self,
        by: &str,
        decide: impl FnOnce(&Books, &Database) -> Result<(Decision, String), EditError>,
    ) -> Result<String, EditError> {
        let database = &mut *self.database.lock().await;
        self.follow(database).await?;
        let (decision, what) = block_in_place(|| decide(&self.books(), database))?;
        // The stored terms must also open without this server's options.
        if let Decision::Bills(bills) = &decision {
            let stored = Terms { bills: bills.as_slice().into(), ..database.stored.clone() };
            Books::open(Facts::history(), stored, Provenance::Database)
                .map_err(|error| EditError::Refused(format!("at the stored prices, {error}")))?;
        }
        let change = Change { decision, based_on: database.seen.clone(), by: by.into(), what };
        database.store.write(&[], Vec::new(), Some(&change)).await?;
        self.follow(database).await?;
        Ok(change.what)
    }
}

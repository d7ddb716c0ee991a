//! The books that a server answers from. They change only by following the database's revisions.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::cost_model::{CostModel, Provenance};
use slicebook_accounting::price::{PriceEdit, PriceError, PriceSettings};
use slicebook_accounting::settings::Settings;
use slicebook_analysis::findings::{self, FindingTracker};
use slicebook_api::{Dataset, Endpoint, ProposedEdit, SettingsEdit};
use slicebook_model::cluster::Facts;
use slicebook_model::time::Timestamp;
use tokio::sync::Mutex;
use tokio::task::{JoinHandle, block_in_place};

use crate::month_end::Decided;
use crate::store::{
    Revisions, RollupReader, SettingsChange, SettingsUpdate, Store, with_database_timeout,
};
use crate::upgrade::upgrade_months;

/// Books are brought up to date when someone asks, or findings are due. Those older than this are waited for.
const STALE_AFTER: Duration = Duration::from_secs(10);
const FAR_ROLLUPS_KEPT_FOR: Duration = Duration::from_secs(3600);
const REST_LEAST: Duration = Duration::from_millis(200);

/// The price options of the command line. They lie over stored prices, and are not stored.
#[derive(Default)]
pub struct PriceOverrides(pub Vec<PriceEdit>);

impl PriceOverrides {
    pub fn apply_to_prices(&self, prices: PriceSettings) -> Result<PriceSettings, PriceError> {
        self.0.iter().try_fold(prices, |prices, edit| prices.edited(edit))
    }

    fn apply_to_settings(&self, stored: &Settings) -> Result<Settings, PriceError> {
        Ok(Settings { prices: self.apply_to_prices(stored.prices.clone())?, ..stored.clone() })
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
    pub seen_revision: Option<&'a str>,
}

pub struct CostModelCache {
    cost_model: RwLock<Arc<CostModel>>,
    /// When the database was last followed, and when it may be again.
    followed: RwLock<[Instant; 2]>,
    /// When the terms last changed.
    settings_changed_at: RwLock<Instant>,
    /// Also held during an edit, so that edits take turns.
    database: Mutex<Database>,
    measured: Mutex<Rollups>,
}

struct Rollups {
    measured: RollupReader,
    store: Store,
    /// They are not read again before this.
    resting_until: Instant,
    /// When more days were last wanted than findings need.
    far_asked: Instant,
}

struct Database {
    store: Store,
    overlay: PriceOverrides,
    seen: Revisions,
    /// As of `seen`, without the overlay.
    stored: Settings,
}

pub async fn load_cost_model(store: &Store, overlay: &PriceOverrides) -> Result<CostModel> {
    let facts = store.load_facts().await?;
    let settings = overlay.apply_to_settings(&store.load_settings().await?.1)?;
    Ok(block_in_place(|| CostModel::open(facts, settings, Provenance::Database))?)
}

impl Database {
    /// `books` with all that has been stored since.
    async fn followed(&mut self, cost_model: &CostModel) -> Result<CostModel> {
        let mut latest = self.store.revisions().await?;
        let stored = self.store.refresh_settings(self.stored.clone(), &self.seen, &latest).await?;
        let cost_model =
            if (&latest.facts, latest.removals) != (&self.seen.facts, self.seen.removals) {
                let (facts, seen) = if latest.has_removals_since(&self.seen) {
                    (Facts::history(), &Revisions::default())
                } else {
                    (cost_model.facts().clone(), &self.seen)
                };
                let facts = self.store.load_new_facts(facts, seen, &mut latest).await?;
                let settings = self.overlay.apply_to_settings(&stored)?;
                block_in_place(|| CostModel::open(facts, settings, Provenance::Database))?
            } else if latest.settings != self.seen.settings {
                let settings = self.overlay.apply_to_settings(&stored)?;
                block_in_place(|| cost_model.with_settings(settings))?
            } else {
                cost_model.clone()
            };
        let roster = self.store.collectors(crate::now()).await?;
        self.seen = latest;
        self.stored = stored;
        Ok(cost_model.with_collectors(roster))
    }

    fn decide_edit(
        &self,
        cost_model: &CostModel,
        edit: SettingsEdit,
    ) -> Result<SettingsUpdate, Box<dyn std::error::Error>> {
        // Terms on which the books could not be opened again must never be stored.
        let shown = edit.applied_to(cost_model)?;
        let stored = edit.applied_to_settings(&self.stored).ok().filter(|stored| {
            self.overlay
                .apply_to_settings(stored)
                .is_ok_and(|after| after.prices == *shown.prices())
        });
        let stored = stored
            .ok_or("one of the server's price options sets this. Change it there, and restart.")?;
        Ok(match edit {
            SettingsEdit::Prices(_) => SettingsUpdate::Prices(stored.prices),
            SettingsEdit::Rules(rules) => SettingsUpdate::Rules(rules),
            SettingsEdit::Budgets(budgets) => SettingsUpdate::Budgets(budgets),
            SettingsEdit::Marks(marks) => SettingsUpdate::Marks(marks),
        })
    }
}

impl CostModelCache {
    /// The books of files or the demo, with an empty store for what people change meanwhile.
    pub async fn from_model(cost_model: CostModel, store: Store) -> Result<Arc<CostModelCache>> {
        let seen = store.revisions().await?;
        let stored = cost_model.settings().clone();
        Ok(CostModelCache::new(
            cost_model,
            Database { store, overlay: PriceOverrides::default(), seen, stored },
        ))
    }

    pub async fn from_database(
        store: Store,
        overlay: PriceOverrides,
    ) -> Result<Arc<CostModelCache>> {
        let empty =
            CostModel::open(Facts::history(), PriceSettings::default(), Provenance::Database)?;
        let cache = CostModelCache::new(
            empty,
            Database { store, overlay, seen: Revisions::default(), stored: Settings::default() },
        );
        cache.follow(&mut *cache.database.lock().await).await?;
        Ok(cache)
    }

    fn new(cost_model: CostModel, database: Database) -> Arc<CostModelCache> {
        Arc::new(CostModelCache {
            cost_model: RwLock::new(Arc::new(cost_model)),
            followed: RwLock::new([Instant::now(); 2]),
            settings_changed_at: RwLock::new(Instant::now()),
            measured: Mutex::new(Rollups {
                measured: RollupReader::default(),
                store: database.store.clone(),
                resting_until: Instant::now(),
                far_asked: Instant::now(),
            }),
            database: Mutex::new(database),
        })
    }

    fn cost_model(&self) -> Arc<CostModel> {
        self.cost_model.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn followed(&self) -> [Instant; 2] {
        *self.followed.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn settings_changed_at(&self) -> Instant {
        *self.settings_changed_at.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn recent_model(self: &Arc<Self>) -> Arc<CostModel> {
        let [last, next] = self.followed();
        if next <= Instant::now() && self.cost_model().provenance == Provenance::Database {
            let catching_up = self.catch_up();
            if last.elapsed() > STALE_AFTER {
                _ = catching_up.await;
            }
        }
        self.cost_model()
    }

    /// Without a rest: judged by older books, what another server has just found would seem to have gone.
    pub async fn latest_model(&self) -> Result<Arc<CostModel>> {
        self.follow(&mut *self.database.lock().await).await?;
        Ok(self.cost_model())
    }

    /// As a task of its own, so that it is never left half done.
    pub async fn with_measurements(
        self: &Arc<Self>,
        cost_model: CostModel,
        from: Timestamp,
    ) -> Result<CostModel> {
        let cache = self.clone();
        let usual_from = findings::measured_from(&cost_model);
        let follow = async move {
            let Rollups { measured, store, resting_until, far_asked } =
                &mut *cache.measured.lock().await;
            let start = Instant::now();
            if from < usual_from {
                *far_asked = start;
            } else if far_asked.elapsed() > FAR_ROLLUPS_KEPT_FOR {
                measured.forget_before(usual_from);
            }
            if *resting_until <= start || !measured.reaches_back_to(from) {
                with_database_timeout(measured.refresh(store, from))
                    .await
                    .inspect_err(|_| *measured = RollupReader::default())?;
                *resting_until = Instant::now() + (start.elapsed() * 4).min(STALE_AFTER);
            }
            anyhow::Ok(measured.measurements.clone())
        };
        Ok(cost_model.with_measurements(tokio::spawn(follow).await??))
    }

    /// It also changes each minute, since silence is news too.
    pub async fn version_tag(self: &Arc<Self>) -> String {
        let revisions = self.catch_up().await.unwrap_or_default();
        format!("{revisions}-{}", crate::now() / 60)
    }

    /// As a task of its own, so that a request that is given up does not waste the work. Gives the sum of all revisions.
    fn catch_up(self: &Arc<Self>) -> JoinHandle<i64> {
        let cache = self.clone();
        tokio::spawn(async move {
            let database = &mut *cache.database.lock().await;
            if cache.followed()[1] <= Instant::now() {
                _ = cache
                    .follow(database)
                    .await
                    .inspect_err(|error| tracing::error!("the books are out of date: {error:#}"));
            }
            database.seen.facts.values().chain(database.seen.settings.values()).sum::<i64>()
                + database.seen.removals
        })
    }

    /// The demo's clock stands at the end of its data, so that it never looks stale.
    pub fn now(&self) -> Timestamp {
        let cost_model = self.cost_model();
        cost_model
            .observed_span()
            .filter(|_| cost_model.provenance == Provenance::Demo)
            .map_or_else(crate::now, |covered| covered.end)
    }

    fn replace(&self, cost_model: CostModel) {
        *self.cost_model.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(cost_model);
    }

    async fn renew(&self, database: &mut Database) -> Result<()> {
        loop {
            let before = database.seen.clone();
            let cost_model = database.followed(&self.cost_model()).await?;
            block_in_place(|| self.replace(cost_model));
            if database.seen.settings != before.settings {
                *self.settings_changed_at.write().unwrap_or_else(PoisonError::into_inner) =
                    Instant::now();
            }
            // A restore can bring back months that an earlier release closed, so this is not only for the start.
            if database.seen == before
                || !upgrade_months(&database.store, &self.cost_model(), &database.seen).await?
            {
                return Ok(());
            }
        }
    }

    /// Rests as long as it took, so that large books leave time for answers.
    async fn follow(&self, database: &mut Database) -> Result<()> {
        let start = Instant::now();
        let outcome = with_database_timeout(self.renew(database)).await;
        let end = Instant::now();
        *self.followed.write().unwrap_or_else(PoisonError::into_inner) =
            [end, end + REST_LEAST.max(end - start)];
        outcome
    }

    pub async fn edit(
        &self,
        author: Author<'_>,
        endpoint: Endpoint,
        body: &[u8],
        register: Option<Arc<FindingTracker>>,
    ) -> Result<String, EditError> {
        let refused = |error: &dyn std::fmt::Display| EditError::Refused(error.to_string());
        let decide = |cost_model: &CostModel, database: &Database| {
            let dataset = Dataset { cost_model, tracked_findings: register.as_ref() };
            let ProposedEdit {
                edit,
                description: words,
                revision_check: basis,
                seen_revision: seen,
            } = ProposedEdit::read(endpoint, body, dataset, author.name, self.now())
                .map_err(|error| refused(&error))?;
            basis.check(author.seen_revision.or(seen.as_deref())).map_err(EditError::Outdated)?;
            Ok((database.decide_edit(cost_model, edit).map_err(|error| refused(&error))?, words))
        };
        self.change(author.name, decide).await
    }

    /// Stores what is decided from the latest books, and returns its words.
    pub async fn apply_month_end(
        &self,
        author: Author<'_>,
        decide: impl FnOnce(&CostModel) -> Decided,
    ) -> Result<String, EditError> {
        let checked = |cost_model: &CostModel, _: &Database| {
            let (decision, words, basis) = decide(cost_model).map_err(EditError::Refused)?;
            basis
                .map_or(Ok(()), |basis| basis.check(author.seen_revision))
                .map_err(EditError::Outdated)?;
            Ok((decision, words))
        };
        self.change(author.name, checked).await
    }

    async fn change(
        &self,
        by: &str,
        decide: impl FnOnce(&CostModel, &Database) -> Result<(SettingsUpdate, String), EditError>,
    ) -> Result<String, EditError> {
        let database = &mut *self.database.lock().await;
        self.follow(database).await?;
        let (decision, what) = block_in_place(|| decide(&self.cost_model(), database))?;
        // The stored terms must also open without this server's options.
        if let SettingsUpdate::Bills(bills) = &decision {
            let stored = Settings { bills: bills.as_slice().into(), ..database.stored.clone() };
            CostModel::open(Facts::history(), stored, Provenance::Database)
                .map_err(|error| EditError::Refused(format!("at the stored prices, {error}")))?;
        }
        let change = SettingsChange {
            update: decision,
            based_on: database.seen.clone(),
            author: by.into(),
            description: what,
        };
        database.store.write(&[], Vec::new(), Some(&change)).await?;
        self.follow(database).await?;
        Ok(change.description)
    }
}

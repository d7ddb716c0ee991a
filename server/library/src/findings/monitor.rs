//! Evaluates the rules in the background and on request, and stores the findings.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use slicebook_accounting::cost_model::CostModel;
use slicebook_analysis::findings;
use slicebook_analysis::findings::FindingTracker;
use slicebook_model::time::{MINUTE, Seconds, Timestamp};
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use super::traces::RecentTraces;
use super::webhook::Webhooks;
use crate::cost_model_cache::CostModelCache;
use crate::loading::Inspection;
use crate::store::{Store, StoredFindings, with_database_timeout};

/// Between evaluations it pauses for this many times what one took, within the bounds below.
const PAUSE_FACTOR: u32 = 10;
const PAUSE_MIN: Duration = Duration::from_secs(10);
const PAUSE_MAX: Duration = Duration::from_secs(60);
/// An evaluation serves requests for this many times what it took, within the bounds below.
const FRESH_FACTOR: u32 = 20;
const FRESH_MIN: Duration = Duration::from_secs(1);
const FRESH_MAX: Duration = Duration::from_secs(150);
/// Findings that only grow older are stored this often. After a restart the traces give the rest.
const STORE_EVERY: Seconds = 5 * MINUTE;

/// Keeps a server's findings up to date.
pub struct FindingsMonitor {
    cache: Arc<CostModelCache>,
    store: Store,
    webhooks: Webhooks,
    /// Locked during an evaluation, so that only one runs at a time.
    state: Mutex<MonitorState>,
    latest: RwLock<Option<Evaluation>>,
}

#[derive(Default)]
struct MonitorState {
    traces: RecentTraces,
    tracker: FindingTracker,
    /// `None` until the database has been read.
    stored: Option<StoredFindings>,
}

/// The result of running the rules once.
#[derive(Clone)]
struct Evaluation {
    inspection: Inspection,
    began: Instant,
    fresh_until: Instant,
}

/// Evaluates the rules once, for a command. It stores nothing and notifies nobody.
pub async fn evaluate_once(store: &Store, cost_model: CostModel) -> Result<Inspection> {
    let now = crate::now();
    let mut tracker = store.load_findings().await?.tracker;
    let cost_model = cost_model.with_collectors(store.collectors(now).await?);
    let cost_model =
        RecentTraces::default().refresh(store, cost_model, tracker.inspected_at).await?;
    let cost_model = inspect(&mut tracker, &cost_model, now)?;
    Ok(Inspection { tracker: tracker.into(), ledger: cost_model.into() })
}

/// Runs the rules, and returns the model with the ledger that they read.
fn inspect(
    tracker: &mut FindingTracker,
    cost_model: &CostModel,
    now: Timestamp,
) -> Result<CostModel> {
    block_in_place(|| {
        let cost_model = tracker.load_ledger(cost_model)?;
        tracker.inspect(&cost_model, now);
        Ok(cost_model)
    })
}

impl FindingsMonitor {
    /// Spawns the background evaluation and the webhooks' senders.
    pub fn start(
        cache: Arc<CostModelCache>,
        store: Store,
        webhooks: Webhooks,
    ) -> Arc<FindingsMonitor> {
        webhooks.start(&store);
        let monitor = Arc::new(FindingsMonitor {
            cache,
            store,
            webhooks,
            state: Mutex::default(),
            latest: RwLock::default(),
        });
        tokio::spawn(monitor.clone().run());
        monitor
    }

    async fn run(self: Arc<Self>) {
        let mut last_duration = Duration::ZERO;
        loop {
            tokio::time::sleep((last_duration * PAUSE_FACTOR).clamp(PAUSE_MIN, PAUSE_MAX)).await;
            let start = Instant::now();
            if let Err(error) = self.evaluate().await {
                tracing::error!("findings are out of date: {error:#}");
            }
            last_duration = start.elapsed();
        }
    }

    fn latest(&self) -> Option<Evaluation> {
        self.latest.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Evaluates anew if the latest findings are stale, since their nodes might no longer agree
    /// with the model's, or if the settings have changed since.
    pub async fn current_findings(self: &Arc<Self>) -> Result<Inspection> {
        if let Some(latest) = self.latest()
            && Instant::now() < latest.fresh_until
            && self.cache.settings_changed_at() < latest.began
        {
            return Ok(latest.inspection);
        }
        self.evaluate().await
    }

    /// A text that changes when a finding opens or resolves.
    pub fn version_tag(&self) -> String {
        let latest = self.latest();
        let findings =
            latest.as_ref().map_or(&[][..], |latest| &latest.inspection.tracker.findings);
        let open = findings.iter().filter(|finding| finding.resolved.is_none()).count();
        format!("-{open}-{}", findings.len())
    }

    /// The result of an evaluation that began after this call. It runs as a task of its own, so
    /// that a cancelled request never leaves it half done.
    async fn evaluate(self: &Arc<Self>) -> Result<Inspection> {
        tokio::spawn(self.clone().evaluate_after(Instant::now())).await?
    }

    async fn evaluate_after(self: Arc<Self>, requested: Instant) -> Result<Inspection> {
        let mut state = self.state.lock().await;
        let began = Instant::now();
        if let Some(latest) = self.latest()
            && latest.began >= requested
        {
            return Ok(latest.inspection);
        }
        let cost_model = with_database_timeout(self.run_rules(&mut state)).await?;
        // Its traces and measurements would only be kept from being freed.
        let ledger = self.cache.current_model().with_ledger_of(&cost_model);
        let inspection =
            Inspection { tracker: Arc::new(state.tracker.clone()), ledger: ledger.into() };
        let fresh_for = (began.elapsed() * FRESH_FACTOR).clamp(FRESH_MIN, FRESH_MAX);
        let evaluation = Evaluation {
            inspection: inspection.clone(),
            began,
            fresh_until: Instant::now() + fresh_for,
        };
        *self.latest.write().unwrap_or_else(PoisonError::into_inner) = Some(evaluation);
        if let Err(error) = with_database_timeout(self.save(&mut state, &cost_model)).await {
            tracing::error!("findings cannot be stored: {error:#}");
        }
        Ok(inspection)
    }

    /// Updates `state.tracker`, and returns the model that the rules saw.
    async fn run_rules(&self, state: &mut MonitorState) -> Result<CostModel> {
        let revision = self.store.findings_revision().await?;
        if state.stored.as_ref().is_none_or(|stored| stored.revision != revision) {
            let stored = self.store.load_findings().await?;
            state.tracker = stored.tracker.clone();
            state.stored = Some(stored);
        }
        // Taken first, so that the time spent loading does not count as a collector's silence.
        let now = crate::now();
        let cost_model = CostModel::clone(&*self.cache.latest_model().await?);
        let from = findings::measured_from(&cost_model);
        let cost_model = self.cache.with_measurements(cost_model, from).await?;
        let cost_model =
            state.traces.refresh(&self.store, cost_model, state.tracker.inspected_at).await?;
        let cost_model = inspect(&mut state.tracker, &cost_model, now)?;
        state.traces.forget_evaluated(&cost_model);
        Ok(cost_model)
    }

    /// A notification is queued in the transaction that records it as sent, so that it is neither
    /// lost nor sent twice.
    async fn save(&self, state: &mut MonitorState, cost_model: &CostModel) -> Result<()> {
        let Some(stored) = &state.stored else { return Ok(()) };
        let mut tracker = state.tracker.clone();
        let is_periodic_save =
            tracker.inspected_at / STORE_EVERY != stored.tracker.inspected_at / STORE_EVERY;
        let messages = self.webhooks.take_messages(&mut tracker, cost_model, is_periodic_save);
        if !is_periodic_save && messages.is_empty() && have_same_states(&stored.tracker, &tracker) {
            return Ok(());
        }
        if self.store.replace_findings(stored, &tracker, &messages).await? {
            state.stored =
                Some(StoredFindings { revision: stored.revision + 1, tracker: tracker.clone() });
            state.tracker = tracker;
        }
        Ok(())
    }
}

/// Whether no finding has opened, resolved or been notified between the two.
fn have_same_states(before: &FindingTracker, after: &FindingTracker) -> bool {
    before.findings.len() == after.findings.len()
        && before.findings.iter().zip(&after.findings).all(|(before, after)| {
            before.id == after.id
                && before.resolved == after.resolved
                && before.last_notification == after.last_notification
        })
}
